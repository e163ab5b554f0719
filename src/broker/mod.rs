//! The core of the broker. It knows no protocol, and has no socket, clock or file of its own.
//!
//! The protocols, the HTTP API and the tests all use it through the methods of [`Broker`]. These
//! are called *verbs*, and are in `verbs/`. To follow one message, read these in order:
//!
//! 1. `verbs/publish.rs`: a client publishes it.
//! 2. `routing/router.rs` finds its queues, by the bindings that `routing/exchange.rs` matches, and
//!    `routing/enqueue.rs` appends it to them.
//! 3. `delivery/dispatch.rs` gives it to the first consumer in the line of `queue/round_robin.rs`,
//!    and `delivery/recipient.rs` notes that it is unacked.
//! 4. `verbs/consume.rs`: the consumer acks it. `delivery/clients.rs` lets the consumer have another,
//!    `delivery/unacked.rs` forgets the delivery, and `queue/state.rs` removes the message.
//! 5. `verbs/close.rs`: or the consumer goes away, and `queue/requeue.rs` puts it back.
//! 6. `../protocols/confirms.rs`: meanwhile its publisher gets a confirm, once it is safe.
//!
//! `tests.rs` does the first five in one page. In AMQP 0-9-1 the calls come from `publish.rs` and
//! `settle.rs` in `../protocols/amqp/methods/`, and `../protocols/amqp/replies.rs` sends the
//! confirms. These words are used throughout:
//!
//! - A *client* is one connected program. It publishes and consumes in *sessions*, each of which
//!   numbers its own deliveries and can be closed alone. `../protocols/amqp/mod.rs` gives AMQP's words.
//! - A *key*, such as a `QueueKey`, is a handle on something in an `Arena`, which is a slab. A
//!   routing key is always written in full.
//! - A consumer's *credit* is how many more messages it may be sent: what is left of its prefetch.
//! - To *settle* a delivery is to ack, reject or requeue it. To *return* a message is to send it
//!   back to its publisher, because no queue wants it.
//! - A message is *ready* while it waits in its queue, and *held* from its delivery until it is
//!   settled, or while it waits for a set time. A *draft* is the bytes of a message that is not in a queue yet.
//! - A message's *envelope* is what the broker needs of it without decoding its properties, such as
//!   its priority. A *token* is a protocol's own number for a session or a consumer.
//! - The *store* keeps all messages. A *lane* is one ordered list of them, and most queues have
//!   one lane. A *side lane* holds messages that are not for consumers, such as those that wait for
//!   room. An *entry* is a message as the store hands it out. A *ticket* names one in a lane, and
//!   its *weight* is the size of the body.
//! - A *turn* is one pass of the event loop: read input, dispatch, write output, start a disk sync.
//!   It is `Node::turn` in `../protocols/node.rs`. To *wake* a queue is to list it for dispatch.
//! - A `Moment` is a reading of the monotonic clock, for timers. *Broker time* is the milliseconds
//!   by which messages age. It runs at the same pace, but goes on across restarts.
//! - The *work budget* (`budget` in this folder) counts work in *steps*. A client or a queue stops
//!   when it has used its share, a *slice*, and goes on later. The store's *memory budget* is
//!   another thing: the bytes of messages that it may keep in memory. On a first reading, assume
//!   that the budget never runs out and that memory is never short, and skip the calls to
//!   `trace`, which only report what happens.
//!
//! The functions that every message passes through, here and in the store and the protocols, are
//! `#[inline(always)]`. The compiler would not inline them, and that saves a quarter of the CPU time.
//!
//! Each folder imports only from those after it: `verbs`, `delivery`, `routing`, `queue`,
//! `definitions`, and then the single files. The exception is `recovery.rs`, which rebuilds the
//! last three after a restart, and so comes right after `verbs`.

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
