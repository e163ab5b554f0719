//! The deduplication keys that a queue or an exchange remembers.
//!
//! A key is remembered either while its queue holds a message, or until a time. Each is also an
//! entry in a lane of its own, which is read only at a start. That entry is appended and removed
//! in the same turn as the message, so both are in the same commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::deduplication::{Deduplication, MessageKey};
use super::lanes::QueueLanes;
use crate::broker::context::Context;
use crate::broker::keys::{Destination, VhostKey};
use crate::broker::schedule::Timer;
use crate::store::{LaneKey, Store, Target, Ticket};

/// The index by which the store knows a lane of keys. No lane of messages has it.
pub const KEY_LANE: u16 = 511;

/// The memory of a key in the two trees, as they are filled in practice.
const KEY_MEMORY: usize = 112;
/// How many keys are looked at in one go when they are cleared away.
const BATCH: usize = 128;
/// Keys whose time is over are cleared away this much later, so that many can share a timer.
const CLEARING_DELAY: Duration = Duration::from_millis(100);
/// The milliseconds for which a key with no time to live is remembered: a century.
pub const FOR_EVER: u64 = 100 * 365 * 86_400_000;

/// Why a key is remembered, packed into a number because there may be millions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Hold(u64);

impl Hold {
    const TIMED: u64 = 1 << 63;
    const SEQUENCE_BITS: u32 = 54;

    fn until(time: u64) -> Self {
        Self(Self::TIMED | time)
    }

    fn by_message(lane_index: u16, sequence: u64) -> Self {
        Self(u64::from(lane_index) << Self::SEQUENCE_BITS | sequence)
    }

    fn time(self) -> Option<u64> {
        (self.0 & Self::TIMED != 0).then_some(self.0 & !Self::TIMED)
    }

    /// Whether it names a message that is still in one of `lanes`.
    fn has_message(self, lanes: &QueueLanes, store: &Store) -> bool {
        let lane = lanes.get((self.0 >> Self::SEQUENCE_BITS) as u16);
        lane.is_some_and(|lane| store.contains(lane, self.0 & ((1 << Self::SEQUENCE_BITS) - 1)))
    }
}

pub struct KeyCache {
    /// How many duplicates it has caught.
    pub duplicates: u64,
    owner: Destination,
    vhost: VhostKey,
    lane: LaneKey,
    by_key: BTreeSet<(MessageKey, Hold)>,
    /// The keys of the messages in the queue, each with the sequence of its entry in `lane`.
    by_message: BTreeMap<Hold, (MessageKey, u64)>,
    /// The other keys, by when they are forgotten and the sequence of their entry.
    by_time: BTreeMap<(u64, u64), MessageKey>,
    /// Where the search for keys whose message is gone goes on, after a purge.
    sweep_from: Option<Hold>,
    charged: usize,
}

impl KeyCache {
    pub fn new(owner: Destination, vhost: VhostKey, lane: LaneKey) -> Box<Self> {
        let (by_key, by_message, by_time) = Default::default();
        let (duplicates, sweep_from, charged) = (0, None, 0);
        Box::new(Self {
            duplicates,
            owner,
            vhost,
            lane,
            by_key,
            by_message,
            by_time,
            sweep_from,
            charged,
        })
    }

    /// Reads the keys back at a start. Returns how many could not be read.
    pub fn restore(
        &mut self,
        lanes: &QueueLanes,
        settings: Option<&Deduplication>,
        context: &mut Context,
    ) -> u64 {
        let unread = context.store.scan(self.lane, |ticket, bytes| {
            if let Some((&key, rest)) = bytes.split_first_chunk()
                && let Ok(hold) = rest.try_into()
            {
                self.index(MessageKey(key), Hold(u64::from_le_bytes(hold)), ticket.sequence);
            }
        });
        // This cannot wait, since a new message may get the sequence of one that was purged.
        self.start_sweep(context);
        while self.sweep_from.is_some() {
            self.clear_away(lanes, settings, context);
        }
        unread
    }

    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    /// Whether a message with this key is a duplicate.
    pub fn knows(
        &self,
        key: MessageKey,
        lanes: &QueueLanes,
        settings: &Deduplication,
        context: &Context,
    ) -> bool {
        let (first, last) = key.equivalents();
        let mut holds = self.by_key.range((first, Hold(0))..=(last, Hold(u64::MAX)));
        holds.any(|&(_, hold)| match hold.time() {
            Some(time) => time > context.broker_time.now(),
            // Its message may have been purged a moment ago.
            None => settings.ttl.is_some() || hold.has_message(lanes, &context.store),
        })
    }

    /// Remembers the key of the message that has just been appended to `lane`, one of `lanes`.
    pub fn hold_for_last(
        &mut self,
        key: MessageKey,
        lane: LaneKey,
        lanes: &QueueLanes,
        context: &mut Context,
    ) {
        if let Some(index) = lanes.index_of(lane) {
            self.insert(key, Hold::by_message(index, context.store.last_sequence(lane)), context);
        }
    }

