//! The state of one connection, and how it and its channels are closed because of an error.

use std::collections::BTreeMap;
use std::sync::Weak;

use super::channel::Channel;
use super::codec::method::{ChannelClose, ConnectionClose};
use super::codec::{Exception, MethodId};
use super::replies::Replies;
use crate::message::Draft;
use crate::protocols::connection::{Connection, Status};
use crate::protocols::protocol::Context;

/// A connection only ever moves down this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    AwaitingProtocolHeader,
    AwaitingStartOk,
    AwaitingTuneOk,
    /// With the heartbeat interval that the client has chosen.
    AwaitingOpen(u16),
    Open,
    /// The broker has sent `connection.close`, and ignores all but the answer.
    AwaitingCloseOk,
    /// All further input is ignored.
    Ended,
}

pub enum ChannelSlot {
    Open(Box<Channel>),
    /// The broker has sent `channel.close`, and ignores all but the answer.
    AwaitingCloseOk,
}

/// The frames of a blocked publisher. They are read ahead so that its acks and its death are seen.
#[derive(Default)]
pub struct Deferred {
    pub frames: Vec<u8>,
    /// They include other methods than publishes, so no ack may overtake them any more.
    pub keeps_order: bool,
}

#[derive(Default)]
pub struct AmqpConnection {
    pub phase: Phase,
    pub channels: BTreeMap<u16, ChannelSlot>,
    pub replies: Replies,
    pub deferred: Deferred,
    /// The next frame could not be finished the last time, and is being handled again.
    pub is_retrying: bool,
}

/// What all connections share.
#[derive(Default)]
pub struct Shared {
    /// Memory for the next message, so that neither a message nor an idle channel needs its own.
    pub spare_draft: Draft,
    /// The bodies of large returns, which live until they have been sent.
    pub large_returns: Vec<Weak<Vec<u8>>>,
    /// The bytes of all connections' deferred frames.
    pub deferred_size: usize,
}

impl AmqpConnection {
    pub fn channel(&self, number: u16) -> Option<&Channel> {
        if let Some(ChannelSlot::Open(channel)) = self.channels.get(&number) {
            Some(channel)
        } else {
            None
        }
    }

    pub fn channel_mut(&mut self, number: u16) -> Option<&mut Channel> {
        if let Some(ChannelSlot::Open(channel)) = self.channels.get_mut(&number) {
            Some(channel)
        } else {
            None
        }
    }

    /// Sends the confirms that are due, and the replies that were waiting for a sync.
    pub fn flush(&mut self, context: &mut Context) {
        for number in self.replies.release(context.broker.synced(), context.connection) {
            if let Some(channel) =
                self.channel(number).filter(|_| !self.replies.is_deferred(number))
            {
                context.broker.resume_session(channel.session);
            }
        }
        let mut confirming = std::mem::take(&mut self.replies.confirming);
        confirming.sort_unstable();
        confirming.dedup();
        confirming.retain(|number| match self.channels.get_mut(number) {
            Some(ChannelSlot::Open(channel)) => self.replies.send_confirms(channel, context),
            _ => false,
        });
        context.connection.wants_flush_after_sync |= !confirming.is_empty();
        self.replies.confirming = confirming;
        self.replies.report(context.connection);
    }

    /// Closes the channel with an error, or the whole connection if the error is of that kind.
    pub fn fail_channel(
        &mut self,
        number: u16,
        exception: &Exception,
        cause: MethodId,
        context: &mut Context,
    ) {
        if exception.code().closes_connection() {
            return self.fail(exception, cause, context);
        }
        let Some(ChannelSlot::Open(mut channel)) =
            self.channels.insert(number, ChannelSlot::AwaitingCloseOk)
        else {
            return;
        };
        context.log_failure(format_args!("closing channel {number}: {exception}"));
        trace_close(number, exception, context);
        self.replies.send_confirms(&mut channel, context);
        context.broker.close_session(channel.session);
        let (reply_code, text) = (exception.code() as u16, exception.reply_text());
        self.replies.send(
            number,
            ChannelClose { reply_code, reply_text: text.as_bytes(), cause },
            context.connection,
        );
    }

    /// Closes the connection with an error.
    pub fn fail(&mut self, exception: &Exception, cause: MethodId, context: &mut Context) {
        context.log_failure(format_args!("closing the connection: {exception}"));
        self.begin_close(exception, cause, context);
    }

    pub fn begin_close(&mut self, exception: &Exception, cause: MethodId, context: &mut Context) {
        trace_close(0, exception, context);
        self.end(Phase::AwaitingCloseOk, Status::Closing, context);
        send_close(exception, cause, context.connection);
    }

    /// Sends the last confirms, and frees the channels.
    pub fn end(&mut self, phase: Phase, status: Status, context: &mut Context) {
        self.flush(context);
        self.phase = phase;
        // Their numbers are kept, since frames for them may still be on their way.
        self.channels.values_mut().for_each(|slot| *slot = ChannelSlot::AwaitingCloseOk);
        context.close(status);
    }
}

fn trace_close(channel: u16, exception: &Exception, context: &mut Context) {
    context.trace_close(
        channel,
        "broker",
        exception.code() as u16,
        exception.reply_text().as_bytes(),
    );
}

pub fn send_close(exception: &Exception, cause: MethodId, connection: &mut Connection) {
    let (reply_code, text) = (exception.code() as u16, exception.reply_text());
    connection.outbox.method(0, ConnectionClose { reply_code, reply_text: text.as_bytes(), cause });
}

/// Whether the client announced that it understands an extension.
pub fn has_capability(connection: &Connection, name: &str) -> bool {
    connection.details.client_properties.as_table().table("capabilities").flag(name)
}
