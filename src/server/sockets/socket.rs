//! One connected socket: reading for its session, and writing the session's output.
//!
//! mio reports that a socket has become ready only once, so each remembers that for itself.

use std::io::{ErrorKind, IoSlice};
use std::mem;

use super::quiet_first::Traffic;
use crate::arena::Key;
use crate::server::readiness::Readiness;
use crate::server::stream::Stream;
use crate::time::Moment;
use crate::transport::{After, Consumed, Next, SocketHandler, Unread};

/// The most that one socket reads in a turn.
const READ_SIZE: usize = 256 << 10;
/// The same while quiet clients need short turns, or while memory is short: what a session does not
/// handle at once must be kept for it.
const SMALL_READ_SIZE: usize = 32 << 10;

/// The most pieces in one write. A large body alternates with its frames' heads, so this is 1 MiB.
const MAX_SLICES: usize = 18;

pub struct Socket<S> {
    pub stream: Stream,
    pub session: Key<S>,
    /// The session has asked that nothing be written, and the socket not be closed, until then.
    pub delayed_until: Option<Moment>,
    pub traffic: Traffic,
    /// What has been read and not yet handled, such as half a frame.
    unhandled: Vec<u8>,
    next: Next,
    is_readable: bool,
    is_writable: bool,
    /// The peer has closed its side, or is gone. Its last bytes may still be unread.
    has_hung_up: bool,
    has_been_read: bool,
    /// A write has failed, so output is discarded.
    is_broken: bool,
    /// Something was read, and nothing has been written since.
    owes_acknowledgement: bool,
    /// Once it has written, TCP holds acknowledgements back to go with the next write.
    delays_acknowledgements: bool,
}

impl<S> Socket<S> {
    pub fn new(stream: Stream, session: Key<S>) -> Self {
        Self {
            stream,
            session,
            delayed_until: None,
            traffic: Traffic::default(),
            unhandled: Vec::new(),
            next: Next::MoreInput,
            is_readable: false,
            is_writable: true,
            has_hung_up: false,
            has_been_read: false,
            is_broken: false,
            owes_acknowledgement: false,
            delays_acknowledgements: false,
        }
    }

    /// Returns whether there is now reason to read, and whether to write.
    pub fn handle_event(&mut self, event: Readiness) -> (bool, bool) {
        self.has_hung_up |= event.has_hung_up;
        self.is_readable |= event.is_readable || self.has_hung_up;
        // It is reading that moves a TLS handshake on, even if that waited for room to write.
        self.is_readable |= self.stream.tls().is_some_and(|tls| tls.has_unsent());
        let was_stuck = !self.is_writable;
        self.is_writable |= event.is_writable || self.has_hung_up;
        let reads = self.has_hung_up || (self.is_readable && !self.next.is_waiting());
        (reads, was_stuck && self.is_writable)
    }

    /// Whether bytes have arrived, and it has never been read.
    pub fn awaits_first_read(&self) -> bool {
        self.is_readable && !self.has_been_read
    }

    /// Reads once, into the buffer that all sockets share, and offers the input to the session.
    pub fn read(
        &mut self,
        handler: &mut impl SocketHandler<Session = S>,
        buffer: &mut Vec<u8>,
        is_small: bool,
    ) -> After {
        // The start of a large packet stays where it is, or each read would copy all of it again.
        let is_large = self.unhandled.len() > READ_SIZE / 4 * 3;
        let kept = if is_large { 0 } else { self.unhandled.len() };
        let mut has_ended = false;
        let mut fresh = 0;
        if self.is_readable && self.next.takes_more() {
            self.has_been_read = true;
            let size = if is_small { SMALL_READ_SIZE } else { READ_SIZE };
            buffer.resize(buffer.len().max(kept + size), 0);
            match self.stream.read(&mut buffer[kept..kept + size]) {
                Ok((0, _)) => has_ended = true,
                Ok((count, is_more)) => {
                    (fresh, self.is_readable) = (count, is_more || self.has_hung_up)
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    has_ended = true;
                    handler.handle_failure(self.session, &error);
                }
            }
            self.traffic.note_read(fresh);
            if let Some(name) = self.stream.tls().and_then(|tls| tls.take_login_name()) {
                handler.handle_certificate(self.session, name);
            }
        }

        let Consumed { bytes, next } = if fresh == 0 || is_large {
            self.unhandled.extend_from_slice(&buffer[..fresh]);
            let consumed = handler.handle_input(self.session, &self.unhandled);
            self.unhandled.drain(..consumed.bytes);
            consumed
        } else {
            buffer[..kept].copy_from_slice(&self.unhandled);
            let consumed = handler.handle_input(self.session, &buffer[..kept + fresh]);
            self.unhandled.clear();
            self.unhandled.extend_from_slice(&buffer[consumed.bytes..kept + fresh]);
            consumed
        };
        if self.unhandled.capacity() > 4 * self.unhandled.len() {
            self.unhandled.shrink_to_fit();
        }
        self.owes_acknowledgement |= bytes > 0 || fresh > 0;
        self.next = next;
        next.after(Unread {
            is_readable: self.is_readable,
            has_hung_up: self.has_hung_up,
            has_ended,
        })
    }

    /// For the end of a turn: has TCP acknowledge what was read, if no write will carry that.
    ///
    /// The last two conditions only avoid the system call, and each saves a quarter of all calls:
    /// one for publishers that wait for confirms, the other for those that never get a reply.
    pub fn acknowledge(&mut self, handler: &impl SocketHandler<Session = S>) {
        if mem::take(&mut self.owes_acknowledgement)
            && !handler.will_answer(self.session)
            && mem::take(&mut self.delays_acknowledgements)
        {
            self.stream.acknowledge();
        }
    }

    /// Writes once. Also returns how many bytes went.
    pub fn write(&mut self, handler: &mut impl SocketHandler<Session = S>) -> (After, usize) {
        let outbox = handler.outbox(self.session);
        self.delayed_until = self.delayed_until.max(outbox.take_delay());
        if self.delayed_until.is_some() {
            return (After::Wait, 0);
        }
        let mut written = if self.is_broken { outbox.len() } else { 0 };
        if self.is_writable && !self.is_broken && !outbox.is_empty() {
            let mut slices = [IoSlice::new(&[]); MAX_SLICES];
            let count = slices.iter_mut().zip(outbox.slices()).map(|(to, from)| *to = from).count();
            match self.stream.write(&slices[..count]) {
                Ok(count) => {
                    (self.owes_acknowledgement, self.delays_acknowledgements) = (false, true);
                    written = count;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_writable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => {
                    // The error event that comes with this has the socket read to its end.
                    (self.is_broken, written) = (true, outbox.len());
                    handler.handle_write_failure(self.session);
                }
            }
        }
        handler.outbox(self.session).advance(written);
        if written > 0 {
            self.traffic.note_written(written);
            handler.handle_written(self.session); // Which may top up the outbox.
        }
        let is_drained = handler.outbox(self.session).is_empty();
        let after = match handler.is_finished(self.session) {
            true => After::Close,
            false if self.is_writable && !is_drained => After::Repeat,
            false => After::Wait,
        };
        (after, written)
    }
}
