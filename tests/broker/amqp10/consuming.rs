//! Credit, windows, and a consumer's outcomes.

use leveret::protocols::amqp::codec::method::QueueDelete;
use leveret::protocols::amqp10::codec::*;
use leveret::protocols::amqp10::message::Sections;

use super::peer::*;
use crate::table;
use crate::world::*;

fn bodies(peer: &Peer) -> Vec<String> {
    let body = |message| match Sections::parse(message).unwrap().value {
        Value::Binary(body) => String::from_utf8(body.to_vec()).unwrap(),
        other => panic!("{other:?}"),
    };
    peer.messages.iter().map(|message| body(message)).collect()
}

fn modified(delivery_failed: bool, undeliverable_here: bool) -> DeliveryState<'static> {
    DeliveryState::Modified(Modified { delivery_failed, undeliverable_here, ..Default::default() })
}

#[test]
fn credit_counts_from_the_deliveries_that_the_client_has_seen() {
    let mut world = World::with_queue("jobs");
    world.publish_all("jobs", numbers(0..9));
    let mut peer = Peer::consumer(&mut world, "/queues/jobs");
    assert_eq!(peer.grant(&mut world, 0, 2), ["transfer 1: 0", "transfer 1: 1"]);
    assert_eq!(peer.settle(&mut world, 0, 1, ACCEPTED), NOTHING);
    assert_eq!(peer.grant(&mut world, 0, 3), ["transfer 1: 2"]);
    assert_eq!(
        peer.send(&mut world, Flow { echo: true, ..peer.flow(0, 1) }),
        ["flow 1: count 3, credit 0, available 6"]
    );
    world.kill(peer.id);
    assert_eq!(world.drain("jobs"), numbers(2..9));
}

#[test]
fn a_drain_ends_after_all_that_the_queue_has_even_from_disk() {
    World::each(|mut world| {
        world.declare("jobs", table! {});
        world.publish_all("jobs", kilobytes(0..1000));
        let mut peer = Peer::consumer(&mut world, "/queues/jobs");
        let heard = peer.send(&mut world, Flow { drain: true, ..peer.flow(0, 10) });
        assert_eq!(
            heard[9..],
            ["transfer 1: 9", "flow 1: count 10, credit 0, available 990, drained"]
        );
        let heard = peer.send(&mut world, Flow { drain: true, ..peer.flow(10, 2000) });
        assert_eq!(
            heard[989..],
            ["transfer 1: 999", "flow 1: count 2010, credit 0, available 0, drained"]
        );
        world.publish("jobs", "late");
        assert_eq!(peer.heard(&mut world), NOTHING);
    });
}

#[test]
fn a_closed_window_holds_back_the_rest_of_a_message_and_the_end_of_a_drain() {
    let mut world = World::with_queue("jobs");
    let messages = ["x".repeat(1200), "small".into()];
    world.publish_all("jobs", &messages);
    let mut peer = Peer::new(&mut world);
    peer.window = 2;
    peer.open(&mut world, Open { max_frame_size: Some(512), ..Default::default() });
    peer.begin(&mut world);
    peer.send(&mut world, receiver(1, "/queues/jobs"));
    assert_eq!(
        peer.send(&mut world, Flow { drain: true, ..peer.flow(0, 5) }),
        ["transfer 1: 0 more", "transfer 1: 0 more"]
    );
    peer.window = 1;
    let open_window = |peer: &Peer| Flow { handle: None, ..peer.flow(0, 0) };
    assert_eq!(peer.send(&mut world, open_window(&peer)), ["transfer 1: continued"]);
    assert_eq!(
        peer.send(&mut world, open_window(&peer)),
        ["transfer 1: 1", "flow 1: count 5, credit 0, available 0, drained"]
    );
    assert_eq!(bodies(&peer), messages);
}

