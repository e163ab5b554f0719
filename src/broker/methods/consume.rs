//! Asking for messages: `basic.qos`, `basic.consume`, `basic.cancel` and `basic.get`.

use std::time::Duration;

use super::{Progress, Request};
use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::agenda::Budget;
use crate::broker::arguments::{self, OF_CONSUMERS};
use crate::broker::clients::{Consumer, Crowded, Standing, Window};
use crate::broker::definitions::access::Right;
use crate::broker::dispatch::Stopped;
use crate::broker::limits::{bulk, check_room};
use crate::broker::message::DIRECT_REPLY_TO;
use crate::broker::name::Name;
use crate::broker::queue::{Queue, QueueKind};
use crate::exception;
use crate::protocols::amqp::codec::Exception;
use crate::protocols::amqp::codec::method::{
    BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicGet, BasicGetEmpty, BasicQos,
    BasicQosOk, QueueDeclare,
};

pub fn qos(request: &mut Request, qos: BasicQos) -> Result<(), Exception> {
    if qos.prefetch_size != 0 {
        return Err(exception!(NotImplemented, "prefetch_size!=0 ({})", qos.prefetch_size));
    }
    let Broker { clients, context, .. } = &mut *request.broker;
    let channel = &mut clients.channels[request.key];
    if qos.global {
        channel.window.limit = qos.prefetch_count;
    } else {
        (channel.prefetch, channel.window.limit) = (qos.prefetch_count, 0);
    }
    channel.unpark_if_room(&clients.consumers, context);

    // Celery sets `global` only for a server called RabbitMQ. Of any other it expects, as the
    // specification has it, that a new limit also reaches the consumers that are running.
    let product =
        clients.connections[request.connection].client_properties.as_table().text("product");
    if !qos.global && product == Some("py-amqp") {
        for &key in channel.consumers.values() {
            let consumer = &mut clients.consumers[key];
            consumer.window.limit = if consumer.no_ack { 0 } else { qos.prefetch_count };
            if consumer.standing == Standing::Parked(Crowded::Prefetch) {
                context.agenda.unparked.push(key);
            }
        }
    }
    request.reply(false, BasicQosOk {});
    Ok(())
}

pub fn consume(request: &mut Request, consume: BasicConsume) -> Result<(), Exception> {
    let tag: Name = match consume.consumer_tag {
        "" => format!("amq.ctag-{}", request.broker.context.random.token()).as_str().into(),
        given => given.into(),
    };
    if request.channel().consumers.contains_key(&tag) {
        return Err(exception!(NotAllowed, "attempt to reuse consumer tag '{tag}'"));
    }
    check_room(
        "consumers",
        request.broker.clients.consumers.len(),
        request.broker.context.limits.consumers,
    )?;
    request.broker.context.check_bulk(bulk(consume.arguments))?;
    let queue_key = match consume.queue {
        DIRECT_REPLY_TO => make_reply_queue(request, consume)?,
        name => {
            request.use_queue(name, Right::Read).and_then(|key| admit(request, key, consume))?
        }
    };

    let Broker { clients, topology, context, .. } = &mut *request.broker;
    let (channel, queue) = (&mut clients.channels[request.key], &mut topology.queues[queue_key]);
    let stands_by = queue.settings.single_active_consumer && !queue.consumers.members().is_empty();
    let priority = consume.arguments.integer("x-priority").unwrap_or(0);
    let key = clients.consumers.insert(Consumer {
        tag: tag.clone(),
        channel: request.key,
        queue: queue_key,
        no_ack: consume.no_ack,
        exclusive: consume.exclusive,
        priority,
        arguments: consume.arguments.to_buf(),
        timeout: consume.arguments.count("x-consumer-timeout").map(Duration::from_millis),
        window: Window { limit: if consume.no_ack { 0 } else { channel.prefetch }, used: 0 },
        standing: if stands_by { Standing::Standby } else { Standing::InLine },
    });
    channel.consumers.insert(tag.clone(), key);
    queue.consumers.add(key);
    context.bulk += bulk(consume.arguments);
    if !stands_by {
        queue.consumers.join_line(key, priority);
        context.agenda.queues.push(queue_key);
    }
    request.reply(consume.no_wait, BasicConsumeOk { consumer_tag: &tag });
    Ok(())
}

