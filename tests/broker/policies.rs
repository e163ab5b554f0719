//! Policies: arguments given by pattern, to queues and exchanges old and new.

use leveret::broker::definitions::Policy;
use leveret::broker::definitions::Rank;
use leveret::broker::definitions::pattern::Pattern;
use leveret::message::TableBuf;

use crate::table;
use crate::world::*;

fn put(world: &mut World, policy: Policy) {
    let vhost = world.broker.topology().vhost("/").unwrap();
    world.broker.set_policy(vhost, policy);
}

pub fn set_policy(world: &mut World, name: &str, pattern: &str, definition: TableBuf) {
    put(
        world,
        Policy::new(
            name,
            Rank::User,
            Pattern::new(pattern).unwrap(),
            "all",
            0,
            definition.as_table(),
        )
        .unwrap(),
    );
}

fn limit(name: &str, rank: Rank, priority: i64, length: i64) -> Policy {
    let definition = table! { "max-length": length };
    Policy::new(name, rank, Pattern::new("").unwrap(), "queues", priority, definition.as_table())
        .unwrap()
}

/// How many of ten messages the queue keeps.
fn room_in(world: &mut World, queue: &str) -> usize {
    world.run_until_idle();
    world.publish_all(queue, numbers(0..10));
    world.drain(queue).len()
}

#[test]
fn a_policy_reaches_old_and_new_queues_that_match_until_it_is_cleared() {
    let mut world = World::durable(1);
    let queues = ["jobs.old", "jobs.new", "other"];
    world.declare(queues[0], table! {});
    set_policy(&mut world, "short", "^jobs", table! { "max-length": 3 });
    queues[1..].iter().for_each(|queue| world.declare(queue, table! {}));
    assert_eq!(queues.map(|queue| room_in(&mut world, queue)), [3, 3, 10]);
    world.crash_later();
    assert_eq!(queues.map(|queue| room_in(&mut world, queue)), [3, 3, 10]);

    let vhost = world.broker.topology().vhost("/").unwrap();
    assert!(world.broker.clear_policy(vhost, Rank::User, "short"));
    assert_eq!(queues.map(|queue| room_in(&mut world, queue)), [10; 3]);
}

#[test]
fn the_highest_priority_applies_and_the_lowest_limit_holds() {
    let mut world = World::with_queue("plain");
    world.declare("own", table! { "x-max-length": 5 });
    put(&mut world, limit("low", Rank::User, 1, 2));
    put(&mut world, limit("high", Rank::User, 2, 7));
    assert_eq!(["plain", "own"].map(|queue| room_in(&mut world, queue)), [7, 5]);
    put(&mut world, limit("cap", Rank::Operator, 0, 4));
    assert_eq!(["plain", "own"].map(|queue| room_in(&mut world, queue)), [4, 4]);
}

#[test]
fn a_policy_with_a_key_that_a_queue_s_type_lacks_is_skipped_for_the_next() {
    let mut world = World::durable(1);
    world.declare("classic", table! {});
    world.declare("quorum", table! { "x-queue-type": "quorum" });
    put(&mut world, limit("fallback", Rank::User, -1, 7));
    for (definition, expected) in [
        (table! { "queue-mode": "lazy" }, [2, 7]),
        (table! { "dead-letter-strategy": "at-most-once" }, [7, 2]),
        (table! { "delivery-limit": 3 }, [2, 2]),
    ] {
        set_policy(&mut world, "first", "", definition.with("max-length", 2));
        assert_eq!(["classic", "quorum"].map(|queue| room_in(&mut world, queue)), expected);
        world.crash_later();
        assert_eq!(["classic", "quorum"].map(|queue| room_in(&mut world, queue)), expected);
    }
}

#[test]
fn a_policy_s_overflow_beats_the_argument_only_on_a_quorum_queue() {
    let mut world = World::durable(1);
    set_policy(&mut world, "full", "", table! { "overflow": "reject-publish", "max-length": 1 });
    for (kind, kept) in [("classic", "last"), ("quorum", "first")] {
        world.declare(kind, table! { "x-queue-type": kind, "x-overflow": "drop-head" });
        world.publish_all(kind, ["first", "last"]);
        assert_eq!(world.drain(kind), [kept]);
    }
}

#[test]
fn a_new_time_to_live_reaches_a_backlog_on_disk() {
    let mut world = World::paged();
    world.declare_mortal("jobs", table! {});
    world.publish_all("jobs", kilobytes(0..500));
    set_policy(&mut world, "stale", "^jobs$", table! { "message-ttl": 1000 });
    world.wait(1100);
    assert_eq!(world.count("dead"), Some(500));
}

#[test]
fn a_policy_gives_an_exchange_its_alternate() {
    let mut world = World::with_queue("lost");
    world.bind("lost", "amq.fanout", "");
    set_policy(&mut world, "net", "^amq.direct$", table! { "alternate-exchange": "amq.fanout" });
    world.run_until_idle();
    world.publish_with(("amq.direct", "nowhere"), transient(), "stray");
    assert_eq!(world.drain("lost"), ["stray"]);
}

#[test]
fn a_bad_policy_is_refused_by_name() {
    let cases = [
        ("", "all", table! { "ha-mode": "all" }, "'ha-mode'"),
        ("", "all", table! { "max-length": -1 }, "'max-length'"),
        ("", "all", table! {}, "empty"),
        ("", "things", table! { "max-length": 1 }, "'things'"),
        ("(", "all", table! { "max-length": 1 }, "pattern '('"),
    ];
    for (pattern, scope, definition, cause) in cases {
        let policy = Pattern::new(pattern)
            .and_then(|it| Policy::new("bad", Rank::User, it, scope, 0, definition.as_table()));
        assert_has(policy.err().unwrap().reason(), cause);
    }
}
