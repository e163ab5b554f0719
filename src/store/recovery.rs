//! Opening a directory: replay, cut the tail, sync, and only then serve.
//!
//! Nothing is changed until the log is known to be sound, and a crash during recovery leaves a
//! directory that recovers to the same state. No backlog is read.

use std::collections::BTreeMap;

use super::cache::{ChunkKey, Extent};
use super::checkpoint::Checkpointer;
use super::durable::Durable;
use super::files::Files;
use super::format::{Name, PageState, Place, VERSION};
use super::lane::Lane;
use super::lanes::Lanes;
use super::log::{Log, parts};
use super::page::{Layout, Page};
use super::replay::{Extents, Replay, Survey};
use super::room::Room;
use super::{Error, Losses, Recovered, Store, Wait};

pub fn open(mut files: Files, memory_budget: usize) -> Result<(Store, Recovered), Error> {
    let mut survey = Survey::take(&mut files)?;
    if survey.marker.is_none() && !survey.segments.is_empty() {
        return Err(files.damaged("checkpoint-*".into(), 0));
    }
    let replay = Replay::run(&mut files, &survey, 0)?;
    if let Some(position) = first_damage(&survey, &replay) {
        let (file, offset) = survey.locate(position);
        return Err(files.damaged(file, offset));
    }
    if replay.closed_at.is_none() && !survey.segments.is_empty() {
        let (file, offset) = survey.locate(replay.end);
        ::log::warn!(
            "the last stop was not clean: cut {file} at byte {offset}, discarding an unconfirmed \
             tail with {} bytes of whole frames",
            replay.discarded
        );
    }
    // The frame of a clean stop goes too, or a later crash would look like that same stop.
    let end = replay.closed_at.unwrap_or(replay.end);
    cut(&mut files, &mut survey, end, replay.synced)?;
    let (mut store, recovered) = assemble(files, survey, replay, end, memory_budget)?;
    store.remove_record(Losses::RECORD); // In one commit with whatever the caller does about them.
    Ok((store, recovered))
}

/// Where something is missing that was once synced, or pages overlap.
fn first_damage(survey: &Survey, replay: &Replay) -> Option<u64> {
    if replay.synced > replay.end {
        return Some(replay.end);
    }
    let is_present = |extent: &Extent| {
        let segment = survey.segments.range(..=extent.position).next_back();
        let end = segment.map_or(0, |(start, segment)| start + segment.length);
        extent.position + extent.size() <= end.min(replay.end)
    };
    replay.lanes.values().find_map(|lane| {
        let mut end = 0;
        lane.pages.iter().find_map(|(&first, page)| {
            let extents = extents_of(page, &replay.extents).filter(|_| first >= end);
            let Some(extents) = extents else { return Some(replay.end) };
            end = first + u64::from(page.slots.end());
            extents.iter().find(|extent| !is_present(extent)).map(|extent| extent.position)
        })
    })
}

/// The extents of a page's chunk, unless one is unknown.
pub fn extents_of(page: &PageState, known: &Extents) -> Option<Vec<Extent>> {
    let mut extents = Vec::with_capacity(1);
    let mut offset = 0;
    while offset < page.length {
        let extent = *known.get(&(page.chunk, offset)).filter(|extent| extent.length > 0)?;
        offset = offset.checked_add(extent.length)?;
        extents.push(extent);
    }
    (offset == page.length).then_some(extents)
}

/// Drops all from `end` on, and syncs the rest: after a mere kill it may be only in the kernel.
pub fn cut(files: &mut Files, survey: &mut Survey, end: u64, synced: u64) -> Result<(), Error> {
    for start in survey.segments.split_off(&end).into_keys().rev() {
        files.remove(survey.name(start))?;
    }
    if let Some((&start, segment)) = survey.segments.iter_mut().next_back() {
        segment.length = segment.length.min(end - start);
        segment.size = segment.length;
        files.truncate(Name::Segment { start, salt: survey.salt }, segment.length)?;
    }
    if survey.marker.is_none() {
        files.create_empty(*survey.marker.insert(Name::Checkpoint { start: 0, synced: 0 }))?;
    }
    files.create_empty(Name::Format(VERSION))?;
    if survey.found.iter().any(|&(name, _)| name == Name::Format(1)) {
        files.remove(Name::Format(1))?;
    }
    // After a failed sync, Linux keeps the unwritten pages in its cache but no longer counts them
    // as dirty. Replay has believed them, so they must be written again.
    for (start, offsets) in parts(&survey.segments, synced..end) {
        let mut bytes = vec![0; (offsets.end - offsets.start) as usize];
        files.read(survey.name(start), offsets.start, &mut bytes, Wait::Yes)?;
        files.write(survey.name(start), offsets.start, &bytes)?;
    }
    let unsynced = survey.segments.iter().filter(|(start, it)| *start + it.length >= synced);
    let names: Vec<_> = unsynced.map(|(&start, _)| survey.name(start)).collect();
    if !files.start_sync(&names, true)? {
        files.finish_sync(Wait::Yes)?;
    }
    Ok(())
}

