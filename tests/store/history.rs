//! Deliveries and marks that outlive a restart.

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
