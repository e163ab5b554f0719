//! The metrics of queues that cannot simply be summed: how long messages wait, and how far behind
//! a stream's consumers are.

use super::text::{Labels, Writer};
use crate::broker::Broker;
use crate::broker::keys::QueueKey;
use crate::broker::queue::{Queue, Stream};
use crate::broker::stats::{Histogram, WaitTimes};
use crate::store::Store;

/// A stream's samples of one metric, each with the consumer that it is about, if any.
type Samples<'a> = Vec<(Option<&'a str>, u64)>;

enum Read {
    /// Gives thousandths of the metric's unit. It is told the broker time.
    Gauge(fn(&Queue, u64) -> Option<u64>),
    Histogram(fn(&WaitTimes) -> &Histogram),
    Stream(for<'a> fn(&'a Stream, &Store) -> Samples<'a>),
}

const HEAD_AGE: &str = "leveret_queue_head_message_age_seconds";

#[rustfmt::skip]
const METRICS: [(&str, &str, Read); 8] = [
    ("leveret_stream_next_offset", "The offset that a stream's next message will get",
        Read::Stream(|stream, store| vec![(None, stream.offsets(store).end)])),
    ("rabbitmq_stream_consumer_max_offset_lag", "The most messages that any consumer of a stream has yet to be sent",
        Read::Stream(|stream, store| {
            let slowest = stream.readers.values().map(|reader| reader.next).min();
            vec![(None, slowest.map_or(0, |offset| stream.lag_at(offset, store)))]
        })),
    ("leveret_stream_position_lag", "Messages after the position that is kept for a consumer",
        Read::Stream(|stream, store| stream.positions.iter().map(|(name, offset)| (Some(&**name), stream.lag_at(offset, store))).collect())),
    (HEAD_AGE, "How long the next message to be delivered has been in its queue",
        Read::Gauge(|queue, now| queue.wait_statistics.head_age(now))),
    ("rabbitmq_queue_head_message_timestamp", "The timestamp property of the next message to be delivered",
        Read::Gauge(|queue, _| queue.wait_statistics.head_timestamp()?.checked_mul(1000))),
    ("rabbitmq_queue_consumer_utilisation", "The share of recent time in which consumers kept up",
        Read::Gauge(|queue, now| Some(queue.wait_statistics.utilisation(!queue.consumers.members().is_empty(), now)))),
    ("leveret_queue_time_to_delivery_seconds", "From a message's arrival to its first delivery",
        Read::Histogram(|times| &times.to_delivery)),
    ("leveret_queue_time_to_ack_seconds", "From a delivery to its ack",
        Read::Histogram(|times| &times.to_ack)),
];

/// How much has been written. It passes over the queues once for each metric.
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
            let kind = if matches!(read, Read::Histogram(_)) { "histogram" } else { "gauge" };
            writer.typed_header(name, kind, help);
        }
        let Some(queue) = broker.topology().queues.get(queues[index]) else { return true };
        let labels = [("vhost", &*queue.vhost_name), ("queue", &*queue.name)];
        match read {
            Read::Gauge(read) => {
                let value = read(queue, broker.broker_time());
                value.into_iter().for_each(|value| writer.thousandths(name, &labels, value));
            }
            Read::Histogram(read) => queue
                .wait_statistics
                .times
                .iter()
                .for_each(|it| write_times(name, &labels, read(it), writer)),
            Read::Stream(read) => {
                for (consumer, value) in queue.stream.iter().flat_map(|it| read(it, broker.store()))
                {
                    let mut labels = labels.to_vec();
                    labels.extend(consumer.map(|consumer| ("consumer", consumer)));
                    writer.sample(name, &labels, value);
                }
            }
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
            let age = queue.and_then(|queue| queue.wait_statistics.head_age(broker.broker_time()));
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
