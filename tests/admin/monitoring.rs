//! Health checks, metrics and the other things that monitoring tools read.

use leveret::admin::ProcessMemory;
use leveret::demo::Harness;
use serde_json::json;

use crate::rig::{Rig, column};

/// The value of the sample with exactly this name and these labels.
#[track_caller]
fn metric(rig: &mut Rig, sample: &str) -> u64 {
    let text = rig.ask("GET /metrics", json!({})).body;
    let value = text.lines().find_map(|line| line.strip_prefix(sample)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {sample} in {text}")).parse().unwrap()
}

#[test]
fn bytes_written_and_syncs_follow_what_is_stored() {
    let mut rig = Rig::on(Harness::durable(1));
    rig.add_queue("jobs", json!({}));
    let names = ["rabbitmq_io_write_bytes_total", "rabbitmq_io_sync_ops_total"];
    let [bytes, syncs] = names.map(|name| metric(&mut rig, name));
    assert_eq!(names.map(|name| metric(&mut rig, name)), [bytes, syncs]);
    rig.publish("jobs", &[&"x".repeat(1000), "y"]);
    assert!(metric(&mut rig, names[0]) > bytes + 1000);
    assert!(metric(&mut rig, names[1]) >= syncs + 2);
}

#[test]
fn delayed_messages_are_counted_until_they_are_released() {
    let mut rig = Rig::new();
    let delayed =
        json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "direct" } });
    rig.run("PUT /api/exchanges/%2F/later", delayed);
    let properties = json!({ "headers": { "x-delay": 60_000 } });
    let message = json!({ "routing_key": "", "payload": "", "properties": properties });
    rig.run("POST /api/exchanges/%2F/later/publish", message);
    assert_eq!(metric(&mut rig, "leveret_delayed_messages"), 1);
    rig.harness.advance(std::time::Duration::from_secs(61));
    assert_eq!(metric(&mut rig, "leveret_delayed_messages"), 0);
}

#[test]
fn the_certificate_check_looks_as_far_ahead_as_it_is_asked_to() {
    let mut rig = Rig::new();
    let in_ten_days = rig.harness.now.wall / 1000 + 10 * 24 * 3600;
    rig.admin.node.certificates = vec![("amqp/ssl", in_ten_days)];
    for (within, status) in [
        ("9/days", 200),
        ("10/days", 503),
        ("1/weeks", 200),
        ("1/Months", 503),
        ("4294967295/years", 503),
        ("1/ages", 400),
        ("-1/days", 400),
    ] {
        let line = format!("GET /api/health/checks/certificate-expiration/{within}");
        assert_eq!(rig.ask(&line, json!({})).status, status, "{within}");
    }
}

#[test]
fn the_parts_of_the_memory_breakdown_add_up_to_the_process() {
    let mut rig = Rig::new();
    rig.admin.node.measure_memory = Some(|| ProcessMemory { resident: 8 << 20, code: 2 << 20 });
    rig.add_queue("jobs", json!({}));
    rig.publish("jobs", &[&"x".repeat(100_000)]);
    let memory = rig.get("/api/nodes/any/memory")["memory"].take();
    let sum: u64 = memory.as_object().unwrap().values().filter_map(|part| part.as_u64()).sum();
    assert_eq!((sum, &memory["total"]["rss"]), (8 << 20, &json!(8 << 20)));
    assert!(memory["binary"].as_u64().unwrap() >= 100_000);
    assert_eq!(rig.get("/api/nodes/any/memory/relative")["memory"]["code"], 25);
}

#[test]
fn a_transient_queue_is_a_deprecated_feature_in_use() {
    let mut rig = Rig::new();
    rig.add_queue("kept", json!({}));
    assert_eq!(rig.get("/api/deprecated-features/used"), json!([]));
    rig.run("PUT /api/queues/%2F/passing", json!({ "durable": false }));
    let used = rig.get("/api/deprecated-features/used");
    assert_eq!(column(&used, "name"), json!(["transient_nonexcl_queues"]));
}

#[test]
fn an_embedded_broker_leaves_the_log_level_to_its_host() {
    let answer = Rig::new().ask("PUT /api/nodes/any/log-level", json!({ "level": "debug" }));
    assert!(answer.status == 400 && answer.reason().contains("embedded"), "{answer:?}");
}
