//! A producer puts tasks on a queue, and workers share them.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use leveret::demo::ClientId;
use leveret::message::LongString;
use leveret::protocols::amqp::codec::frame::PROTOCOL_HEADER;
use leveret::protocols::amqp::codec::method::*;
use leveret::transport::SocketHandler;

use crate::table;
use crate::world::*;

#[test]
fn live_messages_go_round_the_consumers_in_the_order_they_subscribed() {
    World::each(|mut world| {
        world.declare("jobs", table! {});
        let workers = [(); 5].map(|()| world.worker("jobs", 0));
        world.publish_all("jobs", numbers(1..=20));
        for (first, worker) in (1..).zip(workers) {
            assert_eq!(world.received(worker), numbers((first..=20).step_by(5)));
        }
    });
}

#[test]
fn a_backlog_goes_round_the_consumers_that_subscribe_together() {
    let mut world = World::with_queue("jobs");
    world.publish_all("jobs", numbers(1..=20));
    let workers = [(); 5].map(|()| world.connect());
    for worker in workers {
        world[worker].client.send(1, BasicConsume { queue: "jobs", ..Default::default() });
    }
    for (first, worker) in (1..).zip(workers) {
        assert_eq!(world.received(worker), numbers((first..=20).step_by(5)));
    }
}

#[test]
fn with_a_prefetch_of_one_the_idle_worker_takes_the_rest() {
    let mut world = World::with_queue("jobs");
    let (busy, idle) = (world.worker("jobs", 1), world.worker("jobs", 1));
    world.publish_all("jobs", numbers(1..=6));
    (1..=3).for_each(|tag| world.ack(idle, tag));
    assert_eq!(world.received(busy), ["1"]);
    assert_eq!(world.received(idle), ["2", "3", "4", "5"]);
    world.ack(busy, 1);
    assert_eq!(world.received(busy), ["6"]);
}

#[test]
fn a_global_prefetch_is_shared_and_starves_no_queue() {
    let mut world = World::in_memory();
    let worker = world.connect();
    world.call(worker, BasicQos { prefetch_count: 1, global: true, ..Default::default() });
    for queue in ["a", "b"] {
        world.declare(queue, table! {});
        world.publish_all(queue, [queue; 10]);
        world.subscribe(worker, BasicConsume { queue, ..Default::default() });
    }
    (1..10).for_each(|tag| world.ack(worker, tag));
    let received = world.received(worker);
    assert_eq!(received.len(), 10);
    assert!((4..=6).contains(&received.iter().filter(|it| *it == "a").count()), "{received:?}");
}

#[test]
fn however_a_worker_dies_its_messages_return_to_their_old_places() {
    let deaths: [fn(&mut World, ClientId); 5] = [
        |world, worker| world.tell(worker, ChannelClose::default()),
        |world, worker| world.ack(worker, 99),
        |world, worker| world[worker].client.close(),
        |world, worker| world.kill(worker),
        |world, worker| world[worker].sends_heartbeats = false,
    ];
    for die in deaths {
        let mut world = World::with_queue("jobs");
        let worker = world.connect_to("amqp://?heartbeat=10");
        world.publish_all("jobs", numbers(1..=4));
        (0..3).for_each(|_| world.tell(worker, BasicGet { queue: "jobs", ..Default::default() }));
        world.ack(worker, 2);
        die(&mut world, worker);
        world.wait(60_000);
        let heir = world.worker("jobs", 0);
        assert_eq!(world.heard(heir), ["1 again", "3 again", "4"]);
    }
}

#[test]
fn under_auto_ack_a_dead_workers_message_is_gone() {
    let mut world = World::with_queue("jobs");
    let worker = world.listener("jobs");
    world.publish("jobs", "resize");
    world.kill(worker);
    assert_eq!(world.count("jobs"), Some(0));
}

