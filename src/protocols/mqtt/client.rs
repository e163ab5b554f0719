//! The client's side of an MQTT connection, with no socket and no clock.
//!
//! Bytes from the broker go into an [`Inbox`] and come out as packets that borrow it; bytes for the
//! broker gather in [`Client::outbox`]. The client keeps the connection alive, hands out packet
//! identifiers and answers PUBREC and PUBREL. Acknowledging a message is left to its caller.

use std::time::Duration;

use super::codec::*;
use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::protocols::url::Url;
use crate::time::Moment;

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// Half keep-alive intervals without a packet from the broker, after which it counts as gone.
const SILENCE_LIMIT: u8 = 3;

/// What the broker has said that it accepts.
#[derive(Clone, Copy, Debug)]
pub struct BrokerLimits {
    /// How many publishes may await their acknowledgement.
    pub receive_maximum: u16,
    pub max_packet_size: usize,
    pub max_qos: Qos,
}

pub struct Client {
    pub outbox: Outbox,
    pub version: Version,
    pub limits: BrokerLimits,
    is_connected: bool,
    /// In seconds; zero for none.
    keep_alive: u16,
    last_packet_id: u16,
    silence: u8,
    /// When the handshake began, and after it when the last ping was due.
    checked: Moment,
}

impl Client {
    /// Sends `connect`. Send nothing more until the CONNACK has come.
    pub fn new(connect: Connect, now: Moment) -> Self {
        let mut client = Self {
            outbox: Outbox::default(),
            version: connect.version,
            limits: BrokerLimits::new(Properties::default()),
            is_connected: false,
            keep_alive: connect.keep_alive,
            last_packet_id: 0,
            silence: 0,
            checked: now,
        };
        client.send(Packet::Connect(connect));
        client
    }

    /// Like `new`, with the user and password of `url`. A virtual host goes before the user name.
    pub fn log_in(url: &Url, connect: Connect, now: Moment) -> Self {
        let user = match url.vhost.as_str() {
            "/" => url.user.clone(),
            vhost => format!("{vhost}:{}", url.user),
        };
        let user = Some(user.as_str()).filter(|_| !url.user.is_empty());
        Self::new(Connect { user, password: user.map(|_| url.password.as_bytes()), ..connect }, now)
    }

    #[inline]
    pub fn send(&mut self, packet: Packet) {
        packet.write(self.version, self.outbox.buffer());
    }

    /// Counts from 1 to 65,535, and then begins again.
    pub fn next_packet_id(&mut self) -> u16 {
        self.last_packet_id = self.peek_packet_id();
        self.last_packet_id
    }

    /// The identifier that the next packet will have.
    pub fn peek_packet_id(&self) -> u16 {
        self.last_packet_id % u16::MAX + 1
    }

    /// Sends a message under a new packet identifier, which it returns; zero at QoS 0.
    pub fn publish(&mut self, publish: Publish) -> u16 {
        let packet_id = if publish.qos == Qos::AtMostOnce { 0 } else { self.next_packet_id() };
        self.send(Packet::Publish(Publish { packet_id, ..publish }));
        packet_id
    }

    pub fn subscribe(&mut self, filter: &str, options: SubscriptionOptions) {
        let (packet_id, entries) = (self.next_packet_id(), &Subscribe::entry(filter, options));
        self.send(Packet::Subscribe(Subscribe { packet_id, entries, ..Default::default() }));
    }

    /// Tells the broker that a message of this QoS has been received.
    #[inline]
    pub fn acknowledge(&mut self, qos: Qos, packet_id: u16) {
        match qos {
            Qos::AtMostOnce => {}
            Qos::AtLeastOnce => self.send(Packet::PubAck(Ack::success(packet_id))),
            Qos::ExactlyOnce => self.send(Packet::PubRec(Ack::success(packet_id))),
        }
    }

