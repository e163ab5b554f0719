//! How a message is rewritten when it dies and goes on to a dead-letter exchange.
//!
//! `x-death` has one entry for each queue and reason, the latest first, so it stays small however
//! often the message goes round a retry loop.

use super::message::{Draft, Envelope, Message};
use super::queue::{DeathReason, Queue, QueueKind};
use crate::message::{ArrayBuf, Properties, Table, TableBuf, Value};

const FIRST: [&str; 3] = ["x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"];
const LAST: [&str; 3] = ["x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"];

/// The dead letter for `message`, if `queue` has a dead-letter exchange.
pub fn write(queue: &Queue, message: &Message, reason: DeathReason, wall: u64) -> Option<Draft> {
    let route = queue.settings.dead_letter.as_ref()?;
    let (properties, is_first) = (message.properties(), !message.envelope.has_died);
    let keeps_keys = route.routing_key.is_none();

    let mut replaced = [&["x-death"][..], &LAST].concat();
    replaced.extend(FIRST.iter().filter(|_| is_first));
    replaced.extend((!keeps_keys).then_some("CC"));
    let mut headers = properties.headers.unwrap_or_default().without(&replaced);
    headers.push("x-death", &history(queue, message, reason, wall));
    let summary = [message.exchange, place(queue).as_bytes(), reason.name().as_bytes()];
    for names in [FIRST, LAST].into_iter().skip((!is_first).into()) {
        names.into_iter().zip(summary).for_each(|(name, value)| headers.push(name, value));
    }

    let envelope = Envelope {
        arrived: wall,
        time_to_live: None,
        has_died: true,
        has_copies: message.envelope.has_copies && keeps_keys,
        // What a quorum queue kept safe stays safe, whatever its delivery mode.
        persistent: message.envelope.persistent || queue.settings.kind == QueueKind::Quorum,
        ..message.envelope
    };
    let routing_key = route.routing_key.as_ref().map_or(message.routing_key, |key| key.as_bytes());
    let hidden = if keeps_keys { message.hidden_headers() } else { Table::default() };
    let properties =
        Properties { headers: Some(headers.as_table()), expiration: None, ..properties };
    let mut letter = Draft::default();
    letter.address(route.exchange.as_bytes(), routing_key);
    letter.describe(envelope, hidden, &properties.encode());
    letter.add_body(message.body);
    Some(letter)
}

fn place(queue: &Queue) -> &str {
    queue.former_name.as_ref().unwrap_or(&queue.name)
}

/// The new `x-death`.
fn history(queue: &Queue, message: &Message, reason: DeathReason, wall: u64) -> ArrayBuf {
    let is_same = |death: &Table| {
        death.text("queue") == Some(place(queue)) && death.text("reason") == Some(reason.name())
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
                .with("queue", place(queue))
                .with("time", Value::Timestamp(wall / 1000))
                .with("exchange", message.exchange)
                .with("routing-keys", &keys.collect::<ArrayBuf>())
        }
    };
    let others = deaths(message).filter(|death| !is_same(death));
    [latest.as_table()].into_iter().chain(others).collect()
}

/// An `x-death` that a client published is not believed.
fn deaths<'a>(message: &Message<'a>) -> impl Iterator<Item = Table<'a>> + use<'a> {
    let headers = if message.envelope.has_died { message.headers() } else { Table::default() };
    headers.items("x-death").filter_map(Value::as_table)
}

/// Whether the letter has died in `queue` before, and no client has rejected it since.
pub fn is_cycle(letter: &Message, queue: &str) -> bool {
    let was_automatic = |death: &Table| death.text("reason") != Some(DeathReason::Rejected.name());
    deaths(letter).take_while(was_automatic).any(|death| death.text("queue") == Some(queue))
}
