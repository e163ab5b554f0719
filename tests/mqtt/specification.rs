//! What the specification promises between MQTT clients.

use leveret::protocols::mqtt::codec::Property::*;
use leveret::protocols::mqtt::codec::*;

use crate::world::*;

#[test]
fn a_message_goes_out_at_the_lower_of_the_two_qos() {
    for version in [Version::V3_1, Version::V3_1_1, Version::V5] {
        let mut world = World::new();
        let [sensor, screen] =
            ["sensor", "screen"].map(|id| world.connect(Connect { version, ..clean(id) }));
        world.subscribe(screen, "a/+", 1);
        assert_eq!(world.publish(sensor, message("a/b", "zero", 0)), NOTHING);
        assert_eq!(world.publish(sensor, message("a/b", "one", 1)), ["PUBACK 1"]);
        assert_eq!(world.publish(sensor, message("a/b", "two", 2)), ["PUBREC 2"]);
        assert_eq!(world.send(sensor, Packet::PubRel(Ack::success(2))), ["PUBCOMP 2"]);
        assert_eq!(world.received(screen), ["a/b zero", "a/b one q1 #1", "a/b two q1 #2"]);
    }
}

#[test]
fn dots_stars_and_long_topics_are_ordinary() {
    let mut world = World::new();
    let (device, long) = (world.connect(clean("device")), &"x".repeat(1000));
    for qos in [0, 1] {
        for filter in ["a.b", "c/*", long] {
            world.subscribe(device, filter, qos);
        }
        let topics = ["a/b", "c/d", "c.*", "a.b", "c/*", long];
        let all =
            topics.into_iter().flat_map(|topic| world.publish(device, message(topic, "", qos)));
        let heard: Vec<_> = all.filter(|line| !line.starts_with("PUBACK")).collect();
        let topics: Vec<_> = heard.iter().filter_map(|line| line.split(' ').next()).collect();
        assert_eq!(topics, ["a.b", "c/*", long]);
    }
}

#[test]
fn overlapping_subscriptions_get_one_copy_with_every_identifier() {
    let mut world = World::new();
    let [sensor, screen] = ["sensor", "screen"].map(|id| world.connect(clean(id)));
    for (filter, qos, id) in [("a/#", 0, 7), ("a/+", 2, 8), ("b", 1, 9)] {
        world.subscribe_with(
            screen,
            filter,
            options(qos),
            &numbers(&[(SubscriptionIdentifier, id)]),
        );
    }
    world.publish(sensor, message("a/b", "x", 0));
    world.publish(sensor, message("a/b", "y", 2));
    let ids = "SubscriptionIdentifier=7 SubscriptionIdentifier=8";
    assert_eq!(world.received(screen), [format!("a/b x {ids}"), format!("a/b y q2 #1 {ids}")]);
}

#[test]
fn a_repeated_qos_2_publish_is_forwarded_once() {
    let mut world = World::new();
    let [sensor, screen] = ["sensor", "screen"].map(|id| world.connect(clean(id)));
    world.subscribe(screen, "a", 0);
    let publish = Packet::Publish(Publish { packet_id: 5, ..message("a", "x", 2) });
    assert_eq!([publish, publish].map(|packet| world.send(sensor, packet)), [["PUBREC 5"]; 2]);
    assert_eq!(world.received(screen), ["a x"]);
    assert_eq!(world.send(sensor, Packet::PubRel(Ack::success(5))), ["PUBCOMP 5"]);
    assert_eq!(world.send(sensor, Packet::PubRel(Ack::success(5))), ["PUBCOMP 5 0x92"]);
    world.send(sensor, publish);
    assert_eq!(world.received(screen), ["a x"]);
}

#[test]
fn reason_codes_say_that_nobody_listens_and_nothing_was_subscribed() {
    let mut world = World::new();
    let device = world.connect(clean("device"));
    assert_eq!(world.publish(device, message("a", "x", 1)), ["PUBACK 1 0x10"]);
    assert_eq!(world.subscribe(device, "a", 2), ["SUBACK [02]"]);
    assert_eq!(world.unsubscribe(device, "a"), ["UNSUBACK [00]"]);
    assert_eq!(world.unsubscribe(device, "a"), ["UNSUBACK [11]"]);
    assert_eq!(world.publish(device, message("a", "x", 1)), ["PUBACK 2 0x10"]);
}

