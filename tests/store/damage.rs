//! Torn tails are cut; anything worse is refused, and then repaired.

use leveret::store::*;

use crate::rig::{KIB, Rig, all};

fn segments(disk: &SimulatedDisk) -> Vec<(String, Vec<u8>)> {
    disk.files().into_iter().filter(|(name, _)| name.starts_with("log-")).collect()
}

/// A cleanly stopped directory with one lane, whose entries were confirmed `batch` at a time.
fn stopped(count: u64, batch: u64) -> SimulatedDisk {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.sync();
    for first in (0..count).step_by(batch as usize) {
        rig.publish(lane, true, first..first + batch, 100);
        rig.sync();
    }
    rig.store.close().unwrap();
    copy(&rig.disk)
}

fn copy(original: &SimulatedDisk) -> SimulatedDisk {
    let disk = SimulatedDisk::new(1);
    original.files().iter().for_each(|(name, bytes)| disk.set_file(name, Some(bytes)));
    disk
}

/// Opens the directory and reads all that it has.
fn read_all(disk: &SimulatedDisk) -> Result<Vec<u64>, Error> {
    let mut rig = Rig::open(disk, 64 * KIB)?;
    let mut numbers = Vec::new();
    for (_, lane) in rig.recovered.lanes.clone() {
        while let Some(entry) = rig.try_take(lane)? {
            numbers.push(entry.number());
        }
    }
    disk.kill();
    Ok(numbers)
}

fn assert_refused(disk: &SimulatedDisk, file: &str) {
    let message = read_all(disk).unwrap_err().to_string();
    assert!(message.contains(file) && message.contains("leveret repair"), "{message}");
    disk.kill();
}

#[test]
fn a_newest_file_that_is_empty_cut_short_or_ends_in_zeros_keeps_every_whole_commit() {
    let (name, bytes) = segments(&stopped(5, 1)).remove(0);
    for padding in [0, 4096] {
        let mut recovered = 0;
        for length in 0..=bytes.len() {
            // As after a crash that came before anything was known to be synced.
            let disk = SimulatedDisk::new(1);
            disk.set_file("checkpoint-0000000000000000-0000000000000000", Some(&[]));
            disk.set_file(&name, Some(&[&bytes[..length], &vec![0; padding]].concat()));
            let numbers = read_all(&disk).unwrap();
            assert!(numbers == all(0..recovered) || numbers == all(0..recovered + 1));
            recovered = numbers.len() as u64;
        }
        assert_eq!(recovered, 5);
    }
}

#[test]
fn a_lost_end_of_the_log_is_refused_after_a_clean_stop_and_repair_reports_it() {
    let files = segments(&stopped(1_500, 100));
    let (last, bytes) = files.last().unwrap();
    let losses: [&dyn Fn(&SimulatedDisk); 3] = [
        &|disk| disk.set_file(last, Some(&bytes[..bytes.len() / 2])),
        &|disk| disk.set_file(last, None),
        &|disk| files.iter().for_each(|(name, _)| disk.set_file(name, None)),
    ];
    for lose in losses {
        let disk = stopped(1_500, 100);
        lose(&disk);
        assert_refused(&disk, "log-");
        let report = repair(Box::new(disk.clone())).unwrap();
        assert!(report.to_string().starts_with("Could not read"), "{report}");
        assert_eq!(read_all(&disk).unwrap(), all(0..report.entries_saved));
    }
}

#[test]
fn a_lost_last_file_is_refused_after_a_kill_too() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..1_500, 100);
    rig.sync();
    rig.disk.kill();
    rig.disk.set_file(&segments(&rig.disk).pop().unwrap().0, None);
    assert_refused(&rig.disk, "log-");
}

