//! Which of a queue's consumers gets the next message.
//!
//! Consumers of one priority form a line: the first gets a message and goes to the back. One that
//! cannot take a message leaves the line until it can, so busy consumers cost the others nothing.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use crate::broker::keys::ConsumerKey;
use crate::small_set::SmallSet;

#[derive(Default)]
pub struct RoundRobin {
    /// All the queue's consumers, in the order in which they subscribed.
    members: SmallSet<ConsumerKey>,
    /// One line for each consumer priority, highest first. No line is empty. A cancelled consumer
    /// may stay in its line for a while, and dispatch skips it.
    lines: Vec<(i64, VecDeque<ConsumerKey>)>,
    /// How many members have been removed since the lines were last cleared of former members.
    removed: usize,
    /// These two are used only by a queue that has a single active consumer.
    pub active: Option<ConsumerKey>,
    ranking: BTreeSet<(Reverse<i64>, ConsumerKey)>,
}

impl RoundRobin {
    pub fn members(&self) -> &SmallSet<ConsumerKey> {
        &self.members
    }

    pub fn add(&mut self, consumer: ConsumerKey) {
        self.members.insert(consumer);
    }

    /// Makes a member a candidate for the place of the single active consumer.
    pub fn add_candidate(&mut self, consumer: ConsumerKey, priority: i64) {
        self.ranking.insert((Reverse(priority), consumer));
    }

    /// The oldest of the candidates with the highest priority.
    pub fn highest_ranked(&self) -> Option<ConsumerKey> {
        self.ranking.first().map(|&(_, consumer)| consumer)
    }

    pub fn clear_lines(&mut self) {
        self.lines.clear();
    }

    pub fn remove(&mut self, consumer: ConsumerKey, priority: i64) {
        self.ranking.remove(&(Reverse(priority), consumer));
        self.members.remove(&consumer);
        self.removed += 1;
        if self.removed > self.members.len() {
            self.removed = 0;
            self.lines.retain_mut(|(_, line)| {
                line.retain(|consumer| self.members.contains(consumer));
                !line.is_empty()
            });
        }
    }

    pub fn join_line(&mut self, consumer: ConsumerKey, priority: i64) {
        match self.lines.binary_search_by(|(own, _)| priority.cmp(own)) {
            Ok(at) => self.lines[at].1.push_back(consumer),
            Err(at) => {
                self.lines.reserve_exact(1); // Most queues never have a second.
                self.lines.insert(at, (priority, VecDeque::from([consumer])));
            }
        }
    }

    #[inline]
    pub fn first_in_line(&self) -> Option<ConsumerKey> {
        self.lines.first()?.1.front().copied()
    }

    /// Sends the first in line to the back.
    #[inline]
    pub fn rotate(&mut self) {
        let line = &mut self.lines[0].1;
        if line.len() > 1
            && let Some(served) = line.pop_front()
        {
            line.push_back(served);
        }
    }

    /// Takes the first in line out of it.
    pub fn leave_line(&mut self) {
        self.lines[0].1.pop_front();
        if self.lines[0].1.is_empty() {
            self.lines.remove(0);
        }
    }
}
