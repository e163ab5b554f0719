//! When memory, the disk or a reader cannot keep up, the right client waits and nothing grows.

use leveret::demo::ClientId;
use leveret::protocols::amqp::codec::method::*;
use leveret::transport::SocketHandler;

use crate::table;
use crate::world::*;

const BLOCKED: &str = "blocked: low on memory";

fn short_of_memory() -> World {
    World::with_queue("jobs").with_budget(SMALL_BUDGET)
}

fn flood(world: &mut World, publisher: ClientId, bodies: &[String]) {
    bodies.iter().for_each(|body| world.send(publisher, ("", "jobs"), persistent(), body));
    world.rest();
}

fn unsent(world: &mut World, id: ClientId) -> usize {
    let connection = world[id].connection.unwrap();
    world.node.outbox(connection).len()
}

#[test]
fn a_publisher_is_blocked_at_the_budget_and_loses_nothing() {
    let mut world = short_of_memory();
    let publisher = world.connect();
    flood(&mut world, publisher, &kilobytes(0..3000));
    assert_eq!(world.heard(publisher), [BLOCKED]);
    assert!(world.memory_used() < SMALL_BUDGET * 5 / 4);
    assert!(world[publisher].client.outbox.len() > 1_000_000, "the rest was left unread");

    assert!(world.drain("jobs") == kilobytes(0..3000));
    assert_eq!(world.heard(publisher).last().unwrap(), "Unblocked");
}

#[test]
fn a_blocked_publisher_that_dies_gives_up_what_it_held() {
    for count in [300, 3000] {
        let mut world = short_of_memory();
        let publisher = world.worker("jobs", 1);
        world.call(publisher, exclusive_queue("mine"));
        flood(&mut world, publisher, &kilobytes(0..count));
        let ready = world.count("jobs").unwrap();
        world.kill(publisher);
        assert_eq!((world.count("jobs"), world.count("mine")), (Some(ready + 1), None));
    }
}

#[test]
fn a_blocked_workers_acks_overtake_its_publishes_however_often_it_is_blocked() {
    let mut world = World::with_queue("jobs").with_budget(64 << 10);
    let worker = world.worker("jobs", 100);
    flood(&mut world, worker, &numbers(0..10_000));
    let mut received = Vec::new();
    while let batch @ [_, ..] = &world.received(worker)[..] {
        received.extend_from_slice(batch);
        world.tell(worker, BasicAck { delivery_tag: received.len() as u64, multiple: true });
    }
    assert!(world.heard(worker).iter().filter(|line| *line == BLOCKED).count() > 1);
    assert_eq!(received.len(), 10_000);
    assert_eq!(received, numbers(0..10_000));
}

#[test]
fn a_long_block_is_not_the_clients_silence() {
    let mut world = short_of_memory();
    let publisher = world.connect_to("amqp://?heartbeat=2");
    flood(&mut world, publisher, &kilobytes(0..3000));
    world.wait(60_000);
    assert!(world.heard(publisher).iter().filter(|line| *line == "Heartbeat").count() >= 30);
    assert_eq!(world.drain("jobs").len(), 3000);
    world.wait(60_000);
    assert!(world.is_connected(publisher));
}

#[test]
fn a_consumer_that_stops_reading_gets_a_small_buffer_and_others_get_the_rest() {
    World::each(|mut world| {
        world.declare("jobs", table! {});
        let stalled = world.listener("jobs");
        world[stalled].is_reading = false;
        world.publish_all("jobs", kilobytes(0..2000));
        assert!(unsent(&mut world, stalled) < 300_000);
        let rest = world.drain("jobs");
        world[stalled].is_reading = true;
        assert!([world.received(stalled), rest].concat() == kilobytes(0..2000));
    });
}

#[test]
fn a_client_that_asks_and_never_reads_is_not_read_until_it_does() {
    let mut world = World::in_memory();
    let client = world.connect();
    world[client].is_reading = false;
    for _ in 0..3000 {
        let publish = BasicPublish { mandatory: true, ..Default::default() };
        world[client].client.publish(1, publish, &transient().encode(), &[b'x'; 1000]);
    }
    world.run_until_idle();
    assert!(unsent(&mut world, client) < 1_100_000);
    world[client].is_reading = true;
    assert_eq!(world.letters(client).len(), 3000);
}

