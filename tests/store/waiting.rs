//! Who waits for the disk, and for how long.

use std::time::Duration;

use crate::rig::{KIB, Rig, all};

#[test]
fn an_entry_that_comes_during_a_sync_waits_for_the_next_one() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.disk.hold_syncs(true);
    let points = [0, 1].map(|number| {
        rig.append(lane, true, number, 8);
        let point = rig.store.request_sync();
        (0..10).for_each(|_| rig.turn());
        point
    });
    assert!(rig.store.synced() < points[0]);

    rig.disk.hold_syncs(false);
    while rig.disk.is_syncing() {
        rig.store.take_completions().unwrap();
    }
    assert!(points[0] <= rig.store.synced() && rig.store.synced() < points[1]);
    rig.run_until(|rig| rig.store.synced() >= points[1]);
    let mut rig = rig.crash();
    assert_eq!(rig.drain(rig.lane()), [0, 1]);
}

#[test]
fn entries_and_settles_reach_the_disk_within_a_second_though_nobody_waits() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..5, 8);
    rig.sync();
    let first = rig.take(lane).unwrap();
    rig.store.remove(lane, first.ticket);
    rig.append(lane, true, 5, 8);
    let start = rig.now;
    rig.rest();
    assert!(rig.now.since(start) < Duration::from_secs(1));
    let mut rig = rig.crash();
    assert_eq!(rig.drain(rig.lane()), all(1..6));
}

#[test]
fn transient_traffic_touches_no_file_and_sets_no_deadline() {
    let mut rig = Rig::durable(1024 * KIB);
    let lanes = [rig.durable_lane(), rig.store.create_lane(None)];
    rig.rest();
    let operations = rig.disk.operations();
    for lane in lanes.repeat(20) {
        rig.publish(lane, false, 0..200, 400);
        assert_eq!(rig.drain(lane), all(0..200));
        assert_eq!(rig.store.request_sync(), rig.store.synced());
        assert_eq!(rig.store.next_deadline(), None);
    }
    assert_eq!(rig.disk.operations(), operations);
}

#[test]
fn a_sync_that_hangs_pauses_only_persistent_writers() {
    let mut rig = Rig::durable(4096 * KIB);
    let (durable, transient) = (rig.durable_lane(), rig.store.create_lane(None));
    rig.disk.hold_syncs(true);
    for number in 0..100 {
        rig.append(durable, true, number, 8 * KIB);
        rig.turn();
    }
    assert!(rig.store.journal_is_behind() && !rig.store.cache_is_behind());
    rig.append(transient, false, 7, 8);
    assert_eq!(rig.drain(transient), [7]);
    assert_eq!(rig.drain(durable), all(0..100));

    rig.disk.hold_syncs(false);
    rig.run_until(|rig| !rig.store.journal_is_behind());
}

#[test]
fn a_huge_entry_is_written_over_many_turns() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.append(lane, true, 3, 2048 * KIB);
    rig.store.request_sync();
    rig.turn();
    assert!(rig.disk.used() < 256 << 10 && rig.store.journal_is_behind());
    rig.sync();
    let mut rig = rig.crash();
    assert_eq!(rig.drain(rig.lane()), [3]);
}

#[test]
fn a_sync_interval_spaces_syncs_out_and_confirms_still_follow_them() {
    let mut rig = Rig::durable(64 * KIB);
    rig.store.set_sync_interval(Duration::from_secs(5));
    let lane = rig.durable_lane();
    let start = rig.now;
    for number in 0..4 {
        rig.append(lane, true, number, 8);
        rig.sync();
        assert_eq!(rig.now.since(start).as_secs(), 5 * number);
    }
    rig.store.insert_record(Vec::new());
    rig.sync();
    // What waits for the next sync is written meanwhile, so only a power cut could take it.
    rig.append(lane, true, 4, 8);
    rig.turn();
    for _ in 0..2 {
        rig.sleep();
        rig.turn();
    }
    assert!(rig.now.since(start).as_secs() < 16);
    rig.disk.kill();
    let mut rig = rig.reopen();
    assert_eq!(rig.drain(rig.lane()), all(0..5));
}
