//! All that the store asks of a file system: one flat directory, and one sync at a time.
//!
//! A write, or a change to the directory, is certain to survive a power cut only once a sync that
//! started after it has finished.

mod file;
// 32-bit RISC-V lacks the `io_getevents` system call.
#[cfg_attr(any(not(target_os = "linux"), target_arch = "riscv32"), path = "portable.rs")]
#[cfg_attr(all(target_os = "linux", not(target_arch = "riscv32")), path = "linux.rs")]
mod kernel;
mod simulated;

use std::io;
use std::path::Path;

pub use file::FileDisk;
pub use simulated::SimulatedDisk;

#[derive(Clone, Copy, Default)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// Whether a call may make its caller wait for the device.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Yes,
    No,
    /// Like `No`, for a read at a scattered place: the bytes after it are not worth fetching.
    NoReadAhead,
}

pub trait Disk {
    /// For messages.
    fn directory(&self) -> &Path;
    /// The size of file that suits this disk. The store's other sizes follow from it.
    fn segment_size(&self) -> u64;
    /// A number that no client can guess.
    fn salt(&mut self) -> io::Result<u32>;
    fn space(&self) -> io::Result<Space>;
    /// Whether other programs may fill the disk or remove files, so that it must be polled.
    fn needs_polling(&self) -> bool;
    /// Whether the directory is still at its path, and has a file of this name.
    fn still_has(&self, name: &str) -> io::Result<bool>;
    /// The name and length of each file.
    fn list(&mut self) -> io::Result<Vec<(String, u64)>>;
    /// Creates the file if need be, and reserves room for `length` bytes.
    fn allocate(&mut self, name: &str, length: u64) -> io::Result<()>;
    fn truncate(&mut self, name: &str, length: u64) -> io::Result<()>;
    fn rename(&mut self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&mut self, name: &str) -> io::Result<()>;
    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Fills `buffer`. Unless it may wait, it can start fetching and fail with `WouldBlock`.
    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8], wait: Wait) -> io::Result<()>;
    /// Starts to sync these files, and the directory if asked. Returns whether it is done already.
    fn start_sync(&mut self, names: &[String], directory: bool) -> io::Result<bool>;
    /// Returns whether the sync that was started is done.
    fn finish_sync(&mut self, wait: Wait) -> io::Result<bool>;
}
