//! Converting a message's properties between MQTT 5 and AMQP 0-9-1, as RabbitMQ does.
//!
//! | MQTT | AMQP |
//! |---|---|
//! | QoS 0; QoS 1 and 2 | `delivery_mode` 1; 2 |
//! | Content Type | `content_type` |
//! | Correlation Data | `correlation_id`, or the header `x-correlation-id` if it does not fit there |
//! | Response Topic | the header `x-reply-to-topic` |
//! | Message Expiry Interval | `expiration` and `timestamp` (only towards AMQP) |
//! | User Property | a header |

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::codec::{Properties, PropertiesBuf, Property, Value};
use super::topic;
use crate::broker::limits::LONGEST_WAIT;
use crate::message::{self as amqp, LARGEST_PROPERTIES, TableBuf};

const CORRELATION_HEADER: &str = "x-correlation-id";
const RESPONSE_TOPIC_HEADER: &str = "x-reply-to-topic";
/// Of an AMQP short string.
const MAX_SHORT_SIZE: usize = 255;
/// What the headers may take, so that they fit in one frame with the other properties.
const MAX_HEADERS_SIZE: usize = LARGEST_PROPERTIES - 1024;
/// What a header takes beside its name and its text: their two sizes, and its type.
const HEADER_OVERHEAD: usize = 6;
/// The headers that an AMQP broker reads as more routing keys, each with the name that hides it.
const ROUTING_HEADERS: [(&str, &str); 2] = [("CC", "x-mqtt-CC"), ("BCC", "x-mqtt-BCC")];

/// A Message Expiry Interval in milliseconds, cut to the longest that a queue accepts.
pub fn time_to_live(seconds: u32) -> u64 {
    LONGEST_WAIT.min(u64::from(seconds) * 1000)
}

/// Renames the user properties `CC` and `BCC`, for a message that is to be published over AMQP.
/// [`from_amqp`] gives them their names back.
pub fn hide_routing_headers(properties: Properties) -> PropertiesBuf {
    let renamed = properties.iter().map(|(property, value)| match value {
        Value::Pair(name, text) => {
            let names = ROUTING_HEADERS.iter().find(|(own, _)| *own == name);
            (property, Value::Pair(names.map_or(name, |(_, hidden)| hidden), text))
        }
        _ => (property, value),
    });
    renamed.collect()
}

/// Returns encoded AMQP properties. `now` is in milliseconds since 1970. Headers that would
/// not fit in a frame are left out.
pub fn to_amqp(
    properties: Properties,
    is_persistent: bool,
    now: Option<u64>,
) -> Cow<'static, [u8]> {
    if properties.is_empty() {
        // The flag of `delivery_mode`, and its value. Most messages have no more than this.
        return Cow::Borrowed(if is_persistent { &[0x10, 0, 2] } else { &[0x10, 0, 1] });
    }
    let delivery_mode = Some(if is_persistent { amqp::Properties::PERSISTENT } else { 1 });
    let mut converted = amqp::Properties { delivery_mode, ..Default::default() };
    let response_topic = properties.string(Property::ResponseTopic).map(topic::to_amqp);
    let expiry = properties.number(Property::MessageExpiry);
    let expiration = expiry.map(|seconds| time_to_live(seconds).to_string());
    converted.expiration = expiration.as_deref().map(str::as_bytes);
    converted.timestamp = expiry.and(now).map(|now| now / 1000);

    let content_type = properties.string(Property::ContentType);
    converted.content_type =
        content_type.filter(|it| it.is_ascii() && it.len() <= MAX_SHORT_SIZE).map(str::as_bytes);

    let (mut headers, mut room) = (BTreeMap::new(), MAX_HEADERS_SIZE);
    // A table has each name once, so the first of a repeated name is kept.
    let mut add_header = |name, text| {
        let size = HEADER_OVERHEAD + str::len(name) + <[u8]>::len(text);
        if name.len() <= MAX_SHORT_SIZE && size <= room && !headers.contains_key(name) {
            headers.insert(name, amqp::Value::Text(text));
            room -= size;
        }
    };
    if let Some(key) = &response_topic {
        add_header(RESPONSE_TOPIC_HEADER, key.as_bytes());
    }
    if let Some(Value::Binary(data)) = properties.get(Property::CorrelationData) {
        match as_string(data) {
            Some(_) if data.len() <= MAX_SHORT_SIZE => converted.correlation_id = Some(data),
            _ => add_header(CORRELATION_HEADER, data),
        }
    }
    for (_, value) in properties.iter() {
        if let Value::Pair(name, text) = value {
            add_header(name, text.as_bytes());
        }
    }
    let headers: TableBuf = headers.into_iter().collect();
    converted.headers = Some(headers.as_table()).filter(|headers| !headers.is_empty());
    converted.encode().into()
}

pub fn from_amqp(properties: &amqp::Properties) -> PropertiesBuf {
    let (headers, mut converted) =
        (properties.headers.unwrap_or_default(), PropertiesBuf::default());
    let header = |name| headers.get(name).and_then(amqp::Value::as_bytes);
    if let Some(content_type) = properties.content_type.and_then(as_string) {
        converted.push(Property::ContentType, Value::String(content_type));
    }
    let response_topic = header(RESPONSE_TOPIC_HEADER).and_then(topic::from_routing_key);
    if let Some(topic) = response_topic.filter(|topic| fits_field(topic.as_bytes())) {
        converted.push(Property::ResponseTopic, Value::String(&topic));
    }
    let correlation = properties.correlation_id.or(header(CORRELATION_HEADER));
    if let Some(data) = correlation.filter(|data| fits_field(data)) {
        converted.push(Property::CorrelationData, Value::Binary(data));
    }
    for (name, value) in headers.iter() {
        if let Some(name) = as_string(name)
            && ![CORRELATION_HEADER, RESPONSE_TOPIC_HEADER].contains(&name)
            && let Some(text) = header_as_text(value)
        {
            let names = ROUTING_HEADERS.iter().find(|(_, hidden)| *hidden == name);
            let name = names.map_or(name, |(own, _)| own);
            converted.push(Property::UserProperty, Value::Pair(name, &text));
        }
    }
    converted
}

/// `None` for a value that has no plain text: bytes, a decimal, an array or a table.
fn header_as_text(value: amqp::Value) -> Option<String> {
    use amqp::Value::*;
    match value {
        Text(bytes) => as_string(bytes).filter(|_| fits_field(bytes)).map(Into::into),
        Boolean(_) | Integer(..) | Float(_) | Double(_) | Timestamp(_) => Some(value.to_string()),
        Void => Some(String::new()),
        Bytes(_) | Decimal(..) | Array(_) | Table(_) => None,
    }
}

/// The bytes as text, if MQTT allows them in a string.
fn as_string(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

fn fits_field(bytes: &[u8]) -> bool {
    bytes.len() <= u16::MAX.into()
}
