//! One connection's input: bytes become frames, and each frame goes where its phase and channel say.
//!
//! Frames are handled in the order in which they came. An error is a value, which comes back
//! here, and `Teardown` turns it into a `channel.close` or a `connection.close`.

mod blocking;
mod handshake;
pub mod liveness;
mod stretch;
mod wiretap;

use std::mem;

use handshake::Handshake;

use super::Broker;
use super::agenda::{Budget, Timer};
use super::clients::{Channel, ChannelSlot, Connection, Deferred, Phase};
use super::methods::{Progress, Request};
use super::topology::VirtualHost;
use super::trace::Direction;
use crate::arena::Key;
use crate::exception;
use crate::message::Malformed;
use crate::protocols::amqp::codec::frame::{self, Frame};
use crate::protocols::amqp::codec::method::{
    ChannelCloseOk, ChannelOpenOk, ConnectionCloseOk, ConnectionUpdateSecret,
    ConnectionUpdateSecretOk,
};
use crate::protocols::amqp::codec::{Exception, Method, MethodId};
use crate::transport::{Consumed, Next};

/// An error of the connection, and the method that caused it.
struct Fault(Exception, MethodId);

impl Fault {
    fn malformed(frame: Frame, malformed: Malformed) -> Self {
        match malformed {
            Malformed::NotUtf8 => Exception::from(malformed).into(),
            _ => Self(malformed.into(), MethodId::of(frame.payload)),
        }
    }
}

impl From<Exception> for Fault {
    fn from(exception: Exception) -> Self {
        Self(exception, MethodId::default())
    }
}

pub struct Session<'a> {
    pub broker: &'a mut Broker,
    pub key: Key<Connection>,
}

