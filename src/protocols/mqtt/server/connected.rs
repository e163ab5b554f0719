//! One connection, from its accepted CONNECT on.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::direct::PendingRun;
use super::output::{DeferredOutput, WaitFor};
use crate::broker::Broker;
use crate::broker::delivery::Deliveries;
use crate::broker::keys::SessionKey;
use crate::broker::outcome::Outcome;
use crate::protocols::Connection;
use crate::protocols::mqtt::codec::*;
use crate::protocols::mqtt::state::SessionId;

/// A longer topic gets no alias, which bounds what a connection remembers of them.
const MAX_ALIASED_SIZE: usize = 1024;

pub struct ConnectedClient {
    pub session: SessionId,
    pub version: Version,
    /// Set from its first consumer on. It is boxed, since a client at QoS 0 has none.
    pub consuming: Option<Box<Consuming>>,
    /// How many messages may be unacknowledged, and the size of the largest that it takes.
    pub max_in_flight: u16,
    pub max_packet_size: u32,
    pub aliases: Option<Box<Aliases>>,
    pub deferred: DeferredOutput,
    /// Its part of this turn's messages at QoS 0.
    pub pending_runs: Vec<PendingRun>,
    /// Whether it is its turn to be sent retained messages.
    pub may_replay: bool,
    /// Whether the log has a warning about a publish that it had no permission for.
    pub has_logged_refusal: bool,
}

/// The state of a connection that consumes from queues.
pub struct Consuming {
    /// The core's session, which has its consumers.
    pub session: SessionKey,
    pub has_own_queue: bool,
    /// Whether it has had a shared subscription at QoS 2.
    pub has_shared_qos_2: bool,
    /// The messages that await a PUBACK or a PUBREC, by packet identifier.
    pub unacked: UnackedMessages,
    /// Consecutive deliveries that the client has acknowledged, and the core is still to be told of.
    acked: Range<u64>,
    /// The last packet identifier that a message of a shared subscription was given.
    pub last_shared_id: u16,
    /// No more is delivered until this packet identifier is free.
    pub awaited_id: Option<u16>,
}

pub struct Unacked {
    pub packet_id: u16,
    pub delivery: u64,
    pub qos: Qos,
}

/// Sorted by packet identifier. Messages mostly join at the back and leave at the front.
#[derive(Default)]
pub struct UnackedMessages(VecDeque<Unacked>);

impl UnackedMessages {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn contains(&self, packet_id: u16) -> bool {
        self.position(packet_id).is_ok()
    }

    #[inline]
    pub fn insert(&mut self, message: Unacked) {
        match self.position(message.packet_id) {
            Err(index) if index == self.0.len() => self.0.push_back(message),
            Ok(index) | Err(index) => self.0.insert(index, message),
        }
    }

    #[inline]
    pub fn remove(&mut self, packet_id: u16) -> Option<Unacked> {
        match self.position(packet_id).ok()? {
            0 => self.0.pop_front(),
            index => self.0.remove(index),
        }
    }

    #[inline(always)]
    fn position(&self, packet_id: u16) -> Result<usize, usize> {
        match (self.0.front(), self.0.back()) {
            (Some(first), _) if first.packet_id == packet_id => Ok(0),
            (_, Some(last)) if last.packet_id < packet_id => Err(self.0.len()),
            _ => self.0.binary_search_by_key(&packet_id, |it| it.packet_id),
        }
    }
}

#[derive(Default)]
pub struct Aliases {
    pub from_client: BTreeMap<u16, Box<str>>,
    to_client: BTreeMap<Box<str>, u16>,
    /// How many the client accepts.
    pub max_to_client: u16,
    pub memory: usize,
}

/// The message is larger than the client's Maximum Packet Size, and was not sent.
pub struct TooLarge;

impl ConnectedClient {
    pub fn new(session: SessionId, connect: &Connect, prefetch: u16, max_aliases: u16) -> Self {
        let number = |property, default| connect.properties.number(property).unwrap_or(default);
        let max_to_client = max_aliases.min(number(Property::TopicAliasMaximum, 0) as u16);
        Self {
            session,
            version: connect.version,
            consuming: None,
            max_in_flight: prefetch.min(number(Property::ReceiveMaximum, u16::MAX.into()) as u16),
            max_packet_size: number(Property::MaximumPacketSize, MAX_PACKET_SIZE as u32),
            aliases: (max_to_client > 0)
                .then(|| Box::new(Aliases { max_to_client, ..Aliases::default() })),
            deferred: DeferredOutput::default(),
            pending_runs: Vec::new(),
            may_replay: false,
            has_logged_refusal: false,
        }
    }

