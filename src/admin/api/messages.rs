//! Looking at the messages in a queue, taking them, and moving them to another.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{publish, queues};
use crate::admin::Scene;
use crate::admin::call::Call;
use crate::admin::fields::Fields;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Job, Outcome, Step};
use crate::admin::json::{self, Object};
use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::agenda::Budget;
use crate::broker::clients::{self, Requeue};
use crate::broker::definitions::access::Right;
use crate::broker::dispatch::Stopped;
use crate::broker::exchange::Destination;
use crate::broker::message::{Draft, Envelope, Message};
use crate::broker::queue::{Queue, QueueKind, Taken};
use crate::broker::router::Route;
use crate::store::{Entry, Fetch, LaneKey, Shortage};

/// One response holds no further message once it has this many, or this many bytes.
const MOST_MESSAGES: u64 = 10_000;
const MOST_BYTES: usize = 32 << 20;

/// How many messages are to be shown, and how.
struct Showing {
    count: u64,
    in_base64: bool,
    truncate: Option<usize>,
}

impl Showing {
    fn read(fields: &Fields) -> Result<Self, Failure> {
        let in_base64 = match fields.text_or("encoding", "auto")? {
            "auto" => false,
            "base64" => true,
            _ => return Err(Failure::bad("'encoding' must be auto or base64")),
        };
        let count = fields.integer("count")?.unwrap_or(1).min(MOST_MESSAGES);
        Ok(Self { count, in_base64, truncate: fields.integer("truncate")? })
    }

    fn wants_more(&self, scene: &Scene, output: &[u8]) -> bool {
        self.count > 0 && output.len() < MOST_BYTES.min(scene.room)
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
                .field("redelivered", entry.redelivered)
                .field("exchange", message.exchange)
                .field("routing_key", message.routing_key)
                .field("message_count", behind);
            publish::describe_properties(message.properties(), object);
            match text.ok().filter(|_| !self.in_base64) {
                Some(text) => object.field("payload_encoding", "string").field("payload", text),
                None => object
                    .field("payload_encoding", "base64")
                    .field("payload", BASE64_STANDARD.encode(shown)),
            };
        });
        Budget::HEAVY + (output.len() - start) / 16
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
    let queue = &call.broker().topology.queues[queues::usable(call, Right::Read)?];
    job::later(Peek {
        showing: Showing::read(call.fields)?,
        lanes: queue.lanes.iter().collect(),
        sequence: 0,
        to_skip: call.fields.integer("offset")?.unwrap_or(0),
        behind: queue.counts(&call.broker().context.store).ready,
    })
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
    fn step(&mut self, scene: &mut Scene, output: &mut Vec<u8>) -> Result<Step, Failure> {
        open_list(output);
        let lane = self.lanes.front().filter(|_| self.showing.wants_more(scene, output));
        let Some(&lane) = lane else { return Ok(close_list(output)) };
        let context = &mut scene.broker.context;
        match context.store.ready_from(lane, self.sequence) {
            Fetch::Ready(entry) => {
                self.sequence = entry.ticket.sequence + 1;
                self.behind = self.behind.saturating_sub(1);
                if self.to_skip > 0 {
                    self.to_skip -= 1;
                    context.agenda.budget.spend(Budget::HEAVY);
                } else {
                    context.agenda.budget.spend(self.showing.show(&entry, self.behind, output));
                }
            }
            Fetch::Loading => return Ok(Step::Wait),
            Fetch::Empty => (_, self.sequence) = (self.lanes.pop_front(), 0),
        }
        Ok(Step::Again)
    }
}

pub fn get(call: &mut Call) -> Outcome {
    let outcome = match call.fields.text("ackmode")? {
        "ack_requeue_true" | "reject_requeue_true" => clients::Outcome::Requeued(Requeue::Asked),
        "ack_requeue_false" => clients::Outcome::Acked,
        "reject_requeue_false" => clients::Outcome::Rejected,
        other => return Err(Failure::bad(format!("'{other}' is not an ackmode"))),
    };
    let (queue, showing) = (queues::usable(call, Right::Read)?, Showing::read(call.fields)?);
    job::later(Get { queue, showing, outcome, held: Vec::new() })
}

/// Takes messages as `basic.get` does. It holds them until it has all, so that none comes twice.
struct Get {
    queue: Key<Queue>,
    showing: Showing,
    outcome: clients::Outcome,
    held: Vec<Taken>,
}

impl Job for Get {
    fn step(&mut self, scene: &mut Scene, output: &mut Vec<u8>) -> Result<Step, Failure> {
        open_list(output);
        if self.showing.wants_more(scene, output) {
            match scene.broker.dispatcher().take_next(self.queue) {
                Ok(taken) => self.show(taken, scene.broker, output),
                Err(Stopped::Idle) => self.showing.count = 0,
                Err(stopped) => return Ok(pause(stopped)),
            }
            return Ok(Step::Again);
        }
        for taken in self.held.drain(..) {
            settle(scene.broker, self.queue, taken, self.outcome);
        }
        Ok(close_list(output))
    }
}

