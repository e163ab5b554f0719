//! The broker's decisions as typed events, kept in a ring buffer for whoever listens.
//!
//! With no listener an event costs one test of a flag. The ring never waits for a reader: one that
//! falls behind is told how many events it missed.

use std::collections::VecDeque;

use super::keys::SessionKey;
use super::name::Name;
use super::outcome::{Blocked, DropReason, Outcome};
use crate::message::TableBuf;
use crate::time::{Moment, Time};

/// Room for a turn at full load, so that a reader that looks after every turn misses nothing.
const RING_SIZE: usize = 32_768;

#[derive(Clone, Debug)]
pub struct Event {
    /// Milliseconds since 1970.
    pub wall: u64,
    /// `None` for what concerns the whole broker.
    pub vhost: Option<Name>,
    pub transition: Transition,
}

/// `sequence` is a message's number in its queue (in a priority queue, within its priority).
#[derive(Clone, Debug)]
pub enum Transition {
    Published {
        exchange: Name,
        routing_key: Name,
        size: usize,
    },
    Routed(Hop),
    Unroutable {
        exchange: Name,
        routing_key: Name,
    },
    Queued {
        queue: Name,
    },
    /// The queue is full and rejects publishes.
    Refused {
        queue: Name,
    },
    /// The queue or exchange of this name knows the message's deduplication key.
    Duplicate {
        name: Name,
        is_queue: bool,
    },
    /// With no consumer, the client asked for this one message.
    Delivered {
        queue: Name,
        sequence: u64,
        session: SessionKey,
        consumer: Option<Name>,
        redelivered: bool,
        needs_ack: bool,
    },
    PassedOver {
        queue: Name,
        consumer: Name,
        reason: Blocked,
    },
    Settled {
        queue: Name,
        sequence: u64,
        outcome: Outcome,
    },
    /// The requeued message waits this long before it is ready again.
    RetryScheduled {
        queue: Name,
        sequence: u64,
        milliseconds: u64,
    },
    RetryDue {
        queue: Name,
        sequence: u64,
    },
    Died {
        queue: Name,
        sequence: u64,
        reason: DropReason,
    },
    DeadLettered {
        queue: Name,
        sequence: u64,
        exchange: Name,
    },
    /// An operator has moved or replayed it.
    Moved {
        queue: Name,
        sequence: u64,
        destination: Name,
    },
    Synced,
    Defined(Definition, Change),
    Purged {
        queue: Name,
        count: u64,
    },
    /// Something that a protocol reports in its own words, such as a confirm.
    Protocol {
        kind: &'static str,
        text: String,
        fields: TableBuf,
    },
}

#[derive(Clone, Debug)]
pub enum Definition {
    Queue(Name),
    Exchange(Name),
    /// `kind` says whether the destination is a `queue` or an `exchange`.
    Binding {
        exchange: Name,
        binding_key: Name,
        kind: &'static str,
        destination: Name,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Added,
    Removed,
}

/// One step of a message from an exchange towards its queues.
#[derive(Clone, Debug)]
pub enum Hop {
    ToQueue {
        exchange: Name,
        binding_key: Name,
        queue: Name,
    },
    ToExchange {
        exchange: Name,
        binding_key: Name,
        destination: Name,
    },
    /// No binding matched.
    ToAlternate {
        exchange: Name,
        alternate: Name,
    },
    Delayed {
        exchange: Name,
        milliseconds: u64,
    },
}

#[derive(Default)]
pub struct Trace {
    ring: VecDeque<Event>,
    /// How many events there have ever been.
    end: u64,
    now: Time,
    listened_until: Moment,
    wire_until: Moment,
    is_on: bool,
    shows_wire: bool,
}

impl Trace {
    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        self.is_on = now.moment < self.listened_until;
        self.shows_wire = now.moment < self.wire_until;
        if !self.is_on {
            self.ring = VecDeque::new();
        }
    }

    /// Records events until `moment`. A listener that goes away need not say so.
    pub fn listen_until(&mut self, moment: Moment) {
        self.listened_until = self.listened_until.max(moment);
        self.set_time(self.now);
    }

    /// The same, and the protocols also report all that they receive and send.
    pub fn listen_to_wire_until(&mut self, moment: Moment) {
        self.wire_until = self.wire_until.max(moment);
        self.listen_until(moment);
    }

    #[inline]
    pub fn shows_wire(&self) -> bool {
        self.shows_wire
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    #[inline(always)]
    pub fn emit<'a>(
        &mut self,
        vhost: impl Into<Option<&'a Name>>,
        transition: impl FnOnce() -> Transition,
    ) {
        if self.is_on {
            self.record(vhost.into(), transition());
        }
    }

    #[cold]
    fn record(&mut self, vhost: Option<&Name>, transition: Transition) {
        if self.ring.len() == RING_SIZE {
            self.ring.pop_front();
        }
        self.ring.push_back(Event { wall: self.now.wall, vhost: vhost.cloned(), transition });
        self.end += 1;
    }

    /// The position of the next event to happen.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How many events from `position` on have been dropped, and the rest.
    pub fn since(&self, position: u64) -> (u64, impl Iterator<Item = &Event>) {
        let wanted = self.end.saturating_sub(position);
        let kept = wanted.min(self.ring.len() as u64);
        (wanted - kept, self.ring.range(self.ring.len() - kept as usize..))
    }
}
