//! Exchanges and bindings: a routing key goes in, and a route, the list of queues, comes out.
//!
//! [`Topology`] holds all exchanges, queues and bindings. [`Router`] finds a message's route in it,
//! and [`Topology::enqueue`] is the one way in which a message enters queues.

mod bindings;
mod consistent_hash;
mod damage;
mod dead_letters;
mod declare;
mod deduplicate;
mod delay;
mod delete;
mod enqueue;
mod exchange;
mod headers;
mod router;
mod topic;
mod topology;
mod vhosts;

pub use bindings::{Binding, Group};
pub use delete::DeleteIf;
pub use enqueue::{Duplicates, Enqueued, WhenFull};
pub use exchange::{Delay, Exchange, ExchangeKind};
pub use router::{Route, Router};
pub use topology::{BindingId, Footprint, Topology, check_not_default};
