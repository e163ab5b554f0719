//! A stream: a queue that reading does not shorten.
//!
//! Every message has an offset, which counts up from zero and is never used twice. Each consumer is
//! a [`Reader`] with a place of its own, and an ack only gives it credit. Messages leave from the
//! front alone, by the stream's [`Retention`].
//!
//! Readers see a message only once it is synced. Otherwise a crash could take away a message that
//! someone has read, and the next message would get the same offset.

mod label;
mod positions;
mod reader;
mod retention;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

pub use label::OffsetLabeller;
pub use positions::Positions;
pub use reader::Reader;
use retention::AgeLimit;
pub use retention::Retention;

use crate::broker::context::Context;
use crate::broker::definitions::records;
use crate::broker::keys::{ConsumerKey, VhostKey};
use crate::store::{LaneKey, RecordId, Store, SyncPoint};

pub struct Stream {
    pub lane: LaneKey,
    pub readers: BTreeMap<ConsumerKey, Reader>,
    /// Readers that have left the queue's line because they have read all that is synced.
    pub caught_up: BTreeSet<ConsumerKey>,
    /// Readers that have left it to wait for the disk, or for memory.
    pub stalled: BTreeSet<ConsumerKey>,
    pub positions: Positions,
    /// Messages below this offset are synced.
    synced_end: u64,
    /// What `synced_end` becomes with each of the syncs that are under way.
    unsynced: VecDeque<(SyncPoint, u64)>,
    age_limit: AgeLimit,
    queue_record: RecordId,
    /// Holds the next offset for when the stream has no last message to tell it by.
    end_record: Option<RecordId>,
}

impl Stream {
    pub fn new(lane: LaneKey, vhost: VhostKey, queue_record: RecordId, store: &mut Store) -> Self {
        store.weigh_whole_entries(lane);
        Self {
            lane,
            readers: BTreeMap::new(),
            caught_up: BTreeSet::new(),
            stalled: BTreeSet::new(),
            positions: Positions::new(vhost, queue_record),
            synced_end: 0,
            unsynced: VecDeque::new(),
            age_limit: AgeLimit::default(),
            queue_record,
            end_record: None,
        }
    }

    /// From the offset of the oldest message to the one that the next message will get.
    pub fn offsets(&self, store: &Store) -> Range<u64> {
        store.sequences(self.lane)
    }

    /// How many messages a reader at `offset` has yet to get.
    pub fn lag_at(&self, offset: u64, store: &Store) -> u64 {
        let offsets = self.offsets(store);
        offsets.end.saturating_sub(offset.max(offsets.start))
    }

    /// Readers may be given the messages below this offset.
    pub fn synced_end(&self) -> u64 {
        self.synced_end
    }

    pub fn has_unsynced_messages(&self) -> bool {
        !self.unsynced.is_empty()
    }

    /// Asks for new messages to be synced. Returns whether more have become readable.
    pub fn follow_syncs(&mut self, store: &mut Store) -> bool {
        let (end, before) = (self.offsets(store).end, self.synced_end);
        if end > self.unsynced.back().map_or(before, |&(_, end)| end) {
            let point = store.request_sync();
            match self.unsynced.back_mut() {
                Some(last) if last.0 == point => last.1 = end,
                _ => self.unsynced.push_back((point, end)),
            }
        }
        while let Some(&(_, end)) = self.unsynced.front().filter(|it| it.0 <= store.synced()) {
            self.synced_end = end;
            self.unsynced.pop_front();
        }
        self.synced_end > before
    }

    pub fn remove_reader(&mut self, key: ConsumerKey) {
        self.readers.remove(&key);
        self.caught_up.remove(&key);
        self.stalled.remove(&key);
    }

    /// Saves the next offset. This is needed whenever the newest message has gone.
    pub fn save_end(&mut self, context: &mut Context) {
        let end = self.offsets(&context.store).end;
        context.save_lazily(&mut self.end_record, records::of_offset(self.queue_record, None, end));
    }

    /// Takes back what `save_end` saved, or with a `consumer`, what `Positions` did.
    pub fn restore(
        &mut self,
        id: RecordId,
        consumer: Option<&str>,
        offset: u64,
        context: &mut Context,
    ) {
        match consumer {
            Some(name) => self.positions.restore(id, name, offset, context),
            None => {
                self.end_record = Some(id);
                context.store.skip_to(self.lane, offset);
            }
        }
    }

    /// For when the stream is deleted.
    pub fn erase_records(&mut self, context: &mut Context) {
        context.erase(self.end_record.take());
        self.positions.forget_all(context);
    }
}
