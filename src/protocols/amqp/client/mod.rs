//! The client's side of an AMQP connection, with no socket and no clock.
//!
//! Bytes from the broker go into an [`Inbox`] and come out as [`Event`]s that borrow it; bytes for
//! the broker gather in [`Client::outbox`]. The two are apart, so one can send while holding an
//! event. The handshake and the answer to a close are sent before the caller hears of them.
//!
//! ```
//! # use leveret::protocols::amqp::{client::*, codec::method::ChannelOpen};
//! # use leveret::time::Moment;
//! let url = "amqp://localhost".parse()?;
//! let (mut client, mut inbox) = (Client::new(&url, "example", Moment(0)), Inbox::default());
//! // Send `client.outbox`, put the answer into `inbox`, and then:
//! while let Some(event) = client.next_event(&mut inbox)? {
//!     if let Event::Opened = event {
//!         client.send(1, ChannelOpen::default());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod event;
mod inbox;
mod unconfirmed;

use std::mem;
use std::time::Duration;

use crate::message::{LongString, TableBuf};
use crate::outbox::Outbox;
use crate::protocols::amqp::codec::Content;
use crate::protocols::amqp::codec::frame::{MIN_FRAME_MAX, PROTOCOL_HEADER};
use crate::protocols::amqp::codec::method::*;
pub use crate::protocols::url::{BadUrl, Url};
use crate::time::Moment;
pub use event::{Error, Event, Message, Reason};
pub use inbox::Inbox;
use inbox::Taken;
pub use unconfirmed::Unconfirmed;

/// The largest frame that a client agrees to.
const FRAME_MAX: u32 = 128 * 1024;
/// The bytes of a content header before the properties: the class, a weight and the body's size.
const BEFORE_PROPERTIES: usize = 12;
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// Half-intervals without a byte from the broker, after which it counts as gone.
const SILENCE_LIMIT: u8 = 4;
/// A message with no properties has only the flags that say so.
pub const NO_PROPERTIES: &[u8] = &[0, 0];

pub struct Client {
    pub outbox: Outbox,
    /// Held until the handshake is over.
    url: Option<Box<Url>>,
    name: String,
    frame_max: u32,
    channel_max: u16,
    /// Seconds; zero for no heartbeats.
    heartbeat: u16,
    /// How many half-intervals have passed since the broker last sent anything. Counting them,
    /// and not the time, means that a pause of this process is not taken for the broker's silence.
    silence: u8,
    /// When the handshake began, and after it when the last heartbeat was due.
    checked: Moment,
}

/// A client that is past the handshake, for a peer that needs none.
impl Default for Client {
    fn default() -> Self {
        Self {
            outbox: Outbox::default(),
            url: None,
            name: String::new(),
            frame_max: FRAME_MAX,
            channel_max: u16::MAX,
            heartbeat: 0,
            silence: 0,
            checked: Moment::default(),
        }
    }
}

impl Client {
    /// Begins the handshake. Send nothing until [`Event::Opened`].
    pub fn new(url: &Url, connection_name: &str, now: Moment) -> Self {
        let (url, name) = (Some(Box::new(url.clone())), connection_name.to_owned());
        let mut client = Self { url, name, checked: now, ..Self::default() };
        client.outbox.raw(PROTOCOL_HEADER);
        client
    }

    pub fn frame_max(&self) -> u32 {
        self.frame_max
    }

    pub fn channel_max(&self) -> u16 {
        self.channel_max
    }

    /// Whether a message with encoded properties of this size can be published. They travel in one
    /// frame, of which brokers measure only the payload against `frame_max`.
    pub fn fits_properties(&self, size: usize) -> bool {
        size.saturating_add(BEFORE_PROPERTIES) <= self.frame_max as usize
    }

    #[inline]
    pub fn send(&mut self, channel: u16, method: impl Encode) {
        self.outbox.method(channel, method);
    }

    /// `properties` are already encoded, as by `Properties::encode`.
    #[inline]
    pub fn publish(&mut self, channel: u16, publish: BasicPublish, properties: &[u8], body: &[u8]) {
        self.send(channel, publish);
        self.outbox.content(channel, Content { properties, body, shared: None }, self.frame_max);
    }

    /// Asks for an orderly close, which ends with [`Event::Closed`].
    pub fn close(&mut self) {
        self.send(0, ConnectionClose { reply_code: Reason::SUCCESS, ..Default::default() });
    }