#[test]
fn a_settle_that_outlives_its_entry_never_meets_a_later_one() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.sync();
    // Large records force two commits, neither of which is synced.
    rig.disk.hold_syncs(true);
    rig.append(lane, true, 0x0101_0101_0101_0101, 64);
    rig.store.insert_record(vec![2; 2 * KIB]);
    rig.turn();
    rig.drain(lane);
    rig.store.insert_record(vec![2; 2 * KIB]);
    rig.turn();
    let (name, mut bytes) = segments(&rig.disk).remove(0);
    let entry = bytes.windows(64).position(|window| window == [1; 64]).unwrap();
    bytes[entry..entry + 64].fill(0);
    rig.disk.cut_power();
    rig.disk.set_file(&name, Some(&bytes));
    rig.disk.hold_syncs(false);

    let mut rig = rig.reopen();
    rig.append(rig.lane(), true, 7, 64);
    rig.sync();
    assert_eq!(read_all(&rig.crash().disk).unwrap(), [7]);
}

#[test]
fn any_wrong_byte_that_was_synced_is_refused_and_then_repaired() {
    let (name, bytes) = segments(&stopped(4, 1)).remove(0);
    let last_frame = 25;
    for offset in 0..bytes.len() - last_frame {
        let (disk, mut bytes) = (stopped(4, 1), bytes.clone());
        bytes[offset] ^= 0x10;
        disk.set_file(&name, Some(&bytes));
        assert_refused(&disk, &name);
        assert_eq!(segments(&disk)[0].1, bytes, "a refusal changes nothing");

        let report = repair(Box::new(disk.clone())).unwrap();
        assert!(report.to_string().contains(&name));
        let numbers = read_all(&disk).unwrap();
        assert!(numbers.is_sorted() && numbers.len() as u64 == report.entries_saved);
        assert!(report.entries_saved >= 3 && report.entries_saved + report.entries_damaged == 4);
        assert_eq!(repair(Box::new(disk)).unwrap().entries_saved, report.entries_saved);
    }
}

#[test]
fn damage_deep_in_a_backlog_is_found_on_reading_and_costs_one_page() {
    let disk = stopped(10_000, 100);
    let (name, mut bytes) = segments(&disk).remove(2);
    let entry = bytes.windows(16).position(|it| it[0] > 0 && it[..8] == it[8..]).unwrap();
    bytes[entry] ^= 1;
    disk.set_file(&name, Some(&bytes));
    assert!(Rig::open(&disk, 64 * KIB).is_ok(), "starting reads no backlog");
    assert_refused(&disk, &name);

    let report = repair(Box::new(disk.clone())).unwrap();
    assert!((1..20).contains(&report.entries_damaged));
    assert_eq!(report.entries_saved + report.entries_damaged, 10_000);
    assert_eq!(read_all(&disk).unwrap().len() as u64, report.entries_saved);
}

#[test]
fn repair_keeps_the_large_pages_of_a_directory_that_was_moved_to_a_small_disk() {
    let disk = SimulatedDisk::new(1);
    disk.set_segment_size(4 << 20);
    let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..100, 1_000);
    rig.store.close().unwrap();

    // Each repair ends with a checkpoint, whose cleaner writes the page again.
    disk.set_segment_size(1 << 20);
    for _ in 0..2 {
        let report = repair(Box::new(disk.clone())).unwrap();
        assert_eq!((report.entries_saved, report.entries_damaged), (100, 0));
    }
    assert_eq!(read_all(&disk).unwrap(), all(0..100));
}

/// Gives each frame of a segment the checksum that its bytes now call for.
fn mend_checksums(name: &str, bytes: &mut [u8]) {
    let number = |part| u64::from_str_radix(name.split('-').nth(part).unwrap(), 16).unwrap();
    let mut offset = 0;
    while let Some(&length) = bytes.get(offset + 8..).and_then(|rest| rest.first_chunk())
        && let Some(frame) = bytes[offset..].get_mut(..21 + u32::from_le_bytes(length) as usize)
    {
        let mut hasher = crc32fast::Hasher::new_with_initial(number(2) as u32);
        hasher.update(&(number(1) + offset as u64).to_le_bytes());
        hasher.update(&frame[4..]);
        frame[..4].copy_from_slice(&hasher.finalize().to_le_bytes());
        offset += frame.len();
    }
}

