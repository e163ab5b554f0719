//! Sending the messages of queues, and handling the client's acknowledgements.
//!
//! A message from the session's own queue takes its packet identifier from its sequence number.
//! So a redelivery has the same one, even after a crash, and nothing is written to disk for it.
//! Messages of shared subscriptions count through the other half of the identifiers.

use super::Mqtt;
use super::connected::{Consuming, Unacked};
use super::direct::DeliveryOptions;
use super::output::WaitFor;
use crate::broker::Broker;
use crate::broker::delivery::{self, Credit, Deliveries, Delivery, OutputSpace};
use crate::broker::keys::{ClientKey, SessionKey};
use crate::broker::outcome::{Outcome, RequeueReason};
use crate::message::{Draft, Message};
use crate::protocols::mqtt::codec::*;
use crate::protocols::mqtt::state::{Recipient, SessionId, Subscription, of_recipient};
use crate::protocols::mqtt::stored::{Origin, QueuedMessage};
use crate::protocols::mqtt::topic;
use crate::protocols::{Connection, Context};

/// The highest packet identifier of a message from the session's own queue.
const OWN_IDS: u16 = u16::MAX / 2;
/// The token of the consumer of the session's own queue. Those of shared subscriptions hold their
/// options and their identifier.
const OWN_QUEUE: u64 = u64::MAX;
/// With this much waiting for a sync, no more is delivered.
const MAX_DEFERRED: usize = 256 << 10;
/// How many shared messages at QoS 2 a session takes over at a time.
const MOVES_AT_ONCE: usize = 16;

pub struct Settlement {
    client: ClientKey,
    session: SessionKey,
    delivery: u64,
    outcome: Outcome,
    /// A message of a shared subscription that is first to be copied to the session's own queue.
    to_move: Option<(Draft, u64)>,
}

/// From the broker to the client.
impl Mqtt {
    #[inline]
    pub(super) fn send_delivery(
        &mut self,
        delivery: &Delivery,
        connection: &mut Connection,
    ) -> OutputSpace {
        if let Some(outcome) = self.try_send(delivery, connection).err() {
            self.settle_later(delivery, outcome, None);
        }
        if connection.wants_flush {
            connection.deferred_output = self.connected_mut(delivery.client).deferred.size();
            self.to_flush.push(delivery.client);
        }
        if self.room(delivery.client, connection) > 0 {
            OutputSpace::Open
        } else {
            OutputSpace::SessionFull
        }
    }

    /// An error is how the delivery is to be settled, since no acknowledgement will come for it.
    #[inline]
    fn try_send(
        &mut self,
        delivery: &Delivery,
        connection: &mut Connection,
    ) -> Result<(), Outcome> {
        let stored = QueuedMessage::read(&delivery.message, self.now).ok_or(Outcome::Rejected)?;
        let (id, token) = (
            self.connected_mut(delivery.client).session,
            delivery.consumer.map_or(OWN_QUEUE, |it| it.1),
        );
        let (mut publish, mut delivery_options) = (stored.publish(), DeliveryOptions::default());
        let qos = match token {
            OWN_QUEUE => {
                self.find_subscriptions(id, &stored, delivery.redelivered, &mut delivery_options)
            }
            token => shared_options(token, &mut delivery_options),
        };
        (publish.qos, publish.retain) =
            (publish.qos.min(qos), publish.retain && delivery_options.retain_as_published);
        if token != OWN_QUEUE && publish.qos == Qos::ExactlyOnce {
            self.settle_later(delivery, Outcome::Acked, Some((delivery.message.into(), token)));
            return Ok(());
        }

        let (session, connected) = (
            &self.state.sessions[id],
            self.connected.get_mut(delivery.client).expect("a connected client"),
        );
        let consuming = connected.consuming_mut();
        if publish.qos != Qos::AtMostOnce && token == OWN_QUEUE {
            publish.packet_id = (delivery.sequence % u64::from(OWN_IDS)) as u16 + 1;
            publish.duplicate = delivery.redelivered;
            if consuming.unacked.contains(publish.packet_id)
                || session.unfinished().released.contains_key(&publish.packet_id)
            {
                consuming.awaited_id = Some(publish.packet_id);
                return Err(Outcome::Requeued(RequeueReason::Asked));
            }
        } else if publish.qos != Qos::AtMostOnce {
            // Fewer messages can be in flight than this half has identifiers, so one is free.
            while publish.packet_id == 0 || consuming.unacked.contains(publish.packet_id) {
                consuming.last_shared_id =
                    consuming.last_shared_id.checked_add(1).unwrap_or(OWN_IDS + 1);
                publish.packet_id = consuming.last_shared_id;
            }
        }
        // QoS 2 waits for the sync. Otherwise a crash could undo a delivered message, and its
        // publisher's retry would reach the subscriber a second time.
        let wait =
            WaitFor::if_persistent(publish.qos == Qos::ExactlyOnce && session.is_persistent());
        connected
            .send(publish, &delivery_options.identifiers, delivery.large_bytes, wait, connection)
            .map_err(|_| Outcome::Rejected)?;
        if publish.qos == Qos::AtMostOnce {
            return Err(Outcome::Acked);
        }
        connected.consuming_mut().unacked.insert(Unacked {
            packet_id: publish.packet_id,
            delivery: delivery.id,
            qos: publish.qos,
        });
        Ok(())
    }