/// Checks that the queue can take this consumer.
fn admit(
    request: &Request,
    key: Key<Queue>,
    consume: BasicConsume,
) -> Result<Key<Queue>, Exception> {
    let Broker { clients, topology, .. } = &*request.broker;
    let (queue, resource) = (&topology.queues[key], topology.queues[key].resource());
    arguments::check(OF_CONSUMERS, consume.arguments, resource)?;
    if queue.settings.kind == QueueKind::Quorum && clients.channels[request.key].window.limit != 0 {
        return Err(exception!(NotImplemented, "{resource} does not support global qos"));
    }
    let is_taken = match queue.consumers.members().first() {
        Some(&other) => consume.exclusive || clients.consumers[other].exclusive,
        None => consume.exclusive && queue.settings.single_active_consumer,
    };
    if is_taken {
        return Err(exception!(AccessRefused, "{resource} in exclusive use"));
    }
    Ok(key)
}

/// Direct replies pass through a hidden queue that lasts as long as its one consumer.
fn make_reply_queue(request: &mut Request, consume: BasicConsume) -> Result<Key<Queue>, Exception> {
    if !consume.no_ack {
        return Err(exception!(PreconditionFailed, "reply consumer cannot acknowledge"));
    }
    if request.channel().reply_queue.is_some() {
        return Err(exception!(PreconditionFailed, "reply consumer already set"));
    }
    let name = format!("{DIRECT_REPLY_TO}.{}", request.broker.context.random.token());
    request.channel().reply_queue = Some(name.as_str().into());
    let declare = QueueDeclare { queue: &name, auto_delete: true, ..Default::default() };
    let (vhost, owner) = (request.vhost_key(), Some(request.connection));
    Ok(request.broker.editor().insert_queue(vhost, &declare, owner, None))
}

/// A tag that is not known counts as cancelled.
pub fn cancel(request: &mut Request, cancel: BasicCancel) {
    if let Some(&key) = request.channel().consumers.get(cancel.consumer_tag.as_bytes()) {
        let queue = request.broker.clients.consumers[key].queue;
        request.broker.dispatcher().serve(queue); // What was published before the cancel comes first.
        request.broker.teardown().remove_consumer(key);
    }
    request.reply(cancel.no_wait, BasicCancelOk { consumer_tag: cancel.consumer_tag });
}

pub fn get(request: &mut Request, get: BasicGet) -> Result<Progress, Exception> {
    let queue = request.use_queue(get.queue, Right::Read)?;
    if !get.no_ack && request.channel().unacked.is_full() {
        return Err(exception!(
            PreconditionFailed,
            "the channel has too many unacknowledged messages"
        ));
    }
    request.broker.context.agenda.budget.spend(Budget::HEAVY / 4);
    request.broker.topology.queues[queue].last_used = request.broker.context.now.moment;
    let Err(stopped) = request.broker.dispatcher().get(queue, request.key, get.no_ack) else {
        return Ok(Progress::Done);
    };
    match stopped {
        Stopped::Idle => request.reply(false, BasicGetEmpty::default()),
        Stopped::OutOfBudget => {}
        // That wait has no end in sight, and it would hold up the whole connection.
        Stopped::Loading(lane) if request.broker.context.store.is_withholding(lane) => {
            return Err(exception!(
                PreconditionFailed,
                "the limit on large messages that consumers have yet to read is reached"
            ));
        }
        Stopped::Loading(_) => request.broker.clients.pause_for_page(request.connection),
        Stopped::StoreIsBehind => request.broker.clients.pause(request.connection),
    }
    Ok(if stopped == Stopped::Idle { Progress::Done } else { Progress::Again })
}
