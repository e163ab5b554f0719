//! The deliveries that a session's client has yet to settle, in the order of their ids.
//!
//! They are kept in runs of up to 64 with one bit each. So a consumer that never acks costs a few
//! bytes a message, and acks can come in any order without splitting anything.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::broker::context::Context;
use crate::broker::definitions::QueueKind;
use crate::broker::keys::{ConsumerKey, QueueKey};
use crate::broker::outcome::Outcome;
use crate::broker::queue::{Queue, StoredMessage, Tickets};
use crate::time::Moment;

/// With this many runs a session gets no more deliveries until it settles some.
const MAX_RUNS: usize = 1 << 18;

/// Which of a session's unacked deliveries are meant.
#[derive(Clone)]
pub enum Deliveries {
    /// Those of these ids that are unacked.
    Ids(RangeInclusive<u64>),
    /// Those of one consumer, up to and including this id.
    OfConsumer(ConsumerKey, u64),
}

impl Deliveries {
    pub const ALL: Self = Self::Ids(0..=u64::MAX);

    pub fn one(id: u64) -> Self {
        Self::Ids(id..=id)
    }

    #[inline]
    pub fn is_one(&self) -> bool {
        matches!(self, Self::Ids(ids) if ids.start() == ids.end())
    }

    /// The first and the last id that can be meant.
    #[inline]
    fn bounds(&self) -> (u64, u64) {
        match self {
            Self::Ids(ids) => (*ids.start(), *ids.end()),
            Self::OfConsumer(_, last) => (0, *last),
        }
    }
}

/// What the deliveries of a run have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub queue: QueueKey,
    /// `None` if the client asked for the messages one by one.
    pub consumer: Option<ConsumerKey>,
    /// When the session is closed for not having settled them.
    pub deadline: Option<Moment>,
}

impl Origin {
    /// Has their `queue` act on the deliveries of `tickets` that have a bit in `mask`.
    #[inline(always)]
    pub fn settle(
        self,
        queue: &mut Queue,
        tickets: &Tickets,
        mask: u64,
        outcome: Outcome,
        context: &mut Context,
    ) {
        if queue.settings.kind == QueueKind::Stream {
            return queue.settle_in_stream(self.consumer, tickets, mask, outcome, context);
        }
        queue.settle_all(tickets, mask, outcome, context);
        if outcome != Outcome::Acked {
            queue.wake(self.queue, &mut context.work);
        }
    }
}

/// Deliveries with consecutive ids.
pub struct Run {
    pub origin: Origin,
    pub tickets: Tickets,
    pub first_id: u64,
    /// A bit for each delivery that is not settled.
    unsettled: u64,
    /// A bit for each of those that the open transaction will settle.
    staged: u64,
    /// When the first and the last were delivered: the low bits of the broker time.
    first_time: u32,
    last_time: u32,
}

impl Run {
    /// How many milliseconds ago the deliveries in `mask` were made, on average. It is an estimate,
    /// which takes the run's deliveries to be evenly spread, so that each needs no time of its own.
    #[inline]
    pub fn age_of(&self, mask: u64, now: u64) -> u64 {
        let age_of_first = u64::from((now as u32).wrapping_sub(self.first_time));
        let span = u64::from(self.last_time.wrapping_sub(self.first_time));
        if span == 0 {
            return age_of_first;
        }
        let first_plus_last = u64::from(mask.trailing_zeros() + mask.ilog2());
        age_of_first
            .saturating_sub(span * first_plus_last / (2 * (self.tickets.count() as u64 - 1)))
    }

    /// The deliveries among `which` that the client can still settle.
    #[inline]
    fn mask_of(&self, which: &Deliveries) -> u64 {
        if let Deliveries::OfConsumer(key, _) = which
            && self.origin.consumer != Some(*key)
        {
            return 0;
        }
        let before =
            |id: u64| !u64::MAX.unbounded_shl(id.saturating_sub(self.first_id).min(64) as u32);
        let (first, last) = which.bounds();
        before(last.saturating_add(1)) & !before(first) & self.unsettled & !self.staged
    }
}

#[derive(Default)]
pub struct Unacked {
    /// The first and the last always have an unsettled delivery.
    runs: VecDeque<Run>,
    /// How many runs in between have none.
    empty_runs: usize,
    count: u64,
}

impl Unacked {
    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub fn is_full(&self, memory_limit: usize) -> bool {
        let runs = self.runs.len() - self.empty_runs;
        runs >= MAX_RUNS || runs * 2 * size_of::<Run>() + self.count as usize * 4 >= memory_limit
    }

