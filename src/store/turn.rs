//! The store's part in each turn of the loop, and the calls that decide when changes are synced.

use std::time::Duration;

use super::{Error, Shortage, Store, SyncPoint};
use crate::time::Moment;

impl Store {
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

    /// Asks for all changes so far to be synced soon. Returns the point that covers them.
    pub fn request_sync(&mut self) -> SyncPoint {
        let changes = &self.lanes.changes;
        self.durable
            .as_mut()
            .map(|durable| durable.journal.request_sync(changes))
            .unwrap_or_default()
    }

    pub fn synced(&self) -> SyncPoint {
        self.durable.as_ref().map(|durable| durable.journal.synced).unwrap_or_default()
    }

    pub fn is_syncing(&self) -> bool {
        self.durable.as_ref().is_some_and(|durable| durable.log.is_syncing())
    }

    /// Whether much has been written and no sync is under way. If publishers wait for that data,
    /// starting its sync before the turn's output lets them publish about a tenth more.
    pub fn has_much_to_sync(&self) -> bool {
        self.durable.as_ref().is_some_and(|durable| durable.log.has_much_to_sync())
    }

    /// Collects a finished sync. Call it when the disk's descriptor is readable. After an error,
    /// from here or from any other call, the store must not be used again.
    pub fn take_completions(&mut self) -> Result<(), Error> {
        self.durable.as_mut().map_or(Ok(()), |durable| durable.take_completions())
    }

    /// Writes a commit and starts a sync, if either is due. Call it in every turn, at a point where
    /// the changes so far are consistent.
    pub fn commit(&mut self, now: Moment) -> Result<(), Error> {
        let before = self.awaited_state();
        if let Some(durable) = &mut self.durable {
            durable.journal.commit(&mut self.lanes, &mut durable.log, now)?;
        }
        self.has_unseen_change = self.awaited_state() != before;
        Ok(())
    }

    /// Does a bounded amount of loading, evicting and cleaning. Call it after every `commit`.
    pub fn do_background_work(&mut self, now: Moment) -> Result<(), Error> {
        let before = self.awaited_state();
        self.update_memory_shortage();
        self.lanes.free_discarded();
        self.lanes.cache.collect_delivered();
        let cache_limit = self.cache_limit();
        if let Some(durable) = &mut self.durable {
            durable.do_background_work(&mut self.lanes, self.next_record, cache_limit, now)?;
        }
        let log = self.durable.as_mut().map(|durable| &mut durable.log);
        self.evictor.evict(&mut self.lanes, log, cache_limit)?;
        self.update_memory_shortage();
        self.has_unseen_change |= self.awaited_state() != before;
        Ok(())
    }

    /// When the next turn is due: a moment in the past if work is left over.
    pub fn next_deadline(&self) -> Option<Moment> {
        let is_evicting = self.evictor.has_work(&self.lanes, self.cache_limit());
        if self.has_unseen_change || is_evicting || self.lanes.has_discarded() {
            return Some(Moment::default());
        }
        self.durable.as_ref()?.next_deadline(&self.lanes)
    }

    /// A clean stop: waits for a sync, and saves how far each lane had delivered. If an atomic
    /// section is open, all changes since the last commit are left out, as in a crash.
    pub fn close(&mut self) -> Result<(), Error> {
        self.durable.as_mut().map_or(Ok(()), |durable| durable.close(&mut self.lanes))
    }

    /// Starts syncs at least this far apart, unless records or a lot of data wait for one.
    pub fn set_sync_interval(&mut self, interval: Duration) {
        if let Some(durable) = &mut self.durable {
            durable.journal.sync_interval = interval;
        }
    }

    /// Everything whose change the caller may be waiting for.
    fn awaited_state(&self) -> (SyncPoint, Option<Shortage>, [bool; 3]) {
        let pauses = [self.journal_is_behind(), self.cache_is_behind(), self.may_begin_atomic()];
        (self.synced(), self.shortage(), pauses)
    }
}
