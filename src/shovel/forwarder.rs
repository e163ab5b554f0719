//! One shovel: a source, a destination, and the ledger between them.

use std::time::Duration;

use super::definition::{Definition, Quota};
use super::destination::Destination;
use super::end::{End, Stage};
use super::ledger::{Ledger, Parcel};
use super::remote::Remotes;
use super::source::Source;
use super::stamp::Stamp;
use super::wire::Wiring;
use crate::broker::Broker;
use crate::broker::topology::ParameterName;
use crate::message::TableBuf;
use crate::time::Moment;

/// How long a shovel that is to stop waits for its last confirms, so as not to repeat messages.
const RETIRING_TIME: Duration = Duration::from_secs(5);

pub struct Forwarder {
    pub name: ParameterName,
    /// The JSON that defined it.
    pub text: String,
    source: Source,
    destination: Destination,
    ledger: Ledger,
    stamp: Stamp,
    life: Life,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Working,
    Retiring { until: Moment, unbinds: bool },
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
    pub(super) fn faulty(name: &ParameterName, error: &str) -> Self {
        let (name, error) = (name.clone(), Some(error.into()));
        Self { name, state: "terminated", error, ends: Vec::new(), forwarded: 0, pending: 0 }
    }
}

impl Forwarder {
    pub fn new(name: &ParameterName, text: &str, definition: Definition) -> Self {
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
                arguments: definition.consumer_arguments,
                prefetch: goal.clamp(1, prefetch.into()) as u16,
                quota,
                goal,
                is_consuming: false,
            },
            destination: Destination {
                end: end(definition.destination, "destination", false),
                blocked: None,
            },
            ledger: Ledger::default(),
            stamp: definition.stamp,
            life: Life::Working,
        }
    }

    /// Confirms come first, since they make room for deliveries.
    pub fn turn(&mut self, wiring: &mut Wiring) {
        let forwarded = self.ledger.forwarded;
        self.destination.receive(wiring, &mut self.ledger);
        self.source.acknowledge(wiring, &mut self.ledger);
        self.take_deliveries(wiring);
        self.ledger.handle_timeout(wiring.now());
        if self.life == Life::Working {
            // Until there is somewhere for them to go, messages stay in their queue.
            if self.destination.end.is_ready() {
                self.source.consume(wiring);
            }
            self.destination.publish(wiring, &mut self.ledger);
        }
        self.wind_down(wiring);
        for end in [&mut self.source.end, &mut self.destination.end] {
            if self.ledger.forwarded > forwarded {
                end.note_progress();
            }
            end.send(wiring);
        }
    }

    pub fn next_deadline(&self, broker: &Broker, remotes: &Remotes) -> Option<Moment> {
        let Self { source, destination, ledger, .. } = self;
        let own = match self.life {
            Life::Working if ledger.has_next() && destination.can_publish(remotes) => {
                Some(Moment::default())
            }
            Life::Working => ledger.retry_at,
            Life::Retiring { until, unbinds: false } if ledger.is_awaiting_confirms() => {
                Some(until)
            }
            Life::Retiring { .. } => Some(Moment::default()),
            Life::Closing => None,
        };
        let source = source.end.next_deadline(broker, remotes, source.wants_more(ledger));
        [own, source, destination.end.next_deadline(broker, remotes, true)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Its parameter is gone, or now defines a `successor`.
    pub fn retire(&mut self, successor: Option<&Definition>, now: Moment) {
        let own = &self.source.end.place;
        let unbinds = successor.map(|it| &it.source).is_none_or(|next| {
            (&next.urls[0].vhost, &next.exchange, &next.routing_key)
                != (&own.urls[0].vhost, &own.exchange, &own.routing_key)
        });
        self.source.goal = 0;
        self.life = Life::Retiring { until: now + RETIRING_TIME, unbinds };
    }

    pub fn is_retiring(&self) -> bool {
        self.life != Life::Working
    }

    pub fn is_over(&self) -> bool {
        self.life == Life::Closing && self.ends().iter().all(|end| end.stage == Stage::Ended)
    }

    pub fn status(&self) -> Status {
        let [source, destination] = self.ends();
        let state = match self.destination.blocked {
            _ if self.has_ended() => "terminated",
            _ if !source.is_ready() || !destination.is_ready() => "starting",
            Some(_) => "blocked",
            None => "running",
        };
        let complaint = (destination.error.as_deref())
            .or(self.destination.blocked.as_deref())
            .or(self.ledger.refusal);
        let errors = [("source", source.error.as_deref()), ("destination", complaint)];
        let errors = errors.into_iter().filter_map(|(end, it)| Some(format!("{end}: {}", it?)));
        Status {
            name: self.name.clone(),
            state,
            error: errors.reduce(|first, second| format!("{first}; {second}")),
            ends: describe(source, "src").chain(describe(destination, "dest")).collect(),
            forwarded: self.ledger.forwarded,
            pending: self.ledger.held(),
        }
    }

    fn take_deliveries(&mut self, wiring: &mut Wiring) {
        let Self { name, source, destination, ledger, stamp, .. } = self;
        let (to, wall) = (&destination.end.place, wiring.broker.context.now.wall);
        let hop = stamp.adds_hop.then(|| hop(name, &source.end, &destination.end));
        source.receive(wiring, ledger, |delivery, message| {
            let (exchange, routing_key) = match (&to.queue, &to.exchange, &to.routing_key) {
                (Some(queue), ..) => (&[][..], queue.as_bytes()),
                (None, exchange, key) => (
                    exchange.as_deref().map_or(delivery.exchange, str::as_bytes),
                    key.as_deref().map_or(delivery.routing_key, str::as_bytes),
                ),
            };
            let properties = stamp.apply(message.properties, hop.as_ref(), wall);
            let properties = properties.map_err(|malformed| malformed.to_string())?;
            Ok(Parcel::new(
                delivery.delivery_tag,
                [exchange, routing_key, &properties, message.body],
            ))
        });
    }

    fn wind_down(&mut self, wiring: &mut Wiring) {
        match self.life {
            Life::Working if self.ledger.forwarded >= self.source.goal => {
                log::info!("shovel {:?} has done its work, and is deleted", self.name.name);
                let Broker { topology, context, .. } = &mut *wiring.broker;
                topology.parameters.clear(context, |name| *name == self.name);
                self.retire(None, wiring.now());
            }
            // One end will never reconnect, so the other must not go on holding messages.
            Life::Working if self.has_ended() => self.close(wiring),
            // At once, or it might undo the binding of a new shovel with the same name.
            Life::Retiring { until, unbinds: true } => {
                self.source.unbind(wiring);
                self.life = Life::Retiring { until, unbinds: false };
            }
            Life::Retiring { until, .. }
                if until <= wiring.now() || !self.ledger.is_awaiting_confirms() =>
            {
                self.close(wiring);
                self.life = Life::Closing;
            }
            _ => {}
        }
    }

    fn close(&mut self, wiring: &mut Wiring) {
        self.source.end.close(wiring);
        self.destination.end.close(wiring);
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
