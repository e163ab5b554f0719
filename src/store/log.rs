//! The log: one endless run of frames, cut into segment files that are named for where they start.
//!
//! `synced <= flushed <= end`. A sync covers only what was flushed before it began, and the
//! directory too if that has changed, so nothing below `synced` can be lost.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use super::cache::{Cache, ChunkKey, Extent};
use super::damage::Alarm;
use super::files::{Files, Sizes};
use super::format::{DATA_OVERHEAD, Frame, Name, Place, Statement};
use super::room::Room;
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

/// How far the log and its directory have got.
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
    pub room: Room,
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
    set_aside: BTreeSet<u64>,
    syncing: Option<Progress>,
    /// The frames from `flushed` to `end`.
    buffer: Vec<u8>,
    /// The disk refused the buffer, and is not asked again before the next check of its room.
    is_stalled: bool,
    /// A frame found no room, and nothing has happened since that could make some.
    pub is_refusing: bool,
    /// A sync should start unasked until this many changes to the directory are synced.
    awaited_directory_changes: u64,
    /// The position up to which the current segment has been written, if only with zeros.
    prepared: u64,
    /// The segment that was last read from.
    reading: u64,
    scratch: Vec<u8>,
    salt: u32,
}

impl Log {
    /// All of `segments` must be synced.
    pub fn new(files: Files, room: Room, segments: BTreeMap<u64, Segment>, end: Place) -> Self {
        let progress = Progress { position: end.position, directory_changes: 0 };
        Self {
            files,
            room,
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
            set_aside: BTreeSet::new(),
            syncing: None,
            buffer: Vec::new(),
            is_stalled: false,
            is_refusing: false,
            awaited_directory_changes: 0,
            prepared: 0,
            reading: 0,
            scratch: Vec::new(),
            salt: end.salt,
        }
    }

    #[inline]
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
    #[inline]
    pub fn lags_by(&self, segments: u64) -> bool {
        self.end - self.synced.position > segments * self.sizes().segment
    }

    #[inline]
    pub fn is_syncing(&self) -> bool {
        self.syncing.is_some()
    }

    /// Notes a change to the directory that should be synced soon, and returns its number.
    pub fn await_directory(&mut self) -> u64 {
        self.flushed.directory_changes += 1;
        self.awaited_directory_changes = self.flushed.directory_changes;
        self.awaited_directory_changes
    }

    pub fn directory_is_awaited(&self) -> bool {
        self.synced.directory_changes < self.awaited_directory_changes
    }

