//! MQTT 3.1, 3.1.1 and 5.

pub mod client;
pub mod codec;
pub mod topic;
