//! Finding messages in a queue: to look at them, or to move, replay or drop them.

use std::collections::BTreeMap;

use memchr::memmem::Finder;
use serde_json::{Value, json};

use super::messages::{Showing, open_list, room_for_payload, step_after, too_large_to_show};
use super::queues;
use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Job, Outcome, Step};
use crate::broker::definitions::access::Right;
use crate::broker::keys::{Destination, QueueKey};
use crate::broker::queue::Selector;
use crate::broker::{NotMoved, Scan};
use crate::fields::{Fields, must_be};
use crate::store::Shortage;

/// Each header in a selector takes a pass over every message's headers.
const MOST_HEADERS: usize = 16;

fn read_selector(fields: &Fields) -> Result<Selector, Failure> {
    let text = |name| match fields.has(name).then(|| fields.text(name)).transpose()? {
        // It is more likely an unset variable in a script than a wish to match everything.
        Some("") => Err(must_be(name, "a string that is not empty")),
        text => Ok(text),
    };
    let mut headers = Vec::new();
    for (name, value) in fields.object("headers")?.iter() {
        headers.push(match value {
            Value::String(text) => (name.clone(), text.clone()),
            Value::Number(_) | Value::Bool(_) => (name.clone(), value.to_string()),
            _ => return Err(must_be("headers", "strings, numbers or booleans").into()),
        });
    }
    if headers.len() > MOST_HEADERS {
        return Err(must_be("headers", &format!("no more than {MOST_HEADERS}")).into());
    }
    Ok(Selector {
        in_body: text("match")?.map(|text| Finder::new(text).into_owned()),
        headers,
        message_id: text("message_id")?.map(String::from),
    })
}

fn read_offset(fields: &Fields) -> Result<u64, Failure> {
    Ok(fields.integer("offset")?.unwrap_or(0))
}

pub fn peek(call: &mut Call) -> Outcome {
    let (key, broker) = (queues::usable(call, Right::Read)?, call.broker());
    let (queue, mut showing) = (&broker.topology().queues[key], Showing::read(call.fields)?);
    showing.shows_offsets = queue.stream.is_some();
    let counts = queue.counts(broker.store());
    let end = match &queue.stream {
        Some(stream) => stream.offsets(broker.store()).end,
        None => counts.ready + counts.waiting,
    };
    let scan = broker.begin_scan(key, read_selector(call.fields)?, read_offset(call.fields)?);
    let wanted = call.fields.integer("count")?.unwrap_or(1);
    job::later(Peek { scan, showing, wanted, end })
}

struct Peek {
    scan: Scan,
    showing: Showing,
    /// How many more messages the caller has asked for, which may be more than one answer holds.
    wanted: u64,
    /// The position after the last message.
    end: u64,
}

