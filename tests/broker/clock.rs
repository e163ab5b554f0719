//! A wrong clock changes nothing.

use std::time::Duration;

use crate::table;
use crate::unattended::{send_delayed, with_delayed_exchange};
use crate::world::*;

const HOUR: u64 = 3_600_000;

/// A message that is to expire, and one that is to be released, in 3 seconds.
fn with_two_deadlines() -> World {
    let mut world = with_delayed_exchange(World::durable(1), table! {});
    world.declare_mortal("retry", table! { "x-message-ttl": 3000 });
    world.publish("retry", "again");
    send_delayed(&mut world, 3000, "later");
    world.wait(100);
    world
}

fn arrived(world: &mut World) -> [Option<u32>; 2] {
    [world.count("dead"), world.count("jobs")]
}

#[test]
fn a_start_with_the_clock_a_day_behind_delays_nothing() {
    let mut world = with_two_deadlines();
    world.crash_later();
    world.now.wall -= 24 * HOUR;
    world.cut_power();
    world.wait(1000);
    world.now.wall += 24 * HOUR;
    world.wait(1000);
    assert_eq!(arrived(&mut world), [Some(0); 2]);
    world.wait(1500);
    assert_eq!(arrived(&mut world), [Some(1); 2]);
}

#[test]
fn a_step_of_the_clock_in_either_direction_moves_no_deadline() {
    for step in [HOUR as i64, -(HOUR as i64)] {
        let mut world = with_two_deadlines();
        world.now.wall = world.now.wall.saturating_add_signed(step);
        world.publish("retry", "wakes the queue");
        send_delayed(&mut world, 60_000, "wakes the exchange");
        world.wait(2800);
        assert_eq!(arrived(&mut world), [Some(0); 2]);
        world.wait(150);
        assert_eq!(arrived(&mut world), [Some(1); 2]);
    }
}

#[test]
fn a_step_is_not_taken_for_downtime_after_a_power_cut() {
    let mut world = with_two_deadlines();
    world.now.wall += HOUR;
    world.run_until_idle();
    world.cut_power();
    world.wait(1000);
    assert_eq!(arrived(&mut world), [Some(0); 2]);
}

#[test]
fn real_downtime_counts() {
    let mut world = with_two_deadlines();
    world.node.shut_down().unwrap();
    world.now.wall += 5000;
    world.cut_power();
    world.wait(10);
    assert_eq!(arrived(&mut world), [Some(1); 2]);
}

#[test]
fn heartbeats_that_lie_unread_after_a_pause_of_the_process_still_count() {
    let mut world = World::in_memory();
    let clients: Vec<_> = (0..400).map(|_| world.connect_to("amqp://?heartbeat=3")).collect();
    clients.iter().for_each(|&id| world[id].sends_heartbeats = false);
    world.now.moment = world.now.moment + Duration::from_secs(10);
    world.now.wall += 10_000;
    clients.iter().for_each(|&id| world[id].client.outbox.heartbeat());
    world.wait(2000);
    assert!(clients.iter().all(|&id| world.is_connected(id)));
    world.wait(6000);
    assert!(!clients.iter().any(|&id| world.is_connected(id)), "real silence still closes them");
}
