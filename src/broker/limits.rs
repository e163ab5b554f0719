//! What a client may ask of the broker. Each limit is set above real use.

use std::time::Duration;

use crate::amqp::Exception;
use crate::exception;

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
        }
    }
}

impl Limits {
    #[inline]
    pub fn check_message_size(&self, size: u64) -> Result<(), Exception> {
        let most = self.message_size;
        if size > most {
            return Err(exception!(
                PreconditionFailed,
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

/// The bytes that one connection may have in half-sent messages and open transactions.
pub const UNQUEUED_SIZE: usize = 256 << 20;

/// The messages that may wait in one delayed exchange.
pub const DELAYED_MESSAGES: u64 = 1_000_000;

/// The routing keys in a message's `CC` and `BCC` headers together.
pub const COPY_KEYS: usize = 1024;

/// Refuses one more of `what` if `count` has reached `limit`.
pub fn check_room(what: &str, count: usize, limit: usize) -> Result<(), Exception> {
    if count >= limit {
        return Err(exception!(PreconditionFailed, "the limit of {limit} {what} is reached"));
    }
    Ok(())
}
