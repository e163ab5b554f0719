//! MQTT devices among broken connections, a slow disk, kills and power cuts.
//!
//! Each device keeps the session state that the specification asks of a client. All publish, two
//! subscribe on their own, two share a subscription, and one has no session and only makes noise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use leveret::broker::Broker;
use leveret::broker::definitions::access::DefaultUser;
use leveret::inbox::Inbox;
use leveret::protocols::mqtt::client::Client;
use leveret::protocols::mqtt::codec::*;
use leveret::protocols::{Network, Node, Settings};
use leveret::store::{SimulatedDisk, Store};
use leveret::time::{Moment, Time};

use crate::link::{Link, Links};
use crate::plan::pick;

const FILTERS: [&str; 5] = ["t/#", "t/+", "$share/g/t/#", "$share/g/t/#", "#"];
const NOISY: usize = 4;

#[derive(Default)]
struct Device {
    index: usize,
    connection: Option<(Link, Client, Inbox)>,
    is_accepted: bool,
    is_subscribed: bool,
    /// By packet identifier, its publishes that are not complete: the QoS, and the payload until
    /// the PUBREC has come.
    pending: BTreeMap<u16, (Qos, Option<Vec<u8>>)>,
    unreleased: BTreeSet<u16>,
    /// How often it has passed each message on to its application.
    counts: BTreeMap<u32, u32>,
}

struct Fleet {
    node: Node,
    disk: SimulatedDisk,
    now: Time,
    random: Rng,
    devices: Vec<Device>,
    /// The QoS of each message, by its number.
    published: Vec<Qos>,
    is_disk_slow: bool,
}

pub fn run(seed: u64) {
    let mut fleet = Fleet::new(seed);
    fleet.come_to_rest();
    for _ in 0..600 {
        fleet.act();
        fleet.step();
    }
    fleet.come_to_rest();

    assert!(fleet.devices.iter().all(|it| it.pending.is_empty()), "every publish is answered");
    for (number, &qos) in (0..).zip(&fleet.published) {
        let count = |index: usize| fleet.devices[index].counts.get(&number).copied().unwrap_or(0);
        for count in [count(0), count(1), count(2) + count(3)] {
            assert!(count >= 1, "message {number} is not lost");
            assert!(count == 1 || qos == Qos::AtLeastOnce, "message {number} is not doubled");
        }
    }
    let (broker, queues) = (&fleet.node.broker, &fleet.node.broker.topology().queues);
    assert!(queues.iter().all(|(_, queue)| queue.counts(broker.store()) == Default::default()));
    assert_eq!(fleet.node.next_deadline(), None, "an idle broker sleeps");
}

fn start(disk: &SimulatedDisk, now: Time) -> Node {
    let (store, recovered) = Store::open(Box::new(disk.clone()), 256 << 10).expect("it recovers");
    let mut broker = Broker::new(store, Default::default(), [0; 32], now);
    broker.restore(recovered).expect("the broker reads its own records");
    Node::new(broker, Settings::default())
}

impl Fleet {
    fn new(seed: u64) -> Self {
        let (disk, now) = (SimulatedDisk::new(seed), Time { moment: Moment(1), wall: 1 << 40 });
        disk.set_segment_size(64 << 10);
        let mut node = start(&disk, now);
        node.broker.seed("/", Some(&DefaultUser::guest()));
        let devices =
            (0..FILTERS.len()).map(|index| Device { index, ..Default::default() }).collect();
        let random = Rng::with_seed(seed);
        Self { node, disk, now, random, devices, published: Vec::new(), is_disk_slow: false }
    }

    fn act(&mut self) {
        let index = self.random.usize(..FILTERS.len());
        match self.random.u8(..100) {
            0 => self.restart(),
            1..=3 => {
                self.devices[index].connection.iter_mut().for_each(|(link, ..)| link.hang_up())
            }
            4..=8 => self.set_disk_slow(!self.is_disk_slow),
            9..=25 => self.devices[index].connect(&mut self.node, &mut self.random),
            _ => self.publish(index),
        }
    }

    fn publish(&mut self, index: usize) {
        let device = &mut self.devices[index];
        let Some((_, client, _)) = device.connection.as_mut().filter(|_| device.is_accepted) else {
            return;
        };
        if index == NOISY {
            let topic = &format!("noise/{}", self.random.u8(..20));
            let payload = pick(&mut self.random, &[&b""[..], b"noise"]);
            client.publish(Publish { topic, payload, retain: true, ..Publish::default() });
        } else if device.pending.len() < 20 {
            let qos = pick(&mut self.random, &[Qos::AtLeastOnce, Qos::ExactlyOnce]);
            let mut payload = (self.published.len() as u32).to_be_bytes().to_vec();
            payload.resize(pick(&mut self.random, &[4, 100, 5000]), 0);
            // The lowest free identifier, so that each is soon used again.
            let packet_id = (1..).find(|id| !device.pending.contains_key(id)).expect("a free one");
            self.published.push(qos);
            device.pending.insert(packet_id, (qos, Some(payload)));
            send_pending(client, packet_id, &device.pending[&packet_id]);
        }
    }

    fn set_disk_slow(&mut self, is_slow: bool) {
        self.is_disk_slow = is_slow;
        self.disk.hold_syncs(is_slow);
    }

