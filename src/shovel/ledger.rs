//! The messages that a shovel has taken from its source and may not ack yet.
//!
//! Each is in just one place: waiting, unconfirmed or refused. It leaves only by being confirmed.
//! A message is tried again from its copy here, not by a requeue, since a source may count requeues
//! and drop a message that has had too many.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use super::backoff::Backoff;
use crate::protocols::amqp::codec::method::BasicAck;
use crate::time::Moment;

/// With this many bytes held, no more messages are taken.
const ROOM: usize = 4 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// A copy of a message, ready to be published.
pub struct Parcel {
    /// Its delivery tag at the source.
    tag: u64,
    bytes: Vec<u8>,
    /// Where each part but the last ends.
    ends: [usize; 3],
    was_refused: bool,
}

impl Parcel {
    pub fn new(tag: u64, parts: [&[u8]; 4]) -> Self {
        let ends = [1, 2, 3].map(|count| parts[..count].iter().map(|part| part.len()).sum());
        Self { tag, bytes: parts.concat(), ends, was_refused: false }
    }

    /// The exchange, the routing key, the properties and the body.
    pub fn parts(&self) -> [&[u8]; 4] {
        let (bytes, [first, second, third]) = (&self.bytes, self.ends);
        [&bytes[..first], &bytes[first..second], &bytes[second..third], &bytes[third..]]
    }
}

pub struct Ledger {
    waiting: VecDeque<Parcel>,
    /// By the number under which the destination will confirm them.
    unconfirmed: BTreeMap<u64, Parcel>,
    refused: Vec<Parcel>,
    /// The tags of all three, and their bytes.
    held: BTreeSet<u64>,
    bytes: usize,
    /// The tags that are confirmed and not yet acked.
    confirmed: Vec<u64>,
    last_number: u64,
    /// How many may be unconfirmed. It starts at one and grows with each confirm. So if a message
    /// makes the destination close the channel, those before it are not repeated for ever.
    window: usize,
    /// A return does not say which publish it answers, so it counts against all so far that look
    /// the same. This has the number of the last such publish, by fingerprint.
    returned: BTreeMap<u32, u64>,
    backoff: Backoff,
    pub retry_at: Option<Moment>,
    /// Why the destination last turned a message away, until one such is accepted.
    pub refusal: Option<&'static str>,
    pub forwarded: u64,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            unconfirmed: BTreeMap::new(),
            refused: Vec::new(),
            held: BTreeSet::new(),
            bytes: 0,
            confirmed: Vec::new(),
            last_number: 0,
            window: 1,
            returned: BTreeMap::new(),
            backoff: Backoff::new(FIRST_RETRY),
            retry_at: None,
            refusal: None,
            forwarded: 0,
        }
    }
}

/// The source's side.
impl Ledger {
    pub fn held(&self) -> u64 {
        self.held.len() as u64
    }

    pub fn has_room(&self) -> bool {
        self.bytes < ROOM && self.held.len() < u16::MAX.into()
    }

    pub fn take(&mut self, parcel: Parcel) {
        self.held.insert(parcel.tag);
        self.bytes += parcel.bytes.len();
        self.waiting.push_back(parcel);
    }

    /// One ack covers all that come before the oldest message held. The others get one each.
    pub fn take_acks(&mut self) -> impl Iterator<Item = BasicAck> {
        let oldest = self.held.first().copied().unwrap_or(u64::MAX);
        let together = self.confirmed.iter().copied().filter(|&tag| tag < oldest).max();
        let singly = self.confirmed.drain(..).filter(move |&tag| tag > oldest);
        (together.map(|tag| (tag, true)).into_iter().chain(singly.map(|tag| (tag, false))))
            .map(|(delivery_tag, multiple)| BasicAck { delivery_tag, multiple })
    }

    /// The source has gone, and will deliver all of these again.
    pub fn handle_source_lost(&mut self) {
        let Self { last_number, forwarded, .. } = *self;
        *self = Self { last_number, forwarded, ..Self::default() };
    }
}

/// The destination's side.
impl Ledger {
    pub fn has_next(&self) -> bool {
        !self.waiting.is_empty() && self.unconfirmed.len() < self.window
    }

    pub fn is_awaiting_confirms(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// The caller must publish it, since it has been given its number.
    pub fn publish_next(&mut self) -> Option<&Parcel> {
        let parcel = self.has_next().then(|| self.waiting.pop_front())??;
        self.last_number += 1;
        Some(self.unconfirmed.entry(self.last_number).or_insert(parcel))
    }

    pub fn handle_return(&mut self, routing_key: &[u8], body: &[u8]) -> Result<(), String> {
        self.returned.insert(fingerprint(routing_key, body), self.last_number);
        match self.returned.len() > 2 * usize::from(u16::MAX) {
            true => Err("it returns messages that were never published".into()),
            false => Ok(()),
        }
    }

    pub fn handle_confirm(&mut self, number: u64, multiple: bool, accepted: bool, now: Moment) {
        if !multiple && let Some(parcel) = self.unconfirmed.remove(&number) {
            self.settle(number, parcel, accepted, now);
        }
        while multiple
            && let Some(first) = self.unconfirmed.first_entry().filter(|it| *it.key() <= number)
        {
            let (number, parcel) = first.remove_entry();
            self.settle(number, parcel, accepted, now);
        }
    }

    /// Lines up the refused messages again, once their pause is over.
    pub fn handle_timeout(&mut self, now: Moment) {
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            let oldest = self.unconfirmed.keys().next().copied().unwrap_or(u64::MAX);
            self.returned.retain(|_, last| *last >= oldest);
            self.refused.drain(..).rev().for_each(|parcel| self.waiting.push_front(parcel));
        }
    }

    /// The destination has gone. What it had not confirmed is the first to go to the next one.
    pub fn handle_destination_lost(&mut self) {
        let unconfirmed = mem::take(&mut self.unconfirmed).into_values();
        unconfirmed.rev().for_each(|parcel| self.waiting.push_front(parcel));
        (self.last_number, self.window) = (0, 1);
        self.returned.clear();
    }

    #[inline]
    fn settle(&mut self, number: u64, parcel: Parcel, accepted: bool, now: Moment) {
        if !accepted || self.was_returned(number, &parcel) {
            self.refusal = Some(match accepted {
                true => "it cannot route a message, which is kept and tried again",
                false => "it refuses a message, which is kept and tried again",
            });
            self.retry_at.get_or_insert_with(|| now + self.backoff.pause());
            return self.refused.push(Parcel { was_refused: true, ..parcel });
        }
        if parcel.was_refused {
            self.backoff.reset();
            self.refusal.take_if(|_| self.refused.is_empty());
        }
        self.held.remove(&parcel.tag);
        self.bytes -= parcel.bytes.len();
        self.confirmed.push(parcel.tag);
        self.window = self.window.saturating_add(1);
        self.forwarded += 1;
    }

    fn was_returned(&self, number: u64, parcel: &Parcel) -> bool {
        let [_, routing_key, _, body] = parcel.parts();
        !self.returned.is_empty()
            && self.returned.get(&fingerprint(routing_key, body)).is_some_and(|&it| number <= it)
    }
}

/// Of what a broker never alters in a message that it returns.
fn fingerprint(routing_key: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(routing_key);
    hasher.update(body);
    hasher.finalize()
}
