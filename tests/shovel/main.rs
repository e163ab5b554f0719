//! Shovels between two Leverets.

#![cfg(feature = "admin")]

mod defining;
mod failing;
mod forwarding;
mod memory;
#[cfg(feature = "mqtt")]
mod mqtt;
mod oversize;
mod sockets;
mod world;
