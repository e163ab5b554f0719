//! One shovel: a source, a destination, and the messages in flight between them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::connections::Connections;
use super::definition::{Definition, Quota};
use super::destination::Destination;
use super::end::{End, Stage};
use super::in_flight::{HeldMessage, InFlight};
use super::memory::{Allowance, reservation};
use super::properties::PropertyChanges;
use super::source::{Consumer, LargeBody, Source};
use super::stream_cursor::StreamCursor;
use crate::broker::definitions::ParameterName;
use crate::broker::name::Name;
use crate::message::TableBuf;
use crate::time::{Moment, Time};

/// How long a shovel that is to stop waits for its last confirms, so as not to repeat messages.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Shovel {
    pub name: ParameterName,
    /// The JSON that defined it.
    pub text: String,
    source: Source,
    destination: Destination,
    in_flight: InFlight,
    property_changes: PropertyChanges,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Working,
    /// Waiting for its last confirms. If it `unbinds`, its queue has yet to be unbound.
    Stopping {
        until: Moment,
        unbinds: bool,
    },
    Closing,
}

/// How a shovel is doing. No part of it holds a password.
#[derive(Clone)]
pub struct Status {
    pub name: ParameterName,
    /// `starting`, `running`, `blocked` or `terminated`.
    pub state: &'static str,
    pub error: Option<String>,
    /// The URIs in use, and the queues or exchanges, under the keys that define them.
    pub ends: Vec<(String, String)>,
    /// Since the shovel was defined, or the broker started.
    pub forwarded: u64,
    /// Taken from the source and not yet confirmed.
    pub pending: u64,
}

impl Status {
    /// Whether both ends are connected, and the destination takes messages.
    pub fn is_up(&self) -> bool {
        self.state == "running"
    }

    pub(super) fn invalid(name: &ParameterName, error: &str) -> Self {
        let (name, error) = (name.clone(), Some(error.into()));
        Self { name, state: "terminated", error, ends: Vec::new(), forwarded: 0, pending: 0 }
    }
}

impl Shovel {
    /// `old_filters` are the MQTT topic filters of the shovels that it replaces.
    pub fn new(
        name: &ParameterName,
        text: &str,
        definition: Definition,
        mut old_filters: BTreeSet<Name>,
    ) -> Self {
        let (from, to) = (&definition.source, &definition.destination);
        old_filters.retain(|filter| from.is_mqtt() && from.queue.as_ref() != Some(filter));
        let needs_topic = from.is_mqtt() && to.queue.is_none() && to.routing_key.is_none();
        // In MQTT, a topic that nobody subscribes to is normal.
        let is_mandatory = !from.is_mqtt() || to.queue.is_some();
        let Definition { reconnect_delay, quota, prefetch, .. } = definition;
        let end = |place, role, needs_length| {
            let name = format!("shovel '{}' ({role})", name.name.escape_debug());
            End::new(place, name, reconnect_delay, needs_length)
        };
        let goal = if let Quota::Count(count) = quota { count } else { u64::MAX };
        Self {
            name: name.clone(),
            text: text.into(),
            source: Source {
                end: end(definition.source, "source", quota == Quota::QueueLength),
                cursor: StreamCursor::for_consumer(definition.consumer_arguments.as_table()),
                arguments: definition.consumer_arguments,
                consumer_tag: definition.consumer_tag,
                prefetch: goal.clamp(1, prefetch.into()) as u16,
                quota,
                goal,
                consumer: Consumer::default(),
                large: None,
                needs_topic,
                old_filters,
                subscribed_at: None,
            },
            destination: Destination {
                end: end(definition.destination, "destination", false),
                is_mandatory,
                blocked: None,
            },
            in_flight: InFlight::default(),
            property_changes: definition.property_changes,
            state: State::Working,
        }
    }

    /// The topic filters that its session at an MQTT source may have.
    pub fn topic_filters(&self) -> impl Iterator<Item = &Name> {
        let place = &self.source.end.place;
        place.queue.iter().filter(|_| place.is_mqtt()).chain(&self.source.old_filters)
    }

