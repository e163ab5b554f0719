//! Tracks the sockets that have not logged in, and picks the one to close for a new client.
//!
//! It is the oldest socket of the source that has the most. So a crowd from one machine, or on one
//! port, replaces only its own sockets.
//!
//! This matters only while every place is taken. A short burst of honest clients is then left to
//! finish logging in. If clients are kept waiting for longer, sockets are replaced at a fixed
//! rate, so that a crowd of idle ones in the kernel's accept queue is soon passed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use crate::arena::Key;
use crate::time::Moment;

/// How long a socket has to log in, unless clients have been waiting for a place for this long.
const GRACE_PERIOD: Duration = Duration::from_millis(250);
/// After that, one socket is replaced in this time. Linux queues 4,096, which takes a second.
const TIME_PER_SOCKET: Duration = Duration::from_micros(250);
/// So few sockets are not what fills the server, and they always get the whole grace period.
const FEW: usize = 2;

/// The remote address and the local port of a connection.
pub type Source = (IpAddr, u16);

pub struct PendingLogins<S> {
    /// Where each came from, and when it was accepted.
    sockets: BTreeMap<Key<S>, (Source, Moment)>,
    /// Keys sort by age.
    by_source: BTreeMap<Source, BTreeSet<Key<S>>>,
    /// For each source, how many sockets it has and the oldest of them. The first gives way next.
    ranking: BTreeSet<(Reverse<usize>, Key<S>)>,
}

impl<S> PendingLogins<S> {
    pub fn new() -> Self {
        Self { sockets: BTreeMap::new(), by_source: BTreeMap::new(), ranking: BTreeSet::new() }
    }

    pub fn insert(&mut self, session: Key<S>, source: Source, now: Moment) {
        self.sockets.insert(session, (source, now));
        self.change_source(source, |sessions| sessions.insert(session));
    }

    pub fn contains(&self, session: Key<S>) -> bool {
        self.sockets.contains_key(&session)
    }

    pub fn remove(&mut self, session: Key<S>) {
        if let Some((source, _)) = self.sockets.remove(&session) {
            self.change_source(source, |sessions| sessions.remove(&session));
        }
    }

    /// The socket to close next, and the earliest time to close it. `waiting_since` is when new
    /// clients began to wait for a place.
    pub fn next_to_close(&self, waiting_since: Moment) -> Option<(Key<S>, Moment)> {
        let &(_, session) = self.ranking.first()?;
        let ((_, accepted_at), count) = (self.sockets[&session], self.sockets.len());
        let in_a_crowd = match count > FEW {
            true => accepted_at + TIME_PER_SOCKET * count as u32,
            false => accepted_at + GRACE_PERIOD,
        };
        let in_a_crowd = in_a_crowd.max(waiting_since + GRACE_PERIOD);
        Some((session, in_a_crowd.min(accepted_at + GRACE_PERIOD)))
    }

    fn change_source(
        &mut self,
        source: Source,
        change: impl FnOnce(&mut BTreeSet<Key<S>>) -> bool,
    ) {
        let rank = |sessions: &BTreeSet<_>| Some((Reverse(sessions.len()), *sessions.first()?));
        let sessions = self.by_source.entry(source).or_default();
        if let Some(old) = rank(sessions) {
            self.ranking.remove(&old);
        }
        change(sessions);
        match rank(sessions) {
            Some(new) => _ = self.ranking.insert(new),
            None => _ = self.by_source.remove(&source),
        }
    }
}