#[test]
fn a_large_message_goes_out_in_frames_of_the_agreed_size() {
    let mut world = World::with_queue("jobs");
    let large: String = (0..200_000).map(|number| number.to_string()).collect();
    world.publish("jobs", &large);
    let mut peer = Peer::consumer(&mut world, "/queues/jobs");
    assert_eq!(peer.grant(&mut world, 0, 1).len(), large.len().div_ceil(128 << 10));
    assert!(bodies(&peer) == [large]);
}

#[test]
fn only_failures_are_counted_in_the_header_on_every_queue() {
    for kind in ["classic", "quorum"] {
        let mut world = World::durable(1);
        world.declare("jobs", table! { "x-queue-type": kind });
        world.publish("jobs", "job");
        let mut peer = Peer::consumer(&mut world, "/queues/jobs");
        peer.grant(&mut world, 0, 10);
        assert_has(&peer.last_message(), "header[true, _, _, true, 0]");
        for (id, (outcome, failures)) in
            (0..).zip([(RELEASED, 0), (modified(true, false), 1), (modified(false, false), 1)])
        {
            peer.settle(&mut world, id, id, outcome);
            assert_has(&peer.last_message(), &format!("header[true, _, _, false, {failures}]"));
        }
        assert_eq!(
            peer.send(&mut world, Detach { handle: 1, closed: true, error: None }),
            ["detach 1"]
        );
        for failures in [1, 2] {
            let mut next = Peer::consumer(&mut world, "/queues/jobs");
            next.grant(&mut world, 0, 1);
            assert_has(&next.last_message(), &format!("header[true, _, _, false, {failures}]"));
            world.kill(next.id);
        }
    }
}

#[test]
fn rejected_and_undeliverable_messages_are_dead_lettered_with_their_history() {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", table! {});
    let expiring =
        [Header { ttl: Some(9000), ..Default::default() }.to_bytes(), data("1")].concat();
    let mut publisher = Peer::publisher(&mut world, Some("/queues/jobs"));
    publisher.publish(&mut world, &expiring);
    world.publish("jobs", "2");
    let mut peer = Peer::consumer(&mut world, "/queues/jobs");
    peer.grant(&mut world, 0, 2);
    let unsettled = Disposition {
        role: Role::Receiver,
        first: 1,
        state: Some(modified(false, true)),
        ..Default::default()
    };
    assert_eq!(peer.send(&mut world, unsettled), ["modified 1-1"]);
    peer.settle(&mut world, 0, 99, REJECTED);

    let mut inspector = Peer::consumer(&mut world, "/queues/dead");
    inspector.grant(&mut world, 0, 2);
    assert_eq!(bodies(&inspector), ["2", "1"]);
    let time = "Timestamp(1893499200000)";
    let death = format!(
        "ttl: 9000, queue: 'jobs', reason: rejected, count: Ulong(1), first-time: {time}, last-time: {time}"
    );
    assert_has(
        &inspector.last_message(),
        &format!("x-opt-deaths: [{{{death}, exchange: '', routing-keys: ['jobs']}}]"),
    );
    assert_has(&inspector.last_message(), "x-first-death-queue: 'jobs'");
    assert_has(&inspector.last_message(), "header[false, _, _, false, 0]");
}

#[test]
fn a_detach_requeues_only_its_own_links_messages() {
    let mut world = World::with_queue("a");
    world.declare("b", table! {});
    let mut peer = Peer::consumer(&mut world, "/queues/a");
    peer.send(&mut world, receiver(2, "/queues/b"));
    peer.grant(&mut world, 0, 1);
    peer.send(&mut world, Flow { handle: Some(2), ..peer.flow(0, 1) });
    ["a", "b"].into_iter().for_each(|queue| world.publish(queue, ""));
    peer.send(&mut world, Detach { handle: 2, closed: true, error: None });
    assert_eq!((world.count("a"), world.count("b")), (Some(0), Some(1)));
    world.must(QueueDelete { queue: "a", ..Default::default() });
    assert_eq!(
        peer.heard(&mut world),
        ["detach 1 amqp:resource-deleted: the queue has been deleted"]
    );
}

