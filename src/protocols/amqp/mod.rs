//! AMQP 0-9-1.

pub mod client;
pub mod codec;
