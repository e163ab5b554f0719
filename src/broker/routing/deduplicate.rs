//! Deduplication: a publish is left out wherever its key is known already.
//!
//! Only a message that is new to its queues can be a duplicate. Dead letters and moved messages
//! never are, but their keys are remembered like any other.

use super::enqueue::{Duplicates, Enqueued, WhenFull};
use super::router::Route;
use super::topology::Topology;
use crate::broker::context::Context;
use crate::broker::keys::{Destination, ExchangeKey, QueueKey, VhostKey};
use crate::broker::limits::LONGEST_WAIT;
use crate::broker::message_timers::MessageTimers;
use crate::broker::name::Name;
use crate::broker::queue::{FOR_EVER, KEY_LANE, KeyCache, MessageKey, QueueLanes, SideLane};
use crate::broker::trace::Transition;
use crate::message::{Draft, Message};
use crate::store::{LaneKey, Owner, RecordId};

impl Topology {
    /// Enqueues a message whose route deduplicates, and remembers its keys.
    #[inline(never)]
    pub(super) fn enqueue_deduplicating(
        &mut self,
        route: &Route,
        draft: &mut Draft,
        when_full: WhenFull,
        duplicates: Duplicates,
        context: &mut Context,
    ) -> Enqueued {
        let (message, is_new) = (draft.message(), duplicates == Duplicates::LeaveOut);
        let refused = Enqueued { was_refused: true, is_persistent: false };
        // A delayed message has been confirmed, and has passed its exchange's check already.
        let is_publish = is_new && when_full == WhenFull::Refuse;
        let exchange = route.deduplicating_exchange.filter(|_| is_publish);
        let in_exchange = exchange.and_then(|key| self.key_in_exchange(key, route, &message));
        if let Some((key, message_key, _)) = in_exchange {
            if self.is_duplicate_in_exchange(key, message_key, context) {
                return Enqueued { was_refused: false, is_persistent: message_key.is_persistent() };
            } else if !MessageTimers::has_room(self.exchanges[key].vhost, context) {
                return refused;
            }
        }

        let (mut keys, mut duplicates, mut has_persistent_twin) = (Vec::new(), Vec::new(), false);
        for &key in &route.queues {
            let Some(queue) = self.queues.get_mut(key) else { continue };
            let Some(settings) = &queue.settings.deduplication else { continue };
            context.budget.spend(4 + message.encoded_properties.len() / 128);
            let is_persistent = queue.keeps_across_restart(message.envelope);
            let Some(message_key) = settings.key_of(&message, is_persistent) else { continue };
            if let Some(cache) = queue.deduplication_keys.as_mut().filter(|_| is_new)
                && cache.knows(message_key, &queue.lanes, settings, context)
            {
                count_duplicate(cache, (&queue.name, &queue.vhost_name), true, context);
                has_persistent_twin |= is_persistent;
                duplicates.push(key);
            } else if MessageTimers::has_room(queue.vhost, context) {
                keys.push((key, message_key));
            } else if is_publish {
                return refused;
            }
        }
        let narrowed = (!duplicates.is_empty()).then(|| {
            let mut route = route.clone();
            duplicates.sort_unstable();
            route.queues.retain(|key| duplicates.binary_search(key).is_err());
            route
        });
        let route = narrowed.as_ref().unwrap_or(route);
        let mut enqueued = self.append_to_route(route, draft, when_full, context);
        self.remember_in_queues(route, &keys, context);
        if let Some((key, message_key, milliseconds)) =
            in_exchange.filter(|_| !enqueued.was_refused)
        {
            self.remember_in_exchange(key, message_key, milliseconds, context);
        }
        // The first copy may still be on its way to disk, and the next sync covers it.
        enqueued.is_persistent |= has_persistent_twin;
        enqueued
    }

    /// Called by the timer of the keys of a queue or an exchange.
    pub fn clear_keys(&mut self, owner: Destination, context: &mut Context) -> Option<()> {
        match owner {
            Destination::Queue(key) => {
                let queue = self.queues.get_mut(key)?;
                queue.deduplication_keys.as_mut()?.clear_away(
                    &queue.lanes,
                    queue.settings.deduplication.as_deref(),
                    context,
                );
            }
            Destination::Exchange(key) => {
                let exchange = self.exchanges.get_mut(key)?;
                exchange.deduplication_keys.as_mut()?.clear_away(
                    &QueueLanes::default(),
                    exchange.deduplication.as_deref(),
                    context,
                );
            }
        }
        Some(())
    }

