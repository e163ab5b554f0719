//! A link's AMQP connection: moving its bytes through the pipe, and waiting for the broker.

use std::io::Write;
use std::time::{Duration, Instant};

use super::state::{Reply, State};
use crate::embed::{Handle, Server};
use crate::protocols::amqp::client::{Client, Inbox, Url};
use crate::protocols::amqp::codec::method::Encode;
use crate::server::{Error, ErrorKind, PipeEnd};
use crate::time::Moment;

/// How long the broker may take to answer, confirm or make room.
const TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Connection<'a> {
    pub client: Client,
    pub state: State,
    pub handle: Handle,
    /// The server, unless another thread turns it.
    server: Option<&'a mut Server>,
    pipe: PipeEnd,
    inbox: Inbox,
}

impl<'a> Connection<'a> {
    pub fn open(
        handle: Handle,
        server: Option<&'a mut Server>,
        vhost: &str,
    ) -> Result<Self, Error> {
        let client = Client::new(&Url::in_process(vhost), "in-process link", Moment::default());
        let (state, inbox, pipe) = (State::default(), Inbox::default(), handle.pipes.connect());
        let mut connection = Self { client, state, handle, server, pipe, inbox };
        connection.wait_until("open the link", |it| it.state.is_open)?;
        Ok(connection)
    }

    /// Sends `method`, and waits for its `-ok`.
    pub fn request(&mut self, channel: u16, method: impl Encode) -> Result<Reply, Error> {
        self.client.send(channel, method);
        self.state.awaited_channel = Some(channel);
        loop {
            if let Some(reply) = self.state.reply.take() {
                return reply;
            }
            // After a timeout the link ends, or a late reply would be taken for the next request's.
            self.wait_until("answer", |it| it.state.reply.is_some())
                .inspect_err(|error| self.state.close(error.clone()))?;
        }
    }

    /// Passes output on to a server that another thread turns. The link's own server gets it in
    /// the next wait.
    pub fn send_soon(&mut self) -> Result<(), Error> {
        if self.server.is_none() {
            self.transfer();
        }
        self.check()
    }

    /// `action` completes "the broker did not ...".
    pub fn wait_until(
        &mut self,
        action: &str,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), Error> {
        if self.wait_for(TIMEOUT, is_done)? {
            return Ok(());
        }
        let cause = match &self.state.blocked {
            Some(reason) => format!("it is {reason}"),
            None => "is the server being run?".into(),
        };
        let message = format!("the broker did not {action} within {TIMEOUT:?}: {cause}");
        Err(Error::new(ErrorKind::TimedOut, message))
    }

    /// Returns whether it is done. If it is not at first, the link's own server gets at least one
    /// turn.
    pub fn wait_for(
        &mut self,
        timeout: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<bool, Error> {
        let mut began = None;
        while !is_done(self) {
            self.transfer();
            if is_done(self) {
                break;
            }
            self.check()?;
            let waited = began.as_ref().map(Instant::elapsed);
            if waited.is_some_and(|waited| waited >= timeout) {
                return Ok(false);
            }
            began.get_or_insert_with(Instant::now);
            let left = (timeout - waited.unwrap_or_default()).min(TIMEOUT);
            match &mut self.server {
                Some(server) => server.turn(Some(left))?,
                None => self.pipe.wait(left),
            }
        }
        Ok(true)
    }

    /// Fails if the link has been closed.
    pub fn check(&self) -> Result<(), Error> {
        self.state.closed.clone().map_or(Ok(()), Err)
    }

    /// Sends what fits in the pipe, and handles all that has arrived.
    fn transfer(&mut self) {
        loop {
            self.write();
            let unsent = self.client.outbox.len();
            let read = self.inbox.read_from(&mut self.pipe);
            self.handle_events();
            match read {
                Ok((0, _)) => {
                    let error = Error::new(ErrorKind::Closed, "the broker has closed the link");
                    return self.state.close(error);
                }
                Ok((_, true)) => {} // The inbox was filled, so more may be waiting.
                _ if self.client.outbox.len() > unsent => {} // An event called for an answer.
                _ => return,
            }
        }
    }

    /// A full pipe takes nothing, and so does a closed one, which the next read will show.
    fn write(&mut self) {
        let bytes = self.client.outbox.slices().next();
        let written = bytes.and_then(|bytes| self.pipe.write(&bytes).ok());
        self.client.outbox.advance(written.unwrap_or(0));
    }

    fn handle_events(&mut self) {
        loop {
            match self.client.next_event(&mut self.inbox) {
                Ok(Some(event)) => self.state.handle_event(event, &mut self.client),
                Ok(None) => return,
                Err(error) => {
                    let message = format!("the link has failed: {error}");
                    return self.state.close(Error::new(ErrorKind::Closed, message));
                }
            }
        }
    }
}

/// Closes in order, so that the last acks and publishes take effect even if the server stops next.
impl Drop for Connection<'_> {
    fn drop(&mut self) {
        if self.state.is_open && self.state.closed.is_none() {
            self.client.close();
            _ = self.wait_for(CLOSE_TIMEOUT, |it| it.state.closed.is_some());
        }
    }
}
