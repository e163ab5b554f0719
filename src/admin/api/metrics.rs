//! Metrics in Prometheus's text format, under RabbitMQ's names.

use std::io::Write;
use std::mem;

use super::node;
use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Job, Outcome, Step};
use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::queue::Queue;
use crate::store::{Counts, Shortage};

const COARSE: &str = "queue_coarse_metrics";
const FINE: &str = "queue_metrics";

/// The family that `/metrics/detailed` knows it by, its name, and how it is read.
type QueueSeries = (&'static str, &'static str, fn(&Queue, Counts) -> u64);

static OF_QUEUES: [QueueSeries; 9] = [
    (COARSE, "queue_messages_ready", |_, counts| counts.ready),
    (COARSE, "queue_messages_unacked", |_, counts| counts.held),
    (COARSE, "queue_messages", |_, counts| counts.ready + counts.held),
    ("queue_consumer_count", "queue_consumers", |queue, _| queue.consumers.members().len() as u64),
    (FINE, "queue_messages_bytes", |_, counts| counts.ready_weight + counts.held_weight),
    (FINE, "queue_messages_ready_bytes", |_, counts| counts.ready_weight),
    (FINE, "queue_messages_unacked_bytes", |_, counts| counts.held_weight),
    ("queue_delivery_metrics", "queue_messages_acked_total", |queue, _| queue.traffic.acked),
    ("queue_exchange_metrics", "queue_messages_published_total", |it, _| it.traffic.published),
];

pub fn totals(call: &mut Call) -> Outcome {
    job::later(Scrape { total: Some(0), ..Scrape::new(call) })
}

pub fn per_object(call: &mut Call) -> Outcome {
    job::later(Scrape::new(call))
}

pub fn detailed(call: &mut Call) -> Outcome {
    let mut scrape = Scrape { is_detailed: true, ..Scrape::new(call) };
    let families: Vec<_> = call.request.options("family").collect();
    scrape.series.retain(|(family, ..)| families.iter().any(|it| it == family));
    job::later(scrape)
}

/// The lines of one series must stand together, so it passes over the queues once for each.
struct Scrape {
    /// Those still to be written. The last is under way, and has got to `queues[next]`.
    series: Vec<&'static QueueSeries>,
    queues: Vec<Key<Queue>>,
    next: usize,
    /// The sum so far, if only sums are wanted.
    total: Option<u64>,
    is_detailed: bool,
}

impl Scrape {
    fn new(call: &Call) -> Self {
        let (named, topology): (Vec<_>, _) =
            (call.request.options("vhost").collect(), &call.broker().topology);
        let vhosts = topology.vhosts_by_name.values().map(|&key| &topology.vhosts[key]);
        let vhosts =
            vhosts.filter(|vhost| named.is_empty() || named.iter().any(|it| **it == *vhost.name));
        let queues = super::queues::keys(&vhosts.collect::<Vec<_>>());
        let series = OF_QUEUES.iter().rev().collect();
        Self { series, queues, next: 0, total: None, is_detailed: false }
    }
}

impl Job for Scrape {
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure> {
        let Some(&&(_, name, read)) = self.series.last() else {
            write_identity(backend.broker, output);
            if !self.is_detailed {
                write_broker(backend, output);
            }
            return Ok(Step::Done(Response::new("text/plain; version=0.0.4", mem::take(output))));
        };
        let prefix = if self.is_detailed { "rabbitmq_detailed_" } else { "rabbitmq_" };
        if self.next == 0 {
            write_type(prefix, name, output);
        }
        let Broker { topology, context, .. } = backend.broker;
        let Some(&key) = self.queues.get(self.next) else {
            if let Some(total) = &mut self.total {
                write_sample(prefix, name, &[], mem::take(total), output);
            }
            (_, self.next) = (self.series.pop(), 0);
            return Ok(Step::Again);
        };
        self.next += 1;
        let start = output.len();
        if let Some(queue) = topology.queues.get(key) {
            let value = read(queue, queue.counts(&context.store));
            let labels = [("vhost", &*queue.vhost_name), ("queue", &*queue.name)];
            match &mut self.total {
                Some(total) => *total += value,
                None => write_sample(prefix, name, &labels, value, output),
            }
        }
        context.agenda.budget.spend(2 + (output.len() - start) / 8);
        if output.len() > backend.room { Err(Failure::out_of_memory()) } else { Ok(Step::Again) }
    }
}

