//! All chunks, with an account of the memory that they take, and the lists of those that are to be
//! written, evicted and loaded.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use super::LaneKey;
use super::blocks::{Access, BlockIndex, Span};
use super::chunk::{Bytes, Chunk, ChunkKey, Extent};
use super::heap::Heap;
use super::in_transit::InTransit;
use super::packed::Packed;
use super::page::Page;
use crate::arena::Arena;

/// Something to load: a span of a chunk, or all of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub chunk: ChunkKey,
    pub span: Option<Span>,
    pub access: Access,
}

#[derive(Default)]
pub struct Cache {
    pub chunks: Arena<Chunk>,
    pub next_id: u64,
    /// Memory that eviction could free.
    pub resident_bytes: usize,
    /// Chunks with bytes in memory, oldest first. Keys may be stale.
    eviction_queue: VecDeque<ChunkKey>,
    /// How many bytes must be written before the next commit.
    pub unwritten_bytes: usize,
    /// The chunks that have those bytes. Keys may be stale.
    write_queue: VecDeque<ChunkKey>,
    /// Loads that have yet to start, in order.
    pub requests: VecDeque<Request>,
    /// Every request that is not finished, and the lanes that wait for it.
    pub waiters: BTreeMap<Request, BTreeSet<LaneKey>>,
    pub in_transit: InTransit,
    heap: Heap,
    block_index_bytes: usize,
    /// The extents of removed chunks, until the log counts their space as free.
    pub released: Vec<Extent>,
    extent_count: usize,
    references: usize,
}

impl Cache {
    /// Memory that eviction cannot free: a page for each reference, chunks, extents and blocks.
    #[inline]
    pub fn index_bytes(&self) -> usize {
        self.references * size_of::<Page>()
            + self.chunks.len() * (size_of::<Chunk>() + 24)
            + self.extent_count * size_of::<Extent>()
            + self.block_index_bytes
    }

    /// The new chunk has no reference yet.
    pub fn insert(&mut self, bytes: Vec<u8>, page: Option<(LaneKey, u64)>) -> ChunkKey {
        let key = self.insert_written(self.next_id, Vec::new(), page);
        self.next_id += 1;
        self.chunks[key].length = bytes.len() as u32;
        self.fill(key, bytes);
        key
    }

    /// Adds a chunk that is only on disk.
    pub fn insert_written(
        &mut self,
        id: u64,
        extents: Vec<Extent>,
        page: Option<(LaneKey, u64)>,
    ) -> ChunkKey {
        let length = extents.iter().map(|extent| extent.length).sum();
        self.extent_count += extents.len();
        self.chunks.insert(Chunk {
            id,
            length,
            written: length,
            extents,
            page,
            pinned: false,
            is_partly_read: false,
            block_index: None,
            bytes: Bytes::Own(Vec::new()),
            references: 0,
            in_eviction_queue: false,
            in_write_queue: false,
        })
    }

    /// A chunk lasts as long as some page refers to it.
    pub fn add_reference(&mut self, key: ChunkKey) {
        self.chunks[key].references += 1;
        self.references += 1;
    }

    pub fn remove_reference(&mut self, key: ChunkKey) {
        self.references -= 1;
        let chunk = &mut self.chunks[key];
        chunk.references -= 1;
        if chunk.references > 0 {
            return;
        }
        if chunk.in_write_queue {
            self.unwritten_bytes -= chunk.unwritten().len();
        }
        self.extent_count -= chunk.extents.len();
        self.released.append(&mut chunk.extents);
        self.drop_block_index(key);
        self.drop_bytes(key);
        self.chunks.remove(key);
    }