#[test]
fn retained_messages_follow_the_subscription_options() {
    let mut world = World::new();
    let [sensor, screen] = ["sensor", "screen"].map(|id| world.connect(clean(id)));
    for (topic, payload, qos) in
        [("a", "0", 0), ("a/b", "1", 1), ("a/c", "2", 2), ("a/c", "", 0), ("ab", "3", 0)]
    {
        world.publish(sensor, retained(topic, payload, qos));
    }
    let mut subscribe = |filter, retain_handling| {
        let options = SubscriptionOptions { retain_handling, ..options(2) };
        world.subscribe_with(screen, filter, options, &numbers(&[])).split_off(1)
    };
    assert_eq!(subscribe("a/#", RetainHandling::IfNew), ["a 0 retain", "a/b 1 q1 #1 retain"]);
    assert_eq!(subscribe("a/#", RetainHandling::IfNew), NOTHING);
    assert_eq!(subscribe("a/#", RetainHandling::Always).len(), 2);
    assert_eq!(subscribe("#", RetainHandling::Never), NOTHING);

    world.publish(sensor, retained("z", "live", 0));
    assert_eq!(world.received(screen), ["z live"]);
    let options = SubscriptionOptions { retain_as_published: true, no_local: true, ..options(0) };
    world.subscribe_with(sensor, "y", options, &numbers(&[]));
    assert_eq!(world.publish(sensor, retained("y", "own", 0)), NOTHING);
    world.publish(screen, retained("y", "other", 0));
    assert_eq!(world.received(sensor), ["y other retain"]);
}

#[test]
fn a_message_expires_and_tells_how_long_it_has_left() {
    let mut world = World::new();
    let (sensor, sleeper) = (world.connect(clean("sensor")), world.connect(lasting("sleeper")));
    world.subscribe(sleeper, "a/+", 1);
    world.hang_up(sleeper);
    for (topic, seconds) in [("a/short", 5), ("a/long", 60)] {
        let properties = numbers(&[(MessageExpiry, seconds)]);
        world.publish(sensor, Publish { properties: properties.view(), ..retained(topic, "x", 1) });
    }
    world.wait(10);
    let sleeper = world.connect(lasting("sleeper"));
    assert_eq!(world.received(sleeper), ["a/long x q1 #2 MessageExpiry=50"]);
    assert_eq!(world.subscribe(sensor, "a/+", 0)[1..], ["a/long x retain MessageExpiry=50"]);
}

#[test]
fn a_redelivery_keeps_its_packet_identifier_and_a_pubrel_is_sent_again() {
    let mut world = World::new();
    let (sensor, screen) = (world.connect(clean("sensor")), world.connect(lasting("screen")));
    world.subscribe(screen, "a", 2);
    for (payload, qos) in [("1", 1), ("2", 1), ("3", 2), ("4", 2)] {
        world.publish(sensor, message("a", payload, qos));
    }
    assert_eq!(world.received(screen).len(), 4);
    world.send(screen, Packet::PubAck(Ack::success(1)));
    assert_eq!(world.send(screen, Packet::PubRec(Ack::success(3))), ["PUBREL 3"]);
    world.hang_up(screen);
    let (screen, answer) = world.try_connect(lasting("screen"));
    assert_eq!(answer, ["CONNACK present", "PUBREL 3", "a 2 q1 #2 dup", "a 4 q2 #4 dup"]);
    world.send(screen, Packet::PubComp(Ack::success(3)));
}

#[test]
fn an_identifier_is_not_used_again_while_it_is_unacknowledged() {
    let mut world = World::in_memory();
    let [sensor, screen] = ["sensor", "screen"].map(|id| world.connect(clean(id)));
    world.subscribe(screen, "a", 1);
    let mut last = Vec::new();
    for _ in 0..70 {
        world.send_all(
            sensor,
            &[Packet::Publish(Publish { packet_id: 1, ..message("a", "x", 1) }); 500],
        );
        last = world.received(screen);
        let ids = last.iter().filter_map(|line| line.rsplit_once('#')?.1.parse().ok());
        let acks: Vec<_> =
            ids.filter(|&id| id != 1).map(|id| Packet::PubAck(Ack::success(id))).collect();
        assert_eq!(world.send_all(screen, &acks), NOTHING);
    }
    assert_eq!(last, NOTHING);
    assert_eq!(world.send(screen, Packet::PubAck(Ack::success(1)))[0], "a x q1 #1 dup");
}

#[test]
fn receive_maximum_and_maximum_packet_size_are_kept() {
    let mut world = World::new();
    let limits = numbers(&[(ReceiveMaximum, 2), (MaximumPacketSize, 100)]);
    let sensor = world.connect(clean("sensor"));
    let screen = world.connect(Connect { properties: limits.view(), ..clean("screen") });
    world.subscribe(screen, "a", 2);
    let large = &"x".repeat(100);
    for (payload, qos) in [(&**large, 0), (large, 1), ("1", 2), ("2", 1), ("3", 1)] {
        world.publish(sensor, message("a", payload, qos));
    }
    assert_eq!(world.received(screen), ["a 1 q2 #2", "a 2 q1 #3"]);
    assert_eq!(world.send(screen, Packet::PubRec(Ack::success(2))), ["PUBREL 2"]);
    assert_eq!(world.send(screen, Packet::PubComp(Ack::success(2))), ["a 3 q1 #4"]);
}

