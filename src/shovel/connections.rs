//! The shovels' client connections, to other brokers and to this one, as the poll loop sees them.
//!
//! A connection has two owners, its shovel and its socket, and is removed when both have let go.

use std::collections::VecDeque;
use std::{io, mem};

#[cfg(feature = "mqtt")]
use super::mqtt::Translator;
use crate::arena::{Arena, Key, RunQueue};
use crate::outbox::Outbox;
use crate::protocols::amqp::client::{Client, Inbox, Url};
#[cfg(feature = "mqtt")]
use crate::protocols::scheme::Scheme;
use crate::time::Moment;
use crate::transport::{Consumed, Next, Peer, SocketHandler};

/// What a pipe to this broker can grow to, and the same if it is opened while memory is tight.
const PIPE_CAPACITY: usize = 256 << 10;
const SMALL_PIPE_CAPACITY: usize = 32 << 10;

pub struct Connection {
    pub(super) client: Client,
    pub(super) inbox: Inbox,
    /// Stands between `client` and the socket, if the other broker speaks MQTT.
    #[cfg(feature = "mqtt")]
    translator: Option<Box<Translator>>,
    url: Url,
    name: String,
    has_socket: bool,
    has_shovel: bool,
    /// Why there is no socket any more, or never was one.
    pub(super) failure: Option<String>,
    /// Input has come since the shovel last asked for some.
    pub(super) has_input: bool,
    /// Input has come twice, so the socket is not read until the shovel asks for more.
    is_paused: bool,
    /// The bytes that it has sent and received. Its pipe cannot have grown to more.
    traffic: usize,
    /// It is charged once, since messages pass through a pipe in only one direction.
    pipe_capacity: usize,
}

#[derive(Default)]
pub struct Connections {
    pub(super) all: Arena<Connection>,
    to_dial: VecDeque<Key<Connection>>,
    resumed: RunQueue<Connection>,
    pub(super) with_output: RunQueue<Connection>,
    pub(super) is_memory_tight: bool,
}

impl Connection {
    /// The bytes of its buffers, and of its pipe if it leads to this broker.
    pub(super) fn memory(&self) -> usize {
        let pipe = if self.url.host.is_empty() { self.traffic.min(self.pipe_capacity) } else { 0 };
        let memory = self.inbox.capacity() + self.client.outbox.capacity() + pipe;
        #[cfg(feature = "mqtt")]
        let memory = memory + self.translator.as_ref().map_or(0, |it| it.memory());
        memory
    }

    /// Frees the buffers that have grown past `keep` and are no longer needed.
    pub(super) fn shrink(&mut self, keep: usize) {
        self.inbox.shrink(keep);
        if self.client.outbox.is_empty() && self.client.outbox.capacity() > keep {
            self.client.outbox = Outbox::default();
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        #[cfg(feature = "mqtt")]
        if let Some(translator) = &self.translator {
            return translator.client.next_deadline();
        }
        self.client.next_deadline()
    }

    /// Sends a heartbeat if one is due. A shovel that is not `listening` cannot tell silence.
    pub(super) fn handle_timeout(&mut self, now: Moment, listening: bool) -> Result<(), String> {
        #[cfg(feature = "mqtt")]
        if let Some(Translator { client, .. }) = self.translator.as_deref_mut() {
            if !listening {
                client.excuse_silence();
            }
            return client.handle_timeout(now).map_err(|error| error.to_string());
        }
        if !listening {
            self.client.excuse_silence();
        }
        self.client.handle_timeout(now).map_err(|error| error.to_string())
    }

    fn receive(&mut self, input: &[u8]) {
        #[cfg(feature = "mqtt")]
        if let Some(translator) = &mut self.translator {
            self.failure = self.failure.take().or(translator.handle_packets(input).err());
            return self.inbox.extend(&translator.to_shovel.take_bytes());
        }
        self.inbox.extend(input);
    }

    /// Passes what the client has written through the translator, if there is one.
    fn translate(&mut self) {
        #[cfg(feature = "mqtt")]
        if let Some(translator) = &mut self.translator {
            self.failure =
                self.failure.take().or(translator.handle_frames(&mut self.client.outbox).err());
            self.has_input |= !translator.to_shovel.is_empty();
            self.inbox.extend(&translator.to_shovel.take_bytes());
        }
    }
}

/// For the shovels.
impl Connections {
    pub(super) fn open(&mut self, url: &Url, name: &str) -> Key<Connection> {
        let key = self.all.insert(Connection {
            client: Client::default(),
            inbox: Inbox::default(),
            url: if url.host.is_empty() { Url::in_process(&url.vhost) } else { url.clone() },
            name: name.into(),
            #[cfg(feature = "mqtt")]
            translator: None,
            has_socket: false,
            has_shovel: true,
            failure: None,
            has_input: false,
            is_paused: false,
            traffic: 0,
            pipe_capacity: if self.is_memory_tight { SMALL_PIPE_CAPACITY } else { PIPE_CAPACITY },
        });
        self.to_dial.push_back(key);
        key
    }

