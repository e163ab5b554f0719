//! How queues, exchanges and bindings go.
//!
//! A queue or exchange loses its name and its record at once. With many bindings it then lingers,
//! out of every client's reach, while chores cut them; so a binding never outlives either end. A
//! queue also lingers until the messages that died in it have gone on.

use std::hint::black_box;
use std::mem;

use super::{BindingId, BindingRequest, Editor};
use crate::arena::Key;
use crate::broker::agenda::{Budget, Chore, Timer};
use crate::broker::exchange::{Destination, Exchange};
use crate::broker::limits::{binding_bulk, bulk};
use crate::broker::queue::Queue;
use crate::store::LaneKey;

const BINDINGS_PER_SLICE: usize = 512;
/// The name of whatever lingers. Nobody can declare it.
const DELETED: &str = "amq.deleted";

impl Editor<'_> {
    /// Does nothing if the queue is gone already.
    pub fn remove_queue(&mut self, key: Key<Queue>) {
        self.remove(Destination::Queue(key));
    }

    /// Returns whether there was such a binding.
    pub fn unbind(&mut self, request: BindingRequest) -> bool {
        let BindingRequest { source, destination, binding_key, arguments } = request;
        let (key, arguments) = (binding_key.into(), arguments.canonical());
        let was_there = self.cut(BindingId { source, key, destination, arguments });
        if was_there && self.is_abandoned(source) {
            self.remove(Destination::Exchange(source));
        }
        was_there
    }

    /// Also removes each auto-delete exchange that loses its last binding, and so on up a chain.
    pub(super) fn remove(&mut self, first: Destination) {
        let (mut doomed, mut allowance) = (vec![first], BINDINGS_PER_SLICE);
        while let Some(target) = doomed.pop() {
            if self.withdraw(target).is_none() {
                continue;
            }
            while allowance > 0
                && let Some(binding) = self.any_binding(target)
            {
                let source = binding.source;
                self.cut(binding);
                doomed.extend(self.is_abandoned(source).then_some(Destination::Exchange(source)));
                allowance -= 1;
            }
            if allowance > 0 {
                self.free(target);
            } else {
                self.context.agenda.chores.push_back(Chore::Delete(target));
                // glibc merges the small blocks that were freed only when a large one is asked for.
                // Left to the end, that would be one long step.
                drop(black_box(Vec::<u8>::with_capacity(4096)));
            }
        }
    }

    /// Takes away its name and its record. `None` if it is gone already.
    fn withdraw(&mut self, target: Destination) -> Option<()> {
        let vhosts = &mut self.topology.vhosts;
        let record = match target {
            Destination::Queue(key) => {
                let queue = self.topology.queues.get_mut(key)?;
                let name = mem::replace(&mut queue.name, DELETED.into());
                if let Some(vhost) = vhosts.get_mut(queue.vhost) {
                    vhost.queues.remove(&name);
                    vhost.reply_queues.remove(&name);
                }
                queue.former_name.get_or_insert(name);
                queue.lanes.iter().for_each(|lane| _ = self.context.store.purge(lane));
                queue.record.take()
            }
            Destination::Exchange(key) => {
                let exchange = self.topology.exchanges.get_mut(key)?;
                let name = mem::replace(&mut exchange.name, DELETED.into());
                vhosts.get_mut(exchange.vhost).map(|vhost| vhost.exchanges.remove(&name));
                exchange.record.take()
            }
        };
        self.context.erase(record);
        self.context.agenda.budget.spend(Budget::HEAVY);
        Some(())
    }

    /// A binding that leads to `target`, or else one that leads from it.
    fn any_binding(&mut self, target: Destination) -> Option<BindingId> {
        let inbound = self.topology.inbound(target).last().cloned();
        let exchanges = &self.topology.exchanges;
        let (source, group, binding) = match (inbound, target) {
            (Some((source, key)), _) => {
                let group = exchanges[source].bindings.group(key.as_bytes())?;
                (source, group, group.to(target).next()?)
            }
            (None, Destination::Exchange(source)) => {
                let group = exchanges[source].bindings.groups().next()?;
                (source, group, group.bindings.front()?)
            }
            (None, Destination::Queue(_)) => return None,
        };
        let (destination, arguments) = (binding.destination, binding.arguments.clone());
        Some(BindingId { source, key: group.key.clone(), destination, arguments })
    }

    /// Returns whether there was such a binding.
    fn cut(&mut self, BindingId { source, key, destination, arguments }: BindingId) -> bool {
        let Exchange { bindings, kind, .. } = &mut self.topology.exchanges[source];
        let Some(binding) = bindings.remove(&key, destination, &arguments) else { return false };
        self.context.bulk -= binding_bulk(*kind, &key, arguments.as_table());
        let group = bindings.group(key.as_bytes());
        self.context
            .agenda
            .budget
            .spend(Budget::HEAVY + group.map_or(0, |it| it.bindings.len() / 256));
        if group.is_none_or(|group| group.to(destination).next().is_none()) {
            self.topology.inbound(destination).remove(&(source, key));
        }
        self.topology.binding_count -= 1;
        self.context.erase(binding.record);
        true
    }

    fn is_abandoned(&self, key: Key<Exchange>) -> bool {
        let exchange = &self.topology.exchanges[key];
        exchange.auto_delete && exchange.bindings.is_empty()
    }

    /// It has no binding left.
    fn free(&mut self, target: Destination) {
        match target {
            Destination::Queue(key) => {
                let Some(queue) = self.topology.queues.get(key) else { return };
                self.context.agenda.orphans.extend(queue.consumers.members());
                if queue.owes_dead_letters() {
                    return self.context.agenda.queues.push(key); // Its dispatch brings it back here.
                }
                let Some(queue) = self.topology.queues.remove(key) else { return };
                self.context.bulk -= bulk(queue.arguments.as_table());
                queue.lanes.iter().for_each(|lane| self.delete_lane(lane));
                let agenda = &mut self.context.agenda;
                for timer in [Timer::QueueHead, Timer::QueueUnused, Timer::Stranded] {
                    agenda.timers.cancel(timer(key));
                }
            }
            Destination::Exchange(key) => {
                let Some(exchange) = self.topology.exchanges.remove(key) else { return };
                self.context.bulk -= bulk(exchange.arguments.as_table());
                exchange.delay.iter().for_each(|delay| self.delete_lane(delay.lane));
                self.context.agenda.timers.cancel(Timer::Delay(key));
            }
        }
    }

    fn delete_lane(&mut self, lane: LaneKey) {
        self.context.store.delete_lane(lane);
        self.context.agenda.loading.remove(&lane);
    }
}
