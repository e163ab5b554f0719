//! STOMP 1.0 to 1.2, as RabbitMQ speaks it. This is the smallest protocol here, and the one to read
//! first.
//!
//! Each command is a call or two of the broker's verbs:
//!
//! | Command | Verbs | File |
//! |---|---|---|
//! | `CONNECT` | `log_in`, `open_vhost`, `open_session` | `login.rs` |
//! | `SEND` | `declare_queue`, `publish` | `session.rs` |
//! | `SUBSCRIBE`, `UNSUBSCRIBE` | `declare_queue`, `bind`, `subscribe`, `cancel` | `subscriptions.rs` |
//! | `ACK`, `NACK` | `settle` | `subscriptions.rs` |
//! | `BEGIN`, `COMMIT`, `ABORT` | `begin_transaction`, `commit` | `session.rs` |
//!
//! The broker's deliveries come back through `Protocol::deliver`, in `protocol.rs`.

mod destination;
mod error;
pub mod frame;
mod headers;
mod login;
mod protocol;
mod replies;
mod session;
mod settings;
mod subscriptions;

pub use protocol::Stomp;
pub use settings::Settings;
