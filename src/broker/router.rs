//! From an exchange to the queues that a message reaches, through any further exchanges.
//!
//! A message visits each exchange once and reaches each queue once, whatever cycles and
//! overlapping bindings there are. Routing changes nothing, so it can also answer "what if".

use std::collections::BTreeSet;

use super::exchange::{Destination, Exchange, Walk};
use super::limits::LONGEST_WAIT;
use super::message::{DIRECT_REPLY_TO, Message};
use super::name::Name;
use super::queue::Queue;
use super::topology::Topology;
use super::trace::Hop;
use crate::arena::Key;
use crate::message::Value;

/// Where a message is to go.
#[derive(Clone, Default)]
pub struct Route {
    pub queues: Vec<Key<Queue>>,
    /// Delayed exchanges that keep it back for now.
    pub delays: Vec<Key<Exchange>>,
    /// It is a direct reply, which counts as routed even if its caller has gone.
    pub is_reply: bool,
    /// Some queue on it cannot wait for the turn's dispatch to decide whether it keeps a message.
    pub is_urgent: bool,
    /// Its exchange and routing key alone decided it, so it holds for the next message with both.
    pub is_by_address: bool,
}

impl Route {
    pub fn is_nowhere(&self) -> bool {
        self.queues.is_empty() && self.delays.is_empty() && !self.is_reply
    }
}

/// Holds the last route found, and memory for finding the next.
#[derive(Default)]
pub struct Router {
    pub route: Route,
    /// The hops of the last route, if they were asked for.
    pub hops: Vec<Hop>,
    explains: bool,
    to_visit: Vec<Key<Exchange>>,
    visited: BTreeSet<Key<Exchange>>,
    walk: Walk,
}

impl Router {
    /// Fills `route`, and `hops` too if `explains`. Returns the steps taken.
    #[inline]
    pub fn find(
        &mut self,
        topology: &Topology,
        first: Key<Exchange>,
        message: &Message,
        explains: bool,
    ) -> usize {
        self.route.queues.clear();
        self.route.delays.clear();
        (self.route.is_reply, self.explains) = (false, explains);
        self.route.is_by_address = !message.envelope.has_copies;
        self.hops.clear();

        let mut steps = self.visit(topology, first, message);
        if !self.to_visit.is_empty() {
            while let Some(next) = self.to_visit.pop() {
                if next != first && self.visited.insert(next) {
                    steps += 4 + self.visit(topology, next, message);
                }
            }
            self.visited.clear();
        }
        steps += self.route.queues.len() / 4;
        if self.route.queues.len() > 1 {
            self.route.queues.sort_unstable();
            self.route.queues.dedup();
        }
        self.route.is_urgent =
            self.route.queues.iter().any(|&key| topology.queues[key].settings.is_urgent());
        steps
    }

    #[inline]
    fn visit(&mut self, topology: &Topology, key: Key<Exchange>, message: &Message) -> usize {
        let exchange = &topology.exchanges[key];
        self.route.is_by_address &= !exchange.reads_properties();
        if let Some(milliseconds) = exchange.delay.as_ref().and_then(|_| delay_of(message)) {
            self.route.delays.push(key);
            self.explain(|| Hop::Delayed { exchange: exchange.name.clone(), milliseconds });
            return 1;
        }
        let before = self.route.queues.len() + self.to_visit.len();
        let mut steps = self.follow(topology, exchange, message, message.routing_key);
        if message.envelope.has_copies && exchange.reads_routing_key() {
            for copy_key in message.copy_keys() {
                steps += 1 + self.follow(topology, exchange, message, copy_key);
            }
        }
        if let Some(alternate) = &exchange.alternate
            && self.route.queues.len() + self.to_visit.len() == before
            && let Some(vhost) = topology.vhosts.get(exchange.vhost)
            && let Some(&next) = vhost.exchanges.get(alternate)
        {
            self.to_visit.push(next);
            let (exchange, alternate) = (&exchange.name, alternate);
            self.explain(|| Hop::ToAlternate {
                exchange: exchange.clone(),
                alternate: alternate.clone(),
            });
        }
        steps
    }

    /// Follows each binding of `exchange` that matches.
    #[inline]
    fn follow(
        &mut self,
        topology: &Topology,
        exchange: &Exchange,
        message: &Message,
        key: &[u8],
    ) -> usize {
        let Self { route, hops, explains, to_visit, walk, .. } = self;
        let Route { queues, is_reply, .. } = route;
        let mut found = |binding_key: &Name, destination| {
            match destination {
                Destination::Queue(queue) => queues.push(queue),
                Destination::Exchange(next) => to_visit.push(next),
            }
            if *explains {
                hops.push(hop(topology, exchange, binding_key, destination));
            }
        };
        if !exchange.name.is_empty() {
            return exchange.find(message, key, walk, found);
        }
        // Every queue is bound to the default exchange by its name.
        let Some(vhost) = topology.vhosts.get(exchange.vhost) else { return 0 };
        let named = vhost.queues.get_key_value(key).or_else(|| {
            *is_reply |= key.starts_with(DIRECT_REPLY_TO.as_bytes());
            vhost.reply_queues.get_key_value(key)
        });
        if let Some((name, &queue)) = named {
            found(name, Destination::Queue(queue));
        }
        0
    }

    fn explain(&mut self, hop: impl FnOnce() -> Hop) {
        self.hops.extend(self.explains.then(hop));
    }
}

#[cold]
fn hop(topology: &Topology, from: &Exchange, binding_key: &Name, to: Destination) -> Hop {
    let (exchange, binding_key) = (from.name.clone(), binding_key.clone());
    let name = topology.resource(to).name.into();
    match to {
        Destination::Queue(_) => Hop::ToQueue { exchange, binding_key, queue: name },
        Destination::Exchange(_) => Hop::ToExchange { exchange, binding_key, destination: name },
    }
}

/// The milliseconds in a positive `x-delay` header, be it a number or digits.
pub fn delay_of(message: &Message) -> Option<u64> {
    let delay = match message.headers().get("x-delay")? {
        // Whole milliseconds are enough, and a reader of fractions would add 20 kB to the binary.
        text @ Value::Text(_) => text.as_str()?.split('.').next()?.parse::<u64>().ok()? as f64,
        other => other.as_number()?,
    };
    (delay >= 1.0).then(|| (delay as u64).min(LONGEST_WAIT))
}
