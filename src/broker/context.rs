//! What every part of the broker needs: the time, the store, the work budget and so on.

use super::broker_time::BrokerTime;
use super::budget::Budget;
use super::error::Error;
use super::keys::VhostKey;
use super::limits::{LONG_ARGUMENTS, Limits, check_count};
use super::memory::MemoryAccount;
use super::schedule::Schedule;
use super::stats::{Activity, ByReason, Traffic, WaitTimes};
use super::trace::Trace;
use super::work::{PendingWork, Wait};
use crate::broker_error;
use crate::message::TableBuf;
use crate::random::Random;
use crate::store::{RecordId, Store, SyncPoint};
use crate::time::Time;

/// The most memory that the index of a backlog on disk may take, however high the memory limit is.
const LARGEST_INDEX: usize = 256 << 20;

pub struct Context {
    /// Read once a turn.
    pub now: Time,
    pub broker_time: BrokerTime,
    pub store: Store,
    pub work: PendingWork,
    pub schedule: Schedule,
    pub budget: Budget,
    pub memory: MemoryAccount,
    pub trace: Trace,
    pub random: Random,
    pub limits: Limits,
    /// These four count over all queues, deleted ones included.
    pub traffic: Traffic,
    pub wait_times: WaitTimes,
    pub drops: ByReason,
    pub dead_letters: ByReason,
    pub activity: Activity,
    /// Once this is synced, so is every declaration, deletion and setting so far.
    pub definitions_saved: SyncPoint,
    /// The bytes that count against [`LONG_ARGUMENTS`].
    pub long_arguments: usize,
    /// Whether this turn has stored something with a broker time in it, such as a persistent message.
    pub must_save_broker_time: bool,
}

impl Context {
    pub fn new(store: Store, limits: Limits, seed: [u8; 32], now: Time) -> Self {
        let mut context = Self {
            now,
            broker_time: BrokerTime::new(now),
            store,
            work: PendingWork::default(),
            schedule: Schedule::default(),
            budget: Budget::default(),
            memory: MemoryAccount::default(),
            trace: Trace::default(),
            random: Random::new(seed),
            limits,
            traffic: Traffic::default(),
            wait_times: WaitTimes::default(),
            drops: ByReason::default(),
            dead_letters: ByReason::default(),
            activity: Activity::default(),
            definitions_saved: SyncPoint::default(),
            long_arguments: 0,
            must_save_broker_time: false,
        };
        context.apply_memory_limit();
        context
    }

    /// Saves a durable definition, replacing what `record` held before.
    pub fn save(&mut self, record: &mut Option<RecordId>, fields: TableBuf) {
        self.save_lazily(record, fields);
        self.definitions_saved = self.store.request_sync();
    }

    /// Like `save`, for something that nobody waits for. It reaches the disk with the next sync.
    pub fn save_lazily(&mut self, record: &mut Option<RecordId>, fields: TableBuf) {
        match *record {
            Some(id) => self.store.refresh_record(id, fields.into_bytes()),
            None => *record = Some(self.store.insert_record(fields.into_bytes())),
        }
    }

    pub fn erase(&mut self, record: Option<RecordId>) {
        if let Some(id) = record {
            self.store.remove_record(id);
            self.definitions_saved = self.store.request_sync();
        }
    }

    #[inline(always)]
    pub fn count_publish(&mut self, body_size: usize, is_routed: bool) {
        self.traffic.published += 1;
        self.traffic.unroutable += u64::from(!is_routed);
        self.activity.body_sizes.add(&Activity::SIZE_BOUNDS, body_size as u64, 1);
    }

    /// Whether the store must catch up on writing before it is given more messages.
    pub fn store_is_behind(&self) -> bool {
        self.store.journal_is_behind() || self.store.cache_is_behind()
    }

    /// For loops over messages: says to stop if the work budget is spent or another queue is
    /// urgent.
    #[inline]
    pub fn check_budget(&self) -> Result<(), Wait> {
        let must_stop = self.budget.is_spent() || !self.work.urgent_queues.is_empty();
        if must_stop { Err(Wait::NextTurn) } else { Ok(()) }
    }

    /// Called when the memory limit or the store's memory budget has been set.
    pub fn apply_memory_limit(&mut self) {
        let (limit, budget) = (self.limits.memory, self.store.memory_budget());
        let largest = MemoryAccount::largest_store_budget(limit);
        if budget > largest {
            log::warn!(
                "the memory budget is lowered to {largest} bytes, to fit in the memory limit"
            );
            self.store.set_memory_budget(largest);
        }
        self.store.set_index_limit(MemoryAccount::store_share(limit).min(LARGEST_INDEX));
        self.update_memory_account();
    }

    pub fn update_memory_account(&mut self) {
        // The store may grow to its memory budget at any time, so that much is never counted as
        // free.
        let reserved = self.store.memory_budget().max(self.store.memory_used());
        self.memory.update(self.limits.memory, reserved);
    }

    /// Checks that there is memory for one more definition of `size` bytes.
    pub fn check_memory(&self, vhost: VhostKey, size: usize) -> Result<(), Error> {
        if self.memory.has_room_for_definitions(vhost, size) {
            return Ok(());
        }
        let limit = self.limits.memory;
        Err(broker_error!(
            LimitReached,
            "the definitions in this virtual host take all that it may have of the memory limit \
             of {limit} bytes"
        ))
    }

    /// Something with ordinary arguments adds nothing, and so is never refused here.
    pub fn check_long_arguments(&self, more: usize) -> Result<(), Error> {
        let used = if more == 0 { 0 } else { self.long_arguments + more };
        let what = "bytes in long arguments, priorities and deep topic bindings";
        check_count(what, used, LONG_ARGUMENTS)
    }
}