    /// The highest QoS of the session's subscriptions that match.
    #[inline]
    fn find_subscriptions(
        &self,
        id: SessionId,
        stored: &QueuedMessage,
        redelivered: bool,
        delivery_options: &mut DeliveryOptions,
    ) -> Qos {
        if let Origin::ForSubscription(identifier) = stored.origin {
            delivery_options.retain_as_published = true;
            delivery_options.identifiers.extend((identifier != 0).then_some(identifier));
            return Qos::ExactlyOnce;
        }
        let (session, mut highest) = (&self.state.sessions[id], None);
        if let [only] = &session.subscriptions[..]
            && only.consumer.is_none()
            && !redelivered
        {
            // Matching the topic again would be a tenth of a delivery's cost, to learn nothing new.
            highest = Some(delivery_options.add(&only.subscriber(id)));
        } else if let Some(vhost_state) = self.state.vhost_states.get(&session.vhost) {
            vhost_state.filters.find(stored.publish().topic, &mut |found| {
                let own = of_recipient(found, Recipient::Session(id));
                let applying = own.filter(|it| {
                    !it.is_for_other_protocols || stored.origin == Origin::OtherProtocol
                });
                highest = highest.max(applying.map(|it| delivery_options.add(it)).max());
            });
        }
        // The subscription may have gone since. What has begun at QoS 2 must end at QoS 2.
        highest.unwrap_or(if redelivered { Qos::ExactlyOnce } else { Qos::AtLeastOnce })
    }

    fn settle_later(
        &mut self,
        delivery: &Delivery,
        outcome: Outcome,
        to_move: Option<(Draft, u64)>,
    ) {
        let Delivery { client, session, id: delivery, .. } = *delivery;
        self.settlements.push(Settlement { client, session, delivery, outcome, to_move });
    }

    pub(super) fn apply_settlements(&mut self, broker: &mut Broker) {
        for Settlement { client, session, delivery, mut outcome, to_move } in
            std::mem::take(&mut self.settlements)
        {
            if to_move.is_none() && !matches!(outcome, Outcome::Requeued(_)) {
                // No acknowledgement will come to renew the consumer's credit, so a flush must.
                self.to_flush.push(client);
            }
            // If the connection has ended, the message is back in its group's queue already.
            if let Some((draft, token)) = to_move.filter(|_| broker.is_unacked(session, delivery))
                && !self.move_to_session(client, &draft.message(), token, broker)
            {
                outcome = Outcome::Requeued(RequeueReason::Asked);
            }
            broker.settle(session, &Deliveries::one(delivery), outcome);
        }
    }

