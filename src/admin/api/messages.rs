//! Looking at the messages in a queue, taking them, and moving them to another.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{publish, queues};
use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Job, Outcome, Step};
use crate::admin::json::{self, Object};
use crate::broker::definitions::access::Right;
use crate::broker::keys::{Destination, QueueKey};
use crate::broker::outcome::{self, Requeue};
use crate::broker::{Moved, Taken, Wait};
use crate::fields::Fields;
use crate::message::Message;
use crate::store::{Entry, Fetch, LaneKey, Shortage};

/// One response holds no further message once it has this many, or this many bytes.
const MOST_MESSAGES: u64 = 10_000;
const MOST_BYTES: usize = 32 << 20;

/// How many messages are to be shown, and how.
struct Showing {
    count: u64,
    in_base64: bool,
    truncate: Option<usize>,
    /// Set for a stream.
    shows_offsets: bool,
}

impl Showing {
    fn read(fields: &Fields) -> Result<Self, Failure> {
        let in_base64 = match fields.text_or("encoding", "auto")? {
            "auto" => false,
            "base64" => true,
            _ => return Err(Failure::bad("'encoding' must be auto or base64")),
        };
        let count = fields.integer("count")?.unwrap_or(1).min(MOST_MESSAGES);
        Ok(Self { count, in_base64, truncate: fields.integer("truncate")?, shows_offsets: false })
    }

    fn wants_more(&self, backend: &Backend, output: &[u8]) -> bool {
        self.count > 0 && output.len() < MOST_BYTES.min(backend.max_bytes)
    }

    /// `behind` is the number of messages after this one. Returns the steps taken.
    fn show(&mut self, entry: &Entry, behind: u64, output: &mut Vec<u8>) -> usize {
        let (message, start) = (Message::view(entry.bytes), output.len());
        let shown = &message.body[..message.body.len().min(self.truncate.unwrap_or(usize::MAX))];
        let text = match str::from_utf8(shown) {
            // A cut through a character does not make text binary.
            Err(error) if error.error_len().is_none() && shown.len() < message.body.len() => {
                str::from_utf8(&shown[..error.valid_up_to()])
            }
            other => other,
        };
        self.count -= 1;
        json::separate(output);
        Object::write(output, &[], |object| {
            object
                .field("payload_bytes", message.body.len())
                .field("redelivered", entry.redelivered && !self.shows_offsets)
                .field("exchange", message.exchange)
                .field("routing_key", message.routing_key)
                .field("message_count", behind);
            if self.shows_offsets {
                object.field("offset", entry.ticket.sequence);
            }
            publish::describe_properties(message.properties(), object);
            match text.ok().filter(|_| !self.in_base64) {
                Some(text) => object.field("payload_encoding", "string").field("payload", text),
                None => object
                    .field("payload_encoding", "base64")
                    .field("payload", BASE64_STANDARD.encode(shown)),
            };
        });
        32 + (output.len() - start) / 16
    }
}

fn open_list(output: &mut Vec<u8>) {
    output.extend(output.is_empty().then_some(b'['));
}

fn close_list(output: &mut Vec<u8>) -> Step {
    output.push(b']');
    Step::done_with_json(output)
}

pub fn peek(call: &mut Call) -> Outcome {
    let queue = &call.broker().topology().queues[queues::usable(call, Right::Read)?];
    let (from, store) = (call.fields.integer("offset")?.unwrap_or(0), call.broker().store());
    // In a stream it is the message's own offset, which takes no skipping to reach.
    let (sequence, to_skip, behind) = match &queue.stream {
        Some(stream) => (from, 0, stream.lag_at(from, store)),
        None => (0, from, queue.counts(store).ready),
    };
    let showing = Showing { shows_offsets: queue.stream.is_some(), ..Showing::read(call.fields)? };
    job::later(Peek { showing, lanes: queue.lanes.iter().collect(), sequence, to_skip, behind })
}

/// Reads the ready messages where they lie, the highest priority first.
struct Peek {
    showing: Showing,
    /// The place of the next message: the first of these, and a sequence in it.
    lanes: VecDeque<LaneKey>,
    sequence: u64,
    to_skip: u64,
    behind: u64,
}

