//! Where a queue keeps its messages. A lane is the store's name for an ordered list of messages.
//!
//! Most queues have one lane. A priority queue has one for each priority level that it has seen.

use crate::broker::definitions::QueueKind;
use crate::store::{Counts, LaneKey, Owner, RecordId, Store};

/// A lane for messages that belong to a queue but that its consumers cannot get. The store knows a
/// lane by a number, and these come after those of the priority levels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SideLane {
    /// Delayed messages that fell due while the queue was full.
    WaitingForRoom = 256,
    /// Messages that the full queue refused, and that it is to dead-letter.
    Refused = 257,
    /// Dead letters that must not be lost, and that no queue has taken yet.
    UndeliveredDeadLetters = 258,
}

#[derive(Default)]
pub struct QueueLanes {
    /// By priority level, the highest first.
    levels: Vec<(u16, LaneKey)>,
    side: Vec<(u16, LaneKey)>,
    /// How many messages in a row have been taken from the highest level.
    taken_from_highest: u8,
}

impl QueueLanes {
    /// The lane of a priority level or a [`SideLane`], which is created when it is first needed.
    /// It survives a restart if the queue has a `record`.
    #[inline(always)]
    pub fn get_or_create(
        &mut self,
        index: u16,
        record: Option<RecordId>,
        store: &mut Store,
    ) -> LaneKey {
        match self.get(index) {
            Some(lane) => lane,
            None => {
                let lane = store.create_lane(record.map(|record| Owner { record, index }));
                self.insert(index, lane);
                lane
            }
        }
    }

    #[inline]
    pub fn get(&self, index: u16) -> Option<LaneKey> {
        let lanes = if index < SideLane::WaitingForRoom as u16 { &self.levels } else { &self.side };
        lanes.iter().find(|&&(own, _)| own == index).map(|&(_, lane)| lane)
    }

    pub fn index_of(&self, lane: LaneKey) -> Option<u16> {
        self.levels.iter().chain(&self.side).find(|&&(_, own)| own == lane).map(|&(index, _)| index)
    }

    pub fn insert(&mut self, index: u16, lane: LaneKey) {
        if index >= SideLane::WaitingForRoom as u16 {
            return self.side.push((index, lane));
        }
        let at = self.levels.partition_point(|&(own, _)| own > index);
        self.levels.insert(at, (index, lane));
        self.taken_from_highest = 0;
    }

    /// The lanes of the priority levels, the highest first.
    pub fn iter(&self) -> impl Iterator<Item = LaneKey> {
        self.levels.iter().map(|&(_, lane)| lane)
    }

    #[inline]
    pub fn has_several_levels(&self) -> bool {
        self.levels.len() > 1
    }

    /// Side lanes included.
    pub fn all(&self) -> impl Iterator<Item = LaneKey> {
        self.levels.iter().chain(&self.side).map(|&(_, lane)| lane)
    }

    /// The side lane, if there are messages in it.
    #[inline]
    pub fn side(&self, which: SideLane, store: &Store) -> Option<LaneKey> {
        let &(_, lane) = self.side.iter().find(|&&(own, _)| own == which as u16)?;
        (store.counts(lane).ready > 0).then_some(lane)
    }

    #[inline]
    pub fn side_count(&self, which: SideLane, store: &Store) -> u64 {
        self.side(which, store).map_or(0, |lane| store.counts(lane).ready)
    }

    /// The lane from which the next message leaves.
    #[inline(always)]
    pub fn head(&self, kind: QueueKind, store: &Store) -> Option<LaneKey> {
        if let [(_, only)] = self.levels[..] {
            return Some(only);
        }
        let mut ready = self.iter().filter(|&lane| store.counts(lane).ready > 0);
        let highest = ready.next();
        // A quorum queue lets one normal message through for every two high ones.
        if kind == QueueKind::Quorum && self.taken_from_highest >= 2 {
            ready.next().or(highest)
        } else {
            highest
        }
    }

    #[inline]
    pub fn note_taken(&mut self, lane: LaneKey) {
        if let [(_, highest), _, ..] = self.levels[..] {
            self.taken_from_highest =
                if lane == highest { self.taken_from_highest.saturating_add(1) } else { 0 };
        }
    }

    pub fn counts(&self, store: &Store) -> Counts {
        self.iter().map(|lane| store.counts(lane)).sum()
    }
}
