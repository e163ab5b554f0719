//! The floor: the least that any broker must do, which is to read bytes and write them again.
//!
//! Each connection is joined to the one accepted after it. A side is read only while nothing of
//! its last read is left to write.

use std::io::{self, ErrorKind, Read, Write};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Registry, Token};
use slab::Slab;

const LISTENER: Token = Token(usize::MAX);
const READ_SIZE: usize = 256 * 1024;

struct Side {
    stream: TcpStream,
    partner: Option<usize>,
    /// What was read from this side and the partner has not taken yet.
    left_over: Vec<u8>,
    readable: bool,
}

/// Serves until the process ends.
pub fn relay(listener: std::net::TcpListener) -> io::Result<()> {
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
            accept(&listener, poll.registry(), &mut sides)?;
        }
    }
}

fn accept(listener: &TcpListener, registry: &Registry, sides: &mut Slab<Side>) -> io::Result<()> {
    while let Some((mut stream, _)) = unless_blocked(listener.accept())? {
        let key = sides.vacant_key();
        crate::tcp::tune(&stream)?;
        registry.register(&mut stream, Token(key), Interest::READABLE | Interest::WRITABLE)?;
        let partner =
            sides.iter_mut().find(|(_, side)| side.partner.is_none()).map(|(other, side)| {
                side.partner = Some(key);
                other
            });
        sides.insert(Side { stream, partner, left_over: Vec::new(), readable: false });
    }
    Ok(())
}

fn copy(sides: &mut Slab<Side>, from: usize, to: usize, buffer: &mut [u8]) -> io::Result<()> {
    let (from, to) = sides.get2_mut(from, to).ok_or(ErrorKind::NotConnected)?;
    if !from.left_over.is_empty() {
        let written = unless_blocked(to.stream.write(&from.left_over))?;
        from.left_over.drain(..written.unwrap_or(0));
    }
    while from.readable && from.left_over.is_empty() {
        let count = unless_blocked(from.stream.read(buffer))?.unwrap_or(0);
        from.readable = count == buffer.len();
        if count > 0 {
            let written = unless_blocked(to.stream.write(&buffer[..count]))?;
            from.left_over.extend_from_slice(&buffer[written.unwrap_or(0)..count]);
        }
    }
    Ok(())
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
