//! What an `ERROR` frame says, in RabbitMQ's words where it has any.

use crate::broker::{self, ErrorKind};

#[derive(Debug)]
pub struct Error {
    /// A few words, for the `message` header.
    pub summary: &'static str,
    /// The frame's body.
    pub detail: String,
    /// A further header that says which subscription or receipt it is about.
    pub subject: Option<(&'static str, String)>,
    /// Whether the connection ends. As in RabbitMQ, it survives a frame that is only misused, so
    /// that somebody who types frames by hand can try again.
    pub is_fatal: bool,
}

impl Error {
    pub fn new(summary: &'static str, detail: String) -> Self {
        Self { summary, detail, subject: None, is_fatal: false }
    }

    pub fn into_fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }

    /// Nothing after such a frame can be understood.
    pub fn malformed(detail: String) -> Self {
        Self::new("Malformed frame", detail).into_fatal()
    }

    pub fn invalid_header(name: &str, value: &str, expected: &str) -> Self {
        Self::new("Invalid header", format!("'{name}' must be {expected}, not '{value}'.\n"))
    }
}

impl From<broker::Error> for Error {
    fn from(error: broker::Error) -> Self {
        let summary = match error.kind() {
            ErrorKind::AccessRefused => "access_refused",
            ErrorKind::NotFound => "not_found",
            ErrorKind::Locked => "resource_locked",
            ErrorKind::Invalid
            | ErrorKind::LimitReached
            | ErrorKind::Malformed
            | ErrorKind::AckTimeout => "precondition_failed",
            ErrorKind::NotAllowed => "not_allowed",
            ErrorKind::Unsupported => "not_implemented",
            ErrorKind::Forced => "connection_forced",
        };
        Self::new(summary, format!("{} - {error}", summary.to_uppercase())).into_fatal()
    }
}
