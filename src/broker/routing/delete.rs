//! Deleting queues, exchanges and bindings.
//!
//! A queue or exchange loses its name and its record at once, so no client can reach it any more.
//! If it has many bindings, it stays in its arena while those are removed over the next turns. A
//! queue also stays until its pending dead letters have been sent on.

use std::time::Duration;

use super::topology::{BindingId, Footprint, Topology};
use crate::broker::context::Context;
use crate::broker::definitions::QueueKind;
use crate::broker::error::Error;
use crate::broker::keys::{Destination, ExchangeKey, QueueKey};
use crate::broker::name::Resource;
use crate::broker::outcome::DropReason;
use crate::broker::schedule::Timer;
use crate::broker::trace::Change;
use crate::broker_error;
use crate::store::{Counts, LaneKey};

const BINDINGS_AT_ONCE: usize = 256;

/// The conditions of a deletion.
#[derive(Clone, Copy, Default)]
pub struct DeleteIf {
    pub unused: bool,
    pub empty: bool,
}

impl Topology {
    /// Returns how many ready messages were deleted with it. As in RabbitMQ, a stream reports none.
    pub fn delete_queue(
        &mut self,
        key: QueueKey,
        only_if: DeleteIf,
        context: &mut Context,
    ) -> Result<u64, Error> {
        let queue = &self.queues[key];
        let (resource, ready) = (queue.resource(), queue.counts(&context.store).ready);
        if queue.settings.kind == QueueKind::Quorum && (only_if.unused || only_if.empty) {
            let flag = if only_if.unused { "if-unused" } else { "if-empty" };
            return Err(broker_error!(
                Unsupported,
                "cannot delete {resource}. queue.delete operations with {flag} flag set are not \
                 supported by quorum queues"
            ));
        }
        if only_if.empty && ready + queue.waiting_count(&context.store) > 0 {
            return Err(broker_error!(Invalid, "{resource} not empty"));
        }
        if only_if.unused && !queue.consumers.members().is_empty() {
            return Err(broker_error!(Invalid, "{resource} in use"));
        }
        let is_stream = queue.settings.kind == QueueKind::Stream;
        self.remove(Destination::Queue(key), context);
        Ok(if is_stream { 0 } else { ready })
    }

    /// Deletes the queue if it has been unused for as long as `x-expires` allows, and otherwise
    /// sets a timer for when it will have been.
    pub fn expire_queue(&mut self, key: QueueKey, context: &mut Context) {
        let Some(queue) = self.queues.get(key) else { return };
        let expires = queue.settings.expires.filter(|_| queue.consumers.members().is_empty());
        let Some(expiry) = expires.map(|time| queue.last_used + time) else { return };
        let may_have_expired_messages = queue.settings.dead_letter.is_some()
            && !queue.head_is_checked
            && queue.counts(&context.store).ready > 0;
        if expiry > context.now.moment {
            context.schedule.set(Timer::QueueExpiry(key), expiry);
        } else if may_have_expired_messages {
            // Dispatch must dead-letter those first.
            context.work.queues.push(key);
            context
                .schedule
                .set(Timer::QueueExpiry(key), context.now.moment + Duration::from_millis(10));
        } else {
            self.remove(Destination::Queue(key), context);
        }
    }

    /// Returns whether there was such a binding.
    pub fn unbind(&mut self, binding: BindingId, context: &mut Context) -> bool {
        let source = binding.source;
        let existed = self.remove_binding(binding, context);
        if existed && self.should_auto_delete(source) {
            self.remove(Destination::Exchange(source), context);
        }
        existed
    }

    /// Removes a queue or an exchange, and each auto-delete exchange that thereby loses its last
    /// binding. It does nothing if the target is gone already.
    pub fn remove(&mut self, target: Destination, context: &mut Context) {
        let (mut to_remove, mut allowance) = (vec![target], BINDINGS_AT_ONCE);
        while let Some(target) = to_remove.pop() {
            if self.remove_name(target, context).is_none() {
                continue;
            }
            while allowance > 0
                && let Some(binding) = self.any_binding(target)
            {
                let source = binding.source;
                self.remove_binding(binding, context);
                to_remove.extend(
                    self.should_auto_delete(source).then_some(Destination::Exchange(source)),
                );
                allowance -= 1;
            }
            match target {
                _ if allowance == 0 => context.work.to_delete.push_back(target),
                Destination::Queue(key) => self.free_queue(key, context),
                Destination::Exchange(key) => self.free_exchange(key, context),
            }
        }
    }

