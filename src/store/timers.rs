//! Timers on entries: "this one is due then". The caller chooses the clock, in milliseconds.
//!
//! A timer is kept with its entry's page, so it is saved with the page and goes when the entry
//! goes. A lane indexes only the earliest timer of each page. That makes a timer cost 16 bytes, and
//! a restart finds all timers without reading any entry.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use super::history::{EntryTimer, History, TimerKind};
use super::lane::Lane;
use super::page::Page;
use super::{LaneKey, Store, Ticket};

/// How many milliseconds before its time an entry starts to be loaded.
pub const PREFETCH_LEAD: u64 = 40;
const PREFETCH_INTERVAL: u64 = 10;
/// What is loaded ahead shares the cache, so there is a limit on its bytes and on its entries.
const PREFETCH_BYTES: u64 = 1 << 20;
const PREFETCH_ENTRIES: usize = 768;
/// A small entry is loaded with its neighbours, so it counts as this many bytes.
const LEAST_LOAD_WEIGHT: u64 = 1024;

/// A lane's earliest timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Due {
    pub time: u64,
    pub ticket: Ticket,
    pub kind: TimerKind,
}

/// Only a lane that has timers has one of these.
#[derive(Default)]
pub struct TimerIndex {
    /// For each page with timers, the earliest time and the page's first sequence.
    pages: BTreeSet<(u64, u64)>,
    /// How many timers those pages have room for.
    capacity: usize,
    /// The time of the last prefetch. The next comes after an interval, or once this many more
    /// timers are gone.
    prefetched_at: u64,
    prefetch_after: usize,
}

impl Store {
    /// Keeps a held entry waiting until `time`, across restarts too, in place of any earlier wait.
    /// It stays held until the caller removes it or puts it back, or purges the lane.
    pub fn hold_until(&mut self, key: LaneKey, ticket: Ticket, time: u64) {
        let Some(lane) = self.lanes.arena.get_mut(key) else { return };
        let Some((index, slot)) = lane.locate(ticket.sequence) else { return };
        if lane.pages[index].held.contains(slot) {
            lane.remove_timer(index, slot, TimerKind::Wait);
            let timer = EntryTimer { time, weight: ticket.weight, slot, kind: TimerKind::Wait };
            lane.insert_timer(index, timer);
            self.lanes.edit_history(key, ticket).map(|(history, slot)| history.release(slot));
        }
    }

    /// Gives the entry that has just been appended a time at which it expires.
    pub fn expire_last(&mut self, key: LaneKey, weight: u32, time: u64) {
        if let Some(lane) = self.lanes.arena.get_mut(key)
            && let Some((index, slot)) = lane.locate_live(lane.next_sequence.wrapping_sub(1))
        {
            lane.insert_timer(index, EntryTimer { time, weight, slot, kind: TimerKind::Expiry });
        }
    }

    /// Takes an entry whose expiry is due, without counting it as delivered. If it is held
    /// already, this returns false, and its expiry is due again once it is put back.
    pub fn take_expired(&mut self, key: LaneKey, ticket: Ticket) -> bool {
        let Some(lane) = self.lanes.arena.get_mut(key) else { return false };
        let Some((index, slot)) = lane.locate(ticket.sequence) else { return false };
        if let Some(timer) = lane.remove_timer(index, slot, TimerKind::Expiry) {
            lane.insert_timer(index, EntryTimer { time: EntryTimer::SUSPENDED, ..timer });
        }
        let was_ready = lane.pages[index].ready.contains(slot);
        self.take_out_of_order(key, ticket);
        was_ready
    }

    /// Of timers with the same time, that of the oldest entry comes first.
    pub fn next_timer(&self, key: LaneKey) -> Option<Due> {
        let lane = self.lanes.arena.get(key)?;
        let &(time, first) = lane.timers.as_ref()?.pages.first()?;
        let due = lane.pages[lane.page_at(first)?].due().next();
        due.filter(|_| time != EntryTimer::SUSPENDED)
    }

