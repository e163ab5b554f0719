//! A message as the store keeps it: an envelope, the properties as they came in, and the body.
//!
//! ```text
//! arrived u64 | time to live u64 | priority u8 | flags u8 | the sizes of the next four: u8 u8 u32 u32
//! exchange | routing key | hidden headers | properties | body
//! ```
//! Numbers are little-endian. A [`Draft`] writes these bytes, and a [`Message`] is a view of them.

use super::field::Writer;
use super::properties::Properties;
use super::table::{Table, TableBuf, Value};

/// The largest encoded properties that every client with default settings can receive.
pub const LARGEST_PROPERTIES: usize = (128 << 10) - 20;

/// What the broker needs to know of a message without decoding its properties.
#[derive(Clone, Copy, Default)]
pub struct Envelope {
    /// When it entered its queue, in milliseconds of broker time.
    pub arrived: u64,
    /// In milliseconds, from the `expiration` property.
    pub time_to_live: Option<u64>,
    pub priority: u8,
    pub persistent: bool,
    /// The broker has dead-lettered it, so its `x-death` header can be trusted.
    pub is_dead_letter: bool,
    /// It has further routing keys, from `CC` or `BCC`.
    pub has_cc_keys: bool,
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

#[inline]
fn field<const N: usize>(head: &Head, at: usize) -> [u8; N] {
    *head[at..].first_chunk().expect("a field of the head")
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
            is_dead_letter: head[FLAGS] & 2 != 0,
            has_cc_keys: head[FLAGS] & 4 != 0,
        }
    }

    #[inline(always)]
    fn write(self, head: &mut Head) {
        head[ARRIVED..][..8].copy_from_slice(&self.arrived.to_le_bytes());
        head[TIME_TO_LIVE..][..8]
            .copy_from_slice(&self.time_to_live.unwrap_or(u64::MAX).to_le_bytes());
        head[PRIORITY] = self.priority;
        head[FLAGS] = u8::from(self.persistent)
            | u8::from(self.is_dead_letter) << 1
            | u8::from(self.has_cc_keys) << 2;
    }
}

#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    pub envelope: Envelope,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// An encoded table that no consumer sees: `BCC`, and what only one protocol understands.
    pub hidden: &'a [u8],
    pub encoded_properties: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// The bytes may have been on disk, so no size in them is trusted. If they do not add up, the
    /// message is an empty one.
    #[inline(always)]
    pub fn view(bytes: &'a [u8]) -> Self {
        Self::parse(bytes).unwrap_or_default()
    }

    #[inline(always)]
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (head, rest) = bytes.split_first_chunk()?;
        let size = |at| u32::from_le_bytes(field(head, at)) as usize;
        let (exchange, rest) = rest.split_at_checked(head[EXCHANGE_SIZE].into())?;
        let (routing_key, rest) = rest.split_at_checked(head[ROUTING_KEY_SIZE].into())?;
        let (hidden, rest) = rest.split_at_checked(size(HIDDEN_SIZE))?;
        let (encoded_properties, body) = rest.split_at_checked(size(PROPERTIES_SIZE))?;
        let envelope = Envelope::read(head);
        Some(Self { envelope, exchange, routing_key, hidden, encoded_properties, body })
    }

    pub fn properties(&self) -> Properties<'a> {
        Properties::parse_again(self.encoded_properties)
    }

    pub fn headers(&self) -> Table<'a> {
        self.properties().headers.unwrap_or_default()
    }

    pub fn hidden_headers(&self) -> Table<'a> {
        Table::parse(self.hidden).unwrap_or_default()
    }

    /// The further routing keys, from `CC` and then `BCC`.
    pub fn cc_keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let keys = self.headers().items("CC").chain(self.hidden_headers().items("BCC"));
        keys.filter_map(Value::as_bytes)
    }

    /// A header that the broker may have set with [`with_headers`](Self::with_headers).
    pub fn broker_header(&self, key: &str) -> Option<Value<'a>> {
        self.hidden_headers().get(key).or_else(|| self.headers().get(key))
    }

    /// What `protocol` kept for itself with [`Draft::set_native_properties`], if the message came
    /// in by that protocol.
    #[inline(always)]
    pub fn native_properties(&self, protocol: &str) -> Option<&'a [u8]> {
        Table::find_bytes(self.hidden, protocol)
    }

    /// The encoded properties, with these headers set.
    pub fn properties_with_counts(
        &self,
        counts: impl Iterator<Item = (&'static str, u32)>,
    ) -> Vec<u8> {
        let headers = counts.fold(self.headers().to_buf(), |headers, (name, count)| {
            headers.as_table().without(&[name]).with(name, i64::from(count))
        });
        Properties { headers: Some(headers.as_table()), ..self.properties() }.encode()
    }

    /// A copy in which `added` replaces the headers of the same names.
    ///
    /// If the properties would then be too large for clients to receive, the new headers are hidden
    /// instead. The broker still finds them there, and the message can still be delivered.
    pub fn with_headers(&self, added: Table) -> Draft {
        let others = |table: Table<'a>| table.iter().filter(|(key, _)| added.get(key).is_none());
        let headers: TableBuf = others(self.headers()).chain(added.iter()).collect();
        let mut hidden: TableBuf = others(self.hidden_headers()).collect();
        let grown = Properties { headers: Some(headers.as_table()), ..self.properties() }.encode();
        let mut encoded_properties = &grown[..];
        if grown.len() > LARGEST_PROPERTIES {
            added.iter().for_each(|(key, value)| hidden.push(key, value));
            encoded_properties = self.encoded_properties;
        }
        Draft::from(Message { hidden: hidden.as_table().as_bytes(), encoded_properties, ..*self })
    }
}

