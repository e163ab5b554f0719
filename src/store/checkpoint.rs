//! A checkpoint writes the whole state of the store, so that earlier commits need not be replayed.
//!
//! A checkpoint is written a slice at a time, between ordinary commits. Segments that were dead
//! when it began are freed only after both the checkpoint and the renamed marker file are synced.

use std::ops::Bound;
use std::time::Duration;

use super::chunk::ChunkKey;
use super::cleaner::{self, Cleaner};
use super::format::{Latest, Marker, Name, Statement};
use super::journal::Journal;
use super::lanes::Lanes;
use super::log::Log;
use super::page_cursor::PageCursor;
use super::records::Records;
use super::{Error, RecordId, SyncPoint};
use crate::time::Moment;

/// A checkpoint is due once this many segments of data have been written, or have died.
const INTERVAL: u64 = 8;
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);
const VISITS_PER_TURN: usize = 2048;

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Cleaning(Cleaner),
    Writing(Plan, StateWriter),
    Syncing(Plan, SyncPoint),
    /// Waits until this many changes to the directory are synced.
    Marking(Plan, u64),
}

struct Plan {
    start: u64,
    dead_segments: Vec<u64>,
    size: u64,
}

pub struct Checkpointer {
    phase: Phase,
    marker: Marker,
    /// Where the last checkpoint began, and how many bytes it took.
    start: u64,
    size: u64,
    /// How many lanes and chunks it covered.
    objects: usize,
    /// How many bytes of extents have died since.
    released: u64,
    /// When to check whether the log is idle and a checkpoint would free space.
    review_at: Option<Moment>,
    /// `log.end + released` at the last review; it rises with any activity.
    reviewed: u64,
}

