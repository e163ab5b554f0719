//! The state of one open channel.

use std::collections::{BTreeMap, VecDeque};

use super::{Assembly, Confirms, Connection, Consumer, Outcome, Publish, Unacked, Window, unpark};
use crate::arena::{Arena, Key};
use crate::broker::context::Context;
use crate::broker::exchange::Exchange;
use crate::broker::message::Draft;
use crate::broker::name::Name;
use crate::broker::post::Receipt;
use crate::broker::router::Route;
use crate::broker::topology::VirtualHost;

pub struct Channel {
    pub connection: Key<Connection>,
    pub number: u16,
    pub vhost: Key<VirtualHost>,
    pub vhost_name: Name,
    pub mode: Mode,
    pub assembly: Assembly,
    pub last_delivery_tag: u64,
    pub unacked: Unacked,
    /// The limit for consumers yet to come, from `basic.qos`.
    pub prefetch: u16,
    /// Over all its consumers, from `basic.qos` with `global`.
    pub window: Window,
    pub consumers: BTreeMap<Name, Key<Consumer>>,
    /// The consumers that wait for room in `window`.
    pub parked: Vec<Key<Consumer>>,
    /// What an empty queue name stands for.
    pub last_declared_queue: Option<Name>,
    /// The name under which it takes direct replies.
    pub reply_queue: Option<Name>,
    pub writable: Writable,
    /// Its `unqueued_size` when that was last added to the broker's.
    pub weighed: usize,
}

impl Channel {
    pub fn new(
        connection: Key<Connection>,
        number: u16,
        vhost: Key<VirtualHost>,
        vhost_name: Name,
    ) -> Self {
        Self {
            connection,
            number,
            vhost,
            vhost_name,
            mode: Mode::Plain,
            assembly: Assembly::default(),
            last_delivery_tag: 0,
            unacked: Unacked::default(),
            prefetch: 0,
            window: Window::default(),
            consumers: BTreeMap::new(),
            parked: Vec::new(),
            last_declared_queue: None,
            reply_queue: None,
            writable: Writable::default(),
            weighed: 0,
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.window.is_full() || self.unacked.is_full()
    }

    #[inline]
    pub fn unpark_if_room(&mut self, consumers: &Arena<Consumer>, context: &mut Context) {
        if !self.parked.is_empty() && !self.is_full() {
            unpark(&mut self.parked, consumers, &mut context.agenda);
        }
    }

    /// The bytes that it has published and no queue has yet.
    pub fn unqueued_size(&self) -> usize {
        self.assembly.size() + if let Mode::Transaction(open) = &self.mode { open.size } else { 0 }
    }
}

/// A channel leaves `Plain` at most once.
pub enum Mode {
    Plain,
    Confirm(Confirms),
    Transaction(Box<Transaction>),
}

/// What takes effect at `tx.commit`.
#[derive(Default)]
pub struct Transaction {
    /// Each was routed when it was published.
    pub publishes: VecDeque<(Publish, Route)>,
    /// The first tag of a run of deliveries, which of them, and how they end.
    pub answers: VecDeque<(u64, u64, Outcome)>,
    /// The mandatory messages that the commit found no queue for.
    pub returns: VecDeque<Draft>,
    /// The memory of `publishes`.
    pub size: usize,
    /// What the commit has come to so far. A large one takes several turns.
    pub receipt: Receipt,
}

/// The exchanges that a channel was last allowed to publish to, so that permissions are not
/// matched again for every message.
#[derive(Default)]
pub struct Writable {
    /// Of the users and permissions, when these were checked.
    pub access_version: u64,
    /// Each with whether a topic permission must still see the routing key.
    pub exchanges: Vec<(Key<Exchange>, bool)>,
}
