//! The connections to other brokers, as the poll loop sees them.
//!
//! A remote has two owners, its shovel and its socket, and is removed when both have let go.

use std::collections::VecDeque;
use std::{io, mem};

use crate::arena::{Arena, Key, RunQueue};
use crate::outbox::Outbox;
use crate::protocols::amqp::client::{Client, Inbox, Url};
use crate::time::Moment;
use crate::transport::{Consumed, Next, Peer, SocketHandler};

pub struct Remote {
    pub(super) client: Client,
    pub(super) inbox: Inbox,
    url: Url,
    name: String,
    has_socket: bool,
    has_shovel: bool,
    /// Why there is no socket any more, or never was one.
    pub(super) failure: Option<String>,
    /// Input has come since the shovel last asked for some.
    pub(super) has_input: bool,
    /// And then came again, so the socket is not read until the shovel does ask.
    is_paused: bool,
}

#[derive(Default)]
pub struct Remotes {
    pub(super) all: Arena<Remote>,
    to_dial: VecDeque<Key<Remote>>,
    resumed: RunQueue<Remote>,
    pub(super) with_output: RunQueue<Remote>,
}

/// For the shovels.
impl Remotes {
    pub(super) fn open(&mut self, url: &Url, name: &str) -> Key<Remote> {
        let key = self.all.insert(Remote {
            client: Client::default(),
            inbox: Inbox::default(),
            url: url.clone(),
            name: name.into(),
            has_socket: false,
            has_shovel: true,
            failure: None,
            has_input: false,
            is_paused: false,
        });
        self.to_dial.push_back(key);
        key
    }

    pub(super) fn ask_for_input(&mut self, key: Key<Remote>) {
        self.all[key].has_input = false;
        if mem::take(&mut self.all[key].is_paused) {
            self.resumed.push(key);
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !(self.to_dial.is_empty() && self.resumed.is_empty())
    }

    pub(super) fn close(&mut self, key: Key<Remote>) {
        self.all[key].has_shovel = false;
        match self.all[key].has_socket {
            true => self.with_output.push(key),
            false => drop(self.all.remove(key)),
        }
    }
}

/// For whoever makes the sockets.
impl Remotes {
    /// A remote that needs a socket. The answer is `handle_connected` or `handle_failure`.
    pub fn poll_dial(&mut self) -> Option<Key<Remote>> {
        self.to_dial.pop_front()
    }

    /// `None` once its shovel has given up on it.
    pub fn url(&self, key: Key<Remote>) -> Option<&Url> {
        self.all.get(key).map(|remote| &remote.url)
    }

    pub fn handle_connected(&mut self, key: Key<Remote>, now: Moment) {
        let remote = &mut self.all[key];
        (remote.client, remote.has_socket) = (Client::new(&remote.url, &remote.name, now), true);
        self.with_output.push(key);
    }
}

impl SocketHandler for Remotes {
    type Session = Remote;

    fn connect(&mut self, _: Peer) -> Key<Remote> {
        unreachable!("remotes are dialled, and have no listener")
    }

    fn handle_input(&mut self, key: Key<Remote>, input: &[u8]) -> Consumed {
        let remote = &mut self.all[key];
        if !input.is_empty() {
            remote.inbox.extend(input);
            remote.is_paused |= mem::replace(&mut remote.has_input, true);
        }
        let next = if remote.is_paused { Next::Unblocked } else { Next::MoreInput };
        Consumed { bytes: input.len(), next }
    }

    /// Input is only copied here. The budget is spent when a shovel looks at it.
    fn has_budget(&self) -> bool {
        true
    }

    fn poll_resumed(&mut self) -> Option<Key<Remote>> {
        self.resumed.pop()
    }

    fn poll_output(&mut self) -> Option<Key<Remote>> {
        self.with_output.pop()
    }

    fn outbox(&mut self, key: Key<Remote>) -> &mut Outbox {
        &mut self.all[key].client.outbox
    }

    fn handle_written(&mut self, _: Key<Remote>) {}

    fn handle_write_failure(&mut self, _: Key<Remote>) {}

    fn handle_failure(&mut self, key: Key<Remote>, error: &io::Error) {
        self.all[key].failure.get_or_insert_with(|| error.to_string());
    }

    fn is_finished(&self, key: Key<Remote>) -> bool {
        !self.all[key].has_shovel
    }

    fn disconnect(&mut self, key: Key<Remote>) {
        self.all[key].failure.get_or_insert_with(|| "the connection was closed".into());
        self.all[key].has_socket = false;
        if !self.all[key].has_shovel {
            self.all.remove(key);
        }
    }
}
