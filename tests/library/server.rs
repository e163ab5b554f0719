use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use leveret::{Binding, Config, Exchange, Message, Queue, Server};

use crate::{PATIENCE, assert_fails, next, with_jobs};

#[test]
fn many_brokers_run_at_once_and_each_stops_when_asked() {
    let servers: Vec<_> = (0..20).map(|_| with_jobs(Config::in_memory())).collect();
    let ports: BTreeSet<_> = servers.iter().map(|server| server.addresses()[0].port()).collect();
    assert_eq!(ports.len(), 20);
    for server in servers {
        let handle = server.handle();
        let thread = thread::spawn(move || server.run());
        handle.stop();
        thread.join().unwrap().unwrap();
        handle.stop();
        assert_fails(handle.link("/"), "closed");
    }
}

#[test]
fn a_loop_of_one_s_own_is_woken_by_a_stop() {
    let mut server = with_jobs(Config::in_memory());
    let handle = server.handle();
    thread::spawn(move || handle.stop());
    while !server.is_stopping() {
        server.turn(None).unwrap();
    }
    server.shut_down().unwrap();
}

#[test]
fn an_idle_turn_sleeps_unless_the_server_polls_busily() {
    let time_of_ten_turns = |config, timeout| {
        let (mut server, began) = (with_jobs(config), Instant::now());
        (0..10).for_each(|_| server.turn(Some(timeout)).unwrap());
        began.elapsed()
    };
    let (short, long) = (Duration::from_millis(20), Duration::from_secs(5));
    assert!(time_of_ten_turns(Config::in_memory(), short) >= short);
    assert!(time_of_ten_turns(Config::in_memory().busy_poll(), long) < long);
}

#[test]
fn the_loop_sleeps_again_after_a_burst_of_quick_confirms() {
    // Syncs are quickest where there is no device.
    let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let mut server = with_jobs(Config::durable(directory.path()));
    let mut link = server.link("/").unwrap();
    for _ in 0..200 {
        link.publish("", "jobs", &Message::new(b"resize").persistent()).unwrap();
        link.wait_for_confirms().unwrap();
    }
    drop(link);
    let timeout = Duration::from_millis(50);
    let sleeps = |_| {
        let began = Instant::now();
        server.turn(Some(timeout)).unwrap();
        began.elapsed() >= timeout
    };
    assert!((0..10_000).any(sleeps));
}

#[test]
fn the_configured_topology_routes_in_the_default_vhost() {
    let config = Config::in_memory().default_vhost("shop");
    let config = config.binding(Binding::new("events", "", "jobs").argument("kind", "order"));
    let mut server = with_jobs(config.exchange(Exchange::transient("events", "headers")));
    assert_fails(server.link("/"), "vhost / not found");
    let mut link = server.link("shop").unwrap();
    link.publish("events", "", &Message::new("no").header("kind", "refund")).unwrap();
    link.publish("events", "", &Message::new("yes").header("kind", "order")).unwrap();
    link.consume("jobs", 1).unwrap();
    assert_eq!(next(&mut link).body(), b"yes");
}

#[test]
fn a_topology_that_cannot_be_made_stops_the_start() {
    let config = Config::in_memory().port(None).binding(Binding::new("amq.topic", "#", "typo"));
    assert_fails(Server::bind(config).map(drop), "no queue 'typo'");
    let config = Config::in_memory().port(None).queue(Queue::durable(&"long".repeat(64)));
    assert_fails(Server::bind(config).map(drop), "256 bytes");
}

#[test]
fn what_was_confirmed_and_not_acked_is_there_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let start = || with_jobs(Config::durable(directory.path()));
    let mut server = start();
    let mut link = server.link("/").unwrap();
    for body in ["first", "second"] {
        link.publish("", "jobs", &Message::new(body).persistent()).unwrap();
    }
    link.wait_for_confirms().unwrap();
    drop(link);
    drop(server); // Not even shut down.

    for body in ["first", "second"] {
        let mut server = start();
        let mut link = server.link("/").unwrap();
        link.consume("jobs", 5).unwrap();
        let job = next(&mut link);
        assert_eq!(job.body(), body.as_bytes());
        link.ack(&job).unwrap();
        drop(link);
        server.shut_down().unwrap();
    }
}

#[test]
fn a_waiting_link_hears_of_a_stop() {
    let server = with_jobs(Config::in_memory());
    let handle = server.handle();
    let thread = thread::spawn(move || server.run());
    let mut link = handle.link("/").unwrap();
    thread::spawn(move || handle.stop());
    assert!(link.receive(PATIENCE).unwrap().is_none());
    assert!(!link.is_open());
    assert_fails(link.receive(PATIENCE), "stopping");
    thread.join().unwrap().unwrap();
    assert_fails(link.declare_queue(&Queue::exclusive()), "320");
}

#[test]
fn a_configuration_shows_no_password() {
    let config = Config::in_memory().default_user("ann", "hush").user("bob", "hush");
    assert!(!format!("{config:?}").contains("hush"));
}
