//! A chunk: the bytes of a page, and where they are.
//!
//! A chunk only ever grows at its end. Its extents hold a prefix of it on disk, memory holds a
//! suffix, and together they cover all of it. So a byte that was written once, to be confirmed,
//! can leave memory without being written again.

use std::ops::Range;
use std::sync::Arc;

use super::LaneKey;
use super::blocks::BlockIndex;
use super::packed::{Cursor, Packed};
use crate::arena::Key;

pub type ChunkKey = Key<Chunk>;

/// How a page's entries lie in its chunk.
#[derive(Clone, Copy)]
pub enum Layout {
    /// Small entries, one after another.
    Packed { cursor: Cursor },
    /// One large entry, whose chunk other lanes may share.
    Single { weight: u32 },
}

/// A piece of a chunk in the log: where its frame starts, and how many of the chunk's bytes it has.
#[derive(Clone, Copy, PartialEq)]
pub struct Extent {
    pub position: u64,
    pub length: u32,
}

pub enum Bytes {
    /// Packed entries, to which more may be added.
    Own(Vec<u8>),
    /// A large entry, which the caller may keep without a copy.
    Shared(Arc<Vec<u8>>),
}

pub struct Chunk {
    /// Identifies it in the log.
    pub id: u64,
    pub length: u32,
    /// How much of it the extents cover.
    pub written: u32,
    pub extents: Vec<Extent>,
    /// The lane and first sequence of its page, if it is packed.
    pub page: Option<(LaneKey, u64)>,
    /// Loaded for a lane that has not looked at it yet, and so not to be evicted.
    pub pinned: bool,
    /// A reader has started on it and has not reached its last entry.
    pub is_partly_read: bool,
    pub block_index: Option<Box<BlockIndex>>,
    pub bytes: Bytes,
    /// How many pages use it.
    pub references: u32,
    pub in_eviction_queue: bool,
    pub in_write_queue: bool,
}

impl Chunk {
    /// The suffix that is in memory.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.buffer()
    }

    #[inline]
    pub fn shared(&self) -> Option<&Arc<Vec<u8>>> {
        match &self.bytes {
            Bytes::Own(_) => None,
            Bytes::Shared(bytes) => Some(bytes),
        }
    }

    /// The length of the prefix that is only on disk.
    #[inline]
    pub fn evicted_length(&self) -> usize {
        self.length as usize - self.bytes().len()
    }

    /// Whether the entry in `slot` can be had without reading the disk.
    pub fn has_cached(&self, slot: u16) -> bool {
        self.evicted_length() == 0
            || self.block_index.as_ref().is_some_and(|it| it.has_excerpt_for(slot))
    }

    /// The weight and bytes of the live entry in `slot`, which must be cached, and for a large
    /// entry the buffer to share.
    #[inline(always)]
    pub fn entry(&mut self, layout: &mut Layout, slot: u16) -> (u32, &[u8], Option<&Arc<Vec<u8>>>) {
        let packed = match layout {
            Layout::Single { weight } => return (*weight, self.bytes(), self.shared()),
            Layout::Packed { cursor } if self.evicted_length() == 0 => {
                Packed::find(self.bytes(), cursor, slot)
            }
            Layout::Packed { .. } => {
                self.block_index.as_mut().and_then(|it| it.find(slot)).expect("a cached entry")
            }
        };
        (packed.weight, packed.bytes, None)
    }

    /// The extents that hold these `offsets` of the chunk, each with the range of its own bytes.
    pub fn locate(&self, offsets: Range<usize>) -> impl Iterator<Item = (Extent, Range<usize>)> {
        let mut end = 0;
        self.extents.iter().filter_map(move |&extent| {
            let start = end;
            end += extent.length as usize;
            let (from, to) = (offsets.start.max(start), offsets.end.min(end));
            (from < to).then(|| (extent, from - start..to - start))
        })
    }

    /// Whether its buffer is mostly unused.
    pub fn is_oversized(&self) -> bool {
        self.buffer().capacity() / 4 > self.bytes().len()
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.bytes()[self.written as usize - self.evicted_length()..]
    }

    #[inline]
    pub fn buffer(&self) -> &Vec<u8> {
        match &self.bytes {
            Bytes::Own(bytes) => bytes,
            Bytes::Shared(bytes) => bytes,
        }
    }
}
