//! The messaging protocols, a folder each, and what their connections have in common.
//!
//! A protocol turns bytes into calls of the [`Broker`](crate::broker::Broker)'s verbs, and deliveries
//! into bytes. It implements [`Protocol`]. [`Node`] joins the broker and all protocols, and has the
//! one function that takes a turn. Nothing here has a socket or a clock.

mod node;

mod registry;

pub mod amqp;
#[cfg(feature = "amqp10")]
pub mod amqp10;
#[cfg(feature = "mqtt")]
pub mod mqtt;
pub mod scheme;
#[cfg(feature = "stomp")]
pub mod stomp;
pub mod url;

mod confirms;
mod connection;
mod firehose;
mod liveness;
mod protocol;
mod sasl;
mod settings;
pub mod trace_text;

pub use confirms::Confirms;
pub use connection::{Connection, Details, Heartbeat, ProtocolKind, Status};
pub use node::{Network, Node};
pub use protocol::{Context, Protocol};
pub use registry::Protocols;
pub use settings::{Product, Settings};
