//! A broker and its clients in one process, with no sockets and a clock that moves only when told.
//!
//! The harness takes the place of the poll loop, and runs the same turn. Like
//! the loop, it offers input and takes output only when the broker says so. Nothing happens until
//! [`Harness::run_until_idle`] or [`Harness::advance`], and the same calls always give the same result.

use std::mem;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::time::Duration;

use super::received::{Received, ReceivedMessage};
use crate::broker::Broker;
use crate::broker::definitions::access::DefaultUser;
use crate::broker::keys::ClientKey;
use crate::broker::limits::Limits;
use crate::protocols::amqp::client::{Client, Inbox};
use crate::protocols::amqp::codec::method::{ChannelOpen, Encode};
use crate::protocols::{Network, Node, Settings};
use crate::store::{SimulatedDisk, Store};
use crate::time::{Moment, Time};
use crate::transport::{After, Consumed, Next, Peer, SocketHandler, Unread};

const MEMORY_BUDGET: usize = 16 << 20;
/// The most that is read from one client in a turn.
const READ_SIZE: usize = 128 << 10;
/// The wall clock at the start: noon on the first day of 2030.
const START_TIME: u64 = 1_893_499_200_000;
const MOST_TURNS: usize = 1_000_000;

pub struct Harness {
    pub node: Node,
    /// Unused by an in-memory broker.
    pub disk: SimulatedDisk,
    pub now: Time,
    /// `run_until_idle` and `advance` give up once the trace has passed this position.
    pub last_event: u64,
    clients: Vec<SimulatedClient>,
    holds_syncs: bool,
    starts: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId(usize);

/// A client, and both ends of its socket.
pub struct SimulatedClient {
    /// What goes into its outbox reaches the broker in the next turn.
    pub client: Client,
    pub received: Vec<Received>,
    /// `None` once the socket is closed.
    pub connection: Option<ClientKey>,
    /// While it is not, the broker's output for it piles up.
    pub is_reading: bool,
    pub sends_heartbeats: bool,
    /// For a client of another protocol than AMQP 0-9-1: the broker's output, as it came.
    pub raw_output: Option<Vec<u8>>,
    inbox: Inbox,
    /// Read by the broker's side, and not yet handled.
    unhandled: Vec<u8>,
    next: Next,
    has_output: bool,
    has_hung_up: bool,
}

/// Starting and stopping. A new broker has the virtual host `/` and the user `guest`.
impl Harness {
    pub fn in_memory() -> Self {
        Self::around(Store::in_memory(MEMORY_BUDGET), SimulatedDisk::new(1))
    }

    /// The seed decides how long the disk's syncs take, and what a power cut leaves behind.
    pub fn durable(seed: u64) -> Self {
        let disk = SimulatedDisk::new(seed);
        let (store, _) = Store::open(Box::new(disk.clone()), MEMORY_BUDGET).expect("a new disk");
        Self::around(store, disk)
    }

    fn around(store: Store, disk: SimulatedDisk) -> Self {
        let now = Time { moment: Moment(0), wall: START_TIME };
        let mut broker = Broker::new(store, Limits::default(), [0; 32], now);
        broker.seed("/", Some(&DefaultUser::guest()));
        let mut harness = Self {
            node: Node::new(broker, Settings::default()),
            disk,
            now,
            last_event: u64::MAX,
            clients: Vec::new(),
            holds_syncs: false,
            starts: 0,
        };
        harness.broker.request_sync();
        harness.run_until_idle();
        harness
    }

    /// Stops the broker in good order, and starts it again from the disk.
    pub fn restart(&mut self) {
        self.hold_syncs(false);
        self.node.shut_down().expect("the disk works");
        self.clients.write(&mut self.node);
        self.cut_power();
    }

