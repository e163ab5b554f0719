//! A set of sockets that one handler serves, and the order in which they are read and written.
//!
//! A socket is stored at the slot of its session's key, and that slot is also its mio token.

mod accept;
#[cfg(feature = "admin")]
mod handover;
mod pending_logins;
mod quiet_first;
mod socket;
mod timers;

use std::collections::BTreeSet;
use std::{io, iter};

use mio::{Interest, Registry, Token};
use pending_logins::PendingLogins;
use quiet_first::QuietFirst;
use socket::Socket;
use timers::Timer;

use super::listener::Listener;
use super::readiness::Readiness;
use super::stream::Stream;
use crate::arena::{Key, RunQueue};
use crate::time::Moment;
use crate::transport::{After, SocketHandler};

/// How many bytes one round of writes may take. Each system call counts as `COST_OF_A_WRITE` more.
const WRITE_BUDGET: usize = 2 << 20;
const COST_OF_A_WRITE: usize = 16 << 10;
/// While input is waiting, a turn makes at most this many small writes. The other sockets collect
/// more output meanwhile, which gives a crowd of consumers a tenth more messages.
const SMALL_WRITES_UNDER_LOAD: usize = 32;
/// A socket with more output than this is written in the second round.
const LARGE_OUTPUT: usize = 64 << 10;
/// A step of a TLS handshake takes up to a millisecond, and several with a long RSA key.
const HANDSHAKE_STEPS_PER_TURN: usize = 1;

/// A token's top bits tell the sets of sockets apart. Within a set, the last is its listeners'.
pub const TOKENS_PER_SET: usize = 1 << 24;

/// Small writes have a round and a work budget of their own, so that a reply never waits for bulk
/// data.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    SmallWrites,
    LargeWrites,
}

pub struct Sockets<S> {
    first_token: usize,
    listeners: Vec<Listener>,
    /// When to accept next, if clients may be waiting.
    accept_at: Option<Moment>,
    /// Since when new clients have had to wait for a place.
    waiting_since: Option<Moment>,
    pending_logins: PendingLogins<S>,
    timers: BTreeSet<(Moment, Timer, Key<S>)>,
    by_slot: Vec<Option<Socket<S>>>,
    /// How many of the sockets have a descriptor, which a pipe has not, and how many may.
    descriptors: usize,
    limit: usize,
    to_read: RunQueue<S>,
    quiet_first: QuietFirst,
    /// Sockets whose peers have left. They are read in alternation with `to_read`, so that a crowd
    /// that leaves delays nobody else.
    hung_up: RunQueue<S>,
    /// Readable sockets that are in a TLS handshake.
    handshakes: RunQueue<S>,
    to_write: RunQueue<S>,
    large_writes: RunQueue<S>,
    /// Those that were read to their end in this turn.
    have_read: Vec<Key<S>>,
}

impl<S> Sockets<S> {
    pub fn new(set: usize, limit: usize) -> Self {
        Self {
            first_token: set * TOKENS_PER_SET,
            listeners: Vec::new(),
            accept_at: None,
            waiting_since: None,
            pending_logins: PendingLogins::new(),
            timers: BTreeSet::new(),
            by_slot: Vec::new(),
            descriptors: 0,
            limit,
            to_read: RunQueue::default(),
            quiet_first: QuietFirst::default(),
            hung_up: RunQueue::default(),
            handshakes: RunQueue::default(),
            to_write: RunQueue::default(),
            large_writes: RunQueue::default(),
            have_read: Vec::new(),
        }
    }

    pub fn listen(&mut self, registry: &Registry, mut listener: Listener) -> io::Result<()> {
        listener.register(registry, Token(self.first_token + TOKENS_PER_SET - 1))?;
        self.listeners.push(listener);
        Ok(())
    }

