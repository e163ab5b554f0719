//! Disk space: spare files for the log to grow into, and whether free space is short.
//!
//! A few spares are always allocated ahead. So when another program takes the last byte, there is
//! still room to record acks and to write the checkpoint that frees what they emptied.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Error;
use super::files::Files;
use super::format::{Name, VERSION};
use crate::time::Moment;

/// Any turn checks the disk if the last check was this long ago. In a shortage it is a deadline.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// An idle store checks again by the time that another program, writing this many bytes a second,
/// could have brought the disk to its limit.
const FASTEST_FILL: u64 = 100_000_000;
const IDLE_CHECK_SECONDS: RangeInclusive<u64> = 5..=60;
const DEFAULT_FREE_LIMIT: u64 = 50_000_000;
const LEAST_RESERVE: usize = 2;
/// Old segments kept for reuse while the log is busy: overwriting syncs faster than growing.
const RECYCLED: usize = 10;

#[derive(Default)]
pub struct SpaceManager {
    /// The last is used first.
    spares: Vec<u64>,
    next_spare: u64,
    /// Files that are no longer needed, with their sizes. Removal is slow, so one goes each turn.
    retired: Vec<(Name, u64)>,
    /// How many spares to hold: none until the log has a segment.
    reserve: usize,
    /// Whether the log is under load, so that old segments are kept for reuse.
    pub is_busy: bool,
    pub free_limit: u64,
    /// Free space is under the limit.
    is_low: bool,
    /// A write or an allocation failed for lack of space. None is tried until the next check.
    is_full: bool,
    next_check: Moment,
    /// When to check even if nothing else calls for a turn.
    idle_check: Option<Moment>,
}

impl SpaceManager {
    pub fn new(files: &Files, found: &[(Name, u64)]) -> Result<Self, Error> {
        let space = files.space()?;
        let free_limit = DEFAULT_FREE_LIMIT.min(space.total / 4);
        let mut manager = Self { free_limit, is_low: space.free < free_limit, ..Self::default() };
        for &(name, size) in found {
            let Name::Spare(number) = name else { continue };
            manager.next_spare = manager.next_spare.max(number + 1);
            if size >= files.sizes.segment {
                manager.spares.push(number);
            } else {
                manager.retire(name, size);
            }
        }
        Ok(manager)
    }

    pub fn is_short(&self) -> bool {
        self.is_low || self.is_full
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn note_full(&mut self) {
        self.is_full = true;
    }

    pub fn set_free_limit(&mut self, bytes: u64) {
        (self.free_limit, self.is_low) = (bytes, false);
        self.next_check = Moment::default();
    }

    /// Keeps enough spares for a checkpoint of this many segments, besides the usual reserve.
    pub fn reserve_for(&mut self, segments: u64) {
        self.reserve = LEAST_RESERVE + segments as usize;
    }

    pub fn size(&self, files: &Files) -> u64 {
        let retired: u64 = self.retired.iter().map(|(_, size)| size).sum();
        retired + self.spares.len() as u64 * files.sizes.segment
    }

    pub fn retire(&mut self, name: Name, size: u64) {
        self.retired.push((name, size));
    }

    /// Renames a spare to the segment `name`. Returns `false` if that would leave too few spares.
    pub fn take_spare(
        &mut self,
        files: &mut Files,
        name: Name,
        spares_to_leave: usize,
    ) -> Result<bool, Error> {
        self.reserve = self.reserve.max(LEAST_RESERVE);
        while self.spares.len() <= spares_to_leave {
            if self.is_full || !self.allocate(files)? {
                return Ok(false);
            }
        }
        let last = self.spares.len() - 1;
        let is_taken = files.rename(Name::Spare(self.spares[last]), name)?;
        self.spares.truncate(last + usize::from(!is_taken));
        self.is_full |= !is_taken;
        self.next_check = Moment::default();
        Ok(is_taken)
    }

    fn allocate(&mut self, files: &mut Files) -> Result<bool, Error> {
        let found = files.allocate(Name::Spare(self.next_spare))?;
        if found {
            self.spares.insert(0, self.next_spare);
            self.next_spare += 1;
        }
        self.is_full |= !found;
        Ok(found)
    }

    fn most_spares(&self) -> usize {
        let recycled = if self.is_busy && !self.is_short() { RECYCLED } else { 0 };
        self.reserve.max(LEAST_RESERVE) + recycled
    }

    /// Recycles, removes or allocates one file. Returns whether there was anything to do.
    pub fn maintain_one_file(&mut self, files: &mut Files) -> Result<bool, Error> {
        if let Some((name, size)) = self.retired.pop() {
            let suits = size == files.sizes.segment && self.spares.len() < self.most_spares();
            if suits && files.rename(name, Name::Spare(self.next_spare))? {
                self.spares.push(self.next_spare);
                self.next_spare += 1;
            } else {
                files.remove(name)?;
            }
        } else if self.spares.len() > self.most_spares() {
            files.remove(Name::Spare(self.spares.remove(0)))?;
        } else if self.spares.len() < self.reserve && !self.is_full {
            self.allocate(files)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Checks the directory and its free space, if that is due. Returns whether it was.
    pub fn check(&mut self, files: &mut Files, now: Moment) -> Result<bool, Error> {
        if now < self.next_check {
            return Ok(false);
        }
        self.next_check = now + CHECK_INTERVAL;
        files.check_exists(Name::Format(VERSION))?;
        if std::mem::take(&mut self.is_full) {
            while self.spares.len() < self.reserve && self.allocate(files)? {}
        }
        // A margin, so that publishers are not blocked and unblocked at every check.
        let margin = if self.is_low { files.sizes.segment.min(self.free_limit / 8) } else { 0 };
        let free = files.space()?.free;
        self.is_low = free < self.free_limit.saturating_add(margin);
        let seconds = free.saturating_sub(self.free_limit) / FASTEST_FILL;
        let seconds = seconds.clamp(*IDLE_CHECK_SECONDS.start(), *IDLE_CHECK_SECONDS.end());
        self.idle_check = files.needs_polling().then(|| now + Duration::from_secs(seconds));
        Ok(true)
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let needs_maintenance = !self.retired.is_empty()
            || self.spares.len() > self.most_spares()
            || self.spares.len() < self.reserve && !self.is_full;
        if needs_maintenance || self.next_check == Moment::default() {
            return Some(Moment::default());
        }
        if self.is_short() { Some(self.next_check) } else { self.idle_check }
    }
}
