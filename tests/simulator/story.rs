//! The course of one run: declarations, a storm, a calm in which all must go on, and the reckoning.

use std::time::Duration;

use leveret::broker::queue::SideLane;

use crate::actor::{Actor, Role};
use crate::world::World;

/// Longer than any delay or time to live, and shorter than the largest steps of the wall clock.
const AGES: Duration = Duration::from_secs(1800);

/// Returns a digest of all that the broker sent and stored.
pub fn run(seed: u64) -> u32 {
    let mut world = play(World::new(seed));
    // With a disk, saving a step of the clock takes a write, which shifts all that follows.
    if world.scene.plan.is_in_memory {
        let mut twin = World::new(seed);
        twin.faults.omits_clock_steps = true;
        let is_same = play(twin).scene.history.outline() == world.scene.history.outline();
        assert!(is_same, "setting the wall clock changes nothing");
    }
    world.disk.files().values().for_each(|bytes| world.scene.digest.update(bytes));
    world.scene.digest.finalize()
}

fn play(mut world: World) -> World {
    world.connect(Role::Janitor);
    world.run_for(Duration::from_secs(1));
    storm(&mut world);
    calm(&mut world);
    let waiting = drain(&mut world);
    let damage = world.node.broker.store().damage();
    assert!(damage.is_none() || world.faults.damaged_file.is_some(), "a false alarm: {damage:?}");
    world.scene.history.check(&world.scene.plan, waiting + damage.map_or(0, |it| it.entries_lost));
    check_nothing_is_left(&world);
    world
}

fn storm(world: &mut World) {
    world.scene.is_calm = false;
    for _ in 0..world.scene.plan.steps {
        if world.actors.iter().all(|actor| actor.role != Role::Janitor) {
            world.connect(Role::Janitor);
        } else if world.actors.len() <= world.scene.plan.actors {
            world.connect(Role::Worker);
        }
        for _ in 0..world.scene.random.u8(..4) {
            let actor = world.scene.random.usize(..world.actors.len());
            world.actors[actor].act(&mut world.scene);
        }
        world.maybe_inject_fault();
        world.step();
        let pause = world.scene.random.u64(..4000);
        world.advance(Duration::from_micros(pause));
    }
}

/// The clients that are left ack what they get. Nothing else prods the broker.
fn calm(world: &mut World) {
    world.stop_faults();
    world.run_for(Duration::from_secs(15));
    assert!(!world.actors.iter().any(Actor::is_waiting), "every request and publish is answered");
    let (store, queues) = (world.node.broker.store(), &world.node.broker.topology().queues);
    for (_, queue) in queues.iter().filter(|(_, it)| !it.consumers.members().is_empty()) {
        assert_eq!(queue.counts(store).ready, 0, "{} feeds its consumers", queue.name);
    }
    world.actors.iter_mut().for_each(Actor::close);
    world.run_for(Duration::from_secs(100));
    assert!(world.actors.is_empty(), "every close is answered");
    if !world.scene.plan.is_in_memory && world.scene.random.u8(..4) == 0 {
        world.restart(true);
    }
}

/// Returns how many delayed messages still waited for a queue whose length is limited to zero.
fn drain(world: &mut World) -> u64 {
    world.connect(Role::Drainer);
    world.run_for(AGES);
    let (store, mut waiting) = (world.node.broker.store(), 0);
    for (_, queue) in world.node.broker.topology().queues.iter() {
        assert_eq!(queue.counts(store), Default::default(), "{} is drained", queue.name);
        if queue.settings.max_length == Some(0) {
            waiting += queue.lanes.side_count(SideLane::WaitingForRoom, store);
        }
    }
    // If damage took a queue's definition, the broker has made one for what was left of it.
    let queues = world.node.broker.topology().queues.iter().map(|(_, it)| it.name.to_string());
    let recovered: Vec<_> = queues.filter(|name| name.starts_with("recovered-")).collect();
    world.actors[0].delete_everything(&mut world.scene, &recovered);
    world.run_for(AGES);
    world.actors[0].close();
    world.run_for(AGES);
    waiting
}

fn check_nothing_is_left(world: &World) {
    let (clients, topology) = (world.node.broker.clients(), world.node.broker.topology());
    assert_eq!(world.node.next_deadline(), None, "an idle broker sleeps");
    assert_eq!(clients.clients.len() + clients.sessions.len() + clients.consumers.len(), 0);
    assert!(clients.usage_by_user.is_empty());
    assert_eq!((topology.queues.len(), topology.binding_count), (0, 1));
    let store = world.node.broker.store();
    assert_eq!((store.usage().memory_used, store.shortage()), (0, None), "memory comes back");
    let files = world.disk.files().into_iter().filter(|(name, _)| !name.starts_with("damaged-"));
    let segments =
        files.map(|(_, bytes)| bytes.len() as u64).sum::<u64>() / world.scene.plan.segment_size;
    assert!(segments <= 8, "files come back, but {segments} segments are left");
}
