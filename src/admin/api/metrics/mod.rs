//! Metrics for Prometheus, under RabbitMQ's names so that its dashboards work.
//!
//! This file has the metrics of queues. There may be very many queues, so a job writes them.

mod per_queue;
mod series;
mod text;

use std::mem;

use text::Writer;

use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Job, Outcome, Step};
use crate::broker::keys::QueueKey;
use crate::broker::queue::Queue;
use crate::store::Counts;

struct QueueMetric {
    /// The `family` that selects it in `/metrics/detailed`.
    family: &'static str,
    name: &'static str,
    help: &'static str,
    read: fn(&Queue, Counts) -> u64,
}

const fn metric(
    family: &'static str,
    name: &'static str,
    help: &'static str,
    read: fn(&Queue, Counts) -> u64,
) -> QueueMetric {
    QueueMetric { family, name, help, read }
}

#[rustfmt::skip]
static QUEUE_METRICS: &[QueueMetric] = &[
    metric("queue_coarse_metrics", "queue_messages_ready", "Messages ready for delivery",
        |_, counts| counts.ready),
    metric("queue_coarse_metrics", "queue_messages_unacked", "Messages delivered and not yet acked",
        |_, counts| counts.held - counts.waiting),
    metric("queue_coarse_metrics", "queue_messages_delayed", "Messages that wait for a retry",
        |_, counts| counts.waiting),
    metric("queue_coarse_metrics", "queue_messages", "Messages ready, unacked or waiting for a retry",
        |_, counts| counts.ready + counts.held),
    metric("queue_consumer_count", "queue_consumers", "Consumers of queues",
        |queue, _| queue.consumers.members().len() as u64),
    metric("queue_metrics", "queue_messages_bytes", "Size of the bodies of all messages",
        |_, counts| counts.ready_weight + counts.held_weight),
    metric("queue_metrics", "queue_messages_ready_bytes", "Size of the bodies of ready messages",
        |_, counts| counts.ready_weight),
    metric("queue_metrics", "queue_messages_unacked_bytes", "Size of the bodies of unacked messages",
        |_, counts| counts.held_weight - counts.waiting_weight),
    metric("queue_metrics", "queue_paused", "Queues whose deliveries an operator has stopped",
        |queue, _| queue.is_paused.into()),
    metric("queue_delivery_metrics", "queue_messages_acked_total", "Messages acked",
        |queue, _| queue.traffic.acked),
    metric("queue_exchange_metrics", "queue_messages_published_total", "Messages enqueued",
        |queue, _| queue.traffic.published),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Endpoint {
    /// Each metric of queues as one sum.
    Aggregated,
    /// Each metric of queues with a sample for each queue.
    PerObject,
    /// The same under another prefix, for chosen families only, and without the broker's metrics.
    Detailed,
}

pub fn totals(call: &mut Call) -> Outcome {
    job::later(Scrape::new(call, Endpoint::Aggregated))
}

pub fn per_object(call: &mut Call) -> Outcome {
    job::later(Scrape::new(call, Endpoint::PerObject))
}

pub fn detailed(call: &mut Call) -> Outcome {
    let mut scrape = Scrape::new(call, Endpoint::Detailed);
    let families: Vec<_> = call.request.options("family").collect();
    scrape.metrics.retain(|metric| families.iter().any(|family| family == metric.family));
    job::later(scrape)
}

/// The samples of one metric must stand together, so this passes over the queues once for each.
struct Scrape {
    endpoint: Endpoint,
    /// Those still to be written. The last is in progress, and has reached `queues[next]`.
    metrics: Vec<&'static QueueMetric>,
    queues: Vec<QueueKey>,
    next: usize,
    /// The sum of the current metric over the queues so far.
    sum: u64,
    /// Written after the metrics of queues.
    per_queue: per_queue::Progress,
}

impl Scrape {
    fn new(call: &Call, endpoint: Endpoint) -> Self {
        let (named, topology): (Vec<_>, _) =
            (call.request.options("vhost").collect(), &call.broker().topology());
        let vhosts = topology.vhosts_by_name.values().map(|&key| &topology.vhosts[key]);
        let vhosts =
            vhosts.filter(|vhost| named.is_empty() || named.iter().any(|it| **it == *vhost.name));
        let queues = super::queues::keys(&vhosts.collect::<Vec<_>>());
        Self {
            endpoint,
            metrics: QUEUE_METRICS.iter().rev().collect(),
            queues,
            next: 0,
            sum: 0,
            per_queue: Default::default(),
        }
    }

    fn finish(&self, backend: &Backend, output: &mut Vec<u8>) -> Response {
        let label = match self.endpoint {
            Endpoint::Aggregated => "aggregated",
            Endpoint::PerObject => "per-object",
            Endpoint::Detailed => "detailed",
        };
        series::write_identity(backend.broker, label, &mut Writer(output));
        if self.endpoint != Endpoint::Detailed {
            series::write_broker(backend.broker, backend.node, &mut Writer(output));
            #[cfg(feature = "mqtt")]
            series::write_mqtt(backend.protocols.mqtt(), &mut Writer(output));
        }
        Response::new("text/plain; version=0.0.4", mem::take(output))
    }
}

impl Job for Scrape {
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure> {
        let Some(metric) = self.metrics.last() else {
            let start = output.len();
            let (broker, queues, writer) = (&*backend.broker, &self.queues, &mut Writer(output));
            let has_more = match self.endpoint {
                Endpoint::Aggregated => self.per_queue.total_next(broker, queues, writer),
                Endpoint::PerObject => self.per_queue.write_next(broker, queues, writer),
                Endpoint::Detailed => false,
            };
            if has_more {
                return charge(backend, output, start);
            }
            return Ok(Step::Done(self.finish(backend, output)));
        };
        let start = output.len();
        let (mut writer, is_summed) = (Writer(output), self.endpoint == Endpoint::Aggregated);
        let infix = if self.endpoint == Endpoint::Detailed { "detailed_" } else { "" };
        let name = || format!("rabbitmq_{infix}{}", metric.name);
        if self.next == 0 {
            writer.header(&name(), metric.help);
        }
        let Some(&key) = self.queues.get(self.next) else {
            if is_summed {
                writer.sample(&name(), &[], self.sum);
            }
            self.metrics.pop();
            (self.next, self.sum) = (0, 0);
            return Ok(Step::Again);
        };
        self.next += 1;
        let broker = &*backend.broker;
        if let Some(queue) = broker.topology().queues.get(key) {
            let value = (metric.read)(queue, queue.counts(broker.store()));
            self.sum += value;
            if !is_summed {
                writer.sample(
                    &name(),
                    &[("vhost", &queue.vhost_name), ("queue", &queue.name)],
                    value,
                );
            }
        }
        charge(backend, output, start)
    }
}

/// Accounts for a step that has written `output[start..]`.
fn charge(backend: &mut Backend, output: &[u8], start: usize) -> Result<Step, Failure> {
    backend.broker.budget().spend(2 + (output.len() - start) / 8);
    if output.len() > backend.max_bytes { Err(Failure::out_of_memory()) } else { Ok(Step::Again) }
}