impl Job for Peek {
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure> {
        open_list(output);
        let next = if self.wanted > 0 { backend.broker.find(&mut self.scan) } else { Ok(None) };
        let left_out = match next {
            Ok(Some(found)) if self.showing.wants_more(backend, output) => {
                self.wanted -= 1;
                let behind = self.end.saturating_sub(found.position + 1);
                let room = room_for_payload(backend, output);
                let entry = backend.broker.read_found(found);
                match self.showing.show(&entry, Some(found.position), behind, room, output) {
                    Some(steps) => {
                        backend.broker.budget().spend(steps);
                        return Ok(Step::Again);
                    }
                    None if output == b"[" => return Err(too_large_to_show()),
                    None => Some(found),
                }
            }
            Ok(left_out) => left_out,
            Err(wait) => return Ok(step_after(wait)),
        };
        output.push(b']');
        let response = Response::json(std::mem::take(output));
        Ok(Step::Done(match left_out {
            Some(found) => response.with("X-Next-Offset", found.position.to_string()),
            None => response,
        }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Move(QueueKey),
    Replay,
    Drop,
}

pub fn transfer(call: &mut Call) -> Outcome {
    let (source, destination) = (queues::usable(call, Right::Read)?, call.queue("destination")?);
    call.broker().topology().queues[destination].check_owner(None)?;
    if source == destination {
        return Err(Failure::bad("the destination is the queue itself"));
    }
    begin_removal(call, Action::Move(destination))
}

pub fn replay(call: &mut Call) -> Outcome {
    begin_removal(call, Action::Replay)
}

pub fn discard(call: &mut Call) -> Outcome {
    begin_removal(call, Action::Drop)
}

/// Needs what doing it by hand would: to read the queue and, unless the messages are dropped, to
/// write to the default exchange.
fn begin_removal(call: &mut Call, action: Action) -> Outcome {
    let (source, fields) = (queues::usable(call, Right::Read)?, call.fields);
    if action != Action::Drop {
        call.check(Right::Write, Destination::Exchange(call.vhost()?.exchange("")?))?;
    }
    call.broker().topology().queues[source].check_not_stream("removing messages")?;
    // If a misspelt selector were ignored, more messages would go than were meant.
    fields.refuse_unknown("field", |name| match name {
        "vhost" | "name" | "count" | "offset" | "match" | "headers" | "message_id" => true,
        "destination" => matches!(action, Action::Move(_)),
        _ => false,
    })?;
    let (selector, offset) = (read_selector(fields)?, read_offset(fields)?);
    let count = fields.integer("count")?;
    let selects_by_place = offset > 0 || (fields.has("offset") && count.is_some());
    if action == Action::Drop && selector.matches_all() && !selects_by_place {
        return Err(Failure::bad(
            "say which messages to drop: by text in the body, header, message id or offset \
             (offset 0 needs a count). To drop them all, purge the queue",
        ));
    }
    let scan = call.broker().begin_scan(source, selector, offset);
    let count = count.unwrap_or(u64::MAX);
    job::later(Removal { scan, action, count, done: 0, skipped: BTreeMap::new() })
}

struct Removal {
    scan: Scan,
    action: Action,
    /// The most messages to remove.
    count: u64,
    done: u64,
    /// How many dead letters could not be replayed, for each reason.
    skipped: BTreeMap<&'static str, u64>,
}

impl Removal {
    /// `stopped` says why it ends before it has dealt with all that it should.
    fn finish(&self, stopped: Option<&str>) -> Step {
        let mut answer = match self.action {
            Action::Move(_) => json!({ "moved": self.done }),
            Action::Replay => json!({ "replayed": self.done, "skipped": self.skipped }),
            Action::Drop => json!({ "dropped": self.done }),
        };
        stopped.into_iter().for_each(|reason| answer["stopped"] = reason.into());
        Step::Done(Response::value(200, &answer))
    }
}

impl Job for Removal {
    fn step(&mut self, backend: &mut Backend, _: &mut Vec<u8>) -> Result<Step, Failure> {
        let broker = &mut *backend.broker;
        if self.done == self.count {
            return Ok(self.finish(None));
        }
        // Dropping takes no space, and is a way to free some.
        let found = match self.action {
            Action::Drop => broker.find(&mut self.scan),
            _ if broker.shortage() == Some(Shortage::Disk) => {
                return Ok(self.finish(Some("disk_full")));
            }
            _ => broker.find_to_move(&mut self.scan),
        };
        let result = match (found, self.action) {
            (Err(wait), _) => return Ok(step_after(wait)),
            (Ok(None), _) => return Ok(self.finish(None)),
            (Ok(Some(found)), Action::Move(destination)) => broker.move_found(found, destination),
            (Ok(Some(found)), Action::Replay) => broker.replay_found(found),
            (Ok(Some(found)), Action::Drop) => {
                broker.drop_found(found);
                Ok(())
            }
        };
        match result.map_err(name_of) {
            Ok(()) => self.done += 1,
            // The next dead letter may be for another queue.
            Err(why) if self.action == Action::Replay => *self.skipped.entry(why).or_default() += 1,
            Err(why) => return Ok(self.finish(Some(why))),
        }
        Ok(Step::Again)
    }
}

fn name_of(reason: NotMoved) -> &'static str {
    match reason {
        NotMoved::NotDeadLetter => "not_dead_letter",
        NotMoved::NoQueue => "no_queue",
        NotMoved::QueueFull => "queue_full",
    }
}
