//! A disk in memory that fails in the ways that a real one can. A seed decides how.
//!
//! It keeps what is certainly on the device, and a list of the changes made since. At a power cut
//! each of those is kept, forgotten or torn, whatever became of the ones before it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Disk, Space, Wait};

/// Writes are torn at multiples of this. It is smaller than any real sector, which is harsher.
const SECTOR: usize = 64;

/// A handle; its clones are the same disk.
#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

type Inode = u64;

/// A linear congruential generator, which is random enough for choosing faults.
struct Generator(u64);

impl Generator {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((self.0 >> 32) * limit) >> 32
    }
}

#[derive(Clone, Default)]
struct Image {
    names: BTreeMap<String, Inode>,
    contents: BTreeMap<Inode, Vec<u8>>,
}

enum Change {
    Write {
        inode: Inode,
        offset: usize,
        bytes: Vec<u8>,
    },
    Resize {
        inode: Inode,
        length: usize,
    },
    /// Creates, renames or removes.
    Name {
        inode: Inode,
        to: Option<String>,
    },
}

struct Sync {
    inodes: Vec<Inode>,
    directory: bool,
    /// It covers only the changes made before it began.
    changes: usize,
    polls_left: u64,
}

struct State {
    random: Generator,
    /// Apart from `random`, so that which reads miss does not depend on what was written.
    read_misses: Generator,
    visible: Image,
    durable: Image,
    unsynced: Vec<Change>,
    sync: Option<Sync>,
    next_inode: Inode,
    segment_size: u64,
    capacity: u64,
    operations: u64,
    bytes_read: u64,
    power_fails_at: Option<u64>,
    syncs_are_held: bool,
    next_sync_fails: bool,
    reads_fail: bool,
    needs_polling: bool,
    forgets_files: bool,
    forgets_directory: bool,
}

