//! Shovels under a memory limit. Both their ends are at the hub, so the edge holds nothing else.

use leveret::broker::definitions::ParameterName;
use leveret::broker::limits::Limits;
use leveret::message::TableBuf;
use leveret::shovel::COMPONENT;
use serde_json::json;

use crate::world::At::Hub;
use crate::world::{World, definition, numbers};

const MIB: usize = 1 << 20;

/// An edge that has 10 MiB free.
fn small_edge() -> World {
    let limits = Limits { memory: 24 * MIB, ..Limits::default() };
    World::with_brokers([(4 * MIB, limits), (512 * MIB, Limits::default())])
}

fn charged(world: &World) -> usize {
    world.brokers[0].broker.memory().of(None).definitions
}

/// Has `shovels` shovels each forward `count` messages. Returns the most that they were charged.
fn peak_charge(shovels: u32, count: u32, size: usize) -> usize {
    let mut world = small_edge();
    let queues: Vec<_> = (0..shovels).map(|number| format!("q{number}")).collect();
    for (queue, first) in queues.iter().zip((0..).step_by(count as usize)) {
        world.declare(Hub, queue, TableBuf::default());
        world.publish(Hub, "", queue, first..first + count, size);
    }
    for queue in &queues {
        let (vhost, component) = (Some("/".into()), COMPONENT.into());
        let name = ParameterName { vhost, component, name: queue.as_str().into() };
        let text = definition(json!({"src-uri": "amqp://hub", "src-queue": queue})).to_string();
        world.brokers[0].broker.set_parameter(name, text);
    }
    let turns = std::iter::from_fn(|| world.turn().then(|| charged(&world)));
    let peak = turns.take(20_000).max().unwrap();
    let mut arrived = world.drain(Hub, "in");
    arrived.sort();
    assert_eq!(arrived, numbers(0..shovels * count));
    peak
}

#[test]
fn shovels_with_backlogs_share_half_of_what_is_free() {
    let peak = peak_charge(8, 20, 100_000);
    assert!((800_000..5 * MIB).contains(&peak), "{peak}");
}

#[test]
fn large_messages_take_turns() {
    let peak = peak_charge(4, 2, 3 * MIB);
    assert!((6 * MIB..10 * MIB).contains(&peak), "{peak}");
}

#[test]
fn a_message_too_large_for_the_limit_stays_at_the_source_and_holds_up_nothing() {
    for prefetch in [1, 1000] {
        let mut world = small_edge();
        world.declare(Hub, "far", TableBuf::default());
        world.publish(Hub, "", "far", 0..2, 4 * MIB);
        world.publish(Hub, "", "far", 2..5, 16);
        world.set_shovel(
            json!({"src-uri": "amqp://hub", "src-queue": "far", "src-prefetch-count": prefetch}),
        );
        let peak = std::iter::from_fn(|| world.turn().then(|| charged(&world))).take(20_000).max();
        assert!(peak < Some(2 * MIB), "{peak:?}");
        world.wait(600);
        assert_eq!(world.drain(Hub, "in"), numbers(2..5));
        let error = world.error();
        assert!(error.contains("2 set aside") && error.contains("--memory-limit"), "{error}");
        world.clear_shovel();
        world.wait(10);
        assert_eq!((world.drain(Hub, "far"), charged(&world)), (numbers(0..2), 0));
    }
}