impl Checkpointer {
    pub fn new(marker: Marker, log: &Log) -> Self {
        let review_at = (!log.segments.is_empty()).then(Moment::default);
        let (phase, start) = (Phase::Idle, marker.start);
        Self {
            phase,
            marker,
            start,
            size: 0,
            objects: 0,
            released: 0,
            review_at,
            reviewed: log.end,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    pub fn begin(&mut self, lanes: &mut Lanes, log: &Log) {
        lanes.compactable.on_disk = 0;
        self.phase = Phase::Cleaning(Cleaner::new(lanes, log));
    }

    pub fn advance(&mut self, mut parts: Parts, now: Moment) -> Result<(), Error> {
        self.release_extents(parts.lanes, parts.log);
        // So that a start notices the loss of the last file or revocation, even after a crash.
        let Parts { log, journal, .. } = &mut parts;
        self.record_sync_past(log.current.unwrap_or(u64::MAX), log, journal)?;
        if self.marker.latest.is_some_and(|it| it.revocation < journal.synced_revocation) {
            self.rename_marker(self.marker_now(log, journal), log)?;
        }
        if self.may_advance(parts.lanes, parts.log, parts.journal) {
            let phase = std::mem::take(&mut self.phase);
            self.phase = self.step(phase, &mut parts, now)?;
        }
        if self.is_idle() && self.is_due(parts.lanes, parts.log, now) {
            self.begin(parts.lanes, parts.log);
        }
        Ok(())
    }

    /// The current marker, brought up to date with what has been synced.
    pub fn marker_now(&self, log: &Log, journal: &Journal) -> Marker {
        let latest = self.marker.latest.map(|_| latest(log, journal));
        Marker { synced: log.synced.position, latest, ..self.marker }
    }

    /// Records the synced position in the checkpoint file's name, once it has passed `position`.
    pub fn record_sync_past(
        &mut self,
        position: u64,
        log: &mut Log,
        journal: &Journal,
    ) -> Result<(), Error> {
        if (self.marker.synced..log.synced.position).contains(&position) {
            self.rename_marker(self.marker_now(log, journal), log)?;
        }
        Ok(())
    }

    /// Returns `false` if the disk is too full even for a rename.
    fn rename_marker(&mut self, marker: Marker, log: &mut Log) -> Result<bool, Error> {
        let is_renamed =
            log.files.rename(Name::Checkpoint(self.marker), Name::Checkpoint(marker))?;
        if is_renamed {
            self.marker = marker;
        }
        Ok(is_renamed)
    }

    fn release_extents(&mut self, lanes: &mut Lanes, log: &mut Log) {
        for extent in std::mem::take(&mut lanes.cache.released) {
            self.released += extent.size();
            log.release(extent);
        }
    }

    fn is_due(&mut self, lanes: &Lanes, log: &mut Log, now: Moment) -> bool {
        let interval = INTERVAL * log.sizes().segment.max(self.size);
        if (log.end - self.start).max(self.released) >= interval + self.size {
            log.space.is_busy = true;
            return true;
        }
        let activity = log.end + self.released + lanes.compactable.on_disk;
        let is_quiet = activity == self.reviewed;
        let is_review = self.review_at.take_if(|at| *at <= now).is_some();
        if !is_quiet && self.review_at.is_none() && (log.segments.len() > 1 || log.space.is_busy) {
            (self.review_at, self.reviewed) = (Some(now + REVIEW_INTERVAL), activity);
        }
        log.space.is_busy &= !(is_review && is_quiet);
        is_review && (is_quiet || log.space.is_short()) && self.is_worthwhile(lanes, log)
    }

    /// Whether a checkpoint would free clearly more than it takes. A tiny segment counts as an
    /// eighth of a full one, or each restart would leave a file behind.
    fn is_worthwhile(&self, lanes: &Lanes, log: &Log) -> bool {
        let (segment, can_clean) = (log.sizes().segment, !log.space.is_full());
        let freed =
            cleaner::mostly_dead_segments(log).filter(|&(_, live, _)| can_clean || live == 0);
        let gain: u64 =
            freed.map(|(_, live, length)| length.saturating_sub(live).max(segment / 8)).sum();
        let compactable = if can_clean { lanes.compactable.on_disk } else { 0 };
        // The last checkpoint's size predicts the next one's, unless most of its objects are gone.
        let cost = if 2 * count_objects(lanes) < self.objects { 0 } else { 2 * self.size };
        gain + compactable >= segment / 2 + cost
    }

    fn may_advance(&self, lanes: &Lanes, log: &Log, journal: &Journal) -> bool {
        match self.phase {
            Phase::Idle => false,
            Phase::Cleaning(_) => log.space.is_full() || !journal.is_behind(log),
            Phase::Writing(..) => lanes.changes.size() < log.sizes().commit,
            Phase::Syncing(_, point) => journal.synced >= point,
            Phase::Marking(_, changes) => log.synced.directory_changes >= changes,
        }
    }

    fn step(&mut self, phase: Phase, parts: &mut Parts, now: Moment) -> Result<Phase, Error> {
        let Parts { lanes, log, journal, records, next_record } = parts;
        Ok(match phase {
            Phase::Idle => Phase::Idle,
            Phase::Cleaning(mut cleaner) => {
                let is_done = cleaner.clean(lanes, log, now)?;
                log.flush()?;
                if is_done { self.plan(lanes, log, *next_record) } else { Phase::Cleaning(cleaner) }
            }
            Phase::Writing(mut plan, mut writer) => {
                let before = lanes.changes.size();
                let is_done = writer.write_slice(lanes, records, log.sizes().commit);
                lanes.changes.is_critical = true;
                // Commits are written twice.
                plan.size += 2 * (lanes.changes.size() - before) as u64;
                if is_done {
                    Phase::Syncing(plan, journal.request_sync(&lanes.changes))
                } else {
                    Phase::Writing(plan, writer)
                }
            }
            Phase::Syncing(plan, _) => self.mark(plan, log, journal)?,
            Phase::Marking(plan, _) => {
                plan.dead_segments.into_iter().for_each(|start| log.retire(start));
                log.space.reserve_for(plan.size / log.sizes().segment);
                Phase::Idle
            }
        })
    }

    fn plan(&mut self, lanes: &mut Lanes, log: &mut Log, next_record: RecordId) -> Phase {
        self.release_extents(lanes, log);
        (self.released, self.reviewed, self.objects) = (0, 0, count_objects(lanes));
        let dead = cleaner::mostly_dead_segments(log).filter(|&(_, live, _)| live == 0);
        let plan = Plan { start: log.end, dead_segments: dead.map(|it| it.0).collect(), size: 0 };
        lanes.changes.is_critical = true;
        lanes.changes.push(&Statement::NextIds { record: next_record, chunk: lanes.cache.next_id });
        log.segments.keys().for_each(|&start| lanes.changes.push(&Statement::Segment(start)));
        if log.alarm.is_raised() {
            lanes.changes.push(&Statement::Damage(log.alarm.damage.clone()));
        }
        let (cursor, chunks) = (PageCursor::new(lanes), lanes.cache.chunks.keys());
        Phase::Writing(plan, StateWriter { records: RecordId(0)..next_record, chunks, cursor })
    }

    fn mark(&mut self, plan: Plan, log: &mut Log, journal: &Journal) -> Result<Phase, Error> {
        let latest = Some(latest(log, journal));
        let marker = Marker { start: plan.start, synced: log.synced.position, latest };
        (self.start, self.size) = (plan.start, plan.size);
        if !self.rename_marker(marker, log)? {
            return Ok(Phase::Idle); // The old marker is still valid.
        }
        Ok(Phase::Marking(plan, log.request_directory_sync()))
    }

    pub fn next_deadline(&self, lanes: &Lanes, log: &Log, journal: &Journal) -> Option<Moment> {
        match &self.phase {
            _ if !lanes.cache.released.is_empty() => Some(Moment::default()),
            Phase::Idle => self.review_at,
            _ if !self.may_advance(lanes, log, journal) => None,
            Phase::Cleaning(cleaner) if !log.space.is_full() => Some(cleaner.next_deadline()),
            _ => Some(Moment::default()),
        }
    }
}

fn latest(log: &Log, journal: &Journal) -> Latest {
    let segment = log.segments.range(..log.synced.position).next_back().map_or(0, |it| *it.0);
    Latest { segment, revocation: journal.synced_revocation }
}

fn count_objects(lanes: &Lanes) -> usize {
    lanes.arena.len() + lanes.cache.chunks.len()
}

/// The parts of the store that a checkpoint works on.
pub struct Parts<'a> {
    pub lanes: &'a mut Lanes,
    pub log: &'a mut Log,
    pub journal: &'a mut Journal,
    pub records: &'a Records,
    pub next_record: RecordId,
}

/// What the checkpoint has yet to write. Objects created since it began are in later commits.
struct StateWriter {
    records: std::ops::Range<RecordId>,
    chunks: Vec<ChunkKey>,
    cursor: PageCursor,
}

impl StateWriter {
    /// Adds statements until the commit has `size` bytes. Returns whether the checkpoint is
    /// complete.
    fn write_slice(&mut self, lanes: &mut Lanes, records: &Records, size: usize) -> bool {
        for _ in 0..VISITS_PER_TURN {
            if lanes.changes.size() >= size {
                break;
            } else if let Some(&(id, ref bytes)) =
                records.first_from(Bound::Included(&self.records.start))
                && id < self.records.end
            {
                lanes.changes.push(&Statement::Record(id, bytes));
                self.records.start = RecordId(id.0 + 1);
            } else if let Some(key) = self.chunks.pop() {
                write_extents(lanes, key);
            } else if let Some((key, index)) = self.cursor.peek(lanes) {
                let lane = &mut lanes.arena[key];
                match (lane.owner, index.map(|index| &mut lane.pages[index])) {
                    (Some(owner), None) => lanes.changes.push(&Statement::Lane(owner)),
                    (_, Some(page)) if page.logged => lanes.changes.note_whole(key, page),
                    _ => {}
                }
                self.cursor.advance(lanes, index);
            } else {
                return true;
            }
        }
        false
    }
}

/// Transient chunks are included, since a persistent entry may later be added to one.
fn write_extents(lanes: &mut Lanes, key: ChunkKey) {
    let Some(chunk) = lanes.cache.chunks.get(key) else { return };
    let mut offset = 0;
    for &extent in &chunk.extents {
        lanes.changes.push(&Statement::Extent { chunk: chunk.id, offset, extent });
        offset += extent.length;
    }
}
