//! Links that break, and destinations that will not take a message.

use std::collections::BTreeSet;

use leveret::broker::limits::Limits;
use leveret::message::TableBuf;
use leveret::protocols::amqp::codec::method::QueueDelete;
use serde_json::json;

use crate::world::At::{Edge, Hub};
use crate::world::{NONE, World, numbers};

#[test]
fn nothing_is_lost_in_either_direction_wherever_the_link_is_cut() {
    for seed in 0..20 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new());
        let (from, to) = [(Edge, Hub), (Hub, Edge)][seed as usize % 2];
        world.declare(from, "out", TableBuf::default());
        world.publish(from, "", "out", 0..600, 8);
        // While there are further URIs, no pause follows a cut.
        world.set_shovel(json!({
            "src-uri": vec![from.uri(); 8], "dest-uri": vec![to.uri(); 8], "src-prefetch-count": 20,
        }));
        for _ in 0..6 {
            (0..random.u32(1..40)).for_each(|_| _ = world.turn());
            world.cut();
        }
        world.wait(60);

        let arrived = world.drain(to, "in");
        assert!(arrived.len() <= 600 + 6 * 2 * 20, "seed {seed}: {} came", arrived.len());
        assert_eq!(BTreeSet::from_iter(arrived), (0..600).collect(), "seed {seed}");
        world.clear_shovel();
        assert_eq!(world.drain(from, "out"), NONE, "seed {seed}");
    }
}

#[test]
fn each_uri_is_tried_in_turn_with_pauses_that_grow() {
    let mut world = World::new();
    world.hub_is_up = false;
    world.fill(0..3);
    world.start_shovel(json!({"dest-uri": ["amqp://gone", "amqp://hub"], "reconnect-delay": 5}));
    world.wait(100);
    let rounds = [0, 5, 15, 35, 65, 95].map(|at| [(at, "gone".into()), (at, "hub".into())]);
    assert_eq!(world.dials, rounds.concat());
    assert_eq!(world.error(), "destination: amqp://guest@hub:5672/%2F: connection refused");
    assert_eq!((world.status().state, world.status().pending), ("starting", 0));

    world.hub_is_up = true;
    world.wait(30);
    assert_eq!((world.drain(Hub, "in"), world.status().state), (numbers(0..3), "running"));
}

#[test]
fn a_silent_link_is_given_up_and_nothing_is_acked_meanwhile() {
    let mut world = World::new();
    world.start_shovel(json!({"reconnect-delay": 0}));
    world.wait(600);
    assert_eq!(world.status().state, "running");

    world.is_silent = true;
    world.fill(0..5);
    world.wait(30);
    assert!(world.error().contains("missed its heartbeats"), "{}", world.error());
    assert_eq!((world.status().state, world.dials.len()), ("terminated", 1));
    assert_eq!(world.drain(Edge, "out"), numbers(0..5));
}

#[test]
fn an_unroutable_message_is_kept_and_does_not_hold_up_or_repeat_the_others() {
    let mut world = World::new();
    world.bind(Hub, "in", "amq.direct", "known");
    for key in ["known", "unknown"] {
        world.bind(Edge, "out", "amq.direct", key);
    }
    for (key, numbers) in [("known", 0..50), ("unknown", 50..52), ("known", 52..100)] {
        world.publish(Edge, "amq.direct", key, numbers, 4);
    }
    world.start_shovel(json!({"dest-queue": null}));
    world.wait(600);
    assert_eq!(world.drain(Hub, "in"), [numbers(0..50), numbers(52..100)].concat());
    assert!(world.error().contains("cannot route"), "{}", world.error());

    world.bind(Hub, "in", "amq.direct", "unknown");
    world.wait(30);
    assert_eq!((world.drain(Hub, "in"), world.error()), (numbers(50..52), String::new()));
    assert_eq!(world.left_behind(), NONE);
}

#[test]
fn refused_messages_stay_at_the_source_until_there_is_room() {
    let mut world = World::new();
    let limit = TableBuf::default().with("x-max-length", 4).with("x-overflow", "reject-publish");
    world.declare(Hub, "in", limit);
    world.fill(0..10);
    world.start_shovel(json!({}));
    world.wait(600);
    assert!(world.error().contains("refuses"), "{}", world.error());
    assert_eq!(world.drain(Hub, "in"), numbers(0..4));

    world.wait(30);
    assert_eq!(world.drain(Hub, "in"), numbers(4..8));
    assert_eq!(world.left_behind(), numbers(8..10));
}

