//! What the handler of a method has to work with.

use std::borrow::Cow;

use crate::broker::Caller;
use crate::broker::name::Name;
use crate::exception;
use crate::outbox::Outbox;
use crate::protocols::amqp::channel::Channel;
use crate::protocols::amqp::codec::Exception;
use crate::protocols::amqp::codec::method::Encode;
use crate::protocols::amqp::connection::Shared;
use crate::protocols::amqp::replies::Replies;
use crate::protocols::protocol::Context;
use crate::store::SyncPoint;

/// How far a frame has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It is handled, and changed nothing about the connection. The channel's next frame can follow.
    Continue,
    /// It is handled, and the connection must be looked at again before the next frame.
    Done,
    /// It could not be finished, and is to be handled again after the broker has caught up.
    Retry,
    /// It has closed the channel.
    Closed,
}

pub struct ChannelHandler<'a, 'b> {
    pub channel: &'a mut Channel,
    pub replies: &'a mut Replies,
    pub shared: &'a mut Shared,
    pub context: &'a mut Context<'b>,
    /// The current frame has returned [`Progress::Retry`] before.
    pub is_retry: bool,
}

impl ChannelHandler<'_, '_> {
    pub(super) fn caller(&self) -> Result<Caller, Exception> {
        Ok(self.context.broker.caller(self.context.client)?)
    }

    pub(super) fn outbox(&mut self) -> &mut Outbox {
        self.replies.outbox(self.channel.number, self.context.connection)
    }

    pub(super) fn reply(&mut self, no_wait: bool, method: impl Encode) {
        if !no_wait {
            self.replies.send(self.channel.number, method, self.context.connection);
        }
    }

    /// Makes the channel's next frames, and its deliveries, wait until `point` is synced.
    pub(super) fn defer_until(&mut self, point: SyncPoint) {
        if point > self.context.broker.synced() {
            self.replies.defer(self.channel.number, point);
            self.context.broker.pause_session(self.channel.session);
        }
    }

    /// Replies to a declaration or a deletion. If it concerns something durable, the reply waits
    /// until all definitions so far are on disk: somebody else may have made the same change a
    /// moment ago, and that is not synced yet.
    pub(super) fn reply_when_saved(
        &mut self,
        is_durable: bool,
        no_wait: bool,
        method: impl Encode,
    ) {
        let saved = self.context.broker.definitions_saved();
        if is_durable && !no_wait {
            self.defer_until(saved);
        }
        let broker = &mut *self.context.broker;
        if is_durable && broker.store().journal_is_behind() && saved > broker.synced() {
            broker.pause_for_store(self.context.client);
        }
        self.reply(no_wait, method);
    }

    /// An empty name stands for the queue that was last declared on the channel.
    pub(super) fn queue_name(&self, given: &str) -> Result<Name, Exception> {
        match &self.channel.last_declared_queue {
            _ if !given.is_empty() => Ok(Name::from(&*without_line_breaks(given))),
            Some(last) => Ok(last.clone()),
            None => Err(exception!(NotFound, "no previously declared queue")),
        }
    }
}

/// RabbitMQ drops line breaks from the names of queues and exchanges.
pub fn without_line_breaks(name: &str) -> Cow<'_, str> {
    if name.contains(['\r', '\n']) { name.replace(['\r', '\n'], "").into() } else { name.into() }
}

/// A count as the protocol's 32 bits can hold it.
pub fn clamp(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
