//! Every connection of a run, in one poll loop.
//!
//! mio reports an edge once, so a link stays on the active list until it has nothing more to read.
//! A close that we did not ask for, of a channel or a connection, ends the run.

use std::io::ErrorKind;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use super::stream::{Dialer, Stream};
use super::{Result, Target};
use crate::protocols::amqp::client::{Client, Event, Inbox, Reason};
use crate::protocols::amqp::codec::Method;
use crate::protocols::amqp::codec::method::{ChannelOpen, Encode};
use crate::time::Moment;

/// The channel that each link opens.
pub const CHANNEL: u16 = 1;
/// How often heartbeats, and so also time-outs and Ctrl-C, are looked at.
pub const TICK: Duration = Duration::from_millis(100);

/// Since the network was made.
pub type Nanoseconds = u64;

pub fn nanoseconds(duration: Duration) -> Nanoseconds {
    duration.as_nanos() as u64
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LinkKey(pub usize);

/// An event, with the link that it came on and the time of the read that brought it.
pub struct Heard<'a> {
    pub link: LinkKey,
    pub client: &'a mut Client,
    pub event: &'a Event<'a>,
    pub now: Nanoseconds,
}

struct Link {
    stream: Stream,
    client: Client,
    inbox: Inbox,
    readable: bool,
    /// The peer has hung up, so even a short read is not the last.
    ending: bool,
    writable: bool,
    closing: bool,
}

pub struct Network {
    pub target: Target,
    /// How long it has waited in `poll`.
    pub idle: Nanoseconds,
    /// The last reason that the broker gave for blocking a publisher.
    blocked: Option<String>,
    dialer: Dialer,
    poll: Poll,
    events: Events,
    links: Slab<Link>,
    /// Links that may have something to read or write.
    active: Vec<usize>,
    epoch: Instant,
    next_tick: Nanoseconds,
    timeout: Duration,
    interrupted: Arc<AtomicBool>,
}

impl Network {
    pub fn new(target: &Target, timeout: Duration, interrupted: Arc<AtomicBool>) -> Result<Self> {
        Ok(Self {
            target: target.clone(),
            idle: 0,
            blocked: None,
            dialer: Dialer::new(&target.url, timeout)?,
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            links: Slab::new(),
            active: Vec::new(),
            epoch: Instant::now(),
            next_tick: 0,
            timeout,
            interrupted,
        })
    }

    pub fn now(&self) -> Nanoseconds {
        nanoseconds(self.epoch.elapsed())
    }

    /// A connection with [`CHANNEL`] open.
    pub fn open(&mut self) -> Result<LinkKey> {
        let mut stream = self.dialer.connect()?;
        let link = LinkKey(self.links.vacant_key());
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(stream.socket(), Token(link.0), interest)?;
        let client = match self.target.is_relay {
            true => Client::default(),
            false => Client::new(&self.target.url, "leveret bench", Moment(self.now() / 1000)),
        };
        let inbox = Inbox::default();
        self.links.insert(Link {
            stream,
            client,
            inbox,
            readable: false,
            ending: false,
            writable: true,
            closing: false,
        });
        if !self.target.is_relay {
            self.write(link);
            self.wait_for(link, "the handshake", |event| matches!(event, Event::Opened))?;
            self.call(link, CHANNEL, ChannelOpen::default())?;
        }
        Ok(link)
    }

    /// Follow it with [`write`](Self::write).
    pub fn client(&mut self, link: LinkKey) -> &mut Client {
        &mut self.links[link.0].client
    }

    pub fn write(&mut self, link: LinkKey) {
        self.links[link.0].write();
    }

    /// Sends a method and waits for its answer.
    pub fn call<M: Encode>(&mut self, link: LinkKey, channel: u16, method: M) -> Result<()> {
        self.client(link).send(channel, method);
        self.write(link);
        self.wait_for(link, M::ID.name(), |event| matches!(event, Event::Method(..)))
    }

    pub fn close(&mut self, link: LinkKey) -> Result<()> {
        self.links[link.0].closing = true;
        self.client(link).close();
        self.write(link);
        self.wait_for(link, "ConnectionClose", |event| matches!(event, Event::Closed(_)))
    }

    pub fn close_all(&mut self) -> Result<()> {
        let links: Vec<_> = self.links.iter().map(|(key, _)| LinkKey(key)).collect();
        links.into_iter().try_for_each(|link| self.close(link))
    }

