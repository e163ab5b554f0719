//! A link's connection: sending, waiting, and keeping track of what the broker has said.
//!
//! Requests, publishes and each consumer have their own channels, so that a refusal costs only
//! what was refused. The first two are opened again as soon as the broker closes them.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Delivery;
use super::pipe::Pipe;
use crate::protocols::amqp::client::{Client, Event, Inbox, Url};
use crate::protocols::amqp::codec::Method;
use crate::protocols::amqp::codec::method::{ChannelOpen, ConfirmSelect, Encode};
use crate::time::Moment;
use crate::{Error, Handle, Server};

pub const REQUESTS: u16 = 1;
pub const PUBLISHES: u16 = 2;

/// How long the broker may take to answer, confirm or make room.
pub const PATIENCE: Duration = Duration::from_secs(30);
const FAREWELL_TIME: Duration = Duration::from_secs(1);

pub struct Wire<'a> {
    pub client: Client,
    pub heard: Heard,
    pub handle: Handle,
    /// The server, unless another thread turns it.
    server: Option<&'a mut Server>,
    pipe: Arc<Pipe>,
    inbox: Inbox,
}

#[derive(Default)]
pub struct Heard {
    /// Tells this link's deliveries from any other's.
    pub identity: Arc<()>,
    is_open: bool,
    /// Why the link is of no more use.
    pub ended: Option<String>,
    /// Why publishers are blocked.
    blocked: Option<String>,
    /// The channel of the request under way, and then its answer: the name that it gives, if any.
    awaited: Option<u16>,
    answer: Option<Result<String, Error>>,
    /// For each publish after the first `confirmed`, whether it has been confirmed too.
    pub unconfirmed: VecDeque<bool>,
    confirmed: u64,
    pub publish_failure: Option<Error>,
    /// The channels whose deliveries can be settled.
    pub consumers: BTreeSet<u16>,
    pub consumer_failure: Option<Error>,
    /// Bounded by the consumers' prefetch.
    pub deliveries: VecDeque<Delivery>,
}

impl<'a> Wire<'a> {
    pub fn open(
        handle: Handle,
        server: Option<&'a mut Server>,
        vhost: &str,
    ) -> Result<Self, Error> {
        let url = Url { vhost: vhost.into(), heartbeat: Some(0), ..Url::default() };
        let client = Client::new(&url, "in-process link", Moment::default());
        let (heard, pipe, inbox) = Default::default();
        let mut wire = Self { client, heard, handle, server, pipe, inbox };
        wire.wait_until("open the link", |wire| wire.heard.is_open)?;
        Ok(wire)
    }

    /// Sends `method` and waits for its `-ok`. Returns the queue's name, if that has one.
    pub fn request(&mut self, channel: u16, method: impl Encode) -> Result<String, Error> {
        self.client.send(channel, method);
        self.heard.awaited = Some(channel);
        let waited = self.wait_until("answer", |wire| wire.heard.answer.is_some());
        if let Err(error) = waited {
            // A late answer would be taken for that of the next request.
            self.heard.ended.get_or_insert(error.to_string());
            return Err(error);
        }
        self.heard.answer.take().expect("it was waited for")
    }

    /// Passes output on to a server that another thread turns. One's own takes it in the next wait.
    pub fn send_soon(&mut self) -> Result<(), Error> {
        if self.server.is_none() {
            self.exchange();
        }
        self.check()
    }

    pub fn wait_until(
        &mut self,
        action: &str,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), Error> {
        if self.wait_for(PATIENCE, is_done)? {
            return Ok(());
        }
        let cause = match &self.heard.blocked {
            Some(reason) => format!("it is {reason}"),
            None => "is the server being run?".into(),
        };
        Err(Error::new(format!("the broker did not {action} within {PATIENCE:?}: {cause}")))
    }

