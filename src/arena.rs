//! A slab whose keys are typed and notice when they are stale.
//!
//! A slab reuses a slot at once, while timers, deliveries and confirms outlive what they name. A
//! key therefore never finds a later value in the same slot.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

use slab::Slab;

/// A key is one word: the slot in these low bits, and a serial number above them.
const SLOT_BITS: u32 = 24;

/// An arena with room for no more values than this is never shrunk.
const SMALL: usize = 256;

/// Names one value of an [`Arena`]. Keys sort in the order in which they were made.
pub struct Key<T>(NonZeroU64, PhantomData<fn() -> T>);

impl<T> Key<T> {
    /// A small index, unique among the values that are alive together.
    pub fn slot(self) -> usize {
        (self.0.get() & ((1 << SLOT_BITS) - 1)) as usize
    }

    /// Counts the arena's insertions from 1.
    pub fn serial(self) -> u64 {
        self.0.get() >> SLOT_BITS
    }
}

// By hand, since a derive would ask the same of `T`.
impl<T> Copy for Key<T> {}
impl<T> Eq for Key<T> {}

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> PartialEq for Key<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Ord for Key<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> PartialOrd for Key<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> fmt::Debug for Key<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "#{}", self.serial())
    }
}

/// Owns values of one kind. Index it with a key known to be alive; otherwise use `get`.
///
/// `K` is the type in its keys. It can differ from `T`, so that code can hold a key without
/// importing what the key names.
pub struct Arena<T, K = T> {
    slots: Slab<(Key<K>, T)>,
    insertions: u64,
    removals_since_shrinking: usize,
}

impl<T, K> Default for Arena<T, K> {
    fn default() -> Self {
        Self { slots: Slab::new(), insertions: 0, removals_since_shrinking: 0 }
    }
}

impl<T, K> Arena<T, K> {
    pub fn insert(&mut self, value: T) -> Key<K> {
        let entry = self.slots.vacant_entry();
        assert!(entry.key() < 1 << SLOT_BITS, "the limits keep every arena smaller than this");
        self.insertions += 1;
        let word = NonZeroU64::new(self.insertions << SLOT_BITS | entry.key() as u64);
        let key = Key(word.unwrap_or(NonZeroU64::MAX), PhantomData);
        entry.insert((key, value));
        key
    }

    pub fn remove(&mut self, key: Key<K>) -> Option<T> {
        let value = self.contains(key).then(|| self.slots.remove(key.slot()).1)?;
        // Shrinking can visit every slot, so it is tried only after many removals.
        self.removals_since_shrinking += 1;
        let is_sparse = self.slots.capacity() > (4 * self.len()).max(SMALL);
        if is_sparse && self.removals_since_shrinking > self.len() {
            self.removals_since_shrinking = 0;
            self.slots.shrink_to_fit();
        }
        Some(value)
    }

    /// The bytes of the vacant slots, beyond as many as there are values. A slab shrinks only from
    /// its end, so one value can keep all the slots before it.
    pub fn excess_memory(&self) -> usize {
        self.slots.capacity().saturating_sub(2 * self.len()) * size_of::<(Key<K>, T)>()
    }

    /// The key of the value that is now in `slot`.
    pub fn key_at(&self, slot: usize) -> Option<Key<K>> {
        self.slots.get(slot).map(|(key, _)| *key)
    }

    pub fn contains(&self, key: Key<K>) -> bool {
        self.get(key).is_some()
    }

    /// Returns `None` once the value is gone, even if its slot has been reused.
    #[inline]
    pub fn get(&self, key: Key<K>) -> Option<&T> {
        let (current, value) = self.slots.get(key.slot())?;
        (*current == key).then_some(value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key<K>) -> Option<&mut T> {
        let (current, value) = self.slots.get_mut(key.slot())?;
        (*current == key).then_some(value)
    }

    /// How many values there have ever been.
    pub fn insertions(&self) -> u64 {
        self.insertions
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key<K>, &T)> {
        self.slots.iter().map(|(_, (key, value))| (*key, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Key<K>, &mut T)> {
        self.slots.iter_mut().map(|(_, (key, value))| (*key, value))
    }

    /// A copy of the keys, for a walk that changes the arena or takes several turns.
    pub fn keys(&self) -> Vec<Key<K>> {
        self.iter().map(|(key, _)| key).collect()
    }
}

impl<T, K> Index<Key<K>> for Arena<T, K> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, key: Key<K>) -> &T {
        self.get(key).expect("a live key")
    }
}

impl<T, K> IndexMut<Key<K>> for Arena<T, K> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, key: Key<K>) -> &mut T {
        self.get_mut(key).expect("a live key")
    }
}

