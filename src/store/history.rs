//! What has happened to the entries of a page, beyond being ready or held.
//!
//! Most pages have no history, so a page allocates one only when it is first needed.

use std::collections::BTreeMap;

use super::slots::Slots;

#[derive(Clone, Default)]
pub struct History {
    /// How often each entry was put back and counted, by slot. Missing slots count zero.
    pub returns: Vec<u32>,
    /// The held entries that are recorded as delivered. A restart counts a return for each.
    pub delivered: Slots,
    /// The held entries that stay held after a restart, by slot.
    pub marks: BTreeMap<u16, Mark>,
}

#[derive(Clone, Copy)]
pub struct Mark {
    /// The caller's own value, such as the reason for which the entry awaits dead-lettering.
    pub value: u8,
    /// The entry's weight, so that a restart can make its ticket without reading it.
    pub weight: u32,
}

impl History {
    pub fn returns_of(&self, slot: u16) -> u32 {
        self.returns.get(usize::from(slot)).copied().unwrap_or(0)
    }

    pub fn set_returns(&mut self, slot: u16, count: u32) {
        let slot = usize::from(slot);
        self.returns.resize(self.returns.len().max(slot + 1), 0);
        self.returns[slot] = count;
    }

    pub fn count_return(&mut self, slot: u16) {
        self.set_returns(slot, self.returns_of(slot).saturating_add(1));
    }

    /// Forgets what applied only while the entry was held. Returns whether there was anything.
    pub fn release(&mut self, slot: u16) -> bool {
        self.delivered.remove(slot) | self.marks.remove(&slot).is_some()
    }

    /// Counts a return for each delivered entry, since a restart has taken it from its consumer.
    pub fn return_delivered(&mut self) {
        std::mem::take(&mut self.delivered).iter().for_each(|slot| self.count_return(slot));
    }

    /// A copy that covers only `slots`.
    pub fn restricted_to(&self, slots: &Slots) -> Self {
        let counts = (0..).zip(&self.returns);
        let mut marks = self.marks.clone();
        marks.retain(|&slot, _| slots.contains(slot));
        Self {
            returns: counts.map(|(slot, &n)| if slots.contains(slot) { n } else { 0 }).collect(),
            delivered: self.delivered.iter().filter(|&slot| slots.contains(slot)).collect(),
            marks,
        }
    }
}
