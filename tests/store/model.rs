//! A random workload that uses every call, checked against plain maps as it goes.

use std::collections::BTreeMap;

use fastrand::Rng;
use leveret::store::*;

use crate::rig::{Rig, body};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Message {
    number: u64,
    size: u32,
    requeues: u32,
}

/// All that a restart must bring back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    records: BTreeMap<RecordId, Vec<u8>>,
    lanes: BTreeMap<Owner, Vec<Message>>,
}

#[derive(Clone, Copy)]
struct Stored {
    message: Message,
    is_persistent: bool,
    is_held: bool,
    was_taken: bool,
}

struct Queue {
    lane: LaneKey,
    owner: Option<Owner>,
    entries: Vec<Stored>,
    /// The tickets of held entries, by number.
    tickets: BTreeMap<u64, Ticket>,
}

pub struct Workload {
    pub rig: Rig,
    random: Rng,
    records: BTreeMap<RecordId, Vec<u8>>,
    queues: Vec<Queue>,
    next_number: u64,
    /// The state after each step, from the last one that was confirmed on.
    pub history: Vec<(Option<SyncPoint>, Saved)>,
}

impl Workload {
    /// Starts from whatever the store recovered, which it reads without taking anything.
    pub fn new(mut rig: Rig, seed: u64) -> Result<Self, Error> {
        let mut queues = Vec::new();
        for (owner, lane) in rig.recovered.lanes.clone() {
            let (mut entries, mut sequence) = (Vec::new(), 0);
            while let Some(entry) = rig.fetch(lane, |store| store.ready_from(lane, sequence))? {
                sequence = entry.ticket.sequence + 1;
                let (number, size) = (entry.number(), entry.ticket.weight);
                let message = Message { number, size, requeues: entry.requeues };
                let was_taken = entry.redelivered;
                entries.push(Stored { message, is_persistent: true, is_held: false, was_taken });
            }
            queues.push(Queue { lane, owner: Some(owner), entries, tickets: BTreeMap::new() });
        }
        let records =
            rig.recovered.records.iter().map(|(id, bytes)| (*id, bytes.to_vec())).collect();
        let (random, next_number) = (Rng::with_seed(seed), seed << 32);
        let mut workload = Self { rig, random, records, queues, next_number, history: Vec::new() };
        workload.history.push((None, workload.saved()));
        workload.check_counts();
        Ok(workload)
    }

    pub fn saved(&self) -> Saved {
        let lanes = self.queues.iter().filter_map(|queue| {
            let persistent = queue.entries.iter().filter(|entry| entry.is_persistent);
            Some((queue.owner?, persistent.map(|entry| entry.message).collect()))
        });
        Saved { records: self.records.clone(), lanes: lanes.collect() }
    }

    pub fn run(&mut self, steps: usize) -> Result<(), Error> {
        (0..steps).try_for_each(|_| self.step())
    }

    /// Reads first, since reading takes turns; then makes changes that must be recovered together.
    fn step(&mut self) -> Result<(), Error> {
        if !self.queues.is_empty() {
            let index = self.random.usize(..self.queues.len());
            (0..self.random.usize(..14)).try_for_each(|_| self.take(index))?;
            self.read(index)?;
        }
        (0..self.random.usize(..12)).for_each(|_| self.change());
        self.check_counts();
        let point = (self.random.u8(..3) == 0).then(|| self.rig.store.request_sync());
        self.history.push((point, self.saved()));
        if self.random.u8(..16) == 0 {
            self.rig.sleep();
        }
        let result = self.rig.try_turn();
        let synced = self.rig.store.synced();
        let confirmed = self.history.iter().rposition(|it| it.0.is_some_and(|it| it <= synced));
        self.history.drain(..confirmed.unwrap_or(0));
        result
    }

    fn take(&mut self, index: usize) -> Result<(), Error> {
        let queue = &mut self.queues[index];
        let taken = self.rig.try_take(queue.lane)?;
        let expected = queue.entries.iter_mut().find(|entry| !entry.is_held);
        assert_eq!(
            taken.as_ref().map(|it| (it.number(), it.requeues, it.redelivered)),
            expected.as_ref().map(|it| (it.message.number, it.message.requeues, it.was_taken)),
        );
        if let (Some(taken), Some(expected)) = (taken, expected) {
            (expected.is_held, expected.was_taken) = (true, true);
            queue.tickets.insert(expected.message.number, taken.ticket);
        }
        Ok(())
    }

    fn read(&mut self, index: usize) -> Result<(), Error> {
        let Queue { lane, tickets, .. } = &self.queues[index];
        if let Some((&number, ticket)) = self.random.choice(tickets) {
            let entry = self.rig.fetch(*lane, |store| store.read(*lane, ticket.sequence))?;
            assert_eq!(entry.map(|entry| entry.number()), Some(number));
        }
        Ok(())
    }

