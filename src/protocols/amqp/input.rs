//! One connection's input: bytes become frames, and each frame goes where its channel says.
//!
//! Frames are handled in the order in which they came. An error is a value that comes back here,
//! and is turned into a `channel.close` or a `connection.close`.

use std::mem;

use super::channel::Channel;
use super::codec::frame::{self, Frame};
use super::codec::method::{
    ChannelCloseOk, ChannelOpenOk, ConnectionCloseOk, ConnectionUpdateSecretOk,
};
use super::codec::{Exception, Method, MethodId};
use super::connection::{AmqpConnection, ChannelSlot, Deferred, Phase, Shared};
use super::handshake::Handshake;
use super::methods::{ChannelHandler, Failure, Progress};
use super::{blocking, wire_trace};
use crate::exception;
use crate::protocols::connection::Status;
use crate::protocols::protocol::Context;
use crate::transport::{Consumed, Next};

pub struct Input<'a, 'b> {
    pub state: &'a mut AmqpConnection,
    pub shared: &'a mut Shared,
    pub context: &'a mut Context<'b>,
}

impl<'b> Input<'_, 'b> {
    pub fn handle(&mut self, input: &[u8]) -> Consumed {
        match self.handle_deferred() {
            Next::MoreInput => self.handle_frames(input),
            next => Consumed { bytes: 0, next },
        }
    }

    /// Catches up on the frames that were set aside while the connection was blocked.
    fn handle_deferred(&mut self) -> Next {
        if self.context.connection.is_blocked() || self.state.deferred.frames.is_empty() {
            return Next::MoreInput;
        }
        let Deferred { frames, keeps_order } = mem::take(&mut self.state.deferred);
        if self.state.phase != Phase::Open {
            return Next::MoreInput;
        }
        let Consumed { bytes, next } = self.handle_frames(&frames);
        self.state.deferred.frames.extend_from_slice(&frames[bytes..]);
        self.state.deferred.keeps_order |= keeps_order && bytes < frames.len();
        next
    }

    fn handle_frames(&mut self, input: &[u8]) -> Consumed {
        let mut rest = input;
        let next = loop {
            if self.state.phase == Phase::Ended {
                return Consumed { bytes: input.len(), next: Next::MoreInput };
            }
            if self.state.phase == Phase::AwaitingProtocolHeader {
                let Some((header, after)) = rest.split_first_chunk() else { break Next::MoreInput };
                self.handshake().handle_protocol_header(header);
                rest = after;
                continue;
            }
            if blocking::has_read_enough(self.state, self.shared, self.context) {
                break Next::Unblocked;
            }
            self.state.replies.report(self.context.connection);
            match (
                Frame::parse(rest, self.context.connection.details.frame_max),
                self.context.must_wait(),
            ) {
                (_, Some(Next::Resumed)) => break Next::Resumed,
                (Ok(None), _) => break Next::MoreInput,
                (_, Some(next)) => break next,
                (Ok(Some(frame)), None) => match self.handle_frame(frame, &mut rest) {
                    Ok(Progress::Retry) => {
                        self.state.is_retrying = true;
                        break self.context.must_wait().unwrap_or(Next::Turn);
                    }
                    Ok(_) => {}
                    Err(failure) => self.fail(failure),
                },
                (Err(malformed), None) => {
                    // Where the next frame begins is no longer known, so not even a `close-ok` can be read.
                    self.fail(Exception::from(malformed).into());
                    self.state.phase = Phase::Ended;
                }
            }
        };
        Consumed { bytes: input.len() - rest.len(), next }
    }

    fn fail(&mut self, Failure { exception, cause, channel }: Failure) {
        match (self.state.phase, channel) {
            (Phase::Open, Some(number)) => {
                self.state.fail_channel(number, &exception, cause, self.context)
            }
            (Phase::Open, None) => self.state.fail(&exception, cause, self.context),
            (Phase::AwaitingCloseOk, _) => {}
            _ => self.handshake().refuse(exception.reason()),
        }
    }

    /// Handles the frame at the front of `rest`, and perhaps more for its channel, and moves past them.
    fn handle_frame(&mut self, frame: Frame, rest: &mut &[u8]) -> Result<Progress, Failure> {
        let (state, context) = (&mut *self.state, &mut *self.context);
        let (is_retry, is_traced) =
            (mem::take(&mut state.is_retrying), context.broker.trace().shows_wire());
        let may_block = state.phase == Phase::Open
            && (context.connection.is_blocked() || context.broker.shortage().is_some());
        let (all, (bytes, after)) = (*rest, rest.split_at(frame.size()));
        *rest = after;
        context.broker.budget().spend(1);
        if may_block && blocking::defer(frame, bytes, state, context) {
            return Ok(Progress::Done);
        }
        if is_traced && !is_retry {
            wire_trace::trace_input(frame, context);
        }
        let number = frame.channel;
        match (frame.kind, state.channels.get_mut(&number)) {
            (frame::METHOD | frame::HEADER | frame::BODY, Some(ChannelSlot::Open(channel))) => {
                // Where each frame must be looked at above, the channel gets only this one.
                let offered = if may_block || is_traced { bytes } else { all };
                let mut left = offered;
                let (replies, shared) = (&mut state.replies, &mut *self.shared);
                let progress = ChannelHandler { channel, replies, shared, context, is_retry }
                    .handle_frames(&mut left);
                *rest = &all[offered.len() - left.len()..];
                if let Ok(Progress::Closed) = progress {
                    state.channels.remove(&number);
                }
                progress
            }
            (frame::METHOD, _) => {
                let progress = self.handle_connection_method(frame)?;
                *rest = if progress == Progress::Retry { all } else { after };
                Ok(progress)
            }
            (frame::HEARTBEAT, _) if number == 0 => Ok(Progress::Done),
            (frame::HEADER | frame::BODY, Some(ChannelSlot::AwaitingCloseOk)) => Ok(Progress::Done),
            (kind @ (frame::HEADER | frame::BODY | frame::HEARTBEAT), _) => {
                Err(exception!(UnexpectedFrame, "frame of type {kind} on channel {number}").into())
            }
            (kind, _) => Err(exception!(FrameError, "unknown frame type {kind}").into()),
        }
    }

    /// A method for the connection itself, or for a channel that is not open.
    fn handle_connection_method(&mut self, frame: Frame) -> Result<Progress, Failure> {
        self.context.broker.budget().spend_on_operation();
        let (number, id) = (frame.channel, MethodId::of(frame.payload));
        let method = Method::parse(frame.payload)
            .map_err(|malformed| Failure::malformed(frame, malformed))?;
        let failure = |exception| Failure { exception, cause: id, channel: None };
        let is_closing = self.state.channels.contains_key(&number);
        match (self.state.phase, number, method) {
            (_, 0, Method::ConnectionClose(close)) => {
                self.context.trace_close(0, "client", close.reply_code, close.reply_text);
                return Ok(self.acknowledge_close());
            }
            (Phase::AwaitingCloseOk, 0, Method::ConnectionCloseOk(_)) => {
                self.state.end(Phase::Ended, Status::Closed, self.context)
            }
            (Phase::AwaitingCloseOk, ..) => {}
            (Phase::Open, 0, Method::ConnectionUpdateSecret(_)) => {
                // It renews a token. A password does not expire, so RabbitMQ accepts any secret.
                self.context.connection.outbox.method(0, ConnectionUpdateSecretOk {})
            }
            (Phase::Open, 0, _) => {
                return Err(failure(exception!(
                    ChannelError,
                    "unexpected method in connection state running"
                )));
            }
            (Phase::Open, _, Method::ChannelCloseOk(_)) => _ = self.state.channels.remove(&number),
            (Phase::Open, _, Method::ChannelClose(_)) if is_closing => {
                self.state.replies.send(number, ChannelCloseOk {}, self.context.connection);
            }
            (Phase::Open, ..) if is_closing => {}
            (Phase::Open, _, Method::ChannelOpen(_)) => self.open_channel(number)?,
            (Phase::Open, ..) => {
                return Err(failure(exception!(ChannelError, "expected 'channel.open'")));
            }
            (_, 0, method) => self.handshake().handle_method(method, id),
            _ => {
                return Err(exception!(
                    ChannelError,
                    "channel {number} is used before connection.open"
                )
                .into());
            }
        }
        Ok(Progress::Done)
    }

    fn open_channel(&mut self, number: u16) -> Result<(), Exception> {
        let open = self.state.channels.len();
        if open >= self.context.connection.details.channel_max.into() {
            return Err(exception!(
                NotAllowed,
                "number of channels opened ({open}) has reached the negotiated channel_max ({open})"
            ));
        }
        let session = self.context.open_session(number.into())?;
        if self.state.replies.is_deferred(number) {
            self.context.broker.pause_session(session); // An earlier channel with this number has frames waiting.
        }
        self.state
            .channels
            .insert(number, ChannelSlot::Open(Box::new(Channel::new(number, session))));
        self.state.replies.send(number, ChannelOpenOk::default(), self.context.connection);
        Ok(())
    }

    /// The client's exclusive queues are gone before `close-ok` is sent, and that is its last frame.
    /// The client is left to close the socket, since some report an error if the broker is first.
    fn acknowledge_close(&mut self) -> Progress {
        if !self.context.broker.close_client(self.context.client) {
            return Progress::Retry;
        }
        self.state.end(Phase::Ended, Status::Closing, self.context);
        let replies = &mut self.state.replies;
        replies.deferred_until().into_iter().for_each(|point| replies.defer(0, point));
        replies.send(0, ConnectionCloseOk {}, self.context.connection);
        Progress::Done
    }

    fn handshake(&mut self) -> Handshake<'_, 'b> {
        Handshake { state: self.state, context: self.context }
    }
}
