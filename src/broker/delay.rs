//! Releasing the messages of a delayed exchange when they are due.
//!
//! A message stays in the exchange's lane until the commit that puts it in its queues, so a crash
//! neither loses nor doubles it. Only its ticket is in memory while it waits.

use std::cmp::Reverse;

use super::agenda::{Budget, Timer};
use super::dispatch::{Dispatcher, Stopped};
use super::exchange::{Delay, Exchange};
use super::message::{Draft, Envelope, Message};
use super::router::delay_of;
use crate::arena::Key;
use crate::store::{Fetch, Ticket};

/// Schedules one new message, or else releases one that is due.
pub fn step(mut dispatcher: Dispatcher, key: Key<Exchange>) -> Result<(), Stopped> {
    let post = &mut dispatcher.post;
    let delay = post.topology.exchanges.get_mut(key).and_then(|exchange| exchange.delay.as_mut());
    let Delay { lane, schedule } = delay.ok_or(Stopped::Idle)?;
    let (lane, context) = (*lane, &mut *post.context);
    context.agenda.budget.spend(Budget::HEAVY / 4);

    // The whole lane is scheduled first: after a restart, the next one due could be anywhere.
    match context.store.front(lane) {
        Fetch::Ready(entry) => {
            let (message, ticket) = (Message::view(entry.bytes), entry.ticket);
            let due = message.envelope.arrived + delay_of(&message).unwrap_or(0);
            schedule.push(Reverse((due, ticket.sequence, ticket.weight)));
            context.store.take(lane, ticket);
            return Ok(());
        }
        Fetch::Loading => return Err(Stopped::Loading(lane)),
        Fetch::Empty => {}
    }

    let Some(&Reverse((due, sequence, weight))) = schedule.peek() else {
        schedule.shrink_to_fit();
        return Err(Stopped::Idle);
    };
    // `arrived` was rounded down, so only the next millisecond is surely not early.
    if due >= context.now.wall {
        context.agenda.timers.set(Timer::Delay(key), context.now.moment_of(due + 1));
        return Err(Stopped::Idle);
    }
    if context.store_is_behind() {
        return Err(Stopped::StoreIsBehind);
    }
    let draft = match context.store.read(lane, sequence) {
        Fetch::Ready(entry) => Some(released(&Message::view(entry.bytes), context.now.wall)),
        Fetch::Loading => return Err(Stopped::Loading(lane)),
        Fetch::Empty => None,
    };
    schedule.pop();
    context.store.settle(lane, Ticket { sequence, weight });
    if let Some(mut draft) = draft {
        post.route(key, &draft.message());
        dispatcher.pass_on(&mut draft);
    }
    Ok(())
}

/// Its `x-delay` turns negative, which tells consumers of the delay and keeps it from a second one.
fn released(message: &Message, wall: u64) -> Draft {
    let delay = delay_of(message).unwrap_or(0) as i64;
    let mut draft = Draft::default();
    draft.address(message.exchange, message.routing_key);
    draft.describe(
        Envelope { arrived: wall, ..message.envelope },
        message.hidden_headers(),
        &message.properties_with_header("x-delay", -delay),
    );
    draft.add_body(message.body);
    draft
}
