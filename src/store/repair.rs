//! Saving what can be saved from a damaged directory.
//!
//! It checks every frame, replays past the damage, drops the entries that lack bytes, and writes a
//! checkpoint of the rest beyond all that was there. Until that is synced nothing old is touched,
//! so a repair that is cut short can be run again.

use std::fmt;
use std::time::Duration;

use super::cache::Extent;
use super::files::Files;
use super::format::{Frame, Statement};
use super::page::Packed;
use super::recovery::{assemble, cut, extents_of};
use super::replay::{Extents, Replay, Survey};
use super::slots::Slots;
use super::{Disk, Error, Losses, RecordId, Store};
use crate::time::Moment;

const MEMORY_BUDGET: usize = 16 << 20;

#[derive(Debug, Default)]
pub struct RepairReport {
    /// The file, offset and length of each stretch of the replayed log that could not be read.
    pub gaps: Vec<(String, u64, u64)>,
    pub records_saved: u64,
    pub entries_saved: u64,
    /// Entries whose bytes were damaged or missing.
    pub entries_damaged: u64,
    /// Those of the saved entries whose lane's record was lost.
    pub entries_orphaned: u64,
}

pub fn repair(disk: Box<dyn Disk + Send>) -> Result<RepairReport, Error> {
    let mut files = Files::new(disk);
    let mut survey = Survey::take(&mut files)?;
    let synced = Replay::run(&mut files, &survey, 0)?.synced;
    let mut replay = Replay::run(&mut files, &survey, synced)?;
    if replay.end < synced {
        replay.gaps.push(replay.end..synced);
    }
    replay.extents = whole_extents(&mut files, &survey)?;
    replay.next_chunk =
        replay.extents.keys().fold(replay.next_chunk, |next, it| next.max(it.0 + 1));
    let mut report = RepairReport::default();
    let losses = find_losses(&mut files, &survey, &mut replay)?;
    // A lane can outlast the removal of its record by a few turns.
    replay.lanes.retain(|owner, _| {
        replay.records.contains_key(&owner.record)
            || losses.as_ref().is_some_and(|losses| losses.include(owner.record))
    });
    salvage_pages(&mut files, &survey, &mut replay, &mut report)?;
    drop_what_is_lost(&survey, &mut replay, &mut report);
    replay.records.extend(losses.map(|losses| (Losses::RECORD, losses.to_bytes())));

    // The damage stays in the replayed log until the new checkpoint is marked.
    let last = survey.segments.iter().next_back();
    let end = last.map_or(0, |(start, segment)| start + segment.length).max(synced);
    cut(&mut files, &mut survey, end, synced)?;
    let (store, _) = assemble(files, survey, replay, end, MEMORY_BUDGET)?;
    write_checkpoint(store)?;
    Ok(report)
}

/// The newest sound copy of each extent, in any segment.
fn whole_extents(files: &mut Files, survey: &Survey) -> Result<Extents, Error> {
    let mut extents = Extents::new();
    survey.scan(files, 0, |position, frame, _| {
        if let Frame::Data { chunk, offset, bytes } = frame {
            extents.insert((chunk, offset), Extent { position, length: bytes.len() as u32 });
        }
    })?;
    Ok(extents)
}

/// `None` if no record can have been lost, now or in a repair that no start has followed.
fn find_losses(
    files: &mut Files,
    survey: &Survey,
    replay: &mut Replay,
) -> Result<Option<Losses>, Error> {
    let mut losses = match replay.records.remove(&Losses::RECORD) {
        Some(earlier) => Losses::read(&earlier),
        None if replay.gaps.is_empty() => return Ok(None),
        None => Losses::default(),
    };
    survey.scan(files, 0, |_, frame, _| {
        let Frame::Commit(mut bytes) = frame else { return };
        while let Some(statement) = Statement::read(&mut bytes) {
            match statement {
                Statement::Record(id, _) => _ = losses.removed.remove(&id),
                Statement::RecordGone(id) => _ = losses.removed.insert(id),
                _ => {}
            }
        }
    })?;
    // The id of a lost record must not be given out again.
    let ids = replay.lanes.keys().map(|owner| &owner.record).chain(&losses.removed);
    replay.next_record = ids.fold(replay.next_record, |next, id| next.max(RecordId(id.0 + 1)));
    Ok(Some(losses))
}

