//! How other threads and signal handlers reach the loop: they leave a mark, then ring its bell.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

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
#[derive(Clone, Debug)]
pub struct Handle {
    pub(crate) is_stopping: Arc<AtomicBool>,
    pub(crate) bell: Arc<Bell>,
}

impl Handle {
    pub(super) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let (rope, ear) = UnixStream::pair()?;
        rope.set_nonblocking(true)?;
        ear.set_nonblocking(true)?;
        registry.register(&mut SourceFd(&ear.as_raw_fd()), token, Interest::READABLE)?;
        let bell = Arc::new(Bell { rope, ear, is_ringing: AtomicBool::new(false) });
        Ok(Self { is_stopping: Arc::default(), bell })
    }

    /// Asks the server to stop, and does not wait. It does nothing if the server has stopped.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.bell.ring();
    }
}

/// A socket pair, because a signal handler may write to one. Both ends live as long as any handle.
#[derive(Debug)]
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
