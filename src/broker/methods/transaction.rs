//! The `tx` class. Publishes and acks wait for the commit; declarations do not.

use std::mem;

use super::{Progress, Request, publish};
use crate::broker::clients::{Mode, Transaction};
use crate::exception;
use crate::protocols::amqp::codec::Exception;
use crate::protocols::amqp::codec::method::{TxCommitOk, TxRollbackOk, TxSelectOk};

pub fn select(request: &mut Request) -> Result<(), Exception> {
    match &mut request.channel().mode {
        Mode::Confirm(_) => {
            return Err(exception!(PreconditionFailed, "cannot switch from confirm to tx mode"));
        }
        mode @ Mode::Plain => *mode = Mode::Transaction(Box::default()),
        Mode::Transaction(_) => {}
    }
    request.reply(false, TxSelectOk {});
    Ok(())
}

pub fn roll_back(request: &mut Request) -> Result<(), Exception> {
    if !mem::take(open(request)?).answers.is_empty() {
        request.channel().unacked.break_promises();
    }
    request.reply(false, TxRollbackOk {});
    Ok(())
}

/// Publishes go first: a crash in the middle of a long commit then repeats work, and loses none.
/// Returns go last, since they wait for the client to read, which it may never do.
pub fn commit(request: &mut Request) -> Result<Progress, Exception> {
    loop {
        let connection = &request.broker.clients.connections[request.connection];
        let (is_paused, is_clogged) = (connection.is_paused, connection.output.is_clogged());
        if is_paused || request.broker.context.agenda.budget.is_spent() {
            return Ok(Progress::Again);
        }
        let transaction = open(request)?;
        if let Some((mut published, route)) = transaction.publishes.pop_front() {
            request.broker.desk.router.route = route;
            let must_return = publish::must_return(request, &published);
            let receipt = publish::enqueue(request, &mut published);
            open(request)?.returns.extend(must_return.then_some(published.draft));
            open(request)?.receipt.refused |= receipt.refused;
            open(request)?.receipt.persistent |= receipt.persistent;
            request.broker.context.agenda.budget.spend(4);
        } else if let Some((first_tag, mask, outcome)) = transaction.answers.pop_front() {
            let mut queue = None;
            request.with_collector(|unacked, collector| {
                unacked.claim_promised(first_tag, mask, |run, mask| {
                    queue = Some(run.source.queue);
                    collector.collect(run, mask, outcome);
                });
            });
            let queue = queue.and_then(|queue| request.broker.topology.queues.get(queue));
            open(request)?.receipt.persistent |= queue.is_some_and(|queue| queue.is_durable());
        } else if is_clogged && !transaction.returns.is_empty() {
            return Ok(Progress::Again);
        } else if let Some(draft) = transaction.returns.pop_front() {
            publish::give_back(request, &draft)?;
            request.broker.context.agenda.budget.spend_on_bytes(draft.bytes.len());
        } else {
            break;
        }
    }
    let receipt = mem::take(open(request)?).receipt;
    if receipt.refused {
        return Err(exception!(PreconditionFailed, "partial tx completion"));
    }
    if receipt.persistent {
        let point = request.broker.context.store.barrier();
        request.hold_replies(point);
    }
    request.reply(false, TxCommitOk {});
    Ok(Progress::Done)
}

fn open<'a>(request: &'a mut Request) -> Result<&'a mut Transaction, Exception> {
    match &mut request.channel().mode {
        Mode::Transaction(transaction) => Ok(transaction),
        _ => Err(exception!(PreconditionFailed, "channel is not transactional")),
    }
}
