//! The `queue` class.

use super::exchange;
use super::handler::{ChannelHandler, clamp, without_line_breaks};
use crate::broker::ErrorKind;
use crate::broker::definitions::{BindingDefinition, DestinationName, QueueDefinition};
use crate::broker::name::Resource;
use crate::broker::queue::DIRECT_REPLY_TO;
use crate::broker::routing::DeleteIf;
use crate::protocols::amqp::codec::Exception;
use crate::protocols::amqp::codec::method::{
    QueueBind, QueueBindOk, QueueDeclare, QueueDeclareOk, QueueDelete, QueueDeleteOk, QueuePurge,
    QueuePurgeOk, QueueUnbind, QueueUnbindOk,
};

pub fn declare(handler: &mut ChannelHandler, declare: QueueDeclare) -> Result<(), Exception> {
    if declare.queue.starts_with(DIRECT_REPLY_TO) {
        return declare_reply_queue(handler, declare);
    }
    let (QueueDeclare { durable, exclusive, auto_delete, arguments, .. }, caller) =
        (declare, handler.caller()?);
    let key = if declare.passive {
        handler.context.broker.find_queue(&caller, &handler.queue_name(declare.queue)?, None)?
    } else {
        let name = &*without_line_breaks(declare.queue);
        let definition = QueueDefinition { name, durable, exclusive, auto_delete, arguments };
        handler.context.broker.declare_queue(&caller, &definition)?
    };
    let broker = &mut *handler.context.broker;
    broker.touch_queue(key);
    let queue = &broker.topology().queues[key];
    let (name, is_durable) = (queue.name.clone(), queue.is_durable() && !declare.passive);
    let declare_ok = QueueDeclareOk {
        queue: &name,
        message_count: clamp(queue.counts(broker.store()).ready),
        consumer_count: clamp(queue.consumers.members().len()),
    };
    handler.reply_when_saved(is_durable, declare.no_wait, declare_ok);
    handler.channel.last_declared_queue = Some(name);
    Ok(())
}

/// Frameworks declare these names before they use them. Nothing is created.
fn declare_reply_queue(
    handler: &mut ChannelHandler,
    declare: QueueDeclare,
) -> Result<(), Exception> {
    let (queue, vhost) =
        (declare.queue, &handler.context.broker.topology().vhosts[handler.caller()?.vhost]);
    if queue != DIRECT_REPLY_TO && !vhost.reply_queues.contains_key(queue.as_bytes()) {
        return Err(Resource::queue(queue, &vhost.name).not_found().into());
    }
    handler.reply(declare.no_wait, QueueDeclareOk { queue, message_count: 0, consumer_count: 1 });
    Ok(())
}

pub fn bind(handler: &mut ChannelHandler, bind: QueueBind) -> Result<(), Exception> {
    let (source, queue) = (&*without_line_breaks(bind.exchange), handler.queue_name(bind.queue)?);
    let key = binding_key(bind.queue, bind.routing_key, &queue);
    let binding = BindingDefinition {
        source,
        destination: DestinationName::Queue(&queue),
        key,
        arguments: bind.arguments,
    };
    let is_durable = handler.context.broker.bind(&handler.caller()?, &binding)?;
    handler.reply_when_saved(is_durable, bind.no_wait, QueueBindOk {});
    Ok(())
}

pub fn unbind(handler: &mut ChannelHandler, unbind: QueueUnbind) -> Result<(), Exception> {
    let (source, queue) =
        (&*without_line_breaks(unbind.exchange), handler.queue_name(unbind.queue)?);
    let key = binding_key(unbind.queue, unbind.routing_key, &queue);
    let binding = BindingDefinition {
        source,
        destination: DestinationName::Queue(&queue),
        key,
        arguments: unbind.arguments,
    };
    let is_durable = exchange::remove_binding(handler, &binding)?;
    handler.reply_when_saved(is_durable, false, QueueUnbindOk {});
    Ok(())
}

/// If both the queue's name and the key are left empty, both stand for the last declared queue.
fn binding_key<'a>(given_queue: &str, given_key: &'a str, queue: &'a str) -> &'a str {
    if given_queue.is_empty() && given_key.is_empty() { queue } else { given_key }
}

pub fn purge(handler: &mut ChannelHandler, purge: QueuePurge) -> Result<(), Exception> {
    let (caller, name) = (handler.caller()?, handler.queue_name(purge.queue)?);
    let is_durable = may_be_durable(handler, &name)?;
    let purged = handler.context.broker.purge_queue(&caller, &name)?;
    handler.reply_when_saved(
        is_durable,
        purge.no_wait,
        QueuePurgeOk { message_count: clamp(purged) },
    );
    Ok(())
}

/// A queue that is not there counts as deleted.
pub fn delete(handler: &mut ChannelHandler, delete: QueueDelete) -> Result<(), Exception> {
    let (caller, name) = (handler.caller()?, handler.queue_name(delete.queue)?);
    let is_durable = may_be_durable(handler, &name)?;
    let only_if = DeleteIf { unused: delete.if_unused, empty: delete.if_empty };
    let deleted = match handler.context.broker.delete_queue(&caller, &name, only_if) {
        Err(error) if error.kind() == ErrorKind::NotFound => 0,
        result => result?,
    };
    handler.reply_when_saved(
        is_durable,
        delete.no_wait,
        QueueDeleteOk { message_count: clamp(deleted) },
    );
    Ok(())
}

/// A queue that is not there may have been durable, and deleted by somebody else a moment ago.
fn may_be_durable(handler: &ChannelHandler, name: &str) -> Result<bool, Exception> {
    let broker = &handler.context.broker;
    let found = broker.find_queue(&handler.caller()?, name, None).ok();
    Ok(found.is_none_or(|key| broker.topology().queues[key].is_durable()))
}
