//! Opaque records, and lanes of numbered entries, in memory and on disk. It knows no AMQP.
//!
//! All that is recorded between two commits is recovered whole or not at all, and commits are
//! recovered in order. Whatever a [`SyncPoint`] covers survives a power cut once
//! [`Store::synced`] has reached it. `docs/storage.md` gives the reasoning and the format.
//!
//! In memory: `lanes` > `lane` > `page` > `slots`, with the bytes in a `chunk` of the `cache`. The `evictor` moves
//! bytes out of the cache and the `loader` brings them back. On disk: `journal` commits `changes`
//! to the `log`, `checkpoint` and `cleaner` win back room, and `replay`, `recovery` and `repair`
//! read it all again.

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
mod listing;
mod loader;
mod log;
mod losses;
mod packed;
mod page;
mod page_cursor;
mod reader;
mod recovery;
mod repair;
mod replay;
mod salvage;
mod slots;
mod space;
mod stream;

use std::sync::Arc;
use std::time::Duration;

pub use self::backup::Backup;
use self::blocks::Access;
use self::damage::Alarm;
pub use self::damage::Damage;
pub use self::disk::{Disk, FileDisk, SimulatedDisk, Space, Wait};
use self::durable::Durable;
pub use self::error::Error;
use self::evictor::Evictor;
use self::history::Mark;
pub use self::lane::Lane;
use self::lanes::Lanes;
pub use self::losses::Losses;
pub use self::repair::{RepairReport, repair};
use crate::arena::Key;
use crate::time::Moment;

/// Just under the size at which allocators map memory afresh for each buffer.
const LARGEST_PAGE: usize = 120 << 10;

/// Every call with a stale key is harmless.
pub type LaneKey = Key<Lane>;

/// Rising, and never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId(pub u64);

/// A commit that someone waits for. The default is long since synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncPoint(u64);

/// Names an entry of a lane. The weight is the caller's own number, which [`Counts`] sums.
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

/// The name by which a lane is known again after a restart. No two lanes have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub record: RecordId,
    pub index: u16,
}

pub struct Entry<'a> {
    pub ticket: Ticket,
    pub bytes: &'a [u8],
    /// For a large entry, the same bytes, to be kept without a copy.
    pub shared: Option<&'a Arc<Vec<u8>>>,
    /// Whether it has been taken before, or may have been before a crash.
    pub redelivered: bool,
    /// How often it was put back and counted.
    pub returns: u32,
    /// How often [`Store::count_failure`] was called for it.
    pub failures: u32,
}

