//! The metrics of each stream: how far it has got, and how far behind its consumers are.

use super::text::Writer;
use crate::broker::Broker;
use crate::broker::keys::QueueKey;
use crate::broker::queue::Stream;
use crate::store::Store;

/// A stream's samples of one metric, each with the consumer that it is about, if any.
type Samples<'a> = Vec<(Option<&'a str>, u64)>;
type Read = for<'a> fn(&'a Stream, &Store) -> Samples<'a>;

#[rustfmt::skip]
const METRICS: [(&str, &str, Read); 3] = [
    ("leveret_stream_next_offset", "The offset that a stream's next message will get",
        |stream, store| vec![(None, stream.offsets(store).end)]),
    ("rabbitmq_stream_consumer_max_offset_lag", "The most messages that any consumer of a stream has yet to be sent",
        |stream, store| {
            let slowest = stream.readers.values().map(|reader| reader.next).min();
            vec![(None, slowest.map_or(0, |offset| stream.lag_at(offset, store)))]
        }),
    ("leveret_stream_position_lag", "Messages after the position that is kept for a consumer",
        |stream, store| stream.positions.iter().map(|(name, offset)| (Some(&**name), stream.lag_at(offset, store))).collect()),
];

/// How much has been written. It passes over the queues once for each metric.
#[derive(Default)]
pub struct Progress(usize);

impl Progress {
    /// Writes the samples of one metric for one queue. Returns false if all is written.
    pub fn write_next(
        &mut self,
        broker: &Broker,
        queues: &[QueueKey],
        writer: &mut Writer,
    ) -> bool {
        let metric = self.0.checked_div(queues.len()).and_then(|index| METRICS.get(index));
        let Some(&(name, help, read)) = metric else { return false };
        let index = self.0 % queues.len();
        self.0 += 1;
        if index == 0 {
            writer.header(name, help);
        }
        let Some(queue) = broker.topology().queues.get(queues[index]) else { return true };
        for (consumer, value) in queue.stream.iter().flat_map(|it| read(it, broker.store())) {
            let mut labels = vec![("vhost", &*queue.vhost_name), ("queue", &*queue.name)];
            labels.extend(consumer.map(|consumer| ("consumer", consumer)));
            writer.sample(name, &labels, value);
        }
        true
    }
}
