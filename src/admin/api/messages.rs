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
use crate::broker::outcome::{self, Requeue};
use crate::broker::{Taken, Wait};
use crate::fields::Fields;
use crate::message::Message;
use crate::store::Entry;

/// One response holds no further message once it has this many, or this many bytes.
const MOST_MESSAGES: u64 = 10_000;
const MOST_BYTES: usize = 32 << 20;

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
        self.count > 0 && output.len() < MOST_BYTES.min(backend.max_bytes)
    }

    /// `behind` is the number of messages after this one. Returns the steps taken.
    pub fn show(
        &mut self,
        entry: &Entry,
        position: Option<u64>,
        behind: u64,
        output: &mut Vec<u8>,
    ) -> usize {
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
                .field("message_count", behind)
                .optional("position", position);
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

pub fn open_list(output: &mut Vec<u8>) {
    output.extend(output.is_empty().then_some(b'['));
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
                    let steps = self.showing.show(&entry, None, behind, output);
                    backend.broker.budget().spend(steps);
                    self.held.push(taken);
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
