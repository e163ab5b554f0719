//! What is left to do, and how much of it may be done now.
//!
//! The broker's parts never call back into each other. One notes work here, and a later phase of
//! the turn does it, a budgeted slice at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::clients::{Channel, Connection, Consumer};
use super::exchange::{Destination, Exchange};
use super::queue::Queue;
use crate::arena::{Key, RunQueue};
use crate::store::LaneKey;
use crate::time::Moment;

/// The steps that one connection or queue may take before the next has its go.
pub const SLICE: u64 = 8 << 10;

/// The steps of each phase of a turn. They come to a millisecond or so.
pub const PHASE: u64 = 24 << 10;

#[derive(Default)]
pub struct Agenda {
    /// Queues that may have something to deliver, expire or drop.
    pub queues: RunQueue<Queue>,
    /// Delayed exchanges that may have messages to schedule or release.
    pub delays: RunQueue<Exchange>,
    /// Parked consumers that may have room again.
    pub unparked: RunQueue<Consumer>,
    /// Consumers whose queue has been deleted.
    pub orphans: VecDeque<Key<Consumer>>,
    /// Connections that have ended, and still hold channels or exclusive queues.
    pub ended: RunQueue<Connection>,
    /// Who waits for a page of each lane to come from disk.
    pub loading: BTreeMap<LaneKey, Destination>,
    /// Who waits for the store to catch up before moving more messages.
    pub held_back: BTreeSet<Destination>,
    pub chores: VecDeque<Chore>,
    pub timers: Timers,
    pub budget: Budget,
}

impl Agenda {
    #[inline]
    pub fn wake(&mut self, sleeper: Destination) {
        match sleeper {
            Destination::Queue(queue) => self.queues.push(queue),
            Destination::Exchange(exchange) => self.delays.push(exchange),
        }
    }

    pub fn has_work(&self) -> bool {
        !(self.queues.is_empty()
            && self.delays.is_empty()
            && self.unparked.is_empty()
            && self.orphans.is_empty()
            && self.ended.is_empty()
            && self.chores.is_empty())
    }
}

/// One piece of a change that touches too many things for one turn.
pub enum Chore {
    ApplyPolicies(Destination),
    Delete(Destination),
}

/// Counts work in steps. A step is about what one frame or one delivery costs.
#[derive(Default)]
pub struct Budget {
    spent: u64,
    allowed: u64,
}

impl Budget {
    /// What a declaration, a dead-lettering or the like counts as.
    pub const HEAVY: usize = 32;

    /// Begins a slice of work.
    pub fn allow(&mut self, steps: u64) {
        self.allowed = self.spent + steps;
    }

    #[inline]
    pub fn spend(&mut self, steps: usize) {
        self.spent += steps as u64;
    }

    /// One step, and two more for each kilobyte that is copied.
    #[inline]
    pub fn spend_on_bytes(&mut self, bytes: usize) {
        self.spend(1 + bytes / 512);
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.spent >= self.allowed
    }

    /// All steps so far.
    pub fn spent(&self) -> u64 {
        self.spent
    }
}

/// A reason to look at something again. It may turn out that nothing is due after all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// A heartbeat, or the end of a handshake's or a close's time.
    Connection(Key<Connection>),
    AckTimeout(Key<Channel>),
    /// The message at the head of a queue expires.
    QueueHead(Key<Queue>),
    /// Dead letters that no queue would take are tried again.
    Stranded(Key<Queue>),
    QueueUnused(Key<Queue>),
    Delay(Key<Exchange>),
}

/// Each timer is set for one moment at most, so churn leaves nothing behind.
#[derive(Default)]
pub struct Timers {
    by_moment: BTreeSet<(Moment, Timer)>,
    by_timer: BTreeMap<Timer, Moment>,
}

impl Timers {
    /// Has the timer fire at `moment`, unless it is already set to fire sooner.
    pub fn set(&mut self, timer: Timer, moment: Moment) {
        if self.by_timer.get(&timer).is_none_or(|&set| moment < set) {
            self.cancel(timer);
            self.by_timer.insert(timer, moment);
            self.by_moment.insert((moment, timer));
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(moment) = self.by_timer.remove(&timer) {
            self.by_moment.remove(&(moment, timer));
        }
    }

    pub fn next(&self) -> Option<Moment> {
        self.by_moment.first().map(|&(moment, _)| moment)
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<Timer> {
        let &(_, timer) = self.by_moment.first().filter(|(moment, _)| *moment <= now)?;
        self.cancel(timer);
        Some(timer)
    }
}
