//! Publishing in steps, for a protocol that matches its own subscribers.
//!
//! Such a protocol asks for the exchange's route, adds its own queues, and enqueues the message in
//! all of them at once. It checks permissions itself, and reports what it sends past the queues.

use super::publish::{firehose_copy, must_pause, trace_published};
use super::{Broker, Published};
use crate::broker::delivery::FirehoseUser;
use crate::broker::error::Error;
use crate::broker::keys::{ClientKey, ExchangeKey, VhostKey};
use crate::broker::outcome::DropReason;
use crate::broker::routing::{Duplicates, Route, WhenFull};
use crate::message::{Draft, Message};

impl Broker {
    /// The route of a message, and whether it holds for every message with that routing key for as
    /// long as the topology's version stays the same.
    pub fn find_route(
        &mut self,
        exchange: ExchangeKey,
        message: &Message,
    ) -> Result<(&Route, bool), Error> {
        self.router.route(&self.topology, exchange, message, &mut self.context)?;
        Ok(self.router.last_route())
    }

    /// Whether any part of `route` is too full to take a message with a body of this size.
    pub fn would_refuse(&self, route: &Route, body_size: usize) -> bool {
        let mut queues = route.queues.iter().filter_map(|&key| self.topology.queues.get(key));
        queues.any(|it| !it.is_deleted && it.would_refuse(body_size, &self.context.store))
            || self.topology.has_full_delayed_exchange(route, &self.context)
    }

    /// Appends the message to the queues of `route`. A `client` is paused if the store falls behind.
    #[inline]
    pub fn publish_to(
        &mut self,
        route: &Route,
        draft: &mut Draft,
        client: Option<ClientKey>,
    ) -> Published {
        self.context.activity.routed += route.queues.len() as u64;
        let enqueued = self.topology.enqueue(
            route,
            draft,
            WhenFull::Refuse,
            Duplicates::LeaveOut,
            &mut self.context,
        );
        if let Some(client) =
            client.filter(|_| must_pause(enqueued, route, draft, &self.topology, &self.context))
        {
            self.pause_for_store(client);
        }
        enqueued.into()
    }

    /// For a virtual host that is one of the [`firehose_vhosts`](Self::firehose_vhosts).
    pub fn copy_to_firehose(
        &mut self,
        vhost: VhostKey,
        client: ClientKey,
        draft: &Draft,
        route: &Route,
    ) {
        let user = FirehoseUser::Client { client, session_token: 1 };
        self.events.push_back(firehose_copy(vhost, user, draft, route, &self.topology));
    }

    pub fn trace_publish(&mut self, exchange: ExchangeKey, routing_key: &[u8], size: usize) {
        trace_published(&self.topology.exchanges[exchange], routing_key, size, &mut self.context);
    }

    #[inline]
    pub fn count_publish(&mut self, exchange: Option<ExchangeKey>, size: usize, is_routed: bool) {
        if let Some(exchange) = exchange.and_then(|key| self.topology.exchanges.get_mut(key)) {
            exchange.published += 1;
        }
        self.context.count_publish(size, is_routed);
    }

    /// Counts messages that were sent to a client through no queue.
    pub fn count_deliveries(&mut self, count: u64) {
        self.context.traffic.delivered += count;
    }

    /// Counts messages that were dropped outside any queue, and logs the first for each reason.
    #[inline]
    pub fn count_drops(&mut self, why: DropReason, count: u64) {
        if count > 0 {
            if self.context.drops.get(why) == 0 {
                log::warn!(
                    "dropped {count} message(s): {}. More are counted, not logged",
                    why.name()
                );
            }
            self.context.drops.add(why, count);
        }
    }
}
