//! A shovel's end at an MQTT broker.
//!
//! The rest of the shovel speaks AMQP 0-9-1. A [`Translator`] stands between its client and the
//! socket, and plays the AMQP broker: a consumer becomes a subscription, an unbind ends one, a confirm
//! is a PUBACK, and an ack becomes one. Everything travels at QoS 1, so the shovel's promises hold,
//! apart from the differences in `docs/shovel.md`.

use std::collections::BTreeMap;

use crate::inbox::Inbox;
use crate::message;
use crate::outbox::Outbox;
use crate::protocols::amqp::client::{self as amqp, Event, Url};
use crate::protocols::amqp::codec::method::*;
use crate::protocols::amqp::codec::{Content, Method, ReplyCode};
use crate::protocols::mqtt::client::{self, Client};
use crate::protocols::mqtt::codec::*;
use crate::protocols::mqtt::{convert, topic};
use crate::time::Moment;

use super::definition::Place;
use super::end::{CHANNEL, WAS_SUBSCRIBED};
use crate::broker::name::Name;

/// What a message from MQTT seems to have been published to.
const EXCHANGE: &str = "amq.topic";
/// With this much waiting for the socket, no more is translated.
const MAX_UNSENT: usize = 256 << 10;

pub struct Translator {
    pub client: Client,
    from_broker: Inbox,
    /// Frames from the shovel, and a client of no broker to decode them.
    from_shovel: amqp::Inbox,
    decoder: amqp::Client,
    /// Frames for the shovel.
    pub to_shovel: Outbox,
    /// The delivery tag of each publish that awaits its PUBACK, by packet identifier.
    unconfirmed: BTreeMap<u16, u64>,
    published: u64,
    /// The packet identifier of each message that awaits the shovel's ack, by delivery tag.
    unacked: BTreeMap<u64, (Qos, u16)>,
    delivered: u64,
    /// Whether the session has kept its subscriptions, or has been given one on this connection.
    has_subscriptions: bool,
}

/// Completes and checks a place whose URIs are MQTT's. `side` is `src` or `dest`, and `name` is its
/// topic or topic filter, which takes the place of a queue's name.
pub fn complete_place(place: &mut Place, side: &str, name: Option<Name>) -> Result<(), String> {
    place.urls.iter().try_for_each(|url| client::version(url).map(drop))?;
    if place.queue.is_some() || place.exchange.is_some() || place.routing_key.is_some() {
        return Err(format!("an MQTT broker has no queues or exchanges: give {side}-topic"));
    }
    let is_source = side == "src";
    if is_source
        && place.urls.iter().any(|url| url.parameter("client_id").is_none_or(str::is_empty))
    {
        return Err("src-uri needs ?client_id=, by which the broker keeps its messages".into());
    }
    match name.as_deref() {
        Some(filter) if is_source && topic::is_valid_filter(filter) => {}
        _ if is_source => return Err("src-topic must be a topic filter".into()),
        Some(name) if !topic::is_valid_name(name) => {
            return Err("dest-topic must be a topic".into());
        }
        Some(_) => {}
        None => place.exchange = Some(EXCHANGE.into()),
    }
    (place.queue, place.is_predeclared) = (name, true);
    Ok(())
}

impl Translator {
    /// With a `client_id` it asks for a session, which keeps a source's messages while it is away.
    pub fn new(url: &Url, now: Moment) -> Self {
        let client_id = url.parameter("client_id").unwrap_or_default();
        let expiry = Value::Number(if !client_id.is_empty() { u32::MAX } else { 0 });
        let properties = PropertiesBuf::default().with(Property::SessionExpiry, expiry);
        let connect = Connect {
            version: client::version(url).unwrap_or_default(),
            clean_start: client_id.is_empty(),
            keep_alive: url.heartbeat.unwrap_or_default(),
            properties: properties.view(),
            client_id,
            ..Connect::default()
        };
        Self {
            client: Client::log_in(url, connect, now),
            from_broker: Inbox::default(),
            from_shovel: amqp::Inbox::default(),
            decoder: amqp::Client::default(),
            to_shovel: Outbox::default(),
            unconfirmed: BTreeMap::new(),
            published: 0,
            unacked: BTreeMap::new(),
            delivered: 0,
            has_subscriptions: false,
        }
    }

    /// The bytes of its buffers.
    pub fn memory(&self) -> usize {
        let inboxes = self.from_broker.capacity() + self.from_shovel.capacity();
        inboxes + self.to_shovel.capacity() + self.client.outbox.capacity()
    }

