//! Statements: the facts about records, lanes and pages that a commit holds.

use super::take_array;
use crate::store::chunk::Extent;
use crate::store::history::{EntryTimer, History, Mark, SlotCounts, TimerKind};
use crate::store::slots::{SLOTS_PER_PAGE, Slots};
use crate::store::{Damage, Owner, RecordId};

/// What a restart knows of a page: only its persistent entries.
pub struct PageState {
    pub started: u64,
    pub chunk: u64,
    /// How much of the chunk belongs to this state.
    pub length: u32,
    pub is_single: bool,
    pub stored: u16,
    pub weight: u64,
    pub slots: Slots,
    pub history: Option<Box<History>>,
}

/// A fact that replaces any earlier statement about the same thing. A checkpoint is therefore just
/// a statement for everything that exists. One exception: a page's history may cover only the slots
/// that have changed.
pub enum Statement<'a> {
    Record(RecordId, &'a [u8]),
    RecordRemoved(RecordId),
    /// No record or chunk has had these ids, or higher ones.
    NextIds {
        record: RecordId,
        chunk: u64,
    },
    Lane(Owner),
    LaneRemoved(Owner),
    /// The page of a lane that starts at this sequence.
    Page(Owner, u64, PageState),
    PageRemoved(Owner, u64),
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
            Self::RecordRemoved(id) => put(out, [2, id.0]),
            Self::NextIds { record, chunk } => put(out, [3, record.0, *chunk]),
            Self::Lane(owner) => put(out, about(4, owner)),
            Self::LaneRemoved(owner) => put(out, about(5, owner)),
            Self::Page(owner, first, state) => {
                let kind = match state.history.as_deref() {
                    None => 14,
                    Some(History { changed: None, .. }) => 10,
                    Some(History { changed: Some(_), .. }) => 15,
                };
                state.write(put(put(out, about(kind, owner)), [*first, state.started]))
            }
            Self::PageRemoved(owner, first) => put(put(out, about(7, owner)), [*first]),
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
            2 => Self::RecordRemoved(RecordId(reader.number()?)),
            3 => Self::NextIds { record: RecordId(reader.number()?), chunk: reader.number()? },
            4 => Self::Lane(reader.owner()?),
            5 => Self::LaneRemoved(reader.owner()?),
            kind @ (6 | 10 | 14 | 15) => {
                let (owner, first) = (reader.owner()?, reader.number()?);
                let started = if kind == 6 { 0 } else { reader.number()? };
                Self::Page(owner, first, PageState::read(&mut reader, started, kind)?)
            }
            7 => Self::PageRemoved(reader.owner()?, reader.number()?),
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
        if let Some(changed) = &history.changed {
            put_slots(out, changed);
        }
        put_counts(out, &history.requeues);
        put_counts(out, &history.failures);
        put_slots(out, &history.delivered);
        put(out, [history.marks.len() as u64]);
        for (&slot, mark) in &history.marks {
            put(out, [slot.into(), mark.value.into(), mark.weight.into()]);
        }
        put(out, [history.timers.len() as u64]);
        let mut previous = 0;
        for &EntryTimer { time, slot, kind, weight } in &history.timers {
            put(out, [time - previous, u64::from(slot) << 1 | kind as u64, weight.into()]);
            previous = time;
        }
        out
    }

    /// The short form of the statement ends after the requeues.
    fn read(reader: &mut Reader, started: u64, kind: u8) -> Option<Self> {
        let is_long = matches!(kind, 10 | 15);
        let mut state = Self {
            started,
            chunk: reader.number()?,
            length: reader.number()?,
            is_single: reader.number::<u8>()? == 1,
            stored: reader.number()?,
            weight: reader.number()?,
            slots: reader.slots()?,
            history: None,
        };
        let changed = if kind == 15 { Some(reader.slots()?) } else { None };
        let covered = changed.as_ref().unwrap_or(&state.slots);
        let is_live = |slot: &u16| *slot < SLOTS_PER_PAGE && covered.contains(*slot);
        let mut history = History { requeues: reader.counts(is_live)?, ..History::default() };
        if is_long {
            history.failures = reader.counts(is_live)?;
            history.delivered = reader.slots().filter(|all| all.iter().all(|it| is_live(&it)))?;
            for _ in 0..reader.number::<u16>()? {
                let slot = reader.number().filter(is_live)?;
                let mark = Mark { value: reader.number()?, weight: reader.number()? };
                history.marks.insert(slot, mark);
            }
            history.timers = reader.timers(is_live)?.into();
        }
        history.changed = changed;
        let held_weight = history.held_weight();
        let heaviest = u64::from(state.slots.len()) * u64::from(u32::MAX);
        let end = state.slots.end();
        let has_entries = end > 0 && state.length > 0 && (end == 1 || !state.is_single);
        state.history =
            (is_long || history.requeues.iter().next().is_some()).then(|| Box::new(history));
        (has_entries && (held_weight..=heaviest).contains(&state.weight)).then_some(state)
    }
}

fn put_bytes<'o>(out: &'o mut Vec<u8>, bytes: &[u8]) -> &'o mut Vec<u8> {
    put(out, [bytes.len() as u64]).extend_from_slice(bytes);
    out
}

fn put_counts(out: &mut Vec<u8>, counts: &SlotCounts) {
    put(out, [counts.iter().count() as u64]);
    counts.iter().for_each(|(slot, count)| _ = put(out, [slot.into(), count.into()]));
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
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut number = 0;
        for shift in (0..63).step_by(7) {
            let [byte] = take_array(&mut self.0)?;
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

    fn counts(&mut self, is_live: impl Fn(&u16) -> bool) -> Option<SlotCounts> {
        let mut counts = SlotCounts::default();
        for _ in 0..self.number::<u16>()? {
            counts.add(self.number().filter(&is_live)?, self.number()?);
        }
        Some(counts)
    }

    /// Each is its time since the one before, its slot and kind, and its entry's weight.
    fn timers(&mut self, is_live: impl Fn(&u16) -> bool) -> Option<Vec<EntryTimer>> {
        let count = self.number::<u16>().filter(|&count| count <= 2 * SLOTS_PER_PAGE)?;
        let (mut timers, mut time) = (Vec::with_capacity(count.into()), 0_u64);
        let mut seen = [[false; 2]; SLOTS_PER_PAGE as usize];
        for _ in 0..count {
            time = time.checked_add(self.number()?).filter(|&it| it <= EntryTimer::SUSPENDED)?;
            let tagged: u16 = self.number()?;
            let slot = Some(tagged >> 1).filter(&is_live)?;
            let kind = if tagged & 1 == 0 { TimerKind::Wait } else { TimerKind::Expiry };
            if std::mem::replace(&mut seen[usize::from(slot)][kind as usize], true) {
                return None;
            }
            timers.push(EntryTimer { time, slot, kind, weight: self.number()? });
        }
        Some(timers)
    }

    fn owner(&mut self) -> Option<Owner> {
        Some(Owner { record: RecordId(self.number()?), index: self.number()? })
    }
}
