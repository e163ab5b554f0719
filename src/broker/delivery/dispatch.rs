//! Moves messages out of a queue: to its consumers in turn, or to its dead-letter exchange.
//!
//! Start at `round_robin`. Only the head of a queue, its first ready message, is ever delivered,
//! and only once every requeued message is back in its old place. So messages leave in order.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::clients::Clients;
use super::consumer::ConsumerState;
use super::output::{Delivery, Output, Room};
use super::unacked::Origin;
use crate::broker::context::Context;
use crate::broker::keys::{ConsumerKey, Destination, QueueKey, SessionKey};
use crate::broker::memory::{LARGE_MESSAGE, MemoryAccount};
use crate::broker::outcome::{Blocked, DropReason};
use crate::broker::queue::{Queue, Settlement, StoredMessage};
use crate::broker::routing::{Router, Topology};
use crate::broker::schedule::Timer;
use crate::broker::trace::{Trace, Transition};
use crate::broker::work::Wait;
use crate::message::Message;
use crate::store::Entry;
use crate::time::Moment;

/// While the store is too busy to take a queue's dead letters, the queue still delivers, until this
/// many of them are waiting.
const MAX_PENDING_DEAD_LETTERS: usize = 4096;

/// Ack deadlines are rounded up to this many microseconds, so that deliveries can share one.
const DEADLINE_PRECISION: u64 = 50_000;

/// Who is to get a message.
#[derive(Clone, Copy)]
pub struct Recipient {
    pub session: SessionKey,
    /// `None` if the client fetched this one message without subscribing.
    pub consumer: Option<ConsumerKey>,
    pub auto_ack: bool,
}

/// Works on a queue until it has nothing left to do, or must wait.
pub fn dispatch_queue(
    key: QueueKey,
    topology: &mut Topology,
    router: &mut Router,
    clients: &mut Clients,
    context: &mut Context,
    output: &mut impl Output,
) -> Result<(), Wait> {
    while topology.queues.contains(key) {
        finish_pending(key, topology, router, context)?;
        let queue = &mut topology.queues[key];
        if queue.is_deleted {
            let is_done =
                queue.inbound.is_empty() && !queue.has_pending_dead_letters(&context.store);
            context.work.to_delete.extend(is_done.then_some(Destination::Queue(key)));
            break;
        }
        if !queue.timers.is_empty() && queue.fire_timer(key, context) {
            context.check_budget()?;
            continue;
        }
        match round_robin(key, queue, clients, context, output) {
            // Do not return yet: while the head waits for memory, it can still expire or be dropped
            // by a length limit.
            Err(wait @ Wait::Memory(_)) => context.work.wake_after(wait, Destination::Queue(key)),
            result => result?,
        }
        if !drop_head_if_due(key, queue, context)?
            && !queue.expire_behind_priorities(key, context)?
            && !topology.admit_waiting(key, context)?
        {
            offer_room(key, topology, context);
            break;
        }
        context.check_budget()?;
    }
    Ok(())
}

/// Round robin: the first message goes to the next consumer that has credit, and that consumer goes
/// to the back of the line. This repeats until there is no message, or no such consumer.
fn round_robin(
    key: QueueKey,
    queue: &mut Queue,
    clients: &mut Clients,
    context: &mut Context,
    output: &mut impl Output,
) -> Result<(), Wait> {
    while queue.consumers.next().is_some()
        && let Some((head, entry)) = queue.head(&mut context.store)?
        && is_deliverable(queue, &entry, context.broker_time.now())
        && let Some(recipient) = next_with_credit(queue, clients, &mut context.trace)
    {
        check_memory(queue, &entry, &context.memory)?;
        context.budget.spend_on_message(if entry.shared.is_some() { 0 } else { entry.bytes.len() });
        let redelivered = send(recipient, queue, &entry, clients, output);
        if !redelivered {
            queue.waits.count_delivery(Message::view(entry.bytes).envelope.arrived, context);
        }
        queue.take_head(head, &mut context.store);
        track_delivery(recipient, key, queue, (head, redelivered), clients, context);
        queue.consumers.rotate();
        context.check_budget()?;
    }
    Ok(())
}

/// A message can still be delivered in the millisecond in which it expires. That is how one with a
/// time to live of zero reaches a consumer that is waiting.
#[inline(always)]
fn is_deliverable(queue: &Queue, entry: &Entry, now: u64) -> bool {
    let envelope = Message::view(entry.bytes).envelope;
    queue
        .drop_reason(envelope, queue.settings.delivery_count(entry), now.saturating_sub(1))
        .is_none()
}

