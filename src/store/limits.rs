//! The limits on memory and disk space, and when the caller must stop adding entries.

use super::{Shortage, Store, Usage};

impl Store {
    /// Whether those who add persistent entries should pause until the disk has caught up.
    pub fn journal_is_behind(&self) -> bool {
        self.durable
            .as_ref()
            .is_some_and(|it| it.journal.is_behind(&it.log) && !it.section_must_finish())
    }

    /// Whether all who add entries should pause until paging has caught up.
    pub fn cache_is_behind(&self) -> bool {
        self.durable.as_ref().is_some_and(|durable| {
            let slack = self.memory_budget / 8 + durable.loader.pinned_bytes;
            self.lanes.cache.resident_bytes > self.cache_limit().saturating_add(slack)
                && !durable.section_must_finish()
        })
    }

    /// Why no entries should be added for now. It ends by itself.
    pub fn shortage(&self) -> Option<Shortage> {
        if self.durable.as_ref().is_some_and(|durable| durable.log.space.is_short()) {
            return Some(Shortage::Disk);
        }
        self.lacks_memory().then_some(Shortage::Memory)
    }

    /// Whether memory is short. `shortage` hides that while the disk is short too.
    pub fn lacks_memory(&self) -> bool {
        self.memory_is_short || self.memory_held() > self.memory_limit() || self.memory_budget == 0
    }

    /// A memory budget of zero blocks all publishers.
    pub fn set_memory_budget(&mut self, bytes: usize) {
        self.memory_budget = bytes;
        self.has_unseen_change = true;
    }

    /// With a disk, there is a shortage when the index of the entries takes more memory than this,
    /// or than the memory budget if that is larger.
    pub fn set_index_limit(&mut self, bytes: usize) {
        self.index_limit = bytes;
    }

    pub fn set_disk_free_limit(&mut self, bytes: u64) {
        if let Some(durable) = &mut self.durable {
            durable.log.space.set_free_limit(bytes);
        }
    }

    pub fn memory_used(&self) -> usize {
        let cache = &self.lanes.cache;
        cache.resident_bytes + cache.in_transit.bytes + cache.index_bytes()
    }

    pub fn memory_budget(&self) -> usize {
        self.memory_budget
    }

    /// For reports. It makes a system call, so it is too slow for every turn.
    pub fn usage(&self) -> Usage {
        Usage {
            memory_used: self.memory_used() as u64,
            memory_budget: self.memory_budget as u64,
            ..self.durable.as_ref().map(|durable| durable.log.usage()).unwrap_or_default()
        }
    }

    /// How many bytes of chunks may be in memory before eviction starts. It starts an eighth short
    /// of the memory budget, which is where writers pause.
    pub(super) fn cache_limit(&self) -> usize {
        let budget = self.memory_budget;
        let least = if self.durable.is_some() { budget / 4 } else { 0 };
        (budget - budget / 8).saturating_sub(self.lanes.cache.index_bytes()).max(least)
    }

    /// Notes whether memory is short. A shortage lasts until an eighth of the limit is free again,
    /// so that publishers are not blocked and unblocked in every turn.
    pub(super) fn update_memory_shortage(&mut self) {
        let limit = self.memory_limit();
        self.memory_is_short =
            self.memory_held() > if self.memory_is_short { limit - limit / 8 } else { limit };
    }

    /// The memory that only removing entries can free.
    fn memory_held(&self) -> usize {
        let cache = &self.lanes.cache;
        let entries = cache.resident_bytes + cache.in_transit.bytes;
        cache.index_bytes() + if self.durable.is_some() { 0 } else { entries }
    }

    /// With a disk, only the index of a vast backlog can reach this.
    fn memory_limit(&self) -> usize {
        if self.durable.is_some() {
            self.memory_budget.max(self.index_limit)
        } else {
            self.memory_budget
        }
    }
}