/// Makes a new chunk of the sound extents of each packed page that lacks any of its entries. Each
/// extent starts with a whole entry.
fn salvage_pages(
    files: &mut Files,
    survey: &Survey,
    replay: &mut Replay,
    report: &mut RepairReport,
) -> Result<(), Error> {
    let pages = replay.lanes.values_mut().flat_map(|lane| lane.pages.values_mut());
    for page in pages.filter(|page| !page.is_single) {
        let (mut sound, mut slots, mut weight, mut next) = (Vec::new(), Slots::default(), 0, 0);
        for (_, &extent) in replay.extents.range((page.chunk, 0)..(page.chunk, page.length)) {
            let bytes = survey.read(files, extent)?;
            let Some(after) = Packed::check(&bytes, next) else { continue };
            for entry in Packed::all(&bytes).filter(|entry| page.slots.contains(entry.slot)) {
                slots.insert(entry.slot);
                weight += u64::from(entry.weight);
            }
            sound.push(extent);
            next = after;
        }
        let lost = page.slots.len() - slots.len();
        report.entries_damaged += u64::from(lost);
        page.history = page.history.take().map(|it| Box::new(it.restricted_to(&slots)));
        (page.slots, page.weight) = (slots, weight);
        if lost == 0 && extents_of(page, &replay.extents).is_some_and(|all| all == sound) {
            continue;
        }
        // As the sparsest of pages it is sure to be rewritten, in frames that bear its new name.
        (page.chunk, page.length, page.stored) = (replay.next_chunk, 0, u16::MAX);
        replay.next_chunk += 1;
        for extent in sound {
            replay.extents.insert((page.chunk, page.length), extent);
            page.length += extent.length;
        }
    }
    Ok(())
}

fn drop_what_is_lost(survey: &Survey, replay: &mut Replay, report: &mut RepairReport) {
    for gap in &replay.gaps {
        let (file, offset) = survey.locate(gap.start);
        report.gaps.push((file, offset, gap.end - gap.start));
    }
    report.records_saved = replay.records.len() as u64;
    for (owner, lane) in &mut replay.lanes {
        let has_record = replay.records.contains_key(&owner.record);
        // If the end of a page was lost with a gap, a newer page may have taken its sequences.
        let mut end = 0;
        lane.pages.retain(|&first, page| {
            let is_whole = first >= end && extents_of(page, &replay.extents).is_some();
            let count = u64::from(page.slots.len());
            *if is_whole { &mut report.entries_saved } else { &mut report.entries_damaged } +=
                count;
            report.entries_orphaned += if is_whole && !has_record { count } else { 0 };
            end = if is_whole { first + u64::from(page.slots.end()) } else { end };
            is_whole && !page.slots.is_empty()
        });
    }
}

fn write_checkpoint(mut store: Store) -> Result<(), Error> {
    let mut now = Moment::default();
    if let Some(durable) = &mut store.durable {
        durable.checkpointer.begin(&mut store.lanes, &durable.log);
    }
    while let Some(durable) = store.durable.as_mut().filter(|it| !it.checkpointer.is_idle()) {
        durable.commit_now(&mut store.lanes)?;
        now = now + Duration::from_millis(1);
        store.do_chores(now)?;
    }
    store.close()
}

impl fmt::Display for RepairReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gaps, records_saved, entries_saved, entries_damaged, entries_orphaned } = self;
        for (file, offset, length) in gaps {
            writeln!(formatter, "Could not read {length} bytes of {file} from byte {offset}.")?;
        }
        if !gaps.is_empty() {
            writeln!(
                formatter,
                "Each change is recorded twice. If both copies were there, what it declared or \
                 published is lost, and what it deleted or acknowledged is back."
            )?;
        }
        match (gaps.is_empty(), entries_damaged) {
            (true, 0) if *entries_orphaned == 0 => writeln!(formatter, "Nothing was lost.")?,
            (true, 0) => {}
            (true, lost) => writeln!(formatter, "Lost {lost} messages whose bytes were damaged.")?,
            (false, 0) => {
                writeln!(formatter, "How many messages were lost, if any, is not known.")?
            }
            (false, lost) => writeln!(formatter, "Lost at least {lost} messages.")?,
        }
        write!(formatter, "Saved {records_saved} definitions and {entries_saved} messages.")?;
        if *entries_orphaned > 0 {
            write!(formatter, "\n{entries_orphaned} of these messages have lost their queues.")?;
        }
        if !gaps.is_empty() || *entries_orphaned > 0 {
            write!(
                formatter,
                "\nThe next start puts any messages whose queue or virtual host was lost in queues \
                 named recovered-N, in the virtual host /."
            )?;
        }
        Ok(())
    }
}
