//! Settling deliveries: `basic.ack`, `basic.nack`, `basic.reject` and `basic.recover`.

use super::handler::ChannelHandler;
use crate::broker::delivery::Deliveries;
use crate::broker::outcome::{Outcome, Requeue};
use crate::exception;
use crate::protocols::amqp::codec::Exception;
use crate::protocols::amqp::codec::method::BasicRecoverOk;

/// With `multiple`, this settles all deliveries up to `tag`, or all there are if `tag` is zero.
#[inline(always)]
pub fn settle(
    handler: &mut ChannelHandler,
    tag: u64,
    multiple: bool,
    outcome: Outcome,
) -> Result<(), Exception> {
    let (broker, session) = (&mut *handler.context.broker, handler.channel.session);
    let deliveries = match multiple {
        true if tag == 0 => Deliveries::ALL,
        _ if !broker.is_unacked(session, tag) => {
            return Err(exception!(PreconditionFailed, "unknown delivery tag {tag}"));
        }
        true => Deliveries::Ids(0..=tag),
        false => Deliveries::one(tag),
    };
    broker.settle(session, &deliveries, outcome);
    Ok(())
}

pub fn recover(
    handler: &mut ChannelHandler,
    requeue: bool,
    no_wait: bool,
) -> Result<(), Exception> {
    if !requeue {
        return Err(exception!(NotImplemented, "requeue=false"));
    }
    handler.context.broker.requeue_now(handler.channel.session, &Deliveries::ALL, Requeue::Asked);
    handler.reply(no_wait, BasicRecoverOk {});
    Ok(())
}
