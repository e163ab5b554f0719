//! Draining: a client takes what a queue has now, and wants to know when that was all.

use super::Broker;
use crate::broker::delivery::{ConsumerState, Event};
use crate::broker::keys::{ConsumerKey, QueueKey};
use crate::broker::outcome::Blocked;

impl Broker {
    /// Asks for an [`Event::Drained`] once the consumer's credit is used up, or its queue has nothing
    /// more for it.
    pub fn drain(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.clients.consumers.get(key) else { return };
        self.draining.entry(consumer.queue).or_default().insert(key);
        self.context.work.queues.push(consumer.queue);
    }

    pub(super) fn stop_draining(&mut self, queue: QueueKey, consumer: ConsumerKey) {
        if self
            .draining
            .get_mut(&queue)
            .is_some_and(|keys| keys.remove(&consumer) && keys.is_empty())
        {
            self.draining.remove(&queue);
        }
    }

    /// Called when a queue has delivered all that it can.
    #[inline]
    pub(super) fn report_drained(&mut self, queue_key: QueueKey) {
        let Some(mut consumers) = self.draining.remove(&queue_key) else { return };
        let Some(queue) = self.topology.queues.get(queue_key) else { return };
        let has_ready = queue.counts(&self.context.store).ready > 0;
        self.context.budget.spend(consumers.len());
        consumers.retain(|&key| {
            let consumer = &self.clients.consumers[key];
            // It may only be waiting: for its client to read, or for a stream's messages to be loaded.
            let has_more = match consumer.state {
                ConsumerState::Blocked(Blocked::Output | Blocked::SessionPrefetch) => has_ready,
                _ => queue.stream.as_ref().is_some_and(|stream| stream.stalled.contains(&key)),
            };
            if !has_more {
                let session = &self.clients.sessions[consumer.session];
                let (client, session_token) = (session.client, session.token);
                self.events.push_back(Event::Drained {
                    client,
                    session_token,
                    token: consumer.token,
                });
            }
            has_more
        });
        if !consumers.is_empty() {
            self.draining.insert(queue_key, consumers);
        }
    }
}