    /// The specification has a QoS 2 message stay with the one member that has been sent it. It
    /// enters that session's queue in the same commit in which it leaves the group's.
    fn move_to_session(
        &mut self,
        client: ClientKey,
        message: &Message,
        token: u64,
        broker: &mut Broker,
    ) -> bool {
        let (Some(connected), Some(stored)) =
            (self.connected.get(client), QueuedMessage::read(message, broker.broker_time()))
        else {
            return false;
        };
        let (id, mut delivery_options, mut publish) =
            (connected.session, DeliveryOptions::default(), stored.publish());
        shared_options(token, &mut delivery_options);
        publish.retain &= delivery_options.retain_as_published;
        let published = self.enqueue_for_subscription(id, &publish, token as u32, broker);
        published.is_accepted()
    }

    /// How many more messages the client may be sent now.
    #[inline]
    fn room(&self, client: ClientKey, connection: &Connection) -> usize {
        let Some(connected) = self.connected.get(client) else { return 0 };
        match &connected.consuming {
            Some(consuming)
                if consuming.awaited_id.is_none() && connection.deferred_output < MAX_DEFERRED =>
            {
                let released = self.state.sessions[connected.session].unfinished().released.len();
                usize::from(connected.max_in_flight)
                    .saturating_sub(consuming.unacked.count() + released)
            }
            _ => 0,
        }
    }

    /// Lets deliveries go on if the client has room for them, and otherwise stops them.
    pub(super) fn update_flow(&mut self, context: &mut Context) {
        let Some(connected) = self.connected.get(context.client) else { return };
        let (session, Some(consuming)) =
            (&self.state.sessions[connected.session], &connected.consuming)
        else {
            return;
        };
        let room = self.room(context.client, context.connection);
        if room == 0 {
            return context.broker.pause_session(consuming.session);
        }
        context.broker.resume_session(consuming.session);
        if consuming.has_shared_qos_2 {
            // Moving a message acks it at once, so only credit keeps one member from taking all.
            let is_idle = session.queue.is_some_and(|queue| context.broker.ready_count(queue) == 0);
            let credit = Credit::Granted(if is_idle { room.min(MOVES_AT_ONCE) as u32 } else { 0 });
            let moving =
                session.subscriptions.iter().filter(|it| it.options.qos == Qos::ExactlyOnce);
            moving
                .filter_map(|it| it.consumer)
                .for_each(|consumer| context.broker.grant(consumer, credit));
        }
    }
}

/// Consumers.
impl Mqtt {
    /// Starts to consume from the session's queue, if it has one.
    pub(super) fn consume_own_queue(&mut self, context: &mut Context) -> Result<(), Error> {
        let connected = self.connected.get(context.client).expect("a connected client");
        let session = &self.state.sessions[connected.session];
        if session.queue.is_some()
            && connected.consuming.as_ref().is_none_or(|it| !it.has_own_queue)
        {
            let name = session.queue_name();
            let subscription =
                delivery::Subscription { tag: "mqtt", token: OWN_QUEUE, ..Default::default() };
            let consuming = self.open_consuming(context)?;
            context.broker.subscribe(consuming, &name, &subscription)?;
            self.connected_mut(context.client).consuming_mut().has_own_queue = true;
        }
        Ok(())
    }

    /// Starts to consume for the session's subscription at `index`, if that is a shared one.
    pub(super) fn consume_shared(
        &mut self,
        index: usize,
        context: &mut Context,
    ) -> Result<(), Error> {
        let id = self.connected_mut(context.client).session;
        let (vhost, Subscription { filter, options, identifier, .. }) =
            (self.state.sessions[id].vhost, &self.state.sessions[id].subscriptions[index]);
        if topic::split_shared(filter).is_none() {
            return Ok(());
        }
        let (filter, moves) = (filter.clone(), options.qos == Qos::ExactlyOnce);
        let token = u64::from(options.to_byte()) << 32 | u64::from(*identifier);
        let credit = if moves { Credit::Granted(0) } else { Credit::Unlimited };
        let (_, queue) = self.state.group_queue(vhost, &filter, context.broker)?;
        let consuming = self.open_consuming(context)?;
        let subscription =
            delivery::Subscription { tag: "mqtt", token, credit, ..Default::default() };
        self.state.sessions[id].subscriptions[index].consumer =
            Some(context.broker.subscribe(consuming, &queue, &subscription)?);
        self.connected_mut(context.client).consuming_mut().has_shared_qos_2 |= moves;
        Ok(())
    }

