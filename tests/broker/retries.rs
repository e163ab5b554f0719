//! Retries with back-off, and expiry behind the head of a queue.

use leveret::demo::ClientId;
use leveret::message::{Properties, TableBuf};
use leveret::protocols::amqp::codec::method::*;
use leveret::random::Random;

use crate::table;
use crate::world::*;

fn backoff(kind: &str, min: i64, max: i64) -> TableBuf {
    table! { "x-delayed-retry-type": kind, "x-delayed-retry-min": min, "x-delayed-retry-max": max }
}

fn nack(world: &mut World, id: ClientId, delivery_tag: u64, multiple: bool) {
    world.tell(id, BasicNack { delivery_tag, multiple, requeue: true });
}

/// The milliseconds until the worker gets its next message, rounded down to tens.
fn wait_for_delivery(world: &mut World, worker: ClientId) -> u64 {
    world.wait(1);
    for waited in (0..10_000).step_by(10) {
        if !world.letters(worker).is_empty() {
            return waited;
        }
        world.wait(10);
    }
    panic!("nothing came");
}

/// The wait after each of a series of rejects (`r`) and nacks (`n`) of one job.
fn waits(arguments: TableBuf, answers: &str) -> Vec<u64> {
    let mut world = World::in_memory();
    world.declare("jobs", arguments);
    world.publish("jobs", "resize");
    let worker = world.worker("jobs", 1);
    world.letters(worker);
    let waits = (1..).zip(answers.chars()).map(|(tag, answer)| {
        match answer {
            'r' => world.requeue(worker, tag),
            _ => nack(&mut world, worker, tag, false),
        }
        wait_for_delivery(&mut world, worker)
    });
    waits.collect()
}

fn publish_expiring(world: &mut World, milliseconds: u64, priority: u8, body: &str) {
    let expiration = milliseconds.to_string();
    let (expiration, priority) = (Some(expiration.as_bytes()), Some(priority));
    world.publish_with(("", "jobs"), Properties { expiration, priority, ..persistent() }, body);
}

#[test]
fn the_wait_grows_with_failures_up_to_the_maximum() {
    assert_eq!(waits(backoff("all", 100, 250), "nrrnr"), [100, 100, 200, 200, 250]);
    assert_eq!(waits(backoff("failed", 100, 250), "nrrn"), [0, 100, 200, 0]);
    assert_eq!(waits(backoff("returned", 100, 250), "nrrn"), [100, 0, 0, 200]);
    assert_eq!(waits(backoff("disabled", 100, 250), "nr"), [0, 0]);
    let tripling = backoff("all", 100, 1000).with("x-delayed-retry-multiplier", 3);
    assert_eq!(waits(tripling, "rrrr"), [100, 300, 900, 1000]);
}

#[test]
fn jitter_shortens_each_wait_by_up_to_its_fraction() {
    let jitter = leveret::message::Value::Double(0.5);
    let waits =
        waits(backoff("all", 400, 400).with("x-delayed-retry-jitter", jitter), &"r".repeat(20));
    assert!(waits.iter().all(|wait| (200..=400).contains(wait)), "{waits:?}");
    assert!(waits.iter().any(|&it| it < 280) && waits.iter().any(|&it| it > 320), "{waits:?}");
}

#[test]
fn a_job_that_keeps_returning_to_a_quorum_queue_is_kept_but_slowed() {
    let quorum = || table! { "x-queue-type": "quorum" };
    assert_eq!(waits(quorum(), &"n".repeat(23))[18..], [0, 0, 100, 200, 300]);
    assert_eq!(waits(quorum().with("x-delivery-limit", -1), &"n".repeat(23)), [0; 23]);
}

#[test]
fn a_bad_setting_is_refused_with_its_cause() {
    for (name, value) in [("type", 1), ("min", -1), ("multiplier", 0), ("jitter", 2)] {
        let (mut world, name) = (World::in_memory(), format!("x-delayed-retry-{name}"));
        let (me, arguments) = (world.me, TableBuf::default().with(&name, value));
        let arguments = arguments.as_table();
        world.tell(me, QueueDeclare { queue: "jobs", arguments, ..Default::default() });
        let heard = world.heard(me).concat();
        assert_has(&heard, &format!("invalid arg '{name}'"));
        assert_has(&heard, "expected");
    }
}

