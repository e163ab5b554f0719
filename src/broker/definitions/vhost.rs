//! A virtual host: a namespace of exchanges and queues, with its own policies and limits.

use std::collections::BTreeMap;

use super::policy::{Policy, Rank};
use super::queue_kind::QueueKind;
use crate::broker::error::Error;
use crate::broker::keys::{Destination, ExchangeKey, QueueKey};
use crate::broker::name::{Name, Resource};
use crate::store::RecordId;

/// What an operator says about a virtual host.
#[derive(Clone, Debug, Default)]
pub struct VirtualHostSettings {
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueKind,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
    /// It cannot be deleted until this is cleared.
    pub is_protected: bool,
    /// Whether messages are copied to `amq.rabbitmq.trace`. Not kept across a restart.
    pub tracing: bool,
}

#[derive(Default)]
pub struct VirtualHost {
    pub name: Name,
    pub settings: VirtualHostSettings,
    /// The default exchange is among them, under the empty name.
    pub exchanges: BTreeMap<Name, ExchangeKey>,
    pub queues: BTreeMap<Name, QueueKey>,
    /// The hidden queues through which direct replies pass. One can only publish to these.
    pub reply_queues: BTreeMap<Name, QueueKey>,
    pub policies: BTreeMap<(Rank, Name), Policy>,
    /// How many clients have opened it.
    pub connections: u64,
    pub record: Option<RecordId>,
}

impl VirtualHost {
    pub fn queue(&self, name: &str) -> Result<QueueKey, Error> {
        let queue = self.queues.get(name.as_bytes()).copied();
        queue.ok_or_else(|| Resource::queue(name, &self.name).not_found())
    }

    pub fn exchange(&self, name: &str) -> Result<ExchangeKey, Error> {
        let exchange = self.exchanges.get(name.as_bytes()).copied();
        exchange.ok_or_else(|| Resource::exchange(name, &self.name).not_found())
    }

    /// Its exchanges, and then its queues.
    pub fn contents(&self) -> impl Iterator<Item = Destination> {
        let exchanges = self.exchanges.values().copied().map(Destination::Exchange);
        exchanges.chain(self.queues.values().copied().map(Destination::Queue))
    }
}
