//! AMQP 0-9-1 as a [`Protocol`]: what the node calls for each of its connections.

use super::channel::Channel;
use super::codec::method::{BasicCancel, BasicDeliver, ConnectionUnblocked};
use super::codec::{Exception, MethodId};
use super::connection::{AmqpConnection, ChannelSlot, Shared, has_capability};
use super::input::Input;
use super::methods::write_content;
use super::wire_trace;
use crate::arena::KeyMap;
use crate::broker::ErrorKind;
use crate::broker::delivery::{Delivery, Event, OutputSpace};
use crate::broker::keys::{ClientKey, key_type};
use crate::exception;
use crate::protocols::connection::Connection;
use crate::protocols::protocol::{Context, Protocol};
use crate::transport::Consumed;

/// The `frame_max` until one is agreed: room for a login with a long token in it.
const HANDSHAKE_FRAME_MAX: u32 = 16 << 10;

#[derive(Default)]
pub struct Amqp {
    connections: KeyMap<key_type::Client, AmqpConnection>,
    shared: Shared,
}

impl Amqp {
    pub fn channel(&self, client: ClientKey, number: u16) -> Option<&Channel> {
        self.connections.get(client)?.channel(number)
    }

    #[inline]
    fn state(&mut self, client: ClientKey) -> &mut AmqpConnection {
        self.connections.get_mut(client).expect("an AMQP connection")
    }
}

impl Protocol for Amqp {
    fn connect(&mut self, context: &mut Context) {
        self.connections.insert(context.client, AmqpConnection::default());
        let details = &mut context.connection.details;
        (details.protocol, details.frame_max) = ("AMQP 0-9-1", HANDSHAKE_FRAME_MAX);
    }

    fn handle_input(&mut self, input: &[u8], context: &mut Context) -> Consumed {
        let state = self.connections.get_mut(context.client).expect("an AMQP connection");
        self.shared.deferred_size -= state.deferred.frames.len();
        let consumed = Input { state, shared: &mut self.shared, context }.handle(input);
        self.shared.deferred_size += state.deferred.frames.len();
        context.connection.protocol_memory = state.deferred.frames.capacity();
        state.replies.report(context.connection);
        consumed
    }

    fn deliver(&mut self, delivery: &Delivery, connection: &mut Connection) -> OutputSpace {
        let Delivery { id: delivery_tag, redelivered, message, .. } = *delivery;
        let (number, frame_max) = (delivery.session_token as u16, connection.details.frame_max);
        let consumer_tag = delivery.consumer.map_or(&[][..], |(tag, _)| tag.as_bytes());
        let (exchange, routing_key) = (message.exchange, message.routing_key);
        // A channel whose frames are deferred is paused, so this never overtakes them.
        let outbox = &mut connection.outbox;
        outbox.method(
            number,
            BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key },
        );
        write_content(delivery, number, frame_max, outbox);
        OutputSpace::Open
    }

    fn handle_event(&mut self, event: Event, context: &mut Context) {
        let state = self.state(context.client);
        match event {
            Event::ConsumerCancelled { session_token, tag, .. } => {
                let number = session_token as u16;
                let Some(channel) = state.channel_mut(number) else { return };
                channel.consumers.remove(&tag);
                if has_capability(context.connection, "consumer_cancel_notify") {
                    state.replies.send(
                        number,
                        BasicCancel { consumer_tag: &tag, no_wait: true },
                        context.connection,
                    );
                }
            }
            Event::SessionClosed { session_token, error, .. } => {
                let number = session_token as u16;
                let exception = match error.kind() {
                    ErrorKind::AckTimeout => exception!(
                        PreconditionFailed,
                        "delivery acknowledgement on channel {number} timed out; see x-consumer-timeout"
                    ),
                    _ => Exception::from(error),
                };
                if let Some(ChannelSlot::Open(_)) = state.channels.get(&number) {
                    state.fail_channel(number, &exception, MethodId::default(), context);
                }
            }
            Event::ClientClosed { error, .. } => {
                state.begin_close(&error.into(), MethodId::default(), context)
            }
            _ => {}
        }
        state.replies.report(context.connection);
    }

    fn flush(&mut self, context: &mut Context) {
        self.state(context.client).flush(context);
    }

    fn send_heartbeat(&mut self, context: &mut Context) {
        context.connection.outbox.heartbeat();
    }

    fn handle_unblocked(&mut self, context: &mut Context) {
        if has_capability(context.connection, "connection.blocked") {
            context.connection.outbox.method(0, ConnectionUnblocked {});
        }
    }

    fn trace_output(&mut self, context: &mut Context) {
        wire_trace::trace_output(context);
    }

    fn disconnect(&mut self, context: &mut Context) {
        if let Some(state) = self.connections.remove(context.client) {
            self.shared.deferred_size -= state.deferred.frames.len();
        }
    }
}
