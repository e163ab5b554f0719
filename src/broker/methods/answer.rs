//! Answering deliveries: `basic.ack`, `basic.nack`, `basic.reject` and `basic.recover`.

use super::Request;
use crate::broker::clients::{Channel, Mode, Outcome, Requeue};
use crate::exception;
use crate::protocols::amqp::codec::Exception;
use crate::protocols::amqp::codec::method::BasicRecoverOk;

/// In a transaction the deliveries are only promised, and stay outstanding until the commit.
#[inline]
pub fn answer(
    request: &mut Request,
    tag: u64,
    multiple: bool,
    outcome: Outcome,
) -> Result<(), Exception> {
    if let Channel { mode: Mode::Transaction(transaction), unacked, .. } = request.channel() {
        return unacked.claim(tag, multiple, |run, mask| {
            run.promised |= mask;
            transaction.answers.push_back((run.first_tag, mask, outcome));
        });
    }
    request.with_collector(|unacked, collector| {
        unacked.claim(tag, multiple, |run, mask| collector.collect(run, mask, outcome))
    })
}

pub fn recover(request: &mut Request, requeue: bool, no_wait: bool) -> Result<(), Exception> {
    if !requeue {
        return Err(exception!(NotImplemented, "requeue=false"));
    }
    request.with_collector(|unacked, collector| {
        unacked
            .claim_all(|run, mask| collector.collect(run, mask, Outcome::Requeued(Requeue::Asked)));
    });
    request.reply(no_wait, BasicRecoverOk {});
    Ok(())
}
