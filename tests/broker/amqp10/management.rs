//! Requests to the `/management` node.

use leveret::message::TableBuf;
use leveret::protocols::amqp10::codec::*;
use leveret::protocols::amqp10::message::{Section, Sections, write_table};

use super::peer::*;
use crate::table;
use crate::world::*;

pub fn manager(world: &mut World) -> Peer {
    let mut peer = Peer::publisher(world, Some("/management"));
    peer.send(world, receiver(1, "/management"));
    peer.grant(world, 0, 100);
    peer
}

pub fn send_request(
    peer: &mut Peer,
    world: &mut World,
    request: &str,
    body: TableBuf,
) -> Vec<String> {
    let (method, path) = request.split_once(' ').unwrap();
    let mut message = MessageProperties {
        message_id: Value::Ulong(7),
        to: Some(path),
        subject: Some(method),
        ..Default::default()
    }
    .to_bytes();
    write_descriptor(&mut message, Section::Value as u8);
    write_table(&mut message, body.as_table(), Value::String);
    let transfer = Transfer { settled: true, ..peer.transfer(0) };
    peer.send_with(world, transfer, &message)
}

/// The status and the body of the response.
fn ask(peer: &mut Peer, world: &mut World, request: &str, body: TableBuf) -> String {
    assert_has(&send_request(peer, world, request, body).concat(), "transfer 1");
    let response = Sections::parse(peer.messages.last().unwrap()).unwrap();
    assert_eq!(response.properties.correlation_id, Value::Ulong(7));
    format!("{} {}", response.properties.subject.unwrap(), show(response.value))
}

#[test]
fn requests_get_rabbitmqs_status_codes() {
    let mut world = World::with_queue("jobs");
    world.publish_all("jobs", numbers(0..3));
    let mut peer = manager(&mut world);
    let limited = table! { "x-max-length": "x" };
    for (request, body, response) in [
        (
            "PUT /queues/a%2Fb",
            table! {},
            "201 {'name': 'a/b', 'vhost': '/', 'type': 'classic', 'durable': true",
        ),
        ("PUT /queues/a%2Fb", table! { "durable": true }, "200 {"),
        ("PUT /queues/a%2Fb", table! { "durable": false }, r"409 'inequivalent arg \'durable\'"),
        ("PUT /queues/c", table! { "durable": "yes" }, "400 "),
        ("PUT /queues/c", table! { "arguments": &limited }, r"409 'invalid arg \'x-max-length\'"),
        ("PUT /queues/", table! {}, "400 "),
        ("PUT /queues/amq.x", table! {}, "403 "),
        ("GET /queues/missing", table! {}, "404 "),
        ("GET /queues/jobs", table! {}, "'message_count': Ulong(3), 'consumer_count': 0"),
        ("DELETE /queues/jobs/messages", table! {}, "200 {'message_count': Ulong(3)}"),
        ("DELETE /queues/missing/messages", table! {}, "404 "),
        ("DELETE /queues/missing", table! {}, "200 {'message_count': Ulong(0)}"),
        ("PUT /exchanges/x", table! { "type": "topic" }, "204 _"),
        ("PUT /exchanges/x", table! {}, "409 "),
        ("PUT /exchanges/y", table! { "type": "zz" }, "400 "),
        ("DELETE /exchanges/missing", table! {}, "204 _"),
        ("DELETE /exchanges/amq.direct", table! {}, "403 "),
        (
            "POST /bindings",
            table! { "source": "missing", "destination_queue": "jobs", "binding_key": "" },
            "400 ",
        ),
        ("POST /bindings", table! { "source": "x" }, "400 "),
        ("PUT /auth/tokens", table! {}, "204 _"),
        ("GET /elsewhere", table! {}, "404 "),
    ] {
        assert_has(&ask(&mut peer, &mut world, request, body), response);
    }
}

#[test]
fn a_binding_is_deleted_at_the_location_that_its_listing_gives() {
    let mut world = World::with_queue("q");
    let mut peer = manager(&mut world);
    for arguments in [table! {}, table! { "k": 1 }] {
        let binding = table! { "source": "amq.direct", "destination_queue": "q", "binding_key": "a b", "arguments": &arguments };
        assert_eq!(ask(&mut peer, &mut world, "POST /bindings", binding), "204 _");
    }
    let query = "GET /bindings?src=amq.direct&dstq=q&key=a+b";
    let listing = ask(&mut peer, &mut world, query, table! {});
    let locations: Vec<_> = listing.split('\'').filter(|it| it.starts_with("/bindings/")).collect();
    assert_eq!(
        (locations.len(), locations[0]),
        (2, "/bindings/src=amq.direct;dstq=q;key=a%20b;args=")
    );
    for (location, left) in locations.into_iter().zip(["'arguments': {'k': Long(1)}", "200 []"]) {
        assert_eq!(ask(&mut peer, &mut world, &format!("DELETE {location}"), table! {}), "204 _");
        assert_has(&ask(&mut peer, &mut world, query, table! {}), left);
    }
}

#[test]
fn a_response_waits_for_the_sync_and_for_credit() {
    let mut world = World::durable(1);
    let mut peer = manager(&mut world);
    world.hold_syncs(true);
    assert_eq!(send_request(&mut peer, &mut world, "PUT /queues/a", table! {}), NOTHING);
    world.hold_syncs(false);
    assert_eq!(peer.heard(&mut world), ["transfer 1: 0 settled"]);
    peer.grant(&mut world, 1, 0);
    assert_eq!(send_request(&mut peer, &mut world, "GET /queues/a", table! {}), NOTHING);
    assert_eq!(peer.grant(&mut world, 1, 1), ["transfer 1: 1 settled"]);
    world.cut_power();
    assert_eq!(world.count("a"), Some(0));
}

#[test]
fn responses_and_deliveries_share_a_sessions_delivery_ids() {
    let mut world = World::with_queue("jobs");
    world.publish_all("jobs", ["1", "2"]);
    let mut peer = manager(&mut world);
    peer.send(&mut world, receiver(2, "/queues/jobs"));
    assert_eq!(
        peer.send(&mut world, Flow { handle: Some(2), ..peer.flow(0, 1) }),
        ["transfer 2: 0"]
    );
    assert_eq!(
        send_request(&mut peer, &mut world, "GET /queues/jobs", table! {}),
        ["transfer 1: 1 settled"]
    );
    assert_eq!(
        peer.send(&mut world, Flow { handle: Some(2), ..peer.flow(1, 1) }),
        ["transfer 2: 2"]
    );
    peer.settle(&mut world, 2, 2, ACCEPTED);
    assert_eq!(peer.send(&mut world, End::default()), ["end"]);
    assert_eq!(world.drain("jobs"), ["1"]);
}

#[test]
fn an_exclusive_queue_is_locked_to_others_and_goes_with_its_connection() {
    let mut world = World::in_memory();
    let (mut owner, mut other) = (manager(&mut world), manager(&mut world));
    assert_has(
        &ask(&mut owner, &mut world, "PUT /queues/mine", table! { "exclusive": true }),
        "201 ",
    );
    assert_has(
        &ask(&mut other, &mut world, "DELETE /queues/mine", table! {}),
        "400 'cannot obtain exclusive access",
    );
    assert_has(&other.send(&mut world, receiver(2, "/queues/mine"))[1], "amqp:resource-locked");
    assert_eq!(owner.send(&mut world, Close::default()), ["close"]);
    assert_has(&ask(&mut other, &mut world, "GET /queues/mine", table! {}), "404 ");
}
