//! One connection: its input becomes frames, and each frame goes to the session on its channel.
//!
//! An error ends as little as it can. A session turns an error of one link into a `detach`. What a
//! session returns here becomes an `end`, and a frame that cannot be read becomes a `close`.

use std::collections::BTreeMap;

use super::codec::frame::{self, Frame};
use super::codec::{Begin, Close, End, Performative};
use super::error::{Error, error};
use super::handshake::{self, Step};
use super::publishing::Scratch;
use super::session::Session;
use crate::protocols::connection::Status;
use crate::protocols::protocol::Context;
use crate::transport::{Consumed, Next};

#[derive(Default)]
pub struct Amqp10Connection {
    /// What the handshake waits for, while the connection's status says that it is under way.
    step: Step,
    /// The largest frame that the client accepts.
    max_frame_size: u32,
    /// By channel. The broker answers on the channel that the client chose. `None` is a session that
    /// the broker has ended, whose frames are ignored until the client ends it too.
    sessions: BTreeMap<u16, Option<Box<Session>>>,
}

impl Amqp10Connection {
    #[inline]
    pub fn session(&mut self, token: u64) -> Option<&mut Session> {
        self.sessions.get_mut(&(token as u16))?.as_deref_mut()
    }

    pub fn memory(&self) -> usize {
        self.sessions.values().flatten().map(|session| session.memory()).sum()
    }

    pub fn handle_input(
        &mut self,
        input: &[u8],
        scratch: &mut Scratch,
        context: &mut Context,
    ) -> Consumed {
        let mut rest = input;
        let next = loop {
            if context.connection.status() >= Status::Closed {
                rest = &[];
            }
            if rest.len() < frame::HEAD_SIZE {
                break Next::MoreInput;
            }
            if let Some(next) = context.must_wait() {
                break next;
            }
            match self.handle_next_frame(&mut rest, scratch, context) {
                Ok(None) => {}
                Ok(Some(next)) => break next,
                Err(error) => self.fail(&error, context),
            }
        };
        Consumed { bytes: input.len() - rest.len(), next }
    }

    /// Handles the frame at the front of `rest` and moves past it, or returns what it must wait for.
    #[inline]
    fn handle_next_frame(
        &mut self,
        rest: &mut &[u8],
        scratch: &mut Scratch,
        context: &mut Context,
    ) -> Result<Option<Next>, Error> {
        if let Step::SaslHeader | Step::AmqpHeader = self.step {
            let header = rest.split_off(..frame::HEAD_SIZE).unwrap_or_default();
            self.step = handshake::handle_header(self.step, header, context)?;
            return Ok(None);
        }
        let split = Frame::split(rest, context.connection.details.frame_max);
        let Some(frame) = split.map_err(|malformed| error!(FRAMING_ERROR, "{malformed}"))? else {
            return Ok(Some(Next::MoreInput));
        };
        context.broker.budget().spend(1);
        if !frame.body.is_empty() {
            let (performative, payload) = frame.decode()?;
            match (context.connection.status(), &performative) {
                (Status::Handshake, _) => self.continue_handshake(&performative, context)?,
                (Status::Open, Performative::Transfer(transfer))
                    if self.must_block(frame.channel, transfer.handle, context) =>
                {
                    return Ok(Some(context.block()));
                }
                // The client's exclusive queues are gone before its `close` is answered.
                (Status::Open, Performative::Close(_))
                    if !context.broker.close_client(context.client) =>
                {
                    return Ok(Some(Next::Turn));
                }
                (Status::Open, _) => {
                    self.handle_frame(frame.channel, &performative, payload, scratch, context)?
                }
                (_, Performative::Close(_)) => context.close(Status::Closed),
                _ => {}
            }
        }
        if context.broker.trace().shows_wire() {
            trace("received", frame, context);
        }
        *rest = &rest[frame.size..];
        Ok(None)
    }

    /// During a shortage of memory or disk space nothing may be published, but queues can be managed.
    #[inline]
    fn must_block(&mut self, channel: u16, handle: u32, context: &Context) -> bool {
        context.broker.shortage().is_some()
            && self.session(channel.into()).is_some_and(|session| session.is_publishing(handle))
    }

