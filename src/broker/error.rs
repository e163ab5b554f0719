//! Why the broker refused a request. Each protocol turns this into an error of its own.

use std::fmt;

use crate::message::Malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The user lacks a permission.
    AccessRefused,
    NotFound,
    /// The queue is exclusive to another client.
    Locked,
    /// The request has a bad value, or conflicts with what exists.
    Invalid,
    /// There are too many of something, or it takes too much memory.
    LimitReached,
    /// The client may not stay connected like this: it has no access to the virtual host, say.
    NotAllowed,
    Unsupported,
    /// A message's properties cannot be decoded.
    Malformed,
    /// A delivery stayed unacked for longer than `x-consumer-timeout` allows.
    AckTimeout,
    /// An operator, or the broker's shutdown, has closed the client.
    Forced,
}

/// Boxed, so that a `Result` with it fits in a register.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(ErrorKind, String)>);

/// Makes an [`Error`] from an [`ErrorKind`] and a format string.
#[macro_export]
#[doc(hidden)]
macro_rules! broker_error {
    ($kind:ident, $($text:tt)*) => {
        $crate::broker::Error::new($crate::broker::ErrorKind::$kind, format_args!($($text)*))
    };
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, reason: fmt::Arguments) -> Self {
        Self(Box::new((kind, reason.to_string())))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    pub fn reason(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.reason())
    }
}

impl std::error::Error for Error {}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        broker_error!(Malformed, "{malformed}")
    }
}
