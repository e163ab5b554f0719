//! Declaring, binding, purging and deleting, each with its permission checks.
//!
//! A change to something durable is safe once `definitions_saved` is synced.

use super::{Broker, Caller};
use crate::broker::definitions::access::Right;
use crate::broker::definitions::{
    BindingDefinition, DestinationName, ExchangeDefinition, QueueDefinition, VirtualHost,
};
use crate::broker::error::{Error, ErrorKind};
use crate::broker::keys::{ClientKey, Destination, ExchangeKey, QueueKey};
use crate::broker::name::Resource;
use crate::broker::outcome::DropReason;
use crate::broker::routing::{BindingId, DeleteIf, ExchangeKind, check_not_default};
use crate::broker::trace::Transition;
use crate::broker_error;

impl Broker {
    /// Creates a queue, or checks that the existing one is the same.
    pub fn declare_queue(
        &mut self,
        caller: &Caller,
        definition: &QueueDefinition,
    ) -> Result<QueueKey, Error> {
        let name = match definition.name {
            "" => format!("amq.gen-{}", self.context.random.text()),
            given => given.into(),
        };
        let vhost = self.vhost_of(caller)?;
        let onward = definition
            .arguments
            .text("x-dead-letter-exchange")
            .filter(|_| vhost.queue(&name).is_err());
        self.access.check_declare(&caller.identity, Resource::queue(&name, &vhost.name), onward)?;
        let owner = caller.client.filter(|_| definition.exclusive);
        let key = self.topology.declare_queue(
            caller.vhost,
            &name,
            definition,
            owner,
            &mut self.context,
        )?;
        self.context.activity.queue_declarations += 1;
        owner.into_iter().for_each(|owner| self.note_exclusive(owner, key));
        Ok(key)
    }

    /// Looks up a queue that the caller may use: it has `right` on it, if one is given, and the
    /// queue is not exclusive to another client.
    pub fn find_queue(
        &self,
        caller: &Caller,
        name: &str,
        right: Option<Right>,
    ) -> Result<QueueKey, Error> {
        let vhost = self.vhost_of(caller)?;
        if let Some(right) = right {
            self.access.check(&caller.identity, right, Resource::queue(name, &vhost.name))?;
        }
        let key = vhost.queue(name)?;
        self.topology.queues[key].check_owner(caller.client).map(|()| key)
    }

    /// Counts as a use of the queue, which puts off its `x-expires`.
    pub fn touch_queue(&mut self, key: QueueKey) {
        self.topology.queues[key].last_used = self.context.now.moment;
    }

    /// Drops the ready messages, and returns how many there were.
    pub fn purge_queue(&mut self, caller: &Caller, name: &str) -> Result<u64, Error> {
        let key = self.find_queue(caller, name, Some(Right::Read))?;
        let (queue, context) = (&mut self.topology.queues[key], &mut self.context);
        queue.check_not_stream(crate::rabbitmq::PURGE)?;
        let purged = queue.purge(DropReason::Purged, context);
        context.trace.emit(&queue.vhost_name, || Transition::Purged {
            queue: queue.name.clone(),
            count: purged,
        });
        if queue.is_durable() {
            context.definitions_saved = context.store.request_sync();
        }
        context.work.queues.push(key); // Messages may be waiting for the room.
        Ok(purged)
    }

    /// Returns how many ready messages were deleted with it.
    pub fn delete_queue(
        &mut self,
        caller: &Caller,
        name: &str,
        only_if: DeleteIf,
    ) -> Result<u64, Error> {
        let key = self.find_queue(caller, name, Some(Right::Configure))?;
        self.topology.delete_queue(key, only_if, &mut self.context)
    }

    /// Creates an exchange, or checks that the existing one is the same.
    pub fn declare_exchange(
        &mut self,
        caller: &Caller,
        definition: &ExchangeDefinition,
    ) -> Result<ExchangeKey, Error> {
        let (vhost, name) = (self.vhost_of(caller)?, definition.name);
        check_not_default(name)?;
        let onward = definition
            .arguments
            .text("alternate-exchange")
            .filter(|_| vhost.exchange(name).is_err());
        self.access.check_declare(
            &caller.identity,
            Resource::exchange(name, &vhost.name),
            onward,
        )?;
        self.topology.declare_exchange(caller.vhost, definition, &mut self.context)
    }

