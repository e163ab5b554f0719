//! Priorities of messages and of consumers.

use leveret::message::Properties;
use leveret::protocols::amqp::codec::method::*;

use crate::table;
use crate::world::*;

fn urgent(priority: u8) -> Properties<'static> {
    Properties { priority: Some(priority), ..persistent() }
}

#[test]
fn a_backlog_on_disk_leaves_by_priority_and_then_by_age_after_a_crash() {
    let mut world = World::paged();
    world.declare("jobs", table! { "x-max-priority": 2 });
    for (number, body) in kilobytes(0..800).iter().enumerate() {
        world.publish_with(("", "jobs"), urgent(number as u8 % 4), body);
    }
    let worker = world.worker("jobs", 500);
    world.kill(worker);
    world.crash_later();
    let mut expected: Vec<usize> = (0..800).collect();
    expected.sort_by_key(|number| 2 - (number % 4).min(2));
    assert!(world.drain("jobs") == kilobytes(expected));
}

#[test]
fn an_urgent_message_expires_on_time_though_an_older_one_lives_longer() {
    World::each(|mut world| {
        world.declare_mortal("jobs", table! { "x-max-priority": 9 });
        world.publish_with(
            ("", "jobs"),
            Properties { expiration: Some(b"60000"), ..urgent(1) },
            "low",
        );
        world.publish_with(
            ("", "jobs"),
            Properties { expiration: Some(b"100"), ..urgent(9) },
            "high",
        );
        world.wait(100);
        assert_eq!(world.drain("dead"), ["high"]);
        world.wait(59_900);
        assert_eq!(world.drain("dead"), ["low"]);
    });
}

#[test]
fn a_quorum_queue_lets_one_normal_message_through_for_two_urgent_ones() {
    let mut world = World::in_memory();
    world.declare("jobs", table! { "x-queue-type": "quorum" });
    world.publish_all("jobs", ["n"; 5]);
    assert_eq!(world.drain("jobs").concat(), "nnnnn");
    world.publish_all("jobs", ["n"; 3]);
    (0..4).for_each(|_| world.publish_with(("", "jobs"), urgent(5), "U"));
    assert_eq!(world.drain("jobs").concat(), "UUnUUnn");
}

#[test]
fn a_lower_consumer_gets_only_what_the_higher_has_no_room_for() {
    let mut world = World::with_queue("jobs");
    let (low, high) = (world.worker("jobs", 0), world.connect());
    world.call(high, BasicQos { prefetch_count: 2, ..Default::default() });
    let first = table! { "x-priority": 5 };
    world.subscribe(
        high,
        BasicConsume { queue: "jobs", arguments: first.as_table(), ..Default::default() },
    );
    world.publish_all("jobs", numbers(1..=3));
    world.ack(high, 1);
    world.publish_all("jobs", numbers(4..=5));
    assert_eq!([world.received(high), world.received(low)], [&["1", "2", "4"][..], &["3", "5"]]);
}

#[test]
fn a_single_active_consumer_hands_over_in_order() {
    let mut world = World::in_memory();
    world.declare("jobs", table! { "x-single-active-consumer": true });
    let [first, second, third] = [(); 3].map(|()| world.worker("jobs", 2));
    world.publish_all("jobs", numbers(1..=3));
    assert_eq!(world.received(first), ["1", "2"]);
    assert_eq!(world.heard(second), NOTHING);
    world.hang_up(first);
    world.kill(second);
    world.ack(third, 1);
    assert_eq!(world.heard(third), ["1 again", "2 again", "3"]);
}
