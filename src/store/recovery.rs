//! Opening a directory: replay, cut the tail, sync, and only then serve.
//!
//! Nothing is changed until it is clear that the store may go on, and a crash during recovery
//! leaves a directory that recovers to the same state. No backlog is read.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use super::checkpoint::Checkpointer;
use super::chunk::{ChunkKey, Extent, Layout};
use super::damage::Alarm;
use super::durable::Durable;
use super::files::Files;
use super::format::{Latest, Marker, Name, PageState, Place, VERSION};
use super::history::TimerKind;
use super::journal::Journal;
use super::lane::Lane;
use super::lanes::Lanes;
use super::listing::Listing;
use super::loader::Loader;
use super::log::{Log, parts};
use super::packed::Cursor;
use super::page::Page;
use super::records::Records;
use super::replay::Replay;
use super::salvage::salvage;
use super::space::SpaceManager;
use super::{Error, LaneKey, Losses, Owner, RecordId, Recovered, Store};

const COMMITS_LOST: &str = "the damaged bytes may have held whole commits: what those published \
    or declared is lost uncounted, and what they acknowledged or deleted is back";
const REVOCATION_LOST: &str = "a change to a user, such as a deletion or a new password, may have \
    been undone: check the users and their permissions";

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Start,
    /// The operator has agreed to go on without missing files and lost revocations.
    Repair,
}

pub fn open(
    mut files: Files,
    memory_budget: usize,
    purpose: Purpose,
) -> Result<(Store, Recovered), Error> {
    let mut listing = Listing::read(&mut files)?;
    if listing.marker.is_none() && !listing.segments.is_empty() && purpose == Purpose::Start {
        return Err(Error::Missing { path: files.directory().join("checkpoint-*") });
    }
    let mut replay = Replay::run(&mut files, &listing)?;
    if let Some(name) = first_missing_file(&listing, &replay).filter(|_| purpose == Purpose::Start)
    {
        return Err(Error::Missing { path: files.path(name) });
    }
    let mut may_lack_commits = false;
    for gap in &replay.gaps {
        may_lack_commits |= !listing.is_one_frame(&mut files, gap)?; // Each commit is two frames.
    }
    let may_lack_revocation = replay.has_lost_revocation(listing.marker.unwrap_or_default().start)
        || may_lack_commits && listing.is_of_format_1();
    if may_lack_revocation && purpose == Purpose::Start {
        return Err(Error::RevocationLost { directory: files.directory() });
    }

    if replay.closed_at.is_none() && !listing.segments.is_empty() {
        ::log::warn!(
            "the last stop was not clean: cut the log at position {}, discarding an unconfirmed \
             tail with {} bytes of whole frames",
            replay.end,
            replay.discarded
        );
    }
    // The frame of a clean stop goes too, or a later crash would look like that same stop.
    let end = replay.closed_at.unwrap_or(replay.end);
    let marker = cut(&mut files, &mut listing, replay.synced..end)?;
    let losses = find_losses(&mut replay);
    let mut lanes = Lanes::new(files.sizes.page);
    let (lane_keys, incomplete) = restore_lanes(&mut lanes, &mut replay, &listing, end);

    let space = SpaceManager::new(&files, &listing.files_found)?;
    let mut log =
        Log::new(files, space, listing.segments, Place { position: end, salt: listing.salt });
    lanes.cache.chunks.iter().flat_map(|(_, chunk)| &chunk.extents).for_each(|&it| log.retain(it));
    log.alarm = Alarm::recovered(mem::take(&mut replay.damage));
    let is_damaged = !replay.gaps.is_empty() || !incomplete.is_empty();
    replay.gaps.iter().for_each(|gap| log.set_aside(gap.clone()));
    for (applies, finding) in
        [(may_lack_commits, COMMITS_LOST), (may_lack_revocation, REVOCATION_LOST)]
    {
        if applies {
            log.alarm.report(finding.into());
        }
    }
    for (key, absent) in incomplete {
        absent.into_iter().for_each(|extent| log.set_aside(extent.positions()));
        salvage(&mut lanes, &mut log, key)?;
    }
    log.alarm.save(&mut lanes.changes);

    let mut checkpointer = Checkpointer::new(marker, &log);
    if is_damaged || marker.latest.is_none() {
        checkpointer.begin(&mut lanes, &log); // So that no later start replays this part again.
    }
    let records = replay.records.iter().filter(|(id, _)| **id != Losses::RECORD);
    let records = records.map(|(&id, bytes)| (id, bytes.clone())).collect();
    let (journal, loader) = (Journal::new(replay.last_revocation()), Loader::default());
    let mut all_records = Records::default();
    replay.records.into_iter().for_each(|record| all_records.insert(record));
    let durable = Durable { records: all_records, log, journal, loader, checkpointer };
    let (durable, next_record) = (Some(Box::new(durable)), replay.next_record);
    let mut store = Store { lanes, durable, next_record, ..Store::in_memory(memory_budget) };
    match &losses {
        // Only a broker knows what to do about lost records, so a repair leaves word for it.
        Some(losses) if purpose == Purpose::Repair => {
            store.replace_record(Losses::RECORD, losses.to_bytes());
        }
        _ => store.remove_record(Losses::RECORD),
    }
    Ok((store, Recovered { records, lanes: lane_keys, losses }))
}

