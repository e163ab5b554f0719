//! All connections and the protocols that serve them. Every call to a protocol goes through here.

use std::mem;

use super::amqp::Amqp;
use super::connection::{Connection, ProtocolKind, Status};
use super::firehose::Firehose;
use super::protocol::{Context, Protocol};
use super::settings::Settings;
use crate::arena::{KeyMap, RunQueue};
use crate::broker::Broker;
use crate::broker::delivery::{Delivery, Output, OutputSpace};
use crate::broker::keys::{ClientKey, key_type};
use crate::broker::memory::Pressure;
use crate::outbox::Outbox;

/// With this much unsent, a connection's consumers get no more: normally, and when memory is short.
const MAX_UNSENT: usize = 256 << 10;
const MAX_UNSENT_UNDER_PRESSURE: usize = 16 << 10;

const MAX_SPARE_MEMORY: usize = 2 << 20;

/// One value for each protocol.
#[derive(Default)]
pub struct Implementations {
    pub amqp: Amqp,
    #[cfg(feature = "amqp10")]
    pub amqp10: super::amqp10::Amqp10,
    #[cfg(feature = "stomp")]
    pub stomp: super::stomp::Stomp,
    #[cfg(feature = "mqtt")]
    pub mqtt: super::mqtt::Mqtt,
}

impl Implementations {
    #[inline]
    fn of(&mut self, kind: ProtocolKind) -> &mut dyn Protocol {
        match kind {
            ProtocolKind::Amqp => &mut self.amqp,
            #[cfg(feature = "amqp10")]
            ProtocolKind::Amqp10 => &mut self.amqp10,
            #[cfg(feature = "stomp")]
            ProtocolKind::Stomp => &mut self.stomp,
            #[cfg(feature = "mqtt")]
            ProtocolKind::Mqtt => &mut self.mqtt,
        }
    }

    /// The protocols whose state outlives their connections.
    pub fn stateful(&mut self) -> impl Iterator<Item = &mut dyn Protocol> {
        [
            #[cfg(feature = "mqtt")]
            (&mut self.mqtt as &mut dyn Protocol),
        ]
        .into_iter()
    }
}

#[derive(Default)]
pub struct Protocols {
    pub settings: Settings,
    pub(super) implementations: Implementations,
    pub(super) connections: KeyMap<key_type::Client, Connection>,
    pub(super) firehose: Firehose,
    /// Connections that have output to write, or that are to be closed.
    pub(super) with_output: RunQueue<key_type::Client>,
    /// Connections whose input is to be offered again.
    pub(super) resumed: RunQueue<key_type::Client>,
    /// Connections that wait for a shortage to end.
    pub(super) blocked: RunQueue<key_type::Client>,
    pub(super) to_flush: RunQueue<key_type::Client>,
    pub(super) to_flush_after_sync: RunQueue<key_type::Client>,
    pub(super) spare_outboxes: SpareOutboxes,
    /// How far outboxes may grow before memory counts as tight, by the account's last figures.
    room_for_output: usize,
    /// How far deliveries have grown them since all were last reported to the account.
    pub(super) unreported_output: usize,
}

impl Protocols {
    pub fn connection(&self, client: ClientKey) -> Option<&Connection> {
        self.connections.get(client)
    }

    /// Whether a protocol needs another turn at once.
    pub(super) fn has_work(&self) -> bool {
        #[cfg(feature = "mqtt")]
        if self.implementations.mqtt.has_work() {
            return true;
        }
        false
    }

    pub fn amqp(&self) -> &Amqp {
        &self.implementations.amqp
    }

    #[cfg(feature = "mqtt")]
    pub fn mqtt(&self) -> &super::mqtt::Mqtt {
        &self.implementations.mqtt
    }

    #[cfg(feature = "mqtt")]
    pub fn mqtt_mut(&mut self) -> &mut super::mqtt::Mqtt {
        &mut self.implementations.mqtt
    }

    /// The two versions of AMQP share a port. Each connection to it starts as 0-9-1, and is moved to
    /// 1.0 if the first bytes of its input ask for that.
    #[cfg(feature = "amqp10")]
    pub(super) fn choose_amqp_version(
        &mut self,
        broker: &mut Broker,
        client: ClientKey,
        input: &[u8],
    ) {
        let is_new = |it: &Connection| {
            it.kind == ProtocolKind::Amqp && it.written == 0 && it.outbox.is_empty()
        };
        if super::amqp10::Amqp10::is_asked_for(input) && self.connection(client).is_some_and(is_new)
        {
            self.call(broker, client, |protocol, context| {
                protocol.disconnect(context);
                context.connection.kind = ProtocolKind::Amqp10;
            });
            self.call(broker, client, |protocol, context| protocol.connect(context));
        }
    }

