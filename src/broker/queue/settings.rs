//! How a queue behaves, worked out from its arguments and its policies.

use std::time::Duration;

use super::backoff::Backoff;
use super::deduplication::Deduplication;
use super::stream::Retention;
use crate::broker::definitions::{AppliedPolicy, QueueKind, arguments};
use crate::broker::name::Name;
use crate::message::{Table, Value};
use crate::store::Entry;
use crate::text::parse_interval;

/// RabbitMQ's default for quorum queues. Here it applies only if there is a dead-letter exchange.
const QUORUM_DELIVERY_LIMIT: u64 = 20;

/// What a queue does with a publish that would take it past its length limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    /// Rejects it, and dead-letters it too.
    RejectPublishDlx,
}

#[derive(Clone, Debug)]
pub struct DeadLetterRoute {
    pub exchange: Name,
    pub routing_key: Option<Name>,
    /// Keep a message that no queue takes, and try again later.
    pub at_least_once: bool,
}

#[derive(Clone, Debug, Default)]
pub struct QueueSettings {
    pub kind: QueueKind,
    /// In milliseconds.
    pub message_ttl: Option<u64>,
    /// How long the queue lasts unused.
    pub expires: Option<Duration>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter: Option<DeadLetterRoute>,
    pub max_priority: u8,
    pub single_active_consumer: bool,
    /// Whether a redelivery carries `x-delivery-count`.
    pub counts_deliveries: bool,
    pub delivery_limit: Option<u64>,
    pub deduplication: Option<Box<Deduplication>>,
    pub backoff: Option<Box<Backoff>>,
    /// Whether a message that keeps coming back waits longer each time. It is set for a quorum queue
    /// with no `x-delivery-limit` and no dead-letter exchange, where the default limit would lose it.
    pub slows_repeated_requeues: bool,
    pub consumer_timeout: Option<Duration>,
    /// Only a stream has any.
    pub retention: Option<Box<Retention>>,
}

impl QueueSettings {
    /// `own` holds the queue's arguments. Both tables have been checked.
    pub fn new(own: Table, applied: &AppliedPolicy) -> Self {
        let policy = applied.definition.as_table();
        let value = |name| arguments::effective(name, own, policy);
        let text = |name| value(name).and_then(Value::as_str);
        let count = |name| value(name)?.as_integer().and_then(|it| u64::try_from(it).ok());

        let kind = text("x-queue-type").and_then(QueueKind::from_name).unwrap_or_default();
        let consumer_timeout = count("x-consumer-timeout").map(Duration::from_millis);
        let deduplication = Deduplication::if_enabled(value);
        if kind == QueueKind::Stream {
            let ages = [own.text("x-max-age"), policy.text("max-age")];
            let retention = Retention {
                max_age: ages.into_iter().flatten().filter_map(parse_interval).min(),
                max_bytes: count("x-max-length-bytes"),
                segment_size: count("x-stream-max-segment-size-bytes"),
            };
            let retention = Some(Box::new(retention));
            return Self { kind, retention, consumer_timeout, deduplication, ..Self::default() };
        }
        let is_quorum = kind == QueueKind::Quorum;
        let overriding = policy.text("overflow").filter(|_| applied.overrides_overflow);
        let overflow = match overriding.or(text("x-overflow")) {
            Some("reject-publish") => Overflow::RejectPublish,
            Some("reject-publish-dlx") => Overflow::RejectPublishDlx,
            _ => Overflow::DropHead,
        };
        let dead_letter = text("x-dead-letter-exchange").map(|exchange| DeadLetterRoute {
            exchange: exchange.into(),
            routing_key: text("x-dead-letter-routing-key").map(Name::from),
            at_least_once: is_quorum
                && overflow == Overflow::RejectPublish
                && text("x-dead-letter-strategy") == Some("at-least-once"),
        });
        let limits_deliveries = value("x-delivery-limit").is_some();
        let delivery_limit = match limits_deliveries {
            true => count("x-delivery-limit"),
            false => (is_quorum && dead_letter.is_some()).then_some(QUORUM_DELIVERY_LIMIT),
        };
        let backoff = Backoff::new(value).map(Box::new);
        Self {
            kind,
            message_ttl: count("x-message-ttl"),
            expires: count("x-expires").map(Duration::from_millis),
            max_length: count("x-max-length"),
            max_length_bytes: count("x-max-length-bytes"),
            overflow,
            deduplication,
            dead_letter,
            max_priority: count("x-max-priority").unwrap_or(0) as u8,
            single_active_consumer: own.flag("x-single-active-consumer"),
            counts_deliveries: is_quorum || limits_deliveries || backoff.is_some(),
            backoff,
            slows_repeated_requeues: is_quorum && !limits_deliveries && delivery_limit.is_none(),
            delivery_limit,
            consumer_timeout,
            retention: None,
        }
    }

    /// Whether a message is refused, dead-lettered or expired unless a consumer takes it at once.
    /// Such a queue cannot leave its dispatch until later in the turn.
    #[inline]
    pub fn depends_on_prompt_dispatch(&self) -> bool {
        let is_bounded = self.max_length.or(self.max_length_bytes).is_some();
        self.message_ttl == Some(0)
            || (is_bounded && (self.overflow != Overflow::DropHead || self.dead_letter.is_some()))
    }

    /// What counts towards the delivery limit: failures if retries are delayed, or else all
    /// requeues.
    #[inline]
    pub fn delivery_count(&self, entry: &Entry) -> u32 {
        match (self.counts_deliveries, &self.backoff) {
            (false, _) => 0,
            (true, Some(_)) => entry.failures,
            (true, None) => entry.requeues,
        }
    }

    /// Whether a message that it refuses goes to its dead-letter exchange.
    pub fn dead_letters_refused(&self) -> bool {
        self.overflow == Overflow::RejectPublishDlx && self.dead_letter.is_some()
    }

    /// The priority level of a message. A quorum queue knows only normal and high.
    #[inline]
    pub fn level_of(&self, priority: u8) -> u8 {
        match self.kind {
            QueueKind::Classic => priority.min(self.max_priority),
            QueueKind::Quorum => (priority > 4).into(),
            QueueKind::Stream => 0,
        }
    }
}
