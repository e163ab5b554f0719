//! The core of the broker. It knows no protocol, and has no socket, clock or file of its own.
//!
//! The protocols, the HTTP API and the tests all use it through the methods of [`Broker`], which are
//! in `verbs/`. To follow one message, read these in order:
//!
//! 1. `verbs/publish.rs`: a client publishes it.
//! 2. `routing/router.rs` finds its queues, and `routing/enqueue.rs` appends it to them.
//! 3. `delivery/dispatch.rs` gives it to the next consumer that has credit.
//! 4. `verbs/consume.rs`: the consumer acks it, and `queue/state.rs` removes it.
//! 5. `verbs/close.rs`: or the consumer goes away, and it is requeued for redelivery.
//!
//! `tests.rs` does all of that in one page.
//!
//! Each folder imports only from those after it: `verbs`, `delivery`, `routing`, `queue`,
//! `definitions`, and then the single files.

pub mod definitions;
pub mod delivery;
pub mod queue;
pub mod routing;
mod verbs;

mod broker_time;
pub mod budget;
mod context;
mod error;
pub mod keys;
pub mod limits;
pub mod memory;
mod message_timers;
pub mod name;
pub mod outcome;
mod recovery;
mod schedule;
pub mod stats;
pub mod trace;
mod work;

#[cfg(test)]
mod tests;

pub use error::{Error, ErrorKind};
pub use recovery::UnreadableRecord;
pub use verbs::{
    Broker, CLUSTER_ID, Caller, Fetched, Found, NODE_NAME, NotMoved, PROTOCOL_RECORD, Published,
    Scan, Taken,
};
pub use work::Wait;
