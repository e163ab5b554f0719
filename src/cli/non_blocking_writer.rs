//! Lines for a reader who may have stopped reading. The loop never waits for one.
//!
//! A line goes out whole or is dropped and counted, and the count goes out before the next line.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// What a pipe that is ready takes without waiting.
const PIECE: usize = libc::PIPE_BUF;
const RECORDS_PER_SECOND: u32 = 1000;

pub struct NonBlockingWriter {
    file: File,
    /// The rest of a write that the reader took only part of.
    unsent: Vec<u8>,
    dropped: u64,
    second_began: Instant,
    /// Of the log, in that second.
    records: u32,
}

impl NonBlockingWriter {
    /// The descriptor's mode is shared with the shell, so it is left alone. Linux can open a pipe
    /// or terminal anew with a mode of our own; elsewhere, asking before each write has to do.
    pub fn new(shared: BorrowedFd) -> io::Result<Self> {
        let mut file = File::from(shared.try_clone_to_owned()?);
        if !file.metadata()?.is_file() {
            let mut options = File::options();
            options.write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
            file = options.open(format!("/proc/self/fd/{}", shared.as_raw_fd())).unwrap_or(file);
        }
        Ok(Self { file, unsent: Vec::new(), dropped: 0, second_began: Instant::now(), records: 0 })
    }

    /// Counts lines that were lost before they came here.
    pub fn note_dropped(&mut self, count: u64) {
        self.dropped += count;
    }

    /// `lines` end with a line feed.
    pub fn send(&mut self, lines: &[u8]) {
        if !self.send_unsent() {
            self.dropped += lines.iter().filter(|&&byte| byte == b'\n').count() as u64;
            return;
        }
        if self.dropped > 0 {
            let count = std::mem::take(&mut self.dropped);
            _ = writeln!(
                self.unsent,
                "({count} lines dropped: they came faster than they were read)"
            );
        }
        self.unsent.extend_from_slice(lines);
        self.send_unsent();
    }

    /// Returns whether all of it has gone.
    pub fn send_unsent(&mut self) -> bool {
        let mut rest = &self.unsent[..];
        while !rest.is_empty()
            && poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&Timespec::default()))
                == Ok(1)
            && let Ok(count @ 1..) = (&self.file).write(&rest[..rest.len().min(PIECE)])
        {
            rest = &rest[count..];
        }
        self.unsent = rest.to_vec();
        self.unsent.is_empty()
    }
}

/// For `env_logger`, which writes each record at once. Clients can cause lines at will, so only so
/// many go out in a second, and a log in a file cannot quickly fill the disk.
impl Write for NonBlockingWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.second_began.elapsed().as_secs() > 0 {
            (self.second_began, self.records) = (Instant::now(), 0);
        }
        self.records += 1;
        if self.records > RECORDS_PER_SECOND {
            self.note_dropped(1)
        } else {
            self.send(line)
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
