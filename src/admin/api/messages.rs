//! Taking messages from a queue, and the form in which messages are shown.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{publish, queues};
use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Job, Outcome, Step};
use crate::admin::json::{self, Object};
use crate::broker::definitions::access::Right;
use crate::broker::keys::QueueKey;
use crate::broker::outcome::{self, RequeueReason};
use crate::broker::{Taken, Wait};
use crate::fields::Fields;
use crate::message::Message;
use crate::store::Entry;

/// One response holds no further message once it has this many, or this many bytes.
const MOST_MESSAGES: u64 = 10_000;
const MOST_BYTES: usize = 32 << 20;
/// A payload of this size is shown however little memory is free.
const SMALL_PAYLOAD: usize = 64 << 10;

/// How many messages are to be shown, and how.
pub struct Showing {
    count: u64,
    in_base64: bool,
    truncate: Option<usize>,
    /// Set for a stream.
    pub shows_offsets: bool,
}

impl Showing {
    pub fn read(fields: &Fields) -> Result<Self, Failure> {
        let in_base64 = match fields.text_or("encoding", "auto")? {
            "auto" => false,
            "base64" => true,
            _ => return Err(Failure::bad("'encoding' must be auto or base64")),
        };
        let count = fields.integer("count")?.unwrap_or(1).min(MOST_MESSAGES);
        Ok(Self { count, in_base64, truncate: fields.integer("truncate")?, shows_offsets: false })
    }

    pub fn wants_more(&self, backend: &Backend, output: &[u8]) -> bool {
        let room = MOST_BYTES.min(backend.max_bytes);
        self.count > 0 && output.len() < room.min(room_for_payload(backend, output))
    }

    /// `behind` is the number of messages after this one. Returns the steps taken, or `None` if the
    /// payload would take more than `room` bytes.
    pub fn show(
        &mut self,
        entry: &Entry,
        position: Option<u64>,
        behind: u64,
        room: usize,
        output: &mut Vec<u8>,
    ) -> Option<usize> {
        let (message, start) = (Message::view(entry.bytes), output.len());
        let shown = &message.body[..message.body.len().min(self.truncate.unwrap_or(usize::MAX))];
        let text = match str::from_utf8(shown) {
            // A cut through a character does not make text binary.
            Err(error) if error.error_len().is_none() && shown.len() < message.body.len() => {
                str::from_utf8(&shown[..error.valid_up_to()])
            }
            other => other,
        };
        let text = text.ok().filter(|_| !self.in_base64);
        // Base64 is held twice for a moment: by itself, and in the output.
        let size = text.map_or(shown.len().div_ceil(3) * 8, json::escaped_size);
        if size > room {
            return None;
        }
        if size > output.capacity() {
            output.reserve_exact(size / if text.is_some() { 1 } else { 2 } + 4096); // No doubling.
        }
        self.count -= 1;
        json::separate(output);
        Object::write(output, &[], |object| {
            object
                .field("payload_bytes", message.body.len())
                .field("redelivered", entry.redelivered && !self.shows_offsets)
                .field("exchange", message.exchange)
                .field("routing_key", message.routing_key)
                .field("message_count", behind)
                .optional("position", position);
            if self.shows_offsets {
                object.field("offset", entry.ticket.sequence);
            }
            publish::describe_properties(message.properties(), object);
            match text {
                Some(text) => object.field("payload_encoding", "string").field("payload", text),
                None => object
                    .field("payload_encoding", "base64")
                    .field("payload", BASE64_STANDARD.encode(shown)),
            };
        });
        Some(32 + (output.len() - start) / 16)
    }
}

/// The bytes that one more payload may take. The output may be copied as it grows, so it counts too.
pub fn room_for_payload(backend: &Backend, output: &[u8]) -> usize {
    backend.broker.memory().free().saturating_sub(output.len()).max(SMALL_PAYLOAD)
}

pub fn too_large_to_show() -> Failure {
    Failure::unavailable(
        "the message is too large for the memory that is free; the API can 'truncate' it",
    )
}

pub fn open_list(output: &mut Vec<u8>) {
    output.extend(output.is_empty().then_some(b'['));
}

pub fn get(call: &mut Call) -> Outcome {
    let outcome = match call.fields.text("ackmode")? {
        "ack_requeue_true" | "reject_requeue_true" => {
            outcome::Outcome::Requeued(RequeueReason::Asked)
        }
        "ack_requeue_false" => outcome::Outcome::Acked,
        "reject_requeue_false" => outcome::Outcome::Rejected,
        other => return Err(Failure::bad(format!("'{other}' is not an ackmode"))),
    };
    let (queue, showing) = (queues::usable(call, Right::Read)?, Showing::read(call.fields)?);
    call.broker().topology().queues[queue].check_not_stream(crate::rabbitmq::FETCH)?;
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
            let room = room_for_payload(backend, output);
            match backend.broker.take(self.queue) {
                Ok(Some((taken, entry, behind))) => {
                    if let Some(steps) = self.showing.show(&entry, None, behind, room, output) {
                        backend.broker.budget().spend(steps);
                        self.held.push(taken);
                        return Ok(Step::Again);
                    }
                    backend
                        .broker
                        .settle_taken(taken, outcome::Outcome::Requeued(RequeueReason::Asked));
                    if self.held.is_empty() {
                        return Err(too_large_to_show());
                    }
                    self.showing.count = 0;
                }
                Ok(None) => self.showing.count = 0,
                Err(wait) => return Ok(step_after(wait)),
            }
            return Ok(Step::Again);
        }
        self.held.drain(..).for_each(|taken| backend.broker.settle_taken(taken, self.outcome));
        output.push(b']');
        Ok(Step::done_with_json(output))
    }
}

/// An urgent queue must be dispatched first, and that happens only in the next turn.
pub fn step_after(wait: Wait) -> Step {
    if wait == Wait::NextTurn { Step::NextTurn } else { Step::Wait }
}
