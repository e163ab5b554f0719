//! Shovels that have an end at the hub's MQTT side.

use leveret::message::Properties as AmqpProperties;
use leveret::protocols::mqtt::codec::*;
use leveret::protocols::mqtt::convert;
use leveret::transport::{Peer, SocketHandler};
use serde_json::{Value as Json, json};

use crate::world::At::{Edge, Hub};
use crate::world::{NONE, World};

/// Forwards `filter` from the hub to the edge's `amq.topic`.
fn downlink(version: &str, filter: &str) -> Json {
    json!({
        "src-uri": format!("mqtt://hub?client_id=edge&version={version}"), "src-topic": filter,
        "src-queue": null, "dest-uri": "amqp://", "dest-queue": null,
    })
}

fn message(topic: &str) -> Publish<'_> {
    Publish { topic, qos: Qos::AtLeastOnce, packet_id: 1, payload: b"x", ..Publish::default() }
}

fn publish_at_hub(world: &mut World, publish: Publish) {
    let connect = Connect { version: Version::V5, clean_start: true, ..Connect::default() };
    let device = world.brokers[1].connect(Peer { protocol: "mqtt", ..Peer::default() });
    for packet in [Packet::Connect(connect), Packet::Publish(publish)] {
        let mut bytes = Vec::new();
        packet.write(Version::V5, &mut bytes);
        assert_eq!(world.brokers[1].handle_input(device, &bytes).bytes, bytes.len());
    }
    world.brokers[1].disconnect(device);
    world.run_until_idle();
}

/// The routing keys of the messages in the edge's queue `in`.
fn arrived(world: &mut World) -> Vec<String> {
    world.take(Edge, "in").into_iter().map(|it| it.routing_key).collect()
}

fn with_local_subscriber(binding_key: &str) -> World {
    let mut world = World::new();
    world.bind(Edge, "in", "amq.topic", binding_key);
    world
}

#[test]
fn messages_that_nobody_subscribes_to_are_counted_and_hold_up_nothing() {
    let mut world = with_local_subscriber("a.wanted");
    world.brokers[1].protocols.mqtt_mut().state.settings.prefetch = 2;
    world.start_shovel(downlink("3.1.1", "a/#"));
    for topic in ["a/other", "a/other", "a/other", "a/wanted"] {
        publish_at_hub(&mut world, message(topic));
    }
    assert_eq!(arrived(&mut world), ["a.wanted"]);
    assert_eq!((world.brokers[0].broker.traffic().unroutable, world.status().pending), (3, 0));
}

#[test]
fn a_message_for_which_an_mqtt_3_broker_keeps_closing_the_connection_is_set_aside() {
    let mut world = World::new();
    world.brokers[1].protocols.mqtt_mut().state.settings.max_packet_size = Some(100);
    world.bind(Hub, "in", "amq.topic", "#");
    for (numbers, size) in [(0..1, 16), (1..2, 200), (2..4, 16)] {
        world.publish(Edge, "", "out", numbers, size);
    }
    world.start_shovel(json!({"dest-uri": "mqtt://hub", "dest-queue": null}));
    world.wait(120);
    assert!(world.error().contains("1 set aside"), "{}", world.error());
    assert_eq!((world.drain(Hub, "in"), world.left_behind()), (vec![0, 2, 3], vec![1]));
}

#[test]
fn time_outs_set_no_message_aside() {
    let mut world = World::new();
    world.bind(Hub, "in", "amq.topic", "#");
    world.start_shovel(json!({"dest-uri": "mqtt://hub", "dest-queue": null}));
    world.is_silent = true;
    world.fill(0..1);
    world.wait(600);
    world.is_silent = false;
    world.wait(120);
    assert_eq!((world.error(), world.left_behind()), (String::new(), NONE.into()));
}

