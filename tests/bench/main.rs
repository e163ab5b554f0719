//! The client state machine, and the benchmark tool that is built on it.

mod client;
mod url;
