//! Transactions. Between `begin_transaction` and `commit`, a session's publishes and settlements are
//! only collected. The commit applies them, and the store records either all of them or none.

use std::mem;

use super::Broker;
use crate::broker::delivery::{Commit, Committed, Event, TransactionState};
use crate::broker::error::Error;
use crate::broker::keys::SessionKey;
use crate::broker::queue::Settlement;
use crate::broker::routing::{Duplicates, WhenFull};
use crate::broker::work::Wait;
use crate::store::SyncPoint;

impl Broker {
    /// Does nothing if the session has a transaction already.
    pub fn begin_transaction(&mut self, key: SessionKey) -> Result<(), Error> {
        if let state @ TransactionState::None = &mut self.live_session(key)?.transaction {
            *state = TransactionState::Open(Box::default());
        }
        Ok(())
    }

    /// Forgets the transaction's publishes. What it had settled is simply unacked again.
    pub fn roll_back(&mut self, key: SessionKey) -> Result<(), Error> {
        let session = self.live_session(key)?;
        if let TransactionState::Open(transaction) = mem::take(&mut session.transaction)
            && !transaction.settlements.is_empty()
        {
            session.unacked.unstage_all();
        }
        Ok(())
    }

    /// Commits the transaction. `None` means that this is taking more than one slice: the client is
    /// paused, and the protocol must call this again when it is resumed.
    pub fn commit(&mut self, key: SessionKey) -> Result<Option<Committed>, Error> {
        let client = self.live_session(key)?.client;
        let vhost = self.caller(client)?.vhost;
        let session = &mut self.clients.sessions[key];
        match mem::replace(&mut session.transaction, TransactionState::Committing) {
            TransactionState::Open(transaction) => {
                let settlements =
                    transaction.settlements.iter().map(|&(first_id, mask, outcome)| {
                        let (origin, tickets) = session.unacked.remove_staged(first_id, mask);
                        (origin, Settlement { tickets, mask, outcome })
                    });
                self.commits.push_back(Commit {
                    client,
                    session: key,
                    vhost,
                    settlements: settlements.collect(),
                    publishes: transaction.publishes,
                    size: transaction.size,
                    has_begun: false,
                    was_refused: false,
                    is_persistent: false,
                });
                // No client can be closed to free this memory any more, so none is charged for it.
                self.clients.update_session_memory(key);
                self.clients.charge(client, &mut self.context);
                self.context.memory.change_definitions(vhost, 0, transaction.size);
            }
            TransactionState::Committing => {}
            TransactionState::Committed(done) => {
                session.transaction = TransactionState::Committed(done)
            }
            TransactionState::None => {
                session.transaction = TransactionState::Committed(Committed::default())
            }
        }
        _ = self.continue_commits();
        let state = &mut self.clients.sessions[key].transaction;
        let TransactionState::Committed(committed) = *state else {
            self.clients.clients[client].input_is_paused = true;
            return Ok(None);
        };
        *state = TransactionState::None;
        Ok(Some(committed))
    }

    /// Applies the commits that are under way, in order, until it must wait.
    pub(super) fn continue_commits(&mut self) -> Result<(), Wait> {
        while !self.commits.is_empty() {
            if self.commit_must_wait() {
                return Err(Wait::Store);
            }
            self.context.check_budget()?;
            self.step_commit();
        }
        Ok(())
    }

    pub(super) fn commit_must_wait(&self) -> bool {
        self.commits.front().is_none_or(|commit| match commit.has_begun {
            true => !commit.publishes.is_empty() && self.context.store_is_behind(),
            false => !self.context.store.may_begin_atomic(),
        })
    }

    /// Applies one more publish or run of settlements of the first commit, or else finishes it.
    pub(super) fn step_commit(&mut self) {
        let (Some(commit), context) = (self.commits.front_mut(), &mut self.context) else { return };
        if !mem::replace(&mut commit.has_begun, true) {
            context.store.begin_atomic();
        }
        context.budget.spend(4);
        if let Some((mut draft, route)) = commit.publishes.pop_front() {
            let left = commit.size - draft.bytes.len();
            context.memory.change_definitions(
                commit.vhost,
                mem::replace(&mut commit.size, left),
                left,
            );
            let enqueued = self.topology.enqueue(
                &route,
                &mut draft,
                WhenFull::Refuse,
                Duplicates::LeaveOut,
                context,
            );
            commit.was_refused |= enqueued.was_refused;
            commit.is_persistent |= enqueued.is_persistent;
        } else if let Some((origin, Settlement { tickets, mask, outcome })) =
            commit.settlements.pop_front()
        {
            let queues = &mut self.topology.queues;
            self.clients.restore_credit(commit.session, origin, mask, queues, context);
            let Some(queue) = queues.get_mut(origin.queue) else {
                // Until the queue's deletion is synced, a crash would bring these messages back.
                commit.is_persistent = true;
                return;
            };
            origin.settle(queue, &tickets, mask, outcome, context);
            commit.is_persistent |= queue.is_durable() || queue.is_deleted;
        } else if let Some(commit) = self.commits.pop_front() {
            self.finish_commit(commit);
        }
    }

    fn finish_commit(&mut self, commit: Commit) {
        let store = &mut self.context.store;
        store.end_atomic();
        let sync_point =
            if commit.is_persistent { store.request_sync() } else { SyncPoint::default() };
        self.context.memory.change_definitions(commit.vhost, commit.size, 0);
        if let Ok(session) = self.live_session(commit.session) {
            let committed = Committed { was_refused: commit.was_refused, sync_point };
            session.transaction = TransactionState::Committed(committed);
        }
        if self
            .clients
            .clients
            .get_mut(commit.client)
            .is_some_and(|it| mem::take(&mut it.input_is_paused))
        {
            self.events.push_back(Event::Resumed(commit.client));
        }
    }
}
