//! Syncs and reads that never make the loop wait, with no second thread.
//!
//! The kernel runs each sync itself (`io_submit`) and signals an `eventfd` when it is done. Where
//! it refuses to, as in some sandboxes, the call is made in the ordinary way. No request
//! lends the kernel any memory beyond the call.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::num::NonZeroU64;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use libc::c_long;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate};
use rustix::io::{Errno, ReadWriteFlags, preadv2, retry_on_intr};

use super::Wait;

const MOST_IN_FLIGHT: usize = 64;
const IOCB_CMD_FSYNC: u16 = 2;
const IOCB_CMD_FDSYNC: u16 = 3;
const IOCB_FLAG_RESFD: u32 = 1;

/// `struct iocb` of `linux/aio_abi.h`.
#[repr(C)]
#[derive(Default)]
struct Request {
    data_and_key: [u64; 2],
    opcode: u16,
    priority: i16,
    descriptor: u32,
    buffer_length_offset_reserved: [u64; 4],
    flags: u32,
    event_descriptor: u32,
}

/// `struct io_event` of `linux/aio_abi.h`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Completion {
    data_and_request: [u64; 2],
    result: i64,
    second_result: i64,
}

pub struct Syncer {
    /// Never read, since each completion triggers a new edge for the poll loop anyway.
    event: OwnedFd,
    /// Zero until the first sync, and for ever if the kernel has no asynchronous I/O.
    context: libc::c_ulong,
    in_flight: usize,
}

impl Syncer {
    pub fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { event, context: 0, in_flight: 0 })
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        Some(self.event.as_raw_fd())
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    /// The kernel keeps its own reference to the file, which may be closed meanwhile.
    pub fn start(&mut self, file: &File, with_metadata: bool) -> io::Result<()> {
        match self.submit(file, with_metadata) {
            true => Ok(()),
            false if with_metadata => file.sync_all(),
            false => file.sync_data(),
        }
    }

    /// The last close of a removed file blocks while its blocks are freed. A running sync holds a
    /// reference to the file, so starting one moves that wait to a kernel thread.
    pub fn hold(&mut self, removed: &File) {
        _ = self.collect(Wait::No); // How such a sync ends is of no interest.
        self.submit(removed, false);
    }

    /// Returns whether the kernel took the request.
    fn submit(&mut self, file: &File, with_metadata: bool) -> bool {
        if self.context == 0 {
            // SAFETY: the kernel writes one word, to a place that outlives the call.
            unsafe { libc::syscall(libc::SYS_io_setup, MOST_IN_FLIGHT, &raw mut self.context) };
        }
        let mut request = Request {
            opcode: if with_metadata { IOCB_CMD_FSYNC } else { IOCB_CMD_FDSYNC },
            descriptor: file.as_raw_fd() as u32,
            flags: IOCB_FLAG_RESFD,
            event_descriptor: self.event.as_raw_fd() as u32,
            ..Request::default()
        };
        let requests = [&raw mut request];
        // SAFETY: `requests` points to one valid request, which the kernel copies in the call.
        let submitted = unsafe {
            libc::syscall(libc::SYS_io_submit, self.context, 1 as c_long, requests.as_ptr())
        };
        self.in_flight += usize::from(submitted == 1);
        submitted == 1
    }

    /// Takes the results of finished syncs. One that failed is an error.
    pub fn collect(&mut self, wait: Wait) -> io::Result<()> {
        while self.in_flight > 0 {
            let mut completions = [Completion::default(); MOST_IN_FLIGHT];
            let (least, most) = (c_long::from(wait == Wait::Yes), MOST_IN_FLIGHT);
            let (out, no_timeout) = (completions.as_mut_ptr(), std::ptr::null::<libc::timespec>());
            // SAFETY: the kernel writes at most `most` completions, and `out` has room for them.
            let count = unsafe {
                libc::syscall(libc::SYS_io_getevents, self.context, least, most, out, no_timeout)
            };
            let count = match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            };
            self.in_flight -= count;
            if let Some(failed) = completions[..count].iter().find(|done| done.result < 0) {
                return Err(io::Error::from_raw_os_error(-failed.result as i32));
            }
        }
        Ok(())
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        if self.context != 0 {
            // SAFETY: the context is ours, and is not used again.
            unsafe { libc::syscall(libc::SYS_io_destroy, self.context) };
        }
    }
}

pub fn allocate(file: &File, length: u64) -> io::Result<()> {
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), 0, length)) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()), // A full disk then shows in a write.
        result => Ok(result?),
    }
}

/// Reads from the page cache. On a miss it has the kernel fetch the bytes, or `ahead` bytes from
/// `offset` if that is more.
pub fn read_if_cached(file: &File, offset: u64, buffer: &mut [u8], ahead: usize) -> io::Result<()> {
    let length = buffer.len();
    let wanted = NonZeroU64::new(length.max(ahead) as u64);
    match preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) {
        Ok(count) if count == length => Ok(()),
        Ok(_) | Err(Errno::AGAIN) if fadvise(file, offset, wanted, Advice::WillNeed).is_ok() => {
            Err(io::ErrorKind::WouldBlock.into())
        }
        // Not every file system or sandbox allows the flag and the advice.
        _ => file.read_exact_at(buffer, offset),
    }
}
