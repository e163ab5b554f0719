//! Two bounded buffers that stand in for a socket between the host and the loop.
//!
//! A pipe has no descriptor to poll. The host calls the switchboard instead, and the loop answers.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mio::Registry;

use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::clients::Connection;
use crate::outbox::Outbox;
use crate::protocols::amqp::client::Inbox;
use crate::server::sockets::Sockets;
use crate::server::stream::Stream;
use crate::transport::{Peer, SocketHandler};

/// In each direction.
const CAPACITY: usize = 256 << 10;

#[derive(Default)]
pub struct Pipe {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    to_broker: VecDeque<u8>,
    to_host: Vec<u8>,
    connection: Option<Key<Connection>>,
    /// It is on the switchboard's list.
    is_calling: bool,
    /// The broker has read or written since the host last looked.
    has_news: bool,
    host_is_waiting: bool,
    host_has_left: bool,
    broker_has_left: bool,
}

/// What came of one exchange.
pub struct Exchanged {
    /// The host is to call the switchboard.
    pub must_call: bool,
    pub broker_has_left: bool,
}

/// The host's end.
impl Pipe {
    /// Sends what fits, and takes all that has come.
    pub fn exchange(&self, outbox: &mut Outbox, inbox: &mut Inbox) -> Exchanged {
        let mut state = lock(&self.state);
        let sent = outbox.slices().next().map_or(0, |bytes| {
            let count = bytes.len().min(CAPACITY - state.to_broker.len());
            state.to_broker.extend(&bytes[..count]);
            count
        });
        outbox.advance(sent);
        let was_full = state.to_host.len() == CAPACITY;
        if !state.to_host.is_empty() {
            inbox.extend(&state.to_host);
            state.to_host.clear();
        }
        state.has_news = false;
        let must_call = (sent > 0 || was_full) && !mem::replace(&mut state.is_calling, true);
        Exchanged { must_call, broker_has_left: state.broker_has_left }
    }

    /// Sleeps until another exchange would get further.
    pub fn wait(&self, timeout: Duration) {
        let mut state = lock(&self.state);
        state.host_is_waiting = true;
        let waited = self.changed.wait_timeout_while(state, timeout, |state| !state.has_news);
        waited.unwrap_or_else(PoisonError::into_inner).0.host_is_waiting = false;
    }

    /// The host is to call the switchboard after this.
    pub fn hang_up(&self) {
        lock(&self.state).host_has_left = true;
    }

    fn tell_host(&self, mut state: MutexGuard<State>) {
        state.has_news = true;
        if mem::take(&mut state.host_is_waiting) {
            drop(state);
            self.changed.notify_one();
        }
    }
}

/// The loop's end.
pub struct BrokerEnd(Arc<Pipe>);

impl BrokerEnd {
    /// Also says whether more is waiting.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        let mut state = lock(&self.0.state);
        let was_full = state.to_broker.len() == CAPACITY;
        let count = state.to_broker.read(buffer)?;
        if count == 0 && !state.host_has_left {
            return Err(ErrorKind::WouldBlock.into());
        }
        let is_more = !state.to_broker.is_empty() || state.host_has_left;
        if was_full {
            self.0.tell_host(state);
        }
        Ok((count, is_more))
    }

    pub fn write(&self, slices: &[IoSlice]) -> io::Result<usize> {
        let mut state = lock(&self.0.state);
        if state.host_has_left {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let before = state.to_host.len();
        for slice in slices {
            let count = slice.len().min(CAPACITY - state.to_host.len());
            state.to_host.extend_from_slice(&slice[..count]);
        }
        let count = state.to_host.len() - before;
        self.0.tell_host(state);
        if count == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(count) }
    }
}

impl Drop for BrokerEnd {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.broker_has_left = true;
        self.0.tell_host(state);
    }
}

/// The pipes that want the loop's attention.
#[derive(Default)]
pub struct Switchboard {
    calls: Mutex<Calls>,
    has_calls: AtomicBool,
    /// The loop may be asleep, and nobody has woken it.
    is_unattended: AtomicBool,
}

#[derive(Default)]
struct Calls {
    pipes: Vec<Arc<Pipe>>,
    is_closed: bool,
}

impl Switchboard {
    /// Returns whether the loop must be woken.
    pub fn call(&self, pipe: &Arc<Pipe>) -> bool {
        let mut calls = lock(&self.calls);
        if calls.is_closed {
            drop(BrokerEnd(pipe.clone()));
            return false;
        }
        calls.pipes.push(pipe.clone());
        self.has_calls.store(true, SeqCst);
        self.is_unattended.swap(false, SeqCst)
    }
}

/// The loop's side of the switchboard. Once it is gone, every call is turned away.
pub struct Operator(pub Arc<Switchboard>);

impl Operator {
    /// False if a call is waiting. Otherwise the next caller is told to wake the loop.
    pub fn may_sleep(&self) -> bool {
        self.0.is_unattended.store(true, SeqCst);
        !self.0.has_calls.load(SeqCst)
    }

    /// Does for pipes what the poll does for sockets. A first call opens a connection.
    pub fn answer(
        &self,
        registry: &Registry,
        sockets: &mut Sockets<Connection>,
        broker: &mut Broker,
    ) {
        self.0.is_unattended.store(false, Relaxed);
        if !self.0.has_calls.load(SeqCst) {
            return;
        }
        self.0.has_calls.store(false, SeqCst);
        for pipe in lock(&self.0.calls).pipes.drain(..) {
            let mut state = lock(&pipe.state);
            state.is_calling = false;
            let connection = *state.connection.get_or_insert_with(|| {
                let connection = broker.connect(Peer::default());
                sockets.adopt(registry, broker, Stream::Pipe(BrokerEnd(pipe.clone())), connection);
                connection
            });
            sockets.wake(connection, state.host_has_left);
        }
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let calls =
            mem::replace(&mut *lock(&self.0.calls), Calls { pipes: Vec::new(), is_closed: true });
        calls.pipes.into_iter().map(BrokerEnd).for_each(drop);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
