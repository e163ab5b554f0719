//! Damage on disk costs only what it hit, and the alarm says what that was.

use leveret::broker::definitions::access::DefaultUser;
use leveret::broker::outcome::DropReason;
use leveret::message::Properties;
use leveret::protocols::amqp::codec::method::*;
use leveret::store::{Error, Store};

use crate::table;
use crate::world::*;

/// Stops the broker and edits its first log file.
fn stop_and_edit(world: &mut World, edit: impl FnOnce(&mut Vec<u8>)) {
    world.node.shut_down().unwrap();
    world.disk.cut_power();
    let (name, mut bytes) =
        world.disk.files().into_iter().find(|it| it.0.starts_with("log-")).unwrap();
    edit(&mut bytes);
    world.disk.set_file(&name, Some(&bytes));
}

fn find(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|it| it == text.as_bytes())
}

fn flip_first(bytes: &mut [u8], text: &str) {
    bytes[find(bytes, text).unwrap()] ^= 1;
}

fn findings(world: &World) -> String {
    world.broker.store().damage().unwrap().findings.join("\n")
}

#[test]
fn damaged_messages_are_counted_as_drops_and_the_others_are_delivered() {
    let mut world = World::durable(1);
    world.declare("jobs", table! {});
    world.declare_exchange("later", "x-delayed-message", table! { "x-delayed-type": "fanout" });
    world.bind("jobs", "later", "");
    let delay = table! { "x-delay": 5000 };
    let delayed = Properties { headers: Some(delay.as_table()), ..persistent() };
    for (to, properties, body) in [
        (("", "jobs"), persistent(), "first"),
        (("", "jobs"), persistent(), "second"),
        (("later", ""), delayed, "third"),
        (("later", ""), delayed, "fourth"),
    ] {
        world.publish_with(to, properties, body);
        world.wait(300);
    }
    stop_and_edit(&mut world, |bytes| {
        ["first", "third"].iter().for_each(|it| flip_first(bytes, it))
    });
    world.cut_power();
    world.wait(5000);

    assert_eq!(world.drain("jobs"), ["second", "fourth"]);
    assert_eq!(world.broker.drops().get(DropReason::Damaged), 2);
    assert_has(&findings(&world), "queue 'jobs' in vhost '/' lost messages");
    assert_has(&findings(&world), "exchange 'later' in vhost '/' lost messages");
}

#[test]
fn a_lost_queue_is_named_and_its_messages_are_kept() {
    let mut world = World::durable(1);
    world.declare("orders", table! { "note": "its declaration" });
    world.bind("orders", "amq.direct", "new");
    world.publish("orders", "kept");
    stop_and_edit(&mut world, |bytes| (0..2).for_each(|_| flip_first(bytes, "its declaration")));
    world.cut_power();
    world.restart();

    assert_has(&findings(&world), "no queue 'orders' in vhost '/'");
    let name = world.broker.topology().queues.iter().next().unwrap().1.name.to_string();
    assert_has(
        &findings(&world),
        &format!("1 message(s) whose queue was lost are now in queue '{name}'"),
    );
    assert_eq!(world.drain(&name), ["kept"]);
}

#[test]
fn a_broker_that_has_lost_its_first_definitions_keeps_their_messages_and_is_not_new() {
    let mut world = World::durable(1);
    world.declare("jobs", table! {});
    world.declare("padding", table! { "note": &*"-".repeat(300) });
    world.declare("later", table! {});
    world.declare("deleted", table! {});
    ["jobs", "later", "deleted"].into_iter().for_each(|queue| world.publish(queue, queue));
    world.must(QueueDelete { queue: "deleted", ..Default::default() });
    // All up to the padding goes: the virtual host, its user, and the declaration of `jobs`.
    stop_and_edit(&mut world, |bytes| {
        let padding = find(bytes, "padding").unwrap();
        bytes[..padding].fill(0);
    });
    leveret::demo::Harness::cut_power(&mut world);
    assert!(!world.broker.is_new(), "or it would make the default user again");
    assert_has(&findings(&world), "queue 'later' (number");
    world.broker.seed("/", Some(&DefaultUser::guest()));
    world.restart();

    let queues = world.broker.topology().queues.iter().map(|(_, queue)| queue.name.to_string());
    let queues: Vec<_> = queues.collect();
    assert!(queues.iter().all(|name| name.starts_with("recovered-")), "{queues:?}");
    let bodies: Vec<_> = queues.iter().map(|queue| world.drain(queue)).collect();
    assert_eq!(bodies, [["jobs"], ["later"]]);
}

#[test]
fn damage_that_would_undo_a_change_to_a_user_stops_the_start() {
    let changes: [fn(&mut World); 2] = [
        |world| _ = world.broker.delete_user("guest"),
        |world| world.broker.edit_user("guest", |user| user.permissions.clear()),
    ];
    for change in changes {
        let mut world = World::durable(1);
        world.declare("before", table! {});
        change(&mut world);
        world.broker.put_vhost("in the same commit", Default::default());
        world.run_until_idle();
        stop_and_edit(&mut world, |bytes| {
            (0..2).for_each(|_| flip_first(bytes, "in the same commit"))
        });
        let opened = Store::open(Box::new(world.disk.clone()), 1 << 20);
        assert!(matches!(opened, Err(Error::RevocationLost { .. })));
    }
}
