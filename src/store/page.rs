//! A page: the state of up to 1,024 consecutive entries of a lane.
//!
//! A page always stays in memory, while its bytes (a chunk) may be on disk. So taking, removing
//! and putting back never read the disk. Each entry has a slot, which is its
//! number within the page. A slot is ready, or held, or else its entry has been removed.

use super::Counts;
use super::chunk::{ChunkKey, Layout};
use super::history::History;
use super::packed::{Cursor, Packed};
use super::slots::{SLOTS_PER_PAGE, Slots};

pub struct Page {
    /// The sequence of slot 0.
    pub first: u64,
    /// The caller's time when the page was started. It is zero for a page of format 1.
    pub started: u64,
    pub chunk: ChunkKey,
    pub layout: Layout,
    /// How many slots have been used.
    pub count: u16,
    /// How many entries the chunk holds, removed ones included.
    pub stored: u16,
    pub ready: Slots,
    pub held: Slots,
    pub ready_weight: u64,
    pub held_weight: u64,
    /// The entries, ready or held, that come back after a restart.
    pub persistent: Slots,
    pub persistent_weight: u64,
    held_persistent_weight: u64,
    pub history: Option<Box<History>>,
    /// Whether further entries may be appended.
    pub open: bool,
    /// Whether it has changed since the last commit, so that the next must record it.
    pub changed: bool,
    /// Whether a restart would bring this page back, going by the commits so far.
    pub logged: bool,
}

impl Page {
    #[inline]
    pub fn new(first: u64, started: u64, chunk: ChunkKey, layout: Layout) -> Self {
        Self {
            first,
            started,
            chunk,
            layout,
            count: 0,
            stored: 0,
            ready: Slots::default(),
            held: Slots::default(),
            ready_weight: 0,
            held_weight: 0,
            persistent: Slots::default(),
            persistent_weight: 0,
            held_persistent_weight: 0,
            history: None,
            open: matches!(layout, Layout::Packed { .. }),
            changed: false,
            logged: false,
        }
    }

    /// The sequence after the last slot used.
    #[inline]
    pub fn end(&self) -> u64 {
        self.first + u64::from(self.count)
    }

    #[inline]
    pub fn slot_of(&self, sequence: u64) -> Option<u16> {
        let slot = sequence.wrapping_sub(self.first);
        (slot < self.count.into()).then_some(slot as u16)
    }

    #[inline]
    pub fn is_out_of_slots(&self) -> bool {
        self.count == SLOTS_PER_PAGE
    }

    #[inline]
    pub fn live(&self) -> u16 {
        self.ready.len() + self.held.len()
    }

    #[inline]
    pub fn is_live(&self, slot: u16) -> bool {
        self.held.contains(slot) || self.ready.contains(slot)
    }

    pub fn counts(&self) -> Counts {
        let Self { ready_weight, held_weight, .. } = *self;
        Counts {
            ready: self.ready.len().into(),
            ready_weight,
            held: self.held.len().into(),
            held_weight,
            ..Counts::default()
        }
    }

    /// Whether so much of the chunk is removed that it is worth compacting.
    pub fn is_sparse(&self) -> bool {
        self.live() <= self.stored / 4
    }

    #[inline]
    pub fn push(&mut self, weight: u32, persistent: bool) {
        self.ready.insert(self.count);
        self.ready_weight += u64::from(weight);
        if persistent {
            self.persistent.insert(self.count);
            self.persistent_weight += u64::from(weight);
        }
        self.count += 1;
        self.stored += 1;
    }

    /// A ready entry becomes held.
    pub fn take(&mut self, slot: u16, weight: u32) {
        if self.leave_ready(slot, weight) {
            self.hold(slot, weight);
        }
    }

    /// Returns whether the entry was ready. The caller then holds it or removes it.
    #[inline(always)]
    pub fn leave_ready(&mut self, slot: u16, weight: u32) -> bool {
        let was_ready = self.ready.remove(slot);
        if was_ready {
            self.ready_weight -= u64::from(weight);
        }
        was_ready
    }

    /// For an entry that is no longer ready.
    #[inline(always)]
    pub fn hold(&mut self, slot: u16, weight: u32) {
        self.held.insert(slot);
        self.held_weight += u64::from(weight);
        if self.persistent.contains(slot) {
            self.held_persistent_weight += u64::from(weight);
        }
    }

    /// Returns whether the entry was held. The caller then removes it or makes it ready.
    #[inline]
    pub fn leave_held(&mut self, slot: u16, weight: u32) -> bool {
        let was_held = self.held.remove(slot);
        if was_held {
            self.held_weight -= u64::from(weight);
            if self.persistent.contains(slot) {
                self.held_persistent_weight -= u64::from(weight);
            }
        }
        was_held
    }

    /// Forgets that a held entry was delivered or marked. Returns whether it was either.
    pub fn clear_held_history(&mut self, slot: u16) -> bool {
        self.history.as_mut().is_some_and(|history| history.release(slot))
    }

    #[inline]
    pub fn requeues_of(&self, slot: u16) -> u32 {
        self.history.as_ref().map_or(0, |history| history.requeues.get(slot))
    }

    #[inline]
    pub fn failures_of(&self, slot: u16) -> u32 {
        self.history.as_ref().map_or(0, |history| history.failures.get(slot))
    }

    pub fn purge(&mut self) {
        (self.ready, self.ready_weight) = (Slots::default(), 0);
        self.persistent = self.held.iter().filter(|&slot| self.persistent.contains(slot)).collect();
        self.persistent_weight = self.held_persistent_weight;
    }

    /// Whether a packed chunk that came from disk has all of this page's live entries.
    pub fn matches_chunk(&self, chunk: &[u8]) -> bool {
        let (mut live, mut weight) = (0, 0);
        for entry in Packed::all(chunk) {
            live += usize::from(self.is_live(entry.slot));
            weight += if self.persistent.contains(entry.slot) { entry.weight.into() } else { 0 };
        }
        Packed::check(chunk, 0).is_some()
            && (live, weight) == (self.live().into(), self.persistent_weight)
    }

    /// A copy of a packed chunk without its removed entries, to take its place.
    pub fn compact(&mut self, chunk: &[u8]) -> Vec<u8> {
        let live = || Packed::all(chunk).filter(|entry| self.is_live(entry.slot));
        let mut kept = Vec::with_capacity(live().map(|entry| entry.size()).sum());
        live().for_each(|entry| entry.write(&mut kept));
        self.layout = Layout::Packed { cursor: Cursor::default() };
        self.stored = self.live();
        kept
    }
}
