//! Damage costs only what it hit: it raises an alarm, and the store goes on.

use leveret::store::*;

use crate::rig::{KIB, Rig, SEGMENT, all, body};

pub fn segments(disk: &SimulatedDisk) -> Vec<(String, Vec<u8>)> {
    disk.files().into_iter().filter(|(name, _)| name.starts_with("log-")).collect()
}

/// A cleanly stopped directory with one lane, whose entries were confirmed `batch` at a time.
pub fn stopped(count: u64, batch: u64) -> SimulatedDisk {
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

pub fn copy(original: &SimulatedDisk) -> SimulatedDisk {
    let disk = SimulatedDisk::new(1);
    original.files().iter().for_each(|(name, bytes)| disk.set_file(name, Some(bytes)));
    disk
}

/// Opens the directory and reads all that it has. Returns the numbers and the alarm.
pub fn read_all(disk: &SimulatedDisk) -> Result<(Vec<u64>, Damage), Error> {
    let mut rig = Rig::open(disk, 64 * KIB)?;
    let mut numbers = Vec::new();
    for (_, lane) in rig.recovered.lanes.clone() {
        while let Some(entry) = rig.try_take(lane)? {
            numbers.push(entry.number());
        }
        let counts = rig.store.counts(lane);
        assert_eq!((counts.ready, counts.ready_weight), (0, 0));
    }
    rig.rest();
    disk.kill();
    Ok((numbers, rig.store.damage().cloned().unwrap_or_default()))
}

/// Changes the first log file that has `pattern`. `edit` gets its bytes and where the pattern is.
pub fn damage_at(
    disk: &SimulatedDisk,
    pattern: &[u8],
    edit: impl Fn(&mut Vec<u8>, usize),
) -> String {
    let found = segments(disk).into_iter().find_map(|(name, bytes)| {
        Some((name, bytes.windows(pattern.len()).position(|it| it == pattern)?, bytes))
    });
    let (name, offset, mut bytes) = found.expect("the pattern is on disk");
    edit(&mut bytes, offset);
    disk.set_file(&name, Some(&bytes));
    name
}

pub fn flip_entry(disk: &SimulatedDisk, number: u64) -> String {
    damage_at(disk, &body(number, 100), |bytes, offset| bytes[offset + 50] ^= 1)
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
            let numbers = read_all(&disk).unwrap().0;
            assert!(numbers == all(0..recovered) || numbers == all(0..recovered + 1));
            recovered = numbers.len() as u64;
        }
        assert_eq!(recovered, 5);
    }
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
    assert_eq!(read_all(&rig.crash().disk).unwrap(), (vec![7], Damage::default()));
}

#[test]
fn any_wrong_byte_that_was_synced_costs_at_most_its_frame_and_is_reported_once() {
    let sound = stopped(4, 1);
    let (name, bytes) = segments(&sound).remove(0);
    let frame_of_the_stop = 25;
    for offset in 0..bytes.len() - frame_of_the_stop {
        let (disk, mut bytes) = (copy(&sound), bytes.clone());
        bytes[offset] ^= 0x10;
        disk.set_file(&name, Some(&bytes));
        let (numbers, damage) = read_all(&disk).unwrap();
        assert!(numbers.is_sorted() && numbers.len() >= 3, "byte {offset}");
        assert_eq!(numbers.len() as u64 + damage.entries_lost, 4, "byte {offset}");
        assert!(damage.findings[0].contains(&name), "{damage:?}");
        assert_eq!(read_all(&disk).unwrap(), (numbers, damage), "the next start finds nothing new");
    }
}

#[test]
fn damage_to_the_last_commit_before_a_kill_is_not_taken_for_a_torn_tail() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.rest();
    rig.publish(lane, true, 1..200, 100);
    rig.rest();
    rig.disk.kill();
    flip_entry(&rig.disk, 199);
    let (numbers, damage) = read_all(&rig.disk).unwrap();
    assert!(damage.entries_lost > 0 && numbers.len() as u64 + damage.entries_lost == 199);
}

#[test]
fn damage_deep_in_a_backlog_is_set_aside_and_counted_when_it_is_read() {
    let disk = stopped(10_000, 100);
    let name = flip_entry(&disk, 1_000);
    let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
    assert_eq!(rig.store.damage(), None, "starting reads no backlog");

    let numbers = rig.drain(rig.lane());
    let damage = rig.store.damage().unwrap().clone();
    assert!((1..20).contains(&damage.entries_lost) && !numbers.contains(&1_000));
    assert_eq!(numbers.len() as u64 + damage.entries_lost, 10_000);
    assert_eq!(rig.store.poll_lost(), Some((rig.lane(), damage.entries_lost)));
    assert_eq!((rig.store.counts(rig.lane()), rig.store.shortage()), (Counts::default(), None));
    let (copy, bytes) = disk.files().into_iter().find(|it| it.0.starts_with("damaged-")).unwrap();
    assert!(damage.findings[0].contains(&name) && damage.findings[0].contains(&copy));
    assert!(bytes.windows(48).any(|it| it == body(1_000, 48)));

    // The alarm outlives crashes and checkpoints, until it is cleared.
    rig.rest();
    let mut rig = rig.crash();
    assert_eq!(rig.store.damage(), Some(&damage));
    rig.store.clear_damage();
    assert_eq!(rig.restart().store.damage(), None);
}

