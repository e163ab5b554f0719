//! What has been acknowledged for a persistent session survives a power cut, and nothing is doubled.

use leveret::protocols::mqtt::codec::*;

use crate::world::*;

#[test]
fn no_acknowledgement_comes_before_its_sync() {
    let mut world = World::new();
    let sensor = world.connect(lasting("sensor"));
    world.harness.hold_syncs(true);
    let (screen, answer) = world.try_connect(lasting("screen"));
    assert_eq!(answer, NOTHING);
    assert_eq!(world.subscribe(screen, "a", 2), NOTHING);
    assert_eq!(world.publish(sensor, message("a", "1", 1)), NOTHING);
    assert_eq!(world.publish(sensor, retained("b", "2", 1)), NOTHING);
    world.harness.hold_syncs(false);
    assert_eq!(world.received(screen), ["CONNACK", "SUBACK [02]", "a 1 q1 #1"]);
    assert_eq!(world.received(sensor), ["PUBACK 1", "PUBACK 2 0x10"]);

    let mut step = |device, packet, listener| {
        world.harness.hold_syncs(true);
        assert_eq!([world.send(device, packet), world.received(listener)], [NOTHING; 2]);
        world.harness.hold_syncs(false);
        [world.received(device), world.received(listener)].concat()
    };
    let publish = Packet::Publish(Publish { packet_id: 9, ..message("a", "3", 2) });
    assert_eq!(step(sensor, publish, screen), ["PUBREC 9", "a 3 q2 #2"]);
    assert_eq!(step(sensor, Packet::PubRel(Ack::success(9)), screen), ["PUBCOMP 9"]);
    assert_eq!(step(screen, Packet::PubRec(Ack::success(2)), sensor), ["PUBREL 2"]);
}

#[test]
fn clean_sessions_wait_for_no_disk() {
    let mut world = World::new();
    world.harness.hold_syncs(true);
    let device = world.connect(clean("device"));
    assert_eq!(world.subscribe(device, "a", 2), ["SUBACK [02]"]);
    assert_eq!(world.publish(device, message("a", "x", 2)), ["PUBREC 1", "a x q2 #1"]);
}

#[test]
fn sessions_subscriptions_and_messages_survive_a_power_cut() {
    let mut world = World::new();
    let (sensor, screen) = (world.connect(clean("sensor")), world.connect(lasting("screen")));
    let identifier = numbers(&[(Property::SubscriptionIdentifier, 5)]);
    world.subscribe_with(screen, "a.b/+", options(1), &identifier);
    for filter in ["live", "gone"] {
        world.subscribe(screen, filter, 0);
    }
    world.unsubscribe(screen, "gone");
    world.subscribe(screen, "$share/g/jobs", 1);
    world.subscribe(sensor, "$share/lonely/jobs", 1);
    world.hang_up(screen);
    for publish in [
        retained("kept", "old", 1),
        retained("kept", "new", 1),
        message("a.b/c", "1", 1),
        message("jobs", "2", 1),
    ] {
        world.publish(sensor, publish);
    }
    world.harness.cut_power();

    assert_eq!(
        world.queues(),
        ["mqtt-subscription-screenqos1", "mqtt-share-g/jobs", "mqtt-subscriptions-qos0"][..]
    );
    let (screen, answer) = world.try_connect(lasting("screen"));
    let answer: Vec<_> = answer.iter().map(|line| line.replace(" dup", "")).collect();
    assert_eq!(
        answer,
        ["CONNACK present", "a.b/c 1 q1 #1 SubscriptionIdentifier=5", "jobs 2 q1 #32768"]
    );
    assert_eq!(world.publish(screen, message("live", "3", 0)), ["live 3"]);
    assert_eq!(world.publish(screen, message("gone", "4", 0)), NOTHING);
    assert_eq!(world.subscribe(screen, "kept", 0), ["SUBACK [00]", "kept new retain"]);
}