#[test]
fn a_message_that_closes_the_channel_is_kept_and_those_before_it_are_not_repeated_for_ever() {
    let mut world = World::with_hub(512 << 20, Limits { message_size: 100, ..Limits::default() });
    world.fill(0..20);
    world.publish(Edge, "", "out", 20..21, 101);
    world.start_shovel(json!({}));
    world.wait(60);
    assert_eq!(BTreeSet::from_iter(world.drain(Hub, "in")), (0..20).collect());

    world.wait(600);
    assert!(world.error().contains("406"), "{}", world.error());
    assert_eq!((world.drain(Hub, "in"), world.left_behind()), (vec![], vec![20]));
}

#[test]
fn a_blocked_destination_holds_the_source_back_within_a_bound() {
    for (from, to) in [(Edge, Hub), (Hub, Edge)] {
        let mut world = World::with_hub(24 << 20, Limits::default());
        if let Edge = to {
            world.brokers.swap(0, 1); // Now it is the edge that is short of memory.
        }
        world.publish(from, "", "out", 0..400, 100 << 10);
        world.start_shovel(json!({"src-uri": from.uri(), "dest-uri": to.uri()}));
        world.wait(600);
        let status = world.status();
        assert_eq!((status.state, world.dials.len()), ("blocked", 1), "{:?}", status.error);
        assert!(status.pending <= 41, "{} messages of 100 KiB are held", status.pending);

        assert_eq!(world.drain(to, "in"), numbers(0..400));
        assert_eq!(world.status().state, "running");
    }
}

#[test]
fn a_queue_that_is_deleted_at_either_end_is_declared_again() {
    let mut world = World::new();
    world.start_shovel(json!({}));
    world.call(Edge, QueueDelete { queue: "out", ..Default::default() });
    world.call(Hub, QueueDelete { queue: "in", ..Default::default() });
    world.wait(1);
    world.fill(0..3);
    world.wait(1);
    assert_eq!(world.drain(Hub, "in"), numbers(0..3));
}

#[test]
fn a_refused_login_is_reported_without_the_password() {
    let mut world = World::new();
    world.start_shovel(json!({"dest-uri": "amqp://guest:s3cret@hub"}));
    let shown = format!("{} {:?}", world.error(), world.status().ends);
    assert!(shown.contains("403 ACCESS_REFUSED") && !shown.contains("s3cret"), "{shown}");
}

#[test]
fn a_pause_of_the_process_is_not_taken_for_the_other_broker_s_silence() {
    let mut world = World::new();
    world.start_shovel(json!({"dest-uri": "amqp://hub?heartbeat=3"}));
    world.pause_shovels(600);
    assert_eq!((world.status().state, world.error()), ("running", String::new()));
}

#[test]
fn a_stream_is_forwarded_whole_across_cuts_and_goes_on_from_its_position() {
    for is_tracked in [false, true] {
        let mut world = World::new();
        world.declare(Hub, "out", TableBuf::default().with("x-queue-type", "stream"));
        world.publish(Hub, "", "out", 0..600, 8);
        let definition = json!({
            "src-uri": vec![Hub.uri(); 8], "dest-uri": Edge.uri(), "src-prefetch-count": 20,
            "src-consumer-name": "edge-1",
            "src-consumer-args": {
                "x-stream-offset": "first", "x-stream-automatic-offset-tracking": is_tracked
            },
        });
        world.set_shovel(definition.clone());
        for _ in 0..6 {
            (0..30).for_each(|_| _ = world.turn());
            world.cut();
        }
        world.wait(60);
        let arrived = world.drain(Edge, "in");
        assert!(arrived.len() <= 600 + 6 * 2 * 20, "{} came", arrived.len());
        assert_eq!(BTreeSet::from_iter(arrived), (0..600).collect());

        world.clear_shovel();
        world.publish(Hub, "", "out", 600..610, 8);
        world.start_shovel(definition);
        assert_eq!(world.drain(Edge, "in"), numbers(if is_tracked { 600..610 } else { 0..610 }));
    }
}
