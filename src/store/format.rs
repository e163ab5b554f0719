//! The bytes on disk: file names, frames and statements. `docs/storage.md` describes them.
//!
//! Nothing here trusts what it reads: any bytes decode to a value or to `None`.

use std::ops::Range;

use super::cache::Extent;
use super::history::{History, Mark};
use super::slots::{SLOTS_PER_PAGE, Slots};
use super::{Damage, Owner, RecordId};

/// Each format only adds to the one before, so an older directory is upgraded by replacing a file.
pub const VERSION: u64 = 2;

/// Every file that the store makes. No name comes from a client.
#[derive(Clone, Copy, PartialEq)]
pub enum Name {
    /// Empty; gives the version of the directory.
    Format(u64),
    /// The part of the log from `start` on.
    Segment { start: u64, salt: u32 },
    /// Empty; its name says where to replay from.
    Checkpoint(Marker),
    /// Room for a future segment.
    Spare(u64),
    /// A copy of damaged bytes from this position, for the operator.
    Damaged(u64),
    /// Empty; the directory is a backup that lacks some of its files.
    UnfinishedBackup,
}

/// What the checkpoint file's name says. No frame could say how far the log goes, since it would be
/// lost together with the end of the log.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Marker {
    /// Where replay starts.
    pub start: u64,
    /// The log is known to be synced up to here.
    pub synced: u64,
    /// `None` until the first checkpoint after an upgrade from format 1.
    pub latest: Option<Latest>,
}

/// The positions of the last segment and the last revocation in the synced part of the log.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Latest {
    pub segment: u64,
    pub revocation: u64,
}

