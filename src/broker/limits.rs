//! What a client may ask of the broker. Each limit is set above real use.

use std::time::Duration;

use super::exchange::ExchangeKind;
use crate::broker::Error;
use crate::broker_error;
use crate::message::Table;

/// The limits that an operator can change.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Of a body, in bytes.
    pub message_size: u64,
    /// Offered in `connection.tune`, like the next two.
    pub frame_max: u32,
    pub channel_max: u16,
    /// In seconds.
    pub heartbeat: u16,
    /// From the connection's first moment to `connection.open`.
    pub handshake_time: Duration,
    /// How long a delivery may stay unacked, where no argument or policy says.
    pub consumer_timeout: Option<Duration>,
    /// The users who may log in only from this machine.
    pub loopback_users: Vec<String>,
    /// The ways to log in. EXTERNAL is offered only to a client with a certificate.
    pub mechanisms: Vec<&'static str>,
    /// These count over the whole broker.
    pub connections: usize,
    pub channels: usize,
    pub consumers: usize,
    pub queues: usize,
    pub exchanges: usize,
    pub bindings: usize,
    /// The bytes in half-sent messages and open transactions, and as many in large unread returns.
    pub unqueued_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_size: 16 << 20,
            frame_max: 128 << 10,
            channel_max: 2047,
            heartbeat: 60,
            handshake_time: Duration::from_secs(10),
            consumer_timeout: None,
            loopback_users: vec!["guest".into()],
            mechanisms: vec!["PLAIN", "AMQPLAIN", "EXTERNAL"],
            connections: 65_536,
            channels: 250_000,
            consumers: 250_000,
            queues: 100_000,
            exchanges: 100_000,
            bindings: 500_000,
            unqueued_size: 1 << 30,
        }
    }
}

impl Limits {
    #[inline]
    pub fn check_message_size(&self, size: u64) -> Result<(), Error> {
        let most = self.message_size;
        if size > most {
            return Err(broker_error!(
                Invalid,
                "message size {size} is larger than configured max size {most}"
            ));
        }
        Ok(())
    }
}

/// The longest time to live or delay, in milliseconds: ten years.
pub const LONGEST_WAIT: u64 = 315_360_000_000;

/// The bytes of an `arguments` table, which is kept as long as what it describes.
pub const ARGUMENTS_SIZE: usize = 16 << 10;

/// The [`bulk`] of all queues, exchanges, bindings and consumers together.
pub const BULK: usize = 64 << 20;
/// The bindings of an exchange that must try each of them on every message.
pub const SCANNED_BINDINGS: usize = 20_000;
/// The messages that may wait in one delayed exchange.
pub const DELAYED_MESSAGES: u64 = 1_000_000;

/// The routing keys in a message's `CC` and `BCC` headers together.
pub const COPY_KEYS: usize = 1024;

/// The bytes of `arguments` beyond the usual, which a limit on counts alone would not bound.
/// Each priority may come to need a lane in the store, so those past the tenth count too.
pub fn bulk(arguments: Table) -> usize {
    let priorities = arguments.count("x-max-priority").unwrap_or(0).min(255) as usize;
    arguments.as_bytes().len().saturating_sub(256) + priorities.saturating_sub(10) * 16
}

/// Each word of a topic binding may need a node of its own, so those past the eighth count too.
pub fn binding_bulk(kind: ExchangeKind, binding_key: &str, arguments: Table) -> usize {
    let words = if kind == ExchangeKind::Topic { binding_key.split('.').count() } else { 0 };
    bulk(arguments) + words.saturating_sub(8) * 256
}

/// Refuses one more of `what` if `count` has reached `limit`.
pub fn check_room(what: &str, count: usize, limit: usize) -> Result<(), Error> {
    if count >= limit {
        return Err(broker_error!(Invalid, "the limit of {limit} {what} is reached"));
    }
    Ok(())
}
