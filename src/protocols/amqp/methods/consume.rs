//! Asking for messages: `basic.qos`, `basic.consume`, `basic.cancel` and `basic.get`.

use super::handler::{ChannelHandler, Progress, clamp};
use crate::broker::Fetched;
use crate::broker::definitions::access::Right;
use crate::broker::delivery::{Credit, Delivery, Subscription};
use crate::broker::name::Name;
use crate::broker::queue::DIRECT_REPLY_TO;
use crate::exception;
use crate::outbox::Outbox;
use crate::protocols::Product;
use crate::protocols::amqp::codec::method::{
    BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicGet, BasicGetEmpty, BasicGetOk,
    BasicQos, BasicQosOk,
};
use crate::protocols::amqp::codec::{Content, Exception, frame};

pub fn qos(handler: &mut ChannelHandler, qos: BasicQos) -> Result<(), Exception> {
    if qos.prefetch_size != 0 {
        return Err(exception!(NotImplemented, "prefetch_size!=0 ({})", qos.prefetch_size));
    }
    let (broker, channel, limit) =
        (&mut *handler.context.broker, &mut *handler.channel, qos.prefetch_count);
    // As in RabbitMQ, a limit for each consumer removes the shared one.
    broker.set_shared_prefetch(channel.session, if qos.global { limit.into() } else { 0 });
    if !qos.global {
        channel.prefetch = limit;
    }

    // Celery sets `global` only for a server called RabbitMQ. Of any other it expects, as the
    // specification has it, that a new limit also reaches the consumers that are running.
    let product = handler.context.connection.details.client_properties.as_table().text("product");
    let is_called_rabbitmq = handler.context.settings.product == Product::RABBITMQ;
    if !qos.global && product == Some("py-amqp") && !is_called_rabbitmq {
        for &key in channel.consumers.values() {
            if broker.clients().consumers.get(key).is_some_and(|consumer| !consumer.auto_ack) {
                broker.grant(key, Credit::prefetch(limit.into()));
            }
        }
    }
    handler.reply(false, BasicQosOk {});
    Ok(())
}

pub fn consume(handler: &mut ChannelHandler, consume: BasicConsume) -> Result<(), Exception> {
    let tag: Name = match consume.consumer_tag {
        "" => format!("amq.ctag-{}", handler.context.broker.random().text()).as_str().into(),
        given => given.into(),
    };
    if handler.channel.consumers.contains_key(&tag) {
        return Err(exception!(NotAllowed, "attempt to reuse consumer tag '{tag}'"));
    }
    let subscription = Subscription {
        tag: &tag,
        token: 0,
        credit: Credit::prefetch(handler.channel.prefetch.into()),
        auto_ack: consume.no_ack,
        exclusive: consume.exclusive,
        arguments: consume.arguments,
    };
    let session = handler.channel.session;
    let consumer = if consume.queue == DIRECT_REPLY_TO {
        if !consume.no_ack {
            return Err(exception!(PreconditionFailed, "reply consumer cannot acknowledge"));
        }
        if handler
            .context
            .broker
            .clients()
            .sessions
            .get(session)
            .is_some_and(|it| it.reply_queue.is_some())
        {
            return Err(exception!(PreconditionFailed, "reply consumer already set"));
        }
        handler.context.broker.subscribe_to_replies(session, &subscription)?.0
    } else {
        let queue = handler.queue_name(consume.queue)?;
        handler.context.broker.subscribe(session, &queue, &subscription)?
    };
    handler.reply(consume.no_wait, BasicConsumeOk { consumer_tag: &tag });
    handler.channel.consumers.insert(tag, consumer);
    Ok(())
}

/// A tag that is not known counts as cancelled.
pub fn cancel(handler: &mut ChannelHandler, cancel: BasicCancel) {
    if let Some(consumer) = handler.channel.consumers.remove(cancel.consumer_tag.as_bytes()) {
        handler.context.broker.cancel(consumer);
    }
    handler.reply(cancel.no_wait, BasicCancelOk { consumer_tag: cancel.consumer_tag });
}

pub fn get(handler: &mut ChannelHandler, get: BasicGet) -> Result<Progress, Exception> {
    let (caller, name) = (handler.caller()?, handler.queue_name(get.queue)?);
    let (number, frame_max) =
        (handler.channel.number, handler.context.connection.details.frame_max);
    let outbox = handler.replies.outbox(number, handler.context.connection);
    let queue = handler.context.broker.find_queue(&caller, &name, Some(Right::Read))?;
    let fetched = handler.context.broker.get(
        handler.channel.session,
        queue,
        get.no_ack,
        |delivery, left| {
            let Delivery { id: delivery_tag, redelivered, message, .. } = *delivery;
            let (exchange, routing_key, message_count) =
                (message.exchange, message.routing_key, clamp(left));
            outbox.method(
                number,
                BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count },
            );
            write_content(delivery, number, frame_max, outbox);
        },
    )?;
    if fetched == Fetched::Empty {
        handler.reply(false, BasicGetEmpty::default());
    }
    Ok(if fetched == Fetched::Later { Progress::Retry } else { Progress::Done })
}

/// Writes the properties and the body of a delivery. A redelivery from a queue that counts them gets
/// headers with those counts, unless the properties would then not fit in a frame.
#[inline(always)]
pub fn write_content(delivery: &Delivery, channel: u16, frame_max: u32, outbox: &mut Outbox) {
    let Delivery { message, large_bytes: shared, redelivered, .. } = *delivery;
    let counted = (redelivered && delivery.count_headers().next().is_some())
        .then(|| message.properties_with_counts(delivery.count_headers()))
        .filter(|properties| frame::OVERHEAD + 12 + properties.len() <= frame_max as usize);
    let properties = counted.as_deref().unwrap_or(message.encoded_properties);
    outbox.content(channel, Content { properties, body: message.body, shared }, frame_max);
}
