//! All clients, sessions and consumers, and the bookkeeping of their credit.
//!
//! A session's client exists as long as the session does, and a consumer's session as long as the
//! consumer does. The queue of a consumer or of an unacked delivery may be gone.

use std::collections::BTreeMap;
use std::mem;

use super::client::Client;
use super::consumer::{Consumer, ConsumerState};
use super::session::Session;
use super::single_active::choose_active_consumer;
use super::unacked::{Deliveries, Origin};
use crate::arena::Arena;
use crate::broker::context::Context;
use crate::broker::definitions::QueueKind;
use crate::broker::keys::{ClientKey, ConsumerKey, QueueKey, SessionKey, key_type};
use crate::broker::outcome::{Blocked, Outcome};
use crate::broker::queue::{Queue, Settlement};

pub(super) type Queues = Arena<Queue, key_type::Queue>;

/// What one user has open.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub connections: u64,
    pub sessions: u64,
}

#[derive(Default)]
pub struct Clients {
    pub clients: Arena<Client, key_type::Client>,
    pub sessions: Arena<Session, key_type::Session>,
    pub consumers: Arena<Consumer, key_type::Consumer>,
    pub usage_by_user: BTreeMap<String, Usage>,
    /// The bytes of half-sent messages and open transactions in all sessions.
    pub unfinished_size: usize,
}

impl Clients {
    /// Acks, rejects or requeues deliveries, and gives their consumers the credit back. What the
    /// work budget does not cover is postponed, but a single delivery is always settled at once.
    #[inline(always)]
    pub fn settle(
        &mut self,
        key: SessionKey,
        which: &Deliveries,
        outcome: Outcome,
        queues: &mut Queues,
        context: &mut Context,
    ) {
        let Session { unacked, shared_unacked, .. } = &mut self.sessions[key];
        // Unacked deliveries are kept in runs of up to 64. Each bit of `mask` is one delivery of the
        // run that is settled now.
        unacked.remove(which, |run, mask| {
            *shared_unacked -=
                restore_credit(run.origin, mask, &mut self.consumers, queues, context);
            let Some(queue) = queues.get_mut(run.origin.queue) else { return };
            if outcome == Outcome::Acked {
                let time = run.age_of(mask, context.broker_time.now());
                queue.wait_statistics.count_acks(time, mask.count_ones().into(), context);
            }
            if context.budget.is_spent()
                && !which.is_one()
                && queue.settings.kind != QueueKind::Stream
            {
                let postponed = Settlement { tickets: run.tickets.clone(), mask, outcome };
                queue.pending_settlements.push_back(postponed);
                queue.wake(run.origin.queue, &mut context.work);
            } else {
                run.origin.settle(queue, &run.tickets, mask, outcome, context);
            }
        });
        self.unblock_session(key, queues, context);
    }