    /// Remembers a key for some milliseconds. Past the size limit, the next to be forgotten goes.
    pub fn hold_for(
        &mut self,
        key: MessageKey,
        milliseconds: u64,
        settings: &Deduplication,
        context: &mut Context,
    ) {
        let time = context.broker_time.now() + milliseconds;
        self.insert(key, Hold::until(time), context);
        if self.is_over_size(settings) {
            self.forget_first(context);
        }
        // A limit that was lowered leaves more to forget.
        self.schedule_clearing(if self.is_over_size(settings) { 0 } else { time }, context);
    }

    /// Called when a message leaves its queue. Returns its key, if it had one.
    pub fn release(
        &mut self,
        (lane, sequence): (LaneKey, u64),
        lanes: &QueueLanes,
        settings: Option<&Deduplication>,
        context: &mut Context,
    ) -> Option<MessageKey> {
        let hold = Hold::by_message(lanes.index_of(lane)?, sequence);
        self.end_hold(hold, settings, context)
    }

    /// Called when messages have left without `release`: by a purge, or through damage.
    pub fn start_sweep(&mut self, context: &mut Context) {
        self.sweep_from = Some(Hold(0));
        context.schedule.set(Timer::ClearKeys(self.owner), context.now.moment);
    }

    /// Does a batch of the sweep and of forgetting, and sets the timer for the next.
    pub fn clear_away(
        &mut self,
        lanes: &QueueLanes,
        settings: Option<&Deduplication>,
        context: &mut Context,
    ) {
        if let Some(from) = self.sweep_from {
            let mut holds = self.by_message.range(from..).map(|(&hold, _)| hold);
            let batch: Vec<_> = holds.by_ref().take(BATCH).collect();
            self.sweep_from = holds.next();
            context.budget.spend(batch.len());
            for hold in batch {
                if !hold.has_message(lanes, &context.store) {
                    self.end_hold(hold, settings, context);
                }
            }
        }
        // With deduplication switched off, or too many keys, the first is due whatever its time.
        let next_due = |cache: &Self| {
            let (&(time, _), _) = cache.by_time.first_key_value()?;
            Some(if settings.is_none_or(|it| cache.is_over_size(it)) { 0 } else { time })
        };
        for _ in 0..BATCH {
            if next_due(self).is_some_and(|time| time <= context.broker_time.now()) {
                self.forget_first(context);
            }
        }
        self.charge(context);
        if let Some(time) = self.sweep_from.map(|_| 0).or(next_due(self)) {
            self.schedule_clearing(time, context);
        }
    }

    /// Called when its owner is deleted.
    pub fn delete(self, context: &mut Context) {
        context.store.delete_lane(self.lane);
        context.schedule.cancel(Timer::ClearKeys(self.owner));
        context.memory.change_definitions(self.vhost, self.charged, 0);
    }

    fn is_over_size(&self, settings: &Deduplication) -> bool {
        settings.size.is_some_and(|size| self.by_time.len() as u64 > size)
    }

    fn schedule_clearing(&self, time: u64, context: &mut Context) {
        let moment = match time <= context.broker_time.now() {
            true => context.now.moment,
            false => context.broker_time.moment_of(time) + CLEARING_DELAY,
        };
        context.schedule.set(Timer::ClearKeys(self.owner), moment);
    }

    fn end_hold(
        &mut self,
        hold: Hold,
        settings: Option<&Deduplication>,
        context: &mut Context,
    ) -> Option<MessageKey> {
        let (key, sequence) = self.by_message.remove(&hold)?;
        self.remove(key, hold, sequence, context);
        if let Some(settings @ &Deduplication { ttl: Some(ttl), .. }) = settings {
            self.hold_for(key, ttl, settings, context);
        }
        Some(key)
    }

    fn forget_first(&mut self, context: &mut Context) {
        if let Some(((time, sequence), key)) = self.by_time.pop_first() {
            self.remove(key, Hold::until(time), sequence, context);
        }
    }

    fn insert(&mut self, key: MessageKey, hold: Hold, context: &mut Context) {
        let mut entry = [&key.0[..], &hold.0.to_le_bytes()].concat();
        let target = Target { lane: self.lane, persistent: key.is_persistent() };
        context.store.append(&[target], &mut entry, 0);
        self.index(key, hold, context.store.last_sequence(self.lane));
        context.budget.spend(6);
        self.charge(context);
    }

    fn index(&mut self, key: MessageKey, hold: Hold, sequence: u64) {
        self.by_key.insert((key, hold));
        match hold.time() {
            Some(time) => _ = self.by_time.insert((time, sequence), key),
            None => _ = self.by_message.insert(hold, (key, sequence)),
        }
    }

    fn remove(&mut self, key: MessageKey, hold: Hold, sequence: u64, context: &mut Context) {
        self.by_key.remove(&(key, hold));
        let ticket = Ticket { sequence, weight: 0 };
        context.store.take(self.lane, ticket);
        context.store.remove(self.lane, ticket);
        context.budget.spend(6);
        self.charge(context);
    }

    fn charge(&mut self, context: &mut Context) {
        // Rounded, so that the account need not be changed for every message.
        let memory = self.count().next_multiple_of(16) * KEY_MEMORY;
        context.memory.change_definitions(self.vhost, self.charged, memory);
        self.charged = memory;
    }
}
