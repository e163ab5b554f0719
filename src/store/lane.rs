//! A lane: an ordered list of entries, such as the messages of one queue. It is kept as pages.
//!
//! Every page has a live entry, except that the last may be empty and waiting to be reused.

use std::collections::VecDeque;
use std::ops::Range;

use super::page::Page;
use super::timers::TimerIndex;
use super::{Counts, Owner};

#[derive(Default)]
pub struct Lane {
    pub(super) owner: Option<Owner>,
    pub(super) pages: VecDeque<Page>,
    pub(super) counts: Counts,
    pub(super) next_sequence: u64,
    /// Entries below this sequence have been delivered before.
    pub(super) delivered: u64,
    /// Entries below this one were there at a crash, so nobody knows whether they were delivered.
    pub(super) perhaps_delivered: u64,
    /// Whether the weight of each new entry is its size, whatever the caller gives.
    pub(super) weighs_whole_entries: bool,
    /// No page before this index has a ready entry.
    pub(super) first_ready_page: usize,
    pub(super) timers: Option<Box<TimerIndex>>,
}

impl Lane {
    /// The index of the first page that ends after `sequence`.
    pub(super) fn page_from(&self, sequence: u64) -> usize {
        self.pages.partition_point(|page| page.end() <= sequence)
    }

    /// The page index and slot of `sequence`. Most calls are about the oldest entries, or about
    /// the first that is ready.
    #[inline(always)]
    pub(super) fn locate(&self, sequence: u64) -> Option<(usize, u16)> {
        if let Some(slot) = self.pages.get(self.first_ready_page)?.slot_of(sequence) {
            return Some((self.first_ready_page, slot));
        }
        if let Some(slot) = self.pages[0].slot_of(sequence) {
            return Some((0, slot));
        }
        let index = self.page_from(sequence);
        Some((index, self.pages.get(index)?.slot_of(sequence)?))
    }

    /// The index of the page that starts at `first`.
    pub(super) fn page_at(&self, first: u64) -> Option<usize> {
        self.pages.binary_search_by_key(&first, |page| page.first).ok()
    }

    #[inline(always)]
    pub(super) fn first_ready(&mut self) -> Option<(usize, u16)> {
        if self.counts.ready == 0 {
            return None;
        }
        loop {
            if let Some(slot) = self.pages[self.first_ready_page].ready.first_from(0) {
                return Some((self.first_ready_page, slot));
            }
            self.first_ready_page += 1;
        }
    }

    pub(super) fn ready_from(&self, sequence: u64) -> Option<(usize, u16)> {
        (self.page_from(sequence).max(self.first_ready_page)..self.pages.len()).find_map(|index| {
            let page = &self.pages[index];
            Some((index, page.ready.first_from(sequence.saturating_sub(page.first) as u16)?))
        })
    }

    /// The page index and slot of `sequence`, if its entry is ready or held.
    pub(super) fn locate_live(&self, sequence: u64) -> Option<(usize, u16)> {
        self.locate(sequence).filter(|&(index, slot)| self.pages[index].is_live(slot))
    }

    pub(super) fn sequence_at(&self, index: usize, slot: u16) -> u64 {
        self.pages[index].first + u64::from(slot)
    }

    /// A ready entry near the middle of `range`. It is the last of its page if possible, because
    /// a page that was read to its end keeps no block index.
    pub(super) fn ready_in_middle(&self, range: &Range<u64>) -> Option<(usize, u16)> {
        let middle = range.start.midpoint(range.end);
        let end_of_page = self.pages.get(self.page_from(middle)).map_or(middle, Page::end);
        let candidates = [end_of_page.saturating_sub(1), middle, range.start];
        let mut found = candidates.into_iter().filter_map(|sequence| self.ready_from(sequence));
        found.find(|&(index, slot)| range.contains(&self.sequence_at(index, slot)))
    }

    pub(super) fn push_page(&mut self, page: Page) {
        if self.pages.capacity() == 0 {
            self.pages.reserve_exact(1); // Most lanes never get a second.
        }
        self.pages.push_back(page);
    }

    pub(super) fn remove_page(&mut self, index: usize) -> Page {
        let page = self.pages.remove(index).expect("a page of this lane");
        if index <= self.first_ready_page {
            self.first_ready_page = self.first_ready_page.saturating_sub(1);
        }
        if self.pages.capacity() > 4 * self.pages.len() + 16 {
            self.pages.shrink_to(2 * self.pages.len());
        }
        page
    }
}