    /// Calls `act` with the connection's protocol, and then notes what the connection now waits for
    /// and how much memory it holds. `None` if the connection is gone.
    pub(super) fn call<R>(
        &mut self,
        broker: &mut Broker,
        client: ClientKey,
        act: impl FnOnce(&mut dyn Protocol, &mut Context) -> R,
    ) -> Option<R> {
        let connection = self.connections.get_mut(client)?;
        let (status, protocol) = (connection.status, self.implementations.of(connection.kind));
        self.spare_outboxes.lend(&mut connection.outbox);
        let unsent = connection.outbox.len();
        let result =
            act(protocol, &mut Context { broker, client, connection, settings: &self.settings });

        if connection.status == Status::Dropped {
            (connection.outbox, connection.unhandled_input) = (Outbox::default(), 0);
        }
        if connection.outbox.len() > unsent || connection.status > Status::Open {
            self.with_output.push(client);
        }
        if connection.status > status.max(Status::Open) {
            self.resumed.push(client); // The answer to a close may be behind input that was waiting.
        }
        if mem::take(&mut connection.wants_flush) {
            self.to_flush.push(client);
        }
        if connection.wants_flush_after_sync {
            self.to_flush_after_sync.push(client);
        }
        if connection.is_blocked {
            self.blocked.push(client);
        }
        self.report_memory(broker, client);
        Some(result)
    }

    pub(super) fn report_memory(&mut self, broker: &mut Broker, client: ClientKey) {
        let Some(connection) = self.connections.get_mut(client) else { return };
        self.spare_outboxes.take_if_empty(&mut connection.outbox);
        broker.report_memory(client, connection.memory_use(broker.client(client).peer.is_tls));
        let is_low = broker.memory().overall_pressure() == Pressure::Low;
        self.room_for_output = if is_low { broker.memory().free() / 4 } else { 0 };
    }

    #[inline]
    pub(super) fn is_memory_tight(&self) -> bool {
        self.unreported_output >= self.room_for_output
    }

    pub(super) fn max_unsent(&self) -> usize {
        if self.is_memory_tight() { MAX_UNSENT_UNDER_PRESSURE } else { MAX_UNSENT }
    }
}

impl Output for Protocols {
    #[inline(always)]
    fn deliver(&mut self, delivery: &Delivery) -> OutputSpace {
        let max_unsent = self.max_unsent();
        let connection =
            self.connections.get_mut(delivery.client).expect("a client with a connection");
        if connection.outbox.is_empty() {
            self.spare_outboxes.lend(&mut connection.outbox);
        }
        self.with_output.push(delivery.client);
        let capacity = connection.outbox.capacity();
        let space = self.implementations.of(connection.kind).deliver(delivery, connection);
        self.unreported_output += connection.outbox.capacity().saturating_sub(capacity);
        if mem::take(&mut connection.wants_flush) {
            self.to_flush.push(delivery.client);
        }
        self.firehose.copy_delivery(delivery);
        connection.note_deliveries();
        match space {
            OutputSpace::Open if connection.outbox.len() >= max_unsent => OutputSpace::ClientFull,
            space => space,
        }
    }
}

/// A connection gives its output buffer back when it is empty. So an idle connection costs almost
/// nothing, and a busy one does not grow a new buffer in every turn.
#[derive(Default)]
pub struct SpareOutboxes {
    outboxes: Vec<Outbox>,
    memory: usize,
}

impl SpareOutboxes {
    #[inline]
    fn lend(&mut self, outbox: &mut Outbox) {
        if outbox.capacity() == 0
            && let Some(spare) = self.outboxes.pop()
        {
            self.memory -= spare.capacity();
            *outbox = spare;
        }
    }

    fn take_if_empty(&mut self, outbox: &mut Outbox) {
        if outbox.is_empty() {
            let empty = mem::take(outbox);
            if (1..=MAX_SPARE_MEMORY - self.memory).contains(&empty.capacity()) {
                self.memory += empty.capacity();
                self.outboxes.push(empty);
            }
        }
    }
}
