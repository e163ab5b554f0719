//! The values of arguments and headers.

use std::time::Duration;

use crate::message::{self, TableBuf};
use crate::server::{Error, ErrorKind};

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

impl Value {
    /// The text, if it is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The number, if it is one.
    pub fn as_i64(&self) -> Option<i64> {
        if let Self::Integer(integer) = self { Some(*integer) } else { None }
    }

    /// The truth value, if it is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Boolean(boolean) = self { Some(*boolean) } else { None }
    }
}

macro_rules! conversions {
    ($($variant:ident: $($source:ty),+;)+) => {$($(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

conversions! {
    Text: &str, String, &String;
    Integer: i8, i16, i32, i64, u8, u16, u32;
    Boolean: bool;
}

/// A number too large for AMQP's signed 64 bits becomes the largest that fits.
impl From<u64> for Value {
    fn from(integer: u64) -> Self {
        Self::Integer(integer.try_into().unwrap_or(i64::MAX))
    }
}

impl From<usize> for Value {
    fn from(integer: usize) -> Self {
        (integer as u64).into()
    }
}

/// In milliseconds, as `x-message-ttl`, `x-expires` and `x-delay` want it.
impl From<Duration> for Value {
    fn from(duration: Duration) -> Self {
        Self::Integer(duration.as_millis().try_into().unwrap_or(i64::MAX))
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
        size => {
            let message = format!("'{text:.32}...' has {size} bytes, and AMQP allows 255");
            Err(Error::new(ErrorKind::InvalidInput, message))
        }
    }
}
