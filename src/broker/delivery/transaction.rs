//! A transaction: publishes and settlements that take effect together, or not at all.

use std::collections::VecDeque;
use std::mem;

use super::unacked::Origin;
use crate::broker::keys::{ClientKey, SessionKey, VhostKey};
use crate::broker::outcome::Outcome;
use crate::broker::queue::Settlement;
use crate::broker::routing::Route;
use crate::message::Draft;
use crate::store::SyncPoint;

#[derive(Default)]
pub enum TransactionState {
    #[default]
    None,
    Open(Box<Transaction>),
    /// Its [`Commit`] is under way.
    Committing,
    /// The commit is done, and the protocol has yet to collect the result.
    Committed(Committed),
}

#[derive(Default)]
pub struct Transaction {
    /// Each was routed when it was published.
    pub publishes: VecDeque<(Draft, Route)>,
    /// The first id of a run of unacked deliveries, a bit mask of those that are meant, and how
    /// they are to be settled.
    pub settlements: Vec<(u64, u64, Outcome)>,
    /// The memory of both.
    pub size: usize,
}

impl Transaction {
    /// Takes a large message out of `draft`, and copies a small one.
    pub fn add_publish(&mut self, draft: &mut Draft, route: &Route) {
        let is_large = draft.bytes.len() > 64 << 10;
        let draft = if is_large { mem::take(draft) } else { Draft { bytes: draft.bytes.clone() } };
        let route = Route { hops: Vec::new(), ..route.clone() };
        self.size += draft.bytes.capacity()
            + size_of_val(&route.queues[..])
            + 2 * size_of::<(Draft, Route)>();
        self.publishes.push_back((draft, route));
    }

    pub fn add_settlement(&mut self, first_id: u64, mask: u64, outcome: Outcome) {
        match self.settlements.last_mut() {
            Some(last) if (last.0, last.2) == (first_id, outcome) => last.1 |= mask,
            _ => {
                self.settlements.push((first_id, mask, outcome));
                self.size += 2 * size_of::<(Origin, Settlement)>();
            }
        }
    }
}

/// A transaction that is being applied. A large one takes several turns. It no longer depends on
/// its session, since it must be finished even if the client goes away.
pub struct Commit {
    pub client: ClientKey,
    pub session: SessionKey,
    pub vhost: VhostKey,
    pub publishes: VecDeque<(Draft, Route)>,
    pub settlements: VecDeque<(Origin, Settlement)>,
    /// What it is charged in the memory account.
    pub size: usize,
    /// Whether the store has been told to record none of it until all of it is applied.
    pub has_begun: bool,
    pub was_refused: bool,
    pub is_persistent: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Committed {
    /// Some queue was full, and did not take its message.
    pub was_refused: bool,
    /// The transaction is safe once this is synced.
    pub sync_point: SyncPoint,
}
