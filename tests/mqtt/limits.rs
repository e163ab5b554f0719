//! What a client can make the broker hold or do is bounded, and every drop is counted.

use leveret::broker::outcome::DropReason;
use leveret::protocols::mqtt::codec::*;

use crate::world::*;

#[test]
fn a_slow_subscriber_loses_only_qos_0_and_that_is_counted() {
    let mut world = World::new();
    let [sensor, slow, quick] = ["sensor", "slow", "quick"].map(|id| world.connect(clean(id)));
    for device in [slow, quick] {
        world.subscribe(device, "a", 1);
    }
    world.harness[slow.actor].is_reading = false;
    let payload = &"x".repeat(20_000);
    world.send_all(sensor, &[Packet::Publish(message("a", payload, 0)); 600]);
    world.send_all(
        sensor,
        &[Packet::Publish(Publish { packet_id: 1, ..message("a", payload, 1) }); 50],
    );
    assert_eq!(world.received(quick).len(), 650);
    world.harness[slow.actor].is_reading = true;
    let lines = world.received(slow);
    let dropped = world.harness.broker.drops().get(DropReason::SubscriberTooSlow) as usize;
    assert_eq!(lines.iter().filter(|line| line.contains(" q1 ")).count(), 50);
    assert!((150..200).contains(&dropped) && lines.len() + dropped == 650, "{dropped}");
}

#[test]
fn a_large_message_to_many_is_held_once_and_charged_until_it_is_sent() {
    let mut world = World::in_memory();
    let screens: Vec<_> = (0..20).map(|number| world.connect(clean(&number.to_string()))).collect();
    let sensor = world.connect(clean("sensor"));
    for &screen in &screens {
        world.subscribe(screen, "a", 0);
        world.harness[screen.actor].is_reading = false;
    }
    let free = world.harness.broker.memory().free();
    world.publish(sensor, message("a", &"x".repeat(1 << 20), 0));
    assert_eq!((free - world.harness.broker.memory().free() + (1 << 19)) >> 20, 1);
    for &screen in &screens {
        world.harness[screen.actor].is_reading = true;
        assert_eq!(world.received(screen)[0].len(), 2 + (1 << 20));
    }
    world.harness.run_until_idle();
    assert!(world.harness.broker.memory().free() + (1 << 16) > free);
}

#[test]
fn subscribing_to_many_retained_topics_takes_a_little_of_each_turn() {
    let mut world = World::in_memory();
    let [sensor, screen] = ["sensor", "screen"].map(|id| world.connect(clean(id)));
    let topics: Vec<_> = (0..20_000).map(|number| format!("t/{number}")).collect();
    world.send_all(
        sensor,
        &topics
            .iter()
            .map(|topic| Packet::Publish(retained(topic, "some reading", 0)))
            .collect::<Vec<_>>(),
    );
    world.harness[screen.actor].is_reading = false;
    let (steps, free) = (world.harness.broker.steps(), world.harness.broker.memory().free());
    world.subscribe(screen, "#", 0);
    assert!(world.harness.broker.steps() - steps < 20_000, "it waits for the client to read");
    assert!(free - world.harness.broker.memory().free() < 200_000);
    world.harness[screen.actor].is_reading = true;
    assert_eq!(world.received(screen).len(), 1 + topics.len());
}

#[test]
fn counts_past_their_limits_are_refused() {
    let mut world = World::new();
    let settings = &mut world.harness.protocols.mqtt_mut().state.settings;
    (settings.max_sessions, settings.max_retained) = (1, 1);
    let device = world.connect(lasting("device"));
    assert_eq!(world.try_connect(clean("second")).1, ["CONNACK 0x97", CLOSED]);
    assert_eq!(world.try_connect(clean(&"x".repeat(1025))).1, ["CONNACK 0x85", CLOSED]);
    let answers = ["a", "a", "b"].map(|topic| world.publish(device, retained(topic, "x", 1)));
    assert_eq!(answers, [["PUBACK 1 0x10"], ["PUBACK 2 0x10"], ["PUBACK 3 0x97"]]);
    assert_eq!(world.subscribe(device, &"a/".repeat(200), 0), ["SUBACK [8F]"]);
    let unreleased: Vec<_> = (1..=1025)
        .map(|packet_id| Packet::Publish(Publish { packet_id, ..message("c", "", 2) }))
        .collect();
    assert!(
        world.send_all(device, &unreleased).ends_with(&["DISCONNECT 0x93".into(), CLOSED.into()])
    );
}

#[test]
fn retained_messages_stop_at_the_memory_limit_and_give_their_memory_back() {
    let mut world = World::new();
    world.harness.broker.edit_limits(|limits| limits.memory = 32 << 20);
    let (device, payload) = (world.connect(clean("device")), &"x".repeat(100_000));
    let before = world.harness.broker.memory().total().definitions;
    let topics: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    let answers: Vec<_> = topics
        .iter()
        .flat_map(|topic| world.publish(device, retained(topic, payload, 1)))
        .collect();
    assert_eq!((&*answers[0], &*answers[199]), ("PUBACK 1 0x10", "PUBACK 200 0x97"));
    topics.iter().for_each(|topic| drop(world.publish(device, retained(topic, "", 0))));
    assert_eq!(world.harness.broker.memory().total().definitions, before);
}

#[test]
fn a_shortage_blocks_only_publishes_that_must_be_stored() {
    let mut world = World::in_memory();
    let [sensor, screen] = ["sensor", "screen"].map(|id| world.connect(clean(id)));
    world.subscribe(screen, "a", 1);
    world.harness.broker.set_memory_budget(0);
    world.publish(sensor, message("a", "live", 0));
    assert_eq!(world.publish(sensor, message("a", "queued", 1)), NOTHING);
    assert_eq!(world.received(screen), ["a live"]);
    world.harness.broker.set_memory_budget(16 << 20);
    assert_eq!(world.received(screen), ["a queued q1 #1"]);
}

#[test]
fn unreleased_qos_2_messages_of_mqtt_3_stop_at_the_memory_limit() {
    let mut world = World::new();
    world.harness.broker.edit_limits(|limits| limits.memory = 16 << 20);
    let device = world.connect(Connect { version: Version::V3_1_1, ..clean("device") });
    let unreleased: Vec<_> = (1..=u16::MAX)
        .map(|packet_id| Packet::Publish(Publish { packet_id, ..message("c", "", 2) }))
        .collect();
    let answers = world.send_all(device, &unreleased);
    assert!((2000..60_000).contains(&answers.len()), "{}", answers.len());
    assert_eq!(answers.last().unwrap(), CLOSED);
}