    /// The next thing that the broker said, or `None` if the rest of it is still on its way.
    #[inline]
    pub fn next_event<'a>(&mut self, inbox: &'a mut Inbox) -> Result<Option<Event<'a>>, Error> {
        if mem::take(&mut inbox.grew) {
            self.silence = 0;
        }
        let Some(Taken { channel, method, properties, body }) = inbox.take(self.frame_max)? else {
            return Ok(None);
        };
        if method.is_empty() {
            return Ok(Some(Event::Heartbeat));
        }
        if properties.is_empty() {
            return self.handle_method(channel, method).map(Some);
        }
        let method = Method::parse(method)?;
        Ok(Some(Event::Message(Message { channel, method, properties, body })))
    }

    /// When [`handle_timeout`](Self::handle_timeout) next has something to do.
    pub fn next_deadline(&self) -> Option<Moment> {
        if self.url.is_some() {
            return Some(self.checked + HANDSHAKE_TIME);
        }
        (self.heartbeat > 0).then(|| self.checked + Duration::from_secs(self.heartbeat.into()) / 2)
    }

    /// Sends a heartbeat if one is due, and fails if the broker has been silent for too long.
    pub fn handle_timeout(&mut self, now: Moment) -> Result<(), Error> {
        if self.next_deadline().is_none_or(|deadline| now < deadline) {
            return Ok(());
        }
        if self.url.is_some() {
            return Err(Error::HandshakeTimedOut);
        }
        if self.silence == SILENCE_LIMIT {
            return Err(Error::MissedHeartbeats);
        }
        (self.silence, self.checked) = (self.silence + 1, now);
        self.outbox.heartbeat();
        Ok(())
    }

    /// For a caller that has stopped reading, and so cannot hear the broker's heartbeats.
    pub fn excuse_silence(&mut self) {
        self.silence = 0;
    }

    fn handle_method<'a>(&mut self, channel: u16, payload: &'a [u8]) -> Result<Event<'a>, Error> {
        let method = Method::parse(payload)?;
        let confirm = |tag, multiple, accepted| Event::Confirm { channel, tag, multiple, accepted };
        Ok(match method {
            Method::BasicAck(ack) => confirm(ack.delivery_tag, ack.multiple, true),
            Method::BasicNack(nack) => confirm(nack.delivery_tag, nack.multiple, false),
            Method::ConnectionBlocked(blocked) => Event::Blocked(blocked.reason),
            Method::ConnectionUnblocked(_) => Event::Unblocked,
            Method::ConnectionStart(start) => {
                self.log_in(start)?;
                Event::Method(channel, method)
            }
            Method::ConnectionTune(tune) => {
                self.tune(tune)?;
                Event::Method(channel, method)
            }
            Method::ConnectionOpenOk(_) => {
                self.url = None;
                Event::Opened
            }
            Method::ChannelClose(close) => {
                self.send(channel, ChannelCloseOk {});
                Event::ChannelClosed(channel, Reason::new(close.reply_code, close.reply_text))
            }
            Method::ConnectionClose(close) => {
                self.send(0, ConnectionCloseOk {});
                self.closed(Reason::new(close.reply_code, close.reply_text))
            }
            Method::ConnectionCloseOk(_) => self.closed(Reason::new(Reason::SUCCESS, b"closed")),
            _ => Event::Method(channel, method),
        })
    }

    fn log_in(&mut self, start: ConnectionStart) -> Result<(), Error> {
        let url = self.url.as_ref().ok_or(Error::Protocol("the handshake began again"))?;
        let is_offered = |mechanism: &&str| {
            start.mechanisms.0.split(|&byte| byte == b' ').any(|it| it == mechanism.as_bytes())
        };
        let mechanism = url.mechanisms().find(is_offered).ok_or(Error::Protocol(
            "the broker does not offer the URL's auth_mechanism, which is PLAIN by default",
        ))?;
        let capabilities: TableBuf =
            ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"]
                .into_iter()
                .map(|capability| (capability, true))
                .collect();
        let properties = TableBuf::default()
            .with("product", "Leveret")
            .with("version", env!("CARGO_PKG_VERSION"))
            .with("connection_name", self.name.as_str())
            .with("capabilities", capabilities.as_table());
        let response = match mechanism {
            "PLAIN" => format!("\0{}\0{}", url.user, url.password),
            _ => String::new(), // The client's certificate names the user.
        };
        let start_ok = ConnectionStartOk {
            client_properties: properties.as_table(),
            mechanism,
            response: LongString(response.as_bytes()),
            locale: "en_US",
        };
        self.send(0, start_ok);
        Ok(())
    }

    fn tune(&mut self, tune: ConnectionTune) -> Result<(), Error> {
        let url = self.url.as_ref().ok_or(Error::Protocol("the handshake began again"))?;
        // On either side, zero stands for no limit.
        let limits = [tune.frame_max, url.frame_max.unwrap_or(0)];
        let frame_max = limits.into_iter().filter(|&limit| limit > 0).fold(FRAME_MAX, u32::min);
        if frame_max < MIN_FRAME_MAX {
            return Err(Error::Protocol("frame_max is below the 4096 that AMQP requires"));
        }
        let heartbeat = url.heartbeat.unwrap_or(tune.heartbeat);
        (self.frame_max, self.heartbeat) = (frame_max, heartbeat);
        self.channel_max = if tune.channel_max == 0 { u16::MAX } else { tune.channel_max };
        self.outbox
            .method(0, ConnectionTuneOk { channel_max: tune.channel_max, frame_max, heartbeat });
        self.outbox.method(0, ConnectionOpen { virtual_host: &url.vhost, ..Default::default() });
        Ok(())
    }

    fn closed<'a>(&mut self, reason: Reason) -> Event<'a> {
        (self.url, self.heartbeat) = (None, 0);
        Event::Closed(reason)
    }
}