#[test]
fn held_and_transient_entries_are_lost_like_any_other_and_the_counts_stay_right() {
    let mut rig = Rig::durable(16 * KIB);
    let lane = rig.durable_lane();
    (1..=10).for_each(|number| rig.append(lane, number % 2 == 0, number, 100));
    let held = [(); 4].map(|()| rig.take(lane).unwrap().ticket);
    rig.store.mark(lane, held[1], 1);
    rig.sync();
    rig.publish(lane, false, 11..1_000, 100);
    rig.rest();
    flip_entry(&rig.disk, 1);

    assert!(rig.fetch(lane, |store| store.read(lane, held[0].sequence)).unwrap().is_none());
    held.into_iter().for_each(|ticket| rig.store.put_back(lane, ticket, true));
    assert_eq!((rig.store.poll_lost(), rig.store.marked(lane).count()), (Some((lane, 10)), 0));
    assert_eq!(rig.drain(lane), all(11..1_000));
    assert_eq!(rig.store.counts(lane), Counts::default());
}

#[test]
fn a_damaged_large_entry_leaves_every_lane_that_shares_it() {
    let mut rig = Rig::durable(16 * KIB);
    let lanes = [rig.durable_lane(), rig.durable_lane()];
    for number in 1..=3 {
        let targets = lanes.map(|lane| Target { lane, persistent: true });
        rig.store.append(&targets, &mut body(number, 20 * KIB), 20 * KIB as u32);
    }
    rig.rest();
    flip_entry(&rig.disk, 2);
    let before_a_start = copy(&rig.disk);
    assert_eq!(lanes.map(|lane| rig.drain(lane)), [[1, 3], [1, 3]]);
    assert_eq!(rig.store.damage().unwrap().entries_lost, 2);
    let (numbers, damage) = read_all(&before_a_start).unwrap();
    assert_eq!((numbers, damage.entries_lost), (vec![1, 3, 1, 3], 2));
}

#[test]
fn the_cleaner_gets_past_damage_and_frees_its_segment() {
    let disk = stopped(10_000, 100);
    let mut rig = Rig::open(&disk, 16 * KIB).unwrap();
    let lane = rig.lane();
    let taken: Vec<_> = std::iter::from_fn(|| rig.take(lane)).collect();
    flip_entry(&disk, 1_000);
    for entry in taken.iter().filter(|entry| entry.number() % 1_000 != 0) {
        rig.store.remove(lane, entry.ticket);
    }
    rig.rest();
    assert_eq!(rig.store.damage().unwrap().entries_lost, 1);
    assert!(disk.used() < 6 * SEGMENT && rig.store.counts(lane).held == 9);
}

#[test]
fn a_file_that_was_cut_short_is_damage() {
    for index in [1, usize::MAX] {
        let disk = stopped(10_000, 100);
        let files = segments(&disk);
        let (name, bytes) = &files[index.min(files.len() - 1)];
        disk.set_file(name, Some(&bytes[..bytes.len() / 2]));
        let (numbers, damage) = read_all(&disk).unwrap();
        assert!((9_500..10_000).contains(&numbers.len()) && damage.findings[0].contains(name));
    }
}

#[test]
fn a_lost_sector_anywhere_costs_no_record_and_never_stops_a_start() {
    let mut rig = Rig::durable(64 * KIB);
    for number in 0..20 {
        let lane = rig.durable_lane();
        rig.store.note_revocation();
        rig.append(lane, true, number, 100);
        rig.sync();
    }
    rig.store.close().unwrap();
    let (name, bytes) = segments(&rig.disk).remove(0);
    for sector in 0..bytes.len() / 64 {
        let (disk, mut bytes) = (copy(&rig.disk), bytes.clone());
        bytes[sector * 64..][..64].fill(0xff);
        disk.set_file(&name, Some(&bytes));
        assert_eq!(Rig::open(&disk, 64 * KIB).unwrap().recovered.records.len(), 20);
    }
}

/// Saves a record, replaces it by one that says "revoked", and then perhaps adds more.
pub fn with_both_copies_of_a_change_destroyed(is_revocation: bool, is_last: bool) -> SimulatedDisk {
    let mut rig = Rig::durable(64 * KIB);
    let user = rig.store.insert_record(b"allowed".to_vec());
    rig.sync();
    rig.store.replace_record(user, b"revoked".to_vec());
    if is_revocation {
        rig.store.note_revocation();
    }
    rig.sync();
    if !is_last {
        rig.store.insert_record(b"another".to_vec());
        rig.store.note_revocation();
    }
    rig.rest();
    rig.disk.kill();
    (0..2).for_each(|_| _ = damage_at(&rig.disk, b"revoked", |bytes, offset| bytes[offset] = 0));
    rig.disk
}