#[test]
fn the_longest_expiry_and_user_properties_named_cc_are_forwarded() {
    let mut world = with_local_subscriber("#");
    world.start_shovel(downlink("5", "#"));
    let pairs = PropertiesBuf::default()
        .with(Property::UserProperty, Value::Pair("BCC", "ann"))
        .with(Property::UserProperty, Value::Pair("CC", "bob"));
    let all = PropertiesBuf(pairs.0.clone()).with(Property::MessageExpiry, Value::Number(u32::MAX));
    publish_at_hub(&mut world, Publish { properties: all.view(), ..message("a") });
    let taken = world.take(Edge, "in");
    let properties = AmqpProperties::parse(&taken[0].properties).unwrap();
    assert_eq!(convert::from_amqp(&properties).0, pairs.0);
}

#[test]
fn a_topic_too_long_for_a_routing_key_is_set_aside_unless_the_shovel_names_a_queue() {
    let mut world = with_local_subscriber("#");
    world.start_shovel(downlink("5", "#"));
    publish_at_hub(&mut world, message(&"é".repeat(200)));
    publish_at_hub(&mut world, message("short"));
    assert_eq!(arrived(&mut world), ["short"]);
    let error = world.error();
    assert!(error.contains("255 bytes") && error.contains("messages in flight"), "{error}");

    let mut to_queue = downlink("5", "#");
    to_queue["dest-queue"] = "in".into();
    world.start_shovel(to_queue);
    world.wait(10);
    assert_eq!((arrived(&mut world), world.error()), (vec!["in".into()], String::new()));
}

#[test]
fn a_message_that_was_set_aside_is_not_lost_when_it_comes_to_fit() {
    let mut world = World::new();
    let mut shovel = downlink("5", "#");
    shovel["dest-uri"] = json!(["amqp://hub?frame_max=4096", "amqp://"]);
    shovel["dest-queue"] = "in".into();
    world.start_shovel(shovel);
    let long = &"x".repeat(5000);
    let properties = PropertiesBuf::default().with(Property::UserProperty, Value::Pair("a", long));
    publish_at_hub(&mut world, Publish { properties: properties.view(), ..message("a") });
    world.cut_where(|url| url.parameter("client_id").is_none());
    world.wait(10);
    assert_eq!(arrived(&mut world), ["in"]);
}

#[test]
fn a_new_src_topic_ends_the_old_subscription_even_if_the_source_is_down_at_the_time() {
    let mut world = with_local_subscriber("#");
    world.start_shovel(downlink("3.1.1", "a"));
    world.hub_is_up = false;
    world.cut();
    for filter in ["b", "c"] {
        world.start_shovel(downlink("3.1.1", filter));
    }
    world.hub_is_up = true;
    world.wait(10);
    for topic in ["a", "b", "c"] {
        publish_at_hub(&mut world, message(topic));
    }
    assert_eq!(arrived(&mut world), ["c"]);
}

#[test]
fn connecting_again_does_not_repeat_retained_messages() {
    for version in ["3.1.1", "5"] {
        let mut world = with_local_subscriber("#");
        publish_at_hub(&mut world, Publish { retain: true, ..message("kept") });
        world.start_shovel(downlink(version, "#"));
        for _ in 0..2 {
            world.cut();
            world.wait(10);
        }
        publish_at_hub(&mut world, message("new"));
        assert_eq!(arrived(&mut world), ["kept", "new"]);
    }
}

#[test]
fn a_source_that_has_lost_its_session_is_subscribed_to_wherever_the_next_connection_is_cut() {
    for turns in 0..8 {
        let mut world = with_local_subscriber("#");
        world.start_shovel(downlink("3.1.1", "#"));
        world.cut();
        std::mem::swap(&mut world.brokers[1], &mut World::new().brokers[1]);
        world.is_silent = true;
        world.wait(3);
        world.is_silent = false;
        (0..turns).for_each(|_| _ = world.turn());
        world.cut();
        world.wait(60);
        publish_at_hub(&mut world, message("new"));
        assert_eq!(arrived(&mut world), ["new"], "cut after {turns} turns");
    }
}
