//! Everything that has been declared: virtual hosts, and the exchanges, queues and bindings in them.
//!
//! Names are looked up when something is declared or bound. From then on things refer to each other
//! by key. A binding exists only while both its ends do.

use std::collections::BTreeMap;
use std::time::Duration;

use super::exchange::{Exchange, ExchangeKind};
use crate::arena::Arena;
use crate::broker::context::Context;
use crate::broker::definitions::{Parameters, VirtualHost};
use crate::broker::error::Error;
use crate::broker::keys::{Destination, ExchangeKey, QueueKey, VhostKey, key_type};
use crate::broker::limits::long_arguments;
use crate::broker::name::{Name, Resource};
use crate::broker::queue::{Queue, SideLane};
use crate::broker::schedule::Timer;
use crate::broker_error;
use crate::message::{Table, TableBuf};
use crate::small_set::SmallSet;
use crate::store::{LaneKey, Target};

/// The contents of a deleted virtual host stay in their arenas for a few more turns. To list what
/// exists, start from `vhosts_by_name`.
#[derive(Default)]
pub struct Topology {
    pub vhosts: Arena<VirtualHost, key_type::Vhost>,
    pub vhosts_by_name: BTreeMap<Name, VhostKey>,
    pub exchanges: Arena<Exchange, key_type::Exchange>,
    pub queues: Arena<Queue, key_type::Queue>,
    pub binding_count: usize,
    pub parameters: Parameters,
    /// Rises with every change that can affect a route, so that cached routes are not used again.
    pub version: u64,
    /// Scratch space for `enqueue`, kept to save an allocation for each message.
    pub(super) targets: Vec<Target>,
    /// The same, for the queues that have got a message with a time to live of its own.
    pub(super) expiring: Vec<(QueueKey, LaneKey, u64)>,
}

/// All that tells one binding from another.
pub struct BindingId {
    pub source: ExchangeKey,
    pub destination: Destination,
    pub key: Name,
    /// In canonical form.
    pub arguments: TableBuf,
}

/// What a definition counts for against the memory limit and the limit on long arguments.
#[derive(Clone, Copy)]
pub struct Footprint {
    memory: usize,
    long_arguments: usize,
}

impl Topology {
    pub fn vhost(&self, name: &str) -> Option<VhostKey> {
        self.vhosts_by_name.get(name.as_bytes()).copied()
    }

    pub fn resource(&self, destination: Destination) -> Resource<'_> {
        match destination {
            Destination::Queue(queue) => self.queues[queue].resource(),
            Destination::Exchange(exchange) => self.exchanges[exchange].resource(),
        }
    }

    /// A binding is durable if both its ends are.
    pub fn is_durable(&self, binding: &BindingId) -> bool {
        self.exchanges[binding.source].durable
            && match binding.destination {
                Destination::Queue(queue) => self.queues[queue].is_durable(),
                Destination::Exchange(exchange) => self.exchanges[exchange].durable,
            }
    }

    pub(super) fn inbound(&mut self, to: Destination) -> &mut SmallSet<(ExchangeKey, Name)> {
        match to {
            Destination::Queue(queue) => &mut self.queues[queue].inbound,
            Destination::Exchange(exchange) => &mut self.exchanges[exchange].inbound,
        }
    }

    /// Called for every change that can affect a route.
    pub(super) fn note_change(&mut self, context: &mut Context) {
        self.version += 1;
        while let Some(key) = context.work.waiting_for_route.pop_first() {
            self.schedule_dead_letter_retry(key, context);
        }
    }

    /// A retry reads all the queue's undelivered dead letters, so the more there are, the longer
    /// it is put off. Changes in the meantime share it.
    pub(super) fn schedule_dead_letter_retry(&self, key: QueueKey, context: &mut Context) {
        let Some(queue) = self.queues.get(key) else { return };
        let letters = queue.lanes.side_count(SideLane::UndeliveredDeadLetters, &context.store);
        let pause = Duration::from_millis(100 + letters / 20);
        context.schedule.set(Timer::RetryDeadLetters(key), context.now.moment + pause);
    }
}

impl Footprint {
    /// Of a queue or an exchange. A durable one is in memory twice: the store keeps its record.
    pub fn of(name: &str, arguments: Table) -> Self {
        let memory = 1500 + 2 * (name.len() + arguments.as_bytes().len());
        Self { memory, long_arguments: long_arguments(arguments) }
    }

    pub fn of_queue(queue: &Queue) -> Self {
        let own = Self::of(&queue.name, queue.arguments.as_table());
        Self { memory: own.memory + 2 * queue.earlier.as_table().as_bytes().len(), ..own }
    }

    /// Each word of a topic binding may need a node of its own in the trie.
    pub fn of_binding(kind: ExchangeKind, binding: &BindingId) -> Self {
        let words = if kind == ExchangeKind::Topic { binding.key.split('.').count() } else { 0 };
        let arguments = binding.arguments.as_table();
        Self {
            memory: 600 + 2 * (binding.key.len() + arguments.as_bytes().len()) + words * 256,
            long_arguments: long_arguments(arguments) + words.saturating_sub(8) * 256,
        }
    }

    pub fn check(self, vhost: VhostKey, context: &Context) -> Result<(), Error> {
        context.check_long_arguments(self.long_arguments)?;
        context.check_memory(vhost, self.memory)
    }

    pub fn charge(self, vhost: VhostKey, context: &mut Context) {
        context.long_arguments += self.long_arguments;
        context.memory.change_definitions(vhost, 0, self.memory);
    }

    pub fn release(self, vhost: VhostKey, context: &mut Context) {
        context.long_arguments -= self.long_arguments;
        context.memory.change_definitions(vhost, self.memory, 0);
    }
}

pub fn check_not_default(exchange: &str) -> Result<(), Error> {
    if exchange.is_empty() {
        return Err(broker_error!(
            AccessRefused,
            "operation not permitted on the default exchange"
        ));
    }
    Ok(())
}
