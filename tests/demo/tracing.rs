use leveret::broker::definitions::VirtualHostSettings;
use leveret::demo::{ActorId, Letter, Stage};
use leveret::message::{Properties, TableBuf, Value};
use leveret::protocols::amqp::client::NO_PROPERTIES;
use leveret::protocols::amqp::codec::method::*;
use leveret::time::Moment;

const TRACE: &str = "amq.rabbitmq.trace";

fn set_tracing(stage: &mut Stage, vhost: &str, tracing: bool) {
    stage.broker.put_vhost(vhost, VirtualHostSettings { tracing, ..Default::default() });
}

fn declare(stage: &mut Stage, client: ActorId, queue: &str, arguments: TableBuf) {
    let arguments = arguments.as_table();
    stage.call(client, QueueDeclare { queue, durable: true, arguments, ..Default::default() });
}

fn consumer_of(stage: &mut Stage, queue: &str) -> ActorId {
    let client = stage.connect();
    declare(stage, client, queue, TableBuf::default());
    stage.call(client, BasicConsume { queue, no_ack: true, ..Default::default() });
    client
}

fn bind_to_firehose(stage: &mut Stage, client: ActorId, queue: &str) {
    stage
        .call(client, QueueBind { queue, exchange: TRACE, routing_key: "#", ..Default::default() });
}

fn publish(stage: &mut Stage, client: ActorId, properties: &[u8]) {
    let publish = BasicPublish { routing_key: b"jobs", ..Default::default() };
    stage[client].client.publish(1, publish, properties, b"resize");
    stage.settle();
}

fn routing_key(letter: &Letter) -> &[u8] {
    let Method::BasicDeliver(deliver) = letter.envelope.method() else { panic!("{letter:?}") };
    deliver.routing_key
}

#[test]
fn the_firehose_copies_each_publish_and_delivery_once() {
    let mut stage = Stage::durable(1);
    let (worker, watcher) = (consumer_of(&mut stage, "jobs"), consumer_of(&mut stage, "log"));
    bind_to_firehose(&mut stage, watcher, "log");
    set_tracing(&mut stage, "/", true);
    publish(
        &mut stage,
        worker,
        &Properties { delivery_mode: Some(2), ..Default::default() }.encode(),
    );

    let copies = stage.take_letters(watcher);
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
    let mut stage = Stage::in_memory();
    let (worker, watcher) = (consumer_of(&mut stage, "jobs"), consumer_of(&mut stage, "log"));
    bind_to_firehose(&mut stage, watcher, "log");
    set_tracing(&mut stage, "/", true);
    set_tracing(&mut stage, "other", true);
    set_tracing(&mut stage, "/", false);
    publish(&mut stage, worker, NO_PROPERTIES);
    assert_eq!((stage.take_letters(worker).len(), stage.take_letters(watcher).len()), (1, 0));
}

#[test]
fn a_copy_that_is_dead_lettered_is_not_copied_again() {
    let mut stage = Stage::in_memory();
    let (worker, watcher) = (consumer_of(&mut stage, "jobs"), consumer_of(&mut stage, "log"));
    let arguments = TableBuf::default()
        .with("x-max-length", 0)
        .with("x-dead-letter-exchange", "")
        .with("x-dead-letter-routing-key", "log");
    declare(&mut stage, watcher, "full", arguments);
    bind_to_firehose(&mut stage, watcher, "full");
    set_tracing(&mut stage, "/", true);
    publish(&mut stage, worker, NO_PROPERTIES);
    assert_eq!(stage.take_letters(watcher).len(), 2);
}

fn frames_since(stage: &Stage, position: u64) -> Vec<String> {
    let lines = stage.broker.trace().since(position).1.map(|it| it.transition.to_string());
    let frames = lines.filter(|line| line.starts_with("sent") || line.starts_with("received"));
    frames.map(|line| line.split(" on ").next().unwrap().to_owned()).collect()
}

#[test]
fn frames_are_traced_on_request_each_once_and_without_the_password() {
    let mut stage = Stage::in_memory();
    stage.broker.trace_mut().listen_until(Moment(u64::MAX));
    let worker = consumer_of(&mut stage, "jobs");
    assert_eq!(frames_since(&stage, 0), [""; 0]);

    stage.broker.trace_mut().listen_to_wire_until(Moment(u64::MAX));
    publish(&mut stage, worker, NO_PROPERTIES);
    let content = ["a content header", "6 bytes of body"];
    let expected = [("received", "basic.publish"), ("sent", "basic.deliver")]
        .map(|(verb, method)| [method, content[0], content[1]].map(|it| format!("{verb} {it}")));
    assert_eq!(frames_since(&stage, 0), expected.concat());

    let position = stage.broker.trace().end();
    stage.connect();
    let login = ["sent connection.start", "received connection.start-ok", "sent connection.tune"];
    assert_eq!(frames_since(&stage, position)[..3], login);
    assert!(stage.broker.trace().since(0).1.all(|it| !format!("{it:?}").contains("guest")));
}

#[test]
fn a_frame_that_takes_several_turns_is_traced_once() {
    let mut stage = Stage::in_memory();
    let client = stage.connect();
    declare(&mut stage, client, "jobs", TableBuf::default());
    stage.call(client, TxSelect {});
    (0..4000).for_each(|_| publish(&mut stage, client, NO_PROPERTIES));
    stage.broker.trace_mut().listen_to_wire_until(Moment(u64::MAX));
    stage[client].client.send(1, TxCommit {});
    stage.turn();
    assert!(stage[client].heard.is_empty(), "the commit takes more than a turn");
    stage.call(client, TxCommit {});
    assert_eq!(frames_since(&stage, 0).iter().filter(|it| *it == "received tx.commit").count(), 2);
}

#[test]
fn the_frames_of_a_blocked_publisher_are_traced_once() {
    let mut stage = Stage::in_memory();
    let client = stage.connect();
    declare(&mut stage, client, "jobs", TableBuf::default());
    publish(&mut stage, client, NO_PROPERTIES);
    stage.broker.set_memory_budget(1);
    stage.broker.trace_mut().listen_to_wire_until(Moment(u64::MAX));
    publish(&mut stage, client, NO_PROPERTIES);
    stage.broker.set_memory_budget(1 << 20);
    stage.settle();
    let expected = [
        "sent connection.blocked",
        "received basic.publish",
        "received a content header",
        "received 6 bytes of body",
        "sent connection.unblocked",
    ];
    assert_eq!(frames_since(&stage, 0), expected);
}
