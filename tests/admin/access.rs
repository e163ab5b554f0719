//! Who may do what.

use leveret::admin::ROUTES;
use leveret::demo::Received;
use leveret::protocols::amqp::codec::method::BasicConsume;
use leveret::transport::SocketHandler;
use serde_json::json;

use crate::rig::{Rig, column, login, peer_at, request};

const TAGS: [&str; 5] = ["untagged", "management", "policymaker", "monitoring", "administrator"];

/// The tags that may use an endpoint, written down apart from the table of routes.
fn admitted(method: &str, path: &str) -> &'static [&'static str] {
    let parts: Vec<_> = path.trim_start_matches("/api").split('/').skip(1).collect();
    match (method, &parts[..]) {
        (_, ["nodes", _, "stop" | "snapshots", ..]) => &[],
        (_, ["shovels", "vhost", ..]) => &TAGS[4..],
        ("GET", ["metrics" | "nodes" | "shovels", ..]) => &TAGS[3..],
        (_, ["policies", ..]) if method != "GET" => &["policymaker", "administrator"],
        ("GET", ["vhosts"] | ["vhosts", _] | ["vhosts", _, "connections" | "channels"])
        | ("GET", ["overview" | "version" | "whoami" | "rights" | "cluster-name" | "events"])
        | ("GET", ["scenes", ..])
        | ("GET", ["auth" | "extensions"] | ["mqtt", "sessions", ..])
        | ("GET", ["health" | "healthchecks" | "aliveness-test" | "vhost-limits", ..])
        | ("GET", ["policies" | "operator-policies" | "channels" | "consumers", ..])
        | (_, ["queues" | "exchanges" | "bindings" | "connections", ..]) => &TAGS[1..],
        _ => &TAGS[4..],
    }
}

fn fill(path: &str, vhost: &str) -> String {
    let path = path.replace("{vhost}", vhost);
    let parts = path.split('/').map(|part| if part.starts_with('{') { "absent" } else { part });
    parts.collect::<Vec<_>>().join("/")
}

fn rig_with_each_tag() -> Rig {
    let mut rig = Rig::new();
    TAGS.iter().for_each(|tag| rig.add_user(tag, tag, ".*"));
    rig
}

#[test]
fn every_endpoint_refuses_just_those_who_lack_its_tag() {
    for route in
        ROUTES.iter().filter(|it| it.path.starts_with("/api") || it.path.contains("metrics"))
    {
        let line = format!("{} {}", route.method, fill(route.path, "%2F"));
        let mut rig = rig_with_each_tag();
        let mut is_refused = |headers: &str| {
            rig.send(peer_at("192.0.2.1"), &request(&line, headers, "")).status == 401
        };
        for nobody in ["", &login("administrator", "wrong"), &login("guest", "guest")] {
            assert!(is_refused(nobody), "{line} with {nobody}");
        }
        for tag in TAGS {
            let is_admitted = admitted(route.method, route.path).contains(&tag);
            assert_eq!(is_refused(&login(tag, tag)), !is_admitted, "{line} as {tag}");
        }
    }
}

#[test]
fn a_vhost_is_closed_to_those_with_no_permissions_in_it() {
    let mut rig = rig_with_each_tag();
    rig.run("PUT /api/vhosts/private", json!({}));
    rig.run("PUT /api/queues/private/secret", json!({}));
    for route in ROUTES.iter().filter(|route| route.path.contains("{vhost}")) {
        let line = format!("{} {}", route.method, fill(route.path, "private"));
        let strangers = if route.is_read_only { &TAGS[..3] } else { &TAGS[..4] };
        for tag in strangers {
            assert_eq!(rig.ask_as(tag, &line, json!({})).status, 401, "{line} as {tag}");
        }
    }
    for list in ["queues", "exchanges", "bindings", "vhosts"] {
        let line = format!("GET /api/{list}");
        assert!(!rig.ask_as("management", &line, json!({})).body.contains("private"));
        assert!(rig.ask_as("monitoring", &line, json!({})).body.contains("private"));
    }
    let peek = rig.ask_as("monitoring", "POST /api/queues/private/secret/peek", json!({}));
    assert_eq!(peek.status, 401);
    let explain = "POST /api/exchanges/private/amq.default/explain";
    assert_eq!(rig.ask_as("monitoring", explain, json!({ "routing_key": "" })).status, 200);
    rig.ask_as("management", "PUT /api/queues/%2F/smuggled", json!({ "vhost": "private" }));
    assert_eq!(column(&rig.get("/api/queues/private"), "name"), json!(["secret"]));
}

