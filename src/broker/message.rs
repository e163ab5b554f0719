//! A message as the store keeps it: an envelope, the properties as they came in, and the body.
//!
//! ```text
//! arrived u64 | time to live u64 | priority u8 | flags u8 | exchange | routing key |
//! BCC, as a table | properties, as a long string | body
//! ```
//! A [`Draft`] writes these bytes as frames arrive; a [`Message`] is a view of them.

use super::access::{Access, Identity};
use super::limits::{COPY_KEYS, LONGEST_WAIT};
use crate::amqp::{
    Content, Exception, LongString, Malformed, Properties, Reader, Table, TableBuf, Value, Writer,
};
use crate::exception;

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

impl Envelope {
    const SIZE: usize = 18;

    #[inline]
    fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..8].copy_from_slice(&self.arrived.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.time_to_live.unwrap_or(u64::MAX).to_be_bytes());
        bytes[16] = self.priority;
        bytes[17] = u8::from(self.persistent)
            | u8::from(self.has_died) << 1
            | u8::from(self.has_copies) << 2;
        bytes
    }

    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self {
            arrived: reader.read()?,
            time_to_live: Some(reader.read()?).filter(|&time| time != u64::MAX),
            priority: reader.read()?,
            persistent: reader.read()?,
            has_died: reader.read()?,
            has_copies: reader.read()?,
        })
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
    #[inline]
    pub fn view(bytes: &'a [u8]) -> Self {
        let read = |mut reader: Reader<'a>| -> Result<Self, Malformed> {
            Ok(Self {
                envelope: Envelope::read(&mut reader)?,
                exchange: reader.read()?,
                routing_key: reader.read()?,
                hidden: reader.read::<LongString>()?.0,
                properties: reader.read::<LongString>()?.0,
                body: reader.rest(),
            })
        };
        read(Reader::new(bytes)).expect("bytes written by a draft")
    }

    pub fn properties(&self) -> Properties<'a> {
        Properties::parse(self.properties).unwrap_or_default() // Checked on the way in.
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
    /// Starts afresh, keeping the memory.
    #[inline]
    pub fn address(&mut self, exchange: &[u8], routing_key: &[u8]) {
        self.bytes.clear();
        self.bytes.extend_from_slice(&[0; Envelope::SIZE]);
        Writer::new(&mut self.bytes).write(exchange).write(routing_key);
    }

    /// Adds properties that the broker has made or has already checked.
    #[inline]
    pub fn describe(&mut self, envelope: Envelope, hidden_headers: Table, properties: &[u8]) {
        self.bytes[..Envelope::SIZE].copy_from_slice(&envelope.to_bytes());
        Writer::new(&mut self.bytes).write(hidden_headers).write(LongString(properties));
    }

    /// Checks and adds the properties that a client sent. They stay as they are unless they must
    /// change: `BCC` is hidden, a direct `reply_to` is resolved, and type `L` becomes `l`.
    #[inline]
    pub fn accept(&mut self, encoded: &[u8], sender: Sender, wall: u64) -> Result<(), Exception> {
        let mut properties = Properties::parse(encoded)?;
        if let Some(claimed) = properties.user_id {
            sender.access.check_user_id(sender.who, claimed)?;
        }
        let headers = properties.headers.unwrap_or_default();
        let envelope = Envelope {
            arrived: wall,
            time_to_live: properties.expiration.map(parse_expiration).transpose()?,
            priority: properties.priority.unwrap_or(0),
            persistent: properties.is_persistent(),
            has_died: false,
            has_copies: !headers.is_empty() && check_copy_keys(headers)?,
        };
        let replies_directly = properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes());
        if !(replies_directly || envelope.has_copies || headers.as_bytes().contains(&b'L')) {
            self.describe(envelope, Table::default(), encoded);
            return Ok(());
        }
        if replies_directly {
            let missing = || exception!(PreconditionFailed, "fast reply consumer does not exist");
            properties.reply_to = Some(sender.reply_queue.ok_or_else(missing)?.as_bytes());
        }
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

    #[inline]
    pub fn message(&self) -> Message<'_> {
        Message::view(&self.bytes)
    }
}

fn parse_expiration(expiration: &[u8]) -> Result<u64, Exception> {
    let text = String::from_utf8_lossy(expiration);
    text.parse().ok().filter(|&time| time <= LONGEST_WAIT).ok_or_else(|| {
        exception!(
            PreconditionFailed,
            "invalid expiration '{text}': expected milliseconds, from 0 to {LONGEST_WAIT}"
        )
    })
}

/// Returns whether there is a `CC` or `BCC` header.
fn check_copy_keys(headers: Table) -> Result<bool, Exception> {
    let mut keys = None;
    for (name, value) in headers.iter().filter(|(name, _)| matches!(*name, b"CC" | b"BCC")) {
        let Some(array) = value.as_array() else {
            let (name, found) = (name.escape_ascii(), value.type_name());
            return Err(exception!(
                PreconditionFailed,
                "invalid message: the {name} header must be an array, not {found}"
            ));
        };
        *keys.get_or_insert(0) += array.iter().count();
    }
    if keys > Some(COPY_KEYS) {
        return Err(exception!(
            PreconditionFailed,
            "invalid message: CC and BCC hold more than {COPY_KEYS} routing keys"
        ));
    }
    Ok(keys.is_some())
}
