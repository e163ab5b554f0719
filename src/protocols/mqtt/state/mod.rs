//! What outlives a connection: sessions, subscriptions and retained messages.
//!
//! What belongs to a persistent session is saved in the same turn in which it changes. So it goes
//! to disk in one commit with that turn's messages, and after a crash the two always agree.

mod bindings;
mod recovery;
mod sessions;
mod subscribing;

pub mod filter_tree;
mod permissions;
mod records;
mod retained;
mod session;
mod vhost;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use retained::{ReplayCursor, Retained, RetainedMessage};
pub use session::{
    PACKET_ID_MEMORY, PacketIds, Session, SessionId, Subscription, Unfinished, Will,
};
pub use subscribing::Subscribed;
pub use vhost::{Group, Recipient, Subscriber, VhostState, of_recipient};

use super::codec::{Error, Reason};
use super::settings::Settings;
use crate::arena::Arena;
use crate::broker::keys::{QueueKey, VhostKey};
use crate::broker::{self, ErrorKind};
use crate::store::RecordId;

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub sessions: Arena<Session>,
    pub groups: Arena<Group>,
    pub vhost_states: BTreeMap<VhostKey, VhostState>,
    /// The queues that are fed from the filters here. Their bindings are only for other protocols.
    pub own_queues: BTreeSet<QueueKey>,
    /// Rises whenever a topic may have come to reach other recipients.
    pub version: u64,
    /// Work that a session or a virtual host has left behind, which is done a little at a time.
    deferred_work: VecDeque<DeferredWork>,
    /// The version of the permissions against which all subscriptions were last to be checked.
    access_version: u64,
}

enum DeferredWork {
    Record(RecordId),
    /// A session whose user may have lost a right.
    Permissions(SessionId),
    /// A filter that may have lost its last subscriber at QoS 0.
    Qos0Binding(VhostKey, String),
}

impl From<broker::Error> for Error {
    fn from(error: broker::Error) -> Self {
        let reason = match error.kind() {
            ErrorKind::AccessRefused | ErrorKind::NotAllowed => Reason::NOT_AUTHORIZED,
            ErrorKind::LimitReached => Reason::QUOTA_EXCEEDED,
            ErrorKind::Forced => Reason::ADMINISTRATIVE_ACTION,
            _ => Reason::IMPLEMENTATION_SPECIFIC_ERROR,
        };
        reason.because(error.reason().to_owned())
    }
}
