//! Logins, time-outs and permissions, and that bad input ends only its own link, session or connection.

use leveret::broker::definitions::access::Permission;
use leveret::protocols::amqp10::codec::*;

use super::management::{manager, send_request};
use super::peer::*;
use crate::table;
use crate::world::*;

#[test]
fn a_client_must_log_in_with_sasl() {
    let mut world = World::in_memory();
    let offer = "mechanisms [PLAIN, AMQPLAIN, ANONYMOUS]";
    for (mechanism, response, outcome) in [
        ("PLAIN", "\0guest\0guest", 0),
        ("ANONYMOUS", "", 0),
        ("PLAIN", "\0guest\0wrong", 1),
        ("EXTERNAL", "", 1),
    ] {
        let mut peer = Peer::new(&mut world);
        let mut heard = peer.log_in(&mut world, mechanism, response.as_bytes());
        world.wait(3000);
        heard.extend(peer.heard(&mut world));
        assert_eq!(heard, ["header 3", offer, &format!("outcome {outcome}")]);
        assert_eq!(world.is_connected(peer.id), outcome == 0);
    }
    let mut peer = Peer::new(&mut world);
    assert_eq!(peer.send_bytes(&mut world, &frame::AMQP_HEADER[..5]), NOTHING);
    assert_eq!(peer.send_bytes(&mut world, &frame::AMQP_HEADER[5..]), ["header 3"]);
    assert!(!world.is_connected(peer.id));
}

#[test]
fn a_refused_open_is_answered_and_then_closed_with_its_cause() {
    for (open, cause) in [
        (
            Open { hostname: Some("vhost:missing"), ..Default::default() },
            "amqp:not-allowed: vhost missing not found",
        ),
        (
            Open { max_frame_size: Some(100), ..Default::default() },
            "max-frame-size 100 is less than 512",
        ),
        (
            Open { idle_time_out: Some(10), ..Default::default() },
            "idle-time-out is less than 1000 ms",
        ),
    ] {
        let mut world = World::in_memory();
        let mut peer = Peer::new(&mut world);
        let heard = peer.open(&mut world, open);
        assert_eq!((heard.len(), &*heard[0], world.is_connected(peer.id)), (2, "open", false));
        assert_has(&heard[1], cause);
    }
}

#[test]
fn idle_time_outs_hold_in_both_directions() {
    let mut world = World::in_memory();
    let mut peer = Peer::new(&mut world);
    peer.open(
        &mut world,
        Open { hostname: Some("any.host"), idle_time_out: Some(20_000), ..Default::default() },
    );
    world.wait(50_000);
    assert_eq!(peer.send_bytes(&mut world, &frame::EMPTY), ["empty"; 5]);
    world.wait(50_000);
    assert!(world.is_connected(peer.id));
    world.wait(11_000);
    assert!(!world.is_connected(peer.id));
}

#[test]
fn a_refused_link_leaves_its_session_working() {
    let mut world = World::with_queue("q");
    let mut peer = Peer::connect(&mut world);
    let with_source = |source| Attach { source: Some(source), ..receiver(0, "") };
    let sql = map(&[(Value::symbol("f"), Value::decode(b"\x00\xa3\x0famqp:sql-filter\xa1\x00"))]);
    for (attach, cause) in [
        (sender(0, Some("/queues/missing")), "amqp:not-found: no queue 'missing' in vhost '/'"),
        (
            sender(0, Some("/exchanges/missing/key")),
            "amqp:not-found: no exchange 'missing' in vhost '/'",
        ),
        (sender(0, Some("/exchanges/amq.rabbitmq.trace")), "amqp:unauthorized-access"),
        (sender(0, Some("/exchanges/amq.default/q")), "amqp:invalid-field"),
        (sender(0, Some("/queues/%zz")), "amqp:invalid-field"),
        (sender(0, Some("/queue/q")), "version 1 addresses are not supported"),
        (receiver(0, "/queues/missing"), "amqp:not-found"),
        (receiver(0, "/exchanges/amq.topic/key"), "amqp:invalid-field"),
        (
            Attach { target: Some(TargetTerminus::Coordinator(Coordinator {})), ..sender(0, None) },
            "amqp:not-implemented: Transactions not supported",
        ),
        (
            Attach { rcv_settle_mode: Some(1), ..sender(0, None) },
            "rcv-settle-mode second not supported",
        ),
        (with_source(Source { dynamic: true, ..Default::default() }), "amqp:not-implemented"),
        (
            with_source(Source {
                address: Some("/queues/q"),
                filter: Value::decode(&sql),
                ..Default::default()
            }),
            "amqp:sql-filter is not supported",
        ),
    ] {
        let heard = peer.send(&mut world, attach);
        assert_eq!(heard[0], "attach 0 refused");
        assert_has(&heard[1], cause);
        assert_eq!(peer.send(&mut world, Detach { handle: 0, closed: true, error: None }), NOTHING);
    }
    peer.send(&mut world, sender(0, Some("/queues/q")));
    assert_eq!(peer.publish(&mut world, &data("")), ["accepted 0-0"]);
}