    /// At a start: gives a queue or an exchange the keys in `lane`.
    pub fn restore_keys(&mut self, owner: Destination, lane: LaneKey, context: &mut Context) {
        let unread = match owner {
            Destination::Queue(key) => {
                let queue = &mut self.queues[key];
                let cache =
                    queue.deduplication_keys.insert(KeyCache::new(owner, queue.vhost, lane));
                cache.restore(&queue.lanes, queue.settings.deduplication.as_deref(), context)
            }
            Destination::Exchange(key) => {
                let exchange = &mut self.exchanges[key];
                let cache =
                    exchange.deduplication_keys.insert(KeyCache::new(owner, exchange.vhost, lane));
                cache.restore(&QueueLanes::default(), exchange.deduplication.as_deref(), context)
            }
        };
        if unread > 0 {
            let finding = format!("{} lost deduplication keys", self.resource(owner));
            context.store.report_damage(finding);
        }
    }

    /// The message's key, and for how many milliseconds the exchange is to remember it.
    fn key_in_exchange(
        &self,
        key: ExchangeKey,
        route: &Route,
        message: &Message,
    ) -> Option<(ExchangeKey, MessageKey, u64)> {
        let exchange = self.exchanges.get(key)?;
        let settings = exchange.deduplication.as_ref()?;
        // A key must not outlive a message that a restart loses.
        let mut queues = route.queues.iter().filter_map(|&key| self.queues.get(key));
        let is_persistent = queues.any(|it| it.keeps_across_restart(message.envelope))
            || route
                .delayed_exchanges
                .iter()
                .any(|&key| self.exchanges.get(key).is_some_and(|it| it.durable));
        let own_ttl = message.headers().count("x-cache-ttl").map(|ttl| ttl.min(LONGEST_WAIT));
        let milliseconds = own_ttl.or(settings.ttl).unwrap_or(FOR_EVER);
        Some((key, settings.key_of(message, is_persistent)?, milliseconds))
    }

    fn is_duplicate_in_exchange(
        &mut self,
        key: ExchangeKey,
        message_key: MessageKey,
        context: &mut Context,
    ) -> bool {
        let exchange = &mut self.exchanges[key];
        let (Some(cache), Some(settings)) =
            (&mut exchange.deduplication_keys, &exchange.deduplication)
        else {
            return false;
        };
        let is_known = cache.knows(message_key, &QueueLanes::default(), settings, context);
        if is_known {
            count_duplicate(cache, (&exchange.name, &exchange.vhost_name), false, context);
        }
        is_known
    }

    fn remember_in_exchange(
        &mut self,
        key: ExchangeKey,
        message_key: MessageKey,
        milliseconds: u64,
        context: &mut Context,
    ) {
        let exchange = &mut self.exchanges[key];
        let Some(settings) = &exchange.deduplication else { return };
        let cache = exchange.deduplication_keys.get_or_insert_with(|| {
            new_cache(Destination::Exchange(key), exchange.vhost, exchange.record, context)
        });
        cache.hold_for(message_key, milliseconds, settings, context);
    }

    /// Gives each queue that has just taken the message its key. `keys` and the store's targets are
    /// both in the order of the route.
    fn remember_in_queues(
        &mut self,
        route: &Route,
        keys: &[(QueueKey, MessageKey)],
        context: &mut Context,
    ) {
        let (mut targets, mut keys) = (self.targets.iter().peekable(), keys.iter().peekable());
        for &key in &route.queues {
            let message_key = keys.next_if(|(own, _)| *own == key);
            let Some(queue) = self.queues.get_mut(key) else { continue };
            let target = targets.next_if(|target| queue.lanes.index_of(target.lane).is_some());
            let (Some(target), Some(&(_, message_key)), Some(settings)) =
                (target, message_key, &queue.settings.deduplication)
            else {
                continue;
            };
            let cache = queue.deduplication_keys.get_or_insert_with(|| {
                new_cache(Destination::Queue(key), queue.vhost, queue.record, context)
            });
            if queue.stream.is_some() {
                cache.hold_for(message_key, settings.ttl.unwrap_or(FOR_EVER), settings, context);
            } else if queue.lanes.get(SideLane::Refused as u16) != Some(target.lane) {
                cache.hold_for_last(message_key, target.lane, &queue.lanes, context);
            }
        }
    }
}

fn new_cache(
    owner: Destination,
    vhost: VhostKey,
    record: Option<RecordId>,
    context: &mut Context,
) -> Box<KeyCache> {
    let lane = context.store.create_lane(record.map(|record| Owner { record, index: KEY_LANE }));
    KeyCache::new(owner, vhost, lane)
}

fn count_duplicate(
    cache: &mut KeyCache,
    (name, vhost): (&Name, &Name),
    is_queue: bool,
    context: &mut Context,
) {
    cache.duplicates += 1;
    context.activity.duplicates += 1;
    context.trace.emit(vhost, || Transition::Duplicate { name: name.clone(), is_queue });
}
