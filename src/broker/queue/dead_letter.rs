//! How a message is rewritten when it goes to a dead-letter exchange.
//!
//! The `x-death` header has one entry for each queue and reason, the latest first, so it stays
//! small however often the message goes round a retry loop.

use super::settings::DeadLetterRoute;
use crate::broker::outcome::DropReason;
use crate::message::{ArrayBuf, Draft, Envelope, Message, Properties, Table, TableBuf, Value};

const FIRST: [&str; 3] = ["x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"];
const LAST: [&str; 3] = ["x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"];

/// One entry of `x-death`.
#[derive(Clone, Copy)]
pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: DropReason,
    /// By the wall clock, in milliseconds.
    pub time: u64,
}

/// The dead letter for `message`.
pub fn rewrite(message: &Message, route: &DeadLetterRoute, death: Death) -> Draft {
    let mut added = TableBuf::default().with("x-death", &history(message, death));
    let summary = [message.exchange, death.queue.as_bytes(), death.reason.name().as_bytes()];
    for names in [FIRST, LAST].into_iter().skip(message.envelope.is_dead_letter.into()) {
        names.into_iter().zip(summary).for_each(|(name, value)| added.push(name, value));
    }

    // A routing key of the queue's own replaces those in `CC` and `BCC` too.
    let keeps_keys = route.routing_key.is_none();
    let removed: &[&str] = if keeps_keys { &[] } else { &["CC", "BCC"] };
    let (headers, hidden) =
        (message.headers().without(removed), message.hidden_headers().without(removed));
    let headers = message.properties().headers.map(|_| headers.as_table());
    let letter = Message {
        envelope: Envelope {
            time_to_live: None,
            is_dead_letter: true,
            has_cc_keys: message.envelope.has_cc_keys && keeps_keys,
            ..message.envelope
        },
        hidden: hidden.as_table().as_bytes(),
        encoded_properties: &Properties { headers, expiration: None, ..message.properties() }
            .encode(),
        ..readdress(message, route)
    };
    letter.with_headers(added.as_table())
}

/// The same message, addressed to the dead-letter exchange.
pub fn readdress<'a>(message: &Message<'a>, route: &'a DeadLetterRoute) -> Message<'a> {
    let routing_key = route.routing_key.as_ref().map_or(message.routing_key, |key| key.as_bytes());
    Message { exchange: route.exchange.as_bytes(), routing_key, ..*message }
}

/// The queue where the letter last died, and the letter with the address that it had there.
pub fn origin<'a>(letter: &Message<'a>) -> Option<(&'a str, Message<'a>)> {
    let death = deaths(letter).next()?;
    let exchange = death.get("exchange")?.as_bytes()?;
    let routing_key = death.items("routing-keys").next()?.as_bytes()?;
    Some((death.text("queue")?, Message { exchange, routing_key, ..*letter }))
}

/// Whether the letter has left `queue` before, and no client has rejected it since.
pub fn is_cycle(letter: &Message, queue: &str) -> bool {
    let was_automatic = |death: &Table| death.text("reason") != Some(DropReason::Rejected.name());
    deaths(letter).take_while(was_automatic).any(|death| death.text("queue") == Some(queue))
}

/// The new `x-death`.
fn history(message: &Message, Death { queue, reason, time }: Death) -> ArrayBuf {
    let is_same = |death: &Table| {
        death.text("queue") == Some(queue) && death.text("reason") == Some(reason.name())
    };
    let latest = match deaths(message).find(is_same) {
        Some(same) => {
            same.without(&["count"]).with("count", same.integer("count").unwrap_or(0) + 1)
        }
        None => {
            let copies = message.headers().items("CC").filter_map(Value::as_bytes);
            let keys = [message.routing_key].into_iter().chain(copies);
            let expiration = message.properties().expiration;
            TableBuf::from_iter(expiration.map(|it| ("original-expiration", it)))
                .with("count", 1)
                .with("reason", reason.name())
                .with("queue", queue)
                .with("time", Value::Timestamp(time / 1000))
                .with("exchange", message.exchange)
                .with("routing-keys", &keys.collect::<ArrayBuf>())
        }
    };
    let others = deaths(message).filter(|death| !is_same(death));
    [latest.as_table()].into_iter().chain(others).collect()
}

/// The entries of `x-death`. One that a client has published is ignored.
fn deaths<'a>(message: &Message<'a>) -> impl Iterator<Item = Table<'a>> + use<'a> {
    let header = message.envelope.is_dead_letter.then(|| message.broker_header("x-death"));
    let entries = header.flatten().and_then(Value::as_array).into_iter().flat_map(|it| it.iter());
    entries.filter_map(Value::as_table)
}
