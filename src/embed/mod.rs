//! What the library promises: a [`Config`] describes a broker, a [`Server`] runs it, a [`Handle`]
//! reaches it from any thread, and a [`Link`] publishes and consumes without a socket.

mod config;
mod handle;
mod link;
mod memory_limit;
mod server;
mod start;

pub use config::Config;
pub use handle::Handle;
pub use link::{Binding, Delivery, Exchange, Link, Message, Queue, Value};
pub use server::Server;
