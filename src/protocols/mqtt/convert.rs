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
use crate::message::{self as amqp, TableBuf};

const CORRELATION_HEADER: &str = "x-correlation-id";
const RESPONSE_TOPIC_HEADER: &str = "x-reply-to-topic";
/// Of an AMQP short string.
const MAX_SHORT_SIZE: usize = 255;

/// Returns encoded AMQP properties. `now` is in milliseconds since 1970.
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
    let expiration = expiry.map(|seconds| (u64::from(seconds) * 1000).to_string());
    converted.expiration = expiration.as_deref().map(str::as_bytes);
    converted.timestamp = expiry.and(now).map(|now| now / 1000);

    let mut headers = BTreeMap::new();
    for entry in properties.iter() {
        match entry {
            (Property::ContentType, Value::String(text)) if text.is_ascii() => {
                converted.content_type =
                    Some(text.as_bytes()).filter(|it| it.len() <= MAX_SHORT_SIZE);
            }
            (Property::CorrelationData, Value::Binary(data)) => match as_string(data) {
                Some(_) if data.len() <= MAX_SHORT_SIZE => converted.correlation_id = Some(data),
                _ => _ = headers.insert(CORRELATION_HEADER, amqp::Value::Text(data)),
            },
            // A table has each name once, so the first of a repeated user property is kept.
            (_, Value::Pair(name, value)) if name.len() <= MAX_SHORT_SIZE => {
                headers.entry(name).or_insert(value.into());
            }
            _ => {}
        }
    }
    headers.extend(response_topic.as_deref().map(|key| (RESPONSE_TOPIC_HEADER, key.into())));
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
