//! All lanes, and the life of an entry in them: appended, taken, then removed or put back.
//!
//! Nothing here touches the disk. Whatever a restart must know is noted in `changes`, and bytes
//! that are not in memory are asked for through the cache.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use super::blocks::Access;
use super::cache::Cache;
use super::changes::Changes;
use super::chunk::{ChunkKey, Layout};
use super::format::Statement;
use super::history::History;
use super::lane::Lane;
use super::packed::{Cursor, Packed};
use super::page::Page;
use super::{Entry, Fetch, LaneKey, Owner, Target, Ticket};
use crate::arena::Arena;

/// An entry this small is copied to each of its lanes however many they are, since a page for it
/// in each would cost about as much and could never leave memory.
const ALWAYS_COPIED: usize = 512;
const PAGES_READ_AHEAD: usize = 3;
const PAGES_FREED_PER_TURN: usize = 512;

pub struct Lanes {
    pub arena: Arena<Lane>,
    pub cache: Cache,
    pub changes: Changes,
    pub compactable: Compactable,
    /// How many entries each lane has lost to damage since the caller last asked.
    pub lost: BTreeMap<LaneKey, u64>,
    /// What a page that is started now notes as its time.
    pub time: u64,
    page_size: usize,
    /// The pages of purged and deleted lanes, which are freed a slice at a time.
    discarded: Vec<VecDeque<Page>>,
}

#[derive(Clone, Copy)]
pub enum EntryState {
    Ready,
    Held,
}

/// What compacting the pages that have become sparse could free. Whoever does so resets it.
#[derive(Default)]
pub struct Compactable {
    /// Whether compacting could now free memory.
    pub in_memory: bool,
    /// About how many bytes it could free on disk.
    pub on_disk: u64,
}

impl Lanes {
    pub fn new(page_size: usize) -> Self {
        Self {
            arena: Arena::default(),
            cache: Cache::default(),
            changes: Changes::default(),
            compactable: Compactable::default(),
            lost: BTreeMap::new(),
            time: 0,
            page_size,
            discarded: Vec::new(),
        }
    }

    pub fn create(&mut self, owner: Option<Owner>) -> LaneKey {
        if let Some(owner) = owner {
            self.changes.push(&Statement::Lane(owner));
        }
        self.arena.insert(Lane { owner, ..Lane::default() })
    }

    pub fn delete(&mut self, key: LaneKey) {
        let Some(lane) = self.arena.remove(key) else { return };
        if let Some(owner) = lane.owner {
            self.changes.push(&Statement::LaneRemoved(owner));
        }
        self.discard(lane.pages);
    }

    #[inline(always)]
    pub fn append(&mut self, targets: &[Target], draft: &mut Vec<u8>, weight: u32) {
        let copies = draft.len().saturating_mul(targets.len());
        let is_large = draft.len() > self.page_size / 4
            || draft.len() > ALWAYS_COPIED && copies > 8 * self.page_size;
        let (mut single, size) = (None, draft.len() as u32);
        for target in targets {
            let Some(lane) = self.arena.get_mut(target.lane) else { continue };
            let weight = if lane.weighs_whole_entries { size } else { weight };
            if is_large {
                let chunk = *single.get_or_insert_with(|| {
                    draft.shrink_to_fit();
                    self.cache.insert(mem::take(draft), None)
                });
                start_page(lane, &mut self.cache, chunk, Layout::Single { weight }, self.time);
            } else if !pack(lane, &mut self.cache, draft, weight, self.page_size) {
                let chunk = new_chunk((target.lane, lane), &mut self.cache);
                start_page(
                    lane,
                    &mut self.cache,
                    chunk,
                    Layout::Packed { cursor: Cursor::default() },
                    self.time,
                );
                let entry = Packed { slot: 0, weight, bytes: draft };
                assert!(self.cache.push(chunk, &entry, self.page_size), "it is a small entry");
            }
            let page = lane.pages.back_mut().expect("the entry has a page");
            let persistent = target.persistent && lane.owner.is_some();
            page.push(weight, persistent);
            if persistent {
                self.cache.queue_for_writing(page.chunk);
                self.changes.note_changed(target.lane, page);
            }
            lane.next_sequence += 1;
            lane.counts.ready += 1;
            lane.counts.ready_weight += u64::from(weight);
        }
    }

