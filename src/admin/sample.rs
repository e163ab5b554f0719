//! A copy of the trace in which every queue has the same share.
//!
//! A busy queue overwrites the trace's ring many times between two requests of the flow view, and
//! with it the few events of a quiet queue. This copy is taken before that happens. It leaves out
//! what a queue does beyond its share, and marks the place.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::broker::name::Name;
use crate::broker::trace::{Definition, Event, Hop, Trace, Transition};
use crate::time::Moment;

/// A queue's share of each stage in each period: enough for a burst of 200 messages.
const EVENTS_PER_PERIOD: usize = 400;
const PERIOD: Duration = Duration::from_secs(2);
const CAPACITY: usize = 16_384;

/// How far the copy may fall behind the trace. It is well below the size of the trace's ring.
const LARGEST_BACKLOG: u64 = 512;

#[derive(Clone)]
pub enum Entry {
    Event(Event),
    /// This event was left out, and so are the further ones of its queue and stage in this period.
    Gap(Event),
    /// Events of any queue may be missing here, because the trace overflowed within one turn.
    Overflow,
}

/// A busy queue takes in many messages before it delivers any. With one share for both, its
/// sample would hold only publishes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Arrival,
    Delivery,
    Other,
}

impl Stage {
    fn of(transition: &Transition) -> Self {
        match transition {
            Transition::Routed(_) | Transition::Queued { .. } => Self::Arrival,
            Transition::Delivered { .. } | Transition::PassedOver { .. } => Self::Delivery,
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
pub struct Sample {
    entries: VecDeque<Entry>,
    /// How many entries there have ever been.
    end: u64,
    /// The position in the trace of the next event to copy.
    copied: u64,
    period_ends: Moment,
    /// The events seen in this period, by virtual host, queue or exchange, and stage.
    counts: BTreeMap<(Option<Name>, Option<Name>, Stage), usize>,
    /// The latest message's way through the exchanges. It is kept if its arrival in a queue is.
    route: Vec<Event>,
}

impl Sample {
    pub fn needs_update(&self, trace: &Trace) -> bool {
        match trace.is_on() {
            true => trace.end() - self.copied > LARGEST_BACKLOG,
            false => !self.entries.is_empty(),
        }
    }

    pub fn update(&mut self, trace: &Trace, now: Moment) {
        if !trace.is_on() {
            *self = Self { end: self.end, copied: trace.end(), ..Self::default() };
            return;
        }
        if now >= self.period_ends {
            self.period_ends = now + PERIOD;
            self.counts.clear();
        }
        let (missed, events) = trace.since(self.copied);
        if missed > 0 {
            self.push(Entry::Overflow);
        }
        events.for_each(|event| self.consider(event));
        self.copied = trace.end();
    }

    fn consider(&mut self, event: &Event) {
        let owner = match &event.transition {
            // The flow view is about messages. It learns of the rest from its snapshots.
            Transition::Protocol { kind: "frame" | "closed", .. } | Transition::Defined(..) => {
                return;
            }
            Transition::Published { .. } => {
                self.route.clear();
                return self.route.push(event.clone());
            }
            Transition::Routed(Hop::ToExchange { .. } | Hop::ToAlternate { .. }) => {
                return self.route.push(event.clone());
            }
            Transition::Unroutable { exchange, .. }
            | Transition::Routed(Hop::Delayed { exchange, .. }) => Some(exchange),
            other => queue_of(other),
        };
        let share = (event.vhost.clone(), owner.cloned(), Stage::of(&event.transition));
        let count = self.counts.entry(share).or_default();
        *count += 1;
        let count = *count;
        if !matches!(event.transition, Transition::Routed(_) | Transition::Unroutable { .. }) {
            self.route.clear();
        }
        if count <= EVENTS_PER_PERIOD {
            for step in std::mem::take(&mut self.route) {
                self.push(Entry::Event(step));
            }
            self.push(Entry::Event(event.clone()));
        } else if count == EVENTS_PER_PERIOD + 1 && owner.is_some() {
            self.push(Entry::Gap(event.clone()));
        }
    }

    fn push(&mut self, entry: Entry) {
        if self.entries.len() == CAPACITY {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
        self.end += 1;
    }

    /// The position of the next entry to be added.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How many entries from `position` on are no longer kept, and the first that is.
    pub fn first_since(&self, position: u64) -> (u64, Option<&Entry>) {
        let oldest = self.end - self.entries.len() as u64;
        let index = position.saturating_sub(oldest) as usize;
        (oldest.saturating_sub(position), self.entries.get(index))
    }
}

pub fn queue_of(transition: &Transition) -> Option<&Name> {
    match transition {
        Transition::Routed(Hop::ToQueue { queue, .. })
        | Transition::Defined(Definition::Queue(queue), _)
        | Transition::Defined(Definition::Binding { kind: "queue", destination: queue, .. }, _)
        | Transition::Purged { queue, .. }
        | Transition::Queued { queue }
        | Transition::Refused { queue }
        | Transition::Delivered { queue, .. }
        | Transition::PassedOver { queue, .. }
        | Transition::Settled { queue, .. }
        | Transition::RetryScheduled { queue, .. }
        | Transition::RetryDue { queue, .. }
        | Transition::Duplicate { name: queue, is_queue: true }
        | Transition::Died { queue, .. }
        | Transition::Moved { queue, .. }
        | Transition::DeadLettered { queue, .. } => Some(queue),
        _ => None,
    }
}
