//! The broker on a virtual clock and a simulated disk, the loop around it, and the faults.

use std::io::ErrorKind;
use std::time::Duration;

use fastrand::Rng;
use leveret::broker::Broker;
use leveret::broker::definitions::Policy;
use leveret::broker::definitions::Rank;
use leveret::broker::limits::Limits;
use leveret::message::TableBuf;
use leveret::protocols::{Network, Node, Settings};
use leveret::store::{self, SimulatedDisk, Store};
use leveret::time::{Moment, Time};
use leveret::transport::SocketHandler;

use crate::actor::{Actor, Role, Scene};
use crate::link::Link;
use crate::plan::{LIMITS, Plan, pick};

const ROOMY: u64 = 1 << 30;
/// A broker that needs more turns than this to come to rest is spinning.
const PATIENCE: usize = 200_000;

pub struct World {
    pub node: Node,
    pub disk: SimulatedDisk,
    pub actors: Vec<Actor>,
    pub scene: Scene,
    pub now: Time,
    /// Whether the disk has been told to fail. At any other time, an error of the store is a bug.
    is_power_failing: bool,
    is_disk_slow: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut random, disk) = (Rng::with_seed(seed), SimulatedDisk::new(seed));
        let (plan, now) = (Plan::new(&mut random), Time { moment: Moment(1), wall: 1 << 40 });
        disk.set_segment_size(plan.segment_size);
        let mut node = start(&plan, &disk, &mut random, now).expect("a new store opens");
        node.broker.seed("/", "guest", "guest");
        let (history, digest) = Default::default();
        let scene = Scene { plan, history, random, digest, is_calm: true };
        let (is_power_failing, is_disk_slow) = (false, false);
        Self { node, disk, actors: Vec::new(), scene, now, is_power_failing, is_disk_slow }
    }

    pub fn connect(&mut self, role: Role) {
        self.node.begin_turn(self.now);
        self.actors.push(Actor::connect(role, &mut self.node, &mut self.scene.random));
    }

    pub fn advance(&mut self, time: Duration) {
        let moment = self.now.moment + time;
        self.now =
            Time { moment, wall: self.now.wall + moment.0 / 1000 - self.now.moment.0 / 1000 };
    }

    /// Moves bytes, and gives the broker a turn if it is due one. Returns whether anything happened.
    pub fn step(&mut self) -> bool {
        let mut has_moved = false;
        for actor in &mut self.actors {
            has_moved |= actor.exchange(&mut self.scene, self.now.moment);
        }
        let is_due = self.actors.iter().any(|actor| actor.link.is_ready())
            || (self.disk.is_syncing() && !self.is_disk_slow)
            || self.node.next_deadline().is_some_and(|at| at <= self.now.moment);
        if is_due && let Err(error) = self.turn() {
            self.expect_power_cut(&error);
            self.restart(true);
        }
        let gone = self.actors.extract_if(.., |actor| actor.link.is_over());
        gone.for_each(|actor| actor.leave(&mut self.scene.history));
        has_moved || is_due
    }

    fn turn(&mut self) -> Result<(), store::Error> {
        self.scene.random.shuffle(&mut self.actors);
        self.node.turn(self.now, &mut Links(&mut self.actors))
    }

    /// Lets time pass, from one deadline to the next.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.now.moment + time;
        for _ in 0..PATIENCE {
            if self.step() {
                self.advance(Duration::from_micros(50));
                continue;
            }
            let present = self.actors.iter().filter(|actor| !actor.link.has_hung_up);
            let of_clients = present.filter_map(|actor| actor.client.next_deadline());
            match of_clients.chain(self.node.next_deadline()).min().filter(|&at| at <= end) {
                Some(at) => self.advance(at.since(self.now.moment)),
                None => return,
            }
        }
        panic!("the broker comes to rest");
    }
}

struct Links<'a>(&'a mut [Actor]);

impl Links<'_> {
    fn iter(&mut self) -> impl Iterator<Item = &mut Link> {
        self.0.iter_mut().map(|actor| &mut actor.link)
    }
}

impl Network for Links<'_> {
    fn read(&mut self, node: &mut Node) {
        while let Some(session) = node.poll_resumed() {
            self.iter().for_each(|link| link.wants_read |= link.session == Some(session));
        }
        for link in self.iter() {
            if link.wants_read && node.has_budget() {
                link.read(node);
            }
        }
    }

    fn write(&mut self, node: &mut Node) {
        while let Some(session) = node.poll_output() {
            self.iter().for_each(|link| link.wants_write |= link.session == Some(session));
        }
        self.iter().filter(|link| link.wants_write).for_each(|link| link.write(node));
    }
}

