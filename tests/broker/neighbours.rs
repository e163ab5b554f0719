//! Nobody holds up anybody else.

use leveret::broker::definitions::access::Permission;
use leveret::message::{ArrayBuf, Properties};
use leveret::protocols::amqp::codec::method::*;

use crate::table;
use crate::unattended::{send_delayed, with_delayed_exchange};
use crate::world::*;

#[test]
fn consumers_that_do_not_read_large_messages_stop_no_other_virtual_host() {
    let (mut world, body) = (World::paged().with_memory_limit(24 << 20), "x".repeat(1 << 20));
    world.declare("jobs", table! {});
    for _ in 0..17 {
        let listener = world.listener("jobs");
        world[listener].is_reading = false;
        world.send(world.me, ("", "jobs"), persistent(), &body);
        world.wait(50);
    }
    world.broker.put_vhost("other", Default::default());
    world.broker.edit_user("guest", |it| it.permissions.insert("other".into(), Permission::full()));
    let other = world.connect_to("amqp:///other?heartbeat=0");
    world.call(other, durable_queue("mine"));
    world.call(other, BasicConsume { queue: "mine", no_ack: true, ..Default::default() });
    world.send(other, ("", "mine"), persistent(), &body);
    world.wait(100);
    assert_eq!(world.take_messages(other).len(), 1);
}

#[test]
fn a_publish_that_would_take_too_long_to_route_is_refused_early() {
    let mut world = World::with_queue("jobs");
    for number in 0..400 {
        let key = (0..9).map(|bit| if number >> bit & 1 == 1 { "#.*" } else { "#.a" });
        world.bind("jobs", "amq.topic", &key.collect::<Vec<_>>().join("."));
    }
    let key = vec!["a"; 100].join(".");
    let headers = table! { "CC": &(0..500).map(|_| key.as_str()).collect::<ArrayBuf>() };
    let (publisher, steps) = (world.connect(), world.broker.steps());
    let properties = Properties { headers: Some(headers.as_table()), ..transient() };
    world.send(publisher, ("amq.topic", &key), properties, "wide");
    assert_has(&world.complaint(publisher), "406 PRECONDITION_FAILED - routing the message");
    assert!(world.broker.steps() - steps < 1_000_000);
}

#[test]
fn publishers_to_a_delayed_exchange_do_not_starve_its_releases() {
    let mut world = with_delayed_exchange(World::in_memory(), table! {});
    let listener = world.listener("jobs");
    (0..100_000).for_each(|_| send_delayed(&mut world, 5, "x"));
    let size = world[world.me].client.outbox.len() / 100_000;
    // Each turn takes a millisecond, and the publisher always has more.
    for _ in 0..20 {
        world.now.moment.0 += 1000;
        world.now.wall += 1;
        world.turn();
    }
    let unsent = world[world.me].client.outbox.len() / size;
    let (published, released) = (100_000 - unsent, world.take_messages(listener).len());
    assert!(unsent > 0 && released > 1000);
    assert!(released > published / 3, "{released} of {published} are released");
}

#[test]
fn dead_letters_with_no_route_leave_an_idle_broker_asleep() {
    let mut world = World::paged();
    let arguments = table! {
        "x-queue-type": "quorum",
        "x-overflow": "reject-publish",
        "x-dead-letter-strategy": "at-least-once",
        "x-message-ttl": 10,
    };
    world.declare("jobs", dead_letters_to("dead", arguments));
    world.publish_all("jobs", kilobytes(0..1000));
    world.wait(10_000);
    let steps = world.broker.steps();
    world.wait(10_000);
    assert!(world.broker.steps() - steps < 5000, "{} steps", world.broker.steps() - steps);
    world.declare("dead", table! {});
    world.wait(2000);
    assert!(world.drain("dead") == kilobytes(0..1000));
}

#[test]
fn dead_lettering_never_grows_a_header_past_frame_max() {
    let mut world = World::in_memory();
    world.declare("a", dead_letters_to("b", table! { "x-message-ttl": 10 }));
    world.declare("b", dead_letters_to("a", table! { "x-message-ttl": 10_000 }));
    let headers = table! { "padding": "x".repeat(131_020).as_str() };
    let properties = Properties { headers: Some(headers.as_table()), ..transient() };
    (0..2).for_each(|_| world.publish_with(("", "a"), properties, "large"));
    world.wait(100);
    let worker = world.worker("b", 1);
    assert!(world.letters(worker)[0].properties().encode().len() <= (128 << 10) - 20);
    world.wait(11_000);
    assert_eq!([world.count("a"), world.count("b")], [Some(0); 2], "a cycle is still noticed");
}
