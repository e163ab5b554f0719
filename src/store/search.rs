//! Working in the middle of a lane, for a caller that searches it.

use super::{LaneKey, Store, Ticket};

impl Store {
    /// The sequence from which [`ready_from`](Self::ready_from) finds the lane's ready entries
    /// without the first `count`. It reads no file.
    pub fn sequence_after(&self, lane: LaneKey, mut count: u64) -> u64 {
        let Some(lane) = self.lanes.arena.get(lane) else { return 0 };
        for page in &lane.pages {
            let in_page = u64::from(page.ready.len());
            if count < in_page {
                return page.first + page.ready.iter().nth(count as usize).map_or(0, u64::from);
            }
            count -= in_page;
        }
        lane.next_sequence
    }

    /// Like [`take`](Self::take), but the entries before it do not become `redelivered`.
    pub fn take_out_of_order(&mut self, key: LaneKey, ticket: Ticket) {
        let Some(delivered) = self.lanes.arena.get(key).map(|lane| lane.delivered) else { return };
        self.lanes.take(key, ticket);
        self.lanes.arena[key].delivered = delivered;
    }
}
