//! The client state machine, and the benchmark tool that is built on it.

#[cfg(feature = "bench")]
mod checks;
mod client;
#[cfg(feature = "bench")]
mod command;
#[cfg(feature = "bench")]
mod results;
mod url;
