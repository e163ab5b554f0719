//! A stored message as the sections that a consumer receives.
//!
//! The header and the message annotations are written afresh for each delivery. The other sections
//! are copied if the message came in by AMQP 1.0, and made from its properties if it did not.

use super::sections::{Section, Sections};
use super::values::{is_text, parse_uuid_urn, text_or_binary, timestamp, write_value};
use super::{ENCODED_BODY_TYPE, NATIVE_SECTIONS};
use crate::message::{Message, Properties, Table, Value as TableValue};
use crate::protocols::amqp10::address::{exchange_address, queue_address};
use crate::protocols::amqp10::codec::{
    Binary, Compound, Field, Header, Items, Malformed, MessageProperties, Reader, Symbol, Value,
    write_binary_prefix, write_descriptor,
};

/// What the queue knows about earlier deliveries of a message.
#[derive(Clone, Copy, Default)]
pub struct History<'a> {
    pub is_redelivered: bool,
    pub failures: u32,
    /// Numbers that the queue adds to the annotations, such as `x-stream-offset`.
    pub counters: &'a [(&'a str, i64)],
}

/// An encoded message in three pieces, so that a large body need not be copied.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub before: &'a [u8],
    pub body: &'a [u8],
    pub after: &'a [u8],
}

impl<'a> Outgoing<'a> {
    /// The pieces around the body are written into `scratch`.
    pub fn encode(message: &Message<'a>, history: History, scratch: &'a mut Vec<u8>) -> Self {
        scratch.clear();
        let native = message.native_properties(NATIVE_SECTIONS);
        let (body_start, body) = native
            .and_then(|sections| write_native(scratch, sections, message, history).ok())
            .unwrap_or_else(|| {
                scratch.clear();
                write_converted(scratch, message, history);
                (scratch.len(), message.body)
            });
        let (before, after) = scratch.split_at(body_start);
        Self { before, body, after }
    }

    /// Removes the first `limit` bytes, or all if there are fewer, and returns them.
    #[inline]
    pub fn take(&mut self, mut limit: usize) -> Self {
        let mut take = |part: &mut &'a [u8]| {
            let taken = part.split_off(..limit.min(part.len())).unwrap_or_default();
            limit -= taken.len();
            taken
        };
        Self {
            before: take(&mut self.before),
            body: take(&mut self.body),
            after: take(&mut self.after),
        }
    }

    pub fn size(&self) -> usize {
        self.before.len() + self.body.len() + self.after.len()
    }
}

/// Returns where in `out` the body goes, and the body. With several data sections, all but the
/// last are copied into `out`.
fn write_native<'a>(
    out: &mut Vec<u8>,
    sections: &[u8],
    message: &Message<'a>,
    history: History,
) -> Result<(usize, &'a [u8]), Malformed> {
    let (mut reader, mut priority, mut annotations) =
        (Reader::new(sections), None, Items::default());
    loop {
        let mut ahead = reader;
        let Ok(
            section
            @ (Section::Header | Section::DeliveryAnnotations | Section::MessageAnnotations),
        ) = Section::read(&mut ahead)
        else {
            break;
        };
        match (section, ahead.value()?) {
            (Section::Header, Value::List(fields)) => {
                priority = Header::from_fields(fields)?.priority
            }
            (Section::MessageAnnotations, Value::Map(map)) => annotations = map,
            _ => {}
        }
        reader = ahead;
    }
    write_header(out, message, priority, history);
    write_annotations(out, message, history, |map| {
        let is_dead_letter = message.envelope.is_dead_letter;
        for (key, value) in annotations.entries().map_while(Result::ok) {
            let name = key.as_text().unwrap_or_default();
            if !(is_set_on_delivery(name, history) || is_dead_letter && is_death_record(name)) {
                map.entry(key, value);
            }
        }
        if is_dead_letter {
            let headers = message.headers().iter().filter(|(name, _)| is_death_record(name));
            headers.for_each(|(name, value)| write_header_as_annotation(map, name, value));
        }
    });

    let mut body = Reader::new(message.body);
    while !reader.rest().is_empty() {
        let start = reader;
        if Section::read(&mut reader)? != Section::Data {
            reader.value()?;
            out.extend_from_slice(reader.since(start));
            continue;
        }
        let data = body.bytes(reader.binary_size()?)?;
        out.extend_from_slice(reader.since(start));
        if body.rest().is_empty() {
            let body_start = out.len();
            out.extend_from_slice(reader.rest());
            return Ok((body_start, data));
        }
        out.extend_from_slice(data);
    }
    Ok((out.len(), message.body))
}