impl Name {
    pub fn text(self) -> String {
        match self {
            Self::Format(version) => format!("format-{version}"),
            Self::Segment { start, salt } => format!("log-{start:016x}-{salt:08x}"),
            Self::Checkpoint(Marker { start, synced, latest }) => {
                let latest = latest.map(|it| format!("-{:x}-{:x}", it.segment, it.revocation));
                format!("checkpoint-{start:016x}-{synced:016x}{}", latest.unwrap_or_default())
            }
            Self::Damaged(position) => format!("damaged-{position:016x}"),
            Self::UnfinishedBackup => "unfinished-backup".into(),
            Self::Spare(number) => format!("spare-{number}"),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once('-')?;
        let radix = if matches!(kind, "format" | "spare") { 10 } else { 16 };
        // Half the range is left, so that no sum of a position and a length overflows.
        let number = |digits| u64::from_str_radix(digits, radix).ok().filter(|n| n >> 63 == 0);
        let numbers: Vec<_> = rest.split('-').map_while(number).collect();
        let name = match (kind, &numbers[..]) {
            ("format", &[version]) => Self::Format(version),
            ("log", &[start, salt]) => Self::Segment { start, salt: salt as u32 },
            ("checkpoint", &[start, synced]) => {
                Self::Checkpoint(Marker { start, synced, latest: None })
            }
            ("checkpoint", &[start, synced, segment, revocation]) => Self::Checkpoint(Marker {
                start,
                synced,
                latest: Some(Latest { segment, revocation }),
            }),
            ("spare", &[number]) => Self::Spare(number),
            ("damaged", &[position]) => Self::Damaged(position),
            ("unfinished", _) => Self::UnfinishedBackup,
            _ => return None,
        };
        (name.text() == text).then_some(name)
    }
}

/// A checksum (4 bytes), the low half of the position (4), the body's length (4), the position
/// known to be synced (8) and the kind (1).
pub const FRAME_HEADER: usize = 21;
/// A data frame's body starts with its chunk (8 bytes) and its offset in that chunk (4).
pub const DATA_OVERHEAD: usize = FRAME_HEADER + 12;

#[derive(Clone, Copy)]
pub enum Frame<'a> {
    /// Bytes of a chunk. They mean nothing until a commit names the chunk.
    Data { chunk: u64, offset: u32, bytes: &'a [u8] },
    /// Statements that take effect together.
    Commit(&'a [u8]),
    /// Statements that hold only while this is the last frame.
    Closed(&'a [u8]),
    /// Bytes that mean nothing. The header still says how far the log was synced.
    Padding(&'a [u8]),
}

/// Where a frame lies. The checksum covers it, so that neither the old contents of a recycled file
/// nor a message that imitates a frame can pass for one.
#[derive(Clone, Copy)]
pub struct Place {
    pub position: u64,
    pub salt: u32,
}

impl Place {
    fn checksum(self, bytes: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.salt);
        hasher.update(&self.position.to_le_bytes());
        hasher.update(bytes);
        hasher.finalize().to_le_bytes()
    }

    /// The size of the frame at the front of `bytes`, if its header says that it belongs here.
    #[inline]
    pub fn claimed_size(self, bytes: &[u8]) -> Option<usize> {
        let mut reader = Reader(bytes.get(4..FRAME_HEADER)?);
        if reader.array()? != (self.position as u32).to_le_bytes() {
            return None;
        }
        FRAME_HEADER.checked_add(u32::from_le_bytes(reader.array()?) as usize)
    }
}

impl<'a> Frame<'a> {
    pub fn size(self) -> usize {
        match self {
            Self::Data { bytes, .. } => DATA_OVERHEAD + bytes.len(),
            Self::Commit(bytes) | Self::Closed(bytes) | Self::Padding(bytes) => {
                FRAME_HEADER + bytes.len()
            }
        }
    }

    /// The size that a header gives for its frame, whether or not the frame is sound.
    pub fn size_in(header: &[u8; FRAME_HEADER]) -> u64 {
        let length = u32::from_le_bytes([header[8], header[9], header[10], header[11]]);
        FRAME_HEADER as u64 + u64::from(length)
    }

    pub fn write(self, place: Place, synced: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 4]);
        out.extend((place.position as u32).to_le_bytes());
        out.extend(((self.size() - FRAME_HEADER) as u32).to_le_bytes());
        out.extend(synced.to_le_bytes());
        let (kind, bytes) = match self {
            Self::Data { bytes, .. } => (b'D', bytes),
            Self::Commit(bytes) => (b'C', bytes),
            Self::Closed(bytes) => (b'Z', bytes),
            Self::Padding(bytes) => (b'P', bytes),
        };
        out.push(kind);
        if let Self::Data { chunk, offset, .. } = self {
            out.extend(chunk.to_le_bytes());
            out.extend(offset.to_le_bytes());
        }
        out.extend_from_slice(bytes);
        let checksum = place.checksum(&out[start + 4..]);
        out[start..start + 4].copy_from_slice(&checksum);
    }

    /// The whole frame at the front of `bytes`, and the position that it knew to be synced.
    #[inline]
    pub fn read(place: Place, bytes: &'a [u8]) -> Option<(Self, u64)> {
        let bytes = bytes.get(..place.claimed_size(bytes)?)?;
        let mut reader = Reader(&bytes[12..]);
        let synced = u64::from_le_bytes(reader.array()?);
        let frame = match reader.array()? {
            [b'D'] => Self::Data {
                // A statement must be able to name it, and the ids that follow it.
                chunk: Some(u64::from_le_bytes(reader.array()?)).filter(|id| id >> 62 == 0)?,
                offset: u32::from_le_bytes(reader.array()?),
                bytes: reader.0,
            },
            [b'C'] => Self::Commit(reader.0),
            [b'Z'] => Self::Closed(reader.0),
            [b'P'] => Self::Padding(reader.0),
            _ => return None,
        };
        let is_sound = synced <= place.position && bytes[..4] == place.checksum(&bytes[4..]);
        is_sound.then_some((frame, synced))
    }
}

impl Extent {
    /// The room that it takes in the log.
    pub fn size(self) -> u64 {
        DATA_OVERHEAD as u64 + u64::from(self.length)
    }

