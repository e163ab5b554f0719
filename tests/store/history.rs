//! Deliveries, marks, counts and timers that outlive a restart.

use std::collections::BTreeMap;

use leveret::store::*;

use crate::rig::{KIB, Rig};

fn requeues(rig: &mut Rig) -> Vec<(u64, u32)> {
    let (lane, mut found, mut next) = (rig.lane(), Vec::new(), 0);
    while let Some(entry) = rig.fetch(lane, |store| store.ready_from(lane, next)).unwrap() {
        next = entry.ticket.sequence + 1;
        found.push((entry.number(), entry.requeues));
    }
    found
}

#[test]
fn each_restart_counts_a_return_for_exactly_the_entries_recorded_as_delivered() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..5, 100);
    rig = rig.restart();
    for round in 1..=4 {
        let lane = rig.lane();
        let [out, returned, released, _only_held] =
            [(); 4].map(|()| rig.take(lane).unwrap().ticket);
        [out, returned, released].into_iter().for_each(|it| rig.store.record_delivery(lane, it));
        rig.sync();
        rig.store.put_back(lane, returned, true);
        rig.store.put_back(lane, released, false);
        rig.sync();
        rig = if round % 2 == 0 { rig.crash() } else { rig.restart() };
        rig = rig.crash(); // Nothing was delivered in between.
        assert_eq!(requeues(&mut rig), [(0, round), (1, round), (2, 0), (3, 0), (4, 0)]);
    }
}

#[test]
fn a_count_of_requeues_stays_exact_beyond_a_byte() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..2, 100);
    rig = rig.restart();
    for round in 1..=300 {
        let lane = rig.lane();
        let ticket = rig.take(lane).unwrap().ticket;
        rig.store.put_back(lane, ticket, true);
        assert_eq!(requeues(&mut rig), [(0, round), (1, 0)]);
    }
    assert_eq!(requeues(&mut rig.restart()), [(0, 300), (1, 0)]);
}

#[test]
fn a_quiet_store_writes_a_delivery_in_the_same_turn() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.append(lane, true, 0, 100);
    rig.rest();
    let ticket = rig.take(lane).unwrap().ticket;
    rig.store.record_delivery(lane, ticket);
    rig.turn();
    rig.disk.kill();
    assert_eq!(requeues(&mut rig.reopen()), [(0, 1)]);
}

#[test]
fn a_marked_entry_is_still_held_after_a_restart_until_it_is_settled_or_put_back() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    [100, 20 * KIB, 100, 100]
        .into_iter()
        .zip(0..)
        .for_each(|(size, n)| rig.append(lane, true, n, size));
    let tickets = [(); 3].map(|()| rig.take(lane).unwrap().ticket);
    rig.store.record_delivery(lane, tickets[0]);
    rig.store.mark(lane, tickets[0], 7);
    rig.store.mark(lane, tickets[1], 0);
    rig.sync();

    let mut rig = rig.crash().restart();
    let lane = rig.lane();
    assert_eq!(rig.store.marked(lane).collect::<Vec<_>>(), [(tickets[0], 7), (tickets[1], 0)]);
    let held_weight = 100 + 20 * KIB as u64;
    assert_eq!(
        rig.store.counts(lane),
        Counts { ready: 2, ready_weight: 200, held: 2, held_weight, ..Counts::default() }
    );
    rig.store.put_back(lane, tickets[0], false);
    rig.store.remove(lane, tickets[1]);

    let mut rig = rig.restart();
    assert_eq!(rig.store.marked(rig.lane()).count(), 0);
    assert_eq!(requeues(&mut rig), [(0, 0), (2, 0), (3, 0)]);
}

/// What a restart must bring back of one entry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Expected {
    requeues: u32,
    failures: u32,
    mark: Option<u8>,
    waits_until: Option<u64>,
    is_delivered: bool,
}

