//! The log: an append-only sequence of frames, cut into segment files named for their first
//! position.
//!
//! `synced <= flushed <= end`. A sync covers only what was flushed before it began, and the
//! directory too if that has changed, so nothing below `synced` can be lost.

mod read;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::cache::Cache;
use super::chunk::{ChunkKey, Extent};
use super::damage::Alarm;
use super::files::{Files, Sizes};
use super::format::{Frame, Name, Place, Statement};
use super::space::SpaceManager;
use super::{Error, Usage, Wait};
use crate::time::Moment;

#[derive(Clone, Copy, Default)]
pub struct Segment {
    /// How many bytes of frames it has.
    pub length: u64,
    /// How many of those are extents of a chunk.
    pub live: u64,
    /// The size of its file.
    pub size: u64,
}

/// The start of each segment that has some of these positions, with their offsets in it. The last
/// segment comes first.
pub fn parts(
    segments: &BTreeMap<u64, Segment>,
    positions: Range<u64>,
) -> impl Iterator<Item = (u64, Range<u64>)> {
    let Range { start: from, end: to } = positions;
    let overlapping =
        segments.range(..to).rev().take_while(move |(start, it)| *start + it.length > from);
    overlapping
        .map(move |(&start, it)| (start, from.saturating_sub(start)..it.length.min(to - start)))
        .filter(|(_, offsets)| !offsets.is_empty())
}

/// A position in the log, together with the number of changes made to the directory by then.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub position: u64,
    pub directory_changes: u64,
}

/// A backup is copying the log up to `end`, so no file before that may be reused yet.
pub struct Snapshot {
    pub end: u64,
    pub until: Moment,
}

pub struct Log {
    pub files: Files,
    pub space: SpaceManager,
    pub segments: BTreeMap<u64, Segment>,
    /// The segment that is being written. Each run of the broker starts a new one.
    pub current: Option<u64>,
    pub end: u64,
    pub flushed: Progress,
    pub synced: Progress,
    /// The synced position that the latest frame has in its header.
    pub recorded_sync: u64,
    pub alarm: Alarm,
    pub snapshots: BTreeMap<String, Snapshot>,
    /// The starts and file sizes of retired segments that a snapshot may still need.
    kept: Vec<(u64, u64)>,
    /// The positions of live extents whose last read failed.
    unreadable: BTreeSet<u64>,
    /// The positions at which damage has been reported since the start.
    reported_damage: BTreeSet<u64>,
    syncing: Option<Progress>,
    /// The frames from `flushed` to `end`.
    buffer: Vec<u8>,
    /// The disk was too full for the buffer. No flush is tried until the next check of its space.
    flush_has_failed: bool,
    /// A frame did not fit on the disk, and no space has been freed since.
    pub is_out_of_space: bool,
    /// A sync is wanted until this many changes to the directory are synced.
    wanted_directory_changes: u64,
    /// The position up to which the current segment has been written, if only with zeros.
    zeroed_to: u64,
    /// The segment that was last read from.
    last_read: u64,
    scratch: Vec<u8>,
    salt: u32,
}

impl Log {
    /// All of `segments` must be synced.
    pub fn new(
        files: Files,
        space: SpaceManager,
        segments: BTreeMap<u64, Segment>,
        end: Place,
    ) -> Self {
        let progress = Progress { position: end.position, directory_changes: 0 };
        Self {
            files,
            space,
            segments,
            current: None,
            end: end.position,
            flushed: progress,
            synced: progress,
            recorded_sync: 0,
            alarm: Alarm::default(),
            snapshots: BTreeMap::new(),
            kept: Vec::new(),
            unreadable: BTreeSet::new(),
            reported_damage: BTreeSet::new(),
            syncing: None,
            buffer: Vec::new(),
            flush_has_failed: false,
            is_out_of_space: false,
            wanted_directory_changes: 0,
            zeroed_to: 0,
            last_read: 0,
            scratch: Vec::new(),
            salt: end.salt,
        }
    }

    pub fn sizes(&self) -> Sizes {
        self.files.sizes
    }

    pub fn name(&self, start: u64) -> Name {
        Name::Segment { start, salt: self.salt }
    }

    /// The start of the segment that has this position.
    pub fn segment_of(&self, position: u64) -> u64 {
        *self.segments.range(..=position).next_back().expect("a segment for each extent").0
    }

    /// Whether more than this many segments' worth of bytes are not synced.
    pub fn lags_by(&self, segments: u64) -> bool {
        self.end - self.synced.position > segments * self.sizes().segment
    }