/// Builds the store. Every page of `replay` must have its extents.
pub fn assemble(
    files: Files,
    survey: Survey,
    replay: Replay,
    end: u64,
    memory_budget: usize,
) -> Result<(Store, Recovered), Error> {
    let mut lanes = Lanes::new(files.sizes.page);
    lanes.cache.next_id = replay.next_chunk;
    let records = replay.records.iter().filter(|(id, _)| **id != Losses::RECORD);
    let records = records.map(|(&id, bytes)| (id, bytes.clone())).collect();
    let losses = replay.records.get(&Losses::RECORD).map(|bytes| Losses::read(bytes));
    let mut recovered = Recovered { records, lanes: Vec::new(), losses };
    let mut shared = BTreeMap::<u64, ChunkKey>::new();
    for (owner, state) in replay.lanes {
        let key = lanes.arena.insert(Lane { owner: Some(owner), ..Lane::default() });
        let lane = &mut lanes.arena[key];
        lane.pages.reserve_exact(state.pages.len());
        for (first, page) in state.pages {
            let mut insert = |packed_for| {
                let extents = extents_of(&page, &replay.extents).expect("a page that was checked");
                lanes.cache.insert_written(page.chunk, extents, packed_for)
            };
            let chunk = match page.is_single {
                true => *shared.entry(page.chunk).or_insert_with(|| insert(None)),
                false => insert(Some((key, first))),
            };
            lanes.cache.retain(chunk);
            restore_page(lane, first, chunk, page);
        }
        lane.delivered = state.delivered.unwrap_or(u64::MAX).min(lane.next_sequence);
        recovered.lanes.push((owner, key));
    }

    let (start, _) = survey.checkpoint();
    let marker = survey.marker.expect("the marker is made when the log is cut");
    let room = Room::new(&files, &survey.found)?;
    let mut log =
        Log::new(files, room, survey.segments, Place { position: end, salt: survey.salt });
    lanes.cache.chunks.iter().flat_map(|(_, chunk)| &chunk.extents).for_each(|&it| log.retain(it));
    let durable = Durable {
        checkpointer: Checkpointer::new(marker, start, &log),
        records: replay.records,
        log,
        journal: Default::default(),
        loader: Default::default(),
    };
    let (durable, next_record) = (Some(Box::new(durable)), replay.next_record);
    Ok((Store { lanes, durable, next_record, ..Store::in_memory(memory_budget) }, recovered))
}

fn restore_page(lane: &mut Lane, first: u64, chunk: ChunkKey, state: PageState) {
    let layout = match state.is_single {
        true => Layout::Single { weight: state.weight as u32 },
        false => Layout::Packed { cursor: 0 },
    };
    let mut page = Page::new(first, chunk, layout);
    // The log may have more of the chunk than this state names, so the chunk must not grow again.
    (page.open, page.logged) = (false, true);
    page.count = state.slots.end();
    page.stored = state.stored;
    (page.ready, page.persistent) = (state.slots.clone(), state.slots);
    page.persistent_weight = state.weight;
    let mut held_weight = 0;
    if let Some(mut history) = state.history {
        history.return_delivered();
        for (&slot, mark) in &history.marks {
            page.take(slot, mark.weight);
            held_weight += u64::from(mark.weight);
        }
        page.history = Some(history);
    }
    lane.counts.ready += u64::from(page.ready.len());
    lane.counts.ready_weight += state.weight - held_weight;
    lane.counts.held += u64::from(page.held.len());
    lane.counts.held_weight += held_weight;
    lane.next_sequence = page.end();
    lane.pages.push_back(page);
}