    pub fn positions(self) -> Range<u64> {
        self.position..self.position + self.size()
    }
}

/// What a restart knows of a page: only its persistent entries.
pub struct PageState {
    pub chunk: u64,
    /// How much of the chunk belongs to this state.
    pub length: u32,
    pub is_single: bool,
    pub stored: u16,
    pub weight: u64,
    pub slots: Slots,
    pub history: Option<Box<History>>,
}

/// A fact that replaces whatever was said before about the same thing. So a checkpoint is nothing
/// but saying everything again.
pub enum Statement<'a> {
    Record(RecordId, &'a [u8]),
    RecordGone(RecordId),
    /// No record or chunk has had these ids, or higher ones.
    Next {
        record: RecordId,
        chunk: u64,
    },
    Lane(Owner),
    LaneGone(Owner),
    /// The page of a lane that starts at this sequence.
    Page(Owner, u64, PageState),
    PageGone(Owner, u64),
    /// Where an earlier data frame lies.
    Extent {
        chunk: u64,
        offset: u32,
        extent: Extent,
    },
    /// A lane has delivered nothing from this sequence on.
    Delivered(Owner, u64),
    /// A segment started here. It tells a missing file from one that was cut short.
    Segment(u64),
    /// This commit, which is known by `position`, is a revocation, and `previous` was the last one
    /// before it. So a start can tell whether damage has destroyed any.
    Revocation {
        position: u64,
        previous: u64,
    },
    Damage(Damage),
}

impl<'a> Statement<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let about = |kind, owner: &Owner| [kind, owner.record.0, owner.index.into()];
        match self {
            Self::Record(id, bytes) => put_bytes(put(out, [1, id.0]), bytes),
            Self::RecordGone(id) => put(out, [2, id.0]),
            Self::Next { record, chunk } => put(out, [3, record.0, *chunk]),
            Self::Lane(owner) => put(out, about(4, owner)),
            Self::LaneGone(owner) => put(out, about(5, owner)),
            Self::Page(owner, first, state) => {
                let kind = if state.history.is_some() { 10 } else { 6 };
                state.write(put(put(out, about(kind, owner)), [*first]))
            }
            Self::PageGone(owner, first) => put(put(out, about(7, owner)), [*first]),
            Self::Extent { chunk, offset, extent } => {
                put(out, [8, *chunk, (*offset).into(), extent.position, extent.length.into()])
            }
            Self::Delivered(owner, sequence) => put(put(out, about(9, owner)), [*sequence]),
            Self::Segment(start) => put(out, [11, *start]),
            Self::Revocation { position, previous } => put(out, [12, *position, *previous]),
            Self::Damage(Damage { entries_lost, findings }) => {
                put(out, [13, *entries_lost, findings.len() as u64]);
                findings.iter().fold(out, |out, finding| put_bytes(out, finding.as_bytes()))
            }
        };
    }

    /// Takes one statement off the front of `bytes`.
    pub fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let statement = match reader.number::<u8>()? {
            1 => Self::Record(RecordId(reader.number()?), reader.bytes()?),
            2 => Self::RecordGone(RecordId(reader.number()?)),
            3 => Self::Next { record: RecordId(reader.number()?), chunk: reader.number()? },
            4 => Self::Lane(reader.owner()?),
            5 => Self::LaneGone(reader.owner()?),
            kind @ (6 | 10) => {
                let (owner, first) = (reader.owner()?, reader.number()?);
                Self::Page(owner, first, PageState::read(&mut reader, kind == 10)?)
            }
            7 => Self::PageGone(reader.owner()?, reader.number()?),
            8 => Self::Extent {
                chunk: reader.number()?,
                offset: reader.number()?,
                extent: Extent { position: reader.number()?, length: reader.number()? },
            },
            9 => Self::Delivered(reader.owner()?, reader.number()?),
            11 => Self::Segment(reader.number()?),
            12 => Self::Revocation { position: reader.number()?, previous: reader.number()? },
            13 => Self::Damage(Damage {
                entries_lost: reader.number()?,
                findings: (0..reader.number::<u16>()?)
                    .map(|_| Some(String::from_utf8_lossy(reader.bytes()?).into_owned()))
                    .collect::<Option<_>>()?,
            }),
            _ => return None,
        };
        *bytes = reader.0;
        Some(statement)
    }
}

