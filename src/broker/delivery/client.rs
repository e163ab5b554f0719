//! A client: one connected program, whatever protocol it speaks.

use std::fmt;

use crate::broker::definitions::access::Identity;
use crate::broker::keys::{ConsumerKey, QueueKey, SessionKey, VhostKey};
use crate::broker::memory::{Charges, MemoryAccount};
use crate::broker::name::Name;
use crate::small_set::SmallSet;
use crate::time::{Moment, Time};
use crate::transport::Peer;

/// What a protocol holds in memory for one client, in bytes.
#[derive(Clone, Copy, Default)]
pub struct MemoryUse {
    /// Its state, its input that is not handled yet, and its output buffer.
    pub buffers: usize,
    /// Large messages that are being sent straight from the store's memory.
    pub large_output: usize,
    /// All the bytes that have ever been sent to it. This shows whether it is still reading.
    pub written: u64,
}

pub struct Client {
    pub peer: Peer,
    /// Set by the login.
    pub identity: Option<Identity>,
    /// It has guessed too many passwords, and must not be answered before this.
    pub refusal_delayed_until: Option<Moment>,
    /// Set from when it opens a virtual host until it is closed.
    pub vhost: Option<VhostKey>,
    /// The name that the client gave itself.
    pub given_name: Option<Name>,
    pub connected_at: Time,
    pub sessions: SmallSet<SessionKey>,
    /// Some of them may have been deleted already.
    pub exclusive_queues: Vec<QueueKey>,
    /// Its next request must wait: for the store to write or read, for memory, or for a commit.
    pub input_is_paused: bool,
    /// It gets no deliveries: it has too much output unread, or it is being closed.
    pub deliveries_are_paused: bool,
    /// The consumers that wait for room in its output.
    pub blocked_consumers: Vec<ConsumerKey>,
    /// Its connection is gone. It stays only until all that it held has been freed.
    pub is_disconnected: bool,
    /// It was closed for holding too much memory, and what it still holds is about to be freed.
    pub is_evicted: bool,

    pub memory: MemoryUse,
    /// The memory of its sessions, as they last reported it.
    pub session_memory: usize,
    /// What it is charged in the memory account, and to which virtual host.
    pub charged: (Option<VhostKey>, Charges),
    /// `memory.written` when it was last checked for having stopped reading.
    pub written_at_last_check: Option<u64>,
}

impl Client {
    pub fn new(peer: Peer, now: Time) -> Self {
        Self {
            peer,
            identity: None,
            refusal_delayed_until: None,
            vhost: None,
            given_name: None,
            connected_at: now,
            sessions: SmallSet::default(),
            exclusive_queues: Vec::new(),
            input_is_paused: false,
            deliveries_are_paused: false,
            blocked_consumers: Vec::new(),
            is_disconnected: false,
            is_evicted: false,
            memory: MemoryUse::default(),
            session_memory: 0,
            charged: Default::default(),
            written_at_last_check: None,
        }
    }

    /// Empty before the login.
    pub fn user(&self) -> &str {
        self.identity.as_ref().map_or("", Identity::name)
    }

    /// Brings its charges in the memory account up to date.
    pub fn charge(&mut self, account: &mut MemoryAccount) {
        let (vhost, old) = self.charged;
        self.charged.1 = self.charges();
        account.change(vhost, old, self.charged.1);
    }

    /// What it should be charged now.
    pub fn charges(&self) -> Charges {
        if self.is_evicted {
            return Charges::default();
        }
        let MemoryUse { buffers, large_output, .. } = self.memory;
        Charges {
            clients: size_of::<Self>() + buffers + self.session_memory,
            large_output,
            definitions: 0,
        }
    }
}

/// Its name: `127.0.0.1:51192 -> 127.0.0.1:5672`.
impl fmt::Display for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.peer.addresses {
            Some((remote, local)) => write!(out, "{remote} -> {local}"),
            None => write!(out, "in-process ({})", self.given_name.as_deref().unwrap_or("unnamed")),
        }
    }
}
