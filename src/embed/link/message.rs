//! A message as the host publishes it, and as the host receives it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::subscriptions::Origin;
use super::value::{Fields, Value, short};
use crate::message::{self, Properties};
use crate::protocols::amqp::client::{self, NO_PROPERTIES};
use crate::protocols::amqp::codec::method::BasicDeliver;
use crate::server::Error;

/// A message to publish.
///
/// ```
/// leveret::Message::new("{}").persistent().content_type("application/json").header("attempt", 1);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Message<'a> {
    pub(super) body: &'a [u8],
    pub(super) mandatory: bool,
    /// `None` while it has none, which needs no encoding.
    details: Option<Box<Details<'a>>>,
}

#[derive(Clone, Debug, Default)]
struct Details<'a> {
    persistent: bool,
    priority: Option<u8>,
    content_type: Option<&'a str>,
    correlation_id: Option<&'a str>,
    reply_to: Option<&'a str>,
    message_id: Option<&'a str>,
    expiration: Option<Duration>,
    headers: Option<Fields>,
}

impl<'a> Message<'a> {
    /// A transient message with no properties.
    pub fn new(body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { body: body.as_ref(), ..Self::default() }
    }

    /// In a durable queue it survives a restart, and its confirm means that it is on disk.
    pub fn persistent(self) -> Self {
        self.with(|details| details.persistent = true)
    }

    /// If it reaches no queue, [`Link::wait_for_confirms`](crate::Link::wait_for_confirms) fails.
    pub fn mandatory(self) -> Self {
        Self { mandatory: true, ..self }
    }

    /// Its rank in a queue that has `x-max-priority`.
    pub fn priority(self, priority: u8) -> Self {
        self.with(|details| details.priority = Some(priority))
    }

    /// The media type of its body.
    pub fn content_type(self, media_type: &'a str) -> Self {
        self.with(|details| details.content_type = Some(media_type))
    }

    /// What ties a reply to its request.
    pub fn correlation_id(self, id: &'a str) -> Self {
        self.with(|details| details.correlation_id = Some(id))
    }

    /// The queue to which a reply is to go.
    pub fn reply_to(self, queue: &'a str) -> Self {
        self.with(|details| details.reply_to = Some(queue))
    }

    /// An identifier of the publisher's choosing, by which a consumer can tell a repeat.
    pub fn message_id(self, id: &'a str) -> Self {
        self.with(|details| details.message_id = Some(id))
    }

    /// How long it may wait in a queue, in whole milliseconds. It is then dropped or dead-lettered.
    pub fn expiration(self, time_to_live: Duration) -> Self {
        self.with(|details| details.expiration = Some(time_to_live))
    }

    /// Sets a header.
    pub fn header(self, name: &str, value: impl Into<Value>) -> Self {
        self.with(|it| it.headers = Some(it.headers.take().unwrap_or_default().with(name, value)))
    }

    fn with(mut self, change: impl FnOnce(&mut Details<'a>)) -> Self {
        change(self.details.get_or_insert_default());
        self
    }

    pub(super) fn properties(&self) -> Result<Cow<'static, [u8]>, Error> {
        let Some(details) = &self.details else { return Ok(NO_PROPERTIES.into()) };
        let bytes = |text: Option<&'a str>| text.map(|it| short(it).map(str::as_bytes)).transpose();
        let headers = details.headers.as_ref().map(Fields::to_table).transpose()?;
        let expiration = details.expiration.map(|it| it.as_millis().to_string());
        let properties = Properties {
            delivery_mode: details.persistent.then_some(Properties::PERSISTENT),
            priority: details.priority,
            content_type: bytes(details.content_type)?,
            correlation_id: bytes(details.correlation_id)?,
            reply_to: bytes(details.reply_to)?,
            message_id: bytes(details.message_id)?,
            expiration: expiration.as_deref().map(str::as_bytes),
            headers: headers.as_ref().map(message::TableBuf::as_table),
            ..Properties::default()
        };
        Ok(properties.encode().into())
    }
}

/// The same as [`Message::new`].
impl<'a, Body: AsRef<[u8]> + ?Sized> From<&'a Body> for Message<'a> {
    fn from(body: &'a Body) -> Self {
        Self::new(body)
    }
}

/// A message that a link has received. It goes back to its queue if the link ends before it is
/// acked or rejected. A name or property that is not UTF-8 reads as absent.
pub struct Delivery {
    pub(super) origin: Arc<Origin>,
    pub(super) channel: u16,
    pub(super) tag: u64,
    redelivered: bool,
    /// The exchange, the routing key, the properties and the body, and where each of them ends.
    bytes: Vec<u8>,
    ends: [usize; 4],
}

impl Delivery {
    pub(super) fn new(
        deliver: BasicDeliver,
        message: client::Message,
        origin: Arc<Origin>,
    ) -> Self {
        let parts = [deliver.exchange, deliver.routing_key, message.properties, message.body];
        let mut end = 0;
        Self {
            origin,
            channel: message.channel,
            tag: deliver.delivery_tag,
            redelivered: deliver.redelivered,
            bytes: parts.concat(),
            ends: parts.map(|part| {
                end += part.len();
                end
            }),
        }
    }

    /// Its body.
    pub fn body(&self) -> &[u8] {
        &self.bytes[self.ends[2]..]
    }

    /// The exchange to which it was published; empty for the default one.
    pub fn exchange(&self) -> &str {
        text(&self.bytes[..self.ends[0]]).unwrap_or_default()
    }

    /// The key with which it was published.
    pub fn routing_key(&self) -> &str {
        text(&self.bytes[self.ends[0]..self.ends[1]]).unwrap_or_default()
    }

    /// Whether it may have been delivered before.
    pub fn is_redelivered(&self) -> bool {
        self.redelivered
    }

    /// The media type of its body.
    pub fn content_type(&self) -> Option<&str> {
        text(self.properties().content_type?)
    }

    /// What ties a reply to its request.
    pub fn correlation_id(&self) -> Option<&str> {
        text(self.properties().correlation_id?)
    }

    /// Where a reply is to go: publish to the default exchange with this as the key.
    pub fn reply_to(&self) -> Option<&str> {
        text(self.properties().reply_to?)
    }

    /// The identifier that its publisher gave it.
    pub fn message_id(&self) -> Option<&str> {
        text(self.properties().message_id?)
    }

    /// The time to live with which it was published.
    pub fn expiration(&self) -> Option<Duration> {
        text(self.properties().expiration?)?.parse().ok().map(Duration::from_millis)
    }

    /// The priority with which it was published.
    pub fn priority(&self) -> Option<u8> {
        self.properties().priority
    }

    /// Whether it was published to survive a restart.
    pub fn is_persistent(&self) -> bool {
        self.properties().is_persistent()
    }

    /// A header, if it is a string, a whole number or a boolean.
    pub fn header(&self, name: &str) -> Option<Value> {
        let value = self.properties().headers?.get(name)?;
        let other = || value.as_integer().map(Value::from).or(value.as_bool().map(Value::from));
        value.as_str().map(Value::from).or_else(other)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::parse(&self.bytes[self.ends[1]..self.ends[2]]).unwrap_or_default()
    }
}

/// Its body.
impl From<Delivery> for Vec<u8> {
    fn from(mut delivery: Delivery) -> Self {
        delivery.bytes.drain(..delivery.ends[2]);
        delivery.bytes
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Delivery")
            .field("exchange", &self.exchange())
            .field("routing_key", &self.routing_key())
            .field("size", &self.body().len())
            .finish_non_exhaustive()
    }
}

fn text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok()
}
