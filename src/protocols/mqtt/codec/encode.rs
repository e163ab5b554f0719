//! Writing packets. What `version` has no place for is left out.

use super::field::{put_binary, put_varint, varint_size};
use super::kind::{self, *};
use super::packet::*;
use super::properties::Properties;
use super::reason::Reason;

impl Packet<'_> {
    #[inline]
    pub fn write(&self, version: Version, out: &mut Vec<u8>) {
        match self {
            Self::Publish(publish) => {
                publish.write_header(version, out);
                out.extend_from_slice(publish.payload);
            }
            Self::PubAck(ack) => ack.write(PUBACK, version, out),
            Self::PubRec(ack) => ack.write(PUBREC, version, out),
            Self::PubRel(ack) => ack.write(PUBREL, version, out),
            Self::PubComp(ack) => ack.write(PUBCOMP, version, out),
            _ => self.write_control(version, out),
        }
    }

    /// Writes a packet that is not part of a message's flow. Those are rare, so the body is put
    /// together first to learn its size.
    fn write_control(&self, version: Version, out: &mut Vec<u8>) {
        let mut body = Encoder { out: &mut Vec::new(), version };
        let none = Properties::default();
        let kind = match *self {
            Self::Connect(connect) => body.connect(connect),
            Self::ConnAck(ack) => body.conn_ack(ack),
            Self::Subscribe(Subscribe { packet_id, properties, entries }) => {
                body.list(SUBSCRIBE, packet_id, properties, entries)
            }
            Self::Unsubscribe(Unsubscribe { packet_id, entries }) => {
                body.list(UNSUBSCRIBE, packet_id, none, entries)
            }
            Self::SubAck(SubAck { packet_id, reasons }) => {
                // Before MQTT 5 there is one code for every failure.
                let highest = if version == Version::V5 { 0xFF } else { 0x80 };
                let reasons: Vec<u8> = reasons.iter().map(|&code| code.min(highest)).collect();
                body.list(SUBACK, packet_id, none, &reasons)
            }
            Self::UnsubAck(SubAck { packet_id, reasons }) => {
                let reasons = if version == Version::V5 { reasons } else { &[] };
                body.list(UNSUBACK, packet_id, none, reasons)
            }
            Self::Disconnect(disconnect) => body.disconnect(disconnect),
            Self::PingReq => PINGREQ,
            _ => PINGRESP,
        };
        out.push(kind << 4 | kind::flags(kind));
        put_varint(out, body.out.len());
        out.append(body.out);
    }
}

impl Publish<'_> {
    /// The size of the whole packet.
    pub fn size(&self, version: Version) -> usize {
        let body_size = self.body_size(version);
        1 + varint_size(body_size) + body_size
    }

    /// Writes all but the payload, which the caller may then send without copying it.
    #[inline(always)]
    pub fn write_header(&self, version: Version, out: &mut Vec<u8>) {
        let flags = u8::from(self.duplicate) << 3 | (self.qos as u8) << 1 | u8::from(self.retain);
        out.push(PUBLISH << 4 | flags);
        put_varint(out, self.body_size(version));
        put_binary(out, self.topic.as_bytes());
        if self.qos != Qos::AtMostOnce {
            out.extend_from_slice(&self.packet_id.to_be_bytes());
        }
        Encoder { out, version }.properties(self.properties);
    }

    fn body_size(&self, version: Version) -> usize {
        let size = self.properties.0.len();
        let properties = if version == Version::V5 { varint_size(size) + size } else { 0 };
        let packet_id = if self.qos == Qos::AtMostOnce { 0 } else { 2 };
        2 + self.topic.len() + packet_id + properties + self.payload.len()
    }
}

impl Ack {
    #[inline]
    fn write(&self, kind: u8, version: Version, out: &mut Vec<u8>) {
        let (first_byte, [high, low]) =
            (kind << 4 | kind::flags(kind), self.packet_id.to_be_bytes());
        if version == Version::V5 && self.reason != Reason::SUCCESS {
            out.extend_from_slice(&[first_byte, 3, high, low, self.reason.0]);
        } else {
            out.extend_from_slice(&[first_byte, 2, high, low]);
        }
    }
}

/// Writes a packet's body. Each method that writes a whole one returns its packet type.
struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    version: Version,
}

impl Encoder<'_> {
    #[inline]
    fn properties(&mut self, properties: Properties) {
        if self.version == Version::V5 {
            put_varint(self.out, properties.0.len());
            self.out.extend_from_slice(properties.0);
        }
    }

    fn connect(&mut self, connect: Connect) -> u8 {
        let Connect { version, will, user, password, .. } = connect;
        let will_flags = |will: Publish| 4 | (will.qos as u8) << 3 | u8::from(will.retain) << 5;
        let flags = u8::from(connect.clean_start) << 1
            | will.map_or(0, will_flags)
            | u8::from(password.is_some()) << 6
            | u8::from(user.is_some()) << 7;
        self.version = version;
        put_binary(self.out, version.protocol_name().as_bytes());
        self.out.extend([version as u8, flags]);
        self.out.extend(connect.keep_alive.to_be_bytes());
        self.properties(connect.properties);
        put_binary(self.out, connect.client_id.as_bytes());
        if let Some(will) = will {
            self.properties(will.properties);
            put_binary(self.out, will.topic.as_bytes());
            put_binary(self.out, will.payload);
        }
        for field in user.map(str::as_bytes).into_iter().chain(password) {
            put_binary(self.out, field);
        }
        CONNECT
    }

    fn conn_ack(&mut self, ack: ConnAck) -> u8 {
        let code = match self.version {
            Version::V5 => Some(ack.reason.0),
            _ => ack.reason.return_code().or(Reason::SERVER_UNAVAILABLE.return_code()),
        };
        self.out.push(u8::from(ack.session_present && self.version != Version::V3_1));
        self.out.extend(code);
        self.properties(ack.properties);
        CONNACK
    }

    fn list(&mut self, kind: u8, packet_id: u16, properties: Properties, entries: &[u8]) -> u8 {
        self.out.extend(packet_id.to_be_bytes());
        self.properties(properties);
        self.out.extend_from_slice(entries);
        kind
    }

    fn disconnect(&mut self, disconnect: Disconnect) -> u8 {
        if self.version == Version::V5 {
            self.out.push(disconnect.reason.0);
            self.properties(disconnect.properties);
        }
        DISCONNECT
    }
}
