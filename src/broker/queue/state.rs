//! The state of one queue, and what happens to a message in it.

use std::collections::{BTreeSet, VecDeque};

use super::deduplication::MessageKey;
use super::key_cache::KeyCache;
use super::lanes::{QueueLanes, SideLane};
use super::round_robin::RoundRobin;
use super::settings::{Overflow, QueueSettings};
use super::stream::Stream;
use super::tickets::Tickets;
use super::wait_statistics::WaitStatistics;
use crate::broker::context::Context;
use crate::broker::definitions::{AppliedPolicy, QueueDefinition, QueueKind, VirtualHost};
use crate::broker::error::Error;
use crate::broker::keys::{ClientKey, ConsumerKey, ExchangeKey, QueueKey, VhostKey};
use crate::broker::message_timers::MessageTimers;
use crate::broker::name::{Name, Resource};
use crate::broker::outcome::{DropReason, Outcome};
use crate::broker::stats::{ByReason, Traffic};
use crate::broker::trace::Transition;
use crate::broker::work::{PendingWork, Wait};
use crate::broker_error;
use crate::message::{Envelope, TableBuf};
use crate::small_set::SmallSet;
use crate::store::{Counts, Entry, Fetch, LaneKey, RecordId, Store, Target, Ticket};
use crate::time::Moment;

/// The `reply_to` with which a request asks for its reply to come straight back to its session.
/// The names of the hidden queues that carry such replies begin with it.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Where a message is in the store.
#[derive(Clone, Copy)]
pub struct StoredMessage {
    pub lane: LaneKey,
    pub ticket: Ticket,
}

impl StoredMessage {
    /// Reads the message again. Call it only in the phase of the turn (such as dispatch) that has
    /// already read it, since after that the store may drop its bytes from memory.
    pub fn read_loaded(self, store: &mut Store) -> Entry<'_> {
        let Fetch::Ready(entry) = store.read(self.lane, self.ticket.sequence) else {
            unreachable!("a message is not evicted in the phase that has read it");
        };
        entry
    }
}

/// Deliveries that a client has acked, rejected or requeued. `tickets` lists up to 64 deliveries,
/// and the bits of `mask` say which of them are meant.
pub struct Settlement {
    pub tickets: Tickets,
    pub mask: u64,
    pub outcome: Outcome,
}

/// A pass over the dead letters that no queue has taken yet, to try them again.
#[derive(Default)]
pub struct DeadLetterRetry {
    /// The sequence number at which the pass goes on.
    pub next: u64,
    /// How many letters are left to try.
    pub remaining: u64,
    /// The full queues that have made room. The pass ends early when they are all full again...
    pub queues_with_room: Vec<QueueKey>,
    /// ...unless routes have changed, so that any letter might now get through.
    pub tries_all: bool,
    /// Something changed after the pass had begun, so the letters already tried need another.
    pub must_repeat: bool,
}

pub struct Queue {
    pub name: Name,
    pub vhost: VhostKey,
    pub vhost_name: Name,
    pub auto_delete: bool,
    /// Set if the queue is exclusive.
    pub owner: Option<ClientKey>,
    /// Set if the queue is durable.
    pub record: Option<RecordId>,
    /// The arguments of its declaration. They always include `x-queue-type`.
    pub arguments: TableBuf,
    /// The arguments that it had before they were changed: a table for each time, the latest first.
    pub earlier: TableBuf,
    pub policy: AppliedPolicy,
    pub settings: QueueSettings,
    /// The exchanges and binding keys that lead here.
    pub inbound: SmallSet<(ExchangeKey, Name)>,
    pub lanes: QueueLanes,
    pub consumers: RoundRobin,
    /// Set if it is a stream, until it is deleted.
    pub stream: Option<Box<Stream>>,
    /// It has been deleted, and stays for a few turns to finish its dead letters and bindings.
    pub is_deleted: bool,
    /// An operator has stopped its deliveries.
    pub is_paused: bool,
    /// The head has not changed since it was last checked for expiry, and its timer is set. A queue
    /// with no consumer can then stay on disk.
    pub head_is_checked: bool,
    /// How many priority levels have yet to have their first message checked for expiry.
    pub(super) levels_to_check: u16,
    pub last_used: Moment,
    pub timers: MessageTimers,
    /// Set once it has had a message with a deduplication key.
    pub deduplication_keys: Option<Box<KeyCache>>,
    /// No message in the queue expires later than this by its own time to live.
    pub(super) latest_expiry: u64,