/// The faults.
impl World {
    /// Now and then, one of those that the plan allows.
    pub fn tempt_fate(&mut self) {
        let Scene { plan, random, .. } = &mut self.scene;
        let (fault, victim) = (random.u32(..12), random.usize(..self.actors.len()));
        let (actor, has_disk) = (&mut self.actors[victim], !plan.is_in_memory);
        let pause = Duration::from_millis(pick(random, &[20, 200, 1500, 6000]));
        match fault {
            _ if plan.faults & 1 << fault == 0 || random.u8(..25) > 0 => {}
            0 => actor.link.hang_up(),
            1 => actor.stalled_until = self.now.moment + pause,
            2 => self.advance(pause),
            3 => self.now.wall = self.now.wall + random.u64(..10_000) - 5000,
            4 => self.change_policy(),
            5 => self.set_disk_slow(!self.is_disk_slow),
            6 => self.disk.set_capacity(self.disk.used() + pick(random, &[0, 30_000, ROOMY])),
            7 if has_disk && random.bool() => self.restart(true),
            8 if has_disk && random.bool() => self.fail_power_soon(),
            9 if has_disk && random.bool() => self.restart(false),
            10 => self.node.broker.set_disk_free_limit(pick(random, &[0, 50_000_000])),
            11 if random.bool() => {
                let session = actor.link.session;
                self.node.begin_turn(self.now);
                if let Some(client) = session {
                    self.node
                        .broker
                        .force_close(client, leveret::broker_error!(Forced, "by chance"));
                }
            }
            _ => {}
        }
    }

    pub fn stop_faults(&mut self) {
        self.scene.is_calm = true;
        if self.is_power_failing {
            self.restart(true);
        }
        self.set_disk_slow(false);
        self.disk.set_capacity(ROOMY);
        if self.scene.plan.is_in_memory {
            // Otherwise a blocked client's own backlog may keep it blocked, rightly, for ever.
            self.node.broker.set_memory_budget(ROOMY as usize);
        }
    }

    fn set_disk_slow(&mut self, is_slow: bool) {
        self.is_disk_slow = is_slow;
        self.disk.hold_syncs(is_slow);
    }

    fn fail_power_soon(&mut self) {
        self.is_power_failing = true;
        self.disk.fail_after(self.scene.random.u64(..12));
    }

    fn expect_power_cut(&self, error: &store::Error) {
        let is_cut = self.is_power_failing && error.to_string().contains("the power is off");
        assert!(is_cut, "the store keeps going: {error}");
    }

    fn change_policy(&mut self) {
        let (random, vhost) =
            (&mut self.scene.random, self.node.broker.topology().vhost("/").unwrap());
        let ((limit, most), rank) =
            (pick(random, &LIMITS), pick(random, &[Rank::User, Rank::Operator]));
        let definition = TableBuf::default().with(limit, random.i64(0..most));
        let policy = Policy::new("limit", rank, "^mortal", "queues", 0, definition.as_table());
        self.node.begin_turn(self.now);
        match random.bool() {
            true => self.node.broker.set_policy(vhost, policy.unwrap()),
            false => drop(self.node.broker.clear_policy(vhost, rank, "limit")),
        }
    }

    pub fn restart(&mut self, mut is_crash: bool) {
        if !is_crash {
            match self.node.shut_down() {
                Ok(()) => Links(&mut self.actors).write(&mut self.node),
                // A full disk cannot take what is unconfirmed, and the broker says so.
                Err(store::Error::Io { cause, .. }) if cause.kind() == ErrorKind::StorageFull => {
                    is_crash = true;
                }
                Err(error) => {
                    self.expect_power_cut(&error);
                    is_crash = true;
                }
            }
        }
        // What the broker had written still arrives, and a confirm in it counts.
        for mut actor in std::mem::take(&mut self.actors) {
            actor.receive(&mut self.scene, usize::MAX);
            actor.leave(&mut self.scene.history);
        }
        self.scene.history.restart(&self.scene.plan, is_crash);
        self.advance(Duration::from_millis(30));
        self.boot();
    }

    /// The power may go again during recovery.
    fn boot(&mut self) {
        loop {
            if self.scene.random.u8(..4) == 0 {
                self.disk.kill()
            } else {
                self.disk.cut_power()
            }
            self.is_power_failing = false;
            if !self.scene.is_calm && self.scene.random.u8(..6) == 0 {
                self.fail_power_soon();
            }
            match start(&self.scene.plan, &self.disk, &mut self.scene.random, self.now) {
                Ok(node) => return self.node = node,
                Err(error) => self.expect_power_cut(&error),
            }
        }
    }
}

fn start(
    plan: &Plan,
    disk: &SimulatedDisk,
    random: &mut Rng,
    now: Time,
) -> Result<Node, store::Error> {
    let (store, recovered) = match plan.is_in_memory {
        true => (Store::in_memory(plan.memory_budget), Default::default()),
        false => Store::open(Box::new(disk.clone()), plan.memory_budget)?,
    };
    let mut broker = Broker::new(store, Limits::default(), [(); 32].map(|()| random.u8(..)), now);
    broker.restore(recovered).expect("the broker reads its own records");
    Ok(Node::new(broker, Settings::default()))
}
