//! Who may connect, publish and subscribe.

use leveret::broker::definitions::access::{Hashing, PasswordHash, Permission, TopicPermission};
use leveret::protocols::mqtt::codec::*;

use crate::world::*;

/// A user of the virtual hosts `/` and `plant`, whose password is `secret`.
fn add_user(world: &mut World, name: &str, topics: Option<[&str; 2]>) {
    let broker = &mut world.harness.broker;
    broker.put_vhost("plant", Default::default());
    let password = PasswordHash::new("secret", Hashing::default(), broker.random());
    broker.edit_user(name, |user| {
        user.password = password;
        user.permissions.extend(["/", "plant"].map(|vhost| (vhost.into(), Permission::full())));
        let topics =
            topics.map(|[write, read]| TopicPermission::new(name, "/", write, read).unwrap());
        user.topic_permissions.extend(topics.map(|it| (("/".into(), "amq.topic".into()), it)));
    });
}

fn as_user<'a>(user: &'a str, connect: Connect<'a>) -> Connect<'a> {
    Connect { user: Some(user), password: Some(b"secret"), ..connect }
}

#[test]
fn a_client_without_a_user_name_is_guest_and_only_from_loopback() {
    let mut world = World::new();
    add_user(&mut world, "ann", None);
    assert_eq!(world.try_connect(clean("a")).1, ["CONNACK"]);
    world.source = ([192, 0, 2, 1], 1000).into();
    for (connect, answer) in [
        (clean("b"), "CONNACK 0x86"),
        (Connect { password: Some(b"wrong"), ..as_user("ann", clean("b")) }, "CONNACK 0x86"),
        (Connect { version: Version::V3_1_1, ..as_user("nobody", clean("b")) }, "CONNACK 0x86"),
        (as_user("missing:ann", clean("b")), "CONNACK 0x87"),
    ] {
        assert_eq!(world.try_connect(connect).1, [answer, CLOSED]);
    }
    assert_eq!(world.try_connect(as_user("ann", clean("b"))).1, ["CONNACK"]);
}

#[test]
fn each_virtual_host_has_its_own_topics_and_loses_them_when_it_is_deleted() {
    let mut world = World::new();
    add_user(&mut world, "ann", None);
    let [home, plant] =
        ["ann", "plant:ann"].map(|user| world.connect(as_user(user, lasting("device"))));
    world.subscribe(plant, "#", 1);
    world.publish(plant, retained("a", "x", 1));
    assert_eq!(world.subscribe(home, "#", 0), ["SUBACK [00]"]);

    let vhost = world.harness.broker.topology().vhost("plant").unwrap();
    world.harness.broker.delete_vhost(vhost);
    assert_eq!(world.received(plant), ["DISCONNECT 0x98", CLOSED]);
    let state = &world.harness.protocols.mqtt().state;
    assert_eq!((state.sessions.len(), state.retained_totals()), (1, (0, 0)));
    assert_eq!(world.harness.broker.memory().of(Some(vhost)).definitions, 0);
}

#[test]
fn one_user_cannot_take_over_anothers_session() {
    let mut world = World::new();
    for name in ["ann", "bob"] {
        add_user(&mut world, name, None);
    }
    let ann = world.connect(as_user("ann", lasting("device")));
    for connect in [lasting("device"), clean("device")] {
        assert_eq!(world.try_connect(as_user("bob", connect)).1, ["CONNACK 0x87", CLOSED]);
    }
    assert_eq!(world.received(ann), NOTHING);
    world.harness.broker.delete_user("ann");
    assert_eq!(world.try_connect(as_user("bob", lasting("device"))).1, ["CONNACK"]);
}

#[test]
fn topic_permissions_take_the_client_identifier_literally() {
    let mut world = World::new();
    add_user(&mut world, "fleet", Some([r"^up\.{client_id}\.", r"^down\.{client_id}\."]));
    let operator = world.connect(clean("operator"));
    world.publish(operator, retained("down/7/key", "secret", 0));
    let [seven, sly, star] = ["7", ".+", "*"].map(|id| world.connect(as_user("fleet", clean(id))));
    assert_eq!(world.subscribe(seven, "down/7/#", 0), ["SUBACK [00]", "down/7/key secret retain"]);
    for (device, filter) in
        [(seven, "#"), (seven, "$share/g/down/8/#"), (sly, "down/7/#"), (star, "down/+/#")]
    {
        assert_eq!(world.subscribe(device, filter, 0), ["SUBACK [87]"], "{filter}");
    }
    let long = "x".repeat(300);
    assert_eq!(world.publish(seven, message(&format!("up/7/{long}"), "x", 1)), ["PUBACK 1 0x10"]);
    assert_eq!(world.publish(seven, message(&format!("up/8/{long}"), "x", 1)), ["PUBACK 2 0x87"]);
    assert_eq!(world.publish(sly, message("up/7/a", "x", 0)), ["DISCONNECT 0x87", CLOSED]);
    let will = Some(message("up/7/will", "x", 0));
    assert_eq!(
        world.try_connect(as_user("fleet", Connect { will, ..clean("8") })).1,
        ["CONNACK 0x87", CLOSED]
    );
}

#[test]
fn a_right_that_is_taken_away_ends_with_it() {
    let mut world = World::new();
    add_user(&mut world, "ann", None);
    let (operator, device) =
        (world.connect(clean("operator")), world.connect(as_user("ann", lasting("device"))));
    world.subscribe(device, "a", 0);
    assert_eq!(world.publish(device, message("b", "x", 1)), ["PUBACK 1 0x10"]);
    add_user(&mut world, "ann", Some(["", ""]));
    assert_eq!(world.publish(device, message("b", "x", 1)), ["PUBACK 2 0x87"]);
    assert_eq!(world.publish(operator, message("a", "x", 1)), ["PUBACK 1 0x10"]);
    assert_eq!(world.received(device), NOTHING);
}
