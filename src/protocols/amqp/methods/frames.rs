//! Passes each frame of an open channel to the function that handles it.
//!
//! Publishes and acks come by the thousand and change nothing about their connection. So a run of
//! them is handled in one loop here, without looking at the connection again in between.

use std::mem;

use super::handler::{ChannelHandler, Progress};
use super::{consume, exchange, publish, queue, settle, transaction};
use crate::exception;
use crate::message::Malformed;
use crate::protocols::amqp::codec::frame::{self, Frame};
use crate::protocols::amqp::codec::method::{
    AccessRequestOk, BasicAck, BasicPublish, ChannelClose, ChannelCloseOk, ChannelFlowOk, Encode,
};
use crate::protocols::amqp::codec::{Exception, Method, MethodId};

/// The work budget that the frames of a publish or an ack cost.
const STEPS_OF_A_REQUEST: usize = 3;

/// An error, and the method that caused it.
pub struct Failure {
    pub exception: Exception,
    pub cause: MethodId,
    /// Set if the error may close just this channel.
    pub channel: Option<u16>,
}

impl Failure {
    pub fn malformed(frame: Frame, malformed: Malformed) -> Self {
        let cause = if malformed == Malformed::NotUtf8 {
            MethodId::default()
        } else {
            MethodId::of(frame.payload)
        };
        Self { exception: malformed.into(), cause, channel: None }
    }
}

impl From<Exception> for Failure {
    fn from(exception: Exception) -> Self {
        Self { exception, cause: MethodId::default(), channel: None }
    }
}

impl ChannelHandler<'_, '_> {
    /// Handles the frames at the front of `input` that are for this channel, and moves past them.
    pub fn handle_frames(mut self, input: &mut &[u8]) -> Result<Progress, Failure> {
        if self.channel.assembly.is_idle() {
            self.channel.assembly.draft = mem::take(&mut self.shared.spare_draft);
        }
        let mut rest = *input;
        let result = self.handle_run(&mut rest);
        *input = rest;
        if self.channel.assembly.is_idle() {
            self.shared.spare_draft = mem::take(&mut self.channel.assembly.draft);
            self.shared.spare_draft.release_if_large();
        }
        self.context.broker.report_unfinished(self.channel.session, self.channel.unfinished_size());
        result
    }

    #[inline(always)]
    fn handle_run(&mut self, input: &mut &[u8]) -> Result<Progress, Failure> {
        let (number, frame_max) = (self.channel.number, self.context.connection.details.frame_max);
        while let Ok(Some(frame)) = Frame::parse(input, frame_max)
            && frame.channel == number
        {
            let (all, is_idle) = (*input, self.channel.assembly.is_idle());
            let failure = |exception| {
                let cause = if is_idle { MethodId::default() } else { BasicPublish::ID };
                Failure { exception, cause, channel: Some(number) }
            };
            *input = &all[frame.size()..];
            let progress = match frame.kind {
                frame::METHOD if is_idle => self.handle_method(frame, input)?,
                frame::METHOD => return Err(failure(self.channel.assembly.unexpected())),
                frame::HEADER => publish::handle_header(self, frame.payload).map_err(failure)?,
                frame::BODY => publish::handle_body(self, frame.payload).map_err(failure)?,
                _ => {
                    *input = all;
                    break;
                }
            };
            self.is_retry = false;
            match progress {
                Progress::Continue if !self.channel.assembly.is_idle() => {}
                Progress::Continue => {
                    self.context.broker.budget().spend(STEPS_OF_A_REQUEST);
                    if self.context.broker.must_yield() {
                        break;
                    }
                }
                Progress::Retry => {
                    *input = all;
                    return Ok(progress);
                }
                Progress::Done | Progress::Closed => return Ok(progress),
            }
        }
        Ok(Progress::Continue)
    }

    /// `input` is what follows the method's frame.
    #[inline(always)]
    fn handle_method(&mut self, frame: Frame, input: &mut &[u8]) -> Result<Progress, Failure> {
        let (payload, malformed) = (frame.payload, |it| Failure::malformed(frame, it));
        let cause = MethodId::of(payload);
        match cause {
            BasicPublish::ID => {
                publish::handle_method(self, BasicPublish::parse(payload).map_err(malformed)?)
            }
            BasicAck::ID => settle::ack(self, BasicAck::parse(payload).map_err(malformed)?, input),
            _ => {
                // Names are matched against patterns and tables are checked, which takes time by
                // the byte.
                self.context.broker.budget().spend(payload.len());
                self.handle_rare_method(Method::parse(payload).map_err(malformed)?)
            }
        }
        .map_err(|exception| Failure { exception, cause, channel: Some(frame.channel) })
    }

