//! Durable definitions as the store keeps them, and how they come back at a start.
//!
//! A record is a field table whose `record` entry says what it describes. Records come back in the
//! order in which they were first saved, so whatever one refers to is there before it. Virtual hosts
//! come first, since a queue that is rescued after a repair may be older than its own.

use std::collections::BTreeMap;
use std::fmt;

use super::{BindingRequest, Editor, Policy, Rank, Topology, VirtualHost, VirtualHostSettings};
use crate::arena::Key;
use crate::broker::agenda::Chore;
use crate::broker::definitions::access::Access;
use crate::broker::exchange::{Destination, ExchangeKind};
use crate::broker::name::Resource;
use crate::broker::queue::QueueKind;
use crate::message::{ArrayBuf, Table, TableBuf, Value};
use crate::protocols::amqp::codec::method::{ExchangeDeclare, QueueDeclare};
use crate::store::{LaneKey, Losses, RecordId, Recovered};

pub fn of_vhost(vhost: &VirtualHost) -> TableBuf {
    let settings = &vhost.settings;
    TableBuf::default()
        .with("record", "vhost")
        .with("name", &*vhost.name)
        .with("description", &*settings.description)
        .with("tags", &settings.tags.iter().map(String::as_str).collect::<ArrayBuf>())
        .with("default-queue-type", settings.default_queue_type.name())
        .with("max-connections", settings.max_connections)
        .with("max-queues", settings.max_queues)
}

/// A virtual host is named by its record, so that one made again under the same name is empty.
fn within(vhost: &VirtualHost, kind: &str, name: &str, arguments: Table) -> TableBuf {
    TableBuf::default()
        .with("record", kind)
        .with("vhost", vhost.record.map(|record| record.0))
        .with("name", name)
        .with("arguments", arguments)
}

pub fn of_queue(vhost: &VirtualHost, declare: &QueueDeclare) -> TableBuf {
    within(vhost, "queue", declare.queue, declare.arguments)
        .with("auto-delete", declare.auto_delete)
}

pub fn of_exchange(vhost: &VirtualHost, declare: &ExchangeDeclare) -> TableBuf {
    within(vhost, "exchange", declare.exchange, declare.arguments)
        .with("type", declare.kind)
        .with("auto-delete", declare.auto_delete)
        .with("internal", declare.internal)
}

pub fn of_binding(topology: &Topology, binding: BindingRequest) -> TableBuf {
    let source = &topology.exchanges[binding.source];
    let destination = topology.resource(binding.destination);
    within(&topology.vhosts[source.vhost], "binding", binding.binding_key, binding.arguments)
        .with("source", &*source.name)
        .with(destination.kind, destination.name)
}

pub fn of_policy(vhost: &VirtualHost, policy: &Policy) -> TableBuf {
    within(vhost, "policy", &policy.name, policy.definition.as_table())
        .with("operator", policy.rank == Rank::Operator)
        .with("pattern", policy.pattern.source())
        .with("apply-to", policy.apply_to)
        .with("priority", policy.priority)
}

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
    editor: Editor,
    access: &mut Access,
    found: Recovered,
) -> Result<(), UnreadableRecord> {
    let (vhosts, lanes) = (BTreeMap::new(), BTreeMap::new());
    let mut restorer = Restorer { editor, access, vhosts, lanes, losses: found.losses };
    for (owner, lane) in found.lanes {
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
    while let Some((&id, lanes)) = restorer.lanes.first_key_value() {
        let store = &restorer.editor.context.store;
        let count: u64 = lanes.iter().map(|&(_, lane)| store.counts(lane).ready).sum();
        if count > 0 && restorer.is_lost(id) {
            restorer.rescue(id, count);
        }
        restorer.delete_lanes(id);
    }
    let mut editor = restorer.editor;
    // A policy may be younger than the queues that it covers.
    let with_policies = editor.topology.vhosts.iter().filter(|(_, it)| !it.policies.is_empty());
    let covered: Vec<_> = with_policies.flat_map(|(_, vhost)| vhost.contents()).collect();
    covered.into_iter().for_each(|target| editor.do_chore(Chore::ApplyPolicies(target)));
    Ok(())
}

struct Restorer<'a> {
    editor: Editor<'a>,
    access: &'a mut Access,
    vhosts: BTreeMap<RecordId, Key<VirtualHost>>,
    /// Those that no record has claimed yet, with their priority levels.
    lanes: BTreeMap<RecordId, Vec<(u8, LaneKey)>>,
    losses: Option<Losses>,
}

