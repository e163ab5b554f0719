//! The binding keys of a topic exchange, as a trie of words.
//!
//! Matching reads the routing key a word at a time, and keeps the set of all nodes that the words so
//! far can reach. So it never backtracks, and costs no more than nodes times words.

use std::collections::BTreeMap;
use std::mem;

use slab::Slab;

use crate::broker::limits::ROUTING_STEPS;

const ROOT: usize = 0;

#[derive(Default)]
struct Node {
    /// One child is kept apart from the others, since most nodes have no more and a map is large.
    first_word: Option<(Box<[u8]>, u32)>,
    other_words: BTreeMap<Box<[u8]>, u32>,
    /// The child for `*`, which takes exactly one word.
    star: Option<u32>,
    /// The child for `#`, which takes any number.
    hash: Option<u32>,
    is_hash: bool,
    /// Set if a binding key ends here.
    value: Option<u32>,
}

impl Node {
    fn child(&self, word: &[u8]) -> Option<usize> {
        match word {
            b"*" => index(self.star),
            b"#" => index(self.hash),
            _ => self.literal_child(word),
        }
    }

    #[inline]
    fn literal_child(&self, word: &[u8]) -> Option<usize> {
        match &self.first_word {
            Some((first, child)) if **first == *word => index(Some(*child)),
            _ => index(self.other_words.get(word).copied()),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<usize>) {
        let is_first = self.first_word.as_ref().is_none_or(|(first, _)| **first == *word);
        match (word, child.map(|child| child as u32)) {
            (b"*", child) => self.star = child,
            (b"#", child) => self.hash = child,
            (_, Some(child)) if is_first => self.first_word = Some((word.into(), child)),
            (_, Some(child)) => drop(self.other_words.insert(word.into(), child)),
            (_, None) if is_first => self.first_word = self.other_words.pop_first(),
            (_, None) => drop(self.other_words.remove(word)),
        }
    }

    fn is_unused(&self) -> bool {
        self.value.or(self.star).or(self.hash).is_none() && self.first_word.is_none()
    }
}

/// Nodes hold their indexes in 32 bits, to be small.
#[inline]
fn index(stored: Option<u32>) -> Option<usize> {
    stored.map(|index| index as usize)
}

/// The empty key has no words, while `.` has two empty ones.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(key.is_empty().into())
}

/// The nodes that the words so far can reach. It is kept between matches to reuse its memory.
#[derive(Default)]
pub struct ActiveNodes {
    current: Vec<usize>,
    next: Vec<usize>,
}

#[derive(Default)]
pub struct TopicTrie {
    nodes: Slab<Node>,
}

impl TopicTrie {
    pub fn insert(&mut self, binding_key: &[u8], value: usize) {
        if self.nodes.is_empty() {
            self.nodes.insert(Node::default());
        }
        let mut at = ROOT;
        for word in words(binding_key) {
            let parent = at;
            at = self.nodes[parent].child(word).unwrap_or_else(|| {
                let child = self.nodes.insert(Node { is_hash: word == b"#", ..Node::default() });
                self.nodes[parent].set_child(word, Some(child));
                child
            });
        }
        self.nodes[at].value = Some(value as u32);
    }

    /// Removes a key that was inserted, and the nodes that only it needed.
    pub fn remove(&mut self, binding_key: &[u8]) {
        let (mut path, mut at) = (Vec::new(), ROOT);
        for word in words(binding_key) {
            path.push((at, word));
            at = self.nodes[at].child(word).expect("an inserted key");
        }
        self.nodes[at].value = None;
        while let Some((parent, word)) = path.pop().filter(|_| self.nodes[at].is_unused()) {
            self.nodes.remove(at);
            self.nodes[parent].set_child(word, None);
            at = parent;
        }
    }

    /// Reports the value of each binding key that matches. Returns how many steps that took, and
    /// gives up once they exceed [`ROUTING_STEPS`].
    pub fn find(
        &self,
        routing_key: &[u8],
        active: &mut ActiveNodes,
        found: impl FnMut(usize),
    ) -> usize {
        let mut steps = 0;
        active.current.clear();
        self.enter(Some(ROOT).filter(|_| !self.nodes.is_empty()), &mut active.current);
        for word in words(routing_key) {
            steps += active.current.len();
            if steps > ROUTING_STEPS {
                return steps;
            }
            for at in active.current.drain(..) {
                let node = &self.nodes[at];
                self.enter(node.literal_child(word), &mut active.next);
                self.enter(index(node.star), &mut active.next);
                if node.is_hash {
                    active.next.push(at);
                }
            }
            if active.next.len() > 1 {
                active.next.sort_unstable();
                active.next.dedup();
            }
            mem::swap(&mut active.current, &mut active.next);
        }
        active.current.iter().filter_map(|&at| index(self.nodes[at].value)).for_each(found);
        steps
    }

    /// Adds a node, and each `#` straight after it, since that may take no word at all.
    #[inline]
    fn enter(&self, mut node: Option<usize>, nodes: &mut Vec<usize>) {
        while let Some(at) = node {
            nodes.push(at);
            node = index(self.nodes[at].hash);
        }
    }
}
