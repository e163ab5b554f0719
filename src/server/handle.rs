//! How other threads reach the loop: they leave a mark, and then ring its bell.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fmt, io};

use mio::{Registry, Token, Waker};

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
    bell: Arc<Waker>,
    pub(super) switchboard: Arc<Switchboard>,
}

impl Handle {
    pub(super) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let bell = Arc::new(Waker::new(registry, token)?);
        Ok(Self { is_stopping: Arc::default(), bell, switchboard: Arc::default() })
    }

    /// Asks the server to stop, and does not wait. It does nothing if the server has stopped.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.ring();
    }

    pub(super) fn ring(&self) {
        _ = self.bell.wake(); // It fails only if the loop is gone.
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