#[test]
fn memory_stays_near_the_budget_with_transient_and_unacked_messages() {
    const BUDGET: usize = 1 << 20;
    let mut world = World::durable(1).with_budget(BUDGET);
    world.disk.set_segment_size(4 << 20); // As on a real disk, since the size of pages follows it.
    world.restart();
    world.must(transient_queue("jobs"));
    let (publisher, worker) = (world.connect(), world.worker("jobs", 0));
    let bodies = kilobytes(0..8000);
    bodies.iter().for_each(|body| world.send(publisher, ("", "jobs"), transient(), body));
    while !world[publisher].client.outbox.is_empty() {
        world.turn();
        assert!(world.memory_used() < BUDGET * 3 / 2, "{}", world.memory_used());
    }
    assert_eq!(world.received(worker).len(), bodies.len());
    world.kill(worker);
    assert!(world.memory_used() < BUDGET * 3 / 2);
    assert!(world.drain("jobs") == bodies);
    assert_eq!(world.heard(publisher), NOTHING);
}

#[test]
fn basic_get_walks_a_backlog_on_disk_and_sleeps_while_it_is_read() {
    let mut world = World::paged();
    world.declare("jobs", table! {});
    world.publish_all("jobs", kilobytes(0..1000));
    let getter = world.connect();
    let get = BasicGet { queue: "jobs", no_ack: true, ..Default::default() };
    (0..=1000).for_each(|_| world[getter].client.send(1, get));
    assert!(world.received(getter) == kilobytes(0..1000));
    assert_eq!(world.heard(getter), ["BasicGetEmpty"]);
}

#[test]
fn a_disk_that_fills_blocks_publishers_and_draining_unblocks_them() {
    let mut world = World::paged();
    world.disk.set_capacity(2 << 20);
    world.broker.set_disk_free_limit(500_000);
    world.declare("jobs", table! {});
    let publisher = world.confirming();
    flood(&mut world, publisher, &kilobytes(0..4000));
    assert!(world.heard(publisher).contains(&"blocked: low on disk".into()));

    let listener = world.listener("jobs");
    world.wait(60_000);
    assert!(world.received(listener) == kilobytes(0..4000));
    let heard = world.heard(publisher);
    assert!(heard.iter().rfind(|line| line.starts_with("ack")).unwrap().ends_with(" 4000"));
    assert_eq!(heard.iter().rfind(|line| line.contains("locked")).unwrap(), "Unblocked");
}

#[test]
fn on_a_disk_with_no_byte_free_a_new_worker_can_declare_reject_and_drain() {
    let mut world = World::durable(1);
    world.declare_mortal("jobs", table! {});
    world.publish_all("jobs", numbers(0..3));
    world.disk.set_capacity(world.disk.used());
    let publisher = world.confirming();
    world.send(publisher, ("", "dead"), persistent(), &"x".repeat(2 << 20));
    world.wait(1000);
    assert_eq!(world.heard(publisher), NOTHING);

    let worker = world.connect();
    assert_eq!(world.ask(worker, durable_queue("dead")), ["QueueDeclareOk"]);
    for (tag, body) in (1..).zip(numbers(0..3)) {
        assert_eq!(world.ask(worker, BasicGet { queue: "jobs", ..Default::default() }), [body]);
        world.reject(worker, tag);
    }
    world.disk.set_capacity(1 << 30);
    world.wait(1000);
    assert_eq!(world.heard(publisher), ["ack 1"]);
    assert_eq!(world.drain("dead")[1..], numbers(0..3));
}

/// Each has been offered a large message of its own, and reads nothing.
fn deaf_listeners(world: &mut World, bodies: &[String]) -> Vec<ClientId> {
    world.declare("jobs", table! {});
    let listeners: Vec<_> = bodies.iter().map(|_| world.listener("jobs")).collect();
    listeners.iter().for_each(|&id| world[id].is_reading = false);
    for body in bodies {
        world.send(world.me, ("", "jobs"), persistent(), body);
        world.wait(100);
    }
    listeners
}

fn megabytes(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:02}{}", " ".repeat(1 << 20))).collect()
}

/// Under this memory limit, large messages on their way to one virtual host may take 4 MiB.
fn with_little_memory() -> World {
    World::paged().with_memory_limit(17_500 << 10)
}

#[test]
fn large_messages_wait_in_their_queue_while_too_many_are_unread_and_none_is_lost() {
    let (mut world, bodies) = (with_little_memory(), megabytes(12));
    let listeners = deaf_listeners(&mut world, &bodies);
    assert!(listeners.iter().map(|&id| unsent(&mut world, id)).sum::<usize>() < 6 << 20);

    let bystander = world.connect();
    world.call(bystander, durable_queue("small"));
    kilobytes(0..500).iter().for_each(|it| world.send(bystander, ("", "small"), persistent(), it));
    world.wait(1000);
    world.call(bystander, BasicConsume { queue: "small", no_ack: true, ..Default::default() });
    world.wait(1000);
    assert_eq!(world.broker.traffic().delivered, 4 + 500);
    assert!(world.node.next_deadline().is_none_or(|at| at > world.now.moment), "it sleeps");

    listeners.iter().for_each(|&id| world[id].is_reading = true);
    let mut received: Vec<_> = listeners.iter().flat_map(|&id| world.received(id)).collect();
    received.sort();
    assert!(received == bodies);
}

