//! The connection itself: framing, limits and time-outs.

use std::time::Duration;

use leveret::demo::Harness;
use leveret::transport::{Next, Peer, SocketHandler};
use serde_json::json;

use crate::rig::{Rig, login, peer_at, request};

const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";

fn chunks(body: &str, size: usize) -> String {
    let chunk = |bytes| str::from_utf8(bytes).map(|it| format!("{:x};a=b\r\n{it}\r\n", it.len()));
    let chunks: Result<String, _> = body.as_bytes().chunks(size).map(chunk).collect();
    chunks.unwrap() + "0\r\nTrailer: ignored\r\n\r\n"
}

#[test]
fn requests_may_arrive_in_any_pieces_and_one_behind_another() {
    let body = r#"{"durable":"true"}"#;
    let put = |name| request(&format!("PUT /api/queues/%2F/{name}"), "", body);
    let chunked =
        format!("PUT /api/queues/%2F/chunked HTTP/1.1\r\n{CHUNKED}\r\n{}", chunks(body, 11));
    let input = (put("first") + &chunked + &put("second")).into_bytes();
    for size in [1, 7, input.len()] {
        let mut rig = Rig::new();
        let (session, mut unhandled, mut statuses) =
            (rig.begin(Peer::default(), ""), vec![], vec![]);
        for piece in input.chunks(size).chain([&[][..]; 2]) {
            unhandled.extend_from_slice(piece);
            let consumed = rig.service().handle_input(session, &unhandled);
            unhandled.drain(..consumed.bytes);
            if consumed.next == Next::Resumed {
                statuses.push(rig.answer(session).unwrap().status);
            }
        }
        assert_eq!(statuses, [201, 201, 201]);
        assert_eq!(rig.get("/api/queues/%2F/chunked")["durable"], true);
        assert_eq!(rig.get("/api/queues/%2F/second")["durable"], true);
    }
}