    #[inline(never)]
    fn handle_rare_method(&mut self, method: Method) -> Result<Progress, Exception> {
        if !self.is_retry && self.must_dispatch_first(&method) {
            return Ok(Progress::Retry);
        }
        match method {
            Method::BasicNack(it) => return settle::nack(self, it),
            Method::BasicReject(it) => return settle::reject(self, it),
            Method::BasicGet(it) => return consume::get(self, it),
            Method::TxCommit(_) => return transaction::commit(self),
            Method::ChannelClose(it) => return Ok(self.close(it)),
            Method::ExchangeDeclare(it) => exchange::declare(self, it)?,
            Method::ExchangeDelete(it) => exchange::delete(self, it)?,
            Method::ExchangeBind(it) => exchange::bind(self, it)?,
            Method::ExchangeUnbind(it) => exchange::unbind(self, it)?,
            Method::QueueDeclare(it) => queue::declare(self, it)?,
            Method::QueueBind(it) => queue::bind(self, it)?,
            Method::QueueUnbind(it) => queue::unbind(self, it)?,
            Method::QueuePurge(it) => queue::purge(self, it)?,
            Method::QueueDelete(it) => queue::delete(self, it)?,
            Method::BasicQos(it) => consume::qos(self, it)?,
            Method::BasicConsume(it) => consume::consume(self, it)?,
            Method::BasicCancel(it) => consume::cancel(self, it),
            Method::BasicCancelOk(_) => {} // Some clients answer the broker's own `basic.cancel`.
            Method::BasicRecover(it) => settle::recover(self, it.requeue, false)?,
            Method::BasicRecoverAsync(it) => settle::recover(self, it.requeue, true)?,
            Method::ConfirmSelect(it) => publish::select_confirms(self, it)?,
            Method::TxSelect(_) => transaction::select(self)?,
            Method::TxRollback(_) => transaction::roll_back(self)?,
            Method::AccessRequest(_) => self.reply(false, AccessRequestOk { ticket: 1 }),
            Method::ChannelFlow(it) if it.active => {
                self.reply(false, ChannelFlowOk { active: true })
            }
            Method::ChannelFlow(_) => return Err(exception!(NotImplemented, "active=false")),
            Method::ChannelOpen(_) => {
                return Err(exception!(ChannelError, "second 'channel.open' seen"));
            }
            Method::ChannelCloseOk(_) => {}
            _ => return Err(exception!(CommandInvalid, "unimplemented method")),
        }
        self.context.broker.budget().spend_on_operation();
        Ok(Progress::Done)
    }

    /// A method that looks at a queue must find it as if every earlier message had been dispatched
    /// at once. Returns true if it has asked for that dispatch.
    fn must_dispatch_first(&mut self, method: &Method) -> bool {
        let broker = &*self.context.broker;
        let named = |name| {
            let vhost = broker.topology().vhosts.get(broker.client(self.context.client).vhost?)?;
            vhost.queues.get(&self.queue_name(name).ok()?).copied()
        };
        let queue = match *method {
            Method::BasicGet(it) => named(it.queue),
            Method::QueueDeclare(it) => named(it.queue),
            Method::QueuePurge(it) => named(it.queue),
            Method::QueueDelete(it) => named(it.queue),
            Method::BasicCancel(it) => {
                let consumer = self.channel.consumers.get(it.consumer_tag.as_bytes());
                consumer.and_then(|&key| broker.clients().consumers.get(key)).map(|it| it.queue)
            }
            _ => None,
        };
        queue.is_some_and(|queue| self.context.broker.request_dispatch(queue))
    }

    /// The channel's auto-delete queues are gone before `close-ok` is sent.
    fn close(&mut self, close: ChannelClose) -> Progress {
        self.context.broker.budget().spend_on_operation();
        if !self.context.broker.close_session(self.channel.session) {
            return Progress::Retry;
        }
        self.replies.send_confirms(self.channel, self.context);
        self.context.trace_close(self.channel.number, "client", close.reply_code, close.reply_text);
        self.reply(false, ChannelCloseOk {});
        Progress::Closed
    }
}