    pub(super) fn ask_for_input(&mut self, key: Key<Connection>) {
        self.all[key].has_input = false;
        if mem::take(&mut self.all[key].is_paused) {
            self.resumed.push(key);
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !(self.to_dial.is_empty() && self.resumed.is_empty())
    }

    pub(super) fn close(&mut self, key: Key<Connection>) {
        self.all[key].has_shovel = false;
        match self.all[key].has_socket {
            true => self.with_output.push(key),
            false => drop(self.all.remove(key)),
        }
    }
}

/// For the poll loop, which makes the sockets.
impl Connections {
    /// A connection that needs a socket. The answer is `handle_connected` or `handle_failure`.
    pub fn poll_dial(&mut self) -> Option<Key<Connection>> {
        self.to_dial.pop_front()
    }

    /// `None` once its shovel has given up on it. With no host, it leads to this broker.
    pub fn url(&self, key: Key<Connection>) -> Option<&Url> {
        self.all.get(key).map(|connection| &connection.url)
    }

    /// How many bytes the connection's pipe may hold, if it leads to this broker.
    pub fn pipe_capacity(&self, key: Key<Connection>) -> usize {
        self.all[key].pipe_capacity
    }

    pub fn handle_connected(&mut self, key: Key<Connection>, now: Moment) {
        let connection = &mut self.all[key];
        connection.has_socket = true;
        match connection.url.scheme {
            #[cfg(feature = "mqtt")]
            Scheme::Mqtt => {
                connection.translator = Some(Box::new(Translator::new(&connection.url, now)))
            }
            _ => connection.client = Client::new(&connection.url, &connection.name, now),
        }
        self.with_output.push(key);
    }
}

impl SocketHandler for Connections {
    type Session = Connection;

    fn connect(&mut self, _: Peer) -> Key<Connection> {
        unreachable!("shovels have no listener")
    }

    fn handle_input(&mut self, key: Key<Connection>, input: &[u8]) -> Consumed {
        let connection = &mut self.all[key];
        if !input.is_empty() {
            connection.traffic = connection.traffic.saturating_add(input.len());
            connection.receive(input);
            connection.is_paused |= mem::replace(&mut connection.has_input, true);
        }
        let next = if connection.is_paused { Next::Unblocked } else { Next::MoreInput };
        Consumed { bytes: input.len(), next }
    }

    /// Input is only copied here. The work budget is spent when a shovel looks at it.
    fn has_budget(&self) -> bool {
        true
    }

    fn is_memory_tight(&self) -> bool {
        self.is_memory_tight
    }

    fn poll_resumed(&mut self) -> Option<Key<Connection>> {
        self.resumed.pop()
    }

    fn poll_output(&mut self) -> Option<Key<Connection>> {
        let key = self.with_output.pop()?;
        self.all.get_mut(key).into_iter().for_each(Connection::translate);
        Some(key)
    }

    fn outbox(&mut self, key: Key<Connection>) -> &mut Outbox {
        let connection = &mut self.all[key];
        #[cfg(feature = "mqtt")]
        if let Some(translator) = &mut connection.translator {
            return &mut translator.client.outbox;
        }
        &mut connection.client.outbox
    }

    fn handle_written(&mut self, key: Key<Connection>) {
        let connection = &mut self.all[key];
        let sent = connection.client.outbox.take_sent_count();
        connection.traffic = connection.traffic.saturating_add(sent);
        connection.translate();
    }

    fn handle_write_failure(&mut self, _: Key<Connection>) {}

    fn handle_failure(&mut self, key: Key<Connection>, error: &io::Error) {
        self.all[key].failure.get_or_insert_with(|| error.to_string());
    }

    fn is_finished(&self, key: Key<Connection>) -> bool {
        !self.all[key].has_shovel
    }

    fn disconnect(&mut self, key: Key<Connection>) {
        self.all[key].failure.get_or_insert_with(|| "the connection was closed".into());
        self.all[key].has_socket = false;
        if !self.all[key].has_shovel {
            self.all.remove(key);
        }
    }
}