#[test]
fn large_messages_go_on_when_those_who_left_them_unread_are_gone() {
    let (mut world, bodies) = (with_little_memory(), megabytes(6));
    for id in deaf_listeners(&mut world, &bodies).into_iter().rev() {
        world.hang_up(id);
        world.run_until_idle();
    }
    assert!(world.drain("jobs") == bodies[4..]);
}

#[test]
fn a_get_of_a_large_message_is_refused_while_too_many_are_unread() {
    let (mut world, bodies) = (with_little_memory(), megabytes(5));
    let listeners = deaf_listeners(&mut world, &bodies[..4]);
    world.declare("other", table! {});
    world.send(world.me, ("", "other"), persistent(), &bodies[4]);
    world.wait(100);
    let getter = world.connect();
    world[getter].client.send(1, BasicGet { queue: "other", no_ack: true, ..Default::default() });
    world.wait(100);
    listeners.into_iter().for_each(|id| world.hang_up(id));
    assert_has(&world.complaint(getter), "406 PRECONDITION_FAILED - the limit on large messages");
    assert!(world.drain("other") == bodies[4..]);
}

#[test]
fn a_large_message_that_is_fanned_out_counts_once_however_many_have_yet_to_read_it() {
    let mut world = with_little_memory();
    let listeners: Vec<_> = numbers(0..20)
        .iter()
        .map(|queue| {
            world.declare(queue, table! {});
            world.bind(queue, "amq.fanout", "");
            world.listener(queue)
        })
        .collect();
    listeners[1..].iter().for_each(|&id| world[id].is_reading = false);
    let bodies = megabytes(2);
    bodies.iter().for_each(|body| world.publish_with(("amq.fanout", ""), persistent(), body));
    assert!(listeners[1..].iter().all(|&id| unsent(&mut world, id) > 1 << 20));
    assert!(world.received(listeners[0]) == bodies);
}

#[test]
fn without_a_disk_large_messages_that_are_unread_count_against_the_budget() {
    let (mut world, bodies) = (World::in_memory().with_budget(4 << 20), megabytes(12));
    let listeners = deaf_listeners(&mut world, &bodies);
    assert_eq!(world.heard(world.me), [BLOCKED]);
    listeners.iter().for_each(|&id| world[id].is_reading = true);
    assert_eq!(listeners.iter().map(|&id| world.received(id).len()).sum::<usize>(), 12);
}

fn publish_unroutable(world: &mut World, id: ClientId, size: usize) {
    let publish = BasicPublish { mandatory: true, ..Default::default() };
    world[id].client.publish(1, publish, &transient().encode(), &vec![b'x'; size]);
    world.run_until_idle();
}

#[test]
fn large_returns_that_are_unread_are_bounded_together() {
    let mut world = World::in_memory();
    world.broker.edit_limits(|limits| limits.unfinished_size = 5 << 20);
    let deaf = [(); 3].map(|()| world.connect());
    for id in deaf {
        world[id].is_reading = false;
        publish_unroutable(&mut world, id, 2 << 20);
    }
    let late = world.connect();
    publish_unroutable(&mut world, late, 2 << 20);
    assert_has(&world.complaint(late), "the limit of 5242880 bytes in unread returns");

    world[deaf[0]].is_reading = true;
    assert_eq!(world.letters(deaf[0])[0].body, vec![b'x'; 2 << 20]);
    publish_unroutable(&mut world, deaf[0], 2 << 20);
    assert_eq!(world.letters(deaf[0]).len(), 1);
}

#[test]
fn a_commit_takes_effect_whole_and_only_its_returns_wait_for_the_client_to_read() {
    let mut world = World::with_queue("jobs");
    let client = world.connect();
    world.call(client, TxSelect {});
    world[client].is_reading = false;
    (0..30).for_each(|_| publish_unroutable(&mut world, client, 100_000));
    world.send(client, ("", "jobs"), transient(), "last");
    world[client].client.send(1, TxCommit {});
    world.run_until_idle();
    assert!(unsent(&mut world, client) < 1_200_000);
    assert_eq!(world.drain("jobs"), ["last"]);
    world[client].is_reading = true;
    assert_eq!(world.letters(client).len(), 30);
}
