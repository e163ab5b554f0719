//! What consuming from a stream adds to consuming from a queue.

use super::Broker;
use crate::broker::delivery::{Credit, Subscription};
use crate::broker::error::Error;
use crate::broker::keys::{ConsumerKey, QueueKey};
use crate::broker::name::Resource;
use crate::broker::queue::{Reader, Stream};
use crate::broker_error;

/// The consumer argument that has the broker keep the consumer's position, under its tag.
const TRACKING: &str = "x-stream-automatic-offset-tracking";

impl Broker {
    /// For a consumer of a stream: the offset at which it reads on, and how many messages it has
    /// yet to be sent.
    pub fn reader_progress(&self, key: ConsumerKey) -> Option<(u64, u64)> {
        let queue = self.topology.queues.get(self.clients.consumers.get(key)?.queue)?;
        let stream = queue.stream.as_ref()?;
        let next = stream.readers.get(&key)?.next;
        Some((next, stream.lag_at(next, &self.context.store)))
    }

    /// Forgets the position that a stream keeps for a consumer's tag. Returns whether there was one.
    pub fn forget_position(&mut self, queue: QueueKey, tag: &str) -> bool {
        let stream = self.topology.queues[queue].stream.as_mut();
        stream.is_some_and(|stream| stream.positions.forget(tag, &mut self.context))
    }

    /// A reader must limit its credit, or it would be sent the whole stream at once.
    pub(super) fn check_reader(
        &self,
        stream: &Stream,
        subscription: &Subscription,
        resource: Resource,
    ) -> Result<(), Error> {
        let Subscription { tag, credit, auto_ack, arguments, .. } = *subscription;
        match credit {
            Credit::Unlimited => Err(broker_error!(
                Invalid,
                "consumer prefetch count is not set for stream {resource}"
            )),
            Credit::Prefetch(_) if auto_ack => Err(broker_error!(
                Unsupported,
                "automatic acknowledgement not supported by stream {resource}"
            )),
            _ if !arguments.flag(TRACKING) => Ok(()),
            // Tags that the broker makes up are new each time.
            _ if tag.starts_with("amq.") => {
                Err(broker_error!(Invalid, "{TRACKING} needs a consumer tag of the client's own"))
            }
            _ => stream.positions.check_room_for(tag, &self.context),
        }
    }

    /// Gives a new consumer its place, if its queue is a stream.
    pub(super) fn add_reader(&mut self, key: ConsumerKey) {
        let (consumer, context) = (&self.clients.consumers[key], &mut self.context);
        let Some(stream) = &mut self.topology.queues[consumer.queue].stream else { return };
        let (arguments, mut saved) = (consumer.arguments.as_table(), None);
        if arguments.flag(TRACKING) {
            saved = stream.positions.claim(&consumer.tag, key, context);
        }
        let offsets = stream.offsets(&context.store);
        stream.readers.insert(key, Reader::new(arguments, saved, offsets, context));
    }
}
