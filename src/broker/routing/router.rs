//! Finds the queues that a message reaches from an exchange, through any further exchanges.
//!
//! A message visits each exchange once and reaches each queue once, whatever cycles and overlapping
//! bindings there are. Routing changes nothing, so it can also answer "where would this go?".

use std::collections::BTreeSet;

use super::exchange::Exchange;
use super::topic::ActiveNodes;
use super::topology::Topology;
use crate::broker::budget::Budget;
use crate::broker::context::Context;
use crate::broker::error::Error;
use crate::broker::keys::{Destination, ExchangeKey, QueueKey};
use crate::broker::limits::{LONGEST_WAIT, ROUTING_STEPS};
use crate::broker::name::Name;
use crate::broker::queue::DIRECT_REPLY_TO;
use crate::broker::trace::{Hop, Transition};
use crate::broker_error;
use crate::message::{Message, Value};

/// Where a message is to go.
#[derive(Clone, Default)]
pub struct Route {
    pub queues: Vec<QueueKey>,
    /// Exchanges that keep the message until its delay is over.
    pub delayed_exchanges: Vec<ExchangeKey>,
    /// It answers a request that asked for [`DIRECT_REPLY_TO`]. Such a reply counts as routed even
    /// if the requester has gone.
    pub is_reply: bool,
    /// Whether its exchange or any of its queues may deduplicate.
    pub deduplicates: bool,
    /// The exchange that it was published to, if that deduplicates.
    pub deduplicating_exchange: Option<ExchangeKey>,
    /// How it gets there. Filled only when an explanation was asked for.
    pub hops: Vec<Hop>,
}

impl Route {
    pub fn to_queue(queue: QueueKey) -> Self {
        Self { queues: vec![queue], deduplicates: true, ..Self::default() }
    }

    fn note_deduplication(&mut self, topology: &Topology, exchange: ExchangeKey) {
        self.deduplicating_exchange =
            topology.exchanges[exchange].deduplication.as_ref().map(|_| exchange);
        self.deduplicates = self.deduplicating_exchange.is_some()
            || self.queues.iter().any(|&key| topology.queues[key].settings.deduplication.is_some());
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.delayed_exchanges.is_empty() && !self.is_reply
    }
}

/// Finds routes. It remembers the last, since a publisher often uses one routing key many times.
#[derive(Default)]
pub struct Router {
    route: Route,
    /// Set if `route` can be reused: for this exchange and the routing key `cached_routing_key`, as long as
    /// the topology still has this version.
    cached: Option<(ExchangeKey, u64)>,
    cached_routing_key: Vec<u8>,
    /// Whether to record the route's `hops`.
    explains: bool,
    /// The rest is scratch space for one search.
    steps: usize,
    to_visit: Vec<ExchangeKey>,
    visited: BTreeSet<ExchangeKey>,
    /// The nodes of a topic exchange's trie that match the words read so far.
    active_nodes: ActiveNodes,
}

impl Router {
    /// The route of a message that is about to be enqueued. It is shown in the trace.
    #[inline(always)]
    pub fn route(
        &mut self,
        topology: &Topology,
        exchange: ExchangeKey,
        message: &Message,
        context: &mut Context,
    ) -> Result<&Route, Error> {
        let Context { trace, budget, .. } = context;
        let route = self.find(topology, exchange, message, trace.is_on(), budget)?;
        if trace.is_on() {
            let Exchange { name, vhost_name, .. } = &topology.exchanges[exchange];
            route
                .hops
                .iter()
                .for_each(|hop| trace.emit(vhost_name, || Transition::Routed(hop.clone())));
            if route.is_empty() {
                let (exchange, routing_key) = (name.clone(), Name::lossy(message.routing_key));
                trace.emit(vhost_name, || Transition::Unroutable { exchange, routing_key });
            }
        }
        Ok(route)
    }

    /// Fails if finding the route would take more than [`ROUTING_STEPS`].
    #[inline(always)]
    pub fn find(
        &mut self,
        topology: &Topology,
        exchange: ExchangeKey,
        message: &Message,
        explains: bool,
        budget: &mut Budget,
    ) -> Result<&Route, Error> {
        let is_cached = self.cached == Some((exchange, topology.version))
            && self.cached_routing_key == message.routing_key
            && self.explains == explains
            && !message.envelope.has_cc_keys;
        if !is_cached {
            self.explains = explains;
            let result = self.search(topology, exchange, *message);
            budget.spend(self.steps);
            result.inspect_err(|_| self.cached = None)?;
        }
        Ok(&self.route)
    }

    /// The route that was last found, and whether it depends on the routing key alone.
    pub fn last_route(&self) -> (&Route, bool) {
        (&self.route, self.cached.is_some())
    }