    pub fn usage(&self) -> Usage {
        let segments: u64 = self.segments.values().map(|segment| segment.size).sum();
        let kept: u64 = self.kept.iter().map(|(_, size)| size).sum();
        Usage {
            disk_used: segments + kept + self.room.size(&self.files),
            disk_free: self.files.space().unwrap_or_default().free,
            disk_free_limit: self.room.free_limit,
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
        // The last spare is kept for commits, which are what ends a shortage.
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
        let claimed = self.room.claim(&mut self.files, name, spares_to_leave)?;
        self.is_refusing = !claimed;
        if claimed {
            let (size, previous) =
                (self.sizes().segment, self.segments.keys().next_back().copied());
            self.segments.insert(self.end, Segment { size, ..Segment::default() });
            (self.current, self.prepared) = (Some(self.end), self.end);
            self.flushed.directory_changes += 1;
            // Each segment names the one before it, so that a start notices a missing file.
            if let Some(previous) = previous {
                let mut statement = Vec::new();
                Statement::Segment(previous).write(&mut statement);
                self.push(Frame::Commit(&statement));
            }
        }
        Ok(claimed)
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

    /// Writes the rest of a chunk, as far as `budget` and the disk allow. Says whether that was all.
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

    /// The bytes of an extent, checked, or `None` if they are on their way from the device.
    pub fn read(&mut self, extent: Extent, wait: Wait) -> Result<Option<&[u8]>, Error> {
        let start = self.segment_of(extent.position);
        let (name, offset, size) =
            (self.name(start), extent.position - start, extent.size() as usize);
        self.scratch.resize(self.scratch.len().max(size), 0);
        if let Some(skip) = extent.position.checked_sub(self.flushed.position) {
            self.scratch[..size].copy_from_slice(&self.buffer[skip as usize..][..size]);
        } else {
            self.read_ahead(start);
            match self.files.read(name, offset, &mut self.scratch[..size], wait) {
                Ok(true) => _ = self.unreadable.remove(&extent.position),
                Ok(false) => return Ok(None),
                Err(Error::Damaged { .. }) => return Err(self.damaged(extent)),
                Err(error) => return Err(self.note_unreadable(extent, error)),
            }
        }
        let place = Place { position: extent.position, salt: self.salt };
        match Frame::read(place, &self.scratch[..size]) {
            Some((frame @ Frame::Data { .. }, _)) if frame.size() == size => {
                Ok(Some(&self.scratch[DATA_OVERHEAD..size]))
            }
            _ => Err(self.damaged(extent)),
        }
    }

    fn note_unreadable(&mut self, extent: Extent, error: Error) -> Error {
        if !self.is_unreadable(self.segment_of(extent.position)) {
            ::log::error!("{error}; the messages there are kept, and wait until it can be read");
        }
        self.unreadable.insert(extent.position);
        error
    }

    /// Whether the last attempt to read some live extent of this segment failed.
    pub fn is_unreadable(&self, start: u64) -> bool {
        self.unreadable.range(start..start + self.segments[&start].length).next().is_some()
    }

    /// Fills `out` from `offset` in an extent's bytes, which the caller must verify. Returns
    /// `false` if they are on their way from the device.
    pub fn read_part(
        &mut self,
        extent: Extent,
        offset: usize,
        out: &mut [u8],
        wait: Wait,
    ) -> Result<bool, Error> {
        let position = extent.position + (DATA_OVERHEAD + offset) as u64;
        if let Some(skip) = position.checked_sub(self.flushed.position) {
            out.copy_from_slice(&self.buffer[skip as usize..][..out.len()]);
            return Ok(true);
        }
        let start = self.segment_of(extent.position);
        let wait = if wait == Wait::No { Wait::NoReadAhead } else { wait };
        self.files.read(self.name(start), position - start, out, wait)
    }

    /// The kernel reads ahead within a file, but cannot know which file comes next.
    fn read_ahead(&mut self, start: u64) {
        let mut after = self.segments.range(mem::replace(&mut self.reading, start)..).skip(1);
        if after.next().is_some_and(|(&following, _)| following == start)
            && let Some((&next, _)) = after.next()
        {
            _ = self.files.read(self.name(next), 0, &mut [0], Wait::No); // Only ever a hint.
        }
    }

    /// Sets an extent aside as damaged, and returns the error for that.
    pub fn damaged(&mut self, extent: Extent) -> Error {
        self.set_aside(extent.positions());
        Error::Damaged { path: self.files.path(self.name(self.segment_of(extent.position))) }
    }

    /// Raises the alarm for damaged positions, and copies their bytes to a file for the operator.
    pub fn set_aside(&mut self, positions: Range<u64>) {
        let (from, length) = (positions.start, positions.end - positions.start);
        if !self.set_aside.insert(from) {
            return;
        }
        let start = self.segments.range(..=from).next_back().map_or(from, |(&start, _)| start);
        let (file, offset) = (self.name(start).text(), from - start);
        let mut finding =
            format!("{length} bytes of {file} from byte {offset} are damaged or missing");
        let part = parts(&self.segments, positions).last().filter(|&(own, _)| own == start);
        if let Some((_, offsets)) = part
            && self.alarm.has_room_for_place()
            && !self.room.is_short()
        {
            // The store does not need the copy, so it goes on if the copy fails.
            let (segment, copy) = (self.name(start), Name::Damaged(from));
            let copied = self
                .files
                .create_empty(copy)
                .and_then(|()| self.files.copy(segment, offsets, copy, 0));
            if matches!(copied, Ok(true)) {
                finding += &format!(", and were copied to {}", copy.text());
            }
        }
        self.alarm.report_place(finding);
    }

    /// Hands the buffer to the disk. Says whether there was room.
    pub fn flush(&mut self) -> Result<bool, Error> {
        let Some(start) = self.current.filter(|_| !self.buffer.is_empty()) else { return Ok(true) };
        let (name, offset) = (self.name(start), self.flushed.position - start);
        if self.is_stalled || !self.files.write(name, offset, &self.buffer)? {
            (self.is_stalled, self.is_refusing) = (true, true);
            self.room.note_full();
            return Ok(false);
        }
        self.prepare(start)?;
        self.flushed.position = self.end;
        self.buffer.clear();
        self.buffer.shrink_to(4 * self.sizes().piece);
        Ok(true)
    }

    /// The first sync of each block of a new file must also record that the block is in use. So
    /// zeros go ahead of small writes, and many syncs share that cost.
    fn prepare(&mut self, start: u64) -> Result<(), Error> {
        let Sizes { page, segment, .. } = self.sizes();
        let is_one_of_many = self.buffer.len() <= page / 8 && self.end - start > page as u64 / 8;
        if is_one_of_many && self.end > self.prepared {
            self.prepared = (self.end + page as u64).min(start + segment).max(self.end);
            let zeros = vec![0; (self.prepared - self.end) as usize];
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

    /// Waits until all that the disk has room for is synced.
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
            self.room.retire(Name::Segment { start, salt: self.salt }, size);
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.snapshots.values().map(|it| it.until).chain(self.room.next_deadline()).min()
    }

    pub fn do_chores(&mut self, now: Moment) -> Result<(), Error> {
        self.release_kept(now);
        self.is_refusing &= !self.room.tidy(&mut self.files)?;
        if self.room.check(&mut self.files, now)? {
            (self.is_stalled, self.is_refusing) = (false, false);
            self.flush()?;
        }
        Ok(())
    }

    /// Gives back the room that only a running broker needs.
    pub fn trim(&mut self) -> Result<(), Error> {
        if let Some(start) = self.current {
            self.files.truncate(self.name(start), self.flushed.position - start)?;
        }
        self.room.is_busy = false;
        while self.room.tidy(&mut self.files)? {}
        Ok(())
    }
}
