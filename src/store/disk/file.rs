//! A real directory.
//!
//! It holds the same few descriptors from start to end, and closes one just before it opens
//! another, so clients that use up all the rest cannot starve it.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags};

use super::kernel::{self, Syncer};
use super::{Disk, Space, Wait};
use crate::store::Error;

const DESCRIPTORS: usize = 8;
const READ_AHEAD: usize = 2 << 20;

pub struct FileDisk {
    path: PathBuf,
    /// Holds the lock.
    directory: File,
    /// The device and inode of the directory, to notice when its path leads elsewhere.
    identity: (u64, u64),
    /// The most recently used first. One without a name only keeps a descriptor in reserve.
    files: VecDeque<(String, File)>,
    syncer: Syncer,
    /// Frees removed files. It is separate from `syncer`, since nobody waits for it.
    remover: Syncer,
    segment_size: u64,
}

impl FileDisk {
    /// Creates the directory if need be, for its owner alone, and locks it.
    pub fn open(directory: &Path) -> Result<Self, Error> {
        let failed = |action| move |cause| Error::Io { action, path: directory.into(), cause };
        create_directory(directory).map_err(failed("create the data directory"))?;
        let handle = File::open(directory).map_err(failed("open the data directory"))?;
        rustix::fs::access(directory, Access::WRITE_OK | Access::EXEC_OK)
            .map_err(|cause| failed("write to the data directory")(cause.into()))?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked { directory: directory.into() },
            TryLockError::Error(cause) => failed("lock the data directory")(cause),
        })?;
        Self::with_lock(directory, handle).map_err(failed("use the data directory"))
    }

    fn with_lock(path: &Path, directory: File) -> io::Result<Self> {
        let (files, syncer, remover) = (VecDeque::new(), Syncer::new()?, Syncer::new()?);
        let identity = identity(&directory.metadata()?);
        let mut disk = Self {
            path: path.into(),
            directory,
            identity,
            files,
            syncer,
            remover,
            segment_size: 0,
        };
        disk.segment_size = (disk.space()?.total / 32).clamp(256 << 10, 4 << 20);
        disk.reserve_descriptors();
        Ok(disk)
    }

    /// Becomes readable when a sync finishes; register it edge-triggered. `None` where syncs block.
    pub fn completion_descriptor(&self) -> Option<RawFd> {
        self.syncer.descriptor()
    }

    /// If another thread of a host program has taken a freed descriptor, a later call tries again.
    fn reserve_descriptors(&mut self) {
        while self.files.len() < DESCRIPTORS
            && let Ok(duplicate) = self.directory.try_clone()
        {
            self.files.push_back((String::new(), duplicate));
        }
    }

    /// Moves the file to the front of `files`, and returns it.
    fn file(&mut self, name: &str, create: bool) -> io::Result<&File> {
        let known = self.files.iter().position(|(open, _)| open == name);
        if let Some(entry) = known.and_then(|index| self.files.remove(index)) {
            self.files.push_front(entry);
        } else {
            self.files.pop_back();
            let mut options = OpenOptions::new();
            options.read(true).write(true).create(create).mode(0o600);
            let opened = options.open(self.path.join(name));
            let kept = opened.map(|file| self.files.push_front((name.into(), file)));
            self.reserve_descriptors();
            kept?;
        }
        Ok(&self.files[0].1)
    }

    fn close(&mut self, name: &str) {
        self.files.retain(|(open, _)| open != name);
        self.reserve_descriptors();
    }
}

impl Drop for FileDisk {
    /// Closing is not enough while a child that is being spawned has copies of the descriptors.
    fn drop(&mut self) {
        self.directory.unlock().ok();
    }
}

fn identity(metadata: &fs::Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Each new directory is synced into its parent, or a power cut could lose it with all its files.
fn create_directory(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    if !parent.exists() {
        create_directory(parent)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    File::open(parent)?.sync_all()
}

impl Disk for FileDisk {
    fn directory(&self) -> &Path {
        &self.path
    }

    fn segment_size(&self) -> u64 {
        self.segment_size
    }

    fn salt(&mut self) -> io::Result<u32> {
        let mut bytes = [0; 4];
        getrandom::getrandom(&mut bytes)?;
        Ok(u32::from_le_bytes(bytes))
    }

    fn space(&self) -> io::Result<Space> {
        let status = rustix::fs::fstatvfs(&self.directory)?;
        let bytes = |blocks: u64| blocks.saturating_mul(status.f_frsize);
        Ok(Space { free: bytes(status.f_bavail), total: bytes(status.f_blocks) })
    }

    fn needs_polling(&self) -> bool {
        true
    }

    fn still_has(&self, name: &str) -> io::Result<bool> {
        let check = || -> io::Result<bool> {
            rustix::fs::accessat(&self.directory, name, Access::EXISTS, AtFlags::empty())?;
            Ok(identity(&fs::metadata(&self.path)?) == self.identity)
        };
        check().or_else(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(false),
            _ => Err(error),
        })
    }

    fn list(&mut self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| {
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        fs::read_dir(&self.path)?.map(|entry| describe(entry?)).collect()
    }

    fn allocate(&mut self, name: &str, length: u64) -> io::Result<()> {
        let file = self.file(name, true)?;
        if length == 0 { Ok(()) } else { kernel::allocate(file, length) }
    }

    fn truncate(&mut self, name: &str, length: u64) -> io::Result<()> {
        self.file(name, false)?.set_len(length)
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.close(from);
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        let is_open = self.file(name, false).is_ok();
        let removed = fs::remove_file(self.path.join(name));
        if is_open {
            self.remover.hold(&self.files[0].1);
        }
        self.close(name);
        removed
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file(name, false)?.write_all_at(bytes, offset)
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8], wait: Wait) -> io::Result<()> {
        let file = self.file(name, false)?;
        match wait {
            Wait::Yes => file.read_exact_at(buffer, offset),
            Wait::No => kernel::read_if_cached(file, offset, buffer, READ_AHEAD),
            Wait::NoReadAhead => kernel::read_if_cached(file, offset, buffer, 0),
        }
    }

    fn start_sync(&mut self, names: &[String], directory: bool) -> io::Result<bool> {
        for name in names {
            self.file(name, false)?;
            self.syncer.start(&self.files[0].1, false)?;
        }
        if directory {
            self.syncer.start(&self.directory, true)?;
        }
        Ok(self.syncer.is_idle())
    }

    fn finish_sync(&mut self, wait: Wait) -> io::Result<bool> {
        self.syncer.collect(wait)?;
        Ok(self.syncer.is_idle())
    }
}
