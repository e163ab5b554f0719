//! Pausing a queue, changing its arguments, and how long its messages wait.

use std::time::Duration;

use leveret::demo::Harness;
use leveret::protocols::amqp::codec::method::{BasicAck, BasicConsume, BasicGet, BasicQos};
use serde_json::{Value, json};

use crate::rig::Rig;

const JOBS: &str = "/api/queues/%2F/jobs";

fn put(rig: &mut Rig, action: &str, body: Value) {
    rig.run(&format!("PUT {JOBS}/{action}"), body);
}

#[test]
fn a_paused_queue_takes_messages_and_gives_none_even_after_a_power_cut() {
    for kind in ["classic", "quorum", "stream"] {
        let mut rig = Rig::on(Harness::durable(1));
        rig.add_queue("jobs", json!({ "x-queue-type": kind }));
        put(&mut rig, "pause", json!({}));
        rig.harness.cut_power();
        let worker = rig.harness.connect();
        rig.harness.call(worker, BasicQos { prefetch_count: 10, ..Default::default() });
        rig.harness.call(worker, BasicConsume { queue: "jobs", ..Default::default() });
        rig.publish("jobs", &["a", "b"]);
        if kind != "stream" {
            rig.harness.call(worker, BasicGet { queue: "jobs", ..Default::default() });
        }
        let queue = rig.get(JOBS);
        assert_eq!([&queue["state"], &queue["messages_ready"]], [&json!("paused"), &json!(2)]);
        assert_eq!(rig.harness.take_messages(worker).len(), 0, "{kind}");
        assert!(rig.ask("GET /metrics", json!({})).body.contains("rabbitmq_queue_paused 1\n"));

        put(&mut rig, "resume", json!({}));
        assert_eq!(rig.harness.take_messages(worker).len(), 2, "{kind}");
        rig.harness.cut_power();
        assert_eq!(rig.get(JOBS)["state"], "running");
    }
}

#[test]
fn new_arguments_hold_at_once_and_old_clients_can_declare_until_the_roll_out_ends() {
    let mut rig = Rig::on(Harness::durable(1));
    let limit = |length: u64| json!({ "durable": true, "arguments": { "x-max-length": length } });
    let declare_each = |rig: &mut Rig| {
        [5, 4, 2, 3].map(|length| rig.ask(&format!("PUT {JOBS}"), limit(length)).status)
    };
    rig.run(&format!("PUT {JOBS}"), limit(5));
    rig.publish("jobs", &["a", "b", "c"]);
    put(&mut rig, "arguments", limit(4));
    put(&mut rig, "arguments", limit(2));
    assert_eq!(rig.payloads("jobs"), json!(["b", "c"]));
    rig.harness.cut_power();
    assert_eq!(declare_each(&mut rig), [204, 204, 204, 400]);
    assert_eq!(rig.get(JOBS)["arguments"]["x-max-length"], 2);

    rig.run(&format!("DELETE {JOBS}/earlier-arguments"), json!({}));
    rig.harness.cut_power();
    assert_eq!(declare_each(&mut rig), [400, 400, 204, 400]);
}

#[test]
fn bad_or_fixed_arguments_and_users_without_the_right_are_refused() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({}));
    for (name, value) in [
        ("x-message-ttl", json!(-1)),
        ("x-queue-type", json!("quorum")),
        ("x-max-priority", json!(3)),
        ("max-length", json!(3)),
        ("x-dead-letter-routing-key", json!("dead")),
    ] {
        let answer =
            rig.ask(&format!("PUT {JOBS}/arguments"), json!({ "arguments": { name: value } }));
        assert!(answer.status == 400 && answer.reason().contains(name), "{answer:?}");
    }
    rig.add_user("own", "management", "^jobs$");
    rig.add_user("other", "management", "^else$");
    let onward = json!({ "arguments": { "x-dead-letter-exchange": "amq.direct" } });
    for (user, action) in [("own", "arguments"), ("other", "pause"), ("other", "resume")] {
        let answer = rig.ask_as(user, &format!("PUT {JOBS}/{action}"), onward.clone());
        assert!(answer.reason().contains("refused"), "{answer:?}");
    }
    assert_eq!(rig.get(JOBS)["arguments"], json!({ "x-queue-type": "classic" }));
}

