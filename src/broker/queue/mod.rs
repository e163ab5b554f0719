//! A queue and the order in which its messages leave.
//!
//! A message is either *ready* for a consumer or *held*: delivered and not yet acked, or about to
//! be dead-lettered. It keeps its place until it is removed, so one that is requeued leaves again
//! before anything that was published after it. A [`Stream`] is the exception: reading it
//! removes nothing.

mod backoff;
pub mod dead_letter;
mod declaration;
mod deduplication;
mod key_cache;
mod lanes;
mod requeue;
mod round_robin;
mod selector;
mod settings;
mod state;
mod stream;
mod tickets;
mod timers;
mod wait_statistics;

pub use deduplication::{Deduplication, MessageKey};
pub use key_cache::{FOR_EVER, KEY_LANE, KeyCache};
pub use lanes::{QueueLanes, SideLane};
pub use selector::Selector;
pub use settings::{DeadLetterRoute, Overflow, QueueSettings};
pub use state::{DIRECT_REPLY_TO, DeadLetterRetry, Queue, Settlement, StoredMessage};
pub use stream::{OffsetLabeller, Reader, Stream};
pub use tickets::Tickets;
pub use wait_statistics::WaitStatistics;
