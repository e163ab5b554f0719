//! MQTT and AMQP clients hear each other as on RabbitMQ 4.2, where the expected values were taken.

use leveret::broker::definitions::VirtualHostSettings;
use leveret::broker::outcome::DropReason;
use leveret::demo::ClientId;
use leveret::message::{self, ArrayBuf, TableBuf};
use leveret::protocols::amqp::codec::method::*;
use leveret::protocols::mqtt::codec::*;

use crate::world::*;

/// An AMQP client with a queue that is bound to `exchange`.
fn bound(
    world: &mut World,
    exchange: &str,
    routing_key: &str,
    arguments: [TableBuf; 2],
) -> ClientId {
    let (amqp, queue) = (world.harness.connect(), "q");
    world.harness.call(
        amqp,
        QueueDeclare {
            queue,
            durable: true,
            arguments: arguments[0].as_table(),
            ..Default::default()
        },
    );
    let arguments = arguments[1].as_table();
    world
        .harness
        .call(amqp, QueueBind { queue, exchange, routing_key, arguments, ..Default::default() });
    amqp
}

/// Takes the messages of the queue, each as its routing key and its properties.
fn fetch(world: &mut World, amqp: ClientId) -> Vec<(String, Vec<u8>)> {
    let consume = BasicConsume { queue: "q", no_ack: true, ..Default::default() };
    world.harness[amqp].client.send(1, consume);
    world.harness.run_until_idle();
    let letters = world.harness.take_messages(amqp).into_iter().map(|letter| {
        match letter.envelope.method() {
            Method::BasicDeliver(it) => {
                (String::from_utf8_lossy(it.routing_key).into(), letter.properties.clone())
            }
            _ => panic!("not a delivery"),
        }
    });
    letters.collect()
}

fn publish_amqp(world: &mut World, amqp: ClientId, key: &str, properties: message::Properties) {
    let publish =
        BasicPublish { exchange: b"amq.topic", routing_key: key.as_bytes(), ..Default::default() };
    world.harness[amqp].client.publish(1, publish, &properties.encode(), b"y");
}

#[test]
fn an_mqtt_message_reaches_amqp_with_its_properties_converted() {
    let mut world = World::new();
    let (amqp, device) =
        (bound(&mut world, "amq.topic", "m.#", Default::default()), world.connect(clean("device")));
    let all = numbers(&[(Property::PayloadFormat, 1), (Property::MessageExpiry, 60)])
        .with(Property::ContentType, Value::String("text/plain"))
        .with(Property::ResponseTopic, Value::String("r/e.p"))
        .with(Property::CorrelationData, Value::Binary(b"abc"))
        .with(Property::UserProperty, Value::Pair("k", "1"))
        .with(Property::UserProperty, Value::Pair("CC", "z"))
        .with(Property::UserProperty, Value::Pair("k", "3"))
        .with(Property::UserProperty, Value::Pair(&"n".repeat(300), "v"));
    let binary = numbers(&[])
        .with(Property::CorrelationData, Value::Binary(b"\xFF\0"))
        .with(Property::ContentType, Value::String("é"));
    world.publish(device, message("m/a.b/c", "x", 0));
    world.publish(device, Publish { properties: all.view(), ..message("m/all", "x", 1) });
    world.publish(device, Publish { properties: binary.view(), ..message("m/binary", "x", 2) });
    assert_eq!(
        world.publish(device, message(&format!("m/{}", "x".repeat(254)), "x", 1)),
        ["PUBACK 3 0x10"]
    );

    let mode = |mode| message::Properties { delivery_mode: Some(mode), ..Default::default() };
    let headers =
        TableBuf::default().with("CC", "z").with("k", "1").with("x-reply-to-topic", "r.e.p");
    let all = message::Properties {
        content_type: Some(b"text/plain"),
        correlation_id: Some(b"abc"),
        expiration: Some(b"60000"),
        timestamp: Some(world.harness.now.wall / 1000),
        headers: Some(headers.as_table()),
        ..mode(2)
    };
    let headers = TableBuf::default().with("x-correlation-id", &b"\xFF\0"[..]);
    let binary = message::Properties { headers: Some(headers.as_table()), ..mode(2) };
    let expected = [("m.a.b.c", mode(1)), ("m.all", all), ("m.binary", binary)];
    assert_eq!(
        fetch(&mut world, amqp),
        expected.map(|(key, properties)| (key.into(), properties.encode()))
    );
}