    pub fn is_syncing(&self) -> bool {
        self.syncing.is_some()
    }

    pub fn has_much_to_sync(&self) -> bool {
        !self.is_syncing() && self.end - self.synced.position >= self.sizes().piece as u64
    }

    /// Notes a change to the directory that should be synced soon, and returns its number.
    pub fn request_directory_sync(&mut self) -> u64 {
        self.flushed.directory_changes += 1;
        self.wanted_directory_changes = self.flushed.directory_changes;
        self.wanted_directory_changes
    }

    pub fn wants_directory_sync(&self) -> bool {
        self.synced.directory_changes < self.wanted_directory_changes
    }

    pub fn usage(&self) -> Usage {
        let segments: u64 = self.segments.values().map(|segment| segment.size).sum();
        let kept: u64 = self.kept.iter().map(|(_, size)| size).sum();
        Usage {
            disk_used: segments + kept + self.space.size(&self.files),
            disk_free: self.files.space().unwrap_or_default().free,
            disk_free_limit: self.space.free_limit,
            unreadable_extents: self.unreadable.len() as u64,
            bytes_written: self.files.bytes_written,
            syncs: self.files.syncs,
            durable: true,
            ..Usage::default()
        }
    }

    /// Returns the frame's position, or `None` if the disk has no room for it.
    pub fn append(&mut self, frame: Frame) -> Result<Option<u64>, Error> {
        let size = frame.size() as u64;
        let fits =
            self.current.is_some_and(|start| self.end - start + size <= self.sizes().segment);
        if (!fits || self.buffer.len() >= self.sizes().piece) && !self.flush()? {
            return Ok(None);
        }
        // The last spare is kept for commits, since only a commit can free space.
        if !fits && !self.start_segment(usize::from(matches!(frame, Frame::Data { .. })))? {
            return Ok(None);
        }
        Ok(Some(self.push(frame)))
    }

    /// Adds a frame to the current segment, and returns its position.
    fn push(&mut self, frame: Frame) -> u64 {
        let (position, size) = (self.end, frame.size() as u64);
        self.recorded_sync = self.synced.position;
        frame.write(Place { position, salt: self.salt }, self.synced.position, &mut self.buffer);
        self.end += size;
        let segment = self.segment_mut(position);
        segment.length += size;
        segment.size = segment.size.max(segment.length);
        position
    }

    fn start_segment(&mut self, spares_to_leave: usize) -> Result<bool, Error> {
        let name = self.name(self.end);
        let is_taken = self.space.take_spare(&mut self.files, name, spares_to_leave)?;
        self.is_out_of_space = !is_taken;
        if is_taken {
            let (size, previous) =
                (self.sizes().segment, self.segments.keys().next_back().copied());
            self.segments.insert(self.end, Segment { size, ..Segment::default() });
            (self.current, self.zeroed_to) = (Some(self.end), self.end);
            self.flushed.directory_changes += 1;
            // Each segment names the one before it, so that a start notices a missing file.
            if let Some(previous) = previous {
                let mut statement = Vec::new();
                Statement::Segment(previous).write(&mut statement);
                self.push(Frame::Commit(&statement));
            }
        }
        Ok(is_taken)
    }

    fn segment_mut(&mut self, position: u64) -> &mut Segment {
        self.segments.range_mut(..=position).next_back().expect("a segment for each frame").1
    }

    /// Appends a data frame, and counts it as live.
    pub fn put(&mut self, chunk: u64, offset: u32, bytes: &[u8]) -> Result<Option<Extent>, Error> {
        let position = self.append(Frame::Data { chunk, offset, bytes })?;
        let extent = position.map(|position| Extent { position, length: bytes.len() as u32 });
        extent.into_iter().for_each(|extent| self.retain(extent));
        Ok(extent)
    }

    pub fn retain(&mut self, extent: Extent) {
        self.segment_mut(extent.position).live += extent.size();
    }

    pub fn release(&mut self, extent: Extent) {
        self.segment_mut(extent.position).live -= extent.size();
        self.unreadable.remove(&extent.position);
    }

    /// Writes the rest of a chunk, as far as `budget` and the disk allow. Returns whether that was
    /// all.
    pub fn write_chunk(
        &mut self,
        cache: &mut Cache,
        key: ChunkKey,
        budget: &mut usize,
    ) -> Result<bool, Error> {
        loop {
            let chunk = &cache.chunks[key];
            let rest = chunk.unwritten();
            if rest.is_empty() || *budget == 0 {
                return Ok(rest.is_empty());
            }
            // Salvaging needs whole entries in each extent, even of a page from a larger disk.
            let most = if chunk.page.is_some() { rest.len() } else { self.sizes().piece };
            let piece = &rest[..rest.len().min(most)];
            let Some(extent) = self.put(chunk.id, chunk.written, piece)? else { return Ok(false) };
            *budget = budget.saturating_sub(extent.size() as usize);
            cache.add_extent(key, extent);
        }
    }