/// What has no record, or no virtual host, was either being deleted or lost to damage.
impl Restorer<'_> {
    fn is_lost(&self, missing: RecordId) -> bool {
        self.losses.as_ref().is_some_and(|losses| losses.include(missing))
    }

    fn delete_lanes(&mut self, id: RecordId) {
        let lanes = self.lanes.remove(&id).unwrap_or_default();
        lanes.into_iter().for_each(|(_, lane)| self.editor.context.store.delete_lane(lane));
    }

    /// Makes a queue for the lanes of a lost record. It takes that record's id, which they bear.
    fn rescue(&mut self, id: RecordId, count: u64) {
        let editor = &mut self.editor;
        let key = editor.topology.vhost("/");
        let key = key.unwrap_or_else(|| editor.put_vhost("/", VirtualHostSettings::default()));
        let vhost = &editor.topology.vhosts[key];
        let mut names = (id.0..).map(|number| format!("recovered-{number}"));
        let name = names.find(|name| vhost.queue(name).is_err()).expect("a free name");
        log::warn!("{count} messages whose queue was lost are now in queue '{name}' in vhost '/'");
        let arguments = TableBuf::default().with("x-queue-type", QueueKind::Classic.name());
        let declare =
            QueueDeclare { queue: &name, arguments: arguments.as_table(), ..Default::default() };
        editor.context.save(&mut Some(id), of_queue(vhost, &declare));
        self.insert_queue(key, id, &declare);
    }

    fn insert_queue(&mut self, vhost: Key<VirtualHost>, id: RecordId, declare: &QueueDeclare) {
        let queue = self.editor.insert_queue(vhost, declare, None, Some(id));
        for (level, lane) in self.lanes.remove(&id).unwrap_or_default() {
            self.editor.topology.queues[queue].lanes.adopt(level, lane);
        }
    }
}

/// Each returns `None` if the record cannot be read.
impl Restorer<'_> {
    fn record(&mut self, id: RecordId, fields: Table) -> Option<()> {
        let restore = match fields.text("record")? {
            "user" => return self.access.restore_user(id, fields),
            "parameter" => return self.editor.topology.parameters.restore(id, fields),
            "vhost" => return self.vhost(id, fields),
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
            log::warn!("dropping stored {kind} {name:?} (number {}): its vhost was lost", id.0);
        } else {
            self.delete_lanes(id); // Its virtual host was being deleted.
        }
        self.editor.context.erase(Some(id));
        Some(())
    }

    fn vhost(&mut self, id: RecordId, fields: Table) -> Option<()> {
        let key = self.editor.insert_vhost(fields.text("name")?);
        self.vhosts.insert(id, key);
        let vhost = &mut self.editor.topology.vhosts[key];
        vhost.record = Some(id);
        vhost.settings = VirtualHostSettings {
            description: fields.text("description")?.into(),
            tags: fields.items("tags").filter_map(Value::as_str).map(Into::into).collect(),
            default_queue_type: QueueKind::from_name(fields.text("default-queue-type")?)?,
            max_connections: fields.count("max-connections"),
            max_queues: fields.count("max-queues"),
            tracing: false,
        };
        Some(())
    }

    fn queue(&mut self, vhost: Key<VirtualHost>, id: RecordId, fields: Table) -> Option<()> {
        let declare = QueueDeclare {
            queue: fields.text("name")?,
            auto_delete: fields.flag("auto-delete"),
            arguments: fields.table("arguments"),
            ..Default::default()
        };
        self.insert_queue(vhost, id, &declare);
        Some(())
    }

    fn exchange(&mut self, vhost: Key<VirtualHost>, id: RecordId, fields: Table) -> Option<()> {
        let declare = ExchangeDeclare {
            exchange: fields.text("name")?,
            kind: fields.text("type")?,
            durable: true,
            auto_delete: fields.flag("auto-delete"),
            internal: fields.flag("internal"),
            arguments: fields.table("arguments"),
            ..Default::default()
        };
        let kind = ExchangeKind::of(&declare, Resource::exchange("", "")).ok()?;
        let lane = self.lanes.remove(&id).and_then(|mut lanes| lanes.pop()).map(|(_, lane)| lane);
        self.editor.insert_exchange(vhost, &declare, kind, Some(id), lane);
        Some(())
    }

    fn binding(&mut self, vhost: Key<VirtualHost>, id: RecordId, fields: Table) -> Option<()> {
        let vhost = &self.editor.topology.vhosts[vhost];
        let destination = match fields.text("queue") {
            Some(queue) => vhost.queue(queue).map(Destination::Queue),
            None => vhost.exchange(fields.text("exchange")?).map(Destination::Exchange),
        };
        let (binding_key, arguments) = (fields.text("name")?, fields.table("arguments"));
        match (vhost.exchange(fields.text("source")?), destination) {
            (Ok(source), Ok(destination)) => {
                let request = BindingRequest { source, destination, binding_key, arguments };
                self.editor.insert_binding(request, Some(id));
            }
            (Err(missing), _) | (_, Err(missing)) => {
                // One end was being deleted, or a repair lost it.
                log::warn!("dropping a stored binding: {}", missing.reason());
                self.editor.context.erase(Some(id));
            }
        }
        Some(())
    }

    fn policy(&mut self, vhost: Key<VirtualHost>, id: RecordId, fields: Table) -> Option<()> {
        let rank = if fields.flag("operator") { Rank::Operator } else { Rank::User };
        let (name, pattern) = (fields.text("name")?, fields.text("pattern")?);
        let (apply_to, priority) = (fields.text("apply-to")?, fields.integer("priority")?);
        let policy =
            Policy::new(name, rank, pattern, apply_to, priority, fields.table("arguments"));
        let policy = Policy { record: Some(id), ..policy.ok()? };
        self.editor.topology.vhosts[vhost].policies.insert((rank, name.into()), policy);
        Some(())
    }
}
