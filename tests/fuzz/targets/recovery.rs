//! Any damage to a data directory. Only a missing file or a lost revocation may stop a start, and
//! nothing may stop a repair or the start after it.
//!
//! The input is edits to a directory that holds some of everything: a file, an offset and a byte.
//! If it starts with an odd byte, checksums are made right again, so that the parsers are reached.

#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use leveret::store::*;
use leveret::time::Moment;

type Files = BTreeMap<String, Vec<u8>>;

const BUDGET: usize = 16 << 10;
/// Of a frame in the log; see `docs/storage.md`.
const HEADER: usize = 21;

static SOUND: LazyLock<[Files; 2]> = LazyLock::new(|| [false, true].map(|it| sound(it).unwrap()));

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choices, edits)) = data.split_first() else { return };
    let mut files: Vec<_> = SOUND[usize::from(choices >> 1 & 1)].clone().into_iter().collect();
    for &[file, high, low, byte] in edits.as_chunks().0 {
        let (count, offset) = (files.len(), usize::from(u16::from_be_bytes([high, low])));
        let bytes = &mut files[usize::from(file) % count].1;
        match offset.checked_rem(bytes.len()) {
            Some(offset) if file < 0xF0 => bytes[offset] = byte,
            _ => bytes.truncate(offset),
        }
    }
    if choices & 1 == 1 {
        files.iter_mut().for_each(|(name, bytes)| _ = mend_checksums(name, bytes));
    }
    let damaged = || {
        let disk = empty_disk();
        files.iter().for_each(|(name, bytes)| disk.set_file(name, Some(bytes)));
        disk
    };
    if let Err(error) = drain(damaged()) {
        assert!(matches!(error, Error::Missing { .. } | Error::RevocationLost { .. }), "{error}");
    }
    let disk = damaged();
    repair(Box::new(disk.clone())).unwrap();
    drain(disk).unwrap();
});

fn empty_disk() -> SimulatedDisk {
    let disk = SimulatedDisk::new(0);
    disk.set_segment_size(8 << 10);
    disk
}

fn turn(store: &mut Store, now: &mut Moment) -> Result<(), Error> {
    now.0 += 50_000;
    store.take_completions()?;
    store.commit(*now)?;
    store.do_background_work(*now)
}

/// Small and large entries in two lanes, some of them settled and some put back.
fn sound(is_closed: bool) -> Result<Files, Error> {
    let (disk, mut now) = (empty_disk(), Moment(0));
    let (mut store, _) = Store::open(Box::new(disk.clone()), BUDGET)?;
    let record = store.insert_record(*b"queue");
    let lanes = [0, 1].map(|index| store.create_lane(Some(Owner { record, index })));
    for number in 0..24 {
        let (size, lane) = (if number == 5 { 2500 } else { number }, lanes[number % 2]);
        let targets = lanes.map(|lane| Target { lane, persistent: number % 5 != 4 });
        store.append(&targets[number % 2..], &mut vec![7; size + 1], size as u32);
        if let (0 | 1, Fetch::Ready(Entry { ticket, .. })) = (number % 7, store.front(lane)) {
            store.take(lane, ticket);
            if number % 7 == 0 {
                store.remove(lane, ticket)
            } else {
                store.put_back(lane, ticket, true)
            }
        }
        turn(&mut store, &mut now)?;
    }
    if is_closed {
        store.close()?;
    }
    let mut files = disk.files();
    files.retain(|name, _| !name.starts_with("spare"));
    Ok(files)
}

fn mend_checksums(name: &str, bytes: &mut [u8]) -> Option<()> {
    let (start, salt) = name.strip_prefix("log-")?.split_once('-')?;
    let (start, salt) = (u64::from_str_radix(start, 16).ok()?, u32::from_str_radix(salt, 16).ok()?);
    let mut offset = 0;
    loop {
        let length = u32::from_le_bytes(*bytes.get(offset + 8..)?.first_chunk()?) as usize;
        let frame = bytes.get_mut(offset..offset + HEADER + length)?;
        let mut hasher = crc32fast::Hasher::new_with_initial(salt);
        hasher.update(&(start + offset as u64).to_le_bytes());
        hasher.update(&frame[4..]);
        frame[..4].copy_from_slice(&hasher.finalize().to_le_bytes());
        offset += frame.len();
    }
}

/// Reads and settles every entry.
fn drain(disk: SimulatedDisk) -> Result<(), Error> {
    let ((mut store, recovered), mut now) = (Store::open(Box::new(disk), BUDGET)?, Moment(0));
    for (_, lane) in recovered.lanes {
        loop {
            match store.front(lane) {
                Fetch::Ready(Entry { ticket, .. }) => {
                    store.take(lane, ticket);
                    store.remove(lane, ticket);
                }
                Fetch::Loading => turn(&mut store, &mut now)?,
                Fetch::Empty => break,
            }
        }
    }
    store.close()
}
