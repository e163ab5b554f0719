//! A queue and the order in which its messages leave.
//!
//! A message is ready here, or held by exactly one channel, or on its way out; never two of these.
//! It keeps its place in its lane until it is settled, so one that is requeued leaves again before
//! anything published after it.

mod lanes;
mod rotation;
mod settings;

use std::collections::VecDeque;

pub use lanes::Lanes;
pub use rotation::Rotation;
pub use settings::{DeadLetterRoute, Overflow, QueueKind, QueueSettings};

use super::arguments::{OF_QUEUES, check_equivalent, check_same};
use super::clients::{Connection, Outcome, Run};
use super::context::{Context, Traffic};
use super::exchange::Inbound;
use super::message::{DIRECT_REPLY_TO, Envelope};
use super::name::{Name, Resource};
use super::topology::{AppliedPolicy, VirtualHost};
use super::trace::Transition;
use crate::arena::Key;
use crate::broker::Error;
use crate::broker_error;
use crate::message::TableBuf;
use crate::protocols::amqp::codec::method::QueueDeclare;
use crate::store::{Counts, Entry, Fetch, LaneKey, RecordId, Store, Target, Ticket};
use crate::time::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeathReason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl DeathReason {
    /// As `x-death` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// A message that has left the head of its queue, and is not yet settled.
#[derive(Clone, Copy)]
pub struct Taken {
    pub lane: LaneKey,
    pub ticket: Ticket,
    pub redelivered: bool,
}

impl Taken {
    /// Only for the phase of the turn in which it was taken.
    pub fn entry(self, store: &mut Store) -> Entry<'_> {
        let Fetch::Ready(entry) = store.read(self.lane, self.ticket.sequence) else {
            unreachable!("a page is not evicted in the phase that has read it");
        };
        Entry { redelivered: self.redelivered, ..entry }
    }
}

/// A message that is to be dead-lettered. It stays in its lane until it is in the next queue.
#[derive(Clone, Copy)]
pub struct Death {
    pub lane: LaneKey,
    pub ticket: Ticket,
    pub reason: DeathReason,
}

pub struct Queue {
    pub name: Name,
    /// Set once it is deleted, for the few turns that it may linger.
    pub former_name: Option<Name>,
    pub vhost: Key<VirtualHost>,
    pub vhost_name: Name,
    pub auto_delete: bool,
    /// Set if the queue is exclusive.
    pub owner: Option<Key<Connection>>,
    /// Set if the queue is durable.
    pub record: Option<RecordId>,
    /// These always name the queue's type.
    pub arguments: TableBuf,
    pub policy: AppliedPolicy,
    pub settings: QueueSettings,
    pub inbound: Inbound,
    pub lanes: Lanes,
    pub consumers: Rotation,
    pub last_used: Moment,
    pub traffic: Traffic,
    /// Deliveries that channels have answered faster than one turn could settle them.
    pub unsettled: VecDeque<(Run, Outcome)>,
    pub dying: VecDeque<Death>,
    /// Dead letters that no queue would take, to be tried again.
    pub stranded: VecDeque<Death>,
    /// The head has not changed since it was last checked for expiry, and its timer is set.
    /// A queue with no consumer can then be left on disk.
    pub head_is_watched: bool,
}

