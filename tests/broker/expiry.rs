//! Times to live and length limits, in memory, on disk and across restarts.

use leveret::message::Properties;
use leveret::protocols::amqp::codec::method::*;

use crate::table;
use crate::world::*;

#[test]
fn a_backlog_expires_on_time_and_in_order() {
    World::each(|mut world| {
        world.declare_mortal("jobs", table! { "x-message-ttl": 10_000 });
        world.publish_all("jobs", kilobytes(0..500));
        world.wait(5000);
        world.publish("jobs", "younger");
        world.wait(4900);
        assert_eq!(world.count("dead"), Some(0));
        world.wait(200);
        assert_eq!(world.count("jobs"), Some(1));
        assert!(world.drain("dead") == kilobytes(0..500));
    });
}

#[test]
fn a_time_to_live_runs_on_across_restarts_even_beyond_32_bits() {
    const LONG: u64 = 1 << 33;
    let mut world = World::durable(1);
    world.declare_mortal("jobs", table! { "x-message-ttl": LONG as i64 });
    world.publish_with(
        ("", "jobs"),
        Properties { expiration: Some(b"3000"), ..persistent() },
        "own",
    );
    world.publish("jobs", "queue's");
    world.wait(1000);
    world.restart();
    world.wait(1999);
    assert_eq!(world.count("dead"), Some(0));
    world.wait(1);
    assert_eq!(world.drain("dead"), ["own"]);
    world.crash_later();
    world.wait(LONG - 3001);
    assert_eq!(world.count("dead"), Some(0));
    world.wait(1);
    assert_eq!(world.drain("dead"), ["queue's"]);
}

#[test]
fn a_message_that_expired_while_unacked_dies_when_it_is_requeued() {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", table! { "x-message-ttl": 100 });
    let worker = world.worker("jobs", 0);
    world.publish("jobs", "resize");
    world.wait(1000);
    assert_eq!(world.count("dead"), Some(0));
    world.requeue(worker, 1);
    assert_eq!(world.heard(worker), ["resize"]);
    assert_eq!(world.drain("dead"), ["resize"]);
}

#[test]
fn with_no_time_to_live_a_message_reaches_only_a_consumer_that_has_room() {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", table! { "x-message-ttl": 0 });
    let worker = world.worker("jobs", 2);
    world.publish_all("jobs", numbers(1..=4));
    assert_eq!([world.received(worker), world.drain("dead")], [["1", "2"], ["3", "4"]]);
}

#[test]
fn a_queue_expires_only_while_unused_and_then_stays_gone() {
    let mut world = World::durable(1);
    world.declare("jobs", table! { "x-expires": 1000 });
    let worker = world.worker("jobs", 0);
    world.wait(5000);
    world.kill(worker);
    world.wait(999);
    world.restart();
    world.wait(999);
    assert_eq!(world.count("jobs"), Some(0));
    world.wait(999);
    world.publish("jobs", "publishing is no use");
    world.wait(1);
    assert_eq!(world.count("jobs"), None);
    world.crash_later();
    assert_eq!(world.count("jobs"), None);
}

#[test]
fn a_length_limit_drops_the_oldest_also_after_a_crash() {
    let bytes = kilobytes(300..600).concat().len() as i64;
    for limit in [table! { "x-max-length": 300 }, table! { "x-max-length-bytes": bytes }] {
        let mut world = World::paged();
        world.declare_mortal("jobs", limit);
        world.publish_all("jobs", kilobytes(0..500));
        world.crash_later();
        world.publish_all("jobs", kilobytes(500..600));
        assert_eq!(world.count("jobs"), Some(300));
        assert!(world.drain("jobs") == kilobytes(300..600));
        assert!(world.drain("dead") == kilobytes(0..300));
    }
}

#[test]
fn a_full_queue_that_rejects_says_so_and_unacked_messages_leave_room() {
    for (overflow, dead) in [("reject-publish", &[][..]), ("reject-publish-dlx", &["3"])] {
        let mut world = World::durable(1);
        world.declare_mortal("jobs", table! { "x-max-length": 2, "x-overflow": overflow });
        world.publish_all("jobs", ["1", "2"]);
        world.restart();
        let publisher = world.confirming();
        world.send(publisher, ("", "jobs"), persistent(), "3");
        assert_eq!(world.heard(publisher), ["nack 1"]);
        world.tell(publisher, BasicGet { queue: "jobs", ..Default::default() });
        world.send(publisher, ("", "jobs"), persistent(), "4");
        assert_eq!(world.heard(publisher), ["1", "ack 2"]);
        assert_eq!(world.drain("jobs"), ["2", "4"]);
        assert_eq!(world.drain("dead"), dead);
    }
}

#[test]
fn a_burst_passes_a_short_queue_whose_consumer_has_room() {
    for overflow in ["drop-head", "reject-publish"] {
        let mut world = World::in_memory();
        world.declare("jobs", table! { "x-max-length": 2, "x-overflow": overflow });
        let listener = world.listener("jobs");
        world.publish_all("jobs", numbers(0..10_000));
        assert_eq!(world.received(listener).len(), 10_000, "{overflow}");
    }
}
