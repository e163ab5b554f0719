//! Queues. Their counts are read from the store, so they are exact.

use serde_json::json;

use super::{clients, node};
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Outcome, Reply};
use crate::admin::json::Object;
use crate::admin::listing::Rows;
use crate::admin::{Backend, rates};
use crate::broker::definitions::QueueDefinition;
use crate::broker::definitions::VirtualHost;
use crate::broker::definitions::access::Right;
use crate::broker::keys::QueueKey;
use crate::broker::name::Name;
use crate::broker::queue::{KeyCache, Queue, SideLane};
use crate::broker::routing::DeleteIf;
use crate::broker::stats::{ByReason, Histogram, WaitTimes};
use crate::broker::{Broker, Caller, Error};
use crate::message::{ArrayBuf, Value};
use crate::store::Counts;
use crate::time::Utc;

pub fn keys(vhosts: &[&VirtualHost]) -> Vec<QueueKey> {
    vhosts.iter().flat_map(|vhost| vhost.queues.values().copied()).collect()
}

pub fn totals(broker: &Broker, vhosts: &[&VirtualHost]) -> Counts {
    let queues = vhosts.iter().flat_map(|vhost| vhost.queues.values());
    queues.map(|&key| broker.topology().queues[key].counts(broker.store())).sum()
}

pub fn describe_depth(counts: Counts, object: &mut Object) {
    object
        .field("messages_ready", counts.ready)
        .field("messages_unacknowledged", counts.held - counts.waiting)
        .field("messages", counts.ready + counts.held);
}

pub fn describe(backend: &mut Backend, &key: &QueueKey, object: &mut Object) -> Option<()> {
    let broker = &*backend.broker;
    let queue = broker.topology().queues.get(key)?;
    let counts = queue.counts(broker.store());
    let waiting = |lane| queue.lanes.side_count(lane, broker.store());
    object
        .field("name", &queue.name)
        .field("vhost", &queue.vhost_name)
        .field("durable", queue.is_durable())
        .field("auto_delete", queue.auto_delete)
        .field("arguments", &queue.arguments);
    describe_depth(counts, object);
    describe_drops(&queue.drops, object);
    describe_keys(queue.deduplication_keys.as_deref(), object);
    object
        .field("type", queue.settings.kind.name())
        .field("exclusive", queue.owner.is_some())
        .field("state", if queue.is_paused { "paused" } else { "running" })
        .field("node", node::NAME)
        .field("consumers", queue.consumers.members().len())
        .field("message_bytes", counts.ready_weight + counts.held_weight)
        .field("message_bytes_ready", counts.ready_weight)
        .field("message_bytes_unacknowledged", counts.held_weight - counts.waiting_weight)
        .field("messages_waiting_for_room", waiting(SideLane::WaitingForRoom))
        .field("messages_dlx", waiting(SideLane::UndeliveredDeadLetters))
        .field("messages_delayed", counts.waiting)
        .field("memory", size_of::<Queue>())
        .field("policy", &queue.policy.name)
        .field("operator_policy", &queue.policy.operator_name)
        .field("effective_policy_definition", &queue.policy.definition);
    if let Some(offsets) = queue.stream.as_ref().map(|stream| stream.offsets(broker.store())) {
        object.field("first_offset", offsets.start).field("next_offset", offsets.end);
    }
    describe_waits(queue, broker, object);
    if queue.earlier_arguments().next().is_some() {
        object.field(
            "earlier_arguments",
            Value::from(&queue.earlier_arguments().collect::<ArrayBuf>()),
        );
    }
    if !queue.policy.skipped.is_empty() {
        let describe = |(name, key): &(Name, _)| json!({ "name": &**name, "unsupported_key": key });
        let skipped = queue.policy.skipped.iter().map(describe).collect::<serde_json::Value>();
        object.field("skipped_policies", skipped);
    }
    if queue.traffic.published + queue.traffic.delivered > 0 {
        let ([counters @ .., _], now) = (rates::counters(&queue.traffic), broker.now().moment);
        object.object("message_stats", |it| {
            backend.rates.queues.of(key).describe(&counters, now, it)
        });
    }
    Some(())
}

pub fn describe_keys(keys: Option<&KeyCache>, object: &mut Object) {
    object
        .field("messages_deduplicated", keys.map_or(0, |keys| keys.duplicates))
        .field("deduplication_keys", keys.map_or(0, KeyCache::count));
}