    #[inline(always)]
    pub fn reply(&mut self, packet: Packet, wait: WaitFor, connection: &mut Connection) {
        packet.write(self.version, self.deferred.reply(wait, connection).buffer());
    }

    /// Whether a PUBLISH of `version` and of up to `size` bytes can go to it exactly as it is.
    pub fn takes_unchanged(&self, version: Version, size: usize) -> bool {
        (self.version == Version::V5) == (version == Version::V5)
            && size <= self.max_packet_size as usize
            && self.aliases.as_ref().is_none_or(|aliases| aliases.max_to_client == 0)
    }

    /// Sends a message with its subscription identifiers. `owner` may hold its payload.
    #[inline(always)]
    pub fn send(
        &mut self,
        publish: Publish,
        identifiers: &[u32],
        owner: Option<&Arc<Vec<u8>>>,
        wait: WaitFor,
        connection: &mut Connection,
    ) -> Result<(), TooLarge> {
        let (version, max_size) = (self.version, self.max_packet_size as usize);
        let (mut with_identifiers, mut with_alias);
        let mut publish = publish; // From here on it may borrow those two.
        if version == Version::V5 && !identifiers.is_empty() {
            with_identifiers = PropertiesBuf(publish.properties.0.into());
            for &identifier in identifiers {
                with_identifiers.push(Property::SubscriptionIdentifier, Value::Number(identifier));
            }
            publish.properties = with_identifiers.view();
        }
        if let Some(aliases) = &mut self.aliases
            && let Some(alias) = aliases.alias_for(publish.topic)
        {
            with_alias = PropertiesBuf(publish.properties.0.into());
            with_alias.push(Property::TopicAlias, Value::Number(alias.into()));
            let is_new = usize::from(alias) > aliases.to_client.len();
            let topic = if is_new { publish.topic } else { "" };
            let aliased = Publish { topic, properties: with_alias.view(), ..publish };
            // An alias takes three bytes, so a message may fit only without it.
            if aliased.size(version) <= max_size {
                if is_new {
                    aliases.define_for_client(topic, alias);
                }
                publish = aliased;
            }
        }
        if publish.size(version) > max_size {
            return Err(TooLarge);
        }
        let outbox = self.deferred.message(wait, connection);
        publish.write_header(self.version, outbox.buffer());
        outbox.body(publish.payload, owner);
        Ok(())
    }

    /// For a connection that is being delivered to, and so has a consumer.
    #[inline]
    pub fn consuming_mut(&mut self) -> &mut Consuming {
        self.consuming.as_mut().expect("a connection with a consumer")
    }

    /// Roughly how much memory it takes beyond its own size.
    pub fn memory(&self) -> usize {
        size_of::<Unacked>() * self.consuming.as_ref().map_or(0, |it| it.unacked.0.capacity())
            + self.aliases.as_ref().map_or(0, |aliases| aliases.memory)
    }
}

impl Consuming {
    pub fn new(session: SessionKey) -> Self {
        Self {
            session,
            has_own_queue: false,
            has_shared_qos_2: false,
            unacked: UnackedMessages::default(),
            acked: 0..0,
            last_shared_id: u16::MAX,
            awaited_id: None,
        }
    }

    /// Acks a delivery. The core is told of a run of them at once, by `settle_acked` at the latest.
    #[inline]
    pub fn ack(&mut self, delivery: u64, broker: &mut Broker) {
        if delivery != self.acked.end {
            self.settle_acked(broker);
            self.acked.start = delivery;
        }
        self.acked.end = delivery + 1;
    }

    pub fn settle_acked(&mut self, broker: &mut Broker) {
        let Range { start, end } = std::mem::take(&mut self.acked);
        if start < end {
            broker.settle(self.session, &Deliveries::Ids(start..=end - 1), Outcome::Acked);
        }
    }
}

impl Aliases {
    /// The first topics get the aliases, and keep them.
    fn alias_for(&self, topic: &str) -> Option<u16> {
        let next = self.to_client.len() as u16;
        let is_free = next < self.max_to_client && topic.len() <= MAX_ALIASED_SIZE;
        self.to_client.get(topic).copied().or(is_free.then(|| next + 1))
    }

    fn define_for_client(&mut self, topic: &str, alias: u16) {
        self.to_client.insert(topic.into(), alias);
        self.memory += topic.len() + 64;
    }

    pub fn define_from_client(&mut self, alias: u16, topic: &str) {
        let replaced = self.from_client.insert(alias, topic.into());
        self.memory = self.memory + topic.len() + 64 - replaced.map_or(0, |old| old.len() + 64);
    }
}
