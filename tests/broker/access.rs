//! Who gets in, what they may do, and what becomes of them when that changes.

use leveret::broker::definitions::access::{
    AnonymousUser, Hashing, LoginRules, PasswordHash, Permission, TopicPermission, User,
};
use leveret::demo::ClientId;
use leveret::message::{ArrayBuf, Properties};
use leveret::protocols::amqp::codec::method::*;
use leveret::transport::Peer;

use crate::table;
use crate::world::*;

const ELSEWHERE: &str = "192.0.2.1";

fn edit_app(world: &mut World, edit: impl FnOnce(&mut User)) {
    let password = PasswordHash::new("secret", Hashing::default(), world.broker.random());
    world.broker.edit_user("app", |user| {
        user.password = password;
        edit(user);
    });
}

fn permit(world: &mut World, [configure, write, read]: [&str; 3]) {
    let permission = Permission::new(configure, write, read).unwrap();
    edit_app(world, |user| drop(user.permissions.insert("/".into(), permission)));
}

fn app(world: &mut World) -> ClientId {
    world.log_in("amqp://app:secret@?heartbeat=0", ELSEWHERE)
}

#[test]
fn a_login_needs_the_password_a_permission_and_for_guest_this_machine() {
    let mut world = World::durable(1);
    permit(&mut world, ["", "", ""]);
    world.broker.put_vhost("other", Default::default());
    world.crash_later();
    let cases = [
        ("amqp://guest:guest@", "127.0.0.1", None),
        ("amqp://guest:guest@", "[::ffff:127.0.0.1]", None),
        ("amqp://guest:guest@", ELSEWHERE, Some("403 ACCESS_REFUSED")),
        ("amqp://app:secret@", ELSEWHERE, None),
        ("amqp://app:wrong@", ELSEWHERE, Some("403 ACCESS_REFUSED")),
        ("amqp://nobody:@", ELSEWHERE, Some("403 ACCESS_REFUSED")),
        ("amqp://app:secret@/other", ELSEWHERE, Some("530 NOT_ALLOWED - access to vhost 'other'")),
    ];
    for (url, from, refusal) in cases {
        let client = world.log_in(url, from);
        assert_eq!(world.is_connected(client), refusal.is_none(), "{url} from {from}");
        refusal.into_iter().for_each(|refusal| assert_has(&world.complaint(client), refusal));
    }
}

#[test]
fn a_flood_of_guesses_is_no_longer_checked_and_shuts_out_only_its_own_address_for_a_moment() {
    let mut world = World::in_memory();
    permit(&mut world, ["", "", ""]);
    for guess in 0..50 {
        world.log_in(&format!("amqp://app:{guess}@"), ELSEWHERE);
    }
    let (guesser, other) = (app(&mut world), world.log_in("amqp://app:secret@", "192.0.2.2"));
    assert!(!world.is_connected(guesser) && world.is_connected(other));
    world.wait(1);
    let later = app(&mut world);
    assert!(world.is_connected(later));
}

#[test]
fn a_client_with_no_name_is_guest_only_on_this_machine_and_with_the_default_password() {
    fn name(world: &mut World, from: &str) -> Option<String> {
        let address = (from.parse::<std::net::IpAddr>().unwrap(), 5672).into();
        let client =
            world.broker.connect(Peer { addresses: Some((address, address)), ..Peer::default() });
        world.broker.log_in_anonymously(client).ok()?;
        Some(world.broker.client(client).user().into())
    }
    let mut world = World::in_memory();
    permit(&mut world, ["", "", ""]);
    let app =
        |password: &str| AnonymousUser::Named { name: "app".into(), password: password.into() };
    for (anonymous_user, here, elsewhere) in [
        (AnonymousUser::Nobody, None, None),
        (app("secret"), Some("app"), Some("app")),
        (app("wrong"), None, None),
        (AnonymousUser::LocalGuest, Some("guest"), None),
    ] {
        let rules = LoginRules { anonymous_user, loopback_users: Vec::new(), ..Default::default() };
        world.broker.set_login_rules(rules);
        assert_eq!(name(&mut world, "127.0.0.1").as_deref(), here);
        assert_eq!(name(&mut world, ELSEWHERE).as_deref(), elsewhere);
    }
    let password = world.broker.hash_password("changed");
    world.broker.edit_user("guest", |guest| guest.password = password);
    assert_eq!(name(&mut world, "127.0.0.1"), None);
}

