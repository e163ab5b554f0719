//! The messaging protocols, a folder each.

pub mod amqp;
#[cfg(feature = "mqtt")]
pub mod mqtt;
pub mod scheme;
