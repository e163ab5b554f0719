//! The broker as a whole, which RabbitMQ's tools know as a cluster of one node.

use serde_json::json;

use super::{clients, features, queues, storage};
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Outcome, Reply};
use crate::admin::json::{Object, Raw};
use crate::admin::listing::Rows;
use crate::admin::{Backend, Role, rates};
use crate::broker::Broker;
use crate::broker::definitions::ParameterName;
use crate::broker::stats::Traffic;
use crate::protocols::Product;
use crate::store::Shortage;

pub const NAME: &str = crate::broker::NODE_NAME;

/// The release whose API this is. Tools choose their requests by it.
pub const RABBITMQ_VERSION: &str = Product::RABBITMQ.version;

pub fn cluster_name(broker: &Broker) -> String {
    let value = broker.topology().parameters.get(&ParameterName::global("cluster_name"));
    value.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_else(|| NAME.into())
}

pub fn describe_product(product: Product, object: &mut Object) {
    object
        .field("product_name", product.name)
        .field("product_version", product.version)
        .field("rabbitmq_version", RABBITMQ_VERSION);
}

/// Its totals cover what the caller may see.
pub fn overview(call: &mut Call) -> Outcome {
    let product = call.backend.protocols.settings.product;
    let (broker, vhosts) = (call.broker(), call.vhosts()?);
    let depth = queues::totals(broker, &vhosts);
    let queues = || queues::keys(&vhosts).into_iter().map(|key| &broker.topology().queues[key]);
    let totals = json!({
        "connections": clients::connections(call, Role::Monitoring)?.len(),
        "channels": clients::channels(call)?.len(),
        "exchanges": vhosts.iter().map(|vhost| vhost.exchanges.len()).sum::<usize>(),
        "queues": vhosts.iter().map(|vhost| vhost.queues.len()).sum::<usize>(),
        "consumers": queues().map(|queue| queue.consumers.members().len()).sum::<usize>(),
    });
    let own_traffic: Option<Traffic> =
        (!call.caller_is(Role::Monitoring)).then(|| queues().map(|queue| queue.traffic).sum());

    let (Backend { broker, node, rates, .. }, mut body) = (&mut call.backend, Vec::new());
    let (traffic, meter) = match own_traffic {
        Some(traffic) => (traffic, rates.by_user.entry(call.caller.0.name().into()).or_default()),
        None => (broker.traffic(), &mut rates.overall),
    };
    let now = broker.now().moment;
    Object::write(&mut body, &[], |object| {
        describe_product(product, object);
        object
            .field("management_version", RABBITMQ_VERSION)
            .field("erlang_version", "")
            .field("erlang_full_version", "")
            .field("cluster_name", cluster_name(broker))
            .field("node", NAME)
            .field("damage_alarm", broker.store().damage().is_some())
            .field("rates_mode", "basic")
            .field("statistics_db_event_queue", 0u8)
            .field("object_totals", totals)
            .object("queue_totals", |totals| queues::describe_depth(depth, totals))
            .object("message_stats", |it| meter.describe(&rates::counters(&traffic), now, it))
            .object("churn_rates", |it| rates.churn.describe(&churn(broker), now, it))
            .objects("listeners", &node.listeners, |(protocol, address), listener| {
                listener
                    .field("node", NAME)
                    .field("protocol", protocol)
                    .field("ip_address", address.ip().to_string())
                    .field("port", address.port())
                    .field("tls", protocol.ends_with("/ssl") || *protocol == "https");
            });
    });
    Ok(Reply::Now(Response::json(body)))
}

pub fn churn(broker: &Broker) -> [(&'static str, u64); 7] {
    let (clients, topology) = (broker.clients(), broker.topology());
    let (connections, channels, queues) = (&clients.clients, &clients.sessions, &topology.queues);
    [
        ("connection_created", connections.insertions()),
        ("connection_closed", connections.insertions() - connections.len() as u64),
        ("channel_created", channels.insertions()),
        ("channel_closed", channels.insertions() - channels.len() as u64),
        ("queue_created", queues.insertions()),
        ("queue_declared", broker.activity().queue_declarations),
        ("queue_deleted", queues.insertions() - queues.len() as u64),
    ]
}

pub fn version(_: &mut Call) -> Outcome {
    job::value(RABBITMQ_VERSION.into())
}

pub fn get_cluster_name(call: &mut Call) -> Outcome {
    job::value(json!({ "name": cluster_name(call.broker()) }))
}

pub fn put_cluster_name(call: &mut Call) -> Outcome {
    let value = json!(*call.fields.name("name")?).to_string();
    call.backend.broker.set_parameter(ParameterName::global("cluster_name"), value);
    job::no_content()
}

fn describe(backend: &mut Backend, (): &(), object: &mut Object) -> Option<()> {
    let (broker, clients) = (&*backend.broker, backend.broker.clients());
    let (usage, shortage) = (broker.store().usage(), broker.store().shortage());
    object
        .field("name", NAME)
        .field("type", if usage.durable { "disc" } else { "ram" })
        .field("running", true)
        .field("rabbitmq_version", RABBITMQ_VERSION)
        .field("os_pid", std::process::id().to_string())
        .field("being_drained", false)
        .field("partitions", Raw("[]"))
        .field("enabled_plugins", json!(features::PLUGINS))
        .field("uptime", broker.now().moment.0 / 1000)
        .field("mem_used", usage.memory_used)
        .field("mem_limit", usage.memory_budget)
        .field("mem_alarm", broker.store().lacks_memory())
        .field("disk_used", usage.disk_used)
        .field("disk_free", usage.disk_free)
        .field("disk_free_limit", usage.disk_free_limit)
        .field("disk_free_alarm", shortage == Some(Shortage::Disk))
        .field("damage_alarm", broker.store().damage().is_some())
        .field("damage", storage::describe_damage(broker.store()))
        .field("unreadable_extents", usage.unreadable_extents)
        .field("io_write_bytes", usage.bytes_written)
        .field("io_sync_count", usage.syncs)
        .field("fd_used", clients.clients.len())
        .field("fd_total", backend.node.max_connections);
    Some(())
}

pub fn list(call: &mut Call) -> Outcome {
    Rows::new([()], describe).list(call)
}

/// There is only one node, so a script may call it by whatever name it had in RabbitMQ.
pub fn get(call: &mut Call) -> Outcome {
    Rows::new([()], describe).first(call)
}

/// For requests that ask a cluster to move queues or to start a virtual host. On a single node,
/// everything is already in place.
pub fn nothing_to_do(call: &mut Call) -> Outcome {
    call.vhosts().and(job::no_content())
}

/// The new limits are not saved, so they last until the broker stops.
pub fn put_limits(call: &mut Call) -> Outcome {
    let memory = call.fields.integer("memory_budget")?;
    let disk = call.fields.integer("disk_free_limit")?;
    if memory.is_none() && disk.is_none() {
        return Err(Failure::bad("give 'memory_budget' or 'disk_free_limit', in bytes"));
    }
    let broker = &mut *call.backend.broker;
    memory.into_iter().for_each(|bytes| broker.set_memory_budget(bytes));
    disk.into_iter().for_each(|bytes| broker.set_disk_free_limit(bytes));
    job::no_content()
}