    /// Starts to load an entry that will soon be [read](Self::read). It is only a hint: nobody is
    /// told when the entry has arrived, and it is ignored if many loads are waiting to start, or if
    /// the entry is larger than `PREFETCH_BYTES`.
    pub fn prefetch(&mut self, key: LaneKey, ticket: Ticket) {
        let loads = self.lanes.cache.requests.len() as u64 + 1;
        if loads * u64::from(ticket.weight).max(LEAST_LOAD_WEIGHT) <= PREFETCH_BYTES {
            self.lanes.prefetch(key, ticket.sequence);
        }
    }

    /// Starts to load the entries that are due soon, so that reading them then will not wait for
    /// the disk. Most calls do nothing, so it can be called for every timer that fires.
    pub fn prefetch_due(&mut self, key: LaneKey, now: u64) {
        let Some(lane) = self.lanes.arena.get(key) else { return };
        let Some(timers) = lane.timers.as_ref() else { return };
        // If timers are late, what was loaded for them has probably been evicted again.
        let is_late = timers.pages.first().is_some_and(|&(time, _)| time.saturating_add(1) < now);
        let interval = if is_late { 1 } else { PREFETCH_INTERVAL };
        if now < timers.prefetched_at + interval && timers.prefetch_after > 0 {
            return;
        }
        let mut bytes = 0;
        let tickets: Vec<Ticket> = lane
            .due_until(now + PREFETCH_LEAD)
            .take(PREFETCH_ENTRIES)
            .take_while(|due| {
                bytes += u64::from(due.ticket.weight);
                bytes <= PREFETCH_BYTES
            })
            .map(|due| due.ticket)
            .collect();
        tickets.iter().for_each(|&ticket| self.prefetch(key, ticket));
        if let Some(timers) = &mut self.lanes.arena[key].timers {
            timers.prefetched_at = now;
            timers.prefetch_after = tickets.len().div_ceil(2).max(1);
        }
    }

    /// The memory that a lane's timers take. It is not part of [`memory_used`](Self::memory_used).
    pub fn timer_memory(&self, key: LaneKey) -> usize {
        let timers = self.lanes.arena.get(key).and_then(|lane| lane.timers.as_ref());
        timers.map_or(0, |timers| {
            timers.capacity * size_of::<EntryTimer>()
                + timers.pages.len() * (size_of::<History>() + 64)
        })
    }
}

impl Lane {
    /// Called when an entry is removed.
    #[cold]
    pub(super) fn cancel_timers(&mut self, index: usize, slot: u16) {
        self.remove_timer(index, slot, TimerKind::Wait);
        self.remove_timer(index, slot, TimerKind::Expiry);
    }

    /// Called when an entry is put back. Returns whether it was waiting.
    #[cold]
    pub(super) fn end_wait(&mut self, index: usize, slot: u16) -> bool {
        if let Some(expiry) = self.remove_timer(index, slot, TimerKind::Expiry) {
            self.insert_timer(index, expiry.resumed());
        }
        self.remove_timer(index, slot, TimerKind::Wait).is_some()
    }

    /// Before a purge: makes the waiting entries ready, and leaves only held entries with timers.
    pub(super) fn purge_timers(&mut self) {
        for page in &mut self.pages {
            let Some(history) = &mut page.history else { continue };
            let mut timers = std::mem::take(&mut history.timers);
            for timer in timers.iter().filter(|timer| timer.kind == TimerKind::Wait) {
                page.leave_held(timer.slot, timer.weight);
                page.ready.insert(timer.slot);
            }
            timers.retain(|timer| page.held.contains(timer.slot));
            timers.shrink_to_fit();
            page.history.get_or_insert_default().timers = timers;
        }
        self.counts.ready += self.counts.waiting;
        self.counts.held -= self.counts.waiting;
        self.counts.held_weight -= self.counts.waiting_weight;
        self.index_timers();
    }

    /// Builds the index anew, after pages have been restored or have lost entries.
    pub(super) fn index_timers(&mut self) {
        let mut index = TimerIndex::default();
        (self.counts.waiting, self.counts.waiting_weight) = (0, 0);
        for page in &self.pages {
            index.add(page);
            for due in page.due().filter(|due| due.kind == TimerKind::Wait) {
                self.counts.waiting += 1;
                self.counts.waiting_weight += u64::from(due.ticket.weight);
            }
        }
        self.timers = (!index.pages.is_empty()).then(|| Box::new(index));
    }

