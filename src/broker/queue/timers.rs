//! Timers of single messages: one ends a requeued message's wait, or expires a message that is not
//! at the head of its queue.
//!
//! Most messages expire no sooner than all those before them, and for them it is enough to watch
//! the head. Only a message that would expire out of order gets a timer of its own.

use super::state::{Queue, StoredMessage};
use crate::broker::context::Context;
use crate::broker::keys::QueueKey;
use crate::broker::message_timers::{self, MessageTimers};
use crate::broker::outcome::DropReason;
use crate::broker::schedule::Timer;
use crate::broker::trace::Transition;
use crate::broker::work::Wait;
use crate::message::Message;
use crate::store::{Fetch, LaneKey, TimerKind};

impl Queue {
    /// Called for a message with a time to live of its own that has just been appended to `lane`.
    pub fn watch_expiry(
        &mut self,
        lane: LaneKey,
        time_to_live: u64,
        weight: u32,
        context: &mut Context,
    ) {
        let now = context.broker_time.now();
        let (expiry, counts) = (now + time_to_live, self.counts(&context.store));
        let is_alone = counts.ready + counts.held == 1;
        let is_in_order = is_alone || expiry >= self.latest_expiry;
        if is_in_order {
            self.latest_expiry = expiry;
        }
        // With priorities, the order of arrival is not the order in the queue.
        let needs_timer = !is_in_order || self.settings.max_priority > 0;
        if needs_timer && self.stream.is_none() && MessageTimers::has_room(self.vhost, context) {
            context.budget.spend(2);
            // One whose time to live is zero can still be delivered in this millisecond.
            context.store.expire_last(lane, weight, expiry.max(now + 1));
            self.charge_timers(context);
        }
    }

    /// Acts on the earliest timer, if it is due. Returns whether it was.
    pub fn fire_timer(&mut self, key: QueueKey, context: &mut Context) -> bool {
        self.charge_timers(context);
        let Some((lane, due)) = message_timers::earliest(self.lanes.iter(), &context.store) else {
            return false;
        };
        let will_be_read = match due.kind {
            TimerKind::Wait => !self.consumers.members().is_empty(),
            TimerKind::Expiry => self.settings.dead_letter.is_some(),
        };
        if !message_timers::is_due((lane, due), will_be_read, Timer::MessageDue(key), context) {
            return false;
        }
        context.budget.spend(8);
        if will_be_read {
            // All that are due now are then loaded together, instead of one in each turn.
            context.store.prefetch(lane, due.ticket);
        }
        self.head_is_checked = false;
        if due.kind == TimerKind::Wait {
            context.store.put_back(lane, due.ticket, self.settings.counts_deliveries);
            context.trace.emit(&self.vhost_name, || Transition::RetryDue {
                queue: self.name.clone(),
                sequence: due.ticket.sequence,
            });
        } else if context.store.take_expired(lane, due.ticket) {
            self.expire(StoredMessage { lane, ticket: due.ticket }, due.time, context);
        }
        true
    }

    /// Notes that the head has been checked. With priorities, the first message of each level is
    /// to be checked next, since it may expire though others are ahead of it.
    pub fn note_head_checked(&mut self) {
        self.head_is_checked = true;
        // In a classic queue with priorities, each message's own expiry has a timer.
        let may_expire = self.settings.message_ttl.is_some() || self.settings.max_priority == 0;
        if may_expire && self.lanes.has_several_levels() {
            self.levels_to_check = self.lanes.iter().count() as u16;
        }
    }

    /// Goes on with that check. It expires one message and returns true, or sets a timer for each.
    /// The levels are done one by one, because their messages may not all fit in memory at once.
    pub fn expire_behind_priorities(
        &mut self,
        key: QueueKey,
        context: &mut Context,
    ) -> Result<bool, Wait> {
        while let Some(level) = self.levels_to_check.checked_sub(1)
            && let Some(lane) = { self.lanes.iter().nth(level.into()) }
        {
            let first = match context.store.front(lane) {
                Fetch::Ready(entry) => {
                    self.expiry_of(Message::view(entry.bytes).envelope).zip(Some(entry.ticket))
                }
                Fetch::Loading => return Err(Wait::Disk(lane)),
                Fetch::Empty => None,
            };
            match first {
                Some((expiry, ticket)) if expiry <= context.broker_time.now() => {
                    context.budget.spend(8);
                    context.store.take(lane, ticket);
                    self.head_is_checked = false;
                    self.expire(StoredMessage { lane, ticket }, expiry, context);
                    return Ok(true);
                }
                Some((expiry, _)) => context
                    .schedule
                    .set(Timer::MessageExpiry(key), context.broker_time.moment_of(expiry)),
                None => {}
            }
            self.levels_to_check = level;
        }
        Ok(false)
    }

    fn expire(&mut self, message: StoredMessage, expiry: u64, context: &mut Context) {
        self.expired_while_down += u64::from((1..context.broker_time.started()).contains(&expiry));
        self.discard(message, DropReason::Expired, context);
    }

    pub fn charge_timers(&mut self, context: &mut Context) {
        self.timers.charge(self.vhost, self.lanes.iter(), context);
    }
}
