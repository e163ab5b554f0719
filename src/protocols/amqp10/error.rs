//! The error that ends a link, a session or a connection, or that rejects one message.

use std::fmt;

use super::codec::{ErrorRecord, Malformed, Symbol};
use crate::broker::{self, ErrorKind};

/// The specification's names for what can go wrong.
pub mod condition {
    pub const CONNECTION_FORCED: &str = "amqp:connection:forced";
    pub const DECODE_ERROR: &str = "amqp:decode-error";
    pub const FRAMING_ERROR: &str = "amqp:connection:framing-error";
    pub const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
    pub const ILLEGAL_STATE: &str = "amqp:illegal-state";
    pub const INVALID_FIELD: &str = "amqp:invalid-field";
    pub const MESSAGE_SIZE_EXCEEDED: &str = "amqp:link:message-size-exceeded";
    pub const NOT_ALLOWED: &str = "amqp:not-allowed";
    pub const NOT_FOUND: &str = "amqp:not-found";
    pub const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
    pub const PRECONDITION_FAILED: &str = "amqp:precondition-failed";
    pub const RESOURCE_DELETED: &str = "amqp:resource-deleted";
    pub const RESOURCE_LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
    pub const RESOURCE_LOCKED: &str = "amqp:resource-locked";
    pub const UNATTACHED_HANDLE: &str = "amqp:session:unattached-handle";
    pub const UNAUTHORIZED_ACCESS: &str = "amqp:unauthorized-access";
}

/// Boxed, so that a `Result` with it fits in a register.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(&'static str, String)>);

/// Makes an [`Error`] from the name of a [`condition`] and a format string.
macro_rules! error {
    ($condition:ident, $($text:tt)*) => {
        $crate::protocols::amqp10::error::Error::new(
            $crate::protocols::amqp10::error::condition::$condition,
            format_args!($($text)*),
        )
    };
}
pub(super) use error;

/// Short enough that a frame with an error is never larger than the smallest frame size.
const MAX_DESCRIPTION: usize = 380;

impl Error {
    #[cold]
    pub fn new(condition: &'static str, description: fmt::Arguments) -> Self {
        let mut text = description.to_string();
        if text.len() > MAX_DESCRIPTION {
            text.truncate(
                (0..=MAX_DESCRIPTION).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0),
            );
        }
        Self(Box::new((condition, text)))
    }

    pub fn record(&self) -> Option<ErrorRecord<'_>> {
        Some(ErrorRecord { condition: Symbol(self.0.0), description: Some(&self.0.1) })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.0.0, self.0.1)
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        error!(DECODE_ERROR, "{malformed}")
    }
}

impl From<broker::Error> for Error {
    fn from(error: broker::Error) -> Self {
        let condition = match error.kind() {
            ErrorKind::AccessRefused => condition::UNAUTHORIZED_ACCESS,
            ErrorKind::NotFound => condition::NOT_FOUND,
            ErrorKind::Locked => condition::RESOURCE_LOCKED,
            ErrorKind::Invalid | ErrorKind::AckTimeout => condition::PRECONDITION_FAILED,
            ErrorKind::LimitReached => condition::RESOURCE_LIMIT_EXCEEDED,
            ErrorKind::NotAllowed => condition::NOT_ALLOWED,
            ErrorKind::Unsupported => condition::NOT_IMPLEMENTED,
            ErrorKind::Malformed => condition::DECODE_ERROR,
            ErrorKind::Forced => condition::CONNECTION_FORCED,
        };
        Self::new(condition, format_args!("{error}"))
    }
}
