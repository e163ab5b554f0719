//! Whose turn it is among a queue's consumers.
//!
//! Consumers of one priority stand in a line: the first is served and goes to the back. One with
//! no room leaves the line until it has, so a thousand busy workers cost an idle one nothing.

use std::collections::{BTreeSet, VecDeque};

use crate::arena::Key;
use crate::broker::clients::Consumer;

#[derive(Default)]
pub struct Rotation {
    /// In the order in which they subscribed.
    members: BTreeSet<Key<Consumer>>,
    /// The highest priority comes first, and no line is empty. Lines may hold former members.
    lines: Vec<(i64, VecDeque<Key<Consumer>>)>,
    /// Members gone since the lines were last swept.
    departures: usize,
}

impl Rotation {
    pub fn members(&self) -> &BTreeSet<Key<Consumer>> {
        &self.members
    }

    pub fn add(&mut self, consumer: Key<Consumer>) {
        self.members.insert(consumer);
    }

    pub fn remove(&mut self, consumer: Key<Consumer>) {
        self.members.remove(&consumer);
        self.departures += 1;
        if self.departures > self.members.len() {
            self.departures = 0;
            self.lines.retain_mut(|(_, line)| {
                line.retain(|consumer| self.members.contains(consumer));
                !line.is_empty()
            });
        }
    }

    pub fn join_line(&mut self, consumer: Key<Consumer>, priority: i64) {
        match self.lines.binary_search_by(|(own, _)| priority.cmp(own)) {
            Ok(at) => self.lines[at].1.push_back(consumer),
            Err(at) => self.lines.insert(at, (priority, VecDeque::from([consumer]))),
        }
    }

    #[inline(always)]
    pub fn next(&self) -> Option<Key<Consumer>> {
        self.lines.first()?.1.front().copied()
    }

    /// Sends `next` to the back of its line.
    #[inline(always)]
    pub fn rotate(&mut self) {
        let line = &mut self.lines[0].1;
        if line.len() > 1
            && let Some(served) = line.pop_front()
        {
            line.push_back(served);
        }
    }

    /// Takes `next` out of its line.
    pub fn step_aside(&mut self) {
        self.lines[0].1.pop_front();
        if self.lines[0].1.is_empty() {
            self.lines.remove(0);
        }
    }
}
