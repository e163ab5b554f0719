//! Declaring queues, exchanges and bindings.
//!
//! A declaration is checked first and made second, so one that is refused leaves nothing behind.
//! The `insert_` functions skip the checks, for recovery. Permissions are checked by the caller.

use super::bindings::{Binding, Bindings};
use super::exchange::{DELAYED_TYPE, Delay, Exchange, ExchangeKind};
use super::topology::{BindingId, Footprint, Topology, check_not_default};
use crate::broker::context::Context;
use crate::broker::definitions::{
    AppliedPolicy, ExchangeDefinition, QueueDefinition, arguments, records,
};
use crate::broker::error::Error;
use crate::broker::keys::{ClientKey, Destination, ExchangeKey, QueueKey, VhostKey};
use crate::broker::limits::{SCANNED_BINDINGS, check_count};
use crate::broker::message_timers::MessageTimers;
use crate::broker::name::{Name, Resource};
use crate::broker::queue::Queue;
use crate::broker::stats::ByReason;
use crate::broker::trace::{Change, Definition, Transition};
use crate::broker_error;
use crate::small_set::SmallSet;
use crate::store::{LaneKey, Owner, RecordId};

impl Topology {
    /// Adds a queue, or checks that the existing one is equivalent. `name` is the definition's, or
    /// the one that was made up for it. `owner` is set if the queue is to be exclusive.
    pub fn declare_queue(
        &mut self,
        vhost_key: VhostKey,
        name: &str,
        definition: &QueueDefinition,
        owner: Option<ClientKey>,
        context: &mut Context,
    ) -> Result<QueueKey, Error> {
        let vhost = &self.vhosts[vhost_key];
        let resource = Resource::queue(name, &vhost.name);
        Resource { name: definition.name, ..resource }.check_not_reserved()?;
        let (kind, arguments) = definition.typed_arguments(vhost.settings.default_queue_type);
        let definition = QueueDefinition { arguments: arguments.as_table(), ..*definition };
        if let Some(&key) = vhost.queues.get(name.as_bytes()) {
            let queue = &mut self.queues[key];
            queue.check_equivalent(&definition, owner)?;
            queue.last_used = context.now.moment;
            return Ok(key);
        }
        Name::checked("the queue's name", name)?;
        definition.check(kind, resource)?;
        check_count("queues", self.queues.len(), context.limits.queues)?;
        Footprint::of(name, definition.arguments).check(vhost_key, context)?;
        if let Some(limit) = vhost.settings.max_queues.filter(|&it| vhost.queues.len() as u64 >= it)
        {
            return Err(broker_error!(
                LimitReached,
                "cannot declare queue \"{name}\": queue limit in vhost \"{}\" ({limit}) is reached",
                vhost.name
            ));
        }
        let (definition, mut record) = (QueueDefinition { name, ..definition }, None);
        if definition.durable && owner.is_none() {
            context.save(&mut record, records::of_queue(vhost, &definition));
        }
        let key = self.insert_queue(vhost_key, &definition, context);
        self.trace_change(Destination::Queue(key), Change::Added, context);
        self.queues[key].owner = owner;
        record.into_iter().for_each(|it| self.queues[key].set_record(it, &mut context.store));
        Ok(key)
    }

    pub fn insert_queue(
        &mut self,
        vhost_key: VhostKey,
        definition: &QueueDefinition,
        context: &mut Context,
    ) -> QueueKey {
        let vhost = &mut self.vhosts[vhost_key];
        let queue = Queue::new(definition, (vhost_key, vhost), context.now.moment);
        let names =
            if queue.is_for_replies() { &mut vhost.reply_queues } else { &mut vhost.queues };
        let name = queue.name.clone();
        let key = self.queues.insert(queue);
        names.insert(name, key);
        Footprint::of(definition.name, definition.arguments).charge(vhost_key, context);
        self.apply_policies(Destination::Queue(key), context);
        key
    }

    /// Adds an exchange, or checks that the existing one is equivalent.
    pub fn declare_exchange(
        &mut self,
        vhost_key: VhostKey,
        definition: &ExchangeDefinition,
        context: &mut Context,
    ) -> Result<ExchangeKey, Error> {
        let vhost = &self.vhosts[vhost_key];
        let resource = Resource::exchange(definition.name, &vhost.name);
        let kind = ExchangeKind::of(definition, resource)?;
        if let Some(&key) = vhost.exchanges.get(definition.name.as_bytes()) {
            return self.exchanges[key].check_equivalent(definition).map(|()| key);
        }
        Name::checked("the exchange's name", definition.name)?;
        resource.check_not_reserved()?;
        check_count("exchanges", self.exchanges.len(), context.limits.exchanges)?;
        Footprint::of(definition.name, definition.arguments).check(vhost_key, context)?;
        let mut record = None;
        if definition.durable {
            context.save(&mut record, records::of_exchange(vhost, definition));
        }
        let key = self.insert_exchange(vhost_key, definition, kind, context);
        self.attach_storage(key, definition, record, None, context);
        self.trace_change(Destination::Exchange(key), Change::Added, context);
        Ok(key)
    }

