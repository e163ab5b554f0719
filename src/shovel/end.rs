//! What a source and a destination share: to connect, to see that the queue exists, and to try again.
//!
//! The two ends of a shovel fail and come back each on its own. After a failure the next URI is
//! tried at once, and a pause comes only when all have had their turn.

use std::time::Duration;

use super::backoff::{self, Backoff};
use super::connections::{Connection, Connections};
use super::definition::{Place, show};
use crate::arena::Key;
use crate::protocols::amqp::client::{Client, Event};
use crate::protocols::amqp::codec::method::{ChannelOpen, QueueDeclare};
use crate::protocols::amqp::codec::{Method, ReplyCode};
use crate::time::Moment;

/// Each end has a connection to itself, with this one channel.
pub const CHANNEL: u16 = 1;

/// A consumer argument for an MQTT source: its broker has confirmed this subscription before.
pub const WAS_SUBSCRIBED: &str = "x-was-subscribed";

/// For the broker to answer all that comes between the handshake and the first message.
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// There is no connection until this time.
    Pausing(Moment),
    Connecting,
    /// Asking whether the queue exists, with a deadline. One that does is used with whatever
    /// arguments it has.
    Probing(Moment),
    /// The rest of the set-up, with the same deadline.
    Preparing(Moment),
    /// Ready since this time.
    Ready(Moment),
    /// Waiting for `close-ok`, with a deadline.
    Closing(Moment),
    Ended,
}

/// What an end passes on to its source or destination.
pub enum EndEvent<'a> {
    /// The channel is open and the queue exists. It holds this many messages, if that was asked.
    Opened(u32),
    Client(Event<'a>),
}

/// What a source or destination says to an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handled {
    Continue,
    SetUpIsDone,
    /// It wants no more events in this turn.
    Pause,
}

/// Why a connection was lost.
pub struct Failure {
    pub text: String,
    /// Set if the broker closed the channel.
    pub reply_code: Option<u16>,
    /// Whether the connection was ended from the other side, and not by a time-out.
    pub was_closed: bool,
}

impl<T: ToString> From<T> for Failure {
    /// Control characters are replaced, so that another broker's words cannot forge lines of our log.
    fn from(cause: T) -> Self {
        let text = cause.to_string().replace(char::is_control, " ");
        Self { text, reply_code: None, was_closed: false }
    }
}

pub struct End {
    pub place: Place,
    pub stage: Stage,
    pub connection: Option<Key<Connection>>,
    /// Why it last failed, until it is ready again.
    pub error: Option<String>,
    /// For the log, and for the other broker's list of connections.
    pub name: String,
    /// Whether the queue's length is needed, so that even a predeclared one is asked about.
    needs_length: bool,
    /// `None` if it is never to reconnect.
    backoff: Option<Backoff>,
    /// Which of the URIs is in use, and how many have failed since the last pause.
    choice: usize,
    failures: usize,
    /// Whether the inbox may hold more events.
    has_unread: bool,
}

impl End {
    pub fn new(place: Place, name: String, delay: Duration, needs_length: bool) -> Self {
        Self {
            place,
            stage: Stage::Pausing(Moment::default()),
            connection: None,
            error: None,
            name,
            needs_length,
            backoff: (!delay.is_zero()).then(|| Backoff::new(delay)),
            choice: 0,
            failures: 0,
            has_unread: false,
        }
    }

