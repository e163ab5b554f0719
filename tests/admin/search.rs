//! Finding messages at any depth, and moving, dropping and replaying them.

use std::time::Duration;

use leveret::admin::{Admin, Session};
use leveret::arena::Key;
use leveret::demo::Harness;
use leveret::protocols::amqp::client::NO_PROPERTIES;
use leveret::protocols::amqp::codec::method::{BasicConsume, BasicPublish};
use leveret::transport::Peer;
use serde_json::{Value, json};

use crate::rig::{Rig, column, request};

fn on(rig: &mut Rig, queue: &str, action: &str, body: Value) -> Value {
    rig.run(&format!("POST /api/queues/%2F/{queue}/{action}"), body)
}

/// Job N has the id `id-N`, the headers `number` and `parity`, and the priority N / 3.
fn rig_with_jobs(arguments: Value) -> Rig {
    let mut rig = Rig::new();
    rig.add_queue("jobs", arguments);
    for number in 0..6 {
        let parity = if number % 2 == 0 { "even" } else { "odd" };
        let properties = json!({
            "message_id": format!("id-{number}"), "priority": number / 3,
            "headers": { "number": number, "parity": parity }
        });
        let payload = format!("job {number}");
        let message =
            json!({ "routing_key": "jobs", "payload": payload, "properties": properties });
        rig.run("POST /api/exchanges/%2F/amq.default/publish", message);
    }
    rig
}

/// A quorum queue `jobs`, whose bodies are their numbers.
fn rig_with_backlog(harness: Harness, count: usize, size: usize) -> Rig {
    let mut rig = Rig::on(harness);
    rig.add_queue("jobs", json!({ "x-queue-type": "quorum" }));
    let publisher = rig.harness.connect();
    for number in 0..count {
        let publish = BasicPublish { routing_key: b"jobs", ..Default::default() };
        let body = format!("{number:<size$}");
        rig.harness[publisher].client.publish(1, publish, NO_PROPERTIES, body.as_bytes());
    }
    rig.harness.advance(Duration::from_secs(1));
    rig
}

fn numbers(rig: &mut Rig, queue: &str) -> Vec<usize> {
    let payloads = rig.payloads(queue);
    let number = |payload: &Value| payload.as_str().unwrap().trim().parse().unwrap();
    payloads.as_array().unwrap().iter().map(number).collect()
}

#[test]
fn every_kind_of_queue_is_searched_by_body_header_id_and_place() {
    for kind in ["classic", "quorum", "stream"] {
        let mut rig = rig_with_jobs(json!({ "x-queue-type": kind }));
        for (mut selector, positions) in [
            (json!({ "match": "b 4" }), json!([4])),
            (json!({ "message_id": "id-2" }), json!([2])),
            (json!({ "message_id": "id-" }), json!([])),
            (json!({ "headers": { "parity": "odd" } }), json!([1, 3, 5])),
            (json!({ "headers": { "parity": "odd", "number": "3" } }), json!([3])),
            (json!({ "headers": { "number": 3 }, "match": "job 4" }), json!([])),
            (json!({ "headers": { "parity": "even" }, "offset": 1 }), json!([2, 4])),
            (json!({ "offset": i64::MAX }), json!([])),
        ] {
            selector["count"] = json!(10);
            let found = on(&mut rig, "jobs", "peek", selector.clone());
            assert_eq!(column(&found, "position"), positions, "{kind}: {selector}");
        }
    }
}

#[test]
fn what_is_dropped_or_moved_from_the_middle_leaves_the_rest_as_they_were() {
    let mut rig = rig_with_jobs(json!({ "x-max-priority": 1 }));
    rig.add_queue("other", json!({}));
    let fifth = json!({ "offset": 4, "count": 1 });
    assert_eq!(on(&mut rig, "jobs", "drop", fifth), json!({ "dropped": 1 }));
    let even = json!({ "destination": "other", "headers": { "parity": "even" }, "count": 2 });
    assert_eq!(on(&mut rig, "jobs", "move", even), json!({ "moved": 2 }));
    assert_eq!(rig.payloads("other"), json!(["job 4", "job 0"]));
    let left = on(&mut rig, "jobs", "peek", json!({ "count": 10 }));
    assert_eq!(column(&left, "payload"), json!(["job 3", "job 5", "job 2"]));
    assert_eq!(column(&left, "redelivered"), json!([false, false, false]));
    assert_eq!(rig.get("/api/queues/%2F/jobs")["messages_dropped"], json!({ "purged": 1 }));
}

#[test]
fn a_drop_with_no_selector_or_a_bad_one_is_refused() {
    let mut rig = rig_with_jobs(json!({}));
    for (body, cause) in [
        (json!({}), "say which"),
        (json!({ "count": 2, "headers": {} }), "say which"),
        (json!({ "offset": 0 }), "say which"),
        (json!({ "match": "" }), "match"),
        (json!({ "match": "job", "header": { "number": 1 } }), "'header'"),
        (json!({ "headers": { "number": [1] } }), "headers"),
        (json!({ "offset": -1 }), "offset"),
    ] {
        let answer = rig.ask("POST /api/queues/%2F/jobs/drop", body);
        assert!(answer.status == 400 && answer.reason().contains(cause), "{answer:?}");
    }
    assert_eq!(rig.get("/api/queues/%2F/jobs")["messages"], 6);
}

