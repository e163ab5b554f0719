//! Order, counts and memory.

use leveret::store::*;

use crate::rig::{KIB, Rig, all, body};

#[test]
fn a_mass_of_entries_put_back_in_any_order_keeps_its_places_and_costs_no_memory() {
    let mut rig = Rig::durable(256 * KIB);
    let lane = rig.store.create_lane(None);
    rig.publish(lane, false, 0..20_000, 16);
    let mut tickets: Vec<_> = std::iter::from_fn(|| rig.take(lane)).map(|it| it.ticket).collect();
    rig.rest();
    assert!(rig.store.usage().memory_used <= 256 << 10, "held entries are paged out too");

    fastrand::Rng::with_seed(1).shuffle(&mut tickets);
    let before = (rig.store.usage().memory_used, rig.disk.operations());
    tickets.iter().for_each(|&ticket| rig.store.put_back(lane, ticket, false));
    assert_eq!((rig.store.usage().memory_used, rig.disk.operations()), before);
    assert_eq!(rig.drain(lane), all(0..20_000));
}

#[test]
fn a_backlog_far_beyond_the_budget_stays_on_disk() {
    let mut rig = Rig::durable(512 * KIB);
    let lanes = [rig.durable_lane(), rig.store.create_lane(None)];
    for (lane, persistent) in lanes.into_iter().zip([true, false]) {
        rig.publish(lane, persistent, 0..5_000, 200);
        assert!(rig.store.usage().memory_used <= 576 << 10);
    }
    lanes.into_iter().for_each(|lane| assert_eq!(rig.drain(lane), all(0..5_000)));
}

#[test]
fn many_lanes_make_progress_with_no_budget_at_all() {
    let mut rig = Rig::durable(0);
    let lanes: Vec<_> = (0..50).map(|_| rig.store.create_lane(None)).collect();
    lanes.iter().for_each(|&lane| rig.publish(lane, false, 0..24, 300));
    for _ in 0..2_000 {
        for &lane in &lanes {
            if let Fetch::Ready(Entry { ticket, .. }) = rig.store.front(lane) {
                rig.store.take(lane, ticket);
                rig.store.remove(lane, ticket);
            }
        }
        rig.turn();
    }
    assert!(lanes.iter().all(|&lane| rig.store.counts(lane) == Counts::default()));
}

#[test]
fn a_large_entry_for_many_lanes_is_kept_and_written_once() {
    let mut rig = Rig::durable(4096 * KIB);
    let target = |lane| Target { lane, persistent: true };
    let targets: Vec<_> = (0..100).map(|_| target(rig.durable_lane())).collect();
    rig.store.append(&targets, &mut body(7, 1024 * KIB), 1 << 20);
    rig.sync();
    assert!(rig.store.usage().memory_used < 1100 << 10);
    assert!(rig.disk.used() < 1500 << 10);

    let mut rig = rig.crash();
    for (_, lane) in rig.recovered.lanes.clone() {
        assert_eq!(rig.drain(lane), [7]);
        assert!(rig.store.usage().memory_used < 1100 << 10);
    }
}

#[test]
fn an_empty_entry_survives_a_restart() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.append(lane, true, 0, 0);
    let mut rig = rig.restart();
    assert!(rig.take(rig.lane()).unwrap().bytes.is_empty());
}

#[test]
fn a_stale_key_or_ticket_does_nothing() {
    let mut rig = Rig::in_memory(1024 * KIB);
    let old = rig.store.create_lane(None);
    rig.append(old, false, 1, 8);
    let ticket = rig.take(old).unwrap().ticket;
    rig.store.delete_lane(old);
    let new = rig.store.create_lane(None);
    rig.publish(new, false, 2..4, 8);

    rig.append(old, false, 9, 8);
    for lane in [old, new] {
        rig.store.remove(lane, ticket);
        rig.store.put_back(lane, ticket, true);
    }
    assert_eq!(rig.store.purge(old), 0);
    assert!(rig.drain(old).is_empty());
    assert_eq!(rig.drain(new), [2, 3]);
}

#[test]
fn without_a_disk_the_budget_is_a_shortage_that_a_few_held_entries_do_not_prolong() {
    let mut rig = Rig::in_memory(256 * KIB);
    let lane = rig.store.create_lane(None);
    for _ in 0..20 {
        while rig.store.shortage().is_none() {
            rig.append(lane, false, 0, 100);
            rig.turn();
        }
        rig.rest();
        assert_eq!(rig.store.shortage(), Some(Shortage::Memory));
        while let Some(entry) = rig.take(lane) {
            if entry.ticket.sequence % 100 > 0 {
                rig.store.remove(lane, entry.ticket);
            }
        }
        rig.rest();
        assert_eq!(rig.store.shortage(), None);
    }
}

#[test]
fn a_clean_stop_remembers_what_was_delivered_and_a_crash_assumes_all_was() {
    let flags = |rig: &mut Rig| -> Vec<bool> {
        std::iter::from_fn(|| rig.take(rig.lane())).map(|entry| entry.redelivered).collect()
    };
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..3, 8);
    rig.take(lane);
    let mut rig = rig.restart().restart();
    assert_eq!(flags(&mut rig), [true, false, false]);
    assert_eq!(flags(&mut rig.crash()), [true, true, true]);
}