impl Queue {
    pub fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.name, &self.vhost_name)
    }

    pub fn is_durable(&self) -> bool {
        self.record.is_some()
    }

    /// Whether it only stands in for a channel that takes direct replies. Listings leave it out.
    pub fn is_for_replies(&self) -> bool {
        self.name.starts_with(DIRECT_REPLY_TO)
    }

    /// Weights are the sizes of bodies.
    pub fn counts(&self, store: &Store) -> Counts {
        self.lanes.counts(store)
    }

    pub fn set_policy(&mut self, policy: AppliedPolicy) {
        self.settings = QueueSettings::new(self.arguments.as_table(), policy.definition.as_table());
        self.policy = policy;
        self.head_is_watched = false;
    }

    pub fn check_owner(&self, caller: Key<Connection>) -> Result<(), Error> {
        if self.owner.is_some_and(|owner| owner != caller) { Err(self.locked()) } else { Ok(()) }
    }

    /// For an operator, who has no connection.
    pub fn check_not_exclusive(&self) -> Result<(), Error> {
        if self.owner.is_some() { Err(self.locked()) } else { Ok(()) }
    }

    pub fn check_equivalent(
        &self,
        declare: &QueueDeclare,
        owner: Option<Key<Connection>>,
    ) -> Result<(), Error> {
        if owner != self.owner {
            return Err(self.locked());
        }
        let resource = self.resource();
        check_same("durable", resource, declare.durable && owner.is_none(), self.is_durable())?;
        check_same("auto_delete", resource, declare.auto_delete, self.auto_delete)?;
        check_equivalent(OF_QUEUES, resource, declare.arguments, self.arguments.as_table())
    }

    fn locked(&self) -> Error {
        broker_error!(
            Locked,
            "cannot obtain exclusive access to locked {}. It could be originally declared on \
             another connection or the exclusive property value does not match that of the \
             original declaration.",
            self.resource()
        )
    }

    /// Where the store is to put a new message.
    #[inline(always)]
    pub fn admit(&mut self, envelope: Envelope, store: &mut Store) -> Target {
        let level = self.settings.level_of(envelope.priority);
        self.head_is_watched &= level == 0; // A higher priority may be the new head.
        self.traffic.published += 1;
        let persistent = envelope.persistent || self.settings.kind == QueueKind::Quorum;
        Target {
            lane: self.lanes.at(level, self.record, store),
            persistent: persistent && self.is_durable(),
        }
    }

    #[inline(always)]
    pub fn would_refuse(&self, body_size: usize, store: &Store) -> bool {
        self.settings.overflow != Overflow::DropHead && self.is_too_long(1, body_size as u64, store)
    }

    #[inline(always)]
    pub fn must_drop_head(&self, store: &Store) -> bool {
        self.settings.overflow == Overflow::DropHead && self.is_too_long(0, 0, store)
    }

    /// Only ready messages count towards the limits.
    #[inline]
    pub fn is_too_long(&self, more: u64, more_bytes: u64, store: &Store) -> bool {
        let QueueSettings { max_length, max_length_bytes, .. } = self.settings;
        max_length
            .is_some_and(|most| self.counts(store).ready + self.stranded.len() as u64 + more > most)
            || max_length_bytes
                .is_some_and(|most| self.counts(store).ready_weight + more_bytes > most)
    }

    /// By the wall clock.
    #[inline(always)]
    pub fn expiry_of(&self, envelope: Envelope) -> Option<u64> {
        let shortest = envelope.time_to_live.into_iter().chain(self.settings.message_ttl).min();
        shortest.map(|time| envelope.arrived + time)
    }

    /// Why the head is past delivering, if it is. In its last millisecond it can still go to a
    /// consumer that has room: that is how a time to live of zero works.
    #[inline(always)]
    pub fn doom(
        &self,
        envelope: Envelope,
        returns: u32,
        wall: u64,
        has_taker: bool,
    ) -> Option<DeathReason> {
        if self.expiry_of(envelope).is_some_and(|at| at + u64::from(has_taker) <= wall) {
            return Some(DeathReason::Expired);
        }
        let is_over_limit =
            self.settings.delivery_limit.is_some_and(|most| u64::from(returns) > most);
        is_over_limit.then_some(DeathReason::DeliveryLimit)
    }

    /// The head stops being ready.
    #[inline(always)]
    pub fn take_head(&mut self, head: Taken, store: &mut Store) {
        store.take(head.lane, head.ticket);
        self.lanes.note_taken(head.lane);
        self.head_is_watched = false;
    }

    /// Acts on the answer to the deliveries that have a bit in `mask`.
    #[inline]
    pub fn settle(&mut self, run: &Run, mask: u64, outcome: Outcome, context: &mut Context) {
        for ticket in run.tickets(mask) {
            self.settle_one(run.source.lane, ticket, outcome, context);
        }
    }

    #[inline]
    pub fn settle_one(
        &mut self,
        lane: LaneKey,
        ticket: Ticket,
        outcome: Outcome,
        context: &mut Context,
    ) {
        context.agenda.budget.spend(1);
        context.trace.emit(&self.vhost_name, || Transition::Settled {
            queue: self.name.clone(),
            sequence: ticket.sequence,
            outcome,
        });
        match outcome {
            Outcome::Acked => {
                context.store.settle(lane, ticket);
                self.traffic.acked += 1;
                context.traffic.acked += 1;
            }
            Outcome::Rejected => {
                self.discard(Death { lane, ticket, reason: DeathReason::Rejected }, context);
            }
            Outcome::Requeued(_) => {
                context.store.put_back(lane, ticket, self.settings.counts_deliveries);
                self.head_is_watched = false;
            }
        }
    }

    /// Drops a message that has been taken, or lines it up for the dead-letter exchange.
    pub fn discard(&mut self, death: Death, context: &mut Context) {
        context.trace.emit(&self.vhost_name, || Transition::Died {
            queue: self.name.clone(),
            sequence: death.ticket.sequence,
            reason: death.reason,
        });
        match self.settings.dead_letter {
            Some(_) => self.dying.push_back(death),
            None => context.store.settle(death.lane, death.ticket),
        }
    }

    pub fn retry_stranded(&mut self, most: usize) {
        self.dying.extend(self.stranded.drain(..most.min(self.stranded.len())));
    }

    pub fn is_deleted(&self) -> bool {
        self.former_name.is_some()
    }

    /// Whether messages that it has let go of are yet to reach its dead-letter exchange.
    pub fn owes_dead_letters(&self) -> bool {
        let has_rejected =
            || self.unsettled.iter().any(|(_, outcome)| *outcome == Outcome::Rejected);
        self.settings.dead_letter.is_some() && (!self.dying.is_empty() || has_rejected())
    }

    /// Drops the ready messages, and returns how many they were.
    pub fn purge(&mut self, context: &mut Context) -> u64 {
        self.head_is_watched = false;
        let purged = self.lanes.iter().map(|lane| context.store.purge(lane)).sum();
        if self.is_durable() {
            context.records_saved = context.store.barrier();
        }
        purged
    }
}
