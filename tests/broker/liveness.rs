//! Deadlines: the handshake, heartbeats and the time for an ack.

use leveret::protocols::amqp::codec::method::*;
use leveret::transport::SocketHandler;

use crate::table;
use crate::world::*;

#[test]
fn a_client_that_never_finishes_the_handshake_is_dropped_after_ten_seconds() {
    let mut world = World::in_memory();
    let client = world.open_socket();
    world[client].client.outbox.raw(b"AMQP");
    world.wait(9999);
    assert!(world.is_connected(client));
    world.wait(1);
    assert!(!world.is_connected(client));
}

#[test]
fn the_clients_own_heartbeat_holds_be_it_longer_or_none() {
    let mut world = World::in_memory();
    let [long, none] =
        ["amqp://?heartbeat=600", "amqp://?heartbeat=0"].map(|url| world.connect_to(url));
    world[long].sends_heartbeats = false;
    world.wait(1_199_000);
    assert_eq!(world.heard(long), ["Heartbeat"; 3]);
    assert!(world.is_connected(long));
    world.wait(86_400_000);
    assert!(!world.is_connected(long) && world.is_connected(none));
    assert_eq!(world.heard(none), NOTHING);
}

#[test]
fn half_a_frame_is_a_sign_of_life() {
    let mut world = World::in_memory();
    let client = world.connect_to("amqp://?heartbeat=1");
    world[client].sends_heartbeats = false;
    for byte in [1, 0, 1, 0, 0, 1, 0, 0, 0, 0] {
        world[client].client.outbox.raw(&[byte]);
        world.wait(1900);
    }
    assert!(world.is_connected(client));
    world.wait(100);
    assert!(!world.is_connected(client));
}

#[test]
fn an_idle_broker_has_no_deadline() {
    World::each(|mut world| {
        world.declare_mortal("jobs", table! { "x-message-ttl": 5, "x-expires": 50 });
        world.publish_all("jobs", kilobytes(0..300));
        world.wait(10);
        assert_eq!(world.drain("dead").len(), 300);
        world.wait(600_000);
        assert_eq!(world.node.next_deadline(), None);
    });
}

#[test]
fn by_default_a_task_may_take_for_ever() {
    let mut world = World::with_queue("jobs");
    let worker = world.worker("jobs", 1);
    world.publish_all("jobs", ["long", "next"]);
    world.wait(30 * 86_400_000);
    world.ack(worker, 1);
    assert_eq!(world.heard(worker), ["long", "next"]);
}

#[test]
fn a_consumer_timeout_counts_from_each_delivery_and_requeues() {
    let timeout = table! { "x-consumer-timeout": 1000 };
    for (of_queue, of_consumer) in [(&timeout, &table! {}), (&table! {}, &timeout)] {
        let mut world = World::in_memory();
        world.declare("jobs", of_queue.clone());
        let (worker, arguments) = (world.connect(), of_consumer.as_table());
        world.subscribe(worker, BasicConsume { queue: "jobs", arguments, ..Default::default() });
        world.publish("jobs", "quick");
        world.wait(900);
        world.publish("jobs", "slow");
        world.ack(worker, 1);
        world.wait(999);
        assert_eq!(world.heard(worker), ["quick", "slow"]);
        world.wait(100);
        assert_has(&world.complaint(worker), "406 PRECONDITION_FAILED - delivery acknowledgement");
        assert_eq!(world.drain("jobs"), ["slow"]);
    }
}

#[test]
fn after_close_ok_the_client_has_a_moment_to_close_the_socket_first() {
    let mut world = World::in_memory();
    let client = world.log_in("amqp://", "127.0.0.1");
    let key = world[client].connection.unwrap();
    let mut close = leveret::outbox::Outbox::default();
    close.method(0, ConnectionClose { reply_code: 200, ..Default::default() });
    world.handle_input(key, &close.take_bytes());
    assert!(!world.outbox(key).take_bytes().is_empty());
    world.wait(2900);
    assert!(world.is_connected(client));
    world.wait(200);
    assert!(!world.is_connected(client));
}
