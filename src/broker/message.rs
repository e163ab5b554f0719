//! A message as the store keeps it: an envelope, the properties as they came in, and the body.
//!
//! ```text
//! arrived u64 | time to live u64 | priority u8 | flags u8 | the sizes of the next four: u8 u8 u32 u32
//! exchange | routing key | BCC, as a table | properties | body
//! ```
//! Numbers are little-endian. A [`Draft`] writes these bytes as frames arrive, and a [`Message`]
//! is a view of them.

use super::definitions::access::{Access, Identity};
use super::limits::{COPY_KEYS, LONGEST_WAIT};
use crate::broker::Error;
use crate::broker_error;
use crate::message::{Properties, Table, TableBuf, Value};
use crate::protocols::amqp::codec::Content;

/// A request's `reply_to` that asks for the reply to come straight back to its channel.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// What the broker needs to know of a message without decoding its properties.
#[derive(Clone, Copy, Default)]
pub struct Envelope {
    /// By the wall clock.
    pub arrived: u64,
    /// In milliseconds, from the `expiration` property.
    pub time_to_live: Option<u64>,
    pub priority: u8,
    pub persistent: bool,
    /// Its `x-death` header is the broker's own, not a client's copy.
    pub has_died: bool,
    /// It has further routing keys, from `CC` or `BCC`.
    pub has_copies: bool,
}

/// The part of fixed size, and where its fields begin.
type Head = [u8; 28];
const ARRIVED: usize = 0;
const TIME_TO_LIVE: usize = 8;
const PRIORITY: usize = 16;
const FLAGS: usize = 17;
const EXCHANGE_SIZE: usize = 18;
const ROUTING_KEY_SIZE: usize = 19;
const HIDDEN_SIZE: usize = 20;
const PROPERTIES_SIZE: usize = 24;

#[inline(always)]
fn field<const N: usize>(head: &Head, at: usize) -> [u8; N] {
    *head[at..].first_chunk().expect("a field of the head")
}

#[inline(always)]
fn split(bytes: &[u8], at: usize) -> (&[u8], &[u8]) {
    bytes.split_at_checked(at).unwrap_or((bytes, &[]))
}

impl Envelope {
    #[inline(always)]
    fn read(head: &Head) -> Self {
        let time_to_live = u64::from_le_bytes(field(head, TIME_TO_LIVE));
        Self {
            arrived: u64::from_le_bytes(field(head, ARRIVED)),
            time_to_live: (time_to_live != u64::MAX).then_some(time_to_live),
            priority: head[PRIORITY],
            persistent: head[FLAGS] & 1 != 0,
            has_died: head[FLAGS] & 2 != 0,
            has_copies: head[FLAGS] & 4 != 0,
        }
    }

