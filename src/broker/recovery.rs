//! Rebuilds the definitions and the queues from what the store has recovered.
//!
//! Records come back in the order in which they were first saved, so whatever one refers to is there
//! before it. Virtual hosts come first, since a queue that is rescued after damage may be older
//! than its virtual host.

use std::collections::BTreeMap;
use std::fmt;

use super::broker_time::BrokerTime;
use super::context::Context;
use super::definitions::access::Access;
use super::definitions::{
    ExchangeDefinition, Policy, QueueDefinition, QueueKind, Rank, VirtualHostSettings, records,
};
use super::keys::{Destination, QueueKey, VhostKey};
use super::name::Resource;
use super::outcome::DropReason;
use super::queue::{KEY_LANE, StoredMessage};
use super::routing::{BindingId, ExchangeKind, Footprint, Topology};
use crate::broker::definitions::pattern::{Dialect, Pattern};
use crate::message::{Table, TableBuf, Value};
use crate::store::{LaneKey, Losses, Owner, RecordId, Recovered};

/// A record that passed its checksum, and yet is none that this release writes.
#[derive(Debug)]
pub struct UnreadableRecord(RecordId);

impl fmt::Display for UnreadableRecord {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "stored definition {} is not one that this release can read", self.0.0)
    }
}

impl std::error::Error for UnreadableRecord {}

/// Rebuilds the topology and the users from what the store recovered.
pub fn restore(
    topology: &mut Topology,
    context: &mut Context,
    access: &mut Access,
    found: Recovered,
) -> Result<(), UnreadableRecord> {
    let (vhosts, lanes) = (BTreeMap::new(), BTreeMap::new());
    let mut restorer = Restorer {
        topology,
        context,
        access,
        vhosts,
        streams: BTreeMap::new(),
        lanes,
        losses: found.losses,
    };
    let (key_lanes, message_lanes): (Vec<_>, Vec<_>) =
        found.lanes.into_iter().partition(|(owner, _)| owner.index == KEY_LANE);
    for (owner, lane) in message_lanes {
        restorer.lanes.entry(owner.record).or_default().push((owner.index, lane));
    }
    for takes_vhosts in [true, false] {
        for (id, bytes) in &found.records {
            let fields = Table::parse_nested(bytes).map_err(|_| UnreadableRecord(*id))?;
            if (fields.text("record") == Some("vhost")) == takes_vhosts {
                restorer.record(*id, fields).ok_or(UnreadableRecord(*id))?;
            }
        }
    }
    restorer.report_lost_vhosts();
    while let Some((&id, lanes)) = restorer.lanes.first_key_value() {
        let store = &restorer.context.store;
        let counts = lanes.iter().map(|&(_, lane)| store.counts(lane));
        let count: u64 = counts.map(|counts| counts.ready + counts.held).sum();
        if count > 0 && restorer.is_lost(id) {
            restorer.rescue(id, count);
        }
        restorer.delete_lanes(id);
    }
    // A policy may be younger than the queues that it covers.
    let with_policies = topology.vhosts.iter().filter(|(_, it)| !it.policies.is_empty());
    for target in with_policies.flat_map(|(_, vhost)| vhost.contents()).collect::<Vec<_>>() {
        topology.apply_policies(target, context);
    }
    topology.queues.keys().into_iter().for_each(|key| topology.resume_dead_letters(key, context));
    restore_keys(topology, key_lanes, context);
    Ok(())
}

/// Gives each lane of deduplication keys to its queue or exchange, or deletes it if that is gone.
fn restore_keys(topology: &mut Topology, lanes: Vec<(Owner, LaneKey)>, context: &mut Context) {
    let mut lanes: BTreeMap<_, _> = lanes.into_iter().map(|(it, lane)| (it.record, lane)).collect();
    let queues = topology.queues.iter().map(|(key, it)| (Destination::Queue(key), it.record));
    let exchanges =
        topology.exchanges.iter().map(|(key, it)| (Destination::Exchange(key), it.record));
    let owned =
        queues.chain(exchanges).filter_map(|(it, record)| Some((it, lanes.remove(&record?)?)));
    for (owner, lane) in owned.collect::<Vec<_>>() {
        topology.restore_keys(owner, lane, context);
    }
    lanes.into_values().for_each(|lane| context.store.delete_lane(lane));
}

