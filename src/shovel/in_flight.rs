//! The messages that a shovel has taken from its source and may not ack yet.
//!
//! Each is in just one state: waiting, unconfirmed, refused or set aside. It is acked only once the
//! destination has confirmed it. A refused message is tried again from its copy here, not by a
//! requeue, since a source may count requeues and drop a message that has had too many.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::backoff::Backoff;
use crate::protocols::amqp::client::Unconfirmed;
use crate::protocols::amqp::codec::method::BasicAck;
use crate::time::Moment;

/// With this many bytes or messages held, no more are taken.
const MAX_BYTES: usize = 4 << 20;
const MAX_MESSAGES: usize = u16::MAX as usize;
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// A copy of a message, ready to be published.
pub struct HeldMessage {
    /// Its delivery tag at the source.
    source_tag: u64,
    bytes: Vec<u8>,
    /// Where each part but the last ends.
    ends: [usize; 3],
    /// The body, if the message had to be admitted. The output buffer shares it, to save a copy.
    pub large_body: Option<Arc<Vec<u8>>>,
    was_refused: bool,
    /// How often the destination has closed the connection while this alone was unconfirmed.
    closures: u8,
}

impl HeldMessage {
    pub fn new(source_tag: u64, mut parts: [&[u8]; 4], is_large: bool) -> Self {
        let large_body = is_large.then(|| Arc::new(std::mem::take(&mut parts[3]).to_vec()));
        let ends = [1, 2, 3].map(|count| parts[..count].iter().map(|part| part.len()).sum());
        Self {
            source_tag,
            bytes: parts.concat(),
            ends,
            large_body,
            was_refused: false,
            closures: 0,
        }
    }

    fn size(&self) -> usize {
        self.bytes.len() + self.large_body.as_ref().map_or(0, |body| body.len())
    }

    /// The exchange, the routing key, the properties and the body.
    pub fn parts(&self) -> [&[u8]; 4] {
        let (bytes, [first, second, third]) = (&self.bytes, self.ends);
        let body = self.large_body.as_deref().map_or(&bytes[third..], Vec::as_slice);
        [&bytes[..first], &bytes[first..second], &bytes[second..third], body]
    }
}

/// A message that cannot be forwarded however often it is tried. It stays unacked at the
/// source, and the shovel keeps no copy.
struct SetAside {
    source_tag: u64,
    /// The size of its properties, if that was the obstacle.
    properties_size: Option<usize>,
}

pub struct InFlight {
    waiting: VecDeque<HeldMessage>,
    unconfirmed: Unconfirmed<HeldMessage>,
    refused: Vec<HeldMessage>,
    set_aside: Vec<SetAside>,
    /// The source's tags of all four, and the bytes of the first three.
    held: BTreeSet<u64>,
    bytes: usize,
    /// How many of the copies have a large body.
    large_count: usize,
    /// The bytes that the memory limit allows it at present. It can always hold one message.
    pub allowed_bytes: usize,
    /// The source's tags of those that are confirmed and not yet acked.
    confirmed: Vec<u64>,
    /// How many may be unconfirmed. It starts at one and grows with each confirm. So a message that
    /// makes the destination close the channel is soon sent alone, and is known to be the cause.
    window: usize,
    /// A return does not say which publish it answers, so it counts against all so far that look
    /// the same. This has the destination's tag of the last such publish, by fingerprint.
    returned: BTreeMap<u32, u64>,
    backoff: Backoff,
    pub retry_at: Option<Moment>,
    /// Why the destination last refused a message, until one such is accepted.
    refusal: Option<&'static str>,
    /// Why the last message was set aside.
    obstacle: String,
    pub forwarded: u64,
}

impl Default for InFlight {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            unconfirmed: Unconfirmed::default(),
            refused: Vec::new(),
            set_aside: Vec::new(),
            held: BTreeSet::new(),
            bytes: 0,
            large_count: 0,
            allowed_bytes: 0,
            confirmed: Vec::new(),
            window: 1,
            returned: BTreeMap::new(),
            backoff: Backoff::new(FIRST_RETRY),
            retry_at: None,
            refusal: None,
            obstacle: String::new(),
            forwarded: 0,
        }
    }
}

/// The source's side.
impl InFlight {
    pub fn held(&self) -> u64 {
        self.held.len() as u64
    }

    pub fn set_aside_count(&self) -> usize {
        self.set_aside.len()
    }

    pub fn has_room(&self) -> bool {
        (self.bytes == 0 || self.bytes < MAX_BYTES && self.memory() < self.allowed_bytes)
            && self.held.len() < MAX_MESSAGES
    }

    /// The bytes of the copies, and of the records of all that is held.
    pub fn memory(&self) -> usize {
        self.bytes + self.held.len() * 2 * size_of::<HeldMessage>()
    }

    pub fn has_large_message(&self) -> bool {
        self.large_count > 0
    }

    /// Leaves a message unacked at the source. `name` is for the log.
    pub fn set_aside(
        &mut self,
        name: &str,
        source_tag: u64,
        obstacle: String,
        properties_size: Option<usize>,
    ) {
        if self.set_aside.is_empty() {
            log::warn!("{name}: a message is set aside and left at the source: {obstacle}");
        }
        self.held.insert(source_tag);
        self.set_aside.push(SetAside { source_tag, properties_size });
        self.obstacle = obstacle;
    }

    pub fn add(&mut self, message: HeldMessage) {
        self.held.insert(message.source_tag);
        self.bytes += message.size();
        self.large_count += usize::from(message.large_body.is_some());
        self.waiting.push_back(message);
    }