#[test]
fn an_ack_under_auto_ack_closes_the_channel_but_not_the_connection() {
    let mut world = World::with_queue("jobs");
    let worker = world.listener("jobs");
    world.publish("jobs", "resize");
    world.ack(worker, 1);
    assert_eq!(world.complaint(worker), "406 PRECONDITION_FAILED - unknown delivery tag 1");
    assert_eq!(world.ask(worker, ChannelOpen::default()), ["ChannelOpenOk"]);
}

#[test]
fn a_message_rejected_with_requeue_goes_to_the_next_consumer() {
    let mut world = World::with_queue("jobs");
    let (first, second) = (world.worker("jobs", 0), world.worker("jobs", 0));
    world.publish("jobs", "resize");
    world.requeue(first, 1);
    assert_eq!(world.heard(first), ["resize"]);
    assert_eq!(world.heard(second), ["resize again"]);
}

#[test]
fn a_message_whose_write_fails_goes_back_exactly_once() {
    let mut world = World::with_queue("jobs");
    let worker = world.worker("jobs", 0);
    world[worker].is_reading = false;
    world.publish("jobs", "written");
    let connection = world[worker].connection.unwrap();
    world.node.handle_write_failure(connection);
    world.publish("jobs", "later");
    world.tell(worker, ChannelClose::default());
    world.kill(worker);
    let heir = world.worker("jobs", 0);
    assert_eq!(world.heard(heir), ["written again", "later"]);
}

#[test]
fn an_ack_for_a_deleted_queue_does_not_reach_its_namesake() {
    let mut world = World::with_queue("jobs");
    let worker = world.worker("jobs", 0);
    world.publish_all("jobs", ["old", "older"]);
    world.must(QueueDelete { queue: "jobs", ..Default::default() });
    world.declare("jobs", table! {});
    world.publish_all("jobs", ["new", "newer"]);
    world.ack(worker, 1);
    world.requeue(worker, 2);
    assert_eq!(world.heard(worker), ["old", "older", "BasicCancel"]);
    assert_eq!(world.drain("jobs"), ["new", "newer"]);
}

#[test]
fn a_client_that_reconnects_at_once_gets_its_exclusive_queue_again() {
    let endings: [fn(&mut World, ClientId); 2] =
        [|world, old| world[old].client.close(), |world, old| world.hang_up(old)];
    for end in endings {
        let mut world = World::in_memory();
        let (old, new) = (world.connect(), world.connect());
        world.call(old, exclusive_queue("mine"));
        end(&mut world, old);
        assert_eq!(world.ask(new, exclusive_queue("mine")), ["QueueDeclareOk"]);
    }
}

#[test]
fn a_raised_prefetch_reaches_a_running_consumer_only_of_celerys_client() {
    for (product, expected) in [("py-amqp", &["countdown", "next"][..]), ("pika", &["countdown"])] {
        let mut world = World::with_queue("jobs");
        let (worker, properties) = (world.open_socket(), table! { "product": product });
        let client = &mut world[worker].client;
        client.outbox.raw(PROTOCOL_HEADER);
        let start_ok = ConnectionStartOk {
            client_properties: properties.as_table(),
            mechanism: "PLAIN",
            response: LongString(b"\0guest\0guest"),
            locale: "en_US",
        };
        client.send(0, start_ok);
        client.send(0, ConnectionTuneOk { channel_max: 1, frame_max: 4096, heartbeat: 0 });
        client.send(0, ConnectionOpen { virtual_host: "/", ..Default::default() });
        // The test client would answer the broker's half of the handshake for itself.
        world[worker].is_reading = false;
        world.run_until_idle();
        let connection = world[worker].connection.unwrap();
        world.node.outbox(connection).take_bytes();
        world[worker].is_reading = true;

        world.tell(worker, ChannelOpen::default());
        world.tell(worker, BasicQos { prefetch_count: 1, ..Default::default() });
        world.subscribe(worker, BasicConsume { queue: "jobs", ..Default::default() });
        world.publish_all("jobs", ["countdown", "next", "last"]);
        world.tell(worker, BasicQos { prefetch_count: 2, ..Default::default() });
        assert_eq!(world.received(worker), expected);
    }
}

