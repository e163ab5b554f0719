//! The broker as a state machine: bytes and the time go in, bytes come out.
//!
//! It has no socket, clock or file of its own, and nothing in it depends on hash order. The poll
//! loop, the tests and the simulator all drive it through [`SocketHandler`] and the phases below.
//!
//! [`Broker`] only lends out its parts. The rules live on the parts, or on a view that borrows a
//! few of them: [`Editor`], [`Post`], [`Dispatcher`] and [`Teardown`].

pub mod agenda;
pub mod arguments;
pub mod clients;
pub mod context;
mod dead_letter;
pub mod definitions;
mod delay;
pub mod dispatch;
mod error;
pub mod exchange;
mod firehose;
pub mod limits;
pub mod message;
mod methods;
pub mod name;
pub mod post;
pub mod queue;
pub mod router;
mod session;
pub mod teardown;
pub mod topology;
pub mod trace;

use std::mem;

use agenda::{Agenda, Budget, PHASE, SLICE, Timer};
use clients::{Clients, Connection, Phase};
use context::{Context, Traffic};
use definitions::access::{Access, Hashing, PasswordHash, Permission};
use dispatch::{Dispatcher, Stopped};
pub use error::{Error, ErrorKind};
use exchange::Destination;
use firehose::Firehose;
use limits::Limits;
use post::{Desk, Post};
use session::{Session, liveness};
use teardown::Teardown;
use topology::{Editor, ParameterName, Topology, UnreadableRecord, VirtualHostSettings};
use trace::{Trace, Transition};

use crate::arena::Key;
use crate::exception;
use crate::outbox::Outbox;
use crate::protocols::amqp::codec::MethodId;
use crate::random::Random;
use crate::store::{self, Recovered, Shortage, Store, SyncPoint};
use crate::time::{Moment, Time};
use crate::transport::{Consumed, Peer, SocketHandler};

/// Where RabbitMQ's tools expect the name of a node.
pub const NODE_NAME: &str = "leveret@localhost";

/// The global parameter that tells a seeded broker from a new one.
pub const CLUSTER_ID: &str = "internal_cluster_id";

/// How many stranded dead letters a timer tries again. Each that gets through brings on one more.
const RETRIES_AT_ONCE: usize = 1024;

pub struct Broker {
    pub clients: Clients,
    pub topology: Topology,
    pub access: Access,
    pub context: Context,
    desk: Desk,
    /// When the budget says this, the turn has read enough.
    reading_ends: u64,
    /// What the store last said.
    synced: SyncPoint,
    shortage: Option<Shortage>,
}

/// Starting and stopping.
impl Broker {
    pub fn new(store: Store, limits: Limits, seed: [u8; 32], now: Time) -> Self {
        let context = Context {
            now,
            store,
            agenda: Agenda::default(),
            trace: Trace::default(),
            firehose: Firehose::default(),
            random: Random::new(seed),
            limits,
            traffic: Traffic::default(),
            records_saved: SyncPoint::default(),
            bulk: 0,
        };
        Self {
            clients: Clients::default(),
            topology: Topology::default(),
            access: Access::default(),
            synced: context.store.synced(),
            context,
            desk: Desk::default(),
            reading_ends: PHASE,
            shortage: None,
        }
    }

    pub fn restore(&mut self, recovered: Recovered) -> Result<(), UnreadableRecord> {
        let editor = Editor { topology: &mut self.topology, context: &mut self.context };
        topology::restore(editor, &mut self.access, recovered)
    }

    /// Whether it has never been seeded. The mark stays even if every user is deleted.
    pub fn is_new(&self) -> bool {
        self.topology.parameters.get(&ParameterName::global(CLUSTER_ID)).is_none()
    }

    /// Gives a new broker its first virtual host and an administrator.
    pub fn seed(&mut self, vhost: &str, user: &str, password: &str) {
        let id = format!("\"leveret-{}\"", self.context.random.token());
        self.topology.parameters.set(&mut self.context, ParameterName::global(CLUSTER_ID), id);
        let description = "Default virtual host".into();
        self.editor().put_vhost(vhost, VirtualHostSettings { description, ..Default::default() });
        let password = PasswordHash::new(password, Hashing::default(), &mut self.context.random);
        self.access.edit_user(&mut self.context, user, |user| {
            (user.password, user.tags) = (password, vec!["administrator".into()]);
            user.permissions.insert(vhost.into(), Permission::full());
        });
    }

