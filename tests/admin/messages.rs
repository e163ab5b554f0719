//! Publishing, getting, peeking, moving and explaining.

use std::time::Duration;

use leveret::demo::{Harness, Received};
use leveret::protocols::amqp::client::NO_PROPERTIES;
use leveret::protocols::amqp::codec::method::{BasicConsume, BasicPublish, QueueDeclare};
use leveret::transport::{Peer, SocketHandler};
use serde_json::json;

use crate::rig::{Rig, column, request};

fn rig_with_jobs(harness: Harness) -> Rig {
    let mut rig = Rig::on(harness);
    rig.add_queue("dead", json!({}));
    rig.add_queue(
        "jobs",
        json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" }),
    );
    rig.publish("jobs", &["a", "b", "c"]);
    rig
}

#[test]
fn each_ackmode_leaves_the_messages_where_it_says() {
    for (mode, left, dead) in [
        ("ack_requeue_true", json!(["a", "b", "c"]), json!([])),
        ("reject_requeue_true", json!(["a", "b", "c"]), json!([])),
        ("ack_requeue_false", json!(["c"]), json!([])),
        ("reject_requeue_false", json!(["c"]), json!(["a", "b"])),
    ] {
        let mut rig = rig_with_jobs(Harness::in_memory());
        let got =
            rig.run("POST /api/queues/%2F/jobs/get", json!({ "count": "2", "ackmode": mode }));
        assert_eq!(column(&got, "payload"), json!(["a", "b"]));
        assert_eq!(column(&got, "message_count"), json!([2, 1]));
        assert_eq!((rig.payloads("jobs"), rig.payloads("dead")), (left, dead), "{mode}");
    }
}

#[test]
fn the_firehose_copies_what_the_api_publishes() {
    let mut rig = rig_with_jobs(Harness::in_memory());
    rig.add_queue("log", json!({}));
    rig.run("POST /api/bindings/%2F/e/amq.rabbitmq.trace/q/log", json!({ "routing_key": "#" }));
    rig.publish("jobs", &["untraced"]);
    rig.run("PUT /api/vhosts/%2F", json!({ "tracing": true }));
    rig.add_user("ops", "management", ".*");
    let message = json!({
        "routing_key": "jobs", "properties": {}, "payload": "traced", "payload_encoding": "string"
    });
    assert_eq!(
        rig.ask_as("ops", "POST /api/exchanges/%2F/amq.default/publish", message).status,
        200
    );

    let copies = rig.run("POST /api/queues/%2F/log/peek", json!({ "count": 9 }));
    assert_eq!(column(&copies, "payload"), json!(["traced"]));
    assert_eq!(copies[0]["routing_key"], "publish.");
    let headers = &copies[0]["properties"]["headers"];
    assert_eq!((&headers["user"], &headers["routed_queues"]), (&json!("ops"), &json!(["jobs"])));
}

#[test]
fn a_peek_marks_nothing_redelivered() {
    let mut rig = rig_with_jobs(Harness::in_memory());
    assert_eq!(rig.payloads("jobs"), json!(["a", "b", "c"]));
    let got = rig.run("POST /api/queues/%2F/jobs/get", json!({ "ackmode": "ack_requeue_true" }));
    assert_eq!(column(&got, "redelivered"), json!([false]));
}

#[test]
fn properties_and_bytes_come_back_as_they_were_published() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({}));
    let properties = json!({
        "type": "t", "priority": 3, "timestamp": 9, "headers": { "a": [1, 0.5, { "b": null }] }
    });
    for (payload, encoding) in [("/wA=", "base64"), ("añb", "string")] {
        let message = json!({
            "routing_key": "jobs", "properties": properties, "payload": payload,
            "payload_encoding": encoding
        });
        rig.run("POST /api/exchanges/%2F/amq.default/publish", message);
    }
    let got = rig.run("POST /api/queues/%2F/jobs/peek", json!({ "count": 2, "truncate": 2 }));
    assert_eq!(column(&got, "payload"), json!(["/wA=", "a"]));
    assert_eq!(column(&got, "payload_bytes"), json!([2, 4]));
    assert_eq!(got[0]["properties"], properties);
}

#[test]
fn a_move_stops_at_a_full_destination_whatever_its_overflow() {
    for overflow in ["drop-head", "reject-publish"] {
        let mut rig = rig_with_jobs(Harness::in_memory());
        rig.add_queue("small", json!({ "x-max-length-bytes": 2, "x-overflow": overflow }));
        let moved = rig.run("POST /api/queues/%2F/jobs/move", json!({ "destination": "small" }));
        assert_eq!(moved, json!({ "moved": 2, "stopped": "queue_full" }));
        assert_eq!(
            [rig.payloads("small"), rig.payloads("jobs")],
            [json!(["a", "b"]), json!(["c"])]
        );
    }
}

