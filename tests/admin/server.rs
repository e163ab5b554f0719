//! The API in the real loop, over its real sockets.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use leveret::{Config, Server};
use serde_json::json;

use crate::rig::{login, request};

fn exchange(mut stream: impl Read + Write, headers: &str) -> String {
    let last =
        request("GET /api/queues?columns=name", &format!("{headers}Connection: close\r\n"), "");
    let both = request("PUT /api/queues/%2F/jobs", headers, r#"{"durable":true}"#) + &last;
    stream.write_all(both.as_bytes()).unwrap();
    let mut answers = String::new();
    stream.read_to_string(&mut answers).unwrap();
    answers
}

#[test]
fn the_port_and_a_private_socket_serve_what_was_imported_at_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let (config, socket) = (Config::durable(directory.path()), directory.path().join("ctl.sock"));
    drop(Server::bind(config.clone().port(0)).unwrap());
    drop(UnixListener::bind(&socket).unwrap()); // As a crash leaves it.

    let mut server = Server::bind(config.port(0).http_port(0)).unwrap();
    let error = server.import_definitions(br#"{"queues": [{"name": "old"}]}"#).unwrap_err();
    assert_eq!(error.to_string(), "entry 1 of 'queues' (\"old\"): 'vhost' is missing");
    let warnings = server.import_definitions(br#"{"queues": [{"name": "old", "vhost": "/"}]}"#);
    assert!(warnings.unwrap().is_empty());
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);

    let (address, handle) = (server.http_addresses()[0], server.handle());
    let running = std::thread::spawn(|| server.run());
    let answers = [
        exchange(TcpStream::connect(address).unwrap(), &login("guest", "guest")),
        exchange(UnixStream::connect(&socket).unwrap(), ""),
    ];
    handle.stop();
    running.join().unwrap().unwrap();
    for answer in answers {
        assert!(answer.ends_with(r#"[{"name":"jobs"},{"name":"old"}]"#), "{answer}");
    }
    assert!(!socket.exists());
}

#[test]
fn a_response_of_many_pieces_arrives_whole() {
    let mut server = Server::bind(Config::in_memory().port(0).http_port(0)).unwrap();
    let queue = |number| json!({ "name": format!("a{number}"), "vhost": "/", "arguments": { "a": "x".repeat(15_000) } });
    let file = json!({ "queues": (0..200).map(queue).collect::<Vec<_>>() });
    server.import_definitions(file.to_string().as_bytes()).unwrap();
    let (address, handle) = (server.http_addresses()[0], server.handle());
    let running = std::thread::spawn(|| server.run());

    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    let headers = login("guest", "guest") + "Connection: close\r\n";
    stream.write_all(request("GET /api/queues", &headers, "").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    handle.stop();
    running.join().unwrap().unwrap();
    assert!(answer.len() > 3_000_000 && answer.ends_with("}]"));
}

#[test]
fn a_second_broker_leaves_the_control_socket_to_the_first() {
    let directory = tempfile::tempdir().unwrap();
    let (config, socket) = (Config::durable(directory.path()), directory.path().join("ctl.sock"));
    let _first = Server::bind(config.clone().port(0)).unwrap();
    assert!(Server::bind(config.port(0)).is_err());
    UnixStream::connect(&socket).unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn a_directory_too_deep_for_a_socket_address_still_gets_its_socket() {
    let directory = tempfile::tempdir().unwrap();
    let deep = directory.path().join("d".repeat(150));
    let _server = Server::bind(Config::durable(&deep).port(0)).unwrap();
    assert!(deep.join("ctl.sock").exists());
}
