//! Counts of messages since the broker started, for the whole broker and for each queue.

use super::name::Resource;
use super::outcome::DropReason;

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub published: u64,
    /// To consumers and to clients that asked for one message, whether or not they must ack.
    pub delivered: u64,
    /// The part of `delivered` that went to clients that asked for one message.
    pub fetched: u64,
    pub redelivered: u64,
    pub acked: u64,
    pub unroutable: u64,
}

impl std::iter::Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(traffic: I) -> Self {
        traffic.fold(Self::default(), |sum, one| Self {
            published: sum.published + one.published,
            delivered: sum.delivered + one.delivered,
            fetched: sum.fetched + one.fetched,
            redelivered: sum.redelivered + one.redelivered,
            acked: sum.acked + one.acked,
            unroutable: sum.unroutable + one.unroutable,
        })
    }
}

impl Traffic {
    #[inline]
    pub fn count_delivery(&mut self, fetched: bool, redelivered: bool) {
        self.delivered += 1;
        self.fetched += u64::from(fetched);
        self.redelivered += u64::from(redelivered);
    }
}

/// Counts by reason. Most queues never drop anything, so only reasons that have occurred are kept.
#[derive(Default)]
pub struct ByReason(Vec<(DropReason, u64)>);

impl ByReason {
    pub fn get(&self, reason: DropReason) -> u64 {
        self.iter().find(|&(own, _)| own == reason).map_or(0, |(_, count)| count)
    }

    pub fn iter(&self) -> impl Iterator<Item = (DropReason, u64)> {
        self.0.iter().copied()
    }

    pub fn add(&mut self, reason: DropReason, count: u64) {
        match self.0.iter_mut().find(|(own, _)| *own == reason) {
            Some((_, sum)) => *sum += count,
            None => self.0.push((reason, count)),
        }
    }

    /// Counts messages that `place` has dropped, here and in `total`, and logs the first drop for
    /// each reason.
    pub fn count_drops(&mut self, total: &mut Self, place: Resource, why: DropReason, count: u64) {
        if count == 0 {
            return;
        }
        if self.get(why) == 0 {
            let why = why.name();
            log::warn!("{place} dropped {count} message(s): {why}. More are counted, not logged");
        }
        self.add(why, count);
        total.add(why, count);
    }
}
