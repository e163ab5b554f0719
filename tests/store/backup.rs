//! Copying a store that is in use.

use std::time::Duration;

use leveret::store::*;

use crate::damage::read_all;
use crate::rig::{KIB, Rig, SEGMENT, all};

#[test]
fn a_snapshot_stays_whole_while_its_entries_are_settled_and_its_room_comes_back_afterwards() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..10_000, 100);
    rig.sync();
    let until = rig.now + Duration::from_secs(3600);
    let files = rig.store.take_snapshot("first", until).unwrap();
    for round in 1..4 {
        rig.publish(lane, true, round * 10_000..(round + 1) * 10_000, 100);
        rig.drain(lane);
        rig.run_until(|rig| !rig.disk.is_syncing() && rig.store.next_deadline() == Some(until));
    }

    let (source, target) = (rig.disk.files(), SimulatedDisk::new(2));
    target.clone().allocate("lost+found", 0).unwrap();
    let mut backup = Backup::begin(Box::new(target.clone())).unwrap();
    for (name, length) in &files {
        let bytes = if *length == 0 { &[] } else { &source[name][..*length as usize] };
        backup.add(name, bytes).unwrap();
        assert!(matches!(read_all(&target), Err(Error::UnfinishedBackup { .. })));
    }
    assert!(repair(Box::new(target.clone())).is_err());
    backup.finish().unwrap();
    target.cut_power();
    assert_eq!(read_all(&target).unwrap(), (all(0..10_000), Damage::default()));

    assert!(rig.store.keep_snapshot("first", until));
    rig.run_until(|rig| rig.disk.used() <= 4 * SEGMENT);
    assert!(!rig.store.keep_snapshot("first", until));
}
