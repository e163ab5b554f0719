//! Reading packets.

use super::field::{Reader, parse_varint};
use super::kind::{self, *};
use super::packet::*;
use super::properties::Properties;
use super::reason::{Error, Reason};

/// The bytes of one whole packet, not yet decoded.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    first_byte: u8,
    body: &'a [u8],
    /// Of the whole packet, with its fixed header.
    pub size: usize,
}

impl<'a> Frame<'a> {
    /// The size of the packet at the front of `input`, once its fixed header has arrived.
    pub fn declared_size(input: &[u8]) -> Result<Option<usize>, Error> {
        Ok(fixed_header(input)?.map(|(header_size, body_size)| header_size + body_size))
    }

    /// The packet at the front of `input`, or `None` if the rest of it is still to come. A packet
    /// of more than `max_size` bytes is refused as soon as its size is known.
    #[inline(always)]
    pub fn parse(input: &'a [u8], max_size: usize) -> Result<Option<Self>, Error> {
        let Some((header_size, body_size)) = fixed_header(input)? else { return Ok(None) };
        let size = header_size + body_size;
        if size > max_size {
            let text = format!("the packet has {size} bytes, and the limit is {max_size}");
            return Err(Reason::PACKET_TOO_LARGE.because(text));
        }
        Ok(input.get(header_size..size).map(|body| Self { first_byte: input[0], body, size }))
    }

    /// Whether `input` could be the start of a CONNECT.
    pub fn may_be_connect(input: &[u8]) -> bool {
        input.first().is_none_or(|&first_byte| first_byte == CONNECT << 4)
    }

    /// The version that a CONNECT asks for. It is known even if the rest cannot be decoded, so
    /// that the refusal can be written in it.
    pub fn connect_version(&self) -> Result<Version, Error> {
        read_version(&mut Reader(self.body))
    }

    /// `version` is that of the connection. A CONNECT names its own.
    #[inline(always)]
    pub fn decode(&self, version: Version) -> Result<Packet<'a>, Error> {
        let (kind, flags) = (self.first_byte >> 4, self.first_byte & 0x0F);
        let mut decoder = Decoder { reader: Reader(self.body), version, kind };
        if kind == PUBLISH {
            return decoder.publish(flags).map(Packet::Publish);
        }
        // MQTT 3.1 sets the DUP flag on any packet that it sends again.
        let flags = if version == Version::V3_1 { flags & !8 } else { flags };
        if flags != kind::flags(kind) {
            return Err(Error::malformed("the reserved flags of the fixed header are wrong"));
        }
        let packet = match kind {
            CONNECT => Packet::Connect(decoder.connect()?),
            CONNACK => Packet::ConnAck(decoder.conn_ack()?),
            PUBACK => Packet::PubAck(decoder.ack()?),
            PUBREC => Packet::PubRec(decoder.ack()?),
            PUBREL => Packet::PubRel(decoder.ack()?),
            PUBCOMP => Packet::PubComp(decoder.ack()?),
            SUBSCRIBE => Packet::Subscribe(decoder.subscribe()?),
            SUBACK => Packet::SubAck(decoder.sub_ack()?),
            UNSUBSCRIBE => Packet::Unsubscribe(decoder.unsubscribe()?),
            UNSUBACK => Packet::UnsubAck(decoder.sub_ack()?),
            PINGREQ => Packet::PingReq,
            PINGRESP => Packet::PingResp,
            DISCONNECT => Packet::Disconnect(decoder.optional_reason()?),
            AUTH if version == Version::V5 => {
                return Err(Error::protocol("AUTH is sent without an authentication method"));
            }
            _ => return Err(Error::malformed("the packet type is reserved")),
        };
        if !decoder.reader.is_empty() {
            return Err(Error::malformed("the packet goes on after its last field"));
        }
        Ok(packet)
    }
}

/// The sizes of the fixed header and of what follows it.
#[inline]
fn fixed_header(input: &[u8]) -> Result<Option<(usize, usize)>, Error> {
    let length = parse_varint(input.get(1..).unwrap_or_default())?;
    Ok(length.map(|(body_size, length_size)| (1 + length_size, body_size as usize)))
}

fn read_version(reader: &mut Reader) -> Result<Version, Error> {
    // A Mosquitto bridge sets the top bit, and falls back to a plain CONNECT if that is refused.
    match (reader.string()?, reader.u8()?) {
        ("MQIsdp", 3) => Ok(Version::V3_1),
        ("MQTT", 4) => Ok(Version::V3_1_1),
        ("MQTT", 5) => Ok(Version::V5),
        ("MQIsdp" | "MQTT", level) => Err(Reason::UNSUPPORTED_PROTOCOL_VERSION
            .because(format!("protocol level {level} is not MQTT 3.1, 3.1.1 or 5"))),
        _ => Err(Error::malformed("the protocol name is not MQTT")),
    }
}

struct Decoder<'a> {
    reader: Reader<'a>,
    version: Version,
    kind: u8,
}