#[test]
fn a_bad_request_is_told_why() {
    let mut rig = Rig::new();
    let put = |headers: &str| format!("PUT /api/queues/%2F/jobs HTTP/1.1\r\n{headers}\r\n");
    let body = |text: &str| request("PUT /api/queues/%2F/jobs", "", text);
    for (input, status, words) in [
        ("AMQP\0\0\x09\x01".into(), 400, "not HTTP"),
        (request("GET /api/queues/%zz", "", ""), 400, "percent-encoded"),
        (request("GET /api/nothing", "", ""), 404, "Not Found"),
        (request("POST /api/overview", "", ""), 405, "Method"),
        (request("PUT /api/queues/absent/jobs", "", ""), 404, "vhost_not_found"),
        (request("PUT /api/queues/%2F/two%0Alines", "", ""), 400, "line break"),
        (request("GET /api/queues?page=2", "", ""), 400, "page_out_of_range"),
        (request("GET /healthz", "", "x"), 413, "no body"),
        (put("Transfer-Encoding: gzip, chunked\r\n"), 501, "chunked"),
        (put("Transfer-Encoding: chunked\r\nContent-Length: 1\r\n"), 400, "not both"),
        (put(CHUNKED) + "zz\r\n", 400, "chunk"),
        (put(CHUNKED) + "\r\n\r\n", 400, "chunk"),
        (put(CHUNKED) + "2\r\n{}too long\r\n", 400, "chunk"),
        (put(CHUNKED) + "2;" + &"x".repeat(5000), 400, "chunk"),
        (put(CHUNKED) + &chunks(&" ".repeat(300_000), 1000), 413, "limit"),
        (format!("GET /healthz HTTP/1.1\r\n{CHUNKED}\r\n{}", chunks("x", 1)), 413, "no body"),
        (put("Content-Length: 1\r\nContent-Length: 2\r\n"), 400, "Content-Length"),
        (put("Content-Length: 999999\r\nExpect: 100-continue\r\n"), 413, "limit"),
        (put(&format!("Cookie: {}\r\n", "x".repeat(40_000))), 431, "limit"),
        (body("{"), 400, "not_json"),
        (body(r#"{"durable":1}"#), 400, "'durable'"),
        (body(&json!({ "arguments": { "k".repeat(256): 1 } }).to_string()), 400, "255"),
        (body(&json!({ "arguments": { "list": vec![0; 30_000] } }).to_string()), 400, "values"),
    ] {
        let answer = rig.send(Peer::default(), &input);
        assert_eq!(answer.status, status, "{answer:?}");
        assert!(answer.reason().contains(words), "{answer:?}");
    }
}

#[test]
fn a_client_that_never_finishes_its_request_is_dropped_and_leaves_no_deadline() {
    let mut rig = Rig::new();
    let session = rig.begin(Peer::default(), "GET /api/over");
    for is_dropped in [false, true] {
        rig.harness.advance(Duration::from_secs(20));
        rig.service().handle_input(session, b"GET /api/overv");
        rig.service().advance();
        assert_eq!(rig.service().is_finished(session), is_dropped);
    }
    rig.service().disconnect(session);
    while rig.service().poll_output().is_some() {}
    assert_eq!(rig.admin.next_deadline(&rig.harness.broker), None);
}

#[test]
fn a_change_is_answered_only_once_it_would_survive_a_power_cut() {
    let mut rig = Rig::on(Harness::durable(1));
    rig.harness.hold_syncs(true);
    let session = rig.begin(Peer::default(), &request("PUT /api/vhosts/shop", "", ""));
    assert!(rig.answer(session).is_none());
    rig.harness.hold_syncs(false);
    assert_eq!(rig.answer(session).unwrap().status, 201);
    rig.harness.cut_power();
    assert_eq!(rig.get("/api/vhosts/shop")["name"], "shop");
}

#[test]
fn no_damaged_request_causes_a_panic() {
    let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(7));
    rig.add_queue("absent", json!({}));
    let values = [
        json!(-1),
        json!(1e99),
        json!("absent"),
        json!("é".repeat(200)),
        json!([{}]),
        json!({"a": [1]}),
    ];
    let names = "count truncate ackmode destination routing_key payload properties headers tags \
                 arguments pattern definition value password queues bindings users priority type";
    for _ in 0..3000 {
        let route = random.choice(leveret::admin::ROUTES).unwrap();
        let parts = route.path.split('/').map(|part| match part {
            "{vhost}" => "%2F",
            _ if part.starts_with('{') => random.choice(["absent", "q", "e", "amq.topic"]).unwrap(),
            _ => part,
        });
        let path = parts.collect::<Vec<_>>().join("/");
        let fields = names
            .split(' ')
            .filter_map(|name| Some((name, values.get(random.usize(..9))?.clone())));
        if route.method != "DELETE" || path != "/api/vhosts/%2F" {
            let answer = rig.ask(&format!("{} {path}", route.method), fields.collect());
            assert!(answer.status < 400 || !answer.reason().is_empty());
        }
    }
}

#[test]
fn a_body_that_only_dribbles_in_is_dropped() {
    let mut rig = Rig::new();
    let head = "PUT /api/vhosts/shop HTTP/1.1\r\nContent-Length: 99\r\n\r\n";
    let session = rig.begin(Peer::default(), head);
    for is_dropped in [false, false, false, false, true] {
        rig.harness.advance(Duration::from_secs(25));
        rig.service().handle_input(session, b" ");
        rig.service().advance();
        assert_eq!(rig.service().is_finished(session), is_dropped);
    }
}

#[test]
fn when_all_slots_are_in_use_a_connection_gets_one_answer() {
    let mut rig = Rig::new();
    (1..leveret::admin::MAX_SESSIONS).for_each(|_| _ = rig.begin(Peer::default(), ""));
    assert!(rig.ask("GET /healthz", json!({})).head.contains("Connection: close"));
}

/// Sends all but the last byte of the largest request there is.
fn leave_unfinished(rig: &mut Rig, headers: &str) {
    let (line, piece) = ("POST /api/exchanges/%2F/amq.direct/publish", vec![b' '; 1 << 20]);
    let head = format!("{line} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n", 32 << 20);
    let session = rig.begin(peer_at("192.0.2.1"), &head);
    for is_last in (1..=32).map(|number| number == 32) {
        rig.service().handle_input(session, &piece[usize::from(is_last)..]);
    }
}

#[test]
fn one_users_unfinished_requests_leave_room_for_other_users() {
    let mut rig = Rig::new();
    ["greedy", "modest"].iter().for_each(|name| rig.add_user(name, "management", ".*"));
    (0..8).for_each(|_| leave_unfinished(&mut rig, &login("greedy", "greedy")));
    let message = json!({ "routing_key": "", "payload": "x".repeat(1 << 20) });
    let answer = rig.ask_as("modest", "POST /api/exchanges/%2F/amq.direct/publish", message);
    assert_eq!(answer.status, 200, "{answer:?}");
}

#[test]
fn ctl_and_small_requests_are_served_whatever_all_users_together_hold() {
    let mut rig = Rig::new();
    let users = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
    users.iter().for_each(|name| rig.add_user(name, "management", ".*"));
    users.iter().for_each(|name| leave_unfinished(&mut rig, &login(name, name)));
    let message = json!({ "routing_key": "", "payload": "x".repeat(1 << 20) });
    let publish = "POST /api/exchanges/%2F/amq.direct/publish";
    assert_eq!(rig.ask_as("a", publish, message.clone()).status, 503);
    assert_eq!(rig.ask_as("a", "GET /api/exchanges", json!({})).status, 200);
    rig.run(publish, message);
}

#[test]
fn ctl_keeps_its_time_out_when_all_slots_are_in_use() {
    let mut rig = Rig::new();
    let session = rig.begin(Peer::default(), "GET /api/over");
    (0..leveret::admin::MAX_SESSIONS).for_each(|_| _ = rig.begin(peer_at("192.0.2.1"), ""));
    rig.harness.advance(Duration::from_secs(5));
    rig.service().advance();
    assert!(!rig.service().is_finished(session));
}

#[test]
fn a_stranger_cannot_leave_much_input_waiting_behind_a_request() {
    let mut rig = Rig::new();
    let input = request("GET /healthz", "", "").repeat(5000);
    let session = rig.begin(peer_at("192.0.2.1"), "");
    assert_eq!(rig.service().handle_input(session, input.as_bytes()).bytes, input.len());
    assert!(rig.answer(session).unwrap().head.contains("Connection: close"));
}