    /// The entry at the page index and slot that `choose` picks.
    #[inline(always)]
    pub fn fetch(
        &mut self,
        key: LaneKey,
        access: Access,
        choose: impl FnOnce(&mut Lane) -> Option<(usize, u16)>,
    ) -> Fetch<Entry<'_>> {
        let Some(lane) = self.arena.get_mut(key) else { return Fetch::Empty };
        let Some((index, slot)) = choose(lane) else { return Fetch::Empty };
        let page = &mut lane.pages[index];
        if !self.cache.chunks[page.chunk].has_cached(slot) {
            request_entry((key, lane), (index, slot), access, &mut self.cache);
            return Fetch::Loading;
        }
        let chunk = &mut self.cache.chunks[page.chunk];
        chunk.pinned = false;
        chunk.is_partly_read =
            slot + 1 < page.count || chunk.is_partly_read && access == Access::Random;
        let sequence = page.first + u64::from(slot);
        let (weight, bytes, large_bytes) = chunk.entry(&mut page.layout, slot);
        Fetch::Ready(Entry {
            ticket: Ticket { sequence, weight },
            bytes,
            large_bytes,
            redelivered: sequence < lane.delivered.max(lane.perhaps_delivered),
            surely_redelivered: sequence < lane.delivered,
            requeues: page.requeues_of(slot),
            failures: page.failures_of(slot),
        })
    }

    pub fn prefetch(&mut self, key: LaneKey, sequence: u64) {
        let Some(lane) = self.arena.get(key) else { return };
        let Some((index, slot)) = lane.locate_live(sequence) else { return };
        let chunk = lane.pages[index].chunk;
        if !self.cache.chunks[chunk].has_cached(slot) {
            self.cache.request(chunk, slot, Access::Random, None);
        }
    }

    #[inline(always)]
    pub fn take(&mut self, key: LaneKey, ticket: Ticket) {
        let Some(lane) = self.arena.get_mut(key) else { return };
        let Some((index, slot)) = leave_ready(lane, ticket) else { return };
        lane.pages[index].hold(slot, ticket.weight);
        lane.counts.held += 1;
        lane.counts.held_weight += u64::from(ticket.weight);
    }

    /// Does nothing unless the entry is in that `state`.
    #[inline(always)]
    pub fn remove(&mut self, key: LaneKey, ticket: Ticket, state: EntryState) {
        let Some(lane) = self.arena.get_mut(key) else { return };
        let place = match state {
            EntryState::Ready => leave_ready(lane, ticket),
            EntryState::Held => leave_held(lane, ticket),
        };
        let Some((index, slot)) = place else { return };
        if lane.timers.is_some() {
            lane.cancel_timers(index, slot);
        }
        let is_last = index + 1 == lane.pages.len();
        let page = &mut lane.pages[index];
        if page.persistent.remove(slot) {
            page.persistent_weight -= u64::from(ticket.weight);
            page.clear_held_history(slot);
            self.changes.note_changed(key, page);
        }
        let live = page.live();
        if live > 0 {
            if live == page.stored / 4 {
                self.compactable.note(page, &self.cache);
            }
        } else if is_last
            && page.open
            && !page.logged
            && self.cache.reuse(page.chunk, (key, lane.next_sequence))
        {
            // Reusing the emptied page means that a consumer which keeps up causes no allocation.
            *page = Page::new(
                lane.next_sequence,
                self.time,
                page.chunk,
                Layout::Packed { cursor: Cursor::default() },
            );
            self.compactable.in_memory = true;
        } else {
            self.remove_page(key, index);
        }
    }

    pub fn put_back(&mut self, key: LaneKey, ticket: Ticket, counted: bool) {
        let Some(lane) = self.arena.get_mut(key) else { return };
        let Some((index, slot)) = leave_held(lane, ticket) else { return };
        let was_waiting = lane.timers.is_some() && lane.end_wait(index, slot);
        let is_first = lane.counts.ready == 0 || index < lane.first_ready_page;
        lane.first_ready_page = if is_first { index } else { lane.first_ready_page };
        lane.counts.ready += 1;
        lane.counts.ready_weight += u64::from(ticket.weight);
        let page = &mut lane.pages[index];
        page.ready.insert(slot);
        page.ready_weight += u64::from(ticket.weight);
        if counted {
            page.history.get_or_insert_default().requeues.add(slot, 1);
        }
        if page.clear_held_history(slot)
            || (counted || was_waiting) && page.persistent.contains(slot)
        {
            self.changes.note_changed(key, page);
        }
    }

    /// The history and slot of a held, persistent entry. The next commit, which comes soon,
    /// records whatever the caller changes in it.
    pub fn edit_history(&mut self, key: LaneKey, ticket: Ticket) -> Option<(&mut History, u16)> {
        let lane = self.arena.get_mut(key)?;
        let (index, slot) = lane.locate(ticket.sequence)?;
        let page = &mut lane.pages[index];
        if !(page.held.contains(slot) && page.persistent.contains(slot)) {
            return None;
        }
        self.changes.note_changed(key, page);
        self.changes.is_urgent = true;
        Some((page.history.get_or_insert_default(), slot))
    }

    pub fn purge(&mut self, key: LaneKey) -> u64 {
        let Some(lane) = self.arena.get_mut(key) else { return 0 };
        if lane.timers.is_some() {
            lane.purge_timers();
        }
        let mut emptied = mem::take(&mut lane.pages);
        lane.first_ready_page = 0;
        for page in &mut emptied {
            if page.held.is_empty() {
                self.changes.note_removed(lane.owner, page);
                continue;
            }
            // An empty page is discarded in this one's place, so the chunk needs one more reference.
            self.cache.add_reference(page.chunk);
            let mut kept =
                mem::replace(page, Page::new(page.first, page.started, page.chunk, page.layout));
            if !kept.ready.is_empty() {
                kept.purge();
                self.compactable.note(&kept, &self.cache);
                if kept.logged {
                    self.changes.note_changed(key, &mut kept);
                }
            }
            lane.push_page(kept);
        }
        lane.counts.ready_weight = 0;
        let purged = mem::take(&mut lane.counts.ready);
        self.discard(emptied);
        purged
    }

    pub fn remove_page(&mut self, key: LaneKey, index: usize) {
        let lane = &mut self.arena[key];
        let page = lane.remove_page(index);
        self.changes.note_removed(lane.owner, &page);
        self.cache.remove_reference(page.chunk);
    }

    /// The lane and index of the page that a packed chunk belongs to, unless it was discarded.
    pub fn page_of(&self, chunk: ChunkKey) -> Option<(LaneKey, usize)> {
        let (key, first) = self.cache.chunks[chunk].page?;
        let lane = self.arena.get(key)?;
        lane.page_at(first).filter(|&index| lane.pages[index].chunk == chunk).map(|at| (key, at))
    }

    /// Gives a packed page, whose chunk is in memory, a new chunk that has only its live entries.
    pub fn rewrite(&mut self, key: LaneKey, index: usize) {
        let page = &mut self.arena[key].pages[index];
        let live = page.compact(self.cache.chunks[page.chunk].bytes());
        self.replace_chunk(key, index, live);
    }

    /// Gives a packed page a new chunk, made of what [`Page::compact`] returned.
    pub fn replace_chunk(&mut self, key: LaneKey, index: usize, bytes: Vec<u8>) {
        let page = &mut self.arena[key].pages[index];
        if page.live() == 0 {
            return self.remove_page(key, index);
        }
        let is_partly_read = self.cache.chunks[page.chunk].is_partly_read;
        self.cache.remove_reference(page.chunk);
        page.chunk = self.cache.insert(bytes, Some((key, page.first)));
        self.cache.chunks[page.chunk].is_partly_read = is_partly_read;
        self.cache.add_reference(page.chunk);
        if !page.persistent.is_empty() {
            self.cache.queue_for_writing(page.chunk);
            self.changes.note_changed(key, page);
        }
    }

    fn discard(&mut self, pages: VecDeque<Page>) {
        if !pages.is_empty() {
            self.discarded.push(pages);
        }
    }

    #[inline]
    pub fn has_discarded(&self) -> bool {
        !self.discarded.is_empty()
    }

    pub fn free_discarded(&mut self) {
        for _ in 0..PAGES_FREED_PER_TURN {
            let Some(pages) = self.discarded.last_mut() else { return };
            match pages.pop_back() {
                Some(page) => self.cache.remove_reference(page.chunk),
                None => drop(self.discarded.pop()),
            }
        }
    }
}

