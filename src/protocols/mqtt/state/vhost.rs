//! The MQTT state of one virtual host: who subscribes to what, and what is retained.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::filter_tree::FilterTree;
use super::retained::Retained;
use super::session::SessionId;
use crate::arena::Key;
use crate::broker::keys::QueueKey;
use crate::broker::name::Name;
use crate::protocols::mqtt::codec::Qos;
use crate::protocols::mqtt::topic;
use crate::sorted_list::{Keyed, SortedList};

/// The queue that takes other protocols' messages for all subscribers at QoS 0. One queue for all
/// keeps such a subscriber small.
pub const QOS_0_QUEUE: &str = "mqtt-subscriptions-qos0";

#[derive(Default)]
pub struct VhostState {
    pub sessions: SortedList<SessionEntry>,
    /// By `$share/GROUP/FILTER`.
    pub groups: BTreeMap<Box<str>, Key<Group>>,
    pub filters: FilterTree<Subscriber>,
    pub retained: Retained,
    /// The [`QOS_0_QUEUE`], while it has bindings.
    pub qos_0_queue: Option<QueueKey>,
}

/// A session, as it is found by its client identifier.
pub struct SessionEntry {
    pub client_id: Name,
    pub id: SessionId,
}

impl Keyed for SessionEntry {
    type Key = [u8];

    fn key(&self) -> &[u8] {
        self.client_id.as_bytes()
    }
}

/// The sessions that have the same shared subscription.
pub struct Group {
    pub queue: QueueKey,
    pub members: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recipient {
    Session(SessionId),
    Group(Key<Group>),
}

/// A subscription as the trie holds it. They sort by recipient.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscriber {
    pub recipient: Recipient,
    pub qos: Qos,
    /// Zero if it has none.
    pub identifier: u32,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// It is a second entry, under the filter as AMQP reads it, for messages from other protocols.
    pub is_for_other_protocols: bool,
}

impl Subscriber {
    /// Its entries in the trie, each with its filter.
    fn entries(self, filter: &str) -> impl Iterator<Item = (String, Self)> {
        let amqp_form = topic::as_amqp_reads_it(filter);
        let needs_second = amqp_form != filter && topic::fits_routing_key(filter);
        let second = (amqp_form, Self { is_for_other_protocols: true, ..self });
        [(filter.to_owned(), self)].into_iter().chain(needs_second.then_some(second))
    }
}

impl VhostState {
    pub fn any_session(&self) -> Option<SessionId> {
        self.sessions.iter().next().map(|entry| entry.id)
    }

    pub fn insert(&mut self, filter: &str, subscriber: Subscriber) {
        subscriber.entries(filter).for_each(|(filter, entry)| self.filters.insert(&filter, entry));
    }

    pub fn remove(&mut self, filter: &str, subscriber: Subscriber) {
        subscriber.entries(filter).for_each(|(filter, entry)| self.filters.remove(&filter, &entry));
    }

    /// The subscribers whose filters have the same binding key as `filter`.
    pub fn with_binding_of(&self, filter: &str) -> &[Subscriber] {
        self.filters.get(&topic::as_amqp_reads_it(filter))
    }
}

/// The run of `subscribers` that belongs to `recipient`.
#[inline]
pub fn of_recipient(
    subscribers: &[Subscriber],
    recipient: Recipient,
) -> impl Iterator<Item = &Subscriber> {
    let first = subscribers.partition_point(|it| it.recipient < recipient);
    subscribers[first..].iter().take_while(move |it| it.recipient == recipient)
}

/// A queue's name has at most 255 bytes, so a longer `middle` is replaced by its hash.
pub fn queue_name(prefix: &str, middle: &str, suffix: &str) -> String {
    if prefix.len() + middle.len() + suffix.len() <= 255 {
        return format!("{prefix}{middle}{suffix}");
    }
    let hash: String = Sha256::digest(middle).iter().map(|byte| format!("{byte:02x}")).collect();
    // The other order of the parts keeps it apart from every name that is not hashed.
    format!("{}.{hash}.{suffix}", prefix.trim_end_matches('-'))
}
