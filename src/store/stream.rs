//! Using a lane as a stream: readers take nothing, and entries leave only from the front.
//!
//! An entry's sequence is then its offset in the stream. Readers keep their own positions and call
//! [`Store::ready_from`]. All that is here works on the pages in memory, apart from the few reads
//! of a search.

use std::ops::Range;

use super::blocks::Access;
use super::{Fetch, LaneKey, Store};

impl Store {
    /// From the sequence of the first ready entry to the one that the next entry will get.
    pub fn sequences(&self, lane: LaneKey) -> Range<u64> {
        self.lanes.arena.get(lane).map_or(0..0, |lane| {
            let first = lane.ready_from(0).map(|(index, slot)| lane.sequence_at(index, slot));
            first.unwrap_or(lane.next_sequence)..lane.next_sequence
        })
    }

    /// Makes the next entry's sequence at least `sequence`. A lane that is empty at a restart
    /// starts again from zero, so a caller that minds must save how far it had got.
    pub fn skip_to(&mut self, lane: LaneKey, sequence: u64) {
        if let Some(lane) = self.lanes.arena.get_mut(lane) {
            lane.next_sequence = lane.next_sequence.max(sequence);
        }
    }

    /// Makes each entry that is appended from now on weigh its own size, so that the lane's
    /// [`counts`](Self::counts) say how much space it takes.
    pub fn weigh_whole_entries(&mut self, lane: LaneKey) {
        if let Some(lane) = self.lanes.arena.get_mut(lane) {
            lane.weighs_whole_entries = true;
        }
    }

    /// Drops the lane's first page without reading it, if `may_drop` agrees, and returns whether it
    /// did. `may_drop` gets the sequence after the page and the weight of its entries.
    pub fn drop_first_page(&mut self, key: LaneKey, may_drop: impl Fn(u64, u64) -> bool) -> bool {
        let Some(lane) = self.lanes.arena.get_mut(key) else { return false };
        let Some(page) = lane.pages.front() else { return false };
        let weight = page.ready_weight;
        if page.ready.is_empty() || !page.held.is_empty() || !may_drop(page.end(), weight) {
            return false;
        }
        lane.counts.ready -= u64::from(page.ready.len());
        lane.counts.ready_weight -= weight;
        self.lanes.remove_page(key, 0);
        true
    }

    /// Sets the time of the entries that are appended from now on. The caller chooses the clock.
    pub fn set_time(&mut self, time: u64) {
        self.lanes.time = time;
    }

    /// The sequences of the page that was being filled just before `time`. The entries before it
    /// were appended earlier than that, and those after it were not. It reads no file.
    pub fn sequences_around(&self, lane: LaneKey, time: u64) -> Range<u64> {
        let Some(lane) = self.lanes.arena.get(lane) else { return 0..0 };
        match lane.pages.partition_point(|page| page.started < time).checked_sub(1) {
            Some(index) => lane.pages[index].first..lane.pages[index].end(),
            None => 0..0,
        }
    }

    /// A binary search among the ready entries in `range`, for the first that is not `is_before`.
    /// Returns its sequence, or the end of the range. After [`Fetch::Loading`], call again with the
    /// same `range`, which has been narrowed.
    pub fn search(
        &mut self,
        lane: LaneKey,
        range: &mut Range<u64>,
        is_before: impl Fn(&[u8]) -> bool,
    ) -> Fetch<u64> {
        loop {
            match self.lanes.fetch(lane, Access::Random, |lane| lane.ready_in_middle(range)) {
                Fetch::Ready(entry) if is_before(entry.bytes) => {
                    range.start = entry.ticket.sequence + 1;
                }
                Fetch::Ready(entry) => range.end = entry.ticket.sequence,
                Fetch::Loading => return Fetch::Loading,
                Fetch::Empty => return Fetch::Ready(range.end),
            }
        }
    }
}