type Labels<'a> = &'a [(&'a str, &'a str)];

fn write_identity(broker: &Broker, output: &mut Vec<u8>) {
    let build = [
        ("rabbitmq_version", node::RABBITMQ_VERSION),
        ("product_name", "Leveret"),
        ("product_version", env!("CARGO_PKG_VERSION")),
    ];
    write_series(&[("build_info", 1)], &build, output);
    let cluster = node::cluster_name(broker);
    let identity = [("rabbitmq_node", node::NAME), ("rabbitmq_cluster", &cluster)];
    write_series(&[("identity_info", 1)], &identity, output);
}

fn write_broker(backend: &Backend, output: &mut Vec<u8>) {
    let Broker { clients, topology, context, .. } = &*backend.broker;
    let (usage, shortage) = (context.store.usage(), context.store.shortage());
    let [opened, closed, channels_opened, channels_closed, created, _, deleted] =
        node::churn(backend.broker).map(|(_, count)| count);
    let unlabelled = [
        ("queues", topology.vhosts.iter().map(|(_, vhost)| vhost.queues.len() as u64).sum()),
        ("connections", clients.usage_by_user.values().map(|usage| usage.connections).sum()),
        ("channels", clients.channels.len() as u64),
        ("consumers", clients.consumers.len() as u64),
        ("connections_opened_total", opened),
        ("connections_closed_total", closed),
        ("channels_opened_total", channels_opened),
        ("channels_closed_total", channels_closed),
        ("queues_created_total", created),
        ("queues_deleted_total", deleted),
        ("alarms_memory_used_watermark", context.store.lacks_memory().into()),
        ("alarms_free_disk_space_watermark", (shortage == Some(Shortage::Disk)).into()),
        ("memory_used_bytes", usage.memory_used),
        ("resident_memory_limit_bytes", usage.memory_budget),
        ("disk_space_available_bytes", usage.disk_free),
        ("disk_space_available_limit_bytes", usage.disk_free_limit),
        ("erlang_uptime_seconds", context.now.moment.0 / 1_000_000),
    ];
    write_series(&unlabelled, &[], output);
    let traffic = context.traffic;
    let by_protocol = [
        ("global_messages_received_total", traffic.published),
        ("global_messages_delivered_total", traffic.delivered),
        ("global_messages_redelivered_total", traffic.redelivered),
        ("global_messages_acknowledged_total", traffic.acked),
        ("global_messages_unroutable_dropped_total", traffic.unroutable),
    ];
    write_series(&by_protocol, &[("protocol", "amqp091")], output);
}

/// Series with one sample each.
fn write_series(series: &[(&str, u64)], labels: Labels, output: &mut Vec<u8>) {
    for &(name, value) in series {
        write_type("rabbitmq_", name, output);
        write_sample("rabbitmq_", name, labels, value, output);
    }
}

fn write_type(prefix: &str, name: &str, output: &mut Vec<u8>) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    _ = writeln!(output, "# TYPE {prefix}{name} {kind}");
}

fn write_sample(prefix: &str, name: &str, labels: Labels, value: u64, output: &mut Vec<u8>) {
    _ = write!(output, "{prefix}{name}");
    for (index, (label, text)) in labels.iter().enumerate() {
        _ = write!(output, "{}{label}=\"", if index == 0 { '{' } else { ',' });
        for byte in text.bytes() {
            match byte {
                b'\\' | b'"' => output.extend([b'\\', byte]),
                b'\n' => output.extend(b"\\n"),
                _ => output.push(byte),
            }
        }
        output.push(b'"');
    }
    _ = writeln!(output, "{} {value}", if labels.is_empty() { "" } else { "}" });
}
