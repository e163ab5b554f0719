//! What has been declared: virtual hosts, and the exchanges, queues and bindings in them.
//!
//! Names are looked up once, when something is declared or bound; from then on things know each
//! other by key. A binding exists only while both its ends do.

mod editor;
mod parameters;
mod policy;
mod records;
mod removal;

use std::collections::BTreeMap;

pub use editor::{DeleteIf, Editor, check_not_default};
pub use parameters::{ParameterName, Parameters};
pub use policy::{AppliedPolicy, Policy, Rank};
pub use records::{UnreadableRecord, restore};

use super::exchange::{Destination, Exchange, Inbound};
use super::name::{Name, Resource};
use super::queue::{Queue, QueueKind};
use crate::arena::{Arena, Key};
use crate::broker::Error;
use crate::message::{Table, TableBuf};
use crate::store::RecordId;

/// What an operator says about a virtual host.
#[derive(Clone, Debug, Default)]
pub struct VirtualHostSettings {
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueKind,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
    /// Whether messages are copied to `amq.rabbitmq.trace`. Not kept across a restart.
    pub tracing: bool,
}

#[derive(Default)]
pub struct VirtualHost {
    pub name: Name,
    pub settings: VirtualHostSettings,
    /// The default exchange is among them, under the empty name.
    pub exchanges: BTreeMap<Name, Key<Exchange>>,
    pub queues: BTreeMap<Name, Key<Queue>>,
    /// The stand-ins for channels that take direct replies. One can only publish to these.
    pub reply_queues: BTreeMap<Name, Key<Queue>>,
    pub policies: BTreeMap<(Rank, Name), Policy>,
    /// How many are open.
    pub connections: u64,
    record: Option<RecordId>,
}

impl VirtualHost {
    pub fn queue(&self, name: &str) -> Result<Key<Queue>, Error> {
        let queue = self.queues.get(name.as_bytes()).copied();
        queue.ok_or_else(|| Resource::queue(name, &self.name).not_found())
    }

    pub fn exchange(&self, name: &str) -> Result<Key<Exchange>, Error> {
        let exchange = self.exchanges.get(name.as_bytes()).copied();
        exchange.ok_or_else(|| Resource::exchange(name, &self.name).not_found())
    }

    /// Its exchanges, and then its queues.
    pub fn contents(&self) -> impl Iterator<Item = Destination> {
        let exchanges = self.exchanges.values().copied().map(Destination::Exchange);
        exchanges.chain(self.queues.values().copied().map(Destination::Queue))
    }
}

#[derive(Clone, Copy)]
pub struct BindingRequest<'a> {
    pub source: Key<Exchange>,
    pub destination: Destination,
    pub binding_key: &'a str,
    pub arguments: Table<'a>,
}

/// All that tells one binding from another, since a binding has no `Key`.
pub struct BindingId {
    pub source: Key<Exchange>,
    pub destination: Destination,
    pub key: Name,
    /// In canonical form.
    pub arguments: TableBuf,
}

impl BindingId {
    pub fn request(&self) -> BindingRequest<'_> {
        let Self { source, destination, ref key, ref arguments } = *self;
        BindingRequest { source, destination, binding_key: key, arguments: arguments.as_table() }
    }
}

/// The contents of a deleted virtual host stay in their arenas for a few turns more. To list what
/// exists, start from `vhosts_by_name`.
#[derive(Default)]
pub struct Topology {
    pub vhosts: Arena<VirtualHost>,
    pub vhosts_by_name: BTreeMap<Name, Key<VirtualHost>>,
    pub exchanges: Arena<Exchange>,
    pub queues: Arena<Queue>,
    pub binding_count: usize,
    pub parameters: Parameters,
}

impl Topology {
    pub fn vhost(&self, name: &str) -> Option<Key<VirtualHost>> {
        self.vhosts_by_name.get(name.as_bytes()).copied()
    }

    pub fn resource(&self, destination: Destination) -> Resource<'_> {
        match destination {
            Destination::Queue(queue) => self.queues[queue].resource(),
            Destination::Exchange(exchange) => self.exchanges[exchange].resource(),
        }
    }

    /// A binding is durable if both its ends are.
    pub fn is_durable(&self, binding: BindingRequest) -> bool {
        self.exchanges[binding.source].durable
            && match binding.destination {
                Destination::Queue(queue) => self.queues[queue].is_durable(),
                Destination::Exchange(exchange) => self.exchanges[exchange].durable,
            }
    }

    fn inbound(&mut self, destination: Destination) -> &mut Inbound {
        match destination {
            Destination::Queue(queue) => &mut self.queues[queue].inbound,
            Destination::Exchange(exchange) => &mut self.exchanges[exchange].inbound,
        }
    }
}
