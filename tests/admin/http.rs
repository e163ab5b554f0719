//! The connection itself: framing, limits and time-outs.

use std::time::Duration;

use leveret::demo::Stage;
use leveret::transport::{Next, Peer, SocketHandler};
use serde_json::json;

use crate::rig::{Rig, request};

#[test]
fn requests_may_arrive_in_any_pieces_and_one_behind_another() {
    let put = |name| request(&format!("PUT /api/queues/%2F/{name}"), "", r#"{"durable":"true"}"#);
    let input = (put("first") + &put("second")).into_bytes();
    for size in [1, 7, input.len()] {
        let mut rig = Rig::new();
        let (session, mut unhandled, mut statuses) =
            (rig.begin(Peer::default(), ""), vec![], vec![]);
        for piece in input.chunks(size).chain([&[][..]]) {
            unhandled.extend_from_slice(piece);
            let consumed = rig.service().handle_input(session, &unhandled);
            unhandled.drain(..consumed.bytes);
            if consumed.next == Next::Resumed {
                statuses.push(rig.answer(session).unwrap().status);
            }
        }
        assert_eq!(statuses, [201, 201]);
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
        (put("Transfer-Encoding: chunked\r\n"), 411, "Content-Length"),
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
        rig.stage.advance(Duration::from_secs(20));
        rig.service().handle_input(session, b"GET /api/overv");
        rig.service().advance();
        assert_eq!(rig.service().is_finished(session), is_dropped);
    }
    rig.service().disconnect(session);
    while rig.service().poll_output().is_some() {}
    assert_eq!(rig.admin.next_deadline(&rig.stage.broker), None);
}

#[test]
fn a_change_is_answered_only_once_it_would_survive_a_power_cut() {
    let mut rig = Rig::on(Stage::durable(1));
    rig.stage.hold_syncs(true);
    let session = rig.begin(Peer::default(), &request("PUT /api/vhosts/shop", "", ""));
    assert!(rig.answer(session).is_none());
    rig.stage.hold_syncs(false);
    assert_eq!(rig.answer(session).unwrap().status, 201);
    rig.stage.cut_power();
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
        rig.stage.advance(Duration::from_secs(25));
        rig.service().handle_input(session, b" ");
        rig.service().advance();
        assert_eq!(rig.service().is_finished(session), is_dropped);
    }
}

#[test]
fn in_a_crowd_a_connection_gets_one_answer() {
    let mut rig = Rig::new();
    (1..leveret::admin::MAX_SESSIONS).for_each(|_| _ = rig.begin(Peer::default(), ""));
    assert!(rig.ask("GET /healthz", json!({})).head.contains("Connection: close"));
}
