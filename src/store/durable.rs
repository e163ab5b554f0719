//! The parts that a store has only when it has a disk.

use super::checkpoint::{Checkpointer, Parts};
use super::format::{Frame, Statement};
use super::journal::Journal;
use super::lanes::Lanes;
use super::loader::Loader;
use super::log::Log;
use super::records::Records;
use super::{Error, RecordId, Wait};
use crate::time::Moment;

pub struct Durable {
    /// Kept so that a checkpoint can write them again.
    pub records: Records,
    pub log: Log,
    pub journal: Journal,
    pub loader: Loader,
    pub checkpointer: Checkpointer,
}

impl Durable {
    pub fn take_completions(&mut self) -> Result<(), Error> {
        self.log.finish_sync(Wait::No)?;
        self.journal.catch_up(&self.log);
        Ok(())
    }

    pub fn do_background_work(
        &mut self,
        lanes: &mut Lanes,
        next_record: RecordId,
        cache_limit: usize,
        now: Moment,
    ) -> Result<(), Error> {
        let Self { records, log, journal, loader, checkpointer } = self;
        loader.load(lanes, log, cache_limit, now)?;
        checkpointer.advance(Parts { lanes, log, journal, records, next_record }, now)?;
        log.alarm.save(&mut lanes.changes);
        log.do_background_work(now)
    }

    pub fn next_deadline(&self, lanes: &Lanes) -> Option<Moment> {
        let deadlines = [
            self.journal.next_deadline(lanes, &self.log),
            self.loader.next_deadline(&lanes.cache),
            self.checkpointer.next_deadline(lanes, &self.log, &self.journal),
            self.log.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Whether a full disk holds up an atomic section. Only a commit can free room, so the
    /// section must be allowed to finish in memory.
    pub fn section_must_finish(&self) -> bool {
        self.journal.open_sections > 0 && self.log.space.is_full()
    }

    /// Waits until all that was recorded is synced.
    pub fn commit_now(&mut self, lanes: &mut Lanes) -> Result<(), Error> {
        self.log.alarm.save(&mut lanes.changes);
        let point = self.journal.request_sync(&lanes.changes);
        self.journal.write(lanes, &mut self.log, true)?;
        while self.journal.is_writing(&self.log) {
            self.journal.write(lanes, &mut self.log, true)?;
        }
        self.log.sync_now()?;
        self.journal.catch_up(&self.log);
        if self.journal.synced < point { Err(self.log.files.full()) } else { Ok(()) }
    }

    pub fn close(&mut self, lanes: &mut Lanes) -> Result<(), Error> {
        if self.journal.open_sections > 0 {
            self.log.sync_now()?;
            self.journal.catch_up(&self.log);
            return Ok(());
        }
        self.commit_now(lanes)?;
        // The marker must not cover the frame below, which the next start cuts off.
        let last_synced = self.log.synced.position.saturating_sub(1);
        self.checkpointer.record_sync_past(last_synced, &mut self.log, &self.journal)?;
        self.log.request_directory_sync();
        let mut statements = Vec::new();
        for (_, lane) in lanes.arena.iter().filter(|(_, lane)| !lane.pages.is_empty()) {
            if let Some(owner) = lane.owner {
                Statement::Delivered(owner, lane.delivered.max(lane.perhaps_delivered))
                    .write(&mut statements);
            }
        }
        // If the disk is too full for this frame, the next start sees a crash, which loses nothing.
        self.log.append(Frame::Closed(&statements))?;
        self.log.sync_now()?;
        self.log.trim()
    }
}
