//! Keeping what is sound of a damaged chunk, and dropping the entries that are not.
//!
//! A start, a running store and a repair all deal with damage here. A read error or a missing file
//! is not damage, and nothing is dropped for it.

use super::chunk::ChunkKey;
use super::lanes::Lanes;
use super::log::Log;
use super::packed::Packed;
use super::page::Page;
use super::slots::Slots;
use super::{Error, LaneKey, Wait};

pub enum Outcome {
    /// The chunk is gone. Its sound entries are in memory, in a new chunk.
    Salvaged,
    /// The chunk is as it was, and may be readable later.
    Unreadable,
}

/// Deals with an error that came from reading a chunk. Any other error is passed on.
pub fn after_failed_read(
    error: Error,
    lanes: &mut Lanes,
    log: &mut Log,
    key: ChunkKey,
) -> Result<Outcome, Error> {
    let result = match error {
        Error::Damaged { .. } => salvage(lanes, log, key),
        other => Err(other),
    };
    match result {
        Ok(()) => Ok(Outcome::Salvaged),
        Err(Error::Unreadable { .. }) => Ok(Outcome::Unreadable),
        Err(other) => Err(other),
    }
}

/// Drops a large entry from every lane, or the entries of a packed page that are in no sound
/// extent. It waits for the disk, since a packed chunk is small and damage is rare.
pub fn salvage(lanes: &mut Lanes, log: &mut Log, key: ChunkKey) -> Result<(), Error> {
    if lanes.cache.chunks[key].page.is_none() {
        // A large entry does not know its lanes, and they may be many.
        let places = lanes.arena.iter().filter_map(|(lane_key, lane)| {
            Some((lane_key, lane.pages.iter().position(|page| page.chunk == key)?))
        });
        for (lane, index) in places.collect::<Vec<_>>() {
            keep_only(lanes, log, (lane, index), &[]);
        }
    } else if let Some(place) = lanes.page_of(key) {
        let sound = sound_entries(lanes, log, key)?;
        keep_only(lanes, log, place, &sound);
    }
    Ok(())
}

/// The entries of a packed chunk that are in memory or in a sound extent. Each extent starts with
/// a whole entry, so any of them can be left out.
fn sound_entries(lanes: &Lanes, log: &mut Log, key: ChunkKey) -> Result<Vec<u8>, Error> {
    let chunk = &lanes.cache.chunks[key];
    let (mut sound, mut next_slot) = (Vec::new(), 0);
    let mut keep_if_sound = |bytes: &[u8]| {
        let after = Packed::check(bytes, next_slot)?;
        next_slot = after;
        sound.extend_from_slice(bytes);
        Some(())
    };
    let mut offset = 0_usize;
    for &extent in &chunk.extents {
        let length = extent.length as usize;
        let kept = match offset.checked_sub(chunk.evicted_length()) {
            Some(cached) => keep_if_sound(&chunk.bytes()[cached..][..length]),
            None => match log.read(extent, Wait::Yes) {
                Err(Error::Damaged { .. }) => None,
                other => other?.and_then(&mut keep_if_sound),
            },
        };
        if kept.is_none() {
            log.set_aside(extent.positions());
        }
        offset += length;
    }
    keep_if_sound(chunk.unwritten());
    Ok(sound)
}

/// Drops the entries of a page that are not among the packed entries in `sound`.
fn keep_only(lanes: &mut Lanes, log: &mut Log, (key, index): (LaneKey, usize), sound: &[u8]) {
    let lane = &mut lanes.arena[key];
    let page = &mut lane.pages[index];
    let before = page.counts();
    recount(page, sound);
    let after = page.counts();
    lane.counts.ready -= before.ready - after.ready;
    lane.counts.held -= before.held - after.held;
    lane.counts.ready_weight = lane.counts.ready_weight - before.ready_weight + after.ready_weight;
    lane.counts.held_weight = lane.counts.held_weight - before.held_weight + after.held_weight;
    if page.logged {
        lanes.changes.note_changed(key, page);
    }
    let live = page.compact(sound);
    if lane.timers.is_some() {
        lane.index_timers();
    }
    lanes.replace_chunk(key, index, live);

    let lost = before.ready + before.held - after.ready - after.held;
    log.alarm.count_lost(lost);
    if lost > 0 {
        *lanes.lost.entry(key).or_default() += lost;
    }
}

/// Works out the page's sets and weights anew, from those of its entries that are in `sound`.
fn recount(page: &mut Page, sound: &[u8]) {
    let mut fresh = Page::new(page.first, page.started, page.chunk, page.layout);
    let mut kept = Slots::default();
    for entry in Packed::all(sound).filter(|entry| page.is_live(entry.slot)) {
        kept.insert(entry.slot);
        fresh.count = entry.slot;
        fresh.push(entry.weight, page.persistent.contains(entry.slot));
        if page.held.contains(entry.slot) {
            fresh.take(entry.slot, entry.weight);
        }
    }
    fresh.history = page.history.as_ref().map(|history| Box::new(history.restricted_to(&kept)));
    (fresh.count, fresh.open) = (page.count, page.open);
    (fresh.changed, fresh.logged) = (page.changed, page.logged);
    *page = fresh;
}
