//! The metrics of how long messages wait, for each queue or for all together.

use super::text::{Labels, Writer};
use crate::broker::Broker;
use crate::broker::keys::QueueKey;
use crate::broker::queue::Queue;
use crate::broker::stats::{Histogram, WaitTimes};

enum Read {
    /// Gives thousandths of the metric's unit. It is told the broker time.
    Gauge(fn(&Queue, u64) -> Option<u64>),
    Histogram(fn(&WaitTimes) -> &Histogram),
}

const HEAD_AGE: &str = "leveret_queue_head_message_age_seconds";

#[rustfmt::skip]
const METRICS: [(&str, &str, Read); 5] = [
    (HEAD_AGE, "How long the next message to be delivered has been in its queue",
        Read::Gauge(|queue, now| queue.waits.head_age(now))),
    ("rabbitmq_queue_head_message_timestamp", "The timestamp property of the next message to be delivered",
        Read::Gauge(|queue, _| queue.waits.head_timestamp()?.checked_mul(1000))),
    ("rabbitmq_queue_consumer_utilisation", "The share of recent time in which consumers kept up",
        Read::Gauge(|queue, now| Some(queue.waits.utilisation(!queue.consumers.members().is_empty(), now)))),
    ("leveret_queue_time_to_delivery_seconds", "From a message's arrival to its first delivery",
        Read::Histogram(|times| &times.to_delivery)),
    ("leveret_queue_time_to_ack_seconds", "From a delivery to its ack",
        Read::Histogram(|times| &times.to_ack)),
];

/// How much has been written.
#[derive(Default)]
pub struct Progress {
    steps: usize,
    greatest_age: u64,
}

impl Progress {
    /// Writes the samples of one metric for one queue. Returns false if all is written.
    pub fn write_next(
        &mut self,
        broker: &Broker,
        queues: &[QueueKey],
        writer: &mut Writer,
    ) -> bool {
        let metric = self.steps.checked_div(queues.len()).and_then(|index| METRICS.get(index));
        let Some((name, help, read)) = metric else { return false };
        let index = self.steps % queues.len();
        self.steps += 1;
        if index == 0 {
            let kind = if matches!(read, Read::Gauge(_)) { "gauge" } else { "histogram" };
            writer.typed_header(name, kind, help);
        }
        let Some(queue) = broker.topology().queues.get(queues[index]) else { return true };
        let labels = [("vhost", &*queue.vhost_name), ("queue", &*queue.name)];
        match (read, &queue.waits.times) {
            (Read::Gauge(read), _) => {
                let value = read(queue, broker.broker_time());
                value.into_iter().for_each(|value| writer.thousandths(name, &labels, value));
            }
            (Read::Histogram(read), Some(times)) => write_times(name, &labels, read(times), writer),
            (Read::Histogram(_), None) => {}
        }
        true
    }

    /// Takes one more queue into the totals. After the last it writes them, and returns false.
    pub fn total_next(
        &mut self,
        broker: &Broker,
        queues: &[QueueKey],
        writer: &mut Writer,
    ) -> bool {
        if let Some(&key) = queues.get(self.steps) {
            let queue = broker.topology().queues.get(key);
            let age = queue.and_then(|queue| queue.waits.head_age(broker.broker_time()));
            self.greatest_age = self.greatest_age.max(age.unwrap_or(0));
            self.steps += 1;
            return true;
        }
        writer.header(HEAD_AGE, "The longest that the next message of any queue has been in it");
        writer.thousandths(HEAD_AGE, &[], self.greatest_age);
        for (name, help, read) in METRICS {
            if let Read::Histogram(read) = read {
                writer.typed_header(name, "histogram", help);
                write_times(name, &[], read(broker.wait_times()), writer);
            }
        }
        false
    }
}

fn write_times(name: &str, labels: Labels, times: &Histogram, writer: &mut Writer) {
    writer.buckets(name, labels, ["0.001", "0.01", "0.1", "1", "10", "60", "600", "3600"], times);
    writer.thousandths(&format!("{name}_sum"), labels, times.sum);
}