    /// Settlements that came faster than the work budget allowed. They are applied before any
    /// delivery.
    pub pending_settlements: VecDeque<Settlement>,
    /// Each stays held in its lane until its dead letter is in the next queue.
    pub pending_dead_letters: VecDeque<(StoredMessage, DropReason)>,
    pub dead_letter_retry: Option<Box<DeadLetterRetry>>,
    /// Other queues with dead letters for this one, which is full.
    pub waiting_for_room: BTreeSet<QueueKey>,

    pub traffic: Traffic,
    pub wait_statistics: WaitStatistics,
    pub drops: ByReason,
    /// How many messages have expired because of the time for which the broker was down, and have
    /// not been logged yet.
    pub expired_while_down: u64,
}

impl Queue {
    pub fn new(definition: &QueueDefinition, vhost: (VhostKey, &VirtualHost), now: Moment) -> Self {
        Self {
            name: definition.name.into(),
            vhost: vhost.0,
            vhost_name: vhost.1.name.clone(),
            auto_delete: definition.auto_delete,
            owner: None,
            record: None,
            arguments: definition.arguments.to_buf(),
            policy: AppliedPolicy::default(),
            settings: QueueSettings::new(definition.arguments, &AppliedPolicy::default()),
            inbound: SmallSet::default(),
            lanes: QueueLanes::default(),
            consumers: RoundRobin::default(),
            stream: None,
            is_deleted: false,
            is_paused: false,
            earlier: TableBuf::default(),
            head_is_checked: false,
            levels_to_check: 0,
            last_used: now,
            timers: MessageTimers::default(),
            deduplication_keys: None,
            latest_expiry: u64::MAX,
            pending_settlements: VecDeque::new(),
            pending_dead_letters: VecDeque::new(),
            dead_letter_retry: None,
            waiting_for_room: BTreeSet::new(),
            traffic: Traffic::default(),
            wait_statistics: WaitStatistics::default(),
            drops: ByReason::default(),
            expired_while_down: 0,
        }
    }

    /// Completes a durable queue, once any lanes that it had before a restart are back.
    pub fn set_record(&mut self, record: RecordId, store: &mut Store) {
        self.record = Some(record);
        if self.settings.kind == QueueKind::Stream {
            let lane = self.lanes.get_or_create(0, self.record, store);
            self.stream = Some(Box::new(Stream::new(lane, self.vhost, record, store)));
        }
    }

    /// Refuses an `operation` that removes messages if this is a stream.
    pub fn check_not_stream(&self, operation: &str) -> Result<(), Error> {
        match self.settings.kind {
            QueueKind::Stream => Err(broker_error!(
                Unsupported,
                "{operation} not supported by stream queues {}",
                self.resource()
            )),
            _ => Ok(()),
        }
    }

    pub fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.name, &self.vhost_name)
    }

    pub fn is_durable(&self) -> bool {
        self.record.is_some()
    }

    /// Whether it is a hidden queue that carries direct replies. Listings leave those out.
    pub fn is_for_replies(&self) -> bool {
        self.name.starts_with(DIRECT_REPLY_TO)
    }

    /// How many messages are ready and held. A weight in the result is a sum of body sizes.
    pub fn counts(&self, store: &Store) -> Counts {
        self.lanes.counts(store)
    }

    /// How many messages wait: for a retry, for room, or for a queue that takes their dead letters.
    pub fn waiting_count(&self, store: &Store) -> u64 {
        self.counts(store).waiting
            + self.lanes.side_count(SideLane::WaitingForRoom, store)
            + self.lanes.side_count(SideLane::UndeliveredDeadLetters, store)
    }

    pub fn set_policy(&mut self, policy: AppliedPolicy) {
        for (name, key) in policy.skipped.iter().filter(|it| !self.policy.skipped.contains(it)) {
            let (queue, kind) = (self.resource(), self.settings.kind.name());
            log::warn!("policy '{name}' is skipped for {queue}: a {kind} queue takes no '{key}'");
        }
        self.settings = QueueSettings::new(self.arguments.as_table(), &policy);
        self.policy = policy;
        self.head_is_checked = false;
    }

    /// Lists the queue for dispatch: a consumer can take a message again, or a settlement has left
    /// it work.
    #[inline]
    pub fn wake(&self, key: QueueKey, work: &mut PendingWork) {
        match self.settings.depends_on_prompt_dispatch() {
            true => work.urgent_queues.push(key),
            false => work.queues.push(key),
        }
    }
}

/// Messages coming in.
impl Queue {
    /// Counts a new message, and says where the store is to put it.
    #[inline(always)]
    pub fn admit(&mut self, envelope: Envelope, store: &mut Store) -> Target {
        let level = self.settings.level_of(envelope.priority);
        // With priorities, it may be the new head or the first of its level.
        self.head_is_checked &= level == 0 && !self.lanes.has_several_levels();
        if envelope.time_to_live.is_none() {
            self.latest_expiry = u64::MAX;
        }
        self.traffic.published += 1;
        self.target(level.into(), envelope, store)
    }