#[test]
fn a_power_cut_during_a_move_from_disk_neither_loses_nor_doubles_a_message() {
    for turns in 0..12 {
        let mut rig = rig_with_jobs(Harness::durable(turns));
        rig.run("PUT /api/nodes/any/limits", json!({ "memory_budget": 64 << 10 }));
        rig.publish("jobs", &[&*"x".repeat(20_000); 20]);
        let line = request("POST /api/queues/%2F/jobs/move", "", r#"{"destination":"dead"}"#);
        let session = rig.begin(Peer::default(), &line);
        for _ in 0..turns {
            rig.harness.now.moment = rig.harness.now.moment + Duration::from_millis(100);
            rig.service().advance();
            rig.harness.turn();
        }
        rig.service().disconnect(session);
        rig.harness.cut_power();
        rig.run("POST /api/queues/%2F/jobs/move", json!({ "destination": "dead" }));
        assert_eq!(column(&rig.get("/api/queues"), "messages"), json!([23, 0]));
        assert_eq!(rig.payloads("dead").as_array().unwrap()[..3], ["a", "b", "c"]);
    }
}

#[test]
fn a_budget_of_zero_blocks_publishers_while_consumers_go_on() {
    for harness in [Harness::in_memory(), Harness::durable(1)] {
        let mut rig = rig_with_jobs(harness);
        let (publisher, worker) = (rig.harness.connect(), rig.harness.connect());
        rig.run("PUT /api/nodes/any/limits", json!({ "memory_budget": 0 }));
        assert_eq!(rig.ask("GET /api/health/checks/alarms", json!({})).status, 503);
        let publish = BasicPublish { routing_key: b"jobs", ..Default::default() };
        rig.harness[publisher].client.publish(1, publish, NO_PROPERTIES, b"d");
        rig.harness[worker].client.send(1, BasicConsume { queue: "jobs", ..Default::default() });
        rig.harness.run_until_idle();
        assert_eq!(rig.harness.take_messages(worker).len(), 3);
        assert_eq!(rig.harness[publisher].received, [Received::Blocked("low on memory".into())]);

        rig.run("PUT /api/nodes/any/limits", json!({ "memory_budget": 1 << 20 }));
        rig.harness.advance(Duration::from_secs(1)); // Its page may have to come from disk.
        assert_eq!(rig.harness.take_messages(worker).len(), 1);
    }
}

#[test]
fn explain_names_the_way_or_the_reason_and_publishes_nothing() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({}));
    rig.run("POST /api/bindings/%2F/e/amq.topic/e/amq.direct", json!({ "routing_key": "job.*" }));
    rig.run("POST /api/bindings/%2F/e/amq.direct/q/jobs", json!({ "routing_key": "job.new" }));
    let mut explain =
        |key| rig.run("POST /api/exchanges/%2F/amq.topic/explain", json!({ "routing_key": key }));
    let way = explain("job.new");
    assert_eq!((&way["queues"], &way["reason"]), (&json!(["jobs"]), &json!(null)));
    assert_eq!(column(&way["hops"], "type"), json!(["exchange", "queue"]));
    assert!(explain("job.old")["reason"].to_string().contains("amq.direct"));
    assert!(explain("other")["reason"].to_string().contains("matches the key"));
    assert_eq!(rig.payloads("jobs"), json!([]));
}

#[test]
fn events_go_on_from_where_the_reader_stopped_until_it_goes_away() {
    let mut rig = rig_with_jobs(Harness::in_memory());
    let mut next = rig.get("/api/events")["next"].take();
    rig.publish("jobs", &["d"]);
    for types in [json!(["published", "matched"]), json!(["queued"]), json!([])] {
        let mut page = rig.get(&format!("/api/events?since={next}&limit=2"));
        assert_eq!((column(&page["events"], "type"), &page["dropped"]), (types, &json!(0)));
        next = page["next"].take();
    }
    rig.harness.advance(Duration::from_secs(4));
    assert!(!rig.harness.broker.trace().is_on());
}

#[test]
fn a_refused_move_is_no_delivery() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({ "x-queue-type": "quorum", "x-delivery-limit": 1 }));
    rig.add_queue("small", json!({ "x-max-length-bytes": 5 }));
    rig.publish("jobs", &["too large"]);
    for _ in 0..3 {
        let moved = rig.run("POST /api/queues/%2F/jobs/move", json!({ "destination": "small" }));
        assert_eq!(moved, json!({ "moved": 0, "stopped": "queue_full" }));
    }
    let left = rig.run("POST /api/queues/%2F/jobs/peek", json!({}));
    assert_eq!(column(&left, "redelivered"), json!([false]));
}

