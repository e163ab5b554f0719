//! Keeps the broker's definitions and messages, in memory and on disk, without interpreting them.
//!
//! A *record* is a small value with an id. A *lane* is an ordered list of numbered *entries*; a
//! queue keeps its messages in one or more lanes. An entry is *ready* until it is taken, and then
//! *held* until it is removed or put back.
//!
//! All changes between two commits are recovered together or not at all, and commits are recovered
//! in order. A change survives a power cut once [`Store::synced`] has reached a [`SyncPoint`] that
//! covers it. `docs/storage.md` gives the reasoning and the format.
//!
//! | Modules | Job |
//! |---|---|
//! | `records`, `turn`, `limits`, `stream`, `search`, `scan`, `timers`, `damage`, `backup` | The other methods of [`Store`] |
//! | `lanes`, `lane`, `page`, `slots`, `history` | The index of all entries, always in memory |
//! | `cache`, `chunk`, `evictor`, `loader`, `reader` | Their bytes, which move to and from disk |
//! | `changes`, `journal`, `log`, `format`, `files`, `disk` | Writing commits, and syncing them |
//! | `checkpoint`, `cleaner`, `space` | Freeing disk space |
//! | `listing`, `replay`, `recovery`, `salvage`, `repair` | Starting, and dealing with damage |

mod backup;
mod blocks;
mod cache;
mod changes;
mod checkpoint;
mod chunk;
mod cleaner;
mod damage;
mod disk;
mod durable;
mod error;
mod evictor;
mod files;
mod format;
mod heap;
mod history;
mod in_transit;
mod journal;
mod lane;
mod lanes;
mod limits;
mod listing;
mod loader;
mod log;
mod losses;
mod packed;
mod page;
mod page_cursor;
mod reader;
mod records;
mod recovery;
mod repair;
mod replay;
mod salvage;
mod scan;
mod search;
mod slots;
mod space;
mod stream;
mod timers;
mod turn;

use std::sync::Arc;

pub use self::backup::Backup;
use self::blocks::Access;
pub use self::damage::Damage;
pub use self::disk::{Disk, FileDisk, SimulatedDisk, Space, Wait};
use self::durable::Durable;
pub use self::error::Error;
use self::evictor::Evictor;
use self::history::Mark;
pub use self::history::TimerKind;
pub use self::lane::Lane;
use self::lanes::{EntryState, Lanes};
pub use self::losses::Losses;
pub use self::repair::{RepairReport, repair};
pub use self::timers::{Due, PREFETCH_LEAD};
use crate::arena::Key;

/// Just under the size at which allocators by default map memory afresh for each buffer.
const LARGEST_PAGE: usize = 120 << 10;

/// Every call with a stale key is harmless.
pub type LaneKey = Key<Lane>;

/// Ids increase, and are never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId(pub u64);

/// Identifies a commit, so that a caller can wait for its sync. The default is always synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncPoint(u64);

/// Names an entry of a lane. The weight is a number from the caller, such as the size of a
/// message's body, which [`Counts`] sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub sequence: u64,
    pub weight: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub lane: LaneKey,
    /// Whether the entry comes back after a restart. Only a lane with an owner can do that.
    pub persistent: bool,
}

/// Identifies a lane across restarts: the record that it belongs to, and its index in that record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub record: RecordId,
    pub index: u16,
}

pub struct Entry<'a> {
    pub ticket: Ticket,
    pub bytes: &'a [u8],
    /// For a large entry, the same bytes, to be kept without a copy.
    pub large_bytes: Option<&'a Arc<Vec<u8>>>,
    /// Whether it has been taken before, or may have been before a crash.
    pub redelivered: bool,
    /// Whether it is known to have been taken before. This differs only after a crash.
    pub surely_redelivered: bool,
    /// How often it was put back and counted.
    pub requeues: u32,
    /// How often [`Store::count_failure`] was called for it.
    pub failures: u32,
}

