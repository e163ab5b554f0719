//! MQTT as its clients see it: on a virtual clock and a simulated disk, and then over sockets.

#![cfg(feature = "mqtt")]

mod access;
mod codec;
mod durability;
mod joining;
mod limits;
#[cfg(feature = "admin")]
mod sockets;
mod specification;
mod world;
