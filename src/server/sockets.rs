//! All the sockets of one protocol, and whose turn it is among them.
//!
//! A socket sits at the slot of its session's key, and that slot is also its mio token.

use std::io::{self, ErrorKind};
use std::iter;
use std::time::Duration;

use mio::event::Event;
use mio::{Interest, Registry, Token};

use super::listener::Listener;
use super::socket::Socket;
use super::stream::Stream;
use crate::arena::{Key, RunQueue};
use crate::time::Moment;
use crate::transport::{After, SocketHandler};

const ACCEPTS_PER_TURN: usize = 32;
/// Places beyond the limit, so that no crowd on a port shuts the operator out.
const KEPT_FOR_CONTROL: usize = 4;
/// How many bytes a round may write. The system call itself costs as much as `COST_OF_A_WRITE`.
const WRITTEN_PER_TURN: usize = 2 << 20;
const COST_OF_A_WRITE: usize = 16 << 10;
const HEAVY_OUTPUT: usize = 64 << 10;
/// A step of a TLS handshake takes up to a millisecond, and several with a long RSA key.
const HANDSHAKES_PER_TURN: usize = 1;

/// How long to leave clients waiting when there is no descriptor for them.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A token's top bits tell the sets of sockets apart. Within a set, the last is its listeners'.
pub const TOKENS_PER_SET: usize = 1 << 24;

/// How much a socket has to write.
#[derive(Clone, Copy, PartialEq)]
enum Load {
    Light,
    Heavy,
}

pub struct Sockets<S> {
    first_token: usize,
    listeners: Vec<Listener>,
    /// When to accept next, if clients may be waiting.
    accept_at: Option<Moment>,
    /// Whether clients have been left waiting, and that has been logged.
    is_turning_away: bool,
    by_slot: Vec<Option<Socket<S>>>,
    count: usize,
    /// With this many, no more are accepted.
    most: usize,
    to_read: RunQueue<S>,
    /// Those whose peers have left. They come second, so that a crowd leaving delays nobody else.
    to_drain: RunQueue<S>,
    /// Those in a TLS handshake, which have a budget of their own.
    to_greet: RunQueue<S>,
    to_write: RunQueue<S>,
    /// Those with heavy output. They too have a budget of their own, so a reply never waits for them.
    to_pour: RunQueue<S>,
    have_read: Vec<Key<S>>,
}

impl<S> Sockets<S> {
    pub fn new(set: usize, most: usize) -> Self {
        Self {
            first_token: set * TOKENS_PER_SET,
            listeners: Vec::new(),
            accept_at: None,
            is_turning_away: false,
            by_slot: Vec::new(),
            count: 0,
            most,
            to_read: RunQueue::default(),
            to_drain: RunQueue::default(),
            to_greet: RunQueue::default(),
            to_write: RunQueue::default(),
            to_pour: RunQueue::default(),
            have_read: Vec::new(),
        }
    }

    pub fn listen(&mut self, registry: &Registry, mut listener: Listener) -> io::Result<()> {
        let token = Token(self.first_token + TOKENS_PER_SET - 1);
        registry.register(listener.source(), token, Interest::READABLE)?;
        self.listeners.push(listener);
        Ok(())
    }

    /// Takes on the socket of a session. If that fails, the session is disconnected.
    pub fn adopt(
        &mut self,
        registry: &Registry,
        protocol: &mut impl SocketHandler<Session = S>,
        mut stream: Stream,
        session: Key<S>,
    ) {
        let (slot, interest) = (session.slot(), Interest::READABLE | Interest::WRITABLE);
        if let Some(source) = stream.source()
            && let Err(error) = registry.register(source, Token(self.first_token + slot), interest)
        {
            log::warn!("cannot watch a new socket: {error}");
            return protocol.disconnect(session);
        }
        self.by_slot.resize_with(self.by_slot.len().max(slot + 1), || None);
        self.by_slot[slot] = Some(Socket::new(stream, session));
        self.count += 1;
    }

    /// Only takes note. Nothing is closed until all of a batch is noted, so no event meets a
    /// reused token.
    pub fn handle_event(&mut self, event: &Event) {
        let slot = event.token().0 % TOKENS_PER_SET;
        if slot == TOKENS_PER_SET - 1 {
            self.accept_at.get_or_insert(Moment::default());
        } else if let Some(Some(socket)) = self.by_slot.get_mut(slot) {
            let (reads, writes) = socket.handle_event(event);
            match reads {
                true if socket.stream.tls().is_some_and(|tls| tls.is_handshaking()) => {
                    self.to_greet.push(socket.session)
                }
                true if event.is_read_closed() => self.to_drain.push(socket.session),
                true => self.to_read.push(socket.session),
                false => {}
            }
            if writes {
                self.to_write.push(socket.session);
            }
        }
    }

    /// In place of an event, for a stream that cannot be polled.
    pub fn wake(&mut self, session: Key<S>, has_hung_up: bool) {
        if let Some(socket) = find(&mut self.by_slot, session) {
            socket.wake(has_hung_up);
            self.to_read.push(session);
            self.to_write.push(session);
        }
    }