    /// The next packet from the broker, or `None` if the rest of it is still on its way. A refused
    /// connection and a DISCONNECT are errors.
    #[inline]
    pub fn next_packet<'a>(&mut self, inbox: &'a mut Inbox) -> Result<Option<Packet<'a>>, Error> {
        let size = Frame::declared_size(inbox.unread())?;
        let Some(bytes) = size.and_then(|size| inbox.take(size)) else { return Ok(None) };
        let Some(frame) = Frame::parse(bytes, MAX_PACKET_SIZE)? else { return Ok(None) };
        let packet = frame.decode(self.version)?;
        self.silence = 0;
        match packet {
            Packet::ConnAck(ack) if ack.reason.is_failure() => {
                return Err(failure(
                    "the broker refused the connection",
                    ack.reason,
                    ack.properties,
                ));
            }
            Packet::ConnAck(ConnAck { properties, .. }) => {
                (self.is_connected, self.limits) = (true, BrokerLimits::new(properties));
                let imposed = properties.number(Property::ServerKeepAlive);
                self.keep_alive = imposed.map_or(self.keep_alive, |seconds| seconds as u16);
            }
            Packet::Disconnect(Disconnect { reason, properties }) => {
                return Err(failure("the broker closed the connection", reason, properties));
            }
            Packet::PubRec(ack) if !ack.reason.is_failure() => {
                self.send(Packet::PubRel(Ack::success(ack.packet_id)));
            }
            Packet::PubRel(ack) => self.send(Packet::PubComp(Ack::success(ack.packet_id))),
            _ => {}
        }
        Ok(Some(packet))
    }

    /// When [`handle_timeout`](Self::handle_timeout) next has something to do.
    pub fn next_deadline(&self) -> Option<Moment> {
        if !self.is_connected {
            return Some(self.checked + HANDSHAKE_TIME);
        }
        (self.keep_alive > 0)
            .then(|| self.checked + Duration::from_secs(self.keep_alive.into()) / 2)
    }

    /// Sends a ping if one is due, and fails if the broker has been silent for too long.
    pub fn handle_timeout(&mut self, now: Moment) -> Result<(), Error> {
        if self.next_deadline().is_none_or(|deadline| now < deadline) {
            return Ok(());
        } else if !self.is_connected || self.silence == SILENCE_LIMIT {
            return Err(Reason::KEEP_ALIVE_TIMEOUT.because("the broker does not answer"));
        }
        (self.silence, self.checked) = (self.silence + 1, now);
        self.send(Packet::PingReq);
        Ok(())
    }

    /// For a caller that has stopped reading, and so cannot hear the broker's answers to pings.
    pub fn excuse_silence(&mut self) {
        self.silence = 0;
    }
}

impl BrokerLimits {
    fn new(conn_ack: Properties) -> Self {
        let number = |property, default| conn_ack.number(property).unwrap_or(default);
        Self {
            receive_maximum: number(Property::ReceiveMaximum, u16::MAX.into()) as u16,
            max_packet_size: number(Property::MaximumPacketSize, MAX_PACKET_SIZE as u32) as usize,
            max_qos: Qos::from_bits(number(Property::MaximumQos, 2) as u8).unwrap_or_default(),
        }
    }
}

/// The version that `url` asks for with `?version=`. The default is 3.1.1, which all brokers have.
pub fn version(url: &Url) -> Result<Version, &'static str> {
    match url.parameter("version") {
        Some("3.1") => Ok(Version::V3_1),
        Some("3.1.1") | None => Ok(Version::V3_1_1),
        Some("5" | "5.0") => Ok(Version::V5),
        Some(_) => Err("the version in an MQTT URL must be 3.1, 3.1.1 or 5"),
    }
}

fn failure(what: &str, reason: Reason, properties: Properties) -> Error {
    match properties.string(Property::ReasonString) {
        Some(detail) => reason.because(format!("{what}: {}", detail.escape_debug())),
        None => reason.because(what.to_owned()),
    }
}