impl<'a> Decoder<'a> {
    fn properties(&mut self) -> Result<Properties<'a>, Error> {
        match self.version {
            Version::V5 => Properties::read(&mut self.reader, self.kind),
            _ => Ok(Properties::default()),
        }
    }

    fn packet_id(&mut self) -> Result<u16, Error> {
        match self.reader.u16()? {
            0 => Err(Error::protocol("the packet identifier is 0")),
            packet_id => Ok(packet_id),
        }
    }

    #[inline(always)]
    fn publish(&mut self, flags: u8) -> Result<Publish<'a>, Error> {
        let (qos, duplicate) = (read_qos(flags >> 1)?, flags & 8 != 0);
        if duplicate && qos == Qos::AtMostOnce {
            return Err(Error::malformed("the DUP flag is set at QoS 0"));
        }
        Ok(Publish {
            qos,
            retain: flags & 1 != 0,
            duplicate,
            topic: self.reader.string()?,
            packet_id: if qos == Qos::AtMostOnce { 0 } else { self.packet_id()? },
            properties: self.properties()?,
            payload: self.reader.take_rest(),
        })
    }

    fn connect(&mut self) -> Result<Connect<'a>, Error> {
        self.version = read_version(&mut self.reader)?;
        let flags = self.reader.u8()?;
        let [reserved, clean_start, has_will, _, _, _, has_password, has_user] =
            std::array::from_fn(|bit| flags & 1 << bit != 0);
        if reserved {
            return Err(Error::malformed("the reserved flag of CONNECT is set"));
        } else if !has_will && flags & 0b0011_1000 != 0 && self.version != Version::V3_1 {
            return Err(Error::malformed("a will's QoS or retain flag is set, with no will"));
        } else if has_password && !has_user && self.version != Version::V5 {
            return Err(Error::malformed("there is a password and no user name"));
        }
        Ok(Connect {
            version: self.version,
            clean_start,
            keep_alive: self.reader.u16()?,
            properties: self.properties()?,
            client_id: self.reader.string()?,
            will: has_will.then(|| self.will(flags)).transpose()?,
            user: has_user.then(|| self.reader.string()).transpose()?,
            password: has_password.then(|| self.reader.binary()).transpose()?,
        })
    }

    fn will(&mut self, connect_flags: u8) -> Result<Publish<'a>, Error> {
        self.kind = WILL;
        Ok(Publish {
            qos: read_qos(connect_flags >> 3)?,
            retain: connect_flags & 0x20 != 0,
            properties: self.properties()?,
            topic: self.reader.string()?,
            payload: self.reader.binary()?,
            ..Publish::default()
        })
    }

    fn conn_ack(&mut self) -> Result<ConnAck<'a>, Error> {
        let [flags, code] = self.reader.array()?;
        let session_present = flags & 1 != 0;
        // A broker that does not know MQTT 5 refuses it in the earlier form.
        if self.version != Version::V5 || self.reader.is_empty() {
            let reason = Reason::from_return_code(code);
            return Ok(ConnAck { session_present, reason, ..ConnAck::default() });
        }
        Ok(ConnAck { session_present, reason: Reason(code), properties: self.properties()? })
    }

    #[inline]
    fn ack(&mut self) -> Result<Ack, Error> {
        Ok(Ack { packet_id: self.packet_id()?, reason: self.optional_reason()?.reason })
    }

    /// The end of an acknowledgement or a DISCONNECT: a reason code and properties, or the first
    /// of them, or neither.
    #[inline]
    fn optional_reason(&mut self) -> Result<Disconnect<'a>, Error> {
        let mut end = Disconnect::default();
        if self.version == Version::V5 && !self.reader.is_empty() {
            end.reason = Reason(self.reader.u8()?);
            if !self.reader.is_empty() {
                end.properties = self.properties()?;
            }
        }
        Ok(end)
    }

    fn subscribe(&mut self) -> Result<Subscribe<'a>, Error> {
        let (packet_id, properties) = (self.packet_id()?, self.properties()?);
        let reserved = if self.version == Version::V5 { 0xC0 } else { 0xFC };
        let entries = self.entries(|reader| {
            reader.string()?;
            let options = reader.u8()?;
            if options & reserved != 0 {
                return Err(Error::malformed("reserved subscription options are set"));
            }
            let options = SubscriptionOptions::from_byte(options).map(drop);
            options.ok_or_else(|| Error::protocol("QoS or Retain Handling is 3"))
        })?;
        Ok(Subscribe { packet_id, properties, entries })
    }

    fn unsubscribe(&mut self) -> Result<Unsubscribe<'a>, Error> {
        let (packet_id, _) = (self.packet_id()?, self.properties()?);
        Ok(Unsubscribe { packet_id, entries: self.entries(|reader| reader.string().map(drop))? })
    }

    /// Takes the rest of the packet, after checking that it is one or more entries.
    fn entries(
        &mut self,
        check_entry: impl Fn(&mut Reader) -> Result<(), Error>,
    ) -> Result<&'a [u8], Error> {
        let entries = self.reader.0;
        if entries.is_empty() {
            return Err(Error::protocol("the packet has no topic filter"));
        }
        while !self.reader.is_empty() {
            check_entry(&mut self.reader)?;
        }
        Ok(entries)
    }

    fn sub_ack(&mut self) -> Result<SubAck<'a>, Error> {
        let (packet_id, _) = (self.packet_id()?, self.properties()?);
        Ok(SubAck { packet_id, reasons: self.reader.take_rest() })
    }
}

fn read_qos(bits: u8) -> Result<Qos, Error> {
    Qos::from_bits(bits).ok_or_else(|| Error::malformed("there is no QoS 3"))
}
