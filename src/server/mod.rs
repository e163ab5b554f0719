//! The poll loop. It owns every socket and the clock, and drives the broker one turn at a time.

mod clock;
mod config;
mod error;
mod listener;
mod socket;
mod sockets;
mod start;
mod stream;

use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use clock::Clock;
pub use config::Config;
pub use error::Error;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use sockets::{Sockets, TOKENS_PER_SET};

use crate::broker::Broker;
use crate::broker::clients::Connection;

/// The first set of tokens is the server's own.
const STOP: Token = Token(0);
const DISK: Token = Token(1);
const AMQP_SET: usize = 1;

/// How long a stopping server waits for clients to take their last frames.
const FAREWELL_TIME: Duration = Duration::from_secs(1);

/// A broker with its listening sockets.
pub struct Server {
    poll: Poll,
    events: Events,
    clock: Clock,
    broker: Broker,
    amqp: Sockets<Connection>,
    addresses: Vec<SocketAddr>,
    /// Every socket is read into this.
    buffer: Vec<u8>,
    busy_poll: bool,
    disk_is_ready: bool,
    /// A byte written to the handle makes the other end readable.
    stop: (Handle, UnixStream),
    is_stopping: bool,
}

impl Server {
    /// One turn of the loop. It waits for something to do, for `timeout` at most.
    pub fn turn(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        self.wait_for_events(timeout)?; // Does not sleep while any work is left over.
        let (broker, now) = (&mut self.broker, self.clock.now());
        broker.begin_turn(now);
        self.amqp.accept(self.poll.registry(), broker, now.moment);
        self.amqp.read(broker, &mut self.buffer); // Frames become transitions, which wake queues.
        if std::mem::take(&mut self.disk_is_ready) {
            broker.take_disk_completions()?; // Frees the confirms that waited for a sync.
        }
        broker.handle_timeouts(); // After reading: a heartbeat that has arrived still counts.
        broker.dispatch(); // Each woken queue: the next message to the next consumer with room.
        self.amqp.write(broker); // Before the journal: deliveries need not wait for the disk.
        broker.commit()?; // One sync covers every publisher of this turn.
        broker.do_chores()?; // A slice of the long work: paging, cleaning, policies.
        Ok(())
    }

    /// Opens the store and starts to listen. Clients are served once the server is run.
    pub fn bind(config: Config) -> Result<Self, Error> {
        let (poll, clock) = (Poll::new()?, Clock::start());
        let mut broker = start::open_broker(&config, poll.registry(), DISK, clock.now())?;
        if broker.is_new() {
            broker.seed(&config.default_vhost, &config.default_user, &config.default_password);
        }
        let room = start::room_for_connections().min(config.limits.connections);
        let mut amqp = Sockets::new(AMQP_SET, room);
        let addresses = start::listen(&mut amqp, poll.registry(), &config.bind, config.port)?;

        let (sender, receiver) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        poll.registry().register(&mut SourceFd(&receiver.as_raw_fd()), STOP, Interest::READABLE)?;
        Ok(Self {
            poll,
            events: Events::with_capacity(1024),
            clock,
            broker,
            amqp,
            addresses,
            buffer: Vec::new(),
            busy_poll: config.busy_poll,
            disk_is_ready: false,
            stop: (Handle(Arc::new(sender)), receiver),
            is_stopping: false,
        })
    }

    /// Where it listens for AMQP.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// A way to stop it from any thread.
    pub fn handle(&self) -> Handle {
        self.stop.0.clone()
    }

    /// Serves until a [`Handle`] stops it, and then shuts down.
    pub fn run(mut self) -> Result<(), Error> {
        while !self.is_stopping {
            self.turn(self.busy_poll.then_some(Duration::ZERO))?;
        }
        self.shut_down()
    }

    /// Syncs the store, and closes every connection with 320.
    pub fn shut_down(mut self) -> Result<(), Error> {
        self.broker.shut_down()?;
        let end = self.clock.now().moment + FAREWELL_TIME;
        loop {
            self.amqp.write(&mut self.broker);
            if self.amqp.is_empty() || self.clock.now().moment >= end {
                return Ok(());
            }
            self.poll_for(Some(Duration::from_millis(5)))?;
        }
    }

    fn wait_for_events(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        let deadline =
            self.broker.next_deadline().into_iter().chain(self.amqp.next_deadline()).min();
        // By the last turn's clock, which errs only towards waking a little late.
        let until_deadline = deadline.map(|at| at.since(self.broker.context.now.moment));
        self.poll_for(until_deadline.into_iter().chain(timeout).min())
    }

    fn poll_for(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in &self.events {
            match event.token() {
                STOP => self.is_stopping = true,
                DISK => self.disk_is_ready = true,
                Token(token) if token / TOKENS_PER_SET == AMQP_SET => self.amqp.handle_event(event),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Stops a [`Server`] from any thread.
#[derive(Clone, Debug)]
pub struct Handle(pub(crate) Arc<UnixStream>);

impl Handle {
    /// Asks the server to stop. It does nothing if the server has stopped already.
    pub fn stop(&self) {
        _ = (&*self.0).write(&[0]);
    }
}
