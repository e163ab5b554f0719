//! Leveret is an AMQP 0-9-1 broker that stands in for one RabbitMQ node.
//!
//! As a library it runs inside your program: build a [`Config`], bind a [`Server`], and run it. A
//! [`Handle`] stops it from any thread, and a [`Link`] publishes and consumes without a socket.
//! It starts no thread, installs no logger or signal handler, and never exits the process.
//!
//! ```
//! use leveret::{Config, Queue, Server};
//!
//! let server = Server::bind(Config::in_memory().port(0).queue(Queue::durable("jobs")))?;
//! let (url, handle) = (format!("amqp://{}", server.addresses()[0]), server.handle());
//! let thread = std::thread::spawn(move || server.run());
//! // Any AMQP client can now connect to `url`.
//! handle.stop();
//! thread.join().unwrap()?;
//! # Ok::<(), leveret::Error>(())
//! ```
//!
//! To learn how the broker works, start at `src/broker/mod.rs`, which lists the files to read.

#![deny(missing_docs)]

mod embed;
#[cfg(feature = "admin")]
mod fields;
mod server;
mod small_set;
#[doc(hidden)]
pub mod sorted_list;
mod tcp;
mod text;

pub use embed::{Binding, Config, Delivery, Exchange, Handle, Link, Message, Queue, Server, Value};
pub use server::{Error, ErrorKind};

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;

// The rest is open to the binary and the tests. It is not part of the library's promise.

#[cfg(feature = "admin")]
#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod arena;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod broker;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod demo;
#[doc(hidden)]
pub mod inbox;
#[doc(hidden)]
pub mod message;
#[doc(hidden)]
pub mod outbox;
#[doc(hidden)]
pub mod protocols;
mod rabbitmq;
#[doc(hidden)]
pub mod random;
#[cfg(feature = "admin")]
#[doc(hidden)]
pub mod shovel;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod time;
#[doc(hidden)]
pub mod tls;
#[doc(hidden)]
pub mod transport;