#[test]
fn only_a_lost_revocation_stops_a_start() {
    for is_last in [false, true] {
        let (_, damage) =
            read_all(&with_both_copies_of_a_change_destroyed(false, is_last)).unwrap();
        assert!(!damage.findings.is_empty());

        let disk = with_both_copies_of_a_change_destroyed(true, is_last);
        let before = disk.files();
        assert!(matches!(read_all(&disk), Err(Error::RevocationLost { .. })));
        assert!(disk.files() == before, "a refusal changes nothing");
    }
}

#[test]
fn a_missing_file_stops_a_start_and_nothing_is_discarded_for_it() {
    let sound = stopped(10_000, 100);
    for (name, bytes) in sound.files().into_iter().filter(|it| it.0.starts_with(['l', 'c'])) {
        let disk = copy(&sound);
        disk.set_file(&name, None);
        let message = read_all(&disk).unwrap_err().to_string();
        let file = if name.starts_with("log") { &name } else { "checkpoint-*" };
        assert!(message.contains(&format!("{file} is missing")), "{message}");
        disk.set_file(&name, Some(&bytes));
        assert!(disk.files() == sound.files());
    }
}

#[test]
fn a_missing_last_file_is_noticed_after_a_kill_too() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..1_500, 100);
    rig.sync();
    rig.disk.kill();
    rig.disk.set_file(&segments(&rig.disk).pop().unwrap().0, None);
    assert!(matches!(read_all(&rig.disk), Err(Error::Missing { .. })));
}

#[test]
fn entries_that_cannot_be_read_wait_for_it_and_hold_up_no_other_lane() {
    for is_missing in [false, true] {
        let disk = stopped(10_000, 100);
        let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
        let (name, bytes) = segments(&disk).remove(0);
        if is_missing {
            disk.set_file(&name, None)
        } else {
            disk.fail_reads(true)
        }
        assert!(matches!(rig.store.front(rig.lane()), Fetch::Loading));
        let start = rig.now;
        for _ in 0..100 {
            assert!(rig.sleep());
            rig.turn();
        }
        assert!(rig.now.since(start).as_secs() > 60, "it sleeps between tries");
        assert!(rig.store.usage().unreadable_extents > 0);
        let other = rig.durable_lane();
        rig.append(other, true, 7, 100);
        rig.sync();
        assert_eq!(rig.drain(other), [7]);

        if is_missing {
            disk.set_file(&name, Some(&bytes))
        } else {
            disk.fail_reads(false)
        }
        assert_eq!(rig.drain(rig.lane()), all(0..10_000));
        assert_eq!((rig.store.damage(), rig.store.usage().unreadable_extents), (None, 0));
    }
}

#[test]
fn a_power_cut_during_the_recovery_from_damage_costs_nothing_more() {
    let damaged = stopped(300, 20);
    flip_entry(&damaged, 80);
    let expected = read_all(&copy(&damaged)).unwrap();
    for cut in 0..40 {
        let disk = SimulatedDisk::new(cut);
        damaged.files().iter().for_each(|(name, bytes)| disk.set_file(name, Some(bytes)));
        disk.fail_after(cut);
        _ = Rig::open(&disk, 64 * KIB).map(|mut rig| (0..50).try_for_each(|_| rig.try_turn()));
        disk.cut_power();
        let (numbers, damage) = read_all(&disk).unwrap();
        assert_eq!((&numbers, damage.entries_lost), (&expected.0, expected.1.entries_lost));
    }
}

#[test]
fn random_damage_yields_no_wrong_or_repeated_entry_and_no_silent_loss() {
    let sound = stopped(6_000, 30);
    for seed in 0..40 {
        let (disk, mut random) = (copy(&sound), fastrand::Rng::with_seed(seed));
        for _ in 0..random.usize(1..8) {
            let (name, mut bytes) = random.choice(segments(&disk)).unwrap();
            let offset = random.usize(..bytes.len());
            bytes[offset..]
                .iter_mut()
                .take(1 << random.u8(..13))
                .for_each(|it| *it = random.u8(..));
            disk.set_file(&name, Some(&bytes));
        }
        let (numbers, damage) = read_all(&disk).unwrap();
        assert!(numbers.is_sorted_by(|one, next| one < next));
        let is_uncounted = damage.findings.iter().any(|it| it.contains("lost uncounted"));
        assert!(numbers.len() as u64 + damage.entries_lost == 6_000 || is_uncounted, "seed {seed}");
        assert_eq!(read_all(&disk).unwrap().0, numbers, "seed {seed}");
    }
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
fn a_page_that_is_wrong_under_a_right_checksum_is_damage_too() {
    // Each byte of an entry's slot, length and weight.
    for back in 1..=8 {
        let disk = stopped(1_000, 100);
        let name = segments(&disk).remove(0).0;
        damage_at(&disk, &body(1, 100), |bytes, offset| {
            bytes[offset - back] ^= 0x10;
            mend_checksums(&name, bytes);
        });
        let mut rig = Rig::open(&disk, 64 * KIB).unwrap();
        let saved = std::iter::from_fn(|| rig.take(rig.lane())).count() as u64;
        let lost = rig.store.damage().unwrap().entries_lost;
        assert!(lost < 20 && saved + lost == 1_000);
    }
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
