//! MQTT 3.1, 3.1.1 and 5.
//!
//! A subscription is matched here, against the topic as it was published. A message at QoS 0 then
//! goes straight to its subscribers. One at QoS 1 or 2 goes through the queue of each session, so
//! the core keeps it on disk, redelivers it and lets it expire, like any other message.
//!
//! Each part imports only from those after it: `server` handles packets, `state` holds sessions,
//! subscriptions and retained messages, and `codec` is the wire format.

pub mod server;
pub mod state;

pub mod client;
pub mod codec;
pub mod convert;
pub mod settings;
mod stored;
pub mod topic;

pub use server::Mqtt;
