//! Finding who is to get a message, and passing it to them.
//!
//! MQTT subscribers are found in the trie. The exchange is asked only for the queues of other
//! protocols. A message that goes to several queues is enqueued in all of them at once.

use super::Mqtt;
use super::direct::DeliveryOptions;
use crate::broker::keys::{ClientKey, ExchangeKey, VhostKey};
use crate::broker::outcome::DropReason;
use crate::broker::routing::Route;
use crate::broker::{Broker, Published};
use crate::message::{Draft, Message};
use crate::protocols::mqtt::codec::*;
use crate::protocols::mqtt::state::{Recipient, SessionId, Subscriber};
use crate::protocols::mqtt::stored::{Origin, QueuedMessage};
use crate::protocols::mqtt::{convert, topic};

/// Where a message is to go.
#[derive(Default)]
pub struct Recipients {
    /// The connections that get it at QoS 0.
    pub direct: Vec<(ClientKey, DeliveryOptions)>,
    /// How many sessions would get it at QoS 0 if they were connected.
    absent: u64,
    route: Route,
    /// What all this was found for, if it holds for the next such message too.
    found_for: Option<Query>,
    topic: String,
    routing_key: Vec<u8>,
    exchange: Option<ExchangeKey>,
    matches: Vec<Subscriber>,
}

/// All that the recipients depend on, apart from the topic.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Query {
    publisher: SessionId,
    is_acknowledged: bool,
    /// The sum of the versions of the subscriptions, the bindings and the permissions. Each of them
    /// only ever rises.
    version: u64,
}

/// Why a message was not published.
pub enum NotPublished {
    /// It would have to be stored, and memory or disk is short. Nothing has been done.
    Shortage,
    /// The publisher is told, and may go on.
    Refused(Error),
    /// The publisher has broken the protocol.
    Invalid(Error),
}

impl Mqtt {
    /// Publishes for a session. A will has no `client`, and cannot wait for a shortage to end.
    #[inline]
    pub(super) fn publish(
        &mut self,
        publisher: SessionId,
        client: Option<(ClientKey, Version)>,
        publish: &Publish,
        broker: &mut Broker,
    ) -> Result<Published, NotPublished> {
        let version = self.state.version + broker.topology().version + broker.access().version();
        let query = Query { publisher, is_acknowledged: publish.qos != Qos::AtMostOnce, version };
        if self.recipients.found_for != Some(query)
            || self.recipients.topic != publish.topic
            || broker.trace().is_on()
        {
            self.find_recipients(query, publish, broker)?;
        }
        let Recipients { direct, absent, route, exchange, .. } = &self.recipients;
        let (is_queued, is_direct, absent) = (!route.is_empty(), !direct.is_empty(), *absent);
        let is_stored = is_queued || (publish.retain && !publish.payload.is_empty());
        if is_stored && client.is_some() && broker.shortage().is_some() {
            return Err(NotPublished::Shortage);
        }
        broker.count_publish(
            *exchange,
            publish.payload.len(),
            is_queued || is_direct || absent > 0,
        );
        // The publisher will send a refused message again, so whoever had a copy would get two.
        if publish.qos == Qos::ExactlyOnce
            && client.is_some()
            && broker.would_refuse(route, publish.payload.len())
        {
            return Ok(Published::Refused);
        }
        if let Some((client, _)) = client
            && let Some(&vhost) = broker
                .firehose_vhosts()
                .iter()
                .find(|&&it| it == self.state.sessions[publisher].vhost)
        {
            let (draft, route) = self.encode_for_route(publish, broker);
            broker.copy_to_firehose(vhost, client, draft, route);
        }
        if publish.retain {
            let vhost = self.state.sessions[publisher].vhost;
            self.state.retain(vhost, publish, broker).map_err(NotPublished::Refused)?;
            self.after_retaining(publish, client.map(|(key, _)| key), broker);
        }
        if is_direct {
            self.send_direct(
                publish,
                client.map_or(Version::V3_1_1, |(_, version)| version),
                broker,
            );
        }
        broker.count_drops(DropReason::SubscriberAbsent, absent);
        if !is_queued {
            return Ok(if is_direct || absent > 0 {
                Published::Accepted
            } else {
                Published::Unroutable
            });
        }
        let (draft, route) = self.encode_for_route(publish, broker);
        Ok(broker.publish_to(route, draft, client.map(|(key, _)| key)))
    }

