//! AMQP 0-9-1: the broker's side of a connection, a client, and the codec that both use.
//!
//! Bytes become frames in `input.rs`. A frame for a channel goes on to `methods/`, where it becomes
//! a call of one of the broker's verbs. Each channel is one session of the broker, and its delivery
//! tags are that session's delivery ids.

mod protocol;

mod blocking;
mod handshake;
mod input;
mod methods;

mod assembly;
mod channel;
mod connection;
mod replies;
mod wire_trace;

pub mod client;
pub mod codec;

pub use channel::{Channel, Mode};
pub use protocol::Amqp;
