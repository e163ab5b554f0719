//! How other threads reach a running server.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::Link;
use crate::server::{Error, Pipes};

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
    pub(super) pipes: Arc<Pipes>,
}

impl Handle {
    pub(super) fn new(pipes: Arc<Pipes>) -> Self {
        Self { is_stopping: Arc::default(), pipes }
    }

    /// Asks the server to stop, and does not wait. It does nothing if the server has stopped.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.pipes.wake_loop();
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
