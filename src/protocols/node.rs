//! The broker together with its protocols, and the turn that drives them.

use std::io;

use super::connection::{Connection, ProtocolKind, Status};
use super::liveness;
use super::registry::Protocols;
use super::settings::Settings;
use crate::broker::Broker;
use crate::broker::budget::{PHASE, SLICE};
use crate::broker::delivery::Event;
use crate::broker::keys::{ClientKey, key_type};
use crate::broker_error;
use crate::outbox::Outbox;
use crate::store;
use crate::time::{Moment, Time};
use crate::transport::{Consumed, Next, Peer, SocketHandler};

/// A read and the write that follows it are system calls, which cost as much as this many steps.
const SYSTEM_CALLS: usize = 128;

/// Writing to more sockets than this takes about as long as a sync. Starting the sync first then
/// gives a crowd of publishers that each wait for a confirm a tenth more messages.
const MANY_WRITES: usize = 16;

/// What moves bytes between a [`Node`] and its clients: real sockets, or a test's stand-ins.
pub trait Network {
    /// Offers the input that has arrived to the node.
    fn read(&mut self, _: &mut Node) {}

    /// Whether the disk may have finished a sync or a read.
    fn disk_is_ready(&mut self) -> bool {
        true
    }

    /// Takes the node's output.
    fn write(&mut self, _: &mut Node) {}
}

/// No network: the caller moves the bytes between turns.
impl Network for () {}

pub struct Node {
    pub broker: Broker,
    pub protocols: Protocols,
    /// When the work budget has counted this many steps, the turn has read enough.
    reading_ends: u64,
}

impl Node {
    pub fn new(mut broker: Broker, settings: Settings) -> Self {
        let mut protocols = Protocols::default();
        #[cfg(feature = "mqtt")]
        protocols.implementations.mqtt.state.settings.clone_from(&settings.mqtt);
        protocols.settings = settings;
        protocols.implementations.stateful().for_each(|protocol| protocol.restore(&mut broker));
        Self { broker, protocols, reading_ends: PHASE }
    }

    /// One turn of the loop. The server, the demos and the simulator all run this.
    pub fn turn(&mut self, now: Time, network: &mut impl Network) -> Result<(), store::Error> {
        self.begin_turn(now);
        network.read(self); // Publishes are routed and enqueued, and acks are settled.
        if network.disk_is_ready() {
            self.broker.take_disk_completions()?; // Confirms that waited for a sync become due.
        }
        self.broker.handle_timeouts(); // After reading, so that a heartbeat that has come still counts.
        self.handle_events();
        self.broker.dispatch(&mut self.protocols); // Each queue's messages go round its consumers.
        self.handle_events();
        self.flush(); // Each channel's confirms go out in one frame.
        if self.protocols.with_output.len() > MANY_WRITES || self.broker.store().has_much_to_sync()
        {
            self.broker.write_to_disk()?; // The disk can then sync while the sockets are written.
        }
        network.write(self); // Otherwise before the disk, so that deliveries do not wait for it.
        self.broker.write_to_disk()?; // One sync covers every publisher of this turn.
        self.broker.do_background_work()?;
        self.handle_events();
        self.unblock_publishers();
        self.protocols.firehose.publish_copies(&mut self.broker);
        Ok(())
    }

    /// Sets the time for whatever is done before the next turn.
    pub fn begin_turn(&mut self, now: Time) {
        self.broker.begin_turn(now);
        self.protocols.firehose.follow_settings(&self.broker);
        self.protocols.implementations.stateful().for_each(|it| it.begin_turn(&mut self.broker));
        self.reading_ends = self.broker.steps() + PHASE;
    }

    /// When the next turn is due if no input comes. It is not later than now if work is left over.
    pub fn next_deadline(&self) -> Option<Moment> {
        let Protocols { with_output, resumed, to_flush, .. } = &self.protocols;
        let has_work = !(with_output.is_empty() && resumed.is_empty() && to_flush.is_empty())
            || self.protocols.has_work();
        if has_work { Some(self.broker.now().moment) } else { self.broker.next_deadline() }
    }

