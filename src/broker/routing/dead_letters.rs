//! Sends a queue's dead letters to its dead-letter exchange.
//!
//! The letter is enqueued in the same commit that removes the original, so a crash neither loses nor
//! duplicates it. With `at-least-once`, a letter that no queue takes stays with its queue, on disk,
//! and is tried again only when something has changed that could let it through.

use super::enqueue::{Duplicates, WhenFull};
use super::router::Router;
use super::topology::Topology;
use crate::broker::context::Context;
use crate::broker::keys::{Destination, QueueKey};
use crate::broker::outcome::DropReason;
use crate::broker::queue::dead_letter::{self, Death};
use crate::broker::queue::{SideLane, StoredMessage};
use crate::broker::trace::Transition;
use crate::broker::work::Wait;
use crate::message::{Draft, Envelope, Message, Value};
use crate::store::Fetch;

/// What became of a dead letter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Forwarded {
    /// It was enqueued, or dropped and counted.
    Done,
    NoRoute,
    QueueFull(QueueKey),
}

impl Topology {
    /// Sends on one of the queue's dead letters. Returns false if there is none to send.
    pub fn send_dead_letter(
        &mut self,
        key: QueueKey,
        router: &mut Router,
        context: &mut Context,
    ) -> Result<bool, Wait> {
        let queue = &self.queues[key];
        let pending = queue.pending_dead_letters.front().copied();
        let refused = queue.lanes.side(SideLane::Refused, &context.store);
        if pending.is_none() && refused.is_none() && queue.dead_letter_retry.is_none() {
            return Ok(false);
        }
        if context.store_is_behind() {
            return Err(Wait::Store);
        }
        // Many queues may share one refused message, and each letter is a copy that needs memory.
        if pending.is_none() && refused.is_some() && context.store.lacks_memory() {
            context.work.waiting_for_store_memory.insert(Destination::Queue(key));
            return Ok(false);
        }
        context.budget.spend_on_operation();
        if let Some((message, reason)) = pending {
            self.dead_letter(key, message, reason, router, context)?;
            self.queues[key].pending_dead_letters.pop_front();
        } else if let Some(lane) = refused {
            let Fetch::Ready(entry) = context.store.front(lane) else {
                return Err(Wait::Disk(lane));
            };
            let message = StoredMessage { lane, ticket: entry.ticket };
            context.store.take(lane, message.ticket);
            context.store.mark(lane, message.ticket, DropReason::MaxLength as u8);
            self.queues[key].pending_dead_letters.push_back((message, DropReason::MaxLength));
        } else {
            self.retry_dead_letter(key, router, context)?;
        }
        Ok(true)
    }