    #[inline(never)]
    fn search(
        &mut self,
        topology: &Topology,
        first: ExchangeKey,
        message: Message,
    ) -> Result<(), Error> {
        let Route { queues, delayed_exchanges, is_reply, hops, .. } = &mut self.route;
        queues.clear();
        delayed_exchanges.clear();
        hops.clear();
        (*is_reply, self.steps) = (false, 0);
        self.to_visit.clear();
        self.cached = (!message.envelope.has_cc_keys).then_some((first, topology.version));
        message.routing_key.clone_into(&mut self.cached_routing_key);

        self.visit(topology, first, &message)?;
        if !self.to_visit.is_empty() {
            self.visited = BTreeSet::from([first]);
            while let Some(next) = self.to_visit.pop() {
                if self.visited.insert(next) {
                    self.steps += 4;
                    self.visit(topology, next, &message)?;
                }
            }
        }
        self.route.queues.sort_unstable();
        self.route.queues.dedup();
        self.route.note_deduplication(topology, first);
        Ok(())
    }

    fn visit(
        &mut self,
        topology: &Topology,
        key: ExchangeKey,
        message: &Message,
    ) -> Result<(), Error> {
        let exchange = &topology.exchanges[key];
        if exchange.reads_properties() {
            self.cached = None; // The next message may have the same routing key and other headers.
        }
        if let Some(milliseconds) = exchange.delay.as_ref().and_then(|_| delay_of(message)) {
            self.route.delayed_exchanges.push(key);
            self.explain(|| Hop::Delayed { exchange: exchange.name.clone(), milliseconds });
            return Ok(());
        }
        let before = self.match_count();
        self.follow_bindings(topology, exchange, message, message.routing_key)?;
        if message.envelope.has_cc_keys && exchange.reads_routing_key() {
            self.steps += message.encoded_properties.len() / 16;
            for cc_key in message.cc_keys() {
                self.steps += 1;
                self.follow_bindings(topology, exchange, message, cc_key)?;
            }
        }
        if let Some(alternate) = &exchange.alternate
            && self.match_count() == before
            && let Some(vhost) = topology.vhosts.get(exchange.vhost)
            && let Some(&next) = vhost.exchanges.get(alternate)
        {
            self.to_visit.push(next);
            self.explain(|| Hop::ToAlternate {
                exchange: exchange.name.clone(),
                alternate: alternate.clone(),
            });
        }
        Ok(())
    }

    /// Follows each binding of `exchange` that matches.
    fn follow_bindings(
        &mut self,
        topology: &Topology,
        exchange: &Exchange,
        message: &Message,
        routing_key: &[u8],
    ) -> Result<(), Error> {
        let before = self.match_count();
        let Route { queues, is_reply, hops, .. } = &mut self.route;
        let mut found = |binding_key: &Name, destination| {
            match destination {
                Destination::Queue(queue) => queues.push(queue),
                Destination::Exchange(next) => self.to_visit.push(next),
            }
            if self.explains {
                hops.push(hop(topology, exchange, binding_key, destination));
            }
        };
        if !exchange.name.is_empty() {
            self.steps += exchange.find(message, routing_key, &mut self.active_nodes, found);
        } else if let Some(vhost) = topology.vhosts.get(exchange.vhost) {
            // The default exchange has no name, and every queue is bound to it by the queue's name.
            let named = vhost.queues.get_key_value(routing_key).or_else(|| {
                *is_reply |= routing_key.starts_with(DIRECT_REPLY_TO.as_bytes());
                vhost.reply_queues.get_key_value(routing_key)
            });
            named.into_iter().for_each(|(name, &queue)| found(name, Destination::Queue(queue)));
        }
        self.steps += (self.match_count() - before) / 2;
        if self.steps > ROUTING_STEPS {
            return Err(broker_error!(
                LimitReached,
                "routing the message through {} takes more than the limit of {ROUTING_STEPS} \
                 steps; use fewer CC and BCC keys, or fewer bindings with wildcards",
                exchange.resource()
            ));
        }
        Ok(())
    }

    fn match_count(&self) -> usize {
        self.route.queues.len() + self.to_visit.len()
    }

    fn explain(&mut self, hop: impl FnOnce() -> Hop) {
        self.route.hops.extend(self.explains.then(hop));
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

/// The milliseconds in a positive `x-delay` header, which may be a number or a string.
pub fn delay_of(message: &Message) -> Option<u64> {
    let delay = match message.broker_header("x-delay")? {
        text @ Value::Text(_) => text.as_str()?.split('.').next()?.parse::<u64>().ok()? as f64,
        other => other.as_number()?,
    };
    (delay >= 1.0).then(|| (delay as u64).min(LONGEST_WAIT))
}
