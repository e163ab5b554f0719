//! The poll loop. It owns every socket and the clock, and drives the broker one turn at a time.

mod clock;
mod config;
#[cfg(feature = "admin")]
mod console;
#[cfg(feature = "admin")]
mod control;
mod error;
mod handle;
mod link;
mod listener;
#[cfg(feature = "admin")]
mod outgoing;
mod ports;
mod socket;
mod sockets;
mod start;
mod stream;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use clock::Clock;
pub use config::Config;
pub(crate) use config::Endpoint;
#[cfg(feature = "admin")]
pub(crate) use control::with_control_path;
pub use error::Error;
pub use handle::Handle;
use link::pipe::Operator;
pub use link::{Binding, Delivery, Exchange, Link, Message, Queue, Value};
use mio::{Events, Poll, Token};
use ports::Ports;
use sockets::{Sockets, TOKENS_PER_SET};
pub(crate) use start::raise_descriptor_limit;

use crate::broker::Broker;
use crate::broker::clients::Connection;
use crate::broker::trace::Trace;

/// The first set of tokens is the server's own.
const BELL: Token = Token(0); // It only wakes the loop.
const DISK: Token = Token(1);
const AMQP_SET: usize = 1;
#[cfg(feature = "admin")]
const HTTP_SET: usize = 2;
#[cfg(feature = "admin")]
const OUTGOING_SET: usize = 3;

/// How long a stopping server waits for clients to take their last frames.
const FAREWELL_TIME: Duration = Duration::from_secs(1);

/// A broker with its listening sockets.
///
/// [`run`](Self::run) it, or [`turn`](Self::turn) it from a loop of your own. Dropping it without
/// [`shut_down`](Self::shut_down) is like a crash: only what was confirmed is sure to be kept.
///
/// ```
/// let mut server = leveret::Server::bind(leveret::Config::in_memory().port(0))?;
/// println!("amqp://{}", server.addresses()[0]);
/// # server.handle().stop();
/// while !server.is_stopping() {
///     server.turn(Some(std::time::Duration::from_millis(10)))?;
///     // The host's own work goes here.
/// }
/// server.shut_down()?;
/// # Ok::<(), leveret::Error>(())
/// ```
pub struct Server {
    poll: Poll,
    events: Events,
    clock: Clock,
    broker: Broker,
    amqp: Sockets<Connection>,
    amqp_ports: Ports,
    #[cfg(feature = "admin")]
    console: console::Console,
    #[cfg(feature = "admin")]
    outgoing: outgoing::Outgoing,
    /// Every socket is read into this.
    buffer: Vec<u8>,
    /// Whether to poll without ever sleeping.
    busy_poll: bool,
    disk_is_ready: bool,
    handle: Handle,
    links: Operator,
}

impl Server {
    /// One turn of the loop. It waits for something to do, for `timeout` at most.
    pub fn turn(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        self.wait_for_events(timeout)?; // Does not sleep while any work is left over.
        let (registry, broker, now) = (self.poll.registry(), &mut self.broker, self.clock.now());
        broker.begin_turn(now);
        self.amqp.accept(registry, broker, now.moment);
        self.links.answer(registry, &mut self.amqp, broker);
        self.amqp.read(registry, broker, &mut self.buffer); // Frames become transitions.
        if std::mem::take(&mut self.disk_is_ready) {
            broker.take_disk_completions()?; // Frees the confirms that waited for a sync.
        }
        broker.handle_timeouts(); // After reading: a heartbeat that has arrived still counts.
        broker.dispatch(); // Each woken queue: the next message to the next consumer with room.
        self.amqp.write(registry, broker); // Before the journal: deliveries wait for no disk.
        #[cfg(feature = "admin")]
        {
            let buffer = &mut self.buffer;
            self.outgoing.turn(registry, broker, buffer); // The shovels, and their sockets.
            self.console.serve(registry, broker, &self.outgoing.shovels, buffer); // HTTP and `ctl`.
        }
        broker.commit()?; // One sync covers every publisher of this turn.
        broker.do_chores()?; // A slice of the long work: paging, cleaning, policies.
        Ok(())
    }

    /// Opens the store and starts to listen. Clients are served once the server is run.
    pub fn bind(config: Config) -> Result<Self, Error> {
        let (poll, clock) = (Poll::new()?, Clock::start());
        let broker = start::open_broker(&config, poll.registry(), DISK, clock.now())?;
        let room = start::room_for_connections().min(config.limits.connections);
        let handle = Handle::new(poll.registry(), BELL)?;
        let mut server = Self {
            poll,
            events: Events::with_capacity(1024),
            clock,
            broker,
            amqp: Sockets::new(AMQP_SET, room),
            amqp_ports: Ports::default(),
            #[cfg(feature = "admin")]
            console: console::Console::new(),
            #[cfg(feature = "admin")]
            outgoing: outgoing::Outgoing::new(OUTGOING_SET, config.resolver_directory.clone()),
            buffer: Vec::new(),
            busy_poll: config.busy_poll,
            disk_is_ready: false,
            links: Operator(handle.switchboard.clone()),
            handle,
        };
        start::provision(&mut server, &config)?; // First, so that no client finds it half done.

        // A port that is taken should not look like a crash to the next start.
        server.listen(&config, room).inspect_err(|_| _ = server.broker.shut_down())?;
        Ok(server)
    }

