//! Deduplication by queues and by exchanges.

use leveret::demo::ClientId;
use leveret::message::{ArrayBuf, Properties, TableBuf, Value};
use leveret::protocols::amqp::codec::method::*;

use crate::table;
use crate::world::*;

const JOBS: (&str, &str) = ("", "jobs");

fn deduplicating() -> TableBuf {
    table! { "x-message-deduplication": true }
}

/// The key is also the body.
fn send(world: &mut World, id: ClientId, to: (&str, &str), properties: Properties, key: &str) {
    let headers = table! { "x-deduplication-header": key };
    world.send(id, to, Properties { headers: Some(headers.as_table()), ..properties }, key);
}

fn publish(world: &mut World, to: (&str, &str), keys: &[&str]) {
    keys.iter().for_each(|key| send(world, world.me, to, persistent(), key));
    world.rest();
}

fn with_exchange(mut world: World, arguments: TableBuf) -> World {
    world.declare_exchange("once", "x-message-deduplication", arguments);
    world.declare("jobs", table! { "x-max-length": 3, "x-overflow": "reject-publish" });
    world.bind("jobs", "once", "");
    world
}

#[test]
fn a_queue_knows_a_key_for_as_long_as_it_holds_the_message() {
    World::each(|mut world| {
        world.declare("jobs", deduplicating());
        let idle = world.broker.memory().total().definitions;
        publish(&mut world, JOBS, &["a", "b", "a"]);
        world.publish_all("jobs", ["no key"; 2]);
        let worker = world.worker("jobs", 0);
        world.ack(worker, 2);
        publish(&mut world, JOBS, &["a", "b"]);
        assert_eq!(world.received(worker), ["a", "b", "no key", "no key", "b"]);
        assert_eq!(world.broker.activity().duplicates, 2);
        world.kill(worker);
        world.must(QueuePurge { queue: "jobs", ..Default::default() });
        assert_eq!(world.broker.memory().total().definitions, idle);
        publish(&mut world, JOBS, &["a"]);
        assert_eq!(world.drain("jobs"), ["a"]);
    });
}

#[test]
fn keys_that_are_decimals_arrays_or_tables_are_told_apart() {
    let mut world = World::durable(1);
    world.declare("jobs", deduplicating());
    for (name, number) in [("1", 1), ("2", 2), ("1", 1)] {
        let (array, table) = (ArrayBuf::from_iter([name]), table! { "id": name });
        for key in [Value::Decimal(2, number), (&array).into(), table.as_table().into()] {
            let headers = TableBuf::default().with("x-deduplication-header", key);
            let properties = Properties { headers: Some(headers.as_table()), ..persistent() };
            world.send(world.me, JOBS, properties, name);
        }
    }
    world.rest();
    assert_eq!(world.drain("jobs"), ["1", "1", "1", "2", "2", "2"]);
}

#[test]
fn a_key_that_is_a_table_is_the_same_in_any_order() {
    let mut world = World::durable(1);
    world.declare("jobs", deduplicating());
    for (key, body) in [(table! { "a": 1, "b": 2 }, "first"), (table! { "b": 2, "a": 1 }, "again")]
    {
        let headers = TableBuf::default().with("x-deduplication-header", key.as_table());
        let properties = Properties { headers: Some(headers.as_table()), ..persistent() };
        world.send(world.me, JOBS, properties, body);
    }
    world.rest();
    assert_eq!(world.drain("jobs"), ["first"]);
}

#[test]
fn a_key_outlives_its_message_by_the_cache_ttl_through_a_crash() {
    for kind in ["classic", "quorum"] {
        let mut world = World::durable(1);
        world.declare(
            "jobs",
            deduplicating().with("x-cache-ttl", 60_000).with("x-queue-type", kind),
        );
        publish(&mut world, JOBS, &["a"]);
        world.wait(100_000);
        assert_eq!(world.drain("jobs"), ["a"]);
        world.crash_later();
        world.wait(40_000);
        publish(&mut world, JOBS, &["a"]);
        assert_eq!(world.count("jobs"), Some(0));
        world.wait(20_000);
        publish(&mut world, JOBS, &["a"]);
        assert_eq!(world.count("jobs"), Some(1));
    }
}