    /// Loses every connection and whatever was not synced, and starts again from the disk.
    pub fn cut_power(&mut self) {
        self.disk.cut_power();
        self.hold_syncs(false);
        self.clients.iter_mut().for_each(|client| client.connection = None);
        let budget = self.broker.store().usage().memory_budget as usize;
        let (store, recovered) =
            Store::open(Box::new(self.disk.clone()), budget).expect("the store recovers");
        self.starts = self.starts.wrapping_add(1);
        let limits = self.broker.limits().clone();
        let mut broker = Broker::new(store, limits, [self.starts; 32], self.now);
        broker.restore(recovered).expect("the broker reads its own records");
        self.node = Node::new(broker, self.protocols.settings.clone());
        self.run_until_idle();
    }

    /// While they are held, no sync of the disk finishes.
    pub fn hold_syncs(&mut self, held: bool) {
        self.holds_syncs = held;
        self.disk.hold_syncs(held);
    }
}

/// The clients.
impl Harness {
    /// Logs in as `guest` from loopback with no heartbeats, opens channel 1, and forgets the answers.
    pub fn connect(&mut self) -> ClientId {
        self.connect_to("amqp://?heartbeat=0")
    }

    /// The same with the user, virtual host and heartbeat of a URL. It must be let in.
    pub fn connect_to(&mut self, url: &str) -> ClientId {
        let client = Client::new(&url.parse().expect("a valid URL"), "harness", self.now.moment);
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let addresses = Some((loopback(0x8000 | self.clients.len() as u16), loopback(5672)));
        let id = self.add_client(client, Peer { addresses, ..Peer::default() });
        self.run_until_idle();
        assert_eq!(self[id].received.last(), Some(&Received::Opened));
        self.call(id, ChannelOpen::default());
        id
    }

    /// Only opens a socket.
    pub fn add_client(&mut self, client: Client, peer: Peer) -> ClientId {
        self.node.begin_turn(self.now);
        self.clients.push(SimulatedClient {
            client,
            received: Vec::new(),
            connection: Some(self.node.connect(peer)),
            is_reading: true,
            sends_heartbeats: true,
            raw_output: None,
            inbox: Inbox::default(),
            unhandled: Vec::new(),
            next: Next::MoreInput,
            has_output: false,
            has_hung_up: false,
        });
        ClientId(self.clients.len() - 1)
    }

    /// Sends a method on channel 1, runs until idle, and takes all that the client has received.
    pub fn call(&mut self, id: ClientId, method: impl Encode) -> Vec<Received> {
        self[id].client.send(1, method);
        self.run_until_idle();
        mem::take(&mut self[id].received)
    }

    /// Takes the messages out of what the client has received, and leaves the rest.
    pub fn take_messages(&mut self, id: ClientId) -> Vec<ReceivedMessage> {
        let messages =
            self[id].received.extract_if(.., |received| matches!(received, Received::Message(_)));
        let message =
            |received| if let Received::Message(message) = received { Some(message) } else { None };
        messages.filter_map(message).collect()
    }

    /// Closes the client's socket without a word. What it has already sent still arrives.
    pub fn hang_up(&mut self, id: ClientId) {
        self[id].has_hung_up = true;
    }
}

/// Time.
impl Harness {
    /// One turn of the loop.
    pub fn turn(&mut self) {
        self.node.turn(self.now, &mut self.clients).expect("the disk works");
    }

    /// Takes turns until nothing is left to do at this moment.
    pub fn run_until_idle(&mut self) {
        for _ in 0..MOST_TURNS {
            self.turn();
            let is_due = self.node.next_deadline().is_some_and(|at| at <= self.now.moment);
            let is_syncing = self.disk.is_syncing() && !self.holds_syncs;
            let is_busy = is_due || is_syncing || self.clients.iter().any(SimulatedClient::is_busy);
            if !is_busy || self.has_given_up() {
                return;
            }
        }
        panic!("the broker never comes to rest");
    }

    fn has_given_up(&self) -> bool {
        self.broker.trace().end() > self.last_event
    }