impl PageState {
    fn write<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        let Self { chunk, length, is_single, stored, weight, .. } = *self;
        put(out, [chunk, length.into(), is_single.into(), stored.into(), weight]);
        put_slots(out, &self.slots);
        let Some(history) = &self.history else { return put(out, [0]) };
        let returned = || (0..).zip(&history.returns).filter(|&(_, &count)| count > 0);
        put(out, [returned().count() as u64]);
        for (slot, &count) in returned() {
            put(out, [slot, count.into()]);
        }
        put_slots(out, &history.delivered);
        put(out, [history.marks.len() as u64]);
        for (&slot, mark) in &history.marks {
            put(out, [slot.into(), mark.value.into(), mark.weight.into()]);
        }
        out
    }

    /// The short form of the statement ends after the returns.
    fn read(reader: &mut Reader, is_long: bool) -> Option<Self> {
        let mut state = Self {
            chunk: reader.number()?,
            length: reader.number()?,
            is_single: reader.number::<u8>()? == 1,
            stored: reader.number()?,
            weight: reader.number()?,
            slots: reader.slots()?,
            history: None,
        };
        let is_live = |slot: &u16| *slot < SLOTS_PER_PAGE && state.slots.contains(*slot);
        let mut history = History::default();
        for _ in 0..reader.number::<u16>()? {
            history.set_returns(reader.number().filter(is_live)?, reader.number()?);
        }
        if is_long {
            history.delivered = reader.slots().filter(|all| all.iter().all(|it| is_live(&it)))?;
            for _ in 0..reader.number::<u16>()? {
                let slot = reader.number().filter(is_live)?;
                let mark = Mark { value: reader.number()?, weight: reader.number()? };
                history.marks.insert(slot, mark);
            }
        }
        let marked_weight: u64 = history.marks.values().map(|mark| u64::from(mark.weight)).sum();
        let heaviest = u64::from(state.slots.len()) * u64::from(u32::MAX);
        let end = state.slots.end();
        let has_entries = end > 0 && state.length > 0 && (end == 1 || !state.is_single);
        state.history = (is_long || !history.returns.is_empty()).then(|| Box::new(history));
        (has_entries && (marked_weight..=heaviest).contains(&state.weight)).then_some(state)
    }
}

fn put_bytes<'o>(out: &'o mut Vec<u8>, bytes: &[u8]) -> &'o mut Vec<u8> {
    put(out, [bytes.len() as u64]).extend_from_slice(bytes);
    out
}

/// Writes each run of slots as its length and its start, and then a zero.
fn put_slots(out: &mut Vec<u8>, slots: &Slots) {
    let mut next = slots.first_from(0);
    while let Some(start) = next {
        let end = slots.end_of_run(start);
        put(out, [(end - start).into(), start.into()]);
        next = slots.first_from(end);
    }
    put(out, [0]);
}

/// Writes numbers seven bits to a byte, low bits first; the top bit says that more follow.
fn put<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) -> &mut Vec<u8> {
    for mut number in numbers {
        while number >= 0x80 {
            out.push(number as u8 | 0x80);
            number >>= 7;
        }
        out.push(number as u8);
    }
    out
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut number = 0;
        for shift in (0..63).step_by(7) {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return number.try_into().ok();
            }
        }
        None
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.0.split_off(..length)
    }

    fn slots(&mut self) -> Option<Slots> {
        let (mut slots, mut end) = (Slots::default(), 0);
        while let length @ 1.. = self.number::<u16>()? {
            let start = self.number::<u16>().filter(|&start| start >= end)?;
            end = start.checked_add(length).filter(|&end| end <= SLOTS_PER_PAGE)?;
            (start..end).for_each(|slot| slots.insert(slot));
        }
        Some(slots)
    }

    fn owner(&mut self) -> Option<Owner> {
        Some(Owner { record: RecordId(self.number()?), index: self.number()? })
    }
}
