//! The broker as its host program sees it.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use super::{Config, Handle, Link, start};
use crate::server::{Error, EventLoop, Ports};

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
    pub(crate) event_loop: EventLoop,
    handle: Handle,
    /// Why a turn failed. The store must not be used after that.
    failure: Option<Error>,
    is_first_start: bool,
}

impl Server {
    /// Opens the store and starts to listen. Clients are served once the server is run.
    pub fn bind(config: Config) -> Result<Self, Error> {
        let event_loop = EventLoop::new(config.loop_settings(), |registry, token, now| {
            start::open_node(&config, registry, token, now)
        })?;
        let handle = Handle::new(event_loop.pipes.clone());
        let broker = &event_loop.node.broker;
        let is_first_start = broker.is_new() && broker.access().users().next().is_none();
        let mut server = Self { event_loop, handle, failure: None, is_first_start };
        // Listening comes last, so that no client finds the topology half made.
        let started = start::provision(&mut server, &config)
            .and_then(|()| start::listen(&mut server.event_loop, &config));
        match started {
            Ok(()) => Ok(server),
            Err(error) => {
                server.abandon_start();
                Err(error)
            }
        }
    }

    /// Ends a start that has failed. If it was the first, the next one is the first again, so that
    /// the mended settings decide who may log in.
    pub(crate) fn abandon_start(mut self) {
        if self.is_first_start {
            self.event_loop.node.broker.undo_seed();
        }
        _ = self.shut_down(); // Or the next start would take this for a crash.
    }

    /// Serves until a [`Handle`] stops it, and then shuts down.
    pub fn run(mut self) -> Result<(), Error> {
        while !self.is_stopping() {
            self.turn(None)?;
        }
        self.shut_down()
    }

    /// One turn of the loop. It waits for something to do, for `timeout` at most.
    ///
    /// An error is final, and every later call returns it again.
    pub fn turn(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        self.check()?;
        self.event_loop.turn(timeout).inspect_err(|error| self.failure = Some(error.clone()))?;
        #[cfg(feature = "admin")]
        if self.event_loop.is_asked_to_stop() {
            self.handle.stop();
        }
        Ok(())
    }

    /// For a host that does the waiting in an event loop of its own: how long it may wait for the
    /// server's [descriptor](AsFd) to become readable before it must call [`turn`](Self::turn)
    /// anyway. `None` means without limit. Call this before every wait.
    ///
    /// ```
    /// use mio::{Events, Interest, Poll, Token, unix::SourceFd};
    /// use std::{os::fd::AsRawFd, time::Duration};
    ///
    /// let mut server = leveret::Server::bind(leveret::Config::in_memory().port(0))?;
    /// let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(64));
    /// let descriptor = server.as_raw_fd();
    /// poll.registry().register(&mut SourceFd(&descriptor), Token(0), Interest::READABLE)?;
    /// # server.handle().stop();
    /// while !server.is_stopping() {
    ///     poll.poll(&mut events, server.next_timeout())?;
    ///     // The host's own events are handled here.
    ///     server.turn(Some(Duration::ZERO))?;
    /// }
    /// server.shut_down()?;
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn next_timeout(&self) -> Option<Duration> {
        self.event_loop.next_timeout()
    }

    /// Whether a [`Handle`] or `ctl` has asked it to stop. A loop around [`turn`](Self::turn) should then
    /// end, and call [`shut_down`](Self::shut_down).
    pub fn is_stopping(&self) -> bool {
        self.handle.is_stopping()
    }

    /// Syncs the store, and closes every connection with 320.
    pub fn shut_down(self) -> Result<(), Error> {
        self.check()?;
        self.event_loop.shut_down()
    }

    /// A way to reach it from any thread.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Opens a link to a virtual host. Whenever the link waits, it turns the server.
    pub fn link(&mut self, vhost: &str) -> Result<Link<'_>, Error> {
        Link::open(self.handle(), Some(self), vhost)
    }

    /// Where it listens for AMQP.
    pub fn addresses(&self) -> &[SocketAddr] {
        self.ports("amqp").map_or(&[], |ports| &ports.plain)
    }

    /// Where it listens for AMQP over TLS.
    #[cfg(feature = "tls")]
    pub fn tls_addresses(&self) -> &[SocketAddr] {
        self.ports("amqp").map_or(&[], |ports| &ports.secure)
    }

    /// Where it listens for STOMP.
    #[cfg(feature = "stomp")]
    pub fn stomp_addresses(&self) -> &[SocketAddr] {
        self.ports("stomp").map_or(&[], |ports| &ports.plain)
    }

    /// Where it listens for MQTT.
    #[cfg(feature = "mqtt")]
    pub fn mqtt_addresses(&self) -> &[SocketAddr] {
        self.ports("mqtt").map_or(&[], |ports| &ports.plain)
    }

    /// Where it listens for HTTP, with the port that was picked if [`Config::http_port`] gave zero.
    #[cfg(feature = "admin")]
    pub fn http_addresses(&self) -> &[SocketAddr] {
        self.ports("http").map_or(&[], |ports| &ports.plain)
    }

    /// Every address on which it listens, as a URL such as `amqp://127.0.0.1:5672`. AMQP's are first.
    pub fn urls(&self) -> Vec<String> {
        self.event_loop.ports.iter().flat_map(Ports::urls).collect()
    }

    /// Reads the TLS files again, for connections to come. A bad file leaves the old one in use.
    pub fn reload_certificates(&self) -> Result<(), Error> {
        self.event_loop.ports.iter().try_for_each(Ports::reload_certificates)
    }

    /// Adds what a definitions file, Leveret's or RabbitMQ's, describes, and waits until that is on
    /// disk. It serves no client meanwhile. Returns a warning for each thing that it skipped.
    ///
    /// An error names the entry at fault, and nothing has been changed.
    #[cfg(feature = "admin")]
    pub fn import_definitions(&mut self, json: &[u8]) -> Result<Vec<String>, Error> {
        self.check()?;
        let outcome = self.event_loop.import_definitions(json);
        let outcome = outcome.inspect_err(|error| self.failure = Some(error.clone()))?;
        outcome.map_err(|reason| Error::new(crate::ErrorKind::InvalidInput, reason))
    }

    fn ports(&self, scheme: &str) -> Option<&Ports> {
        self.event_loop.ports.iter().find(|ports| ports.scheme == scheme)
    }

    fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

/// The descriptor becomes readable when the server has work. See [`Server::next_timeout`].
impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event_loop.registry().as_fd()
    }
}

impl AsRawFd for Server {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Server").field("urls", &self.urls()).finish_non_exhaustive()
    }
}
