//! What the generator needs of a protocol. Each protocol implements [`Client`] in one file.

use std::io::{self, Read};
use std::ops::Range;

use super::Result;
use super::ledger::Stamp;
use super::workload::{Churn, Workload};
use crate::outbox::Outbox;
use crate::protocols::amqp::client::Url;
use crate::time::Moment;

/// What every connection of a run knows about it.
pub struct Plan {
    pub workload: Workload,
    pub url: Url,
    /// The peer is a relay, so there is no handshake.
    pub is_relay: bool,
    /// New for this run. Every queue and topic begins with it, so nobody else's are touched.
    pub name: String,
    /// Set if this run is the flood beside another.
    pub overlap: Option<std::sync::Arc<super::flood::Overlap>>,
}

impl Plan {
    pub fn queue(&self, index: usize) -> String {
        format!("{}-{index}", self.name)
    }

    /// Refuses all but publishing straight to queues and consuming from them, for a protocol whose
    /// client here does no more.
    #[cfg(any(feature = "stomp", feature = "amqp10"))]
    pub fn check_is_plain_queueing(&self, protocol: &str) -> Result<()> {
        let workload = &self.workload;
        let others = [
            (self.is_relay, "relay"),
            (workload.exchange != super::workload::Exchange::Default, "--exchange"),
            (workload.transaction > 0, "--transaction"),
            (workload.get, "--get"),
            (workload.requeue, "--requeue"),
            (workload.reply, "--reply"),
        ];
        match others.into_iter().find(|(is_asked, _)| *is_asked) {
            Some((_, setting)) => Err(format!("over {protocol} there is no {setting}").into()),
            None => Ok(()),
        }
    }
}

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Declares the run's queues, before any other connects.
    SetUp,
    /// Removes them again, also after a run that failed.
    CleanUp,
    Publisher {
        index: usize,
        queue: usize,
    },
    Consumer {
        index: usize,
        queue: usize,
    },
    /// Only connects.
    Idle {
        index: u64,
    },
}

pub enum Event<'a> {
    /// The connection is set up for its role, or has finished a [`Client::churn`].
    Ready,
    /// The body of a message whose journey ends here. The client acks it as the workload says.
    Message(&'a [u8]),
    /// The broker has confirmed these publishes, which count from zero. Some of them may have
    /// been confirmed before.
    Confirmed(Range<u64>),
    Committed,
    /// The broker's product and version, if its protocol has it say so.
    Identified(&'a str),
    /// Why the broker blocks publishers, or `None` once it no longer does.
    Blocked(Option<&'a str>),
    /// The answer to [`Client::close`].
    Closed,
}

/// Holds the bytes that have been read from a broker and not yet handled.
pub trait Input: Default {
    /// Reads once. Returns how many bytes came, and whether they took all the room there was.
    fn read_from(&mut self, stream: &mut impl Read) -> io::Result<(usize, bool)>;
}

impl Input for crate::inbox::Inbox {
    fn read_from(&mut self, stream: &mut impl Read) -> io::Result<(usize, bool)> {
        Self::read_from(self, stream)
    }
}

/// One connection, with no socket and no clock. An error from any method fails the run.
pub trait Client<'a>: Sized {
    type Inbox: Input;

    /// Begins the handshake, and goes on by itself until [`Event::Ready`]. Fails if the workload
    /// asks for something that the protocol does not have.
    fn connect(plan: &'a Plan, role: Role, now: Moment) -> Result<Self>;

    fn outbox(&mut self) -> &mut Outbox;

    /// Handles all that has been read.
    fn handle_input(
        &mut self,
        inbox: &mut Self::Inbox,
        report: impl FnMut(Event) -> Result<()>,
    ) -> Result<()>;

    /// Called ten times a second, for heartbeats.
    fn handle_timeout(&mut self, _now: Moment) -> Result<()> {
        Ok(())
    }

    /// Asks for deliveries. A backlog is published before this. Returns whether
    /// [`Event::Ready`] will say that the subscription has begun.
    fn start_consuming(&mut self) -> bool;

    /// How many more messages the protocol's own flow control lets it publish now.
    fn credit(&self) -> u64 {
        u64::MAX
    }

    /// Publishes a body of the workload's size that begins with `stamp`.
    fn publish(&mut self, stamp: &[u8; Stamp::SIZE]);

    /// Commits what was published, and later reports [`Event::Committed`].
    fn commit(&mut self) -> Result<()> {
        Err("this protocol has no --transaction".into())
    }

    /// Makes and unmakes one channel, queue or binding, and then reports [`Event::Ready`].
    fn churn(&mut self, _what: Churn) -> Result<()> {
        Err("with this protocol, --churn takes only connection or idle".into())
    }

    /// Says goodbye, and returns whether [`Event::Closed`] is to be waited for. If not, the
    /// connection ends when the broker hangs up.
    fn close(&mut self) -> bool;
}

/// The names and values that `--headers` adds to each message.
pub fn headers(workload: &Workload) -> impl Iterator<Item = (String, &'static str)> {
    (0..workload.headers).map(|index| (format!("header-{index}"), "some value"))
}

/// With `--keys`, the last word of each key has this form, and [`number_key`] fills it in.
pub const KEY_NUMBER: &str = "00000000";

/// Overwrites the [`KEY_NUMBER`] at the end of `key` with hexadecimal digits.
pub fn number_key(key: &mut [u8], number: u64) {
    for (place, digit) in key.iter_mut().rev().take(KEY_NUMBER.len()).enumerate() {
        *digit = b"0123456789abcdef"[(number >> (4 * place)) as usize % 16];
    }
}

/// The bytes of a body after its stamp.
#[cfg(any(feature = "mqtt", feature = "stomp", feature = "amqp10"))]
pub fn write_padding(out: &mut Vec<u8>, workload: &Workload) {
    out.resize(out.len() + workload.size - Stamp::SIZE, b'.');
}