#[test]
fn a_message_that_is_too_large_for_its_link_ends_the_session_and_is_kept() {
    let mut world = World::with_queue("jobs");
    let mut peer = Peer::connect(&mut world);
    peer.send(&mut world, Attach { max_message_size: Some(100), ..receiver(1, "/queues/jobs") });
    peer.grant(&mut world, 0, 1);
    world.publish("jobs", &"x".repeat(100));
    assert_has(&peer.heard(&mut world).concat(), "end amqp:link:message-size-exceeded");
    assert_eq!(world.count("jobs"), Some(1));
}

#[test]
fn a_stream_is_read_from_an_offset() {
    let mut world = World::durable(1);
    world.declare("log", table! { "x-queue-type": "stream" });
    let mut publisher = Peer::publisher(&mut world, Some("/queues/log"));
    numbers(0..3).iter().for_each(|body| _ = publisher.publish(&mut world, &durable(body)));
    let spec = Value::decode(b"\x00\xa3\x1brabbitmq:stream-offset-spec\x53\x01");
    let filter = map(&[(Value::symbol("from"), spec)]);
    let source = Source {
        address: Some("/queues/log"),
        filter: Value::decode(&filter),
        ..Default::default()
    };
    let mut peer = Peer::connect(&mut world);
    peer.send(&mut world, Attach { source: Some(source), ..receiver(1, "") });
    assert_has(
        peer.send(&mut world, Flow { drain: true, ..peer.flow(0, 5) }).last().unwrap(),
        "count 5, credit 0",
    );
    assert_eq!(bodies(&peer), ["1", "2"]);
    assert_has(&peer.last_message(), "x-stream-offset: Long(2)");
}

#[test]
fn a_dynamic_source_is_a_queue_that_ends_with_its_link() {
    for capability in ["rabbitmq:volatile-queue", "temporary-queue"] {
        let mut world = World::in_memory();
        let mut caller = Peer::connect(&mut world);
        let source =
            Source { dynamic: true, capabilities: Value::symbol(capability), ..Default::default() };
        let attach = Attach {
            source: Some(source),
            snd_settle_mode: Some(SENDER_SETTLED),
            ..receiver(1, "")
        };
        let address = caller.send(&mut world, attach)[0].replace("attach 1 ", "");
        caller.grant(&mut world, 0, 1);
        let mut server = Peer::publisher(&mut world, Some(&address));
        assert_eq!(server.publish(&mut world, &data("pong")), ["accepted 0-0"]);
        assert_eq!(caller.heard(&mut world), ["transfer 1: 0 settled"]);
        caller.send(&mut world, Detach { handle: 1, closed: true, error: None });
        assert_has(&server.send(&mut world, sender(2, Some(&address)))[1], "amqp:not-found");
    }
}

#[test]
fn a_failed_message_waits_for_its_retry_and_a_released_one_does_not() {
    let mut world = World::durable(1);
    let retries = table! { "x-delayed-retry-type": "failed", "x-delayed-retry-min": 1000 };
    world.declare("jobs", retries.with("x-queue-type", "quorum"));
    world.publish("jobs", "job");
    let mut peer = Peer::consumer(&mut world, "/queues/jobs");
    peer.grant(&mut world, 0, 10);
    assert_eq!(peer.settle(&mut world, 0, 0, RELEASED), ["transfer 1: 1"]);
    assert_eq!(peer.settle(&mut world, 1, 1, modified(true, false)), NOTHING);
    world.wait(1100);
    assert_eq!(peer.heard(&mut world), ["transfer 1: 2"]);
    assert_has(&peer.last_message(), "header[true, _, _, false, 1]");
    assert_has(&peer.last_message(), "x-acquired-count: Long(2)");
}