struct Restorer<'a> {
    topology: &'a mut Topology,
    context: &'a mut Context,
    access: &'a mut Access,
    vhosts: BTreeMap<RecordId, VhostKey>,
    streams: BTreeMap<RecordId, QueueKey>,
    /// Those that no record has claimed yet, each with its index.
    lanes: BTreeMap<RecordId, Vec<(u16, LaneKey)>>,
    losses: Option<Losses>,
}

/// What has no record, or no virtual host, was either being deleted or lost to damage.
impl Restorer<'_> {
    fn is_lost(&self, missing: RecordId) -> bool {
        self.losses.as_ref().is_some_and(|losses| losses.include(missing))
    }

    /// A user's permissions name their virtual hosts, and are removed with them.
    fn report_lost_vhosts(&mut self) {
        let named = self.access.users().flat_map(|user| user.permissions.keys());
        for name in
            named.filter(|name| self.losses.is_some() && self.topology.vhost(name).is_none())
        {
            self.context.store.report_damage(format!("vhost '{name}' was lost"));
        }
    }

    fn delete_lanes(&mut self, id: RecordId) {
        let lanes = self.lanes.remove(&id).unwrap_or_default();
        lanes.into_iter().for_each(|(_, lane)| self.context.store.delete_lane(lane));
    }

    /// Makes a queue for the lanes of a lost record. It takes that record's id, since the lanes refer to it.
    fn rescue(&mut self, id: RecordId, count: u64) {
        let key = self.topology.vhost("/");
        let key = key.unwrap_or_else(|| {
            self.topology.put_vhost("/", VirtualHostSettings::default(), self.context)
        });
        let vhost = &self.topology.vhosts[key];
        let mut names = (id.0..).map(|number| format!("recovered-{number}"));
        let name = names.find(|name| vhost.queue(name).is_err()).expect("a free name");
        self.context.store.report_damage(format!(
            "{count} message(s) whose queue was lost are now in queue '{name}' in vhost '/'"
        ));
        let arguments = TableBuf::default().with("x-queue-type", QueueKind::Classic.name());
        let definition =
            QueueDefinition { name: &name, arguments: arguments.as_table(), ..Default::default() };
        self.context.save(&mut Some(id), records::of_queue(vhost, &definition));
        self.insert_queue(key, id, &definition);
    }

    fn insert_queue(
        &mut self,
        vhost: VhostKey,
        id: RecordId,
        definition: &QueueDefinition,
    ) -> QueueKey {
        let key = self.topology.insert_queue(vhost, definition, self.context);
        let queue = &mut self.topology.queues[key];
        for (index, lane) in self.lanes.remove(&id).unwrap_or_default() {
            queue.lanes.insert(index, lane);
            for (ticket, mark) in self.context.store.marked(lane) {
                let reason =
                    DropReason::ALL.get(usize::from(mark)).unwrap_or(&DropReason::Rejected);
                queue.pending_dead_letters.push_back((StoredMessage { lane, ticket }, *reason));
            }
        }
        queue.charge_timers(self.context);
        queue.set_record(id, &mut self.context.store);
        self.streams.extend(queue.stream.is_some().then_some((id, key)));
        key
    }
}