#[test]
fn nothing_is_moved_into_an_exclusive_queue() {
    let mut rig = rig_with_jobs(Harness::in_memory());
    let owner = rig.harness.connect();
    let declare = QueueDeclare { queue: "own", exclusive: true, ..Default::default() };
    rig.harness[owner].client.send(1, declare);
    rig.harness.run_until_idle();
    let answer = rig.ask("POST /api/queues/%2F/jobs/move", json!({ "destination": "own" }));
    assert!(answer.reason().contains("exclusive"), "{answer:?}");
    assert_eq!(rig.payloads("jobs"), json!(["a", "b", "c"]));
}

#[test]
fn a_stream_is_read_from_any_offset_and_nothing_is_taken_from_it() {
    let mut rig = Rig::new();
    rig.add_queue("log", json!({ "x-queue-type": "stream" }));
    rig.add_queue("other", json!({}));
    rig.publish("log", &["a", "b", "c", "d"]);
    let seen = rig.run("POST /api/queues/%2F/log/peek", json!({ "count": 2, "offset": 1 }));
    assert_eq!(column(&seen, "payload"), json!(["b", "c"]));
    assert_eq!(column(&seen, "offset"), json!([1, 2]));
    assert_eq!(column(&seen, "message_count"), json!([2, 1]));

    let body = json!({ "ackmode": "ack_requeue_false", "destination": "other" });
    for (verb, action) in [("POST", "get"), ("POST", "move"), ("DELETE", "contents")] {
        let answer = rig.ask(&format!("{verb} /api/queues/%2F/log/{action}"), body.clone());
        assert_eq!(answer.status, 400);
        assert!(answer.reason().contains("not supported by stream queues"), "{}", answer.reason());
    }
    assert_eq!(rig.payloads("log"), json!(["a", "b", "c", "d"]));
}

#[test]
fn the_lag_of_a_streams_consumer_is_shown_and_its_position_can_be_forgotten() {
    use leveret::protocols::amqp::codec::method::{BasicAck, BasicConsume, BasicQos};

    let mut rig = Rig::new();
    rig.add_queue("log", json!({ "x-queue-type": "stream" }));
    rig.publish("log", &["a", "b", "c", "d", "e"]);
    let (id, arguments) = (rig.harness.connect(), leveret::message::TableBuf::default());
    let arguments =
        arguments.with("x-stream-offset", 0).with("x-stream-automatic-offset-tracking", true);
    let consume = BasicConsume { queue: "log", consumer_tag: "audit", ..Default::default() };
    rig.harness.call(id, BasicQos { prefetch_count: 2, ..Default::default() });
    rig.harness.call(id, BasicConsume { arguments: arguments.as_table(), ..consume });
    rig.harness.call(id, BasicAck { delivery_tag: 1, multiple: false });

    let stream = rig.get("/api/queues/%2F/log");
    assert_eq!([&stream["first_offset"], &stream["next_offset"]], [0, 5]);
    assert_eq!(column(&stream["consumer_details"], "stream_lag"), json!([2]));
    assert_eq!(stream["positions"], json!([{ "name": "audit", "offset": 1, "lag": 4 }]));
    let metrics = rig.ask("GET /metrics/per-object", json!({})).body;
    for line in [
        r#"rabbitmq_stream_consumer_max_offset_lag{vhost="/",queue="log"} 2"#,
        r#"leveret_stream_position_lag{vhost="/",queue="log",consumer="audit"} 4"#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }

    for status in [204, 404] {
        assert_eq!(rig.ask("DELETE /api/queues/%2F/log/positions/audit", json!({})).status, status);
    }
    assert_eq!(rig.get("/api/queues/%2F/log")["positions"], json!([]));
}

#[test]
fn a_payload_that_escaping_would_grow_past_the_memory_limit_is_refused_and_kept() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({}));
    rig.publish("jobs", &["small", &"\0".repeat(2 << 20)]);
    rig.harness.broker.edit_limits(|limits| limits.memory = 24 << 20);

    let take = json!({ "ackmode": "ack_requeue_false", "count": 2 });
    let taken = rig.run("POST /api/queues/%2F/jobs/get", take.clone());
    assert_eq!(column(&taken, "payload"), json!(["small"]));
    for (action, body) in [("get", take), ("peek", json!({}))] {
        let answer = rig.ask(&format!("POST /api/queues/%2F/jobs/{action}"), body);
        assert_eq!(answer.status, 503);
        assert!(answer.reason().contains("'truncate'"));
    }
    let cut = rig.run("POST /api/queues/%2F/jobs/peek", json!({ "truncate": 1 }));
    assert_eq!(column(&cut, "payload_bytes"), json!([2 << 20]));
}
