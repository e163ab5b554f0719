use leveret::broker::definitions::VirtualHostSettings;
use leveret::demo::{ClientId, Harness, ReceivedMessage};
use leveret::message::{Properties, TableBuf, Value};
use leveret::protocols::amqp::client::NO_PROPERTIES;
use leveret::protocols::amqp::codec::method::*;
use leveret::time::Moment;

const TRACE: &str = "amq.rabbitmq.trace";

fn set_tracing(harness: &mut Harness, vhost: &str, tracing: bool) {
    harness.broker.put_vhost(vhost, VirtualHostSettings { tracing, ..Default::default() });
}

fn declare(harness: &mut Harness, client: ClientId, queue: &str, arguments: TableBuf) {
    let arguments = arguments.as_table();
    harness.call(client, QueueDeclare { queue, durable: true, arguments, ..Default::default() });
}

fn consumer_of(harness: &mut Harness, queue: &str) -> ClientId {
    let client = harness.connect();
    declare(harness, client, queue, TableBuf::default());
    harness.call(client, BasicConsume { queue, no_ack: true, ..Default::default() });
    client
}

fn bind_to_firehose(harness: &mut Harness, client: ClientId, queue: &str) {
    harness
        .call(client, QueueBind { queue, exchange: TRACE, routing_key: "#", ..Default::default() });
}

fn publish(harness: &mut Harness, client: ClientId, properties: &[u8]) {
    let publish = BasicPublish { routing_key: b"jobs", ..Default::default() };
    harness[client].client.publish(1, publish, properties, b"resize");
    harness.run_until_idle();
}

fn routing_key(letter: &ReceivedMessage) -> &[u8] {
    let Method::BasicDeliver(deliver) = letter.envelope.method() else { panic!("{letter:?}") };
    deliver.routing_key
}

#[test]
fn the_firehose_copies_each_publish_and_delivery_once() {
    let mut harness = Harness::durable(1);
    let (worker, watcher) = (consumer_of(&mut harness, "jobs"), consumer_of(&mut harness, "log"));
    bind_to_firehose(&mut harness, watcher, "log");
    set_tracing(&mut harness, "/", true);
    publish(
        &mut harness,
        worker,
        &Properties { delivery_mode: Some(2), ..Default::default() }.encode(),
    );

    let copies = harness.take_messages(watcher);
    assert_eq!(
        copies.iter().map(routing_key).collect::<Vec<_>>(),
        [&b"publish."[..], b"deliver.jobs"]
    );
    for copy in &copies {
        let headers = copy.properties().headers.unwrap();
        assert_eq!((copy.text().as_str(), copy.properties().delivery_mode), ("resize", None));
        assert_eq!(
            ["vhost", "user", "exchange_name"].map(|it| headers.text(it).unwrap()),
            ["/", "guest", ""]
        );
        assert_eq!(headers.table("properties").integer("delivery_mode"), Some(2));
        assert!(headers.items("routing_keys").eq([Value::from("jobs")]));
    }
    assert!(
        copies[0].properties().headers.unwrap().items("routed_queues").eq([Value::from("jobs")])
    );
    assert_eq!(copies[1].properties().headers.unwrap().integer("redelivered"), Some(0));
}

#[test]
fn the_firehose_is_off_unless_its_own_vhost_is_traced() {
    let mut harness = Harness::in_memory();
    let (worker, watcher) = (consumer_of(&mut harness, "jobs"), consumer_of(&mut harness, "log"));
    bind_to_firehose(&mut harness, watcher, "log");
    set_tracing(&mut harness, "/", true);
    set_tracing(&mut harness, "other", true);
    set_tracing(&mut harness, "/", false);
    publish(&mut harness, worker, NO_PROPERTIES);
    assert_eq!((harness.take_messages(worker).len(), harness.take_messages(watcher).len()), (1, 0));
}

#[test]
fn a_copy_that_is_dead_lettered_is_not_copied_again() {
    let mut harness = Harness::in_memory();
    let (worker, watcher) = (consumer_of(&mut harness, "jobs"), consumer_of(&mut harness, "log"));
    let arguments = TableBuf::default()
        .with("x-max-length", 0)
        .with("x-dead-letter-exchange", "")
        .with("x-dead-letter-routing-key", "log");
    declare(&mut harness, watcher, "full", arguments);
    bind_to_firehose(&mut harness, watcher, "full");
    set_tracing(&mut harness, "/", true);
    publish(&mut harness, worker, NO_PROPERTIES);
    assert_eq!(harness.take_messages(watcher).len(), 2);
}

fn frames_since(harness: &Harness, position: u64) -> Vec<String> {
    let lines = harness.broker.trace().since(position).1.map(|it| it.transition.to_string());
    let frames = lines.filter(|line| line.starts_with("sent") || line.starts_with("received"));
    frames.map(|line| line.split(" on ").next().unwrap().to_owned()).collect()
}

#[test]
fn frames_are_traced_on_request_each_once_and_without_the_password() {
    let mut harness = Harness::in_memory();
    harness.broker.trace_mut().listen_until(Moment(u64::MAX));
    let worker = consumer_of(&mut harness, "jobs");
    assert_eq!(frames_since(&harness, 0), [""; 0]);

    harness.broker.trace_mut().listen_to_wire_until(Moment(u64::MAX));
    publish(&mut harness, worker, NO_PROPERTIES);
    let content = ["a content header", "6 bytes of body"];
    let expected = [("received", "basic.publish"), ("sent", "basic.deliver")]
        .map(|(verb, method)| [method, content[0], content[1]].map(|it| format!("{verb} {it}")));
    assert_eq!(frames_since(&harness, 0), expected.concat());

    let position = harness.broker.trace().end();
    harness.connect();
    let login = ["sent connection.start", "received connection.start-ok", "sent connection.tune"];
    assert_eq!(frames_since(&harness, position)[..3], login);
    assert!(harness.broker.trace().since(0).1.all(|it| !format!("{it:?}").contains("guest")));
}

#[test]
fn a_frame_that_takes_several_turns_is_traced_once() {
    let mut harness = Harness::in_memory();
    let client = harness.connect();
    declare(&mut harness, client, "jobs", TableBuf::default());
    harness.call(client, TxSelect {});
    (0..4000).for_each(|_| publish(&mut harness, client, NO_PROPERTIES));
    harness.broker.trace_mut().listen_to_wire_until(Moment(u64::MAX));
    harness[client].client.send(1, TxCommit {});
    harness.turn();
    assert!(harness[client].received.is_empty(), "the commit takes more than a turn");
    harness.call(client, TxCommit {});
    assert_eq!(
        frames_since(&harness, 0).iter().filter(|it| *it == "received tx.commit").count(),
        2
    );
}

#[test]
fn the_frames_of_a_blocked_publisher_are_traced_once() {
    let mut harness = Harness::in_memory();
    let client = harness.connect();
    declare(&mut harness, client, "jobs", TableBuf::default());
    publish(&mut harness, client, NO_PROPERTIES);
    harness.broker.set_memory_budget(1);
    harness.broker.trace_mut().listen_to_wire_until(Moment(u64::MAX));
    publish(&mut harness, client, NO_PROPERTIES);
    harness.broker.set_memory_budget(1 << 20);
    harness.run_until_idle();
    let expected = [
        "sent connection.blocked",
        "received basic.publish",
        "received a content header",
        "received 6 bytes of body",
        "sent connection.unblocked",
    ];
    assert_eq!(frames_since(&harness, 0), expected);
}