impl Job for Peek {
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure> {
        open_list(output);
        let lane = self.lanes.front().filter(|_| self.showing.wants_more(backend, output));
        let Some(&lane) = lane else { return Ok(close_list(output)) };
        match backend.broker.peek(lane, self.sequence) {
            Fetch::Ready(entry) => {
                self.sequence = entry.ticket.sequence + 1;
                self.behind = self.behind.saturating_sub(1);
                let steps = match self.to_skip.checked_sub(1) {
                    Some(left) => {
                        self.to_skip = left;
                        32
                    }
                    None => self.showing.show(&entry, self.behind, output),
                };
                backend.broker.budget().spend(steps);
            }
            Fetch::Loading => return Ok(Step::Wait),
            Fetch::Empty => (_, self.sequence) = (self.lanes.pop_front(), 0),
        }
        Ok(Step::Again)
    }
}

pub fn get(call: &mut Call) -> Outcome {
    let outcome = match call.fields.text("ackmode")? {
        "ack_requeue_true" | "reject_requeue_true" => outcome::Outcome::Requeued(Requeue::Asked),
        "ack_requeue_false" => outcome::Outcome::Acked,
        "reject_requeue_false" => outcome::Outcome::Rejected,
        other => return Err(Failure::bad(format!("'{other}' is not an ackmode"))),
    };
    let (queue, showing) = (queues::usable(call, Right::Read)?, Showing::read(call.fields)?);
    call.broker().topology().queues[queue].check_not_stream("basic.get")?;
    job::later(Get { queue, showing, outcome, held: Vec::new() })
}

/// Takes messages as `basic.get` does. It holds them until it has all, so that none comes twice.
struct Get {
    queue: QueueKey,
    showing: Showing,
    outcome: outcome::Outcome,
    held: Vec<Taken>,
}

impl Job for Get {
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure> {
        open_list(output);
        if self.showing.wants_more(backend, output) {
            match backend.broker.take(self.queue) {
                Ok(Some((taken, entry, behind))) => {
                    let steps = self.showing.show(&entry, behind, output);
                    backend.broker.budget().spend(steps);
                    self.held.push(taken);
                }
                Ok(None) => self.showing.count = 0,
                Err(wait) => return Ok(step_after(wait)),
            }
            return Ok(Step::Again);
        }
        self.held.drain(..).for_each(|taken| backend.broker.settle_taken(taken, self.outcome));
        Ok(close_list(output))
    }
}

/// An urgent queue must be dispatched first, and that happens only in the next turn.
fn step_after(wait: Wait) -> Step {
    if wait == Wait::NextTurn { Step::NextTurn } else { Step::Wait }
}

/// Needs what doing it by hand would: to read the one queue, and write to the default exchange.
pub fn transfer(call: &mut Call) -> Outcome {
    let (source, destination) = (queues::usable(call, Right::Read)?, call.queue("destination")?);
    call.check(Right::Write, Destination::Exchange(call.vhost()?.exchange("")?))?;
    call.broker().topology().queues[destination].check_owner(None)?;
    call.broker().topology().queues[source].check_not_stream("moving messages")?;
    if source == destination {
        return Err(Failure::bad("the destination is the queue itself"));
    }
    // No more than are there now, or those that are dead-lettered back would go round for ever.
    let ready = call.broker().topology().queues[source].counts(call.broker().store()).ready;
    let count = call.fields.integer("count")?.unwrap_or(ready).min(ready);
    job::later(Transfer { source, destination, count, moved: 0 })
}

/// A message is stored in its new queue and settled in its old one in the same commit.
struct Transfer {
    source: QueueKey,
    destination: QueueKey,
    count: u64,
    moved: u64,
}

impl Job for Transfer {
    fn step(&mut self, backend: &mut Backend, _: &mut Vec<u8>) -> Result<Step, Failure> {
        if self.moved < self.count && backend.broker.shortage() != Some(Shortage::Disk) {
            match backend.broker.move_message(self.source, self.destination) {
                Ok(Moved::One) => self.moved += 1,
                Ok(Moved::Nothing) => self.count = self.moved,
                Err(wait) => return Ok(step_after(wait)),
            }
            return Ok(Step::Again);
        }
        Ok(Step::Done(Response::value(200, &json!({ "moved": self.moved }))))
    }
}