    /// The source's tag of the oldest message held, or more than any tag.
    pub fn oldest_held(&self) -> u64 {
        self.held.first().copied().unwrap_or(u64::MAX)
    }

    /// One ack covers all that come before the oldest message held. The others get one each.
    pub fn take_acks(&mut self) -> impl Iterator<Item = BasicAck> {
        let oldest = self.oldest_held();
        let together = self.confirmed.iter().copied().filter(|&tag| tag < oldest).max();
        let singly = self.confirmed.drain(..).filter(move |&tag| tag > oldest);
        (together.map(|tag| (tag, true)).into_iter().chain(singly.map(|tag| (tag, false))))
            .map(|(delivery_tag, multiple)| BasicAck { delivery_tag, multiple })
    }

    /// Forgets the messages that were set aside for properties that now `fit`, and returns their
    /// tags. The caller must requeue them before it sends another ack, which might cover them.
    pub fn take_fitting(&mut self, fit: impl Fn(usize) -> bool) -> Vec<u64> {
        let fitting = self.set_aside.extract_if(.., |it| it.properties_size.is_some_and(&fit));
        fitting.map(|it| it.source_tag).inspect(|tag| _ = self.held.remove(tag)).collect()
    }

    /// The source has gone, and will deliver all of these again.
    pub fn handle_source_lost(&mut self) {
        let mut unconfirmed = std::mem::take(&mut self.unconfirmed);
        unconfirmed.confirm(u64::MAX, true).for_each(drop); // The destination's tags run on.
        *self = Self { unconfirmed, forwarded: self.forwarded, ..Self::default() };
    }
}

/// The destination's side.
impl InFlight {
    /// The message to publish next, if the window has room for it.
    pub fn next_to_publish(&self) -> Option<&HeldMessage> {
        self.waiting.front().filter(|_| self.unconfirmed.len() < self.window)
    }

    pub fn note_published(&mut self) {
        self.waiting.pop_front().into_iter().for_each(|message| self.unconfirmed.push(message));
    }

    /// Sets the next message aside instead of publishing it.
    pub fn set_next_aside(&mut self, name: &str, obstacle: String, properties_size: Option<usize>) {
        if let Some(message) = self.waiting.pop_front() {
            self.bytes -= message.size();
            self.large_count -= usize::from(message.large_body.is_some());
            self.set_aside(name, message.source_tag, obstacle, properties_size);
        }
    }

    /// Blames the next message for a closed connection. Returns how often it has been blamed.
    pub fn blame_next(&mut self) -> u8 {
        self.waiting.front_mut().map_or(0, |message| {
            message.closures += 1;
            message.closures
        })
    }

    pub fn unconfirmed_count(&self) -> usize {
        self.unconfirmed.len()
    }

    /// Why some messages are not getting through, for the shovel's status.
    pub fn problem(&self) -> Option<String> {
        let count = self.set_aside.len();
        let set_aside = || format!("{count} set aside and left at the source: {}", self.obstacle);
        self.refusal.map(String::from).or_else(|| (count > 0).then(set_aside))
    }

    pub fn handle_return(&mut self, routing_key: &[u8], body: &[u8]) -> Result<(), String> {
        self.returned.insert(fingerprint(routing_key, body), self.unconfirmed.last_tag());
        match self.returned.len() > 2 * MAX_MESSAGES {
            true => Err("it returns messages that were never published".into()),
            false => Ok(()),
        }
    }

    pub fn handle_confirm(&mut self, tag: u64, multiple: bool, accepted: bool, now: Moment) {
        for (tag, message) in self.unconfirmed.confirm(tag, multiple) {
            if !accepted || was_returned(&self.returned, tag, &message) {
                self.refusal = Some(match accepted {
                    true => "it cannot route a message, which is kept and tried again",
                    false => "it refuses a message, which is kept and tried again",
                });
                self.retry_at.get_or_insert_with(|| now + self.backoff.pause());
                self.refused.push(HeldMessage { was_refused: true, ..message });
                continue;
            }
            if message.was_refused {
                self.backoff.reset();
                self.refusal.take_if(|_| self.refused.is_empty());
            }
            self.held.remove(&message.source_tag);
            self.bytes -= message.size();
            self.large_count -= usize::from(message.large_body.is_some());
            self.confirmed.push(message.source_tag);
            self.window = self.window.saturating_add(1);
            self.forwarded += 1;
        }
    }

    /// Queues the refused messages again, once their pause is over.
    pub fn handle_timeout(&mut self, now: Moment) {
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            let oldest = self.unconfirmed.oldest().map_or(u64::MAX, |(tag, _)| *tag);
            self.returned.retain(|_, last| *last >= oldest);
            self.refused.drain(..).rev().for_each(|message| self.waiting.push_front(message));
        }
    }

    /// The destination has gone. What it had not confirmed is the first to go to the next one.
    pub fn handle_destination_lost(&mut self) {
        let unconfirmed = self.unconfirmed.reset().into_iter();
        unconfirmed.rev().for_each(|(_, message)| self.waiting.push_front(message));
        self.window = 1;
        self.returned.clear();
    }
}

fn was_returned(returned: &BTreeMap<u32, u64>, tag: u64, message: &HeldMessage) -> bool {
    let [_, routing_key, _, body] = message.parts();
    !returned.is_empty()
        && returned.get(&fingerprint(routing_key, body)).is_some_and(|&it| tag <= it)
}

/// A checksum of the parts that a broker never alters in a message that it returns.
fn fingerprint(routing_key: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(routing_key);
    hasher.update(body);
    hasher.finalize()
}