#[test]
fn topic_aliases_work_both_ways() {
    let mut world = World::new();
    let (limit, alias) = (numbers(&[(TopicAliasMaximum, 1)]), numbers(&[(TopicAlias, 3)]));
    let device = world.connect(Connect { properties: limit.view(), ..clean("device") });
    world.subscribe(device, "#", 0);
    let mut publish = |topic, alias: &PropertiesBuf| {
        world.publish(device, Publish { properties: alias.view(), ..message(topic, "x", 0) })
    };
    assert_eq!(publish("a", &alias), ["a x TopicAlias=1"]);
    assert_eq!(publish("", &alias), [" x TopicAlias=1"]);
    assert_eq!(publish("b", &alias), ["b x"]);
    assert_eq!(publish("", &numbers(&[(TopicAlias, 17)])), ["DISCONNECT 0x94", CLOSED]);
}

#[test]
fn a_session_expires_and_a_clean_start_discards_it() {
    let mut world = World::new();
    let expiry = numbers(&[(SessionExpiry, 60)]);
    let resume = Connect { properties: expiry.view(), clean_start: false, ..clean("device") };
    for (away, connect, expected) in
        [(59, resume, "CONNACK present"), (61, resume, "CONNACK"), (0, clean("device"), "CONNACK")]
    {
        let device = world.connect(resume);
        world.subscribe(device, "a", 1);
        world.hang_up(device);
        world.wait(away);
        assert_eq!(world.try_connect(connect).1, [expected]);
        assert_eq!(world.queues().len(), usize::from(away == 59));
    }
}

#[test]
fn a_second_connection_takes_the_session_over() {
    let mut world = World::new();
    let first = world.connect(lasting("device"));
    world.subscribe(first, "a", 1);
    world.publish(first, message("a", "x", 1));
    assert_eq!(world.try_connect(lasting("device")).1, ["CONNACK present", "a x q1 #1 dup"]);
    assert_eq!(world.received(first), ["DISCONNECT 0x8E", CLOSED]);
}

#[test]
fn an_empty_client_identifier_is_assigned_one_unless_mqtt_3_wants_a_session() {
    let mut world = World::new();
    assert!(world.try_connect(clean("")).1[0].starts_with("CONNACK AssignedClientIdentifier="));
    let old = Connect { version: Version::V3_1_1, ..clean("") };
    assert_eq!(world.try_connect(old).1, ["CONNACK"]);
    assert_eq!(
        world.try_connect(Connect { clean_start: false, ..old }).1,
        ["CONNACK 0x85", CLOSED]
    );
}

#[test]
fn a_silent_client_is_closed_after_one_and_a_half_keep_alives_and_its_will_is_published() {
    let mut world = World::new();
    let will = Some(message("wills", "gone", 0));
    let (watcher, device) = (
        world.connect(clean("watcher")),
        world.connect(Connect { keep_alive: 10, will, ..clean("device") }),
    );
    world.subscribe(watcher, "wills", 0);
    world.wait(14);
    assert_eq!(world.send(device, Packet::PingReq), ["PINGRESP"]);
    world.wait(14);
    assert_eq!(world.received(watcher), NOTHING);
    world.wait(2);
    assert_eq!(world.received(device), ["DISCONNECT 0x8D", CLOSED]);
    assert_eq!(world.received(watcher), ["wills gone"]);
}

#[test]
fn a_will_waits_for_its_delay_and_is_cancelled_by_a_return_or_a_goodbye() {
    let mut world = World::new();
    let watcher = world.connect(clean("watcher"));
    world.subscribe(watcher, "wills", 0);
    let delay = numbers(&[(WillDelay, 30)]);
    let will = Some(Publish { properties: delay.view(), ..message("wills", "gone", 0) });
    let connect = Connect { will, ..lasting("device") };
    let device = world.connect(connect);
    world.hang_up(device);
    world.wait(29);
    let device = world.connect(connect);
    world.send(device, Packet::Disconnect(Disconnect::default()));
    world.wait(60);
    assert_eq!(world.received(watcher), NOTHING);

    let device = world.connect(connect);
    let reason = Reason::DISCONNECT_WITH_WILL;
    world.send(device, Packet::Disconnect(Disconnect { reason, ..Default::default() }));
    world.wait(29);
    assert_eq!(world.received(watcher), NOTHING);
    world.wait(2);
    assert_eq!(world.received(watcher), ["wills gone"]);

    // The end of the session is the latest that it can wait for.
    let device = world.connect(Connect { will, ..clean("other") });
    world.hang_up(device);
    assert_eq!(world.received(watcher), ["wills gone"]);
}