    /// The timers up to `until` in the order in which they fire, by merging those of the pages.
    /// The first [`PREFETCH_ENTRIES`] are sure to be the earliest.
    fn due_until(&self, until: u64) -> impl Iterator<Item = Due> {
        let firsts = self.timers.iter().flat_map(|it| it.pages.range(..=(until, u64::MAX)));
        let mut next_of_each: BinaryHeap<_> = firsts
            .take(PREFETCH_ENTRIES)
            .filter_map(|&(time, first)| Some(Reverse((time, self.page_at(first)?, 0))))
            .collect();
        std::iter::from_fn(move || {
            let Reverse((_, index, position)) = next_of_each.pop()?;
            let page = &self.pages[index];
            if let Some(next) = page.due_at(position + 1).filter(|next| next.time <= until) {
                next_of_each.push(Reverse((next.time, index, position + 1)));
            }
            page.due_at(position)
        })
    }

    fn insert_timer(&mut self, index: usize, timer: EntryTimer) {
        if timer.kind == TimerKind::Wait {
            self.counts.waiting += 1;
            self.counts.waiting_weight += u64::from(timer.weight);
        }
        self.pages[index].history.get_or_insert_default().note_changed(timer.slot);
        self.edit_timers(index, |timers| {
            timers.insert(timers.partition_point(|other| *other < timer), timer)
        });
    }

    fn remove_timer(&mut self, index: usize, slot: u16, kind: TimerKind) -> Option<EntryTimer> {
        let timers = &self.pages[index].history.as_ref()?.timers;
        let at = timers.iter().position(|timer| (timer.slot, timer.kind) == (slot, kind))?;
        let timer = timers[at];
        if kind == TimerKind::Wait {
            self.counts.waiting -= 1;
            self.counts.waiting_weight -= u64::from(timer.weight);
        }
        if let Some(timers) = &mut self.timers {
            timers.prefetch_after = timers.prefetch_after.saturating_sub(1);
        }
        self.edit_timers(index, |timers| {
            timers.remove(at);
            if timers.len() <= timers.capacity() / 8 * 3 {
                timers.shrink_to(timers.len() + timers.len() / 4);
            }
        });
        Some(timer)
    }

    /// Changes the timers of a page, and keeps the index in step.
    fn edit_timers(&mut self, index: usize, edit: impl FnOnce(&mut VecDeque<EntryTimer>)) {
        let (page, timers) = (&mut self.pages[index], self.timers.get_or_insert_default());
        timers.remove(page);
        edit(&mut page.history.get_or_insert_default().timers);
        timers.add(page);
        self.timers.take_if(|timers| timers.pages.is_empty());
    }
}

impl TimerIndex {
    fn add(&mut self, page: &Page) {
        if let Some((time, capacity)) = page.timer_summary() {
            self.pages.insert((time, page.first));
            self.capacity += capacity;
        }
    }

    fn remove(&mut self, page: &Page) {
        if let Some((time, capacity)) = page.timer_summary() {
            self.pages.remove(&(time, page.first));
            self.capacity -= capacity;
        }
    }
}

impl Page {
    /// Its timers, the earliest first.
    pub fn due(&self) -> impl Iterator<Item = Due> {
        (0..).map_while(|position| self.due_at(position))
    }

    fn due_at(&self, position: usize) -> Option<Due> {
        let EntryTimer { time, weight, slot, kind } =
            *self.history.as_ref()?.timers.get(position)?;
        Some(Due { time, ticket: Ticket { sequence: self.first + u64::from(slot), weight }, kind })
    }

    /// The time of its earliest timer, and how many timers it has room for.
    fn timer_summary(&self) -> Option<(u64, usize)> {
        let timers = &self.history.as_ref()?.timers;
        Some((timers.front()?.time, timers.capacity()))
    }
}
