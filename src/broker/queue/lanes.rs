//! A queue's lanes in the store: one for each priority level that it has seen.

use super::QueueKind;
use crate::store::{Counts, LaneKey, Owner, RecordId, Store};

#[derive(Default)]
pub struct Lanes {
    /// The highest level comes first.
    levels: Vec<(u8, LaneKey)>,
    /// How many messages in a row have left by the highest lane.
    streak: u8,
}

impl Lanes {
    /// The lane for `level`, made now if need be. It outlives a restart if `record` does.
    #[inline(always)]
    pub fn at(&mut self, level: u8, record: Option<RecordId>, store: &mut Store) -> LaneKey {
        match self.levels.iter().find(|&&(own, _)| own == level) {
            Some(&(_, lane)) => lane,
            None => {
                let lane = store.create_lane(record.map(|record| Owner { record, index: level }));
                self.adopt(level, lane);
                lane
            }
        }
    }

    pub fn adopt(&mut self, level: u8, lane: LaneKey) {
        let at = self.levels.partition_point(|&(own, _)| own > level);
        self.levels.insert(at, (level, lane));
        self.streak = 0; // It may have been that of a lane which is no longer the highest.
    }

    /// From the highest level down.
    pub fn iter(&self) -> impl Iterator<Item = LaneKey> {
        self.levels.iter().map(|&(_, lane)| lane)
    }

    /// The lane that holds the head of the queue, if any can.
    #[inline(always)]
    pub fn head(&self, kind: QueueKind, store: &Store) -> Option<LaneKey> {
        if let [(_, only)] = self.levels[..] {
            return Some(only);
        }
        let mut ready = self.iter().filter(|&lane| store.counts(lane).ready > 0);
        let highest = ready.next();
        // A quorum queue lets one normal message through for every two high ones.
        if kind == QueueKind::Quorum && self.streak >= 2 {
            ready.next().or(highest)
        } else {
            highest
        }
    }

    #[inline(always)]
    pub fn note_taken(&mut self, lane: LaneKey) {
        let was_highest = self.iter().next() == Some(lane);
        self.streak = if was_highest { self.streak.saturating_add(1) } else { 0 };
    }

    pub fn counts(&self, store: &Store) -> Counts {
        self.iter().map(|lane| store.counts(lane)).sum()
    }
}
