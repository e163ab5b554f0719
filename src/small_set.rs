//! An ordered set that needs no allocation for its first item.
//!
//! A `BTreeSet` makes room for eleven at once. Most queues have one binding and one consumer, and
//! most clients one session, so with many small clients that room would be a fifth of all memory.

use std::collections::BTreeSet;

pub struct SmallSet<T> {
    /// The least item. It is `None` only if the set is empty.
    first: Option<T>,
    rest: BTreeSet<T>,
}

impl<T> Default for SmallSet<T> {
    fn default() -> Self {
        Self { first: None, rest: BTreeSet::new() }
    }
}

impl<T: Ord> SmallSet<T> {
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn first(&self) -> Option<&T> {
        self.first.as_ref()
    }

    pub fn last(&self) -> Option<&T> {
        self.rest.last().or(self.first())
    }

    pub fn contains(&self, item: &T) -> bool {
        self.first() == Some(item) || self.rest.contains(item)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.first.iter().chain(&self.rest)
    }

    pub fn insert(&mut self, item: T) {
        match &mut self.first {
            None => self.first = Some(item),
            Some(first) if item < *first => _ = self.rest.insert(std::mem::replace(first, item)),
            Some(first) if item > *first => _ = self.rest.insert(item),
            Some(_) => {}
        }
    }

    pub fn remove(&mut self, item: &T) {
        if self.first() == Some(item) {
            self.first = self.rest.pop_first();
        } else {
            self.rest.remove(item);
        }
    }
}
