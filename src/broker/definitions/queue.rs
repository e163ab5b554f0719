//! How a queue is declared.

use super::arguments::{self, OF_QUEUES};
use super::queue_kind::QueueKind;
use crate::broker::error::Error;
use crate::broker::name::Resource;
use crate::broker_error;
use crate::message::{Table, TableBuf};

#[derive(Clone, Copy, Default)]
pub struct QueueDefinition<'a> {
    /// If it is empty, the broker makes up a name.
    pub name: &'a str,
    pub durable: bool,
    /// Only the client that declares it may use it, and it is deleted when that client goes.
    pub exclusive: bool,
    /// It is deleted when its last consumer goes.
    pub auto_delete: bool,
    pub arguments: Table<'a>,
}

impl QueueDefinition<'_> {
    /// The type of queue that it asks for, and its arguments with that type named in them.
    pub fn typed_arguments(&self, default: QueueKind) -> (QueueKind, TableBuf) {
        if let Some(named) = self.arguments.get("x-queue-type") {
            let kind = named.as_str().and_then(QueueKind::from_name).unwrap_or_default();
            return (kind, self.arguments.to_buf());
        }
        let must_be_classic = self.name.is_empty() || self.classic_only_flag().is_some();
        let kind = if must_be_classic { QueueKind::Classic } else { default };
        (kind, self.arguments.to_buf().with("x-queue-type", kind.name()))
    }

    /// Checks that a new queue of type `kind` can be declared like this.
    pub fn check(&self, kind: QueueKind, resource: Resource) -> Result<(), Error> {
        let (given, kind_name) = (self.arguments, kind.name());
        arguments::check(OF_QUEUES, given, resource)?;
        let dead_letters = given.get("x-dead-letter-exchange").is_some();
        if !dead_letters && given.get("x-dead-letter-routing-key").is_some() {
            let why = ": x-dead-letter-exchange is not set";
            return Err(arguments::invalid("x-dead-letter-routing-key", resource, why));
        }
        arguments::check_kind(OF_QUEUES, kind, given, resource)?;
        if given.get("x-delivery-limit").is_some() && !(self.durable || dead_letters) {
            let why = " of queue type classic, unless it is durable or has a dead-letter exchange";
            return Err(arguments::invalid("x-delivery-limit", resource, why));
        }
        if kind == QueueKind::Stream {
            check_stream_sizes(given)?;
        }
        match (kind, self.classic_only_flag()) {
            (QueueKind::Classic, _) => Ok(()),
            (_, Some(flag)) => {
                Err(broker_error!(Invalid, "invalid property '{flag}' for {resource}"))
            }
            (_, None) if self.name.is_empty() => Err(broker_error!(
                Invalid,
                "Cannot declare a server-named queue for type {kind_name}"
            )),
            _ => Ok(()),
        }
    }

    /// The flag, if any, that only a classic queue can have.
    fn classic_only_flag(&self) -> Option<&'static str> {
        match self {
            Self { auto_delete: true, .. } => Some("auto-delete"),
            Self { exclusive: true, .. } => Some("exclusive-owner"),
            Self { durable: false, .. } => Some("non-durable"),
            _ => None,
        }
    }
}

/// The refusals are worded as RabbitMQ words them.
fn check_stream_sizes(given: Table) -> Result<(), Error> {
    if given.count("x-stream-max-segment-size-bytes").is_some_and(|size| size > 3_000_000_000) {
        return Err(broker_error!(
            Invalid,
            "Exceeded max value for x-stream-max-segment-size-bytes"
        ));
    }
    if given.count("x-stream-filter-size-bytes").is_some_and(|size| !(16..=255).contains(&size)) {
        return Err(broker_error!(Invalid, "Invalid value for  x-stream-filter-size-bytes"));
    }
    Ok(())
}
