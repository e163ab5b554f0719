//! Messages that are too large for one of a shovel's connections.

use leveret::broker::limits::Limits;
use leveret::message::{Properties, TableBuf};
use leveret::protocols::amqp::codec::method::QueueDelete;
use serde_json::json;

use crate::world::At::{Edge, Hub};
use crate::world::{NONE, World, numbers};

/// Publishes message `number` to the edge's queue `out`, with a header of `size` bytes.
fn send_with_header(world: &mut World, number: u32, size: usize) {
    let headers = TableBuf::default().with("note", &*"x".repeat(size));
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    world.send_one(properties, &number.to_be_bytes());
}

#[test]
fn a_header_that_dead_lettering_has_grown_is_forwarded() {
    let mut world = World::new();
    world.call(Edge, QueueDelete { queue: "out", ..Default::default() });
    let expires = TableBuf::default().with("x-message-ttl", 0).with("x-dead-letter-exchange", "");
    world.declare(Edge, "out", expires.with("x-dead-letter-routing-key", "dead"));
    world.declare(Edge, "dead", TableBuf::default());
    send_with_header(&mut world, 0, 131_000);
    world.fill(1..3);
    world.start_shovel(json!({"src-queue": "dead"}));
    world.wait(60);
    assert_eq!((world.drain(Hub, "in"), world.error()), (numbers(0..3), String::new()));
}

#[test]
fn the_history_in_a_header_is_left_out_if_it_does_not_fit_the_destination() {
    let mut world = World::new();
    send_with_header(&mut world, 0, 4000);
    world.fill(1..2);
    let uri = "amqp://hub?frame_max=4096";
    world.start_shovel(json!({"dest-uri": uri, "dest-add-forward-headers": true}));
    world.wait(60);
    let taken = world.take(Hub, "in");
    let has = |name| {
        let headers = taken.iter().map(|it| Properties::parse(&it.properties).unwrap().headers);
        headers.map(|it| it.unwrap().get(name).is_some()).collect::<Vec<_>>()
    };
    assert_eq!((has("note"), has("x-shovelled")), (vec![true, false], vec![false, true]));
}

#[test]
fn a_source_may_send_a_header_larger_than_the_agreed_frame() {
    let mut world = World::new();
    send_with_header(&mut world, 0, 10_000);
    world.start_shovel(json!({"src-uri": "amqp://?frame_max=4096"}));
    world.start_shovel(json!({
        "src-uri": "amqp://hub?frame_max=4096", "src-queue": "in",
        "dest-uri": "amqp://", "dest-queue": "back",
    }));
    world.wait(60);
    assert_eq!(world.drain(Edge, "back"), [0]);
}

#[test]
fn headers_that_cannot_fit_stay_at_the_source_and_hold_up_nothing() {
    for prefetch in [1, 3, 1000] {
        let mut world = World::new();
        // Together they are more than a shovel keeps in memory.
        (0..50).for_each(|number| send_with_header(&mut world, number, 100_000));
        world.fill(50..60);
        let uri = "amqp://hub?frame_max=4096";
        world.start_shovel(json!({"dest-uri": uri, "src-prefetch-count": prefetch}));
        world.wait(600);
        assert_eq!((world.drain(Hub, "in"), world.dials.len()), (numbers(50..60), 1));
        assert!(world.error().contains("frame_max of 4096"), "{}", world.error());
        assert_eq!((world.status().state, world.status().pending), ("running", 50));
        assert_eq!(world.left_behind(), numbers(0..50));
    }
}

#[test]
fn a_message_that_was_set_aside_is_forwarded_to_a_destination_with_larger_frames() {
    let mut world = World::new();
    send_with_header(&mut world, 0, 10_000);
    world.start_shovel(json!({"dest-uri": ["amqp://hub?frame_max=4096", "amqp://hub"]}));
    assert_eq!(world.drain(Hub, "in"), NONE);
    world.cut();
    world.wait(1);
    assert_eq!((world.drain(Hub, "in"), world.error()), (vec![0], String::new()));
    assert_eq!(world.left_behind(), NONE);
}

#[test]
fn a_body_that_the_destination_will_not_take_holds_up_nothing() {
    let mut world = World::with_hub(512 << 20, Limits { message_size: 100, ..Limits::default() });
    world.publish(Edge, "", "out", 0..2, 101);
    world.fill(2..10);
    world.start_shovel(json!({"src-prefetch-count": 1}));
    world.wait(600);
    assert!(world.error().contains("406"), "{}", world.error());
    assert_eq!((world.drain(Hub, "in"), world.left_behind()), (numbers(2..10), numbers(0..2)));
}