    /// The message as a queue keeps it, and the present recipients' queues.
    #[inline]
    fn encode_for_route(&mut self, publish: &Publish, broker: &Broker) -> (&mut Draft, &Route) {
        let Self { recipients, encoder, state, .. } = self;
        let encoded_properties = &*common_properties(publish, broker);
        let (exchange, routing_key) =
            (state.settings.exchange.as_bytes(), &*recipients.routing_key);
        let common = Message { exchange, routing_key, encoded_properties, ..Message::default() };
        (encoder.write(&common, publish, Origin::Mqtt), &recipients.route)
    }

    /// Puts a copy of a message in the session's queue, for the subscription with `identifier`.
    pub(super) fn enqueue_for_subscription(
        &mut self,
        id: SessionId,
        publish: &Publish,
        identifier: u32,
        broker: &mut Broker,
    ) -> Published {
        let Some(queue) = self.state.sessions[id].queue else { return Published::Unroutable };
        let (key, encoded_properties) =
            (topic::to_amqp(publish.topic), &*common_properties(publish, broker));
        let (exchange, routing_key) = (self.state.settings.exchange.as_bytes(), key.as_bytes());
        let common = Message { exchange, routing_key, encoded_properties, ..Message::default() };
        let draft = self.encoder.write(&common, publish, Origin::ForSubscription(identifier));
        broker.publish_to(&Route::to_queue(queue), draft, None)
    }

    /// Passes a message from the QoS 0 queue to its subscribers at QoS 0.
    pub(super) fn forward_at_qos_0(
        &mut self,
        vhost: VhostKey,
        message: &QueuedMessage,
        broker: &mut Broker,
    ) {
        let publish = message.publish();
        self.forget_recipients();
        self.match_subscribers(vhost, publish.topic, |_| true, broker);
        // A session with a subscription at a higher QoS gets the message through its own queue.
        self.merge_matches_into_recipients(Qos::ExactlyOnce);
        if !self.recipients.direct.is_empty() {
            self.send_direct(&publish, Version::V3_1_1, broker);
        }
        broker.count_drops(DropReason::SubscriberAbsent, self.recipients.absent);
    }

    fn forget_recipients(&mut self) {
        let Recipients { direct, absent, route, found_for, .. } = &mut self.recipients;
        direct.clear();
        route.queues.clear();
        route.delayed_exchanges.clear();
        (route.deduplicates, route.deduplicating_exchange) = (false, None);
        (*absent, *found_for, self.batch.is_open) = (0, None, false);
    }

    fn find_recipients(
        &mut self,
        query: Query,
        publish: &Publish,
        broker: &mut Broker,
    ) -> Result<(), NotPublished> {
        if !topic::is_valid_name(publish.topic) {
            return Err(NotPublished::Invalid(
                Reason::TOPIC_NAME_INVALID.because("a topic has a wildcard"),
            ));
        }
        self.forget_recipients();
        broker.budget().spend(2 + publish.topic.len() / 16);
        let exchange = self
            .state
            .check_publish(query.publisher, publish.topic, broker)
            .map_err(NotPublished::Refused)?;
        let is_reusable = self
            .route_to_other_protocols(exchange, publish, broker)
            .map_err(NotPublished::Refused)?;

        let own = Recipient::Session(query.publisher);
        let is_wanted =
            |it: &Subscriber| !(it.is_for_other_protocols || it.no_local && it.recipient == own);
        self.match_subscribers(
            self.state.sessions[query.publisher].vhost,
            publish.topic,
            is_wanted,
            broker,
        );
        self.merge_matches_into_recipients(publish.qos);
        let has_all_queues = self.skip_deleted_queues(broker);
        if broker.trace().is_on() {
            self.trace_recipients(query.publisher, publish, broker);
        }
        publish.topic.clone_into(&mut self.recipients.topic);
        (self.recipients.exchange, self.recipients.found_for) =
            (Some(exchange), (is_reusable && has_all_queues).then_some(query));
        Ok(())
    }

