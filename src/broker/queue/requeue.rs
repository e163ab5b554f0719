//! Requeuing a held message, so that it is redelivered. If it must wait first, `timers.rs` ends
//! the wait.
//!
//! No flag is set on the message: the store reports as `redelivered` whatever was held before.

use super::backoff;
use super::state::{Queue, StoredMessage};
use crate::broker::context::Context;
use crate::broker::message_timers::MessageTimers;
use crate::broker::outcome::RequeueReason;
use crate::broker::trace::Transition;

impl Queue {
    /// Puts a held message back in its old place: now, or after the wait that the queue asks for.
    /// If there is no memory left for a timer, it does not wait.
    pub(super) fn requeue(
        &mut self,
        message: StoredMessage,
        why: RequeueReason,
        context: &mut Context,
    ) {
        let StoredMessage { lane, ticket } = message;
        if why.is_failure() {
            context.store.count_failure(lane, ticket);
        }
        let milliseconds = self.retry_wait(message, why, context);
        if milliseconds == 0 || !MessageTimers::has_room(self.vhost, context) {
            context.store.put_back(lane, ticket, self.settings.counts_deliveries);
            self.head_is_checked = false;
            return;
        }
        context.budget.spend(8);
        context.trace.emit(&self.vhost_name, || Transition::RetryScheduled {
            queue: self.name.clone(),
            sequence: ticket.sequence,
            milliseconds,
        });
        // Broker time is rounded down, so only the millisecond after is surely not early.
        context.store.hold_until(lane, ticket, context.broker_time.now() + milliseconds + 1);
        context.must_save_broker_time |= self.is_durable();
        self.charge_timers(context);
    }

    fn retry_wait(&self, message: StoredMessage, why: RequeueReason, context: &mut Context) -> u64 {
        let settings = &self.settings;
        if settings.backoff.is_none() && !settings.slows_repeated_requeues {
            return 0;
        }
        let counts = context.store.requeues_and_failures(message.lane, message.ticket);
        let Some((requeues, failures)) = counts else { return 0 };
        if settings.delivery_limit.is_some_and(|limit| u64::from(failures) > limit) {
            return 0; // It will not be retried, so it need not wait.
        }
        match settings.backoff.as_ref().map_or(0, |it| it.wait(why, failures, &mut context.random))
        {
            0 if settings.slows_repeated_requeues => backoff::slowing(requeues.saturating_add(1)),
            wait => wait,
        }
    }
}
