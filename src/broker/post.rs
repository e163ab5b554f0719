//! Putting a message into the queues that it is routed to.
//!
//! Publishes, commits, dead letters and delayed messages all come this way.

use std::mem;

use super::agenda::Budget;
use super::context::Context;
use super::dead_letter;
use super::exchange::Exchange;
use super::limits::DELAYED_MESSAGES;
use super::message::{Draft, Message};
use super::name::Name;
use super::queue::{DeathReason, Overflow, Queue};
use super::router::Router;
use super::topology::Topology;
use super::trace::Transition;
use crate::arena::Key;
use crate::store::Target;

/// Of a larger body the store keeps one copy, however many queues it goes to.
const COPIED_SIZE: usize = 32 << 10;

/// What became of a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    /// Some queue was full, and its publisher is to be told so.
    pub refused: bool,
    /// It went to the journal, so its confirm waits for a sync.
    pub persistent: bool,
}

/// Memory that each message uses in its turn.
#[derive(Default)]
pub struct Desk {
    pub router: Router,
    pub spare_draft: Draft,
    targets: Vec<Target>,
    /// A dead letter from each queue that has refused the message and asks for one.
    overflow: Vec<(Key<Queue>, Draft)>,
}

pub struct Post<'a> {
    pub topology: &'a mut Topology,
    pub context: &'a mut Context,
    pub desk: &'a mut Desk,
}

impl Post<'_> {
    /// Routes a message that a client has published. `count` is to follow.
    #[inline]
    pub fn route_published(&mut self, key: Key<Exchange>, message: &Message) {
        if self.context.trace.is_on() {
            let exchange = &self.topology.exchanges[key];
            self.context.trace.emit(&exchange.vhost_name, || Transition::Published {
                exchange: exchange.name.clone(),
                routing_key: Name::lossy(message.routing_key),
                size: message.body.len(),
            });
        }
        self.route(key, message);
    }

    /// Counts a publish that goes by the desk's route.
    #[inline(always)]
    pub fn count(&mut self, key: Key<Exchange>) {
        self.topology.exchanges[key].published += 1;
        self.context.traffic.published += 1;
        self.context.traffic.unroutable += u64::from(self.desk.router.route.is_nowhere());
    }

    /// Leaves the message's route on the desk, for `enqueue`.
    #[inline]
    pub fn route(&mut self, key: Key<Exchange>, message: &Message) {
        let (router, trace) = (&mut self.desk.router, &mut self.context.trace);
        let steps = router.find(self.topology, key, message, trace.is_on());
        self.context.agenda.budget.spend(steps);
        if trace.is_on() {
            let Exchange { name, vhost_name, .. } = &self.topology.exchanges[key];
            router
                .hops
                .drain(..)
                .for_each(|hop| trace.emit(vhost_name, || Transition::Routed(hop)));
            if router.route.is_nowhere() {
                let (exchange, routing_key) = (name.clone(), Name::lossy(message.routing_key));
                trace.emit(vhost_name, || Transition::Unroutable { exchange, routing_key });
            }
        }
    }

    /// Stores the draft for all on the desk's route, and wakes them. The draft may be left empty.
    #[inline(always)]
    pub fn enqueue(&mut self, draft: &mut Draft) -> Receipt {
        let receipt = self.store(draft);
        if receipt.refused {
            self.send_on_overflow();
        }
        receipt
    }

    /// A dead letter that overflows in its turn is dropped, so that this ends.
    fn send_on_overflow(&mut self) {
        for (source, mut letter) in mem::take(&mut self.desk.overflow) {
            if self.route_dead_letter(source, &letter.message()) {
                self.store(&mut letter);
            }
        }
        self.desk.overflow.clear();
    }

    fn store(&mut self, draft: &mut Draft) -> Receipt {
        let Desk { router, targets, overflow, .. } = &mut *self.desk;
        let Context { store, agenda, trace, now, .. } = &mut *self.context;
        let (Message { envelope, body, .. }, mut refused) = (draft.message(), false);
        let body_size = body.len();
        let mut persistent = false;
        targets.clear();
        for &key in &router.route.queues {
            // A transaction's route may be older than the queue's deletion.
            let Some(queue) = self.topology.queues.get_mut(key) else { continue };
            if queue.would_refuse(body_size, store) {
                refused = true;
                trace.emit(&queue.vhost_name, || Transition::Refused { queue: queue.name.clone() });
                if queue.settings.overflow == Overflow::RejectPublishDlx {
                    let letter = dead_letter::write(
                        queue,
                        &draft.message(),
                        DeathReason::MaxLength,
                        now.wall,
                    );
                    overflow.extend(letter.map(|letter| (key, letter)));
                    agenda.budget.spend(Budget::HEAVY);
                }
                continue;
            }
            let target = queue.admit(envelope, store);
            persistent |= target.persistent;
            targets.push(target);
            trace.emit(&queue.vhost_name, || Transition::Queued { queue: queue.name.clone() });
            agenda.queues.push(key);
        }
        for &key in &router.route.delays {
            let Some(Exchange { delay: Some(delay), durable, .. }) =
                self.topology.exchanges.get(key)
            else {
                continue;
            };
            let counts = store.counts(delay.lane);
            if counts.ready + counts.held >= DELAYED_MESSAGES {
                refused = true;
                continue;
            }
            persistent |= durable;
            targets.push(Target { lane: delay.lane, persistent: *durable });
            agenda.delays.push(key);
        }
        agenda.budget.spend(targets.len() * (1 + body_size.min(COPIED_SIZE) / 512));
        if !targets.is_empty() {
            store.append(targets, &mut draft.bytes, body_size as u32);
        }
        Receipt { refused, persistent }
    }

    /// Whether a queue on the desk's route is too full for the draft.
    pub fn any_would_refuse(&self, draft: &Draft) -> bool {
        let (body_size, store) = (draft.message().body.len(), &self.context.store);
        let mut queues = self.desk.router.route.queues.iter();
        queues.any(|&queue| self.topology.queues[queue].would_refuse(body_size, store))
    }

    /// Routes a dead letter from `source`, leaving out the queues in which it would go round in
    /// circles. Returns whether its exchange has any route for it.
    pub fn route_dead_letter(&mut self, source: Key<Queue>, letter: &Message) -> bool {
        let vhost = self.topology.vhosts.get(self.topology.queues[source].vhost);
        let Some(&exchange) = vhost.and_then(|vhost| vhost.exchanges.get(letter.exchange)) else {
            return false;
        };
        self.route(exchange, letter);
        let route = &mut self.desk.router.route;
        let is_routed = !route.is_nowhere();
        route
            .queues
            .retain(|&queue| !dead_letter::is_cycle(letter, &self.topology.queues[queue].name));
        is_routed
    }
}