#[test]
fn even_an_administrator_needs_the_amqp_permissions() {
    let mut rig = Rig::new();
    rig.add_user("ann", "administrator", "^mine");
    rig.add_queue("theirs", json!({}));
    rig.add_queue("mine", json!({}));
    let body = json!({
        "ackmode": "ack_requeue_false", "destination": "theirs", "routing_key": "", "payload": ""
    });
    for line in [
        "PUT /api/queues/%2F/new",
        "DELETE /api/queues/%2F/theirs",
        "DELETE /api/queues/%2F/theirs/contents",
        "POST /api/queues/%2F/theirs/get",
        "POST /api/queues/%2F/theirs/peek",
        "POST /api/queues/%2F/mine/move",
        "PUT /api/exchanges/%2F/new",
        "POST /api/exchanges/%2F/amq.topic/publish",
        "POST /api/bindings/%2F/e/amq.topic/q/mine",
    ] {
        assert_eq!(rig.ask_as("ann", line, body.clone()).status, 401, "{line}");
    }
    assert_eq!(rig.ask_as("ann", "POST /api/queues/%2F/mine/get", body).status, 200);
}

#[test]
fn a_topic_permission_limits_the_keys_of_a_publish() {
    let mut rig = Rig::new();
    rig.add_user("ann", "management", ".*");
    let topics = json!({ "exchange": "amq.topic", "write": "^{username}\\.", "read": "" });
    rig.run("PUT /api/topic-permissions/%2F/ann", topics);
    let publish = |rig: &mut Rig, key| {
        let message = json!({ "routing_key": key, "payload": "" });
        rig.ask_as("ann", "POST /api/exchanges/%2F/amq.topic/publish", message).status
    };
    assert_eq!([publish(&mut rig, "ann.news"), publish(&mut rig, "bob.news")], [200, 401]);
    rig.run("DELETE /api/topic-permissions/%2F/ann", json!({}));
    assert_eq!(publish(&mut rig, "bob.news"), 200);
}

#[test]
fn a_foreign_page_can_neither_use_guest_nor_change_anything() {
    let mut rig = Rig::new();
    let mut status = |line, headers: &str| {
        let headers = login("guest", "guest") + headers;
        rig.send(peer_at("127.0.0.1"), &request(line, &headers, "")).status
    };
    let put = "PUT /api/queues/%2F/jobs";
    assert_eq!(status(put, "Host: localhost:15672\r\nOrigin: http://localhost:8080\r\n"), 403);
    assert_eq!(status(put, "Host: localhost:15672\r\nOrigin: null\r\n"), 403);
    assert_eq!(status(put, "Host: localhost:15672\r\nSec-Fetch-Site: same-site\r\n"), 403);
    assert_eq!(status(put, "Host: other.test:15672\r\nOrigin: http://other.test:15672\r\n"), 401);
    assert_eq!(status(put, "Host: localhost\r\nX-Forwarded-For: 192.0.2.1\r\n"), 401);
    assert_eq!(status("GET /metrics", "Host: localhost.other.test\r\n"), 401);
    assert_eq!(status(put, "Host: [::1]:15672\r\nOrigin: http://[::1]:15672\r\n"), 201);
}

#[test]
fn health_needs_no_login_and_metrics_need_none_from_loopback() {
    let mut rig = Rig::new();
    assert_eq!(rig.send(peer_at("192.0.2.1"), &request("GET /healthz", "", "")).status, 200);
    assert_eq!(rig.send(peer_at("::1"), &request("GET /metrics", "", "")).status, 200);
}

#[test]
fn a_script_in_a_page_is_refused_without_a_challenge() {
    let mut rig = Rig::new();
    for (headers, is_challenged) in [("", true), ("X-Requested-With: page\r\n", false)] {
        let answer = rig.send(peer_at("::1"), &request("GET /api/whoami", headers, ""));
        assert_eq!((answer.status, answer.head.contains("WWW-Authenticate")), (401, is_challenged));
    }
}

#[test]
fn taking_access_away_reaches_open_connections() {
    for (line, code) in [
        ("DELETE /api/permissions/%2F/ann", 403),
        ("DELETE /api/users/ann", 320),
        ("DELETE /api/vhosts/%2F", 320),
        ("DELETE /api/connections/username/ann", 320),
    ] {
        let mut rig = Rig::new();
        rig.add_user("ann", "", ".*");
        rig.add_queue("jobs", json!({}));
        let ann = rig.harness.connect_to("amqp://ann:ann@localhost?heartbeat=0");
        rig.harness.call(ann, BasicConsume { queue: "jobs", ..Default::default() });
        rig.run(line, json!({}));
        let heard = &rig.harness[ann].received[..];
        assert!(
            matches!(heard, [Received::Closed(why) | Received::ChannelClosed(_, why)] if why.code == code),
            "{line}: {heard:?}"
        );
    }
}

