//! An edge broker with shovels, a hub that they reach as the host `hub`, and a virtual clock.

use std::ops::Range;
use std::time::Duration;

use leveret::arena::Key;
use leveret::broker::Broker;
use leveret::broker::definitions::ParameterName;
use leveret::broker::definitions::access::DefaultUser;
use leveret::broker::keys::ClientKey;
use leveret::broker::limits::Limits;
use leveret::message::{Properties, TableBuf};
use leveret::outbox::Outbox;
use leveret::protocols::amqp::client::{Client, Event, Inbox, NO_PROPERTIES, Url};
use leveret::protocols::amqp::codec::method::*;
use leveret::protocols::scheme::Scheme;
use leveret::protocols::{Node, Settings};
use leveret::shovel::{COMPONENT, Connection as ShovelConnection, Shovels, Status};
use leveret::store::Store;
use leveret::time::Time;
use leveret::transport::{Next, Peer, SocketHandler};
use serde_json::{Value as Json, json};

/// More turns than this at one moment mean that something spins.
const MOST_TURNS: usize = 20_000;

pub const NONE: [u32; 0] = [];

#[derive(Clone, Copy, PartialEq)]
pub enum At {
    Edge,
    Hub,
}

impl At {
    pub fn uri(self) -> &'static str {
        ["amqp://", "amqp://hub"][self as usize]
    }
}

/// Stands for a socket.
struct Pipe {
    remote: Key<ShovelConnection>,
    /// Which broker it leads to, and its connection there.
    to: At,
    connection: ClientKey,
    is_read: bool,
}

pub struct World {
    pub brokers: [Node; 2],
    pub shovels: Shovels,
    pub hub_is_up: bool,
    /// Nothing passes, and nobody is told.
    pub is_silent: bool,
    /// The second and the host of each attempt to connect.
    pub dials: Vec<(u64, String)>,
    pipes: Vec<Pipe>,
    now: Time,
}

pub struct Taken {
    pub routing_key: String,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

/// From the edge's queue `out` to the hub's queue `in`, but for `changes`. Null removes a key.
pub fn definition(changes: Json) -> Json {
    let mut whole = json!({"src-uri": "amqp://", "src-queue": "out", "dest-uri": "amqp://hub", "dest-queue": "in"});
    let keys = whole.as_object_mut().unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    keys.retain(|_, value| !value.is_null());
    whole
}

pub fn numbers(range: Range<u32>) -> Vec<u32> {
    range.collect()
}

fn parameter() -> ParameterName {
    ParameterName { vhost: Some("/".into()), component: COMPONENT.into(), name: "up".into() }
}

impl World {
    pub fn new() -> Self {
        Self::with_hub(512 << 20, Limits::default())
    }

    pub fn with_hub(memory_budget: usize, limits: Limits) -> Self {
        Self::with_brokers([(512 << 20, Limits::default()), (memory_budget, limits)])
    }

    /// Takes the memory budget and the limits of the edge, and then of the hub.
    pub fn with_brokers(brokers: [(usize, Limits); 2]) -> Self {
        let now = Time { wall: 1_700_000_000_000, ..Time::default() };
        let brokers = brokers.map(|(budget, limits)| {
            let mut broker = Broker::new(Store::in_memory(budget), limits, [7; 32], now);
            broker.seed("/", Some(&DefaultUser::guest()));
            Node::new(broker, Settings::default())
        });
        let (shovels, dials, pipes) = Default::default();
        let mut world =
            Self { brokers, shovels, hub_is_up: true, is_silent: false, dials, pipes, now };
        world.declare(At::Edge, "out", TableBuf::default());
        world
    }

    /// Defines the shovel `up`, which starts with the next turn.
    pub fn set_shovel(&mut self, changes: Json) {
        self.brokers[0].broker.set_parameter(parameter(), definition(changes).to_string());
    }

    pub fn start_shovel(&mut self, changes: Json) {
        self.set_shovel(changes);
        self.run_until_idle();
    }

    pub fn clear_shovel(&mut self) {
        self.brokers[0].broker.clear_parameter(&parameter());
        self.run_until_idle();
    }

    pub fn has_shovel(&self) -> bool {
        self.brokers[0].broker.topology().parameters.get(&parameter()).is_some()
    }

    pub fn status(&self) -> Status {
        self.shovels.statuses().remove(0)
    }

    pub fn error(&self) -> String {
        self.status().error.unwrap_or_default()
    }

    /// Ends every connection between the two, and drops what was on its way.
    pub fn cut(&mut self) {
        self.cut_where(|_| true);
    }

