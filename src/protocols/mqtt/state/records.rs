//! How sessions are saved. A record is a byte for its kind, and then a table.
//!
//! Each subscription, each unfinished replay of retained messages and each QoS 2 packet identifier
//! has a record of its own, so that no change rewrites more than itself.

use super::retained::ReplayCursor;
use super::session::{Session, Subscription, Will};
use crate::broker::definitions::access::Identity;
use crate::broker::keys::VhostKey;
use crate::broker::{Broker, PROTOCOL_RECORD};
use crate::message::{Table, TableBuf, Value};
use crate::protocols::mqtt::codec::{Qos, SubscriptionOptions};
use crate::store::RecordId;

pub const RETAINED: u8 = b'r';
pub const SESSION: u8 = b's';
pub const SUBSCRIPTION: u8 = b'f';
pub const RECEIVED: u8 = b'i';
pub const RELEASED: u8 = b'o';
pub const REPLAY: u8 = b'c';

fn save(
    kind: u8,
    fields: TableBuf,
    record: Option<RecordId>,
    broker: &mut Broker,
) -> Option<RecordId> {
    let bytes = [&[PROTOCOL_RECORD, kind], fields.as_table().as_bytes()].concat();
    Some(broker.save_record(record, bytes.into()))
}

pub fn vhost_record(vhost: VhostKey, broker: &Broker) -> RecordId {
    broker.topology().vhosts.get(vhost).and_then(|vhost| vhost.record).unwrap_or_default()
}

/// Also makes the session persistent, if it was not.
pub fn save_session(session: &mut Session, broker: &mut Broker) {
    let mut fields = TableBuf::default()
        .with("vhost", Some(vhost_record(session.vhost, broker).0))
        .with("id", &*session.client_id)
        .with("expiry", i64::from(session.expiry))
        .with("left", session.client.is_none().then_some(session.disconnected_at))
        .with("queue", session.queue.is_some());
    if let Identity::User(name) = &session.owner {
        fields.push("user", &**name);
    }
    if let Some(will) = &session.will {
        let will = TableBuf::default()
            .with("qos", will.qos as i64)
            .with("retain", will.retain)
            .with("topic", &*will.topic)
            .with("properties", Value::Bytes(&will.properties))
            .with("payload", Value::Bytes(&will.payload))
            .with("delay", i64::from(will.delay));
        fields.push("will", &will);
    }
    session.record = save(SESSION, fields, session.record, broker);
}

/// A session that was connected when the broker stopped counts as having left `now`.
pub fn read_session(record: RecordId, fields: Table, vhost: VhostKey, now: u64) -> Option<Session> {
    let owner = fields.text("user").map_or(Identity::Host, |name| Identity::User(name.into()));
    Some(Session {
        record: Some(record),
        expiry: fields.count("expiry")? as u32,
        disconnected_at: fields.count("left").unwrap_or(now),
        will: read_will(fields.table("will")).map(Box::new),
        ..Session::new(fields.text("id")?.into(), vhost, owner)
    })
}

fn read_will(fields: Table) -> Option<Will> {
    Some(Will {
        qos: Qos::from_bits(fields.count("qos")? as u8)?,
        retain: fields.flag("retain"),
        topic: fields.text("topic")?.into(),
        properties: fields.get("properties")?.as_bytes()?.into(),
        payload: fields.get("payload")?.as_bytes()?.into(),
        delay: fields.count("delay")? as u32,
    })
}

/// Does nothing if the session has no record.
pub fn save_subscription(
    subscription: &mut Subscription,
    session: Option<RecordId>,
    broker: &mut Broker,
) {
    let Some(session) = session else { return };
    let fields = TableBuf::default()
        .with("session", Some(session.0))
        .with("filter", &*subscription.filter)
        .with("options", i64::from(subscription.options.to_byte()))
        .with("id", i64::from(subscription.identifier));
    subscription.record = save(SUBSCRIPTION, fields, subscription.record, broker);
}

pub fn read_subscription(record: RecordId, fields: Table) -> Option<Subscription> {
    Some(Subscription {
        filter: fields.text("filter")?.into(),
        options: SubscriptionOptions::from_byte(fields.count("options")? as u8)?,
        identifier: fields.count("id")? as u32,
        record: Some(record),
        consumer: None,
    })
}

/// Saves how far each of the session's replays has got, if the session is persistent.
pub fn save_replays(session: &mut Session, broker: &mut Broker) {
    let (Some(owner), Some(unfinished)) = (session.record, &mut session.unfinished) else { return };
    for cursor in unfinished.replays.iter_mut().filter(|cursor| !cursor.is_saved) {
        let mut fields = TableBuf::default()
            .with("session", Some(owner.0))
            .with("filter", &*cursor.filter)
            .with("newest", Some(cursor.newest.0));
        if let Some(topic) = &cursor.last_topic {
            fields.push("last", Value::Bytes(topic));
        }
        (cursor.record, cursor.is_saved) = (save(REPLAY, fields, cursor.record, broker), true);
    }
}

pub fn read_replay(record: RecordId, fields: Table) -> Option<ReplayCursor> {
    Some(ReplayCursor {
        filter: fields.text("filter")?.into(),
        last_topic: fields.get("last").and_then(Value::as_bytes).map(Into::into),
        newest: RecordId(fields.count("newest")?),
        record: Some(record),
        is_saved: true,
    })
}

/// `kind` is [`RECEIVED`] or [`RELEASED`].
pub fn save_packet_id(
    kind: u8,
    packet_id: u16,
    session: Option<RecordId>,
    broker: &mut Broker,
) -> Option<RecordId> {
    let fields =
        TableBuf::default().with("session", Some(session?.0)).with("id", i64::from(packet_id));
    save(kind, fields, None, broker)
}