/// The first consumer in line that can take a message. Those before it leave the line, and rejoin
/// it when whatever blocks them is over.
#[inline(always)]
pub fn next_with_credit(
    queue: &mut Queue,
    clients: &mut Clients,
    trace: &mut Trace,
) -> Option<Recipient> {
    if queue.is_paused {
        return None;
    }
    loop {
        let key = queue.consumers.next()?;
        if let Some(consumer) = clients.consumers.get_mut(key) {
            let session = &mut clients.sessions[consumer.session];
            let client = &mut clients.clients[session.client];
            let reason = if !consumer.credit.allows_delivery(consumer.unacked) {
                Blocked::NoCredit
            } else if !session.has_credit(consumer.auto_ack) && !queue.is_for_replies() {
                session.blocked_consumers.push(key);
                Blocked::SessionPrefetch
            } else if session.is_paused {
                session.blocked_consumers.push(key);
                Blocked::Output
            } else if client.output_is_full {
                client.blocked_consumers.push(key);
                Blocked::Output
            } else {
                return Some(Recipient {
                    session: consumer.session,
                    consumer: Some(key),
                    auto_ack: consumer.auto_ack,
                });
            };
            consumer.state = ConsumerState::Blocked(reason);
            trace.emit(&queue.vhost_name, || Transition::PassedOver {
                queue: queue.name.clone(),
                consumer: consumer.tag.clone(),
                reason,
            });
        }
        queue.consumers.leave_line();
    }
}

/// A large message stays in memory until its client has read it, so there must be room for that.
/// One that is already on its way to another client needs no more.
#[inline(always)]
pub fn check_memory(queue: &Queue, entry: &Entry, memory: &MemoryAccount) -> Result<(), Wait> {
    let needs_memory =
        entry.shared.is_some_and(|it| it.len() > LARGE_MESSAGE && Arc::strong_count(it) == 1);
    if needs_memory && !memory.has_room_for_large_output(Some(queue.vhost), entry.bytes.len()) {
        return Err(Wait::Memory(entry.bytes.len()));
    }
    Ok(())
}

/// Gives the message to the recipient's protocol. Returns whether it is a redelivery.
#[inline(always)]
pub fn send(
    recipient: Recipient,
    queue: &Queue,
    entry: &Entry,
    clients: &mut Clients,
    output: &mut impl Output,
) -> bool {
    let session = &mut clients.sessions[recipient.session];
    let consumer = recipient.consumer.map(|key| &clients.consumers[key]);
    session.last_delivery_id += 1;
    let room = output.deliver(&Delivery {
        client: session.client,
        session: recipient.session,
        session_token: session.token,
        consumer: consumer.map(|consumer| (&consumer.tag, consumer.token)),
        id: session.last_delivery_id,
        needs_ack: !recipient.auto_ack,
        queue,
        sequence: entry.ticket.sequence,
        message: Message::view(entry.bytes),
        shared: entry.shared,
        redelivered: entry.redelivered,
        delivery_count: queue.settings.delivery_count(entry),
        acquired_count: if queue.settings.backoff.is_some() { entry.requeues } else { 0 },
        failures: entry.failures,
    });
    match room {
        Room::Open => {}
        Room::SessionFull => session.is_paused = true,
        Room::ClientFull => clients.clients[session.client].output_is_full = true,
    }
    if let Some(shared) = entry.shared.filter(|it| it.len() > LARGE_MESSAGE) {
        clients.clients[session.client].memory.large_output += shared.len();
    }
    entry.redelivered
}