fn write_converted(out: &mut Vec<u8>, message: &Message, history: History) {
    let (mut properties, mut message) = (message.properties(), *message);
    let is_from_mqtt = message.native_properties("mqtt").is_some();
    if is_from_mqtt {
        // These stand for its expiry in AMQP 0-9-1 only.
        (properties.timestamp, message.envelope.time_to_live) = (None, None);
    }
    let message = &message;
    let is_property =
        |name: &[u8]| is_from_mqtt && matches!(name, b"x-reply-to-topic" | b"x-correlation-id");
    let headers = || {
        properties
            .headers
            .unwrap_or_default()
            .iter()
            .filter(|(name, _)| is_text(name) && !is_property(name))
    };
    write_header(out, message, properties.priority, history);
    write_annotations(out, message, history, |map| {
        if let Some(kind) = properties.kind {
            map.entry(Value::symbol("x-basic-type"), text_or_binary(kind));
        }
        for (name, value) in headers() {
            match name {
                b"CC" => write_header_as_annotation(map, b"x-cc", value),
                [b'x', b'-', ..] if !is_set_on_delivery(name, history) => {
                    write_header_as_annotation(map, name, value);
                }
                _ => {}
            }
        }
    });
    write_properties(out, &properties, is_from_mqtt.then_some(message.exchange));

    let is_simple = |value| !matches!(value, TableValue::Table(_) | TableValue::Array(_));
    let mut simple =
        headers().filter(|(name, value)| !name.starts_with(b"x-") && is_simple(*value)).peekable();
    if simple.peek().is_some() {
        write_descriptor(out, Section::ApplicationProperties as u8);
        let mut map = Compound::map(out);
        simple.for_each(|(name, value)| write_value(map.key(Value::String(name)), value));
    }
    // A body is passed on as encoded sections only if it is that, since a consumer cannot get past
    // a message that it fails to decode.
    let is_encoded = properties.kind == Some(ENCODED_BODY_TYPE)
        && Sections::parse(message.body).is_ok_and(|sections| sections.front.is_empty());
    if !is_encoded {
        write_descriptor(out, Section::Data as u8);
        write_binary_prefix(out, message.body.len());
    }
}

/// `mqtt_exchange` is the exchange of a message that came in by MQTT.
fn write_properties(out: &mut Vec<u8>, properties: &Properties, mqtt_exchange: Option<&[u8]>) {
    fn text(bytes: Option<&[u8]>) -> Option<&str> {
        bytes.and_then(|bytes| str::from_utf8(bytes).ok())
    }
    fn id<'a>(id: Option<&'a [u8]>, uuid: &'a Option<[u8; 16]>) -> Value<'a> {
        uuid.as_ref().map(Value::Uuid).or(id.map(text_or_binary)).unwrap_or_default()
    }
    let message_uuid = properties.message_id.and_then(parse_uuid_urn);
    let correlation_uuid = properties.correlation_id.and_then(parse_uuid_urn);
    let mut reply_to = text(properties.reply_to).map(queue_address);
    let mut correlation_id = id(properties.correlation_id, &correlation_uuid);
    if let Some(exchange) = text(mqtt_exchange) {
        let headers = properties.headers.unwrap_or_default();
        reply_to = headers.text("x-reply-to-topic").map(|key| exchange_address(exchange, key));
        let data = properties
            .correlation_id
            .or(headers.get("x-correlation-id").and_then(TableValue::as_bytes));
        correlation_id = data.map(Value::Binary).unwrap_or_default();
    }
    let converted = MessageProperties {
        message_id: id(properties.message_id, &message_uuid),
        user_id: properties.user_id.map(Binary),
        reply_to: reply_to.as_deref(),
        correlation_id,
        content_type: text(properties.content_type).map(Symbol),
        content_encoding: text(properties.content_encoding).map(Symbol),
        creation_time: properties.timestamp.map(timestamp).unwrap_or_default(),
        group_id: text(properties.app_id),
        ..Default::default()
    };
    if converted != MessageProperties::default() {
        converted.write(out);
    }
}