    /// Syncs everything, sends the confirms that this allows, and tells each client that the broker
    /// is stopping. Only output may follow.
    pub fn shut_down(&mut self) -> Result<(), store::Error> {
        let mut has_published = false;
        for protocol in self.protocols.implementations.stateful() {
            has_published |= protocol.prepare_to_stop(&mut self.broker);
        }
        if has_published {
            self.broker.dispatch(&mut self.protocols);
        }
        self.broker.shut_down()?;
        self.handle_events();
        self.flush();
        let error =
            broker_error!(Forced, "broker forced connection closure with reason 'shutdown'");
        for client in self.protocols.connections.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.broker.budget().end_slice(); // Nothing more is recorded, so nothing need be freed.
            self.protocols.call(&mut self.broker, client, |protocol, context| {
                if context.connection.status == Status::Open {
                    protocol.handle_event(
                        Event::ClientClosed { client, error: error.clone(), at_once: false },
                        context,
                    );
                }
                context.close(Status::Closed);
            });
        }
        Ok(())
    }

    /// Takes on a connection that speaks the given protocol.
    pub fn connect_with(&mut self, kind: ProtocolKind, peer: Peer) -> ClientKey {
        let (client, now) = (self.broker.connect(peer), self.broker.now().moment);
        self.broker.set_client_timer(client, now + self.protocols.settings.handshake_time);
        self.protocols.connections.insert(client, Connection::new(kind, now));
        self.protocols
            .call(&mut self.broker, client, |protocol, context| protocol.connect(context));
        client
    }

    /// Passes the broker's news on to the protocols.
    fn handle_events(&mut self) {
        let Self { broker, protocols, .. } = self;
        while let Some(event) = broker.poll_event() {
            match event {
                Event::ClientClosed { client, ref error, at_once } => {
                    log::warn!("{}: closing the connection: {error}", describe(broker, client));
                    protocols.call(broker, client, |protocol, context| {
                        if context.connection.status == Status::Open {
                            protocol.handle_event(event, context);
                        }
                        context.close(if at_once { Status::Dropped } else { Status::Closing });
                    });
                }
                Event::ConsumerCancelled { client, .. }
                | Event::Drained { client, .. }
                | Event::SessionClosed { client, .. } => {
                    protocols.call(broker, client, |protocol, context| {
                        if context.connection.status == Status::Open {
                            protocol.handle_event(event, context);
                        }
                    });
                }
                Event::FirehoseCopy { vhost, publisher, copy, queues } => {
                    protocols.firehose.copy_publish(
                        broker,
                        vhost,
                        &publisher,
                        &copy.message(),
                        &queues,
                    );
                }
                Event::Resumed(client) => protocols.resumed.push(client),
                Event::ClientTimer(client) => _ = protocols.call(broker, client, liveness::check),
                Event::ProtocolTimer(token) => protocols
                    .implementations
                    .stateful()
                    .for_each(|it| it.handle_timer(token, broker)),
                Event::Synced => protocols.to_flush_after_sync.move_to(&mut protocols.to_flush),
            }
        }
        protocols.firehose.describe_deliveries(broker);
    }

    /// Lets blocked publishers go on, if the shortage of memory or disk is over.
    fn unblock_publishers(&mut self) {
        let Self { broker, protocols, .. } = self;
        while broker.shortage().is_none()
            && let Some(client) = protocols.blocked.pop()
        {
            protocols.call(broker, client, |protocol, context| {
                if std::mem::take(&mut context.connection.is_blocked) {
                    protocol.handle_unblocked(context);
                }
            });
            protocols.resumed.push(client);
        }
    }

    fn flush(&mut self) {
        for protocol in self.protocols.implementations.stateful() {
            protocol.advance(&mut self.broker);
            while let Some(client) = protocol.poll_flush() {
                self.protocols.to_flush.push(client);
            }
        }
        for _ in 0..self.protocols.to_flush.len() {
            let Some(client) = self.protocols.to_flush.pop() else { break };
            self.protocols.call(&mut self.broker, client, |protocol, context| {
                context.connection.wants_flush_after_sync = false;
                protocol.flush(context);
            });
        }
    }

    fn connection(&mut self, client: ClientKey) -> &mut Connection {
        self.protocols.connections.get_mut(client).expect("a client with a socket")
    }
}

fn describe(broker: &Broker, client: ClientKey) -> String {
    broker
        .clients()
        .clients
        .get(client)
        .map_or("a client that has left".into(), |it| it.to_string())
}

impl SocketHandler for Node {
    type Session = key_type::Client;

    fn connect(&mut self, peer: Peer) -> ClientKey {
        self.connect_with(ProtocolKind::for_scheme(peer.protocol), peer)
    }

    fn handle_certificate(&mut self, client: ClientKey, name: String) {
        self.broker.set_certificate_name(client, name);
    }

    fn is_logged_in(&self, client: ClientKey) -> bool {
        self.protocols.connection(client).is_some_and(|it| it.status == Status::Open)
    }