    /// Syncs everything, sends the confirms that this allows, and closes each connection with 320.
    /// Nothing is torn down, so the queues stay on disk just as they are. Only output may follow.
    pub fn shut_down(&mut self) -> Result<(), store::Error> {
        for (_, queue) in self.topology.queues.iter_mut() {
            for (run, outcome) in mem::take(&mut queue.unsettled) {
                queue.settle(&run, run.outstanding, outcome, &mut self.context);
            }
        }
        self.context.store.close()?;
        self.heed_store();
        self.send_confirms();
        let exception =
            exception!(ConnectionForced, "broker forced connection closure with reason 'shutdown'");
        for key in self.clients.connections.keys() {
            if let Phase::Open(_) =
                mem::replace(&mut self.clients.connections[key].phase, Phase::Closed)
            {
                self.clients.send_close(key, &exception, MethodId::default());
            }
            self.clients.mailroom.with_output.push(key);
        }
        Ok(())
    }
}

/// The phases of a turn, in order. Input comes after the first, and output after `dispatch`.
impl Broker {
    pub fn begin_turn(&mut self, now: Time) {
        self.context.now = now;
        self.context.trace.set_time(now);
        self.reading_ends = self.context.agenda.budget.spent() + PHASE;
    }

    pub fn take_disk_completions(&mut self) -> Result<(), store::Error> {
        self.context.store.take_completions()
    }

    pub fn handle_timeouts(&mut self) {
        self.context.agenda.budget.allow(PHASE);
        while !self.context.agenda.budget.is_spent()
            && let Some(timer) = self.context.agenda.timers.pop_due(self.context.now.moment)
        {
            self.context.agenda.budget.spend(Budget::HEAVY * 2);
            match timer {
                Timer::Connection(key) => liveness::check_connection(self.teardown(), key),
                Timer::AckTimeout(key) => liveness::check_acks(self.teardown(), key),
                Timer::QueueUnused(key) => self.editor().expire_queue(key),
                Timer::Delay(key) => self.context.agenda.delays.push(key),
                Timer::QueueHead(key) | Timer::Stranded(key) => {
                    let Some(queue) = self.topology.queues.get_mut(key) else { continue };
                    queue.head_is_watched = false;
                    if timer == Timer::Stranded(key) {
                        queue.retry_stranded(RETRIES_AT_ONCE);
                    }
                    self.context.agenda.queues.push(key);
                }
            }
        }
    }

    /// Serves each queue that has been woken, a slice at a time, and sends the turn's confirms.
    pub fn dispatch(&mut self) {
        self.heed_store();
        self.context.agenda.budget.allow(SLICE);
        self.teardown().dismantle_ended();
        self.context.agenda.budget.allow(SLICE);
        self.teardown().cancel_orphans();
        self.release_delayed();
        self.dispatcher().line_up_unparked();
        let end = self.context.agenda.budget.spent() + PHASE;
        while self.context.agenda.budget.spent() < end
            && let Some(queue) = self.context.agenda.queues.pop()
        {
            self.context.agenda.budget.spend(Budget::HEAVY / 2);
            self.context.agenda.budget.allow(SLICE);
            self.dispatcher().serve(queue);
        }
        self.context.agenda.queues.end_round();
        self.send_confirms();
    }

    /// Writes this turn's changes to the journal. One sync covers them all.
    pub fn commit(&mut self) -> Result<(), store::Error> {
        self.context.store.commit(self.context.now.moment)
    }

    pub fn do_chores(&mut self) -> Result<(), store::Error> {
        self.context.agenda.budget.allow(PHASE);
        while !self.context.agenda.budget.is_spent()
            && let Some(chore) = self.context.agenda.chores.pop_front()
        {
            self.editor().do_chore(chore);
        }
        self.context.store.do_chores(self.context.now.moment)?;
        self.heed_store();
        firehose::pour(self.post());
        Ok(())
    }

    /// When the next turn is due if no input comes. Not later than now if work is left over.
    pub fn next_deadline(&self) -> Option<Moment> {
        let Context { agenda, store, now, .. } = &self.context;
        if agenda.has_work() || self.clients.has_work() {
            return Some(now.moment);
        }
        agenda.timers.next().into_iter().chain(store.next_deadline()).min()
    }

