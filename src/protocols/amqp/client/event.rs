//! What a client hears from the broker.

use std::fmt;

use crate::message::Malformed;
use crate::protocols::amqp::codec::Method;

/// A number beside a method is its channel.
pub enum Event<'a> {
    /// The handshake is over.
    Opened,
    Message(Message<'a>),
    /// `basic.ack` if `accepted`, else `basic.nack`.
    Confirm {
        channel: u16,
        tag: u64,
        multiple: bool,
        accepted: bool,
    },
    Blocked(&'a str),
    Unblocked,
    /// By the broker.
    ChannelClosed(u16, Reason),
    /// By either side. Send what is left in the outbox, and hang up.
    Closed(Reason),
    Heartbeat,
    /// Any other method.
    Method(u16, Method<'a>),
}

/// A whole message, with the `basic.deliver`, `basic.get-ok` or `basic.return` that brought it.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub channel: u16,
    pub method: Method<'a>,
    /// Still encoded; see `Properties::parse`.
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

/// Why a channel or a connection was closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub code: u16,
    pub text: String,
}

impl Reason {
    pub const SUCCESS: u16 = 200;

    pub(super) fn new(code: u16, text: &[u8]) -> Self {
        Self { code, text: String::from_utf8_lossy(text).into_owned() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.code, self.text)
    }
}

impl std::error::Error for Reason {}

/// After any of these the connection is of no more use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Malformed(Malformed),
    Protocol(&'static str),
    HandshakeTimedOut,
    MissedHeartbeats,
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(malformed) => write!(out, "the answer is not AMQP 0-9-1: {malformed}"),
            Self::Protocol(fault) => out.write_str(fault),
            Self::HandshakeTimedOut => out.write_str("the broker did not finish the handshake"),
            Self::MissedHeartbeats => out.write_str("the broker missed its heartbeats"),
        }
    }
}

impl std::error::Error for Error {}
