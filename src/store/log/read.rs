//! Reading extents back from the log, and reporting those that are damaged or unreadable.

use std::mem;
use std::ops::Range;

use super::{Log, parts};
use crate::store::chunk::Extent;
use crate::store::format::{DATA_OVERHEAD, Frame, Name, Place};
use crate::store::{Error, Wait};

impl Log {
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
        let mut after = self.segments.range(mem::replace(&mut self.last_read, start)..).skip(1);
        if after.next().is_some_and(|(&following, _)| following == start)
            && let Some((&next, _)) = after.next()
        {
            // A hint, so a failure does not matter.
            _ = self.files.read(self.name(next), 0, &mut [0], Wait::No);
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
        if !self.reported_damage.insert(from) {
            return;
        }
        let start = self.segments.range(..=from).next_back().map_or(from, |(&start, _)| start);
        let (file, offset) = (self.name(start).text(), from - start);
        let mut finding =
            format!("{length} bytes of {file} from byte {offset} are damaged or missing");
        let part = parts(&self.segments, positions).last().filter(|&(own, _)| own == start);
        if let Some((_, offsets)) = part
            && self.alarm.would_list_place()
            && !self.space.is_short()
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
}
