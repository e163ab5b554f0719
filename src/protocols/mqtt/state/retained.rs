//! The retained messages of one virtual host, in the order of their topics.
//!
//! Each is a record of the store, and the index here shares that record's memory:
//!
//! ```text
//! protocol record | RETAINED u8 | vhost's record u64 | QoS u8 | topic | size varint, properties
//!     | arrived u64, if it expires | payload
//! ```

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use super::records::RETAINED;
use crate::broker::PROTOCOL_RECORD;
use crate::protocols::mqtt::codec::{Properties, Property, Publish, Qos, Reader, put_varint};
use crate::protocols::mqtt::topic;
use crate::sorted_list::{Keyed, SortedList};
use crate::store::RecordId;

/// The bytes of a record before its topic's size.
const HEAD_SIZE: usize = 11;
/// What an allocation and the entries in two indexes add to a record.
const OVERHEAD: usize = 104;

#[derive(Clone)]
pub struct RetainedMessage {
    /// Records are numbered as they are made, so a later message has a higher one.
    pub record: RecordId,
    bytes: Arc<[u8]>,
}

#[derive(Default)]
pub struct Retained {
    by_topic: SortedList<RetainedMessage>,
    /// Those that expire, by the broker time at which they do.
    by_expiry: BTreeSet<(u64, RetainedMessage)>,
    /// The highest record so far.
    newest: RecordId,
    pub memory: usize,
}

/// How far one subscription has got through the retained messages.
pub struct ReplayCursor {
    /// The subscription's filter.
    pub filter: Box<str>,
    pub(super) last_topic: Option<Box<[u8]>>,
    /// Later messages were published after it subscribed, and have reached it that way.
    pub(super) newest: RecordId,
    /// Set once it has been saved, which is only for a persistent session.
    pub(super) record: Option<RecordId>,
    /// Whether that record is up to date.
    pub(super) is_saved: bool,
}

impl RetainedMessage {
    pub fn encode(vhost: RecordId, arrived: u64, publish: &Publish) -> Arc<[u8]> {
        let Publish { topic, properties, payload, .. } = *publish;
        let mut properties_size = Vec::new();
        put_varint(&mut properties_size, properties.0.len());
        let parts: [&[u8]; 9] = [
            &[PROTOCOL_RECORD, RETAINED],
            &vhost.0.to_be_bytes(),
            &[publish.qos as u8],
            &(topic.len() as u16).to_be_bytes(),
            topic.as_bytes(),
            &properties_size,
            properties.0,
            if expires(properties) { &arrived.to_be_bytes() } else { &[] },
            payload,
        ];
        parts.concat().into()
    }

    /// `None` if the bytes are not what [`encode`](Self::encode) writes.
    pub fn new(record: RecordId, bytes: Arc<[u8]>) -> Option<Self> {
        Some(Self { record, bytes }).filter(|message| message.decode().is_some())
    }

    pub fn memory_for(bytes: &[u8]) -> usize {
        bytes.len() + OVERHEAD
    }

    pub fn vhost(&self) -> RecordId {
        RecordId(Reader(&self.bytes[2..]).array().map_or(0, u64::from_be_bytes))
    }

    /// In broker time. It is kept only for a message that expires, and is otherwise zero.
    pub fn arrived(&self) -> u64 {
        self.decode().unwrap_or_default().1
    }

    /// As it was published.
    pub fn publish(&self) -> Publish<'_> {
        self.decode().unwrap_or_default().0
    }

    pub fn expires_at(&self) -> Option<u64> {
        let seconds = self.publish().properties.number(Property::MessageExpiry)?;
        Some(self.arrived() + u64::from(seconds) * 1000)
    }

    fn topic(&self) -> &[u8] {
        Reader(&self.bytes[HEAD_SIZE..]).binary().unwrap_or_default()
    }

    /// The message, and when it arrived.
    fn decode(&self) -> Option<(Publish<'_>, u64)> {
        let mut reader = Reader(self.bytes.get(HEAD_SIZE - 1..)?);
        let (qos, topic) = (Qos::from_bits(reader.u8().ok()?)?, reader.string().ok()?);
        let size = reader.varint().ok()?;
        let properties = Properties(reader.take(size as usize).ok()?);
        let arrived =
            if expires(properties) { u64::from_be_bytes(reader.array().ok()?) } else { 0 };
        let payload = reader.0;
        Some((
            Publish { qos, retain: true, topic, properties, payload, ..Publish::default() },
            arrived,
        ))
    }
}

fn expires(properties: Properties) -> bool {
    properties.get(Property::MessageExpiry).is_some()
}

// Messages compare by their topics alone, so that a set of them can be searched by topic.
impl Keyed for RetainedMessage {
    type Key = [u8];

    fn key(&self) -> &[u8] {
        self.topic()
    }
}

impl Ord for RetainedMessage {
    fn cmp(&self, other: &Self) -> Ordering {
        self.topic().cmp(other.topic())
    }
}

impl PartialOrd for RetainedMessage {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RetainedMessage {
    fn eq(&self, other: &Self) -> bool {
        self.topic() == other.topic()
    }
}

impl Eq for RetainedMessage {}

impl Retained {
    pub fn count(&self) -> usize {
        self.by_topic.count()
    }

    /// The memory of the message that `topic` has, if it has one.
    pub fn memory_of(&self, topic: &str) -> Option<usize> {
        self.by_topic.get(topic.as_bytes()).map(|it| RetainedMessage::memory_for(&it.bytes))
    }

    pub fn iter(&self) -> impl Iterator<Item = &RetainedMessage> {
        self.by_topic.iter()
    }

    /// Its topic must have no message yet.
    pub fn insert(&mut self, message: RetainedMessage) {
        self.memory += RetainedMessage::memory_for(&message.bytes);
        self.newest = self.newest.max(message.record);
        self.by_expiry.extend(message.expires_at().map(|time| (time, message.clone())));
        self.by_topic.insert(message);
    }

    /// Returns the record of the message, if there was one.
    pub fn remove(&mut self, topic: &str) -> Option<RecordId> {
        let message = self.by_topic.remove(topic.as_bytes())?;
        self.memory -= RetainedMessage::memory_for(&message.bytes);
        let record = message.record;
        message.expires_at().map(|time| self.by_expiry.remove(&(time, message)));
        Some(record)
    }

    /// The message that expires first, and when.
    pub fn next_to_expire(&self) -> Option<&(u64, RetainedMessage)> {
        self.by_expiry.first()
    }

    pub fn cursor(&self, filter: &str) -> ReplayCursor {
        ReplayCursor {
            filter: filter.into(),
            last_topic: None,
            newest: self.newest,
            record: None,
            is_saved: false,
        }
    }

    /// Moves the cursor past one message, and returns that if the subscription is to get it. The
    /// outer `None` says that the cursor has reached the end.
    pub fn step(&self, cursor: &mut ReplayCursor) -> Option<Option<&RetainedMessage>> {
        let prefix = topic::literal_prefix(&cursor.filter).as_bytes();
        let from = cursor.last_topic.as_deref().map_or(Bound::Included(prefix), Bound::Excluded);
        let message = self.by_topic.first_from(from)?;
        let has_wildcard = prefix.len() < cursor.filter.len();
        if !message.topic().starts_with(prefix) || (!has_wildcard && message.topic() != prefix) {
            return None;
        }
        (cursor.last_topic, cursor.is_saved) = (Some(message.topic().into()), false);
        let is_wanted = message.record <= cursor.newest
            && topic::matches(&cursor.filter, message.publish().topic);
        Some(is_wanted.then_some(message))
    }
}