    fn restart(&mut self) {
        self.set_disk_slow(false);
        match self.random.u8(..3) {
            0 => self.disk.kill(),
            1 => self.disk.cut_power(),
            _ => {
                self.node.shut_down().expect("the disk works");
                links(&mut self.devices).write(&mut self.node);
                self.disk.cut_power();
            }
        }
        for device in &mut self.devices {
            device.exchange(usize::MAX); // What the broker had written still arrives.
            device.connection = None;
        }
        self.node = start(&self.disk, self.now);
    }

    /// Returns whether anything happened. Like the real loop, it takes a turn only for a reason.
    fn step(&mut self) -> bool {
        let moment = self.now.moment + Duration::from_millis(1);
        self.now = Time { moment, wall: self.now.wall + 1 };
        let mut has_moved = false;
        for device in &mut self.devices {
            has_moved |= device.exchange(pick(&mut self.random, &[3, 500, usize::MAX]));
        }
        let is_due = links(&mut self.devices).0.iter().any(|link| link.is_ready())
            || (self.disk.is_syncing() && !self.is_disk_slow)
            || self.node.next_deadline().is_some_and(|at| at <= moment);
        if is_due {
            self.node.turn(self.now, &mut links(&mut self.devices)).expect("the disk works");
        }
        has_moved || is_due
    }

    fn come_to_rest(&mut self) {
        self.set_disk_slow(false);
        for _ in 0..100_000 {
            self.devices.iter_mut().for_each(|it| it.connect(&mut self.node, &mut self.random));
            if !self.step() {
                let Some(deadline) = self.node.next_deadline() else { return };
                self.now.wall += deadline.since(self.now.moment).as_millis() as u64;
                self.now.moment = self.now.moment.max(deadline);
            }
        }
        panic!("the broker comes to rest");
    }
}

impl Device {
    fn connect(&mut self, node: &mut Node, random: &mut Rng) {
        if self.connection.is_some() {
            return;
        }
        let is_noisy = self.index == NOISY;
        let properties = PropertiesBuf::default()
            .with(Property::SessionExpiry, Value::Number(if is_noisy { 0 } else { u32::MAX }))
            .with(Property::TopicAliasMaximum, Value::Number(random.u32(..2)))
            .with(Property::ReceiveMaximum, Value::Number(pick(random, &[1, 3, 500])));
        let connect = Connect {
            version: pick(random, &[Version::V3_1_1, Version::V5]),
            clean_start: is_noisy,
            client_id: &self.index.to_string(),
            properties: properties.view(),
            will: Some(Publish { topic: "noise/will", payload: b"gone", ..Publish::default() }),
            ..Connect::default()
        };
        let link = Link::connect_for("mqtt", node, random);
        self.connection = Some((link, Client::new(connect, Moment(0)), Inbox::default()));
        self.is_accepted = false;
    }

    /// Reads up to `most` bytes, and sends what it has to say. Returns whether any bytes moved.
    fn exchange(&mut self, most: usize) -> bool {
        let Some((link, client, inbox)) = &mut self.connection else { return false };
        let bytes = if link.has_hung_up { Vec::new() } else { link.receive(most) };
        inbox.extend(&bytes);
        while let Ok(Some(packet)) = client.next_packet(inbox).inspect_err(|error| {
            assert_eq!(error.reason(), Reason::SERVER_SHUTTING_DOWN, "{error}");
        }) {
            match packet {
                Packet::ConnAck(ack) => {
                    self.is_accepted = true;
                    if !ack.session_present {
                        assert!(!self.is_subscribed || self.index == NOISY, "a session is kept");
                        let options =
                            SubscriptionOptions { qos: Qos::ExactlyOnce, ..Default::default() };
                        client.subscribe(FILTERS[self.index], options);
                    }
                    self.pending
                        .iter()
                        .for_each(|(&id, pending)| send_pending(client, id, pending));
                }
                Packet::SubAck(_) => self.is_subscribed = true,
                Packet::Publish(Publish { qos, packet_id, payload, .. }) => {
                    let is_new = qos != Qos::ExactlyOnce || self.unreleased.insert(packet_id);
                    let number = u32::from_be_bytes(*payload.first_chunk().unwrap_or(&[0xFF; 4]));
                    *self.counts.entry(number).or_default() += u32::from(is_new);
                    client.acknowledge(qos, packet_id);
                }
                Packet::PubRel(ack) => _ = self.unreleased.remove(&ack.packet_id),
                Packet::PubRec(ack) => {
                    self.pending.get_mut(&ack.packet_id).expect("a publish").1 = None
                }
                Packet::PubAck(ack) | Packet::PubComp(ack) => {
                    drop(self.pending.remove(&ack.packet_id))
                }
                other => panic!("a broker does not send {other:?}"),
            }
        }
        let output = client.outbox.take_bytes();
        if !link.has_hung_up {
            link.send(&output);
        }
        let is_over = link.is_over();
        self.connection.take_if(|_| is_over);
        is_over || !bytes.is_empty() || !output.is_empty()
    }
}

fn send_pending(client: &mut Client, packet_id: u16, (qos, payload): &(Qos, Option<Vec<u8>>)) {
    client.send(match payload {
        Some(payload) => Packet::Publish(Publish {
            qos: *qos,
            packet_id,
            topic: "t/a",
            payload,
            ..Publish::default()
        }),
        None => Packet::PubRel(Ack::success(packet_id)),
    });
}

fn links(devices: &mut [Device]) -> Links<'_> {
    Links(
        devices.iter_mut().filter_map(|device| Some(&mut device.connection.as_mut()?.0)).collect(),
    )
}
