//! What is promised waits for the disk, nothing else does, and a restart keeps the promises.

use leveret::demo::ClientId;
use leveret::protocols::amqp::codec::method::*;

use crate::table;
use crate::world::*;

/// With the durable queue `jobs` and the transient queue `chat`.
fn world(seed: u64) -> World {
    let mut world = World::durable(seed);
    world.declare("jobs", table! {});
    world.must(transient_queue("chat"));
    world
}

/// What a client hears while the disk does not sync, and then once it has.
fn around_a_sync(world: &mut World, client: ClientId) -> [Vec<String>; 2] {
    [true, false].map(|is_held| {
        world.hold_syncs(is_held);
        world.wait(2000);
        world.heard(client)
    })
}

#[test]
fn confirms_wait_for_one_sync_and_come_as_one() {
    let mut world = world(1);
    let publisher = world.confirming();
    (0..5).for_each(|_| world.send(publisher, ("", "jobs"), persistent(), "resize"));
    assert_eq!(around_a_sync(&mut world, publisher), [&[][..], &["ack up to 5"]]);
}

#[test]
fn a_multiple_confirm_never_covers_an_unsynced_or_unanswered_refused_publish() {
    let mut world = world(1);
    world.declare("full", table! { "x-max-length": 0, "x-overflow": "reject-publish" });
    let publisher = world.confirming();
    for queue in ["chat", "chat", "jobs", "chat", "full", "jobs"] {
        world.send(publisher, ("", queue), persistent(), "");
    }
    let [before, after] = around_a_sync(&mut world, publisher);
    assert_eq!(before, ["ack 4", "nack 5", "ack up to 2"]);
    assert_eq!(after, ["ack up to 6"]);
}

#[test]
fn a_commit_ok_waits_for_the_sync_of_its_publishes_and_of_its_acks() {
    let mut world = world(1);
    let client = world.worker("jobs", 0);
    world.call(client, TxSelect {});
    world.send(client, ("", "jobs"), persistent(), "resize");
    world[client].client.send(1, TxCommit {});
    assert_eq!(around_a_sync(&mut world, client), [&[][..], &["TxCommitOk", "resize"]]);
    world.ack(client, 1);
    world[client].client.send(1, TxCommit {});
    assert_eq!(around_a_sync(&mut world, client), [&[][..], &["TxCommitOk"]]);
    world.cut_power();
    assert_eq!(world.count("jobs"), Some(0));
}

#[test]
fn the_ok_of_every_durable_change_waits_for_a_sync() {
    fn check(world: &mut World, method: impl Encode) {
        let client = world.connect();
        world[client].client.send(1, method);
        let [before, after] = around_a_sync(world, client);
        assert!(before.is_empty() && after[0].ends_with("Ok"), "{before:?} {after:?}");
    }
    let (world, queue, exchange) = (&mut world(1), "new", "events");
    let (source, destination) = ("amq.topic", exchange);
    check(world, durable_queue(queue));
    check(world, ExchangeDeclare { exchange, kind: "topic", durable: true, ..Default::default() });
    check(world, QueueBind { queue, exchange, ..Default::default() });
    check(world, ExchangeBind { source, destination, ..Default::default() });
    check(world, ExchangeUnbind { source, destination, ..Default::default() });
    check(world, QueueUnbind { queue, exchange, ..Default::default() });
    world.publish(queue, "resize");
    check(world, QueuePurge { queue, ..Default::default() });
    check(world, ExchangeDelete { exchange, ..Default::default() });
    check(world, QueueDelete { queue, ..Default::default() });
}

#[test]
fn whoever_repeats_an_unsynced_change_waits_too() {
    #[track_caller]
    fn check(world: &mut World, change: impl Encode, repetition: impl Encode) {
        let [first, second] = [(); 2].map(|()| world.connect());
        world.hold_syncs(true);
        world.tell(first, change);
        world[second].client.send(1, repetition);
        let [before, after] = around_a_sync(world, second);
        assert!(before.is_empty() && after[0].ends_with("Ok"), "{before:?} {after:?}");
    }
    #[track_caller]
    fn twice(world: &mut World, method: impl Encode + Copy) {
        check(world, method, method);
    }
    let (world, queue, exchange) = (&mut world(1), "new", "events");
    let (source, destination) = ("amq.topic", exchange);
    let unbind_queue = QueueUnbind { queue, exchange, ..Default::default() };
    let unbind_exchange = ExchangeUnbind { source, destination, ..Default::default() };
    let delete_queue = QueueDelete { queue, ..Default::default() };
    let delete_exchange = ExchangeDelete { exchange, ..Default::default() };
    twice(world, durable_queue(queue));
    twice(world, ExchangeDeclare { exchange, kind: "topic", durable: true, ..Default::default() });
    twice(world, QueueBind { queue, exchange, ..Default::default() });
    twice(world, ExchangeBind { source, destination, ..Default::default() });
    twice(world, unbind_exchange);
    twice(world, unbind_queue);
    twice(world, delete_queue);
    twice(world, delete_exchange);

    // A binding goes with either of its ends.
    world.declare(queue, table! {});
    world.declare_exchange(exchange, "topic", table! {});
    world.bind(queue, exchange, "");
    world.must(ExchangeBind { source, destination, ..Default::default() });
    check(world, delete_queue, unbind_queue);
    check(world, delete_exchange, unbind_exchange);
}