fn write_header(out: &mut Vec<u8>, message: &Message, priority: Option<u8>, history: History) {
    let header = Header {
        durable: message.envelope.persistent,
        priority,
        ttl: message.envelope.time_to_live.map(|time| time.try_into().unwrap_or(u32::MAX)),
        first_acquirer: !history.is_redelivered && !message.envelope.is_dead_letter,
        delivery_count: Some(history.failures),
    };
    header.write(out);
}

/// Writes the annotations that `write_own` adds, and then those that every delivery has.
fn write_annotations(
    out: &mut Vec<u8>,
    message: &Message,
    history: History,
    write_own: impl FnOnce(&mut Compound),
) {
    write_descriptor(out, Section::MessageAnnotations as u8);
    let mut map = Compound::map(out);
    write_own(&mut map);
    map.entry(Value::symbol("x-exchange"), text_or_binary(message.exchange));
    map.entry(Value::symbol("x-routing-key"), text_or_binary(message.routing_key));
    for &(name, count) in history.counters {
        map.entry(Value::symbol(name), Value::Long(count));
    }
}

/// A client may publish again what it has received, and a map must not have a key twice.
fn is_set_on_delivery(name: &[u8], history: History) -> bool {
    matches!(name, b"x-exchange" | b"x-routing-key")
        || history.counters.iter().any(|(counter, _)| counter.as_bytes() == name)
}

fn is_death_record(name: &[u8]) -> bool {
    matches!(name, b"x-death" | b"x-opt-deaths")
        || name.starts_with(b"x-first-death-")
        || name.starts_with(b"x-last-death-")
}

fn write_header_as_annotation(map: &mut Compound, name: &[u8], value: TableValue) {
    match (name, value) {
        (b"x-death", TableValue::Array(deaths)) => {
            let mut array = Compound::array_of_maps(map.key(Value::symbol("x-opt-deaths")));
            for death in deaths.iter().filter_map(TableValue::as_table) {
                write_death(array.map_item(), death);
            }
        }
        (b"x-opt-deaths", _) => {}
        _ => write_value(map.key(Value::Symbol(name)), value),
    }
}

/// One entry of the `x-death` header, in the form that RabbitMQ gives it over AMQP 1.0.
fn write_death(mut map: Compound, death: Table) {
    let text = |key| death.text(key).unwrap_or_default();
    if let Ok(milliseconds) = text("original-expiration").parse() {
        map.entry(Value::symbol("ttl"), Value::Uint(milliseconds));
    }
    map.entry(Value::symbol("queue"), Value::string(text("queue")));
    map.entry(Value::symbol("reason"), Value::symbol(text("reason")));
    map.entry(Value::symbol("count"), Value::Ulong(death.count("count").unwrap_or(1)));
    if let Some(TableValue::Timestamp(seconds)) = death.get("time") {
        map.entry(Value::symbol("first-time"), timestamp(seconds));
        map.entry(Value::symbol("last-time"), timestamp(seconds));
    }
    map.entry(Value::symbol("exchange"), Value::string(text("exchange")));
    let mut keys = Compound::array_of_strings(map.key(Value::symbol("routing-keys")));
    for key in death.items("routing-keys").filter_map(TableValue::as_str) {
        keys.string_item(key.as_bytes());
    }
}
