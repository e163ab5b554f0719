//! A repair goes on where a start refuses, and checks every entry.

use leveret::store::*;

use crate::damage::*;
use crate::rig::{KIB, Rig, all};

fn run(disk: &SimulatedDisk) -> RepairReport {
    repair(Box::new(disk.clone())).unwrap()
}

#[test]
fn a_sound_directory_loses_nothing() {
    let disk = stopped(1_000, 50);
    assert!(run(&disk).to_string().starts_with("Nothing was lost."));
    assert_eq!(read_all(&disk).unwrap(), (all(0..1_000), Damage::default()));
}

#[test]
fn damage_deep_in_a_backlog_is_found_at_once_and_the_next_start_has_the_alarm() {
    let disk = stopped(10_000, 100);
    let name = flip_entry(&disk, 1_000);
    let report = run(&disk);
    assert!(report.to_string().contains(&name) && (1..20).contains(&report.damage.entries_lost));
    assert_eq!(report.entries_saved + report.damage.entries_lost, 10_000);
    let (numbers, damage) = read_all(&disk).unwrap();
    assert_eq!((numbers.len() as u64, damage), (report.entries_saved, report.damage));
}

#[test]
fn what_a_missing_file_held_is_given_up_and_the_rest_is_saved() {
    let sound = stopped(10_000, 100);
    for name in sound.files().into_keys().filter(|it| it.starts_with(['l', 'c'])).step_by(4) {
        let disk = copy(&sound);
        disk.set_file(&name, None);
        let report = run(&disk);
        assert!(report.entries_saved > 9_300, "{name}: {report}");
        assert_eq!(read_all(&disk).unwrap().0.len() as u64, report.entries_saved);
    }
}

#[test]
fn a_lost_revocation_is_accepted_with_a_warning() {
    let disk = with_both_copies_of_a_change_destroyed(true, true);
    assert!(run(&disk).to_string().contains("check the users"));
    assert!(read_all(&disk).unwrap().1.findings.iter().any(|it| it.contains("check the users")));
}

#[test]
fn a_repair_that_loses_power_can_be_run_again() {
    let damaged = stopped(1_500, 20);
    damaged.set_file(&segments(&damaged)[1].0, None);
    let saved = run(&copy(&damaged)).entries_saved;
    for cut in 0..40 {
        let disk = copy(&damaged);
        disk.fail_after(cut);
        let is_finished = repair(Box::new(disk.clone())).is_ok();
        disk.cut_power();
        if !is_finished {
            run(&disk);
        }
        assert_eq!(read_all(&disk).unwrap().0.len() as u64, saved, "cut at {cut}");
    }
}

#[test]
fn the_large_pages_of_a_directory_that_was_moved_to_a_small_disk_are_kept() {
    let disk = SimulatedDisk::new(1);
    disk.set_segment_size(4 << 20);
    let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..100, 1_000);
    rig.store.close().unwrap();

    // Each repair ends with a checkpoint, whose cleaner writes the page again.
    disk.set_segment_size(1 << 20);
    for _ in 0..2 {
        let report = run(&disk);
        assert_eq!((report.entries_saved, report.damage.entries_lost), (100, 0));
    }
    assert_eq!(read_all(&disk).unwrap().0, all(0..100));
}

#[test]
fn the_next_start_learns_which_missing_records_were_lost_and_which_were_removed() {
    let mut rig = Rig::durable(64 * KIB);
    let lanes = [rig.durable_lane(), rig.durable_lane()];
    rig.sync();
    rig.publish(lanes[0], true, 0..50, 100);
    rig.store.remove_record(RecordId(2));
    rig.store.close().unwrap();
    let disk = copy(&rig.disk);
    (0..4).for_each(|_| _ = damage_at(&disk, b"queue", |bytes, offset| bytes[offset] = 0));

    (0..2).for_each(|_| assert_eq!(run(&disk).entries_saved, 50));
    let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
    let losses = rig.recovered.losses.take().unwrap();
    assert!(losses.include(RecordId(1)) && !losses.include(RecordId(2)));
    assert_eq!(rig.store.insert_record(Vec::new()), RecordId(3));
    assert_eq!(rig.drain(rig.lane()), all(0..50));
    assert!(rig.restart().recovered.losses.is_none());
}
