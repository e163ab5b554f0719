//! The files of a directory that is being opened, and what their names say.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::files::Files;
use super::format::{FRAME_HEADER, Frame, Marker, Name, Place, VERSION};
use super::log::{Segment, parts};
use super::{Error, Wait};

pub struct Listing {
    pub files_found: Vec<(Name, u64)>,
    pub segments: BTreeMap<u64, Segment>,
    pub salt: u32,
    pub marker: Option<Marker>,
}

impl Listing {
    pub fn read(files: &mut Files) -> Result<Self, Error> {
        let files_found = files.list()?;
        let (mut segments, mut salt, mut marker) = (BTreeMap::<u64, Segment>::new(), None, None);
        for &(name, size) in &files_found {
            match name {
                Name::Format(1..=VERSION) | Name::Spare(_) | Name::Damaged(_) => {}
                Name::Format(version) => {
                    return Err(Error::UnknownFormat { directory: files.directory(), version });
                }
                Name::UnfinishedBackup => {
                    return Err(Error::UnfinishedBackup { directory: files.directory() });
                }
                Name::Checkpoint(own) => marker = Some(own),
                Name::Segment { start, salt: own } => {
                    if *salt.get_or_insert(own) != own {
                        return Err(files.mixed(name));
                    }
                    // A file may be longer than its frames, which end where the next file starts.
                    if let Some((earlier, segment)) = segments.iter_mut().next_back() {
                        segment.length = segment.length.min(start - earlier);
                    }
                    segments.insert(start, Segment { length: size, live: 0, size });
                }
            }
        }
        let salt = salt.map_or_else(|| files.salt(), Ok)?;
        Ok(Self { files_found, segments, salt, marker })
    }

    pub fn name(&self, start: u64) -> Name {
        Name::Segment { start, salt: self.salt }
    }

    /// Whether format 1 wrote some of the log that is replayed. That format recorded neither which
    /// files there were nor which commits were revocations.
    pub fn is_of_format_1(&self) -> bool {
        self.marker.is_some_and(|marker| marker.latest.is_none())
    }

    /// Whether there are bytes, right or wrong, at all of these positions.
    pub fn covers(&self, positions: Range<u64>) -> bool {
        let covered = parts(&self.segments, positions.clone()).map(|(_, it)| it.end - it.start);
        covered.sum::<u64>() == positions.end - positions.start
    }

    /// The missing file that held some of these positions, if any did. `absent` has the starts of
    /// the segments that the log names and the directory lacks.
    pub fn missing_file(&self, positions: Range<u64>, absent: &BTreeSet<u64>) -> Option<Name> {
        let present = self.segments.range(..=positions.start).next_back();
        let from = present.map_or(0, |(&start, _)| start);
        if let Some(&start) = absent.range(from..positions.end).next_back() {
            return Some(self.name(start));
        }
        let is_missing =
            present.is_none() || self.is_of_format_1() && !self.covers(positions.clone());
        is_missing.then(|| self.name(positions.start))
    }

    /// Whether the header at the start of a gap says that the gap is one frame.
    pub fn is_one_frame(&self, files: &mut Files, gap: &Range<u64>) -> Result<bool, Error> {
        let mut header = [0; FRAME_HEADER];
        let first = parts(&self.segments, gap.clone()).last();
        if let Some((start, offsets)) =
            first.filter(|(_, it)| it.end - it.start >= header.len() as u64)
        {
            files.read(self.name(start), offsets.start, &mut header, Wait::Yes)?;
            return Ok(Frame::size_in(&header) == gap.end - gap.start);
        }
        Ok(false)
    }

    /// Visits each whole frame from `from` on, with its position and the position it knew as
    /// synced.
    pub fn scan(
        &self,
        files: &mut Files,
        from: u64,
        mut visit: impl FnMut(u64, Frame, u64),
    ) -> Result<(), Error> {
        let mut bytes = Vec::new();
        for (&start, segment) in self.segments.iter().filter(|it| it.0 + it.1.length > from) {
            let skipped = from.saturating_sub(start);
            bytes.resize((segment.length - skipped) as usize, 0);
            files.read(self.name(start), skipped, &mut bytes, Wait::Yes)?;
            let mut offset = 0;
            while offset < bytes.len() {
                let position = start + skipped + offset as u64;
                let found = Frame::read(Place { position, salt: self.salt }, &bytes[offset..]);
                offset += found.map_or(1, |(frame, synced)| {
                    visit(position, frame, synced);
                    frame.size()
                });
            }
        }
        Ok(())
    }
}
