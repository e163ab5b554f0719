//! A broker on the harness, and MQTT clients that report what they receive as lines of text.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use leveret::demo::{ClientId, Harness};
use leveret::protocols::amqp::client::Client;
use leveret::protocols::mqtt::codec::*;
use leveret::transport::Peer;

pub const NOTHING: [&str; 0] = [];
pub const CLOSED: &str = "closed";

pub struct World {
    pub harness: Harness,
    /// Where the next client connects from.
    pub source: SocketAddr,
    /// By device, the last packet identifier of its publishes.
    packet_ids: BTreeMap<usize, u16>,
    devices: usize,
}

#[derive(Clone, Copy)]
pub struct Device {
    pub actor: ClientId,
    number: usize,
    version: Version,
}

/// An MQTT 5 connection whose session ends with it.
pub fn clean(client_id: &str) -> Connect<'_> {
    Connect { version: Version::V5, clean_start: true, client_id, ..Connect::default() }
}

/// An MQTT 5 connection whose session never expires.
pub fn lasting(client_id: &str) -> Connect<'_> {
    let properties = Properties(&[Property::SessionExpiry as u8, 0xFF, 0xFF, 0xFF, 0xFF]);
    Connect { clean_start: false, properties, ..clean(client_id) }
}

pub fn message<'a>(topic: &'a str, payload: &'a str, qos: u8) -> Publish<'a> {
    Publish { topic, payload: payload.as_bytes(), qos: options(qos).qos, ..Publish::default() }
}

pub fn retained<'a>(topic: &'a str, payload: &'a str, qos: u8) -> Publish<'a> {
    Publish { retain: true, ..message(topic, payload, qos) }
}

pub fn options(qos: u8) -> SubscriptionOptions {
    SubscriptionOptions::from_byte(qos).unwrap()
}

pub fn numbers(entries: &[(Property, u32)]) -> PropertiesBuf {
    entries.iter().map(|&(property, number)| (property, Value::Number(number))).collect()
}

impl World {
    pub fn new() -> Self {
        Self::on(Harness::durable(1))
    }

    pub fn in_memory() -> Self {
        Self::on(Harness::in_memory())
    }

    pub fn on(harness: Harness) -> Self {
        Self {
            harness,
            source: ([127, 0, 0, 1], 40_000).into(),
            packet_ids: BTreeMap::new(),
            devices: 0,
        }
    }

    pub fn connect(&mut self, connect: Connect) -> Device {
        let device = self.open(connect);
        let received = self.harness[device.actor].raw_output.as_mut().unwrap();
        let frame = Frame::parse(received, usize::MAX).unwrap().expect("a CONNACK");
        let (size, answer) = (frame.size, describe(frame.decode(connect.version).unwrap()));
        assert!(answer.starts_with("CONNACK") && !answer.contains("0x"), "{answer}");
        received.drain(..size);
        device
    }

    pub fn try_connect(&mut self, connect: Connect) -> (Device, Vec<String>) {
        let device = self.open(connect);
        (device, self.received(device))
    }

    fn open(&mut self, connect: Connect) -> Device {
        let addresses = Some((self.source, ([127, 0, 0, 1], 1883).into()));
        let actor = self
            .harness
            .add_client(Client::default(), Peer { addresses, protocol: "mqtt", ..Peer::default() });
        self.harness[actor].raw_output = Some(Vec::new());
        Packet::Connect(connect).write(connect.version, self.harness[actor].client.outbox.buffer());
        self.harness.run_until_idle();
        self.devices += 1;
        Device { actor, number: self.devices, version: connect.version }
    }

    pub fn subscribe(&mut self, device: Device, filter: &str, qos: u8) -> Vec<String> {
        self.subscribe_with(device, filter, options(qos), &PropertiesBuf::default())
    }

    pub fn subscribe_with(
        &mut self,
        device: Device,
        filter: &str,
        options: SubscriptionOptions,
        properties: &PropertiesBuf,
    ) -> Vec<String> {
        let entries = &Subscribe::entry(filter, options);
        self.send(
            device,
            Packet::Subscribe(Subscribe { packet_id: 1, properties: properties.view(), entries }),
        )
    }

    pub fn unsubscribe(&mut self, device: Device, filter: &str) -> Vec<String> {
        self.send(
            device,
            Packet::Unsubscribe(Unsubscribe { packet_id: 1, entries: &Unsubscribe::entry(filter) }),
        )
    }