impl Compactable {
    fn note(&mut self, page: &Page, cache: &Cache) {
        self.in_memory = true;
        self.on_disk += u64::from(cache.chunks[page.chunk].written);
    }
}

/// Removes an entry from the ready ones, and returns its page index and slot.
#[inline(always)]
fn leave_ready(lane: &mut Lane, ticket: Ticket) -> Option<(usize, u16)> {
    let (index, slot) = lane.locate(ticket.sequence)?;
    if !lane.pages[index].leave_ready(slot, ticket.weight) {
        return None;
    }
    lane.delivered = lane.delivered.max(ticket.sequence + 1);
    lane.counts.ready -= 1;
    lane.counts.ready_weight -= u64::from(ticket.weight);
    Some((index, slot))
}

/// Removes an entry from the held ones, and returns its page index and slot.
#[inline(always)]
fn leave_held(lane: &mut Lane, ticket: Ticket) -> Option<(usize, u16)> {
    let (index, slot) = lane.locate(ticket.sequence)?;
    if !lane.pages[index].leave_held(slot, ticket.weight) {
        return None;
    }
    lane.counts.held -= 1;
    lane.counts.held_weight -= u64::from(ticket.weight);
    Some((index, slot))
}

/// Copies an entry to the chunk of the lane's last page. Returns false if it needs a new page.
#[inline(always)]
fn pack(lane: &Lane, cache: &mut Cache, bytes: &[u8], weight: u32, limit: usize) -> bool {
    let Some(page) = lane.pages.back() else { return false };
    let has_slot = page.open && !page.is_out_of_slots() && page.end() == lane.next_sequence;
    has_slot && cache.push(page.chunk, &Packed { slot: page.count, weight, bytes }, limit)
}

