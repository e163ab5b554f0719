//! Declaring, listing and counting.

use std::time::Duration;

use leveret::protocols::amqp::codec::method::{BasicConsume, BasicQos};
use serde_json::{Value, json};

use crate::rig::{Rig, column};

#[test]
fn put_and_delete_say_what_they_found() {
    let mut rig = Rig::new();
    let body = json!({
        "tags": "", "pattern": "^a", "definition": { "max-length": 1 }, "value": {"max-queues": 1},
        "configure": "", "write": "", "read": ""
    });
    rig.run("PUT /api/users/ann", body.clone());
    for path in [
        "vhosts/shop",
        "users/bob",
        "permissions/%2F/ann",
        "queues/%2F/jobs",
        "exchanges/%2F/news",
        "policies/%2F/short",
        "operator-policies/%2F/short",
        "global-parameters/motto",
    ] {
        let statuses = ["GET", "PUT", "PUT", "GET", "DELETE", "DELETE"]
            .map(|method| rig.ask(&format!("{method} /api/{path}"), body.clone()).status);
        assert_eq!(statuses, [404, 201, 204, 200, 204, 404], "{path}");
    }
}

#[test]
fn counts_are_exact_at_once() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({}));
    rig.publish("jobs", &["a", "b", "c", "d", "e"]);
    let worker = rig.harness.connect();
    rig.harness.call(worker, BasicQos { prefetch_count: 2, ..Default::default() });
    rig.harness.call(worker, BasicConsume { queue: "jobs", ..Default::default() });

    let depth = json!({ "messages_ready": 3, "messages_unacknowledged": 2, "messages": 5 });
    let columns = "columns=messages_ready,messages_unacknowledged,messages";
    assert_eq!(rig.get(&format!("/api/queues/%2F/jobs?{columns}")), depth);
    assert_eq!(rig.get(&format!("/api/vhosts/%2F?{columns}")), depth);
    assert_eq!(rig.get("/api/overview")["queue_totals"], depth);
    assert_eq!(rig.get("/api/consumers")[0]["messages_unacknowledged"], 2);
    assert_eq!(rig.get("/api/queues/%2F/jobs")["consumer_details"][0]["prefetch_count"], 2);
    assert!(
        rig.ask("GET /metrics", json!({})).body.contains("\nrabbitmq_queue_messages_unacked 2\n")
    );
}

#[test]
fn a_rate_is_the_average_between_two_requests() {
    let mut rig = Rig::new();
    let rate = |rig: &mut Rig| rig.get("/api/overview")["message_stats"]["publish_details"].take();
    assert_eq!(rate(&mut rig), json!({ "rate": 0.0 }));
    rig.publish("nowhere", &["a", "b", "c"]);
    rig.harness.advance(Duration::from_secs(2));
    assert_eq!(rate(&mut rig), json!({ "rate": 1.5 }));
}

#[test]
fn a_list_is_filtered_then_sorted_then_paged() {
    let mut rig = Rig::new();
    for (name, depth) in [("Job.a", 2), ("job.b", 10), ("job.c", 1), ("jobless", 20)] {
        rig.add_queue(name, json!({}));
        rig.publish(name, &vec![""; depth]);
    }
    let query = "name=job.&sort=message_stats.publish&sort_reverse=true&columns=name&page_size=2";
    assert_eq!(
        rig.get(&format!("/api/queues?{query}&page=1")),
        json!({
            "items": [{ "name": "job.b" }, { "name": "Job.a" }], "page": 1, "page_count": 2,
            "page_size": 2, "item_count": 2, "filtered_count": 3, "total_count": 4
        })
    );
    assert_eq!(
        column(&rig.get("/api/queues?name=s%24&use_regex=true"), "name"),
        json!(["jobless"])
    );
}

#[test]
fn long_work_is_spread_over_turns() {
    let mut rig = Rig::new();
    let queues: Value = (0..3000).map(|number| json!({ "name": format!("q{number}") })).collect();
    rig.run("POST /api/definitions/%2F", json!({ "queues": queues }));
    assert!(rig.turns > 10);
    for path in ["/api/queues", "/api/bindings", "/api/definitions", "/metrics/per-object"] {
        assert!(rig.ask(&format!("GET {path}"), json!({})).body.contains("\"q2999\""));
        assert!(rig.turns > 2, "{path}");
    }
}

#[test]
fn a_policy_has_taken_effect_when_it_is_answered() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({}));
    rig.publish("jobs", &["a", "b", "c"]);
    let policy = |length| json!({ "pattern": "^j", "definition": { "max-length": length } });
    rig.run("PUT /api/policies/%2F/short", policy(2));
    assert_eq!(rig.payloads("jobs"), json!(["b", "c"]));
    rig.run("PUT /api/operator-policies/%2F/shorter", policy(1));
    assert_eq!(rig.payloads("jobs"), json!(["c"]));
}

#[test]
fn a_limit_holds_until_it_is_lifted() {
    let mut rig = Rig::new();
    rig.run("PUT /api/vhost-limits/%2F/max-queues", json!({ "value": 0 }));
    assert_eq!(
        rig.get("/api/vhost-limits"),
        json!([{ "vhost": "/", "value": { "max-queues": 0 } }])
    );
    assert_eq!(rig.ask("PUT /api/queues/%2F/jobs", json!({})).status, 400);
    rig.run("DELETE /api/vhost-limits/%2F/max-queues", json!({}));
    assert_eq!(rig.ask("PUT /api/queues/%2F/jobs", json!({})).status, 201);
}

#[test]
fn a_binding_is_deleted_at_the_location_that_it_was_given() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({}));
    let bindings = [
        json!({}),
        json!({ "routing_key": "a b.*" }),
        json!({ "routing_key": "a b.*", "arguments": { "kind": 1 } }),
    ];
    let answers = bindings.map(|it| rig.ask("POST /api/bindings/%2F/e/amq.topic/q/jobs", it));
    for (deleted, answer) in answers.iter().enumerate() {
        assert_eq!(rig.get("/api/queues/%2F/jobs/bindings").as_array().unwrap().len(), 4 - deleted);
        let location =
            answer.head.lines().find_map(|line| line.strip_prefix("Location: ")).unwrap();
        rig.run(&format!("DELETE /api/bindings/%2F/e/amq.topic/q/{location}"), json!({}));
    }
    assert_eq!(column(&rig.get("/api/bindings"), "source"), json!([""]));
}

#[test]
fn a_name_cannot_break_out_of_a_metric() {
    let mut rig = Rig::new();
    rig.add_queue("a%22%5C", json!({}));
    let metrics = rig.ask("GET /metrics/detailed?family=queue_coarse_metrics", json!({})).body;
    assert!(metrics.contains(r#"rabbitmq_detailed_queue_messages{vhost="/",queue="a\"\\"} 0"#));
}