    /// Looks up an exchange on which the caller has `right`, if one is given.
    pub fn find_exchange(
        &self,
        caller: &Caller,
        name: &str,
        right: Option<Right>,
    ) -> Result<ExchangeKey, Error> {
        let vhost = self.vhost_of(caller)?;
        if let Some(right) = right {
            self.access.check(&caller.identity, right, Resource::exchange(name, &vhost.name))?;
        }
        vhost.exchange(name)
    }

    /// Returns whether there was such an exchange.
    pub fn delete_exchange(
        &mut self,
        caller: &Caller,
        name: &str,
        if_unused: bool,
    ) -> Result<bool, Error> {
        check_not_default(name)?;
        let vhost = self.vhost_of(caller)?;
        let resource = Resource::exchange(name, &vhost.name);
        self.access.check(&caller.identity, Right::Configure, resource)?;
        if name.starts_with("amq.") {
            return Err(broker_error!(AccessRefused, "deletion of system {resource} not allowed"));
        }
        let Ok(key) = vhost.exchange(name) else { return Ok(false) };
        if if_unused && !self.topology.exchanges[key].bindings.is_empty() {
            return Err(broker_error!(Invalid, "{resource} in use"));
        }
        self.topology.remove(Destination::Exchange(key), &mut self.context);
        Ok(true)
    }

    /// Creates a binding, unless it exists. Returns whether it is durable.
    pub fn bind(&mut self, caller: &Caller, definition: &BindingDefinition) -> Result<bool, Error> {
        let binding = self.resolve_binding(caller, definition)?;
        // Checked as given, since `binding` has widened the integers and an error names their type.
        let kind = self.topology.exchanges[binding.source].kind;
        kind.check_binding(definition.key, definition.arguments)?;
        let is_durable = self.topology.is_durable(&binding);
        self.topology.bind(binding, &mut self.context).map(|()| is_durable)
    }

    /// Removes a binding. Returns `None` if there was none, and otherwise whether it was durable.
    pub fn unbind(
        &mut self,
        caller: &Caller,
        definition: &BindingDefinition,
    ) -> Result<Option<bool>, Error> {
        let binding = self.resolve_binding(caller, definition)?;
        let is_durable = self.topology.is_durable(&binding);
        Ok(self.topology.unbind(binding, &mut self.context).then_some(is_durable))
    }

    /// Finds both ends of a binding, and checks that the caller may bind them.
    fn resolve_binding(
        &self,
        caller: &Caller,
        definition: &BindingDefinition,
    ) -> Result<BindingId, Error> {
        let BindingDefinition { source, destination, key, arguments } = *definition;
        let destination = match destination {
            DestinationName::Queue(name) => {
                self.find_queue(caller, name, Some(Right::Write)).map(Destination::Queue)
            }
            DestinationName::Exchange(name) => check_not_default(name)
                .and_then(|()| self.find_exchange(caller, name, Some(Right::Write)))
                .map(Destination::Exchange),
        };
        check_not_default(source)?;
        // As in RabbitMQ, any refusal is reported first, and then a missing source.
        let (source, destination) =
            match (self.find_exchange(caller, source, Some(Right::Read)), destination) {
                (Err(error), _) | (_, Err(error)) if error.kind() == ErrorKind::AccessRefused => {
                    return Err(error);
                }
                (source, destination) => (source?, destination?),
            };
        let exchange = &self.topology.exchanges[source];
        if exchange.kind == ExchangeKind::Topic {
            self.access.check_topic(
                &caller.identity,
                Right::Read,
                exchange.resource(),
                key.as_bytes(),
            )?;
        }
        Ok(BindingId { source, destination, key: key.into(), arguments: arguments.canonical() })
    }

    fn vhost_of(&self, caller: &Caller) -> Result<&VirtualHost, Error> {
        self.topology
            .vhosts
            .get(caller.vhost)
            .ok_or_else(|| broker_error!(NotFound, "the vhost has been deleted"))
    }

    /// Remembers a queue that is to be deleted when its client goes.
    fn note_exclusive(&mut self, owner: ClientKey, queue: QueueKey) {
        let owned = &mut self.clients.clients[owner].exclusive_queues;
        // Queues that were deleted in the meantime are cleared out each time the list has doubled.
        if owned.len() == owned.capacity() {
            owned.retain(|&key| self.topology.queues.contains(key));
            owned.sort_unstable();
            owned.dedup();
            owned.reserve(owned.len());
        }
        owned.push(queue);
    }
}
