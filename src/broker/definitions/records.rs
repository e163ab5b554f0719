//! Durable definitions as the store keeps them. `recovery.rs` reads them back.
//!
//! A record is a table whose `record` entry says what it describes.

use super::exchange::ExchangeDefinition;
use super::policy::{Policy, Rank};
use super::queue::QueueDefinition;
use super::vhost::VirtualHost;
use crate::broker::name::Resource;
use crate::message::{ArrayBuf, Table, TableBuf};
use crate::store::RecordId;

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
        .with("protected", settings.is_protected)
}

/// A virtual host is named by its record, so that one made again under the same name is empty.
fn within(vhost: &VirtualHost, kind: &str, name: &str, arguments: Table) -> TableBuf {
    TableBuf::default()
        .with("record", kind)
        .with("vhost", vhost.record.map(|record| record.0))
        .with("name", name)
        .with("arguments", arguments)
}

pub fn of_queue(vhost: &VirtualHost, queue: &QueueDefinition) -> TableBuf {
    within(vhost, "queue", queue.name, queue.arguments).with("auto-delete", queue.auto_delete)
}

/// An offset in the stream that is saved as `queue`: where `consumer` has got to, or else the end.
pub fn of_offset(queue: RecordId, consumer: Option<&str>, offset: u64) -> TableBuf {
    let mut fields = TableBuf::default()
        .with("record", "offset")
        .with("queue", Some(queue.0))
        .with("offset", Some(offset));
    consumer.into_iter().for_each(|name| fields.push("consumer", name));
    fields
}

pub fn of_exchange(vhost: &VirtualHost, exchange: &ExchangeDefinition) -> TableBuf {
    within(vhost, "exchange", exchange.name, exchange.arguments)
        .with("type", exchange.kind)
        .with("auto-delete", exchange.auto_delete)
        .with("internal", exchange.internal)
}

pub fn of_binding(
    source: &str,
    destination: Resource,
    vhost: &VirtualHost,
    key: &str,
    arguments: Table,
) -> TableBuf {
    within(vhost, "binding", key, arguments)
        .with("source", source)
        .with(destination.kind, destination.name)
}

pub fn of_policy(vhost: &VirtualHost, policy: &Policy) -> TableBuf {
    within(vhost, "policy", &policy.name, policy.definition.as_table())
        .with("operator", policy.rank == Rank::Operator)
        .with("pattern", policy.pattern.source())
        .with("pcre", !policy.has_old_meaning())
        .with("apply-to", policy.apply_to)
        .with("priority", policy.priority)
}
