//! Disk use follows what is live, and a full disk is survived.

use leveret::store::*;

use crate::rig::{KIB, Rig, SEGMENT, all};

/// Passes 100 segments through a lane, never settling the entries that `keeps` picks.
fn flow(rig: &mut Rig, size: usize, keeps: impl Fn(u64) -> bool) -> (Vec<u64>, u64) {
    let lane = rig.durable_lane();
    let (mut kept, mut most_used) = (Vec::new(), 0);
    for batch in 0..100 * SEGMENT / size as u64 / 16 {
        rig.publish(lane, true, batch * 16..(batch + 1) * 16, size);
        rig.sync();
        while let Some(entry) = rig.take(lane) {
            match keeps(entry.number()) {
                true => kept.push(entry.number()),
                false => rig.store.remove(lane, entry.ticket),
            }
        }
        most_used = most_used.max(rig.disk.used());
    }
    (kept, most_used)
}

#[test]
fn old_held_entries_pin_no_more_than_themselves() {
    for (size, stride) in [(200, 1_000_000), (100, 150), (3_000, 100)] {
        let mut rig = Rig::durable(256 * KIB);
        let (kept, most_used) = flow(&mut rig, size, |number| number % stride == 0);
        assert!(most_used <= 28 * SEGMENT, "{most_used} bytes for entries of {size}");
        rig.rest();
        assert!(rig.disk.used() <= 8 * SEGMENT, "{} bytes at rest", rig.disk.used());
        let mut rig = rig.crash();
        assert_eq!(rig.drain(rig.lane()), kept);
    }
}

#[test]
fn churn_of_records_and_lanes_leaves_nothing_behind() {
    let mut rig = Rig::durable(256 * KIB);
    let mut last = RecordId(0);
    for number in 0..5_000 {
        last = rig.store.insert_record(vec![0; 300]);
        let lane = rig.store.create_lane(Some(Owner { record: last, index: 0 }));
        rig.append(lane, true, number, 100);
        rig.sync();
        rig.store.delete_lane(lane);
        rig.store.remove_record(last);
    }
    rig.rest();
    assert!(rig.disk.used() <= 4 * SEGMENT);
    assert_eq!(rig.store.usage().memory_used, 0);
    let mut rig = rig.crash();
    assert!(rig.recovered.records.is_empty() && rig.recovered.lanes.is_empty());
    assert!(rig.store.insert_record(Vec::new()) > last);
}

#[test]
fn restarts_leave_no_trail_of_files() {
    let mut rig = Rig::durable(256 * KIB);
    rig.durable_lane();
    for number in 0..40 {
        rig = rig.restart();
        rig.append(rig.lane(), true, number, 8);
        rig.rest();
    }
    assert!(rig.disk.files().len() <= 10);
    assert_eq!(rig.drain(rig.lane()), all(0..40));
}

#[test]
fn the_files_of_a_transient_backlog_go_after_a_restart() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.store.create_lane(None);
    rig.publish(lane, false, 0..8_000, 400);
    assert!(rig.disk.used() > 40 * SEGMENT);
    let mut rig = rig.crash();
    rig.rest();
    assert!(rig.recovered.lanes.is_empty() && rig.disk.used() <= 3 * SEGMENT);
}

/// Publishes until there is a shortage, and returns how many entries that took.
fn fill(rig: &mut Rig, lane: LaneKey, from: u64) -> u64 {
    let mut next = from;
    while rig.store.shortage().is_none() {
        rig.append(lane, true, next, 400);
        rig.store.request_sync();
        rig.turn();
        next += 1;
    }
    assert_eq!(rig.store.shortage(), Some(Shortage::Disk));
    next
}

#[test]
fn a_small_disk_fills_drains_and_resumes_by_itself() {
    let disk = SimulatedDisk::new(1);
    disk.set_capacity(40 * SEGMENT);
    let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
    let lane = rig.durable_lane();
    for _ in 0..3 {
        let count = fill(&mut rig, lane, 0);
        assert!(count * 400 > 16 * SEGMENT && disk.used() < 34 * SEGMENT);
        rig.sync();
        assert_eq!(rig.drain(lane), all(0..count));
        rig.run_until(|rig| rig.store.shortage().is_none());
    }
}

#[test]
fn when_another_program_takes_the_last_byte_draining_ends_the_shortage() {
    let mut rig = Rig::durable(64 * KIB);
    rig.store.set_disk_free_limit(0);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..2_000, 400);
    rig.rest();
    rig.disk.set_capacity(rig.disk.used());
    let count = fill(&mut rig, lane, 2_000);
    assert_eq!(rig.drain(lane), all(0..count));
    rig.run_until(|rig| rig.store.shortage().is_none());
    rig.publish(lane, true, 0..100, 400);
    rig.sync();
    let mut rig = rig.crash();
    assert_eq!(rig.drain(rig.lane()), all(0..100));
}

#[test]
fn what_a_full_disk_cannot_take_is_confirmed_only_when_room_returns() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.rest();
    rig.disk.set_capacity(rig.disk.used());
    rig.append(lane, true, 1, 512 * KIB);
    let point = rig.store.request_sync();
    let start = rig.now;
    for _ in 0..100 {
        rig.sleep();
        rig.turn();
    }
    assert!(rig.store.synced() < point && rig.store.shortage() == Some(Shortage::Disk));
    assert!(rig.now.since(start).as_secs() > 5, "it sleeps between tries");

    rig.disk.set_capacity(1 << 30);
    rig.run_until(|rig| rig.store.synced() >= point && rig.store.shortage().is_none());
    let mut rig = rig.crash();
    assert_eq!(rig.drain(rig.lane()), [1]);
}

#[test]
fn a_store_opens_and_drains_on_a_disk_with_no_free_byte() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..4_000, 400);
    rig.store.close().unwrap();
    rig.disk.set_capacity(rig.disk.used());
    let mut rig = rig.reopen();
    assert_eq!(rig.store.shortage(), Some(Shortage::Disk));
    assert_eq!(rig.drain(rig.lane()), all(0..4_000));
    rig.run_until(|rig| rig.store.shortage().is_none());
}