    #[cfg_attr(not(feature = "admin"), expect(unused_variables))]
    fn listen(&mut self, config: &Config, room: usize) -> Result<(), Error> {
        let registry = self.poll.registry();
        self.amqp_ports =
            Ports::open("amqp", &config.amqp, &config.bind, &mut self.amqp, registry)?;
        #[cfg(feature = "admin")]
        self.console.open(config, registry, &self.amqp_ports, room)?;
        Ok(())
    }

    /// Opens a link to a virtual host. Whenever the link waits, it turns the server.
    pub fn link(&mut self, vhost: &str) -> Result<Link<'_>, Error> {
        Link::open(self.handle(), Some(self), vhost)
    }

    /// Where it listens for AMQP.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.amqp_ports.plain
    }

    /// Where it listens for AMQP over TLS.
    #[cfg(feature = "tls")]
    pub fn tls_addresses(&self) -> &[SocketAddr] {
        &self.amqp_ports.secure
    }

    /// Reads the TLS files again, for connections to come. A bad file leaves the old one in use.
    pub fn reload_certificates(&self) -> Result<(), Error> {
        self.ports().try_for_each(Ports::reload_certificates)
    }

    /// Whether a [`Handle`] has asked it to stop. A loop around [`turn`](Self::turn) should then
    /// end, and call [`shut_down`](Self::shut_down).
    pub fn is_stopping(&self) -> bool {
        self.handle.is_stopping()
    }

    pub(crate) fn urls(&self) -> Vec<String> {
        self.ports().flat_map(Ports::urls).collect()
    }

    fn ports(&self) -> impl Iterator<Item = &Ports> {
        [
            &self.amqp_ports,
            #[cfg(feature = "admin")]
            &self.console.ports,
        ]
        .into_iter()
    }

    /// Whatever is written to the other end of `socket` ends a turn's wait.
    pub(crate) fn wake_on(&self, socket: &mut mio::net::UnixStream) -> std::io::Result<()> {
        self.poll.registry().register(socket, BELL, mio::Interest::READABLE)
    }

    pub(crate) fn trace(&mut self) -> &mut Trace {
        &mut self.broker.context.trace
    }

    /// A way to reach it from any thread.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Serves until a [`Handle`] stops it, and then shuts down.
    pub fn run(mut self) -> Result<(), Error> {
        while !self.is_stopping() {
            self.turn(None)?;
        }
        self.shut_down()
    }

    /// Syncs the store, and closes every connection with 320.
    pub fn shut_down(mut self) -> Result<(), Error> {
        self.broker.shut_down()?;
        let end = self.clock.now().moment + FAREWELL_TIME;
        loop {
            self.amqp.write(self.poll.registry(), &mut self.broker);
            if self.amqp.is_empty() || self.clock.now().moment >= end {
                return Ok(());
            }
            self.poll_for(Some(Duration::from_millis(5)))?;
        }
    }

    fn wait_for_events(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        let deadline =
            self.broker.next_deadline().into_iter().chain(self.amqp.next_deadline()).min();
        #[cfg(feature = "admin")]
        let deadline = deadline.into_iter().chain(self.console.next_deadline(&self.broker)).min();
        #[cfg(feature = "admin")]
        let deadline = deadline.into_iter().chain(self.outgoing.next_deadline(&self.broker)).min();
        // By the last turn's clock, which errs only towards waking a little late.
        let now = self.broker.context.now.moment;
        let until_deadline = deadline.map(|at| at.since(now));
        let timeout = if self.links.may_sleep() { timeout } else { Some(Duration::ZERO) };
        let wait = until_deadline.into_iter().chain(timeout).min();
        if !self.busy_poll {
            return self.poll_for(wait);
        }
        self.poll_for(Some(Duration::ZERO))?;
        if self.events.is_empty() && self.broker.context.store.is_syncing() {
            // The kernel runs a sync on this same core, and would otherwise wait for a time slice.
            std::thread::yield_now();
        }
        Ok(())
    }

    fn poll_for(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in &self.events {
            match event.token() {
                DISK => self.disk_is_ready = true,
                Token(token) if token / TOKENS_PER_SET == AMQP_SET => self.amqp.handle_event(event),
                #[cfg(feature = "admin")]
                Token(token) if token / TOKENS_PER_SET == HTTP_SET => {
                    self.console.sockets.handle_event(event)
                }
                #[cfg(feature = "admin")]
                Token(token) if token / TOKENS_PER_SET == OUTGOING_SET => {
                    self.outgoing.handle_event(event)
                }
                _ => {}
            }
        }
        Ok(())
    }
}