    /// The same for the connections whose URL is `chosen`.
    pub fn cut_where(&mut self, chosen: impl Fn(&Url) -> bool) {
        let is_chosen =
            |pipe: &Pipe| self.shovels.connections.url(pipe.remote).is_some_and(&chosen);
        let cut: Vec<_> =
            self.pipes.extract_if(.., |pipe| pipe.to == At::Hub && is_chosen(pipe)).collect();
        for pipe in cut {
            self.shovels.connections.disconnect(pipe.remote);
            self.brokers[1].disconnect(pipe.connection);
        }
    }

    /// Returns whether anything is left to do at this moment.
    pub fn turn(&mut self) -> bool {
        self.brokers.iter_mut().for_each(|broker| broker.begin_turn(self.now));
        self.shovels.turn(&mut self.brokers[0].broker);
        self.dial();
        let has_moved = self.carry();
        for broker in &mut self.brokers {
            broker.turn(self.now, &mut ()).unwrap();
        }
        let is_due = self.next_deadline().is_some_and(|at| at <= self.now.moment.0);
        for broker in &mut self.brokers {
            while broker.poll_output().or_else(|| broker.poll_resumed()).is_some() {}
        }
        has_moved || is_due
    }

    pub fn run_until_idle(&mut self) {
        assert!((0..MOST_TURNS).any(|_| !self.turn()), "the brokers never come to rest");
    }

    /// Wakes only for the deadlines that the brokers and the shovels name.
    pub fn wait(&mut self, seconds: u64) {
        let end = (self.now.moment + Duration::from_secs(seconds)).0;
        self.run_until_idle();
        while self.now.moment.0 < end {
            self.now.moment.0 = self.next_deadline().map_or(end, |at| at.min(end));
            self.run_until_idle();
        }
    }

    /// The edge's process stands still for this long, and no bytes arrive before it next turns.
    pub fn pause_shovels(&mut self, seconds: u64) {
        self.brokers[0].begin_turn(Time {
            moment: self.now.moment + Duration::from_secs(seconds),
            ..self.now
        });
        self.shovels.turn(&mut self.brokers[0].broker);
    }

    fn next_deadline(&self) -> Option<u64> {
        let brokers = self.brokers.iter().filter_map(Node::next_deadline);
        brokers.chain(self.shovels.next_deadline(&self.brokers[0].broker)).min().map(|at| at.0)
    }

    fn dial(&mut self) {
        let remotes = &mut self.shovels.connections;
        while let Some(remote) = remotes.poll_dial() {
            let Some(Url { host, scheme, .. }) = remotes.url(remote).cloned() else { continue };
            let protocol = if scheme == Scheme::Amqp { "amqp" } else { "mqtt" };
            let address = ([127, 0, 0, 1], 5672).into();
            let over_tcp =
                Peer { addresses: Some((address, address)), protocol, ..Peer::default() };
            let reached = match &*host {
                "" => Some((At::Edge, Peer::default())),
                "hub" if self.hub_is_up => Some((At::Hub, over_tcp)),
                _ => None,
            };
            if let Some((to, peer)) = reached {
                let connection = self.brokers[to as usize].connect(peer);
                self.pipes.push(Pipe { remote, to, connection, is_read: true });
                remotes.handle_connected(remote, self.now.moment);
            } else {
                remotes.handle_failure(remote, &std::io::ErrorKind::ConnectionRefused.into());
            }
            if !host.is_empty() {
                self.dials.push((self.now.moment.0 / 1_000_000, host));
            }
        }
    }

