//! The handlers, a file for each kind of thing.
//!
//! A handler checks all that it was given before it changes anything. `auth` has already checked
//! the caller's role and virtual host. The handler checks the permissions within that host.

pub mod bindings;
pub mod clients;
pub mod events;
pub mod exchanges;
pub mod export;
pub mod features;
pub mod health;
pub mod import;
mod import_entry;
mod limits;
pub mod messages;
pub mod metrics;
#[cfg(feature = "mqtt")]
pub mod mqtt;
pub mod node;
pub mod parameters;
pub mod permissions;
pub mod policies;
pub mod process;
pub mod publish;
pub mod queues;
pub mod scenes;
pub mod search;
pub mod shovels;
pub mod storage;
pub mod users;
pub mod vhosts;