#[test]
fn removing_what_is_transient_waits_for_nobody_s_sync() {
    let mut world = world(1);
    let (other, queue, exchange) = (world.connect(), "chat", "gossip");
    world.hold_syncs(true);
    world.tell(other, durable_queue("new"));
    world.must(ExchangeDeclare { exchange, kind: "fanout", ..Default::default() });
    world.bind(queue, exchange, "");
    world.must(QueueUnbind { queue, exchange, ..Default::default() });
    world.must(ExchangeDelete { exchange, ..Default::default() });
    world.must(QueueDelete { queue, ..Default::default() });
}

#[test]
fn a_held_reply_delays_its_own_channel_and_no_other() {
    let mut world = world(1);
    let client = world.connect();
    world[client].client.send(1, durable_queue("new"));
    world[client].client.send(1, BasicQos::default());
    world[client].client.send(2, ChannelOpen::default());
    world[client].client.close();
    let [before, after] = around_a_sync(&mut world, client);
    assert_eq!(before, ["ChannelOpenOk"]);
    assert_eq!(after, ["QueueDeclareOk", "BasicQosOk", "connection closed: 200 closed"]);
}

#[test]
fn transient_traffic_touches_no_file() {
    let mut world = world(1);
    world.publish_with(("", "jobs"), transient(), "first");
    world.wait(60_000);
    let operations = world.disk.operations();
    world.must(exclusive_queue("mine"));
    world.bind("mine", "amq.fanout", "");
    for _ in 0..100 {
        world.publish_with(("", "jobs"), transient(), "transient in a durable queue");
        world.publish("chat", "persistent in a transient queue");
    }
    assert_eq!((world.drain("jobs").len(), world.drain("chat").len()), (101, 100));
    world.wait(60_000);
    assert_eq!(world.disk.operations(), operations);
}

#[test]
fn a_sync_that_hangs_delays_no_transient_traffic_and_no_delivery() {
    let mut world = world(1);
    world.must(QueueDeclare {
        arguments: dead_letters_to("chat", table! {}).as_table(),
        ..transient_queue("tasks")
    });
    let [stuck, chatter] = [(); 2].map(|()| world.confirming());
    let [listener, worker] = ["jobs", "tasks"].map(|queue| world.worker(queue, 1));
    world.hold_syncs(true);
    kilobytes(0..2000).iter().for_each(|body| world.send(stuck, ("", "jobs"), persistent(), body));
    assert_eq!(world.received(listener), kilobytes(0..1));
    assert!(!world[stuck].client.outbox.is_empty(), "the persistent publisher is paused");

    world.send(chatter, ("", "tasks"), transient(), "rejected");
    world.send(chatter, ("", "tasks"), transient(), "next");
    assert_eq!(world.heard(chatter), ["ack up to 2"]);
    world.reject(worker, 1);
    assert_eq!(world.heard(worker), ["rejected", "next"]);
    world.hold_syncs(false);
    assert!(world.heard(stuck).last().unwrap().ends_with(" 2000"));
    assert_eq!(world.drain("chat"), ["rejected"]);
}

#[test]
fn after_a_clean_stop_the_acked_are_gone_and_the_unacked_are_marked() {
    let mut world = world(1);
    world.publish_all("jobs", numbers(1..=5));
    world.publish_with(("", "jobs"), transient(), "transient");
    let worker = world.worker("jobs", 2);
    world.ack(worker, 2);
    world.restart();
    assert_has(&world.complaint(worker), "320 CONNECTION_FORCED");
    let heir = world.worker("jobs", 0);
    assert_eq!(world.heard(heir), ["1 again", "3 again", "4", "5"]);
}

#[test]
fn unconfirmed_messages_and_acks_are_on_disk_within_a_second() {
    for seed in 0..10 {
        let mut world = world(seed);
        world.publish_all("jobs", numbers(1..=3));
        world.wait(1000);
        let worker = world.worker("jobs", 2);
        world.ack(worker, 2);
        world.wait(1000);
        world.cut_power();
        let heir = world.worker("jobs", 0);
        assert_eq!(world.heard(heir), ["1 again", "3 again"]);
    }
}

#[test]
fn only_what_is_durable_at_both_ends_outlives_a_power_cut() {
    let mut world = world(1);
    world.must(QueueDeclare { durable: true, ..exclusive_queue("mine") });
    world.declare("deleted", table! {});
    world.declare_exchange("events", "topic", table! {});
    world.must(ExchangeDeclare { exchange: "gossip", kind: "fanout", ..Default::default() });
    world.bind("jobs", "gossip", "");
    for queue in ["jobs", "chat", "mine", "deleted"] {
        world.bind(queue, "events", "task.*");
    }
    world.must(QueueDelete { queue: "deleted", ..Default::default() });
    world.cut_power();

    assert_eq!(["chat", "mine", "deleted"].map(|queue| world.count(queue)), [None; 3]);
    world.declare("chat", table! {});
    world.declare_exchange("gossip", "direct", table! {});
    world.publish_with(("events", "task.new"), transient(), "bound");
    world.publish_with(("gossip", ""), transient(), "unbound");
    assert_eq!([world.drain("jobs"), world.drain("chat")], [&["bound"][..], &[]]);
}

#[test]
fn a_quorum_queue_keeps_even_transient_messages() {
    let mut world = World::durable(1);
    world.declare("jobs", table! { "x-queue-type": "quorum" });
    let publisher = world.confirming();
    world.send(publisher, ("", "jobs"), transient(), "resize");
    assert_eq!(around_a_sync(&mut world, publisher), [&[][..], &["ack 1"]]);
    world.cut_power();
    assert_eq!(world.drain("jobs"), ["resize"]);
}
