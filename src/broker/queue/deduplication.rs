//! The settings for deduplication, and the key by which a message is known again.

use sha2::{Digest, Sha256};

use crate::broker::name::Name;
use crate::message::{Message, TableBuf, Value};

/// How many keys an exchange or a stream remembers if neither their number nor their time is set.
const DEFAULT_SIZE: u64 = 100_000;

#[derive(Clone, Debug)]
pub struct Deduplication {
    /// The header that holds a message's key.
    pub header: Name,
    /// How many keys are remembered, apart from those of the messages that a queue holds.
    pub size: Option<u64>,
    /// For how many milliseconds they are remembered.
    pub ttl: Option<u64>,
}

impl Deduplication {
    /// `value` gives the checked setting of that name.
    pub fn new<'a>(value: impl Fn(&'static str) -> Option<Value<'a>>) -> Box<Self> {
        let count = |name| value(name)?.as_integer().map(i64::unsigned_abs);
        let header = value("x-deduplication-header").and_then(Value::as_str);
        let ttl = count("x-cache-ttl");
        Box::new(Self {
            header: header.unwrap_or("x-deduplication-header").into(),
            size: count("x-cache-size").or(ttl.is_none().then_some(DEFAULT_SIZE)),
            ttl,
        })
    }

    /// The same, if the settings switch deduplication on.
    pub fn if_enabled<'a>(value: impl Fn(&'static str) -> Option<Value<'a>>) -> Option<Box<Self>> {
        value("x-message-deduplication")?.as_bool()?.then(|| Self::new(value))
    }

    /// `None` if the message has no key. `is_persistent` says whether it survives a restart.
    pub fn key_of(&self, message: &Message, is_persistent: bool) -> Option<MessageKey> {
        let digest = match message.headers().get(self.header.as_bytes())? {
            Value::Void => return None,
            Value::Text(bytes) | Value::Bytes(bytes) => Sha256::digest(bytes),
            // These have no text that tells them apart, so their encoding is the key.
            Value::Table(table) => Sha256::digest(table.canonical().into_bytes()),
            array @ Value::Array(_) => {
                Sha256::digest(TableBuf::default().with("", array).into_bytes())
            }
            scalar => Sha256::digest(scalar.to_string()),
        };
        Some(MessageKey(*digest.first_chunk()?).with_persistence(is_persistent))
    }
}

/// 127 bits of the SHA-256 of a key, so that all take the same room and none can be made to
/// collide. The last bit says whether the message is persistent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MessageKey(pub(super) [u8; 16]);

impl MessageKey {
    pub fn is_persistent(self) -> bool {
        self.0[15] & 1 == 1
    }

    fn with_persistence(mut self, is_persistent: bool) -> Self {
        self.0[15] = self.0[15] & !1 | u8::from(is_persistent);
        self
    }

    /// The first and last key that make this one a duplicate. A transient message cannot stand in
    /// for a persistent one, whose confirm promises that it is on disk.
    pub(super) fn equivalents(self) -> (Self, Self) {
        (self, self.with_persistence(true))
    }
}

/// As one number, since comparing bytes would call `memcmp` at every step through a tree.
impl Ord for MessageKey {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        u128::from_be_bytes(self.0).cmp(&u128::from_be_bytes(other.0))
    }
}

impl PartialOrd for MessageKey {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}
