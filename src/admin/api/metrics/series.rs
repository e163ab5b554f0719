//! The metrics of the broker as a whole. Those that RabbitMQ lacks start with `leveret_`.

use super::text::Writer;
use crate::admin::NodeInfo;
use crate::admin::api::node;
use crate::broker::Broker;
use crate::broker::outcome::DropReason;
use crate::broker::stats::Histogram;
use crate::shovel::Status;
use crate::store::Shortage;

/// A metric's name, its help text and its value.
type Metric = (&'static str, &'static str, u64);

/// RabbitMQ counts traffic for each protocol. Here one series covers them all, under this label.
const PROTOCOL: (&str, &str) = ("protocol", "amqp091");

/// RabbitMQ's dashboards join every other series with these two.
pub fn write_identity(broker: &Broker, endpoint: &str, writer: &mut Writer) {
    let build = [
        ("rabbitmq_version", node::RABBITMQ_VERSION),
        ("product_name", "Leveret"),
        ("product_version", env!("CARGO_PKG_VERSION")),
    ];
    writer.header("rabbitmq_build_info", "Versions of Leveret and of the API that it follows");
    writer.sample("rabbitmq_build_info", &build, 1);
    let cluster = node::cluster_name(broker);
    let identity = [
        ("rabbitmq_node", node::NAME),
        ("rabbitmq_cluster", &cluster),
        ("rabbitmq_endpoint", endpoint),
    ];
    writer.header("rabbitmq_identity_info", "Names of the node and the cluster");
    writer.sample("rabbitmq_identity_info", &identity, 1);
}

pub fn write_broker(broker: &Broker, node: &NodeInfo, writer: &mut Writer) {
    for (name, help, value) in objects(broker).into_iter().chain(resources(broker, node)) {
        writer.single(name, help, value);
    }
    for (name, help, value) in traffic(broker) {
        let name = format!("rabbitmq_global_{name}");
        writer.header(&name, help);
        writer.sample(&name, &[PROTOCOL], value);
    }
    write_sizes(&broker.activity().body_sizes, writer);
    write_drops(broker, writer);
    write_shovels(&node.shovels, writer);
    let name = "leveret_certificate_expiry_timestamp_seconds";
    writer.header(name, "When the first certificate in a TLS listener's chain expires");
    for &(protocol, expires_at) in &node.certificates {
        writer.sample(name, &[("protocol", protocol)], expires_at);
    }
}

#[rustfmt::skip]
fn objects(broker: &Broker) -> Vec<Metric> {
    let (clients, topology) = (broker.clients(), broker.topology());
    let queues = topology.vhosts.iter().map(|(_, vhost)| vhost.queues.len() as u64).sum();
    let connections = clients.usage_by_user.values().map(|usage| usage.connections).sum();
    let delays = topology.exchanges.iter().filter_map(|(_, exchange)| exchange.delay.as_ref());
    let delayed = delays.map(|delay| broker.store().counts(delay.lane)).map(|it| it.ready + it.held);
    let [opened, closed, channels_opened, channels_closed, created, declared, deleted] =
        node::churn(broker).map(|(_, count)| count);
    vec![
        ("rabbitmq_queues", "Queues", queues),
        ("rabbitmq_connections", "Open connections", connections),
        ("rabbitmq_channels", "Open channels", clients.sessions.len() as u64),
        ("rabbitmq_consumers", "Consumers", clients.consumers.len() as u64),
        ("rabbitmq_connections_opened_total", "Connections opened", opened),
        ("rabbitmq_connections_closed_total", "Connections closed", closed),
        ("rabbitmq_channels_opened_total", "Channels opened", channels_opened),
        ("rabbitmq_channels_closed_total", "Channels closed", channels_closed),
        ("rabbitmq_queues_declared_total", "Declarations of queues", declared),
        ("rabbitmq_queues_created_total", "Queues created", created),
        ("rabbitmq_queues_deleted_total", "Queues deleted", deleted),
        ("leveret_duplicate_messages_total", "Messages that were left out as duplicates", broker.activity().duplicates),
        ("leveret_delayed_messages", "Messages that wait in delayed exchanges", delayed.sum()),
    ]
}

#[rustfmt::skip]
fn resources(broker: &Broker, node: &NodeInfo) -> Vec<Metric> {
    let store = &broker.store();
    let (usage, lacks_disk) = (store.usage(), store.shortage() == Some(Shortage::Disk));
    let uptime = broker.now().moment.0 / 1_000_000;
    let (connections, max_connections) = (broker.clients().clients.len(), node.max_connections);
    vec![
        ("rabbitmq_erlang_uptime_seconds", "Time since the broker started", uptime),
        ("rabbitmq_alarms_memory_used_watermark", "1 while memory blocks publishers", store.lacks_memory().into()),
        ("rabbitmq_alarms_free_disk_space_watermark", "1 while the disk blocks publishers", lacks_disk.into()),
        ("leveret_alarms_damage", "1 from when damage is found on disk until the alarm is cleared", store.damage().is_some().into()),
        ("leveret_unreadable_extents", "Pieces of the log whose last read failed", usage.unreadable_extents),
        ("rabbitmq_memory_used_bytes", "Memory that messages take", usage.memory_used),
        ("leveret_memory_budget_bytes", "Memory that messages may take", usage.memory_budget),
        ("rabbitmq_resident_memory_limit_bytes", "Memory that the process may take", broker.limits().memory as u64),
        ("rabbitmq_process_resident_memory_bytes", "Resident memory of the process", node.process_memory().resident),
        ("rabbitmq_process_open_fds", "Descriptors that clients' connections take", connections as u64),
        ("rabbitmq_process_max_fds", "Descriptors that clients' connections may take", max_connections as u64),
        ("rabbitmq_disk_space_available_bytes", "Free disk space", usage.disk_free),
        ("rabbitmq_disk_space_available_limit_bytes", "Free disk space below which publishers are blocked", usage.disk_free_limit),
        ("rabbitmq_io_write_bytes_total", "Bytes written to the data directory", usage.bytes_written),
        ("rabbitmq_io_sync_ops_total", "Syncs of the data directory", usage.syncs),
    ]
}

