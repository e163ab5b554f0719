//! What the broker tells the protocols: deliveries, and events.

use std::sync::Arc;

use crate::broker::definitions::access::Identity;
use crate::broker::error::Error;
use crate::broker::keys::{ClientKey, SessionKey, VhostKey};
use crate::broker::name::Name;
use crate::broker::queue::Queue;
use crate::message::{Draft, Message};

/// Where dispatch sends messages. The protocols implement it, and so can a test.
pub trait Output {
    /// Sends the message to its client, and says whether there is room for another.
    fn deliver(&mut self, delivery: &Delivery) -> OutputSpace;
}

impl<F: FnMut(&Delivery) -> OutputSpace> Output for F {
    fn deliver(&mut self, delivery: &Delivery) -> OutputSpace {
        self(delivery)
    }
}

/// One message on its way to one client.
pub struct Delivery<'a> {
    pub client: ClientKey,
    pub session: SessionKey,
    pub session_token: u64,
    /// The consumer's tag and token. `None` if the client asked for this one message.
    pub consumer: Option<(&'a Name, u64)>,
    /// A session numbers its deliveries from 1. The client settles a delivery by this number.
    pub id: u64,
    pub needs_ack: bool,
    pub queue: &'a Queue,
    /// The message's number in its queue and priority level. It is the same after a restart.
    pub sequence: u64,
    pub message: Message<'a>,
    /// For a large message, the allocation that holds it. Output can keep this instead of a copy.
    pub large_bytes: Option<&'a Arc<Vec<u8>>>,
    /// Whether it may have been delivered before.
    pub redelivered: bool,
    /// How many of its requeues count towards a delivery limit, if its queue counts them.
    pub delivery_count: u32,
    /// How often it has been requeued for any reason, if its queue delays retries.
    pub acquired_count: u32,
    /// How many of its consumers have failed or been lost. Every queue counts this.
    pub failures: u32,
}

impl Delivery<'_> {
    /// The headers that tell a consumer about earlier deliveries. A first delivery has none.
    pub fn count_headers(&self) -> impl Iterator<Item = (&'static str, u32)> + use<> {
        [("x-acquired-count", self.acquired_count), ("x-delivery-count", self.delivery_count)]
            .into_iter()
            .filter(|&(_, count)| count > 0)
    }
}

/// Whether the client's output has space for another delivery.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputSpace {
    Open,
    /// No more for this session until `Broker::resume_session`.
    SessionFull,
    /// No more for this client until `Broker::resume_deliveries`.
    ClientFull,
}

/// Something that has happened without the client having asked for it.
pub enum Event {
    /// The consumer's queue has been deleted, and the consumer is gone.
    ConsumerCancelled {
        client: ClientKey,
        session_token: u64,
        tag: Name,
        token: u64,
    },
    /// The consumer has been sent all that it could be, as `Broker::drain` asked.
    Drained {
        client: ClientKey,
        session_token: u64,
        token: u64,
    },
    /// The broker has closed the session, and requeued what it had not settled.
    SessionClosed {
        client: ClientKey,
        session_token: u64,
        error: Error,
    },
    /// The broker has closed the client. If `at_once`, its output is to be dropped unsent.
    ClientClosed {
        client: ClientKey,
        error: Error,
        at_once: bool,
    },
    /// What has been published in a virtual host whose firehose is on, and the queues that it
    /// reached. The firehose copies every message to an exchange, for debugging.
    FirehoseCopy {
        vhost: VhostKey,
        publisher: FirehoseUser,
        copy: Draft,
        queues: Vec<Name>,
    },
    /// The client's paused input can be handled again.
    Resumed(ClientKey),
    /// A timer that a protocol set has fired.
    ClientTimer(ClientKey),
    ProtocolTimer(u64),
    /// More has been synced to disk, so confirms may be due.
    Synced,
}

/// Who published or received a message that the firehose copies.
pub enum FirehoseUser {
    Client {
        client: ClientKey,
        session_token: u64,
    },
    /// Somebody who uses the HTTP API, and so has no connection.
    Operator(Identity),
}