    /// Adds an entry to a packed chunk, unless that would make it longer than `limit`.
    #[inline(always)]
    pub fn push(&mut self, key: ChunkKey, entry: &Packed, limit: usize) -> bool {
        let chunk = &mut self.chunks[key];
        let Bytes::Own(bytes) = &mut chunk.bytes else { return false };
        if chunk.length as usize + entry.size() > limit {
            return false;
        }
        let capacity = bytes.capacity();
        let needed = bytes.len() + entry.size();
        if needed > capacity {
            bytes.reserve_exact((capacity * 2).clamp(needed, limit) - bytes.len());
            self.resident_bytes += bytes.capacity() - capacity;
            self.heap.note_allocated(bytes.capacity() - capacity);
        }
        entry.write(bytes);
        chunk.length += entry.size() as u32;
        if chunk.in_write_queue {
            self.unwritten_bytes += entry.size();
        }
        if !chunk.in_eviction_queue {
            self.queue_for_eviction(key);
        }
        true
    }

    /// Empties a packed chunk for a new page, keeping its buffer. Returns `false` if any of it is on disk.
    #[inline]
    pub fn reuse(&mut self, key: ChunkKey, page: (LaneKey, u64)) -> bool {
        let chunk = &mut self.chunks[key];
        let (Bytes::Own(bytes), 0) = (&mut chunk.bytes, chunk.written) else { return false };
        if chunk.in_write_queue {
            self.unwritten_bytes -= bytes.len();
        }
        bytes.clear();
        (chunk.length, chunk.page) = (0, Some(page));
        true
    }

    /// Puts the evicted prefix of a chunk back in memory.
    pub fn fill(&mut self, key: ChunkKey, mut prefix: Vec<u8>) {
        let chunk = &mut self.chunks[key];
        prefix.extend_from_slice(chunk.bytes());
        self.drop_bytes(key);
        self.resident_bytes += prefix.capacity();
        self.heap.note_allocated(prefix.capacity());
        let chunk = &mut self.chunks[key];
        let is_packed = chunk.page.is_some();
        chunk.bytes = if is_packed { Bytes::Own(prefix) } else { Bytes::Shared(Arc::new(prefix)) };
        self.queue_for_eviction(key);
    }

    /// Caches a span that was read from disk, unless it is no longer of use.
    pub fn add_excerpt(&mut self, key: ChunkKey, span: Span, bytes: Vec<u8>) {
        let chunk = &mut self.chunks[key];
        if let (1.., Some(index)) = (chunk.evicted_length(), &mut chunk.block_index) {
            self.resident_bytes -= index.cached_size();
            index.add_excerpt(span, bytes);
            self.resident_bytes += index.cached_size();
            self.queue_for_eviction(key);
        }
    }

    /// Drops the bytes of a chunk that is wholly written. A packed chunk keeps a block index if it
    /// will be read in parts, or a reader is in the middle of it.
    pub fn evict(&mut self, key: ChunkKey, will_be_read_in_parts: bool) {
        let chunk = &self.chunks[key];
        assert_eq!(chunk.written, chunk.length);
        if chunk.page.is_some() && (will_be_read_in_parts || chunk.is_partly_read) {
            self.extend_block_index(key);
        } else {
            self.drop_block_index(key);
        }
        self.drop_bytes(key);
    }

    /// Indexes the bytes in memory, unless they follow bytes that are neither there nor indexed.
    fn extend_block_index(&mut self, key: ChunkKey) {
        let chunk = &mut self.chunks[key];
        let covered = chunk.block_index.as_ref().map_or(0, |index| index.covered());
        let Some(skipped) = covered.checked_sub(chunk.evicted_length()) else { return };
        self.block_index_bytes -= chunk.block_index.as_ref().map_or(0, |index| index.size());
        let mut index = chunk.block_index.take().unwrap_or_else(|| Box::new(BlockIndex::new()));
        index.extend(&chunk.bytes()[skipped..], self.block_index_bytes);
        // The cache could not keep this many bytes of the chunk, so the next read is sized from that.
        let in_memory = chunk.evicted_length()..index.covered();
        let was_being_read = in_memory.start == 0 && chunk.is_partly_read;
        let was_growing = in_memory.start > 0 && !in_memory.is_empty() && !chunk.is_partly_read;
        if was_being_read || was_growing {
            index.last_read = in_memory;
        }
        self.block_index_bytes += index.size();
        chunk.block_index = Some(index);
    }