/// More values for the keys of an [`Arena`] that somebody else owns, found by slot.
pub struct KeyMap<K, T> {
    slots: Vec<Option<(Key<K>, T)>>,
}

impl<K, T> Default for KeyMap<K, T> {
    fn default() -> Self {
        Self { slots: Vec::new() }
    }
}

impl<K, T> KeyMap<K, T> {
    pub fn insert(&mut self, key: Key<K>, value: T) {
        self.slots.resize_with(self.slots.len().max(key.slot() + 1), || None);
        self.slots[key.slot()] = Some((key, value));
    }

    pub fn remove(&mut self, key: Key<K>) -> Option<T> {
        let slot = self.slots.get_mut(key.slot())?;
        slot.take_if(|(current, _)| *current == key).map(|(_, value)| value)
    }

    #[inline]
    pub fn get(&self, key: Key<K>) -> Option<&T> {
        let (current, value) = self.slots.get(key.slot())?.as_ref()?;
        (*current == key).then_some(value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key<K>) -> Option<&mut T> {
        let (current, value) = self.slots.get_mut(key.slot())?.as_mut()?;
        (*current == key).then_some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key<K>, &T)> {
        self.slots.iter().flatten().map(|(key, value)| (*key, value))
    }
}

/// Keys that have work to do, first in first out. Pushing a key that is listed does nothing.
///
/// When keys are left over from an earlier round, `pop` alternates between the oldest of those, the
/// newest of those, and the keys pushed since. So a key that comes just after thousands of others
/// does not wait for them all, and no key starves.
pub struct RunQueue<T> {
    order: VecDeque<Key<T>>,
    left_over: VecDeque<Key<T>>,
    /// Which of the three has its turn.
    turn: u8,
    /// By slot, the key that is listed.
    listed: Vec<Option<Key<T>>>,
}

impl<T> Default for RunQueue<T> {
    fn default() -> Self {
        Self { order: VecDeque::new(), left_over: VecDeque::new(), turn: 0, listed: Vec::new() }
    }
}

impl<T> RunQueue<T> {
    #[inline(always)]
    pub fn push(&mut self, key: Key<T>) {
        if !self.contains(key) {
            self.add(key);
        }
    }

    #[inline]
    pub fn contains(&self, key: Key<T>) -> bool {
        self.listed.get(key.slot()) == Some(&Some(key))
    }

    #[inline(never)]
    fn add(&mut self, key: Key<T>) {
        self.listed.resize(self.listed.len().max(key.slot() + 1), None);
        self.listed[key.slot()] = Some(key);
        self.order.push_back(key);
    }

    /// The key may have gone stale while it waited.
    pub fn pop(&mut self) -> Option<Key<T>> {
        let key =
            if self.left_over.is_empty() { self.order.pop_front() } else { self.pop_fairly() }?;
        self.listed[key.slot()].take_if(|listed| *listed == key);
        Some(key)
    }

    fn pop_fairly(&mut self) -> Option<Key<T>> {
        self.turn = (self.turn + 1) % 3;
        match self.turn {
            0 if !self.order.is_empty() => self.order.pop_front(),
            1 => self.left_over.pop_back(),
            _ => self.left_over.pop_front(),
        }
    }

    /// The turn's work budget is spent, and whoever is still listed is left over.
    pub fn end_round(&mut self) {
        self.left_over.append(&mut self.order);
    }

    /// Moves every key to the end of `other`.
    pub fn move_to(&mut self, other: &mut Self) {
        while let Some(key) = self.pop() {
            other.push(key);
        }
    }

    pub fn len(&self) -> usize {
        self.order.len() + self.left_over.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
