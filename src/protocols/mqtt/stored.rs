//! An MQTT message in a queue.
//!
//! Its routing key and common properties are for the other protocols. For MQTT subscribers the
//! original is kept beside them, as the message's native properties:
//!
//! ```text
//! QoS and flags u8 | subscription identifier u32, if it is for one subscription | topic | properties
//! ```

use std::borrow::Cow;

use super::codec::{Properties, Property, Publish, Qos, Reader, Value};
use super::{convert, topic};
use crate::message::{Draft, Envelope, Message};

const NATIVE_KEY: &str = "mqtt";
const RETAIN: u8 = 4;
const FOR_SUBSCRIPTION: u8 = 8;

/// How a message has come into a queue, which says how its subscriptions are found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Mqtt,
    OtherProtocol,
    /// It is a copy for one subscription, with this identifier or zero, and its QoS and retain flag
    /// are final. Retained messages and shared ones are queued like this.
    ForSubscription(u32),
}

/// Writes messages, and keeps its memory from one to the next.
#[derive(Default)]
pub struct MessageEncoder {
    draft: Draft,
}

impl MessageEncoder {
    /// `common` has the exchange, the routing key and the converted properties.
    pub fn write(&mut self, common: &Message, publish: &Publish, origin: Origin) -> &mut Draft {
        let flags = publish.qos as u8 | if publish.retain { RETAIN } else { 0 };
        let expiry = publish.properties.number(Property::MessageExpiry);
        self.draft.begin(common.exchange, common.routing_key);
        self.draft.set_envelope(Envelope {
            time_to_live: expiry.map(convert::time_to_live),
            persistent: publish.qos != Qos::AtMostOnce,
            ..Envelope::default()
        });
        self.draft.set_native_properties(NATIVE_KEY, |out| {
            match origin {
                Origin::ForSubscription(identifier) => {
                    out.write(flags | FOR_SUBSCRIPTION).write(identifier)
                }
                _ => out.write(flags),
            };
            out.write(publish.topic.len() as u16).bytes(publish.topic.as_bytes());
            out.bytes(publish.properties.0);
        });
        self.draft.set_properties(common.encoded_properties);
        self.draft.add_body(publish.payload);
        &mut self.draft
    }

    /// Frees the memory that a large message has left behind.
    pub fn shrink(&mut self) {
        if self.draft.bytes.capacity() > 64 << 10 {
            *self = Self::default();
        }
    }
}

/// The MQTT properties of a message that came in by another protocol.
fn converted_properties(message: &Message) -> Vec<u8> {
    #[cfg(feature = "amqp10")]
    if let Some(encoded) = crate::protocols::amqp10::message::properties_for_mqtt(message) {
        return convert::from_amqp(&crate::message::Properties::parse_again(&encoded)).0;
    }
    convert::from_amqp(&message.properties()).0
}

/// A queued message as MQTT sees it.
pub struct QueuedMessage<'a> {
    pub origin: Origin,
    qos: Qos,
    retain: bool,
    topic: Cow<'a, str>,
    properties: Cow<'a, [u8]>,
    payload: &'a [u8],
}

impl<'a> QueuedMessage<'a> {
    /// `None` if its routing key is no topic. `now` is the broker time.
    #[inline(always)]
    pub fn read(message: &Message<'a>, now: u64) -> Option<Self> {
        // A dead letter may have a new routing key, and has new headers.
        match message.native_properties(NATIVE_KEY).filter(|_| !message.envelope.is_dead_letter) {
            Some(native) => Self::from_native(native, message, now),
            None => Some(Self {
                origin: Origin::OtherProtocol,
                qos: if message.envelope.persistent { Qos::AtLeastOnce } else { Qos::AtMostOnce },
                retain: false,
                topic: topic::from_routing_key(message.routing_key)?.into(),
                properties: converted_properties(message).into(),
                payload: message.body,
            }),
        }
    }

    #[inline(always)]
    fn from_native(native: &'a [u8], message: &Message<'a>, now: u64) -> Option<Self> {
        let mut reader = Reader(native);
        let flags = reader.u8().ok()?;
        let origin = match flags & FOR_SUBSCRIPTION {
            0 => Origin::Mqtt,
            _ => Origin::ForSubscription(reader.u32().ok()?),
        };
        let topic = str::from_utf8(reader.binary().ok()?).ok()?.into();
        let properties = match message.envelope.time_to_live {
            Some(_) => with_remaining_expiry(
                Properties(reader.0),
                now.saturating_sub(message.envelope.arrived),
            )
            .into(),
            None => reader.0.into(),
        };
        let (qos, retain) = (Qos::from_bits(flags)?, flags & RETAIN != 0);
        Some(Self { origin, qos, retain, topic, properties, payload: message.body })
    }

    #[inline]
    pub fn publish(&self) -> Publish<'_> {
        let Self { qos, retain, payload, .. } = *self;
        let (topic, properties) = (&*self.topic, Properties(&self.properties));
        Publish { qos, retain, topic, properties, payload, ..Publish::default() }
    }
}

/// The properties of a message that has waited for `milliseconds`, and has that much less to live.
pub fn with_remaining_expiry(properties: Properties, milliseconds: u64) -> Vec<u8> {
    let waited = u32::try_from(milliseconds / 1000).unwrap_or(u32::MAX);
    let entries = properties.iter().map(|entry| match entry {
        (Property::MessageExpiry, Value::Number(seconds)) => {
            (entry.0, Value::Number(seconds.saturating_sub(waited)))
        }
        _ => entry,
    });
    entries.collect::<super::codec::PropertiesBuf>().0
}
