//! A client, for the life of one connection.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use leveret::protocols::Node;
use leveret::protocols::amqp::client::{Client, Event, Inbox, Reason, Url};
use leveret::protocols::amqp::codec::method::{
    ChannelOpen, ExchangeDelete, QueueDelete, QueuePurge,
};
use leveret::time::Moment;

use crate::channel::{Channel, Harness, Mode};
use crate::history::History;
use crate::link::Link;
use crate::noise;
use crate::plan::{DELAYED, Plan, QueueId, pick};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Worker,
    /// Declares, purges and deletes the queues of the plan. There is one at a time.
    Janitor,
    /// Comes last and alone, and takes what is left.
    Drainer,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Opening,
    Open,
    Closing,
    /// It has had the answer to its own close, and so all that came before.
    Closed,
}

pub struct Actor {
    pub role: Role,
    pub link: Link,
    pub client: Client,
    /// It neither reads nor writes before this.
    pub stalled_until: Moment,
    pub was_closed_by_operator: bool,
    /// When its bytes last reached the broker's end.
    last_sent: Moment,
    inbox: Inbox,
    /// Written by the client, and not yet at the broker's end.
    in_flight: Vec<u8>,
    state: State,
    channels: BTreeMap<u16, Channel>,
    noisy_channel: Option<u16>,
    last_number: u16,
    unguarded: BTreeSet<QueueId>,
}

/// What all actors share.
pub struct Scene {
    pub plan: Plan,
    pub history: History,
    pub random: Rng,
    /// Of every byte that the broker has sent.
    pub digest: crc32fast::Hasher,
    /// Whether the faults have stopped.
    pub is_calm: bool,
}