#[test]
fn a_transaction_takes_effect_only_at_its_commit() {
    let mut world = World::with_queue("in");
    world.declare("out", table! {});
    world.publish("in", "task");
    let worker = world.worker("in", 0);
    world.tell(worker, TxSelect {});
    for result in ["abandoned", "kept"] {
        world.tell(worker, TxRollback {});
        world.send(worker, ("", "out"), transient(), result);
        world.ack(worker, 1);
        assert_eq!(world.count("out"), Some(0));
    }
    world.tell(worker, TxCommit {});
    world.kill(worker);
    assert_eq!(world.count("in"), Some(0));
    assert_eq!(world.drain("out"), ["kept"]);
}

#[test]
fn under_any_mix_of_acks_and_requeues_exactly_the_unacked_messages_remain() {
    for seed in 0..5 {
        let (mut world, mut random) = (World::with_queue("jobs"), Rng::with_seed(seed));
        let prefetches = [0, 7, 200];
        let mut workers = prefetches.map(|it| (world.worker("jobs", it), BTreeMap::new()));
        let (mut remaining, mut published) = (BTreeSet::new(), 0);
        for _ in 0..200 {
            let fresh =
                published..published + [0, 0, 0, 0, 1, random.usize(..150)][random.usize(..6)];
            published = fresh.end;
            remaining.extend(fresh.clone());
            world.publish_all("jobs", numbers(fresh));

            let which = random.usize(..3);
            let (worker, held) = &mut workers[which];
            for letter in world.letters(*worker) {
                held.insert(letter.delivery().unwrap().0, letter.text().parse().unwrap());
            }
            assert!(which == 0 || held.len() <= prefetches[which].into(), "seed {seed}");
            let Some(&delivery_tag) = random.choice(held.keys()) else { continue };
            let (multiple, requeue) = (random.u8(..8) == 0, random.u8(..3) == 0);
            match requeue {
                true => world.tell(*worker, BasicNack { delivery_tag, multiple, requeue }),
                false => world.tell(*worker, BasicAck { delivery_tag, multiple }),
            }
            held.retain(|&tag, number| {
                let is_named = tag == delivery_tag || (multiple && tag < delivery_tag);
                assert!(!is_named || requeue || remaining.remove(number), "seed {seed}");
                !is_named
            });
        }
        workers.into_iter().for_each(|(worker, _)| world.kill(worker));
        assert_eq!(world.drain("jobs"), numbers(remaining), "seed {seed}");
    }
}

#[test]
fn an_outranked_single_active_consumer_goes_on_if_its_rival_leaves_before_the_handover() {
    let mut world = World::durable(1);
    world.declare(
        "jobs",
        crate::table! { "x-queue-type": "quorum", "x-single-active-consumer": true },
    );
    let first = world.worker("jobs", 2);
    world.publish("jobs", "held");
    let (rival, arguments) =
        (world.log_in("amqp://", "127.0.0.1"), crate::table! { "x-priority": 1 });
    let arguments = arguments.as_table();
    world.subscribe(rival, BasicConsume { queue: "jobs", arguments, ..Default::default() });
    world.publish("jobs", "waiting");
    assert_eq!((world.received(first), world.received(rival)), (vec!["held".into()], vec![]));
    world.kill(rival);
    assert_eq!(world.received(first), ["waiting"]);
}

#[test]
fn acks_that_arrive_together_count_up_to_the_first_unknown_tag() {
    let mut world = World::with_queue("jobs");
    let worker = world.worker("jobs", 0);
    world.publish_all("jobs", numbers(1..=200));
    assert_eq!(world.received(worker).len(), 200);
    for delivery_tag in [150].into_iter().chain(1..=200) {
        world[worker].client.send(1, BasicAck { delivery_tag, multiple: false });
    }
    assert_has(&world.complaint(worker), "unknown delivery tag 150");
    let left: Vec<_> = (151..=200).map(|number| format!("{number}")).collect();
    assert_eq!(world.drain_letters("jobs").iter().map(|it| it.text()).collect::<Vec<_>>(), left);
}