    /// Takes away its name and its record, if it still has them. `None` if it is gone altogether.
    fn remove_name(&mut self, target: Destination, context: &mut Context) -> Option<()> {
        let was_deleted = match target {
            Destination::Queue(key) => self.queues.get(key)?.is_deleted,
            Destination::Exchange(key) => self.exchanges.get(key)?.is_deleted,
        };
        if !was_deleted {
            self.trace_change(target, Change::Removed, context);
        }
        let record = match target {
            Destination::Queue(key) => {
                let queue = self.queues.get_mut(key)?;
                if !queue.is_deleted
                    && let Some(vhost) = self.vhosts.get_mut(queue.vhost)
                {
                    vhost.queues.remove(&queue.name);
                    vhost.reply_queues.remove(&queue.name);
                }
                queue.is_deleted = true;
                queue.stream.take().into_iter().for_each(|mut it| it.erase_records(context));
                queue.purge(DropReason::Deleted, context);
                queue.record.take()
            }
            Destination::Exchange(key) => {
                let exchange = self.exchanges.get_mut(key)?;
                if !exchange.is_deleted
                    && let Some(vhost) = self.vhosts.get_mut(exchange.vhost)
                {
                    vhost.exchanges.remove(&exchange.name);
                }
                exchange.is_deleted = true;
                exchange.record.take()
            }
        };
        context.erase(record);
        self.note_change(context);
        Some(())
    }

    /// A binding that leads to `target`, or else one that leads from it.
    fn any_binding(&mut self, target: Destination) -> Option<BindingId> {
        let inbound = self.inbound(target).last().cloned();
        let (source, group, binding) = match (inbound, target) {
            (Some((source, key)), _) => {
                let group = self.exchanges[source].bindings.group(key.as_bytes())?;
                (source, group, group.to(target).next()?)
            }
            (None, Destination::Exchange(source)) => {
                let group = self.exchanges[source].bindings.groups().next()?;
                (source, group, group.bindings.front()?)
            }
            (None, Destination::Queue(_)) => return None,
        };
        let (destination, arguments) = (binding.destination, binding.arguments.clone());
        Some(BindingId { source, key: group.key.clone(), destination, arguments })
    }

    /// Returns whether there was such a binding.
    fn remove_binding(&mut self, id: BindingId, context: &mut Context) -> bool {
        let exchange = &mut self.exchanges[id.source];
        let Some(binding) = exchange.bindings.remove(&id.key, id.destination, &id.arguments) else {
            return false;
        };
        self.trace_binding(&id, Change::Removed, context);
        let exchange = &self.exchanges[id.source];
        Footprint::of_binding(exchange.kind, &id).release(exchange.vhost, context);
        let group = exchange.bindings.group(id.key.as_bytes());
        // Removing it has moved the bindings that came after it in its group.
        context.budget.spend(32 + group.map_or(0, |group| group.bindings.len() / 256));
        if group.is_none_or(|group| group.to(id.destination).next().is_none()) {
            self.inbound(id.destination).remove(&(id.source, id.key));
        }
        self.binding_count -= 1;
        context.erase(binding.record);
        self.note_change(context);
        true
    }

    fn should_auto_delete(&self, key: ExchangeKey) -> bool {
        let exchange = &self.exchanges[key];
        exchange.auto_delete && exchange.bindings.is_empty()
    }

    fn free_queue(&mut self, key: QueueKey, context: &mut Context) {
        let queue = &self.queues[key];
        context.work.consumers_to_cancel.extend(queue.consumers.members().iter());
        if queue.has_pending_dead_letters(&context.store) {
            return context.work.queues.push(key); // Dispatch sends them on, and then deletes it again.
        }
        let Some(mut queue) = self.queues.remove(key) else { return };
        Footprint::of_queue(&queue).release(queue.vhost, context);
        let dropped = queue.lanes.all().map(|lane| delete_lane(lane, context)).sum();
        queue.count_drops(DropReason::Deleted, dropped, context);
        queue.charge_timers(context);
        queue.deduplication_keys.into_iter().for_each(|keys| keys.delete(context));
        for timer in
            [Timer::MessageExpiry, Timer::MessageDue, Timer::QueueExpiry, Timer::RetryDeadLetters]
        {
            context.schedule.cancel(timer(key));
        }
        context.work.waiting_for_route.remove(&key);
    }

    fn free_exchange(&mut self, key: ExchangeKey, context: &mut Context) {
        let Some(exchange) = self.exchanges.remove(key) else { return };
        Footprint::of(&exchange.name, exchange.arguments.as_table())
            .release(exchange.vhost, context);
        exchange.deduplication_keys.into_iter().for_each(|keys| keys.delete(context));
        if let Some(mut delay) = exchange.delay {
            let resource = Resource::exchange(&exchange.name, &exchange.vhost_name);
            let dropped = delete_lane(delay.lane, context);
            delay.drops.count_drops(&mut context.drops, resource, DropReason::Deleted, dropped);
            delay.timers.charge(exchange.vhost, [], context);
            context.schedule.cancel(Timer::Delay(key));
        }
    }
}

/// Returns how many messages were still in it.
fn delete_lane(lane: LaneKey, context: &mut Context) -> u64 {
    let Counts { ready, held, .. } = context.store.counts(lane);
    context.store.delete_lane(lane);
    context.work.waiting_for_disk.remove(&lane);
    ready + held
}
