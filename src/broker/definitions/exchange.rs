//! How an exchange and a binding are declared.

use crate::message::Table;

#[derive(Clone, Copy, Default)]
pub struct ExchangeDefinition<'a> {
    pub name: &'a str,
    /// The type: `direct`, `topic` and so on.
    pub kind: &'a str,
    pub durable: bool,
    /// It is deleted when its last binding is.
    pub auto_delete: bool,
    /// Only other exchanges may route to it. Clients cannot publish to it.
    pub internal: bool,
    pub arguments: Table<'a>,
}

/// Messages that the exchange `source` matches with `key` go on to `destination`.
#[derive(Clone, Copy)]
pub struct BindingDefinition<'a> {
    pub source: &'a str,
    pub destination: DestinationName<'a>,
    pub key: &'a str,
    pub arguments: Table<'a>,
}

#[derive(Clone, Copy)]
pub enum DestinationName<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}
