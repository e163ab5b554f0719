//! Empties mostly dead segments, so that the checkpoint which follows can free them.
//!
//! It only ever makes copies. The originals stay until a checkpoint that names the copies is
//! synced, so a crash at any point loses nothing.

use std::collections::BTreeSet;

use super::chunk::{Chunk, ChunkKey, Layout};
use super::lanes::Lanes;
use super::log::Log;
use super::page::Page;
use super::page_cursor::PageCursor;
use super::reader::Reader;
use super::salvage::{Outcome, after_failed_read};
use super::{Error, LaneKey};
use crate::time::Moment;

const VISITS_PER_TURN: usize = 2048;
/// The most live data that one round moves, and the most that it reads, both in segments.
const MOST_MOVED: u64 = 4;
const MOST_READ: u64 = 16;

pub struct Cleaner {
    /// The starts of the segments to empty.
    victims: BTreeSet<u64>,
    cursor: PageCursor,
    /// The chunk that is being read.
    reading: Option<(ChunkKey, Reader)>,
    /// The bytes that it may still read. At zero the checkpoint goes ahead without the rest.
    round_budget: u64,
}

/// The start, live bytes and length of each finished segment that is less than half live.
pub fn mostly_dead_segments(log: &Log) -> impl Iterator<Item = (u64, u64, u64)> {
    let segments = log.segments.iter().map(|(&start, it)| (start, it.live, it.length));
    segments.filter(|&(start, live, _)| {
        Some(start) != log.current && live < log.sizes().segment / 2 && !log.is_unreadable(start)
    })
}

impl Cleaner {
    pub fn new(lanes: &Lanes, log: &Log) -> Self {
        let mut candidates: Vec<_> =
            mostly_dead_segments(log).map(|(start, live, _)| (live, start)).collect();
        candidates.sort_unstable();
        let mut moved = 0;
        let victims = candidates.into_iter().map_while(|(live, start)| {
            moved += live;
            (moved <= MOST_MOVED * log.sizes().segment).then_some(start)
        });
        let round_budget = MOST_READ * log.sizes().segment;
        Self {
            victims: victims.collect(),
            cursor: PageCursor::new(lanes),
            reading: None,
            round_budget,
        }
    }

    /// Does a slice of the round. Returns whether the round is over.
    pub fn clean(&mut self, lanes: &mut Lanes, log: &mut Log, now: Moment) -> Result<bool, Error> {
        // Half a slice, so that the next commit can write all of it.
        let mut budget = log.sizes().slice / 2;
        for _ in 0..VISITS_PER_TURN {
            if self.round_budget == 0 || log.space.is_full() {
                lanes.compactable.on_disk += log.sizes().segment; // Asks for another round.
                return Ok(true);
            }
            let Some((key, index)) = self.cursor.peek(lanes) else { return Ok(true) };
            let before = budget;
            let is_clean = match index {
                Some(index) => {
                    let chunk = lanes.arena[key].pages[index].chunk;
                    match self.clean_page((lanes, key, index), log, &mut budget, now) {
                        Ok(is_clean) => is_clean,
                        Err(error) => match after_failed_read(error, lanes, log, chunk)? {
                            Outcome::Salvaged => false, // The page may be gone, so look again.
                            Outcome::Unreadable => true,
                        },
                    }
                }
                None => true,
            };
            self.round_budget = self.round_budget.saturating_sub((before - budget) as u64);
            if is_clean {
                self.cursor.advance(lanes, index);
                self.reading = None;
            }
            if !is_clean || budget == 0 {
                break;
            }
        }
        Ok(false)
    }

    /// Returns whether the page needs no more work.
    fn clean_page(
        &mut self,
        (lanes, key, index): (&mut Lanes, LaneKey, usize),
        log: &mut Log,
        budget: &mut usize,
        now: Moment,
    ) -> Result<bool, Error> {
        let page = &lanes.arena[key].pages[index];
        let (chunk_key, chunk) = (page.chunk, &mut lanes.cache.chunks[page.chunk]);
        if let Layout::Single { .. } = page.layout {
            return self.move_extents(chunk_key, chunk, log, budget, now);
        }
        let is_victim = |position| self.victims.contains(&log.segment_of(position));
        if !needs_rewrite(page, chunk, log)
            && !chunk.extents.iter().any(|it| is_victim(it.position))
        {
            return Ok(true);
        }
        self.reader(chunk_key).compact(log, (lanes, key, index), budget, now)
    }

    /// A large entry may be far larger than the memory budget, so it is moved an extent at a time.
    fn move_extents(
        &mut self,
        key: ChunkKey,
        chunk: &mut Chunk,
        log: &mut Log,
        budget: &mut usize,
        now: Moment,
    ) -> Result<bool, Error> {
        let (cached, mut offset) = (chunk.shared().cloned(), 0);
        for extent in &mut chunk.extents {
            if self.victims.contains(&log.segment_of(extent.position)) {
                let reader = self.reader(key);
                if *budget == 0 || cached.is_none() && !reader.read(log, *extent, now)? {
                    return Ok(false);
                }
                let read = std::mem::take(reader).bytes;
                let offsets = offset as usize..(offset + extent.length) as usize;
                let bytes = cached.as_ref().map_or(&read[..], |cached| &cached[offsets]);
                let Some(copy) = log.put(chunk.id, offset, bytes)? else { return Ok(false) };
                *budget = budget.saturating_sub(bytes.len());
                log.release(std::mem::replace(extent, copy));
            }
            offset += extent.length;
        }
        Ok(true)
    }

    fn reader(&mut self, key: ChunkKey) -> &mut Reader {
        self.reading.take_if(|(reading, _)| *reading != key);
        &mut self.reading.get_or_insert_with(|| (key, Reader::default())).1
    }

    pub fn next_deadline(&self) -> Moment {
        self.reading.as_ref().map(|(_, reader)| reader.retry_at).unwrap_or_default()
    }
}

/// Whether a packed page is on disk and mostly removed, or was written in many small pieces. A
/// page that is still growing is rewritten only when it has doubled.
fn needs_rewrite(page: &Page, chunk: &Chunk, log: &Log) -> bool {
    let Some(first) = chunk.extents.first() else { return false };
    let pieces = chunk.extents.len();
    let is_full = chunk.length as usize > log.sizes().page * 3 / 4 || page.is_out_of_slots();
    let is_fragmented = pieces > 8 && chunk.written as usize / pieces < log.sizes().page / 32;
    page.is_sparse() || is_fragmented && (is_full || first.length <= chunk.length / 2)
}