    /// Writes the buffer to the current segment. Returns `false` if the disk is full.
    pub fn flush(&mut self) -> Result<bool, Error> {
        let Some(start) = self.current.filter(|_| !self.buffer.is_empty()) else { return Ok(true) };
        let (name, offset) = (self.name(start), self.flushed.position - start);
        if self.flush_has_failed || !self.files.write(name, offset, &self.buffer)? {
            (self.flush_has_failed, self.is_out_of_space) = (true, true);
            self.space.note_full();
            return Ok(false);
        }
        self.write_zeros_ahead(start)?;
        self.flushed.position = self.end;
        self.buffer.clear();
        self.buffer.shrink_to(4 * self.sizes().piece);
        Ok(true)
    }

    /// The first sync of each block of a new file must also record that the block is in use. So
    /// zeros go ahead of small writes, and many syncs share that cost.
    fn write_zeros_ahead(&mut self, start: u64) -> Result<(), Error> {
        let Sizes { page, segment, .. } = self.sizes();
        let is_one_of_many = self.buffer.len() <= page / 8 && self.end - start > page as u64 / 8;
        if is_one_of_many && self.end > self.zeroed_to {
            self.zeroed_to = (self.end + page as u64).min(start + segment).max(self.end);
            let zeros = vec![0; (self.zeroed_to - self.end) as usize];
            self.files.write(self.name(start), self.end - start, &zeros)?;
        }
        Ok(())
    }

    /// Returns `false` if a sync is already under way, or none is needed.
    pub fn start_sync(&mut self) -> Result<bool, Error> {
        if self.is_syncing() || self.synced == self.flushed {
            return Ok(false);
        }
        let segments = self.segments.iter().rev();
        let unsynced = segments.take_while(|(start, it)| *start + it.length > self.synced.position);
        let names: Vec<_> = unsynced.map(|(&start, _)| self.name(start)).collect();
        let directory = self.flushed.directory_changes > self.synced.directory_changes;
        if self.files.start_sync(&names, directory)? {
            self.synced = self.flushed;
        } else {
            self.syncing = Some(self.flushed);
        }
        Ok(true)
    }

    pub fn finish_sync(&mut self, wait: Wait) -> Result<(), Error> {
        if let Some(progress) = self.syncing
            && self.files.finish_sync(wait)?
        {
            (self.synced, self.syncing) = (progress, None);
        }
        Ok(())
    }

    /// Flushes as much as fits on the disk, and waits until it is synced.
    pub fn sync_now(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.finish_sync(Wait::Yes)?;
        self.start_sync()?;
        self.finish_sync(Wait::Yes)
    }

    /// Gives up a segment that no replay will need.
    pub fn retire(&mut self, start: u64) {
        if let Some(segment) = self.segments.remove(&start) {
            self.kept.push((start, segment.size));
        }
    }

    /// Hands over the files of retired segments that no snapshot needs.
    fn release_kept(&mut self, now: Moment) {
        self.snapshots.retain(|_, snapshot| now < snapshot.until);
        let needed = self.snapshots.values().map(|snapshot| snapshot.end).max().unwrap_or(0);
        for (start, size) in self.kept.extract_if(.., |(start, _)| *start >= needed) {
            self.space.retire(Name::Segment { start, salt: self.salt }, size);
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.snapshots.values().map(|it| it.until).chain(self.space.next_deadline()).min()
    }

    pub fn do_background_work(&mut self, now: Moment) -> Result<(), Error> {
        self.release_kept(now);
        self.is_out_of_space &= !self.space.maintain_one_file(&mut self.files)?;
        if self.space.check(&mut self.files, now)? {
            (self.flush_has_failed, self.is_out_of_space) = (false, false);
            self.flush()?;
        }
        Ok(())
    }

    /// Frees the disk space that only a running broker needs.
    pub fn trim(&mut self) -> Result<(), Error> {
        if let Some(start) = self.current {
            self.files.truncate(self.name(start), self.flushed.position - start)?;
        }
        self.space.is_busy = false;
        while self.space.maintain_one_file(&mut self.files)? {}
        Ok(())
    }
}
