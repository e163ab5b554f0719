//! The broker's trace, for readers that poll. Each request keeps it recording a little longer.

use std::time::Duration;

use super::publish::describe_hop;
use crate::admin::Backend;
use crate::admin::auth::{Caller, Role};
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Job, Outcome, Step};
use crate::admin::json::{self, Object};
use crate::admin::sample::{Entry, queue_of};
use crate::broker::Broker;
use crate::broker::outcome::{self, Blocked};
use crate::broker::trace::{Definition, Event, Hop, Transition};
use crate::protocols::trace_text::definition_verb;

const LEASE: Duration = Duration::from_secs(3);
/// A browser on a busy machine can be late with its next request.
const SAMPLE_LEASE: Duration = Duration::from_secs(10);
const DEFAULT_LIMIT: usize = 1000;

pub fn list(call: &mut Call) -> Outcome {
    let (vhost, queue) = (call.request.option("vhost"), call.request.option("queue"));
    if vhost.as_ref().is_some_and(|vhost| !call.caller.may_see(vhost, call.broker())) {
        return Err(Failure::not_allowed("Access refused."));
    }
    let shows_frames = call.request.flag("frames");
    if shows_frames && !call.caller_is(Role::Monitoring) {
        return Err(Failure::not_allowed("Not monitor user"));
    }
    let reads_sample = call.request.flag("sample");
    let until = call.broker().now().moment + if reads_sample { SAMPLE_LEASE } else { LEASE };
    let trace = call.backend.broker.trace_mut();
    trace.listen_until(until);
    if shows_frames {
        trace.listen_to_wire_until(until);
    }
    let end = if reads_sample { call.backend.sample.end() } else { trace.end() };
    job::later(Reading {
        caller: call.caller.clone(),
        vhost,
        queue,
        shows_frames,
        reads_sample,
        next: call.request.number("since")?.map_or(end, |since| end.min(since as u64)),
        end,
        limit: call.request.number("limit")?.unwrap_or(DEFAULT_LIMIT),
        dropped: 0,
    })
}

struct Reading {
    caller: Caller,
    vhost: Option<String>,
    queue: Option<String>,
    shows_frames: bool,
    reads_sample: bool,
    /// The positions, in the trace or in its sample, that are still to be read.
    next: u64,
    end: u64,
    limit: usize,
    dropped: u64,
}

impl Job for Reading {
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure> {
        if output.is_empty() {
            output.extend_from_slice(b"{\"events\":[");
        }
        let (dropped, entry) = self.next_entry(backend);
        (self.next, self.dropped) = (self.next + dropped, self.dropped + dropped);
        let Some(entry) = entry.filter(|_| self.next < self.end && self.limit > 0) else {
            output
                .extend(format!("],\"next\":{},\"dropped\":{}}}", self.next, self.dropped).bytes());
            return Ok(Step::done_with_json(output));
        };
        let start = output.len();
        match entry {
            Entry::Event(event) if self.wants(&event, backend.broker) => {
                self.write(output, |object| describe(&event, backend.broker, object));
            }
            Entry::Gap(event) if self.wants(&event, backend.broker) => {
                self.write(output, |object| describe_gap(&event, object));
            }
            Entry::Overflow => self.dropped += 1,
            _ => {}
        }
        self.next += 1;
        backend.broker.budget().spend(4 + (output.len() - start) / 8);
        Ok(Step::Again)
    }
}

impl Reading {
    /// How many entries have been dropped since the last one read, and the next that is kept.
    fn next_entry(&self, backend: &Backend) -> (u64, Option<Entry>) {
        if self.reads_sample {
            let (dropped, entry) = backend.sample.first_since(self.next);
            return (dropped, entry.cloned());
        }
        let (dropped, mut events) = backend.broker.trace().since(self.next);
        (dropped, events.next().cloned().map(Entry::Event))
    }

    fn write(&mut self, output: &mut Vec<u8>, fill: impl FnOnce(&mut Object)) {
        json::separate(output);
        Object::write(output, &[], fill);
        self.limit -= 1;
    }

    fn wants(&self, event: &Event, broker: &Broker) -> bool {
        let is_in_scope = |vhost: &str| {
            self.vhost.as_ref().is_none_or(|it| it == vhost) && self.caller.may_see(vhost, broker)
        };
        event.vhost.as_deref().is_none_or(is_in_scope)
            && (self.shows_frames
                || !matches!(event.transition, Transition::Protocol { kind: "frame", .. }))
            && (self.queue.is_none()
                || self.queue.as_deref() == queue_of(&event.transition).map(|it| &**it))
    }
}