    fn change(&mut self) {
        let Some(index) = self.random.choice(0..self.queues.len()) else { return self.declare() };
        match self.random.u16(..400) {
            0..8 if self.queues.len() < 5 => self.declare(),
            8 => self.delete(index),
            9..11 => {
                let queue = &mut self.queues[index];
                let ready = queue.entries.extract_if(.., |entry| !entry.is_held).count();
                assert_eq!(self.rig.store.purge(queue.lane), ready as u64);
            }
            11..16 => {
                if let Some(Owner { record, .. }) = self.queues[index].owner {
                    let bytes = body(self.random.u64(..), self.random.usize(..200));
                    self.records.insert(record, bytes.clone());
                    self.rig.store.replace_record(record, bytes);
                }
            }
            16..24 => self.drop_first_page(index),
            24..200 => (0..self.random.usize(1..4)).for_each(|_| self.publish(index)),
            _ => (0..self.random.usize(1..8)).for_each(|_| self.release(index)),
        }
    }

    fn declare(&mut self) {
        let owner = (self.random.u8(..4) > 0).then(|| {
            let record = self.rig.store.insert_record(b"queue".to_vec());
            assert!(self.records.insert(record, b"queue".to_vec()).is_none());
            Owner { record, index: self.random.u8(..).into() }
        });
        let lane = self.rig.store.create_lane(owner);
        self.queues.push(Queue { lane, owner, entries: Vec::new(), tickets: BTreeMap::new() });
    }

    fn delete(&mut self, index: usize) {
        let queue = self.queues.swap_remove(index);
        self.rig.store.delete_lane(queue.lane);
        if let Some(Owner { record, .. }) = queue.owner {
            self.rig.store.remove_record(record);
            self.records.remove(&record);
        }
    }

    /// As a stream's retention does.
    fn drop_first_page(&mut self, index: usize) {
        let (queue, store) = (&mut self.queues[index], &mut self.rig.store);
        let before = store.counts(queue.lane).ready;
        store.drop_first_page(queue.lane, |_, _| true);
        let dropped = before - store.counts(queue.lane).ready;
        assert!(queue.entries.drain(..dropped as usize).all(|entry| !entry.is_held));
    }

    fn publish(&mut self, index: usize) {
        if self.rig.store.shortage().is_some() || self.rig.store.journal_is_behind() {
            return;
        }
        let size = match self.random.u8(..100) {
            0 => self.random.u32(8..12_000),
            1..20 => self.random.u32(8..700),
            _ => self.random.u32(8..60),
        };
        self.next_number += 1;
        let message = Message { number: self.next_number, size, requeues: 0 };
        let reach = if self.random.u8(..6) == 0 { 3 } else { 1 };
        let mut targets = Vec::new();
        for queue in self.queues[index..].iter_mut().take(reach) {
            let is_persistent = queue.owner.is_some() && self.random.u8(..5) > 0;
            queue.entries.push(Stored { message, is_persistent, is_held: false, was_taken: false });
            targets.push(Target { lane: queue.lane, persistent: is_persistent });
        }
        self.rig.store.append(&targets, &mut body(message.number, size as usize), size);
    }

    /// Settles or puts back a held entry. Some are never chosen, and so pin old pages.
    fn release(&mut self, index: usize) {
        let queue = &mut self.queues[index];
        let Some((&number, &ticket)) = self.random.choice(&queue.tickets) else { return };
        if number % 41 == 0 {
            return;
        }
        queue.tickets.remove(&number);
        let at = queue.entries.iter().position(|entry| entry.message.number == number).unwrap();
        if self.random.u8(..5) > 0 {
            self.rig.store.remove(queue.lane, ticket);
            queue.entries.remove(at);
        } else {
            let counted = self.random.bool();
            self.rig.store.put_back(queue.lane, ticket, counted);
            queue.entries[at].is_held = false;
            queue.entries[at].message.requeues += u32::from(counted);
        }
    }

    fn check_counts(&self) {
        for queue in &self.queues {
            let total = |is_held| {
                let entries = queue.entries.iter().filter(|entry| entry.is_held == is_held);
                entries.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + u64::from(it.message.size)))
            };
            let ((ready, ready_weight), (held, held_weight)) = (total(false), total(true));
            let expected = Counts { ready, ready_weight, held, held_weight, ..Counts::default() };
            assert_eq!(self.rig.store.counts(queue.lane), expected);
        }
    }

    pub fn delete_all(&mut self) {
        (0..self.queues.len()).for_each(|_| self.delete(0));
    }
}
