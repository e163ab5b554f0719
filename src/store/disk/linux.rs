//! Syncs and reads that never make the loop wait, with no second thread.
//!
//! The kernel runs each sync itself (`io_submit`) and signals an `eventfd` when it is done. Where
//! it refuses to, as in some sandboxes, the call is made in the ordinary way. This is the only
//! unsafe code in the crate; no request lends the kernel any memory beyond the call.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::num::NonZeroU64;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use libc::c_long;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use super::Wait;

const READ_AHEAD: u64 = 2 << 20;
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
#[derive(Default)]
struct Completion {
    data_and_request: [u64; 2],
    result: i64,
    second_result: i64,
}

pub struct Syncer {
    /// Never read: each completion adds to its count, and that is a new edge.
    event: OwnedFd,
    /// Zero until the first sync, and for good if the kernel refuses.
    context: libc::c_ulong,
    is_in_flight: bool,
}

impl Syncer {
    pub fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { event, context: 0, is_in_flight: false })
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        Some(self.event.as_raw_fd())
    }

    /// Says whether it is done already. The file may be closed meanwhile: the kernel holds it.
    pub fn start(&mut self, file: &File, with_metadata: bool) -> io::Result<bool> {
        if self.context == 0 {
            // SAFETY: the kernel writes one word, to a place that outlives the call.
            unsafe { libc::syscall(libc::SYS_io_setup, 1 as c_long, &raw mut self.context) };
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
        self.is_in_flight = submitted == 1;
        match (self.is_in_flight, with_metadata) {
            (true, _) => {}
            (false, true) => file.sync_all()?,
            (false, false) => file.sync_data()?,
        }
        Ok(!self.is_in_flight)
    }

    /// Says whether the sync is done. One that failed is an error.
    pub fn finish(&mut self, wait: Wait) -> io::Result<bool> {
        let mut completion = Completion::default();
        while self.is_in_flight {
            let (least, most) = (c_long::from(wait == Wait::Yes), 1 as c_long);
            let (out, no_timeout) = (&raw mut completion, std::ptr::null::<libc::timespec>());
            // SAFETY: the kernel writes at most one completion, to a place that outlives the call.
            let count = unsafe {
                libc::syscall(libc::SYS_io_getevents, self.context, least, most, out, no_timeout)
            };
            match (count, io::Error::last_os_error()) {
                (0, _) => return Ok(false),
                (1, _) => self.is_in_flight = false,
                (_, error) if error.kind() == io::ErrorKind::Interrupted => {}
                (_, error) => return Err(error),
            }
        }
        match completion.result {
            0.. => Ok(true),
            code => Err(io::Error::from_raw_os_error(-code as i32)),
        }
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
    match fallocate(file, FallocateFlags::empty(), 0, length) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()), // A full disk then shows in a write.
        result => Ok(result?),
    }
}

/// Reads from the page cache. On a miss it has the kernel fetch the bytes, and those after them.
pub fn read_if_cached(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    let length = buffer.len();
    match preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) {
        Ok(count) if count == length => Ok(()),
        Ok(_) | Err(Errno::AGAIN) => {
            fadvise(file, offset, NonZeroU64::new(READ_AHEAD), Advice::WillNeed)?;
            Err(io::ErrorKind::WouldBlock.into())
        }
        Err(_) => file.read_exact_at(buffer, offset), // Not every file system has the flag.
    }
}