/// Each returns `None` if the record cannot be read.
impl Restorer<'_> {
    fn record(&mut self, id: RecordId, fields: Table) -> Option<()> {
        let restore = match fields.text("record")? {
            "user" => return self.access.restore_user(id, fields),
            "parameter" => return self.topology.parameters.restore(id, fields),
            "time" => {
                self.context.broker_time = BrokerTime::restore(id, fields, self.context.now)?;
                return Some(());
            }
            "vhost" => return self.vhost(id, fields),
            "offset" => return self.offset(id, fields),
            "queue" => Self::queue,
            "exchange" => Self::exchange,
            "binding" => Self::binding,
            "policy" => Self::policy,
            _ => return None,
        };
        let vhost = RecordId(fields.count("vhost")?);
        if let Some(&vhost) = self.vhosts.get(&vhost) {
            return restore(self, vhost, id, fields);
        }
        if self.is_lost(vhost) {
            let (kind, name) = (fields.text("record")?, fields.text("name")?);
            let finding = format!("{kind} '{name}' (number {}) was lost with its vhost", id.0);
            self.context.store.report_damage(finding);
        } else {
            self.delete_lanes(id); // Its virtual host was being deleted.
        }
        self.context.erase(Some(id));
        Some(())
    }

    fn vhost(&mut self, id: RecordId, fields: Table) -> Option<()> {
        let key = self.topology.insert_vhost(fields.text("name")?, self.context);
        self.vhosts.insert(id, key);
        let vhost = &mut self.topology.vhosts[key];
        vhost.record = Some(id);
        vhost.settings = VirtualHostSettings {
            description: fields.text("description")?.into(),
            tags: fields.items("tags").filter_map(Value::as_str).map(Into::into).collect(),
            default_queue_type: QueueKind::from_name(fields.text("default-queue-type")?)?,
            max_connections: fields.count("max-connections"),
            max_queues: fields.count("max-queues"),
            is_protected: fields.flag("protected"),
            tracing: false,
        };
        Some(())
    }

    fn queue(&mut self, vhost: VhostKey, id: RecordId, fields: Table) -> Option<()> {
        let definition = QueueDefinition {
            name: fields.text("name")?,
            auto_delete: fields.flag("auto-delete"),
            arguments: fields.table("arguments"),
            ..Default::default()
        };
        let key = self.insert_queue(vhost, id, &definition);
        let queue = &mut self.topology.queues[key];
        queue.is_paused = fields.flag("paused");
        Footprint::of_queue(queue).release(vhost, self.context);
        queue.earlier = fields.table("earlier-arguments").to_buf();
        Footprint::of_queue(queue).charge(vhost, self.context);
        Some(())
    }

    fn offset(&mut self, id: RecordId, fields: Table) -> Option<()> {
        let (queue, offset) = (RecordId(fields.count("queue")?), fields.count("offset")?);
        match self.streams.get(&queue).and_then(|&key| self.topology.queues[key].stream.as_mut()) {
            Some(stream) => stream.restore(id, fields.text("consumer"), offset, self.context),
            None => self.context.erase(Some(id)), // Its stream was lost, or was being deleted.
        }
        Some(())
    }

    fn exchange(&mut self, vhost: VhostKey, id: RecordId, fields: Table) -> Option<()> {
        let definition = ExchangeDefinition {
            name: fields.text("name")?,
            kind: fields.text("type")?,
            durable: true,
            auto_delete: fields.flag("auto-delete"),
            internal: fields.flag("internal"),
            arguments: fields.table("arguments"),
        };
        let kind = ExchangeKind::of(&definition, Resource::exchange("", "")).ok()?;
        let lane = self.lanes.remove(&id).and_then(|mut lanes| lanes.pop()).map(|(_, lane)| lane);
        let key = self.topology.insert_exchange(vhost, &definition, kind, self.context);
        self.topology.attach_storage(key, &definition, Some(id), lane, self.context);
        Some(())
    }

    fn binding(&mut self, vhost: VhostKey, id: RecordId, fields: Table) -> Option<()> {
        let vhost = &self.topology.vhosts[vhost];
        let destination = match fields.text("queue") {
            Some(queue) => vhost.queue(queue).map(Destination::Queue),
            None => vhost.exchange(fields.text("exchange")?).map(Destination::Exchange),
        };
        let (binding_key, arguments) = (fields.text("name")?, fields.table("arguments"));
        match (vhost.exchange(fields.text("source")?), destination) {
            (Ok(source), Ok(destination)) => {
                let (key, arguments) = (binding_key.into(), arguments.canonical());
                let binding = BindingId { source, destination, key, arguments };
                self.topology.insert_binding(binding, Some(id), self.context);
            }
            (Err(missing), _) | (_, Err(missing)) => {
                // One end was being deleted, unless damage has lost it.
                if self.losses.is_some() {
                    let finding =
                        format!("a binding was lost, since there is {}", missing.reason());
                    self.context.store.report_damage(finding);
                }
                self.context.erase(Some(id));
            }
        }
        Some(())
    }

    fn policy(&mut self, vhost: VhostKey, id: RecordId, fields: Table) -> Option<()> {
        let rank = if fields.flag("operator") { Rank::Operator } else { Rank::User };
        let (name, pattern) = (fields.text("name")?, fields.text("pattern")?);
        let (apply_to, priority) = (fields.text("apply-to")?, fields.integer("priority")?);
        let pattern = Pattern::in_dialect(pattern, Dialect::from_flag(fields.flag("pcre"))).ok()?;
        pattern.warn_if_outdated(format_args!("policy {name:?}"));
        let policy =
            Policy::new(name, rank, pattern, apply_to, priority, fields.table("arguments"));
        let policy = Policy { record: Some(id), ..policy.ok()? };
        self.topology.vhosts[vhost].policies.insert((rank, name.into()), policy);
        Some(())
    }
}
