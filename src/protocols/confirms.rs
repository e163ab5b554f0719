//! Publisher confirms: which of a sequence of publishes can be confirmed now.
//!
//! A confirm tells a publisher that the broker has taken responsibility for its message. Publishes
//! are numbered from 1, and the number is called a *tag*. A persistent one is confirmed only after
//! the disk has synced it. One confirm may stand for all earlier publishes too, so a range of tags
//! is *due*, or ready to be confirmed, only when nothing before it still waits for the disk.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::store::SyncPoint;

#[derive(Default)]
pub struct Confirms {
    last_tag: u64,
    /// To be confirmed together at the end of this turn.
    due: Option<RangeInclusive<u64>>,
    /// Tags that wait for the disk, each range with the point to which the store must have synced.
    /// They all come after those in `due`.
    waiting: VecDeque<(RangeInclusive<u64>, SyncPoint)>,
}

impl Confirms {
    /// Numbers a publish that the caller answers itself, such as one that was refused.
    pub fn next_tag(&mut self) -> u64 {
        self.last_tag += 1;
        self.last_tag
    }

    /// Adds a publish that needs no sync. Returns its tag if it must be confirmed on its own,
    /// because earlier ones are still waiting.
    #[inline]
    pub fn accept(&mut self) -> Option<u64> {
        let tag = self.next_tag();
        if self.is_waiting() {
            return Some(tag);
        }
        self.make_due(tag..=tag);
        None
    }

    /// Adds a publish that is safe once `point` is synced.
    #[inline]
    pub fn accept_once_synced(&mut self, point: SyncPoint) {
        let tag = self.next_tag();
        match self.waiting.back_mut() {
            Some((tags, own)) if *own == point && tags.end() + 1 == tag => {
                *tags = *tags.start()..=tag
            }
            _ => self.waiting.push_back((tag..=tag, point)),
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// How many publishes wait for the disk.
    pub fn unconfirmed(&self) -> u64 {
        self.waiting.iter().map(|(tags, _)| tags.end() - tags.start() + 1).sum()
    }

    /// Returns the publishes that can now be confirmed, given how far the store has synced.
    pub fn take_due(&mut self, synced: SyncPoint) -> Option<RangeInclusive<u64>> {
        while let Some((tags, _)) = self.waiting.front().filter(|(_, point)| *point <= synced) {
            self.make_due(tags.clone());
            self.waiting.pop_front();
        }
        self.due.take()
    }

    #[inline]
    fn make_due(&mut self, tags: RangeInclusive<u64>) {
        self.due = Some(*self.due.as_ref().unwrap_or(&tags).start()..=*tags.end());
    }
}