    fn carry(&mut self) -> bool {
        let (remotes, mut has_moved) = (&mut self.shovels.connections, false);
        while let Some(resumed) = remotes.poll_resumed() {
            self.pipes.iter_mut().for_each(|pipe| pipe.is_read |= pipe.remote == resumed);
        }
        while remotes.poll_output().is_some() {}
        let read_size = if remotes.is_memory_tight() { 16 << 10 } else { 256 << 10 };
        self.pipes.retain_mut(|Pipe { remote, to, connection, is_read }| {
            if self.is_silent && *to == At::Hub {
                return true;
            }
            let broker = &mut self.brokers[*to as usize];
            has_moved |= offer(remotes.outbox(*remote), broker, *connection);
            remotes.handle_written(*remote);
            if *is_read && !broker.outbox(*connection).is_empty() {
                let bytes = first_bytes(broker.outbox(*connection), read_size);
                broker.outbox(*connection).advance(bytes.len());
                broker.handle_written(*connection);
                *is_read = remotes.handle_input(*remote, &bytes).next.takes_more();
                has_moved = true;
            }
            let is_over = remotes.is_finished(*remote) || broker.is_finished(*connection);
            if is_over {
                remotes.disconnect(*remote);
                broker.disconnect(*connection);
            }
            !is_over
        });
        has_moved
    }
}

/// Up to `most` bytes of what is still to be sent, in one piece.
fn first_bytes(outbox: &Outbox, most: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for slice in outbox.slices() {
        bytes.extend_from_slice(&slice[..slice.len().min(most - bytes.len())]);
    }
    bytes
}

/// Gives the broker what it takes of a client's output. Returns whether that got any further.
fn offer(outbox: &mut Outbox, broker: &mut Node, connection: ClientKey) -> bool {
    let sent = broker.handle_input(connection, &first_bytes(outbox, 1 << 20));
    outbox.advance(sent.bytes);
    sent.bytes > 0 || sent.next == Next::Turn
}

/// What applications do.
impl World {
    /// Connects, says something on channel 1, and leaves with the messages that came back.
    pub fn visit(&mut self, at: At, say: impl FnOnce(&mut Client)) -> Vec<Taken> {
        let connection = self.brokers[at as usize].connect(Peer::default());
        let mut client = Client::new(&Url::in_process("/"), "test", self.now.moment);
        let (mut say, mut inbox, mut taken) = (Some(say), Inbox::default(), Vec::new());
        loop {
            let has_sent = offer(&mut client.outbox, &mut self.brokers[at as usize], connection);
            self.run_until_idle();
            let broker = &mut self.brokers[at as usize];
            let received = broker.outbox(connection).take_bytes();
            if !has_sent && received.is_empty() {
                broker.disconnect(connection);
                return taken;
            }
            broker.handle_written(connection);
            inbox.extend(&received);
            while let Some(event) = client.next_event(&mut inbox).unwrap() {
                match event {
                    Event::Opened => {
                        client.send(1, ChannelOpen::default());
                        say.take().unwrap()(&mut client);
                    }
                    Event::Message(message) => {
                        let Method::BasicDeliver(delivery) = message.method else { panic!() };
                        taken.push(Taken {
                            routing_key: String::from_utf8_lossy(delivery.routing_key).into(),
                            properties: message.properties.into(),
                            body: message.body.into(),
                        });
                    }
                    Event::ChannelClosed(_, reason) | Event::Closed(reason) => panic!("{reason}"),
                    _ => {}
                }
            }
        }
    }

    pub fn call(&mut self, at: At, method: impl Encode) {
        self.visit(at, |client| client.send(1, method));
    }

    pub fn declare(&mut self, at: At, queue: &str, arguments: TableBuf) {
        let arguments = arguments.as_table();
        self.call(at, QueueDeclare { queue, durable: true, arguments, ..Default::default() });
    }

    pub fn bind(&mut self, at: At, queue: &str, exchange: &str, routing_key: &str) {
        self.declare(at, queue, TableBuf::default());
        self.call(at, QueueBind { queue, exchange, routing_key, ..Default::default() });
    }

    /// Each body has `size` bytes, and begins with its number.
    pub fn publish(&mut self, at: At, exchange: &str, key: &str, numbers: Range<u32>, size: usize) {
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        self.visit(at, |client| {
            for number in numbers {
                let mut body = number.to_be_bytes().to_vec();
                body.resize(size, b'.');
                let publish = BasicPublish { exchange, routing_key, ..Default::default() };
                client.publish(1, publish, NO_PROPERTIES, &body);
            }
        });
    }

    pub fn fill(&mut self, numbers: Range<u32>) {
        self.publish(At::Edge, "", "out", numbers, 16);
    }

    pub fn send_one(&mut self, properties: Properties, body: &[u8]) {
        let publish = BasicPublish { routing_key: b"out", ..Default::default() };
        self.visit(At::Edge, |client| client.publish(1, publish, &properties.encode(), body));
    }

    pub fn take(&mut self, at: At, queue: &str) -> Vec<Taken> {
        let consume = BasicConsume { queue, no_ack: true, ..Default::default() };
        self.visit(at, |client| client.send(1, consume))
    }

    /// Takes what a queue holds, and returns the numbers.
    pub fn drain(&mut self, at: At, queue: &str) -> Vec<u32> {
        let number = |taken: &Taken| u32::from_be_bytes(*taken.body.first_chunk().unwrap());
        self.take(at, queue).iter().map(number).collect()
    }

    /// What the shovel has left unacked or untaken in the edge's `out`.
    pub fn left_behind(&mut self) -> Vec<u32> {
        self.clear_shovel();
        self.wait(10);
        self.drain(At::Edge, "out")
    }
}
