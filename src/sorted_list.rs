//! An ordered set of items that are found by a key, in little memory.
//!
//! The nodes of a `BTreeSet` stay half empty when keys come in order, as ids always do and topics
//! mostly. This is
//! a list of short sorted vectors instead, and each has only a few spare places.

use std::ops::Bound;

/// A chunk with more items is split, which bounds how many an insertion moves.
const MAX_CHUNK: usize = 128;
/// By how many places a full chunk grows.
const GROWTH: usize = 8;

pub trait Keyed {
    type Key: Ord + ?Sized;

    fn key(&self) -> &Self::Key;
}

impl<K: Ord, V> Keyed for (K, V) {
    type Key = K;

    fn key(&self) -> &K {
        &self.0
    }
}

pub struct SortedList<T> {
    /// No chunk is empty, and all of its items come before those of the next.
    chunks: Vec<Vec<T>>,
    count: usize,
}

impl<T> Default for SortedList<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), count: 0 }
    }
}

impl<T: Keyed> SortedList<T> {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flatten()
    }

    pub fn get(&self, key: &T::Key) -> Option<&T> {
        self.first_from(Bound::Included(key)).filter(|&item| item.key() == key)
    }

    pub fn first_from(&self, from: Bound<&T::Key>) -> Option<&T> {
        let (chunk, index) = self.position(from);
        self.chunks.get(chunk)?.get(index)
    }

    /// No item may have the same key yet.
    pub fn insert(&mut self, item: T) {
        if self.chunks.is_empty() {
            self.chunks.push(Vec::new());
        }
        let (at, index) = self.position(Bound::Included(item.key()));
        let chunk = &mut self.chunks[at];
        if chunk.len() == chunk.capacity() {
            chunk.reserve_exact(GROWTH);
        }
        chunk.insert(index, item);
        self.count += 1;
        if chunk.len() > MAX_CHUNK {
            let upper_half = chunk.split_off(MAX_CHUNK / 2);
            chunk.shrink_to_fit();
            self.chunks.insert(at + 1, upper_half);
        }
    }

    pub fn remove(&mut self, key: &T::Key) -> Option<T> {
        let (at, index) = self.position(Bound::Included(key));
        let chunk = self.chunks.get_mut(at)?;
        chunk.get(index).filter(|&item| item.key() == key)?;
        let item = chunk.remove(index);
        self.count -= 1;
        if chunk.is_empty() {
            self.chunks.remove(at);
        } else if chunk.capacity() > chunk.len() + 2 * GROWTH {
            chunk.shrink_to_fit();
        }
        Some(item)
    }

    /// The chunk and the index of the first item within `from`, or else the end of the last chunk.
    fn position(&self, from: Bound<&T::Key>) -> (usize, usize) {
        let is_before = |item: &T| match from {
            Bound::Included(key) => item.key() < key,
            Bound::Excluded(key) => item.key() <= key,
            Bound::Unbounded => false,
        };
        let Some((_, earlier)) = self.chunks.split_last() else { return (0, 0) };
        let at = earlier.partition_point(|chunk| chunk.last().is_some_and(is_before));
        (at, self.chunks[at].partition_point(is_before))
    }
}