/// A file that is gone although it held replayed frames or live entries.
fn first_missing_file(listing: &Listing, replay: &Replay) -> Option<Name> {
    let named = replay.segments.iter().copied();
    let absent: BTreeSet<_> = named.filter(|start| !listing.segments.contains_key(start)).collect();
    let pages = replay.lanes.values().flat_map(|lane| lane.pages.values());
    let extents = pages.flat_map(|page| replay.extents.of_page(page)).map(Extent::positions);
    replay.gaps.iter().cloned().chain(extents).find_map(|it| listing.missing_file(it, &absent))
}

/// Truncates the log at the end of `unsynced`, and syncs that range, which after a kill may be
/// only in the page cache.
fn cut(files: &mut Files, listing: &mut Listing, unsynced: Range<u64>) -> Result<Marker, Error> {
    for start in listing.segments.split_off(&unsynced.end).into_keys().rev() {
        files.remove(listing.name(start))?;
    }
    if let Some((&start, segment)) = listing.segments.iter_mut().next_back() {
        segment.length = segment.length.min(unsynced.end - start);
        segment.size = segment.length;
        files.truncate(Name::Segment { start, salt: listing.salt }, segment.length)?;
    }
    let marker =
        listing.marker.unwrap_or(Marker { latest: Some(Latest::default()), ..Marker::default() });
    files.create_empty(Name::Checkpoint(marker))?;
    files.create_empty(Name::Format(VERSION))?;
    if listing.files_found.iter().any(|&(name, _)| name == Name::Format(1)) {
        files.remove(Name::Format(1))?;
    }
    // After a failed sync, Linux keeps the unwritten pages in its cache but no longer counts them
    // as dirty. Replay has believed them, so they must be written again.
    for (start, offsets) in parts(&listing.segments, unsynced.clone()) {
        files.copy(listing.name(start), offsets.clone(), listing.name(start), offsets.start)?;
    }
    let changed =
        listing.segments.iter().filter(|(start, it)| *start + it.length >= unsynced.start);
    files.sync_now(&changed.map(|(&start, _)| listing.name(start)).collect::<Vec<_>>())?;
    Ok(marker)
}

/// `None` if no record can have been lost, now or in a repair that no start has followed.
fn find_losses(replay: &mut Replay) -> Option<Losses> {
    let earlier = replay.records.get(&Losses::RECORD).map(|bytes| Losses::read(bytes));
    let mut losses = earlier.or_else(|| (!replay.gaps.is_empty()).then(Losses::default))?;
    losses.removed.append(&mut replay.removed);
    // The id of a lost record must not be given out again.
    let ids = replay.lanes.keys().map(|owner| &owner.record).chain(&losses.removed);
    replay.next_record = ids.fold(replay.next_record, |next, id| next.max(RecordId(id.0 + 1)));
    Some(losses)
}