    /// Starts a pass over the queue's undelivered dead letters: because the full queue `with_room`
    /// has room again, or if that is `None`, because routes have changed.
    pub fn retry_dead_letters(
        &mut self,
        key: QueueKey,
        with_room: Option<QueueKey>,
        context: &mut Context,
    ) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        let retry = queue.dead_letter_retry.get_or_insert_default();
        retry.remaining = queue.lanes.side_count(SideLane::UndeliveredDeadLetters, &context.store);
        retry.must_repeat |= retry.next > 0;
        retry.tries_all |= with_room.is_none();
        retry.queues_with_room.extend(with_room);
        context.work.queues.push(key);
    }

    /// At a start: has the queue's undelivered dead letters tried again, if it has any.
    pub fn resume_dead_letters(&mut self, key: QueueKey, context: &mut Context) {
        if self.queues[key].lanes.side(SideLane::UndeliveredDeadLetters, &context.store).is_some() {
            self.retry_dead_letters(key, None, context);
        }
    }

    fn dead_letter(
        &mut self,
        key: QueueKey,
        StoredMessage { lane, ticket }: StoredMessage,
        reason: DropReason,
        router: &mut Router,
        context: &mut Context,
    ) -> Result<(), Wait> {
        let queue = &mut self.queues[key];
        let Some(route) = &queue.settings.dead_letter else {
            // A policy has taken the dead-letter exchange away in the meantime.
            queue.remove(StoredMessage { lane, ticket }, context);
            queue.count_drops(reason, 1, context);
            return Ok(());
        };
        let mut message = match context.store.read(lane, ticket.sequence) {
            Fetch::Ready(entry) => Message::view(entry.bytes),
            Fetch::Loading => return Err(Wait::Disk(lane)),
            Fetch::Empty => return Ok(()), // It was lost to damage.
        };
        message.envelope = Envelope {
            persistent: queue.treats_as_persistent(message.envelope),
            ..message.envelope
        };
        let death = Death { queue: &queue.name, reason, time: context.now.wall };
        let mut letter = dead_letter::rewrite(&message, route, death);
        context.budget.spend_on_message(letter.bytes.len());
        context.dead_letters.add(reason, 1);
        context.trace.emit(&queue.vhost_name, || Transition::DeadLettered {
            queue: queue.name.clone(),
            sequence: ticket.sequence,
            exchange: route.exchange.clone(),
        });
        if self.forward(key, &mut letter, router, context) != Forwarded::Done {
            let (index, envelope) =
                (SideLane::UndeliveredDeadLetters as u16, letter.message().envelope);
            let target = self.queues[key].target(index, envelope, &mut context.store);
            context.store.append(&[target], &mut letter.bytes, ticket.weight);
        }
        self.queues[key].remove(StoredMessage { lane, ticket }, context);
        Ok(())
    }

    /// Tries the next letter of the current pass, and ends the pass if that was the last.
    fn retry_dead_letter(
        &mut self,
        key: QueueKey,
        router: &mut Router,
        context: &mut Context,
    ) -> Result<(), Wait> {
        let queue = &mut self.queues[key];
        let lane = queue.lanes.side(SideLane::UndeliveredDeadLetters, &context.store);
        let (Some(lane), Some(retry)) =
            (lane, queue.dead_letter_retry.as_mut().filter(|it| it.remaining > 0))
        else {
            self.end_retry(key, context);
            return Ok(());
        };
        let (ticket, message) = match context.store.ready_from(lane, retry.next) {
            Fetch::Ready(entry) => (entry.ticket, Message::view(entry.bytes)),
            Fetch::Loading => return Err(Wait::Disk(lane)),
            Fetch::Empty => {
                self.end_retry(key, context);
                return Ok(());
            }
        };
        (retry.next, retry.remaining) = (ticket.sequence + 1, retry.remaining - 1);
        // An operator may have corrected the dead-letter exchange since the letter was written.
        let route = queue.settings.dead_letter.as_ref();
        let mut letter =
            Draft::from(route.map_or(message, |route| dead_letter::readdress(&message, route)));
        context.budget.spend_on_message(letter.bytes.len());
        match self.forward(key, &mut letter, router, context) {
            Forwarded::Done => {
                context.store.take(lane, ticket);
                context.store.remove(lane, ticket);
            }
            Forwarded::NoRoute => {}
            Forwarded::QueueFull(full) => {
                self.queues[key].dead_letter_retry.take_if(|retry| {
                    retry.queues_with_room.retain(|&queue| queue != full);
                    retry.queues_with_room.is_empty() && !retry.tries_all
                });
            }
        }
        Ok(())
    }

    fn end_retry(&mut self, key: QueueKey, context: &Context) {
        let queue = &mut self.queues[key];
        let remaining = queue.lanes.side_count(SideLane::UndeliveredDeadLetters, &context.store);
        let repeated = queue.dead_letter_retry.take().filter(|retry| retry.must_repeat);
        queue.dead_letter_retry = repeated.map(|mut retry| {
            (retry.next, retry.remaining, retry.must_repeat) = (0, remaining, false);
            retry
        });
    }

    /// Routes and enqueues a dead letter of the queue `source`. If the letter must be kept instead,
    /// this arranges for a retry and says why.
    fn forward(
        &mut self,
        source: QueueKey,
        letter: &mut Draft,
        router: &mut Router,
        context: &mut Context,
    ) -> Forwarded {
        let (queue, message) = (&self.queues[source], letter.message());
        let at_least_once = queue.settings.dead_letter.as_ref().is_some_and(|it| it.at_least_once);
        // What one full queue has refused, the next must not pass on: the copies would multiply.
        let passes_on_refused = queue.settings.dead_letters_refused()
            && message.broker_header("x-last-death-reason").and_then(Value::as_str)
                == Some(DropReason::MaxLength.name());
        let when_full = if passes_on_refused { WhenFull::Drop } else { WhenFull::Refuse };
        let exchange =
            self.vhosts.get(queue.vhost).and_then(|it| it.exchanges.get(message.exchange));
        let routed = exchange.map(|&exchange| router.route(self, exchange, &message, context));
        // A letter whose routing takes too many steps does have a route, so it is always kept.
        let is_too_costly = matches!(routed, Some(Err(_)));
        let mut route = routed.and_then(Result::ok).cloned().unwrap_or_default();
        let is_unroutable = route.is_empty();
        route.queues.retain(|&queue| !dead_letter::is_cycle(&message, &self.queues[queue].name));

        if at_least_once || is_too_costly {
            let is_full =
                |&key: &QueueKey| self.queues[key].would_refuse(message.body.len(), &context.store);
            let forwarded = match route.queues.iter().copied().find(is_full) {
                Some(full) => Forwarded::QueueFull(full),
                None if is_unroutable => Forwarded::NoRoute,
                None if self.has_full_delayed_exchange(&route, context) => {
                    // Nothing announces that a delayed exchange has room, so this is polled.
                    self.schedule_dead_letter_retry(source, context);
                    Forwarded::NoRoute
                }
                None => Forwarded::Done,
            };
            if let Forwarded::QueueFull(full) = forwarded {
                self.queues[full].waiting_for_room.insert(source);
            }
            if forwarded != Forwarded::Done {
                context.work.waiting_for_route.insert(source);
                return forwarded;
            }
        }
        let dropped = if route.is_empty() {
            Some(if is_unroutable {
                DropReason::DeadLetterUnroutable
            } else {
                DropReason::DeadLetterCycle
            })
        } else {
            let enqueued = self.enqueue(&route, letter, when_full, Duplicates::Keep, context);
            enqueued.was_refused.then_some(DropReason::DeadLetterRefused)
        };
        dropped.into_iter().for_each(|reason| self.queues[source].count_drops(reason, 1, context));
        Forwarded::Done
    }
}
