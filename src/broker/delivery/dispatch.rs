//! Moves messages out of a queue: to its consumers in turn, or to its dead-letter exchange.
//!
//! Start at `round_robin`. Only the head of a queue, its first ready message, is ever delivered. A
//! requeued message goes back to its old place, so messages leave in order, apart from those that
//! wait before a retry.

use std::mem;
use std::sync::Arc;

use super::clients::Clients;
use super::output::Output;
use super::recipient::Recipient;
use crate::broker::context::Context;
use crate::broker::keys::{Destination, QueueKey};
use crate::broker::memory::{LARGE_MESSAGE, MemoryAccount};
use crate::broker::outcome::DropReason;
use crate::broker::queue::{Queue, Settlement};
use crate::broker::routing::{Router, Topology};
use crate::broker::schedule::Timer;
use crate::broker::work::Wait;
use crate::message::{Envelope, Message};
use crate::store::Entry;

/// While the store is too busy to take a queue's dead letters, the queue still delivers, until this
/// many of them are waiting.
const MAX_PENDING_DEAD_LETTERS: usize = 4096;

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

/// Round robin: the first message goes to the first consumer in line, and that consumer goes to the
/// back of the line. One that has no credit leaves the line. This repeats until there is no message,
/// or nobody in line.
fn round_robin(
    key: QueueKey,
    queue: &mut Queue,
    clients: &mut Clients,
    context: &mut Context,
    output: &mut impl Output,
) -> Result<(), Wait> {
    while !queue.is_paused
        && let Some(consumer) = queue.consumers.first_in_line()
        && let Some((head, entry)) = queue.head(&mut context.store)?
        && let message = Message::view(entry.bytes)
        && is_deliverable(queue, &entry, message.envelope, context.broker_time.now())
    {
        let Some(mut recipient) = Recipient::if_able(consumer, queue, clients, &mut context.trace)
        else {
            queue.consumers.leave_line();
            continue;
        };
        check_memory(queue, &entry, &context.memory)?;
        context.budget.spend_on_message(if entry.large_bytes.is_some() {
            0
        } else {
            entry.bytes.len()
        });
        recipient.send(queue, &entry, message, output);
        let redelivered = entry.redelivered;
        // After a crash `redelivered` is only a guess, so the statistics do not go by it.
        if !entry.surely_redelivered {
            queue.wait_statistics.count_delivery(message.envelope.arrived, context);
        }
        match recipient.auto_ack {
            true => queue.remove_head(head, context),
            false => queue.take_head(head, &mut context.store), // It is held until it is settled.
        }
        recipient.track((key, queue), head, redelivered, context);
        queue.consumers.rotate();
        context.check_budget()?;
    }
    Ok(())
}

/// A message can still be delivered in the millisecond in which it expires. That is how one with a
/// time to live of zero reaches a consumer that is waiting.
#[inline(always)]
fn is_deliverable(queue: &Queue, entry: &Entry, envelope: Envelope, now: u64) -> bool {
    let delivery_count = queue.settings.delivery_count(entry);
    queue.drop_reason(envelope, delivery_count, now.saturating_sub(1)).is_none()
}

/// A large message stays in memory until its client has read it, so there must be room for that.
/// One that is already on its way to another client needs no more.
#[inline(always)]
pub fn check_memory(queue: &Queue, entry: &Entry, memory: &MemoryAccount) -> Result<(), Wait> {
    let needs_memory =
        entry.large_bytes.is_some_and(|it| it.len() > LARGE_MESSAGE && Arc::strong_count(it) == 1);
    if needs_memory && !memory.has_room_for_large_output(Some(queue.vhost), entry.bytes.len()) {
        return Err(Wait::Memory(entry.bytes.len()));
    }
    Ok(())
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
        queue.wait_statistics.set_head(None, context.broker_time.now());
        return Ok(false);
    };
    let message @ Message { envelope, .. } = Message::view(entry.bytes);
    queue.wait_statistics.set_head(Some(&message), context.broker_time.now());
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
