//! Large entries that have left the cache while the caller still shares their bytes, usually
//! because a consumer has yet to read them from its socket.
//!
//! Eviction cannot free such bytes, so the store only counts them, and it is for the caller to limit
//! how many it keeps. Bytes that many consumers share count once.

use std::sync::Arc;

use super::heap::Heap;

/// An entry up to this size is not counted here.
const LARGE: usize = 256 << 10;

#[derive(Default)]
pub struct InTransit {
    pub bytes: usize,
    buffers: Vec<Arc<Vec<u8>>>,
}

impl InTransit {
    /// Takes a buffer that the cache has dropped. It is freed once nobody else shares it.
    pub fn take_over(&mut self, buffer: Arc<Vec<u8>>, heap: &mut Heap) {
        match Arc::try_unwrap(buffer) {
            Ok(unshared) => heap.free(unshared),
            Err(shared) => self.buffers.push(shared),
        }
    }

    /// Frees the buffers that nobody shares any more.
    pub fn collect(&mut self, heap: &mut Heap) {
        // Most are sent within the turn. A smaller one that was not is left for its sharers to free.
        let ended =
            self.buffers.extract_if(.., |it| Arc::strong_count(it) == 1 || it.len() <= LARGE);
        ended.filter_map(Arc::into_inner).for_each(|buffer| heap.free(buffer));
        self.bytes = self.buffers.iter().map(|buffer| buffer.len()).sum();
    }
}
