//! One limit bounds the process, and it is whoever holds the most that gives way.

use leveret::broker::outcome::DropReason;
use leveret::demo::ClientId;
use leveret::protocols::amqp::codec::method::*;

use crate::table;
use crate::unattended::{send_delayed, with_delayed_exchange};
use crate::world::*;

const LIMIT: usize = 20 << 20;

fn assert_within_limit(world: &World) {
    let (memory, charged) = (world.broker.memory(), world.broker.memory().total());
    assert!(memory.store() + charged.clients + charged.definitions < LIMIT - (6 << 20));
}

fn assert_is_served(world: &mut World, modest: ClientId) {
    world.send(modest, ("", "jobs"), transient(), "small");
    assert_eq!(
        world.ask(modest, BasicGet { queue: "jobs", no_ack: true, ..Default::default() }),
        ["small"]
    );
}

#[test]
fn half_sent_messages_are_refused_and_a_modest_client_is_not() {
    let mut world = World::paged().with_memory_limit(LIMIT);
    world.declare("jobs", table! {});
    let (modest, greedy) = (world.connect(), [(); 8].map(|()| world.connect()));
    for id in greedy {
        world.send(id, ("", "jobs"), persistent(), &"x".repeat(4 << 20));
        let bytes = world[id].client.outbox.take_bytes();
        world[id].client.outbox.raw(&bytes[..3 << 20]);
        world.run_until_idle();
        assert_within_limit(&world);
        assert_is_served(&mut world, modest);
    }
    let refusals = greedy.map(|id| world.heard(id).concat());
    assert!(
        refusals
            .iter()
            .filter(|it| it.contains("406 PRECONDITION_FAILED - the memory limit"))
            .count()
            >= 5
    );
}

#[test]
fn declarations_stop_at_the_limit_and_what_exists_keeps_working() {
    let mut world = World::paged().with_memory_limit(LIMIT);
    world.declare("jobs", table! {});
    let (modest, greedy) = (world.connect(), world.connect());
    for queue in &numbers(0..10_000) {
        world[greedy].client.send(1, QueueDeclare { no_wait: true, ..transient_queue(queue) });
    }
    assert_has(&world.complaint(greedy), "the definitions in this virtual host");
    assert_within_limit(&world);
    assert_is_served(&mut world, modest);
}

#[test]
fn a_limit_that_the_stored_definitions_exceed_stops_no_start_delivery_or_ack() {
    let mut world = World::durable(1);
    numbers(0..300).iter().for_each(|queue| world.declare(queue, table! {}));
    world.publish("0", &"x".repeat(2 << 20));
    world.broker.edit_limits(|limits| limits.memory = 1 << 20);
    world.restart();
    let worker = world.worker("0", 1);
    world.wait(100);
    assert_eq!(world.letters(worker).len(), 1);
    world.ack(worker, 1);
    world.kill(worker);
    assert_eq!(world.count("0"), Some(0));
}

#[test]
fn a_consumer_that_never_acks_waits_and_goes_on_when_it_does() {
    let mut world = World::in_memory().with_budget(4 << 20).with_memory_limit(16 << 20);
    // Deliveries from two queues in turn cannot share their bookkeeping.
    let worker = world.connect();
    for queue in ["a", "b"] {
        world.declare(queue, table! { "x-max-length": 1, "x-overflow": "reject-publish" });
        world.subscribe(worker, BasicConsume { queue, ..Default::default() });
    }
    for queue in ["a", "b"].into_iter().cycle().take(10_000) {
        world.send(world.me, ("", queue), transient(), "x");
    }
    assert!((1000..9000).contains(&world.received(worker).len()));
    world.tell(worker, BasicAck { delivery_tag: 0, multiple: true });
    assert_eq!(world.received(worker).len(), 2);
}

#[test]
fn a_consumer_that_has_stopped_reading_is_closed_only_when_others_wait_for_its_memory() {
    let (mut world, body) = (World::paged().with_memory_limit(LIMIT), "x".repeat(6 << 20));
    ["stuck", "jobs"].into_iter().for_each(|queue| world.declare(queue, table! {}));
    let stuck = world.worker("stuck", 0);
    world[stuck].is_reading = false;
    world.send(world.me, ("", "stuck"), persistent(), &body);
    world.wait(60_000);
    assert!(world.is_connected(stuck));

    let listener = world.listener("jobs");
    world.send(world.me, ("", "jobs"), persistent(), &body);
    world.wait(11_000);
    assert_eq!(world.take_messages(listener).len(), 1);
    assert_eq!((world.is_connected(stuck), world.count("stuck")), (false, Some(1)));
}

#[test]
fn a_message_that_many_full_queues_dead_letter_is_copied_at_the_pace_of_the_disk() {
    let mut world = World::paged();
    world.declare("dead", table! {});
    for queue in &numbers(0..40) {
        let arguments = table! { "x-max-length": 0, "x-overflow": "reject-publish-dlx" };
        world.declare(queue, dead_letters_to("dead", arguments));
        world.bind(queue, "amq.fanout", "");
    }
    world.send(world.me, ("amq.fanout", ""), persistent(), &"x".repeat(1 << 20));
    for _ in 0..300 {
        world.turn();
        assert!(world.memory_used() < 5 << 20);
    }
    world.wait(5000);
    assert_eq!(world.count("dead"), Some(40));
}

#[test]
fn every_drop_is_counted_by_its_reason() {
    let mut world = with_delayed_exchange(World::in_memory(), table! {});
    world.declare("short", table! { "x-max-length": 1, "x-message-ttl": 50 });
    world.declare("nowhere", dead_letters_to("missing", table! { "x-message-ttl": 0 }));
    world.declare("circle", dead_letters_to("circle", table! { "x-message-ttl": 0 }));
    world.declare("full", table! { "x-max-length": 0, "x-overflow": "reject-publish" });
    world.declare("to-full", dead_letters_to("full", table! { "x-message-ttl": 0 }));
    world.declare("limited", table! { "x-delivery-limit": 0 });
    for queue in ["short", "short", "nowhere", "circle", "to-full", "limited", "limited", "jobs"] {
        world.publish(queue, "x");
    }
    let worker = world.worker("limited", 0);
    world.reject(worker, 1);
    world.requeue(worker, 2);
    world.must(QueuePurge { queue: "jobs", ..Default::default() });
    world.publish("jobs", "x");
    send_delayed(&mut world, 10, "x");
    world.must(QueueDelete { queue: "jobs", ..Default::default() });
    world.wait(100);
    // The reasons from `Damaged` on need a disk, or a subscriber that has no queue.
    for reason in DropReason::ALL.into_iter().take_while(|&reason| reason != DropReason::Damaged) {
        assert_eq!(world.broker.drops().get(reason), 1, "{reason:?}");
    }
}
