//! Atomic sections: changes that take many turns and are recovered all or nothing.

use leveret::store::*;

use crate::rig::{KIB, Rig, all};

/// Moves ten entries out of a lane and `count` new ones in. Stops early if the disk fails.
fn transact(rig: &mut Rig, lane: LaneKey, count: u64) -> Result<(), Error> {
    let mut tickets = Vec::new();
    while let Some(entry) = rig.try_take(lane)? {
        tickets.push(entry.ticket);
    }
    rig.store.begin_atomic();
    tickets.into_iter().for_each(|ticket| rig.store.remove(lane, ticket));
    for number in 10..10 + count {
        rig.append(lane, true, number, 40);
        let mut must_wait = number % 100 == 0;
        while must_wait {
            rig.store.request_sync(); // As other publishers would.
            rig.try_turn()?;
            must_wait = rig.store.journal_is_behind() || rig.store.cache_is_behind();
            assert!(!must_wait || rig.sleep(), "the section waits for a turn that never comes");
        }
    }
    rig.store.end_atomic();
    Ok(())
}

fn with_ten_entries(seed: u64) -> (Rig, LaneKey) {
    let mut rig = Rig::open(&SimulatedDisk::new(seed), 64 * KIB).unwrap();
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..10, 40);
    rig.rest();
    (rig, lane)
}

#[test]
fn a_crash_at_any_point_of_a_section_leaves_all_of_it_or_none() {
    let mut outcomes = [0, 0];
    for cut in (0..).step_by(3) {
        let (mut rig, lane) = with_ten_entries(cut);
        rig.disk.fail_after(cut);
        let result = transact(&mut rig, lane, 4_000).and_then(|()| rig.store.close());
        rig.disk.kill();
        let mut rig = if cut % 2 == 0 { rig.crash() } else { rig.reopen() };
        let numbers = rig.drain(rig.lane());
        assert!(numbers == all(10..4_010) || numbers == all(0..10) && result.is_err(), "cut {cut}");
        outcomes[usize::from(numbers.len() > 10)] += 1;
        if result.is_ok() {
            break;
        }
    }
    assert!(outcomes[0] > 5 && outcomes[1] > 0, "{outcomes:?}");
}

#[test]
fn a_section_may_be_far_larger_than_memory_and_outlast_checkpoints() {
    let (mut rig, lane) = with_ten_entries(1);
    transact(&mut rig, lane, 100_000).unwrap();
    rig.sync();
    let mut rig = rig.crash();
    assert_eq!(rig.drain(rig.lane()), all(10..100_010));
}

#[test]
fn a_section_finishes_on_a_full_disk_and_is_committed_when_room_returns() {
    let (mut rig, lane) = with_ten_entries(1);
    rig.disk.set_capacity(rig.disk.used());
    transact(&mut rig, lane, 20_000).unwrap();
    assert!(rig.store.journal_is_behind());
    rig.disk.set_capacity(1 << 30);
    rig.sync();
    let mut rig = rig.crash();
    assert_eq!(rig.drain(rig.lane()), all(10..20_010));
}

#[test]
fn an_open_section_lets_the_store_sleep_and_admits_no_other_until_it_is_committed() {
    let (mut rig, lane) = with_ten_entries(1);
    rig.store.begin_atomic();
    rig.append(lane, true, 10, 40);
    let point = rig.store.request_sync();
    assert!(rig.store.may_begin_atomic());
    rig.rest();
    assert!(rig.store.synced() < point && !rig.store.may_begin_atomic());
    rig.store.end_atomic();
    assert!(!rig.store.may_begin_atomic());
    rig.run_until(|rig| rig.store.may_begin_atomic() && rig.store.synced() >= point);
}

#[test]
fn a_stop_in_the_middle_of_a_section_keeps_none_of_it() {
    let (mut rig, lane) = with_ten_entries(1);
    rig.store.begin_atomic();
    rig.publish(lane, true, 10..500, 40);
    let mut rig = rig.restart();
    assert_eq!(rig.drain(rig.lane()), all(0..10));
}
