//! Leveret is an AMQP 0-9-1 broker that stands in for one RabbitMQ node.

mod server;

pub use server::{Config, Error, Handle, Server};

// The rest is open to the binary and the tests. It is not part of the library's promise.

#[doc(hidden)]
pub mod amqp;
#[doc(hidden)]
pub mod arena;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod broker;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod client;
#[doc(hidden)]
pub mod demo;
#[doc(hidden)]
pub mod link;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod time;
#[doc(hidden)]
pub mod tls;