/// Reads the history of a store that has just been opened. That makes all its entries ready.
fn recovered_history(rig: &mut Rig) -> BTreeMap<u64, Expected> {
    let (lane, mut found) = (rig.lane(), BTreeMap::<u64, Expected>::new());
    for sequence in (0..ENTRIES).filter(|&sequence| rig.store.contains(lane, sequence)) {
        let (requeues, failures) = rig.store.requeues_and_failures(lane, ticket(sequence)).unwrap();
        found.insert(sequence, Expected { requeues, failures, ..Expected::default() });
    }
    for (ticket, mark) in rig.store.marked(lane).collect::<Vec<_>>() {
        found.get_mut(&ticket.sequence).unwrap().mark = Some(mark);
        rig.store.put_back(lane, ticket, false);
    }
    while let Some(due) = rig.store.next_timer(lane) {
        found.get_mut(&due.ticket.sequence).unwrap().waits_until = Some(due.time);
        rig.store.put_back(lane, due.ticket, false);
    }
    found
}

const ENTRIES: u64 = 400;

fn ticket(sequence: u64) -> Ticket {
    Ticket { sequence, weight: 16 }
}

#[test]
fn histories_that_change_an_entry_at_a_time_are_recovered_exactly() {
    for seed in 0..20 {
        let (mut rig, mut random) = (Rig::durable(64 * KIB), fastrand::Rng::with_seed(seed));
        let (lane, other) = (rig.durable_lane(), rig.durable_lane());
        rig.publish(lane, true, 0..ENTRIES, 16);
        let mut model: BTreeMap<_, _> = (0..ENTRIES).map(|n| (n, Expected::default())).collect();
        for _ in 0..random.usize(1..1500) {
            let ticket = ticket(random.u64(..ENTRIES));
            let Some(entry) = model.get_mut(&ticket.sequence) else { continue };
            rig.store.put_back(lane, ticket, false);
            rig.store.take(lane, ticket);
            *entry = Expected { mark: None, waits_until: None, is_delivered: false, ..*entry };
            match random.u8(..6) {
                0 => rig.store.mark(lane, ticket, *entry.mark.insert(random.u8(..))),
                1 => {
                    rig.store.hold_until(lane, ticket, *entry.waits_until.insert(random.u64(..99)))
                }
                2 => {
                    rig.store.record_delivery(lane, ticket);
                    entry.is_delivered = true;
                }
                3 | 4 => {
                    rig.store.count_failure(lane, ticket);
                    rig.store.put_back(lane, ticket, true);
                    (entry.requeues, entry.failures) = (entry.requeues + 1, entry.failures + 1);
                }
                _ => {
                    rig.store.remove(lane, ticket);
                    model.remove(&ticket.sequence);
                }
            }
            if random.u8(..8) == 0 {
                // The other lane's traffic brings on checkpoints.
                rig.append(other, true, 0, 20 * KIB);
                rig.sync();
                rig.store.purge(other);
            }
        }
        rig.sync();
        for entry in model.values_mut().filter(|entry| entry.is_delivered) {
            let (requeues, failures) = (entry.requeues + 1, entry.failures + 1);
            *entry = Expected { requeues, failures, ..Expected::default() };
        }
        assert_eq!(recovered_history(&mut rig.crash()), model, "seed {seed}");
    }
}

#[test]
fn one_new_timer_does_not_write_the_others_of_its_page_again() {
    let disk = SimulatedDisk::new(1);
    disk.set_segment_size(4 << 20);
    let mut rig = Rig::open(&disk, 16 << 20).unwrap();
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..1000, 16);
    for sequence in 0..1000 {
        rig.store.take(lane, ticket(sequence));
        rig.store.hold_until(lane, ticket(sequence), 1000 * sequence);
    }
    rig.rest();
    let before = disk.files();
    rig.store.hold_until(lane, ticket(500), 7);
    rig.sync();
    let differences = |(name, bytes): (&String, &Vec<u8>)| {
        let old = before.get(name).into_iter().flatten().chain(std::iter::repeat(&0));
        bytes.iter().zip(old).filter(|(new, old)| new != old).count()
    };
    let written: usize = disk.files().iter().map(differences).sum();
    assert!((1..200).contains(&written), "{written} bytes");
}
