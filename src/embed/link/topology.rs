//! What a host declares, in its configuration or over a link.

use super::value::{Fields, Value};

/// A queue to declare.
///
/// ```
/// leveret::Queue::durable("jobs").argument("x-max-length", 1000);
/// ```
#[derive(Clone, Debug)]
pub struct Queue {
    pub(super) name: String,
    pub(super) durable: bool,
    pub(super) exclusive: bool,
    pub(super) arguments: Fields,
}

impl Queue {
    /// One that survives a restart, with its persistent messages.
    pub fn durable(name: &str) -> Self {
        Self { durable: true, ..Self::transient(name) }
    }

    /// One that lasts until the broker stops.
    pub fn transient(name: &str) -> Self {
        Self { name: name.into(), durable: false, exclusive: false, arguments: Fields::default() }
    }

    /// One that the broker names, and that ends with the link that declares it.
    pub fn exclusive() -> Self {
        Self { exclusive: true, ..Self::transient("") }
    }

    /// Sets an argument, such as `x-message-ttl` or `x-dead-letter-exchange`.
    pub fn argument(self, name: &str, value: impl Into<Value>) -> Self {
        Self { arguments: self.arguments.with(name, value), ..self }
    }
}

/// An exchange to declare. Its `kind` is `direct`, `fanout`, `topic`, `headers` or an `x-` type.
///
/// ```
/// leveret::Exchange::durable("events", "topic").argument("alternate-exchange", "strays");
/// ```
#[derive(Clone, Debug)]
pub struct Exchange {
    pub(super) name: String,
    pub(super) kind: String,
    pub(super) durable: bool,
    pub(super) arguments: Fields,
}

impl Exchange {
    /// One that survives a restart.
    pub fn durable(name: &str, kind: &str) -> Self {
        Self { durable: true, ..Self::transient(name, kind) }
    }

    /// One that lasts until the broker stops.
    pub fn transient(name: &str, kind: &str) -> Self {
        Self { name: name.into(), kind: kind.into(), durable: false, arguments: Fields::default() }
    }

    /// Sets an argument, such as `alternate-exchange`.
    pub fn argument(self, name: &str, value: impl Into<Value>) -> Self {
        Self { arguments: self.arguments.with(name, value), ..self }
    }
}

/// A route from an exchange to a queue.
///
/// ```
/// leveret::Binding::new("events", "order.*", "jobs");
/// ```
#[derive(Clone, Debug)]
pub struct Binding {
    pub(super) exchange: String,
    pub(super) key: String,
    pub(super) queue: String,
    pub(super) arguments: Fields,
}

impl Binding {
    /// What `exchange` gets that matches `key` goes to `queue`.
    pub fn new(exchange: &str, key: &str, queue: &str) -> Self {
        let arguments = Fields::default();
        Self { exchange: exchange.into(), key: key.into(), queue: queue.into(), arguments }
    }

    /// Sets an argument, such as a header for a headers exchange to match.
    pub fn argument(self, name: &str, value: impl Into<Value>) -> Self {
        Self { arguments: self.arguments.with(name, value), ..self }
    }
}
