//! The ways in which a message can leave a consumer, a queue or the broker.

/// How a delivery is settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The message is done with, and leaves its queue.
    Acked,
    /// The message is dead-lettered, or dropped if its queue has no dead-letter exchange.
    Rejected,
    /// The message goes back to its old place in its queue, to be delivered again.
    Requeued(RequeueReason),
}

/// Why a message goes back to its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequeueReason {
    /// The consumer gave the message back, and does not say that anything is wrong with it.
    Asked,
    /// The consumer tried to process the message, and failed.
    Failed,
    SessionClosed,
    ClientClosed,
}

impl RequeueReason {
    /// A consumer that is lost counts as a failure, since the message may be what crashed it.
    pub fn is_failure(self) -> bool {
        self != Self::Asked
    }
}

/// Why a consumer is passed over when it is first in line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocked {
    NoCredit,
    /// Its session has too many unacked: by the prefetch limit that all its consumers share, or by
    /// the memory that they take.
    SessionPrefetch,
    /// Its client has yet to take what was sent, or its protocol has paused the session.
    Output,
}

/// Why a message leaves without an ack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DropReason {
    // A queue with a dead-letter exchange sends these four on instead of dropping them.
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,

    Purged,
    /// Its queue or delayed exchange was deleted.
    Deleted,
    /// It was dead-lettered, and the dead-letter exchange is missing or has no route for it.
    DeadLetterUnroutable,
    /// It was dead-lettered, and a queue on its route was full and rejects publishes.
    DeadLetterRefused,
    /// It was dead-lettered back to a queue that it had left, with no consumer involved.
    DeadLetterCycle,
    /// Its delay was over, and the exchange had no route for it.
    DelayedUnroutable,
    /// Its bytes on disk were damaged.
    Damaged,

    // These three are of messages that need no ack, and go to a subscriber through no queue.
    SubscriberTooSlow,
    SubscriberAbsent,
    TooLargeForSubscriber,
}

impl DropReason {
    /// The position of each is its number in the store.
    pub const ALL: [Self; 14] = [
        Self::Rejected,
        Self::Expired,
        Self::MaxLength,
        Self::DeliveryLimit,
        Self::Purged,
        Self::Deleted,
        Self::DeadLetterUnroutable,
        Self::DeadLetterRefused,
        Self::DeadLetterCycle,
        Self::DelayedUnroutable,
        Self::Damaged,
        Self::SubscriberTooSlow,
        Self::SubscriberAbsent,
        Self::TooLargeForSubscriber,
    ];

    /// The first four are spelled as in the `x-death` header.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
            Self::Purged => "purged",
            Self::Deleted => "deleted",
            Self::DeadLetterUnroutable => "dead_letter_unroutable",
            Self::DeadLetterRefused => "dead_letter_refused",
            Self::DeadLetterCycle => "dead_letter_cycle",
            Self::DelayedUnroutable => "delayed_unroutable",
            Self::Damaged => "damaged",
            Self::SubscriberTooSlow => "subscriber_too_slow",
            Self::SubscriberAbsent => "subscriber_absent",
            Self::TooLargeForSubscriber => "too_large_for_subscriber",
        }
    }
}
