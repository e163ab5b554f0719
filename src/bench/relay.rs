//! The floor: the least that any broker must do, which is to read bytes and write them again.
//!
//! Each connection is joined to the one accepted after it, or for an echo to itself. A side is read
//! only while nothing of its last read is left to write.

use std::io::{self, ErrorKind, Read, Write};
use std::mem;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Registry, Token};
use slab::Slab;

pub const LISTENER: Token = Token(usize::MAX);
pub const READ_SIZE: usize = 256 * 1024;

struct Side {
    stream: TcpStream,
    partner: Option<usize>,
    /// What was read from this side and the partner has not taken yet.
    left_over: Vec<u8>,
    readable: bool,
}

/// Serves until the process ends.
pub fn relay(listener: std::net::TcpListener, echoes: bool) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let mut listener = TcpListener::from_std(listener);
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let (mut sides, mut buffer) = (Slab::new(), vec![0; READ_SIZE]);
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in events.iter().filter(|event| event.token() != LISTENER) {
            let key = event.token().0;
            let Some(side): Option<&mut Side> = sides.get_mut(key) else { continue };
            side.readable |= event.is_readable();
            let partner = side.partner;
            let copied = partner.map_or(Ok(()), |partner| {
                copy(&mut sides, key, partner, &mut buffer)?;
                copy(&mut sides, partner, key, &mut buffer)
            });
            if copied.is_err() || event.is_read_closed() {
                sides.retain(|other, _| other != key && Some(other) != partner);
            }
        }
        // Last, so that no event of this batch meets a reused key.
        if events.iter().any(|event| event.token() == LISTENER) {
            accept(&listener, poll.registry(), &mut sides, echoes)?;
        }
    }
}

fn accept(
    listener: &TcpListener,
    registry: &Registry,
    sides: &mut Slab<Side>,
    echoes: bool,
) -> io::Result<()> {
    while let Some((mut stream, _)) = unless_blocked(listener.accept())? {
        let key = sides.vacant_key();
        crate::tcp::tune(&stream)?;
        registry.register(&mut stream, Token(key), Interest::READABLE | Interest::WRITABLE)?;
        let partner =
            sides.iter_mut().find(|(_, side)| side.partner.is_none()).map(|(other, side)| {
                side.partner = Some(key);
                other
            });
        let partner = if echoes { Some(key) } else { partner };
        sides.insert(Side { stream, partner, left_over: Vec::new(), readable: false });
    }
    Ok(())
}

fn copy(sides: &mut Slab<Side>, from: usize, to: usize, buffer: &mut [u8]) -> io::Result<()> {
    let (mut left_over, mut readable) =
        (mem::take(&mut sides[from].left_over), sides[from].readable);
    let (mut source, mut sink) = (&sides[from].stream, &sides[to].stream);
    if !left_over.is_empty() {
        let written = unless_blocked(sink.write(&left_over))?;
        left_over.drain(..written.unwrap_or(0));
    }
    while readable && left_over.is_empty() {
        let count = unless_blocked(source.read(buffer))?.unwrap_or(0);
        readable = count == buffer.len();
        if count > 0 {
            let written = unless_blocked(sink.write(&buffer[..count]))?;
            left_over.extend_from_slice(&buffer[written.unwrap_or(0)..count]);
        }
    }
    (sides[from].left_over, sides[from].readable) = (left_over, readable);
    Ok(())
}

pub fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
