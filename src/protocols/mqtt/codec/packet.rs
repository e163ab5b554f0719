//! The packets. A field that only MQTT 5 has is empty, or a success, in the earlier versions.

use super::field::{Reader, put_binary};
use super::properties::Properties;
use super::reason::Reason;

/// The largest packet that MQTT can express.
pub const MAX_PACKET_SIZE: usize = 5 + (1 << 28) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    V3_1 = 3,
    #[default]
    V3_1_1 = 4,
    V5 = 5,
}

impl Version {
    pub(super) fn protocol_name(self) -> &'static str {
        if self == Self::V3_1 { "MQIsdp" } else { "MQTT" }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Qos {
    #[default]
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

impl Qos {
    /// From the low two bits of `bits`.
    pub fn from_bits(bits: u8) -> Option<Self> {
        match bits & 3 {
            0 => Some(Self::AtMostOnce),
            1 => Some(Self::AtLeastOnce),
            2 => Some(Self::ExactlyOnce),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Connect(Connect<'a>),
    ConnAck(ConnAck<'a>),
    Publish(Publish<'a>),
    PubAck(Ack),
    PubRec(Ack),
    PubRel(Ack),
    PubComp(Ack),
    Subscribe(Subscribe<'a>),
    SubAck(SubAck<'a>),
    Unsubscribe(Unsubscribe<'a>),
    UnsubAck(SubAck<'a>),
    PingReq,
    PingResp,
    Disconnect(Disconnect<'a>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connect<'a> {
    pub version: Version,
    /// Clean Session, before MQTT 5.
    pub clean_start: bool,
    /// In seconds.
    pub keep_alive: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<Publish<'a>>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnAck<'a> {
    pub session_present: bool,
    pub reason: Reason,
    pub properties: Properties<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Publish<'a> {
    pub qos: Qos,
    pub retain: bool,
    pub duplicate: bool,
    /// Zero at QoS 0.
    pub packet_id: u16,
    /// Empty if the properties have a topic alias in its place.
    pub topic: &'a str,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

/// PUBACK, PUBREC, PUBREL or PUBCOMP. Their properties are only for people to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ack {
    pub packet_id: u16,
    pub reason: Reason,
}

impl Ack {
    pub fn success(packet_id: u16) -> Self {
        Self { packet_id, reason: Reason::SUCCESS }
    }
}

/// When a new subscription is sent the retained messages that match it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetainHandling {
    #[default]
    Always = 0,
    IfNew = 1,
    Never = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubscriptionOptions {
    pub qos: Qos,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: RetainHandling,
}

impl SubscriptionOptions {
    pub fn from_byte(byte: u8) -> Option<Self> {
        let handlings = [RetainHandling::Always, RetainHandling::IfNew, RetainHandling::Never];
        Some(Self {
            qos: Qos::from_bits(byte)?,
            no_local: byte & 4 != 0,
            retain_as_published: byte & 8 != 0,
            retain_handling: *handlings.get(usize::from(byte >> 4))?,
        })
    }

    pub fn to_byte(self) -> u8 {
        self.qos as u8
            | u8::from(self.no_local) << 2
            | u8::from(self.retain_as_published) << 3
            | (self.retain_handling as u8) << 4
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subscribe<'a> {
    pub packet_id: u16,
    pub properties: Properties<'a>,
    /// Encoded, as by [`Subscribe::entry`].
    pub entries: &'a [u8],
}

impl<'a> Subscribe<'a> {
    pub fn entry(filter: &str, options: SubscriptionOptions) -> Vec<u8> {
        let mut entry = Unsubscribe::entry(filter);
        entry.push(options.to_byte());
        entry
    }

    pub fn filters(&self) -> impl Iterator<Item = (&'a str, SubscriptionOptions)> + use<'a> {
        let mut reader = Reader(self.entries);
        std::iter::from_fn(move || {
            Some((reader.string().ok()?, SubscriptionOptions::from_byte(reader.u8().ok()?)?))
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unsubscribe<'a> {
    pub packet_id: u16,
    /// Encoded, as by [`Unsubscribe::entry`].
    pub entries: &'a [u8],
}

impl<'a> Unsubscribe<'a> {
    pub fn entry(filter: &str) -> Vec<u8> {
        let mut entry = Vec::new();
        put_binary(&mut entry, filter.as_bytes());
        entry
    }

    pub fn filters(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let mut reader = Reader(self.entries);
        std::iter::from_fn(move || reader.string().ok())
    }
}

/// SUBACK or UNSUBACK.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubAck<'a> {
    pub packet_id: u16,
    /// A reason code for each filter. For a subscription, 0 to 2 is the QoS that is granted.
    pub reasons: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Disconnect<'a> {
    pub reason: Reason,
    pub properties: Properties<'a>,
}
