//! Reading the log from the last checkpoint, to learn the last word on each record, lane and page.
//!
//! The first frame that is not whole ends the replay. It is a torn tail unless something later
//! says that it had been synced; then it is damage.

use std::collections::BTreeMap;
use std::ops::Range;

use super::cache::Extent;
use super::files::Files;
use super::format::{DATA_OVERHEAD, Frame, Name, PageState, Place, Statement, VERSION};
use super::log::Segment;
use super::{Error, Owner, RecordId, Wait};

/// What the names in the directory say.
pub struct Survey {
    pub found: Vec<(Name, u64)>,
    pub segments: BTreeMap<u64, Segment>,
    pub salt: u32,
    pub marker: Option<Name>,
}

impl Survey {
    pub fn take(files: &mut Files) -> Result<Self, Error> {
        let found = files.list()?;
        let (mut segments, mut salt, mut marker) = (BTreeMap::<u64, Segment>::new(), None, None);
        for &(name, size) in &found {
            match name {
                Name::Format(1..=VERSION) | Name::Spare(_) => {}
                Name::Format(version) => return Err(files.unknown_format(version)),
                Name::Checkpoint { .. } => marker = Some(name),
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
        Ok(Self { found, segments, salt, marker })
    }

    /// Where replay starts, and how far the log was synced when that was decided.
    pub fn checkpoint(&self) -> (u64, u64) {
        match self.marker {
            Some(Name::Checkpoint { start, synced }) => (start, synced),
            _ => (0, 0),
        }
    }

    pub fn name(&self, start: u64) -> Name {
        Name::Segment { start, salt: self.salt }
    }

    /// The file that has this position, or should have, and the offset in it.
    pub fn locate(&self, position: u64) -> (String, u64) {
        let segment = self.segments.range(..=position).next_back();
        let segment = segment.filter(|(start, segment)| position <= *start + segment.length);
        let start = segment.map_or(position, |(&start, _)| start);
        (self.name(start).text(), position - start)
    }

    /// The bytes of an extent that `scan` has found whole.
    pub fn read(&self, files: &mut Files, extent: Extent) -> Result<Vec<u8>, Error> {
        let start = self.segments.range(..=extent.position).next_back().map_or(0, |it| *it.0);
        let offset = extent.position - start + DATA_OVERHEAD as u64;
        let mut bytes = vec![0; extent.length as usize];
        files.read(self.name(start), offset, &mut bytes, Wait::Yes)?;
        Ok(bytes)
    }

    /// Visits each whole frame from `from` on, with its position and the position it knew as synced.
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

#[derive(Default)]
pub struct LaneState {
    pub pages: BTreeMap<u64, PageState>,
    /// Known only after a clean stop.
    pub delivered: Option<u64>,
}

/// Each extent by its chunk and its offset in that chunk.
pub type Extents = BTreeMap<(u64, u32), Extent>;

#[derive(Default)]
pub struct Replay {
    pub records: BTreeMap<RecordId, Vec<u8>>,
    pub lanes: BTreeMap<Owner, LaneState>,
    pub extents: Extents,
    pub next_record: RecordId,
    pub next_chunk: u64,
    /// The end of the last frame that took effect.
    pub end: u64,
    /// The furthest position that was ever known to be synced.
    pub synced: u64,
    /// Where the frame of a clean stop starts, if that is how the log ends.
    pub closed_at: Option<u64>,
    /// Damage that was stepped over.
    pub gaps: Vec<Range<u64>>,
    /// The size of the whole frames after a gap that was not stepped over.
    pub discarded: u64,
}

impl Replay {
    /// Steps over gaps that start before `tolerance`, and stops at any other.
    pub fn run(files: &mut Files, survey: &Survey, tolerance: u64) -> Result<Self, Error> {
        let (start, synced) = survey.checkpoint();
        let mut replay = Self { end: start, synced, next_record: RecordId(1), ..Self::default() };
        survey.scan(files, start, |position, frame, synced| {
            replay.synced = replay.synced.max(synced);
            if position > replay.end && replay.end < tolerance {
                replay.gaps.push(replay.end..position);
                replay.end = position;
            }
            if position == replay.end && replay.apply(position, frame).is_some() {
                replay.end += frame.size() as u64;
            } else {
                replay.discarded += frame.size() as u64;
            }
        })?;
        if replay.closed_at.is_none() {
            replay.lanes.values_mut().for_each(|lane| lane.delivered = None);
        }
        Ok(replay)
    }

    fn apply(&mut self, position: u64, frame: Frame) -> Option<()> {
        match frame {
            Frame::Data { chunk, offset, bytes } => {
                self.note_extent(chunk, offset, Extent { position, length: bytes.len() as u32 });
            }
            Frame::Commit(mut bytes) | Frame::Closed(mut bytes) => {
                let mut statements = Vec::new();
                while !bytes.is_empty() {
                    statements.push(Statement::read(&mut bytes)?);
                }
                statements.into_iter().for_each(|statement| self.note(statement));
            }
        }
        self.closed_at = matches!(frame, Frame::Closed(_)).then_some(position);
        Some(())
    }

    fn note_extent(&mut self, chunk: u64, offset: u32, extent: Extent) {
        self.next_chunk = self.next_chunk.max(chunk.saturating_add(1));
        self.extents.insert((chunk, offset), extent);
    }

    fn note(&mut self, statement: Statement) {
        match statement {
            Statement::Record(id, bytes) => {
                self.next_record = self.next_record.max(RecordId(id.0 + 1));
                self.records.insert(id, bytes.to_vec());
            }
            Statement::RecordGone(id) => drop(self.records.remove(&id)),
            Statement::Next { record, chunk } => {
                self.next_record = self.next_record.max(record);
                self.next_chunk = self.next_chunk.max(chunk);
            }
            Statement::Lane(owner) => drop(self.lane(owner)),
            Statement::LaneGone(owner) => drop(self.lanes.remove(&owner)),
            Statement::Page(owner, first, state) => {
                drop(self.lane(owner).pages.insert(first, state))
            }
            Statement::PageGone(owner, first) => drop(self.lane(owner).pages.remove(&first)),
            Statement::Extent { chunk, offset, extent } => self.note_extent(chunk, offset, extent),
            Statement::Delivered(owner, sequence) => self.lane(owner).delivered = Some(sequence),
        }
    }

    /// A lane may be mentioned before the checkpoint gets round to stating it.
    fn lane(&mut self, owner: Owner) -> &mut LaneState {
        self.lanes.entry(owner).or_default()
    }
}
