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
    /// Dropped for lack of a route. Those that went back to their publishers are not included.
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

/// Further counts for monitoring, which are kept only for the whole broker.
#[derive(Default)]
pub struct Activity {
    /// Each message counts once for each queue that it was routed to.
    pub routed: u64,
    pub returned: u64,
    /// Each message counts once for each queue or exchange that left it out as a duplicate.
    pub duplicates: u64,
    pub confirms_requested: u64,
    pub confirmed: u64,
    /// The deliveries that need no ack: to consumers, and to clients that asked for one message.
    pub consumed_without_ack: u64,
    pub fetched_without_ack: u64,
    /// Requests for one message that found the queue empty.
    pub empty_fetches: u64,
    /// These include the declarations of a queue that exists already.
    pub queue_declarations: u64,
    pub body_sizes: Histogram,
}

impl Activity {
    pub const SIZE_BOUNDS: Bounds =
        [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];
}

/// In milliseconds: from a message's arrival to its first delivery, and from a delivery to its ack.
#[derive(Default)]
pub struct WaitTimes {
    pub to_delivery: Histogram,
    pub to_ack: Histogram,
}

impl WaitTimes {
    pub const BOUNDS: Bounds = [1, 10, 100, 1000, 10_000, 60_000, 600_000, 3_600_000];
}

/// The largest value that falls in each bucket of a histogram. One more bucket takes the rest.
pub type Bounds = [u64; 8];

#[derive(Default)]
pub struct Histogram {
    pub counts: [u64; 9],
    pub sum: u64,
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, bounds: &Bounds, value: u64, count: u64) {
        let bucket = bounds.iter().position(|&bound| value <= bound).unwrap_or(bounds.len());
        self.counts[bucket] += count;
        self.sum += value * count;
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