    /// Gives back the credit of deliveries that a transaction has settled.
    pub fn restore_credit(
        &mut self,
        key: SessionKey,
        origin: Origin,
        mask: u64,
        queues: &mut Queues,
        context: &mut Context,
    ) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.shared_unacked -=
            restore_credit(origin, mask, &mut self.consumers, queues, context);
        self.unblock_session(key, queues, context);
    }

    /// Puts the consumers that waited for the session back in line, unless it is paused. Dispatch
    /// checks their credit again.
    #[inline]
    pub fn unblock_session(&mut self, key: SessionKey, queues: &mut Queues, context: &mut Context) {
        let session = &mut self.sessions[key];
        if !session.blocked_consumers.is_empty() && !session.deliveries_are_paused {
            unblock_all(&mut session.blocked_consumers, &mut self.consumers, queues, context);
        }
    }

    /// Puts the consumers that waited for the client's output back in line.
    pub fn unblock_client(&mut self, key: ClientKey, queues: &mut Queues, context: &mut Context) {
        unblock_all(&mut self.clients[key].blocked_consumers, &mut self.consumers, queues, context);
    }

    /// Puts a consumer at the back of its queue's line, unless it is in line already.
    pub fn join_line(&mut self, key: ConsumerKey, queues: &mut Queues, context: &mut Context) {
        join_line(key, &mut self.consumers, queues, context);
    }

    /// Does nothing unless the queue has a single active consumer.
    pub fn choose_active(&mut self, queue: QueueKey, queues: &mut Queues, context: &mut Context) {
        choose_active_consumer(queue, &mut self.consumers, queues, context);
    }

    /// Adds any change in the session's memory to its client's.
    #[inline]
    pub fn update_session_memory(&mut self, key: SessionKey) {
        let session = &mut self.sessions[key];
        session.report_memory(&mut self.clients[session.client]);
        let new = session.total_unfinished_size();
        let old = mem::replace(&mut session.reported_unfinished_size, new);
        self.unfinished_size = self.unfinished_size + new - old;
    }

    /// Brings the client's charges in the memory account up to date.
    pub fn charge(&mut self, key: ClientKey, context: &mut Context) {
        self.clients[key].charge(&mut context.memory);
    }

    /// Changes the count of what a client's user has open.
    pub fn count_usage(&mut self, key: ClientKey, connections: i64, sessions: i64) {
        let user = self.clients[key].user();
        let usage = self.usage_by_user.entry(user.into()).or_default();
        usage.connections = usage.connections.saturating_add_signed(connections);
        usage.sessions = usage.sessions.saturating_add_signed(sessions);
        if *usage == Usage::default() {
            self.usage_by_user.remove(user);
        }
    }

    pub fn usage_of(&self, user: &str) -> Usage {
        self.usage_by_user.get(user).copied().unwrap_or_default()
    }
}

/// Returns how many of the deliveries counted against their session's shared credit.
#[inline]
fn restore_credit(
    origin: Origin,
    mask: u64,
    consumers: &mut Arena<Consumer, key_type::Consumer>,
    queues: &mut Queues,
    context: &mut Context,
) -> u64 {
    let Some(key) = origin.consumer else { return 0 };
    let count = u64::from(mask.count_ones());
    if let Some(consumer) = consumers.get_mut(key) {
        consumer.unacked -= count;
        if consumer.state == ConsumerState::Blocked(Blocked::NoCredit) {
            join_line(key, consumers, queues, context);
        } else if consumer.state == ConsumerState::Standby && consumer.unacked == 0 {
            // It may be a former single active consumer, whose successor waited for this ack.
            choose_active_consumer(origin.queue, consumers, queues, context);
        }
    }
    count
}

pub(super) fn join_line(
    key: ConsumerKey,
    consumers: &mut Arena<Consumer, key_type::Consumer>,
    queues: &mut Queues,
    context: &mut Context,
) {
    if let Some(consumer) = consumers.get_mut(key)
        && let Some(queue) = queues.get_mut(consumer.queue)
        && consumer.state != ConsumerState::InLine
    {
        consumer.state = ConsumerState::InLine;
        queue.consumers.join_line(key, consumer.priority);
        queue.wake(consumer.queue, &mut context.work);
    }
}

/// Puts blocked consumers back in line. Those of the queue that came first last time come last now.
/// Otherwise that queue would fill the client's output every time, and the others would starve.
fn unblock_all(
    blocked: &mut Vec<ConsumerKey>,
    consumers: &mut Arena<Consumer, key_type::Consumer>,
    queues: &mut Queues,
    context: &mut Context,
) {
    let queue_of = |key: &ConsumerKey| consumers.get(*key).map(|consumer| consumer.queue);
    let first = blocked.first().and_then(queue_of);
    let of_first = blocked.iter().take_while(|key| queue_of(key) == first).count();
    blocked.rotate_left(of_first);
    context.budget.spend(blocked.len());
    for key in blocked.drain(..) {
        // A single active consumer may have lost its place while it waited.
        if consumers.get(key).is_some_and(|it| it.state != ConsumerState::Standby) {
            join_line(key, consumers, queues, context);
        }
    }
}
