//! The schedule: everything that is to be done at a later time.

use std::collections::{BTreeMap, BTreeSet};

use super::keys::{ClientKey, Destination, ExchangeKey, QueueKey, SessionKey};
use crate::time::Moment;

/// Something to check at a given time. The check may find that nothing is due after all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Set by the client's protocol, for heartbeats and time-outs.
    Client(ClientKey),
    /// Set by a protocol for something that is not tied to a client. The number is its own.
    Protocol(u64),
    AckTimeout(SessionKey),
    /// The message at the head of the queue expires.
    MessageExpiry(QueueKey),
    /// A message in the queue has waited for its retry, or expires behind the head.
    MessageDue(QueueKey),
    /// The queue has been unused for as long as `x-expires` allows.
    QueueExpiry(QueueKey),
    /// The queue's dead letters that had no route may have one now.
    RetryDeadLetters(QueueKey),
    /// The next message in a delayed exchange is due.
    Delay(ExchangeKey),
    /// Deduplication keys are due to be forgotten.
    ClearKeys(Destination),
    /// Somebody is waiting for memory, so clients that hold it without reading are closed.
    MemoryWait,
}

/// Each timer is set for at most one moment, so setting one over and over uses no more memory.
#[derive(Default)]
pub struct Schedule {
    by_moment: BTreeSet<(Moment, Timer)>,
    by_timer: BTreeMap<Timer, Moment>,
}

impl Schedule {
    /// Makes the timer fire at `moment`, unless it is already set to fire sooner.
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

    /// Removes the earliest timer that is due, and returns it with the moment that it was set for.
    pub fn pop_due(&mut self, now: Moment) -> Option<(Moment, Timer)> {
        let &(moment, timer) = self.by_moment.first().filter(|(moment, _)| *moment <= now)?;
        self.cancel(timer);
        Some((moment, timer))
    }
}