#[test]
fn an_amqp_message_reaches_subscribers_of_each_qos_once() {
    let mut world = World::new();
    let (amqp, [zero, one, dotted]) =
        (world.harness.connect(), ["zero", "one", "dotted"].map(|id| world.connect(clean(id))));
    for (to, filter, qos) in
        [(zero, "a/+", 0), (one, "a/#", 1), (one, "a/+", 0), (dotted, "a.*", 0)]
    {
        world.subscribe(to, filter, qos);
    }
    let headers = TableBuf::default()
        .with("z", "s")
        .with("i", 5)
        .with("b", true)
        .with("l", &ArrayBuf::default())
        .with("n", message::Value::Void)
        .with("x-reply-to-topic", "r.e/p");
    let properties = message::Properties {
        content_type: Some(b"a/b"),
        correlation_id: Some(b"cor"),
        reply_to: Some(b"unused"),
        expiration: Some(b"59500"),
        delivery_mode: Some(2),
        headers: Some(headers.as_table()),
        ..Default::default()
    };
    publish_amqp(&mut world, amqp, "a.all", properties);
    publish_amqp(&mut world, amqp, "a.plain", Default::default());
    let converted = "ContentType=a/b ResponseTopic=r/e/p CorrelationData=cor z=s i=5 b=true n=";
    assert_eq!(world.received(one), [&format!("a/all y q1 #1 {converted}"), "a/plain y"]);
    for device in [zero, dotted] {
        assert_eq!(world.received(device), [&format!("a/all y {converted}"), "a/plain y"]);
    }
    for device in [zero, one, dotted] {
        world.hang_up(device);
    }
    assert_eq!(world.queues(), NOTHING);
}

#[test]
fn a_headers_exchange_behind_the_topic_exchange_sees_user_properties() {
    let mut world = World::new();
    let amqp = bound(
        &mut world,
        "amq.headers",
        "",
        [TableBuf::default(), TableBuf::default().with("unit", "C")],
    );
    world.harness.call(
        amqp,
        ExchangeBind {
            destination: "amq.headers",
            source: "amq.topic",
            routing_key: "#",
            ..Default::default()
        },
    );
    let device = world.connect(clean("device"));
    let answers = ["F", "C", "F"].map(|unit| {
        let properties = numbers(&[]).with(Property::UserProperty, Value::Pair("unit", unit));
        world.publish(device, Publish { properties: properties.view(), ..message("t", "x", 1) })
    });
    assert_eq!(answers, [["PUBACK 1 0x10"], ["PUBACK 2"], ["PUBACK 3 0x10"]]);
}

#[test]
fn a_publish_that_a_queue_refuses_is_not_acknowledged_as_a_success() {
    let mut world = World::new();
    let full = TableBuf::default().with("x-max-length", 0).with("x-overflow", "reject-publish");
    bound(&mut world, "amq.topic", "a", [full, TableBuf::default()]);
    let (new, old) = (
        world.connect(clean("new")),
        world.connect(Connect { version: Version::V3_1_1, ..clean("old") }),
    );
    assert_eq!(world.publish(new, message("a", "x", 1)), ["PUBACK 1 0x97"]);
    assert_eq!(world.publish(new, message("a", "x", 2)), ["PUBREC 2 0x97"]);
    assert_eq!(world.publish(old, message("a", "x", 0)), NOTHING);
    assert_eq!(world.publish(old, message("a", "x", 1)), [CLOSED]);
}

#[test]
fn deleting_a_sessions_queue_ends_the_session() {
    let mut world = World::new();
    let (amqp, device) = (world.harness.connect(), world.connect(lasting("device")));
    world.subscribe(device, "a", 1);
    world
        .harness
        .call(amqp, QueueDelete { queue: "mqtt-subscription-deviceqos1", ..Default::default() });
    assert_eq!(world.received(device), ["DISCONNECT 0x98", CLOSED]);
    let (device, answer) = world.try_connect(lasting("device"));
    assert_eq!(answer, ["CONNACK"]);

    world.subscribe(device, "b", 0);
    world
        .harness
        .call(amqp, QueueDelete { queue: "mqtt-subscriptions-qos0", ..Default::default() });
    publish_amqp(&mut world, amqp, "b", Default::default());
    assert_eq!(world.received(device), ["b y"]);
}