/// An empty chunk for the lane's next page.
fn new_chunk((key, lane): (LaneKey, &Lane), cache: &mut Cache) -> ChunkKey {
    // A lane that filled one page in memory is likely to fill the next.
    let last = lane.pages.back().filter(|page| page.open);
    let capacity = last.map_or(0, |page| cache.chunks[page.chunk].bytes().len());
    cache.insert(Vec::with_capacity(capacity), Some((key, lane.next_sequence)))
}

fn start_page(lane: &mut Lane, cache: &mut Cache, chunk: ChunkKey, layout: Layout, time: u64) {
    if lane.pages.back().is_some_and(|page| page.count == 0) {
        cache.remove_reference(lane.remove_page(lane.pages.len() - 1).chunk);
    }
    cache.add_reference(chunk);
    lane.push_page(Page::new(lane.next_sequence, time, chunk, layout));
}

/// Asks for an entry to be loaded. If the lane is read in order and nobody else is waiting for the
/// disk, it asks for the next few pages too.
#[cold]
fn request_entry(lane: (LaneKey, &Lane), place: (usize, u16), access: Access, cache: &mut Cache) {
    let ((key, lane), (index, slot)) = (lane, place);
    let chunk = &mut cache.chunks[lane.pages[index].chunk];
    chunk.pinned = false; // Its pin must not hold up the load that is asked for now.
    // A page with a block index was evicted while in use, so the cache may have no room to spare.
    let reads_ahead =
        access == Access::Sequential && chunk.block_index.is_none() && cache.waiters.is_empty();
    cache.request(lane.pages[index].chunk, slot, access, Some(key));
    for page in lane.pages.range(index + 1..).take(if reads_ahead { PAGES_READ_AHEAD } else { 0 }) {
        cache.request(page.chunk, 0, access, None);
    }
}