    /// A device numbers its publishes at QoS 1 and 2 from 1.
    pub fn publish(&mut self, device: Device, publish: Publish) -> Vec<String> {
        let packet_id = self.packet_ids.entry(device.number).or_default();
        *packet_id += u16::from(publish.qos != Qos::AtMostOnce);
        let publish = Publish { packet_id: *packet_id, ..publish };
        self.send(device, Packet::Publish(publish))
    }

    /// Returns all that the device has received by the time the broker is at rest.
    pub fn send(&mut self, device: Device, packet: Packet) -> Vec<String> {
        self.send_all(device, &[packet])
    }

    pub fn send_all(&mut self, device: Device, packets: &[Packet]) -> Vec<String> {
        let mut bytes = Vec::new();
        packets.iter().for_each(|packet| packet.write(device.version, &mut bytes));
        self.send_bytes(device, &bytes)
    }

    pub fn send_bytes(&mut self, device: Device, bytes: &[u8]) -> Vec<String> {
        self.harness[device.actor].client.outbox.raw(bytes);
        self.received(device)
    }

    pub fn received(&mut self, device: Device) -> Vec<String> {
        self.harness.run_until_idle();
        let actor = &mut self.harness[device.actor];
        let (bytes, mut lines) = (actor.raw_output.replace(Vec::new()).unwrap(), Vec::new());
        let mut rest = &bytes[..];
        while let Some(frame) = Frame::parse(rest, usize::MAX).unwrap() {
            lines.push(describe(frame.decode(device.version).unwrap()));
            rest = &rest[frame.size..];
        }
        lines.extend(actor.connection.is_none().then(|| CLOSED.into()));
        lines
    }

    pub fn hang_up(&mut self, device: Device) {
        self.harness.hang_up(device.actor);
        self.harness.run_until_idle();
    }

    pub fn wait(&mut self, seconds: u64) {
        self.harness.advance(Duration::from_secs(seconds));
    }

    pub fn queues(&self) -> Vec<String> {
        self.harness
            .broker
            .topology()
            .queues
            .iter()
            .map(|(_, queue)| queue.name.to_string())
            .collect()
    }
}

fn describe(packet: Packet) -> String {
    let code =
        |reason: Reason| if reason.0 == 0 { String::new() } else { format!(" 0x{:02X}", reason.0) };
    let ack = |name: &str, ack: Ack| format!("{name} {}{}", ack.packet_id, code(ack.reason));
    match packet {
        Packet::ConnAck(ConnAck { session_present, reason, properties }) => {
            use Property::*;
            let told = properties.without(&[
                ReceiveMaximum,
                TopicAliasMaximum,
                MaximumPacketSize,
                ReasonString,
            ]);
            format!(
                "CONNACK{}{}{}",
                if session_present { " present" } else { "" },
                code(reason),
                list(told.view())
            )
        }
        Packet::Publish(Publish {
            qos,
            retain,
            duplicate,
            packet_id,
            topic,
            properties,
            payload,
        }) => {
            let mut line = format!("{topic} {}", String::from_utf8_lossy(payload));
            line.extend((packet_id > 0).then(|| format!(" q{} #{packet_id}", qos as u8)));
            line.extend(duplicate.then_some(" dup").into_iter().chain(retain.then_some(" retain")));
            line + &list(properties)
        }
        Packet::PubAck(it) => ack("PUBACK", it),
        Packet::PubRec(it) => ack("PUBREC", it),
        Packet::PubRel(it) => ack("PUBREL", it),
        Packet::PubComp(it) => ack("PUBCOMP", it),
        Packet::SubAck(it) => format!("SUBACK {:02X?}", it.reasons),
        Packet::UnsubAck(it) => format!("UNSUBACK {:02X?}", it.reasons),
        Packet::Disconnect(it) => format!("DISCONNECT{}", code(it.reason)),
        Packet::PingResp => "PINGRESP".into(),
        other => panic!("a broker sent {other:?}"),
    }
}

fn list(properties: Properties) -> String {
    let each = properties.iter().map(|(property, value)| match value {
        Value::Number(number) => format!(" {property:?}={number}"),
        Value::String(text) => format!(" {property:?}={text}"),
        Value::Binary(bytes) => format!(" {property:?}={}", bytes.escape_ascii()),
        Value::Pair(name, value) => format!(" {name}={value}"),
    });
    each.collect()
}
