//! Where messages go, and in what shape.

use leveret::message::{Properties, TableBuf};
use leveret::protocols::amqp::codec::method::QueueDeclare;
use serde_json::json;

use crate::world::At::{Edge, Hub};
use crate::world::{NONE, World, numbers};

#[test]
fn a_local_queue_is_forwarded_once_and_in_order() {
    let mut world = World::new();
    world.fill(0..3000);
    world.start_shovel(json!({}));
    world.fill(3000..3010);

    let status = world.status();
    assert_eq!(
        (status.state, status.error, status.forwarded, status.pending),
        ("running", None, 3010, 0)
    );
    assert_eq!(world.drain(Hub, "in"), numbers(0..3010));
    assert_eq!(world.left_behind(), NONE);
}

#[test]
fn a_remote_queue_is_pulled_in_with_bodies_larger_than_the_shovels_room() {
    let mut world = World::new();
    world.declare(Hub, "out", TableBuf::default());
    world.publish(Hub, "", "out", 0..3, 5 << 20);
    world.start_shovel(json!({"src-uri": "amqp://hub", "dest-uri": "amqp://"}));

    let sizes: Vec<_> = world.take(Edge, "in").iter().map(|taken| taken.body.len()).collect();
    assert_eq!(sizes, [5 << 20; 3]);
    world.clear_shovel();
    assert_eq!(world.drain(Hub, "out"), NONE);
}

#[test]
fn what_an_exchange_routes_waits_while_the_link_is_down_and_keeps_its_key() {
    let mut world = World::new();
    world.bind(Hub, "in", "amq.topic", "#");
    world.hub_is_up = false;
    world.start_shovel(json!({
        "src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": "site.*", "dest-queue": null,
    }));
    world.publish(Edge, "amq.topic", "site.door", 0..1, 4);
    world.publish(Edge, "amq.topic", "private", 1..2, 4);
    world.hub_is_up = true;
    world.wait(1);

    let keys: Vec<_> = world.take(Hub, "in").into_iter().map(|taken| taken.routing_key).collect();
    assert_eq!(keys, ["site.door"]);
    world.clear_shovel();
    world.publish(Edge, "amq.topic", "site.door", 2..3, 4);
    assert_eq!(world.drain(Edge, "shovel.up"), NONE);
}

#[test]
fn a_missing_queue_gets_the_arguments_and_one_that_is_there_keeps_its_own() {
    let mut world = World::new();
    let changes =
        json!({"src-queue-args": {"x-max-length": 1}, "dest-queue-args": {"x-max-length": 2}});
    world.fill(0..5);
    world.start_shovel(changes);
    assert_eq!((world.status().forwarded, world.drain(Hub, "in")), (5, numbers(3..5)));
}

#[test]
fn a_predeclared_queue_is_waited_for() {
    let mut world = World::new();
    world.start_shovel(json!({"src-queue": "later", "src-predeclared": true}));
    assert!(world.error().contains("no queue 'later'"), "{}", world.error());

    world.call(Edge, QueueDeclare { queue: "later", durable: true, ..Default::default() });
    world.publish(Edge, "", "later", 0..2, 4);
    world.wait(1);
    assert_eq!((world.drain(Hub, "in"), world.error()), (numbers(0..2), String::new()));
}

#[test]
fn properties_pass_unchanged_unless_the_shovel_is_to_stamp_them() {
    let mut world = World::new();
    let headers = TableBuf::default().with("own", "kept");
    let (headers, app_id) = (Some(headers.as_table()), Some(&b"app"[..]));
    let sent = Properties { headers, app_id, priority: Some(1), ..Default::default() };
    world.start_shovel(json!({}));
    world.send_one(sent, b"");
    assert_eq!(world.take(Hub, "in")[0].properties, sent.encode());

    world.start_shovel(json!({
        "dest-add-forward-headers": true, "dest-add-timestamp-header": true,
        "dest-publish-properties": {"priority": 4, "type": "reading"},
    }));
    world.send_one(sent, b"");
    let taken = world.take(Hub, "in").remove(0);
    let got = Properties::parse(&taken.properties).unwrap();
    assert_eq!((got.priority, got.kind, got.app_id), (Some(4), Some(&b"reading"[..]), app_id));
    let headers = got.headers.unwrap();
    let hop = headers.items("x-shovelled").next().unwrap().as_table().unwrap();
    assert_eq!((headers.text("own"), hop.text("shovel-name")), (Some("kept"), Some("up")));
    assert_eq!(hop.text("dest-uri"), Some("amqp://guest@hub:5672/%2F"));
    assert_eq!(headers.integer("x-shovelled-timestamp"), Some(1_700_000_000));
}

#[test]
fn a_shovel_with_a_quota_forwards_just_that_and_deletes_itself() {
    for (quota, count) in [(json!(7), 7), (json!(0), 0), (json!("queue-length"), 2500)] {
        let mut world = World::new();
        world.declare(Hub, "in", TableBuf::default());
        world.fill(0..2500);
        world.start_shovel(json!({"src-delete-after": quota}));
        world.fill(2500..2600);

        assert!(!world.has_shovel() && world.shovels.is_unused(&world.brokers[0].broker));
        assert_eq!(world.drain(Hub, "in"), numbers(0..count));
        assert_eq!(world.drain(Edge, "out"), numbers(count..2600));
    }
}

#[test]
fn a_shovel_that_is_changed_in_full_flow_loses_and_repeats_nothing() {
    let mut world = World::new();
    world.fill(0..5000);
    world.set_shovel(json!({}));
    while world.shovels.statuses().first().is_none_or(|status| status.forwarded < 1000) {
        world.turn();
    }
    world.start_shovel(json!({"dest-queue": "other"}));

    let (mut all, later) = (world.drain(Hub, "in"), world.drain(Hub, "other"));
    assert!(!later.is_empty());
    all.extend(later);
    all.sort_unstable();
    assert_eq!(all, numbers(0..5000));
    assert_eq!(world.brokers[1].broker.clients().clients.len(), 1);
}

#[test]
fn a_shovel_that_waits_for_its_last_confirms_leaves_its_successors_binding_alone() {
    let mut world = World::new();
    let changes = json!({"src-queue": null, "src-exchange": "amq.fanout"});
    world.start_shovel(changes.clone());
    world.is_silent = true;
    world.publish(Edge, "amq.fanout", "", 0..1, 4);
    world.clear_shovel();
    world.start_shovel(changes);
    world.wait(6);

    world.is_silent = false;
    world.publish(Edge, "amq.fanout", "", 1..2, 4);
    world.wait(10);
    assert_eq!(world.drain(Hub, "in").last(), Some(&1));
}
