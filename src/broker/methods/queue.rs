//! The `queue` class.

use super::{Request, clamp, exchange, one_line};
use crate::arena::Key;
use crate::broker::definitions::access::Right;
use crate::broker::exchange::Destination;
use crate::broker::message::DIRECT_REPLY_TO;
use crate::broker::name::{Name, Resource};
use crate::broker::queue::Queue;
use crate::broker::topology::DeleteIf;
use crate::protocols::amqp::codec::method::{
    QueueBind, QueueBindOk, QueueDeclare, QueueDeclareOk, QueueDelete, QueueDeleteOk, QueuePurge,
    QueuePurgeOk, QueueUnbind, QueueUnbindOk,
};
use crate::protocols::amqp::codec::{Exception, ReplyCode};

pub fn declare(request: &mut Request, declare: QueueDeclare) -> Result<(), Exception> {
    if declare.queue.starts_with(DIRECT_REPLY_TO) {
        return declare_reply_queue(request, declare);
    }
    let key = match declare.passive {
        true => request.find_queue(&request.queue_name(declare.queue)?)?,
        false => create(request, QueueDeclare { queue: &one_line(declare.queue), ..declare })?,
    };
    let now = request.broker.context.now.moment;
    request.catch_up(key).last_used = now;
    let queue = &request.broker.topology.queues[key];
    let (name, is_durable) = (queue.name.clone(), queue.is_durable() && !declare.passive);
    let declare_ok = QueueDeclareOk {
        queue: &name,
        message_count: clamp(queue.counts(&request.broker.context.store).ready),
        consumer_count: clamp(queue.consumers.members().len()),
    };
    request.reply_saved(is_durable, declare.no_wait, declare_ok);
    request.channel().last_declared_queue = Some(name);
    Ok(())
}

fn create(request: &mut Request, declare: QueueDeclare) -> Result<Key<Queue>, Exception> {
    let name = match declare.queue {
        "" => format!("amq.gen-{}", request.broker.context.random.token()),
        given => given.into(),
    };
    let (who, vhost) = (request.identity(), request.vhost());
    request.broker.access.check_queue_declare(who, vhost, &name, declare.arguments)?;
    let (vhost, owner) = (request.vhost_key(), declare.exclusive.then_some(request.connection));
    let key = request.broker.editor().declare_queue(vhost, &name, &declare, owner)?;
    if declare.exclusive {
        request.broker.clients.connections[request.connection]
            .own(key, &request.broker.topology.queues);
    }
    Ok(key)
}

/// Frameworks declare these names before they use them. Nothing is made.
fn declare_reply_queue(request: &mut Request, declare: QueueDeclare) -> Result<(), Exception> {
    let (queue, vhost) = (declare.queue, request.vhost());
    if queue != DIRECT_REPLY_TO && !vhost.reply_queues.contains_key(queue.as_bytes()) {
        return Err(Resource::queue(queue, &vhost.name).not_found().into());
    }
    request.reply(declare.no_wait, QueueDeclareOk { queue, message_count: 0, consumer_count: 1 });
    Ok(())
}

pub fn bind(request: &mut Request, bind: QueueBind) -> Result<(), Exception> {
    let key = binding_key(request, bind.queue, bind.routing_key)?;
    let queue = request.use_queue(bind.queue, Right::Write).map(Destination::Queue);
    let is_durable = exchange::add_binding(request, bind.exchange, queue, &key, bind.arguments)?;
    request.reply_saved(is_durable, bind.no_wait, QueueBindOk {});
    Ok(())
}

pub fn unbind(request: &mut Request, unbind: QueueUnbind) -> Result<(), Exception> {
    let key = binding_key(request, unbind.queue, unbind.routing_key)?;
    let queue = request.use_queue(unbind.queue, Right::Write).map(Destination::Queue);
    let is_durable =
        exchange::remove_binding(request, unbind.exchange, queue, &key, unbind.arguments)?;
    request.reply_saved(is_durable, false, QueueUnbindOk {});
    Ok(())
}

/// With the queue's name left empty too, an empty key stands for that name.
fn binding_key(request: &Request, queue: &str, routing_key: &str) -> Result<Name, Exception> {
    let name = request.queue_name(queue)?;
    Ok(if queue.is_empty() && routing_key.is_empty() { name } else { routing_key.into() })
}

pub fn purge(request: &mut Request, purge: QueuePurge) -> Result<(), Exception> {
    let key = request.use_queue(purge.queue, Right::Read)?;
    let is_durable = request.catch_up(key).is_durable();
    let purged = request.broker.topology.queues[key].purge(&mut request.broker.context);
    request.reply_saved(is_durable, purge.no_wait, QueuePurgeOk { message_count: clamp(purged) });
    Ok(())
}

/// A queue that is not there counts as deleted.
pub fn delete(request: &mut Request, delete: QueueDelete) -> Result<(), Exception> {
    let (is_durable, deleted) =
        match request.use_queue(&request.queue_name(delete.queue)?, Right::Configure) {
            Ok(key) => {
                let is_durable = request.catch_up(key).is_durable();
                let only_if = DeleteIf { unused: delete.if_unused, empty: delete.if_empty };
                (is_durable, request.broker.editor().delete_queue(key, only_if)?)
            }
            Err(exception) if exception.code() == ReplyCode::NotFound => (true, 0),
            Err(exception) => return Err(exception),
        };
    request.reply_saved(
        is_durable,
        delete.no_wait,
        QueueDeleteOk { message_count: clamp(deleted) },
    );
    Ok(())
}