/// A message being written: first its address, then its properties, then its body.
#[derive(Default)]
pub struct Draft {
    pub bytes: Vec<u8>,
}

impl From<Message<'_>> for Draft {
    fn from(message: Message) -> Self {
        let Message { exchange, routing_key, hidden, encoded_properties, body, .. } = message;
        let parts = [exchange, routing_key, hidden, encoded_properties, body];
        let size = size_of::<Head>() + parts.iter().map(|part| part.len()).sum::<usize>();
        let mut draft = Self { bytes: Vec::with_capacity(size) };
        draft.begin(exchange, routing_key);
        draft.set_envelope(message.envelope);
        draft.add_part(HIDDEN_SIZE, hidden);
        draft.set_properties(encoded_properties);
        draft.add_body(body);
        draft
    }
}

impl Draft {
    /// Starts a new message in the same memory. Each name is cut at 255 bytes.
    #[inline(always)]
    pub fn begin(&mut self, exchange: &[u8], routing_key: &[u8]) {
        let (exchange_size, key_size) = (exchange.len().min(255), routing_key.len().min(255));
        self.bytes.clear();
        self.bytes.extend_from_slice(&Head::default());
        let head = self.head();
        (head[EXCHANGE_SIZE], head[ROUTING_KEY_SIZE]) = (exchange_size as u8, key_size as u8);
        self.bytes.extend_from_slice(&exchange[..exchange_size]);
        self.bytes.extend_from_slice(&routing_key[..key_size]);
    }

    /// For a draft that is kept to be used again: frees its memory if a large message has grown it.
    #[inline]
    pub fn release_if_large(&mut self) {
        if self.bytes.capacity() > 256 << 10 {
            *self = Self::default();
        }
    }

    /// Keeps what `write` writes with the message for `protocol` alone: what the common properties cannot
    /// express. If it is used, it comes between `begin` and `set_properties`.
    #[inline]
    pub fn set_native_properties(&mut self, protocol: &str, write: impl FnOnce(&mut Writer)) {
        let start = self.bytes.len();
        Writer::new(&mut self.bytes).write(protocol).write(b'x').sized(write);
        self.set_size(HIDDEN_SIZE, self.bytes.len() - start);
    }

    #[inline(always)]
    pub fn set_properties(&mut self, encoded: &[u8]) {
        self.add_part(PROPERTIES_SIZE, encoded);
    }

    #[inline(always)]
    pub fn add_body(&mut self, bytes: &[u8]) {
        if bytes.len() > self.bytes.capacity() - self.bytes.len() {
            // A `Vec` would double, and a large message could then take twice its size.
            self.bytes.reserve_exact(bytes.len().max(self.bytes.len() / 8));
        }
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub fn set_envelope(&mut self, envelope: Envelope) {
        envelope.write(self.head());
    }

    #[inline]
    pub fn set_arrived(&mut self, time: u64) {
        self.head()[ARRIVED..][..8].copy_from_slice(&time.to_le_bytes());
    }

    #[inline(always)]
    pub fn message(&self) -> Message<'_> {
        Message::view(&self.bytes)
    }

    #[inline(always)]
    fn add_part(&mut self, size_field: usize, bytes: &[u8]) {
        self.set_size(size_field, bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    fn set_size(&mut self, size_field: usize, size: usize) {
        self.head()[size_field..][..4].copy_from_slice(&(size as u32).to_le_bytes());
    }

    #[inline]
    fn head(&mut self) -> &mut Head {
        self.bytes.first_chunk_mut().expect("`begin` has been called")
    }
}