    /// Moves the clock from one deadline to the next, and runs until idle at each.
    pub fn advance(&mut self, duration: Duration) {
        let end = self.now.moment + duration;
        self.run_until_idle();
        while self.now.moment < end && !self.has_given_up() {
            let heartbeats = self.clients.iter().filter_map(SimulatedClient::next_heartbeat);
            let next = heartbeats.chain(self.node.next_deadline()).fold(end, Moment::min);
            let moment = next.max(self.now.moment);
            let wall = self.now.wall + (moment.0 / 1000 - self.now.moment.0 / 1000);
            self.now = Time { moment, wall };
            for client in self.clients.iter_mut().filter(|client| client.sends_heartbeats) {
                client.sends_heartbeats = client.client.handle_timeout(moment).is_ok();
            }
            self.run_until_idle();
        }
    }
}

impl Network for Vec<SimulatedClient> {
    fn read(&mut self, node: &mut Node) {
        while let Some(key) = node.poll_resumed() {
            find(self, key).into_iter().for_each(|client| client.next = Next::Turn);
        }
        for client in self {
            if client.has_input() && node.has_budget() {
                client.offer_input(node);
            }
        }
    }

    fn write(&mut self, node: &mut Node) {
        while let Some(key) = node.poll_output() {
            find(self, key).into_iter().for_each(|client| client.has_output = true);
        }
        self.iter_mut().for_each(|client| client.take_output(node));
    }
}

fn find(clients: &mut [SimulatedClient], key: ClientKey) -> Option<&mut SimulatedClient> {
    clients.iter_mut().find(|client| client.connection == Some(key))
}

impl SimulatedClient {
    fn is_busy(&self) -> bool {
        self.has_input() || (self.connection.is_some() && self.has_output && self.is_reading)
    }

    fn has_input(&self) -> bool {
        self.connection.is_some() && self.after_input() != After::Wait
    }

    fn after_input(&self) -> After {
        let (is_readable, has_hung_up) = (!self.client.outbox.is_empty(), self.has_hung_up);
        self.next.after(Unread { is_readable, has_hung_up, has_ended: has_hung_up && !is_readable })
    }

    fn next_heartbeat(&self) -> Option<Moment> {
        self.client.next_deadline().filter(|_| self.sends_heartbeats && self.connection.is_some())
    }

    fn offer_input(&mut self, node: &mut Node) {
        let Some(key) = self.connection else { return };
        let outbox = &mut self.client.outbox;
        if self.next.takes_more() {
            let size = outbox.slices().next().map_or(0, |slice| slice.len().min(READ_SIZE));
            outbox.slices().take(1).for_each(|slice| self.unhandled.extend(&slice[..size]));
            outbox.advance(size);
        }
        let Consumed { bytes, next } = node.handle_input(key, &self.unhandled);
        self.unhandled.drain(..bytes);
        self.next = next;
        if self.after_input() == After::Close {
            self.connection = None;
            node.disconnect(key);
        }
    }

    fn take_output(&mut self, node: &mut Node) {
        let Some(key) = self.connection.filter(|_| self.has_output) else { return };
        if self.is_reading || self.has_hung_up {
            self.has_output = false;
            let bytes = node.outbox(key).take_bytes();
            if !bytes.is_empty() {
                node.handle_written(key);
            }
            if !self.has_hung_up {
                self.hear(&bytes);
            }
        }
        if node.is_finished(key) {
            self.connection = None;
            node.disconnect(key);
        }
    }

    fn hear(&mut self, bytes: &[u8]) {
        if let Some(output) = &mut self.raw_output {
            return output.extend_from_slice(bytes);
        }
        self.inbox.extend(bytes);
        while let Some(event) = self.client.next_event(&mut self.inbox).expect("valid AMQP") {
            self.received.push(event.into());
        }
    }
}

impl Deref for Harness {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl DerefMut for Harness {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.node
    }
}

impl Index<ClientId> for Harness {
    type Output = SimulatedClient;

    fn index(&self, id: ClientId) -> &SimulatedClient {
        &self.clients[id.0]
    }
}

impl IndexMut<ClientId> for Harness {
    fn index_mut(&mut self, id: ClientId) -> &mut SimulatedClient {
        &mut self.clients[id.0]
    }
}