/// Records a message that has been sent. It is held until the client settles it, or with auto-ack
/// it is removed at once.
#[inline(always)]
pub fn track_delivery(
    recipient: Recipient,
    key: QueueKey,
    queue: &mut Queue,
    (message, redelivered): (StoredMessage, bool),
    clients: &mut Clients,
    context: &mut Context,
) {
    let session = &mut clients.sessions[recipient.session];
    let mut consumer = recipient.consumer.map(|key| &mut clients.consumers[key]);
    consumer.iter_mut().for_each(|consumer| consumer.credit.count_delivery());
    for traffic in [&mut queue.traffic, &mut context.traffic] {
        traffic.count_delivery(consumer.is_none(), redelivered);
    }
    context.trace.emit(&queue.vhost_name, || Transition::Delivered {
        queue: queue.name.clone(),
        sequence: message.ticket.sequence,
        session: recipient.session,
        consumer: consumer.as_ref().map(|consumer| consumer.tag.clone()),
        redelivered,
        needs_ack: !recipient.auto_ack,
    });
    let client = session.client;
    if recipient.auto_ack {
        match recipient.consumer {
            Some(_) => context.activity.consumed_without_ack += 1,
            None => context.activity.fetched_without_ack += 1,
        }
        queue.remove(message, context);
    } else {
        if queue.settings.counts_deliveries {
            context.store.record_delivery(message.lane, message.ticket);
        }
        let mut timeout = queue.settings.consumer_timeout.or(context.limits.consumer_timeout);
        if let Some(consumer) = consumer {
            consumer.unacked += 1;
            session.shared_unacked += 1;
            timeout = consumer.timeout.or(timeout);
        }
        let deadline = timeout.map(|timeout| set_ack_deadline(recipient.session, timeout, context));
        let origin = Origin { queue: key, consumer: recipient.consumer, deadline };
        session.unacked.push(session.last_delivery_id, origin, message, context.broker_time.now());
        if session.last_delivery_id.is_multiple_of(64) {
            clients.update_session_memory(recipient.session);
        }
    }
    if message.ticket.weight as usize > LARGE_MESSAGE / 2 {
        clients.charge(client, context); // Now, since the next large message depends on it.
    }
}

fn set_ack_deadline(session: SessionKey, timeout: Duration, context: &mut Context) -> Moment {
    let deadline = Moment((context.now.moment + timeout).0.next_multiple_of(DEADLINE_PRECISION));
    context.schedule.set(Timer::AckTimeout(session), deadline);
    deadline
}

/// Finishes the settlements and the dead letters that earlier work has left with the queue.
pub fn finish_pending(
    key: QueueKey,
    topology: &mut Topology,
    router: &mut Router,
    context: &mut Context,
) -> Result<(), Wait> {
    loop {
        let has_sent = match topology.send_dead_letter(key, router, context) {
            Err(Wait::Store)
                if topology.queues[key].pending_dead_letters.len() < MAX_PENDING_DEAD_LETTERS =>
            {
                // Deliveries must go on, since acks may be what lets the store catch up.
                context.work.wake_after(Wait::Store, Destination::Queue(key));
                false
            }
            result => result?,
        };
        if !has_sent {
            let queue = &mut topology.queues[key];
            let Some(Settlement { tickets, mask, outcome }) = queue.pending_settlements.pop_front()
            else {
                return Ok(());
            };
            queue.settle_all(&tickets, mask, outcome, context);
        }
        context.check_budget()?;
    }
}

/// Discards the head if it has expired, has been requeued too often, or makes the queue too long.
/// Otherwise it sets a timer for when the head expires, and returns false.
pub fn drop_head_if_due(
    key: QueueKey,
    queue: &mut Queue,
    context: &mut Context,
) -> Result<bool, Wait> {
    let too_long = queue.must_drop_head(&context.store).then_some(DropReason::MaxLength);
    if queue.head_is_checked && too_long.is_none() {
        return Ok(false);
    }
    let Some((head, entry)) = queue.head(&mut context.store)? else {
        queue.log_expired_while_down();
        queue.waits.set_head(None, context.broker_time.now());
        return Ok(false);
    };
    let message @ Message { envelope, .. } = Message::view(entry.bytes);
    queue.waits.set_head(Some(&message), context.broker_time.now());
    let expiry = queue.expiry_of(envelope);
    let reason = queue.drop_reason(
        envelope,
        queue.settings.delivery_count(&entry),
        context.broker_time.now(),
    );
    if expiry.is_some_and(|expiry| expiry < context.broker_time.started()) {
        queue.expired_while_down += 1;
    } else {
        queue.log_expired_while_down();
    }
    if let Some(reason) = reason.or(too_long) {
        context.budget.spend(2);
        queue.take_head(head, &mut context.store);
        queue.discard(head, reason, context);
        return Ok(true);
    }
    if let Some(expiry) = expiry {
        context.schedule.set(Timer::MessageExpiry(key), context.broker_time.moment_of(expiry));
    }
    queue.note_head_checked();
    Ok(false)
}

/// If the queue has room, lets the queues that have dead letters for it try again.
fn offer_room(key: QueueKey, topology: &mut Topology, context: &mut Context) {
    let queue = &mut topology.queues[key];
    if !queue.waiting_for_room.is_empty() && !queue.would_refuse(0, &context.store) {
        for source in mem::take(&mut queue.waiting_for_room) {
            topology.retry_dead_letters(source, Some(key), context);
        }
    }
}