impl SimulatedDisk {
    /// A disk of 1 GiB, with segments of 64 KiB so that a little data reaches every case.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: Generator(!seed),
            read_misses: Generator(seed ^ 0x5555),
            visible: Image::default(),
            durable: Image::default(),
            unsynced: Vec::new(),
            sync: None,
            next_inode: 0,
            segment_size: 64 << 10,
            capacity: 1 << 30,
            operations: 0,
            bytes_read: 0,
            power_fails_at: None,
            syncs_are_held: false,
            next_sync_fails: false,
            reads_fail: false,
            needs_polling: false,
            forgets_files: false,
            forgets_directory: false,
        })))
    }

    /// For the stores that are opened from now on. At least 8 KiB; a real disk has 4 MiB.
    pub fn set_segment_size(&self, bytes: u64) {
        self.state().segment_size = bytes;
    }

    /// A capacity of `used()` is as if another program had taken the last byte.
    pub fn set_capacity(&self, bytes: u64) {
        self.state().capacity = bytes;
    }

    pub fn used(&self) -> u64 {
        self.state().used()
    }

    /// How many changes and syncs have been asked for.
    pub fn operations(&self) -> u64 {
        self.state().operations
    }

    pub fn bytes_read(&self) -> u64 {
        self.state().bytes_read
    }

    /// A sync otherwise finishes at once, or after a few calls of `Store::take_completions`.
    pub fn hold_syncs(&self, held: bool) {
        self.state().syncs_are_held = held;
    }

    /// While it is, the store has no deadline for it: go on calling `Store::take_completions`.
    pub fn is_syncing(&self) -> bool {
        self.state().sync.is_some()
    }

    /// Makes syncs of files, or of the directory, do nothing: to show that a test would notice.
    pub fn omit_syncs(&self, of_files: bool, of_directory: bool) {
        let mut state = self.state();
        (state.forgets_files, state.forgets_directory) = (of_files, of_directory);
    }

    /// After this many more operations, every call fails until `cut_power` or `kill`.
    pub fn fail_after(&self, operations: u64) {
        let mut state = self.state();
        state.power_fails_at = Some(state.operations + operations);
    }

    /// The next sync fails as on Linux: its writes never reach the device, and no later sync
    /// retries them, yet they can still be read until the power is cut.
    pub fn fail_next_sync(&self) {
        self.state().next_sync_fails = true;
    }

    pub fn fail_reads(&self, fail: bool) {
        self.state().reads_fail = fail;
    }

    /// Makes the store poll this disk while idle, as it does a real one. This is off by default so
    /// that a test can run until no deadline is left.
    pub fn ask_for_polling(&self) {
        self.state().needs_polling = true;
    }

    /// As when the process is killed: all that it wrote is still there, and as unsynced as it was.
    pub fn kill(&self) {
        let mut state = self.state();
        (state.sync, state.power_fails_at, state.next_sync_fails) = (None, None, false);
    }

    /// Cuts the power and restores it. The store that was using the disk must be dropped.
    pub fn cut_power(&self) {
        self.kill();
        let State { random, visible, durable, unsynced, .. } = &mut *self.state();
        // In eighths, so that some cuts keep nothing and some keep all.
        let share_kept = random.below(9);
        for change in unsynced.drain(..) {
            match change {
                _ if random.below(8) >= share_kept => {}
                Change::Write { inode, offset, bytes }
                    if share_kept < 8 && random.below(4) == 0 =>
                {
                    let mut offset = offset;
                    let (head, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
                    for sector in std::iter::once(head).chain(rest.chunks(SECTOR)) {
                        if random.below(4) > 0 {
                            durable.apply(&Change::Write { inode, offset, bytes: sector.into() });
                        }
                        offset += sector.len();
                    }
                }
                change => durable.apply(&change),
            }
        }
        durable.contents.retain(|inode, _| durable.names.values().any(|named| named == inode));
        *visible = durable.clone();
    }

    /// Every file, as a reader would see it.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        self.state().visible.files()
    }

    /// Every file, as far as it is certain to survive a power cut.
    pub fn synced_files(&self) -> BTreeMap<String, Vec<u8>> {
        self.state().durable.files()
    }

    /// Changes one synced bit, both on the device and in the cache.
    pub fn flip_bit(&self, name: &str, offset: usize, bit: u8) {
        let state = &mut *self.state();
        let inode = state.durable.names[name];
        for image in [&mut state.visible, &mut state.durable] {
            let byte = image.contents.get_mut(&inode).and_then(|content| content.get_mut(offset));
            byte.into_iter().for_each(|byte| *byte ^= 1 << bit);
        }
    }

    /// Replaces or removes a file behind the store's back, for good. Cut the power first.
    pub fn set_file(&self, name: &str, bytes: Option<&[u8]>) {
        let state = &mut *self.state();
        state.next_inode += 1;
        for image in [&mut state.visible, &mut state.durable] {
            image.names.remove(name);
            if let Some(bytes) = bytes {
                image.names.insert(name.into(), state.next_inode);
                image.contents.insert(state.next_inode, bytes.into());
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Image {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { inode, offset, bytes } => {
                let content = self.contents.entry(*inode).or_default();
                content.extend(vec![0; (offset + bytes.len()).saturating_sub(content.len())]);
                content[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Change::Resize { inode, length } => {
                let content = self.contents.entry(*inode).or_default();
                content.truncate(*length);
                content.extend(vec![0; length - content.len()]);
            }
            Change::Name { inode, to, .. } => {
                self.names.retain(|_, named| named != inode);
                match to {
                    Some(name) => drop(self.names.insert(name.clone(), *inode)),
                    None => drop(self.contents.remove(inode)),
                }
            }
        }
    }

    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let content = |inode| self.contents.get(inode).cloned().unwrap_or_default();
        self.names.iter().map(|(name, inode)| (name.clone(), content(inode))).collect()
    }

    fn length(&self, inode: Inode) -> usize {
        self.contents.get(&inode).map_or(0, Vec::len)
    }
}

impl State {
    fn used(&self) -> u64 {
        self.visible.names.values().map(|&inode| self.visible.length(inode) as u64).sum()
    }

    fn operate(&mut self) -> io::Result<()> {
        if self.power_fails_at == Some(self.operations) {
            return Err(io::Error::other("the power is off"));
        }
        self.operations += 1;
        Ok(())
    }

    fn inode(&self, name: &str) -> io::Result<Inode> {
        self.visible.names.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn change(&mut self, change: Change) -> io::Result<()> {
        self.operate()?;
        self.visible.apply(&change);
        self.unsynced.push(change);
        Ok(())
    }

    fn check_room(&self, inode: Inode, length: usize) -> io::Result<()> {
        let growth = length.saturating_sub(self.visible.length(inode)) as u64;
        let is_full = growth > 0 && self.used() + growth > self.capacity;
        if is_full { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn poll_sync(&mut self, wait: Wait) -> io::Result<bool> {
        let Some(sync) = &mut self.sync else { return Ok(true) };
        if wait == Wait::No && (self.syncs_are_held || sync.polls_left > 0) {
            sync.polls_left = sync.polls_left.saturating_sub(1);
            return Ok(false);
        }
        self.operate()?;
        let Some(sync) = self.sync.take() else { return Ok(true) };
        let covered = self.unsynced.extract_if(..sync.changes, |change| match change {
            Change::Name { .. } => sync.directory,
            Change::Write { inode, .. } | Change::Resize { inode, .. } => {
                sync.inodes.contains(inode)
            }
        });
        let fails = std::mem::take(&mut self.next_sync_fails);
        covered
            .filter(|change| !(fails && matches!(change, Change::Write { .. })))
            .for_each(|change| self.durable.apply(&change));
        if fails { Err(io::Error::other("the sync failed")) } else { Ok(true) }
    }
}

impl Disk for SimulatedDisk {
    fn directory(&self) -> &Path {
        Path::new("simulated")
    }

    fn segment_size(&self) -> u64 {
        self.state().segment_size
    }

    fn salt(&mut self) -> io::Result<u32> {
        Ok(self.state().random.below(1 << 32) as u32)
    }

    fn space(&self) -> io::Result<Space> {
        let state = self.state();
        Ok(Space { free: state.capacity.saturating_sub(state.used()), total: state.capacity })
    }

    fn needs_polling(&self) -> bool {
        self.state().needs_polling
    }

    fn still_has(&self, name: &str) -> io::Result<bool> {
        Ok(self.state().inode(name).is_ok())
    }

    fn list(&mut self) -> io::Result<Vec<(String, u64)>> {
        let image = &self.state().visible;
        let names = image.names.iter();
        Ok(names.map(|(name, &inode)| (name.clone(), image.length(inode) as u64)).collect())
    }

    fn allocate(&mut self, name: &str, length: u64) -> io::Result<()> {
        let mut state = self.state();
        if state.inode(name).is_err() {
            state.next_inode += 1;
            let inode = state.next_inode;
            state.change(Change::Name { inode, to: Some(name.into()) })?;
        }
        let (inode, length) = (state.inode(name)?, length as usize);
        state.check_room(inode, length)?;
        if length > state.visible.length(inode) {
            state.change(Change::Resize { inode, length })?;
        }
        Ok(())
    }

    fn truncate(&mut self, name: &str, length: u64) -> io::Result<()> {
        let mut state = self.state();
        let inode = state.inode(name)?;
        state.change(Change::Resize { inode, length: length as usize })
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let inode = state.inode(from)?;
        state.change(Change::Name { inode, to: Some(to.into()) })
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        let inode = state.inode(name)?;
        state.change(Change::Name { inode, to: None })
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        let (inode, offset) = (state.inode(name)?, offset as usize);
        state.check_room(inode, offset + bytes.len())?;
        state.change(Change::Write { inode, offset, bytes: bytes.into() })
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8], wait: Wait) -> io::Result<()> {
        let mut state = self.state();
        if wait != Wait::Yes && state.read_misses.below(if wait == Wait::No { 8 } else { 64 }) == 0
        {
            return Err(ErrorKind::WouldBlock.into());
        }
        if state.reads_fail {
            return Err(io::Error::other("the read failed"));
        }
        let content = state.visible.contents.get(&state.inode(name)?);
        let bytes = content.map_or(&[][..], Vec::as_slice).get(offset as usize..);
        let bytes = bytes.and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        state.bytes_read += buffer.len() as u64;
        Ok(())
    }

    fn start_sync(&mut self, names: &[String], directory: bool) -> io::Result<bool> {
        let mut state = self.state();
        assert!(state.sync.is_none(), "one sync at a time");
        state.operate()?;
        let names = if state.forgets_files { &[] } else { names };
        state.sync = Some(Sync {
            inodes: names.iter().map(|name| state.inode(name)).collect::<io::Result<_>>()?,
            directory: directory && !state.forgets_directory,
            changes: state.unsynced.len(),
            polls_left: state.random.below(5),
        });
        state.poll_sync(Wait::No)
    }

    fn finish_sync(&mut self, wait: Wait) -> io::Result<bool> {
        self.state().poll_sync(wait)
    }
}