#[test]
fn dead_letters_go_back_where_they_died_under_their_own_routing_keys() {
    let mut rig = Rig::new();
    rig.add_queue("dead", json!({}));
    for queue in ["mail", "gone", "sms"] {
        let route = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
        rig.add_queue(queue, route);
        rig.publish(queue, &["a", "b"]);
        on(&mut rig, queue, "get", json!({ "ackmode": "reject_requeue_false", "count": 2 }));
    }
    rig.publish("dead", &["stray"]);
    rig.run("DELETE /api/queues/%2F/gone", json!({}));
    let cap = json!({ "pattern": "^sms$", "definition": { "max-length": 1 } });
    rig.run("PUT /api/policies/%2F/cap", cap);
    let skipped = json!({ "no_queue": 2, "not_dead_letter": 1, "queue_full": 1 });
    let answer = on(&mut rig, "dead", "replay", json!({}));
    assert_eq!(answer, json!({ "replayed": 3, "skipped": skipped }));
    let mail = on(&mut rig, "mail", "peek", json!({ "count": 10 }));
    assert_eq!(column(&mail, "payload"), json!(["a", "b"]));
    assert_eq!(column(&mail, "routing_key"), json!(["mail", "mail"]));
    assert_eq!(rig.payloads("sms"), json!(["a"]));
    assert_eq!(rig.payloads("dead"), json!(["a", "b", "b", "stray"]));
}

#[test]
fn a_long_search_takes_many_turns_and_a_cut_answer_says_where_to_go_on() {
    let mut rig = rig_with_backlog(Harness::in_memory(), 10_003, 500);
    let found = on(&mut rig, "jobs", "peek", json!({ "match": "10002" }));
    assert_eq!(column(&found, "position"), json!([10_002]));
    assert!(rig.turns > 1, "{}", rig.turns);
    for (offset, is_cut) in [(1, true), (3, false)] {
        let body = json!({ "count": 20_000, "offset": offset, "truncate": 0 });
        let head = rig.ask("POST /api/queues/%2F/jobs/peek", body).head;
        assert_eq!(head.contains("X-Next-Offset: 10001"), is_cut, "{head}");
        assert_eq!(head.contains("X-Next-Offset"), is_cut, "{head}");
    }
}

/// Starts to move the messages with a 7 in them from disk to `other`, and takes some turns.
fn rig_in_mid_move(turns: u64) -> (Rig, Key<Session>) {
    let mut rig = rig_with_backlog(Harness::durable(turns), 200, 4000);
    rig.add_queue("other", json!({}));
    rig.run("PUT /api/nodes/any/limits", json!({ "memory_budget": 128 << 10 }));
    rig.harness.advance(Duration::from_secs(1));
    let body = r#"{"destination":"other","match":"7"}"#;
    let session = rig.begin(Peer::default(), &request("POST /api/queues/%2F/jobs/move", "", body));
    for _ in 0..turns {
        rig.harness.now.moment = rig.harness.now.moment + Duration::from_millis(100);
        rig.service().advance();
        rig.harness.turn();
    }
    (rig, session)
}

#[test]
fn a_power_cut_during_a_search_on_disk_loses_and_doubles_nothing() {
    let (matching, others): (Vec<usize>, Vec<_>) =
        (0..200).partition(|number| number.to_string().contains('7'));
    for turns in 0..8 {
        let (mut rig, _) = rig_in_mid_move(turns);
        rig.admin = Admin::default();
        rig.harness.cut_power();
        on(&mut rig, "jobs", "move", json!({ "destination": "other", "match": "7" }));
        assert_eq!(numbers(&mut rig, "other"), matching);
        assert_eq!(numbers(&mut rig, "jobs"), others);
    }
}

#[test]
fn a_consumer_that_overtakes_a_search_gets_all_that_was_not_moved() {
    for turns in 0..4 {
        let (mut rig, session) = rig_in_mid_move(turns);
        let worker = rig.harness.connect();
        rig.harness[worker].client.send(1, BasicConsume { queue: "jobs", ..Default::default() });
        assert_eq!(rig.answer(session).unwrap().status, 200);
        rig.harness.advance(Duration::from_secs(1));
        let letters = rig.harness.take_messages(worker);
        let number = |body: &[u8]| str::from_utf8(body).unwrap().trim().parse::<usize>().unwrap();
        let mut all: Vec<_> = letters.iter().map(|it| number(it.body.as_ref())).collect();
        all.extend(numbers(&mut rig, "other"));
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..200));
    }
}

#[test]
fn jobs_that_wait_for_a_retry_are_found_in_their_places_and_can_be_dropped_or_moved() {
    let mut rig =
        rig_with_jobs(json!({ "x-delayed-retry-type": "all", "x-delayed-retry-min": 60_000 }));
    rig.add_queue("other", json!({}));
    on(&mut rig, "jobs", "get", json!({ "ackmode": "reject_requeue_true", "count": 4 }));
    assert_eq!(rig.get("/api/queues/%2F/jobs")["messages_delayed"], 4);
    let found = on(&mut rig, "jobs", "peek", json!({ "offset": 3, "count": 2 }));
    assert_eq!(column(&found, "payload"), json!(["job 3", "job 4"]));
    let poison = json!({ "message_id": "id-1" });
    assert_eq!(on(&mut rig, "jobs", "drop", poison), json!({ "dropped": 1 }));
    let even = json!({ "destination": "other", "headers": { "parity": "even" } });
    assert_eq!(on(&mut rig, "jobs", "move", even), json!({ "moved": 3 }));
    assert_eq!(rig.payloads("other"), json!(["job 0", "job 2", "job 4"]));
    assert_eq!(rig.get("/api/queues/%2F/jobs")["messages_delayed"], 1);
    rig.harness.advance(Duration::from_secs(61));
    assert_eq!(rig.get("/api/queues/%2F/jobs")["messages_ready"], 2);
    assert_eq!(rig.payloads("jobs"), json!(["job 3", "job 5"]));
}
