//! What every connection has, whatever its protocol: its output, its status and its heartbeats.

use std::time::Duration;

use crate::broker::delivery::{Client, MemoryUse};
use crate::broker::memory::LARGE_MESSAGE;
use crate::message::TableBuf;
use crate::outbox::Outbox;
use crate::time::Moment;
use crate::transport::Next;

/// With this much in unsent replies, a connection's requests are no longer read.
const MAX_UNSENT_REPLIES: usize = 1 << 20;

/// What the socket and the protocol's state take, and what TLS adds to that.
const BASE_MEMORY: usize = 1 << 10;
const TLS_MEMORY: usize = 24 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolKind {
    Amqp,
    #[cfg(feature = "amqp10")]
    Amqp10,
    #[cfg(feature = "stomp")]
    Stomp,
    #[cfg(feature = "mqtt")]
    Mqtt,
}

impl ProtocolKind {
    /// Each protocol that has ports of its own, with the URL scheme of those ports.
    const BY_SCHEME: &[(&str, Self)] = &[
        ("amqp", Self::Amqp), // Also for clients within the process, which name none.
        #[cfg(feature = "stomp")]
        ("stomp", Self::Stomp),
        #[cfg(feature = "mqtt")]
        ("mqtt", Self::Mqtt),
    ];

    pub fn for_scheme(scheme: &str) -> Self {
        Self::BY_SCHEME.iter().find(|(own, _)| *own == scheme).map_or(Self::Amqp, |&(_, kind)| kind)
    }
}

/// A connection only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Handshake,
    /// It has logged in and opened a virtual host.
    Open,
    /// The broker waits briefly for the client to answer a close, or to close the socket.
    Closing,
    /// The socket is closed as soon as the output has been sent.
    Closed,
    /// The socket is closed at once.
    Dropped,
}

/// What the handshake has agreed, for the protocol's own use and for listings.
#[derive(Default)]
pub struct Details {
    /// With its version, as RabbitMQ spells it: `AMQP 0-9-1`.
    pub protocol: &'static str,
    pub client_properties: TableBuf,
    pub frame_max: u32,
    pub channel_max: u16,
}

#[derive(Clone, Copy, Default)]
pub struct Heartbeat {
    /// The interval that was agreed, in seconds, for listings.
    pub agreed: u16,
    /// The broker sends a heartbeat when it has sent nothing for this long.
    pub send_after: Option<Duration>,
    /// It drops the connection when it has received nothing for this long.
    pub timeout: Option<Duration>,
}

/// A [`Heartbeat`] in less than a third of the space. The times are milliseconds, or zero for none.
#[derive(Clone, Copy, Default)]
struct PackedHeartbeat {
    agreed: u16,
    send_after: u32,
    timeout: u32,
}

pub struct Connection {
    pub kind: ProtocolKind,
    pub details: Details,
    pub outbox: Outbox,
    /// The bytes of replies that the protocol is keeping back until a sync.
    pub deferred_output: usize,
    /// Further memory that the protocol holds for this connection, such as input that it has set aside.
    pub protocol_memory: usize,
    /// How much of the outbox has been shown in the trace.
    pub traced_output: usize,
    /// Set this to have [`Protocol::flush`](super::Protocol::flush) called before this turn's output is
    /// written, or after the next sync.
    pub wants_flush: bool,
    pub wants_flush_after_sync: bool,
    /// The same for when some of its output has been written.
    pub wants_flush_after_write: bool,

    pub(super) status: Status,
    heartbeat: PackedHeartbeat,
    pub(super) last_received: Moment,
    pub(super) last_sent: Moment,
    /// What the protocol last said about when it wants input again.
    pub(super) next_input: Next,
    /// How much input the socket is keeping, because it was not handled.
    pub(super) unhandled_input: usize,
    /// It has published during a shortage of memory or disk, and waits for the shortage to end.
    pub(super) is_blocked: bool,
    /// Nothing more can be written to the socket.
    pub(super) is_broken: bool,
    /// The outbox's length after the last delivery.
    pub(super) deliveries_end: usize,
    pub(super) written: u64,
}

impl Connection {
    pub(super) fn new(kind: ProtocolKind, now: Moment) -> Self {
        Self {
            kind,
            details: Details::default(),
            outbox: Outbox::default(),
            deferred_output: 0,
            protocol_memory: 0,
            traced_output: 0,
            wants_flush: false,
            wants_flush_after_sync: false,
            wants_flush_after_write: false,
            status: Status::Handshake,
            heartbeat: PackedHeartbeat::default(),
            last_received: now,
            last_sent: now,
            next_input: Next::MoreInput,
            unhandled_input: 0,
            is_blocked: false,
            is_broken: false,
            deliveries_end: 0,
            written: 0,
        }
    }

    pub fn status(&self) -> Status {
        self.status
    }

    pub fn heartbeat(&self) -> Heartbeat {
        let PackedHeartbeat { agreed, send_after, timeout } = self.heartbeat;
        let unpack = |time: u32| (time > 0).then(|| Duration::from_millis(time.into()));
        Heartbeat { agreed, send_after: unpack(send_after), timeout: unpack(timeout) }
    }

    pub(super) fn set_heartbeat(&mut self, Heartbeat { agreed, send_after, timeout }: Heartbeat) {
        let pack = |time: Option<Duration>| {
            time.map_or(0, |it| it.as_millis().clamp(1, u32::MAX.into()) as u32)
        };
        self.heartbeat =
            PackedHeartbeat { agreed, send_after: pack(send_after), timeout: pack(timeout) };
    }

    /// What the client has said of itself, for listings.
    pub fn client_properties(&self, client: &Client) -> TableBuf {
        match (self.kind, client.given_name.as_deref()) {
            // Made when it is asked for, which saves each connection a copy of its identifier.
            #[cfg(feature = "mqtt")]
            (ProtocolKind::Mqtt, Some(name)) => TableBuf::default().with("client_id", name),
            _ => self.details.client_properties.clone(),
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Whether anything has been sent to the client, or is about to be.
    pub fn has_sent(&self) -> bool {
        self.written > 0 || !self.outbox.is_empty()
    }

    /// Says that the outbox ends with deliveries.
    #[inline]
    pub fn note_deliveries(&mut self) {
        self.deliveries_end = self.outbox.len();
    }

    /// Whether the client sends requests without reading the replies. Deliveries do not count,
    /// since a client may well go on publishing before it reads those.
    #[inline]
    pub fn has_unread_replies(&self) -> bool {
        self.outbox.len() + self.deferred_output > self.deliveries_end + MAX_UNSENT_REPLIES
    }

    /// A copy of the output that has not been shown in the trace yet.
    pub fn take_untraced_output(&mut self) -> Vec<u8> {
        let mut traced = std::mem::replace(&mut self.traced_output, self.outbox.len());
        let mut untraced = Vec::new();
        for slice in self.outbox.slices() {
            untraced.extend_from_slice(slice.get(traced..).unwrap_or_default());
            traced = traced.saturating_sub(slice.len());
        }
        untraced
    }

    pub(super) fn memory_use(&self, is_tls: bool) -> MemoryUse {
        let (output, large_output) = self.outbox.memory(LARGE_MESSAGE);
        let fixed = BASE_MEMORY + if is_tls { TLS_MEMORY } else { 0 };
        let properties = self.details.client_properties.as_table().as_bytes().len();
        let buffers = fixed
            + properties
            + self.unhandled_input
            + self.protocol_memory
            + self.deferred_output
            + output;
        MemoryUse { buffers, large_output, written: self.written }
    }
}