#[test]
fn a_page_that_is_wrong_under_a_right_checksum_is_refused_and_then_repaired() {
    // Each byte of an entry's slot, length and weight.
    for back in 1..=8 {
        let disk = stopped(1_000, 100);
        let (name, mut bytes) = segments(&disk).remove(0);
        let entry = bytes.windows(16).position(|it| it[0] > 0 && it[..8] == it[8..]).unwrap();
        bytes[entry - back] ^= 0x10;
        mend_checksums(&name, &mut bytes);
        disk.set_file(&name, Some(&bytes));
        assert_refused(&disk, &name);

        let report = repair(Box::new(disk.clone())).unwrap();
        assert!(report.entries_damaged < 20, "{report}");
        assert_eq!(report.entries_saved + report.entries_damaged, 1_000);
        let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
        let saved = std::iter::from_fn(|| rig.try_take(rig.lane()).unwrap()).count();
        assert_eq!(saved as u64, report.entries_saved);
    }
}

#[test]
fn a_missing_file_is_refused_and_the_rest_is_saved() {
    for (index, name) in stopped(10_000, 100).files().into_keys().enumerate().take(5) {
        if name.starts_with("format") {
            continue;
        }
        let disk = stopped(10_000, 100);
        disk.set_file(&name, None);
        assert_refused(&disk, if index == 0 { "checkpoint" } else { "log-" });
        let report = repair(Box::new(disk.clone())).unwrap();
        assert!(report.entries_saved > 9_300, "{report}");
        assert_eq!(read_all(&disk).unwrap().len() as u64, report.entries_saved);
    }
}

#[test]
fn a_repair_that_loses_power_can_be_run_again() {
    let damaged = || {
        let disk = stopped(300, 20);
        let (name, mut bytes) = segments(&disk).remove(0);
        bytes[9_000] ^= 1;
        disk.set_file(&name, Some(&bytes));
        disk
    };
    let saved = repair(Box::new(damaged())).unwrap().entries_saved;
    for cut in 0..40 {
        let disk = damaged();
        disk.fail_after(cut);
        let is_finished = repair(Box::new(disk.clone())).is_ok();
        disk.cut_power();
        if !is_finished {
            repair(Box::new(disk.clone())).unwrap();
        }
        assert_eq!(read_all(&disk).unwrap().len() as u64, saved, "cut at {cut}");
    }
}

#[test]
fn repair_keeps_a_lane_whose_record_was_lost_but_not_one_whose_record_was_removed() {
    let mut rig = Rig::durable(64 * KIB);
    let lanes = [rig.durable_lane(), rig.durable_lane()];
    rig.sync();
    rig.publish(lanes[0], true, 0..50, 100);
    rig.publish(lanes[1], true, 50..100, 100);
    rig.store.remove_record(RecordId(2));
    rig.store.close().unwrap();
    let disk = copy(&rig.disk);
    let (name, mut bytes) = segments(&disk).remove(0);
    let last_record = bytes.windows(5).rposition(|it| it == b"queue").unwrap();
    bytes[..last_record].fill(0);
    disk.set_file(&name, Some(&bytes));

    for _ in 0..2 {
        let report = repair(Box::new(disk.clone())).unwrap();
        assert_eq!((report.entries_saved, report.entries_orphaned), (50, 50));
        assert!(report.to_string().contains("recovered-N"), "{report}");
    }
    let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
    let losses = rig.recovered.losses.take().unwrap();
    assert!(losses.include(RecordId(1)) && !losses.include(RecordId(2)));
    assert_eq!(rig.store.insert_record(Vec::new()), RecordId(3));
    assert_eq!(rig.drain(rig.lane()), all(0..50));
    assert!(rig.restart().recovered.losses.is_none());
}

#[test]
fn repairing_a_sound_directory_loses_nothing() {
    let disk = stopped(1_000, 50);
    assert!(repair(Box::new(disk.clone())).unwrap().to_string().starts_with("Nothing was lost."));
    assert_eq!(read_all(&disk).unwrap(), all(0..1_000));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let disk = stopped(5, 1);
    disk.set_file("format-3", Some(&[]));
    let before = disk.files();
    assert!(read_all(&disk).unwrap_err().to_string().contains("has format 3"));
    assert!(repair(Box::new(disk.clone())).is_err());
    assert!(disk.files() == before);
}