impl Get {
    fn show(&mut self, taken: Taken, broker: &mut Broker, output: &mut Vec<u8>) {
        let (queue, context) = (&mut broker.topology.queues[self.queue], &mut broker.context);
        queue.last_used = context.now.moment;
        for traffic in [&mut queue.traffic, &mut context.traffic] {
            traffic.count_delivery(true, taken.redelivered);
        }
        let behind = queue.counts(&context.store).ready;
        let steps = self.showing.show(&taken.entry(&mut context.store), behind, output);
        context.agenda.budget.spend(steps);
        self.held.push(taken);
    }
}

fn pause(stopped: Stopped) -> Step {
    if stopped == Stopped::OutOfBudget { Step::Again } else { Step::Wait }
}

fn settle(broker: &mut Broker, key: Key<Queue>, taken: Taken, outcome: clients::Outcome) {
    if let Some(queue) = broker.topology.queues.get_mut(key) {
        queue.settle_one(taken.lane, taken.ticket, outcome, &mut broker.context);
        broker.context.agenda.queues.push(key);
    }
}

/// Needs what doing it by hand would: to read the one queue, and write to the default exchange.
pub fn transfer(call: &mut Call) -> Outcome {
    let (source, destination) = (queues::usable(call, Right::Read)?, call.queue("destination")?);
    call.check(Right::Write, Destination::Exchange(call.vhost()?.exchange("")?))?;
    call.broker().topology.queues[destination].check_not_exclusive()?;
    if source == destination {
        return Err(Failure::bad("the destination is the queue itself"));
    }
    // No more than are there now, or those that are dead-lettered back would go round for ever.
    let ready = call.broker().topology.queues[source].counts(&call.broker().context.store).ready;
    let count = call.fields.integer("count")?.unwrap_or(ready).min(ready);
    job::later(Transfer { source, destination, count, moved: 0 })
}

/// A message is stored in its new queue and settled in its old one in the same commit.
struct Transfer {
    source: Key<Queue>,
    destination: Key<Queue>,
    count: u64,
    moved: u64,
}

impl Job for Transfer {
    fn step(&mut self, scene: &mut Scene, _: &mut Vec<u8>) -> Result<Step, Failure> {
        let broker = &mut *scene.broker;
        let disk_is_full = broker.context.store.shortage() == Some(Shortage::Disk);
        let Some(weight) = self.weigh_head(broker) else { return Ok(Step::Wait) };
        if self.moved == self.count || disk_is_full || !self.has_room(weight, broker) {
            return Ok(Step::Done(Response::value(200, &json!({ "moved": self.moved }))));
        }
        if broker.context.store_is_behind() {
            return Ok(Step::Wait);
        }
        match broker.dispatcher().take_next(self.source) {
            Ok(taken) if self.has_room(taken.ticket.weight.into(), broker) => {
                self.carry(taken, broker);
            }
            // The head that was weighed has gone, and this one is larger. It was not delivered.
            Ok(taken) => {
                broker.context.store.put_back(taken.lane, taken.ticket, false);
                broker.topology.queues[self.source].head_is_watched = false;
                self.count = self.moved;
            }
            Err(Stopped::Idle) => self.count = self.moved,
            Err(stopped) => return Ok(pause(stopped)),
        }
        Ok(Step::Again)
    }
}

impl Transfer {
    /// The size of the next message's body, which stays untouched. `None` while it is loading.
    fn weigh_head(&self, broker: &mut Broker) -> Option<u64> {
        let (source, store) = (broker.topology.queues.get(self.source), &mut broker.context.store);
        let lane = source.and_then(|queue| queue.lanes.head(queue.settings.kind, store));
        match lane.map(|lane| store.front(lane)) {
            Some(Fetch::Ready(entry)) => Some(entry.ticket.weight.into()),
            Some(Fetch::Loading) => None,
            Some(Fetch::Empty) | None => Some(0),
        }
    }

    /// A queue that would drop its head to make room has none.
    fn has_room(&self, body_size: u64, broker: &Broker) -> bool {
        let destination = broker.topology.queues.get(self.destination);
        destination.is_some_and(|queue| !queue.is_too_long(1, body_size, &broker.context.store))
    }

    fn carry(&mut self, taken: Taken, broker: &mut Broker) {
        let mut draft = Draft { bytes: taken.entry(&mut broker.context.store).bytes.into() };
        let envelope = draft.message().envelope;
        // A quorum queue has kept it on disk whatever it said, and its time to live starts again.
        let was_kept = broker.topology.queues[self.source].settings.kind == QueueKind::Quorum;
        let (persistent, arrived) = (envelope.persistent || was_kept, broker.context.now.wall);
        draft.set_envelope(Envelope { persistent, arrived, ..envelope });
        let mut post = broker.post();
        post.desk.router.route = Route { queues: vec![self.destination], ..Route::default() };
        post.enqueue(&mut draft);
        settle(broker, self.source, taken, clients::Outcome::Acked);
        broker.context.agenda.budget.spend(Budget::HEAVY / 2);
        self.moved += 1;
    }
}
