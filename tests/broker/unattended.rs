//! A confirmed message leaves only by an ack, or by a rule that its owner set.

use leveret::message::Properties;
use leveret::protocols::amqp::codec::method::*;

use crate::table;
use crate::world::*;

pub fn with_delayed_exchange(mut world: World, arguments: leveret::message::TableBuf) -> World {
    world.declare("jobs", arguments);
    world.declare_exchange("later", "x-delayed-message", table! { "x-delayed-type": "direct" });
    world.bind("jobs", "later", "jobs");
    world
}

pub fn send_delayed(world: &mut World, milliseconds: i64, body: &str) {
    let headers = table! { "x-delay": milliseconds };
    let properties = Properties { headers: Some(headers.as_table()), ..persistent() };
    world.send(world.me, ("later", "jobs"), properties, body);
}

fn ten_at_most() -> leveret::message::TableBuf {
    table! { "x-max-length": 10, "x-overflow": "reject-publish" }
}

#[test]
fn delayed_messages_wait_for_room_in_a_full_queue() {
    World::each(|world| {
        let mut world = with_delayed_exchange(world, ten_at_most());
        let worker = world.worker("jobs", 10);
        numbers(0..1000).iter().for_each(|body| send_delayed(&mut world, 100, body));
        world.wait(200);
        let mut received = Vec::new();
        for _ in 0..100 {
            assert!(world.count("jobs") <= Some(10));
            received.extend(world.received(worker));
            world.tell(worker, BasicAck { delivery_tag: 0, multiple: true });
        }
        assert_eq!(received, numbers(0..1000));
    });
}

#[test]
fn delayed_messages_that_wait_for_room_survive_a_crash_and_go_before_new_ones() {
    let mut world = with_delayed_exchange(World::durable(1), ten_at_most());
    numbers(0..50).iter().for_each(|body| send_delayed(&mut world, 100, body));
    world.wait(200);
    world.crash_later();
    let publisher = world.confirming();
    world.send(publisher, ("", "jobs"), persistent(), "new");
    assert_eq!(world.heard(publisher), ["nack 1"]);
    assert_eq!(world.drain("jobs"), numbers(0..50));
}

#[test]
fn a_time_to_live_starts_at_the_commit() {
    let mut world = World::in_memory();
    world.declare("jobs", table! { "x-message-ttl": 1000 });
    let publisher = world.connect();
    world.call(publisher, TxSelect {});
    world.send(publisher, ("", "jobs"), transient(), "resize");
    world.wait(5000);
    world.call(publisher, TxCommit {});
    world.wait(900);
    assert_eq!(world.count("jobs"), Some(1));
    world.wait(200);
    assert_eq!(world.count("jobs"), Some(0));
}

#[test]
fn a_power_cut_during_a_large_commit_leaves_all_of_it_or_none() {
    const COUNT: usize = 30_000;
    let mut outcomes = Vec::new();
    for turns in [2, 6, 12, 20, 400] {
        let mut world = World::durable(turns);
        world.declare("jobs", table! {});
        let publisher = world.connect();
        world.call(publisher, TxSelect {});
        (0..COUNT).for_each(|_| world.send(publisher, ("", "jobs"), persistent(), "resize"));
        world.run_until_idle();
        world[publisher].client.send(1, TxCommit {});
        for _ in 0..turns {
            world.broker.request_sync(); // As another publisher's confirms would.
            world.turn();
        }
        world.cut_power();
        outcomes.push(world.count("jobs").unwrap() as usize);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [0, COUNT]);
}

#[test]
fn a_commit_is_finished_even_if_its_client_is_closed_in_the_middle() {
    let mut world = World::with_queue("jobs");
    let publisher = world.connect();
    world.call(publisher, TxSelect {});
    (0..30_000).for_each(|_| world.send(publisher, ("", "jobs"), transient(), "resize"));
    world.run_until_idle();
    world[publisher].client.send(1, TxCommit {});
    world.turn();
    world.close_by_operator(publisher);
    assert_eq!(world.count("jobs"), Some(30_000));
}

#[test]
fn rejected_messages_do_not_come_back_after_a_clean_stop() {
    let mut world = World::durable(1);
    world.declare_mortal("jobs", table! {});
    world.publish_all("jobs", numbers(0..10_000));
    let worker = world.worker("jobs", 0);
    world[worker].client.send(1, BasicNack { delivery_tag: 0, multiple: true, requeue: false });
    world.turn();
    world.restart();
    world.wait(1000);
    assert_eq!([world.count("jobs"), world.count("dead")], [Some(0), Some(10_000)]);
}

#[test]
fn a_crash_counts_against_a_message_that_was_out_and_not_against_one_that_waited() {
    let mut world = World::durable(1);
    world.declare_mortal("jobs", table! { "x-delivery-limit": 2 });
    world.publish_all("jobs", ["poison", "waits"]);
    for _ in 0..3 {
        let worker = world.worker("jobs", 1);
        assert_eq!(world.received(worker), ["poison"]);
        world.wait(300);
        world.cut_power();
    }
    world.wait(100);
    assert_eq!(world.drain("dead"), ["poison"]);
    let waited = world.drain_letters("jobs");
    assert_eq!((waited.len(), header(&waited[0], "x-delivery-count")), (1, None));
}
