//! What a protocol implements, and what it is given to work with.

use std::time::Duration;

use super::connection::{Connection, Heartbeat, Status};
use super::settings::Settings;
use super::trace_text::value_text;
use crate::broker::delivery::{Delivery, Event, OutputSpace};
use crate::broker::keys::{ClientKey, SessionKey};
use crate::broker::trace::Transition;
use crate::broker::{Broker, Error};
use crate::broker_error;
use crate::message::{Table, TableBuf};
use crate::transport::{Consumed, Next};

/// How long a client has to answer a close, or to read its last bytes.
const CLOSING_TIME: Duration = Duration::from_secs(3);

/// One protocol, with the state of all its connections.
///
/// Heartbeats, time-outs, backpressure and the memory limit are the same for all protocols, and are
/// taken care of around these calls.
pub trait Protocol {
    fn connect(&mut self, context: &mut Context);

    /// Handles the whole frames at the front of `input`. Before each it asks
    /// [`Context::must_wait`], and stops if that says so. What it leaves is offered again.
    fn handle_input(&mut self, input: &[u8], context: &mut Context) -> Consumed;

    /// Writes a delivery to the connection's outbox. A full outbox is noticed by the caller.
    fn deliver(&mut self, delivery: &Delivery, connection: &mut Connection) -> OutputSpace;

    /// Tells the client that the broker has cancelled or drained its consumer, or closed its session or its
    /// connection. It is given no other kind of event.
    fn handle_event(&mut self, event: Event, context: &mut Context);

    /// Sends the confirms and replies that have become due. See [`Connection::wants_flush`].
    fn flush(&mut self, context: &mut Context);

    fn send_heartbeat(&mut self, context: &mut Context);

    /// The shortage that blocked the connection is over, and its input is about to be offered again.
    fn handle_unblocked(&mut self, _context: &mut Context) {}

    /// Adds the output that is about to be written to the trace, while that shows the wire.
    fn trace_output(&mut self, _context: &mut Context) {}

    /// The socket is gone. The broker closes the client's sessions right after this.
    fn disconnect(&mut self, context: &mut Context);

    /// The client has missed its heartbeats.
    fn handle_silence(&mut self, context: &mut Context) {
        context.close(Status::Dropped);
    }

    // The rest is only for a protocol whose state outlives its connections, or that passes messages
    // from one connection to another by itself.

    /// Called once, at the start.
    fn restore(&mut self, _broker: &mut Broker) {}

    fn begin_turn(&mut self, _broker: &mut Broker) {}

    /// A timer from `Broker::set_protocol_timer` has fired.
    fn handle_timer(&mut self, _token: u64, _broker: &mut Broker) {}

    /// Called in every turn, after dispatch.
    fn advance(&mut self, _broker: &mut Broker) {}

    /// The broker is about to stop, and its store is still open. Returns whether this has published
    /// anything, which then gets a last chance to be delivered.
    fn prepare_to_stop(&mut self, _broker: &mut Broker) -> bool {
        false
    }

    /// A connection whose `flush` is to be called, for a reason that arose outside its own calls.
    fn poll_flush(&mut self) -> Option<ClientKey> {
        None
    }

    /// Whether it needs another turn at once.
    fn has_work(&self) -> bool {
        false
    }
}

/// One connection, and the broker behind it.
pub struct Context<'a> {
    pub broker: &'a mut Broker,
    pub client: ClientKey,
    pub connection: &'a mut Connection,
    pub settings: &'a Settings,
}

