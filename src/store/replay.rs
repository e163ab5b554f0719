//! Reading the log from the last checkpoint, to find the latest state of each record, lane and
//! page.
//!
//! Bytes that do not form a valid frame are a torn tail, and end the replay. But if the marker or a
//! later frame shows that they had been synced, they are damage, and the replay skips them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::chunk::Extent;
use super::files::Files;
use super::format::{Frame, Marker, PageState, Statement};
use super::listing::Listing;
use super::{Damage, Error, Owner, RecordId};

#[derive(Default)]
pub struct LaneState {
    pub pages: BTreeMap<u64, PageState>,
    /// Known only after a clean stop.
    pub delivered: Option<u64>,
}

/// Every extent that the log names. A large backlog has so many that they set the peak memory of a
/// start, and a sorted list takes less than half the room of a map.
#[derive(Default)]
pub struct Extents(Vec<ReplayedExtent>);

struct ReplayedExtent {
    chunk: u64,
    /// Where in the chunk it starts.
    offset: u32,
    position: u64,
    length: u32,
}

impl Extents {
    /// Of the extents at one offset of a chunk, only the one that was named last is kept.
    fn sort(&mut self) {
        self.0.reverse();
        self.0.sort_by_key(|it| (it.chunk, it.offset));
        self.0.dedup_by_key(|it| (it.chunk, it.offset));
        self.0.shrink_to_fit();
    }

    /// The known extents of a page's chunk, in order. After damage some may be lacking.
    pub fn of_page(&self, page: &PageState) -> impl Iterator<Item = Extent> {
        let first = self.0.partition_point(|it| it.chunk < page.chunk);
        let is_in_page = |it: &&ReplayedExtent| it.chunk == page.chunk && it.offset < page.length;
        let mut next_offset = 0;
        self.0[first..].iter().take_while(is_in_page).filter_map(move |it| {
            let ReplayedExtent { offset, position, length, .. } = *it;
            let fits = offset >= next_offset && (1..=page.length - offset).contains(&length);
            fits.then(|| next_offset = offset + length).map(|()| Extent { position, length })
        })
    }
}

#[derive(Default)]
pub struct Replay {
    pub records: BTreeMap<RecordId, Arc<[u8]>>,
    pub lanes: BTreeMap<Owner, LaneState>,
    pub extents: Extents,
    /// The records whose removal was replayed.
    pub removed: BTreeSet<RecordId>,
    /// The starts of the segments that the log names. Some may have been retired since.
    pub segments: BTreeSet<u64>,
    /// The position of each revocation that the log names, and whether it was itself replayed.
    revocations: BTreeMap<u64, bool>,
    pub damage: Damage,
    pub next_record: RecordId,
    pub next_chunk: u64,
    /// The end of the last frame that took effect.
    pub end: u64,
    /// The furthest position that was ever known to be synced.
    pub synced: u64,
    /// Where the frame of a clean stop starts, if that is how the log ends.
    pub closed_at: Option<u64>,
    /// Damage that was stepped over.
    pub gaps: Vec<Range<u64>>,
    /// The size of the whole frames after a gap that was not stepped over.
    pub discarded: u64,
}

impl Replay {
    pub fn run(files: &mut Files, listing: &Listing) -> Result<Self, Error> {
        let mut replay = Self::run_past(0, files, listing)?;
        if replay.end < replay.synced {
            // Only now is it known which gaps are damage.
            replay = Self::run_past(replay.synced, files, listing)?;
        }
        if replay.end < replay.synced {
            replay.gaps.push(replay.end..replay.synced);
            (replay.end, replay.closed_at) = (replay.synced, None);
        }
        if replay.closed_at.is_none() {
            replay.lanes.values_mut().for_each(|lane| lane.delivered = None);
        }
        replay.extents.sort();
        Ok(replay)
    }

    pub fn last_revocation(&self) -> u64 {
        self.revocations.keys().next_back().copied().unwrap_or(0)
    }

