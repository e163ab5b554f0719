//! Leveret is an AMQP 0-9-1 broker that stands in for one RabbitMQ node.

#[doc(hidden)]
pub mod amqp;
#[doc(hidden)]
pub mod arena;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod client;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod time;
