//! What happens to a publisher's frames while memory or disk is short.
//!
//! From its first publish on they are set aside, up to a limit, and handled in order when the
//! shortage ends. Only acks may overtake them, since acks are what ends the shortage.

use super::channel::Mode;
use super::codec::MethodId;
use super::codec::frame::{self, Frame};
use super::codec::method::{
    BasicAck, BasicNack, BasicPublish, BasicReject, ConnectionBlocked, Encode,
};
use super::connection::{AmqpConnection, Shared, has_capability};
use crate::protocols::protocol::Context;
use crate::store::Shortage;

/// How much one connection may have set aside, and how much all may have together.
const READ_AHEAD: usize = 1 << 20;
const TOTAL_READ_AHEAD: usize = 16 << 20;

/// Whether the connection has so much set aside that it is no longer read.
#[inline]
pub fn has_read_enough(state: &AmqpConnection, shared: &Shared, context: &Context) -> bool {
    let size = state.deferred.frames.len();
    let total_limit = TOTAL_READ_AHEAD.min(context.broker.limits().memory / 32);
    // The others' share of the total never stops the first few frames, behind which an ack may wait.
    size >= READ_AHEAD || (size >= 4096 && size + shared.deferred_size >= total_limit)
}

/// Sets the frame aside and returns true, unless it can be handled now. `bytes` are all of it.
pub fn defer(
    frame: Frame,
    bytes: &[u8],
    state: &mut AmqpConnection,
    context: &mut Context,
) -> bool {
    let method = (frame.kind == frame::METHOD).then(|| MethodId::of(frame.payload));
    if !context.connection.is_blocked() {
        match context.broker.shortage().filter(|_| method == Some(BasicPublish::ID)) {
            Some(shortage) => block(shortage, context),
            None => return false,
        }
    } else if frame.kind == frame::HEARTBEAT || may_overtake(state, frame.channel, method) {
        return false;
    }
    state.deferred.keeps_order |= method.is_some_and(|method| method != BasicPublish::ID);
    state.deferred.frames.extend_from_slice(bytes);
    true
}

fn block(shortage: Shortage, context: &mut Context) {
    context.block();
    if has_capability(context.connection, "connection.blocked") {
        let reason = match shortage {
            Shortage::Memory => "low on memory",
            Shortage::Disk => "low on disk",
        };
        context.connection.outbox.method(0, ConnectionBlocked { reason });
    }
}

fn may_overtake(state: &AmqpConnection, number: u16, method: Option<MethodId>) -> bool {
    matches!(method, Some(BasicAck::ID | BasicNack::ID | BasicReject::ID))
        && !state.deferred.keeps_order
        && state.channel(number).is_some_and(|channel| {
            channel.assembly.is_idle() && !matches!(channel.mode, Mode::Transaction(_))
        })
}
