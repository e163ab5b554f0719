//! What operators and clients define, and how it is saved: virtual hosts, users, policies, and the
//! declarations of queues, exchanges and bindings.

pub mod access;
pub mod arguments;
mod exchange;
mod parameters;
pub mod pattern;
mod policy;
mod queue;
mod queue_kind;
pub mod records;
mod vhost;

pub use exchange::{BindingDefinition, DestinationName, ExchangeDefinition};
pub use parameters::{ParameterName, Parameters};
pub use policy::{AppliedPolicy, Policy, Rank};
pub use queue::QueueDefinition;
pub use queue_kind::QueueKind;
pub use vhost::{VirtualHost, VirtualHostSettings};
