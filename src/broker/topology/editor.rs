//! Every change to the topology, written once for AMQP, `ctl`, the HTTP API and recovery.
//!
//! A change is checked first and made second, so one that is refused leaves nothing behind.
//! Permissions are the caller's business.

use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use super::{
    AppliedPolicy, BindingRequest, Policy, Rank, Topology, VirtualHost, VirtualHostSettings,
    records,
};
use crate::arena::Key;
use crate::broker::Error;
use crate::broker::agenda::{Budget, Chore, Timer};
use crate::broker::arguments;
use crate::broker::clients::Connection;
use crate::broker::context::{Context, Traffic};
use crate::broker::exchange::{
    Binding, Bindings, DELAYED_TYPE, Delay, Destination, Exchange, ExchangeKind, Inbound,
};
use crate::broker::limits::{SCANNED_BINDINGS, binding_bulk, bulk, check_room};
use crate::broker::name::{Name, Resource};
use crate::broker::queue::{Lanes, Queue, QueueKind, QueueSettings, Rotation};
use crate::broker_error;
use crate::message::{Table, TableBuf};
use crate::protocols::amqp::codec::method::{ExchangeDeclare, QueueDeclare};
use crate::store::{LaneKey, Owner, RecordId};

/// Every virtual host has these. The last is internal.
const STANDARD_EXCHANGES: [(&str, ExchangeKind); 7] = [
    ("", ExchangeKind::Direct),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.rabbitmq.trace", ExchangeKind::Topic),
];

/// The conditions of a deletion.
#[derive(Clone, Copy, Default)]
pub struct DeleteIf {
    pub unused: bool,
    pub empty: bool,
}

pub struct Editor<'a> {
    pub topology: &'a mut Topology,
    pub context: &'a mut Context,
}

/// Virtual hosts and policies.
impl Editor<'_> {
    /// Adds a virtual host, or changes the settings of one that exists.
    pub fn put_vhost(&mut self, name: &str, settings: VirtualHostSettings) -> Key<VirtualHost> {
        let key = self.topology.vhost(name).unwrap_or_else(|| self.insert_vhost(name));
        let vhost = &mut self.topology.vhosts[key];
        self.context.firehose.switch(key, settings.tracing);
        vhost.settings = settings;
        let fields = records::of_vhost(vhost);
        self.context.save(&mut vhost.record, fields);
        key
    }

    pub(super) fn insert_vhost(&mut self, name: &str) -> Key<VirtualHost> {
        let key =
            self.topology.vhosts.insert(VirtualHost { name: name.into(), ..Default::default() });
        self.topology.vhosts_by_name.insert(name.into(), key);
        for (exchange, kind) in STANDARD_EXCHANGES {
            let internal = exchange.starts_with("amq.rabbitmq.");
            let declare =
                ExchangeDeclare { exchange, durable: true, internal, ..Default::default() };
            self.insert_exchange(key, &declare, kind, None, None);
        }
        key
    }

    /// Its connections must have been closed. Its contents go over the next turns, and if the
    /// broker stops first, at the next start.
    pub fn remove_vhost(&mut self, key: Key<VirtualHost>) {
        let Some(vhost) = self.topology.vhosts.remove(key) else { return };
        self.context.firehose.switch(key, false);
        self.topology.vhosts_by_name.remove(&vhost.name);
        self.topology.parameters.clear(self.context, |it| it.vhost.as_ref() == Some(&vhost.name));
        vhost.policies.values().for_each(|policy| self.context.erase(policy.record));
        self.context.erase(vhost.record);
        self.context.agenda.chores.extend(vhost.contents().map(Chore::Delete));
    }

    /// Adds or replaces a policy. The chores that apply it start in this turn.
    pub fn set_policy(&mut self, vhost: Key<VirtualHost>, mut policy: Policy) {
        let vhost = &mut self.topology.vhosts[vhost];
        let (key, fields) =
            ((policy.rank, policy.name.clone()), records::of_policy(vhost, &policy));
        policy.record = vhost.policies.get(&key).and_then(|earlier| earlier.record);
        self.context.save(&mut policy.record, fields);
        vhost.policies.insert(key, policy);
        self.context.agenda.chores.extend(vhost.contents().map(Chore::ApplyPolicies));
    }

    /// Returns whether there was such a policy.
    pub fn clear_policy(&mut self, vhost: Key<VirtualHost>, rank: Rank, name: &str) -> bool {
        let vhost = &mut self.topology.vhosts[vhost];
        let Some(policy) = vhost.policies.remove(&(rank, name.into())) else { return false };
        self.context.erase(policy.record);
        self.context.agenda.chores.extend(vhost.contents().map(Chore::ApplyPolicies));
        true
    }

    pub fn do_chore(&mut self, chore: Chore) {
        self.context.agenda.budget.spend(Budget::HEAVY);
        match chore {
            Chore::ApplyPolicies(target) => drop(self.apply_policies(target)),
            Chore::Delete(target) => self.remove(target),
        }
    }

    /// `None` if the target is gone.
    fn apply_policies(&mut self, target: Destination) -> Option<()> {
        let Topology { vhosts, queues, exchanges, .. } = &mut *self.topology;
        let mut choose = |vhost, name: &str, kind| {
            let policies = &vhosts.get(vhost)?.policies;
            self.context.agenda.budget.spend(policies.len() * (8 + name.len()) / 2);
            Some(AppliedPolicy::choose(policies, name, kind))
        };
        match target {
            Destination::Exchange(key) => {
                let exchange = exchanges.get_mut(key).filter(|it| !it.name.is_empty())?;
                exchange.set_policy(choose(exchange.vhost, &exchange.name, None)?);
            }
            Destination::Queue(key) => {
                let queue = queues.get_mut(key).filter(|queue| !queue.is_for_replies())?;
                queue.set_policy(choose(queue.vhost, &queue.name, Some(queue.settings.kind))?);
                if let Some(expires) = queue.settings.expires {
                    self.context
                        .agenda
                        .timers
                        .set(Timer::QueueUnused(key), queue.last_used + expires);
                }
            }
        }
        self.context.agenda.wake(target); // A lower limit may leave messages to drop.
        Some(())
    }
}