    #[inline(always)]
    fn write(self, head: &mut Head) {
        head[ARRIVED..][..8].copy_from_slice(&self.arrived.to_le_bytes());
        head[TIME_TO_LIVE..][..8]
            .copy_from_slice(&self.time_to_live.unwrap_or(u64::MAX).to_le_bytes());
        head[PRIORITY] = self.priority;
        head[FLAGS] = u8::from(self.persistent)
            | u8::from(self.has_died) << 1
            | u8::from(self.has_copies) << 2;
    }
}

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub envelope: Envelope,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    hidden: &'a [u8],
    properties: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// The bytes may have been on disk, so no size in them is trusted.
    #[inline(always)]
    pub fn view(bytes: &'a [u8]) -> Self {
        let (head, rest) = bytes.split_first_chunk().unwrap_or((&[0; _], &[]));
        let size = |at| u32::from_le_bytes(field(head, at)) as usize;
        let (exchange, rest) = split(rest, head[EXCHANGE_SIZE].into());
        let (routing_key, rest) = split(rest, head[ROUTING_KEY_SIZE].into());
        let (hidden, rest) = split(rest, size(HIDDEN_SIZE));
        let (properties, body) = split(rest, size(PROPERTIES_SIZE));
        Self { envelope: Envelope::read(head), exchange, routing_key, hidden, properties, body }
    }

    pub fn properties(&self) -> Properties<'a> {
        Properties::parse_again(self.properties)
    }

    pub fn headers(&self) -> Table<'a> {
        self.properties().headers.unwrap_or_default()
    }

    /// The `BCC` header, which no consumer is to see.
    pub fn hidden_headers(&self) -> Table<'a> {
        Table::parse(self.hidden).unwrap_or_default()
    }

    /// The further routing keys, from `CC` and then `BCC`.
    pub fn copy_keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let keys = self.headers().items("CC").chain(self.hidden_headers().items("BCC"));
        keys.filter_map(Value::as_bytes)
    }

    pub fn content(&self) -> Content<'a> {
        Content { properties: self.properties, body: self.body, shared: None }
    }

    /// The encoded properties, with one header set.
    pub fn properties_with_header(&self, key: &str, value: i64) -> Vec<u8> {
        let headers = self.headers().without(&[key]).with(key, value);
        Properties { headers: Some(headers.as_table()), ..self.properties() }.encode()
    }
}

/// Who publishes a message, as far as its properties are checked against that.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub access: &'a Access,
    pub who: &'a Identity,
    /// The name under which its channel takes direct replies.
    pub reply_queue: Option<&'a str>,
}

/// A message being written: first its address, then its properties, then its body.
#[derive(Default)]
pub struct Draft {
    pub bytes: Vec<u8>,
}

impl Draft {
    /// Starts afresh, keeping the memory. Both names are short strings.
    #[inline(always)]
    pub fn address(&mut self, exchange: &[u8], routing_key: &[u8]) {
        let (exchange_size, key_size) = (exchange.len() as u8, routing_key.len() as u8);
        self.bytes.clear();
        self.bytes.extend_from_slice(&Head::default());
        (self.bytes[EXCHANGE_SIZE], self.bytes[ROUTING_KEY_SIZE]) = (exchange_size, key_size);
        self.bytes.extend_from_slice(&exchange[..exchange_size.into()]);
        self.bytes.extend_from_slice(&routing_key[..key_size.into()]);
    }

    /// Like `address`, but returns true if the draft had this very address already.
    #[inline(always)]
    pub fn readdress(&mut self, exchange: &[u8], routing_key: &[u8]) -> bool {
        let is_same = self.bytes.split_first_chunk().is_some_and(|(head, rest): (&Head, _)| {
            let sizes = (head[EXCHANGE_SIZE].into(), head[ROUTING_KEY_SIZE].into());
            sizes == (exchange.len(), routing_key.len())
                && rest[exchange.len()..].starts_with(routing_key)
                && (exchange.is_empty() || rest.starts_with(exchange))
        });
        match is_same {
            true => self.bytes.truncate(size_of::<Head>() + exchange.len() + routing_key.len()),
            false => self.address(exchange, routing_key),
        }
        is_same
    }

    /// Adds properties that the broker has made or has already checked.
    #[inline(always)]
    pub fn describe(&mut self, envelope: Envelope, hidden_headers: Table, properties: &[u8]) {
        let head: &mut Head = self.bytes.first_chunk_mut().expect("an addressed draft");
        envelope.write(head);
        let size = |part: &[u8]| (part.len() as u32).to_le_bytes();
        head[HIDDEN_SIZE..][..4].copy_from_slice(&size(hidden_headers.as_bytes()));
        head[PROPERTIES_SIZE..][..4].copy_from_slice(&size(properties));
        self.bytes.extend_from_slice(hidden_headers.as_bytes());
        self.bytes.extend_from_slice(properties);
    }

    pub fn set_envelope(&mut self, envelope: Envelope) {
        envelope.write(self.bytes.first_chunk_mut().expect("an addressed draft"));
    }

