//! The `exchange` class, and what binding to an exchange or to a queue have in common.

use super::{Request, one_line};
use crate::broker::definitions::access::Right;
use crate::broker::exchange::Destination;
use crate::broker::topology::{BindingRequest, check_not_default};
use crate::message::Table;
use crate::protocols::amqp::codec::method::{
    ExchangeBind, ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete,
    ExchangeDeleteOk, ExchangeUnbind, ExchangeUnbindOk,
};
use crate::protocols::amqp::codec::{Exception, ReplyCode};

pub fn declare(request: &mut Request, declare: ExchangeDeclare) -> Result<(), Exception> {
    let (exchange, vhost) = (&*one_line(declare.exchange), request.vhost_key());
    check_not_default(exchange)?;
    if declare.passive {
        request.vhost().exchange(exchange)?;
    } else {
        let (declare, who) = (ExchangeDeclare { exchange, ..declare }, request.identity());
        request.broker.access.check_exchange_declare(who, request.vhost(), &declare)?;
        request.broker.editor().declare_exchange(vhost, &declare)?;
    }
    request.reply_saved(declare.durable && !declare.passive, declare.no_wait, ExchangeDeclareOk {});
    Ok(())
}

pub fn delete(request: &mut Request, delete: ExchangeDelete) -> Result<(), Exception> {
    let (name, vhost) = (one_line(delete.exchange), request.vhost_key());
    check_not_default(&name)?;
    request.check_exchange(Right::Configure, &name)?;
    let found = request.vhost().exchange(&name).ok();
    let is_durable = found.is_none_or(|key| request.broker.topology.exchanges[key].durable);
    request.broker.editor().delete_exchange(vhost, &name, delete.if_unused)?;
    request.reply_saved(is_durable, delete.no_wait, ExchangeDeleteOk {});
    Ok(())
}

pub fn bind(request: &mut Request, bind: ExchangeBind) -> Result<(), Exception> {
    let destination = find_destination(request, bind.destination);
    let is_durable =
        add_binding(request, bind.source, destination, bind.routing_key, bind.arguments)?;
    request.reply_saved(is_durable, bind.no_wait, ExchangeBindOk {});
    Ok(())
}

pub fn unbind(request: &mut Request, unbind: ExchangeUnbind) -> Result<(), Exception> {
    let destination = find_destination(request, unbind.destination);
    let is_durable =
        remove_binding(request, unbind.source, destination, unbind.routing_key, unbind.arguments)?;
    request.reply_saved(is_durable, unbind.no_wait, ExchangeUnbindOk {});
    Ok(())
}

fn find_destination(request: &Request, name: &str) -> Result<Destination, Exception> {
    let name = one_line(name);
    check_not_default(&name)?;
    request.check_exchange(Right::Write, &name)?;
    Ok(Destination::Exchange(request.vhost().exchange(&name)?))
}

/// Adds a binding. Returns whether it is durable.
pub fn add_binding(
    request: &mut Request,
    source: &str,
    destination: Result<Destination, Exception>,
    binding_key: &str,
    arguments: Table,
) -> Result<bool, Exception> {
    let binding = resolve(request, source, destination, binding_key, arguments)?;
    request.broker.editor().bind(binding)?;
    Ok(request.broker.topology.is_durable(binding))
}

/// Removes a binding, if there is one: a missing end is no error. Returns whether it may have been
/// durable.
pub fn remove_binding(
    request: &mut Request,
    source: &str,
    destination: Result<Destination, Exception>,
    binding_key: &str,
    arguments: Table,
) -> Result<bool, Exception> {
    match resolve(request, source, destination, binding_key, arguments) {
        Ok(binding) => {
            let is_durable = request.broker.topology.is_durable(binding);
            request.broker.editor().unbind(binding);
            Ok(is_durable)
        }
        Err(exception) if exception.code() == ReplyCode::NotFound => Ok(true),
        Err(exception) => Err(exception),
    }
}

fn resolve<'a>(
    request: &Request,
    source: &str,
    destination: Result<Destination, Exception>,
    binding_key: &'a str,
    arguments: Table<'a>,
) -> Result<BindingRequest<'a>, Exception> {
    let source = one_line(source);
    check_not_default(&source)?;
    request.check_exchange(Right::Read, &source)?;
    // As in RabbitMQ, a refusal is told first, and then a missing source.
    let (source, destination) = match destination {
        Err(refusal) if refusal.code() == ReplyCode::AccessRefused => return Err(refusal),
        destination => (request.vhost().exchange(&source)?, destination?),
    };
    let exchange = &request.broker.topology.exchanges[source];
    request.broker.access.check_topic(
        request.identity(),
        Right::Read,
        exchange,
        binding_key.as_bytes(),
    )?;
    Ok(BindingRequest { source, destination, binding_key, arguments })
}
