//! When to commit, and when to sync.
//!
//! A commit is one frame, written after all the data that it names, so it is whole or absent.
//! Changes collect in memory until a sync can start. This is group commit: one sync covers every
//! change that was made while the previous sync was running.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

use super::changes::Changes;
use super::format::{Frame, Statement};
use super::lanes::Lanes;
use super::log::Log;
use super::{Error, SyncPoint};
use crate::time::Moment;

/// How long a change that nobody waits for may stay in memory, and then unsynced.
const LONGEST_DELAY: Duration = Duration::from_millis(200);
/// Urgent changes are written at once, unless the last commit was less than this long ago.
const URGENT_DELAY: Duration = Duration::from_millis(20);
/// How long after a sync to wait for a frame that records it, before writing one for that alone.
const RECORD_DELAY: Duration = Duration::from_millis(20);
/// A sync starts, even if nobody waits, once this many segments are not synced.
const SYNC_LAG: u64 = 2;
/// Writers pause once this many segments are not synced.
const LONGEST_LAG: u64 = 8;

/// A commit that is written and not yet synced.
struct Unsynced {
    /// The position that a sync must reach.
    end: u64,
    point: SyncPoint,
    /// The last revocation, up to and including this commit.
    revocation: u64,
    is_critical: bool,
}

#[derive(Default)]
pub struct Journal {
    pub synced: SyncPoint,
    /// The least time from the start of one sync to the start of the next.
    pub sync_interval: Duration,
    /// How many atomic sections are open. No commit is written while there is one.
    pub open_sections: usize,
    /// An atomic section has kept changes from being committed. No new section may begin until
    /// they are, or overlapping sections could put the commit off for ever.
    pub is_held_back: bool,
    committed: SyncPoint,
    wanted: SyncPoint,
    unsynced: VecDeque<Unsynced>,
    /// The positions of the last revocation that is synced, and of the last that is written.
    pub synced_revocation: u64,
    last_revocation: u64,
    /// Where the last synced commit ends, and when to record that it is synced.
    synced_end: u64,
    record_due: Option<Moment>,
    /// When to commit, and when to sync, even if nobody waits.
    commit_due: Option<Moment>,
    sync_due: Option<Moment>,
    earliest_urgent_commit: Moment,
    earliest_sync: Moment,
    /// The last turn could not write all that it had to.
    is_unfinished: bool,
}

impl Journal {
    pub fn new(last_revocation: u64) -> Self {
        Self { last_revocation, synced_revocation: last_revocation, ..Self::default() }
    }

    pub fn request_sync(&mut self, changes: &Changes) -> SyncPoint {
        self.wanted = SyncPoint(self.committed.0 + u64::from(!changes.is_empty()));
        self.wanted
    }

    /// Whether writers should pause. While a commit is unfinished, more entries could put it off
    /// for ever.
    pub fn is_behind(&self, log: &Log) -> bool {
        self.is_unfinished || log.lags_by(LONGEST_LAG)
    }

    pub fn commit(&mut self, lanes: &mut Lanes, log: &mut Log, now: Moment) -> Result<(), Error> {
        if !lanes.changes.is_empty() {
            self.commit_due.get_or_insert(now + LONGEST_DELAY);
            self.is_held_back |= self.open_sections > 0;
        }
        if !lanes.changes.is_empty() || self.synced < self.committed {
            self.sync_due.get_or_insert(now + LONGEST_DELAY);
        }
        let is_due = |time: Option<Moment>| time.is_some_and(|time| time <= now);
        let syncs = is_due(self.next_sync(&lanes.changes, log));
        let commits = syncs || self.is_unfinished || is_due(self.next_commit(&lanes.changes, log));
        if commits && lanes.changes.is_urgent {
            self.earliest_urgent_commit = now + URGENT_DELAY;
        }
        // Bulk data is written while the disk syncs, so that the next sync can start at once.
        if commits || lanes.cache.unwritten_bytes >= log.sizes().piece {
            self.write(lanes, log, commits)?;
        }
        if syncs && log.start_sync()? {
            self.earliest_sync = now + self.sync_interval;
        }
        if syncs && !self.is_unfinished {
            self.sync_due = None;
        }
        self.catch_up(log);
        self.record_sync(log, now)
    }

    fn can_commit(&self, changes: &Changes) -> bool {
        self.open_sections == 0 && !changes.is_empty()
    }

    /// When to write a commit, if no sync calls for one sooner.
    fn next_commit(&self, changes: &Changes, log: &Log) -> Option<Moment> {
        self.can_commit(changes).then(|| {
            if self.is_held_back || changes.size() >= log.sizes().commit {
                Moment::default()
            } else if changes.is_urgent {
                self.earliest_urgent_commit
            } else {
                self.commit_due.unwrap_or_default()
            }
        })
    }