#[test]
fn other_jobs_pass_one_that_waits_and_its_wait_and_counts_survive_a_crash() {
    let mut world = World::durable(1);
    world.declare("jobs", backoff("all", 60_000, 60_000));
    world.publish_all("jobs", ["failing", "sound"]);
    let worker = world.worker("jobs", 1);
    world.requeue(worker, 1);
    assert_eq!(world.received(worker), ["failing", "sound"]);
    world.ack(worker, 2);
    world.wait(10_000);
    let start = world.broker.broker_time();
    world.crash_later();
    let worker = world.worker("jobs", 1);
    world.wait(49_900 - (world.broker.broker_time() - start));
    assert!(world.letters(worker).is_empty());
    world.wait(200);
    let letters = world.letters(worker);
    let counts =
        ["x-acquired-count", "x-delivery-count"].map(|it| header(&letters[0], it).unwrap());
    assert_eq!((letters.len(), counts), (1, ["1".into(), "1".into()]));
}

#[test]
fn a_purge_takes_the_waiting_jobs_too_and_frees_their_memory() {
    let mut world = World::durable(1);
    world.declare("jobs", backoff("all", 1000, 1000));
    let idle = world.broker.memory().total().definitions;
    world.publish_all("jobs", numbers(0..100));
    let worker = world.worker("jobs", 0);
    nack(&mut world, worker, 99, true);
    assert!(world.broker.memory().total().definitions > idle + 99 * 16);
    world.must(QueuePurge { queue: "jobs", ..Default::default() });
    world.wait(2000);
    assert_eq!(world.received(worker).len(), 100);
    assert_eq!(world.broker.memory().total().definitions, idle);
    world.crash_later();
    assert_eq!(world.drain("jobs"), ["99"]);
}

#[test]
fn messages_expire_in_the_order_of_their_times_through_crashes() {
    let (mut world, mut random) = (World::paged(), Random::new([1; 32]));
    world.declare_mortal("jobs", table! {});
    world.publish("jobs", "lasting");
    let mut expiries = Vec::new();
    for body in kilobytes(0..300) {
        let time_to_live = 10_000 + (random.fraction() * 60_000.0) as u64;
        expiries.push((world.broker.broker_time() + time_to_live, body.clone()));
        publish_expiring(&mut world, time_to_live, 0, &body);
    }
    expiries.sort_by_key(|&(time, _)| time);
    for _ in 0..8 {
        world.crash_later();
        world.wait(9000);
        let now = world.broker.broker_time();
        let left = expiries.iter().filter(|&&(time, _)| time > now).count();
        assert_eq!(world.count("jobs"), Some(1 + left as u32));
    }
    assert!(world.drain("dead").iter().eq(expiries.iter().map(|(_, body)| body)));
}

#[test]
fn a_message_that_expires_behind_another_does_not_make_that_one_a_redelivery() {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", table! {});
    publish_expiring(&mut world, 60_000, 0, "long");
    publish_expiring(&mut world, 300, 0, "short");
    world.wait(299);
    assert_eq!(world.count("dead"), Some(0));
    world.wait(1);
    assert_eq!(world.drain("dead"), ["short"]);
    let worker = world.worker("jobs", 0);
    assert_eq!(world.heard(worker), ["long"]);
}

#[test]
fn a_message_that_expired_while_unacked_dies_when_it_is_requeued_behind_another() {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", table! {});
    publish_expiring(&mut world, 60_000, 0, "long");
    publish_expiring(&mut world, 300, 0, "short");
    let worker = world.worker("jobs", 0);
    world.wait(1000);
    assert_eq!(world.count("dead"), Some(0));
    world.kill(worker);
    assert_eq!(world.drain("dead"), ["short"]);
}

#[test]
fn a_message_expires_behind_a_higher_priority() {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", table! { "x-max-priority": 9, "x-message-ttl": 1000 });
    publish_expiring(&mut world, 300, 1, "own");
    world.publish("jobs", "queue's");
    world.wait(200);
    publish_expiring(&mut world, 60_000, 9, "urgent");
    world.wait(100);
    assert_eq!(world.drain("dead"), ["own"]);
    world.wait(700);
    assert_eq!(world.drain("dead"), ["queue's"]);
}

#[test]
fn scattered_expiries_read_each_message_about_once_even_when_all_are_overdue() {
    let (mut world, mut random) = (World::durable(1).with_budget(4 << 20), Random::new([1; 32]));
    world.declare_mortal("jobs", table! {});
    let (me, listener, count) = (world.me, world.listener("dead"), 12_000);
    for body in kilobytes(0..count) {
        let expiration = (60_000 + (random.fraction() * 1000.0) as u64).to_string();
        let properties = Properties { expiration: Some(expiration.as_bytes()), ..persistent() };
        world.send(me, ("", "jobs"), properties, &body);
    }
    world.rest();
    let before = world.disk.bytes_read();
    world.now.moment.0 += 120_000_000;
    world.wait(1);
    assert_eq!(world.letters(listener).len(), count);
    let read = world.disk.bytes_read() - before;
    assert!(read < 2 * 1024 * count as u64, "{read} bytes were read");
}
