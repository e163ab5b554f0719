//! Puts a message in the queues of its route.
//!
//! Publishes, transactions, dead letters, delayed messages and moved messages all come this way.

use super::exchange::{Delay, Exchange};
use super::router::{Route, delay_of};
use super::topology::Topology;
use crate::broker::context::Context;
use crate::broker::keys::{ExchangeKey, QueueKey};
use crate::broker::message_timers::MessageTimers;
use crate::broker::queue::{Overflow, Queue, SideLane, StoredMessage};
use crate::broker::trace::Transition;
use crate::broker::work::Wait;
use crate::message::{Draft, Envelope, Message};
use crate::store::{Fetch, Store, Target};

/// The work budget charges for copying at most this much of a body, since the store shares a larger
/// one.
const LARGEST_COPIED_BODY: usize = 32 << 10;

/// A delayed exchange that is this many milliseconds late slows its publishers down.
const OVERDUE: u64 = 5;

/// What to do if a queue is full and rejects publishes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// The queue does not get the message, and the caller is told. A `reject-publish-dlx` queue
    /// also dead-letters it.
    Refuse,
    /// Like `Refuse`, but the message is never dead-lettered.
    Drop,
    /// The message is kept, and enters the queue when there is room. This is for a message that has
    /// been confirmed already, so that its publisher can no longer be told. A `reject-publish-dlx`
    /// queue dead-letters it instead, as its owner has asked.
    Wait,
}

/// What to do where a queue or an exchange deduplicates, and knows the message's key already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duplicates {
    LeaveOut,
    /// For a message that has been in a queue before, such as a dead letter.
    Keep,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Enqueued {
    /// Some queue was full. The others have the message.
    pub was_refused: bool,
    /// It is on its way to disk, so it is safe only after the next sync.
    pub is_persistent: bool,
}

impl Topology {
    /// Appends the message to every queue in `route`, and wakes those queues. Its time to live
    /// starts now. The store takes a large message out of `draft` instead of copying it.
    #[inline(always)]
    pub fn enqueue(
        &mut self,
        route: &Route,
        draft: &mut Draft,
        when_full: WhenFull,
        duplicates: Duplicates,
        context: &mut Context,
    ) -> Enqueued {
        match route.deduplicates {
            true => self.enqueue_deduplicating(route, draft, when_full, duplicates, context),
            false => self.append_to_route(route, draft, when_full, context),
        }
    }

    pub(super) fn append_to_route(
        &mut self,
        route: &Route,
        draft: &mut Draft,
        when_full: WhenFull,
        context: &mut Context,
    ) -> Enqueued {
        draft.set_arrived(context.broker_time.now());
        let Message { envelope, body, .. } = draft.message();
        let (body_size, mut was_refused) = (body.len(), false);
        let store = &mut context.store;
        self.targets.clear();
        for &key in &route.queues {
            // A transaction finds its routes long before it commits, so the queue may be gone.
            let Some(queue) = self.queues.get_mut(key).filter(|it| !it.is_deleted) else {
                continue;
            };
            if !queue.would_refuse(body_size, store) {
                context
                    .trace
                    .emit(&queue.vhost_name, || Transition::Queued { queue: queue.name.clone() });
                let target = queue.admit(envelope, store);
                self.targets.push(target);
                if let Some(time_to_live) = envelope.time_to_live {
                    self.expiring.push((key, target.lane, time_to_live));
                }
            } else if when_full == WhenFull::Wait && !queue.settings.dead_letters_refused() {
                self.targets.push(queue.target(SideLane::WaitingForRoom as u16, envelope, store));
            } else {
                was_refused = true;
                context
                    .trace
                    .emit(&queue.vhost_name, || Transition::Refused { queue: queue.name.clone() });
                if queue.settings.dead_letters_refused() && when_full != WhenFull::Drop {
                    self.targets.push(queue.target(SideLane::Refused as u16, envelope, store));
                    context.work.urgent_queues.push(key);
                }
                continue;
            }
            match must_dispatch_at_once(queue, envelope, body_size, store) {
                true => context.work.urgent_queues.push(key),
                false => context.work.queues.push(key),
            }
        }
        for &key in &route.delayed_exchanges {
            match self.exchanges.get(key) {
                Some(exchange) if is_full(exchange, context) => was_refused = true,
                Some(Exchange { delay: Some(delay), durable, .. }) => {
                    self.targets.push(Target { lane: delay.lane, persistent: *durable });
                }
                _ => {}
            }
        }

        context.budget.spend(self.targets.len() * (1 + body_size.min(LARGEST_COPIED_BODY) / 512));
        context.store.append(&self.targets, &mut draft.bytes, body_size as u32);
        while let Some((key, lane, time_to_live)) = self.expiring.pop() {
            self.queues[key].watch_expiry(lane, time_to_live, body_size as u32, context);
        }
        for &key in &route.delayed_exchanges {
            self.note_delayed(key, context);
        }
        let is_persistent = self.targets.iter().any(|target| target.persistent);
        context.must_save_broker_time |= is_persistent;
        Enqueued { was_refused, is_persistent }
    }