impl Actor {
    pub fn connect(role: Role, node: &mut Node, random: &mut Rng) -> Self {
        let mut url: Url = "amqp://localhost".parse().unwrap();
        url.heartbeat = Some(if role == Role::Worker { pick(random, &[0, 2, 60]) } else { 0 });
        url.frame_max = Some(pick(random, &[4096, 128 << 10]));
        Self {
            role,
            link: Link::connect(node, random),
            client: Client::new(&url, "actor", node.broker.now().moment),
            stalled_until: Moment::default(),
            was_closed_by_operator: false,
            last_sent: Moment::default(),
            inbox: Inbox::default(),
            in_flight: Vec::new(),
            state: State::Opening,
            channels: BTreeMap::new(),
            noisy_channel: None,
            last_number: 0,
            unguarded: BTreeSet::new(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.state != State::Open || self.channels.values().any(Channel::is_waiting)
    }

    /// Whether it has just sent something, and the broker has no reason to close its connection.
    pub fn is_alive(&self, now: Moment) -> bool {
        let is_open = self.state == State::Open && self.link.session.is_some();
        let is_ending = self.link.has_hung_up || self.was_closed_by_operator;
        is_open && !is_ending && now.since(self.last_sent).as_millis() < 1500
    }

    /// Moves some bytes each way. Returns whether there were any.
    pub fn exchange(&mut self, scene: &mut Scene, now: Moment) -> bool {
        if self.link.has_hung_up || (now < self.stalled_until && !scene.is_calm) {
            return false;
        }
        let mut piece = || match scene.random.u8(..8) {
            0 if !scene.is_calm => scene.random.usize(..12),
            1 | 2 if !scene.is_calm => scene.random.usize(..600),
            _ => usize::MAX,
        };
        let (to_receive, to_send) = (piece(), piece());
        let received = self.receive(scene, to_receive);
        if self.client.handle_timeout(now).is_err() {
            self.link.hang_up();
            return true;
        }
        if scene.is_calm && self.state == State::Open {
            self.on_channels(scene, Channel::finish_work);
        }
        self.in_flight.append(&mut self.client.outbox.take_bytes());
        let sent = self.in_flight.len().min(to_send);
        self.link.send(&self.in_flight[..sent]);
        self.in_flight.drain(..sent);
        if sent > 0 {
            self.last_sent = now;
        }
        sent + received > 0
    }

    pub fn receive(&mut self, scene: &mut Scene, most: usize) -> usize {
        let bytes = self.link.receive(most);
        scene.digest.update(&bytes);
        self.inbox.extend(&bytes);
        self.handle_events(scene);
        bytes.len()
    }

    fn handle_events(&mut self, scene: &mut Scene) {
        while let Some(event) = self.client.next_event(&mut self.inbox).expect("sound frames") {
            let history = &mut scene.history;
            match event {
                Event::Opened if self.state == State::Opening => {
                    self.state = State::Open;
                    self.begin(scene);
                }
                Event::Closed(Reason { code: Reason::SUCCESS, .. }) => self.state = State::Closed,
                Event::Closed(reason) => {
                    assert_eq!(reason.code, 320, "a valid client is not thrown out: {reason}");
                    self.state = State::Closing;
                }
                Event::ChannelClosed(number, reason) => {
                    self.noisy_channel.take_if(|noisy| *noisy == number);
                    let is_fair =
                        ["no queue", "timed out", "partial tx"].map(|it| reason.text.contains(it));
                    let was_valid = self.channels.remove(&number).is_some();
                    assert!(
                        !was_valid || is_fair.contains(&true),
                        "a valid channel stays: {reason}"
                    );
                }
                Event::Confirm { channel, tag, multiple, accepted } => {
                    let channel = self.channels.get_mut(&channel).expect("an open channel");
                    channel.handle_confirm(tag, multiple, accepted, history);
                }
                Event::Message(message) => {
                    if let Some(channel) = self.channels.get_mut(&message.channel) {
                        channel.handle_message(message, &scene.plan, history);
                    }
                }
                Event::Method(number, method) => {
                    if let Some(channel) = self.channels.get_mut(&number) {
                        channel.handle_method(method, history);
                        self.channels.retain(|_, channel| !channel.is_closed);
                    }
                }
                _ => {}
            }
        }
    }

    fn begin(&mut self, scene: &mut Scene) {
        let role = self.role;
        if role == Role::Worker {
            return;
        }
        self.open_channel(scene, Mode::Plain, 0);
        self.on_channels(scene, |channel, harness| {
            if harness.history.messages.is_empty() {
                channel.declare_exchanges(harness);
            }
            channel.levels = Some(BTreeMap::new());
            for queue in 0..harness.plan.queues.len() {
                if harness.history.is_in_doubt(queue) {
                    channel.restore(harness, queue);
                }
                if role == Role::Drainer {
                    channel.consume(harness, queue, true);
                }
            }
        });
    }

    pub fn act(&mut self, scene: &mut Scene) {
        if self.state != State::Open || self.link.has_hung_up {
            return;
        }
        let random = &mut scene.random;
        match random.u32(..1000) {
            0..3 => self.close(),
            3..50 if self.role == Role::Janitor => self.on_channels(scene, empty_a_queue),
            _ if self.role == Role::Janitor => {}
            3..100 => {
                let number = *self.noisy_channel.get_or_insert_with(|| {
                    self.last_number += 1;
                    self.client.send(self.last_number, ChannelOpen::default());
                    self.last_number
                });
                noise::act(&mut self.client, number, random);
            }
            roll if self.channels.is_empty() || (roll < 130 && self.channels.len() < 3) => {
                let modes = [Mode::Plain, Mode::Confirm, Mode::Confirm, Mode::Transaction];
                let (mode, shared_prefetch) = (pick(random, &modes), pick(random, &[0, 0, 0, 3]));
                self.open_channel(scene, mode, shared_prefetch);
            }
            _ => {
                let (chosen, mut place) = (random.usize(1..=self.channels.len()), 0);
                self.on_channels(scene, |channel, harness| {
                    place += 1;
                    if place == chosen {
                        channel.act(harness);
                    }
                });
            }
        }
    }

    pub fn delete_everything(&mut self, scene: &mut Scene, other_queues: &[String]) {
        self.on_channels(scene, |channel, harness| {
            let planned = harness.plan.queues.iter().map(|it| &*it.name).chain(noise::QUEUES);
            for queue in planned.chain(other_queues.iter().map(String::as_str)) {
                channel.ask(harness, QueueDelete { queue, ..Default::default() });
            }
            for exchange in noise::EXCHANGES.into_iter().chain([DELAYED]) {
                channel.ask(harness, ExchangeDelete { exchange, ..Default::default() });
            }
        });
    }

    pub fn close(&mut self) {
        self.state = State::Closing;
        self.client.close();
    }

    /// For when its link is over.
    pub fn leave(&self, history: &mut History) {
        if self.state != State::Closed {
            self.unguarded.iter().for_each(|&queue| history.excuse(queue));
        }
    }

    fn open_channel(&mut self, scene: &mut Scene, mode: Mode, shared_prefetch: u16) {
        self.last_number += 1;
        let harness = &mut scene.harness(&mut self.client, &mut self.unguarded);
        let channel = Channel::open(self.last_number, mode, shared_prefetch, harness);
        self.channels.insert(self.last_number, channel);
    }

    fn on_channels(&mut self, scene: &mut Scene, mut act: impl FnMut(&mut Channel, &mut Harness)) {
        let harness = &mut scene.harness(&mut self.client, &mut self.unguarded);
        self.channels.values_mut().for_each(|channel| act(channel, harness));
    }
}

impl Scene {
    fn harness<'a>(
        &'a mut self,
        client: &'a mut Client,
        unguarded: &'a mut BTreeSet<QueueId>,
    ) -> Harness<'a> {
        let Self { plan, history, random, .. } = self;
        Harness { client, plan, history, random, unguarded }
    }
}

fn empty_a_queue(channel: &mut Channel, harness: &mut Harness) {
    let id = harness.random.usize(..harness.plan.homes);
    let queue = &harness.plan.queues[id].name;
    if harness.plan.queues[id].is_expendable && !harness.history.is_in_doubt(id) {
        harness.history.doubt(id);
        match harness.random.bool() {
            true => channel.ask(harness, QueuePurge { queue, ..Default::default() }),
            false => channel.ask(harness, QueueDelete { queue, ..Default::default() }),
        }
        channel.restore(harness, id);
    }
}
