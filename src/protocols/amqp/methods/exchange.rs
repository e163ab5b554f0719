//! The `exchange` class, and what binding to an exchange and to a queue have in common.

use super::handler::{ChannelHandler, without_line_breaks};
use crate::broker::ErrorKind;
use crate::broker::definitions::{BindingDefinition, DestinationName, ExchangeDefinition};
use crate::broker::routing::check_not_default;
use crate::protocols::amqp::codec::Exception;
use crate::protocols::amqp::codec::method::{
    ExchangeBind, ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete,
    ExchangeDeleteOk, ExchangeUnbind, ExchangeUnbindOk,
};

pub fn declare(handler: &mut ChannelHandler, declare: ExchangeDeclare) -> Result<(), Exception> {
    let ExchangeDeclare { kind, durable, auto_delete, internal, arguments, .. } = declare;
    let (name, caller) = (&*without_line_breaks(declare.exchange), handler.caller()?);
    if declare.passive {
        check_not_default(name)?;
        handler.context.broker.find_exchange(&caller, name, None)?;
    } else {
        let definition =
            ExchangeDefinition { name, kind, durable, auto_delete, internal, arguments };
        handler.context.broker.declare_exchange(&caller, &definition)?;
    }
    handler.reply_when_saved(durable && !declare.passive, declare.no_wait, ExchangeDeclareOk {});
    Ok(())
}

/// An exchange that is not there counts as deleted. It may have been durable until a moment ago.
pub fn delete(handler: &mut ChannelHandler, delete: ExchangeDelete) -> Result<(), Exception> {
    let (name, caller) = (without_line_breaks(delete.exchange), handler.caller()?);
    let broker = &mut *handler.context.broker;
    let found = broker.find_exchange(&caller, &name, None).ok();
    let is_durable = found.is_none_or(|key| broker.topology().exchanges[key].durable);
    broker.delete_exchange(&caller, &name, delete.if_unused)?;
    handler.reply_when_saved(is_durable, delete.no_wait, ExchangeDeleteOk {});
    Ok(())
}

pub fn bind(handler: &mut ChannelHandler, bind: ExchangeBind) -> Result<(), Exception> {
    let (source, destination) =
        (&*without_line_breaks(bind.source), without_line_breaks(bind.destination));
    let destination = DestinationName::Exchange(&destination);
    let binding =
        BindingDefinition { source, destination, key: bind.routing_key, arguments: bind.arguments };
    let is_durable = handler.context.broker.bind(&handler.caller()?, &binding)?;
    handler.reply_when_saved(is_durable, bind.no_wait, ExchangeBindOk {});
    Ok(())
}

pub fn unbind(handler: &mut ChannelHandler, unbind: ExchangeUnbind) -> Result<(), Exception> {
    let (source, destination) =
        (&*without_line_breaks(unbind.source), without_line_breaks(unbind.destination));
    let destination = DestinationName::Exchange(&destination);
    let binding = BindingDefinition {
        source,
        destination,
        key: unbind.routing_key,
        arguments: unbind.arguments,
    };
    let is_durable = remove_binding(handler, &binding)?;
    handler.reply_when_saved(is_durable, unbind.no_wait, ExchangeUnbindOk {});
    Ok(())
}

/// A missing binding, or a missing end, is no error. Returns whether it may have been durable.
pub fn remove_binding(
    handler: &mut ChannelHandler,
    binding: &BindingDefinition,
) -> Result<bool, Exception> {
    match handler.context.broker.unbind(&handler.caller()?, binding) {
        Ok(was_durable) => Ok(was_durable.unwrap_or(true)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error.into()),
    }
}
