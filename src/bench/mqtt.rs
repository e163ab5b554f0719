//! The generator's MQTT connection.
//!
//! A workload's queue is a topic filter here, and several consumers of one queue are a shared
//! subscription. `--confirm` publishes at QoS 1, `--ack` subscribes at QoS 1, and `--persistent`
//! gives each consumer a persistent session.
//!
//! With `--side`, a broker would drop what is published before the consumers subscribe. So the last
//! consumer keeps a retained message, the marker, on the broker, and each publisher waits for it.

use super::Result;
use super::client::{Client, Event, KEY_NUMBER, Plan, Role, headers, number_key, write_padding};
use super::ledger::Stamp;
use super::workload::{Exchange, Workload};
use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::protocols::mqtt::client;
use crate::protocols::mqtt::codec::*;
use crate::time::Moment;

/// In seconds.
const KEEP_ALIVE: u16 = 60;
/// How long a persistent session of MQTT 5 outlives a run that is killed, in seconds.
const SESSION_EXPIRY: u32 = 600;

pub struct Mqtt<'a> {
    plan: &'a Plan,
    role: Role,
    client: client::Client,
    /// A publisher's whole packet, in which the packet identifier and the stamp are replaced.
    template: Vec<u8>,
    published: u64,
    confirmed: u64,
}