    /// Starts to serve the socket of a session. If that fails, it disconnects the session and
    /// returns false.
    pub fn adopt(
        &mut self,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        mut stream: Stream,
        session: Key<S>,
    ) -> bool {
        let (slot, interest) = (session.slot(), Interest::READABLE | Interest::WRITABLE);
        let token = Token(self.first_token + slot);
        if let Err(error) = registry.register(stream.source(), token, interest) {
            log::warn!("cannot watch a new socket: {error}");
            handler.disconnect(session);
            return false;
        }
        self.descriptors += usize::from(stream.has_descriptor());
        self.by_slot.resize_with(self.by_slot.len().max(slot + 1), || None);
        self.by_slot[slot] = Some(Socket::new(stream, session));
        true
    }

    /// Only records the event. Nothing is closed until all of a poll's events are recorded, so none
    /// reaches a socket that has taken over its token.
    pub fn handle_event(&mut self, event: Readiness) {
        let slot = event.token.0 % TOKENS_PER_SET;
        if slot == TOKENS_PER_SET - 1 {
            self.accept_at = Some(Moment::default());
        } else if let Some(Some(socket)) = self.by_slot.get_mut(slot) {
            let (reads, writes) = socket.handle_event(event);
            match reads {
                true if socket.stream.tls().is_some_and(|tls| tls.is_handshaking()) => {
                    self.handshakes.push(socket.session)
                }
                true if event.has_hung_up => self.hung_up.push(socket.session),
                true => {
                    self.quiet_first.note_readable(socket.traffic);
                    self.to_read.push(socket.session)
                }
                false => {}
            }
            if writes {
                self.to_write.push(socket.session);
            }
        }
    }

    /// When the sockets next need a turn, if no event comes.
    pub fn next_deadline(&self) -> Option<Moment> {
        let lists =
            [&self.to_read, &self.hung_up, &self.handshakes, &self.to_write, &self.large_writes];
        let is_idle = lists.into_iter().all(RunQueue::is_empty);
        let timer = self.timers.first().map(|&(at, ..)| at);
        if is_idle {
            self.accept_at.into_iter().chain(timer).min()
        } else {
            Some(Moment::default())
        }
    }

    #[cfg(feature = "admin")]
    pub fn descriptors(&self) -> usize {
        self.descriptors
    }

    /// Sockets beyond a lowered limit stay open.
    #[cfg(feature = "admin")]
    pub fn set_limit(&mut self, limit: usize) {
        if std::mem::replace(&mut self.limit, limit) < limit && self.waiting_since.is_some() {
            self.accept_at = Some(Moment::default());
        }
    }

