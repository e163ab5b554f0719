//! Messages that die, and the count of deliveries that can kill them.

use std::time::Duration;

use leveret::broker::outcome::DropReason;
use leveret::message::TableBuf;
use leveret::protocols::amqp::codec::method::*;
use leveret::time::Time;

use crate::table;
use crate::world::*;

#[test]
fn a_retry_loop_keeps_one_entry_for_each_queue_and_reason() {
    let mut world = World::in_memory();
    world.declare("jobs", dead_letters_to("wait", table! {}));
    world.declare("wait", dead_letters_to("jobs", table! { "x-message-ttl": 10 }));
    let worker = world.worker("jobs", 0);
    world.publish("jobs", "resize");
    for tag in 1..=2000 {
        world.reject(worker, tag);
        world.wait(10);
    }
    let letters = world.letters(worker);
    assert_eq!(deaths(&letters[2000]), ["wait expired 2000", "jobs rejected 2000"]);
    assert_eq!(letters[2000].properties.len(), letters[1].properties.len());
}

#[test]
fn a_cycle_with_no_reject_in_it_ends_even_across_a_restart() {
    let mut world = World::durable(1);
    world.declare("a", dead_letters_to("b", table! { "x-message-ttl": 10 }));
    world.declare("b", dead_letters_to("a", table! { "x-message-ttl": 10 }));
    world.publish("a", "resize");
    world.wait(15);
    world.restart();
    assert_eq!([world.count("a"), world.count("b")], [Some(0), Some(1)]);
    world.wait(10);
    assert_eq!([world.count("a"), world.count("b")], [Some(0), Some(0)]);
}

#[test]
fn a_power_cut_finds_each_message_in_exactly_one_of_the_two_queues() {
    let mut partly_moved = 0;
    for turns in [0, 1, 2, 3, 4, 6, 9, 14, 20] {
        let mut world = World::durable(turns).with_budget(SMALL_BUDGET);
        world.declare_mortal("jobs", table! {});
        world.publish_all("jobs", kilobytes(0..600));
        let worker = world.worker("jobs", 0);
        world.wait(1000);
        world[worker].client.send(1, BasicNack { delivery_tag: 0, multiple: true, requeue: false });
        for _ in 0..turns {
            world.broker.request_sync();
            world.turn();
        }
        partly_moved +=
            usize::from(!world.broker.dead_letters().get(DropReason::Rejected).is_multiple_of(600));
        world.cut_power();
        world.wait(1000);
        let [dead, left] = ["dead", "jobs"].map(|queue| world.drain(queue));
        assert!([dead, left].concat() == kilobytes(0..600), "after {turns} turns");
    }
    assert!(partly_moved > 0, "no cut came in the middle");
}

fn at_least_once() -> TableBuf {
    let arguments = table! {
        "x-queue-type": "quorum",
        "x-overflow": "reject-publish",
        "x-dead-letter-strategy": "at-least-once",
        "x-message-ttl": 10,
    };
    dead_letters_to("dead", arguments)
}

#[test]
fn at_least_once_keeps_letters_until_their_queue_exists_and_has_room() {
    let mut world = World::durable(1);
    world.declare("jobs", at_least_once());
    world.publish_all("jobs", ["1", "2", "3"]);
    world.wait(5000);
    world.cut_power();
    world.declare("dead", table! { "x-max-length": 2, "x-overflow": "reject-publish" });
    world.wait(2000);
    assert_eq!(world.count("dead"), Some(2));
    assert_eq!(world.drain("dead"), ["1", "2", "3"]);
    world.wait(2000);
    assert_eq!(world.drain("dead"), NOTHING);
}

#[test]
fn many_stranded_letters_cost_little_while_they_wait_and_then_leave_at_once() {
    let mut world = World::in_memory();
    world.declare("jobs", at_least_once());
    world.publish_all("jobs", numbers(0..10_000));
    let steps = [(); 2].map(|()| {
        let before = world.broker.steps();
        world.wait(1000);
        world.broker.steps() - before
    });
    assert!(steps[1] < steps[0] / 5, "{steps:?}");
    world.declare("dead", table! {});
    world.wait(1000);
    assert_eq!(world.count("dead"), Some(10_000));
}

#[test]
fn a_message_dies_past_its_delivery_limit_and_its_count_outlives_restarts() {
    let mut world = World::durable(1);
    world.declare_mortal("jobs", table! { "x-delivery-limit": 2 });
    world.publish("jobs", "poison");
    for count in [None, Some("1"), Some("2")] {
        let worker = world.worker("jobs", 0);
        assert_eq!(header(&world.letters(worker)[0], "x-delivery-count").as_deref(), count);
        world.kill(worker);
        if count.is_none() { world.restart() } else { world.crash_later() }
    }
    assert_eq!(deaths(&world.drain_letters("dead")[0]), ["jobs delivery_limit 1"]);
}

