//! Connections within the process: two bounded buffers that behave like a pair of sockets.
//!
//! A library's link and a shovel's local end both reach the broker through a pipe, so the broker
//! treats them like any other client. A pipe has no descriptor for the kernel to watch, so
//! [`Pipes`] collects its events instead, and wakes the poll loop if that is asleep.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mio::event::Source;
use mio::{Interest, Registry, Token, Waker};

use super::readiness::Readiness;

/// How many bytes a pipe holds in each direction, unless it is given another capacity.
const CAPACITY: usize = 256 << 10;

/// What all the pipes of one poll loop share. Any thread may use it.
pub struct Pipes {
    state: Mutex<LoopState>,
    waker: Waker,
}

#[derive(Default)]
struct LoopState {
    events: Vec<Readiness>,
    may_be_asleep: bool,
    /// The listener's token, for as long as there is a listener.
    listener: Option<Token>,
    unaccepted: VecDeque<PipeEnd>,
}

impl Pipes {
    pub fn new(waker: Waker) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), waker })
    }

    /// Opens a pipe to the broker and returns the client's end. If the server has stopped, the
    /// pipe is closed from the start.
    pub fn connect(self: &Arc<Self>) -> PipeEnd {
        self.connect_with_capacity(CAPACITY)
    }

    /// The same for a pipe that holds `capacity` bytes in each direction.
    pub fn connect_with_capacity(self: &Arc<Self>, capacity: usize) -> PipeEnd {
        let (sides, changed) = Default::default();
        let pipe = Arc::new(Pipe { sides, changed, capacity, pipes: self.clone() });
        let [client, server] = [0, 1].map(|side| PipeEnd { pipe: pipe.clone(), side });
        let mut state = lock(&self.state);
        if let Some(token) = state.listener {
            state.unaccepted.push_back(server);
            self.report(state, token, false);
        } else {
            drop(state); // Before `server`, whose closing takes a lock too.
        }
        client
    }

    /// Ends the loop's current or next wait.
    pub fn wake_loop(&self) {
        _ = self.waker.wake(); // It fails only if the loop is gone.
    }

    /// Returns false if events are waiting. Otherwise the next event will wake the loop.
    pub(super) fn prepare_to_sleep(&self) -> bool {
        let mut state = lock(&self.state);
        state.may_be_asleep = state.events.is_empty();
        state.may_be_asleep
    }

    /// For the loop, when it has woken up: moves the waiting events to `events`.
    pub(super) fn take_events(&self, events: &mut Vec<Readiness>) {
        let mut state = lock(&self.state);
        state.may_be_asleep = false;
        events.append(&mut state.events);
    }

    fn report(&self, mut state: MutexGuard<LoopState>, token: Token, has_hung_up: bool) {
        state.events.push(Readiness { token, is_readable: true, is_writable: true, has_hung_up });
        if mem::take(&mut state.may_be_asleep) {
            drop(state);
            self.wake_loop();
        }
    }
}

/// Accepts the pipes that [`Pipes::connect`] opens.
pub struct PipeListener(pub Arc<Pipes>);

impl PipeListener {
    pub fn register(&self, token: Token) {
        lock(&self.0.state).listener = Some(token);
    }

    pub fn accept(&self) -> io::Result<PipeEnd> {
        lock(&self.0.state).unaccepted.pop_front().ok_or(ErrorKind::WouldBlock.into())
    }
}

impl Drop for PipeListener {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.listener = None;
        let unaccepted = mem::take(&mut state.unaccepted);
        drop(state); // Closing a pipe reports an event, which takes this lock.
        drop(unaccepted);
    }
}

struct Pipe {
    sides: Mutex<[Side; 2]>,
    changed: Condvar,
    capacity: usize,
    pipes: Arc<Pipes>,
}

