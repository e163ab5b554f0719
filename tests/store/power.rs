//! Power cuts and kills at every write and sync. `STORE_SEEDS=1000` tries more workloads.

use leveret::store::*;

use crate::model::{Saved, Workload};
use crate::rig::{KIB, Rig};

const STEPS: usize = 110;

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("STORE_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn small_disk(seed: u64) -> SimulatedDisk {
    let disk = SimulatedDisk::new(seed);
    disk.set_segment_size(8 << 10);
    disk
}

/// The states that a recovery may come to: the last one confirmed, or any after it.
struct Allowed(Vec<Saved>);

impl Allowed {
    /// Recovers and runs until the disk fails. Says whether the recovery was allowed.
    fn live(&mut self, disk: &SimulatedDisk, seed: u64, steps: usize) -> bool {
        let budget = [2, 16, 1024][seed as usize % 3] * KIB;
        let mut workload = match Rig::open(disk, budget).and_then(|rig| Workload::new(rig, seed)) {
            Ok(workload) => workload,
            Err(error) => return is_expected(&error),
        };
        if !self.0.contains(&workload.saved()) || workload.rig.store.damage().is_some() {
            return false;
        }
        let result = workload.run(steps).and_then(|()| workload.rig.store.close());
        self.0 = match &result {
            Ok(()) => vec![workload.saved()],
            Err(_) => workload.history.into_iter().map(|(_, saved)| saved).collect(),
        };
        result.err().is_none_or(|error| is_expected(&error))
    }
}

fn is_expected(error: &Error) -> bool {
    println!("{error}");
    let (Error::Io { cause, .. } | Error::Unreadable { cause, .. }) = error else { return false };
    cause.kind() == std::io::ErrorKind::StorageFull || cause.to_string() == "the power is off"
}

/// The first operation of a workload at which a cut does harm. A second cut follows each, during
/// the recovery or soon after.
fn first_harmful_cut(seed: u64, prepare: impl Fn(&SimulatedDisk)) -> Option<u64> {
    let whole_run = small_disk(seed);
    assert!(Allowed(vec![Saved::default()]).live(&whole_run, seed, STEPS));
    let marker = whole_run.files().into_keys().find(|name| name.starts_with("checkpoint")).unwrap();
    assert!(!marker.starts_with("checkpoint-0000000000000000"), "the run has a checkpoint");

    (0..whole_run.operations()).find(|&cut| {
        let (disk, mut allowed) = (small_disk(seed), Allowed(vec![Saved::default()]));
        prepare(&disk);
        disk.fail_after(cut);
        let mut is_sound = allowed.live(&disk, seed, STEPS);
        if cut % 4 == 0 {
            disk.kill()
        } else {
            disk.cut_power()
        }
        disk.fail_after(cut % 23);
        is_sound &= allowed.live(&disk, seed + 1, 10);
        disk.cut_power();
        !(is_sound && allowed.live(&disk, seed + 2, 0))
    })
}

#[test]
fn a_power_cut_at_any_operation_loses_doubles_and_reorders_nothing_confirmed() {
    for seed in seeds(2) {
        assert_eq!(first_harmful_cut(seed, |_| {}), None, "seed {seed}");
    }
}

#[test]
fn the_power_cuts_do_harm_once_files_are_not_synced() {
    assert!(first_harmful_cut(0, |disk| disk.omit_syncs(true, false)).is_some());
}

#[test]
fn the_power_cuts_do_harm_once_the_directory_is_not_synced() {
    assert!(first_harmful_cut(0, |disk| disk.omit_syncs(false, true)).is_some());
}

#[test]
fn one_directory_lives_through_many_cuts_kills_and_full_disks_and_then_empties() {
    for seed in seeds(6) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (disk, mut allowed) = (small_disk(seed), Allowed(vec![Saved::default()]));
        for life in 0..25 {
            let room = if random.u8(..4) == 0 { random.u64(..60_000) } else { 1 << 30 };
            disk.set_capacity(disk.used() + room);
            disk.fail_after(random.u64(..900));
            assert!(allowed.live(&disk, seed * 100 + life, 150), "seed {seed}, life {life}");
            if random.bool() { disk.kill() } else { disk.cut_power() }
        }
        disk.set_capacity(1 << 30);
        let mut workload = Workload::new(Rig::open(&disk, 16 * KIB).unwrap(), seed).unwrap();
        assert!(allowed.0.contains(&workload.saved()), "seed {seed}");
        workload.delete_all();
        workload.rig.rest();
        assert_eq!(workload.rig.store.usage().memory_used, 0, "seed {seed}");
        assert!(disk.used() <= 5 * (8 << 10), "seed {seed}: {} bytes are left", disk.used());
    }
}

#[test]
fn without_a_disk_the_same_workload_agrees_with_the_model() {
    for seed in seeds(6) {
        let mut workload = Workload::new(Rig::in_memory((32 * KIB) << (seed % 6)), seed).unwrap();
        workload.run(1000).unwrap();
        workload.delete_all();
        workload.rig.rest();
        assert_eq!(workload.rig.store.usage().memory_used, 0);
    }
}
