//! The state of one connection.

use std::collections::BTreeMap;
use std::fmt;

use super::{Channel, Output};
use crate::arena::{Arena, Key};
use crate::broker::definitions::access::Identity;
use crate::broker::queue::Queue;
use crate::broker::topology::VirtualHost;
use crate::message::TableBuf;
use crate::time::{Moment, Time};
use crate::transport::{Next, Peer};

/// The `frame_max` until one is agreed: room for a login with a long token in it.
const HANDSHAKE_FRAME_MAX: u32 = 16 << 10;

/// A connection only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    AwaitingProtocolHeader,
    AwaitingStartOk,
    AwaitingTuneOk,
    AwaitingOpen,
    Open(Key<VirtualHost>),
    /// The broker has sent `connection.close`, and ignores all but the answer.
    AwaitingCloseOk,
    /// The same, but after a framing error, so that not even the answer can be made out.
    Garbled,
    /// The socket is closed once the output has gone.
    Closed,
    /// The socket is closed at once.
    Dropped,
    /// The socket is gone, and the connection stays only until all that it held is freed.
    Gone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChannelSlot {
    Open(Key<Channel>),
    /// The broker has sent `channel.close`, and ignores all but the answer.
    AwaitingCloseOk,
}

/// The frames of a blocked publisher, read ahead so that its acks and its death are still seen.
#[derive(Default)]
pub struct Deferred {
    pub frames: Vec<u8>,
    /// They hold more than publishes, so nothing may overtake them any more.
    pub is_sealed: bool,
}

pub struct Connection {
    pub peer: Peer,
    pub phase: Phase,
    /// Set by the login.
    pub identity: Identity,
    pub client_properties: TableBuf,
    pub frame_max: u32,
    pub channel_max: u16,
    /// In seconds; zero for none.
    pub heartbeat: u16,
    pub connected_at: Time,
    pub last_heard: Moment,
    pub last_sent: Moment,
    pub channels: BTreeMap<u16, ChannelSlot>,
    pub exclusive_queues: Vec<Key<Queue>>,
    pub output: Output,
    /// When its input was last told to come again.
    pub next_input: Next,
    /// The next frame has been begun, and traced, in an earlier turn.
    pub retries_frame: bool,
    /// It publishes faster than the store takes it, and waits for the store to catch up.
    pub is_paused: bool,
    /// It published while memory or disk was short, and has been sent `connection.blocked`.
    pub is_blocked: bool,
    pub deferred: Deferred,
}

impl Connection {
    pub fn new(peer: Peer, now: Time) -> Self {
        Self {
            peer,
            phase: Phase::AwaitingProtocolHeader,
            identity: Identity::User(Default::default()),
            client_properties: TableBuf::default(),
            frame_max: HANDSHAKE_FRAME_MAX,
            channel_max: 0,
            heartbeat: 0,
            connected_at: now,
            last_heard: now.moment,
            last_sent: now.moment,
            channels: BTreeMap::new(),
            exclusive_queues: Vec::new(),
            output: Output::default(),
            next_input: Next::MoreInput,
            retries_frame: false,
            is_paused: false,
            is_blocked: false,
            deferred: Deferred::default(),
        }
    }

    /// `Some` while the connection is open.
    pub fn vhost(&self) -> Option<Key<VirtualHost>> {
        if let Phase::Open(vhost) = self.phase { Some(vhost) } else { None }
    }

    /// Whether its frames must wait until the store, or its own reading, has caught up.
    #[inline(always)]
    pub fn is_held_up(&self) -> bool {
        self.is_paused || self.output.is_clogged()
    }

    /// Whether an offer of input would get any further, for a caller that asks in every turn
    /// instead of waiting for `poll_resumed`.
    pub fn wants_offer(&self, has_input: bool) -> bool {
        let has_deferred = !self.is_blocked && !self.deferred.frames.is_empty();
        let still_waits = match self.next_input {
            Next::MoreInput | Next::Turn => false,
            Next::Resumed => self.is_held_up(),
            Next::Unblocked => self.is_blocked,
        };
        !still_waits && (has_input || has_deferred)
    }

    pub fn open_channels(&self) -> impl Iterator<Item = Key<Channel>> {
        self.channels.values().filter_map(|slot| match slot {
            ChannelSlot::Open(channel) => Some(*channel),
            ChannelSlot::AwaitingCloseOk => None,
        })
    }

    /// Notes a queue that is to go when the connection does.
    pub fn own(&mut self, queue: Key<Queue>, queues: &Arena<Queue>) {
        // Those deleted meanwhile are swept out each time the set has doubled.
        if self.exclusive_queues.len() == self.exclusive_queues.capacity() {
            self.exclusive_queues.retain(|&key| queues.contains(key));
            self.exclusive_queues.sort_unstable();
            self.exclusive_queues.dedup();
            self.exclusive_queues.reserve(self.exclusive_queues.len());
        }
        self.exclusive_queues.push(queue);
    }

    /// Whether the client announced that it understands an extension.
    pub fn has_capability(&self, name: &str) -> bool {
        self.client_properties.as_table().table("capabilities").flag(name)
    }

    /// The name that the client gave itself.
    pub fn given_name(&self) -> Option<&str> {
        self.client_properties.as_table().text("connection_name")
    }
}

/// Its name: `127.0.0.1:51192 -> 127.0.0.1:5672`.
impl fmt::Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.peer.addresses {
            Some((remote, local)) => write!(out, "{remote} -> {local}"),
            None => write!(out, "in-process ({})", self.given_name().unwrap_or("unnamed")),
        }
    }
}