    /// Moves the oldest message that waits for room into the queue. Returns false if there is none,
    /// or if the queue is still full.
    pub fn admit_waiting(&mut self, key: QueueKey, context: &mut Context) -> Result<bool, Wait> {
        let (queue, store) = (&mut self.queues[key], &mut context.store);
        let Some(lane) = queue.lanes.side(SideLane::WaitingForRoom, store) else {
            return Ok(false);
        };
        let rejects_publishes = queue.settings.overflow != Overflow::DropHead;
        if rejects_publishes && queue.would_exceed_limit(1, 0, store) {
            return Ok(false);
        }
        let (ticket, mut draft) = match store.front(lane) {
            Fetch::Ready(entry) => (entry.ticket, Draft { bytes: entry.bytes.into() }),
            Fetch::Loading => return Err(Wait::Disk(lane)),
            Fetch::Empty => return Ok(false),
        };
        // An empty queue takes a message of any size, or one that is too large would wait for ever.
        let is_too_large = queue.would_exceed_limit(1, ticket.weight.into(), store);
        if rejects_publishes && is_too_large && queue.counts(store).ready > 0 {
            return Ok(false);
        }
        context.budget.spend_on_message(draft.bytes.len());
        context.trace.emit(&queue.vhost_name, || Transition::Queued { queue: queue.name.clone() });
        draft.set_arrived(context.broker_time.now());
        let envelope = draft.message().envelope;
        let target = queue.admit(envelope, store);
        store.append(&[target], &mut draft.bytes, ticket.weight);
        store.take(lane, ticket);
        if let Some(message_key) = queue.remove(StoredMessage { lane, ticket }, context)
            && let Some(keys) = &mut queue.deduplication_keys
        {
            keys.hold_for_last(message_key, target.lane, &queue.lanes, context);
        }
        if let Some(time_to_live) = envelope.time_to_live {
            queue.watch_expiry(target.lane, time_to_live, ticket.weight, context);
        }
        context.must_save_broker_time |= target.persistent;
        Ok(true)
    }

    /// Whether the route has a delayed exchange that can take no more.
    pub fn has_full_delayed_exchange(&self, route: &Route, context: &Context) -> bool {
        route.delayed_exchanges.iter().any(|&key| is_full(&self.exchanges[key], context))
    }

    /// Notes when the first unscheduled message of a delayed exchange is due. Returns false if all
    /// its messages are scheduled.
    pub(super) fn schedule_next(
        &mut self,
        key: ExchangeKey,
        context: &mut Context,
    ) -> Result<bool, Wait> {
        let Some(Exchange { delay: Some(delay), vhost, .. }) = self.exchanges.get_mut(key) else {
            return Ok(false);
        };
        let (message, ticket) = match context.store.front(delay.lane) {
            Fetch::Ready(entry) => (Message::view(entry.bytes), entry.ticket),
            Fetch::Loading => return Err(Wait::Disk(delay.lane)),
            Fetch::Empty => return Ok(false),
        };
        let time = message.envelope.arrived.saturating_add(delay_of(&message).unwrap_or(0));
        context.store.take(delay.lane, ticket);
        // The arrival time was rounded down, so only the millisecond after is surely not early.
        context.store.hold_until(delay.lane, ticket, time + 1);
        delay.timers.charge(*vhost, [delay.lane], context);
        context.budget.spend(4);
        Ok(true)
    }

    fn note_delayed(&mut self, key: ExchangeKey, context: &mut Context) {
        _ = self.schedule_next(key, context); // If it must wait, a later dispatch does it.
        context.work.delayed_exchanges.push(key);
        let delay = self.exchanges.get(key).and_then(|exchange| exchange.delay.as_ref());
        let next_due = delay.and_then(|delay| context.store.next_timer(delay.lane));
        if next_due.is_some_and(|due| due.time + OVERDUE < context.broker_time.now()) {
            // Releasing costs more than publishing, so otherwise it could fall behind for ever.
            context.budget.end_slice();
        }
    }
}

/// Whether the queue must be dispatched before the next publish, instead of later in the turn.
///
/// That is so if this message may fill it: the next message would be refused, though a consumer
/// could have made room. It is also so if the time to live is zero, since such a message expires
/// unless a consumer takes it at once.
#[inline]
fn must_dispatch_at_once(
    queue: &Queue,
    envelope: Envelope,
    body_size: usize,
    store: &Store,
) -> bool {
    if !queue.settings.depends_on_prompt_dispatch() {
        return envelope.time_to_live == Some(0);
    }
    // The next message may be of any size, so assume the largest if a consumer could make room.
    let next_size = if queue.consumers.first_in_line().is_some() { u64::from(u32::MAX) } else { 0 };
    queue.expiry_of(envelope) == Some(envelope.arrived)
        || queue.would_exceed_limit(2, body_size as u64 + next_size, store)
}

fn is_full(exchange: &Exchange, context: &Context) -> bool {
    exchange.delay.as_deref().is_some_and(|delay: &Delay| {
        let counts = context.store.counts(delay.lane);
        counts.ready + counts.held >= context.limits.delayed_messages
            || !MessageTimers::has_room(exchange.vhost, context)
    })
}
