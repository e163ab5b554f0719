//! Work on a huge number of messages is done between other clients' turns.

use leveret::demo::ClientId;
use leveret::protocols::amqp::codec::method::*;

use crate::policies::set_policy;
use crate::table;
use crate::world::*;

const MANY: usize = 100_000;
/// A few milliseconds' worth.
const MOST_STEPS: u64 = 40_000;

fn backlog(count: usize, arguments: leveret::message::TableBuf) -> World {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", arguments);
    world.publish_all("jobs", numbers(0..count));
    world
}

/// Takes turns until the broker rests. Each must be short, and must answer `bystander`.
fn count_turns(world: &mut World, bystander: ClientId) -> usize {
    for turns in 1.. {
        let steps = world.broker.steps();
        world[bystander].client.send(1, BasicQos::default());
        world.turn();
        assert!(world.broker.steps() - steps < MOST_STEPS);
        assert_eq!(world[bystander].received.drain(..).count(), 1);
        if world.node.next_deadline().is_none_or(|at| at > world.now.moment) {
            return turns;
        }
    }
    unreachable!()
}

#[test]
fn a_dead_workers_hoard_returns_to_its_old_places_with_no_jump_in_memory() {
    let mut world = backlog(MANY, table! {});
    let (worker, bystander) = (world.worker("jobs", 0), world.connect());
    world.publish("jobs", &MANY.to_string());
    let memory = world.memory_used();
    world.hang_up(worker);
    assert!(count_turns(&mut world, bystander) > 3);
    assert!(world.memory_used() < memory + memory / 10);
    assert!(world.drain("jobs") == numbers(0..=MANY));
}

#[test]
fn a_shared_deadline_dead_letters_in_slices() {
    let mut world = backlog(MANY / 10, table! { "x-message-ttl": 1000 });
    let bystander = world.connect();
    world.wait(999);
    world.now.wall += 1;
    world.now.moment.0 += 1000;
    assert!(count_turns(&mut world, bystander) > 3);
    assert!(world.drain("dead") == numbers(0..MANY / 10));
}

#[test]
fn a_lowered_length_limit_dead_letters_in_slices() {
    let mut world = backlog(MANY / 10, table! {});
    let bystander = world.connect();
    set_policy(&mut world, "short", "^jobs$", table! { "max-length": 10 });
    assert!(count_turns(&mut world, bystander) > 3);
    assert_eq!(world.drain("jobs"), numbers(MANY / 10 - 10..MANY / 10));
}

#[test]
fn a_purge_is_a_short_turn_and_gives_the_memory_back() {
    let mut world = backlog(MANY, table! {});
    let (purger, bystander, memory) = (world.connect(), world.connect(), world.memory_used());
    world[purger].client.send(1, QueuePurge { queue: "jobs", ..Default::default() });
    count_turns(&mut world, bystander);
    assert_eq!(world.count("jobs"), Some(0));
    assert!(world.memory_used() < memory / 10);
}