impl<'a> Client<'a> for Mqtt<'a> {
    type Inbox = Inbox;

    fn connect(plan: &'a Plan, role: Role, now: Moment) -> Result<Self> {
        let Plan { workload, url, name, .. } = plan;
        let version = client::version(url)?;
        check(workload, version)?;
        let client_id = &match role {
            Role::Publisher { index, .. } => format!("{name}-p{index}"),
            Role::Consumer { index, .. } => format!("{name}-c{index}"),
            Role::Idle { index } => format!("{name}-i{index}"),
            // A clean start under the consumer's identifier ends its persistent session.
            Role::CleanUp => format!("{name}-c0"),
            Role::SetUp => name.clone(),
        };
        let mut properties = PropertiesBuf::default();
        let is_persistent = workload.persistent && matches!(role, Role::Consumer { .. });
        if is_persistent {
            properties.push(Property::SessionExpiry, Value::Number(SESSION_EXPIRY));
        }
        if workload.prefetch > 0 {
            properties.push(Property::ReceiveMaximum, Value::Number(workload.prefetch.into()));
        }
        let marker_topic = &marker_topic(plan);
        let connect = Connect {
            version,
            clean_start: !is_persistent,
            keep_alive: KEEP_ALIVE,
            properties: properties.view(),
            client_id,
            will: keeps_marker(plan, role).then(|| marker(marker_topic, b"")),
            ..Connect::default()
        };
        let mut client = client::Client::log_in(url, connect, now);
        if plan.is_relay {
            client.outbox = Outbox::default(); // A relay takes no CONNECT.
        }
        let template = template(plan, role, version);
        Ok(Self { plan, role, client, template, published: 0, confirmed: 0 })
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.client.outbox
    }

    fn handle_input(
        &mut self,
        inbox: &mut Inbox,
        mut report: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let last_id = u64::from(self.client.peek_packet_id()) - 1;
        while let Some(packet) = self.client.next_packet(inbox)? {
            match packet {
                Packet::Publish(_) if awaits_marker(self.plan, self.role) => report(Event::Ready)?,
                Packet::Publish(message) => {
                    self.client.acknowledge(message.qos, message.packet_id);
                    report(Event::Message(message.payload))?;
                }
                Packet::PubAck(Ack { reason, .. }) if reason.is_failure() => {
                    Err(format!("the broker refused a message: {reason}"))?;
                }
                Packet::PubAck(ack) => {
                    // Identifiers count up and wrap, so this is the latest publish that had it.
                    let age = (last_id + 0xFFFF - u64::from(ack.packet_id)) % 0xFFFF;
                    let next = self.published.checked_sub(age).filter(|&next| next > 0);
                    let next =
                        next.ok_or("the broker acknowledged a message that was never sent")?;
                    self.confirmed += 1;
                    report(Event::Confirmed(next - 1..next))?;
                }
                Packet::ConnAck(_) => match filter(self.plan, self.role) {
                    Some(filter) => {
                        let qos = qos(self.plan.workload.ack > 0);
                        let options = SubscriptionOptions { qos, ..Default::default() };
                        self.client.subscribe(&filter, options);
                    }
                    None => report(Event::Ready)?,
                },
                Packet::SubAck(SubAck { reasons: &[code], .. }) if Reason(code).is_failure() => {
                    Err(format!("the broker refused a subscription: {}", Reason(code)))?;
                }
                Packet::SubAck(_) if !awaits_marker(self.plan, self.role) => {
                    self.set_marker(b"subscribed");
                    report(Event::Ready)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn handle_timeout(&mut self, now: Moment) -> Result<()> {
        Ok(self.client.handle_timeout(now)?)
    }

    /// It has subscribed already, since a topic keeps nothing for those who come later.
    fn start_consuming(&mut self) -> bool {
        false
    }

    fn credit(&self) -> u64 {
        if self.plan.workload.confirm == 0 {
            return u64::MAX;
        }
        let unconfirmed = self.published - self.confirmed;
        u64::from(self.client.limits.receive_maximum).saturating_sub(unconfirmed)
    }

    fn publish(&mut self, stamp: &[u8; Stamp::SIZE]) {
        let workload = &self.plan.workload;
        if workload.keys > 0 {
            let topic_end = packet_id_offset(&self.template);
            number_key(&mut self.template[..topic_end], self.published % workload.keys);
        }
        self.published += 1;
        let start = self.client.outbox.buffer().len();
        self.client.outbox.raw(&self.template);
        if workload.confirm > 0 {
            let packet_id = self.client.next_packet_id().to_be_bytes();
            let at = start + packet_id_offset(&self.template);
            self.client.outbox.buffer()[at..at + 2].copy_from_slice(&packet_id);
        }
        let payload = start + self.template.len() - workload.size;
        self.client.outbox.buffer()[payload..][..Stamp::SIZE].copy_from_slice(stamp);
    }

    fn close(&mut self) -> bool {
        self.set_marker(b"");
        self.client.send(Packet::Disconnect(Disconnect::default()));
        false
    }
}

impl Mqtt<'_> {
    /// An empty payload removes the marker.
    fn set_marker(&mut self, payload: &[u8]) {
        if keeps_marker(self.plan, self.role) {
            self.client.publish(marker(&marker_topic(self.plan), payload));
        }
    }
}

fn marker_topic(plan: &Plan) -> String {
    format!("{}/subscribed", plan.name)
}

fn marker<'a>(topic: &'a str, payload: &'a [u8]) -> Publish<'a> {
    Publish { topic, payload, retain: true, ..Publish::default() }
}

fn keeps_marker(Plan { workload, .. }: &Plan, role: Role) -> bool {
    workload.side.is_some()
        && matches!(role, Role::Consumer { index, .. } if index + 1 == workload.consumers)
}

fn awaits_marker(plan: &Plan, role: Role) -> bool {
    matches!(role, Role::Publisher { .. }) && plan.workload.side.is_some()
}

fn check(workload: &Workload, version: Version) -> Result<()> {
    let before_5 = version != Version::V5;
    let unsupported = [
        (workload.get, "--get"),
        (workload.requeue, "--requeue"),
        (workload.reply, "--reply"),
        (workload.backlog, "--backlog"),
        (workload.transaction > 0, "--transaction"),
        (workload.priority.is_some(), "--priority"),
        (workload.bindings > 1, "--bindings"),
        (workload.exchange == Exchange::Headers, "--exchange headers"),
        (!workload.queue_arguments.as_table().is_empty(), "queue arguments"),
        (workload.persistent && workload.consumers > 1, "--persistent with several consumers"),
        (workload.prefetch > 0 && before_5, "--prefetch, without ?version=5"),
        (workload.headers > 0 && before_5, "--headers, without ?version=5"),
    ];
    match unsupported.into_iter().find(|(is_asked, _)| *is_asked) {
        Some((_, setting)) => Err(format!("over MQTT there is no {setting}").into()),
        None => Ok(()),
    }
}

fn qos(is_acknowledged: bool) -> Qos {
    if is_acknowledged { Qos::AtLeastOnce } else { Qos::AtMostOnce }
}

/// The topic of a queue. With `--exchange topic`, `last_level` tells its publishers apart.
fn topic(plan: &Plan, queue: usize, last_level: impl ToString) -> String {
    match plan.workload.exchange {
        Exchange::Fanout => plan.name.clone(),
        Exchange::Topic => format!("{}/{}", plan.queue(queue), last_level.to_string()),
        _ => plan.queue(queue),
    }
}

/// What a connection subscribes to, if anything.
fn filter(plan: &Plan, role: Role) -> Option<String> {
    match role {
        Role::Consumer { queue, .. } if plan.workload.consumers > plan.workload.queues => {
            Some(format!("$share/{queue}/{}", topic(plan, queue, "+")))
        }
        Role::Consumer { queue, .. } => Some(topic(plan, queue, "+")),
        Role::Idle { index } => Some(format!("{}/{index}", plan.name)),
        _ => awaits_marker(plan, role).then(|| marker_topic(plan)),
    }
}

fn template(plan: &Plan, role: Role, version: Version) -> Vec<u8> {
    let Role::Publisher { index, queue } = role else { return Vec::new() };
    let (mut payload, mut properties) = (vec![0; Stamp::SIZE], PropertiesBuf::default());
    write_padding(&mut payload, &plan.workload);
    for (name, value) in headers(&plan.workload) {
        properties.push(Property::UserProperty, Value::Pair(&name, value));
    }
    let number = if plan.workload.keys > 0 { KEY_NUMBER } else { "" };
    let publish = Publish {
        qos: qos(plan.workload.confirm > 0),
        topic: &topic(plan, queue, format!("{index}{number}")),
        properties: properties.view(),
        payload: &payload,
        ..Publish::default()
    };
    let mut packet = Vec::new();
    Packet::Publish(publish).write(version, &mut packet);
    packet
}

/// In a PUBLISH, the packet identifier follows the first byte, the length and the topic.
fn packet_id_offset(packet: &[u8]) -> usize {
    let mut reader = Reader(&packet[1..]);
    _ = (reader.varint(), reader.binary());
    packet.len() - reader.0.len()
}
