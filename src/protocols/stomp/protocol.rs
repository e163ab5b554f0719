//! STOMP as a [`Protocol`]: input becomes frames for a session, and deliveries become frames.

use super::destination::write_destination;
use super::error::Error;
use super::frame::{Decoder, FRAME_END, Frame, FrameWriter, count_heart_beats};
use super::headers::write_properties;
use super::login::{log_in, log_in_implicitly};
use super::replies::Replies;
use super::session::{Progress, Session};
use super::subscriptions::id_in_tag;
use crate::arena::KeyMap;
use crate::broker::delivery::{Delivery, Event, OutputSpace};
use crate::broker::keys::{ClientKey, key_type};
use crate::message::Draft;
use crate::protocols::connection::{Connection, Status};
use crate::protocols::protocol::{Context, Protocol};
use crate::transport::{Consumed, Next};

/// The largest frame of a client that has not logged in.
const MAX_LOGIN_FRAME: usize = 16 << 10;

#[derive(Default)]
pub struct Stomp {
    connections: KeyMap<key_type::Client, StompConnection>,
    /// Memory for the message that is being published, which all connections share.
    draft: Draft,
}

#[derive(Default)]
struct StompConnection {
    decoder: Decoder,
    replies: Replies,
    /// `None` until the client has logged in.
    session: Option<Box<Session>>,
}

impl Stomp {
    fn state(&mut self, client: ClientKey) -> &mut StompConnection {
        self.connections.get_mut(client).expect("a STOMP connection")
    }
}

impl Protocol for Stomp {
    fn connect(&mut self, context: &mut Context) {
        self.connections.insert(context.client, StompConnection::default());
        context.connection.details.protocol = "STOMP";
        if let Some(timeout) = context.settings.stomp.login_timeout {
            context.broker.cancel_client_timer(context.client);
            context.broker.set_client_timer(context.client, context.broker.now().moment + timeout);
        }
    }

    fn handle_input(&mut self, input: &[u8], context: &mut Context) -> Consumed {
        let state = self.connections.get_mut(context.client).expect("a STOMP connection");
        let mut rest = input;
        let next = loop {
            rest = &rest[count_heart_beats(rest)..];
            if context.connection.status() > Status::Open {
                rest = &[];
            }
            if rest.is_empty() {
                break Next::MoreInput;
            }
            if let Some(next) = context.must_wait() {
                break next;
            }
            match state.handle_next_frame(&mut rest, &mut self.draft, context) {
                Ok(None) => {}
                Ok(Some(next)) => break next,
                Err(error) => state.fail(&error, context),
            }
        };
        context.connection.protocol_memory =
            state.session.as_ref().map_or(0, |session| session.memory());
        self.draft.release_if_large();
        Consumed { bytes: input.len() - rest.len(), next }
    }

    fn deliver(&mut self, delivery: &Delivery, connection: &mut Connection) -> OutputSpace {
        let session =
            self.state(delivery.client).session.as_ref().expect("a session with a consumer");
        let (message, tag) = (&delivery.message, delivery.consumer.map_or("", |(tag, _)| tag));
        let mut frame = FrameWriter::new(connection.outbox.buffer(), "MESSAGE");
        if let Some(id) = id_in_tag(tag) {
            frame.header("subscription", id);
        }
        write_destination(
            &mut frame,
            (message.exchange, message.routing_key),
            &session.topic_exchange,
        );
        let write_id = |frame: &mut FrameWriter, name: &str| {
            frame
                .header(name, tag)
                .append("@@")
                .append(&session.id)
                .append("@@")
                .append_number(delivery.id);
        };
        write_id(&mut frame, "message-id");
        frame.header("redelivered", if delivery.redelivered { "true" } else { "false" });
        if delivery.needs_ack && session.ack_header == "id" {
            write_id(&mut frame, "ack");
        }
        for (name, count) in delivery.count_headers() {
            frame.number(name, count);
        }
        write_properties(&mut frame, message.properties());
        frame.start_body(message.body.len());
        connection.outbox.body(message.body, delivery.large_bytes);
        connection.outbox.raw(FRAME_END);
        OutputSpace::Open
    }