#[derive(Default)]
struct Side {
    incoming: VecDeque<u8>,
    is_closed: bool,
    /// Set if the poll loop watches this end. Otherwise a thread does, with `wait`.
    token: Option<Token>,
    has_event: bool,
    is_waiting: bool,
}

/// One end of a pipe. Reads and writes never block, and dropping it hangs up.
///
/// As with mio, events are edges: an empty buffer gets bytes, a full one gets room, or the other
/// end hangs up.
pub struct PipeEnd {
    pipe: Arc<Pipe>,
    /// Its index in `sides`.
    side: usize,
}

impl PipeEnd {
    /// For an end that the loop does not watch: sleeps unless there has been an event since the
    /// last call.
    pub fn wait(&self, timeout: Duration) {
        let mut sides = lock(&self.pipe.sides);
        sides[self.side].is_waiting = true;
        let is_quiet = |sides: &mut [Side; 2]| !sides[self.side].has_event;
        let waited = self.pipe.changed.wait_timeout_while(sides, timeout, is_quiet);
        let own = &mut waited.unwrap_or_else(PoisonError::into_inner).0[self.side];
        (own.is_waiting, own.has_event) = (false, false);
    }

    fn peer(&self) -> usize {
        1 - self.side
    }

    fn notify(&self, mut sides: MutexGuard<[Side; 2]>, side: usize) {
        if let Some(token) = sides[side].token {
            // The pipe stays locked, or this event could arrive after `deregister`.
            let pipes = &self.pipe.pipes;
            return pipes.report(lock(&pipes.state), token, sides[1 - side].is_closed);
        }
        sides[side].has_event = true;
        if mem::take(&mut sides[side].is_waiting) {
            drop(sides);
            self.pipe.changed.notify_all();
        }
    }
}

/// As with a socket, a read that does not fill `buffer` has taken all there was.
impl Read for PipeEnd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut sides = lock(&self.pipe.sides);
        if sides[self.side].incoming.is_empty() && !sides[self.peer()].is_closed {
            return Err(ErrorKind::WouldBlock.into());
        }
        let incoming = &mut sides[self.side].incoming;
        let (was_full, count) =
            (incoming.len() == self.pipe.capacity, incoming.len().min(buffer.len()));
        incoming.read_exact(&mut buffer[..count])?;
        if was_full {
            self.notify(sides, self.peer());
        }
        Ok(count)
    }
}

impl Write for PipeEnd {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let mut sides = lock(&self.pipe.sides);
        let Side { incoming, is_closed, .. } = &mut sides[self.peer()];
        let before = incoming.len();
        if *is_closed {
            return Err(ErrorKind::BrokenPipe.into());
        } else if before == self.pipe.capacity {
            return Err(ErrorKind::WouldBlock.into());
        }
        for slice in slices {
            incoming.extend(&slice[..slice.len().min(self.pipe.capacity - incoming.len())]);
        }
        let count = incoming.len() - before;
        if before == 0 {
            self.notify(sides, self.peer());
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Source for PipeEnd {
    fn register(&mut self, _: &Registry, token: Token, _: Interest) -> io::Result<()> {
        let mut sides = lock(&self.pipe.sides);
        sides[self.side].token = Some(token);
        self.notify(sides, self.side); // Bytes may have arrived already.
        Ok(())
    }

    fn reregister(&mut self, registry: &Registry, token: Token, what: Interest) -> io::Result<()> {
        self.register(registry, token, what)
    }

    /// Also withdraws its waiting events, which would reach the token's next owner.
    fn deregister(&mut self, _: &Registry) -> io::Result<()> {
        let mut sides = lock(&self.pipe.sides);
        let token = sides[self.side].token.take();
        lock(&self.pipe.pipes.state).events.retain(|event| Some(event.token) != token);
        Ok(())
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        let mut sides = lock(&self.pipe.sides);
        sides[self.side] = Side { is_closed: true, ..Side::default() };
        self.notify(sides, self.peer());
    }
}

/// A panic in one of the host's threads must not spread to the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
