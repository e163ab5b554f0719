//! What a source and a destination share: to connect, to make sure of the queue, and to try again.
//!
//! The two ends of a shovel fail and come back each on its own. After a failure the next URI is
//! tried at once, and a pause comes only when all have had their turn.

use std::time::Duration;

use super::backoff::{self, Backoff};
use super::definition::{Place, show};
use super::remote::Remotes;
use super::wire::{Wire, Wiring};
use crate::broker::Broker;
use crate::protocols::amqp::client::{Client, Event};
use crate::protocols::amqp::codec::method::{ChannelOpen, QueueDeclare};
use crate::protocols::amqp::codec::{Method, ReplyCode};
use crate::time::Moment;

/// Each end has a connection to itself, with this one channel.
pub const CHANNEL: u16 = 1;

/// For the broker to answer all that comes between the handshake and the first message.
const SETUP_TIME: Duration = Duration::from_secs(60);
const CLOSING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Until then there is no connection.
    Pausing(Moment),
    Connecting,
    /// Asking whether the queue is there. One that is, is taken with whatever arguments it has.
    Probing(Moment),
    Preparing(Moment),
    /// Since then.
    Ready(Moment),
    Closing(Moment),
    Ended,
}

/// What an end tells its source or destination.
pub enum Notice<'a> {
    /// The channel is open and the queue is there, with this many messages if it was asked.
    Opened(u32),
    Event(Event<'a>),
}

/// The answer to a notice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    GoOn,
    /// The set-up is complete.
    Ready,
    /// No more for now.
    Enough,
}

