//! The HTTP API as a state machine: requests go in, responses come out, and a [`Broker`] changes.
//!
//! Like the broker, it has no socket or clock. `leveret ctl` and the page are its clients, so each
//! operation exists once. A request is checked by `auth`, finds its handler among the `routes`, and
//! is answered at once or by a `job` that takes several turns. The answer to a change waits until
//! the change is on disk.

mod api;
mod auth;
mod body;
mod call;
mod http;
mod job;
mod json;
mod listing;
mod memory;
mod page;
mod precondition;
mod rates;
mod routes;
mod sample;
mod session;
mod websocket;

use std::net::SocketAddr;

use crate::fields::Fields;
pub(crate) use api::node::RABBITMQ_VERSION;
pub use api::scenes::record_scene;
pub use auth::Role;
use rates::Rates;
pub use routes::{ROUTES, Route};
use sample::Sample;
pub use session::Session;
pub use websocket::{WebSocketOffer, WebSockets};

use crate::arena::{Arena, Key, RunQueue};
use crate::broker::Broker;
use crate::broker::budget::PHASE;
use crate::broker::definitions::ParameterName;
use crate::outbox::Outbox;
use crate::protocols::{self, Protocols};
use crate::shovel;
use crate::time::Moment;
use crate::transport::{Consumed, Peer, SocketHandler};

/// How many HTTP connections there may be.
pub const MAX_SESSIONS: usize = 64;

/// What the API reports about the process. The server fills it in, since the broker cannot.
#[derive(Default)]
pub struct NodeInfo {
    /// Each with its protocol, as RabbitMQ names it.
    pub listeners: Vec<(&'static str, SocketAddr)>,
    /// How many messaging clients there is room for.
    pub max_connections: usize,
    pub shovels: Vec<shovel::Status>,
    pub websockets: WebSockets,
    /// For each protocol with a TLS listener, when its certificate expires, in seconds since 1970.
    pub certificates: Vec<(&'static str, u64)>,
    pub measure_memory: Option<fn() -> ProcessMemory>,
    /// `None` in an embedded broker, since the logger belongs to the host program.
    pub set_log_level: Option<fn(log::LevelFilter)>,
    /// What requests have asked the server to do. It takes them after each turn.
    pub commands: Vec<Command>,
}

impl NodeInfo {
    fn process_memory(&self) -> ProcessMemory {
        self.measure_memory.map(|measure| measure()).unwrap_or_default()
    }
}

/// In bytes. Both are zero where the system does not report them.
#[derive(Default)]
pub struct ProcessMemory {
    pub resident: u64,
    /// The part of `resident` that is mapped from files: the program and its libraries.
    pub code: u64,
}

pub enum Command {
    Stop,
    RestartShovel(ParameterName),
}

#[derive(Default)]
pub struct Admin {
    pub node: NodeInfo,
    rates: Rates,
    sample: Sample,
    sessions: Arena<Session>,
    resumed: RunQueue<Session>,
    with_output: RunQueue<Session>,
    /// The bytes that it was last charged in the memory account.
    charged: usize,
}

impl Admin {
    /// Pairs it with the broker for one turn. Reading requests and running jobs each get a work
    /// budget.
    pub fn serving<'a>(&'a mut self, node: &'a mut protocols::Node) -> Service<'a> {
        let protocols::Node { broker, protocols, .. } = node;
        let reading_ends = broker.steps() + PHASE;
        Service { admin: self, broker, protocols, reading_ends }
    }

    /// When the next turn is due if no input comes and no sync completes.
    pub fn next_deadline(&self, broker: &Broker) -> Option<Moment> {
        let has_work = !(self.resumed.is_empty() && self.with_output.is_empty());
        if has_work || self.sample.needs_update(broker.trace()) {
            return Some(Moment::default());
        }
        self.sessions.iter().filter_map(|(_, it)| it.deadline(broker, self.is_full())).min()
    }

    /// Whether all connection slots are in use, so that idle connections should be closed sooner.
    fn is_full(&self) -> bool {
        self.sessions.len() >= MAX_SESSIONS
    }
}

/// The state that handlers and jobs read and change.
struct Backend<'a> {
    broker: &'a mut Broker,
    protocols: &'a mut Protocols,
    node: &'a mut NodeInfo,
    rates: &'a mut Rates,
    sample: &'a Sample,
    /// How many bytes the request's body, or its response, may take.
    max_bytes: usize,
}

impl Backend<'_> {
    fn reborrow(&mut self) -> Backend<'_> {
        let Backend { broker, protocols, node, rates, sample, max_bytes } = self;
        Backend { broker, protocols, node, rates, sample, max_bytes: *max_bytes }
    }
}

/// An [`Admin`] together with the broker that it administers.
pub struct Service<'a> {
    admin: &'a mut Admin,
    broker: &'a mut Broker,
    protocols: &'a mut Protocols,
    /// No more requests are read in this turn once the broker's work budget has been spent up to
    /// here.
    reading_ends: u64,
}