    /// Returns whether it is done. If it is not at first, one's own server gets at least one turn.
    pub fn wait_for(
        &mut self,
        timeout: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<bool, Error> {
        let mut began = None;
        while !is_done(self) {
            self.exchange();
            if is_done(self) {
                break;
            }
            self.check()?;
            let waited = began.as_ref().map(Instant::elapsed);
            if waited.is_some_and(|waited| waited >= timeout) {
                return Ok(false);
            }
            began.get_or_insert_with(Instant::now);
            let left = (timeout - waited.unwrap_or_default()).min(PATIENCE);
            match &mut self.server {
                Some(server) => server.turn(Some(left))?,
                None => self.pipe.wait(left),
            }
        }
        Ok(true)
    }

    pub fn check(&self) -> Result<(), Error> {
        self.heard.ended.as_ref().map_or(Ok(()), |reason| Err(Error::new(reason)))
    }

    /// Goes round again if what was heard called for an answer.
    fn exchange(&mut self) {
        loop {
            let exchanged = self.pipe.exchange(&mut self.client.outbox, &mut self.inbox);
            if exchanged.must_call {
                self.call();
            }
            let unsent = self.client.outbox.len();
            while let Some(event) =
                self.client.next_event(&mut self.inbox).expect("our own broker's frames")
            {
                self.heard.handle(event, &mut self.client);
            }
            if exchanged.broker_has_left {
                self.heard.ended.get_or_insert_with(|| "the broker has closed the link".into());
            }
            if self.client.outbox.len() == unsent {
                return;
            }
        }
    }

    fn call(&self) {
        if self.handle.switchboard.call(&self.pipe) {
            self.handle.ring();
        }
    }
}

/// Closes in order, so that the last acks and publishes take effect even if the server stops next.
impl Drop for Wire<'_> {
    fn drop(&mut self) {
        if self.heard.is_open && self.heard.ended.is_none() {
            self.client.close();
            _ = self.wait_for(FAREWELL_TIME, |wire| wire.heard.ended.is_some());
        }
        self.pipe.hang_up();
        self.call();
    }
}

impl Heard {
    fn handle(&mut self, event: Event, client: &mut Client) {
        match event {
            Event::Message(message) => match message.method {
                Method::BasicDeliver(deliver) => {
                    self.deliveries.push_back(Delivery::new(
                        deliver,
                        message,
                        self.identity.clone(),
                    ));
                }
                _ => self.fail_publish("a mandatory message reached no queue"),
            },
            Event::Confirm { tag, multiple, accepted, .. } => self.confirm(tag, multiple, accepted),
            Event::Opened => {
                self.is_open = true;
                [REQUESTS, PUBLISHES].into_iter().for_each(|channel| open(client, channel));
            }
            Event::ChannelClosed(channel, reason) => {
                self.handle_closed(channel, Error::new(reason));
                if channel <= PUBLISHES {
                    open(client, channel);
                }
            }
            Event::Closed(reason) => self.ended = Some(format!("the link is closed: {reason}")),
            Event::Blocked(reason) => self.blocked = Some(reason.into()),
            Event::Unblocked => self.blocked = None,
            Event::Method(_, Method::BasicCancel(_)) => {
                self.consumer_failure = Some(Error::new("a consumer's queue has been deleted"));
            }
            Event::Method(_, Method::ChannelOpenOk(_) | Method::BasicQosOk(_))
            | Event::Heartbeat => {}
            Event::Method(channel, method) => {
                if self.awaited.take_if(|awaited| *awaited == channel).is_some() {
                    let name = if let Method::QueueDeclareOk(ok) = method { ok.queue } else { "" };
                    self.answer = Some(Ok(name.into()));
                }
            }
        }
    }

    fn handle_closed(&mut self, channel: u16, error: Error) {
        self.consumers.remove(&channel);
        if self.awaited.take_if(|awaited| *awaited == channel).is_some() {
            self.answer = Some(Err(error));
        } else if channel == PUBLISHES {
            (self.unconfirmed, self.confirmed) = Default::default();
            self.publish_failure = Some(error);
        } else {
            self.deliveries.retain(|delivery| delivery.channel != channel); // They are requeued.
            self.consumer_failure = Some(error);
        }
    }

    fn confirm(&mut self, tag: u64, multiple: bool, accepted: bool) {
        if !accepted {
            self.fail_publish("a queue refused a message, because it is full");
        }
        let last = (tag - self.confirmed - 1) as usize;
        self.unconfirmed
            .range_mut(if multiple { 0 } else { last }..=last)
            .for_each(|it| *it = true);
        while self.unconfirmed.front() == Some(&true) {
            self.unconfirmed.pop_front();
            self.confirmed += 1;
        }
    }

    fn fail_publish(&mut self, why: &str) {
        self.publish_failure.get_or_insert_with(|| Error::new(why));
    }
}

fn open(client: &mut Client, channel: u16) {
    client.send(channel, ChannelOpen::default());
    if channel == PUBLISHES {
        client.send(channel, ConfirmSelect { no_wait: true });
    }
}