    pub fn drop_block_index(&mut self, key: ChunkKey) {
        if let Some(mut index) = self.chunks[key].block_index.take() {
            self.resident_bytes -= index.drop_excerpts();
            self.block_index_bytes -= index.size();
        }
    }

    /// Frees all that is cached of a chunk.
    fn drop_bytes(&mut self, key: ChunkKey) {
        let chunk = &mut self.chunks[key];
        self.resident_bytes -= chunk.buffer().capacity();
        self.resident_bytes -= chunk.block_index.as_mut().map_or(0, |index| index.drop_excerpts());
        match mem::replace(&mut chunk.bytes, Bytes::Own(Vec::new())) {
            Bytes::Own(buffer) => self.heap.free(buffer),
            Bytes::Shared(buffer) => self.in_transit.take_over(buffer, &mut self.heap),
        }
    }

    /// Frees the large entries that have been delivered.
    pub fn collect_delivered(&mut self) {
        self.in_transit.collect(&mut self.heap);
    }

    /// Puts a chunk at the back of the eviction queue, unless it is in that queue already.
    pub fn queue_for_eviction(&mut self, key: ChunkKey) {
        if !mem::replace(&mut self.chunks[key].in_eviction_queue, true) {
            self.eviction_queue.push_back(key);
        }
        if self.eviction_queue.len() > 2 * self.chunks.len() + 64 {
            self.eviction_queue.retain(|&key| self.chunks.contains(key));
        }
    }

    pub fn eviction_queue_length(&self) -> usize {
        self.eviction_queue.len()
    }

    pub fn next_to_evict(&mut self) -> Option<ChunkKey> {
        loop {
            let key = self.eviction_queue.pop_front()?;
            if let Some(chunk) = self.chunks.get_mut(key) {
                chunk.in_eviction_queue = false;
                return Some(key);
            }
        }
    }

    /// The next commit must wait until all of this chunk is written.
    #[inline]
    pub fn queue_for_writing(&mut self, key: ChunkKey) {
        let chunk = &mut self.chunks[key];
        if !mem::replace(&mut chunk.in_write_queue, true) {
            self.unwritten_bytes += chunk.unwritten().len();
            self.write_queue.push_back(key);
        }
    }

    pub fn first_unwritten(&mut self) -> Option<ChunkKey> {
        loop {
            let key = *self.write_queue.front()?;
            match self.chunks.get_mut(key) {
                Some(chunk) if chunk.written < chunk.length => return Some(key),
                Some(chunk) => chunk.in_write_queue = false,
                None => {}
            }
            self.write_queue.pop_front();
        }
    }

    /// Notes that the next bytes of a chunk are in the log.
    pub fn add_extent(&mut self, key: ChunkKey, extent: Extent) {
        let chunk = &mut self.chunks[key];
        if chunk.extents.is_empty() {
            chunk.extents.reserve_exact(1); // Most chunks never get a second.
        }
        chunk.extents.push(extent);
        chunk.written += extent.length;
        self.extent_count += 1;
        if chunk.in_write_queue {
            self.unwritten_bytes -= extent.length as usize;
        }
    }

    /// Asks for the entry in `slot` of a chunk to be loaded, and for `waiter` to be told.
    pub fn request(&mut self, key: ChunkKey, slot: u16, access: Access, waiter: Option<LaneKey>) {
        let index = self.chunks[key].block_index.as_ref();
        let span = index.and_then(|it| it.span_for(slot, access));
        let request = Request { chunk: key, span, access };
        let waiters = self.waiters.entry(request).or_insert_with(|| {
            self.requests.push_back(request);
            BTreeSet::new()
        });
        waiters.extend(waiter);
    }

    /// How many bytes a request will bring into memory.
    pub fn size_of(&self, request: Request) -> usize {
        match request.span {
            Some(span) => span.offsets().len(),
            None => self.chunks.get(request.chunk).map_or(0, |chunk| chunk.length as usize),
        }
    }
}
