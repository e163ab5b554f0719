//! What has happened to the entries of a page, beyond being ready or held.
//!
//! Most pages have no history, so a page allocates one only when it is first needed.

use std::collections::{BTreeMap, VecDeque};

use super::slots::Slots;

#[derive(Clone, Default)]
pub struct History {
    /// How often each entry was put back and counted.
    pub requeues: SlotCounts,
    /// How often the caller has said that an entry's consumer failed.
    pub failures: SlotCounts,
    /// The held entries that are recorded as delivered. A restart counts a requeue and a failure.
    pub delivered: Slots,
    /// The held entries that stay held after a restart, by slot.
    pub marks: BTreeMap<u16, Mark>,
    /// In order. An entry has at most one of each kind.
    pub timers: VecDeque<EntryTimer>,
    /// The slots whose history has changed since the page's last statement in the log. The next
    /// statement has only those. Otherwise one timer that fires would write a thousand again.
    /// `None` stands for all slots.
    pub changed: Option<Slots>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryTimer {
    pub time: u64,
    pub slot: u16,
    pub kind: TimerKind,
    /// The entry's weight, so that its ticket can be made without reading it.
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerKind {
    /// The entry is held until then.
    Wait,
    /// The entry is ready or held as usual, and expires then.
    Expiry,
}

impl EntryTimer {
    /// The time of an expiry that came while its entry was held.
    pub const SUSPENDED: u64 = 1 << 62;

    /// The timer for when its entry is ready again. A suspended one is then due at once.
    pub fn resumed(self) -> Self {
        Self { time: if self.time == Self::SUSPENDED { 0 } else { self.time }, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Mark {
    /// The caller's own value, such as the reason for which the entry awaits dead-lettering.
    pub value: u8,
    /// The entry's weight, so that a restart can make its ticket without reading it.
    pub weight: u32,
}

/// A number for each slot. Most take one byte, since every entry of a large backlog may have one.
#[derive(Clone, Default)]
pub struct SlotCounts {
    /// Slots past the end count zero. `u8::MAX` says that the number is in `large`.
    small: Vec<u8>,
    large: BTreeMap<u16, u32>,
}

impl SlotCounts {
    #[inline]
    pub fn get(&self, slot: u16) -> u32 {
        match self.small.get(usize::from(slot)).copied().unwrap_or(0) {
            u8::MAX => self.large[&slot],
            count => count.into(),
        }
    }

    pub fn add(&mut self, slot: u16, count: u32) {
        self.set(slot, self.get(slot).saturating_add(count));
    }

    fn set(&mut self, slot: u16, count: u32) {
        let index = usize::from(slot);
        if count > 0 && index >= self.small.len() {
            self.small.resize(index + 1, 0);
        }
        if let Some(small) = self.small.get_mut(index) {
            *small = count.try_into().unwrap_or(u8::MAX);
        }
        if count >= u8::MAX.into() {
            self.large.insert(slot, count);
        }
    }

    /// The slots whose number is not zero, each with its number.
    pub fn iter(&self) -> impl Iterator<Item = (u16, u32)> {
        let slots = (0..).zip(&self.small).filter(|&(_, &count)| count > 0);
        slots.map(|(slot, _)| (slot, self.get(slot)))
    }

    fn restricted_to(&self, slots: &Slots) -> Self {
        let kept = |(slot, &count)| if slots.contains(slot) { count } else { 0 };
        let mut large = self.large.clone();
        large.retain(|&slot, _| slots.contains(slot));
        Self { small: (0..).zip(&self.small).map(kept).collect(), large }
    }
}

impl History {
    pub fn note_changed(&mut self, slot: u16) {
        if let Some(changed) = self.changed.as_mut().filter(|changed| !changed.contains(slot)) {
            changed.insert(slot);
        }
    }

    /// Forgets what applied only while the entry was held. Returns whether there was anything.
    pub fn release(&mut self, slot: u16) -> bool {
        self.note_changed(slot);
        self.delivered.remove(slot) | self.marks.remove(&slot).is_some()
    }

    /// Counts against each delivered entry, since a restart has taken it from its consumer.
    pub fn return_delivered(&mut self) {
        for slot in std::mem::take(&mut self.delivered).iter() {
            self.requeues.add(slot, 1);
            self.failures.add(slot, 1);
        }
    }

    /// The weight of the entries that stay held after a restart.
    pub fn held_weight(&self) -> u64 {
        let waits = self.timers.iter().filter(|timer| timer.kind == TimerKind::Wait);
        let weights = waits.map(|it| it.weight).chain(self.marks.values().map(|it| it.weight));
        weights.map(u64::from).sum()
    }

    /// What the page's next statement must say about its `persistent` entries.
    pub fn take_changes(&mut self, persistent: &Slots) -> Self {
        let changed = self.changed.replace(Slots::default());
        let changed = changed.map(|all| all.iter().filter(|&it| persistent.contains(it)).collect());
        let restricted = self.restricted_to(changed.as_ref().unwrap_or(persistent));
        Self { changed, ..restricted }
    }

    /// Replays what [`take_changes`](Self::take_changes) returned. It leaves the timers unsorted.
    pub fn apply_changes(&mut self, changes: Self) {
        let Some(changed) = &changes.changed else { return *self = changes };
        for slot in changed.iter() {
            self.release(slot);
            self.requeues.set(slot, changes.requeues.get(slot));
            self.failures.set(slot, changes.failures.get(slot));
            if changes.delivered.contains(slot) {
                self.delivered.insert(slot);
            }
        }
        self.marks.extend(changes.marks);
        self.timers.retain(|timer| !changed.contains(timer.slot));
        self.timers.extend(changes.timers);
    }

    /// A copy that covers only `slots`.
    pub fn restricted_to(&self, slots: &Slots) -> Self {
        let mut marks = self.marks.clone();
        marks.retain(|&slot, _| slots.contains(slot));
        Self {
            requeues: self.requeues.restricted_to(slots),
            failures: self.failures.restricted_to(slots),
            delivered: self.delivered.iter().filter(|&slot| slots.contains(slot)).collect(),
            marks,
            timers: self.timers.iter().copied().filter(|it| slots.contains(it.slot)).collect(),
            changed: None,
        }
    }
}
