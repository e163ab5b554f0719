//! A session: what the broker remembers of one client identifier.

use std::collections::BTreeMap;

use super::permissions::Permissions;
use super::retained::ReplayCursor;
use crate::arena::Key;
use crate::broker::Caller;
use crate::broker::definitions::access::Identity;
use crate::broker::keys::{ClientKey, ConsumerKey, QueueKey, VhostKey};
use crate::broker::name::Name;
use crate::protocols::mqtt::codec::{Properties, Publish, Qos, SubscriptionOptions};
use crate::store::RecordId;

pub type SessionId = Key<Session>;

/// Packet identifiers, each with the record that saves it if the session is persistent.
pub type PacketIds = BTreeMap<u16, Option<RecordId>>;

/// Roughly what one entry of [`PacketIds`] takes, with its record.
pub const PACKET_ID_MEMORY: usize = 128;

pub struct Session {
    pub client_id: Name,
    pub vhost: VhostKey,
    /// The user who made it. Nobody else may resume or replace it.
    pub owner: Identity,
    /// Its connection, while it has one.
    pub client: Option<ClientKey>,
    /// For how many seconds it outlives its connection. `u32::MAX` is for ever.
    pub expiry: u32,
    /// The broker time at which its last connection ended.
    pub disconnected_at: u64,
    /// Set if it is persistent.
    pub record: Option<RecordId>,
    /// Declared by the first subscription that needs it.
    pub queue: Option<QueueKey>,
    /// Sorted by filter.
    pub subscriptions: Vec<Subscription>,
    pub will: Option<Box<Will>>,
    /// Boxed, since an idle session has none. Read it through [`Session::unfinished`].
    pub(super) unfinished: Option<Box<Unfinished>>,
    pub permissions: Permissions,
    /// What it was last charged in the memory account, and the part of that for subscriptions.
    pub charged: usize,
    pub subscription_memory: usize,
}

/// What a session has begun and must finish, on its next connection if need be.
#[derive(Default)]
pub struct Unfinished {
    /// QoS 2 messages from the client that await its PUBREL.
    pub received: PacketIds,
    /// QoS 2 messages to the client that await its PUBCOMP.
    pub released: PacketIds,
    /// The subscriptions that are still being sent their retained messages, oldest first.
    pub replays: Vec<ReplayCursor>,
}

pub struct Subscription {
    /// As the client gave it, with any `$share/GROUP/` before it.
    pub filter: Box<str>,
    pub options: SubscriptionOptions,
    /// Zero if it has none.
    pub identifier: u32,
    pub record: Option<RecordId>,
    /// For a shared subscription of a connected client, its consumer of the group's queue.
    pub consumer: Option<ConsumerKey>,
}

pub struct Will {
    pub qos: Qos,
    pub retain: bool,
    pub topic: String,
    pub properties: Vec<u8>,
    pub payload: Vec<u8>,
    /// In seconds.
    pub delay: u32,
}

impl Session {
    pub fn new(client_id: Name, vhost: VhostKey, owner: Identity) -> Self {
        Self {
            client_id,
            vhost,
            owner,
            client: None,
            expiry: 0,
            disconnected_at: 0,
            record: None,
            queue: None,
            subscriptions: Vec::new(),
            will: None,
            unfinished: None,
            permissions: Permissions::default(),
            charged: 0,
            subscription_memory: 0,
        }
    }

    #[inline]
    pub fn unfinished(&self) -> &Unfinished {
        static NOTHING: Unfinished = Unfinished {
            received: PacketIds::new(),
            released: PacketIds::new(),
            replays: Vec::new(),
        };
        self.unfinished.as_deref().unwrap_or(&NOTHING)
    }

    pub fn unfinished_mut(&mut self) -> &mut Unfinished {
        self.unfinished.get_or_insert_default()
    }

    pub fn is_persistent(&self) -> bool {
        self.record.is_some()
    }

    /// The name of its queue, as in RabbitMQ.
    pub fn queue_name(&self) -> String {
        super::vhost::queue_name("mqtt-subscription-", &self.client_id, "qos1")
    }

    /// The broker itself, acting for this session once its owner's rights have been checked.
    pub fn host_caller(&self) -> Caller {
        Caller { identity: Identity::Host, vhost: self.vhost, client: self.client }
    }

    pub fn find_subscription(&self, filter: &str) -> Result<usize, usize> {
        self.subscriptions.binary_search_by(|it| (*it.filter).cmp(filter))
    }

    /// The broker time at which it ends unless a client resumes it.
    pub fn expires_at(&self) -> Option<u64> {
        let does_expire = self.client.is_none() && self.expiry != u32::MAX;
        does_expire.then(|| self.disconnected_at + u64::from(self.expiry) * 1000)
    }

    /// How many seconds after its connection ends its will is published, if it has one. That is at
    /// the end of the session, at the latest.
    pub fn will_delay(&self) -> Option<u32> {
        self.will.as_ref().map(|will| will.delay.min(self.expiry))
    }

    /// The broker time at which its will is to be published.
    pub fn will_due_at(&self) -> Option<u64> {
        let delay = self.will_delay().filter(|_| self.client.is_none())?;
        Some(self.disconnected_at + u64::from(delay) * 1000)
    }

    /// Roughly how much memory it takes. What is saved is in memory twice.
    pub fn memory(&self) -> usize {
        let will = self
            .will
            .as_ref()
            .map_or(0, |it| it.topic.len() + it.properties.len() + it.payload.len());
        let Unfinished { received, released, .. } = self.unfinished();
        let packet_ids = PACKET_ID_MEMORY * (received.len() + released.len());
        size_of::<Self>()
            + 2 * (self.client_id.len() + will)
            + packet_ids
            + self.subscription_memory
    }
}

impl Subscription {
    /// Roughly how much memory one takes, with its nodes in the trie.
    pub fn memory(filter: &str) -> usize {
        size_of::<Self>() + 3 * filter.len() + 64 * filter.split(['/', '.']).count()
    }
}

impl Will {
    pub fn publish(&self) -> Publish<'_> {
        let Self { qos, retain, topic, properties, payload, .. } = self;
        let properties = Properties(properties);
        Publish { qos: *qos, retain: *retain, topic, properties, payload, ..Publish::default() }
    }
}