    /// Checks and adds the properties that a client sent. Mostly they stay as they are.
    #[inline(always)]
    pub fn accept<'a>(
        &mut self,
        encoded: &[u8],
        sender: impl Fn() -> Sender<'a>,
        wall: u64,
    ) -> Result<(), Error> {
        let properties = Properties::parse(encoded)?;
        if let Some(claimed) = properties.user_id {
            sender().access.check_user_id(sender().who, claimed)?;
        }
        let headers = properties.headers.map_or(Ok(Findings::default()), inspect)?;
        let envelope = Envelope {
            arrived: wall,
            time_to_live: properties.expiration.map(parse_expiration).transpose()?,
            priority: properties.priority.unwrap_or(0),
            persistent: properties.is_persistent(),
            has_died: false,
            has_copies: headers.has_copies,
        };
        let replies_directly = properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes());
        if replies_directly || headers.has_copies || headers.may_have_long {
            return self.amend(envelope, encoded, sender());
        }
        self.describe(envelope, Table::default(), encoded);
        Ok(())
    }

    /// Adds properties that must change: `BCC` is hidden, a direct `reply_to` is resolved, and by
    /// being written again an integer of type `L` becomes `l`, which more clients can read.
    #[inline(never)]
    fn amend(&mut self, envelope: Envelope, encoded: &[u8], sender: Sender) -> Result<(), Error> {
        let mut properties = Properties::parse_again(encoded);
        if properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
            let missing = || broker_error!(Invalid, "fast reply consumer does not exist");
            properties.reply_to = Some(sender.reply_queue.ok_or_else(missing)?.as_bytes());
        }
        let headers = properties.headers.unwrap_or_default();
        let shown = headers.without(&["BCC"]);
        let hidden: TableBuf = headers.iter().filter(|(key, _)| *key == b"BCC").collect();
        properties.headers = properties.headers.map(|_| shown.as_table());
        self.describe(envelope, hidden.as_table(), &properties.encode());
        Ok(())
    }

    #[inline]
    pub fn add_body(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline(always)]
    pub fn message(&self) -> Message<'_> {
        Message::view(&self.bytes)
    }
}

fn parse_expiration(expiration: &[u8]) -> Result<u64, Error> {
    let text = String::from_utf8_lossy(expiration);
    text.parse().ok().filter(|&time| time <= LONGEST_WAIT).ok_or_else(|| {
        broker_error!(
            Invalid,
            "invalid expiration '{text}': expected milliseconds, from 0 to {LONGEST_WAIT}"
        )
    })
}

/// What the broker must know of a message's headers.
#[derive(Default)]
struct Findings {
    has_copies: bool,
    may_have_long: bool,
}

#[inline(never)]
fn inspect(headers: Table) -> Result<Findings, Error> {
    // Looking for a letter is far quicker than walking the table, and mostly settles it.
    let has_letter = |letter| headers.as_bytes().contains(&letter);
    let has_copies = has_letter(b'C') && check_copy_keys(headers)?;
    Ok(Findings { has_copies, may_have_long: has_letter(b'L') })
}

/// Returns whether there is a `CC` or `BCC` header.
fn check_copy_keys(headers: Table) -> Result<bool, Error> {
    let mut keys = None;
    for (name, value) in headers.iter().filter(|(name, _)| matches!(*name, b"CC" | b"BCC")) {
        let Some(array) = value.as_array() else {
            let (name, found) = (name.escape_ascii(), value.type_name());
            return Err(broker_error!(
                Invalid,
                "invalid message: the {name} header must be an array, not {found}"
            ));
        };
        *keys.get_or_insert(0) += array.iter().count();
    }
    if keys > Some(COPY_KEYS) {
        return Err(broker_error!(
            Invalid,
            "invalid message: CC and BCC hold more than {COPY_KEYS} routing keys"
        ));
    }
    Ok(keys.is_some())
}
