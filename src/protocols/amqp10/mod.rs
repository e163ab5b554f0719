//! AMQP 1.0, as RabbitMQ 4 speaks it. It shares a port with AMQP 0-9-1, and little else.
//!
//! A connection has sessions, and a session has links. Each link carries messages one way, between
//! the client and an address. In the core's terms:
//!
//! | AMQP 1.0 | The core | File |
//! |---|---|---|
//! | SASL, `open` | `log_in`, `open_vhost` | `handshake.rs` |
//! | A session, and its window | A session, paused while the window is closed | `session.rs`, `transfers.rs` |
//! | A link from the client | `publish` | `publishing.rs` |
//! | A link to the client, and its credit | A consumer with granted credit | `consuming.rs` |
//! | A `disposition` | `settle` | `consuming.rs` |
//! | Requests to `/management` | `declare_queue`, `bind` and so on | `management/` |

pub mod address;
mod attach;
pub mod codec;
mod connection;
mod consuming;
mod error;
mod handshake;
mod management;
pub mod message;
mod protocol;
mod publishing;
mod session;
mod settings;
mod transfers;

pub use protocol::Amqp10;
pub use settings::Settings;