#[test]
fn a_publisher_that_repeats_itself_after_power_cuts_stores_each_message_once() {
    for to in [JOBS, ("once", "")] {
        let (mut world, keys) = (World::paged(), numbers(0..200));
        world.declare_exchange("once", "x-message-deduplication", table! {});
        world.declare(
            "jobs",
            if to == JOBS {
                deduplicating()
            } else {
                table! {}
            },
        );
        world.bind("jobs", "once", "");
        for round in 1..=10 {
            let publisher = world.confirming();
            keys[..20 * round]
                .iter()
                .for_each(|key| send(&mut world, publisher, to, persistent(), key));
            match round % 2 {
                0 => assert!(
                    world.heard(publisher).last().unwrap().ends_with(&format!(" {}", 20 * round))
                ),
                _ => world.turn(),
            }
            world.cut_power();
        }
        assert_eq!(world.drain("jobs"), keys);
    }
}

#[test]
fn a_transient_message_does_not_stand_in_for_a_persistent_one() {
    let mut world = World::durable(1);
    world.declare("jobs", deduplicating());
    let publisher = world.confirming();
    for properties in [Properties::default(), persistent(), Properties::default(), persistent()] {
        send(&mut world, publisher, JOBS, properties, "a");
    }
    world.rest();
    assert_eq!(world.count("jobs"), Some(2));
    world.crash_later();
    assert_eq!(world.drain("jobs"), ["a"]);
}

#[test]
fn a_dead_letter_is_never_a_duplicate_and_its_key_is_remembered() {
    let mut world = World::in_memory();
    world.declare("dead", deduplicating());
    world.declare("jobs", dead_letters_to("dead", deduplicating().with("x-message-ttl", 0)));
    publish(&mut world, JOBS, &["a"]);
    publish(&mut world, JOBS, &["a"]);
    publish(&mut world, ("", "dead"), &["a"]);
    assert_eq!(world.drain("dead"), ["a", "a"]);
}

#[test]
fn a_refused_publish_leaves_no_key() {
    for (to, overflow) in
        [(JOBS, "reject-publish"), (JOBS, "reject-publish-dlx"), (("once", ""), "reject-publish")]
    {
        let mut world = World::in_memory();
        world.declare_exchange("once", "x-message-deduplication", table! {});
        let limits = table! { "x-max-length": 1, "x-overflow": overflow, "x-cache-ttl": 9000 };
        world.declare_mortal("jobs", limits.with("x-message-deduplication", to == JOBS));
        world.bind("jobs", "once", "");
        publish(&mut world, to, &["a", "b"]);
        assert_eq!(world.drain("jobs"), ["a"]);
        publish(&mut world, to, &["a", "b"]);
        assert_eq!(world.drain("jobs"), ["b"]);
    }
}

#[test]
fn an_exchange_forgets_the_oldest_key_past_its_size_and_any_key_after_its_time() {
    let mut world =
        with_exchange(World::in_memory(), table! { "x-cache-size": 2, "x-cache-ttl": 1000 });
    publish(&mut world, ("once", ""), &["a", "b", "a", "c"]);
    assert_eq!(world.drain("jobs"), ["a", "b", "c"]);
    publish(&mut world, ("once", ""), &["b", "c", "a"]);
    assert_eq!(world.drain("jobs"), ["a"]);
    world.wait(1000);
    publish(&mut world, ("once", ""), &["c"]);
    assert_eq!(world.drain("jobs"), ["c"]);
}

#[test]
fn a_transaction_is_deduplicated_at_its_commit() {
    let mut world = with_exchange(World::durable(1), table! {});
    world.must(TxSelect {});
    publish(&mut world, ("once", ""), &["a"]);
    world.must(TxRollback {});
    publish(&mut world, ("once", ""), &["a", "a", "b"]);
    world.must(TxCommit {});
    assert_eq!(world.drain("jobs"), ["a", "b"]);
}

#[test]
fn a_stream_deduplicates_too() {
    let mut world = World::durable(1);
    world.declare("jobs", deduplicating().with("x-queue-type", "stream"));
    publish(&mut world, JOBS, &["a", "b", "a"]);
    world.crash_later();
    publish(&mut world, JOBS, &["b", "c"]);
    assert_eq!(world.count("jobs"), Some(3));
}