#[rustfmt::skip]
fn traffic(broker: &Broker) -> Vec<Metric> {
    let (traffic, activity, clients) = (broker.traffic(), broker.activity(), broker.clients());
    let publishers = clients.sessions.iter().filter(|(_, session)| session.has_published()).count();
    let consumed_with_ack = traffic.delivered - traffic.fetched - activity.consumed_without_ack;
    let fetched_with_ack = traffic.fetched - activity.fetched_without_ack;
    vec![
        ("publishers", "Open channels that have published", publishers as u64),
        ("consumers", "Consumers", clients.consumers.len() as u64),
        ("messages_received_total", "Messages published", traffic.published),
        ("messages_received_confirm_total", "Messages published in confirm mode", activity.confirms_requested),
        ("messages_confirmed_total", "Messages confirmed to publishers", activity.confirmed),
        ("messages_routed_total", "Messages routed, once for each queue", activity.routed),
        ("messages_unroutable_dropped_total", "Messages dropped for lack of a route", traffic.unroutable),
        ("messages_unroutable_returned_total", "Messages returned for lack of a route", activity.returned),
        ("messages_delivered_total", "Messages delivered or fetched", traffic.delivered),
        ("messages_delivered_consume_manual_ack_total", "Deliveries that need an ack", consumed_with_ack),
        ("messages_delivered_consume_auto_ack_total", "Deliveries that need no ack", activity.consumed_without_ack),
        ("messages_delivered_get_manual_ack_total", "Gets that need an ack", fetched_with_ack),
        ("messages_delivered_get_auto_ack_total", "Gets that need no ack", activity.fetched_without_ack),
        ("messages_get_empty_total", "Gets that found no message", activity.empty_fetches),
        ("messages_redelivered_total", "Messages delivered again", traffic.redelivered),
        ("messages_acknowledged_total", "Messages acked", traffic.acked),
    ]
}

fn write_sizes(sizes: &Histogram, writer: &mut Writer) {
    // RabbitMQ's dashboard selects the buckets by these spellings of their bounds.
    let bounds = ["100.0", "1000.0", "10000.0", "100000.0", "1e+06", "1e+07", "5e+07", "1e+08"];
    writer.typed_header("rabbitmq_message_size_bytes", "histogram", "Sizes of published bodies");
    writer.buckets("rabbitmq_message_size_bytes", &[PROTOCOL], bounds, sizes);
    writer.sample("rabbitmq_message_size_bytes_sum", &[PROTOCOL], sizes.sum);
}

#[cfg(feature = "mqtt")]
pub fn write_mqtt(mqtt: &crate::protocols::mqtt::Mqtt, writer: &mut Writer) {
    let (sessions, (retained, memory)) = (&mqtt.state.sessions, mqtt.state.retained_totals());
    let subscriptions = sessions.iter().map(|(_, session)| session.subscriptions.len()).sum();
    for (name, help, value) in [
        ("leveret_mqtt_connections", "MQTT connections", mqtt.connection_count()),
        ("leveret_mqtt_sessions", "MQTT sessions, connected or not", sessions.len()),
        ("leveret_mqtt_subscriptions", "Subscriptions of all MQTT sessions", subscriptions),
        ("leveret_mqtt_retained_messages", "Retained messages", retained),
        ("leveret_mqtt_retained_bytes", "Memory that retained messages take", memory),
    ] {
        writer.single(name, help, value as u64);
    }
}

fn write_drops(broker: &Broker, writer: &mut Writer) {
    let name = "leveret_messages_dropped_total";
    writer.header(name, "Messages that left the broker without an ack, by reason");
    for reason in DropReason::ALL {
        writer.sample(name, &[("reason", reason.name())], broker.drops().get(reason));
    }
}

fn write_shovels(shovels: &[Status], writer: &mut Writer) {
    writer.header("rabbitmq_shovel_dynamic", "Shovels in each state");
    for state in ["starting", "running", "blocked", "terminated"] {
        let count = shovels.iter().filter(|shovel| shovel.state == state).count();
        writer.sample("rabbitmq_shovel_dynamic", &[("status", state)], count as u64);
    }
    let mut write_each = |name, help, read: fn(&Status) -> u64| {
        writer.header(name, help);
        for shovel in shovels {
            let vhost = shovel.name.vhost.as_deref().unwrap_or_default();
            writer.sample(name, &[("vhost", vhost), ("shovel", &shovel.name.name)], read(shovel));
        }
    };
    write_each("leveret_shovel_up", "1 while a shovel can forward", |it| it.is_up().into());
    write_each("leveret_shovel_forwarded_total", "Messages forwarded", |it| it.forwarded);
    write_each("leveret_shovel_pending_messages", "Messages not yet confirmed", |it| it.pending);
}