    pub fn insert_exchange(
        &mut self,
        vhost_key: VhostKey,
        definition: &ExchangeDefinition,
        kind: ExchangeKind,
        context: &mut Context,
    ) -> ExchangeKey {
        let (vhost, name) = (&mut self.vhosts[vhost_key], Name::from(definition.name));
        let key = self.exchanges.insert(Exchange {
            name: name.clone(),
            vhost: vhost_key,
            vhost_name: vhost.name.clone(),
            kind,
            durable: definition.durable,
            auto_delete: definition.auto_delete,
            internal: definition.internal,
            arguments: definition.arguments.to_buf(),
            policy: AppliedPolicy::default(),
            alternate: None,
            delay: None,
            deduplication: None,
            deduplication_keys: None,
            bindings: match kind {
                ExchangeKind::Topic => Bindings::with_patterns(),
                _ => Bindings::default(),
            },
            inbound: SmallSet::default(),
            record: None,
            is_deleted: false,
            published: 0,
        });
        vhost.exchanges.insert(name, key);
        Footprint::of(definition.name, definition.arguments).charge(vhost_key, context);
        self.apply_policies(Destination::Exchange(key), context);
        key
    }

    /// Gives a new exchange its record, and a delayed exchange its lane: `lane`, or else a new one.
    pub fn attach_storage(
        &mut self,
        key: ExchangeKey,
        definition: &ExchangeDefinition,
        record: Option<RecordId>,
        lane: Option<LaneKey>,
        context: &mut Context,
    ) {
        let exchange = &mut self.exchanges[key];
        exchange.record = record;
        if definition.kind == DELAYED_TYPE {
            let owner = record.map(|record| Owner { record, index: 0 });
            let lane = lane.unwrap_or_else(|| context.store.create_lane(owner));
            exchange.delay = Some(Box::new(Delay {
                lane,
                timers: MessageTimers::default(),
                drops: ByReason::default(),
            }));
        }
    }

    /// Does nothing if the binding is there already.
    pub fn bind(&mut self, binding: BindingId, context: &mut Context) -> Result<(), Error> {
        let (source, destination) =
            (&self.exchanges[binding.source], self.resource(binding.destination));
        let (key, given) = (&binding.key, binding.arguments.as_table());
        check_not_default(&source.name).and(check_not_default(destination.name))?;
        Name::checked("the binding key", key)?;
        arguments::check(&[], given, source.resource())?;
        source.kind.check_binding(key, given)?;
        if source.bindings.contains(key, binding.destination, &binding.arguments) {
            return Ok(());
        }
        if let Destination::Exchange(target) = binding.destination
            && self.exchanges[target].deduplication.is_some()
        {
            return Err(broker_error!(
                Invalid,
                "cannot bind to {destination}: it deduplicates only what is published to it directly"
            ));
        }
        check_count("bindings", self.binding_count, context.limits.bindings)?;
        Footprint::of_binding(source.kind, &binding).check(source.vhost, context)?;
        if matches!(source.kind, ExchangeKind::Headers | ExchangeKind::ConsistentHash) {
            let what = "bindings on an exchange of this type";
            check_count(what, source.bindings.count(), SCANNED_BINDINGS)?;
        }
        let mut record = None;
        if self.is_durable(&binding) {
            let vhost = &self.vhosts[source.vhost];
            context.save(
                &mut record,
                records::of_binding(&source.name, destination, vhost, key, given),
            );
        }
        self.trace_binding(&binding, Change::Added, context);
        self.insert_binding(binding, record, context);
        Ok(())
    }

    pub(super) fn trace_change(&self, target: Destination, change: Change, context: &mut Context) {
        let (vhost, definition) = match target {
            Destination::Queue(key) => {
                (&self.queues[key].vhost_name, Definition::Queue(self.queues[key].name.clone()))
            }
            Destination::Exchange(key) => (
                &self.exchanges[key].vhost_name,
                Definition::Exchange(self.exchanges[key].name.clone()),
            ),
        };
        context.trace.emit(vhost, || Transition::Defined(definition, change));
    }

    pub(super) fn trace_binding(&self, binding: &BindingId, change: Change, context: &mut Context) {
        let source = &self.exchanges[binding.source];
        context.trace.emit(&source.vhost_name, || {
            let Resource { kind, name, .. } = self.resource(binding.destination);
            let (exchange, binding_key) = (source.name.clone(), binding.key.clone());
            let definition =
                Definition::Binding { exchange, binding_key, kind, destination: name.into() };
            Transition::Defined(definition, change)
        });
    }

    pub fn insert_binding(
        &mut self,
        binding: BindingId,
        record: Option<RecordId>,
        context: &mut Context,
    ) {
        let name_hash = crc32fast::hash(self.resource(binding.destination).name.as_bytes());
        let exchange = &mut self.exchanges[binding.source];
        Footprint::of_binding(exchange.kind, &binding).charge(exchange.vhost, context);
        let BindingId { source, destination, key, arguments } = binding;
        exchange.bindings.insert(&key, Binding { destination, arguments, name_hash, record });
        self.inbound(destination).insert((source, key));
        self.binding_count += 1;
        self.note_change(context);
    }
}
