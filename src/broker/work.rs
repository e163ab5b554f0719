//! Work that is waiting to be done.
//!
//! The parts of the broker never call back into each other. One part notes work here, and a later
//! phase of the turn does it, as far as the work budget allows.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::keys::{ConsumerKey, Destination, QueueKey, key_type};
use crate::arena::RunQueue;
use crate::store::LaneKey;

/// Why a queue or a delayed exchange cannot go on right now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The work budget is spent, or another queue must go first.
    NextTurn,
    /// The next message of this lane is being read from disk.
    Disk(LaneKey),
    /// The store must catch up on writing before it is given more.
    Store,
    /// The next message has this many bytes, and too many large ones are still being sent.
    Memory(usize),
}

#[derive(Default)]
pub struct PendingWork {
    /// Queues that may have something to deliver, expire or dead-letter.
    pub queues: RunQueue<key_type::Queue>,
    /// Queues that must be dispatched before any further message is enqueued: one that seems full
    /// while a consumer could empty it, for instance.
    pub urgent_queues: RunQueue<key_type::Queue>,
    /// Delayed exchanges that may have messages to release.
    pub delayed_exchanges: RunQueue<key_type::Exchange>,
    /// Consumers whose queue has been deleted.
    pub consumers_to_cancel: VecDeque<ConsumerKey>,
    /// Sessions and clients that have been closed, and held more than one slice could free.
    pub closing_sessions: RunQueue<key_type::Session>,
    pub closing_clients: RunQueue<key_type::Client>,
    /// What is left of changes that touch too many things for one turn.
    pub policies_to_apply: BTreeSet<Destination>,
    pub to_delete: VecDeque<Destination>,

    pub waiting_for_disk: BTreeMap<LaneKey, Destination>,
    /// Streams with messages that their readers may have once they are synced.
    pub waiting_for_sync: BTreeSet<Destination>,
    pub waiting_for_store: BTreeSet<Destination>,
    /// These wait until the store is below its memory budget again.
    pub waiting_for_store_memory: BTreeSet<Destination>,
    /// Each with the size of the message that it is to deliver.
    pub waiting_for_memory: BTreeMap<Destination, usize>,
    /// Queues with dead letters that have no route. A new binding or queue may give them one.
    pub waiting_for_route: BTreeSet<QueueKey>,
}

impl PendingWork {
    #[inline]
    pub fn wake(&mut self, waiter: Destination) {
        match waiter {
            Destination::Queue(queue) => self.queues.push(queue),
            Destination::Exchange(exchange) => self.delayed_exchanges.push(exchange),
        }
    }

    pub fn wake_all(&mut self, waiters: BTreeSet<Destination>) {
        waiters.into_iter().for_each(|waiter| self.wake(waiter));
    }

    /// Arranges for `waiter` to be woken when the wait is over.
    pub fn wake_after(&mut self, wait: Wait, waiter: Destination) {
        match wait {
            Wait::NextTurn => self.wake(waiter),
            Wait::Disk(lane) => _ = self.waiting_for_disk.insert(lane, waiter),
            Wait::Store => _ = self.waiting_for_store.insert(waiter),
            Wait::Memory(size) => _ = self.waiting_for_memory.insert(waiter, size),
        }
    }

    /// Whether anything could be done now.
    pub fn is_runnable(&self) -> bool {
        !(self.queues.is_empty()
            && self.urgent_queues.is_empty()
            && self.delayed_exchanges.is_empty()
            && self.consumers_to_cancel.is_empty()
            && self.closing_sessions.is_empty()
            && self.closing_clients.is_empty()
            && !self.has_background_work())
    }

    pub fn has_background_work(&self) -> bool {
        !(self.policies_to_apply.is_empty() && self.to_delete.is_empty())
    }
}
