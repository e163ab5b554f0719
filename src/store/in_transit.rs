//! Large entries that have left the cache while the caller still shares their bytes, usually
//! because a consumer has yet to read them from its socket.
//!
//! Eviction cannot free such bytes, so they have a limit of their own. At the limit, further large
//! entries are withheld: neither handed out nor loaded. Bytes that many consumers share count once.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::cache::Request;
use super::chunk::Chunk;
use super::heap::Heap;

/// An entry up to this size is not counted here. The caller must bound how many it keeps.
const LARGE: u32 = 256 << 10;

#[derive(Default)]
pub struct InTransit {
    pub bytes: usize,
    /// Requests for withheld entries, in order.
    pub postponed: VecDeque<Request>,
    buffers: Vec<Arc<Vec<u8>>>,
    is_full: bool,
    /// The chunk of a postponed request may have been removed.
    is_stale: bool,
    has_warned: bool,
}

impl InTransit {
    /// Takes a buffer that the cache has dropped. It is freed once nobody else shares it.
    pub fn take_over(&mut self, buffer: Arc<Vec<u8>>, heap: &mut Heap) {
        match Arc::try_unwrap(buffer) {
            Ok(unshared) => heap.free(unshared),
            Err(shared) => self.buffers.push(shared),
        }
    }

    /// Has the postponed requests looked at again, since one may be for this removed chunk.
    pub fn note_removed(&mut self, chunk: &Chunk) {
        self.is_stale |= chunk.length > LARGE;
    }

    pub fn withholds(&self, chunk: &Chunk) -> bool {
        self.is_full && chunk.length > LARGE && !chunk.shared().is_some_and(is_shared)
    }

    /// Frees the buffers that nobody shares any more, and resumes the requests that waited for it.
    pub fn collect(&mut self, limit: usize, requests: &mut VecDeque<Request>, heap: &mut Heap) {
        // Most are sent within the turn. A smaller one that was not is left for its sharers to free.
        let ended = self.buffers.extract_if(.., |it| !is_shared(it) || it.len() <= LARGE as usize);
        ended.filter_map(Arc::into_inner).for_each(|buffer| heap.free(buffer));
        self.bytes = self.buffers.iter().map(|buffer| buffer.len()).sum();
        self.is_full = self.bytes >= limit;
        if mem::take(&mut self.is_stale) || !self.is_full {
            while let Some(request) = self.postponed.pop_back() {
                requests.push_front(request);
            }
        }
        self.has_warned &= self.bytes > limit / 2;
        if self.is_full && !mem::replace(&mut self.has_warned, true) {
            ::log::warn!("consumers have yet to read {} bytes: large messages wait", self.bytes);
        }
    }
}

fn is_shared(buffer: &Arc<Vec<u8>>) -> bool {
    Arc::strong_count(buffer) > 1
}
