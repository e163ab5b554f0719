//! Every connection of a run, in one poll loop.
//!
//! mio reports an edge once, so a link stays on the active list until it has nothing more to read.

use std::io::ErrorKind;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use super::Result;
use super::client::{Client, Event, Input, Plan, Role};
use super::clock::{Clock, Nanoseconds, TICK, nanoseconds};
use super::stream::{Dialer, Stream};
use super::workload::Side;
use crate::time::Moment;

const START_CONSUMERS: &str = "start the consumers first, with the same --run, --count, --size, \
                               --publishers, --queues, --exchange and --bindings";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LinkKey(pub usize);

struct Link<'a, C: Client<'a>> {
    stream: Stream,
    client: C,
    inbox: C::Inbox,
    /// How many bytes it has read.
    received: usize,
    readable: bool,
    /// The peer has hung up, so even a short read is not the last.
    ending: bool,
    writable: bool,
    /// It has said goodbye, and the broker's only answer will be to hang up.
    awaits_hang_up: bool,
}

pub struct Network<'a, C: Client<'a>> {
    pub plan: &'a Plan,
    pub clock: Clock,
    /// The last reason that the broker gave for blocking a publisher.
    blocked: Option<String>,
    pub broker_version: Option<String>,
    dialer: Dialer,
    poll: Poll,
    events: Events,
    links: Slab<Link<'a, C>>,
    /// Links that may have something to read or write.
    active: Vec<usize>,
    next_tick: Nanoseconds,
    interrupted: Arc<AtomicBool>,
}