pub struct End {
    pub place: Place,
    pub stage: Stage,
    pub wire: Option<Wire>,
    /// Why it last failed, until it is ready again.
    pub error: Option<String>,
    /// For the log, and for the other broker's list of connections.
    name: String,
    /// Whether to ask about a predeclared queue all the same.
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
            wire: None,
            error: None,
            name,
            needs_length,
            backoff: (!delay.is_zero()).then(|| Backoff::new(delay)),
            choice: 0,
            failures: 0,
            has_unread: false,
        }
    }

    /// The one in use, or next to be tried, without its password.
    pub fn uri(&self) -> String {
        show(&self.place.urls[self.choice])
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.stage, Stage::Ready(_))
    }

    /// `None` unless it is ready.
    pub fn client<'a>(&'a mut self, remotes: &'a mut Remotes) -> Option<&'a mut Client> {
        let is_ready = self.is_ready();
        self.wire.as_mut().filter(|_| is_ready).map(|wire| wire.parts(remotes).0)
    }

    /// Connects if it is time to, and passes on what has come if the caller `is_listening`.
    /// Returns whether the connection was lost.
    pub fn receive(
        &mut self,
        wiring: &mut Wiring,
        is_listening: bool,
        handle: impl FnMut(&mut Client, Notice) -> Result<Answer, String>,
    ) -> bool {
        if matches!(self.stage, Stage::Pausing(until) if until <= wiring.now()) {
            self.wire = Some(Wire::open(&self.place.urls[self.choice], &self.name, wiring));
            (self.stage, self.has_unread) = (Stage::Connecting, false);
        }
        let Some(mut wire) = self.wire.take() else { return false };
        let result = match is_listening || !self.is_ready() {
            true => self.read(&mut wire, wiring, handle),
            false => {
                wire.parts(wiring.remotes).0.excuse_silence();
                Ok(())
            }
        };
        match result.and_then(|()| self.check(&mut wire, wiring)) {
            Ok(()) => self.wire = Some(wire),
            Err(error) => {
                wire.close(wiring);
                self.fail(error, wiring.now());
            }
        }
        self.wire.is_none()
    }

    pub fn send(&mut self, wiring: &mut Wiring) {
        self.wire.iter_mut().for_each(|wire| wire.send(wiring));
    }

    /// A message has got through, so the next failure is a new matter.
    pub fn note_progress(&mut self) {
        self.backoff.iter_mut().for_each(Backoff::reset);
    }

    /// Closes for good, and in good order if it can, so that the last acks count.
    pub fn close(&mut self, wiring: &mut Wiring) {
        if let Some(client) = self.client(wiring.remotes) {
            client.close();
            self.stage = Stage::Closing(wiring.now() + CLOSING_TIME);
        } else if !matches!(self.stage, Stage::Closing(_)) {
            self.wire.take().into_iter().for_each(|wire| wire.close(wiring));
            self.stage = Stage::Ended;
        }
    }

    pub fn next_deadline(
        &self,
        broker: &Broker,
        remotes: &Remotes,
        is_listening: bool,
    ) -> Option<Moment> {
        let Some(wire) = &self.wire else { return self.stage.deadline() };
        let has_input = self.has_unread || wire.can_receive(broker, remotes);
        if (has_input && (is_listening || !self.is_ready()))
            || wire.can_send(broker)
            || wire.failure(broker, remotes).is_some()
        {
            return Some(Moment::default());
        }
        self.stage.deadline().into_iter().chain(wire.client(remotes).next_deadline()).min()
    }

    fn read(
        &mut self,
        wire: &mut Wire,
        wiring: &mut Wiring,
        mut handle: impl FnMut(&mut Client, Notice) -> Result<Answer, String>,
    ) -> Result<(), String> {
        if !std::mem::take(&mut self.has_unread) {
            wire.receive(wiring);
        }
        let now = wiring.now();
        let (client, inbox) = wire.parts(wiring.remotes);
        while !self.has_unread
            && let Some(event) = client.next_event(inbox).map_err(|error| error.to_string())?
        {
            let Some(notice) = self.handle_event(client, event, now)? else { continue };
            match handle(client, notice)? {
                Answer::GoOn => {}
                Answer::Enough => self.has_unread = true,
                Answer::Ready => {
                    log::info!("{}: connected to {}", self.name, self.uri());
                    (self.stage, self.error) = (Stage::Ready(now), None);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn handle_event<'a>(
        &mut self,
        client: &mut Client,
        event: Event<'a>,
        now: Moment,
    ) -> Result<Option<Notice<'a>>, String> {
        let Place { queue, is_predeclared, .. } = &self.place;
        let probes = queue.is_some() && (self.needs_length || !is_predeclared);
        match (self.stage, event) {
            (_, Event::Closed(reason)) => return Err(reason.to_string()),
            (Stage::Closing(_), _) => {}
            (Stage::Connecting, Event::Opened) if probes => {
                self.stage = Stage::Probing(now + SETUP_TIME);
                self.declare(client, true);
            }
            (Stage::Connecting, Event::Opened) => {
                self.stage = Stage::Preparing(now + SETUP_TIME);
                client.send(CHANNEL, ChannelOpen::default());
                return Ok(Some(Notice::Opened(0)));
            }
            (Stage::Probing(end), Event::ChannelClosed(_, reason))
                if reason.code == ReplyCode::NotFound as u16 && !is_predeclared =>
            {
                self.stage = Stage::Preparing(end);
                self.declare(client, false);
            }
            (_, Event::ChannelClosed(_, reason)) => {
                client.close();
                return Err(reason.to_string());
            }
            (
                Stage::Probing(end) | Stage::Preparing(end),
                Event::Method(_, Method::QueueDeclareOk(declared)),
            ) => {
                self.stage = Stage::Preparing(end);
                return Ok(Some(Notice::Opened(declared.message_count)));
            }
            (_, event) => return Ok(Some(Notice::Event(event))),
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

    fn check(&self, wire: &mut Wire, wiring: &mut Wiring) -> Result<(), String> {
        let now = wiring.now();
        if let Some(failure) = wire.failure(wiring.broker, wiring.remotes) {
            return Err(failure.into());
        }
        if self.stage.deadline().is_some_and(|at| at <= now) {
            return Err("the broker did not answer in time".into());
        }
        wire.parts(wiring.remotes).0.handle_timeout(now).map_err(|error| error.to_string())
    }

    fn fail(&mut self, error: String, now: Moment) {
        match self.stage {
            Stage::Closing(_) => return self.stage = Stage::Ended,
            Stage::Ready(since) if now.since(since) >= backoff::LONGEST => self.note_progress(),
            _ => {}
        }
        // The other broker's words must not pass for lines of our log.
        let error = format!("{}: {}", self.uri(), error.replace(char::is_control, " "));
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