    /// Confirms come first, since they make room for deliveries.
    pub fn turn(&mut self, connections: &mut Connections, allowance: Allowance, time: Time) {
        self.in_flight.allowed_bytes = allowance.bytes;
        let (now, forwarded) = (time.moment, self.in_flight.forwarded);
        let was_ready = self.destination.end.is_ready();
        self.destination.receive(connections, &mut self.in_flight, now);
        if !was_ready && let Some(client) = self.destination.end.client(connections) {
            // This connection may have larger frames than the last.
            let fitting = self.in_flight.take_fitting(|size| client.fits_properties(size));
            self.source.requeue(connections, &fitting);
        }
        self.source.acknowledge(connections, &mut self.in_flight);
        self.take_deliveries(connections, allowance, time);
        self.in_flight.handle_timeout(now);
        if self.state == State::Working {
            self.destination.publish(connections, &mut self.in_flight);
            // Until there is somewhere for them to go, messages stay in their queue.
            if self.destination.end.is_ready() {
                self.source.consume(connections, &self.in_flight);
            }
        }
        self.advance_state(connections, now);
        for end in [&mut self.source.end, &mut self.destination.end] {
            if self.in_flight.forwarded > forwarded {
                end.note_progress();
            }
            end.send(connections);
        }
    }

    /// The bytes that it holds apart from its connections, or is about to.
    pub fn memory(&self, connections: &Connections) -> usize {
        let to_come = match (self.source.large, self.source.end.connection) {
            (Some(LargeBody::Admitted(size)), Some(key)) => {
                reservation(size).saturating_sub(connections.all[key].inbox.capacity())
            }
            _ => 0,
        };
        self.in_flight.memory() + to_come
    }

    /// Frees the buffers that have grown past `keep`, unless one is there for an admitted message.
    pub fn shrink_buffers(&self, connections: &mut Connections, keep: usize) {
        if !matches!(self.source.large, Some(LargeBody::Admitted(_))) {
            let keys = self.ends().into_iter().filter_map(|end| end.connection);
            keys.for_each(|key| connections.all[key].shrink(keep));
        }
    }

    /// Whether a message that had to be admitted is in transit.
    pub fn has_large_message(&self) -> bool {
        let is_reading = matches!(self.source.large, Some(LargeBody::Admitted(_)));
        !self.has_ended() && (is_reading || self.in_flight.has_large_message())
    }

    /// Since when a large message has waited that it could now forward, and the size of the body.
    pub fn waiting_message(&self) -> Option<(Moment, usize)> {
        let Some(LargeBody::Waiting(since, size)) = self.source.large else { return None };
        let can_forward = self.ends().iter().all(|end| end.is_ready())
            && self.destination.blocked.is_none()
            && !self.is_stopping();
        can_forward.then_some((since, size))
    }

    pub fn admit_large_message(&mut self, connections: &mut Connections) {
        self.source.admit(connections);
    }

    pub fn next_deadline(&self, connections: &Connections) -> Option<Moment> {
        let Self { source, destination, in_flight, .. } = self;
        let can_publish =
            in_flight.next_to_publish().is_some() && destination.can_publish(connections);
        let own = match self.state {
            State::Working if can_publish => Some(Moment::default()),
            State::Working => in_flight.retry_at,
            State::Stopping { until, unbinds: false } if in_flight.unconfirmed_count() > 0 => {
                Some(until)
            }
            State::Stopping { .. } => Some(Moment::default()),
            State::Closing => None,
        };
        let source = source.end.next_deadline(connections, source.wants_more(in_flight));
        [own, source, destination.end.next_deadline(connections, true)].into_iter().flatten().min()
    }

    /// Begins to stop, because its parameter is gone or now defines a `successor`. Its queue is
    /// unbound from the source exchange, unless the successor needs the same binding.
    pub fn stop(&mut self, successor: Option<&Definition>, now: Moment) {
        let own = &self.source.end.place;
        let unbinds = successor.map(|it| &it.source).is_none_or(|next| {
            (&next.urls[0].vhost, &next.exchange, &next.routing_key)
                != (&own.urls[0].vhost, &own.exchange, &own.routing_key)
        });
        self.source.goal = 0;
        self.state = State::Stopping { until: now + STOP_TIMEOUT, unbinds };
    }

    /// Whether it has forwarded all that `src-delete-after` asks for, and is now to be deleted.
    pub fn has_reached_goal(&self) -> bool {
        self.state == State::Working && self.in_flight.forwarded >= self.source.goal
    }