    /// Wakes whoever waited for the store: for a sync, for a page, or for room.
    fn heed_store(&mut self) {
        let Context { store, agenda, trace, .. } = &mut self.context;
        if mem::replace(&mut self.synced, store.synced()) != self.synced {
            trace.emit(None, || Transition::Synced);
            self.clients.handle_synced(self.synced);
        }
        while let Some(lane) = store.poll_loaded() {
            agenda.loading.remove(&lane).into_iter().for_each(|sleeper| agenda.wake(sleeper));
            self.clients.handle_loaded();
        }
        if mem::replace(&mut self.shortage, store.shortage()) != self.shortage {
            match self.shortage {
                Some(Shortage::Memory) => {
                    log::warn!("the memory budget is used up: blocking publishers")
                }
                Some(Shortage::Disk) => log::warn!("low on disk space: blocking publishers"),
                None => log::info!("there is room again: publishers may go on"),
            }
            self.clients.resume_paused(); // So that they are told, and their acks are read.
        }
        if self.shortage.is_none() {
            self.clients.resume_blocked();
        }
        if !self.context.store_is_behind() {
            self.clients.resume_paused();
            let agenda = &mut self.context.agenda;
            mem::take(&mut agenda.held_back).into_iter().for_each(|sleeper| agenda.wake(sleeper));
        }
    }

    fn release_delayed(&mut self) {
        while !self.context.agenda.budget.is_spent()
            && let Some(key) = self.context.agenda.delays.pop()
        {
            let stopped = delay::step(self.dispatcher(), key).err().unwrap_or(Stopped::OutOfBudget);
            stopped.park(Destination::Exchange(key), &mut self.context);
        }
    }

    fn send_confirms(&mut self) {
        while let Some(channel) = self.clients.confirming.pop() {
            self.clients.send_confirms(channel, &mut self.context);
        }
    }
}

/// The views.
impl Broker {
    pub fn editor(&mut self) -> Editor<'_> {
        Editor { topology: &mut self.topology, context: &mut self.context }
    }

    #[inline]
    pub fn post(&mut self) -> Post<'_> {
        Post { topology: &mut self.topology, context: &mut self.context, desk: &mut self.desk }
    }

    #[inline]
    pub fn dispatcher(&mut self) -> Dispatcher<'_> {
        let Self { clients, topology, context, desk, .. } = self;
        Dispatcher { clients, post: Post { topology, context, desk } }
    }

    pub fn teardown(&mut self) -> Teardown<'_> {
        let Self { clients, topology, context, .. } = self;
        Teardown { clients, topology, context }
    }
}

impl SocketHandler for Broker {
    type Session = Connection;

    fn connect(&mut self, peer: Peer) -> Key<Connection> {
        let Context { now, agenda, limits, .. } = &mut self.context;
        let key = self.clients.connections.insert(Connection::new(peer, *now));
        agenda.timers.set(Timer::Connection(key), now.moment + limits.handshake_time);
        key
    }

    fn handle_certificate(&mut self, key: Key<Connection>, name: String) {
        self.clients.connections[key].peer.certificate_name = Some(name);
    }

    fn handle_input(&mut self, key: Key<Connection>, input: &[u8]) -> Consumed {
        // The read and the write that follows are system calls, which take many steps' time.
        self.context.agenda.budget.spend(Budget::HEAVY * 4 + input.len() / 64);
        self.context.agenda.budget.allow(SLICE);
        Session { broker: self, key }.handle_input(input)
    }

    fn has_budget(&self) -> bool {
        self.context.agenda.budget.spent() < self.reading_ends
    }

    fn poll_resumed(&mut self) -> Option<Key<Connection>> {
        self.clients.resumed.pop()
    }

    fn poll_output(&mut self) -> Option<Key<Connection>> {
        self.clients.mailroom.with_output.pop()
    }

    fn outbox(&mut self, key: Key<Connection>) -> &mut Outbox {
        if self.context.trace.shows_frames() {
            Session { broker: self, key }.trace_output();
        }
        &mut self.clients.connections[key].output.outbox
    }

    fn handle_written(&mut self, key: Key<Connection>) {
        self.clients.handle_written(key, &mut self.context);
    }

    fn handle_write_failure(&mut self, key: Key<Connection>) {
        self.clients.connections[key].output.is_broken = true;
    }

    fn will_answer(&self, key: Key<Connection>) -> bool {
        let output = &self.clients.connections[key].output;
        output.awaits_confirm || output.held_until().is_some()
    }

    fn is_finished(&self, key: Key<Connection>) -> bool {
        let Connection { phase, output, .. } = &self.clients.connections[key];
        *phase == Phase::Dropped || (*phase == Phase::Closed && output.is_empty())
    }

    fn disconnect(&mut self, key: Key<Connection>) {
        log::debug!("{}: the socket is closed", self.clients.connections[key]);
        self.context.agenda.budget.spend(Budget::HEAVY * 8); // Closing a socket is slow.
        self.context.agenda.budget.allow(SLICE);
        self.teardown().end_connection(key, Phase::Gone);
    }
}