    fn continue_handshake(
        &mut self,
        performative: &Performative,
        context: &mut Context,
    ) -> Result<(), Error> {
        match (self.step, performative) {
            (Step::SaslInit, Performative::SaslInit(init)) => {
                self.step = handshake::log_in(init, context)?
            }
            (Step::Open, Performative::Open(open)) => {
                self.step = Step::Done;
                self.max_frame_size = handshake::open(open, context)?;
            }
            _ => return Err(error!(ILLEGAL_STATE, "{} came out of order", performative.name())),
        }
        Ok(())
    }

    #[inline]
    fn handle_frame(
        &mut self,
        channel: u16,
        performative: &Performative,
        payload: &[u8],
        scratch: &mut Scratch,
        context: &mut Context,
    ) -> Result<(), Error> {
        match (performative, self.sessions.get_mut(&channel)) {
            (Performative::Close(_), _) => {
                self.flush(context);
                frame::write(context.connection.outbox.buffer(), 0, Close::default());
                context.close(Status::Closed);
            }
            (Performative::Begin(begin), None) => self.begin_session(channel, begin, context)?,
            (Performative::End(_), Some(_)) => {
                self.end_session(channel, None, context);
                self.sessions.remove(&channel);
            }
            (_, Some(Some(session))) => {
                if let Err(error) = session.handle_frame(performative, payload, scratch, context) {
                    self.fail_session(channel, &error, context);
                }
            }
            (_, Some(None)) => {}
            (_, None) => {
                return Err(error!(
                    ILLEGAL_STATE,
                    "{} on channel {channel}, which has no session",
                    performative.name()
                ));
            }
        }
        Ok(())
    }

    fn begin_session(
        &mut self,
        channel: u16,
        begin: &Begin,
        context: &mut Context,
    ) -> Result<(), Error> {
        let highest = context.connection.details.channel_max;
        if channel > highest {
            return Err(error!(
                FRAMING_ERROR,
                "channel number ({channel}) exceeds maximum channel number ({highest})"
            ));
        }
        let session = Session::begin(channel, begin, self.max_frame_size, context)?;
        self.sessions.insert(channel, Some(Box::new(session)));
        Ok(())
    }

    /// Sends what has become due: outcomes for publishers, and responses from the management node.
    pub fn flush(&mut self, context: &mut Context) {
        let sessions = self
            .sessions
            .iter_mut()
            .filter_map(|(&channel, session)| Some((channel, session.as_mut()?)));
        let failed: Vec<_> = sessions
            .filter_map(|(channel, session)| Some((channel, session.flush(context).err()?)))
            .collect();
        for (channel, error) in failed {
            self.fail_session(channel, &error, context);
        }
        context.connection.protocol_memory = self.memory();
    }

    pub fn fail_session(&mut self, channel: u16, error: &Error, context: &mut Context) {
        context.log_failure(format_args!("ending the session on channel {channel}: {error}"));
        self.end_session(channel, Some(error), context);
    }

    fn end_session(&mut self, channel: u16, error: Option<&Error>, context: &mut Context) {
        if let Some(session) = self.sessions.get_mut(&channel).and_then(Option::take) {
            session.end(context);
            frame::write(
                context.connection.outbox.buffer(),
                channel,
                End { error: error.and_then(Error::record) },
            );
        }
    }

    /// After bad input nothing more is read, since where the next frame begins may not be known.
    fn fail(&mut self, error: &Error, context: &mut Context) {
        context.log_failure(format_args!("closing the connection: {error}"));
        if self.step == Step::Done && context.connection.status() <= Status::Open {
            self.begin_close(error, context);
        }
        context.close(Status::Closed);
    }

    pub fn begin_close(&mut self, error: &Error, context: &mut Context) {
        self.flush(context);
        self.sessions.clear();
        frame::write(context.connection.outbox.buffer(), 0, Close { error: error.record() });
    }
}

/// No field of a frame is shown, and so no secret.
pub fn trace(verb: &str, frame: Frame, context: &mut Context) {
    let name = frame.decode().map_or("an empty frame", |(performative, _)| performative.name());
    context.trace_frame(verb, name, frame.channel, frame.size);
}