    /// The URI that is in use, or next to be tried, without its password.
    pub fn uri(&self) -> String {
        show(&self.place.urls[self.choice])
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.stage, Stage::Ready(_))
    }

    /// `None` unless it is ready.
    pub fn client<'a>(&self, connections: &'a mut Connections) -> Option<&'a mut Client> {
        self.connection.filter(|_| self.is_ready()).map(|key| &mut connections.all[key].client)
    }

    /// Connects if it is time to, and passes what has come to `handle` if the caller `wants_events`.
    /// An error means that the connection was lost, and the end has arranged its next attempt.
    pub fn receive(
        &mut self,
        connections: &mut Connections,
        now: Moment,
        wants_events: bool,
        handle: impl FnMut(&mut Client, EndEvent) -> Result<Handled, Failure>,
    ) -> Result<(), Failure> {
        if matches!(self.stage, Stage::Pausing(until) if until <= now) {
            self.connection = Some(connections.open(&self.place.urls[self.choice], &self.name));
            (self.stage, self.has_unread) = (Stage::Connecting, false);
        }
        let Some(key) = self.connection else { return Ok(()) };
        let listens = wants_events || !self.is_ready();
        let result = if listens {
            if !std::mem::take(&mut self.has_unread) {
                connections.ask_for_input(key);
            }
            self.read(&mut connections.all[key], now, handle)
        } else {
            Ok(())
        };
        result.and_then(|()| self.check(&mut connections.all[key], now, listens)).inspect_err(
            |failure| {
                self.disconnect(connections);
                self.fail(&failure.text, now);
            },
        )
    }

    /// Has the loop send what the client has written.
    pub fn send(&self, connections: &mut Connections) {
        self.connection.into_iter().for_each(|key| connections.with_output.push(key));
    }

    /// A message has been dealt with, so the pauses between attempts start short again.
    pub fn note_progress(&mut self) {
        self.backoff.iter_mut().for_each(Backoff::reset);
    }

    /// Closes for good, with a closing handshake if it can, so that the last acks count.
    pub fn close(&mut self, connections: &mut Connections, now: Moment) {
        if let Some(client) = self.client(connections) {
            client.close();
            self.stage = Stage::Closing(now + CLOSE_TIMEOUT);
        } else if !matches!(self.stage, Stage::Closing(_)) {
            self.disconnect(connections);
            self.stage = Stage::Ended;
        }
    }

    pub fn next_deadline(&self, connections: &Connections, wants_events: bool) -> Option<Moment> {
        let Some(key) = self.connection else { return self.stage.deadline() };
        let connection = &connections.all[key];
        let has_input = self.has_unread || connection.has_input;
        if (has_input && (wants_events || !self.is_ready())) || connection.failure.is_some() {
            return Some(Moment::default());
        }
        self.stage.deadline().into_iter().chain(connection.next_deadline()).min()
    }

    fn disconnect(&mut self, connections: &mut Connections) {
        self.connection.take().into_iter().for_each(|key| connections.close(key));
    }

    fn read(
        &mut self,
        Connection { client, inbox, .. }: &mut Connection,
        now: Moment,
        mut handle: impl FnMut(&mut Client, EndEvent) -> Result<Handled, Failure>,
    ) -> Result<(), Failure> {
        while !self.has_unread
            && let Some(event) = client.next_event(inbox)?
        {
            let Some(event) = self.handle_event(client, event, now)? else { continue };
            match handle(client, event)? {
                Handled::Continue => {}
                Handled::Pause => self.has_unread = true,
                Handled::SetUpIsDone => {
                    log::info!("{}: connected to {}", self.name, self.uri());
                    (self.stage, self.error) = (Stage::Ready(now), None);
                }
            }
        }
        Ok(())
    }

    /// Takes the set-up a step further, or returns the event for the source or destination.
    fn handle_event<'a>(
        &mut self,
        client: &mut Client,
        event: Event<'a>,
        now: Moment,
    ) -> Result<Option<EndEvent<'a>>, Failure> {
        let Place { queue, is_predeclared, .. } = &self.place;
        let probes = queue.is_some() && (self.needs_length || !is_predeclared);
        match (self.stage, event) {
            (_, Event::Closed(reason)) => return Err(reason.into()),
            (Stage::Closing(_), _) => {}
            (Stage::Connecting, Event::Opened) if probes => {
                self.stage = Stage::Probing(now + SETUP_TIMEOUT);
                self.declare(client, true);
            }
            (Stage::Connecting, Event::Opened) => {
                self.stage = Stage::Preparing(now + SETUP_TIMEOUT);
                client.send(CHANNEL, ChannelOpen::default());
                return Ok(Some(EndEvent::Opened(0)));
            }
            (Stage::Probing(end), Event::ChannelClosed(_, reason))
                if reason.code == ReplyCode::NotFound as u16 && !is_predeclared =>
            {
                self.stage = Stage::Preparing(end);
                self.declare(client, false);
            }
            (_, Event::ChannelClosed(_, reason)) => {
                client.close();
                return Err(Failure { reply_code: Some(reason.code), ..reason.into() });
            }
            (
                Stage::Probing(end) | Stage::Preparing(end),
                Event::Method(_, Method::QueueDeclareOk(declared)),
            ) => {
                self.stage = Stage::Preparing(end);
                return Ok(Some(EndEvent::Opened(declared.message_count)));
            }
            (_, event) => return Ok(Some(EndEvent::Client(event))),
        }
        Ok(None)
    }

    fn declare(&self, client: &mut Client, passive: bool) {
        let queue = self.place.queue.as_deref().unwrap_or_default();
        let arguments = self.place.queue_arguments.as_table();
        client.send(CHANNEL, ChannelOpen::default());
        let declare =
            QueueDeclare { queue, passive, durable: true, arguments, ..Default::default() };
        client.send(CHANNEL, declare);
    }

    fn check(
        &self,
        connection: &mut Connection,
        now: Moment,
        listens: bool,
    ) -> Result<(), Failure> {
        if let Some(failure) = &connection.failure {
            return Err(Failure { was_closed: true, ..failure.into() });
        }
        if self.stage.deadline().is_some_and(|at| at <= now) {
            return Err("the broker did not answer in time".into());
        }
        Ok(connection.handle_timeout(now, listens)?)
    }

    fn fail(&mut self, error: &str, now: Moment) {
        match self.stage {
            Stage::Closing(_) => return self.stage = Stage::Ended,
            Stage::Ready(since) if now.since(since) >= backoff::LONGEST => self.note_progress(),
            _ => {}
        }
        let error = format!("{}: {error}", self.uri());
        log::warn!("{}: {error}", self.name);
        self.error = Some(error);
        let count = self.place.urls.len();
        (self.choice, self.failures) = ((self.choice + 1) % count, (self.failures + 1) % count);
        self.stage = match &mut self.backoff {
            _ if self.failures > 0 => Stage::Pausing(now),
            Some(backoff) => Stage::Pausing(now + backoff.pause()),
            None => Stage::Ended,
        };
    }
}

impl Stage {
    fn deadline(self) -> Option<Moment> {
        match self {
            Self::Pausing(at) | Self::Probing(at) | Self::Preparing(at) | Self::Closing(at) => {
                Some(at)
            }
            Self::Connecting | Self::Ready(_) | Self::Ended => None,
        }
    }
}
