//! Shovels between two Leverets.

#![cfg(feature = "admin")]

mod defining;
mod failing;
mod forwarding;
mod memory;
mod oversize;
mod sockets;
mod world;
