//! Settling deliveries: `basic.ack`, `basic.nack`, `basic.reject` and `basic.recover`.

use super::handler::{ChannelHandler, Progress};
use crate::broker::delivery::Deliveries;
use crate::broker::outcome::{Outcome, RequeueReason};
use crate::exception;
use crate::protocols::amqp::codec::frame::{Frame, METHOD, MIN_FRAME_MAX};
use crate::protocols::amqp::codec::method::{
    BasicAck, BasicNack, BasicRecoverOk, BasicReject, Encode,
};
use crate::protocols::amqp::codec::{Exception, MethodId};

/// Most consumers ack each delivery by itself and in order, so the acks for the next tags
/// often follow in `input`. Those are taken along, since a range costs little more than one.
#[inline(always)]
pub fn ack(
    handler: &mut ChannelHandler,
    ack: BasicAck,
    input: &mut &[u8],
) -> Result<Progress, Exception> {
    let BasicAck { delivery_tag: tag, multiple } = ack;
    if multiple {
        return settle(handler, tag, true, Outcome::Acked);
    }
    let (broker, session) = (&mut *handler.context.broker, handler.channel.session);
    let unacked = broker.count_unacked_from(session, tag);
    if unacked == 0 {
        return Err(unknown(tag));
    }
    let mut last = tag;
    while last - tag + 1 < unacked && take_ack(input, handler.channel.number, last + 1) {
        last += 1;
    }
    broker.settle(session, &Deliveries::Ids(tag..=last), Outcome::Acked);
    Ok(Progress::Continue)
}

pub fn nack(handler: &mut ChannelHandler, nack: BasicNack) -> Result<Progress, Exception> {
    let outcome =
        if nack.requeue { Outcome::Requeued(RequeueReason::Asked) } else { Outcome::Rejected };
    settle(handler, nack.delivery_tag, nack.multiple, outcome)
}

/// With `requeue`, and unlike a nack, it adds one to the message's count of failures, which sets the
/// wait in a queue that delays retries.
pub fn reject(handler: &mut ChannelHandler, reject: BasicReject) -> Result<Progress, Exception> {
    let outcome =
        if reject.requeue { Outcome::Requeued(RequeueReason::Failed) } else { Outcome::Rejected };
    settle(handler, reject.delivery_tag, false, outcome)
}

/// Moves past the first frame of `input` if that acks just the delivery with `tag`.
#[inline(always)]
fn take_ack(input: &mut &[u8], channel: u16, tag: u64) -> bool {
    if let Ok(Some(frame)) = Frame::parse(input, MIN_FRAME_MAX)
        && (frame.kind, frame.channel) == (METHOD, channel)
        && MethodId::of(frame.payload) == BasicAck::ID
        && let Ok(ack) = BasicAck::parse(frame.payload)
        && (ack.delivery_tag, ack.multiple) == (tag, false)
    {
        *input = &input[frame.size()..];
        return true;
    }
    false
}

/// With `multiple`, this settles all deliveries up to `tag`, or all there are if `tag` is zero.
fn settle(
    handler: &mut ChannelHandler,
    tag: u64,
    multiple: bool,
    outcome: Outcome,
) -> Result<Progress, Exception> {
    let (broker, session) = (&mut *handler.context.broker, handler.channel.session);
    let deliveries = match multiple {
        true if tag == 0 => Deliveries::ALL,
        _ if !broker.is_unacked(session, tag) => return Err(unknown(tag)),
        true => Deliveries::Ids(0..=tag),
        false => Deliveries::one(tag),
    };
    broker.settle(session, &deliveries, outcome);
    Ok(Progress::Continue)
}

fn unknown(tag: u64) -> Exception {
    exception!(PreconditionFailed, "unknown delivery tag {tag}")
}

pub fn recover(
    handler: &mut ChannelHandler,
    requeue: bool,
    no_wait: bool,
) -> Result<(), Exception> {
    if !requeue {
        return Err(exception!(NotImplemented, "requeue=false"));
    }
    handler.context.broker.requeue_now(
        handler.channel.session,
        &Deliveries::ALL,
        RequeueReason::Asked,
    );
    handler.reply(no_wait, BasicRecoverOk {});
    Ok(())
}
