//! The poll loop. It owns every socket and the clock, and drives the broker one turn at a time.

mod clock;
#[cfg(feature = "admin")]
mod control;
mod descriptors;
mod error;
#[cfg(feature = "admin")]
mod http;
mod listener;
#[cfg(feature = "admin")]
mod outgoing;
mod pipe;
mod ports;
mod readiness;
mod sockets;
mod stream;
#[cfg(feature = "admin")]
mod websocket;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use clock::Clock;
#[cfg(feature = "admin")]
pub use control::with_control_path;
pub use descriptors::raise_descriptor_limit;
pub use error::{Error, ErrorKind};
use listener::Listener;
use mio::{Events, Poll, Registry, Token, Waker};
#[cfg(feature = "admin")]
pub use outgoing::ResolverLocation;
use pipe::PipeListener;
pub use pipe::{PipeEnd, Pipes};
pub use ports::{Endpoint, Ports, Service};
use readiness::Readiness;
use sockets::{Sockets, TOKENS_PER_SET};

use crate::broker::keys::key_type;
use crate::protocols::{Network, Node};
use crate::time::{Moment, Time};

/// An event with this token only ends the loop's wait.
const WAKE_UP: Token = Token(0);
const DISK: Token = Token(1);
/// Each set of sockets has a range of tokens. Set 0 holds the two above.
const CLIENT_SET: usize = 1;
#[cfg(feature = "admin")]
const HTTP_SET: usize = 2;
#[cfg(feature = "admin")]
const OUTGOING_SET: usize = 3;

const EVENTS_PER_TURN: usize = 1024;
/// How long a stopping server waits for clients to take their last bytes.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Settings {
    /// Whether to poll without ever sleeping.
    pub busy_poll: bool,
    /// The most messaging clients. The limit on open files may allow fewer.
    pub max_connections: usize,
    /// Where shovels look up names.
    #[cfg(feature = "admin")]
    pub resolver: ResolverLocation,
}

pub struct EventLoop {
    pub node: Node,
    /// The way in for clients within the process.
    pub pipes: Arc<Pipes>,
    /// Where each protocol is served.
    pub ports: Vec<Ports>,
    poll: Poll,
    events: Events,
    /// The events of this turn, from sockets and pipes alike.
    ready: Vec<Readiness>,
    /// The last poll filled `events`, so the kernel may have more.
    has_more_events: bool,
    clock: Clock,
    #[cfg(target_os = "linux")]
    _wall_clock_watch: std::os::fd::OwnedFd,
    /// The sockets of messaging clients.
    clients: Sockets<key_type::Client>,
    /// How many descriptors clients and shovels may have together.
    #[cfg(feature = "admin")]
    room_for_clients: usize,
    #[cfg(feature = "admin")]
    max_connections: usize,
    #[cfg(feature = "admin")]
    http: http::Http,
    #[cfg(feature = "admin")]
    outgoing: outgoing::Outgoing,
    /// Every socket is read into this.
    buffer: Vec<u8>,
    busy_poll: bool,
    disk_is_ready: bool,
}

/// The loop's sockets, for the length of one turn.
struct SocketNetwork<'a> {
    registry: &'a Registry,
    clients: &'a mut Sockets<key_type::Client>,
    #[cfg(feature = "admin")]
    admin: (&'a mut outgoing::Outgoing, &'a mut http::Http, &'a [Ports]),
    buffer: &'a mut Vec<u8>,
    disk_is_ready: bool,
}

impl Network for SocketNetwork<'_> {
    fn read(&mut self, node: &mut Node) {
        self.clients.accept(self.registry, node, node.broker.now().moment);
        self.clients.read(self.registry, node, self.buffer);
    }

    fn disk_is_ready(&mut self) -> bool {
        self.disk_is_ready
    }

    fn write(&mut self, node: &mut Node) {
        self.clients.write(self.registry, node);
        #[cfg(feature = "admin")]
        {
            let (outgoing, http, ports) = &mut self.admin;
            outgoing.turn(self.registry, &mut node.broker, self.buffer); // The shovels.
            http.serve(self.registry, node, &mut outgoing.shovels, ports, self.buffer); // HTTP and `ctl`.
            http.hand_over_websockets(self.clients);
        }
    }
}

impl EventLoop {
    /// Waits for something to do, for `timeout` at most, and then takes one turn: [`Node::turn`].
    pub fn turn(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        self.wait_for_events(timeout)?; // Does not sleep while any work is left over.
        let mut network = SocketNetwork {
            registry: self.poll.registry(),
            clients: &mut self.clients,
            #[cfg(feature = "admin")]
            admin: (&mut self.outgoing, &mut self.http, &self.ports),
            buffer: &mut self.buffer,
            disk_is_ready: mem::take(&mut self.disk_is_ready),
        };
        self.node.turn(self.clock.now(), &mut network)?;
        #[cfg(feature = "admin")]
        {
            // The shovels' sockets count against the clients' share, not against the reserve.
            let room = self.room_for_clients.saturating_sub(self.outgoing.descriptors());
            self.clients.set_limit(room.min(self.max_connections));
        }
        Ok(())
    }

