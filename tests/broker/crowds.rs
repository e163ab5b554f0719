//! What a client has thousands of goes in slices, and what many clients hold together is bounded.

use leveret::demo::ClientId;
use leveret::protocols::amqp::codec::method::*;

use crate::table;
use crate::world::*;

const MANY: usize = 3000;

fn bind_many(world: &mut World, queue: &str, exchange: &str) {
    let me = world.me;
    for routing_key in &numbers(0..MANY) {
        let bind = QueueBind { queue, exchange, routing_key, no_wait: true, ..Default::default() };
        world[me].client.send(1, bind);
    }
    world.rest();
}

/// It has an exclusive queue and a consumer for each number, and one unacked message from `jobs`.
fn hoarder(world: &mut World) -> ClientId {
    let id = world.worker("jobs", 0);
    world.publish("jobs", "held");
    for queue in &numbers(0..MANY) {
        world[id].client.send(1, QueueDeclare { no_wait: true, ..exclusive_queue(queue) });
        world[id].client.send(1, BasicConsume { queue, no_wait: true, ..Default::default() });
    }
    assert_eq!(world.received(id), ["held"]);
    id
}

#[test]
fn a_dead_clients_thousands_of_queues_go_over_several_turns() {
    let mut world = World::with_queue("jobs");
    let id = hoarder(&mut world);
    world.hang_up(id);
    world.turn();
    assert!(world.broker.topology().queues.len() > MANY / 2);
    assert_eq!(world.drain("jobs"), ["held"]);
    assert_eq!(world.broker.topology().queues.len(), 1);
    assert_eq!(world.broker.clients().clients.len(), 1);
}

#[test]
fn close_ok_comes_only_once_every_exclusive_queue_is_gone() {
    let mut world = World::with_queue("jobs");
    let id = hoarder(&mut world);
    world[id].client.send(0, ConnectionClose::default());
    while world[id].received.is_empty() {
        world.turn();
    }
    assert_eq!(world.broker.topology().queues.len(), 1);
}

#[test]
fn nothing_is_delivered_after_connection_close_however_long_the_teardown() {
    let mut world = World::with_queue("jobs");
    let (id, me) = (hoarder(&mut world), world.me);
    let key = world[id].connection;
    world.broker.force_close(key.unwrap(), leveret::broker_error!(Forced, "testing"));
    world.send(me, ("", "jobs"), transient(), "late");
    assert_eq!(world.heard(id).len(), 1);
    assert_eq!(world.drain("jobs"), ["held", "late"]);
}

#[test]
fn an_exchange_made_again_while_its_bindings_are_cut_gets_the_messages() {
    let mut world = World::with_queue("old");
    let (me, exchange) = (world.me, "events");
    world.declare("new", table! {});
    world.declare_exchange(exchange, "direct", table! {});
    bind_many(&mut world, "old", exchange);
    world.publish_with((exchange, "999"), transient(), "before");

    let client = &mut world[me].client;
    client.send(1, ExchangeDelete { exchange, ..Default::default() });
    client.send(1, ExchangeDeclare { exchange, kind: "fanout", ..Default::default() });
    client.send(1, QueueBind { queue: "new", exchange, ..Default::default() });
    world.publish_with((exchange, "999"), transient(), "after");
    assert_eq!([world.drain("old"), world.drain("new")], [["before"], ["after"]]);
    assert_eq!(world.broker.topology().binding_count, 1);
}

#[test]
fn a_power_cut_while_bindings_are_cut_gives_none_to_a_new_queue_of_the_same_name() {
    let mut world = World::durable(1);
    let me = world.me;
    world.declare("jobs", table! {});
    bind_many(&mut world, "jobs", "amq.topic");
    world[me].client.send(1, QueueDelete { queue: "jobs", ..Default::default() });
    world[me].client.send(1, durable_queue("jobs"));
    while world[me].received.len() < 2 {
        world.turn();
    }
    assert!(world.broker.topology().binding_count > 0);
    world.cut_power();
    assert_eq!((world.count("jobs"), world.broker.topology().binding_count), (Some(0), 0));
}

#[test]
fn a_message_published_just_after_a_wide_fan_out_does_not_wait_for_all_of_it() {
    let mut world = World::with_queue("jobs");
    let (listener, me) = (world.listener("jobs"), world.me);
    for queue in &numbers(0..2 * MANY) {
        let bind = QueueBind { queue, exchange: "amq.fanout", no_wait: true, ..Default::default() };
        world[me].client.send(1, QueueDeclare { no_wait: true, ..transient_queue(queue) });
        world[me].client.send(1, bind);
    }
    world.rest();
    world.send(me, ("amq.fanout", ""), transient(), "wide");
    world.send(me, ("", "jobs"), transient(), "narrow");
    while world[listener].received.is_empty() {
        world.turn();
    }
    assert!(world.broker.queues_to_dispatch() > MANY / 2);
}

#[test]
fn past_the_limit_on_open_transactions_it_is_the_largest_that_is_closed() {
    let mut world = World::with_queue("jobs");
    world.broker.edit_limits(|limits| limits.unfinished_size = 100_000);
    let [greedy, modest] = [90, 20].map(|count| {
        let id = world.connect();
        world.call(id, TxSelect {});
        (0..count).for_each(|_| world.send(id, ("", "jobs"), transient(), &"x".repeat(800)));
        world.rest();
        id
    });
    assert_has(&world.complaint(greedy), "406 PRECONDITION_FAILED - the limit of 100000 bytes");
    world.tell(modest, TxCommit {});
    assert_eq!((world.count("jobs"), world.broker.clients().unfinished_size), (Some(20), 0));
}

#[test]
fn long_arguments_are_bounded_together_and_ordinary_declarations_go_on() {
    let mut world = World::with_queue("jobs");
    let (id, long) = (world.connect(), table! { "note": "x".repeat(16_000).as_str() });
    for _ in 0..5000 {
        let consume = BasicConsume { queue: "jobs", no_wait: true, ..Default::default() };
        world[id].client.send(1, BasicConsume { arguments: long.as_table(), ..consume });
        world.declare("ordinary", table! { "x-max-length": 10 });
    }
    assert_has(&world.complaint(id), "bytes in long arguments");
    assert_eq!(world.broker.long_arguments(), 0);
}

#[test]
fn a_headers_exchange_takes_only_as_many_bindings_as_it_can_try_quickly() {
    let mut world = World::with_queue("jobs");
    let id = world.connect();
    for number in 0..=20_000 {
        let arguments = table! { "id": number };
        let bind = QueueBind { queue: "jobs", exchange: "amq.match", ..Default::default() };
        world[id]
            .client
            .send(1, QueueBind { arguments: arguments.as_table(), no_wait: true, ..bind });
    }
    assert_has(&world.complaint(id), "the limit of 20000 bindings on an exchange of this type");
}

#[test]
fn a_connection_that_is_being_closed_takes_no_more_methods() {
    let mut world = World::with_queue("jobs");
    let id = hoarder(&mut world);
    let key = world[id].connection;
    world.broker.budget().begin_slice(0);
    world.broker.force_close(key.unwrap(), leveret::broker_error!(Forced, "enough"));
    world[id].client.send(1, transient_queue("late"));
    world.rest();
    assert_eq!(world.count("late"), None);
}