#[test]
fn a_shared_subscription_is_a_work_queue() {
    let mut world = World::new();
    let [boss, first, second] = ["boss", "first", "second"].map(|id| world.connect(clean(id)));
    world.publish(boss, retained("jobs/old", "x", 0));
    for worker in [first, second] {
        assert_eq!(world.subscribe(worker, "$share/g/jobs/+", 1), ["SUBACK [01]"]);
    }
    let payloads = |lines: Vec<String>| -> String {
        lines.iter().filter_map(|it| it.split(' ').nth(1)).collect()
    };
    for job in ["1", "2", "3", "4"] {
        world.publish(boss, message("jobs/new", job, 1));
    }
    assert_eq!([first, second].map(|worker| payloads(world.received(worker))), ["13", "24"]);
    world.hang_up(first);
    assert_eq!(payloads(world.received(second)), "13");
    world.unsubscribe(second, "$share/g/jobs/+");
    assert_eq!(world.queues(), NOTHING);
}

#[test]
fn a_shared_qos_2_message_stays_with_the_member_that_was_sent_it() {
    let mut world = World::new();
    let boss = world.connect(clean("boss"));
    let [first, second] = ["first", "second"].map(|id| world.connect(lasting(id)));
    for worker in [first, second] {
        world.subscribe(worker, "$share/g/jobs", 2);
    }
    world.publish(boss, message("jobs", "x", 2));
    assert_eq!(world.received(first), ["jobs x q2 #1"]);
    world.hang_up(first);
    assert_eq!(world.received(second), NOTHING);
    assert_eq!(world.try_connect(lasting("first")).1, ["CONNACK present", "jobs x q2 #1 dup"]);
}

#[test]
fn a_bad_packet_closes_only_its_own_connection() {
    let mut world = World::new();
    let bystander = world.connect(clean("bystander"));
    let (identifier, is_text) =
        (numbers(&[(SubscriptionIdentifier, 1)]), numbers(&[(PayloadFormat, 1)]));
    let expiry = numbers(&[(SessionExpiry, 5)]);
    for (packet, reason) in [
        (Packet::Publish(message("a/+", "", 0)), "0x90"),
        (Packet::Publish(message("", "", 0)), "0x82"),
        (Packet::Publish(Publish { properties: identifier.view(), ..message("a", "", 0) }), "0x82"),
        (
            Packet::Publish(Publish {
                properties: is_text.view(),
                payload: b"\xFF",
                ..message("a", "", 0)
            }),
            "0x99",
        ),
        (Packet::Connect(clean("again")), "0x82"),
        (Packet::PingResp, "0x82"),
        (
            Packet::Disconnect(Disconnect { properties: expiry.view(), ..Default::default() }),
            "0x82",
        ),
    ] {
        let device = world.connect(clean("device"));
        assert_eq!(
            world.send(device, packet),
            [&format!("DISCONNECT {reason}"), CLOSED],
            "{packet:?}"
        );
    }
    let device = world.connect(clean("device"));
    assert_eq!(world.send_bytes(device, b"\x30\xFF\xFF\xFF\x7F"), ["DISCONNECT 0x95", CLOSED]);
    assert_eq!(world.subscribe(bystander, "a/#/b", 0), ["SUBACK [8F]"]);
    assert_eq!(world.subscribe(bystander, "$share/+/a", 0), ["SUBACK [8F]"]);
}

#[test]
fn a_shared_subscription_at_qos_2_keeps_getting_messages_that_need_no_acknowledgement() {
    let mut world = World::new();
    let [sensor, worker] = ["sensor", "worker"].map(|id| world.connect(clean(id)));
    world.subscribe(worker, "$share/g/jobs", 2);
    world.send_all(sensor, &[Packet::Publish(message("jobs", "x", 0)); 100]);
    assert_eq!(world.received(worker), ["jobs x"; 100]);
}

#[test]
fn a_topic_alias_is_left_out_if_only_that_makes_a_message_too_large() {
    let mut world = World::new();
    let limits = numbers(&[(Property::MaximumPacketSize, 100), (Property::TopicAliasMaximum, 5)]);
    let device = world.connect(Connect { properties: limits.view(), ..clean("device") });
    world.subscribe(device, "t", 0);
    let largest = &"x".repeat(94);
    let answers = [largest, "a", largest, "b"].map(|it| world.publish(device, message("t", it, 0)));
    let plain = &*format!("t {largest}");
    assert_eq!(answers, [[plain], ["t a TopicAlias=1"], [plain], [" b TopicAlias=1"]]);
}
