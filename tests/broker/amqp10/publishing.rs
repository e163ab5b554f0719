//! What a publisher is told, and when.

use leveret::protocols::amqp::codec::method::QueueDelete;
use leveret::protocols::amqp10::codec::*;

use super::peer::*;
use crate::table;
use crate::world::*;

fn to(address: &str, body: &str) -> Vec<u8> {
    [MessageProperties { to: Some(address), ..Default::default() }.to_bytes(), data(body)].concat()
}

#[test]
fn a_durable_message_is_accepted_only_after_the_sync() {
    let mut world = World::durable(1);
    world.declare("jobs", table! {});
    let mut peer = Peer::publisher(&mut world, Some("/queues/jobs"));
    world.hold_syncs(true);
    let frames = [durable("1"), durable("2"), data("3"), data("4")]
        .map(|message| encode_frame(peer.transfer(0), &message));
    assert_eq!(peer.send_bytes(&mut world, &frames.concat()), ["accepted 2-3"]);
    world.hold_syncs(false);
    assert_eq!(peer.heard(&mut world), ["accepted 0-1"]);
    world.cut_power();
    assert_eq!(world.drain("jobs"), ["1", "2"]);
}

#[test]
fn each_message_can_name_its_own_address_and_gets_its_own_outcome() {
    let mut world = World::with_queue("a b");
    world.declare("full", table! { "x-max-length": 0, "x-overflow": "reject-publish" });
    world.bind("a b", "amq.topic", "x/y");
    let mut peer = Peer::publisher(&mut world, None);
    for (message, outcome) in [
        (to("/queues/a%20b", "1"), "accepted 0-0"),
        (to("/exchanges/amq.topic/x%2Fy", "2"), "accepted 1-1"),
        (to("/exchanges/amq.topic", ""), "released 2-2"),
        (to("/queues/missing", ""), "released 3-3"),
        (to("/queues/full", ""), "rejected 4-4 amqp:resource-limit-exceeded"),
        (
            to("/exchanges/missing", ""),
            "rejected 5-5 amqp:not-found: no exchange 'missing' in vhost '/'",
        ),
        (to("/queue/a", ""), "rejected 6-6 amqp:precondition-failed: bad 'to' address"),
        (
            data(""),
            "rejected 7-7 amqp:precondition-failed: anonymous terminus requires 'to' address",
        ),
    ] {
        assert_has(&peer.publish(&mut world, &message).concat(), outcome);
    }
    assert_eq!(world.drain("a b"), ["1", "2"]);
    let settled = Transfer { settled: true, ..peer.transfer(0) };
    assert_has(
        &peer.send_with(&mut world, settled, &data(""))[0],
        "detach 0 amqp:precondition-failed",
    );
}

#[test]
fn messages_of_two_links_can_arrive_in_interleaved_pieces_or_be_aborted() {
    let mut world = World::with_queue("jobs");
    let mut peer = Peer::publisher(&mut world, Some("/queues/jobs"));
    peer.send(&mut world, sender(2, Some("/queues/jobs")));
    let (message, first, second, third) =
        (data("pieces"), peer.transfer(0), peer.transfer(2), peer.transfer(2));
    assert_eq!(
        peer.send_with(&mut world, Transfer { more: true, ..first }, &message[..2]),
        NOTHING
    );
    assert_eq!(
        peer.send_with(&mut world, Transfer { more: true, ..second }, &message[..7]),
        NOTHING
    );
    assert_eq!(
        peer.send(&mut world, Transfer { handle: 2, aborted: true, ..Default::default() }),
        NOTHING
    );
    assert_eq!(peer.send_with(&mut world, third, &data("whole")), ["accepted 2-2"]);
    assert_eq!(peer.send_with(&mut world, Transfer::default(), &message[2..]), ["accepted 0-0"]);
    assert_eq!(world.drain("jobs"), ["whole", "pieces"]);
}

#[test]
fn credit_is_given_again_before_it_runs_out() {
    let mut world = World::with_queue("jobs");
    let mut peer = Peer::publisher(&mut world, Some("/queues/jobs"));
    let frames: Vec<_> = (0..20_000)
        .map(|_| encode_frame(Transfer { settled: true, ..peer.transfer(0) }, &data("")))
        .collect();
    assert_eq!(
        peer.send_bytes(&mut world, &frames.concat()),
        ["flow 0: count 8192, credit 16384", "flow 0: count 16384, credit 16384"]
    );
    assert_eq!(world.count("jobs"), Some(20_000));
}

#[test]
fn a_link_to_a_deleted_queue_is_detached() {
    let mut world = World::with_queue("jobs");
    let mut peer = Peer::publisher(&mut world, Some("/queues/jobs"));
    world.must(QueueDelete { queue: "jobs", ..Default::default() });
    assert_eq!(
        peer.publish(&mut world, &data("")),
        ["released 0-0", "detach 0 amqp:resource-deleted: the queue has been deleted"]
    );
    assert_eq!(peer.publish(&mut world, &data("")), NOTHING);
}

#[test]
fn half_sent_messages_count_against_the_limits() {
    let mut world = World::with_queue("jobs");
    world.broker.edit_limits(|limits| (limits.message_size, limits.unfinished_size) = (3000, 4500));
    let mut peer = Peer::publisher(&mut world, Some("/queues/jobs"));
    let mut start = |world: &mut World, handle| {
        let transfer = Transfer { more: true, ..peer.transfer(handle) };
        peer.send(world, sender(handle + 1, Some("/queues/jobs")));
        peer.send_with(world, transfer, &[0; 2000]).concat()
    };
    assert_eq!([start(&mut world, 0), start(&mut world, 1)], ["", ""]);
    assert_has(&start(&mut world, 2), "end amqp:resource-limit-exceeded");

    let mut peer = Peer::publisher(&mut world, Some("/queues/jobs"));
    assert_has(
        &peer.publish(&mut world, &data(&"x".repeat(3000)))[0],
        "detach 0 amqp:link:message-size-exceeded",
    );
}

#[test]
fn a_publisher_waits_while_the_disk_is_full() {
    let mut world = World::durable(1);
    world.declare("jobs", table! {});
    let mut peer = Peer::publisher(&mut world, Some("/queues/jobs"));
    world.broker.set_disk_free_limit(u64::MAX);
    world.wait(11_000);
    assert_eq!(peer.publish(&mut world, &durable("1")), NOTHING);
    world.broker.set_disk_free_limit(0);
    world.wait(11_000);
    assert_eq!(peer.heard(&mut world).last().unwrap(), "accepted 0-0");
}
