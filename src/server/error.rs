//! The error type of the poll loop, and of the library.

use std::{fmt, io};

use crate::store;

/// Why a [`Server`](crate::Server) could not start or had to stop, or why a call on a
/// [`Link`](crate::Link) failed. Its text names the cause, and its [`kind`](Self::kind) is for
/// programs to act on.
///
/// ```
/// use leveret::{Config, ErrorKind, Server};
///
/// let mut server = Server::bind(Config::in_memory().port(None))?;
/// let error = server.link("/")?.consume("missing", 1).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Another program listens on the port.
    AddressInUse,
    /// Another broker has the data directory.
    DataDirectoryInUse,
    /// The data directory cannot be read or written, or this release cannot use what it holds.
    Storage,
    /// A certificate or key cannot be used.
    Tls,
    /// Any other failure that the operating system reports.
    Io,
    /// A name, message or definitions file is not valid, or a delivery is from another link.
    InvalidInput,
    /// There is no such virtual host, exchange or queue.
    NotFound,
    /// The name is reserved, the queue is exclusive to someone else, or a limit is reached.
    NotAllowed,
    /// A declaration differs from what exists, or the broker refuses an argument, a property or a
    /// message's size.
    PreconditionFailed,
    /// A mandatory message reached no queue.
    Unroutable,
    /// A queue refused a message because it is full.
    QueueFull,
    /// The subscription has ended, as when its queue is deleted.
    SubscriptionEnded,
    /// The broker did not answer in time. It may be short of memory or disk space.
    TimedOut,
    /// The link has been closed, or the server is stopping.
    Closed,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(out)
    }
}

impl std::error::Error for Error {}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Locked { .. } => Self::new(ErrorKind::DataDirectoryInUse, error),
            _ => Self::new(ErrorKind::Storage, error),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::AddressInUse => io::ErrorKind::AddrInUse,
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
