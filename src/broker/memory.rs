//! The memory account, which keeps the whole process under one limit.
//!
//! Whatever a client can make the broker hold is charged to its virtual host. There are no fixed
//! quotas: a virtual host may hold some multiple of the memory that is still free. So one that is
//! alone can use most of the limit, and yet some is always left for the next.

use std::collections::BTreeMap;

use super::keys::VhostKey;

/// A message of over this size is sent only if the account has room for it.
pub const LARGE_MESSAGE: usize = 256 << 10;

/// The program itself, and the buffers that all sockets share.
const BASELINE: usize = 7 << 20;

/// What the clients of a virtual host may always hold, so that they can still connect, receive and
/// ack when stored definitions or the index of a backlog have taken everything else.
const GUARANTEED: usize = 1 << 20;

/// How much memory the clients of a virtual host hold, compared with what is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Low,
    /// More than is free. Input and output buffers are kept small.
    High,
    /// Over four times what is free. The client that holds the most is refused.
    Critical,
}

/// What one virtual host is charged, in bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Charges {
    /// The state, buffers, unfinished messages and unacked deliveries of its clients.
    pub clients: usize,
    /// Its queues, exchanges and bindings, and the schedules of its delayed messages.
    pub definitions: usize,
    /// Large messages on their way to its clients. These are sent straight from the store's memory,
    /// and so are counted there and not a second time here.
    pub large_output: usize,
}

impl Charges {
    /// What closing the clients would free.
    pub fn held(self) -> usize {
        self.clients + self.large_output
    }
}

#[derive(Default)]
pub struct MemoryAccount {
    limit: usize,
    /// What the store uses, or its memory budget if that is more.
    store: usize,
    /// What the arenas keep from a time when there were more clients or queues.
    pub excess: usize,
    total: Charges,
    /// `None` stands for everybody who has not opened a virtual host, HTTP clients included.
    by_vhost: BTreeMap<Option<VhostKey>, Charges>,
}

impl MemoryAccount {
    /// The part of `limit` that can be handed out. An eighth is kept for what the allocator wastes.
    pub fn usable(limit: usize) -> usize {
        (limit - limit / 8).saturating_sub(BASELINE)
    }

    /// The most that the store's memory budget can be under this limit. The rest is left for
    /// clients.
    pub fn largest_store_budget(limit: usize) -> usize {
        (Self::usable(limit) / 4 * 3).max(1 << 20)
    }

    /// What the store gets of this limit by default: for its memory budget, and again for the index
    /// of the messages that are on disk.
    pub fn store_share(limit: usize) -> usize {
        (Self::usable(limit) / 4).max(1 << 20)
    }

    /// A limit under which the store can have this memory budget.
    pub fn limit_for_store_budget(budget: usize) -> usize {
        budget.saturating_add(budget / 2 + budget / 16).saturating_add(4 * BASELINE)
    }

    /// Called when the limit or the store's use may have changed.
    pub fn update(&mut self, limit: usize, store: usize) {
        (self.limit, self.store) = (limit, store);
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn store(&self) -> usize {
        self.store
    }

    pub fn total(&self) -> Charges {
        self.total
    }

    pub fn of(&self, vhost: Option<VhostKey>) -> Charges {
        self.by_vhost.get(&vhost).copied().unwrap_or_default()
    }

    #[inline]
    pub fn free(&self) -> usize {
        let used = self.store + self.excess + self.total.clients + self.total.definitions;
        Self::usable(self.limit).saturating_sub(used)
    }

    /// Replaces a holder's `old` charges by its `new` ones.
    pub fn change(&mut self, vhost: Option<VhostKey>, old: Charges, new: Charges) {
        if old == new {
            return;
        }
        let of_vhost = self.by_vhost.entry(vhost).or_default();
        for sum in [&mut self.total, &mut *of_vhost] {
            sum.clients = sum.clients + new.clients - old.clients;
            sum.definitions = sum.definitions + new.definitions - old.definitions;
            sum.large_output = sum.large_output + new.large_output - old.large_output;
        }
        if *of_vhost == Charges::default() {
            self.by_vhost.remove(&vhost);
        }
    }

    pub fn change_definitions(&mut self, vhost: VhostKey, old: usize, new: usize) {
        let charges = |definitions| Charges { definitions, ..Charges::default() };
        self.change(Some(vhost), charges(old), charges(new));
    }

    /// The pressure if all clients were in one virtual host. No virtual host's is higher.
    #[inline]
    pub fn overall_pressure(&self) -> Pressure {
        self.pressure_of(self.total)
    }

    #[inline]
    fn pressure_of(&self, Charges { clients, .. }: Charges) -> Pressure {
        match self.free() {
            free if clients <= free.max(GUARANTEED / 2) => Pressure::Low,
            free if clients <= free.saturating_mul(4).max(GUARANTEED) => Pressure::High,
            _ => Pressure::Critical,
        }
    }

    /// If any virtual host is under critical pressure, returns the one whose clients hold the most.
    pub fn largest_holder_if_critical(&self) -> Option<Option<VhostKey>> {
        self.by_vhost.values().find(|&&charges| self.pressure_of(charges) == Pressure::Critical)?;
        self.by_vhost.iter().max_by_key(|(_, charges)| charges.held()).map(|(&vhost, _)| vhost)
    }

    /// Only memory that is held by large output is worth waiting for, since that frees itself.
    pub fn has_room_for_large_input(&self, size: usize) -> bool {
        self.total.large_output == 0 || size + size / 2 <= self.free()
    }

    /// Definitions cannot be taken back the way a client can be closed, so they get less room.
    pub fn has_room_for_definitions(&self, vhost: VhostKey, size: usize) -> bool {
        let wanted = self.of(Some(vhost)).definitions + size;
        wanted <= GUARANTEED / 8 || wanted + size <= self.free().saturating_mul(2)
    }

    /// One large message can always be on its way, so no limit keeps a stored one from leaving.
    pub fn has_room_for_large_output(&self, vhost: Option<VhostKey>, size: usize) -> bool {
        // Each client is charged for a message that several share, but it is in memory only once.
        let held = self.of(vhost).large_output.min(self.store);
        self.total.large_output == 0 || held + size <= self.free()
    }
}