pub enum Fetch<T> {
    Ready(T),
    /// It is being read from disk. [`Store::poll_loaded`] returns the lane when that is done.
    Loading,
    Empty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub ready: u64,
    pub ready_weight: u64,
    pub held: u64,
    pub held_weight: u64,
    /// The part of `held` that waits for a time, after [`Store::hold_until`].
    pub waiting: u64,
    pub waiting_weight: u64,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, one| Self {
            ready: sum.ready + one.ready,
            ready_weight: sum.ready_weight + one.ready_weight,
            held: sum.held + one.held,
            held_weight: sum.held_weight + one.held_weight,
            waiting: sum.waiting + one.waiting,
            waiting_weight: sum.waiting_weight + one.waiting_weight,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Memory,
    Disk,
}

#[derive(Default)]
pub struct Recovered {
    /// In the order of their ids.
    pub records: Vec<(RecordId, Arc<[u8]>)>,
    pub lanes: Vec<(Owner, LaneKey)>,
    /// Set after damage: some lanes and records may name a lost record.
    pub losses: Option<Losses>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub memory_used: u64,
    pub memory_budget: u64,
    pub disk_used: u64,
    pub disk_free: u64,
    pub disk_free_limit: u64,
    /// How many pieces of the log could not be read at the last attempt. Their entries wait.
    pub unreadable_extents: u64,
    pub bytes_written: u64,
    pub syncs: u64,
    pub durable: bool,
}

pub struct Store {
    lanes: Lanes,
    durable: Option<Box<Durable>>,
    evictor: Evictor,
    memory_budget: usize,
    index_limit: usize,
    memory_is_short: bool,
    next_record: RecordId,
    /// A sync, shortage or pause changed after the caller had looked, so it needs another turn.
    has_unseen_change: bool,
}

impl Store {
    /// A store with no disk: records are dropped, every [`SyncPoint`] is synced already, and at the
    /// memory budget there is a [`Shortage::Memory`].
    pub fn in_memory(memory_budget: usize) -> Self {
        Self {
            lanes: Lanes::new((memory_budget / 16).clamp(4 << 10, LARGEST_PAGE)),
            durable: None,
            evictor: Evictor::default(),
            memory_budget,
            index_limit: usize::MAX,
            memory_is_short: false,
            next_record: RecordId(1),
            has_unseen_change: false,
        }
    }

    /// Recovers what the disk holds. A torn tail is cut, and damage raises the
    /// [alarm](Self::damage).
    pub fn open(
        disk: Box<dyn Disk + Send>,
        memory_budget: usize,
    ) -> Result<(Self, Recovered), Error> {
        recovery::open(files::Files::new(disk), memory_budget, recovery::Purpose::Start)
    }

    /// A lane without an owner is never recovered.
    pub fn create_lane(&mut self, owner: Option<Owner>) -> LaneKey {
        self.lanes.create(owner.filter(|_| self.durable.is_some()))
    }

    /// Drops held entries too.
    pub fn delete_lane(&mut self, lane: LaneKey) {
        self.lanes.delete(lane);
    }

    /// Adds a ready entry to each target. A small draft is copied, and a large one taken.
    #[inline(always)]
    pub fn append(&mut self, targets: &[Target], draft: &mut Vec<u8>, weight: u32) {
        self.lanes.append(targets, draft, weight);
    }

    /// The ready entry with the lowest sequence.
    #[inline(always)]
    pub fn front(&mut self, lane: LaneKey) -> Fetch<Entry<'_>> {
        self.lanes.fetch(
            lane,
            Access::Sequential,
            #[inline(always)]
            |lane| lane.first_ready(),
        )
    }

