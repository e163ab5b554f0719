//! A protocol error as a value: what a `channel.close` or `connection.close` will say.

use std::fmt;

use crate::broker::{Error, ErrorKind};
use crate::message::Malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyCode {
    NoRoute = 312,
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    NotAllowed = 530,
    NotImplemented = 540,
}

impl ReplyCode {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoRoute => "NO_ROUTE",
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
        }
    }

    /// The codes from 400 to 499 close one channel; the others close the connection.
    pub fn closes_connection(self) -> bool {
        !(400..500).contains(&(self as u16))
    }
}

/// Boxed, so that the `Result` of a handler fits in a register.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception(Box<(ReplyCode, String)>);

/// Makes an [`Exception`] from a reply code and a format string.
#[macro_export]
#[doc(hidden)]
macro_rules! exception {
    ($code:ident, $($text:tt)*) => {
        $crate::protocols::amqp::codec::Exception::new($crate::protocols::amqp::codec::ReplyCode::$code, format_args!($($text)*))
    };
}

impl Exception {
    #[cold]
    pub fn new(code: ReplyCode, reason: fmt::Arguments) -> Self {
        Self(Box::new((code, reason.to_string())))
    }

    pub fn code(&self) -> ReplyCode {
        self.0.0
    }

    /// The text without the name of the code.
    pub fn reason(&self) -> &str {
        &self.0.1
    }

    /// The whole text, cut to fit a short string.
    pub fn reply_text(&self) -> String {
        let mut text = self.to_string();
        if text.len() > 255 {
            text.truncate((0..=252).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0));
            text.push_str("...");
        }
        text
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} - {}", self.code().name(), self.reason())
    }
}

impl std::error::Error for Exception {}

impl From<Error> for Exception {
    #[cold]
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::AccessRefused => ReplyCode::AccessRefused,
            ErrorKind::NotFound => ReplyCode::NotFound,
            ErrorKind::Locked => ReplyCode::ResourceLocked,
            ErrorKind::Invalid | ErrorKind::LimitReached | ErrorKind::AckTimeout => {
                ReplyCode::PreconditionFailed
            }
            ErrorKind::NotAllowed => ReplyCode::NotAllowed,
            ErrorKind::Unsupported => ReplyCode::NotImplemented,
            ErrorKind::Malformed => ReplyCode::FrameError,
            ErrorKind::Forced => ReplyCode::ConnectionForced,
        };
        Self::new(code, format_args!("{error}"))
    }
}

impl From<Malformed> for Exception {
    fn from(malformed: Malformed) -> Self {
        exception!(FrameError, "{malformed}")
    }
}
