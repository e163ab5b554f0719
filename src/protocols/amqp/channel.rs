//! The state of one open channel. Its consumers and unacked deliveries are in the broker's session.

use std::collections::{BTreeMap, VecDeque};

use super::assembly::Assembly;
use crate::broker::delivery::Committed;
use crate::broker::keys::{ConsumerKey, SessionKey};
use crate::broker::name::Name;
use crate::message::Draft;
use crate::protocols::confirms::Confirms;

pub struct Channel {
    pub number: u16,
    pub session: SessionKey,
    pub mode: Mode,
    pub(super) assembly: Assembly,
    /// The limit for consumers yet to come, from `basic.qos`.
    pub prefetch: u16,
    /// By consumer tag.
    pub consumers: BTreeMap<Name, ConsumerKey>,
    /// What an empty queue name stands for.
    pub(super) last_declared_queue: Option<Name>,
}

/// A channel leaves `Plain` at most once.
pub enum Mode {
    Plain,
    Confirm(Confirms),
    Transaction(Box<Transaction>),
}

/// What the channel adds to the broker's transaction.
#[derive(Default)]
pub struct Transaction {
    pub publishes: usize,
    /// Mandatory messages that reach no queue. They are returned at the commit.
    pub(super) returns: VecDeque<Draft>,
    pub(super) returns_size: usize,
    /// Set while the commit is done and the returns are still being sent.
    pub(super) committed: Option<Committed>,
}

impl Channel {
    pub(super) fn new(number: u16, session: SessionKey) -> Self {
        Self {
            number,
            session,
            mode: Mode::Plain,
            assembly: Assembly::default(),
            prefetch: 0,
            consumers: BTreeMap::new(),
            last_declared_queue: None,
        }
    }

    /// The bytes of its half-sent message, and of the returns that wait for a commit.
    pub(super) fn unfinished_size(&self) -> usize {
        let returns = if let Mode::Transaction(open) = &self.mode { open.returns_size } else { 0 };
        self.assembly.draft.bytes.capacity() + returns
    }
}
