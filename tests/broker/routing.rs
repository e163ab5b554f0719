//! Which queues a message reaches.

use std::collections::BTreeSet;

use fastrand::Rng;
use leveret::message::Properties;
use leveret::protocols::amqp::codec::method::*;

use crate::table;
use crate::world::*;

fn matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        (["#", rest @ ..], _) => (0..=key.len()).any(|taken| matches(rest, &key[taken..])),
        ([word, rest @ ..], [first, others @ ..]) => {
            ["*", first].contains(word) && matches(rest, others)
        }
        _ => pattern.is_empty() && key.is_empty(),
    }
}

fn words(key: &str) -> Vec<&str> {
    key.split('.').filter(|_| !key.is_empty()).collect()
}

#[test]
fn topics_route_as_a_naive_matcher_does_while_bindings_come_and_go() {
    let (mut world, mut random) = (World::in_memory(), Rng::with_seed(1));
    let (queues, exchange) = (["one", "two", "three"], "amq.topic");
    let listeners = queues.map(|queue| {
        world.declare(queue, table! {});
        world.listener(queue)
    });
    let any_key = |random: &mut Rng| {
        let words = (0..random.u8(..6)).map(|_| ["a", "a", "b", "", "*", "#"][random.usize(..6)]);
        words.collect::<Vec<_>>().join(".")
    };
    let mut bindings = BTreeSet::new();
    for _ in 0..1000 {
        let (queue, pattern) = (queues[random.usize(..3)], any_key(&mut random));
        world.bind(queue, exchange, &pattern);
        bindings.insert((queue, pattern));
        if bindings.len() > 12 {
            let (queue, pattern) = random.choice(&bindings).unwrap().clone();
            world.must(QueueUnbind {
                queue,
                exchange,
                routing_key: &pattern,
                ..Default::default()
            });
            bindings.remove(&(queue, pattern));
        }
        let key = any_key(&mut random);
        world.publish_with((exchange, &key), transient(), "");
        for (queue, listener) in queues.into_iter().zip(listeners) {
            let mut own = bindings.iter().filter(|binding| binding.0 == queue);
            let copies =
                usize::from(own.any(|(_, pattern)| matches(&words(pattern), &words(&key))));
            assert_eq!(world.received(listener).len(), copies, "'{key}' to {queue}: {bindings:?}");
        }
    }
}

#[test]
fn dozens_of_hashes_cost_no_more_than_pattern_times_key_and_give_one_copy() {
    let mut world = World::with_queue("jobs");
    world.bind("jobs", "amq.topic", &format!("{}z", "#.a.".repeat(40)));
    for (last, copies) in [("y", 0), ("z", 1)] {
        let before = world.broker.steps();
        world.publish_with(("amq.topic", &format!("{}{last}", "a.".repeat(100))), transient(), "");
        assert!(world.broker.steps() - before < 81 * 101);
        assert_eq!(world.count("jobs"), Some(copies));
    }
}

#[test]
fn cycles_of_exchanges_and_alternates_give_one_copy() {
    let mut world = World::with_queue("jobs");
    world.declare_exchange("a", "direct", table! { "alternate-exchange": "b" });
    world.declare_exchange("b", "direct", table! { "alternate-exchange": "a" });
    for (source, destination) in [("a", "b"), ("b", "a"), ("a", "a")] {
        world.must(ExchangeBind { source, destination, routing_key: "key", ..Default::default() });
        world.bind("jobs", source, "key");
    }
    world.publish_with(("a", "key"), transient(), "bound");
    world.publish_with(("a", "other"), transient(), "unbound");
    assert_eq!(world.drain("jobs"), ["bound"]);
}

/// The keys that each queue gets, out of 3000.
fn shares(world: &mut World, queues: &[&str]) -> Vec<BTreeSet<String>> {
    let me = world.me;
    numbers(0..3000).iter().for_each(|key| world.send(me, ("hash", key), transient(), key));
    queues.iter().map(|queue| world.drain(queue).into_iter().collect()).collect()
}

#[test]
fn a_consistent_hash_spreads_by_weight_and_moves_keys_only_to_a_new_queue() {
    let mut world = World::durable(1);
    world.declare_exchange("hash", "x-consistent-hash", table! {});
    let add = |world: &mut World, queue, weight| {
        world.declare(queue, table! {});
        world.bind(queue, "hash", weight);
    };
    [("a", "1"), ("b", "2"), ("c", "3")].into_iter().for_each(|it| add(&mut world, it.0, it.1));
    let before = shares(&mut world, &["a", "b", "c"]);
    for (share, fair) in before.iter().zip([500, 1000, 1500]) {
        assert!(share.len().abs_diff(fair) < 100, "{} is far from {fair}", share.len());
    }
    world.restart();
    assert_eq!(shares(&mut world, &["a", "b", "c"]), before);

    add(&mut world, "d", "2");
    let after = shares(&mut world, &["a", "b", "c", "d"]);
    assert!(after.iter().zip(&before).all(|(after, before)| after.is_subset(before)));
    assert_eq!(after.iter().map(BTreeSet::len).sum::<usize>(), 3000);
    assert!(after[3].len().abs_diff(750) < 100);
}

#[test]
fn a_direct_reply_reaches_its_caller_and_never_comes_back() {
    let mut world = World::with_queue("calls");
    let (caller, server) = (world.listener("amq.rabbitmq.reply-to"), world.confirming());
    let asking = Properties { reply_to: Some(b"amq.rabbitmq.reply-to"), ..transient() };
    world.send(caller, ("", "calls"), asking, "question");
    let call = world.drain_letters("calls").remove(0);
    let routing_key = call.properties().reply_to.unwrap();
    let reply = BasicPublish { routing_key, mandatory: true, ..Default::default() };

    world[server].client.publish(1, reply, &transient().encode(), b"answer");
    assert_eq!([world.heard(caller), world.heard(server)], [["answer"], ["ack 1"]]);
    world.kill(caller);
    world[server].client.publish(1, reply, &transient().encode(), b"too late");
    assert_eq!(world.heard(server), ["ack 2"]);
    assert_eq!(world.broker.topology().queues.len(), 1);
}
