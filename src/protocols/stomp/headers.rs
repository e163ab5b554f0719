//! A frame's headers as a message's properties and as a queue's arguments, and back.

use super::destination::REPLY_QUEUE;
use super::error::Error;
use super::frame::{Frame, FrameWriter, parse_number};
use crate::message::{Properties, TableBuf, Value};

/// The longest header name, and the longest property, that a message can hold.
const MAX_SHORT_TEXT: usize = 255;

/// The encoded properties of a `SEND` frame. `reply_to` replaces its `reply-to` header.
pub fn encode_properties(frame: &Frame, reply_to: Option<&str>) -> Result<Vec<u8>, Error> {
    let mut headers: Vec<_> =
        frame.headers.iter().filter(|(name, _)| name != "destination").collect();
    headers.sort_by_key(|(name, _)| name);
    headers.dedup_by_key(|(name, _)| name);
    let mut properties = Properties::default();
    let mut table = TableBuf::default();
    for (name, value) in headers {
        let text = || match value.len() {
            ..=MAX_SHORT_TEXT => Ok(Some(value.as_bytes())),
            _ => Err(Error::invalid_header(name, value, "at most 255 bytes")),
        };
        match name.as_ref() {
            "content-type" => properties.content_type = text()?,
            "content-encoding" => properties.content_encoding = text()?,
            "correlation-id" => properties.correlation_id = text()?,
            "reply-to" => properties.reply_to = reply_to.map(str::as_bytes).or(text()?),
            "expiration" => properties.expiration = text()?,
            "amqp-message-id" => properties.message_id = text()?,
            "type" => properties.kind = text()?,
            "user-id" => properties.user_id = text()?,
            "app-id" => properties.app_id = text()?,
            "priority" => properties.priority = Some(parse_number(name, value)?),
            "timestamp" => properties.timestamp = Some(parse_number(name, value)?),
            "persistent" if frame.flag(name)? == Some(true) => {
                properties.delivery_mode = Some(Properties::PERSISTENT);
            }
            "persistent" => {}
            "message-id" => {
                let detail = "'message-id' is not allowed on 'SEND'.\n";
                return Err(Error::new("Invalid header", detail.into()));
            }
            _ if name.len() > MAX_SHORT_TEXT => {
                return Err(Error::invalid_header("a header's name", name, "at most 255 bytes"));
            }
            _ => table.push(name.as_ref(), value.as_ref()),
        }
    }
    Ok(Properties { headers: Some(table.as_table()), ..properties }.encode())
}

/// Writes a message's properties as the headers of a `MESSAGE` frame, in RabbitMQ's order.
pub fn write_properties(frame: &mut FrameWriter, properties: Properties) {
    for (name, value) in properties.headers.unwrap_or_default().iter() {
        // A reader believes the first `content-length`, so only the true one may be written.
        match value {
            _ if name == b"content-length" => continue,
            Value::Text(text) => frame.header(name, text),
            Value::Integer(integer, b'I' | b'l') => frame.number(name, integer),
            _ => continue,
        };
    }
    let text = |frame: &mut FrameWriter, name: &str, value: Option<&[u8]>| {
        if let Some(value) = value {
            frame.header(name, value);
        }
    };
    text(frame, "app-id", properties.app_id);
    text(frame, "user-id", properties.user_id);
    text(frame, "type", properties.kind);
    if let Some(timestamp) = properties.timestamp {
        frame.number("timestamp", timestamp);
    }
    text(frame, "amqp-message-id", properties.message_id);
    text(frame, "expiration", properties.expiration);
    if let Some(reply_to) = properties.reply_to {
        // An AMQP client gives a queue's name, which is made into a destination here.
        let prefix = if reply_to.starts_with(b"/") { "" } else { REPLY_QUEUE };
        frame.header("reply-to", prefix).append(reply_to);
    }
    text(frame, "correlation-id", properties.correlation_id);
    if let Some(priority) = properties.priority {
        frame.number("priority", priority);
    }
    match properties.delivery_mode {
        Some(Properties::PERSISTENT) => _ = frame.header("persistent", "true"),
        Some(mode) => _ = frame.number("persistent", mode),
        None => {}
    }
    text(frame, "content-encoding", properties.content_encoding);
    text(frame, "content-type", properties.content_type);
}

/// The arguments of a queue that this frame declares.
pub fn queue_arguments(frame: &Frame) -> Result<TableBuf, Error> {
    let texts = [
        "x-dead-letter-exchange",
        "x-dead-letter-routing-key",
        "x-max-age",
        "x-overflow",
        "x-queue-type",
    ];
    let numbers = [
        "x-expires",
        "x-max-length",
        "x-max-length-bytes",
        "x-max-priority",
        "x-message-ttl",
        "x-stream-filter-size-bytes",
        "x-stream-max-segment-size-bytes",
    ];
    let mut arguments = TableBuf::default();
    for name in texts {
        if let Some(text) = frame.header(name) {
            arguments.push(name, text);
        }
    }
    for name in numbers {
        if let Some(number) = frame.number::<i64>(name)? {
            arguments.push(name, number);
        }
    }
    Ok(arguments)
}

/// The arguments of the consumer that a `SUBSCRIBE` frame starts.
pub fn consumer_arguments(frame: &Frame) -> Result<TableBuf, Error> {
    let mut arguments = TableBuf::default();
    if let Some(priority) = frame.number::<i64>("x-priority")? {
        arguments.push("x-priority", priority);
    }
    let name = "x-stream-offset";
    if let Some(offset) = frame.header(name) {
        let value = match offset.split_once('=') {
            Some(("offset", number)) => parse_number::<i64>(name, number)?.into(),
            Some(("timestamp", seconds)) => Value::Timestamp(parse_number(name, seconds)?),
            _ if offset.parse::<i64>().is_ok() => {
                return Err(Error::invalid_header(name, offset, "offset=N or timestamp=N"));
            }
            _ => offset.into(),
        };
        arguments.push(name, value);
    }
    if let Some(values) = frame.header("x-stream-filter") {
        arguments.push("x-stream-filter", &values.split(',').collect::<crate::message::ArrayBuf>());
    }
    if let Some(flag) = frame.flag("x-stream-match-unfiltered")? {
        arguments.push("x-stream-match-unfiltered", flag);
    }
    Ok(arguments)
}