impl<'a, C: Client<'a>> Network<'a, C> {
    pub fn new(plan: &'a Plan, clock: Clock, interrupted: Arc<AtomicBool>) -> Result<Self> {
        Ok(Self {
            plan,
            clock,
            blocked: None,
            broker_version: None,
            dialer: Dialer::new(&plan.url, plan.workload.timeout)?,
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            links: Slab::new(),
            active: Vec::new(),
            next_tick: 0,
            interrupted,
        })
    }

    /// A connection that is ready for its role.
    pub fn open(&mut self, role: Role) -> Result<LinkKey> {
        let link = self.connect(role)?;
        if !self.plan.is_relay {
            self.wait_until_ready(link).map_err(|error| match self.plan.workload.side {
                Some(Side::Publishers) => format!("{error}; {START_CONSUMERS}").into(),
                _ => error,
            })?;
        }
        Ok(link)
    }

    /// A connection whose handshake is still to be done.
    pub fn connect(&mut self, role: Role) -> Result<LinkKey> {
        let client = C::connect(self.plan, role, Moment(self.clock.now() / 1000))?;
        let mut stream = self.dialer.connect(self.hub_greeting(role)?)?;
        let link = LinkKey(self.links.vacant_key());
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(stream.socket(), Token(link.0), interest)?;
        self.links.insert(Link {
            stream,
            client,
            inbox: Default::default(),
            received: 0,
            readable: false,
            ending: false,
            writable: true,
            awaits_hang_up: false,
        });
        Ok(link)
    }

    /// For a hub: the size on the wire of each message that a connection will send.
    fn hub_greeting(&self, role: Role) -> Result<Option<u32>> {
        if !(self.plan.is_relay && self.plan.workload.needs_hub()) {
            return Ok(None);
        }
        let mut sample = C::connect(self.plan, role, Moment(0))?;
        if let Role::Publisher { .. } = role {
            sample.publish(&Default::default());
        }
        Ok(Some(sample.outbox().len() as u32))
    }

    /// Follow it with [`write`](Self::write).
    pub fn client(&mut self, link: LinkKey) -> &mut C {
        &mut self.links[link.0].client
    }

    pub fn write(&mut self, link: LinkKey) {
        self.links[link.0].write();
    }

    pub fn wait_until_ready(&mut self, link: LinkKey) -> Result<()> {
        self.wait_for(link, "a request", |event| matches!(event, Event::Ready))
    }

    pub fn close(&mut self, link: LinkKey) -> Result<()> {
        self.links[link.0].awaits_hang_up = !self.client(link).close();
        self.wait_for(link, "closing the connection", |event| matches!(event, Event::Closed))
    }

    pub fn close_all(&mut self) -> Result<()> {
        let links: Vec<_> = self.links.iter().map(|(key, _)| LinkKey(key)).collect();
        links.into_iter().try_for_each(|link| self.close(link))
    }

    /// Fails with `complaint` if the time-out has passed since `progress`.
    pub fn check_timeout(
        &self,
        progress: Nanoseconds,
        complaint: impl Fn() -> String,
    ) -> Result<()> {
        if self.clock.now() < progress + nanoseconds(self.plan.workload.timeout) {
            return Ok(());
        }
        let blocked =
            self.blocked.iter().map(|why| format!("; the broker blocks publishers: {why}"));
        Err(format!(
            "after {:?}, {}{}",
            self.plan.workload.timeout,
            complaint(),
            String::from_iter(blocked)
        )
        .into())
    }

    /// Waits up to `wait`, and then reads each active link once. `handle` gets each event with
    /// the time of the read that brought it.
    pub fn turn(
        &mut self,
        wait: Duration,
        mut handle: impl FnMut(LinkKey, Event, Nanoseconds) -> Result<()>,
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
        self.write(link);
        let (mut progress, mut answered) = (self.clock.now(), false);
        while !answered {
            self.check_timeout(progress, || format!("there is no answer to {what}"))?;
            let received = self.links.get(link.0).map(|link| link.received);
            self.turn(TICK, |from, event, _| {
                answered |= from == link && is_answer(&event);
                Ok(())
            })?;
            // Setting up may take thousands of requests, each of which has the whole time-out.
            if self.links.get(link.0).map(|link| link.received) != received {
                progress = self.clock.now();
            }
        }
        Ok(())
    }

    fn wait_for_events(&mut self, wait: Duration) -> Result<()> {
        let before = self.clock.now();
        if before >= self.next_tick {
            self.tick(before)?;
        }
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ if !wait.is_zero() => self.clock.idle += self.clock.now() - before,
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
        // A relay answers no heartbeats.
        for (_, link) in self.links.iter_mut().filter(|_| !self.plan.is_relay) {
            link.client.handle_timeout(Moment(now / 1000))?;
            link.write();
        }
        Ok(())
    }

    fn read(
        &mut self,
        key: LinkKey,
        handle: &mut impl FnMut(LinkKey, Event, Nanoseconds) -> Result<()>,
    ) -> Result<()> {
        let Some(link) = self.links.get_mut(key.0) else { return Ok(()) };
        let (outcome, now) = (link.read(), self.clock.now());
        let mut is_closed = false;
        link.client.handle_input(&mut link.inbox, |event| {
            match event {
                Event::Closed => is_closed = true,
                Event::Identified(version) => self.broker_version = Some(version.into()),
                Event::Blocked(reason) => self.blocked = reason.map(Into::into),
                _ => {}
            }
            handle(key, event, now)
        })?;
        match outcome {
            Ok(()) if !is_closed => link.write(),
            Err(error) if !link.awaits_hang_up => return Err(error),
            _ => {
                self.links.remove(key.0);
                handle(key, Event::Closed, now)?;
            }
        }
        Ok(())
    }
}

impl<'a, C: Client<'a>> Link<'a, C> {
    fn read(&mut self) -> Result<()> {
        if self.readable {
            self.readable = match self.inbox.read_from(&mut self.stream) {
                Ok((0, _)) => return Err("the broker hung up".into()),
                Ok((count, full)) => {
                    self.received += count;
                    full || self.ending || self.stream.may_have_more()
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => false,
                Err(error) => return Err(format!("cannot read from the broker: {error}").into()),
            };
        }
        Ok(())
    }

    fn write(&mut self) {
        while self.writable {
            let Some(bytes) = self.client.outbox().slices().next() else { break };
            match self.stream.write(&bytes) {
                Ok(count) => self.client.outbox().advance(count),
                // A real failure is left to the next read, which may find the broker's reason.
                Err(_) => self.writable = false,
            }
        }
    }
}
