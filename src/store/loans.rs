//! Large entries that have left the cache, while the caller still keeps their bytes.
//!
//! Such bytes are beyond eviction, so they have a limit of their own. At the limit no further large
//! entry is handed out or loaded. Bytes that many keep count once.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::cache::{Chunk, ChunkKey};

/// An entry up to this size never waits here, and is for the caller to bound.
const LARGE: u32 = 256 << 10;

#[derive(Default)]
pub struct Loans {
    pub bytes: usize,
    /// Wanted chunks that wait for room, in order.
    pub postponed: VecDeque<ChunkKey>,
    kept: Vec<Arc<Vec<u8>>>,
    is_full: bool,
    /// A chunk in `postponed` may be gone.
    is_stale: bool,
    has_warned: bool,
}

impl Loans {
    /// The cache is about to drop the bytes of this chunk.
    pub fn take_over(&mut self, chunk: &Chunk) {
        if chunk.length > LARGE {
            self.is_stale = true;
            self.kept.extend(chunk.shared().filter(|bytes| is_lent(bytes)).cloned());
        }
    }

    pub fn withholds(&self, chunk: &Chunk) -> bool {
        self.is_full && chunk.length > LARGE && !chunk.shared().is_some_and(is_lent)
    }

    /// Frees what has been given back, and lets the chunks that waited for that be loaded.
    pub fn collect(&mut self, limit: usize, wanted: &mut VecDeque<ChunkKey>) {
        self.kept.retain(is_lent);
        self.bytes = self.kept.iter().map(|bytes| bytes.len()).sum();
        self.is_full = self.bytes >= limit;
        if mem::take(&mut self.is_stale) || !self.is_full {
            while let Some(key) = self.postponed.pop_back() {
                wanted.push_front(key);
            }
        }
        self.has_warned &= self.bytes > limit / 2;
        if self.is_full && !mem::replace(&mut self.has_warned, true) {
            ::log::warn!("consumers have yet to read {} bytes: large messages wait", self.bytes);
        }
    }
}

fn is_lent(bytes: &Arc<Vec<u8>>) -> bool {
    Arc::strong_count(bytes) > 1
}