impl Service<'_> {
    /// Gives each job its share of the turn, releases the responses that waited for the disk, and
    /// ends the connections whose time is up. It belongs between reading and writing.
    pub fn advance(&mut self) {
        let (now, is_full) = (self.broker.now().moment, self.admin.is_full());
        self.admin.sample.update(self.broker.trace(), now);
        let is_due = |it: &Session| it.deadline(self.broker, is_full).is_some_and(|at| at <= now);
        let due = self.admin.sessions.iter().filter(|(_, session)| is_due(session));
        let due: Vec<_> = due.map(|(key, _)| key).collect();
        for &key in &due {
            self.broker.budget().begin_slice(PHASE / due.len() as u64);
            let (session, mut backend) = self.with_backend(key);
            session.advance(&mut backend);
            self.admin.with_output.push(key);
        }
    }

    /// A connection whose WebSocket handshake is over. Its socket is now the caller's to move.
    pub fn poll_upgraded(&mut self) -> Option<(Key<Session>, Peer)> {
        self.admin
            .sessions
            .iter_mut()
            .find_map(|(key, session)| Some((key, session.take_upgrade()?)))
    }

    /// Starts to import a definitions file, as a request from within the process.
    pub fn begin_import(&mut self, json: &[u8]) -> Key<Session> {
        let head =
            format!("POST /api/definitions HTTP/1.0\r\nContent-Length: {}\r\n\r\n", json.len());
        let key = self.connect(Peer::default());
        self.handle_input(key, &[head.as_bytes(), json].concat());
        key
    }

    /// Continues the import. Once it is done, returns its warnings or the reason why it failed.
    pub fn poll_import(&mut self, key: Key<Session>) -> Option<Result<Vec<String>, String>> {
        self.advance();
        let response = self.outbox(key).take_bytes();
        let body = response.windows(4).position(|end| end == b"\r\n\r\n")? + 4;
        self.disconnect(key);
        let fields = Fields::parse(&response[body..]).unwrap_or_default();
        Some(match fields.text("reason") {
            Ok(reason) => Err(reason.into()),
            Err(_) => Ok(fields.words("warnings").ok().flatten().unwrap_or_default()),
        })
    }

    fn with_backend(&mut self, key: Key<Session>) -> (&mut Session, Backend<'_>) {
        let max_bytes = self.admin.room_for(key, self.broker.memory());
        let Admin { node, rates, sample, sessions, .. } = self.admin;
        (
            &mut sessions[key],
            Backend {
                broker: self.broker,
                protocols: self.protocols,
                node,
                rates,
                sample,
                max_bytes,
            },
        )
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        self.admin.charge(self.broker);
    }
}

impl SocketHandler for Service<'_> {
    type Session = Session;

    fn connect(&mut self, peer: Peer) -> Key<Session> {
        self.admin.sessions.insert(Session::new(peer, self.broker.now().moment))
    }

    /// HTTP itself has no use for the name, but the protocol of a WebSocket may log in with it.
    fn handle_certificate(&mut self, key: Key<Session>, name: String) {
        self.admin.sessions[key].peer.certificate_name = Some(name);
    }

    fn handle_input(&mut self, key: Key<Session>, input: &[u8]) -> Consumed {
        self.broker.budget().spend(1024 + input.len() / 32);
        self.broker.budget().begin_slice(PHASE);
        self.admin.with_output.push(key);
        let is_full = self.admin.is_full();
        let (session, mut backend) = self.with_backend(key);
        session.handle_input(input, is_full, &mut backend)
    }

    fn has_budget(&self) -> bool {
        self.broker.steps() < self.reading_ends
    }

    fn poll_resumed(&mut self) -> Option<Key<Session>> {
        self.admin.resumed.pop()
    }

    fn poll_output(&mut self) -> Option<Key<Session>> {
        self.admin.with_output.pop()
    }

    fn outbox(&mut self, key: Key<Session>) -> &mut Outbox {
        &mut self.admin.sessions[key].outbox
    }

    fn handle_written(&mut self, key: Key<Session>) {
        if self.admin.sessions[key].handle_written(self.broker.now().moment) {
            self.admin.resumed.push(key);
        } else {
            self.admin.with_output.push(key); // The outbox has been refilled.
        }
    }

    fn handle_write_failure(&mut self, key: Key<Session>) {
        self.admin.sessions[key].close();
    }

    fn is_logged_in(&self, key: Key<Session>) -> bool {
        self.admin.sessions[key].user().is_some()
    }

    fn is_finished(&self, key: Key<Session>) -> bool {
        self.admin.sessions[key].is_closed()
    }

    fn disconnect(&mut self, key: Key<Session>) {
        self.admin.sessions.remove(key);
    }
}