    /// The first ready entry at or after `sequence`.
    pub fn ready_from(&mut self, lane: LaneKey, sequence: u64) -> Fetch<Entry<'_>> {
        self.lanes.fetch(lane, Access::Sequential, |lane| lane.ready_from(sequence))
    }

    /// Any entry that is ready or held.
    pub fn read(&mut self, lane: LaneKey, sequence: u64) -> Fetch<Entry<'_>> {
        self.lanes.fetch(lane, Access::Random, |lane| lane.locate_live(sequence))
    }

    /// A ready entry becomes held.
    #[inline(always)]
    pub fn take(&mut self, lane: LaneKey, ticket: Ticket) {
        self.lanes.take(lane, ticket);
    }

    /// Removes a held entry.
    #[inline(always)]
    pub fn remove(&mut self, lane: LaneKey, ticket: Ticket) {
        self.lanes.remove(lane, ticket, EntryState::Held);
    }

    /// Removes a ready entry, which is the same as taking it and then removing it.
    #[inline(always)]
    pub fn remove_ready(&mut self, lane: LaneKey, ticket: Ticket) {
        self.lanes.remove(lane, ticket, EntryState::Ready);
    }

    /// A held entry becomes ready in its old place. If `counted`, its `requeues` rise.
    pub fn put_back(&mut self, lane: LaneKey, ticket: Ticket, counted: bool) {
        self.lanes.put_back(lane, ticket, counted);
    }

    /// The `requeues` and the `failures` of an entry. It reads no file.
    pub fn requeues_and_failures(&self, lane: LaneKey, ticket: Ticket) -> Option<(u32, u32)> {
        let lane = self.lanes.arena.get(lane)?;
        let (index, slot) = lane.locate_live(ticket.sequence)?;
        Some((lane.pages[index].requeues_of(slot), lane.pages[index].failures_of(slot)))
    }

    /// Raises an entry's `failures`. This is saved with the next change to its page.
    pub fn count_failure(&mut self, lane: LaneKey, ticket: Ticket) {
        if let Some(lane) = self.lanes.arena.get_mut(lane)
            && let Some((index, slot)) = lane.locate_live(ticket.sequence)
        {
            let history = lane.pages[index].history.get_or_insert_default();
            history.failures.add(slot, 1);
            history.note_changed(slot);
        }
    }

    /// Records that a held entry has gone to a consumer. If the store stops or crashes before the
    /// entry is removed or put back, its `requeues` and `failures` are one higher after the
    /// restart.
    pub fn record_delivery(&mut self, lane: LaneKey, ticket: Ticket) {
        if let Some((history, slot)) = self.lanes.edit_history(lane, ticket) {
            history.release(slot);
            history.delivered.insert(slot);
        }
    }

    /// Marks a held entry with a value of the caller's, until it is removed or put back. After a
    /// restart a marked entry is still held, and [`marked`](Self::marked) lists it.
    pub fn mark(&mut self, lane: LaneKey, ticket: Ticket, value: u8) {
        if let Some((history, slot)) = self.lanes.edit_history(lane, ticket) {
            history.release(slot);
            history.marks.insert(slot, Mark { value, weight: ticket.weight });
        }
    }

    /// The marked persistent entries of a lane, in order, each with its value. It reads no file.
    pub fn marked(&self, lane: LaneKey) -> impl Iterator<Item = (Ticket, u8)> {
        let pages = self.lanes.arena.get(lane).into_iter().flat_map(|lane| &lane.pages);
        pages.flat_map(|page| {
            page.history.iter().flat_map(|history| &history.marks).map(|(&slot, mark)| {
                (Ticket { sequence: page.first + u64::from(slot), weight: mark.weight }, mark.value)
            })
        })
    }

    /// Removes every ready or waiting entry, and returns how many there were.
    pub fn purge(&mut self, lane: LaneKey) -> u64 {
        self.lanes.purge(lane)
    }

    /// Whether the entry is ready or held.
    pub fn contains(&self, lane: LaneKey, sequence: u64) -> bool {
        self.lanes.arena.get(lane).is_some_and(|lane| lane.locate_live(sequence).is_some())
    }

    /// The sequence of the entry that has just been appended.
    pub fn last_sequence(&self, lane: LaneKey) -> u64 {
        self.lanes.arena.get(lane).map_or(0, |lane| lane.next_sequence.saturating_sub(1))
    }

    pub fn counts(&self, lane: LaneKey) -> Counts {
        self.lanes.arena.get(lane).map(|lane| lane.counts).unwrap_or_default()
    }

    /// A lane for which a fetch returned [`Fetch::Loading`], and should now be tried again.
    pub fn poll_loaded(&mut self) -> Option<LaneKey> {
        self.durable.as_mut()?.loader.loaded.pop_front()
    }
}