    /// `index` is a priority level or a [`SideLane`].
    #[inline(always)]
    pub fn target(&mut self, index: u16, envelope: Envelope, store: &mut Store) -> Target {
        Target {
            lane: self.lanes.get_or_create(index, self.record, store),
            persistent: self.keeps_across_restart(envelope),
        }
    }

    #[inline]
    pub fn keeps_across_restart(&self, envelope: Envelope) -> bool {
        self.treats_as_persistent(envelope) && self.is_durable()
    }

    /// Whether the message counts as persistent. In a quorum queue or a stream every message does.
    #[inline]
    pub fn treats_as_persistent(&self, envelope: Envelope) -> bool {
        envelope.persistent || self.settings.kind != QueueKind::Classic
    }

    /// Whether it rejects publishes and is full. Messages that already wait for room go first.
    #[inline(always)]
    pub fn would_refuse(&self, body_size: usize, store: &Store) -> bool {
        self.settings.overflow != Overflow::DropHead
            && (self.would_exceed_limit(1, body_size as u64, store)
                || self.lanes.side(SideLane::WaitingForRoom, store).is_some())
    }

    #[inline]
    pub fn must_drop_head(&self, store: &Store) -> bool {
        self.settings.overflow == Overflow::DropHead && self.would_exceed_limit(0, 0, store)
    }

    /// Whether it would be too long with `more` messages. Unacked messages do not count.
    #[inline]
    pub fn would_exceed_limit(&self, more: u64, more_bytes: u64, store: &Store) -> bool {
        let QueueSettings { max_length, max_length_bytes, .. } = self.settings;
        let undelivered = || self.lanes.side_count(SideLane::UndeliveredDeadLetters, store);
        max_length.is_some_and(|limit| self.counts(store).ready + undelivered() + more > limit)
            || max_length_bytes
                .is_some_and(|limit| self.counts(store).ready_weight + more_bytes > limit)
    }
}

