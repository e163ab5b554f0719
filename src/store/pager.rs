//! Moving chunks out of memory when the budget is spent, and back in when a lane asks.
//!
//! A chunk loaded for a lane is pinned until the lane has looked at it, so every load is of use
//! however small the budget is.

use std::collections::VecDeque;
use std::time::Duration;

use super::cache::{Cache, Chunk, ChunkKey, Extent};
use super::lanes::Lanes;
use super::log::Log;
use super::{Error, LARGEST_PAGE, LaneKey, Wait};
use crate::time::Moment;

const VISITS_PER_TURN: usize = 512;
/// Paging pauses while this many segments are not synced, which bounds the replay after a crash.
const PAGING_LAG: u64 = 6;
const MOST_LOADS: usize = 256;
const LONGEST_PIN: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_micros(500);
/// After this many tries a read waits, in case the kernel will never have the bytes at hand.
const MOST_MISSES: u32 = 400;
/// A system call costs about as much as copying this many bytes.
const COST_OF_A_READ: usize = 2048;

#[derive(Default)]
pub struct Evictor {
    /// How many chunks in a row could not be freed.
    futile_visits: usize,
}

impl Evictor {
    pub fn has_work(&self, lanes: &Lanes, allowance: usize) -> bool {
        let has_hope = lanes.thinned.in_memory || self.futile_visits < lanes.cache.candidates();
        lanes.cache.resident_bytes > allowance && has_hope
    }

    /// Frees the oldest chunks. Without a log it can only compact them.
    pub fn evict(
        &mut self,
        lanes: &mut Lanes,
        mut log: Option<&mut Log>,
        allowance: usize,
    ) -> Result<(), Error> {
        if lanes.cache.resident_bytes <= allowance || std::mem::take(&mut lanes.thinned.in_memory) {
            self.futile_visits = 0;
        }
        if lanes.cache.resident_bytes <= allowance {
            return Ok(());
        }
        let mut budget = log.as_ref().map_or(8 * LARGEST_PAGE, |log| log.sizes().slice);
        for _ in 0..lanes.cache.candidates().min(VISITS_PER_TURN) {
            if budget == 0 || lanes.cache.resident_bytes <= allowance {
                break;
            }
            let Some(key) = lanes.cache.pop_candidate() else { break };
            let is_freed = free(lanes, log.as_deref_mut(), key, &mut budget)?;
            if !is_freed {
                lanes.cache.enlist(key);
            }
            self.futile_visits = if is_freed || budget == 0 { 0 } else { self.futile_visits + 1 };
        }
        log.map_or(Ok(()), |log| log.flush().map(drop))
    }
}

/// Compacts a chunk, or drops it once it is written. Says whether it did either.
fn free(
    lanes: &mut Lanes,
    log: Option<&mut Log>,
    key: ChunkKey,
    budget: &mut usize,
) -> Result<bool, Error> {
    let chunk = &lanes.cache.chunks[key];
    if chunk.written == 0
        && let Some((lane, index)) = lanes.page_of(key)
        && (lanes.arena[lane].pages[index].is_sparse() || chunk.is_oversized())
    {
        *budget = budget.saturating_sub(chunk.length as usize);
        lanes.rewrite(lane, index);
        return Ok(true);
    }
    let Some(log) = log else { return Ok(false) };
    let must_wait = chunk.written < chunk.length && log.lags_by(PAGING_LAG);
    if chunk.pinned || must_wait || !log.write_chunk(&mut lanes.cache, key, budget)? {
        return Ok(false);
    }
    lanes.cache.evict(key);
    Ok(true)
}

/// Reads without making the loop wait: what the kernel does not have at hand is tried again.
#[derive(Default)]
pub struct Reader {
    pub retry_at: Moment,
    misses: u32,
    /// What has been read so far, and from how many extents.
    pub bytes: Vec<u8>,
    extents: usize,
}

impl Reader {
    /// Adds one extent to `bytes`. Says whether it was at hand.
    pub fn read(&mut self, log: &mut Log, extent: Extent, now: Moment) -> Result<bool, Error> {
        if now < self.retry_at {
            return Ok(false);
        }
        let wait = if self.misses < MOST_MISSES { Wait::No } else { Wait::Yes };
        let Some(bytes) = log.read(extent, wait)? else {
            (self.misses, self.retry_at) = (self.misses + 1, now + RETRY_INTERVAL);
            return Ok(false);
        };
        self.bytes.extend_from_slice(bytes);
        self.extents += 1;
        Ok(true)
    }

