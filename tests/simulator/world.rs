//! The broker on a virtual clock and a simulated disk, and the loop around it.

use std::io::ErrorKind;
use std::time::Duration;

use fastrand::Rng;
use leveret::broker::Broker;
use leveret::broker::definitions::access::DefaultUser;
use leveret::broker::limits::Limits;
use leveret::protocols::{Network, Node, Settings};
use leveret::store::{self, SimulatedDisk, Store};
use leveret::time::{Moment, Time};

use crate::actor::{Actor, Role, Scene};
use crate::faults::Faults;
use crate::link::Links;
use crate::plan::Plan;

/// A broker that needs more turns than this to come to rest is spinning.
const PATIENCE: usize = 200_000;

pub struct World {
    pub node: Node,
    pub disk: SimulatedDisk,
    pub actors: Vec<Actor>,
    pub scene: Scene,
    pub now: Time,
    pub faults: Faults,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut random, disk) = (Rng::with_seed(seed), SimulatedDisk::new(seed));
        let (plan, now) = (Plan::new(&mut random), Time { moment: Moment(1), wall: 1 << 40 });
        disk.set_segment_size(plan.segment_size);
        let mut node = start(&plan, &disk, &mut random, now).expect("a new store opens");
        node.broker.seed("/", Some(&DefaultUser::guest()));
        let (history, digest) = Default::default();
        let scene = Scene { plan, history, random, digest, is_calm: true };
        Self { node, disk, actors: Vec::new(), scene, now, faults: Faults::default() }
    }

    pub fn connect(&mut self, role: Role) {
        self.node.begin_turn(self.now);
        self.actors.push(Actor::connect(role, &mut self.node, &mut self.scene.random));
    }

    pub fn advance(&mut self, time: Duration) {
        let moment = self.now.moment + time;
        self.now =
            Time { moment, wall: self.now.wall + moment.0 / 1000 - self.now.moment.0 / 1000 };
        self.scene.history.time = moment;
    }

    /// Moves bytes, and gives the broker a turn if it is due one. Returns whether anything happened.
    pub fn step(&mut self) -> bool {
        let mut has_moved = false;
        for actor in &mut self.actors {
            has_moved |= actor.exchange(&mut self.scene, self.now.moment);
        }
        let is_due = self.actors.iter().any(|actor| actor.link.is_ready())
            || (self.disk.is_syncing() && !self.faults.is_disk_slow)
            || self.node.next_deadline().is_some_and(|at| at <= self.now.moment);
        if is_due && let Err(error) = self.turn() {
            self.expect_disk_failure(&error);
            self.restart(true);
        }
        let gone = self.actors.extract_if(.., |actor| actor.link.is_over());
        gone.for_each(|actor| actor.leave(&mut self.scene.history));
        has_moved || is_due
    }

    fn turn(&mut self) -> Result<(), store::Error> {
        self.scene.random.shuffle(&mut self.actors);
        self.node.turn(self.now, &mut links(&mut self.actors))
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

fn links(actors: &mut [Actor]) -> Links<'_> {
    Links(actors.iter_mut().map(|actor| &mut actor.link).collect())
}

/// Stopping and starting.
impl World {
    pub fn restart(&mut self, mut is_crash: bool) {
        if !is_crash {
            match self.node.shut_down() {
                Ok(()) => links(&mut self.actors).write(&mut self.node),
                // A full disk cannot take what is unconfirmed, and the broker says so.
                Err(store::Error::Io { cause, .. }) if cause.kind() == ErrorKind::StorageFull => {
                    is_crash = true;
                }
                Err(error) => {
                    self.expect_disk_failure(&error);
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

    /// The disk may fail again during recovery.
    fn boot(&mut self) {
        loop {
            if self.scene.random.u8(..3) == 0 {
                self.disk.kill()
            } else {
                self.disk.cut_power()
            }
            self.faults.is_disk_failing = false;
            if !self.scene.is_calm && self.scene.random.u8(..6) == 0 {
                self.fail_disk_soon();
            }
            match start(&self.scene.plan, &self.disk, &mut self.scene.random, self.now) {
                Ok(node) => return self.node = node,
                Err(error) => self.expect_disk_failure(&error),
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