#[test]
fn bad_input_ends_no_more_than_it_must() {
    let transfer = Transfer { delivery_id: Some(0), ..Default::default() };
    let forged = [
        MessageProperties { user_id: Some(Binary(b"ann")), ..Default::default() }.to_bytes(),
        data(""),
    ]
    .concat();
    let on_channel = |channel, begin| {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, channel, begin);
        bytes
    };
    for (bytes, answer) in [
        (encode_frame(transfer, b"\xff"), "detach 0 amqp:decode-error"),
        (encode_frame(transfer, b""), "detach 0 amqp:decode-error: message has no body"),
        (
            encode_frame(transfer, &forged),
            "detach 0 amqp:unauthorized-access: user_id property set to 'ann'",
        ),
        (encode_frame(Transfer::default(), &data("")), "detach 0 amqp:invalid-field"),
        (
            encode_frame(Transfer { message_format: Some(1), ..transfer }, &data("")),
            "detach 0 amqp:not-implemented",
        ),
        (
            encode_frame(Transfer { handle: 4, ..transfer }, &data("")),
            "end amqp:session:unattached-handle",
        ),
        (encode_frame(sender(0, None), b""), "end amqp:session:handle-in-use"),
        (encode_frame(sender(256, None), b""), "end amqp:resource-limit-exceeded"),
        (on_channel(0, Begin::default()), "end amqp:illegal-state"),
        (
            on_channel(64, Begin::default()),
            "close amqp:connection:framing-error: channel number (64) exceeds",
        ),
        (
            b"\0\0\0\x0c\x02\0\0\0\0\x53\x16\x45".to_vec(),
            "close amqp:decode-error: the field detach.handle is missing",
        ),
        (
            b"\x7f\0\0\0\x02\0\0\0".to_vec(),
            "close amqp:connection:framing-error: the frame is larger than max-frame-size",
        ),
        (b"\0\0\0\x08\x01\0\0\0".to_vec(), "close amqp:connection:framing-error"),
    ] {
        let mut world = World::with_queue("q");
        let mut peer = Peer::publisher(&mut world, Some("/queues/q"));
        let heard = peer.send_bytes(&mut world, &bytes);
        assert!(
            matches!(&heard[..], [line] if line.starts_with(answer)),
            "{heard:?} is not {answer}"
        );
        assert_eq!(
            (world.is_connected(peer.id), world.count("q")),
            (!answer.starts_with("close"), Some(0))
        );
    }
}

#[test]
fn permissions_are_checked_on_links_and_requests() {
    let mut world = World::with_queue("q");
    let (mut early, mut peer) =
        (Peer::publisher(&mut world, Some("/queues/q")), manager(&mut world));
    let nothing = Permission::new("", "", "").unwrap();
    world.broker.edit_user("guest", |user| _ = user.permissions.insert("/".into(), nothing));
    assert_has(&early.publish(&mut world, &data(""))[0], "detach 0 amqp:unauthorized-access");
    assert_has(&peer.send(&mut world, sender(2, Some("/queues/q")))[1], "amqp:unauthorized-access");
    assert_has(&peer.send(&mut world, receiver(3, "/queues/q"))[1], "amqp:unauthorized-access");
    assert_has(
        &send_request(&mut peer, &mut world, "DELETE /queues/q", table! {})[0],
        "amqp:unauthorized-access",
    );
}

#[test]
fn a_shutdown_accepts_what_it_has_synced_and_then_closes() {
    let mut world = World::durable(1);
    world.declare("jobs", table! {});
    let mut peer = Peer::publisher(&mut world, Some("/queues/jobs"));
    world.hold_syncs(true);
    peer.publish(&mut world, &durable("1"));
    world.restart();
    let heard = peer.heard(&mut world);
    assert_eq!(heard[0], "accepted 0-0");
    assert_has(&heard[1], "close amqp:connection:forced");
}
