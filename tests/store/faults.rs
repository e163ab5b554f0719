//! Failed syncs, and what other programs do to the directory and its disk.

use std::fs;
use std::path::Path;
use std::time::Duration;

use leveret::store::*;

use crate::directory::{open, sync};
use crate::rig::{KIB, Rig, all};

#[test]
fn what_a_failed_sync_left_in_the_page_cache_is_written_again_at_the_next_start() {
    for seed in 0..20 {
        let mut rig = Rig::open(&SimulatedDisk::new(seed), 64 * KIB).unwrap();
        let lane = rig.durable_lane();
        rig.publish(lane, true, 0..seed * 50, 100);
        rig.rest();
        rig.disk.fail_next_sync();
        (seed * 50..seed * 50 + 100).for_each(|number| rig.append(lane, true, number, 100));
        rig.store.request_sync();
        while rig.try_turn().is_ok() {}
        rig.disk.kill();

        let mut rig = rig.reopen();
        let count = rig.store.counts(rig.lane()).ready;
        rig.append(rig.lane(), true, count, 100);
        rig.sync();
        let mut rig = rig.restart();
        assert_eq!(rig.drain(rig.lane()), all(0..count + 1), "seed {seed}");
        assert_eq!(rig.store.damage(), None);
    }
}

#[test]
fn nothing_is_confirmed_once_the_directory_is_deleted_emptied_or_replaced() {
    fn files(directory: &Path) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(directory).unwrap().map(Result::unwrap)
    }
    let accidents: [fn(&Path); 3] = [
        |data| fs::remove_dir_all(data).unwrap(),
        |data| files(data).for_each(|file| fs::remove_file(file.path()).unwrap()),
        |data| {
            let old = data.with_file_name("old");
            fs::rename(data, &old).unwrap();
            fs::create_dir(data).unwrap();
            files(&old).for_each(|it| _ = fs::copy(it.path(), data.join(it.file_name())).unwrap());
        },
    ];
    for accident in accidents {
        let parent = tempfile::tempdir().unwrap();
        let directory = parent.path().join("data");
        let mut rig = open(&directory);
        let lane = rig.durable_lane();
        sync(&mut rig);
        (0..10).for_each(|_| rig.turn());
        accident(&directory);

        rig.append(lane, true, 0, 100);
        let point = rig.store.request_sync();
        let error = loop {
            assert!(rig.store.synced() < point);
            if let Err(error) = rig.try_turn() {
                break error.to_string();
            }
        };
        assert!(error.contains("was deleted, moved or replaced"), "{error}");
    }
}

#[test]
fn an_idle_store_notices_a_disk_that_another_program_fills_and_seldom_wakes_for_it() {
    let disk = SimulatedDisk::new(1);
    disk.ask_for_polling();
    let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
    rig.turn();
    for _ in 0..3 {
        let before = rig.now;
        assert!(rig.sleep() && rig.now.since(before) >= Duration::from_secs(5));
        rig.turn();
    }
    disk.set_capacity(disk.used() + 1_000);
    rig.run_until(|rig| rig.store.shortage() == Some(Shortage::Disk));
    disk.set_capacity(1 << 30);
    rig.run_until(|rig| rig.store.shortage().is_none());
}
