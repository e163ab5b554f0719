//! What `linux.rs` does, for systems that lack its calls: here the loop waits for the disk.

use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use super::Wait;

pub struct Syncer;

impl Syncer {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        None
    }

    pub fn is_idle(&self) -> bool {
        true
    }

    pub fn start(&mut self, file: &File, with_metadata: bool) -> io::Result<()> {
        if with_metadata { file.sync_all() } else { file.sync_data() }
    }

    pub fn hold(&mut self, _: &File) {}

    pub fn collect(&mut self, _: Wait) -> io::Result<()> {
        Ok(())
    }
}

/// Only writing reserves room everywhere.
pub fn allocate(file: &File, length: u64) -> io::Result<()> {
    let present = file.metadata()?.len();
    file.write_all_at(&vec![0; length.saturating_sub(present) as usize], present)
}

pub fn read_if_cached(file: &File, offset: u64, buffer: &mut [u8], _: usize) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}
