//! The floor for fan-in and fan-out: all that any publisher sends is copied to every consumer.
//!
//! A turn reads each ready publisher once, into one buffer, and then writes that buffer once to
//! each consumer. Nothing is parsed: a connection begins by stating the size of its messages, or
//! zero if it is a consumer, and that is enough to keep each message in one piece.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use super::relay::{LISTENER, READ_SIZE, unless_blocked};

const GREETING_TIME: Duration = Duration::from_secs(5);
const ANSWER: [u8; 3] = *b"hub";

struct Member {
    stream: TcpStream,
    /// Zero for a consumer.
    message_size: usize,
    /// The start of a publisher's next message, or what a consumer has not taken yet.
    left_over: Vec<u8>,
    /// It is on the list of publishers to read.
    is_readable: bool,
}

/// The generator's side of the greeting. Once it returns, a consumer misses no message.
pub fn join(mut stream: &TcpStream, message_size: u32) -> io::Result<()> {
    let mut answer = [0; ANSWER.len()];
    stream.set_read_timeout(Some(GREETING_TIME))?;
    stream.write_all(&message_size.to_be_bytes())?;
    match stream.read_exact(&mut answer) {
        Ok(()) if answer == ANSWER => Ok(()),
        _ => Err(io::Error::other("this workload needs `leveret bench hub` as its relay")),
    }
}

/// Serves until the process ends.
pub fn hub(listener: TcpListener) -> io::Result<()> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    listener.set_nonblocking(true)?;
    poll.registry().register(&mut SourceFd(&listener.as_raw_fd()), LISTENER, Interest::READABLE)?;
    let mut members = Slab::<Member>::new();
    let (mut readable, mut consumers, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        match poll.poll(&mut events, (!readable.is_empty()).then_some(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            let key = event.token().0;
            let Some(member) = members.get_mut(key) else { continue };
            if event.is_read_closed() {
                members.remove(key);
                readable.retain(|&other| other != key);
                consumers.retain(|&other| other != key);
            } else if member.message_size > 0 && !member.is_readable {
                member.is_readable = true;
                readable.push(key);
            }
        }
        let mut filled = 0;
        readable.retain(|&key| {
            filled = members[key].read(&mut buffer, filled);
            members[key].is_readable
        });
        consumers.iter().for_each(|&key| members[key].write(&buffer[..filled]));

        let has_callers = events.iter().any(|event| event.token() == LISTENER);
        while has_callers && let Some((stream, _)) = unless_blocked(listener.accept())? {
            let Ok(member) = Member::greet(stream) else { continue };
            let (key, mut interest) = (members.vacant_key(), Interest::READABLE);
            if member.message_size == 0 {
                consumers.push(key);
                interest |= Interest::WRITABLE;
            }
            let source = &mut SourceFd(&member.stream.as_raw_fd());
            poll.registry().register(source, Token(key), interest)?;
            members.insert(member);
        }
    }
}

/// Errors of reads and writes are ignored: a broken connection is removed by its next event.
impl Member {
    fn greet(mut stream: TcpStream) -> io::Result<Self> {
        let mut size = [0; 4];
        crate::tcp::tune(&stream)?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(GREETING_TIME))?;
        stream.read_exact(&mut size)?;
        stream.write_all(&ANSWER)?;
        stream.set_nonblocking(true)?;
        let message_size = u32::from_be_bytes(size) as usize;
        Ok(Self { stream, message_size, left_over: Vec::new(), is_readable: false })
    }

    /// Adds whole messages to `buffer` at `start`, and returns where they end.
    fn read(&mut self, buffer: &mut Vec<u8>, start: usize) -> usize {
        let read_at = start + self.left_over.len();
        buffer.resize(buffer.len().max(read_at + READ_SIZE), 0);
        let count = self.stream.read(&mut buffer[read_at..][..READ_SIZE]).unwrap_or(0);
        self.is_readable = count == READ_SIZE;
        let end = read_at + count;
        let whole_end = end - (end - start) % self.message_size;
        if whole_end > start {
            buffer[start..read_at].copy_from_slice(&self.left_over);
            self.left_over.clear();
        }
        self.left_over.extend_from_slice(&buffer[whole_end.max(read_at)..end]);
        whole_end
    }

    fn write(&mut self, bytes: &[u8]) {
        if !self.left_over.is_empty() {
            self.left_over.extend_from_slice(bytes);
            let written = self.stream.write(&self.left_over).unwrap_or(0);
            self.left_over.drain(..written);
        } else if !bytes.is_empty() {
            let written = self.stream.write(bytes).unwrap_or(0);
            self.left_over.extend_from_slice(&bytes[written..]);
        }
    }
}
