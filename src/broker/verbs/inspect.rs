//! Read-only views of the broker, and the few shared tools that protocols borrow from it.

use super::Broker;
use crate::broker::definitions::access::Access;
use crate::broker::delivery::{Client, Clients};
use crate::broker::keys::{ClientKey, QueueKey, VhostKey};
use crate::broker::limits::Limits;
use crate::broker::memory::MemoryAccount;
use crate::broker::routing::Topology;
use crate::broker::stats::{Activity, ByReason, Traffic, WaitTimes};
use crate::broker::trace::Trace;
use crate::random::Random;
use crate::store::{Shortage, Store, SyncPoint};
use crate::time::{Moment, Time};

impl Broker {
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn clients(&self) -> &Clients {
        &self.clients
    }

    /// The client must not have disconnected.
    #[inline]
    pub fn client(&self, key: ClientKey) -> &Client {
        &self.clients.clients[key]
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    #[inline]
    pub fn store(&self) -> &Store {
        &self.context.store
    }

    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.context.limits
    }

    #[inline]
    pub fn memory(&self) -> &MemoryAccount {
        &self.context.memory
    }

    /// The time at which this turn began.
    #[inline]
    pub fn now(&self) -> Time {
        self.context.now
    }

    /// The time by which messages age, in milliseconds. Setting the wall clock does not change it.
    pub fn broker_time(&self) -> u64 {
        self.context.broker_time.now()
    }

    /// The moment at which the broker time will be `time`.
    pub fn moment_of(&self, time: u64) -> Moment {
        self.context.broker_time.moment_of(time)
    }

    /// False once the queue has been deleted.
    pub fn has_queue(&self, key: QueueKey) -> bool {
        self.topology.queues.get(key).is_some_and(|queue| !queue.is_deleted)
    }

    /// How many messages of the queue wait to be delivered.
    pub fn ready_count(&self, key: QueueKey) -> u64 {
        self.topology.queues.get(key).map_or(0, |queue| queue.counts(&self.context.store).ready)
    }

    pub fn traffic(&self) -> Traffic {
        self.context.traffic
    }

    pub fn wait_times(&self) -> &WaitTimes {
        &self.context.wait_times
    }

    pub fn activity(&self) -> &Activity {
        &self.context.activity
    }

    /// The messages that have been dropped, over all queues and exchanges.
    pub fn drops(&self) -> &ByReason {
        &self.context.drops
    }

    /// The messages that have been dead-lettered, over all queues.
    pub fn dead_letters(&self) -> &ByReason {
        &self.context.dead_letters
    }

    pub fn firehose_vhosts(&self) -> &[VhostKey] {
        &self.firehose_vhosts
    }

    /// Why publishers are blocked, if they are.
    #[inline]
    pub fn shortage(&self) -> Option<Shortage> {
        self.context.store.shortage()
    }

    pub fn store_is_behind(&self) -> bool {
        self.context.store_is_behind()
    }

    /// Whether a policy or a deletion is still being applied.
    pub fn has_background_work(&self) -> bool {
        self.context.work.has_background_work()
    }

    /// Whether some queue or client is waiting for messages to be read from disk.
    pub fn is_reading_from_disk(&self) -> bool {
        !(self.context.work.waiting_for_disk.is_empty() && self.paused_for_disk.is_empty())
    }

    /// How many queues are waiting for their turn to be dispatched.
    pub fn queues_to_dispatch(&self) -> usize {
        self.context.work.queues.len()
    }

    /// The bytes that count against the limit on long arguments.
    pub fn long_arguments(&self) -> usize {
        self.context.long_arguments
    }

    /// All the steps of work that have been done.
    pub fn steps(&self) -> u64 {
        self.context.budget.spent()
    }

    /// How far the store has synced.
    #[inline]
    pub fn synced(&self) -> SyncPoint {
        self.context.store.synced()
    }

    /// Once this is synced, so is every declaration, deletion and setting so far.
    pub fn definitions_saved(&self) -> SyncPoint {
        self.context.definitions_saved
    }

    /// Asks for a sync as soon as possible. Everything so far is on disk once the result is synced.
    #[inline]
    pub fn request_sync(&mut self) -> SyncPoint {
        self.context.store.request_sync()
    }

    #[inline]
    pub fn trace(&self) -> &Trace {
        &self.context.trace
    }

    pub fn trace_mut(&mut self) -> &mut Trace {
        &mut self.context.trace
    }

    pub fn random(&mut self) -> &mut Random {
        &mut self.context.random
    }
}
