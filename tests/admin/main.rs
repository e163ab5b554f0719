//! The HTTP API, driven with no sockets on a virtual clock, and then once through a real server.
#![cfg(feature = "admin")]

mod access;
mod definitions;
mod http;
mod messages;
mod monitoring;
mod page;
mod queues;
mod rig;
mod search;
mod server;
mod topology;
