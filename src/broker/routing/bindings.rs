//! The bindings of one exchange, grouped by binding key.

use std::collections::{BTreeMap, VecDeque};

use slab::Slab;

use super::topic::{ActiveNodes, TopicTrie};
use crate::broker::keys::Destination;
use crate::broker::name::Name;
use crate::message::TableBuf;
use crate::store::RecordId;

/// Within its exchange and binding key, a binding is known by its destination and arguments.
pub struct Binding {
    pub destination: Destination,
    /// In canonical form.
    pub arguments: TableBuf,
    /// A hash of the destination's name, for consistent hashing.
    pub name_hash: u32,
    pub record: Option<RecordId>,
}

/// The bindings that share a binding key, sorted by destination. A group is never empty.
pub struct Group {
    pub key: Name,
    pub bindings: VecDeque<Binding>,
}

impl Group {
    fn search(&self, destination: Destination, arguments: &TableBuf) -> Result<usize, usize> {
        let wanted = (destination, arguments);
        self.bindings.binary_search_by(|it| (it.destination, &it.arguments).cmp(&wanted))
    }

    /// Those that lead to `destination`. They differ in their arguments.
    pub fn to(&self, destination: Destination) -> impl Iterator<Item = &Binding> {
        let first = self.bindings.partition_point(|it| it.destination < destination);
        self.bindings.range(first..).take_while(move |it| it.destination == destination)
    }
}

#[derive(Default)]
pub struct Bindings {
    groups: Slab<Group>,
    by_key: BTreeMap<Name, usize>,
    /// Only a topic exchange has one.
    by_pattern: Option<TopicTrie>,
    count: usize,
}

impl Bindings {
    pub fn with_patterns() -> Self {
        Self { by_pattern: Some(TopicTrie::default()), ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.by_key.values().map(|&group| &self.groups[group])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Binding)> {
        self.groups().flat_map(|group| group.bindings.iter().map(|binding| (&group.key, binding)))
    }

    pub fn group(&self, key: &[u8]) -> Option<&Group> {
        self.by_key.get(key).map(|&group| &self.groups[group])
    }

    /// Reports each group whose key matches as a topic pattern. Returns the steps taken.
    pub fn find_topic<'a>(
        &'a self,
        key: &[u8],
        active: &mut ActiveNodes,
        mut found: impl FnMut(&'a Group),
    ) -> usize {
        let trie = self.by_pattern.as_ref();
        trie.map_or(0, |trie| trie.find(key, active, |group| found(&self.groups[group])))
    }

    pub fn contains(&self, key: &str, destination: Destination, arguments: &TableBuf) -> bool {
        self.group(key.as_bytes()).is_some_and(|it| it.search(destination, arguments).is_ok())
    }

    pub fn insert(&mut self, key: &Name, binding: Binding) {
        let group = *self.by_key.entry(key.clone()).or_insert_with(|| {
            let group = self
                .groups
                .insert(Group { key: key.clone(), bindings: VecDeque::with_capacity(1) });
            self.by_pattern.iter_mut().for_each(|trie| trie.insert(key.as_bytes(), group));
            group
        });
        let group = &mut self.groups[group];
        if let Err(at) = group.search(binding.destination, &binding.arguments) {
            group.bindings.insert(at, binding);
            self.count += 1;
        }
    }

    pub fn remove(
        &mut self,
        key: &str,
        destination: Destination,
        arguments: &TableBuf,
    ) -> Option<Binding> {
        let index = *self.by_key.get(key.as_bytes())?;
        let group = &mut self.groups[index];
        let binding = group.bindings.remove(group.search(destination, arguments).ok()?)?;
        self.count -= 1;
        if group.bindings.is_empty() {
            self.groups.remove(index);
            self.by_key.remove(key.as_bytes());
            self.by_pattern.iter_mut().for_each(|trie| trie.remove(key.as_bytes()));
        }
        Some(binding)
    }
}