#[test]
fn each_method_needs_its_right() {
    fn refused(world: &mut World, method: impl Encode, what: &str) {
        let client = app(world);
        world.tell(client, method);
        assert_has(&world.complaint(client), &format!("403 ACCESS_REFUSED - {what}"));
    }
    let (world, queue) = (&mut World::with_queue("jobs"), "jobs");
    permit(world, ["^app", "^app", "^app"]);
    let client = app(world);
    assert_eq!(world.ask(client, durable_queue("app")), ["QueueDeclareOk"]);
    refused(world, durable_queue(queue), "configure access to queue 'jobs'");
    refused(world, QueueDelete { queue, ..Default::default() }, "configure access");
    refused(world, QueuePurge { queue, ..Default::default() }, "read access");
    refused(world, BasicGet { queue, ..Default::default() }, "read access");
    refused(world, BasicConsume { queue, ..Default::default() }, "read access");
    let bind = QueueBind { queue: "app", exchange: "amq.topic", ..Default::default() };
    refused(world, bind, "read access to exchange 'amq.topic'");
    let onward = dead_letters_to("jobs", table! {});
    let smuggler = QueueDeclare { arguments: onward.as_table(), ..durable_queue("app.2") };
    refused(world, smuggler, "write access to exchange 'amq.default'");
}

#[test]
fn a_revoked_right_stops_a_running_publisher_and_a_running_consumer() {
    let mut world = World::with_queue("jobs");
    permit(&mut world, [".*"; 3]);
    let (publisher, worker) = (app(&mut world), app(&mut world));
    world.subscribe(worker, BasicConsume { queue: "jobs", ..Default::default() });
    world.send(publisher, ("", "jobs"), transient(), "allowed");
    assert_eq!(world.heard(worker), ["allowed"]);

    permit(&mut world, [".*", "", ""]);
    world.send(publisher, ("", "jobs"), transient(), "refused");
    assert_has(&world.complaint(publisher), "403 ACCESS_REFUSED - write access");
    assert_has(&world.complaint(worker), "403 ACCESS_REFUSED - read access");
    assert_eq!(world.drain("jobs"), ["allowed"]);
}

#[test]
fn a_deleted_user_is_cut_off_and_stays_deleted() {
    let mut world = World::durable(1);
    permit(&mut world, [".*"; 3]);
    let (client, guest) = (app(&mut world), world.log_in("amqp://", "127.0.0.1"));
    world.broker.delete_user("app");
    assert_eq!(world.complaint(client), "320 CONNECTION_FORCED - user 'app' is deleted");
    assert!(world.is_connected(guest));
    world.cut_power();
    let client = app(&mut world);
    assert_has(&world.complaint(client), "403 ACCESS_REFUSED");
}

#[test]
fn a_topic_permission_sees_every_key_of_every_message() {
    let mut world = World::with_queue("jobs");
    world.bind("jobs", "amq.topic", "#");
    permit(&mut world, [".*"; 3]);
    let own = TopicPermission::new("app", "/", "^{username}\\.", "").unwrap();
    edit_app(&mut world, |user| {
        drop(user.topic_permissions.insert(("/".into(), "amq.topic".into()), own))
    });
    let hidden = table! { "BCC": &ArrayBuf::from_iter(["other.news"]) };
    for (key, headers) in [("other.news", None), ("app.news", Some(hidden.as_table()))] {
        let client = app(&mut world);
        world.send(client, ("amq.topic", "app.news"), transient(), "allowed");
        world.send(client, ("amq.topic", key), Properties { headers, ..transient() }, "refused");
        assert_has(
            &world.complaint(client),
            "403 ACCESS_REFUSED - write access to topic 'other.news'",
        );
        assert_eq!(world.drain("jobs"), ["allowed"]);
    }
}

#[test]
fn a_users_connection_limit_counts_only_those_that_are_open() {
    let mut world = World::in_memory();
    permit(&mut world, [".*"; 3]);
    edit_app(&mut world, |user| user.max_connections = Some(1));
    let (first, second) = (app(&mut world), app(&mut world));
    assert_has(&world.complaint(second), "user connection limit (1) is reached");
    world.kill(first);
    let third = app(&mut world);
    assert!(world.is_connected(third));
}

#[test]
fn a_virtual_host_made_again_is_empty_even_if_the_broker_stopped_in_between() {
    let mut world = World::durable(1);
    let vhost = world.broker.put_vhost("other", Default::default());
    edit_app(&mut world, |user| drop(user.permissions.insert("other".into(), Permission::full())));
    let url = "amqp://app:secret@/other?heartbeat=0";
    let client = world.connect_to(url);
    world.call(client, durable_queue("jobs"));
    world.kill(client);
    world.broker.delete_vhost(vhost);
    world.broker.put_vhost("other", Default::default());
    edit_app(&mut world, |user| drop(user.permissions.insert("other".into(), Permission::full())));
    world.restart();
    world.me = world.connect_to(url);
    assert_eq!(world.count("jobs"), None);
}
