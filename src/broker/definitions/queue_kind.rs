//! The types of queue.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueKind {
    #[default]
    Classic,
    /// As on a single RabbitMQ node: durable, with every message persistent. Not replicated.
    Quorum,
    /// Durable too. Its consumers each read every message, and remove none.
    Stream,
}

impl QueueKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }

    /// A policy with one of these keys is not for this type of queue, and is skipped as a whole.
    /// The lists are RabbitMQ's, except that a classic queue here takes `delivery-limit`.
    pub fn unsupported_policy_keys(self) -> &'static [&'static str] {
        match self {
            Self::Classic => &[
                "dead-letter-strategy",
                "max-age",
                "max-in-memory-bytes",
                "max-in-memory-length",
                "stream-max-segment-size-bytes",
                "target-group-size",
            ],
            Self::Quorum => &["max-age", "queue-mode", "stream-max-segment-size-bytes"],
            Self::Stream => &[
                "dead-letter-exchange",
                "dead-letter-routing-key",
                "dead-letter-strategy",
                "delayed-retry-jitter",
                "delayed-retry-max",
                "delayed-retry-min",
                "delayed-retry-multiplier",
                "delayed-retry-type",
                "delivery-limit",
                "expires",
                "max-in-memory-bytes",
                "max-in-memory-length",
                "max-length",
                "message-ttl",
                "overflow",
                "queue-mode",
                "target-group-size",
            ],
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum, Self::Stream].into_iter().find(|kind| kind.name() == name)
    }
}
