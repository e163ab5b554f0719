//! What a client may ask of the broker. Each limit is set above real use.

use std::time::Duration;

use super::error::Error;
use crate::broker_error;
use crate::message::Table;

/// The limits that an operator can change.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Of the whole process, in bytes. See [`MemoryAccount`](super::memory::MemoryAccount).
    pub memory: usize,
    /// Of a body, in bytes.
    pub message_size: u64,
    /// How long a delivery may stay unacked, where no argument or policy says.
    pub consumer_timeout: Option<Duration>,
    /// These count over the whole broker.
    pub connections: usize,
    pub sessions: usize,
    pub consumers: usize,
    pub queues: usize,
    pub exchanges: usize,
    pub bindings: usize,
    /// The messages that may wait in one delayed exchange.
    pub delayed_messages: u64,
    /// The bytes in half-sent messages and open transactions, and as many in large unread returns.
    pub unfinished_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: usize::MAX,
            message_size: 16 << 20,
            consumer_timeout: None,
            connections: 65_536,
            sessions: 250_000,
            consumers: 250_000,
            queues: 100_000,
            exchanges: 100_000,
            bindings: 500_000,
            delayed_messages: 1_000_000,
            unfinished_size: 1 << 30,
        }
    }
}

impl Limits {
    #[inline]
    pub fn check_message_size(&self, size: u64) -> Result<(), Error> {
        let limit = self.message_size;
        if size > limit {
            return Err(broker_error!(
                Invalid,
                "message size {size} is larger than configured max size {limit}"
            ));
        }
        Ok(())
    }
}

/// The longest time to live or delay, in milliseconds: ten years.
pub const LONGEST_WAIT: u64 = 315_360_000_000;

/// The bytes of one `arguments` table.
pub const ARGUMENTS_SIZE: usize = 16 << 10;

/// The [`long_arguments`] of all queues, exchanges, bindings and consumers together.
pub const LONG_ARGUMENTS: usize = 64 << 20;

/// The bindings of an exchange that must try each of them on every message.
pub const SCANNED_BINDINGS: usize = 20_000;

/// The routing keys in a message's `CC` and `BCC` headers together.
pub const CC_KEYS: usize = 1024;

/// The steps that routing one message may take. Routing cannot be split over turns, and its cost
/// is a product: routing keys times their words times the bindings that they could match.
pub const ROUTING_STEPS: usize = 400_000;

/// The bytes of `arguments` beyond the usual size, which a limit on counts alone would not bound.
/// Each priority may come to need a lane in the store, so those past the tenth count too.
pub fn long_arguments(arguments: Table) -> usize {
    let priorities = arguments.count("x-max-priority").unwrap_or(0).min(255) as usize;
    arguments.as_bytes().len().saturating_sub(256) + priorities.saturating_sub(10) * 16
}

/// Refuses one more of `what` if `count` has reached `limit`.
pub fn check_count(what: &str, count: usize, limit: usize) -> Result<(), Error> {
    if count >= limit {
        return Err(broker_error!(LimitReached, "the limit of {limit} {what} is reached"));
    }
    Ok(())
}