#[test]
fn qos_2_is_exactly_once_across_a_power_cut_at_each_step() {
    let mut world = World::new();
    let (sensor, screen) = (world.connect(lasting("sensor")), world.connect(lasting("screen")));
    world.subscribe(screen, "a", 2);
    let publish = Packet::Publish(Publish { packet_id: 7, ..message("a", "x", 2) });
    assert_eq!(world.send(sensor, publish), ["PUBREC 7"]);

    world.harness.cut_power();
    let sensor = world.connect(lasting("sensor"));
    assert_eq!(world.send(sensor, publish), ["PUBREC 7"]);
    let (screen, answer) = world.try_connect(lasting("screen"));
    assert_eq!(answer, ["CONNACK present", "a x q2 #1 dup"]);
    assert_eq!(world.send(screen, Packet::PubRec(Ack::success(1))), ["PUBREL 1"]);
    assert_eq!(world.send(sensor, Packet::PubRel(Ack::success(7))), ["PUBCOMP 7"]);

    world.harness.cut_power();
    let (screen, answer) = world.try_connect(lasting("screen"));
    assert_eq!(answer, ["CONNACK present", "PUBREL 1"]);
    world.send(screen, Packet::PubComp(Ack::success(1)));
    let sensor = world.connect(lasting("sensor"));
    assert_eq!(world.send(sensor, publish), ["PUBREC 7"]);
    assert_eq!(world.received(screen).len(), 1, "the identifier now stands for a new message");
}

#[test]
fn expiry_and_wills_go_on_across_restarts() {
    let mut world = World::new();
    let (expiry, delay) =
        (numbers(&[(Property::SessionExpiry, 100)]), numbers(&[(Property::WillDelay, 50)]));
    let will = Some(Publish { properties: delay.view(), ..retained("status", "lost", 1) });
    let connect = Connect { properties: expiry.view(), will, ..lasting("device") };
    let device = world.connect(connect);
    world.subscribe(device, "a", 1);
    let mut seen = Vec::new();
    for _ in 0..3 {
        world.harness.restart();
        world.wait(40);
        let queues = world.queues().len();
        let watcher = world.connect(clean("watcher"));
        seen.push((world.subscribe(watcher, "status", 0).len() - 1, queues));
    }
    assert_eq!(seen, [(0, 1), (1, 1), (1, 0)]);
    assert_eq!(world.try_connect(connect).1, ["CONNACK"]);
}

#[test]
fn an_absent_devices_backlog_lives_on_disk() {
    let mut world = World::new();
    world.harness.broker.set_memory_budget(1 << 20);
    let (sensor, screen) = (world.connect(clean("sensor")), world.connect(lasting("screen")));
    world.subscribe(screen, "a", 1);
    world.hang_up(screen);
    let payload = &"x".repeat(10_000);
    let publish = Packet::Publish(Publish { packet_id: 1, ..message("a", payload, 1) });
    assert_eq!(world.send_all(sensor, &[publish; 900]).len(), 900);
    world.wait(400 * 86_400);
    assert!(world.harness.broker.store().usage().memory_used < 2 << 20);
    let screen = world.connect(lasting("screen"));
    world.wait(1);
    assert_eq!(world.received(screen).len(), 900);
}

#[test]
fn a_clean_stop_publishes_each_will_once() {
    let mut world = World::new();
    let (live, absent) = (world.connect(clean("live")), world.connect(lasting("absent")));
    for watcher in [live, absent] {
        world.subscribe(watcher, "#", 1);
    }
    world.hang_up(absent);
    world.connect(Connect { will: Some(retained("a", "lost", 1)), ..clean("a") });
    world.connect(Connect { will: Some(message("b", "lost", 1)), ..lasting("b") });
    world.harness.restart();
    assert_eq!(world.received(live), ["a lost q1 #1", "b lost q1 #2", "DISCONNECT 0x8B", CLOSED]);
    let (absent, answer) = world.try_connect(lasting("absent"));
    assert_eq!(answer, ["CONNACK present", "a lost q1 #1", "b lost q1 #2"]);
    assert_eq!(world.subscribe(absent, "a", 0), ["SUBACK [00]", "a lost retain"]);
}

#[test]
fn retained_messages_that_a_subscription_is_owed_arrive_once_after_a_power_cut() {
    let mut world = World::new();
    let sensor = world.connect(clean("sensor"));
    let topics: Vec<_> = (0..700).map(|number| format!("r/{number:03}")).collect();
    for topic in &topics {
        world.publish(sensor, retained(topic, "x", 2));
    }
    let narrow = numbers(&[(Property::SessionExpiry, 1000), (Property::ReceiveMaximum, 10)]);
    let screen = world.connect(Connect { properties: narrow.view(), ..lasting("screen") });
    assert_eq!(world.subscribe(screen, "r/#", 2).len(), 11);
    for _ in 0..2 {
        world.harness.cut_power();
        let screen = world.connect(lasting("screen"));
        world.wait(1);
        let lines = world.received(screen);
        let received: Vec<_> = lines.iter().map(|line| &line[..5]).collect();
        assert_eq!(received, topics);
    }
}