    fn handle_event(&mut self, event: Event, context: &mut Context) {
        let state = self.state(context.client);
        match (event, &mut state.session) {
            (Event::ConsumerCancelled { tag, .. }, Some(session)) => {
                let error = session.subscriptions.handle_cancelled(&tag);
                state.replies.send_error(&error, context);
            }
            (Event::SessionClosed { error, .. } | Event::ClientClosed { error, .. }, _) => {
                state.fail(&error.into(), context);
            }
            _ => {}
        }
    }

    fn flush(&mut self, context: &mut Context) {
        self.state(context.client).replies.release(context);
    }

    fn send_heartbeat(&mut self, context: &mut Context) {
        context.connection.outbox.raw(b"\n");
    }

    fn trace_output(&mut self, context: &mut Context) {
        let output = context.connection.take_untraced_output();
        let mut rest = &output[count_heart_beats(&output)..];
        while let Ok(Some(frame)) = Decoder::default().decode(rest, usize::MAX) {
            trace("sent", &frame, context);
            rest = &rest[frame.bytes.len()..];
            rest = &rest[count_heart_beats(rest)..];
        }
    }

    fn disconnect(&mut self, context: &mut Context) {
        self.connections.remove(context.client);
    }
}

impl StompConnection {
    /// Handles the frame at the front of `rest` and moves past it, or returns what it must wait for.
    fn handle_next_frame(
        &mut self,
        rest: &mut &[u8],
        draft: &mut Draft,
        context: &mut Context,
    ) -> Result<Option<Next>, Error> {
        let settings = &context.settings.stomp;
        let max_size =
            if self.session.is_some() { settings.max_frame_size } else { MAX_LOGIN_FRAME };
        let Some(frame) = self.decoder.decode(rest, max_size)? else {
            return Ok(Some(Next::MoreInput));
        };
        if frame.command == "SEND" && self.session.is_some() && context.broker.shortage().is_some()
        {
            return Ok(Some(context.block()));
        }
        context.broker.budget().spend(frame.cost());
        let progress = self.handle_frame(&frame, draft, context);
        if let Ok(Progress::Unfinished) = progress {
            return Ok(Some(context.must_wait().unwrap_or(Next::Turn)));
        }
        if context.broker.trace().shows_wire() {
            trace("received", &frame, context);
        }
        *rest = &rest[frame.bytes.len()..];
        // The client may be waiting for a receipt, so the error says which one will not come.
        progress.map(|_| None).map_err(|error| Error {
            subject: frame.header("receipt").map(|id| ("receipt-id", id.into())),
            ..error
        })
    }

    fn handle_frame(
        &mut self,
        frame: &Frame,
        draft: &mut Draft,
        context: &mut Context,
    ) -> Result<Progress, Error> {
        match (&mut self.session, frame.command) {
            (Some(session), _) => session.handle_frame(frame, draft, &mut self.replies, context),
            (None, "CONNECT" | "STOMP") => {
                self.session = Some(Box::new(log_in(frame, context).map_err(Error::into_fatal)?));
                Ok(Progress::Done)
            }
            (None, _) if context.settings.stomp.implicit_connect => {
                self.session =
                    Some(Box::new(log_in_implicitly(context).map_err(Error::into_fatal)?));
                Ok(Progress::Unfinished)
            }
            (None, _) => {
                Err(Error::new("Illegal command", "You must log in using CONNECT first".into())
                    .into_fatal())
            }
        }
    }

    fn fail(&mut self, error: &Error, context: &mut Context) {
        self.replies.send_error(error, context);
        if error.is_fatal {
            context.log_failure(format_args!("closing the connection: {}", error.detail.trim()));
            context.close(Status::Closed);
        }
    }
}

/// Only the command is shown, since headers can hold a password.
fn trace(verb: &str, frame: &Frame, context: &mut Context) {
    let command: String = frame.command.escape_debug().take(20).collect();
    context.trace_frame(verb, &command, 0, frame.bytes.len());
}
