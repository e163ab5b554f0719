//! When to commit, and when to sync.
//!
//! A commit is one frame, written after all the data that it names, so it is whole or absent.
//! Changes gather in memory until a sync can start; thus one sync serves everybody who came while
//! the last was under way.

use std::collections::VecDeque;
use std::time::Duration;

use super::changes::Changes;
use super::format::Frame;
use super::lanes::Lanes;
use super::log::Log;
use super::{Error, SyncPoint};
use crate::time::Moment;

/// How long a change that nobody waits for may stay in memory.
const LONGEST_DELAY: Duration = Duration::from_millis(200);
/// In segments not yet synced: past the first a sync starts unasked, past the second writers pause.
const SYNC_LAG: u64 = 2;
const LONGEST_LAG: u64 = 8;

#[derive(Default)]
pub struct Journal {
    pub synced: SyncPoint,
    committed: SyncPoint,
    wanted: SyncPoint,
    /// The commits that are not yet synced, each with the position that a sync must reach.
    unsynced: VecDeque<(u64, SyncPoint)>,
    /// When to sync though nobody waits.
    due: Option<Moment>,
    /// The last turn could not write all that it had to.
    is_unfinished: bool,
}

impl Journal {
    #[inline]
    pub fn barrier(&mut self, changes: &Changes) -> SyncPoint {
        self.wanted = SyncPoint(self.committed.0 + u64::from(!changes.is_empty()));
        self.wanted
    }

    /// While it is unfinished, more entries could put the commit off for ever.
    #[inline]
    pub fn is_behind(&self, log: &Log) -> bool {
        self.is_unfinished || log.lags_by(LONGEST_LAG)
    }

    pub fn commit(&mut self, lanes: &mut Lanes, log: &mut Log, now: Moment) -> Result<(), Error> {
        if !lanes.changes.is_empty() || self.synced < self.committed {
            self.due.get_or_insert(now + LONGEST_DELAY);
        }
        let is_due = self.due.is_some_and(|due| due <= now);
        let syncs = !log.is_syncing() && (is_due || self.is_urgent(log));
        let commits = syncs || self.is_unfinished || lanes.changes.size() >= log.sizes().commit;
        // Bulk data is written while the disk syncs, so that the next sync can start at once.
        if commits || lanes.cache.unwritten_bytes >= log.sizes().piece {
            self.write(lanes, log, commits)?;
        }
        if syncs {
            log.start_sync()?;
            self.due = self.due.filter(|_| self.is_unfinished);
        }
        self.catch_up(log);
        Ok(())
    }

    fn is_urgent(&self, log: &Log) -> bool {
        self.wanted > self.synced || log.lags_by(SYNC_LAG) || log.directory_is_awaited()
    }

    /// Writes a slice of data and, if that was all and `commits` is set, the commit.
    pub fn write(&mut self, lanes: &mut Lanes, log: &mut Log, commits: bool) -> Result<(), Error> {
        let mut budget = log.sizes().slice;
        let mut is_done = true;
        while is_done && let Some(key) = lanes.cache.first_unwritten() {
            is_done = log.write_chunk(&mut lanes.cache, key, &mut budget)?;
        }
        if is_done && commits && !lanes.changes.is_empty() {
            is_done = self.write_commit(lanes, log)?;
        }
        self.is_unfinished = !(log.flush()? && is_done);
        Ok(())
    }

    fn write_commit(&mut self, lanes: &mut Lanes, log: &mut Log) -> Result<bool, Error> {
        let statements = lanes.changes.gather(&mut lanes.arena, &lanes.cache);
        let position = if statements.is_empty() {
            0 // All that came has gone again, so only earlier commits are left to wait for.
        } else if log.append(Frame::Commit(statements))?.is_some() {
            // One bad byte here could cost a whole lane, so a repair gets a second copy.
            log.append(Frame::Commit(statements))?;
            log.end
        } else {
            return Ok(false);
        };
        lanes.changes.clear();
        self.committed.0 += 1;
        self.unsynced.push_back((position, self.committed));
        Ok(true)
    }

    pub fn catch_up(&mut self, log: &Log) {
        while let Some(&(position, point)) = self.unsynced.front()
            && position <= log.synced.position
        {
            self.synced = point;
            self.unsynced.pop_front();
        }
    }

    /// Whether there is work that need not wait for the disk to have room.
    pub fn is_writing(&self, log: &Log) -> bool {
        self.is_unfinished && !log.is_refusing
    }

    pub fn next_deadline(&self, lanes: &Lanes, log: &Log) -> Option<Moment> {
        let at_once = Some(Moment::default());
        if self.is_unfinished {
            return at_once.filter(|_| self.is_writing(log));
        }
        if lanes.changes.size() >= log.sizes().commit {
            return at_once;
        }
        if log.is_syncing() {
            return None; // Its completion brings the next turn.
        }
        if self.is_urgent(log) {
            return at_once;
        }
        let has_work = !lanes.changes.is_empty() || self.synced < self.committed;
        has_work.then(|| self.due.unwrap_or_default())
    }
}
