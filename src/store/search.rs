//! Working in the middle of a lane, for a caller that searches it.

use super::blocks::Access;
use super::history::TimerKind;
use super::page::Page;
use super::{Entry, Fetch, LaneKey, Store, Ticket};

impl Store {
    /// The first entry at or after `sequence` that is ready, or that waits for a time.
    pub fn ready_or_waiting_from(&mut self, lane: LaneKey, sequence: u64) -> Fetch<Entry<'_>> {
        self.lanes.fetch(lane, Access::Sequential, |lane| {
            (lane.page_from(sequence)..lane.pages.len()).find_map(|index| {
                let page = &lane.pages[index];
                let from = sequence.saturating_sub(page.first) as u16;
                let waiting = page.waiting().filter(|&slot| slot >= from);
                Some((index, waiting.chain(page.ready.first_from(from)).min()?))
            })
        })
    }

    /// The sequence from which [`ready_or_waiting_from`](Self::ready_or_waiting_from) finds the
    /// lane's entries without the first `count`. It reads no file.
    pub fn sequence_after(&self, lane: LaneKey, mut count: u64) -> u64 {
        let Some(lane) = self.lanes.arena.get(lane) else { return 0 };
        for page in &lane.pages {
            let in_page = u64::from(page.ready.len()) + page.waiting().count() as u64;
            if count < in_page {
                let mut slots: Vec<u16> = page.ready.iter().chain(page.waiting()).collect();
                slots.sort_unstable();
                return page.first + u64::from(slots[count as usize]);
            }
            count -= in_page;
        }
        lane.next_sequence
    }

    /// Like [`take`](Self::take), but the entries before it do not become `redelivered`. An entry
    /// that is held already stays as it is.
    pub fn take_out_of_order(&mut self, key: LaneKey, ticket: Ticket) {
        let Some(delivered) = self.lanes.arena.get(key).map(|lane| lane.delivered) else { return };
        self.lanes.take(key, ticket);
        self.lanes.arena[key].delivered = delivered;
    }
}

impl Page {
    /// The slots of the entries that wait for a time, in no order.
    fn waiting(&self) -> impl Iterator<Item = u16> {
        let timers = self.history.iter().flat_map(|history| &history.timers);
        timers.filter(|timer| timer.kind == TimerKind::Wait).map(|timer| timer.slot)
    }
}