    /// When to start a sync. While one is under way, its completion brings the next turn.
    fn next_sync(&self, changes: &Changes, log: &Log) -> Option<Moment> {
        let reachable = SyncPoint(self.committed.0 + u64::from(self.can_commit(changes)));
        // A client declares one thing at a time, and would wait a whole interval for each.
        let is_critical = changes.is_critical || self.unsynced.iter().any(|it| it.is_critical);
        let earliest = if is_critical { Moment::default() } else { self.earliest_sync };
        if log.is_syncing() {
            None
        } else if log.lags_by(SYNC_LAG) {
            Some(Moment::default())
        } else if self.synced < self.wanted.min(reachable) || log.wants_directory_sync() {
            Some(earliest)
        } else {
            let due = self.sync_due.unwrap_or_default().max(earliest);
            (self.synced < reachable).then_some(due)
        }
    }

    /// Writes a slice of data and, if that was all and `commits` is set, the commit.
    pub fn write(&mut self, lanes: &mut Lanes, log: &mut Log, commits: bool) -> Result<(), Error> {
        let mut budget = log.sizes().slice;
        let mut is_done = true;
        while is_done && let Some(key) = lanes.cache.first_unwritten() {
            is_done = log.write_chunk(&mut lanes.cache, key, &mut budget)?;
        }
        if is_done && commits && self.can_commit(&lanes.changes) {
            is_done = self.write_commit(lanes, log)?;
        }
        self.is_unfinished = !(log.flush()? && is_done);
        Ok(())
    }

    /// Returns `false` if the disk has no room for the commit.
    fn write_commit(&mut self, lanes: &mut Lanes, log: &mut Log) -> Result<bool, Error> {
        let Changes { is_critical, is_revocation, .. } = lanes.changes;
        let mut statements = Cow::Borrowed(lanes.changes.encode(&mut lanes.arena, &lanes.cache));
        let revocation = if is_revocation { log.end } else { self.last_revocation };
        if is_revocation {
            Statement::Revocation { position: revocation, previous: self.last_revocation }
                .write(statements.to_mut());
        }
        let end = if statements.is_empty() {
            0 // Every new entry has been removed already, so only earlier commits need a sync.
        } else if log.append(Frame::Commit(&statements))?.is_some() {
            // One bad byte here could cost a whole lane, so each commit is written twice. The
            // copies of a critical one lie far enough apart that no bad sector has both.
            if is_critical {
                log.append(Frame::Padding(&vec![0; log.sizes().sector]))?;
            }
            log.append(Frame::Commit(&statements))?;
            log.end
        } else {
            return Ok(false);
        };
        lanes.changes.clear();
        (self.commit_due, self.is_held_back, self.last_revocation) = (None, false, revocation);
        self.committed.0 += 1;
        self.unsynced.push_back(Unsynced { end, point: self.committed, revocation, is_critical });
        Ok(true)
    }

    /// Notes which commits the log's latest sync has covered.
    pub fn catch_up(&mut self, log: &Log) {
        while let Some(commit) = self.unsynced.front().filter(|it| it.end <= log.synced.position) {
            (self.synced, self.synced_revocation) = (commit.point, commit.revocation);
            self.synced_end = self.synced_end.max(commit.end);
            self.unsynced.pop_front();
        }
    }

    /// Each frame says how far the log was synced, which is how a start tells damage from a torn
    /// tail. If no frame follows a sync, this writes an empty one. It needs no sync of its own.
    fn record_sync(&mut self, log: &mut Log, now: Moment) -> Result<(), Error> {
        if log.recorded_sync >= self.synced_end {
            self.record_due = None;
        } else if *self.record_due.get_or_insert(now + RECORD_DELAY) <= now {
            log.append(Frame::Padding(&[]))?;
            log.flush()?;
            (self.record_due, self.synced_end) = (None, 0);
        }
        Ok(())
    }

    /// Whether a commit is unfinished and the disk has space to go on with it.
    pub fn is_writing(&self, log: &Log) -> bool {
        self.is_unfinished && !log.is_out_of_space
    }

    pub fn next_deadline(&self, lanes: &Lanes, log: &Log) -> Option<Moment> {
        if self.is_unfinished {
            return self.is_writing(log).then(Moment::default);
        }
        let changes = &lanes.changes;
        let deadlines =
            [self.next_commit(changes, log), self.next_sync(changes, log), self.record_due];
        deadlines.into_iter().flatten().min()
    }
}