impl Context<'_> {
    /// Why the next frame cannot be handled now, if there is a reason.
    #[inline]
    pub fn must_wait(&self) -> Option<Next> {
        if self.broker.client(self.client).input_is_paused || self.connection.has_unread_replies() {
            return Some(Next::Resumed);
        }
        self.broker.must_yield().then_some(Next::Turn)
    }

    /// Ends the handshake of a client that has logged in.
    pub fn open(&mut self, vhost: &str, heartbeat: Heartbeat) -> Result<(), Error> {
        self.broker.open_vhost(self.client, vhost)?;
        self.connection.status = Status::Open;
        self.connection.set_heartbeat(heartbeat);
        self.broker.cancel_client_timer(self.client);
        if let Some(first) = heartbeat.send_after.into_iter().chain(heartbeat.timeout).min() {
            self.broker.set_client_timer(self.client, self.broker.now().moment + first);
        }
        Ok(())
    }

    /// Opens a session, within the limits on channels. RabbitMQ calls every protocol's sessions that.
    pub fn open_session(&mut self, token: u64) -> Result<SessionKey, Error> {
        let (clients, user) = (self.broker.clients(), self.broker.client(self.client).user());
        let limit = self.broker.access().user(user).and_then(|user| user.max_sessions);
        if let Some(limit) = limit.filter(|&limit| clients.usage_of(user).sessions >= limit) {
            return Err(broker_error!(
                NotAllowed,
                "number of channels opened for user '{user}' has reached the maximum allowed user \
                 limit of ({limit})"
            ));
        }
        let limit = self.broker.limits().sessions;
        if clients.sessions.len() >= limit {
            return Err(broker_error!(NotAllowed, "the limit of {limit} channels is reached"));
        }
        self.broker.open_session(self.client, token)
    }

    /// Frees all that the client holds, and moves the connection to one of the closing statuses.
    /// Whatever happens, its socket is closed within a few seconds.
    pub fn close(&mut self, status: Status) {
        if self.connection.status < Status::Closing {
            self.broker.cancel_client_timer(self.client);
            self.broker.set_client_timer(self.client, self.broker.now().moment + CLOSING_TIME);
        }
        self.connection.status = self.connection.status.max(status);
        self.connection.is_blocked = false;
        self.broker.close_client(self.client);
    }

    /// Marks a publisher as waiting for a shortage of memory or disk to end. Returns what
    /// `handle_input` answers if it stops reading until then.
    pub fn block(&mut self) -> Next {
        self.connection.is_blocked = true;
        Next::Unblocked
    }

    /// Logs why a request is refused, or why the connection or a part of it is being closed.
    pub fn log_failure(&mut self, what: std::fmt::Arguments) {
        if self.settings.logs_failures {
            log::warn!("{}: {what}", self.broker.client(self.client));
        }
        self.broker.budget().spend(256); // Writing to the log is slow.
    }

    /// Adds a frame to the trace. `verb` is `sent` or `received`, and `what` names the frame.
    pub fn trace_frame(&mut self, verb: &str, what: &str, channel: u16, size: usize) {
        self.trace_frame_with(verb, what, channel, size, Table::default());
    }

    /// The same with the frame's own fields.
    pub fn trace_frame_with(
        &mut self,
        verb: &str,
        what: &str,
        channel: u16,
        size: usize,
        own: Table,
    ) {
        let connection = self.client.serial() as i64;
        self.trace("frame", || {
            let fields =
                [("connection", connection), ("channel", channel.into()), ("size", size as i64)];
            let mut text = format!("{verb} {what} on connection {connection}, channel {channel}");
            for (index, (name, value)) in own.iter().enumerate() {
                let (colon, name) =
                    (if index == 0 { ":" } else { "" }, String::from_utf8_lossy(name));
                text += &format!("{colon} {name}={}", value_text(value));
            }
            (text, TableBuf::from_iter(fields).with("fields", own))
        });
    }

    /// Adds the close of a channel to the trace, or for channel 0 that of the connection. `by` is
    /// `broker` or `client`.
    pub fn trace_close(&mut self, channel: u16, by: &str, code: u16, reason: &[u8]) {
        // Without a virtual host, the event would be shown to the users of every one.
        if self.broker.client(self.client).vhost.is_none() {
            return;
        }
        let connection = self.client.serial() as i64;
        self.trace("closed", || {
            let fields =
                [("connection", connection), ("channel", channel.into()), ("code", code.into())];
            let part = if channel == 0 { String::new() } else { format!("channel {channel} of ") };
            let why = value_text(reason.into());
            (
                format!("closed {part}connection {connection} by the {by}: {code} {why}"),
                TableBuf::from_iter(fields).with("by", by).with("reason", reason),
            )
        });
    }

    /// Adds to the trace that the connection has ended, unless it has been closed before.
    pub fn trace_loss(&mut self, why: &str) {
        if self.broker.client(self.client).vhost.is_some() {
            let connection = self.client.serial() as i64;
            self.trace("closed", || {
                let fields = TableBuf::default().with("connection", connection).with("reason", why);
                (format!("lost connection {connection} with no close: {why}"), fields)
            });
        }
    }

    /// Adds an event of the protocol's own to the trace, if that is on. `describe` gives its text
    /// and its fields.
    #[inline]
    pub fn trace(&mut self, kind: &'static str, describe: impl FnOnce() -> (String, TableBuf)) {
        if self.broker.trace().is_on() {
            let vhost = self.broker.client(self.client).vhost;
            let vhost = vhost
                .and_then(|key| self.broker.topology().vhosts.get(key))
                .map(|it| it.name.clone());
            let (text, fields) = describe();
            self.broker.trace_mut().emit(vhost.as_ref(), || Transition::Protocol {
                kind,
                text,
                fields,
            });
        }
    }
}