#[test]
fn the_age_of_the_head_outlasts_a_restart_and_ends_with_the_message() {
    let mut rig = Rig::on(Harness::durable(1));
    rig.add_queue("jobs", json!({}));
    let properties = json!({ "delivery_mode": 2, "timestamp": 1234 });
    let message = json!({ "routing_key": "jobs", "payload": "", "properties": properties });
    rig.run("POST /api/exchanges/%2F/amq.default/publish", message);
    assert_eq!(rig.get(JOBS).get("idle_since"), None);
    rig.harness.advance(Duration::from_secs(30));
    assert!(rig.get(JOBS)["idle_since"].as_str().unwrap().ends_with("+00:00"));
    rig.harness.restart();
    rig.harness.advance(Duration::from_secs(1));
    let queue = rig.get(JOBS);
    assert!((31_000..40_000).contains(&queue["head_message_age"].as_u64().unwrap()), "{queue}");
    assert_eq!(queue["head_message_timestamp"], 1234);
    rig.run(&format!("DELETE {JOBS}/contents"), json!({}));
    assert_eq!(rig.get(JOBS)["head_message_age"], Value::Null);
}

#[test]
fn the_times_to_delivery_and_to_ack_are_counted() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({}));
    rig.publish("jobs", &["a", "b"]);
    let worker = rig.harness.connect();
    rig.harness.call(worker, BasicQos { prefetch_count: 1, ..Default::default() });
    rig.harness.advance(Duration::from_millis(500));
    rig.harness.call(worker, BasicConsume { queue: "jobs", ..Default::default() });
    for (delivery_tag, work) in [(1, 100_000), (2, 50)] {
        rig.harness.advance(Duration::from_millis(work));
        assert!(rig.get(JOBS)["consumer_utilisation"].as_f64().unwrap() < 0.01);
        rig.harness.call(worker, BasicAck { delivery_tag, multiple: false });
    }
    rig.harness.advance(Duration::from_secs(100));
    let queue = rig.get(JOBS);
    assert_eq!(queue["consumer_utilisation"], 1.0);
    assert_eq!(queue["time_to_delivery"]["counts"], json!([0, 0, 0, 1, 0, 0, 1, 0, 0]));
    assert_eq!(queue["time_to_ack"]["counts"], json!([0, 0, 1, 0, 0, 0, 1, 0, 0]));
    for (path, sample) in [
        ("/metrics", "leveret_queue_time_to_ack_seconds_sum 100.05\n"),
        ("/metrics/per-object", r#"delivery_seconds_bucket{vhost="/",queue="jobs",le="60"} 1"#),
    ] {
        let text = rig.ask(&format!("GET {path}"), json!({})).body;
        assert!(text.contains(sample), "{text}");
    }
}

#[test]
fn a_new_expiry_counts_from_when_it_is_set_and_fixed_arguments_are_kept() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({ "x-max-priority": 3 }));
    rig.harness.advance(Duration::from_secs(60));
    put(&mut rig, "arguments", json!({ "arguments": { "x-expires": 5000 } }));
    rig.harness.advance(Duration::from_secs(4));
    assert_eq!(rig.get(JOBS)["arguments"]["x-max-priority"], 3);
    rig.harness.advance(Duration::from_secs(2));
    assert_eq!(rig.ask(&format!("GET {JOBS}"), json!({})).status, 404);
}

#[test]
fn the_wait_of_a_backlog_is_counted_once_after_a_power_cut() {
    let mut rig = Rig::on(Harness::durable(1));
    rig.add_queue("jobs", json!({ "x-queue-type": "quorum" }));
    rig.publish("jobs", &["a", "b"]);
    rig.harness.cut_power();
    rig.harness.advance(Duration::from_secs(100));
    for _ in 0..2 {
        let worker = rig.harness.connect();
        rig.harness.call(worker, BasicConsume { queue: "jobs", ..Default::default() });
        assert_eq!(rig.get(JOBS)["messages_unacknowledged"], 2);
        rig.harness.hang_up(worker);
    }
    assert_eq!(rig.get(JOBS)["time_to_delivery"]["counts"], json!([0, 0, 0, 0, 0, 0, 2, 0, 0]));
}