pub enum Fetch<T> {
    Ready(T),
    /// On its way from disk. The lane will come out of [`Store::poll_loaded`].
    Loading,
    Empty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub ready: u64,
    pub ready_weight: u64,
    pub held: u64,
    pub held_weight: u64,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, one| Self {
            ready: sum.ready + one.ready,
            ready_weight: sum.ready_weight + one.ready_weight,
            held: sum.held + one.held,
            held_weight: sum.held_weight + one.held_weight,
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
    /// Something changed late in the turn that the caller has yet to see.
    has_news: bool,
}

impl Store {
    /// Keeps nothing: records are dropped, every [`SyncPoint`] is synced already, and at the budget
    /// there is a [`Shortage::Memory`].
    pub fn in_memory(memory_budget: usize) -> Self {
        Self {
            lanes: Lanes::new((memory_budget / 16).clamp(4 << 10, LARGEST_PAGE)),
            durable: None,
            evictor: Evictor::default(),
            memory_budget,
            index_limit: usize::MAX,
            memory_is_short: false,
            next_record: RecordId(1),
            has_news: false,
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

    pub fn insert_record(&mut self, bytes: impl Into<Arc<[u8]>>) -> RecordId {
        let id = self.next_record;
        self.next_record.0 += 1;
        self.replace_record(id, bytes);
        id
    }

    pub fn replace_record(&mut self, id: RecordId, bytes: impl Into<Arc<[u8]>>) {
        if let Some(durable) = &mut self.durable {
            let bytes = bytes.into();
            self.lanes.changes.push(&format::Statement::Record(id, &bytes));
            durable.records.insert(id, bytes);
        }
    }

    /// Like `replace_record`, for a record that changes all the time and whose previous version
    /// would do after damage. Its commit gets no padding, and waits for the sync interval.
    pub fn refresh_record(&mut self, id: RecordId, bytes: Vec<u8>) {
        let was_critical = self.lanes.changes.is_critical;
        self.replace_record(id, bytes);
        self.lanes.changes.is_critical = was_critical;
    }

    pub fn remove_record(&mut self, id: RecordId) {
        if self.durable.as_mut().is_some_and(|durable| durable.records.remove(&id).is_some()) {
            self.lanes.changes.push(&format::Statement::RecordRemoved(id));
        }
    }

    /// Notes that the changes to records just made take away someone's access. If damage ever
    /// destroys their commit, the store refuses to open instead of undoing them.
    pub fn note_revocation(&mut self) {
        self.lanes.changes.is_revocation = !self.lanes.changes.is_empty();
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
    pub fn append(&mut self, targets: &[Target], draft: &mut Vec<u8>, weight: u32) {
        self.lanes.append(targets, draft, weight);
    }

    /// The ready entry with the lowest sequence.
    pub fn front(&mut self, lane: LaneKey) -> Fetch<Entry<'_>> {
        self.lanes.fetch(lane, Access::Sequential, Lane::first_ready)
    }

    /// The first ready entry at or after `sequence`.
    pub fn ready_from(&mut self, lane: LaneKey, sequence: u64) -> Fetch<Entry<'_>> {
        self.lanes.fetch(lane, Access::Sequential, |lane| lane.ready_from(sequence))
    }

    /// Any entry that is ready or held.
    pub fn read(&mut self, lane: LaneKey, sequence: u64) -> Fetch<Entry<'_>> {
        self.lanes.fetch(lane, Access::Random, |lane| lane.locate_live(sequence))
    }

    /// Starts to load an entry that will soon be [read](Self::read). It is only a hint: nobody is
    /// told when the entry has arrived, and it may be evicted again.
    pub fn prefetch(&mut self, lane: LaneKey, sequence: u64) {
        self.lanes.prefetch(lane, sequence);
    }

    /// A ready entry becomes held.
    pub fn take(&mut self, lane: LaneKey, ticket: Ticket) {
        self.lanes.take(lane, ticket);
    }

    /// A held entry is gone.
    pub fn settle(&mut self, lane: LaneKey, ticket: Ticket) {
        self.lanes.settle(lane, ticket);
    }

    /// A held entry becomes ready in its old place. If `counted`, its `returns` rise.
    pub fn put_back(&mut self, lane: LaneKey, ticket: Ticket, counted: bool) {
        self.lanes.put_back(lane, ticket, counted);
    }

    /// Raises an entry's `failures`. This is saved with the next change to its page.
    pub fn count_failure(&mut self, lane: LaneKey, ticket: Ticket) {
        if let Some(lane) = self.lanes.arena.get_mut(lane)
            && let Some((index, slot)) = lane.locate_live(ticket.sequence)
        {
            lane.pages[index].history.get_or_insert_default().failures.add(slot, 1);
        }
    }

    /// Records that a held entry has gone to a consumer. If the store stops or crashes before the
    /// entry is settled or put back, its `returns` and `failures` are one higher after the restart.
    pub fn record_delivery(&mut self, lane: LaneKey, ticket: Ticket) {
        if let Some((history, slot)) = self.lanes.edit_history(lane, ticket) {
            history.release(slot);
            history.delivered.insert(slot);
        }
    }

    /// Marks a held entry with a value of the caller's, until it is settled or put back. After a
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

    /// Settles every ready entry, and says how many there were.
    pub fn purge(&mut self, lane: LaneKey) -> u64 {
        self.lanes.purge(lane)
    }

    pub fn counts(&self, lane: LaneKey) -> Counts {
        self.lanes.arena.get(lane).map(|lane| lane.counts).unwrap_or_default()
    }

    /// A lane that said [`Fetch::Loading`] and is worth asking again.
    pub fn poll_loaded(&mut self) -> Option<LaneKey> {
        self.durable.as_mut()?.loader.loaded.pop_front()
    }