#[test]
fn a_qos_2_message_that_a_queue_refuses_reaches_nobody() {
    let mut world = World::new();
    let full = TableBuf::default().with("x-max-length", 0).with("x-overflow", "reject-publish");
    bound(&mut world, "amq.topic", "a", [full, TableBuf::default()]);
    let [zero, two] = ["zero", "two"].map(|id| world.connect(clean(id)));
    world.subscribe(zero, "a", 0);
    world.subscribe(two, "a", 2);
    let sensor = world.connect(Connect { version: Version::V3_1_1, ..clean("sensor") });
    assert_eq!(world.publish(sensor, retained("a", "x", 2)), [CLOSED]);
    assert_eq!([world.received(zero), world.received(two)], [NOTHING; 2]);
    assert_eq!(world.subscribe(zero, "a", 0), ["SUBACK [00]"]);
}

#[test]
fn user_properties_that_would_outgrow_a_frame_reach_only_mqtt_subscribers() {
    let mut world = World::new();
    let (amqp, device) =
        (bound(&mut world, "amq.topic", "a", Default::default()), world.connect(clean("device")));
    world.subscribe(device, "a", 1);
    let long = &*"v".repeat(60_000);
    let pairs = [("a", long), ("b", long), ("c", long), ("d", "short")];
    let properties: PropertiesBuf = pairs
        .into_iter()
        .map(|(name, text)| (Property::UserProperty, Value::Pair(name, text)))
        .collect();
    let answer =
        world.publish(device, Publish { properties: properties.view(), ..message("a", "x", 1) });
    assert!(answer[0].ends_with(&format!(" a={long} b={long} c={long} d=short")));
    let encoded = fetch(&mut world, amqp).remove(0).1;
    let headers = message::Properties::parse(&encoded).unwrap().headers.unwrap();
    assert_eq!(headers.iter().map(|(name, _)| name).collect::<Vec<_>>(), [b"a", b"b", b"d"]);
}

#[test]
fn a_message_for_the_deleted_queue_of_an_absent_client_is_counted_as_dropped() {
    for (filter, queue, drops, sessions) in
        [("a", "mqtt-subscription-absentqos1", 1, 1), ("$share/g/a", "mqtt-share-g/a", 2, 2)]
    {
        let mut world = World::new();
        let (amqp, absent) = (world.harness.connect(), world.connect(lasting("absent")));
        let sensor = world.connect(clean("sensor"));
        world.subscribe(absent, filter, 1);
        world.hang_up(absent);
        assert_eq!(world.publish(sensor, message("a", "x", 1)), ["PUBACK 1"]);
        world.harness.call(amqp, QueueDelete { queue, ..Default::default() });
        assert_eq!(world.publish(sensor, message("a", "x", 1)), ["PUBACK 2 0x10"]);
        assert_eq!(world.publish(sensor, message("a", "x", 1)), ["PUBACK 3 0x10"]);
        assert_eq!(world.harness.broker.drops().get(DropReason::Deleted), 1 + drops);
        assert_eq!(world.harness.protocols.mqtt().state.sessions.len(), sessions);
    }
}

#[test]
fn a_queue_that_deduplicates_stores_a_repeated_publish_once() {
    let mut world = World::new();
    let arguments = TableBuf::default().with("x-message-deduplication", true);
    let amqp = bound(&mut world, "amq.topic", "t", [arguments, TableBuf::default()]);
    let device = world.connect(clean("device"));
    let answers = ["a", "a", "b"].map(|key| {
        let header = Value::Pair("x-deduplication-header", key);
        let properties = numbers(&[]).with(Property::UserProperty, header);
        world.publish(device, Publish { properties: properties.view(), ..message("t", "x", 1) })
    });
    assert_eq!(answers, [["PUBACK 1"], ["PUBACK 2"], ["PUBACK 3"]]);
    assert_eq!(fetch(&mut world, amqp).len(), 2);
}

#[test]
fn the_firehose_copies_what_a_device_publishes() {
    let mut world = World::new();
    let amqp = bound(&mut world, "amq.rabbitmq.trace", "publish.#", Default::default());
    let settings = VirtualHostSettings { tracing: true, ..Default::default() };
    world.harness.broker.put_vhost("/", settings);
    let device = world.connect(clean("device"));
    world.publish(device, message("t", "x", 0));
    let keys: Vec<_> = fetch(&mut world, amqp).into_iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["publish.amq.topic"]);
}