    fn open_consuming(&mut self, context: &mut Context) -> Result<SessionKey, Error> {
        let connected = self.connected_mut(context.client);
        if connected.consuming.is_none() {
            connected.consuming = Some(Box::new(Consuming::new(context.open_session(1)?)));
        }
        Ok(connected.consuming_mut().session)
    }
}

/// From the client to the broker. An unknown packet identifier is ignored: it may be of a message
/// that is about to be sent again.
impl Mqtt {
    #[inline]
    pub(super) fn handle_pub_ack(&mut self, ack: Ack, context: &mut Context) -> Result<(), Error> {
        self.take_unacked(ack.packet_id, Qos::AtLeastOnce, context).map(drop)
    }

    pub(super) fn handle_pub_rec(
        &mut self,
        Ack { packet_id, reason }: Ack,
        context: &mut Context,
    ) -> Result<(), Error> {
        let id = self.connected_mut(context.client).session;
        if self.take_unacked(packet_id, Qos::ExactlyOnce, context)? && !reason.is_failure() {
            self.state.note_released(id, packet_id, context.broker);
        }
        let session = &self.state.sessions[id];
        if session.unfinished().released.contains_key(&packet_id) {
            // The PUBREL waits for the sync: after it, the client takes a resent message for a new one.
            let wait = if session.is_persistent() { WaitFor::Sync } else { WaitFor::Nothing };
            self.connected_mut(context.client).reply(
                Packet::PubRel(Ack::success(packet_id)),
                wait,
                context.connection,
            );
        }
        Ok(())
    }

    pub(super) fn handle_pub_comp(&mut self, ack: Ack, context: &mut Context) {
        let connected = self.connected.get_mut(context.client).expect("a connected client");
        if let Some(record) =
            self.state.sessions[connected.session].unfinished_mut().released.remove(&ack.packet_id)
        {
            if let Some(consuming) = &mut connected.consuming {
                consuming.awaited_id.take_if(|awaited| *awaited == ack.packet_id);
            }
            context.broker.erase_record(record);
        }
    }

    /// Acks the message in its queue. Returns whether there was one.
    #[inline(always)]
    fn take_unacked(
        &mut self,
        packet_id: u16,
        qos: Qos,
        context: &mut Context,
    ) -> Result<bool, Error> {
        let Some(consuming) = &mut self.connected_mut(context.client).consuming else {
            return Ok(false);
        };
        let Some(unacked) = consuming.unacked.remove(packet_id) else {
            return Ok(false);
        };
        if unacked.qos != qos {
            return Err(Error::protocol("the acknowledgement is for the wrong QoS"));
        }
        consuming.awaited_id.take_if(|awaited| *awaited == packet_id);
        if qos == Qos::ExactlyOnce {
            // By itself, so that it is sure to share a commit with the record of its release.
            let delivery = Deliveries::one(unacked.delivery);
            context.broker.settle(consuming.session, &delivery, Outcome::Acked);
        } else {
            consuming.ack(unacked.delivery, context.broker);
        }
        Ok(true)
    }
}

/// Unpacks the token of a shared subscription's consumer. Returns its QoS.
fn shared_options(token: u64, delivery_options: &mut DeliveryOptions) -> Qos {
    let options = SubscriptionOptions::from_byte((token >> 32) as u8).unwrap_or_default();
    delivery_options.retain_as_published = options.retain_as_published;
    delivery_options.identifiers.extend(Some(token as u32).filter(|&identifier| identifier != 0));
    options.qos
}