    /// Translates what the broker has sent into [`to_shovel`](Self::to_shovel).
    pub fn handle_packets(&mut self, input: &[u8]) -> Result<(), String> {
        self.from_broker.extend(input);
        let out = &mut self.to_shovel;
        while let Some(packet) = self.client.next_packet(&mut self.from_broker).map_err(text)? {
            match packet {
                Packet::ConnAck(_) if self.client.limits.max_qos == Qos::AtMostOnce => {
                    return Err("the broker has no QoS 1, so it could not confirm anything".into());
                }
                Packet::ConnAck(ack) => {
                    self.has_subscriptions = ack.session_present;
                    out.method(0, ConnectionOpenOk::default());
                }
                Packet::SubAck(SubAck { reasons: &[code], .. }) if Reason(code).is_failure() => {
                    return Err(format!("the broker refused the subscription: {}", Reason(code)));
                }
                Packet::SubAck(_) => {
                    self.has_subscriptions = true;
                    out.method(CHANNEL, BasicConsumeOk::default());
                }
                Packet::PubAck(Ack { packet_id, reason }) => {
                    let Some(delivery_tag) = self.unconfirmed.remove(&packet_id) else { continue };
                    match reason.is_failure() {
                        true => {
                            out.method(CHANNEL, BasicNack { delivery_tag, ..Default::default() })
                        }
                        false => out.method(CHANNEL, BasicAck { delivery_tag, multiple: false }),
                    }
                }
                Packet::Publish(publish) => {
                    self.delivered += 1;
                    self.unacked.insert(self.delivered, (publish.qos, publish.packet_id));
                    write_delivery(publish, self.delivered, out, self.decoder.frame_max());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Translates what the shovel has written, as far as the broker and the socket have room.
    pub fn handle_frames(&mut self, frames: &mut Outbox) -> Result<(), String> {
        let mut inbox = std::mem::take(&mut self.from_shovel);
        while self.has_room() {
            match self.decoder.next_event(&mut inbox).map_err(text)? {
                Some(event) => self.handle_event(event)?,
                None if frames.is_empty() => break,
                None => inbox.extend(&frames.take_bytes()),
            }
        }
        self.from_shovel = inbox;
        Ok(())
    }

    fn has_room(&self) -> bool {
        let next_id_is_free = !self.unconfirmed.contains_key(&self.client.peek_packet_id());
        self.unconfirmed.len() < self.client.limits.receive_maximum.into()
            && next_id_is_free
            && self.client.outbox.len() < MAX_UNSENT
    }

    fn handle_event(&mut self, event: Event) -> Result<(), String> {
        let out = &mut self.to_shovel;
        match event {
            Event::Message(message) => self.publish(message),
            Event::Confirm { accepted: false, .. } => {
                return Err("connecting again, since only that has a message sent again".into());
            }
            Event::Confirm { tag, multiple, .. } => {
                let covered = self.unacked.range(if multiple { 0 } else { tag }..=tag);
                for (tag, (qos, packet_id)) in covered.map(|(&a, &b)| (a, b)).collect::<Vec<_>>() {
                    self.unacked.remove(&tag);
                    self.client.acknowledge(qos, packet_id);
                }
            }
            Event::Method(_, Method::ConfirmSelect(_)) => out.method(CHANNEL, ConfirmSelectOk {}),
            Event::Method(_, Method::BasicQos(_)) => out.method(CHANNEL, BasicQosOk {}),
            Event::Method(_, Method::BasicConsume(consume)) => {
                let (qos, retain_handling) = (Qos::AtLeastOnce, RetainHandling::IfNew);
                let mut options = SubscriptionOptions { qos, ..Default::default() };
                if self.client.version == Version::V5 {
                    options.retain_handling = retain_handling;
                } else if self.has_subscriptions && consume.arguments.flag(WAS_SUBSCRIBED) {
                    // In MQTT 3, each SUBSCRIBE brings the retained messages again.
                    out.method(CHANNEL, BasicConsumeOk::default());
                    return Ok(());
                }
                self.client.subscribe(consume.queue, options);
            }
            Event::Method(_, Method::QueueUnbind(unbind)) => {
                let (packet_id, entries) =
                    (self.client.next_packet_id(), &Unsubscribe::entry(unbind.queue));
                self.client.send(Packet::Unsubscribe(Unsubscribe { packet_id, entries }));
            }
            Event::Closed(_) => {
                self.client.send(Packet::Disconnect(Disconnect::default()));
                out.method(0, ConnectionCloseOk {});
            }
            _ => {}
        }
        Ok(())
    }

    fn publish(&mut self, message: amqp::Message) {
        let Method::BasicPublish(BasicPublish { exchange, routing_key, .. }) = message.method
        else {
            return;
        };
        // A `dest-topic` comes as the name of a queue, and is a topic already.
        let topic = match exchange {
            [] => String::from_utf8(routing_key.into()).ok(),
            _ => topic::from_routing_key(routing_key),
        };
        let properties = convert::from_amqp(&message::Properties::parse_again(message.properties));
        let publish = Publish {
            qos: Qos::AtLeastOnce,
            topic: topic.as_deref().unwrap_or_default(),
            properties: properties.view(),
            payload: message.body,
            ..Publish::default()
        };
        self.published += 1;
        let obstacle = if topic.is_none() {
            "its routing key is no MQTT topic"
        } else if publish.size(self.client.version) > self.client.limits.max_packet_size {
            "it is larger than the broker's Maximum Packet Size"
        } else {
            self.unconfirmed.insert(self.client.publish(publish), self.published);
            return;
        };
        // This is how an AMQP broker says that it will never take a message.
        let (reply_code, reply_text) = (ReplyCode::PreconditionFailed as u16, obstacle.as_bytes());
        self.to_shovel
            .method(CHANNEL, ChannelClose { reply_code, reply_text, ..Default::default() });
    }
}

fn write_delivery(publish: Publish, delivery_tag: u64, out: &mut Outbox, frame_max: u32) {
    let (exchange, key) = (EXCHANGE.as_bytes(), topic::to_amqp(publish.topic));
    // No topic is empty, so an empty key tells the shovel that this one is too long.
    let routing_key = if topic::fits_routing_key(&key) { key.as_bytes() } else { &[] };
    out.method(CHANNEL, BasicDeliver { delivery_tag, exchange, routing_key, ..Default::default() });
    let properties = convert::hide_routing_headers(publish.properties);
    let properties = &convert::to_amqp(properties.view(), publish.qos != Qos::AtMostOnce, None);
    out.content(CHANNEL, Content { properties, body: publish.payload, shared: None }, frame_max);
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
