//! The deliveries that a channel has yet to answer, in the order of their tags.
//!
//! They are kept in runs of up to 64 with a bit each, so a consumer that never acks costs a few
//! bytes a message, and acks in any order split nothing.

use std::collections::VecDeque;

use super::Consumer;
use crate::arena::Key;
use crate::broker::queue::Queue;
use crate::exception;
use crate::protocols::amqp::codec::Exception;
use crate::store::{LaneKey, Ticket};
use crate::time::Moment;

/// With this many runs a channel gets no more deliveries until it answers some.
const MAX_RUNS: usize = 1 << 18;

/// How a delivery ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acked,
    /// Rejected for good.
    Rejected,
    Requeued(Requeue),
}

/// Why a message goes back to its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    Asked,
    ChannelClosed,
    ConnectionClosed,
}

/// What the deliveries of a run have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Source {
    pub queue: Key<Queue>,
    pub lane: LaneKey,
    /// `None` for `basic.get`.
    pub consumer: Option<Key<Consumer>>,
    /// When the channel is closed for not having answered them.
    pub deadline: Option<Moment>,
}

/// Deliveries with consecutive tags, and sequences a fixed stride apart, as round robin makes them.
#[derive(Clone)]
pub struct Run {
    pub source: Source,
    pub first_tag: u64,
    first_sequence: u64,
    stride: u64,
    weights: Vec<u32>,
    /// A bit for each delivery that is not answered.
    pub outstanding: u64,
    /// Those of them that the open transaction will answer.
    pub promised: u64,
}

impl Run {
    /// The tickets of the deliveries that have a bit in `mask`.
    #[inline]
    pub fn tickets(&self, mut mask: u64) -> impl Iterator<Item = Ticket> {
        std::iter::from_fn(move || {
            let index = (mask != 0).then_some(mask.trailing_zeros() as usize)?;
            mask &= mask - 1;
            Some(Ticket { sequence: self.sequence_at(index), weight: self.weights[index] })
        })
    }

    /// The deliveries of `mask`, which have just been answered, as a run of their own.
    pub fn part(&mut self, mask: u64) -> Self {
        let weights = match self.outstanding {
            0 => std::mem::take(&mut self.weights),
            _ => self.weights.clone(),
        };
        Self { outstanding: mask, weights, ..*self }
    }

    fn sequence_at(&self, index: usize) -> u64 {
        self.first_sequence.wrapping_add(self.stride.wrapping_mul(index as u64))
    }

    #[inline]
    fn try_extend(&mut self, tag: u64, source: Source, ticket: Ticket) -> bool {
        let index = self.weights.len();
        if index == 1 {
            self.stride = ticket.sequence.wrapping_sub(self.first_sequence);
        }
        let fits = index < 64
            && (tag, ticket.sequence) == (self.first_tag + index as u64, self.sequence_at(index))
            && source == self.source;
        if fits {
            self.weights.push(ticket.weight);
            self.outstanding |= 1 << index;
        }
        fits
    }

    /// Those that a client may still ack or reject.
    fn open(&self) -> u64 {
        self.outstanding & !self.promised
    }
}

#[derive(Default)]
pub struct Unacked {
    /// The first and the last are never wholly answered.
    runs: VecDeque<Run>,
    /// How many in between are.
    answered_runs: usize,
}

impl Unacked {
    pub fn count(&self) -> u64 {
        self.runs.iter().map(|run| u64::from(run.outstanding.count_ones())).sum()
    }

    pub fn is_full(&self) -> bool {
        self.runs.len() - self.answered_runs >= MAX_RUNS
    }

    pub fn earliest_deadline(&self) -> Option<Moment> {
        let unanswered = self.runs.iter().filter(|run| run.outstanding != 0);
        unanswered.filter_map(|run| run.source.deadline).min()
    }

    #[inline]
    pub fn push(&mut self, tag: u64, source: Source, ticket: Ticket) {
        if !self.runs.back_mut().is_some_and(|run| run.try_extend(tag, source, ticket)) {
            let mut weights = Vec::with_capacity(6); // The smallest allocation has room for these.
            weights.push(ticket.weight);
            self.runs.push_back(Run {
                source,
                first_tag: tag,
                first_sequence: ticket.sequence,
                stride: 0,
                weights,
                outstanding: 1,
                promised: 0,
            });
        }
    }

    /// Visits the deliveries that an ack names, a run and a mask at a time. With `multiple` those
    /// are all up to `tag`, or all there are if it is zero.
    #[inline]
    pub fn claim(
        &mut self,
        tag: u64,
        multiple: bool,
        mut visit: impl FnMut(&mut Run, u64),
    ) -> Result<(), Exception> {
        if multiple && tag == 0 {
            self.claim_all(visit);
            return Ok(());
        }
        let found = self.locate(tag).filter(|&(at, bit)| self.runs[at].open() & bit != 0);
        let (at, bit) =
            found.ok_or_else(|| exception!(PreconditionFailed, "unknown delivery tag {tag}"))?;
        if multiple {
            (0..at).for_each(|earlier| self.visit(earlier, u64::MAX, &mut visit));
        }
        self.visit(at, if multiple { bit | (bit - 1) } else { bit }, &mut visit);
        self.drop_answered_runs();
        Ok(())
    }

    pub fn claim_all(&mut self, mut visit: impl FnMut(&mut Run, u64)) {
        (0..self.runs.len()).for_each(|at| self.visit(at, u64::MAX, &mut visit));
        self.drop_answered_runs();
    }

    /// Visits deliveries that were promised, in the run that starts at `first_tag`.
    pub fn claim_promised(
        &mut self,
        first_tag: u64,
        mask: u64,
        mut visit: impl FnMut(&mut Run, u64),
    ) {
        if let Some((at, _)) = self.locate(first_tag) {
            self.runs[at].promised &= !mask;
            self.visit(at, mask, &mut visit);
            self.drop_answered_runs();
        }
    }

    pub fn break_promises(&mut self) {
        self.runs.iter_mut().for_each(|run| run.promised = 0);
    }

    /// The run and the bit that `tag` would have.
    #[inline]
    fn locate(&self, tag: u64) -> Option<(usize, u64)> {
        let is_in_first = self.runs.get(1).is_none_or(|second| tag < second.first_tag);
        let at =
            if is_in_first { 0 } else { self.runs.partition_point(|run| run.first_tag <= tag) - 1 };
        let index = tag.checked_sub(self.runs.get(at)?.first_tag)?;
        (index < 64).then(|| (at, 1 << index))
    }

    #[inline]
    fn visit(&mut self, at: usize, mask: u64, visit: &mut impl FnMut(&mut Run, u64)) {
        let run = &mut self.runs[at];
        if run.open() & mask != 0 {
            visit(run, run.open() & mask);
            self.answered_runs += usize::from(run.outstanding == 0);
        }
    }

    #[inline]
    fn drop_answered_runs(&mut self) {
        while self.answered_runs > 0 {
            if self.runs.front().is_some_and(|run| run.outstanding == 0) {
                self.runs.pop_front();
            } else if self.runs.back().is_some_and(|run| run.outstanding == 0) {
                self.runs.pop_back();
            } else {
                break;
            }
            self.answered_runs -= 1;
        }
        if self.answered_runs * 2 > self.runs.len() {
            self.runs.retain(|run| run.outstanding != 0);
            self.answered_runs = 0;
        }
        if self.runs.is_empty() && self.runs.capacity() > 64 {
            self.runs = VecDeque::new();
        }
    }
}