/// Queues.
impl Editor<'_> {
    /// Adds a queue, or checks that the one with this name is equivalent. An empty name asks for a
    /// made-up one, which is `name`. `owner` is set if the queue is to be exclusive.
    pub fn declare_queue(
        &mut self,
        vhost_key: Key<VirtualHost>,
        name: &str,
        declare: &QueueDeclare,
        owner: Option<Key<Connection>>,
    ) -> Result<Key<Queue>, Error> {
        let vhost = &self.topology.vhosts[vhost_key];
        let resource = Resource::queue(name, &vhost.name);
        Resource { name: declare.queue, ..resource }.check_not_reserved()?;
        let (kind, arguments) = typed_arguments(declare, vhost.settings.default_queue_type);
        let declare = QueueDeclare { arguments: arguments.as_table(), ..*declare };
        if let Some(&key) = vhost.queues.get(name.as_bytes()) {
            let queue = &mut self.topology.queues[key];
            queue.check_equivalent(&declare, owner)?;
            queue.last_used = self.context.now.moment;
            return Ok(key);
        }
        Name::checked("the queue's name", name)?;
        kind.check(&declare, resource)?;
        check_room("queues", self.topology.queues.len(), self.context.limits.queues)?;
        self.context.check_bulk(bulk(declare.arguments))?;
        if let Some(most) = vhost.settings.max_queues.filter(|&it| vhost.queues.len() as u64 >= it)
        {
            return Err(broker_error!(
                Invalid,
                "cannot declare queue \"{name}\": queue limit in vhost \"{}\" ({most}) is reached",
                vhost.name
            ));
        }
        let (declare, mut record) = (QueueDeclare { queue: name, ..declare }, None);
        if declare.durable && owner.is_none() {
            self.context.save(&mut record, records::of_queue(vhost, &declare));
        }
        Ok(self.insert_queue(vhost_key, &declare, owner, record))
    }

    /// Adds a queue with no checks.
    pub fn insert_queue(
        &mut self,
        vhost_key: Key<VirtualHost>,
        declare: &QueueDeclare,
        owner: Option<Key<Connection>>,
        record: Option<RecordId>,
    ) -> Key<Queue> {
        let vhost = &mut self.topology.vhosts[vhost_key];
        let queue = Queue {
            name: declare.queue.into(),
            former_name: None,
            vhost: vhost_key,
            vhost_name: vhost.name.clone(),
            auto_delete: declare.auto_delete,
            owner,
            record,
            arguments: declare.arguments.to_buf(),
            policy: AppliedPolicy::default(),
            settings: QueueSettings::new(declare.arguments, Table::default()),
            inbound: Inbound::new(),
            lanes: Lanes::default(),
            consumers: Rotation::default(),
            last_used: self.context.now.moment,
            traffic: Traffic::default(),
            unsettled: VecDeque::new(),
            dying: VecDeque::new(),
            stranded: VecDeque::new(),
            head_is_watched: false,
        };
        let names =
            if queue.is_for_replies() { &mut vhost.reply_queues } else { &mut vhost.queues };
        let name = queue.name.clone();
        let key = self.topology.queues.insert(queue);
        names.insert(name, key);
        self.context.bulk += bulk(declare.arguments);
        self.apply_policies(Destination::Queue(key));
        key
    }

    /// Returns how many ready messages went with it.
    pub fn delete_queue(&mut self, key: Key<Queue>, only_if: DeleteIf) -> Result<u64, Error> {
        let queue = &self.topology.queues[key];
        let (resource, ready) = (queue.resource(), queue.counts(&self.context.store).ready);
        if queue.settings.kind == QueueKind::Quorum && (only_if.unused || only_if.empty) {
            let flag = if only_if.unused { "if-unused" } else { "if-empty" };
            return Err(broker_error!(
                Unsupported,
                "cannot delete {resource}. queue.delete operations with {flag} flag set are not \
                 supported by quorum queues"
            ));
        }
        if only_if.empty && ready > 0 {
            return Err(broker_error!(Invalid, "{resource} not empty"));
        }
        if only_if.unused && !queue.consumers.members().is_empty() {
            return Err(broker_error!(Invalid, "{resource} in use"));
        }
        self.remove_queue(key);
        Ok(ready)
    }

    /// Deletes the queue if it has gone unused for as long as `x-expires` allows.
    pub fn expire_queue(&mut self, key: Key<Queue>) {
        let Some(queue) = self.topology.queues.get(key) else { return };
        let is_unused = queue.consumers.members().is_empty();
        let may_have_expired_messages = queue.settings.dead_letter.is_some()
            && !queue.head_is_watched
            && queue.counts(&self.context.store).ready > 0;
        match queue.settings.expires.filter(|_| is_unused).map(|time| queue.last_used + time) {
            // Those are to be dead-lettered first.
            Some(end) if end <= self.context.now.moment && may_have_expired_messages => {
                let soon = self.context.now.moment + Duration::from_millis(10);
                self.context.agenda.timers.set(Timer::QueueUnused(key), soon);
                self.context.agenda.queues.push(key);
            }
            Some(end) if end <= self.context.now.moment => self.remove_queue(key),
            Some(end) => self.context.agenda.timers.set(Timer::QueueUnused(key), end),
            None => {}
        }
    }
}

