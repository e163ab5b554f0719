//! What a client has received from the broker, copied out of its inbox so that it can be kept.

use std::fmt;

use crate::message::Properties;
use crate::protocols::amqp::client::{Event, Reason};
use crate::protocols::amqp::codec::{Method, MethodId};

/// A [`client::Event`](Event) that owns its bytes. A number beside a reason is the channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Received {
    Opened,
    Message(ReceivedMessage),
    Confirm { channel: u16, tag: u64, multiple: bool, accepted: bool },
    Blocked(String),
    Unblocked,
    ChannelClosed(u16, Reason),
    Closed(Reason),
    Heartbeat,
    Method(Reply),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Reply {
    pub channel: u16,
    payload: Vec<u8>,
}

/// A whole message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReceivedMessage {
    /// `basic.deliver`, `basic.get-ok` or `basic.return`.
    pub envelope: Reply,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl From<Event<'_>> for Received {
    fn from(event: Event) -> Self {
        let reply = |channel, method: Method| Reply { channel, payload: method.to_payload() };
        match event {
            Event::Opened => Self::Opened,
            Event::Message(message) => Self::Message(ReceivedMessage {
                envelope: reply(message.channel, message.method),
                properties: message.properties.to_vec(),
                body: message.body.to_vec(),
            }),
            Event::Confirm { channel, tag, multiple, accepted } => {
                Self::Confirm { channel, tag, multiple, accepted }
            }
            Event::Blocked(reason) => Self::Blocked(reason.into()),
            Event::Unblocked => Self::Unblocked,
            Event::ChannelClosed(channel, reason) => Self::ChannelClosed(channel, reason),
            Event::Closed(reason) => Self::Closed(reason),
            Event::Heartbeat => Self::Heartbeat,
            Event::Method(channel, method) => Self::Method(reply(channel, method)),
        }
    }
}

impl Reply {
    pub fn id(&self) -> MethodId {
        MethodId::of(&self.payload)
    }

    pub fn method(&self) -> Method<'_> {
        Method::parse(&self.payload).expect("it was parsed once before")
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} on channel {}", self.id().name(), self.channel)
    }
}

impl ReceivedMessage {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::parse(&self.properties)
            .expect("the broker sends only properties it has checked")
    }

    /// The delivery tag, and whether it is marked redelivered. `None` for a returned message.
    pub fn delivery(&self) -> Option<(u64, bool)> {
        match self.envelope.method() {
            Method::BasicDeliver(it) => Some((it.delivery_tag, it.redelivered)),
            Method::BasicGetOk(it) => Some((it.delivery_tag, it.redelivered)),
            _ => None,
        }
    }
}
