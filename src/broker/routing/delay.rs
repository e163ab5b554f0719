//! Releases the messages of a delayed exchange when they are due.
//!
//! A message leaves the exchange's lane in the same commit that puts it in its queues, so a crash
//! neither loses nor duplicates it.

use super::enqueue::{Duplicates, WhenFull};
use super::exchange::Exchange;
use super::router::{Router, delay_of};
use super::topology::Topology;
use crate::broker::context::Context;
use crate::broker::keys::ExchangeKey;
use crate::broker::message_timers;
use crate::broker::name::Resource;
use crate::broker::outcome::DropReason;
use crate::broker::schedule::Timer;
use crate::broker::work::Wait;
use crate::message::{Draft, Message, TableBuf};
use crate::store::Fetch;

/// The milliseconds after which a message is tried again if routing it took too many steps.
const ROUTING_RETRY: u64 = 60_000;

impl Topology {
    /// Releases all that is due, and sets a timer for the next.
    pub fn release_delayed(
        &mut self,
        key: ExchangeKey,
        router: &mut Router,
        context: &mut Context,
    ) -> Result<(), Wait> {
        // Messages that have no timer yet get one first, since any of them may be the next due.
        while self.schedule_next(key, context)? || self.release_next(key, router, context)? {
            context.check_budget()?;
        }
        Ok(())
    }

    /// Returns false if no message is due.
    fn release_next(
        &mut self,
        key: ExchangeKey,
        router: &mut Router,
        context: &mut Context,
    ) -> Result<bool, Wait> {
        let Some(Exchange { delay: Some(delay), vhost, .. }) = self.exchanges.get_mut(key) else {
            return Ok(false);
        };
        let lane = delay.lane;
        delay.timers.charge(*vhost, [lane], context);
        let Some(due) = context.store.next_timer(lane) else { return Ok(false) };
        if !message_timers::is_due((lane, due), true, Timer::Delay(key), context) {
            return Ok(false);
        }
        if context.store_is_behind() {
            return Err(Wait::Store);
        }
        let mut draft = match context.store.read(lane, due.ticket.sequence) {
            Fetch::Ready(entry) => released(&Message::view(entry.bytes)),
            Fetch::Loading => return Err(Wait::Disk(lane)),
            Fetch::Empty => return Ok(false),
        };
        context.budget.spend(8 + draft.bytes.len() / 256);
        let routed = router.route(self, key, &draft.message(), context);
        if let Ok(route) = routed {
            self.enqueue(route, &mut draft, WhenFull::Wait, Duplicates::LeaveOut, context);
        }

        let Exchange { delay: Some(delay), name, vhost_name, .. } = &mut self.exchanges[key] else {
            return Ok(false);
        };
        let resource = Resource::exchange(name, vhost_name);
        match routed {
            Ok(route) => {
                let dropped = route.is_empty().into();
                delay.drops.count_drops(
                    &mut context.drops,
                    resource,
                    DropReason::DelayedUnroutable,
                    dropped,
                );
                context.store.remove(lane, due.ticket);
            }
            Err(error) => {
                log::warn!("a delayed message stays in {resource} for another minute: {error}");
                let time = context.broker_time.now() + ROUTING_RETRY;
                context.store.hold_until(lane, due.ticket, time);
            }
        }
        Ok(true)
    }
}

/// Its `x-delay` turns negative, which tells consumers of the delay and prevents a second one.
fn released(message: &Message) -> Draft {
    let delay = delay_of(message).unwrap_or(0) as i64;
    message.with_headers(TableBuf::default().with("x-delay", -delay).as_table())
}