    /// The protocol stops whenever a queue cannot wait for its dispatch, or the broker has news.
    /// That is dealt with at once, and then the protocol goes on.
    fn handle_input(&mut self, client: ClientKey, input: &[u8]) -> Consumed {
        self.broker.budget().spend(SYSTEM_CALLS + input.len() / 64);
        self.broker.budget().begin_slice(SLICE);
        let (now, mut rest) = (self.broker.now().moment, input);
        self.handle_events();
        #[cfg(feature = "amqp10")]
        self.protocols.choose_amqp_version(&mut self.broker, client, input);
        let next = loop {
            let next = self.protocols.call(&mut self.broker, client, |protocol, context| {
                let Consumed { bytes, next } = match context.connection.status {
                    Status::Closed | Status::Dropped => {
                        Consumed { bytes: rest.len(), next: Next::MoreInput }
                    }
                    _ => protocol.handle_input(rest, context),
                };
                rest = &rest[bytes..];
                let connection = &mut *context.connection;
                (connection.last_received, connection.next_input) = (now, next);
                connection.unhandled_input = rest.len();
                connection.outbox.delay_until(context.broker.client(client).refusal_delayed_until);
                next
            });
            let was_interrupted = next == Some(Next::Turn) && self.broker.must_yield();
            self.broker.dispatch_urgent(&mut self.protocols);
            self.handle_events();
            if !was_interrupted || self.broker.budget().is_spent() {
                break next.unwrap_or_default();
            }
        };
        if next == Next::Unblocked {
            self.broker.set_client_timer(client, now + liveness::PROBE_INTERVAL);
        }
        Consumed { bytes: input.len() - rest.len(), next }
    }

    fn has_budget(&self) -> bool {
        self.broker.steps() < self.reading_ends
    }

    fn is_memory_tight(&self) -> bool {
        self.protocols.is_memory_tight()
    }

    fn poll_resumed(&mut self) -> Option<ClientKey> {
        self.protocols.resumed.pop()
    }

    fn poll_output(&mut self) -> Option<ClientKey> {
        let Some(client) = self.protocols.with_output.pop() else {
            self.protocols.unreported_output = 0;
            return None;
        };
        self.protocols.report_memory(&mut self.broker, client);
        Some(client)
    }

    fn outbox(&mut self, client: ClientKey) -> &mut Outbox {
        if self.broker.trace().shows_wire() {
            self.protocols
                .call(&mut self.broker, client, |protocol, context| protocol.trace_output(context));
        }
        &mut self.connection(client).outbox
    }

    fn handle_written(&mut self, client: ClientKey) {
        let (now, max_unsent) = (self.broker.now().moment, self.protocols.max_unsent());
        let is_paused = self.broker.client(client).input_is_paused;
        let connection = self.connection(client);
        connection.last_sent = now;
        connection.deliveries_end = connection.deliveries_end.min(connection.outbox.len());
        connection.written += connection.outbox.take_sent_count() as u64;
        connection.traced_output = connection.outbox.len();
        let has_room = connection.outbox.len() < max_unsent && !connection.is_broken;
        let wants_flush = std::mem::take(&mut connection.wants_flush_after_write);
        if connection.next_input == Next::Resumed && !is_paused {
            connection.last_received = now; // It is reading, so it is alive.
            self.protocols.resumed.push(client);
        }
        if wants_flush {
            self.protocols.to_flush.push(client);
        }
        if has_room {
            self.broker.resume_deliveries(client);
        }
        self.protocols.report_memory(&mut self.broker, client);
    }

    fn handle_write_failure(&mut self, client: ClientKey) {
        self.connection(client).is_broken = true;
        self.broker.pause_deliveries(client);
    }

    fn will_answer(&self, client: ClientKey) -> bool {
        self.protocols.connection(client).is_some_and(|it| it.wants_flush_after_sync)
    }

    fn handle_failure(&mut self, client: ClientKey, error: &io::Error) {
        log::debug!("{}: {error}", self.broker.client(client));
    }

    fn is_finished(&self, client: ClientKey) -> bool {
        self.protocols.connection(client).is_none_or(|connection| match connection.status {
            Status::Dropped => true,
            Status::Closed => connection.outbox.is_empty() && connection.deferred_output == 0,
            _ => false,
        })
    }

    fn disconnect(&mut self, client: ClientKey) {
        log::debug!("{}: the socket is closed", self.broker.client(client));
        self.broker.budget().spend(2 * SYSTEM_CALLS);
        self.broker.budget().begin_slice(SLICE);
        self.protocols.call(&mut self.broker, client, |protocol, context| {
            context.trace_loss("its socket closed");
            protocol.disconnect(context)
        });
        self.protocols.connections.remove(client);
        self.broker.disconnect(client);
    }
}