    /// When the sockets next need a turn, if no event comes.
    pub fn next_deadline(&self) -> Option<Moment> {
        let lists = [&self.to_read, &self.to_drain, &self.to_greet, &self.to_write, &self.to_pour];
        let is_idle = lists.into_iter().all(RunQueue::is_empty);
        if is_idle { self.accept_at } else { Some(Moment::default()) }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn accept(
        &mut self,
        registry: &Registry,
        protocol: &mut impl SocketHandler<Session = S>,
        now: Moment,
    ) {
        if self.accept_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        for listener in 0..self.listeners.len() {
            match self.accept_some(listener, registry, protocol) {
                Ok(()) => self.accept_at = self.accept_at.or(Some(now)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => {
                    if !std::mem::replace(&mut self.is_turning_away, true) {
                        log::warn!("new connections must wait until others close: {error}");
                    }
                    self.accept_at = Some(now + ACCEPT_RETRY);
                }
            }
        }
        self.is_turning_away &= self.accept_at.is_some();
    }

    /// `Ok` means that more may be waiting.
    fn accept_some(
        &mut self,
        listener: usize,
        registry: &Registry,
        protocol: &mut impl SocketHandler<Session = S>,
    ) -> io::Result<()> {
        let is_control = matches!(self.listeners[listener], Listener::Unix(_));
        let most = self.most + if is_control { KEPT_FOR_CONTROL } else { 0 };
        for _ in 0..ACCEPTS_PER_TURN {
            if self.count >= most {
                return Err(io::Error::other("the limit on connections or open files is reached"));
            }
            if let Some((stream, peer)) = self.listeners[listener].accept()? {
                let session = protocol.connect(peer);
                self.adopt(registry, protocol, stream, session);
            }
        }
        Ok(())
    }

    /// Reads each ready socket once, as far as the turn's budget goes.
    pub fn read(
        &mut self,
        registry: &Registry,
        protocol: &mut impl SocketHandler<Session = S>,
        buffer: &mut Vec<u8>,
    ) {
        while let Some(session) = protocol.poll_resumed() {
            self.to_read.push(session);
        }
        for session in iter::from_fn(|| self.to_greet.pop()).take(HANDSHAKES_PER_TURN) {
            self.to_read.push(session);
        }
        let (mut ready, mut left) = (self.to_read.len(), self.to_drain.len());
        while ready + left > 0 && protocol.has_budget() {
            // In turns, so that neither kind can starve the other.
            for is_draining in [false, true] {
                let (list, count) = match is_draining {
                    false => (&mut self.to_read, &mut ready),
                    true => (&mut self.to_drain, &mut left),
                };
                let Some(session) = (*count > 0).then(|| list.pop()).flatten() else { continue };
                *count -= 1;
                match find(&mut self.by_slot, session).map(|socket| socket.read(protocol, buffer)) {
                    Some(After::Close) => {
                        find(&mut self.by_slot, session).map(|socket| socket.write(protocol));
                        self.close(registry, protocol, session);
                    }
                    Some(After::Repeat) => list.push(session),
                    Some(After::Rest) => self.have_read.push(session),
                    None => {}
                }
            }
        }
        self.to_read.end_round();
    }

    /// Writes once to each socket that has output, as far as the turn's budget goes.
    pub fn write(&mut self, registry: &Registry, protocol: &mut impl SocketHandler<Session = S>) {
        while let Some(session) = protocol.poll_output() {
            self.to_write.push(session);
        }
        self.write_round(registry, protocol, Load::Light);
        self.write_round(registry, protocol, Load::Heavy);
        for session in self.have_read.drain(..) {
            find(&mut self.by_slot, session).into_iter().for_each(|it| it.acknowledge(protocol));
        }
    }

    fn writers(&mut self, load: Load) -> &mut RunQueue<S> {
        if load == Load::Light { &mut self.to_write } else { &mut self.to_pour }
    }

    fn write_round(
        &mut self,
        registry: &Registry,
        protocol: &mut impl SocketHandler<Session = S>,
        load: Load,
    ) {
        let (mut count, mut spent) = (self.writers(load).len(), 0);
        while count > 0
            && spent < WRITTEN_PER_TURN
            && let Some(session) = self.writers(load).pop()
        {
            count -= 1;
            let Some(socket) = find(&mut self.by_slot, session) else { continue };
            if load == Load::Light && protocol.outbox(session).len() > HEAVY_OUTPUT {
                self.to_pour.push(session);
                continue;
            }
            let (after, written) = socket.write(protocol);
            spent += COST_OF_A_WRITE + written;
            match after {
                After::Close => {
                    spent += 2 * COST_OF_A_WRITE;
                    self.close(registry, protocol, session);
                }
                After::Repeat => self.writers(load).push(session),
                After::Rest => {}
            }
        }
        self.writers(load).end_round();
    }

    /// Closing would not take it out of the poll while a child of the host has a copy, and its
    /// events would then reach the slot's next socket.
    fn close(
        &mut self,
        registry: &Registry,
        protocol: &mut impl SocketHandler<Session = S>,
        session: Key<S>,
    ) {
        let mut socket = self.by_slot[session.slot()].take();
        if let Some(source) = socket.as_mut().and_then(|socket| socket.stream.source()) {
            _ = registry.deregister(source); // It is closed either way.
        }
        self.count -= 1;
        protocol.disconnect(session);
    }
}

/// `None` if the session has ended since it was listed, or has no socket.
fn find<S>(by_slot: &mut [Option<Socket<S>>], session: Key<S>) -> Option<&mut Socket<S>> {
    by_slot.get_mut(session.slot())?.as_mut().filter(|socket| socket.session == session)
}