    /// Fails with `complaint` if the time-out has passed since `progress`.
    pub fn check_patience(
        &self,
        progress: Nanoseconds,
        complaint: impl Fn() -> String,
    ) -> Result<()> {
        if self.now() < progress + nanoseconds(self.timeout) {
            return Ok(());
        }
        let blocked =
            self.blocked.iter().map(|why| format!("; the broker blocks publishers: {why}"));
        Err(format!("after {:?}, {}{}", self.timeout, complaint(), String::from_iter(blocked))
            .into())
    }

    /// Waits up to `wait`; then reads each active link once, and sends what `handle` answers.
    pub fn turn(
        &mut self,
        wait: Duration,
        mut handle: impl FnMut(Heard) -> Result<()>,
    ) -> Result<()> {
        self.wait_for_events(if self.active.is_empty() { wait } else { Duration::ZERO })?;
        let mut active = mem::take(&mut self.active);
        for &key in &active {
            self.read(LinkKey(key), &mut handle)?;
        }
        active.retain(|&key| self.links.get(key).is_some_and(|link| link.readable));
        self.active = active;
        Ok(())
    }

    fn wait_for(&mut self, link: LinkKey, what: &str, is_answer: fn(&Event) -> bool) -> Result<()> {
        let (asked, mut answered) = (self.now(), false);
        while !answered {
            self.check_patience(asked, || format!("there is no answer to {what}"))?;
            self.turn(TICK, |heard| {
                answered |= heard.link == link && is_answer(heard.event);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn wait_for_events(&mut self, wait: Duration) -> Result<()> {
        let before = self.now();
        if before >= self.next_tick {
            self.tick(before)?;
        }
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ if !wait.is_zero() => self.idle += self.now() - before,
            _ => {}
        }
        for event in &self.events {
            let Some(link) = self.links.get_mut(event.token().0) else { continue };
            if !link.readable {
                self.active.push(event.token().0);
            }
            link.ending |= event.is_read_closed() || event.is_error();
            link.readable |= event.is_readable() || link.ending;
            link.writable |= event.is_writable();
        }
        Ok(())
    }

    fn tick(&mut self, now: Nanoseconds) -> Result<()> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Err("interrupted".into());
        }
        self.next_tick = now + nanoseconds(TICK);
        for (_, link) in &mut self.links {
            link.client.handle_timeout(Moment(now / 1000))?;
            link.write();
        }
        Ok(())
    }

    fn read(&mut self, key: LinkKey, handle: &mut impl FnMut(Heard) -> Result<()>) -> Result<()> {
        let Some(link) = self.links.get_mut(key.0) else { return Ok(()) };
        link.read()?;
        let now = nanoseconds(self.epoch.elapsed());
        loop {
            // By reference, since moving an event costs as much as decoding it.
            let next = link.client.next_event(&mut link.inbox);
            let event = match &next {
                Ok(Some(event)) => event,
                Ok(None) => break,
                Err(error) => return Err((*error).into()),
            };
            handle(Heard { link: key, client: &mut link.client, event, now })?;
            match event {
                Event::Closed(Reason { code: Reason::SUCCESS, .. }) if link.closing => {
                    self.links.remove(key.0);
                    return Ok(());
                }
                Event::Closed(reason) | Event::ChannelClosed(_, reason) => {
                    return Err(format!("the broker said: {reason}").into());
                }
                Event::Method(_, Method::BasicCancel(_)) => {
                    return Err("the broker cancelled a consumer".into());
                }
                Event::Blocked(reason) => self.blocked = Some(reason.to_string()),
                Event::Unblocked => self.blocked = None,
                _ => {}
            }
        }
        link.write();
        Ok(())
    }
}

impl Link {
    fn read(&mut self) -> Result<()> {
        if self.readable {
            self.readable = match self.inbox.read_from(&mut self.stream) {
                Ok((0, _)) => return Err("the broker hung up".into()),
                Ok((_, full)) => full || self.ending || self.stream.may_have_more(),
                Err(error) if error.kind() == ErrorKind::Interrupted => true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => false,
                Err(error) => return Err(format!("cannot read from the broker: {error}").into()),
            };
        }
        Ok(())
    }

    fn write(&mut self) {
        while self.writable {
            let Some(bytes) = self.client.outbox.slices().next() else { break };
            match self.stream.write(&bytes) {
                Ok(count) => self.client.outbox.advance(count),
                // A real failure is left to the next read, which may find the broker's reason.
                Err(_) => self.writable = false,
            }
        }
    }
}