#[test]
fn only_a_quorum_queue_with_somewhere_to_put_it_gives_up_on_a_message_unasked() {
    let quorum = table! { "x-queue-type": "quorum" };
    let cases = [
        (dead_letters_to("dead", quorum.clone()), 21),
        (dead_letters_to("dead", table! {}), 50),
        (quorum, 50),
    ];
    for (arguments, expected) in cases {
        let mut world = World::with_queue("dead");
        world.declare("jobs", arguments);
        let worker = world.worker("jobs", 0);
        world.publish("jobs", "poison");
        for _ in 1..50 {
            world.tell(worker, BasicRecover { requeue: true });
            world.wait(3000); // A quorum queue slows a message that keeps coming back.
        }
        assert_eq!(world.received(worker).len(), expected);
    }
}

#[test]
fn a_burst_of_dead_letters_passes_through_a_short_queue_whose_consumer_has_room() {
    let mut world = World::in_memory();
    world.declare("dead", table! { "x-max-length": 2, "x-overflow": "reject-publish" });
    world.declare("jobs", dead_letters_to("dead", table! { "x-message-ttl": 10 }));
    let listener = world.listener("dead");
    world.publish_all("jobs", numbers(0..50));
    world.wait(20);
    assert_eq!(world.received(listener), numbers(0..50));
}

#[test]
fn messages_rejected_just_before_their_queue_is_deleted_are_still_dead_lettered() {
    World::each(|mut world| {
        world.declare_mortal("jobs", table! {});
        world.publish_all("jobs", numbers(0..2000));
        let worker = world.worker("jobs", 0);
        assert_eq!(world.received(worker).len(), 2000);
        world.tell(worker, BasicNack { delivery_tag: 0, multiple: true, requeue: false });
        world.tell(worker, QueueDelete { queue: "jobs", ..Default::default() });
        world.rest();
        assert_eq!(world.count("jobs"), None);
        let letters = world.drain_letters("dead");
        assert_eq!(letters.len(), 2000);
        assert_eq!(deaths(&letters[1999]), ["jobs rejected 1"]);
        assert_eq!(world.broker.topology().queues.len(), 1);
    });
}

#[test]
fn a_queue_expires_only_after_its_expired_messages_have_gone_on() {
    let mut world = World::in_memory();
    world.declare_mortal("wait", table! { "x-message-ttl": 99, "x-expires": 100 });
    world.publish_all("wait", numbers(0..5000));
    let now = world.broker.now();
    world.node.begin_turn(Time { moment: now.moment + Duration::from_secs(1), ..now });
    world.broker.handle_timeouts(); // Both timers are due at once, as after a pause.
    world.wait(2000);
    assert_eq!([world.count("wait"), world.count("dead")], [None, Some(5000)]);
}

#[test]
fn a_length_limit_holds_through_a_burst_that_is_dead_lettered() {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", table! { "x-max-length": 5 });
    let client = world.connect();
    numbers(0..5000).iter().for_each(|body| world.send(client, ("", "jobs"), transient(), body));
    world.subscribe(client, BasicConsume { queue: "jobs", no_ack: true, ..Default::default() });
    assert_eq!(world.received(client), numbers(4995..5000));
    assert_eq!(world.count("dead"), Some(4995));
}

#[test]
fn dead_letters_that_wait_for_a_queue_count_towards_the_length_limit() {
    let mut world = World::in_memory();
    let arguments = table! {
        "x-queue-type": "quorum", "x-max-length": 3, "x-overflow": "reject-publish",
        "x-dead-letter-strategy": "at-least-once", "x-message-ttl": 1
    };
    world.declare("jobs", dead_letters_to("dead", arguments));
    for body in numbers(0..10) {
        world.publish("jobs", &body);
        world.wait(5);
    }
    world.declare("dead", table! {});
    world.wait(2000);
    assert_eq!(world.drain("dead"), numbers(0..3));
}

#[test]
fn room_that_comes_in_the_middle_of_a_retry_serves_the_letters_already_tried() {
    const COUNT: usize = 5000;
    let mut world = World::in_memory();
    world.declare("dead", table! { "x-max-length": COUNT as i64, "x-overflow": "reject-publish" });
    world.publish_all("dead", numbers(0..COUNT));
    world.declare("jobs", at_least_once());
    world.publish_all("jobs", numbers(0..COUNT));
    world.wait(100);

    // Any change to the routes has all the letters tried again, which takes several turns.
    world.declare("unrelated", table! {});
    world.now.moment = world.now.moment + std::time::Duration::from_secs(30);
    world.turn();
    world.must(QueuePurge { queue: "dead", ..Default::default() });
    assert_eq!(world.count("dead"), Some(COUNT as u32));
}