    /// A loop that so far serves only pipes. `open_node` gets the token under which to register
    /// the disk's completions.
    pub fn new(
        settings: Settings,
        open_node: impl FnOnce(&Registry, Token, Time) -> Result<Node, Error>,
    ) -> Result<Self, Error> {
        let (poll, clock) = (Poll::new()?, Clock::start());
        let node = open_node(poll.registry(), DISK, clock.now())?;
        #[cfg(target_os = "linux")]
        let wall_clock_watch = clock::watch_wall_clock(poll.registry(), WAKE_UP)?;
        let pipes = Pipes::new(Waker::new(poll.registry(), WAKE_UP)?);
        let room_for_clients = descriptors::room_for_clients();
        let max_connections = room_for_clients.min(settings.max_connections);
        let mut clients = Sockets::new(CLIENT_SET, max_connections);
        clients.listen(poll.registry(), Listener::Pipe(PipeListener(pipes.clone())))?;
        Ok(Self {
            node,
            ports: Vec::new(),
            poll,
            events: Events::with_capacity(EVENTS_PER_TURN),
            ready: Vec::new(),
            has_more_events: false,
            clock,
            #[cfg(target_os = "linux")]
            _wall_clock_watch: wall_clock_watch,
            clients,
            #[cfg(feature = "admin")]
            room_for_clients,
            #[cfg(feature = "admin")]
            max_connections,
            #[cfg(feature = "admin")]
            http: http::Http::new(HTTP_SET),
            #[cfg(feature = "admin")]
            outgoing: outgoing::Outgoing::new(OUTGOING_SET, settings.resolver, pipes.clone()),
            pipes,
            buffer: Vec::new(),
            busy_poll: settings.busy_poll,
            disk_is_ready: false,
        })
    }

    /// Opens the ports of a messaging protocol. `scheme` is what its URLs begin with.
    pub fn listen(
        &mut self,
        scheme: &'static str,
        service: &Service,
        bind: &[IpAddr],
    ) -> Result<(), Error> {
        let ports = Ports::open(scheme, service, bind, &mut self.clients, self.poll.registry())?;
        self.ports.push(ports);
        Ok(())
    }

    /// Its descriptor is readable when a socket, a pipe or the disk has an event.
    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    /// Whatever is written to the other end of `socket` ends a turn's wait.
    pub fn wake_on(&self, socket: &mut mio::net::UnixStream) -> io::Result<()> {
        self.poll.registry().register(socket, WAKE_UP, mio::Interest::READABLE)
    }

    /// How long the loop may sleep if no event comes. From this call on, a pipe's event wakes it.
    pub fn next_timeout(&self) -> Option<Duration> {
        if self.busy_poll || self.has_more_events {
            return Some(Duration::ZERO);
        }
        let timeout = self.next_deadline().map(|deadline| deadline.since(self.clock.now().moment));
        let may_sleep = timeout != Some(Duration::ZERO) && self.pipes.prepare_to_sleep();
        if may_sleep { timeout.map(without_timer_slack) } else { Some(Duration::ZERO) }
    }

    /// Syncs the store, and tells each client that the broker is stopping.
    pub fn shut_down(mut self) -> Result<(), Error> {
        #[cfg(feature = "admin")]
        self.outgoing.close_sockets(); // Shovels have stopped reading, so do not wait for them.
        self.node.shut_down()?;
        let end = self.clock.now().moment + SHUTDOWN_TIMEOUT;
        loop {
            self.clients.write(self.poll.registry(), &mut self.node);
            if self.clients.is_empty() || self.clock.now().moment >= end {
                return Ok(());
            }
            let pause = if self.clients.has_writes_left() { 0 } else { 5 };
            self.poll_for(Some(Duration::from_millis(pause)))?;
        }
    }

    fn next_deadline(&self) -> Option<Moment> {
        let deadlines = [
            self.node.next_deadline(),
            self.clients.next_deadline(),
            #[cfg(feature = "admin")]
            self.http.next_deadline(&self.node.broker),
            #[cfg(feature = "admin")]
            self.outgoing.next_deadline(&self.node.broker),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn wait_for_events(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        self.poll_for(self.next_timeout().into_iter().chain(timeout).min())?;
        if self.busy_poll && self.events.is_empty() && self.node.broker.store().is_syncing() {
            // The kernel runs a sync on this same core, and would otherwise wait for our time
            // slice to end. That made a lone publisher's confirms four times slower.
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Polls once, and tells each set of sockets its events.
    fn poll_for(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let mut timeout = timeout;
        while let Err(error) = self.poll.poll(&mut self.events, timeout) {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
            // A process that was paused returns here, and must read what came meanwhile before it
            // takes anyone for silent. It must not sleep again, since the host may have a signal.
            timeout = Some(Duration::ZERO);
        }
        self.ready.extend(self.events.iter().map(Readiness::from));
        self.has_more_events = self.ready.len() == EVENTS_PER_TURN;
        self.pipes.take_events(&mut self.ready);
        for event in self.ready.drain(..) {
            match event.token.0 / TOKENS_PER_SET {
                CLIENT_SET => self.clients.handle_event(event),
                #[cfg(feature = "admin")]
                HTTP_SET => self.http.sockets.handle_event(event),
                #[cfg(feature = "admin")]
                OUTGOING_SET => self.outgoing.handle_event(event),
                _ => self.disk_is_ready |= event.token == DISK,
            }
        }
        Ok(())
    }
}

/// Linux may end a wait late by 0.1% of its length, or by 0.5% in a process with a low priority.
/// That would make a delay of a minute 60 ms late. So a long wait ends early, and a short one follows.
fn without_timer_slack(timeout: Duration) -> Duration {
    timeout - Duration::from_millis(timeout.as_millis() as u64 / 128)
}
