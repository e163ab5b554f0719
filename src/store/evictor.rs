//! Moving chunks out of memory, oldest first, when the cache is over its limit.

use super::chunk::ChunkKey;
use super::lanes::Lanes;
use super::log::Log;
use super::{Error, LARGEST_PAGE};

const CHUNKS_PER_TURN: usize = 512;
/// Eviction writes nothing while this many segments are not synced, which bounds the replay after a crash.
const MOST_UNSYNCED_SEGMENTS: u64 = 6;

#[derive(Default)]
pub struct Evictor {
    /// How many chunks in a row could not be freed.
    failures_in_a_row: usize,
}

impl Evictor {
    pub fn has_work(&self, lanes: &Lanes, cache_limit: usize) -> bool {
        let may_succeed = lanes.compactable.in_memory
            || self.failures_in_a_row < lanes.cache.eviction_queue_length();
        lanes.cache.resident_bytes > cache_limit && may_succeed
    }

    /// Frees the oldest chunks. Without a log it can only compact them.
    pub fn evict(
        &mut self,
        lanes: &mut Lanes,
        mut log: Option<&mut Log>,
        cache_limit: usize,
    ) -> Result<(), Error> {
        if lanes.cache.resident_bytes <= cache_limit
            || std::mem::take(&mut lanes.compactable.in_memory)
        {
            self.failures_in_a_row = 0;
        }
        if lanes.cache.resident_bytes <= cache_limit {
            return Ok(());
        }
        let mut budget = log.as_ref().map_or(8 * LARGEST_PAGE, |log| log.sizes().slice);
        for _ in 0..lanes.cache.eviction_queue_length().min(CHUNKS_PER_TURN) {
            if budget == 0 || lanes.cache.resident_bytes <= cache_limit {
                break;
            }
            let Some(key) = lanes.cache.next_to_evict() else { break };
            let is_freed = free(lanes, log.as_deref_mut(), key, &mut budget)?;
            if !is_freed {
                lanes.cache.queue_for_eviction(key);
            }
            self.failures_in_a_row =
                if is_freed || budget == 0 { 0 } else { self.failures_in_a_row + 1 };
        }
        log.map_or(Ok(()), |log| log.flush().map(drop))
    }
}

/// Compacts a chunk, or drops it once it is written. Returns whether it did either.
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
    let must_wait = chunk.written < chunk.length && log.lags_by(MOST_UNSYNCED_SEGMENTS);
    if chunk.pinned || must_wait || !log.write_chunk(&mut lanes.cache, key, budget)? {
        return Ok(false);
    }
    lanes.cache.evict(key, will_be_read_in_parts(lanes, key));
    Ok(true)
}

/// Whether entries of a packed chunk are likely to be wanted a few at a time. That is so if some
/// are held or have timers. It is also so if the chunk had to leave memory before its page was
/// full, which happens when the lanes are too many for each to have a whole page in the cache.
fn will_be_read_in_parts(lanes: &Lanes, key: ChunkKey) -> bool {
    let Some((lane, index)) = lanes.page_of(key) else { return false };
    let (pages, chunk) = (&lanes.arena[lane].pages, &lanes.cache.chunks[key]);
    let has_grown_since_eviction = chunk.evicted_length() > 0 && !chunk.bytes().is_empty();
    !pages[index].held.is_empty()
        || pages[index].due().next().is_some()
        || index + 1 == pages.len()
        || has_grown_since_eviction
}