fn describe_waits(queue: &Queue, broker: &Broker, object: &mut Object) {
    let (waits, now) = (&queue.wait_statistics, broker.broker_time());
    let utilisation = waits.utilisation(!queue.consumers.members().is_empty(), now);
    let utilisation = json!(utilisation as f64 / 1000.0);
    let idle_since = waits.idle_time(now).map(|time| Utc(broker.now().wall.saturating_sub(time)));
    object
        .field("head_message_age", waits.head_age(now))
        .field("head_message_timestamp", waits.head_timestamp())
        .field("consumer_utilisation", &utilisation)
        .field("consumer_capacity", &utilisation)
        .optional("idle_since", idle_since.map(|time| time.to_string().replace('Z', "+00:00")));
    let Some(times) = &waits.times else { return };
    for (name, histogram) in
        [("time_to_delivery", &times.to_delivery), ("time_to_ack", &times.to_ack)]
    {
        let (bounds, Histogram { counts, sum }) = (WaitTimes::BOUNDS, histogram);
        object.field(name, json!({ "bounds": bounds, "counts": counts, "sum": sum }));
    }
}

/// How many messages have been dropped, for each reason that has occurred.
pub fn describe_drops(drops: &ByReason, object: &mut Object) {
    object.object("messages_dropped", |by_reason| {
        drops.iter().for_each(|(reason, count)| _ = by_reason.field(reason.name(), count));
    });
}

pub fn list(call: &mut Call) -> Outcome {
    Rows::new(keys(&call.vhosts()?), describe).list(call)
}

pub fn get(call: &mut Call) -> Outcome {
    let key = call.queue("name").map_err(|_| Failure::not_found())?;
    let rows = Rows::new([key], |backend, key, object| {
        describe(backend, key, object)?;
        let (queue, store) = (&backend.broker.topology().queues[*key], backend.broker.store());
        clients::describe_consumers(backend.broker, queue.consumers.members().iter(), object);
        if let Some(stream) = &queue.stream {
            object.objects("positions", stream.positions.iter(), |(name, offset), position| {
                let lag = stream.lag_at(offset, store);
                position.field("name", name).field("offset", offset).field("lag", lag);
            });
        }
        Some(())
    });
    rows.first(call)
}

pub fn put(call: &mut Call) -> Outcome {
    let (vhost, name) = (call.vhost()?, call.fields.name("name")?);
    let arguments = call.fields.table("arguments")?;
    let definition = QueueDefinition {
        name: &name,
        durable: call.fields.flag_or("durable", false)?,
        auto_delete: call.fields.flag_or("auto_delete", false)?,
        arguments: arguments.as_table(),
        ..Default::default()
    };
    let is_new = vhost.queue(&name).is_err();
    call.backend.broker.declare_queue(&call.in_vhost()?, &definition)?;
    job::stored(is_new)
}

/// The queue in the path, if the caller has `right` to it and it is not exclusive.
pub fn usable(call: &Call, right: Right) -> Result<QueueKey, Failure> {
    call.queue("name")?;
    Ok(call.broker().find_queue(&call.in_vhost()?, call.fields.text("name")?, Some(right))?)
}

pub fn delete(call: &mut Call) -> Outcome {
    call.queue("name").map_err(|_| Failure::not_found())?;
    let only_if =
        DeleteIf { unused: call.request.flag("if-unused"), empty: call.request.flag("if-empty") };
    dropped(call.backend.broker.delete_queue(
        &call.in_vhost()?,
        call.fields.text("name")?,
        only_if,
    )?)
}

pub fn purge(call: &mut Call) -> Outcome {
    call.queue("name")?;
    dropped(call.backend.broker.purge_queue(&call.in_vhost()?, call.fields.text("name")?)?)
}

pub fn pause(call: &mut Call) -> Outcome {
    alter(call, |broker, caller, name| broker.set_queue_paused(caller, name, true))
}

pub fn resume(call: &mut Call) -> Outcome {
    alter(call, |broker, caller, name| broker.set_queue_paused(caller, name, false))
}

pub fn set_arguments(call: &mut Call) -> Outcome {
    call.fields.required("arguments")?;
    let arguments = call.fields.table("arguments")?;
    alter(call, |broker, caller, name| {
        broker.set_queue_arguments(caller, name, arguments.as_table())
    })
}

pub fn forget_earlier_arguments(call: &mut Call) -> Outcome {
    alter(call, Broker::forget_earlier_arguments)
}

fn alter(
    call: &mut Call,
    change: impl FnOnce(&mut Broker, &Caller, &str) -> Result<(), Error>,
) -> Outcome {
    call.queue("name").map_err(|_| Failure::not_found())?;
    let caller = call.in_vhost()?;
    change(call.backend.broker, &caller, call.fields.text("name")?)?;
    job::no_content()
}

/// Forgets where a stream's named consumer has got to.
pub fn forget_position(call: &mut Call) -> Outcome {
    let key = usable(call, Right::Read)?;
    match call.backend.broker.forget_position(key, call.fields.text("consumer")?) {
        true => Ok(Reply::Now(Response::empty(204))),
        false => Err(Failure::not_found()),
    }
}

fn dropped(messages: u64) -> Outcome {
    Ok(Reply::Now(Response::empty(204).with("X-Message-Count", messages.to_string())))
}
