//! Reading chunks from the log without making the loop wait.
//!
//! Bytes that are not in the kernel's page cache are fetched in the background, and the read is
//! tried again a little later.

use std::time::Duration;

use super::blocks::{Access, Span};
use super::cache::Cache;
use super::chunk::{Chunk, ChunkKey, Extent};
use super::lanes::Lanes;
use super::log::Log;
use super::{Error, LaneKey, Wait};
use crate::time::Moment;

const RETRY_INTERVAL: Duration = Duration::from_micros(500);
/// After this many tries a read waits, in case the kernel will never have the bytes cached.
const MOST_MISSES: u32 = 400;
/// A system call costs about as much as copying this many bytes.
const COST_OF_A_READ: usize = 2048;

/// Why spans of a chunk could not be read.
enum SpanFailure {
    NotCached,
    /// Loading the whole chunk will find out whether this is damage or an I/O error.
    Unreadable,
}

/// The progress of reading one chunk.
#[derive(Default)]
pub struct Reader {
    pub retry_at: Moment,
    access: Access,
    misses: u32,
    /// What has been read so far, and from how many extents.
    pub bytes: Vec<u8>,
    extents: usize,
}

impl Reader {
    pub fn new(access: Access) -> Self {
        Self { access, ..Self::default() }
    }

    /// Adds one extent to `bytes`. Returns `false` if it must be tried again later.
    pub fn read(&mut self, log: &mut Log, extent: Extent, now: Moment) -> Result<bool, Error> {
        if now < self.retry_at {
            return Ok(false);
        }
        let Some(bytes) = log.read(extent, self.wait())? else {
            self.note_miss(now);
            return Ok(false);
        };
        self.bytes.extend_from_slice(bytes);
        self.extents += 1;
        Ok(true)
    }

    /// Continues to load a whole chunk. Returns whether all of it is now in memory.
    pub fn load(
        &mut self,
        log: &mut Log,
        (lanes, key): (&mut Lanes, ChunkKey),
        budget: &mut usize,
        now: Moment,
    ) -> Result<bool, Error> {
        let chunk = &lanes.cache.chunks[key];
        if chunk.evicted_length() == 0 || !self.read_prefix(log, chunk, budget, now)? {
            return Ok(chunk.evicted_length() == 0);
        }
        lanes.cache.fill(key, std::mem::take(self).bytes);
        let chunk = &lanes.cache.chunks[key];
        match lanes.page_of(key).map(|(lane, index)| &lanes.arena[lane].pages[index]) {
            Some(page) if !page.matches_chunk(chunk.bytes()) => Err(log.damaged(chunk.extents[0])),
            _ => Ok(true),
        }
    }

    /// Caches one span of a chunk. Returns `false` if it must be tried again later.
    pub fn load_span(
        &mut self,
        log: &mut Log,
        (cache, key): (&mut Cache, ChunkKey),
        span: Span,
        budget: &mut usize,
        now: Moment,
    ) -> bool {
        match self.read_spans(log, &cache.chunks[key], [span], budget, now) {
            Ok(bytes) => cache.add_excerpt(key, span, bytes),
            Err(SpanFailure::NotCached) => return false,
            Err(SpanFailure::Unreadable) => cache.drop_block_index(key),
        }
        true
    }

    /// Gives a packed page a new chunk with only its live entries, reading as little as it can.
    /// Returns `false` if it must be tried again later.
    pub fn compact(
        &mut self,
        log: &mut Log,
        (lanes, lane, index): (&mut Lanes, LaneKey, usize),
        budget: &mut usize,
        now: Moment,
    ) -> Result<bool, Error> {
        let page = &lanes.arena[lane].pages[index];
        let (key, chunk) = (page.chunk, &lanes.cache.chunks[page.chunk]);
        if let Some(blocks) = &chunk.block_index
            && blocks.covered() == chunk.evicted_length()
        {
            let live = blocks.blocks().filter(|block| block.slots().any(|slot| page.is_live(slot)));
            match self.read_spans(log, chunk, live, budget, now) {
                Ok(mut bytes) => {
                    bytes.extend_from_slice(chunk.bytes());
                    let live = lanes.arena[lane].pages[index].compact(&bytes);
                    lanes.replace_chunk(lane, index, live);
                    return Ok(true);
                }
                Err(SpanFailure::NotCached) => return Ok(false),
                Err(SpanFailure::Unreadable) => lanes.cache.drop_block_index(key),
            }
        }
        let is_loaded = self.load(log, (lanes, key), budget, now)?;
        if is_loaded {
            *budget = budget.saturating_sub(lanes.cache.chunks[key].length as usize);
            lanes.rewrite(lane, index);
        }
        Ok(is_loaded)
    }

    /// Continues to read the evicted prefix of a chunk. Returns whether `bytes` is now all of it.
    fn read_prefix(
        &mut self,
        log: &mut Log,
        chunk: &Chunk,
        budget: &mut usize,
        now: Moment,
    ) -> Result<bool, Error> {
        self.bytes.reserve_exact(chunk.length as usize - self.bytes.len());
        while self.bytes.len() < chunk.evicted_length() {
            let extent = chunk.extents[self.extents];
            if *budget == 0 || !self.read(log, extent, now)? {
                return Ok(false);
            }
            *budget = budget.saturating_sub(extent.length as usize + COST_OF_A_READ);
        }
        Ok(true)
    }

    /// The verified bytes of all `spans`, one after another. It carries on after a miss, so that
    /// the kernel fetches everything that is missing at the same time.
    fn read_spans(
        &mut self,
        log: &mut Log,
        chunk: &Chunk,
        spans: impl IntoIterator<Item = Span>,
        budget: &mut usize,
        now: Moment,
    ) -> Result<Vec<u8>, SpanFailure> {
        if now < self.retry_at {
            return Err(SpanFailure::NotCached);
        }
        let (mut bytes, mut is_cached) = (Vec::new(), true);
        for span in spans {
            let start = bytes.len();
            bytes.resize(start + span.offsets().len(), 0);
            let mut rest = &mut bytes[start..];
            for (extent, range) in chunk.locate(span.offsets()) {
                let part = rest.split_off_mut(..range.len()).expect("a part of the span");
                let result = log.read_part(extent, range.start, part, self.wait());
                is_cached &= result.map_err(|_| SpanFailure::Unreadable)?;
                *budget = budget.saturating_sub(range.len() + COST_OF_A_READ);
            }
            if is_cached && !span.matches(&bytes[start..]) {
                return Err(SpanFailure::Unreadable);
            }
        }
        if !is_cached {
            self.note_miss(now);
            return Err(SpanFailure::NotCached);
        }
        Ok(bytes)
    }

    fn wait(&self) -> Wait {
        match self.access {
            _ if self.misses >= MOST_MISSES => Wait::Yes,
            Access::Sequential => Wait::No,
            Access::Random => Wait::NoReadAhead,
        }
    }

    fn note_miss(&mut self, now: Moment) {
        self.misses += 1;
        self.retry_at = now + RETRY_INTERVAL;
    }
}
