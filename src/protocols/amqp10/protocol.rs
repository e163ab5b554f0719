//! AMQP 1.0 as a [`Protocol`]: what the node calls for each of its connections.

use super::codec::frame::{self, Frame};
use super::connection::{Amqp10Connection, trace};
use super::error::error;
use super::publishing::Scratch;
use crate::arena::KeyMap;
use crate::broker::delivery::{Delivery, Event, OutputSpace};
use crate::broker::keys::{ClientKey, key_type};
use crate::protocols::connection::Connection;
use crate::protocols::protocol::{Context, Protocol};
use crate::transport::Consumed;

/// The largest frame before `open`: room for a login with a long token in it.
const HANDSHAKE_FRAME_SIZE: u32 = 16 << 10;

#[derive(Default)]
pub struct Amqp10 {
    connections: KeyMap<key_type::Client, Amqp10Connection>,
    scratch: Scratch,
}

impl Amqp10 {
    /// Whether a connection to the AMQP port that begins with these bytes speaks AMQP 1.0.
    pub fn is_asked_for(input: &[u8]) -> bool {
        input.starts_with(frame::SASL_HEADER) || input.starts_with(frame::AMQP_HEADER)
    }

    fn state(&mut self, client: ClientKey) -> &mut Amqp10Connection {
        self.connections.get_mut(client).expect("an AMQP 1.0 connection")
    }
}

impl Protocol for Amqp10 {
    fn connect(&mut self, context: &mut Context) {
        self.connections.insert(context.client, Amqp10Connection::default());
        let details = &mut context.connection.details;
        (details.protocol, details.frame_max) = ("AMQP 1-0", HANDSHAKE_FRAME_SIZE);
    }

    fn handle_input(&mut self, input: &[u8], context: &mut Context) -> Consumed {
        let state = self.connections.get_mut(context.client).expect("an AMQP 1.0 connection");
        let consumed = state.handle_input(input, &mut self.scratch, context);
        self.scratch.release_if_large();
        context.connection.protocol_memory = state.memory();
        consumed
    }

    #[inline]
    fn deliver(&mut self, delivery: &Delivery, connection: &mut Connection) -> OutputSpace {
        let state = self.connections.get_mut(delivery.client).expect("an AMQP 1.0 connection");
        let session = state.session(delivery.session_token).expect("a session with a consumer");
        session.deliver(delivery, &mut self.scratch.bytes, connection)
    }

    fn handle_event(&mut self, event: Event, context: &mut Context) {
        let state = self.state(context.client);
        match event {
            Event::ConsumerCancelled { session_token, token, .. } => {
                if let Some(session) = state.session(session_token)
                    && session.has_lost_consumer(token as u32, context)
                {
                    session.fail_link(
                        token as u32,
                        &error!(RESOURCE_DELETED, "the queue has been deleted"),
                        context,
                    );
                }
            }
            Event::Drained { session_token, token, .. } => {
                if let Some(session) = state.session(session_token) {
                    session.finish_drain(token as u32, context);
                }
            }
            Event::SessionClosed { session_token, error, .. } => {
                state.fail_session(session_token as u16, &error.into(), context)
            }
            Event::ClientClosed { error, .. } => state.begin_close(&error.into(), context),
            _ => {}
        }
    }

    fn flush(&mut self, context: &mut Context) {
        self.state(context.client).flush(context);
    }

    fn send_heartbeat(&mut self, context: &mut Context) {
        context.connection.outbox.raw(&frame::EMPTY);
    }

    fn trace_output(&mut self, context: &mut Context) {
        let output = context.connection.take_untraced_output();
        let mut rest = &output[..];
        while !rest.is_empty() {
            rest = match Frame::split(rest, u32::MAX) {
                _ if rest.starts_with(b"AMQP") => rest.get(frame::HEAD_SIZE..).unwrap_or_default(),
                Ok(Some(frame)) => {
                    trace("sent", frame, context);
                    &rest[frame.size..]
                }
                _ => break,
            };
        }
    }

    fn disconnect(&mut self, context: &mut Context) {
        self.connections.remove(context.client);
    }
}