    /// Opens an atomic section: all changes from now until [`end_atomic`](Self::end_atomic) are
    /// recovered together or not at all, however many turns they take. Sections may overlap.
    ///
    /// Nothing is committed while a section is open, so the caller must finish it without waiting
    /// for a sync, a client or the end of a [`shortage`](Self::shortage). It may wait while the
    /// journal or the cache is behind.
    pub fn begin_atomic(&mut self) {
        if let Some(durable) = &mut self.durable {
            durable.journal.open_sections += 1;
        }
    }

    pub fn end_atomic(&mut self) {
        if let Some(durable) = &mut self.durable {
            durable.journal.open_sections -= 1;
        }
    }

    /// Whether a new atomic section may begin. It may not while earlier sections have kept a
    /// commit waiting; the store asks for a turn when that ends.
    pub fn may_begin_atomic(&self) -> bool {
        self.durable.as_ref().is_none_or(|durable| !durable.journal.is_held_back)
    }

    /// Covers all that was recorded so far, and has it synced as soon as possible.
    pub fn barrier(&mut self) -> SyncPoint {
        let changes = &self.lanes.changes;
        self.durable.as_mut().map(|durable| durable.journal.barrier(changes)).unwrap_or_default()
    }

    pub fn synced(&self) -> SyncPoint {
        self.durable.as_ref().map(|durable| durable.journal.synced).unwrap_or_default()
    }

    pub fn is_syncing(&self) -> bool {
        self.durable.as_ref().is_some_and(|durable| durable.log.is_syncing())
    }

    /// For when the disk's descriptor is readable; harmless at any time. After an error, from here
    /// or from any other call, the store must not be used again.
    pub fn take_completions(&mut self) -> Result<(), Error> {
        self.durable.as_mut().map_or(Ok(()), |durable| durable.take_completions())
    }

    /// For every turn, at a point where what was recorded is consistent.
    pub fn commit(&mut self, now: Moment) -> Result<(), Error> {
        let before = self.outlook();
        if let Some(durable) = &mut self.durable {
            durable.journal.commit(&mut self.lanes, &mut durable.log, now)?;
        }
        self.has_news = self.outlook() != before;
        Ok(())
    }

    /// For every turn, after `commit`: a bounded slice of long work.
    pub fn do_chores(&mut self, now: Moment) -> Result<(), Error> {
        let before = self.outlook();
        self.memory_is_short |= self.memory_held() > self.memory_limit();
        self.lanes.free_discarded();
        self.lanes.cache.collect_delivered();
        let allowance = self.allowance();
        if let Some(durable) = &mut self.durable {
            durable.do_chores(&mut self.lanes, self.next_record, allowance, now)?;
        }
        let log = self.durable.as_mut().map(|durable| &mut durable.log);
        self.evictor.evict(&mut self.lanes, log, allowance)?;
        let limit = self.memory_limit();
        self.memory_is_short &= self.memory_held() > limit - limit / 8;
        self.has_news |= self.outlook() != before;
        Ok(())
    }

    /// When the next turn is due: a past moment if work is left over, and never if all is done.
    pub fn next_deadline(&self) -> Option<Moment> {
        let is_evicting = self.evictor.has_work(&self.lanes, self.allowance());
        if self.has_news || is_evicting || self.lanes.has_discarded() {
            return Some(Moment::default());
        }
        self.durable.as_ref()?.next_deadline(&self.lanes)
    }

    /// A clean stop: waits for a sync, and saves how far each lane had delivered. If an atomic
    /// section is open, all changes since the last commit are left out, as in a crash.
    pub fn close(&mut self) -> Result<(), Error> {
        self.durable.as_mut().map_or(Ok(()), |durable| durable.close(&mut self.lanes))
    }

    /// Whether those who add persistent entries should pause until the disk has caught up.
    pub fn journal_is_behind(&self) -> bool {
        self.durable
            .as_ref()
            .is_some_and(|it| it.journal.is_behind(&it.log) && !it.section_must_finish())
    }

    /// Whether all who add entries should pause until paging has caught up.
    pub fn cache_is_behind(&self) -> bool {
        self.durable.as_ref().is_some_and(|durable| {
            let slack = self.memory_budget / 8 + durable.loader.pinned_bytes;
            self.lanes.cache.resident_bytes > self.allowance().saturating_add(slack)
                && !durable.section_must_finish()
        })
    }

