//! The `tx` class. Publishes and acks wait for the commit, and declarations do not.

use super::handler::{ChannelHandler, Progress};
use super::publish;
use crate::exception;
use crate::protocols::amqp::channel::{Mode, Transaction};
use crate::protocols::amqp::codec::Exception;
use crate::protocols::amqp::codec::method::{TxCommitOk, TxRollbackOk, TxSelectOk};

pub fn select(handler: &mut ChannelHandler) -> Result<(), Exception> {
    match &mut handler.channel.mode {
        Mode::Confirm(_) => {
            return Err(exception!(PreconditionFailed, "cannot switch from confirm to tx mode"));
        }
        mode @ Mode::Plain => *mode = Mode::Transaction(Box::default()),
        Mode::Transaction(_) => {}
    }
    handler.context.broker.begin_transaction(handler.channel.session)?;
    handler.reply(false, TxSelectOk {});
    Ok(())
}

pub fn roll_back(handler: &mut ChannelHandler) -> Result<(), Exception> {
    *current(handler)? = Transaction::default();
    handler.context.broker.roll_back(handler.channel.session)?;
    handler.context.broker.begin_transaction(handler.channel.session)?;
    handler.reply(false, TxRollbackOk {});
    Ok(())
}

/// Returns are sent last, since they wait for the client to read, which it may never do.
pub fn commit(handler: &mut ChannelHandler) -> Result<Progress, Exception> {
    let session = handler.channel.session;
    if current(handler)?.committed.is_none() {
        current(handler)?.committed = handler.context.broker.commit(session)?;
    }
    let Some(committed) = current(handler)?.committed else { return Ok(Progress::Retry) };
    while !current(handler)?.returns.is_empty() {
        handler.replies.report(handler.context.connection);
        if handler.context.must_wait().is_some() {
            return Ok(Progress::Retry);
        }
        let draft = current(handler)?.returns.pop_front().unwrap_or_default();
        publish::send_return(handler, draft)?;
    }
    *current(handler)? = Transaction::default();
    let broker = &mut *handler.context.broker;
    broker.begin_transaction(session)?;
    if committed.was_refused {
        return Err(exception!(PreconditionFailed, "partial tx completion"));
    }
    // A link in the broker's own process commits an empty transaction to learn when its acks are on disk.
    let is_link = broker.client(handler.context.client).peer.is_trusted();
    let sync_point = if is_link { broker.request_sync() } else { committed.sync_point };
    handler.defer_until(sync_point);
    handler.reply(false, TxCommitOk {});
    Ok(Progress::Done)
}

fn current<'a>(handler: &'a mut ChannelHandler) -> Result<&'a mut Transaction, Exception> {
    match &mut handler.channel.mode {
        Mode::Transaction(transaction) => Ok(transaction),
        _ => Err(exception!(PreconditionFailed, "channel is not transactional")),
    }
}
