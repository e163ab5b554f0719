//! The names that clients give to things.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::error::Error;
use crate::broker_error;

/// Cheap to clone. A map keyed by names is searched with bytes, as they come off the wire.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(Arc<str>);

impl Name {
    pub fn lossy(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into())
    }

    /// Refuses text of over 255 bytes. `what` names it in the error.
    pub fn checked(what: &str, text: &str) -> Result<Self, Error> {
        match text.len() {
            0..=255 => Ok(text.into()),
            size => Err(broker_error!(Invalid, "{what} is {size} bytes; the limit is 255")),
        }
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A queue or exchange, existing or not, as error texts name it: `queue 'jobs' in vhost '/'`.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(name: &'a str, vhost: &'a str) -> Self {
        Self { kind: "queue", name, vhost }
    }

    pub fn exchange(name: &'a str, vhost: &'a str) -> Self {
        Self { kind: "exchange", name, vhost }
    }

    pub fn not_found(self) -> Error {
        broker_error!(NotFound, "no {self}")
    }

    /// Names that begin with `amq.` are the broker's to give.
    pub fn check_not_reserved(self) -> Result<(), Error> {
        let Self { kind, name, .. } = self;
        if name.starts_with("amq.") {
            return Err(broker_error!(
                AccessRefused,
                "{kind} name '{name}' contains reserved prefix 'amq.*'"
            ));
        }
        Ok(())
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}
