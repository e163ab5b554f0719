//! What TCP and the kernel's limits do to a broker.

use std::net::Shutdown;
use std::time::Duration;
use std::{iter, thread};

use leveret::protocols::amqp::client::Event;
use leveret::protocols::amqp::codec::method::{ConfirmSelect, QueueDeclare};
use leveret::{Config, Server};
use rustix::net::sockopt::set_socket_linger;
use tempfile::tempdir;

use crate::rig::{Connection, Process, wait_for};

fn exclusive(queue: &str) -> QueueDeclare<'_> {
    QueueDeclare { queue, exclusive: true, ..Default::default() }
}

/// A worker that holds the one message of `jobs`, and owns the queue `mine`.
fn busy_worker(broker: &mut Process) -> Connection {
    let mut worker = broker.connect();
    worker.declare("jobs");
    worker.try_declare(exclusive("mine")).unwrap();
    worker.publish("jobs", b"resize");
    worker.get("jobs").unwrap();
    worker
}

fn expect_the_worker_to_be_missed(broker: &mut Process) {
    let mut heir = broker.connect();
    assert_eq!(wait_for(|| heir.get("jobs")), (b"resize".to_vec(), true));
    assert_eq!(heir.get("jobs"), None);
    assert_eq!(heir.try_declare(exclusive("mine")), Ok(0));
}

#[test]
fn a_reset_socket_gives_back_its_messages_and_its_exclusive_queues() {
    let mut broker = Process::start(&["--in-memory"]);
    let worker = busy_worker(&mut broker);
    set_socket_linger(&worker.socket, Some(Duration::ZERO)).unwrap();
    drop(worker);
    expect_the_worker_to_be_missed(&mut broker);
}

#[test]
fn a_blocked_publisher_that_dies_is_noticed_during_the_block() {
    let mut broker = Process::start(&["--in-memory", "--memory-budget", "1000000"]);
    let mut worker = busy_worker(&mut broker);
    worker.declare("flood");
    // With the socket full, the end of the stream waits behind bytes that are not being read.
    worker.socket.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    (0..25).for_each(|_| worker.publish("flood", &[0; 60_000]));
    worker.expect(|event| matches!(event, Event::Blocked(_)).then_some(()));
    while worker.flush().is_ok() {
        worker.publish("flood", &[0; 60_000]);
    }
    broker.wait_until_at_rest();
    drop(worker);
    expect_the_worker_to_be_missed(&mut broker);
}

#[test]
fn what_came_before_the_end_of_the_stream_takes_effect() {
    let mut broker = Process::start(&["--in-memory"]);
    let mut publisher = broker.connect();
    publisher.declare("jobs");
    (0..20_000).for_each(|_| publisher.publish("jobs", b"resize"));
    publisher.flush().unwrap();
    publisher.socket.shutdown(Shutdown::Both).unwrap();

    let mut observer = broker.connect();
    wait_for(|| (observer.declare("jobs") == 20_000).then_some(()));
}

/// With Nagle's algorithm on, the client's kernel sends the request only once the frame before it
/// has been acknowledged.
#[test]
fn a_request_after_a_frame_with_no_reply_does_not_wait_for_a_delayed_ack() {
    let mut server = Server::bind(Config::in_memory().port(0)).unwrap();
    let address = server.addresses()[0];
    let mut turn = || server.turn(Some(Duration::ZERO)).unwrap();
    let mut client = Connection::dial(address);
    let opening = thread::spawn(move || {
        client.open();
        client
    });
    while !opening.is_finished() {
        turn();
    }
    let mut client = opening.join().unwrap();
    client.socket.set_nonblocking(true).unwrap();
    let mut turns_until_answered = || {
        client.publish("jobs", b"resize");
        client.flush().unwrap();
        client.send(QueueDeclare { queue: "jobs", durable: true, ..Default::default() });
        client.flush().unwrap();
        let is_waiting = |_: &_| client.socket.peek(&mut [0]).is_err();
        let turns = iter::repeat_with(&mut turn).take_while(is_waiting).count();
        client.expect(|event| matches!(event, Event::Method(..)).then_some(()));
        turns
    };
    // A delayed ack lasts for thousands of turns. A busy machine makes them fewer, never more.
    let delayed = (0..100).filter(|_| turns_until_answered() > 10).count();
    assert!(delayed < 50, "{delayed} of 100 requests were delayed");
}

#[test]
fn clients_beyond_the_descriptors_wait_quietly_while_the_store_goes_on() {
    let directory = tempdir().unwrap();
    let flags = ["--data-dir", directory.path().to_str().unwrap()];
    let mut broker = Process::start_after("ulimit -n 64", &flags);
    let (mut first, address) = (broker.connect(), broker.address());
    let crowd: Vec<_> = (1..32).map(|_| broker.connect()).collect(); // Half of the files are for clients.
    let latecomers: Vec<_> = (0..70).map(|_| Connection::dial(address)).collect();
    let mut last = Connection::dial(address);
    wait_for(|| broker.log().contains("must wait").then_some(()));
    broker.wait_until_at_rest();

    first.declare("jobs");
    first.call(ConfirmSelect::default());
    for _ in 0..10 {
        first.publish("jobs", &vec![0; 1 << 20]); // Enough for several new files.
        first.expect(|event| matches!(event, Event::Confirm { accepted: true, .. }).then_some(()));
    }
    assert_eq!(broker.log().matches("must wait").count(), 1);

    drop((latecomers, crowd));
    last.open();
    assert_eq!(last.declare("jobs"), 10);
}
