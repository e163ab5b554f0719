//! Sockets that never log in give way to clients that do.
//!
//! Each crowd is several times what the broker has room for. Its oldest sockets are closed, and the
//! log shows that no timeout did that.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::rig::Process;

/// A broker with 32 places for messaging clients, and 4 for HTTP.
fn small_broker(flags: &[&str]) -> Process {
    let mut broker = Process::start_after("ulimit -n 64", flags);
    broker.address();
    broker
}

fn address(broker: &Process, scheme: &str) -> SocketAddr {
    let log = broker.log();
    let rest = log.split_once(&format!(" {scheme}://")).unwrap().1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// Each socket sends `opening`, and then nothing.
fn crowd(address: SocketAddr, opening: &[u8]) -> Vec<TcpStream> {
    let connect = |_| {
        let mut socket = TcpStream::connect(address).unwrap();
        _ = socket.write_all(opening); // It may have given way already.
        socket
    };
    (0..120).map(connect).collect()
}

#[track_caller]
fn assert_gave_way(broker: &Process, crowd: &mut [TcpStream]) {
    _ = crowd[0].read_to_end(&mut Vec::new()); // This ends when it is closed or reset.
    let log = broker.log();
    assert!(log.contains("replace those that have not logged in"), "{log}");
    assert!(!log.contains("took too long") && !log.contains("Too many open files"), "{log}");
}

#[cfg(feature = "admin")]
#[test]
fn a_health_check_and_ctl_get_past_idle_http_sockets() {
    let directory = tempfile::tempdir().unwrap();
    let flags = ["--data-dir", directory.path().to_str().unwrap()];
    let broker = small_broker(&flags);
    let http = address(&broker, "http");
    let mut idle = crowd(http, b"GET /api/overview HTTP/1.1\r\n");

    let (mut socket, mut answer) = (TcpStream::connect(http).unwrap(), String::new());
    socket.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");

    let mut ctl = std::process::Command::new(env!("CARGO_BIN_EXE_leveret"));
    assert!(ctl.arg("ctl").args(flags).arg("list_queues").output().unwrap().status.success());
    assert_gave_way(&broker, &mut idle);
}

#[test]
fn a_login_gets_past_idle_sockets_and_nobody_who_has_logged_in_is_closed() {
    for opening in [&b""[..], b"AMQP\0\0\x09\x01"] {
        let mut broker = small_broker(&["--in-memory"]);
        let mut early = broker.connect();
        let mut idle = crowd(address(&broker, "amqp"), opening);
        broker.connect().declare("jobs");
        early.declare("jobs");
        assert_gave_way(&broker, &mut idle);
    }
}

#[cfg(feature = "tls")]
#[test]
fn a_login_gets_past_unfinished_tls_handshakes() {
    let file = |name| format!("{}/tests/cli/certificates/{name}", env!("CARGO_MANIFEST_DIR"));
    let (certificate, key) = (file("server.pem"), file("server.key"));
    let mut broker = small_broker(&[
        "--in-memory",
        "--tls-port",
        "0",
        "--tls-cert",
        &certificate,
        "--tls-key",
        &key,
    ]);
    // The header of a handshake record whose content never comes.
    let mut idle = crowd(address(&broker, "amqps"), b"\x16\x03\x01\x02\x00");
    crate::rig::wait_for(|| broker.log().contains("must wait").then_some(()));
    broker.connect().declare("jobs");
    assert_gave_way(&broker, &mut idle);
}
