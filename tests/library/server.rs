use std::collections::BTreeSet;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{io, thread};

use leveret::{Binding, Config, ErrorKind, Exchange, Message, Queue, Server};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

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
    let (short, long) = (Duration::from_millis(20), Duration::from_secs(3600));
    assert!(time_of_ten_turns(Config::in_memory(), short) >= short);
    assert!(time_of_ten_turns(Config::in_memory().busy_poll(), long) < long);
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

#[test]
fn a_start_that_fails_says_why_in_its_kind_and_names_no_flag() {
    let directory = tempfile::tempdir().unwrap();
    let first = with_jobs(Config::durable(directory.path()));
    let error = Server::bind(Config::durable(directory.path()).port(0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DataDirectoryInUse);
    assert!(!error.to_string().contains("--"), "{error}");

    let error = Server::bind(Config::in_memory().port(first.addresses()[0].port())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AddressInUse);
    assert_eq!(io::Error::from(error).kind(), io::ErrorKind::AddrInUse);
    #[cfg(feature = "tls")]
    {
        let config = Config::in_memory().port(None).tls(0, "missing.pem", "missing.key");
        assert_eq!(Server::bind(config).unwrap_err().kind(), ErrorKind::Tls);
    }
}

/// The host never ticks: it sleeps without limit unless the server names a time.
#[test]
fn a_host_s_own_poll_loop_serves_links_timers_and_the_disk() {
    let directory = tempfile::tempdir().unwrap();
    let mut server = with_jobs(Config::durable(directory.path()));
    let (mut poll, mut events) = (Poll::new().unwrap(), Events::with_capacity(8));
    let descriptor = server.as_raw_fd();
    poll.registry().register(&mut SourceFd(&descriptor), Token(0), Interest::READABLE).unwrap();
    let handle = server.handle();
    let client = thread::spawn(move || {
        let mut link = handle.link("/").unwrap();
        let delay = Queue::durable("delay").argument("x-message-ttl", Duration::from_millis(20));
        let delay = delay.argument("x-dead-letter-exchange", "");
        link.declare_queue(&delay.argument("x-dead-letter-routing-key", "jobs")).unwrap();
        link.consume("jobs", 1).unwrap();
        link.publish("", "delay", &Message::new("resize").persistent()).unwrap();
        link.wait_for_confirms().unwrap();
        let body = Vec::from(next(&mut link));
        handle.stop();
        body
    });
    let mut may_rest = false;
    while !server.is_stopping() {
        let timeout = server.next_timeout();
        may_rest |= timeout != Some(Duration::ZERO);
        poll.poll(&mut events, timeout.or(Some(PATIENCE))).unwrap();
        assert!(timeout.is_some() || !events.is_empty(), "the host was never woken");
        server.turn(Some(Duration::ZERO)).unwrap();
    }
    server.shut_down().unwrap();
    assert_eq!((client.join().unwrap(), may_rest), (b"resize".to_vec(), true));
}

#[test]
fn a_long_wait_leaves_room_for_the_kernel_to_oversleep() {
    let (mut server, day) = (with_jobs(Config::in_memory()), Duration::from_secs(86_400));
    let mut link = server.link("/").unwrap();
    link.publish("", "jobs", &Message::new("resize").expiration(day)).unwrap();
    link.wait_for_confirms().unwrap();
    drop(link);
    while server.next_timeout().is_some_and(|timeout| timeout < day / 2) {
        server.turn(Some(Duration::ZERO)).unwrap();
    }
    assert!(server.next_timeout().unwrap().mul_f64(1.005) < day);
}

#[cfg(feature = "admin")]
#[test]
fn the_ports_that_were_picked_can_be_read_back() {
    let server = with_jobs(Config::in_memory().bind([127, 0, 0, 1]).http_port(0));
    let (amqp, http) = (server.addresses()[0], server.http_addresses()[0]);
    assert_eq!(server.urls(), [format!("amqp://{amqp}"), format!("http://{http}")]);
    std::net::TcpStream::connect(http).unwrap();
}

#[test]
fn an_ack_that_was_waited_for_survives_a_crash() {
    let directory = tempfile::tempdir().unwrap();
    let start = || with_jobs(Config::durable(directory.path()));
    let mut server = start();
    let mut link = server.link("/").unwrap();
    for body in ["acked", "rejected", "held"] {
        link.publish("", "jobs", &Message::new(body).persistent()).unwrap();
    }
    link.wait_for_confirms().unwrap();
    link.consume("jobs", 3).unwrap();
    let (acked, rejected) = (next(&mut link), next(&mut link));
    link.ack(&acked).unwrap();
    link.reject(&rejected, false).unwrap();
    link.wait_for_confirms().unwrap();
    std::mem::forget(link); // Dropping it would close it in order, which a crash does not.
    drop(server);

    let mut server = start();
    let mut link = server.link("/").unwrap();
    link.consume("jobs", 3).unwrap();
    assert_eq!(next(&mut link).body(), b"held");
}
