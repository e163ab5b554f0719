//! What a host declares, in its configuration or over a link.

use crate::Error;
use crate::message::{self, TableBuf};

/// The value of an argument or a header.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// A string.
    Text(String),
    /// A whole number, of any width on the wire.
    Integer(i64),
    /// True or false.
    Boolean(bool),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for Value {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

impl From<bool> for Value {
    fn from(boolean: bool) -> Self {
        Self::Boolean(boolean)
    }
}

/// Arguments or headers. A later value replaces an earlier one of the same name.
#[derive(Clone, Debug, Default)]
pub(super) struct Fields(Vec<(String, Value)>);

impl Fields {
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.retain(|(other, _)| other != name);
        self.0.push((name.into(), value.into()));
        self
    }

    pub fn to_table(&self) -> Result<TableBuf, Error> {
        let mut table = TableBuf::default();
        for (name, value) in &self.0 {
            let value: message::Value = match value {
                Value::Text(text) => text.as_str().into(),
                Value::Integer(integer) => message::Value::Integer(*integer, b'l'),
                Value::Boolean(boolean) => (*boolean).into(),
            };
            table.push(short(name)?, value);
        }
        Ok(table)
    }
}

/// AMQP's names and keys are short strings.
pub(super) fn short(text: &str) -> Result<&str, Error> {
    match text.len() {
        0..=255 => Ok(text),
        size => Err(Error::new(format!("'{text:.32}...' has {size} bytes, and AMQP allows 255"))),
    }
}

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