/// The type that a declaration asks for, and its arguments with that type named.
fn typed_arguments(declare: &QueueDeclare, default: QueueKind) -> (QueueKind, TableBuf) {
    let given = declare.arguments;
    if let Some(named) = given.get("x-queue-type") {
        return (named.as_str().and_then(QueueKind::from_name).unwrap_or_default(), given.to_buf());
    }
    let is_unfit = declare.queue.is_empty() || QueueKind::unfit_for_quorum(declare).is_some();
    let kind = if is_unfit { QueueKind::Classic } else { default };
    (kind, given.to_buf().with("x-queue-type", kind.name()))
}

/// Exchanges.
impl Editor<'_> {
    /// Adds an exchange, or checks that the one with this name is equivalent.
    pub fn declare_exchange(
        &mut self,
        vhost_key: Key<VirtualHost>,
        declare: &ExchangeDeclare,
    ) -> Result<Key<Exchange>, Error> {
        check_not_default(declare.exchange)?;
        let vhost = &self.topology.vhosts[vhost_key];
        let resource = Resource::exchange(declare.exchange, &vhost.name);
        let kind = ExchangeKind::of(declare, resource)?;
        if let Some(&key) = vhost.exchanges.get(declare.exchange.as_bytes()) {
            return self.topology.exchanges[key].check_equivalent(declare).map(|()| key);
        }
        Name::checked("the exchange's name", declare.exchange)?;
        resource.check_not_reserved()?;
        check_room("exchanges", self.topology.exchanges.len(), self.context.limits.exchanges)?;
        self.context.check_bulk(bulk(declare.arguments))?;
        let mut record = None;
        if declare.durable {
            self.context.save(&mut record, records::of_exchange(vhost, declare));
        }
        Ok(self.insert_exchange(vhost_key, declare, kind, record, None))
    }

    /// `lane` is that of a delayed exchange which is being restored.
    pub(super) fn insert_exchange(
        &mut self,
        vhost_key: Key<VirtualHost>,
        declare: &ExchangeDeclare,
        kind: ExchangeKind,
        record: Option<RecordId>,
        lane: Option<LaneKey>,
    ) -> Key<Exchange> {
        let (vhost, name) = (&mut self.topology.vhosts[vhost_key], Name::from(declare.exchange));
        let owner = record.map(|record| Owner { record, index: 0 });
        let key = self.topology.exchanges.insert(Exchange {
            name: name.clone(),
            vhost: vhost_key,
            vhost_name: vhost.name.clone(),
            kind,
            durable: declare.durable,
            auto_delete: declare.auto_delete,
            internal: declare.internal,
            arguments: declare.arguments.to_buf(),
            policy: AppliedPolicy::default(),
            alternate: None,
            delay: (declare.kind == DELAYED_TYPE).then(|| Delay {
                lane: lane.unwrap_or_else(|| self.context.store.create_lane(owner)),
                schedule: BinaryHeap::new(),
            }),
            bindings: match kind {
                ExchangeKind::Topic => Bindings::with_patterns(),
                _ => Bindings::default(),
            },
            inbound: Inbound::new(),
            record,
            published: 0,
        });
        vhost.exchanges.insert(name, key);
        self.context.bulk += bulk(declare.arguments);
        self.apply_policies(Destination::Exchange(key));
        key
    }

    /// Returns whether there was such an exchange.
    pub fn delete_exchange(
        &mut self,
        vhost: Key<VirtualHost>,
        name: &str,
        if_unused: bool,
    ) -> Result<bool, Error> {
        check_not_default(name)?;
        let vhost = &self.topology.vhosts[vhost];
        let resource = Resource::exchange(name, &vhost.name);
        if name.starts_with("amq.") {
            return Err(broker_error!(AccessRefused, "deletion of system {resource} not allowed"));
        }
        let Ok(key) = vhost.exchange(name) else { return Ok(false) };
        if if_unused && !self.topology.exchanges[key].bindings.is_empty() {
            return Err(broker_error!(Invalid, "{resource} in use"));
        }
        self.remove(Destination::Exchange(key));
        Ok(true)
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

/// Bindings.
impl Editor<'_> {
    /// Does nothing if the binding is there already.
    pub fn bind(&mut self, request: BindingRequest) -> Result<(), Error> {
        let source = &self.topology.exchanges[request.source];
        let destination = self.topology.resource(request.destination);
        check_not_default(&source.name).and(check_not_default(destination.name))?;
        Name::checked("the binding key", request.binding_key)?;
        arguments::check(&[], request.arguments, source.resource())?;
        source.kind.check_binding(request.binding_key, request.arguments)?;
        let canonical = request.arguments.canonical();
        if source.bindings.contains(request.binding_key, request.destination, &canonical) {
            return Ok(());
        }
        check_room("bindings", self.topology.binding_count, self.context.limits.bindings)?;
        self.context.check_bulk(binding_bulk(
            source.kind,
            request.binding_key,
            request.arguments,
        ))?;
        if matches!(source.kind, ExchangeKind::Headers | ExchangeKind::ConsistentHash) {
            check_room(
                "bindings on an exchange of this type",
                source.bindings.count(),
                SCANNED_BINDINGS,
            )?;
        }
        let mut record = None;
        if self.topology.is_durable(request) {
            self.context.save(&mut record, records::of_binding(self.topology, request));
        }
        self.insert_binding(request, record);
        Ok(())
    }

    pub(super) fn insert_binding(&mut self, request: BindingRequest, record: Option<RecordId>) {
        let BindingRequest { source, destination, binding_key, arguments } = request;
        let name_hash = crc32fast::hash(self.topology.resource(destination).name.as_bytes());
        let binding = Binding { destination, arguments: arguments.canonical(), name_hash, record };
        let kind = self.topology.exchanges[source].kind;
        self.context.bulk += binding_bulk(kind, binding_key, binding.arguments.as_table());
        let binding_key = Name::from(binding_key);
        self.topology.exchanges[source].bindings.insert(&binding_key, binding);
        self.topology.inbound(destination).insert((source, binding_key));
        self.topology.binding_count += 1;
    }
}