#[test]
fn a_user_sees_and_closes_only_its_own_connections() {
    let mut rig = rig_with_each_tag();
    let guest = rig.harness.connect();
    rig.harness.connect_to("amqp://management:management@localhost?heartbeat=0");
    for list in ["GET /api/connections", "GET /api/channels"] {
        let mut users = |tag| column(&rig.ask_as(tag, list, json!({})).json(), "user");
        assert_eq!(users("management"), json!(["management"]));
        assert_eq!(users("monitoring"), json!(["guest", "management"]));
    }
    rig.ask_as("monitoring", "DELETE /api/connections/username/guest", json!({}));
    assert_eq!(rig.harness[guest].received, []);
}

#[test]
fn a_password_outlasts_a_change_of_tags_and_can_be_given_as_a_hash() {
    let mut rig = Rig::new();
    let hash = rig.run("POST /api/hash-password", json!({ "password": "pässword" }))["ok"].take();
    rig.run("PUT /api/users/ann", json!({ "password_hash": hash, "tags": [] }));
    rig.run("PUT /api/users/ann", json!({ "tags": "a, b" }));
    assert_eq!(rig.get("/api/users/ann")["tags"], json!(["a", "b"]));
    let mut check = |password| {
        rig.ask("POST /api/users/ann/authenticate", json!({ "password": password })).status
    };
    assert_eq!([check("pässword"), check("password")], [204, 400]);
    assert_eq!(rig.ask("PUT /api/users/ann", json!({ "password_hash": "c2FsdA==" })).status, 400);
}

#[test]
fn a_reader_of_events_sees_only_its_own_vhosts() {
    let mut rig = rig_with_each_tag();
    rig.run("PUT /api/vhosts/private", json!({}));
    let since = rig.get("/api/events")["next"].take();
    for vhost in ["%2F", "private"] {
        let message = json!({ "routing_key": "nowhere", "payload": "" });
        rig.run(&format!("POST /api/exchanges/{vhost}/amq.direct/publish"), message);
    }
    let seen = rig.ask_as("management", &format!("GET /api/events?since={since}"), json!({}));
    assert_eq!(column(&seen.json()["events"], "vhost"), json!(["/", "/"]));
}

#[test]
fn a_user_deleted_while_its_body_comes_is_refused() {
    let mut rig = Rig::new();
    rig.add_user("ann", "administrator", ".*");
    let input = request("PUT /api/users/ann", &login("ann", "ann"), r#"{"tags":"administrator"}"#);
    let session = rig.begin(peer_at("192.0.2.1"), input.strip_suffix('}').unwrap());
    rig.run("DELETE /api/users/ann", json!({}));
    rig.service().handle_input(session, b"}");
    assert_eq!(rig.answer(session).unwrap().status, 401);
    assert_eq!(column(&rig.get("/api/users"), "name"), json!(["guest"]));
}

#[test]
fn password_guesses_are_answered_late_even_through_a_proxy() {
    let mut rig = Rig::new();
    for guess in 0..10 {
        let headers = login("guest", &guess.to_string()) + "X-Forwarded-For: 192.0.2.1\r\n";
        let session = rig.begin(peer_at("127.0.0.1"), &request("GET /api/whoami", &headers, ""));
        assert_eq!(rig.service().outbox(session).take_delay().is_some(), guess >= 8);
        assert_eq!(rig.answer(session).unwrap().status, 401);
    }
}

#[test]
fn the_configured_hashing_is_used_for_new_passwords_and_for_hashes_that_name_none() {
    use leveret::broker::definitions::access::{Hashing, LoginRules};
    let mut rig = Rig::new();
    rig.harness
        .broker
        .set_login_rules(LoginRules { hashing: Hashing::Sha512, ..Default::default() });
    rig.add_user("ann", "administrator", "");
    let ann = rig.get("/api/users/ann");
    assert_eq!(ann["hashing_algorithm"], "rabbit_password_hashing_sha512");
    let user = json!({ "name": "ann", "password_hash": ann["password_hash"] });
    rig.run("POST /api/definitions", json!({ "users": [user] }));
    assert_eq!(rig.ask_as("ann", "GET /api/whoami", json!({})).status, 200);
}
