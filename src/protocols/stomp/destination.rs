//! STOMP leaves the meaning of a destination to the broker. These are RabbitMQ's.

use std::borrow::Cow;

use super::error::Error;
use super::frame::{Frame, FrameWriter};

/// The prefix of a `reply-to` header that asks for a private reply queue.
pub const TEMP_QUEUE: &str = "/temp-queue/";
/// The prefix under which a receiver sees that queue, or any other.
pub const REPLY_QUEUE: &str = "/reply-queue/";

/// The most bytes in the name of a queue or an exchange, or in a routing key.
pub const MAX_NAME: usize = 255;

#[derive(Debug, PartialEq, Eq)]
pub enum Destination<'a> {
    /// `/queue/NAME`, or just `NAME`: a queue that is declared on first use.
    Queue(Cow<'a, str>),
    /// `/amq/queue/NAME` or `/reply-queue/NAME`: a queue that somebody else has declared.
    ExistingQueue(Cow<'a, str>),
    /// `/topic/KEY`: the topic exchange. Each subscription gets a queue of its own.
    Topic(Cow<'a, str>),
    /// `/exchange/NAME` or `/exchange/NAME/KEY`: the same for any exchange.
    Exchange(Cow<'a, str>, Cow<'a, str>),
}

/// The `destination` header, which this frame must have.
pub fn destination_header<'a>(frame: &'a Frame) -> Result<&'a str, Error> {
    frame.header("destination").ok_or_else(|| {
        let detail = format!("\"{}\" must include a 'destination' header\n", frame.command);
        Error::new("Missing destination", detail)
    })
}

impl<'a> Destination<'a> {
    /// `command` is the one that names the destination, for the text of an error.
    pub fn parse(text: &'a str, command: &str) -> Result<Self, Error> {
        let destination = Self::parse_any_length(text, command)?;
        let (exchange, key) = destination.route("");
        if exchange.len().max(key.len()) > MAX_NAME {
            return Err(Error::invalid_header(
                "destination",
                text,
                "made of names of at most 255 bytes",
            ));
        }
        Ok(destination)
    }

    fn parse_any_length(text: &'a str, command: &str) -> Result<Self, Error> {
        let invalid = |detail| Error::new("Invalid destination", detail);
        let bad_name = |kind: &str| {
            invalid(format!(
                "'{text}' is not a valid {kind} destination.\nA destination looks like /queue/NAME. \
                 A name cannot be empty, and a slash inside one is written %2F.\n"
            ))
        };
        let name = |kind: &str, name: &'a str| match name.is_empty() || name.contains('/') {
            true => Err(bad_name(kind)),
            false => Ok(unescape(name)),
        };
        if !text.starts_with('/') {
            name("queue", text).map(Self::Queue)
        } else if let Some(queue) = text.strip_prefix("/queue/") {
            name("queue", queue).map(Self::Queue)
        } else if let Some(queue) = text.strip_prefix("/amq/queue/") {
            name("queue", queue).map(Self::ExistingQueue)
        } else if let Some(queue) = text.strip_prefix(REPLY_QUEUE) {
            Ok(Self::ExistingQueue(queue.into()))
        } else if let Some(key) = text.strip_prefix("/topic/") {
            name("topic", key).map(Self::Topic)
        } else if let Some(rest) = text.strip_prefix("/exchange/") {
            let (exchange, key) = rest.split_once('/').unwrap_or((rest, ""));
            if exchange.is_empty() || key.contains('/') {
                return Err(bad_name("exchange"));
            }
            Ok(Self::Exchange(unescape(exchange), unescape(key)))
        } else if text.starts_with(TEMP_QUEUE) {
            Err(invalid(format!("'{text}' is not a valid destination for '{command}'\n")))
        } else {
            let types = "/temp-queue, /exchange, /topic, /queue, /amq/queue, /reply-queue/";
            let detail = format!(
                "'{text}' is not a valid destination.\nValid destination types are: {types}.\n"
            );
            Err(Error::new("Unknown destination", detail))
        }
    }

    /// The exchange and the routing key that a message for this destination is published with.
    pub fn route<'b>(&'b self, topic_exchange: &'b str) -> (&'b str, &'b str) {
        match self {
            Self::Queue(name) | Self::ExistingQueue(name) => ("", name),
            Self::Topic(key) => (topic_exchange, key),
            Self::Exchange(exchange, key) => (exchange, key),
        }
    }
}

/// The reverse of [`Destination::route`]: writes the `destination` header of a delivered message.
pub fn write_destination(
    frame: &mut FrameWriter,
    (exchange, key): (&[u8], &[u8]),
    topic_exchange: &str,
) {
    if exchange.is_empty() {
        frame.header("destination", "/queue/");
    } else if exchange == topic_exchange.as_bytes() {
        frame.header("destination", "/topic/");
    } else {
        append_escaped(frame.header("destination", "/exchange/"), exchange);
        frame.append(if key.is_empty() { "" } else { "/" });
    }
    append_escaped(frame, key);
}

/// RabbitMQ decodes only the slash, though it encodes more.
fn unescape(name: &str) -> Cow<'_, str> {
    if name.contains('%') { name.replace("%2F", "/").into() } else { name.into() }
}

fn append_escaped(frame: &mut FrameWriter, name: &[u8]) {
    let needs_escape = |byte: &u8| matches!(byte, b'/' | b'%' | ..=b' ' | 0x7f..);
    for piece in name.split_inclusive(needs_escape) {
        match piece.split_last().filter(|(last, _)| needs_escape(last)) {
            Some((last, plain)) => frame.append(plain).append(format!("%{last:02X}")),
            None => frame.append(piece),
        };
    }
}