    /// Roughly how much memory it takes.
    #[inline]
    pub fn memory(&self) -> usize {
        self.runs.capacity() * size_of::<Run>() + self.runs.len() * 32 + self.count as usize * 4
    }

    pub fn earliest_deadline(&self) -> Option<Moment> {
        self.runs
            .iter()
            .filter(|run| run.unsettled != 0)
            .filter_map(|run| run.origin.deadline)
            .min()
    }

    /// How many consecutive deliveries of one run, from `id` on, the client can still settle.
    #[inline]
    pub fn count_from(&self, id: u64) -> u64 {
        let Some(run) = self.runs.get(self.position_of(id)) else { return 0 };
        let open = run.unsettled & !run.staged;
        match id.checked_sub(run.first_id) {
            Some(index @ ..64) => (open >> index).trailing_ones().into(),
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, id: u64, origin: Origin, message: StoredMessage, now: u64) {
        self.count += 1;
        if let Some(run) = self.runs.back_mut()
            && (run.origin, run.first_id + run.tickets.count() as u64) == (origin, id)
            && run.tickets.try_push(message.lane, message.ticket)
        {
            run.unsettled |= 1 << (id - run.first_id);
            run.last_time = now as u32;
            return;
        }
        let tickets = Tickets::new(message.lane, message.ticket);
        self.runs.push_back(Run {
            origin,
            tickets,
            first_id: id,
            unsettled: 1,
            staged: 0,
            first_time: now as u32,
            last_time: now as u32,
        });
    }

    /// Removes deliveries, and reports them to `removed` a run and a bit mask at a time.
    #[inline]
    pub fn remove(&mut self, which: &Deliveries, mut removed: impl FnMut(&Run, u64)) {
        let (mut count, mut empty_runs) = (0, 0);
        self.for_each_run(which, |run, mask| {
            run.unsettled &= !mask;
            count += u64::from(mask.count_ones());
            empty_runs += usize::from(run.unsettled == 0);
            removed(run, mask);
        });
        self.count -= count;
        self.empty_runs += empty_runs;
        self.drop_empty_runs();
    }

    /// Reserves deliveries for the open transaction, and reports them like `remove`.
    pub fn stage(&mut self, which: &Deliveries, mut staged: impl FnMut(&Run, u64)) {
        self.for_each_run(which, |run, mask| {
            run.staged |= mask;
            staged(run, mask);
        });
    }

    /// Removes deliveries that were staged from the run that starts at `first_id`.
    pub fn remove_staged(&mut self, first_id: u64, mask: u64) -> (Origin, Tickets) {
        let position = self.position_of(first_id);
        let run = &mut self.runs[position];
        (run.staged, run.unsettled) = (run.staged & !mask, run.unsettled & !mask);
        let removed = (run.origin, run.tickets.clone());
        self.count -= u64::from(mask.count_ones());
        self.empty_runs += usize::from(run.unsettled == 0);
        self.drop_empty_runs();
        removed
    }

    pub fn unstage_all(&mut self) {
        self.runs.iter_mut().for_each(|run| run.staged = 0);
    }

    #[inline]
    fn for_each_run(&mut self, which: &Deliveries, mut visit: impl FnMut(&mut Run, u64)) {
        let (first, last) = which.bounds();
        let mut position = self.position_of(first);
        while let Some(run) = self.runs.get_mut(position).filter(|run| run.first_id <= last) {
            let mask = run.mask_of(which);
            if mask != 0 {
                visit(run, mask);
            }
            position += 1;
        }
    }

    /// The run that has `id`, if any has. Clients mostly settle their oldest deliveries first.
    #[inline]
    fn position_of(&self, id: u64) -> usize {
        let is_in_first = self.runs.get(1).is_none_or(|second| id < second.first_id);
        if is_in_first { 0 } else { self.runs.partition_point(|run| run.first_id <= id) - 1 }
    }

    #[inline]
    fn drop_empty_runs(&mut self) {
        while self.empty_runs > 0 {
            if self.runs.front().is_some_and(|run| run.unsettled == 0) {
                self.runs.pop_front();
            } else if self.runs.back().is_some_and(|run| run.unsettled == 0) {
                self.runs.pop_back();
            } else {
                break;
            }
            self.empty_runs -= 1;
        }
        if self.empty_runs * 2 > self.runs.len() {
            self.runs.retain(|run| run.unsettled != 0);
            self.empty_runs = 0;
        }
        if self.runs.capacity() > 64 + 4 * self.runs.len() {
            self.runs.shrink_to(2 * self.runs.len());
        }
    }
}
