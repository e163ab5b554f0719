//! The `x-delayed-message` exchange.

use leveret::demo::ClientId;
use leveret::message::{Properties, Value};

use crate::table;
use crate::world::*;

fn with_delays(mut world: World) -> World {
    world.declare_exchange("later", "x-delayed-message", table! { "x-delayed-type": "direct" });
    world.declare("jobs", table! {});
    world.bind("jobs", "later", "key");
    world
}

fn send<'a>(world: &mut World, id: ClientId, delay: impl Into<Value<'a>>, body: &str) {
    let headers = table! { "x-delay": delay };
    let properties = Properties { headers: Some(headers.as_table()), ..persistent() };
    world.send(id, ("later", "key"), properties, body);
}

#[test]
fn messages_come_when_due_and_never_early() {
    World::each(|world| {
        let mut world = with_delays(world);
        let (me, listener) = (world.me, world.listener("jobs"));
        send(&mut world, me, 2000, "last");
        send(&mut world, me, "1000", "in digits");
        send(&mut world, me, "1000.5", "with a fraction");
        send(&mut world, me, Value::Double(1000.5), "as a float");
        send(&mut world, me, -5, "not delayed");
        world.wait(999);
        assert_eq!(world.received(listener), ["not delayed"]);
        world.wait(2);
        assert_eq!(world.received(listener), ["in digits", "with a fraction", "as a float"]);
        world.wait(1000);
        assert_eq!(header(&world.letters(listener)[0], "x-delay").unwrap(), "-2000");
    });
}

#[test]
fn confirmed_messages_wait_on_disk_through_crashes_and_come_once_in_order() {
    let mut world = with_delays(World::paged());
    let publisher = world.confirming();
    for (number, body) in kilobytes(0..600).iter().enumerate().rev() {
        send(&mut world, publisher, 10_000 + number as i64 * 100, body);
    }
    assert!(world.heard(publisher).last().unwrap().ends_with(" 600"));
    assert!(world.memory_used() < 2 * SMALL_BUDGET);
    for _ in 0..6 {
        world.cut_power();
        world.wait(12_345);
    }
    assert!(world.drain("jobs") == kilobytes(0..600));
}

#[test]
fn a_message_goes_by_the_bindings_of_the_moment_when_it_is_due() {
    let mut world = with_delays(World::in_memory());
    let me = world.me;
    send(&mut world, me, 1000, "resize");
    world.declare("new", table! {});
    world.bind("new", "later", "key");
    world.wait(1001);
    assert_eq!([world.drain("jobs"), world.drain("new")], [["resize"]; 2]);
}

#[test]
fn past_the_cap_a_delayed_publish_is_refused() {
    let mut world = with_delays(World::in_memory().with_budget(1 << 30));
    world.broker.edit_limits(|limits| limits.delayed_messages = 1);
    let publisher = world.confirming();
    for (delay, answer) in [(1000, "ack 1"), (1000, "nack 2"), (0, "ack 3")] {
        send(&mut world, publisher, delay, "resize");
        assert_eq!(world.heard(publisher), [answer]);
    }
    world.wait(1001);
    send(&mut world, publisher, 1000, "resize");
    assert_eq!(world.heard(publisher), ["ack 4"]);
}