impl Session<'_> {
    pub fn handle_input(&mut self, input: &[u8]) -> Consumed {
        let now = self.broker.context.now.moment;
        let consumed = match self.handle_deferred() {
            Next::MoreInput => self.handle_frames(input),
            next => Consumed { bytes: 0, next },
        };
        let connection = self.connection();
        (connection.last_heard, connection.next_input) = (now, consumed.next);
        if consumed.next == Next::Unblocked {
            let timers = &mut self.broker.context.agenda.timers;
            timers.set(Timer::Connection(self.key), now + liveness::PROBE_INTERVAL);
        }
        consumed
    }

    /// Catches up on what was set aside while the connection was blocked.
    fn handle_deferred(&mut self) -> Next {
        let connection = self.connection();
        if connection.is_blocked || connection.deferred.frames.is_empty() {
            return Next::MoreInput;
        }
        let Deferred { frames, is_sealed } = mem::take(&mut connection.deferred);
        let Consumed { bytes, next } = self.handle_frames(&frames);
        let deferred = &mut self.connection().deferred;
        deferred.frames.extend_from_slice(&frames[bytes..]);
        deferred.is_sealed |= is_sealed && bytes < frames.len();
        next
    }

    fn handle_frames(&mut self, input: &[u8]) -> Consumed {
        let mut rest = input;
        let next = loop {
            let connection = &self.broker.clients.connections[self.key];
            match connection.phase {
                Phase::Garbled | Phase::Closed | Phase::Dropped | Phase::Gone => {
                    return Consumed { bytes: input.len(), next: Next::MoreInput };
                }
                Phase::AwaitingProtocolHeader => {
                    let Some((header, after)) = rest.split_first_chunk() else {
                        break Next::MoreInput;
                    };
                    self.handshake().handle_protocol_header(header);
                    rest = after;
                    continue;
                }
                _ if blocking::has_read_enough(&self.broker.clients, connection) => {
                    break Next::Unblocked;
                }
                _ if connection.is_held_up() => break Next::Resumed,
                _ => {}
            }
            match Frame::parse(rest, connection.frame_max) {
                Ok(None) => break Next::MoreInput,
                Ok(Some(_)) if self.broker.context.agenda.budget.is_spent() => break Next::Turn,
                Ok(Some(frame)) => match self.handle_frame(frame, &mut rest) {
                    Ok(Progress::Again) => {
                        self.connection().retries_frame = true;
                        break Next::Turn;
                    }
                    Ok(_) => {}
                    Err(fault) => self.fail(fault),
                },
                Err(malformed) => {
                    self.fail(Exception::from(malformed).into());
                    let phase = &mut self.connection().phase;
                    *phase = if *phase == Phase::Closed { Phase::Closed } else { Phase::Garbled };
                }
            }
        };
        Consumed { bytes: input.len() - rest.len(), next }
    }

    fn fail(&mut self, Fault(exception, cause): Fault) {
        match self.connection().phase {
            Phase::Open(_) => self.broker.teardown().fail_connection(self.key, &exception, cause),
            Phase::AwaitingCloseOk => {}
            _ => self.handshake().refuse(exception.reason()),
        }
    }

    /// Handles the frame at the front of `rest`, and perhaps more like it, and moves past them.
    fn handle_frame(&mut self, frame: Frame, rest: &mut &[u8]) -> Result<Progress, Fault> {
        let Broker { clients, context, .. } = &mut *self.broker;
        let (connection, shortage) = (&mut clients.connections[self.key], context.store.shortage());
        let (is_traced, is_retry) =
            (context.trace.shows_frames(), mem::take(&mut connection.retries_frame));
        let is_open = connection.vhost().is_some();
        // The channels of a connection that is closing may last a few turns, but take no frames.
        let slot = connection.channels.get(&frame.channel);
        let slot = slot.map(|&slot| if is_open { slot } else { ChannelSlot::AwaitingCloseOk });
        let may_block = is_open && (connection.is_blocked || shortage.is_some());
        let (all, (bytes, after)) = (*rest, rest.split_at(frame.size()));
        *rest = after;
        context.agenda.budget.spend(1);
        if may_block && blocking::defer(clients, self.key, frame, bytes, shortage) {
            return Ok(Progress::Done);
        }
        if is_traced && !is_retry {
            self.trace_frame(Direction::In, frame);
        }
        match (frame.kind, slot) {
            (frame::METHOD | frame::HEADER | frame::BODY, Some(ChannelSlot::Open(key))) => {
                let request = Request { broker: self.broker, key, connection: self.key };
                let offered = if may_block || is_traced { bytes } else { all };
                let mut left = offered;
                let progress = stretch::handle(request, frame.channel, &mut left);
                *rest = &all[offered.len() - left.len()..];
                self.broker.teardown().weigh_channel(key);
                return progress;
            }
            (frame::METHOD, _) => {
                let progress = self.handle_off_channel(frame)?;
                *rest = if progress == Progress::Again { all } else { after };
                return Ok(progress);
            }
            (frame::HEARTBEAT, _) if frame.channel == 0 => {}
            (frame::HEADER | frame::BODY, Some(ChannelSlot::AwaitingCloseOk)) => {}
            (kind @ (frame::HEADER | frame::BODY | frame::HEARTBEAT), _) => {
                let number = frame.channel;
                return Err(exception!(
                    UnexpectedFrame,
                    "frame of type {kind} on channel {number}"
                )
                .into());
            }
            (kind, _) => return Err(exception!(FrameError, "unknown frame type {kind}").into()),
        }
        Ok(Progress::Done)
    }

    /// A method for the connection itself, or for a channel that is not open.
    fn handle_off_channel(&mut self, frame: Frame) -> Result<Progress, Fault> {
        self.broker.context.agenda.budget.spend(Budget::HEAVY);
        let (number, id, method) =
            (frame.channel, MethodId::of(frame.payload), Method::parse(frame.payload));
        let method = method.map_err(|malformed| Fault::malformed(frame, malformed))?;
        let connection = self.connection();
        let is_closing = connection.channels.contains_key(&number);
        match (connection.phase, number, method) {
            (_, 0, Method::ConnectionClose(_)) => return Ok(self.acknowledge_close()),
            (Phase::AwaitingCloseOk, 0, Method::ConnectionCloseOk(_)) => {
                self.broker.teardown().end_connection(self.key, Phase::Closed);
            }
            (Phase::AwaitingCloseOk, ..) => {}
            (Phase::Open(_), 0, Method::ConnectionUpdateSecret(update)) => {
                self.update_secret(update).map_err(|exception| Fault(exception, id))?;
            }
            (Phase::Open(_), 0, _) => {
                let text = "unexpected method in connection state running";
                return Err(Fault(exception!(ChannelError, "{text}"), id));
            }
            (Phase::Open(_), _, Method::ChannelCloseOk(_)) => {
                connection.channels.remove(&number);
            }
            (Phase::Open(_), _, Method::ChannelClose(_)) if is_closing => {
                self.broker.clients.send(self.key, number, ChannelCloseOk {});
            }
            (Phase::Open(_), ..) if is_closing => {}
            (Phase::Open(vhost), _, Method::ChannelOpen(_)) => self.open_channel(vhost, number)?,
            (Phase::Open(_), ..) => {
                return Err(Fault(exception!(ChannelError, "expected 'channel.open'"), id));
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

    fn open_channel(&mut self, vhost: Key<VirtualHost>, number: u16) -> Result<(), Exception> {
        let Broker { clients, topology, access, context, .. } = &mut *self.broker;
        let connection = &mut clients.connections[self.key];
        let (open, user) = (connection.channels.len(), connection.identity.name());
        if open >= connection.channel_max.into() {
            return Err(exception!(
                NotAllowed,
                "number of channels opened ({open}) has reached the negotiated channel_max ({open})"
            ));
        }
        let own = clients.usage_by_user.get(user).map_or(0, |usage| usage.channels);
        if let Some(most) =
            access.user(user).and_then(|it| it.max_channels).filter(|&most| own >= most)
        {
            return Err(exception!(
                NotAllowed,
                "number of channels opened for user '{user}' has reached the maximum allowed user \
                 limit of ({most})"
            ));
        }
        if clients.channels.len() >= context.limits.channels {
            return Err(exception!(
                NotAllowed,
                "the limit of {} channels is reached",
                context.limits.channels
            ));
        }
        let channel = Channel::new(self.key, number, vhost, topology.vhosts[vhost].name.clone());
        connection.channels.insert(number, ChannelSlot::Open(clients.channels.insert(channel)));
        clients.count_usage(self.key, 0, 1);
        clients.send(self.key, number, ChannelOpenOk::default());
        Ok(())
    }

    /// Passwords do not expire, so there is nothing to renew; but a wrong one is not let pass.
    fn update_secret(&mut self, update: ConnectionUpdateSecret) -> Result<(), Exception> {
        let Broker { clients, access, .. } = &mut *self.broker;
        let user = access.user(clients.connections[self.key].identity.name());
        if user.is_some_and(|user| !user.password.accepts(update.new_secret.0)) {
            return Err(exception!(NotAllowed, "New secret was refused"));
        }
        clients.send(self.key, 0, ConnectionUpdateSecretOk {});
        Ok(())
    }

    /// Its exclusive queues are gone before the answer is sent, and the answer is its last frame.
    fn acknowledge_close(&mut self) -> Progress {
        if !self.broker.teardown().dismantle(self.key) {
            return Progress::Again;
        }
        self.broker.teardown().end_connection(self.key, Phase::Closed);
        if let Some(point) = self.connection().output.held_until() {
            self.broker.clients.hold(self.key, 0, point);
        }
        self.broker.clients.send(self.key, 0, ConnectionCloseOk {});
        Progress::Done
    }

    fn handshake(&mut self) -> Handshake<'_> {
        Handshake { broker: self.broker, key: self.key }
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.broker.clients.connections[self.key]
    }
}
