//! A real directory.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use leveret::store::*;

use crate::rig::{KIB, Rig, all, body};

pub fn open(directory: &Path) -> Rig {
    let disk = Box::new(FileDisk::open(directory).unwrap());
    Rig::around(&SimulatedDisk::new(0), Store::open(disk, 1024 * KIB).unwrap())
}

/// Spins, since the rig cannot see the kernel's sync.
pub fn sync(rig: &mut Rig) {
    let point = rig.store.request_sync();
    while rig.store.synced() < point {
        rig.turn();
        std::thread::yield_now();
    }
}

#[test]
fn a_directory_is_private_and_keeps_what_was_synced_beside_other_files() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("new/data");
    let mut rig = open(&directory);
    assert!(rig.recovered.records.is_empty() && rig.recovered.lanes.is_empty());
    let lane = rig.durable_lane();
    (0..6_000).for_each(|number| rig.append(lane, true, number, KIB));
    sync(&mut rig);
    drop(rig);

    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&directory), 0o700);
    assert!(fs::read_dir(&directory).unwrap().all(|file| mode(&file.unwrap().path()) == 0o600));
    fs::write(directory.join("log-notes.txt"), "mine").unwrap();
    let mut rig = open(&directory);
    assert_eq!(rig.drain(rig.lane()), all(0..6_000));
    assert!(directory.join("log-notes.txt").exists());
}

#[test]
fn a_directory_in_use_or_out_of_reach_is_refused_plainly() {
    let directory = tempfile::tempdir().unwrap();
    let refusal = |path: &Path| FileDisk::open(path).err().unwrap().to_string();
    let _first = FileDisk::open(directory.path()).unwrap();
    assert!(refusal(directory.path()).starts_with("another broker is using"));

    let file = directory.path().join("file");
    fs::write(&file, "").unwrap();
    assert!(refusal(&file.join("data")).starts_with("cannot create the data directory"));
}

#[cfg(target_os = "linux")]
#[test]
fn removed_files_are_not_left_open_and_no_sync_waits_for_them() {
    let directory = tempfile::tempdir().unwrap();
    let mut disk = FileDisk::open(directory.path()).unwrap();
    for name in (0..300).map(|number| format!("spare-{number}")) {
        disk.allocate(&name, 4096).unwrap();
        disk.remove(&name).unwrap();
    }
    assert_eq!(disk.remove("spare-0").unwrap_err().kind(), std::io::ErrorKind::NotFound);
    assert!(disk.finish_sync(Wait::No).unwrap(), "nobody waits for a removal");
    assert!(disk.start_sync(&[], true).unwrap() || disk.finish_sync(Wait::Yes).unwrap());

    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let mut open = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    assert!(!open.any(|path| path.parent() == Some(directory.path())));
    assert_eq!(disk.list().unwrap(), []);
}

/// The limit is the whole process's, so the test runs itself again as a child.
#[test]
fn the_store_works_while_others_hold_every_descriptor() {
    if std::env::var_os("STORE_TEST_CHILD").is_none() {
        let child = Command::new("sh")
            .args(["-c", r#"ulimit -n 64 && exec "$0" others_hold_every_descriptor"#])
            .arg(std::env::current_exe().unwrap())
            .env("STORE_TEST_CHILD", "1")
            .output()
            .unwrap();
        let output = String::from_utf8_lossy(&child.stdout);
        return assert!(output.contains("1 passed"), "{output}");
    }
    let directory = tempfile::tempdir().unwrap();
    let mut rig = open(directory.path());
    let lane = rig.durable_lane();
    let mut clients = Vec::new();
    for number in 0..40 {
        clients.extend(std::iter::from_fn(|| File::open(directory.path()).ok()));
        rig.append(lane, true, number, 1024 * KIB);
        sync(&mut rig);
    }
    assert_eq!(rig.drain(lane), all(0..40));
    rig.store.close().unwrap();
}

/// The fixture was written by the first release. Never write it again: add one for a new format.
#[test]
fn a_directory_of_format_1_still_opens() {
    let directory = tempfile::tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/format-1");
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        fs::write(directory.path().join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    let mut rig = open(directory.path());
    let queue = |id| (RecordId(id), b"queue".to_vec());
    assert_eq!(
        rig.recovered.records,
        [queue(1), queue(2), (RecordId(4), body(4, 20))].map(|(id, bytes)| (id, bytes.into()))
    );

    let entries = std::iter::from_fn(|| rig.take(rig.lane()));
    let entries: Vec<_> = entries.map(|it| (it.number(), it.redelivered, it.requeues)).collect();
    assert_eq!(entries, [(0, true, 0), (2, true, 1), (3, false, 0), (5, false, 0), (6, false, 0)]);
    assert_eq!(rig.drain(rig.recovered.lanes[1].1), [5]);
    let has = |name| directory.path().join(name).exists();
    assert!(has("format-2") && !has("format-1"), "the first release must now refuse it");
}
