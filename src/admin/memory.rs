//! How much memory HTTP requests and responses may hold, and how it is shared.
//!
//! [`Admin::buffered`] is all that they hold, and [`Admin::room_for`] is the only place that
//! decides whether they may hold more. A request or response that does not fit is answered with 503.

use super::{Admin, Session};
use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::memory::MemoryAccount;

/// The limit for all connections from the network together. One user may take half of it.
const MAX_BUFFERED: usize = 256 << 20;

/// What a connection may hold however much the others do, so that ordinary requests never fail.
/// It is less under a small memory limit.
const ALWAYS_ALLOWED: usize = 256 << 10;

impl Admin {
    /// The bytes that all request bodies and responses hold now.
    pub fn buffered(&self) -> usize {
        self.sessions.iter().map(|(_, session)| session.buffered()).sum()
    }

    /// Brings its charge in the broker's memory account up to date.
    pub(super) fn charge(&mut self, broker: &mut Broker) {
        let buffered = self.buffered();
        broker.report_other_memory(std::mem::replace(&mut self.charged, buffered), buffered);
    }

    /// The bytes that this connection's request body, or its response, may grow to.
    pub(super) fn room_for(&self, key: Key<Session>, memory: &MemoryAccount) -> usize {
        let own = &self.sessions[key];
        if own.is_trusted() {
            return MAX_BUFFERED; // No user can make `ctl` fail.
        }
        let of_user = self.sessions.iter().filter(|(_, other)| other.user() == own.user());
        let held_by_user: usize = of_user.map(|(_, session)| session.buffered()).sum();
        // HTTP may take up to half of what the memory account could otherwise give to clients.
        let limit = MAX_BUFFERED.min((memory.free() + self.charged) / 2);
        let free = limit.saturating_sub(self.buffered());
        let free_for_user = (limit / 2).saturating_sub(held_by_user);
        (own.buffered() + free.min(free_for_user)).max(ALWAYS_ALLOWED.min(memory.limit() / 1024))
    }
}