    /// Reads on in the absent prefix of a chunk. Says whether `bytes` is now all of it.
    fn read_prefix(
        &mut self,
        log: &mut Log,
        chunk: &Chunk,
        budget: &mut usize,
        now: Moment,
    ) -> Result<bool, Error> {
        self.bytes.reserve_exact(chunk.length as usize - self.bytes.len());
        while self.bytes.len() < chunk.absent() {
            let extent = chunk.extents[self.extents];
            if *budget == 0 || !self.read(log, extent, now)? {
                return Ok(false);
            }
            *budget = budget.saturating_sub(extent.length as usize + COST_OF_A_READ);
        }
        Ok(true)
    }

    /// Reads on in a chunk. Says whether all of it is now in memory.
    pub fn load(
        &mut self,
        log: &mut Log,
        (lanes, key): (&mut Lanes, ChunkKey),
        budget: &mut usize,
        now: Moment,
    ) -> Result<bool, Error> {
        let chunk = &lanes.cache.chunks[key];
        if chunk.absent() == 0 || !self.read_prefix(log, chunk, budget, now)? {
            return Ok(chunk.absent() == 0);
        }
        lanes.cache.fill(key, std::mem::take(self).bytes);
        let chunk = &lanes.cache.chunks[key];
        match lanes.page_of(key).map(|(lane, index)| &lanes.arena[lane].pages[index]) {
            Some(page) if !page.agrees_with(chunk.bytes()) => Err(log.damaged(chunk.extents[0])),
            _ => Ok(true),
        }
    }
}

#[derive(Default)]
pub struct Loader {
    /// Lanes that are worth asking again.
    pub loaded: VecDeque<LaneKey>,
    /// The size of the chunks that are pinned.
    pub pinned_bytes: usize,
    loads: VecDeque<(ChunkKey, Reader)>,
    /// Each pinned chunk, and when it stops being so if its lane never comes.
    pins: Vec<(ChunkKey, Moment)>,
    is_saturated: bool,
}

impl Loader {
    pub fn load(
        &mut self,
        lanes: &mut Lanes,
        log: &mut Log,
        allowance: usize,
        now: Moment,
    ) -> Result<(), Error> {
        let cache = &mut lanes.cache;
        if cache.waiters.is_empty() && self.pins.is_empty() {
            return Ok(());
        }
        self.unpin(cache, now);
        let mut budget = log.sizes().slice;
        self.admit(cache, budget.max(allowance / 2));
        for _ in 0..self.loads.len() {
            let Some((key, mut reader)) = self.loads.pop_front() else { break };
            let is_gone = !lanes.cache.chunks.contains(key);
            if is_gone || reader.load(log, (lanes, key), &mut budget, now)? {
                self.finish(&mut lanes.cache, key, now);
            } else {
                self.loads.push_back((key, reader));
            }
            if budget == 0 {
                break;
            }
        }
        Ok(())
    }

    fn unpin(&mut self, cache: &mut Cache, now: Moment) {
        self.pinned_bytes = 0;
        self.pins.retain(|&(key, until)| {
            let Some(chunk) = cache.chunks.get_mut(key) else { return false };
            chunk.pinned &= now < until;
            self.pinned_bytes += if chunk.pinned { chunk.bytes().len() } else { 0 };
            chunk.pinned
        });
    }

    /// Starts loads until those under way and those pinned take `limit` bytes.
    fn admit(&mut self, cache: &mut Cache, limit: usize) {
        let length = |key| cache.chunks.get(key).map_or(0, |chunk| chunk.length as usize);
        let mut taken = self.loads.iter().fold(self.pinned_bytes, |sum, load| sum + length(load.0));
        loop {
            self.is_saturated = taken >= limit || self.loads.len() + self.pins.len() >= MOST_LOADS;
            let Some(&key) = cache.wanted.front().filter(|_| !self.is_saturated) else { return };
            cache.wanted.pop_front();
            if cache.chunks.get(key).is_some_and(|chunk| cache.loans.withholds(chunk)) {
                cache.loans.postponed.push_back(key);
                self.loaded.extend(&cache.waiters[&key]); // Some may not want to wait that long.
                continue;
            }
            taken += length(key);
            self.loads.push_back((key, Reader::default()));
        }
    }

    fn finish(&mut self, cache: &mut Cache, key: ChunkKey, now: Moment) {
        let waiters = cache.waiters.remove(&key).unwrap_or_default();
        if let Some(chunk) = cache.chunks.get_mut(key).filter(|_| !waiters.is_empty()) {
            chunk.pinned = true;
            self.pinned_bytes += chunk.bytes().len();
            self.pins.push((key, now + LONGEST_PIN));
        }
        self.loaded.extend(waiters);
        self.is_saturated = false;
    }

    pub fn next_deadline(&self, cache: &Cache) -> Option<Moment> {
        if !self.loaded.is_empty() || !cache.wanted.is_empty() && !self.is_saturated {
            return Some(Moment::default());
        }
        let retries = self.loads.iter().map(|(_, reader)| reader.retry_at);
        retries.chain(self.pins.first().map(|&(_, until)| until)).min()
    }
}