/// Messages going out.
impl Queue {
    /// The message that is to leave next, or `None` if none is ready.
    #[inline(always)]
    pub fn head<'a>(
        &self,
        store: &'a mut Store,
    ) -> Result<Option<(StoredMessage, Entry<'a>)>, Wait> {
        let Some(lane) = self.lanes.head(self.settings.kind, store) else { return Ok(None) };
        match store.front(lane) {
            Fetch::Ready(entry) => Ok(Some((StoredMessage { lane, ticket: entry.ticket }, entry))),
            Fetch::Loading => Err(Wait::Disk(lane)),
            Fetch::Empty => Ok(None),
        }
    }

    /// The head stops being ready, and is held.
    #[inline(always)]
    pub fn take_head(&mut self, head: StoredMessage, store: &mut Store) {
        store.take(head.lane, head.ticket);
        self.note_head_left(head);
    }

    /// The head leaves for good, without being held first.
    #[inline(always)]
    pub fn remove_head(&mut self, head: StoredMessage, context: &mut Context) {
        context.store.remove_ready(head.lane, head.ticket);
        self.note_head_left(head);
        self.release_deduplication_key(head, context);
    }

    #[inline(always)]
    fn note_head_left(&mut self, head: StoredMessage) {
        self.lanes.note_taken(head.lane);
        self.head_is_checked = false;
    }

    /// When the message expires, in broker time.
    #[inline]
    pub fn expiry_of(&self, envelope: Envelope) -> Option<u64> {
        let shortest = envelope.time_to_live.into_iter().chain(self.settings.message_ttl).min();
        shortest.map(|time| envelope.arrived.saturating_add(time))
    }

    /// Why a message must not be delivered at the broker time `now`, if there is a reason.
    #[inline]
    pub fn drop_reason(
        &self,
        envelope: Envelope,
        delivery_count: u32,
        now: u64,
    ) -> Option<DropReason> {
        if self.expiry_of(envelope).is_some_and(|expiry| expiry <= now) {
            return Some(DropReason::Expired);
        }
        let limit = self.settings.delivery_limit;
        limit
            .is_some_and(|limit| u64::from(delivery_count) > limit)
            .then_some(DropReason::DeliveryLimit)
    }

    /// Acts on a client's ack, reject or requeue of a held message.
    #[inline(always)]
    pub fn settle(&mut self, message: StoredMessage, outcome: Outcome, context: &mut Context) {
        context.budget.spend(1);
        context.trace.emit(&self.vhost_name, || Transition::Settled {
            queue: self.name.clone(),
            sequence: message.ticket.sequence,
            outcome,
        });
        match outcome {
            Outcome::Acked => {
                self.remove(message, context);
                self.traffic.acked += 1;
                context.traffic.acked += 1;
            }
            Outcome::Rejected => self.discard(message, DropReason::Rejected, context),
            Outcome::Requeued(why) => self.requeue(message, why, context),
        }
    }

    #[inline]
    pub fn settle_all(
        &mut self,
        tickets: &Tickets,
        mask: u64,
        outcome: Outcome,
        context: &mut Context,
    ) {
        for ticket in tickets.select(mask) {
            self.settle(StoredMessage { lane: tickets.lane, ticket }, outcome, context);
        }
    }

    /// Like `settle_all`, for a stream. Its messages stay, whatever the outcome.
    pub fn settle_in_stream(
        &mut self,
        consumer: Option<ConsumerKey>,
        tickets: &Tickets,
        mask: u64,
        outcome: Outcome,
        context: &mut Context,
    ) {
        context.budget.spend(1);
        let offsets = || tickets.select(mask).map(|ticket| ticket.sequence);
        for sequence in offsets() {
            context.trace.emit(&self.vhost_name, || Transition::Settled {
                queue: self.name.clone(),
                sequence,
                outcome,
            });
        }
        if outcome == Outcome::Acked {
            self.traffic.acked += u64::from(mask.count_ones());
            context.traffic.acked += u64::from(mask.count_ones());
        }
        if let (Some(stream), Some(consumer)) = (&mut self.stream, consumer) {
            stream.positions.settle(consumer, offsets(), outcome, context);
        }
    }

    /// A held message leaves for good. Returns its deduplication key, if it had one.
    #[inline(always)]
    pub fn remove(&mut self, message: StoredMessage, context: &mut Context) -> Option<MessageKey> {
        context.store.remove(message.lane, message.ticket);
        self.release_deduplication_key(message, context)
    }

    #[inline(always)]
    fn release_deduplication_key(
        &mut self,
        StoredMessage { lane, ticket }: StoredMessage,
        context: &mut Context,
    ) -> Option<MessageKey> {
        let settings = self.settings.deduplication.as_deref();
        self.deduplication_keys.as_mut()?.release(
            (lane, ticket.sequence),
            &self.lanes,
            settings,
            context,
        )
    }

    /// Dead-letters a held message, or drops it if there is no dead-letter exchange.
    pub fn discard(&mut self, message: StoredMessage, reason: DropReason, context: &mut Context) {
        let StoredMessage { lane, ticket } = message;
        context.trace.emit(&self.vhost_name, || Transition::Died {
            queue: self.name.clone(),
            sequence: ticket.sequence,
            reason,
        });
        if self.settings.dead_letter.is_some() {
            // The mark keeps a restart from making the message ready again.
            context.store.mark(lane, ticket, reason as u8);
            self.pending_dead_letters.push_back((message, reason));
        } else {
            self.remove(message, context);
            self.count_drops(reason, 1, context);
        }
    }

    pub fn count_drops(&mut self, reason: DropReason, count: u64, context: &mut Context) {
        let resource = Resource::queue(&self.name, &self.vhost_name);
        self.drops.count_drops(&mut context.drops, resource, reason, count);
    }

    /// A wall clock that is ahead at the start looks just like downtime. So the log says what the
    /// downtime has cost, for an operator who knows better.
    pub fn log_expired_while_down(&mut self) {
        let count = std::mem::take(&mut self.expired_while_down);
        if count > 0 {
            log::warn!(
                "{count} message(s) in {} expired while the broker was down, going by the wall clock",
                self.resource()
            );
        }
    }

    /// Drops the messages that are ready or wait for a retry, and returns how many there were.
    pub fn purge(&mut self, reason: DropReason, context: &mut Context) -> u64 {
        self.head_is_checked = false;
        let purged = self.lanes.iter().map(|lane| context.store.purge(lane)).sum();
        self.deduplication_keys.iter_mut().for_each(|keys| keys.start_sweep(context));
        self.count_drops(reason, purged, context);
        purged
    }

    /// Whether messages that it has rejected or expired have yet to be dead-lettered.
    pub fn has_pending_dead_letters(&self, store: &Store) -> bool {
        let is_reject = |settlement: &Settlement| settlement.outcome == Outcome::Rejected;
        self.settings.dead_letter.is_some()
            && (!self.pending_dead_letters.is_empty()
                || self.pending_settlements.iter().any(is_reject)
                || self.lanes.side(SideLane::Refused, store).is_some())
    }
}