    /// Whether some sockets could be written now, and were left for another turn.
    pub fn has_writes_left(&self) -> bool {
        !(self.to_write.is_empty() && self.large_writes.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.by_slot.iter().all(Option::is_none)
    }

    /// Closes every socket without telling the handler, for a server that is stopping.
    #[cfg(feature = "admin")]
    pub fn close_all(&mut self) {
        self.by_slot.clear();
    }

    /// Reads each ready socket once, as far as the turn's work budget goes.
    pub fn read(
        &mut self,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        buffer: &mut Vec<u8>,
    ) {
        while let Some(session) = handler.poll_resumed() {
            self.to_read.push(session);
        }
        for session in iter::from_fn(|| self.handshakes.pop()).take(HANDSHAKE_STEPS_PER_TURN) {
            self.to_read.push(session);
        }
        self.handshakes.end_round();
        self.quiet_first.begin_turn();
        // The lists are counted first, since a socket with more to read goes back on its list.
        let (ready, hung_up) = (self.to_read.len(), self.hung_up.len());
        for index in 0..ready.max(hung_up) {
            if !handler.has_budget() {
                break;
            }
            if index < ready
                && let Some(session) = self.to_read.pop()
                && self.read_one(registry, handler, buffer, session)
            {
                self.to_read.push(session);
            }
            if index < hung_up
                && let Some(session) = self.hung_up.pop()
                && self.read_one(registry, handler, buffer, session)
            {
                self.hung_up.push(session);
            }
        }
        self.to_read.end_round();
    }

    /// Returns whether the socket must be read again in the next turn.
    fn read_one(
        &mut self,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        buffer: &mut Vec<u8>,
        session: Key<S>,
    ) -> bool {
        let Some(socket) = find(&mut self.by_slot, session) else { return false };
        if self.quiet_first.must_wait(socket.traffic) {
            return true;
        }
        let is_small = self.quiet_first.wants_small_reads() || handler.is_memory_tight();
        let after = socket.read(handler, buffer, is_small);
        if self.pending_logins.contains(session) && handler.is_logged_in(session) {
            self.pending_logins.remove(session);
        }
        match after {
            After::Close => {
                socket.write(handler); // A peer that has only closed its own side can still read.
                self.close(registry, handler, session);
            }
            After::Wait => self.have_read.push(session),
            After::Repeat => {}
        }
        after == After::Repeat
    }

    /// Writes once to each socket that has output, as far as the turn's work budget goes.
    pub fn write(&mut self, registry: &Registry, handler: &mut impl SocketHandler<Session = S>) {
        while let Some(session) = handler.poll_output() {
            self.to_write.push(session);
        }
        self.write_round(registry, handler, Round::SmallWrites);
        self.write_round(registry, handler, Round::LargeWrites);
        for session in self.have_read.drain(..) {
            find(&mut self.by_slot, session).into_iter().for_each(|it| it.acknowledge(handler));
        }
    }

    fn writers(&mut self, round: Round) -> &mut RunQueue<S> {
        if round == Round::SmallWrites { &mut self.to_write } else { &mut self.large_writes }
    }

    fn write_round(
        &mut self,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        round: Round,
    ) {
        let (mut count, mut spent) = (self.writers(round).len(), 0);
        let is_under_load = round == Round::SmallWrites && !self.to_read.is_empty();
        let mut writes_left = if is_under_load { SMALL_WRITES_UNDER_LOAD } else { count };
        while count.min(writes_left) > 0
            && spent < WRITE_BUDGET
            && let Some(session) = self.writers(round).pop()
        {
            count -= 1;
            let Some(socket) = find(&mut self.by_slot, session) else { continue };
            if round == Round::SmallWrites && handler.outbox(session).len() > LARGE_OUTPUT {
                self.large_writes.push(session);
                continue;
            }
            let (after, written) = socket.write(handler);
            writes_left -= 1;
            self.timers.extend(socket.delayed_until.map(|at| (at, Timer::DelayedOutput, session)));
            spent += COST_OF_A_WRITE + written;
            match after {
                After::Close => {
                    spent += 2 * COST_OF_A_WRITE;
                    self.close(registry, handler, session);
                }
                After::Repeat => self.writers(round).push(session),
                After::Wait => {}
            }
        }
        self.writers(round).end_round();
    }

    fn close(
        &mut self,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        session: Key<S>,
    ) {
        drop(self.remove(registry, handler, session));
    }

    /// Stops serving a socket and disconnects its session.
    fn remove(
        &mut self,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        session: Key<S>,
    ) -> Option<Stream> {
        let mut stream = self.by_slot[session.slot()].take().map(|socket| socket.stream);
        if let Some(stream) = &mut stream {
            // Closing alone would leave it in the poll while a child process of the host has a
            // copy, and its events would then reach the slot's next socket.
            _ = registry.deregister(stream.source());
            self.descriptors -= usize::from(stream.has_descriptor());
        }
        self.pending_logins.remove(session);
        if self.waiting_since.is_some() {
            self.accept_at = Some(Moment::default());
        }
        handler.disconnect(session);
        stream
    }
}

/// `None` if the session has ended since it was listed, or has no socket.
fn find<S>(by_slot: &mut [Option<Socket<S>>], session: Key<S>) -> Option<&mut Socket<S>> {
    by_slot.get_mut(session.slot())?.as_mut().filter(|socket| socket.session == session)
}