    /// Returns whether the next message with this topic would take the same route.
    fn route_to_other_protocols(
        &mut self,
        exchange: ExchangeKey,
        publish: &Publish,
        broker: &mut Broker,
    ) -> Result<bool, Error> {
        let Recipients { route, routing_key, .. } = &mut self.recipients;
        topic::write_routing_key(publish.topic, routing_key);
        broker.trace_publish(exchange, routing_key, publish.payload.len());
        if !topic::fits_routing_key(publish.topic) {
            route.deduplicates = true; // A subscriber's queue may, by policy.
            return Ok(true);
        }
        // Converting the properties costs more than routing, and few exchanges look at them.
        let without_properties =
            Message { routing_key, encoded_properties: &[0, 0], ..Message::default() };
        let (mut found, is_reusable) = broker.find_route(exchange, &without_properties)?;
        if !is_reusable {
            let encoded_properties = &*common_properties(publish, broker);
            found = broker
                .find_route(exchange, &Message { encoded_properties, ..without_properties })?
                .0;
        }
        route
            .queues
            .extend(found.queues.iter().filter(|queue| !self.state.own_queues.contains(queue)));
        route.delayed_exchanges.extend(&found.delayed_exchanges);
        (route.deduplicates, route.deduplicating_exchange) =
            (found.deduplicates, found.deduplicating_exchange);
        Ok(is_reusable)
    }

    fn match_subscribers(
        &mut self,
        vhost: VhostKey,
        topic: &str,
        is_wanted: impl Fn(&Subscriber) -> bool,
        broker: &mut Broker,
    ) {
        let matches = &mut self.recipients.matches;
        matches.clear();
        let Some(vhost_state) = self.state.vhost_states.get(&vhost) else { return };
        let steps = vhost_state
            .filters
            .find(topic, &mut |found| matches.extend(found.iter().filter(|it| is_wanted(it))));
        matches.sort();
        broker.budget().spend(steps + matches.len());
    }

    /// Makes one recipient of all the matching subscriptions of a session, at their highest QoS.
    fn merge_matches_into_recipients(&mut self, published_at: Qos) {
        let Recipients { matches, direct, absent, route, .. } = &mut self.recipients;
        for subscriptions in matches.chunk_by(|one, other| one.recipient == other.recipient) {
            let session = match subscriptions[0].recipient {
                Recipient::Session(id) => &self.state.sessions[id],
                Recipient::Group(group) => {
                    route.queues.push(self.state.groups[group].queue);
                    continue;
                }
            };
            let mut delivery_options = DeliveryOptions::default();
            let qos =
                subscriptions.iter().map(|it| delivery_options.add(it)).max().unwrap_or_default();
            match (qos.min(published_at), session.client) {
                (Qos::AtMostOnce, Some(client)) => direct.push((client, delivery_options)),
                (Qos::AtMostOnce, None) => *absent += 1,
                _ => route.queues.extend(session.queue),
            }
        }
    }

    /// Takes the queues that an operator has deleted out of the route, and counts their copies as
    /// dropped. Returns whether there were none.
    fn skip_deleted_queues(&mut self, broker: &mut Broker) -> bool {
        let Recipients { route, matches, .. } = &mut self.recipients;
        let deleted = route.queues.extract_if(.., |queue| !broker.has_queue(*queue)).count();
        if deleted > 0 {
            broker.count_drops(DropReason::Deleted, deleted as u64);
            for subscriber in matches {
                if let Recipient::Session(id) = subscriber.recipient
                    && self.state.has_lost_queue(id, broker)
                {
                    broker.set_protocol_timer(id.slot() as u64, broker.now().moment); // To end it.
                }
            }
        }
        deleted == 0
    }

    #[cold]
    fn trace_recipients(&self, publisher: SessionId, publish: &Publish, broker: &mut Broker) {
        for (client, _) in &self.recipients.direct {
            let Some(connected) = self.connected.get(*client) else { continue };
            let (from, to) = (
                &self.state.sessions[publisher].client_id,
                &self.state.sessions[connected.session],
            );
            let text = format!(
                "sent topic {:?} from {from:?} straight to {:?} at QoS 0",
                publish.topic, to.client_id
            );
            super::lifetime::trace(to, text, broker);
        }
    }
}

impl DeliveryOptions {
    /// Adds one more matching subscription, and returns its QoS.
    #[inline]
    pub fn add(&mut self, subscriber: &Subscriber) -> Qos {
        self.retain_as_published |= subscriber.retain_as_published;
        if subscriber.identifier != 0 && !self.identifiers.contains(&subscriber.identifier) {
            self.identifiers.push(subscriber.identifier);
        }
        subscriber.qos
    }
}

#[inline]
fn common_properties(publish: &Publish, broker: &Broker) -> std::borrow::Cow<'static, [u8]> {
    convert::to_amqp(publish.properties, publish.qos != Qos::AtMostOnce, Some(broker.now().wall))
}