    pub fn is_stopping(&self) -> bool {
        self.state != State::Working
    }

    pub fn is_finished(&self) -> bool {
        self.state == State::Closing && self.ends().iter().all(|end| end.stage == Stage::Ended)
    }

    pub fn status(&self) -> Status {
        let [source, destination] = self.ends();
        let state = match self.destination.blocked {
            _ if self.has_ended() => "terminated",
            _ if !source.is_ready() || !destination.is_ready() => "starting",
            Some(_) => "blocked",
            None => "running",
        };
        let problem = self.in_flight.problem();
        let destination_error = (destination.error.as_deref())
            .or(self.destination.blocked.as_deref())
            .or(problem.as_deref());
        let may_stall = source.place.is_mqtt() && self.in_flight.set_aside_count() > 0;
        let source_error = source.error.as_deref().or(may_stall.then_some(
            "messages that are set aside count against the broker's limit of messages in flight, \
             and it sends no more once they reach that limit",
        ));
        let errors = [("source", source_error), ("destination", destination_error)];
        let errors = errors.into_iter().filter_map(|(end, it)| Some(format!("{end}: {}", it?)));
        Status {
            name: self.name.clone(),
            state,
            error: errors.reduce(|first, second| format!("{first}; {second}")),
            ends: describe(source, "src").chain(describe(destination, "dest")).collect(),
            forwarded: self.in_flight.forwarded,
            pending: self.in_flight.held(),
        }
    }

    fn take_deliveries(&mut self, connections: &mut Connections, allowance: Allowance, time: Time) {
        let Self { name, source, destination, in_flight, property_changes, .. } = self;
        let to = &destination.end.place;
        let hop = property_changes.adds_hop.then(|| hop(name, &source.end, &destination.end));
        source.receive(
            connections,
            in_flight,
            allowance,
            time.moment,
            |delivery, message, is_large| {
                let (exchange, routing_key) = match (&to.queue, &to.exchange, &to.routing_key) {
                    (Some(queue), ..) => (&[][..], queue.as_bytes()),
                    (None, exchange, key) => (
                        exchange.as_deref().map_or(delivery.exchange, str::as_bytes),
                        key.as_deref().map_or(delivery.routing_key, str::as_bytes),
                    ),
                };
                let properties =
                    property_changes.apply(message.properties, hop.as_ref(), time.wall)?;
                Ok(HeldMessage::new(
                    delivery.delivery_tag,
                    [exchange, routing_key, &properties, message.body],
                    is_large,
                ))
            },
        );
    }

    fn advance_state(&mut self, connections: &mut Connections, now: Moment) {
        match self.state {
            // One end will never reconnect, so the other must not go on holding messages.
            State::Working if self.has_ended() => self.close(connections, now),
            // At once, or it might undo the binding of a new shovel with the same name.
            State::Stopping { until, unbinds: true } => {
                self.source.unbind(connections);
                self.state = State::Stopping { until, unbinds: false };
            }
            State::Stopping { until, .. }
                if until <= now || self.in_flight.unconfirmed_count() == 0 =>
            {
                self.close(connections, now);
                self.state = State::Closing;
            }
            _ => {}
        }
    }

    fn close(&mut self, connections: &mut Connections, now: Moment) {
        self.source.end.close(connections, now);
        self.destination.end.close(connections, now);
    }

    fn ends(&self) -> [&End; 2] {
        [&self.source.end, &self.destination.end]
    }

    fn has_ended(&self) -> bool {
        self.ends().iter().any(|end| end.stage == Stage::Ended)
    }
}

fn describe(end: &End, side: &str) -> impl Iterator<Item = (String, String)> {
    let names = end.place.keys(side).map(|(key, name)| (key, name.to_string()));
    [(format!("{side}-uri"), end.uri())].into_iter().chain(names)
}

/// A shovel's entry in the `x-shovelled` header.
fn hop(name: &ParameterName, source: &End, destination: &End) -> TableBuf {
    let mut hop = TableBuf::default()
        .with("shovelled-by", "leveret")
        .with("shovel-type", "dynamic")
        .with("shovel-name", &*name.name)
        .with("shovel-vhost", name.vhost.as_deref().unwrap_or_default());
    for (key, value) in describe(source, "src").chain(describe(destination, "dest")) {
        hop.push(key, &*value);
    }
    hop
}
