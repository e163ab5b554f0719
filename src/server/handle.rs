//! How other threads and signal handlers reach the loop: they leave a mark, then ring its bell.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::link::pipe::Switchboard;
use super::{Error, Link};

/// Reaches a [`Server`](crate::Server) from any thread.
///
/// ```
/// let server = leveret::Server::bind(leveret::Config::in_memory().port(0))?;
/// let handle = server.handle();
/// let thread = std::thread::spawn(move || server.run());
/// handle.stop();
/// thread.join().unwrap()?;
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Clone)]
pub struct Handle {
    pub(crate) is_stopping: Arc<AtomicBool>,
    pub(crate) bell: Arc<Bell>,
    pub(super) switchboard: Arc<Switchboard>,
}

impl Handle {
    pub(super) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let (rope, ear) = UnixStream::pair()?;
        rope.set_nonblocking(true)?;
        ear.set_nonblocking(true)?;
        registry.register(&mut SourceFd(&ear.as_raw_fd()), token, Interest::READABLE)?;
        let bell = Arc::new(Bell { rope, ear, is_ringing: AtomicBool::new(false) });
        Ok(Self { is_stopping: Arc::default(), bell, switchboard: Arc::default() })
    }

    /// Asks the server to stop, and does not wait. It does nothing if the server has stopped.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.bell.ring();
    }

    /// Whether the server has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// Opens a link to a virtual host. Another thread must be running the server; the thread that
    /// does uses [`Server::link`](crate::Server::link).
    ///
    /// ```
    /// use leveret::{Config, Message, Queue, Server};
    ///
    /// let server = Server::bind(Config::in_memory().port(0).queue(Queue::durable("jobs")))?;
    /// let handle = server.handle();
    /// let thread = std::thread::spawn(move || server.run());
    ///
    /// let mut link = handle.link("/")?;
    /// link.publish("", "jobs", &Message::new("resize").mandatory())?;
    /// link.wait_for_confirms()?;
    /// handle.stop();
    /// thread.join().unwrap()?;
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn link(&self, vhost: &str) -> Result<Link<'static>, Error> {
        Link::open(self.clone(), None, vhost)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Handle").field("is_stopping", &self.is_stopping).finish_non_exhaustive()
    }
}

/// A socket pair, because a signal handler may write to one. Both ends live as long as any handle.
pub(crate) struct Bell {
    pub rope: UnixStream,
    ear: UnixStream,
    is_ringing: AtomicBool,
}

impl Bell {
    pub fn ring(&self) {
        if !self.is_ringing.swap(true, SeqCst) {
            _ = (&self.rope).write(&[0]); // If it is full, the loop will wake anyway.
        }
    }

    /// Comes before the loop looks for marks, so that a later mark rings again.
    pub fn silence(&self) {
        while matches!((&self.ear).read(&mut [0; 64]), Ok(64)) {}
        self.is_ringing.store(false, SeqCst);
    }
}