/// The chunks that lack some of their bytes, each with an extent that no file has, if there is one.
type Incomplete = BTreeMap<ChunkKey, Option<Extent>>;

/// Moves the replayed lanes into `lanes`.
fn restore_lanes(
    lanes: &mut Lanes,
    replay: &mut Replay,
    listing: &Listing,
    end: u64,
) -> (Vec<(Owner, LaneKey)>, Incomplete) {
    lanes.cache.next_id = replay.next_chunk;
    let is_present = |it: &Extent| it.positions().end <= end && listing.covers(it.positions());
    let (mut keys, mut incomplete) = (Vec::new(), Incomplete::new());
    let mut shared = BTreeMap::<u64, ChunkKey>::new();
    for (owner, state) in mem::take(&mut replay.lanes) {
        let key = lanes.arena.insert(Lane { owner: Some(owner), ..Lane::default() });
        let lane = &mut lanes.arena[key];
        lane.pages.reserve_exact(state.pages.len());
        let mut pages = state.pages.into_iter().peekable();
        while let Some((first, page)) = pages.next() {
            // A page whose removal was lost may have had its sequences taken by a newer one.
            if pages.peek().is_some_and(|(next, _)| *next < first + u64::from(page.slots.end())) {
                continue;
            }
            let mut insert = |packed_for| {
                let all = || replay.extents.of_page(&page);
                let mut extents: Vec<_> = all().filter(is_present).collect();
                extents.shrink_to_fit();
                let chunk = lanes.cache.insert_written(page.chunk, extents, packed_for);
                if lanes.cache.chunks[chunk].length < page.length {
                    incomplete.insert(chunk, all().find(|extent| !is_present(extent)));
                }
                chunk
            };
            let chunk = match page.is_single {
                true => *shared.entry(page.chunk).or_insert_with(|| insert(None)),
                false => insert(Some((key, first))),
            };
            lanes.cache.add_reference(chunk);
            restore_page(lane, first, chunk, page);
        }
        lane.index_timers();
        match state.delivered {
            Some(sequence) => lane.delivered = sequence.min(lane.next_sequence),
            None => lane.perhaps_delivered = lane.next_sequence,
        }
        keys.push((owner, key));
    }
    (keys, incomplete)
}

fn restore_page(lane: &mut Lane, first: u64, chunk: ChunkKey, state: PageState) {
    let layout = match state.is_single {
        true => Layout::Single { weight: state.weight as u32 },
        false => Layout::Packed { cursor: Cursor::default() },
    };
    let mut page = Page::new(first, state.started, chunk, layout);
    // The log may have more of the chunk than this state names, so the chunk must not grow again.
    (page.open, page.logged) = (false, true);
    page.count = state.slots.end();
    page.stored = state.stored;
    // A removed slot is never listed as changed, so the replayed history may still have it.
    let history = state.history.map(|history| Box::new(history.restricted_to(&state.slots)));
    // A history is replayed from several statements. If damage took some, it may not fit its page.
    let history = history.filter(|history| history.held_weight() <= state.weight);
    (page.ready, page.persistent) = (state.slots.clone(), state.slots);
    (page.ready_weight, page.persistent_weight) = (state.weight, state.weight);
    if let Some(mut history) = history {
        history.return_delivered();
        history.marks.iter().for_each(|(&slot, mark)| page.take(slot, mark.weight));
        for timer in &mut history.timers {
            *timer = timer.resumed();
            if timer.kind == TimerKind::Wait {
                page.take(timer.slot, timer.weight);
            }
        }
        history.timers.make_contiguous().sort_unstable();
        history.timers.shrink_to_fit();
        page.history = Some(history);
    }
    lane.counts = [lane.counts, page.counts()].into_iter().sum();
    lane.next_sequence = page.end();
    lane.pages.push_back(page);
}
