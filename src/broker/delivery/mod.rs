//! Getting messages from queues to consumers, and hearing back.
//!
//! A [`Client`] is one connected program. It opens [`Session`]s, and a session subscribes
//! [`Consumer`]s to queues. `dispatch` gives each queue's messages to its consumers in turn. A
//! delivered message then stays in its session's `Unacked` list until the client settles it, or
//! until the session closes, which puts it back in its queue for redelivery.

mod client;
mod clients;
mod consumer;
pub mod dispatch;
mod output;
mod recipient;
mod session;
mod single_active;
mod stream;
mod transaction;
mod unacked;

pub use client::{Client, MemoryUse};
pub use clients::{Clients, Usage};
pub use consumer::{Consumer, ConsumerState, Credit, Subscription};
pub use output::{Delivery, Event, FirehoseUser, Output, OutputSpace};
pub use recipient::Recipient;
pub use session::Session;
pub use stream::dispatch_stream;
pub use transaction::{Commit, Committed, Transaction, TransactionState};
pub use unacked::Deliveries;