    /// Whether both copies of a revocation are gone. Those before `start` are not replayed.
    pub fn has_lost_revocation(&self, start: u64) -> bool {
        self.revocations.range(start.max(1)..).any(|(_, was_found)| !was_found)
    }

    /// Steps over gaps that start before `tolerance`, and stops at any other.
    fn run_past(tolerance: u64, files: &mut Files, listing: &Listing) -> Result<Self, Error> {
        let Marker { start, synced, latest } = listing.marker.unwrap_or_default();
        let mut replay = Self { end: start, synced, next_record: RecordId(1), ..Self::default() };
        replay.segments.extend(latest.map(|latest| latest.segment));
        replay.revocations.extend(latest.map(|latest| (latest.revocation, false)));
        listing.scan(files, start, |position, frame, synced| {
            replay.synced = replay.synced.max(synced);
            if position > replay.end && replay.end < tolerance {
                replay.gaps.push(replay.end..position);
                replay.end = position;
            }
            if position == replay.end && replay.apply(position, frame).is_some() {
                replay.end += frame.size() as u64;
            } else {
                replay.discarded += frame.size() as u64;
            }
        })?;
        Ok(replay)
    }

    fn apply(&mut self, position: u64, frame: Frame) -> Option<()> {
        match frame {
            Frame::Data { chunk, offset, bytes } => {
                self.note_extent(chunk, offset, Extent { position, length: bytes.len() as u32 });
            }
            Frame::Padding(_) => {}
            Frame::Commit(mut bytes) | Frame::Closed(mut bytes) => {
                let mut statements = Vec::new();
                while !bytes.is_empty() {
                    statements.push(Statement::read(&mut bytes)?);
                }
                statements.into_iter().for_each(|statement| self.note(statement));
            }
        }
        self.closed_at = matches!(frame, Frame::Closed(_)).then_some(position);
        Some(())
    }

    fn note_extent(&mut self, chunk: u64, offset: u32, extent: Extent) {
        self.next_chunk = self.next_chunk.max(chunk.saturating_add(1));
        let Extent { position, length } = extent;
        self.extents.0.push(ReplayedExtent { chunk, offset, position, length });
    }

    fn note(&mut self, statement: Statement) {
        match statement {
            Statement::Record(id, bytes) => {
                self.next_record = self.next_record.max(RecordId(id.0 + 1));
                self.records.insert(id, bytes.into());
            }
            Statement::RecordRemoved(id) => {
                self.records.remove(&id);
                self.removed.insert(id);
            }
            Statement::NextIds { record, chunk } => {
                self.next_record = self.next_record.max(record);
                self.next_chunk = self.next_chunk.max(chunk);
            }
            Statement::Lane(owner) => drop(self.lane(owner)),
            Statement::LaneRemoved(owner) => drop(self.lanes.remove(&owner)),
            Statement::Page(owner, first, mut state) => {
                self.next_chunk = self.next_chunk.max(state.chunk + 1);
                let pages = &mut self.lane(owner).pages;
                // After damage, an older page with the same first sequence may still be here.
                let same_page = pages.get_mut(&first).filter(|it| it.started == state.started);
                if let Some(history) = &mut state.history
                    && let Some(earlier) = same_page.and_then(|it| it.history.take())
                {
                    let changes = std::mem::replace(history, earlier);
                    history.apply_changes(*changes);
                }
                pages.insert(first, state);
            }
            Statement::PageRemoved(owner, first) => drop(self.lane(owner).pages.remove(&first)),
            Statement::Extent { chunk, offset, extent } => self.note_extent(chunk, offset, extent),
            Statement::Delivered(owner, sequence) => self.lane(owner).delivered = Some(sequence),
            Statement::Segment(start) => drop(self.segments.insert(start)),
            Statement::Revocation { position, previous } => {
                self.revocations.entry(previous).or_insert(false);
                self.revocations.insert(position, true);
            }
            Statement::Damage(damage) => self.damage = damage,
        }
    }

    /// A lane's pages may appear in the log before the checkpoint's statement of the lane itself.
    fn lane(&mut self, owner: Owner) -> &mut LaneState {
        self.lanes.entry(owner).or_default()
    }
}
