//! The publisher's side of confirms.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

/// The publishes on one channel that the broker has not yet acked or nacked, each with whatever
/// the publisher wants to remember about it. Tags count from 1, as the broker's do.
pub struct Unconfirmed<T> {
    /// In the order of their tags.
    publishes: VecDeque<(u64, T)>,
    last_tag: u64,
}

impl<T> Default for Unconfirmed<T> {
    fn default() -> Self {
        Self { publishes: VecDeque::new(), last_tag: 0 }
    }
}

impl<T> Unconfirmed<T> {
    /// Records the next publish.
    pub fn push(&mut self, value: T) {
        self.last_tag += 1;
        self.publishes.push_back((self.last_tag, value));
    }

    /// Removes and returns the publishes that a confirm covers, with their tags. A tag that was
    /// never sent, or has been confirmed before, covers nothing by itself.
    pub fn confirm(&mut self, tag: u64, multiple: bool) -> impl Iterator<Item = (u64, T)> {
        self.confirm_range(if multiple { 1 } else { tag }..=tag)
    }

    /// The same for any run of tags, as some other protocols confirm them.
    pub fn confirm_range(&mut self, tags: RangeInclusive<u64>) -> impl Iterator<Item = (u64, T)> {
        let start = self.publishes.partition_point(|(tag, _)| tag < tags.start());
        let end = self.publishes.partition_point(|(tag, _)| tag <= tags.end());
        self.publishes.drain(start.min(end)..end)
    }

    /// For when the channel has closed: returns all, oldest first, and starts the tags again.
    pub fn reset(&mut self) -> VecDeque<(u64, T)> {
        std::mem::take(self).publishes
    }

    pub fn oldest(&self) -> Option<&(u64, T)> {
        self.publishes.front()
    }

    /// The tag of the latest publish, or zero if there has been none.
    pub fn last_tag(&self) -> u64 {
        self.last_tag
    }

    pub fn len(&self) -> usize {
        self.publishes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.publishes.is_empty()
    }
}
