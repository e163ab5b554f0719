//! Starting, idling and stopping.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use leveret::protocols::amqp::client::Event;
use rustix::process::Signal;
use tempfile::tempdir;

use crate::rig::{Connection, Process};

#[test]
fn durable_work_takes_one_thread() {
    let directory = tempdir().unwrap();
    let mut broker = Process::start(&["--data-dir", directory.path().to_str().unwrap()]);
    let mut client = broker.connect();
    client.declare("jobs");
    client.publish("jobs", b"resize");
    assert_eq!(client.declare("jobs"), 1);
    assert_eq!(broker.status("Threads"), 1);
}

#[test]
fn an_idle_broker_does_not_wake() {
    let mut broker = Process::start(&["--in-memory"]);
    broker.connect().declare("jobs");
    broker.wait_until_at_rest();
    let wakings = broker.status("voluntary_ctxt_switches");
    (0..5).for_each(|_| broker.wait_until_at_rest());
    assert_eq!(broker.status("voluntary_ctxt_switches"), wakings);
}

#[test]
fn a_signal_closes_connections_with_320_saves_everything_and_exits_with_0() {
    for signal in [Signal::TERM, Signal::INT] {
        let directory = tempdir().unwrap();
        let flags = ["--data-dir", directory.path().to_str().unwrap()];
        let mut broker = Process::start(&flags);
        let mut client = broker.connect();
        client.declare("jobs");
        client.publish("jobs", b"taken");
        client.publish("jobs", b"ready");
        client.get("jobs").unwrap();

        broker.signal(signal);
        let code = client.expect(|event| match event {
            Event::Closed(reason) => Some(reason.code),
            _ => None,
        });
        assert_eq!((code, broker.wait().code()), (320, Some(0)));

        let mut broker = Process::start(&flags);
        let mut client = broker.connect();
        assert_eq!(client.get("jobs"), Some((b"taken".to_vec(), true)));
        assert_eq!(client.get("jobs"), Some((b"ready".to_vec(), false)));
    }
}

/// Starts a broker that is to refuse, and returns what it said.
fn refusal(directory: &str) -> String {
    let mut broker = Process::start(&["--data-dir", directory]);
    assert_eq!(broker.wait().code(), Some(1), "{}", broker.log());
    broker.log()
}

#[test]
fn a_second_broker_on_a_directory_is_refused_and_the_first_goes_on() {
    let directory = tempdir().unwrap();
    let path = directory.path().to_str().unwrap();
    let mut first = Process::start(&["--data-dir", path]);
    first.connect().declare("jobs");

    let said = refusal(path);
    assert!(said.contains(path) && said.contains("another"), "{said}");
    assert_eq!(first.connect().declare("jobs"), 0);
}

#[test]
fn a_directory_that_cannot_be_written_is_refused_by_name() {
    // Modes do not stop root, but nobody can make a directory inside a file.
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("file"), "").unwrap();
    let path = directory.path().join("file/data");
    let said = refusal(path.to_str().unwrap());
    assert!(said.contains(path.to_str().unwrap()), "{said}");
}

#[test]
fn with_port_zero_the_first_line_of_output_holds_the_addresses() {
    let mut child = Command::new(env!("CARGO_BIN_EXE_leveret"))
        .args(["--in-memory", "--port", "0"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
    let first = line.and_then(|line| {
        line.ok()?.split(' ').next()?.strip_prefix("amqp://")?.parse::<SocketAddr>().ok()
    });
    let is_listening = first.is_some_and(|address| TcpStream::connect(address).is_ok());
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(is_listening, "{first:?}");
}

#[test]
fn a_first_start_that_fails_leaves_no_user_behind() {
    let directory = tempdir().unwrap();
    let data = ["--data-dir", directory.path().to_str().unwrap()];
    let mut failed = Process::start(&[&data[..], &["--tls-port", "0"]].concat());
    assert!(!failed.wait().success());

    let settings = "export RABBITMQ_DEFAULT_USER=ann RABBITMQ_DEFAULT_PASS=secret";
    let mut mended = Process::start_after(settings, &data);
    Connection::dial_as(mended.address(), "ann:secret").open();
}