pub fn describe(event: &Event, broker: &Broker, object: &mut Object) {
    let kind = describe_transition(&event.transition, object);
    object
        .field("type", kind)
        .field("time", event.wall)
        .field("vhost", &event.vhost)
        .optional("queue", queue_of(&event.transition))
        .field("text", event.transition.to_string());
    describe_recipient(event, broker, object);
}

/// A gap names the queue, or else the exchange, whose events are being left out.
fn describe_gap(event: &Event, object: &mut Object) {
    object.field("type", "gap").field("time", event.wall).field("vhost", &event.vhost);
    match &event.transition {
        Transition::Unroutable { exchange, .. }
        | Transition::Routed(Hop::Delayed { exchange, .. }) => object.field("exchange", exchange),
        other => object.field("queue", queue_of(other)),
    };
}

/// Writes the channel that a delivery went to, if it is still open. A consumer's tag is unique
/// only within its channel.
fn describe_recipient(event: &Event, broker: &Broker, object: &mut Object) {
    if let Transition::Delivered { session, .. } = event.transition
        && let Some(session) = broker.clients().sessions.get(session)
    {
        let name = broker.client(session.client).to_string();
        object.field("connection_name", name).field("channel", session.token);
    }
}

/// Writes its fields but for the queue, and returns its type.
fn describe_transition(transition: &Transition, object: &mut Object) -> &'static str {
    match transition {
        Transition::Published { exchange, routing_key, size } => {
            object
                .field("exchange", exchange)
                .field("routing_key", routing_key)
                .field("size", size);
            "published"
        }
        Transition::Routed(hop) => {
            let kind = describe_hop(hop, object);
            object.field("hop", kind);
            "matched"
        }
        Transition::Unroutable { exchange, routing_key } => {
            object.field("exchange", exchange).field("routing_key", routing_key);
            "unroutable"
        }
        Transition::Queued { .. } => "queued",
        Transition::Duplicate { name, is_queue } => {
            object.optional("exchange", (!is_queue).then_some(name));
            "duplicate"
        }
        Transition::Refused { .. } => "refused",
        Transition::Delivered { sequence, consumer, redelivered, needs_ack, .. } => {
            object.field("sequence", sequence).field("consumer", consumer);
            object.field("redelivered", redelivered).field("ack_required", needs_ack);
            "delivered"
        }
        Transition::PassedOver { consumer, reason, .. } => {
            let reason = match reason {
                Blocked::NoCredit => "prefetch",
                Blocked::SessionPrefetch => "channel_prefetch",
                Blocked::Output => "output",
            };
            object.field("consumer", consumer).field("reason", reason);
            "passed_over"
        }
        Transition::Settled { sequence, outcome, .. } => {
            object.field("sequence", sequence);
            match outcome {
                outcome::Outcome::Acked => "acked",
                outcome::Outcome::Rejected => "rejected",
                outcome::Outcome::Requeued(_) => "requeued",
            }
        }
        Transition::RetryScheduled { sequence, milliseconds, .. } => {
            object.field("sequence", sequence).field("milliseconds", milliseconds);
            "retry_scheduled"
        }
        Transition::RetryDue { sequence, .. } => {
            object.field("sequence", sequence);
            "retry_due"
        }
        Transition::Died { sequence, reason, .. } => {
            object.field("sequence", sequence).field("reason", reason.name());
            "died"
        }
        Transition::DeadLettered { sequence, exchange, .. } => {
            object.field("sequence", sequence).field("exchange", exchange);
            "dead_lettered"
        }
        Transition::Moved { sequence, destination, .. } => {
            object.field("sequence", sequence).field("destination", destination);
            "moved"
        }
        Transition::Defined(definition, change) => {
            match definition {
                Definition::Queue(_) => {}
                Definition::Exchange(name) => _ = object.field("exchange", name),
                Definition::Binding { exchange, binding_key, kind, destination } => {
                    object.field("exchange", exchange).field("binding_key", binding_key);
                    object.field("destination", destination).field("destination_type", kind);
                }
            }
            definition_verb(definition, *change)
        }
        Transition::Purged { count, .. } => {
            object.field("count", count);
            "purged"
        }
        Transition::Synced => "synced",
        Transition::Protocol { kind, fields, .. } => {
            for (name, value) in fields.as_table().iter() {
                object.field(&String::from_utf8_lossy(name), value);
            }
            kind
        }
    }
}
