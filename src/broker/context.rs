//! What every part of the broker works with: the time, the store, the agenda and the trace.

use super::agenda::Agenda;
use super::firehose::Firehose;
use super::limits::{BULK, Limits, check_room};
use super::trace::Trace;
use crate::broker::Error;
use crate::message::TableBuf;
use crate::random::Random;
use crate::store::{RecordId, Store, SyncPoint};
use crate::time::Time;

pub struct Context {
    /// Read once a turn.
    pub now: Time,
    pub store: Store,
    pub agenda: Agenda,
    pub trace: Trace,
    pub firehose: Firehose,
    pub random: Random,
    pub limits: Limits,
    /// Over all queues, deleted ones included.
    pub traffic: Traffic,
    /// Once this is synced, so is every declaration, deletion and setting so far.
    pub records_saved: SyncPoint,
    /// Of all that is declared, against [`BULK`].
    pub bulk: usize,
}

impl Context {
    /// Saves a durable definition, in place of what `record` held before.
    pub fn save(&mut self, record: &mut Option<RecordId>, fields: TableBuf) {
        match *record {
            Some(id) => self.store.replace_record(id, fields.into_bytes()),
            None => *record = Some(self.store.insert_record(fields.into_bytes())),
        }
        self.records_saved = self.store.barrier();
    }

    pub fn erase(&mut self, record: Option<RecordId>) {
        if let Some(id) = record {
            self.store.remove_record(id);
            self.records_saved = self.store.barrier();
        }
    }

    /// What has ordinary arguments is never refused on this account.
    pub fn check_bulk(&self, more: usize) -> Result<(), Error> {
        let used = if more == 0 { 0 } else { self.bulk + more };
        check_room("bytes in long arguments, priorities and deep topic bindings", used, BULK)
    }

    pub fn store_is_behind(&self) -> bool {
        self.store.journal_is_behind() || self.store.cache_is_behind()
    }
}

/// Counts of messages since the broker started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub published: u64,
    /// To consumers and by `basic.get`, acked or not.
    pub delivered: u64,
    /// The part of `delivered` that went by `basic.get`.
    pub fetched: u64,
    pub redelivered: u64,
    pub acked: u64,
    pub unroutable: u64,
}

impl std::iter::Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(traffic: I) -> Self {
        traffic.fold(Self::default(), |sum, one| Self {
            published: sum.published + one.published,
            delivered: sum.delivered + one.delivered,
            fetched: sum.fetched + one.fetched,
            redelivered: sum.redelivered + one.redelivered,
            acked: sum.acked + one.acked,
            unroutable: sum.unroutable + one.unroutable,
        })
    }
}

impl Traffic {
    #[inline(always)]
    pub fn count_delivery(&mut self, fetched: bool, redelivered: bool) {
        self.delivered += 1;
        self.fetched += u64::from(fetched);
        self.redelivered += u64::from(redelivered);
    }
}