    /// Why no entries should be added for now. It ends by itself.
    pub fn shortage(&self) -> Option<Shortage> {
        if self.durable.as_ref().is_some_and(|durable| durable.log.space.is_short()) {
            return Some(Shortage::Disk);
        }
        self.lacks_memory().then_some(Shortage::Memory)
    }

    /// Whatever the state of the disk, which `shortage` names first.
    pub fn lacks_memory(&self) -> bool {
        self.memory_is_short || self.memory_held() > self.memory_limit() || self.memory_budget == 0
    }

    /// Zero is a shortage for as long as it stands.
    pub fn set_memory_budget(&mut self, bytes: usize) {
        self.memory_budget = bytes;
        self.has_news = true;
    }

    /// With a disk, there is a shortage when the index of the entries takes more memory than this,
    /// or than the budget if that is larger.
    pub fn set_index_limit(&mut self, bytes: usize) {
        self.index_limit = bytes;
    }

    pub fn set_disk_free_limit(&mut self, bytes: u64) {
        if let Some(durable) = &mut self.durable {
            durable.log.space.set_free_limit(bytes);
        }
    }

    /// Starts syncs at least this far apart, unless records or a lot of data wait for one.
    pub fn set_sync_interval(&mut self, interval: Duration) {
        if let Some(durable) = &mut self.durable {
            durable.journal.sync_interval = interval;
        }
    }

    /// What damage has been found, unless there was none or it has been cleared.
    pub fn damage(&self) -> Option<&Damage> {
        let alarm = &self.durable.as_ref()?.log.alarm;
        alarm.is_raised().then_some(&alarm.damage)
    }

    /// Adds the caller's own finding to the alarm, such as the name of something that was lost.
    pub fn report_damage(&mut self, finding: String) {
        self.edit_alarm(|alarm| alarm.report(finding));
    }

    pub fn clear_damage(&mut self) {
        self.edit_alarm(Alarm::clear);
    }

    fn edit_alarm(&mut self, edit: impl FnOnce(&mut Alarm)) {
        if let Some(durable) = &mut self.durable {
            edit(&mut durable.log.alarm);
            durable.log.alarm.save(&mut self.lanes.changes);
        }
    }

    /// A lane that has lost entries to damage, and how many. Held entries may be among them.
    pub fn poll_lost(&mut self) -> Option<(LaneKey, u64)> {
        self.lanes.lost.pop_first()
    }

    pub fn memory_used(&self) -> usize {
        let cache = &self.lanes.cache;
        cache.resident_bytes + cache.in_transit.bytes + cache.index_bytes()
    }

    pub fn memory_budget(&self) -> usize {
        self.memory_budget
    }

    /// For reports. It makes a system call, so it is too slow for every turn.
    pub fn usage(&self) -> Usage {
        Usage {
            memory_used: self.memory_used() as u64,
            memory_budget: self.memory_budget as u64,
            ..self.durable.as_ref().map(|durable| durable.log.usage()).unwrap_or_default()
        }
    }

    /// All that the caller may be waiting for.
    fn outlook(&self) -> (SyncPoint, Option<Shortage>, [bool; 3]) {
        let pauses = [self.journal_is_behind(), self.cache_is_behind(), self.may_begin_atomic()];
        (self.synced(), self.shortage(), pauses)
    }

    /// How many bytes of chunks may be in memory before eviction starts. It starts an eighth short
    /// of the budget, which is where writers pause.
    fn allowance(&self) -> usize {
        let budget = self.memory_budget;
        let least = if self.durable.is_some() { budget / 4 } else { 0 };
        (budget - budget / 8).saturating_sub(self.lanes.cache.index_bytes()).max(least)
    }

    /// The memory that only settling can free.
    fn memory_held(&self) -> usize {
        let cache = &self.lanes.cache;
        let entries = cache.resident_bytes + cache.in_transit.bytes;
        cache.index_bytes() + if self.durable.is_some() { 0 } else { entries }
    }

    /// With a disk, only the index of a vast backlog can reach this.
    fn memory_limit(&self) -> usize {
        if self.durable.is_some() {
            self.memory_budget.max(self.index_limit)
        } else {
            self.memory_budget
        }
    }
}
