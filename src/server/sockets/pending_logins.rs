//! The sockets that have not logged in yet, and when the oldest must give way to a new one.
//!
//! This matters only while every place is taken. A short burst of honest clients is then left to
//! finish logging in. If clients are kept waiting for longer, sockets are replaced at a fixed
//! rate, so that a crowd of idle ones in the kernel's accept queue is soon passed.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::arena::Key;
use crate::time::Moment;

/// How long a socket has to log in, unless clients have been waiting for a place for this long.
const GRACE_PERIOD: Duration = Duration::from_millis(250);
/// After that, one socket is replaced in this time. Linux queues 4,096, which takes a second.
const TIME_PER_SOCKET: Duration = Duration::from_micros(250);
/// So few sockets are not what fills the server, and they always get the whole grace period.
const FEW: usize = 2;

pub struct PendingLogins<S> {
    /// When each was accepted. Keys sort by age.
    accepted_at: BTreeMap<Key<S>, Moment>,
}

impl<S> PendingLogins<S> {
    pub fn new() -> Self {
        Self { accepted_at: BTreeMap::new() }
    }

    pub fn insert(&mut self, session: Key<S>, now: Moment) {
        self.accepted_at.insert(session, now);
    }

    pub fn contains(&self, session: Key<S>) -> bool {
        self.accepted_at.contains_key(&session)
    }

    pub fn remove(&mut self, session: Key<S>) {
        self.accepted_at.remove(&session);
    }

    /// The oldest, and from when it may be closed for clients that have been `waiting_since` then.
    pub fn oldest(&self, waiting_since: Moment) -> Option<(Key<S>, Moment)> {
        let (&session, &accepted_at) = self.accepted_at.first_key_value()?;
        let count = self.accepted_at.len();
        let in_a_crowd = match count > FEW {
            true => accepted_at + TIME_PER_SOCKET * count as u32,
            false => accepted_at + GRACE_PERIOD,
        };
        let in_a_crowd = in_a_crowd.max(waiting_since + GRACE_PERIOD);
        Some((session, in_a_crowd.min(accepted_at + GRACE_PERIOD)))
    }
}
