//! The positions that a stream keeps for its named consumers, so that they can go on where they
//! left off.
//!
//! A position is the offset of the first message that its consumer has not acked or rejected. So
//! after a crash of either side a message may be read again, but none is skipped.

use std::collections::{BTreeMap, VecDeque};

use crate::broker::context::Context;
use crate::broker::definitions::records;
use crate::broker::error::Error;
use crate::broker::keys::{ConsumerKey, VhostKey};
use crate::broker::limits::check_count;
use crate::broker::name::Name;
use crate::broker::outcome::Outcome;
use crate::store::RecordId;

/// How many positions one stream keeps.
const MAX_POSITIONS: usize = 10_000;
/// Roughly how much memory one takes, with its record.
const POSITION_MEMORY: usize = 1024;

pub struct Positions {
    by_name: BTreeMap<Name, Position>,
    /// The consumer that moves each position. It stays after a cancel, since acks may still come.
    by_consumer: BTreeMap<ConsumerKey, Name>,
    vhost: VhostKey,
    queue_record: RecordId,
}

#[derive(Default)]
pub struct Position {
    saved: Option<u64>,
    record: Option<RecordId>,
    consumer: Option<ConsumerKey>,
    /// Where its consumer reads on, once that is known.
    pub next: Option<u64>,
    /// The offsets that its consumer has been sent and has not settled, in order.
    pub unacked: VecDeque<u64>,
    /// A stream redelivers nothing, so a requeued message waits for the next subscription.
    first_requeued: Option<u64>,
}

impl Positions {
    pub fn new(vhost: VhostKey, queue_record: RecordId) -> Self {
        Self { by_name: BTreeMap::new(), by_consumer: BTreeMap::new(), vhost, queue_record }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, u64)> {
        self.by_name.iter().filter_map(|(name, position)| Some((name, position.saved?)))
    }

    pub fn check_room_for(&self, name: &str, context: &Context) -> Result<(), Error> {
        if self.by_name.contains_key(name.as_bytes()) {
            return Ok(());
        }
        check_count("consumer positions in a stream", self.by_name.len(), MAX_POSITIONS)?;
        context.check_memory(self.vhost, POSITION_MEMORY)
    }

    /// Has `consumer` move the position `name` from now on, in place of any earlier consumer.
    /// Returns the position's offset, unless it is new.
    pub fn claim(
        &mut self,
        name: &Name,
        consumer: ConsumerKey,
        context: &mut Context,
    ) -> Option<u64> {
        let position = self.get_or_insert(name, context);
        let (earlier, saved, record) = (position.consumer, position.saved, position.record);
        *position = Position { saved, record, consumer: Some(consumer), ..Position::default() };
        earlier.and_then(|earlier| self.by_consumer.remove(&earlier));
        self.by_consumer.insert(consumer, name.clone());
        saved
    }

    pub fn of(&mut self, consumer: ConsumerKey) -> Option<&mut Position> {
        self.by_name.get_mut(self.by_consumer.get(&consumer)?)
    }

    pub fn settle(
        &mut self,
        consumer: ConsumerKey,
        offsets: impl Iterator<Item = u64>,
        outcome: Outcome,
        context: &mut Context,
    ) {
        let Some(position) = self.of(consumer) else { return };
        for offset in offsets {
            if let Ok(index) = position.unacked.binary_search(&offset) {
                position.unacked.remove(index);
            }
            if let Outcome::Requeued(_) = outcome {
                position.first_requeued =
                    Some(position.first_requeued.map_or(offset, |it| it.min(offset)));
            }
        }
        if position.unacked.capacity() > 64 + 4 * position.unacked.len() {
            position.unacked.shrink_to(2 * position.unacked.len());
        }
        self.save(consumer, context);
    }

    /// Saves the position that `consumer` moves, if it has one and that has changed.
    pub fn save(&mut self, consumer: ConsumerKey, context: &mut Context) {
        let Some(name) = self.by_consumer.get(&consumer) else { return };
        let Some(position) = self.by_name.get_mut(name) else { return };
        let unfinished =
            position.unacked.front().copied().into_iter().chain(position.first_requeued);
        let Some(offset) = unfinished.min().or(position.next) else { return };
        if position.saved.replace(offset) != Some(offset) {
            context.budget.spend(8);
            let fields = records::of_offset(self.queue_record, Some(name), offset);
            context.save_lazily(&mut position.record, fields);
        }
    }

    pub fn restore(&mut self, id: RecordId, name: &str, offset: u64, context: &mut Context) {
        let position = self.get_or_insert(&name.into(), context);
        (position.saved, position.record) = (Some(offset), Some(id));
    }

    /// Returns whether there was such a position.
    pub fn forget(&mut self, name: &str, context: &mut Context) -> bool {
        let Some(position) = self.by_name.remove(name.as_bytes()) else { return false };
        position.consumer.and_then(|consumer| self.by_consumer.remove(&consumer));
        context.memory.change_definitions(self.vhost, POSITION_MEMORY, 0);
        context.erase(position.record);
        true
    }

    pub fn forget_all(&mut self, context: &mut Context) {
        while let Some(name) = self.by_name.keys().next().cloned() {
            self.forget(&name, context);
        }
    }

    fn get_or_insert(&mut self, name: &Name, context: &mut Context) -> &mut Position {
        self.by_name.entry(name.clone()).or_insert_with(|| {
            context.memory.change_definitions(self.vhost, 0, POSITION_MEMORY);
            Position::default()
        })
    }
}
