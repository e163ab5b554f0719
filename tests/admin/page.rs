//! What the API offers so that the page can do exactly what was asked, and say what happened.

use leveret::transport::Peer;
use serde_json::{Value, json};

use crate::rig::{Answer, Rig, column, request};

fn put_if(rig: &mut Rig, path: &str, condition: &str, body: &Value) -> Answer {
    let line = format!("PUT {path}");
    rig.send(Peer::default(), &request(&line, &format!("{condition}\r\n"), &body.to_string()))
}

#[test]
fn a_put_that_may_only_create_leaves_what_exists() {
    let mut rig = Rig::new();
    let policy = json!({ "pattern": "^a", "definition": { "max-length": 5 } });
    for (path, body) in [
        ("/api/vhosts/shop", json!({})),
        ("/api/users/ann", json!({ "tags": "" })),
        ("/api/permissions/shop/ann", json!({ "configure": "", "write": "", "read": "" })),
        ("/api/policies/shop/cap", policy),
        ("/api/queues/shop/jobs", json!({ "durable": true })),
        ("/api/exchanges/shop/news", json!({})),
    ] {
        assert_eq!(put_if(&mut rig, path, "If-None-Match: *", &body).status, 201, "{path}");
        let refusal = put_if(&mut rig, path, "If-None-Match: *", &body);
        assert_eq!((refusal.status, &*refusal.reason()), (412, "it exists already"), "{path}");
    }
}

#[test]
fn a_put_is_refused_if_its_object_has_changed_or_gone() {
    let (mut rig, path, tags) = (Rig::new(), "/api/users/ann", json!({ "tags": "monitoring" }));
    rig.add_user("ann", "", ".*");
    let head = rig.ask("GET /api/users/ann", json!({})).head;
    let tag = head.lines().find_map(|line| line.strip_prefix("ETag: ")).unwrap();
    let condition = format!("If-Match: {tag}");
    assert_eq!(put_if(&mut rig, path, &condition, &tags).status, 204);
    assert_eq!(
        put_if(&mut rig, path, &condition, &tags).reason(),
        "it has changed since it was read"
    );
    rig.run("DELETE /api/users/ann", json!({}));
    assert_eq!(put_if(&mut rig, path, &condition, &tags).reason(), "it no longer exists");
}

#[test]
fn a_list_is_searched_in_the_fields_asked_for() {
    let mut rig = Rig::new();
    rig.add_user("ann", "", "^orders");
    rig.add_user("bob", "", "^mail");
    let found = rig.get("/api/permissions?name=MAIL&search_in=user,read");
    assert_eq!(column(&found, "user"), json!(["bob"]));
}

#[test]
fn a_user_can_ask_for_its_own_rights() {
    let mut rig = Rig::new();
    rig.add_user("ann", "management", "^orders");
    for (query, expected) in [("", true), ("?name=orders.eu", true), ("?name=mail", false)] {
        let rights = rig.ask_as("ann", &format!("GET /api/rights{query}"), json!({})).json();
        assert_eq!(column(&rights, "read"), json!([expected]), "{query}");
    }
}

#[test]
fn a_peek_can_skip_messages() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({}));
    rig.publish("jobs", &["a", "b", "c"]);
    let peeked = rig.run("POST /api/queues/%2F/jobs/peek", json!({ "offset": 1 }));
    assert_eq!(column(&peeked, "payload"), json!(["b"]));
}

#[test]
fn a_whole_brokers_file_is_not_merged_into_one_vhost() {
    let mut rig = Rig::new();
    let file =
        json!({ "vhosts": [{ "name": "shop" }], "queues": [{ "vhost": "shop", "name": "q" }] });
    assert_eq!(rig.ask("POST /api/definitions/%2F", file).status, 400);
    assert_eq!(rig.get("/api/queues"), json!([]));
}

#[test]
fn a_busy_queue_does_not_crowd_a_quiet_one_out_of_the_sample() {
    let mut rig = Rig::new();
    rig.add_queue("quiet", json!({}));
    rig.add_queue("busy", json!({}));
    let start = rig.get("/api/events?sample=true")["next"].clone();
    rig.publish("quiet", &["early"]);
    rig.publish("busy", &["load"; 500]);
    rig.publish("quiet", &["late"]);

    let read = rig.get(&format!("/api/events?sample=true&since={start}&limit=10000"));
    let types_where = |field: &str, name: &str| -> Vec<Value> {
        let events = read["events"].as_array().unwrap().iter();
        events.filter(|event| event[field] == name).map(|event| event["type"].clone()).collect()
    };
    assert_eq!(read["dropped"], 0);
    assert_eq!(types_where("routing_key", "quiet"), ["published", "published"]);
    assert_eq!(types_where("queue", "quiet"), ["matched", "queued", "matched", "queued"]);
    assert_eq!(types_where("queue", "busy").last().unwrap(), "gap");
}
