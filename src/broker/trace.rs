//! The broker's decisions as typed events, kept in a ring for whoever listens.
//!
//! With no listener an event costs one test of a flag. The ring never waits for a reader: one that
//! falls behind is told how many events it missed.

use std::collections::VecDeque;
use std::fmt;

use super::clients::{Channel, Crowded, Outcome, Requeue};
use super::name::Name;
use super::queue::DeathReason;
use crate::arena::Key;
use crate::protocols::amqp::codec::{MethodId, frame};
use crate::time::{Moment, Time};

const RING_SIZE: usize = 8192;

#[derive(Clone, Debug)]
pub struct Event {
    /// Milliseconds since 1970.
    pub wall: u64,
    /// `None` for what concerns the whole broker.
    pub vhost: Option<Name>,
    pub transition: Transition,
}

/// `sequence` is a message's number in its queue (in a priority queue, within its priority).
/// `connection` is the connection's serial number.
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
    /// With no consumer, it went by `basic.get`.
    Delivered {
        queue: Name,
        sequence: u64,
        channel: Key<Channel>,
        consumer: Option<Name>,
        redelivered: bool,
    },
    PassedOver {
        queue: Name,
        consumer: Name,
        reason: Crowded,
    },
    Settled {
        queue: Name,
        sequence: u64,
        outcome: Outcome,
    },
    Died {
        queue: Name,
        sequence: u64,
        reason: DeathReason,
    },
    DeadLettered {
        queue: Name,
        sequence: u64,
        exchange: Name,
    },
    Synced,
    /// The publishes from `first` to `last`, as the channel numbers them.
    Confirmed {
        connection: u64,
        channel: u16,
        first: u64,
        last: u64,
    },
    /// Only while someone asks for frames. It holds none of the frame's fields, so no secret.
    Frame {
        connection: u64,
        channel: u16,
        direction: Direction,
        kind: u8,
        /// Of a method frame.
        method: MethodId,
        size: usize,
    },
}

/// As the broker sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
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
    frames_until: Moment,
    is_on: bool,
    shows_frames: bool,
}

impl Trace {
    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        self.is_on = now.moment < self.listened_until;
        self.shows_frames = now.moment < self.frames_until;
        if !self.is_on {
            self.ring = VecDeque::new();
        }
    }

    /// Records events until `moment`. A listener that goes away need not say so.
    pub fn listen_until(&mut self, moment: Moment) {
        self.listened_until = self.listened_until.max(moment);
        self.set_time(self.now);
    }

    /// The same, with an event for every frame as well.
    pub fn listen_to_frames_until(&mut self, moment: Moment) {
        self.frames_until = self.frames_until.max(moment);
        self.listen_until(moment);
    }

    #[inline]
    pub fn shows_frames(&self) -> bool {
        self.shows_frames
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

/// One plain line. Names are quoted and escaped, so that none can pass for anything else.
impl fmt::Display for Transition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Published { exchange, routing_key, size } => {
                write!(
                    out,
                    "published {size} bytes to exchange {exchange:?} with key {routing_key:?}"
                )
            }
            Self::Routed(hop) => hop.fmt(out),
            Self::Unroutable { exchange, routing_key } => {
                write!(
                    out,
                    "unroutable: exchange {exchange:?} has no queue for key {routing_key:?}"
                )
            }
            Self::Queued { queue } => write!(out, "queued in {queue:?}"),
            Self::Refused { queue } => write!(out, "refused by {queue:?}, which is full"),
            Self::Delivered { queue, sequence, consumer, redelivered, .. } => {
                let verb = if *redelivered { "redelivered" } else { "delivered" };
                match consumer {
                    Some(consumer) => {
                        write!(out, "{verb} {queue:?} #{sequence} to consumer {consumer:?}")
                    }
                    None => write!(out, "{verb} {queue:?} #{sequence} by basic.get"),
                }
            }
            Self::PassedOver { queue, consumer, reason } => {
                let why = match reason {
                    Crowded::Prefetch => "its prefetch is full",
                    Crowded::ChannelPrefetch => "its channel's prefetch is full",
                    Crowded::Output => "its earlier frames have not gone out yet",
                };
                write!(out, "passed over consumer {consumer:?} of {queue:?}: {why}")
            }
            Self::Settled { queue, sequence, outcome } => {
                let (verb, why) = match outcome {
                    Outcome::Acked => ("acked", ""),
                    Outcome::Rejected => ("rejected", ""),
                    Outcome::Requeued(Requeue::Asked) => ("requeued", ": the client asked"),
                    Outcome::Requeued(Requeue::ChannelClosed) => {
                        ("requeued", ": its channel closed")
                    }
                    Outcome::Requeued(Requeue::ConnectionClosed) => {
                        ("requeued", ": its connection ended")
                    }
                };
                write!(out, "{verb} {queue:?} #{sequence}{why}")
            }
            Self::Died { queue, sequence, reason } => {
                write!(out, "dropped {queue:?} #{sequence}: {}", reason.name())
            }
            Self::DeadLettered { queue, sequence, exchange } => {
                write!(out, "dead-lettered {queue:?} #{sequence} to exchange {exchange:?}")
            }
            Self::Synced => write!(out, "synced the journal"),
            Self::Confirmed { connection, channel, first, last } => {
                write!(out, "confirmed publish {first}")?;
                if first != last {
                    write!(out, " to {last}")?;
                }
                write!(out, " on connection {connection}, channel {channel}")
            }
            Self::Frame { connection, channel, direction, kind, method, size } => {
                out.write_str(if *direction == Direction::In { "received " } else { "sent " })?;
                match *kind {
                    frame::METHOD => write_method_name(*method, out)?,
                    frame::HEADER => out.write_str("a content header")?,
                    frame::BODY => write!(out, "{size} bytes of body")?,
                    frame::HEARTBEAT => out.write_str("a heartbeat")?,
                    _ => write!(out, "a frame of unknown type {kind}")?,
                }
                write!(out, " on connection {connection}, channel {channel}")
            }
        }
    }
}

/// As the specification spells it: `queue.declare-ok`.
fn write_method_name(method: MethodId, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut separators = ["", "."].into_iter();
    method.name().chars().try_for_each(|letter| {
        let separator = if letter.is_uppercase() { separators.next().unwrap_or("-") } else { "" };
        write!(out, "{separator}{}", letter.to_ascii_lowercase())
    })
}

impl fmt::Display for Hop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ToQueue { exchange, binding_key, queue } => {
                write!(
                    out,
                    "matched binding {binding_key:?} from exchange {exchange:?} to queue {queue:?}"
                )
            }
            Self::ToExchange { exchange, binding_key, destination } => {
                write!(
                    out,
                    "matched binding {binding_key:?} from exchange {exchange:?} to exchange {destination:?}"
                )
            }
            Self::ToAlternate { exchange, alternate } => {
                write!(out, "passed from exchange {exchange:?} to its alternate {alternate:?}")
            }
            Self::Delayed { exchange, milliseconds } => {
                write!(out, "delayed in exchange {exchange:?} for {milliseconds} ms")
            }
        }
    }
}
