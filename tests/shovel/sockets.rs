//! Two servers on loopback, turned in step: the API, name servers and TLS.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};
use std::{fs, thread};

use base64::Engine;
use leveret::{Config, Message, Queue, Server};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::world::definition;

const PATIENCE: Duration = Duration::from_secs(60);
const UP: &str = "/api/parameters/shovel/%2F/up";

struct Pair {
    edge: Server,
    hub: Server,
    /// The edge's data, and its `hosts` and `resolv.conf`, so that no real name server is asked.
    directory: TempDir,
    name_server: UdpSocket,
}

impl Pair {
    fn new(hub: Config) -> Self {
        let directory = TempDir::new().unwrap();
        let hub = Server::bind(hub.port(0).bind([127, 0, 0, 1]).user("edge", "s3cret")).unwrap();
        let name_server = UdpSocket::bind("127.0.0.1:0").unwrap();
        Self { edge: Self::start_edge(&directory, &name_server), hub, directory, name_server }
    }

    fn start_edge(directory: &TempDir, name_server: &UdpSocket) -> Server {
        let config = Config::durable(directory.path().join("data")).port(0).http_port(0);
        let config = config
            .resolver(directory.path(), name_server.local_addr().unwrap().port())
            .queue(Queue::durable("out"));
        Server::bind(config).unwrap()
    }

    fn uri(&self, host: &str) -> String {
        format!("amqp://edge:s3cret@{host}:{}", self.hub.addresses()[0].port())
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.directory.path().join(file), text).unwrap();
    }

    fn request_as(&mut self, login: &str, method: &str, path: &str, body: Json) -> (u16, Json) {
        let (body, login) = (body.to_string(), base64::prelude::BASE64_STANDARD.encode(login));
        let request = format!(
            "{method} {path} HTTP/1.0\r\nAuthorization: Basic {login}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut socket = TcpStream::connect(self.edge.http_addresses()[0]).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        socket.set_nonblocking(true).unwrap();
        let (mut response, start) = (Vec::new(), Instant::now());
        while socket.read_to_end(&mut response).is_err() {
            assert!(start.elapsed() < PATIENCE, "no answer to {path}");
            for server in [&mut self.edge, &mut self.hub] {
                server.turn(Some(Duration::from_millis(1))).unwrap();
            }
        }
        let (head, body) = str::from_utf8(&response).unwrap().split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    fn request(&mut self, method: &str, path: &str, body: Json) -> (u16, Json) {
        self.request_as("guest:guest", method, path, body)
    }

    fn get(&mut self, path: &str) -> Json {
        self.request("GET", path, Json::Null).1
    }

    fn set_shovel(&mut self, uri: &str) {
        let value = definition(json!({"dest-uri": uri}));
        assert_eq!(self.request("PUT", UP, json!({"value": value})).0 / 100, 2);
    }

    /// Returns the shovel's status once its `field` shows `text`.
    fn wait_for(&mut self, field: &str, text: &str) -> Json {
        let start = Instant::now();
        loop {
            let status = self.get("/api/shovels")[0].take();
            if status[field].to_string().contains(text) {
                return status;
            }
            assert!(start.elapsed() < PATIENCE, "no {text:?} in {status}");
        }
    }

    fn assert_forwards(&mut self) {
        let body: Vec<u8> = (0..3_000_000).map(|index| (index % 251) as u8).collect();
        let mut link = self.edge.link("/").unwrap();
        link.publish("", "out", &Message::new(&body).persistent()).unwrap();
        link.wait_for_confirms().unwrap();
        drop(link);
        self.wait_for("forwarded", "1");
        let mut link = self.hub.link("/").unwrap();
        link.consume("in", 1).unwrap();
        assert!(link.receive(PATIENCE).unwrap().unwrap().body() == body);
    }
}

#[test]
fn a_shovel_outlives_a_restart_and_only_an_export_shows_its_password() {
    let mut pair = Pair::new(Config::in_memory());
    pair.set_shovel(&pair.uri("127.0.0.1"));
    pair.edge.shut_down().unwrap();
    pair.edge = Pair::start_edge(&pair.directory, &pair.name_server);
    pair.assert_forwards();

    let status = pair.wait_for("state", "running");
    assert_eq!(
        (&status["source"], &status["dest_queue"]),
        (&json!("amqp:///%2F, queue out"), &json!("in"))
    );
    for path in ["/api/shovels/%2F", "/api/parameters", UP] {
        let shown = pair.get(path).to_string();
        assert!(shown.contains("edge@127.0.0.1") && !shown.contains("s3cret"), "{shown}");
    }
    assert!(pair.get("/api/definitions").to_string().contains("edge:s3cret@"));
    assert_eq!(pair.request("DELETE", UP, Json::Null).0, 204);
    assert_eq!(pair.get("/api/shovels"), json!([]));
}

#[test]
fn a_faulty_shovel_is_refused_when_set_and_when_imported() {
    let mut pair = Pair::new(Config::in_memory());
    let value = definition(json!({"colour": "red"}));
    let entry = json!({"component": "shovel", "vhost": "/", "name": "up", "value": value});
    let file = json!({"parameters": [entry]});
    for (method, path, body) in [("PUT", UP, entry), ("POST", "/api/definitions", file)] {
        let (code, answer) = pair.request(method, path, body);
        assert!(code == 400 && answer.to_string().contains("'colour'"), "{code} {answer}");
    }
    assert_eq!(pair.get("/api/parameters"), json!([]));
}

#[test]
fn only_an_administrator_may_set_a_shovel() {
    let mut pair = Pair::new(Config::in_memory());
    pair.request(
        "PUT",
        "/api/users/ops",
        json!({"password": "x", "tags": "policymaker,monitoring"}),
    );
    let all = json!({"configure": ".*", "write": ".*", "read": ".*"});
    pair.request("PUT", "/api/permissions/%2F/ops", all);
    let body = json!({"value": definition(json!({"dest-uri": "amqp://"}))});
    assert!(matches!(pair.request_as("ops:x", "PUT", UP, body).0, 401 | 403));
    assert_eq!(pair.request_as("ops:x", "GET", "/api/shovels", Json::Null), (200, json!([])));
}

#[test]
fn a_name_is_looked_up_again_and_each_of_its_addresses_is_tried() {
    let mut pair = Pair::new(Config::in_memory());
    pair.serve_names();
    pair.set_shovel(&pair.uri("hub"));
    pair.wait_for("error", "cannot look up hub");
    pair.write("hosts", "127.0.0.2 hub\n");
    pair.wait_for("error", "refused");
    pair.write(
        "hosts",
        "\u{feff}127.0.0.2 hub\r\n# 127.0.0.3 hub\r\n 127.0.0.1\tother HUB # ours\r\n",
    );
    pair.assert_forwards();
}

/// The domain `site.test` has a hub. So has `big.test`, but its answer does not fit in a datagram.
/// Every name under `broken.test` fails.
fn answer_to(query: &[u8], is_over_tcp: bool) -> Vec<u8> {
    let mut answer = query.to_vec();
    answer[2..4].copy_from_slice(&[0x81, 0x83]);
    let asks_for = |name: &[u8]| query[12..].starts_with(name);
    let is_big = asks_for(b"\x03hub\x03big\x04test\0\0\x01");
    if asks_for(b"\x03hub\x06broken\x04test\0") {
        answer[3] = 0x82;
    } else if is_big && !is_over_tcp {
        (answer[2], answer[3], answer[7]) = (0x83, 0x80, 40);
    } else if is_big || asks_for(b"\x03hub\x04site\x04test\0\0\x01") {
        (answer[3], answer[7]) = (0x80, 1);
        answer.extend(b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\x7f\0\0\x01");
    }
    answer
}

impl Pair {
    /// Before each answer it sends nonsense, and an answer to someone else.
    fn serve_names(&self) {
        let socket = self.name_server.try_clone().unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 512];
            while let Ok((size @ 12.., asker)) = socket.recv_from(&mut buffer) {
                let answer = answer_to(&buffer[..size], false);
                let stray = [&[!answer[0]], &answer[1..]].concat();
                for datagram in [&b"\xff\xff\xff"[..], &stray, &answer] {
                    _ = socket.send_to(datagram, asker);
                }
            }
        });
    }
}

#[test]
fn a_name_server_is_asked_while_the_broker_goes_on_serving() {
    let mut pair = Pair::new(Config::in_memory());
    let port = pair.name_server.local_addr().unwrap().port();
    let _silent = UdpSocket::bind(("127.0.0.2", port)).unwrap();
    let servers = "nameserver 127.0.0.2\nnameserver 127.0.0.1\noptions timeout:1\n";
    pair.write("resolv.conf", &format!("search other.test site.test\n{servers}"));
    pair.set_shovel(&pair.uri("hub"));
    assert_eq!(pair.get("/api/shovels")[0]["state"], "starting");

    pair.serve_names();
    pair.assert_forwards();
    pair.set_shovel(&pair.uri("nowhere.test."));
    pair.wait_for("error", "cannot look up nowhere.test.: there is no such host");
}

#[test]
fn a_failing_search_domain_is_skipped_and_without_a_nameserver_line_this_machine_is_asked() {
    let mut pair = Pair::new(Config::in_memory());
    pair.serve_names();
    pair.write("resolv.conf", "search broken.test site.test.\r\noptions no-such-option\r\n");
    pair.set_shovel(&pair.uri("hub"));
    pair.assert_forwards();
    pair.set_shovel(&pair.uri("hub.broken.test."));
    pair.wait_for("error", "SERVFAIL");
}

#[test]
fn a_truncated_answer_is_asked_for_again_over_tcp() {
    // The port that was free for UDP may be taken for TCP.
    let (mut pair, listener) = std::iter::repeat_with(|| Pair::new(Config::in_memory()))
        .find_map(|pair| {
            let listener = TcpListener::bind(pair.name_server.local_addr().unwrap()).ok()?;
            Some((pair, listener))
        })
        .unwrap();
    pair.serve_names();
    let over_tcp = thread::spawn(move || {
        let (mut socket, mut length) = (listener.accept().unwrap().0, [0; 2]);
        socket.read_exact(&mut length).unwrap();
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        socket.read_exact(&mut query).unwrap();
        let answer = answer_to(&query, true);
        socket.write_all(&(answer.len() as u16).to_be_bytes()).unwrap();
        socket.write_all(&answer).unwrap();
    });
    pair.set_shovel(&pair.uri("hub.big.test"));
    pair.assert_forwards();
    over_tcp.join().unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn an_address_may_name_its_interface() {
    let mut pair = Pair::new(Config::in_memory());
    pair.write("hosts", "::ffff:127.0.0.1%lo hub\n");
    pair.set_shovel(&pair.uri("hub"));
    pair.assert_forwards();
}

#[cfg(feature = "tls")]
#[test]
fn over_tls_the_certificate_must_be_from_the_authority_and_for_the_name() {
    let file = |name| format!("{}/tests/cli/certificates/{name}", env!("CARGO_MANIFEST_DIR"));
    let mut pair = Pair::new(Config::in_memory().tls(0, file("server.pem"), file("server.key")));
    let base = format!("amqps://edge:s3cret@{}?cacertfile=", pair.hub.tls_addresses()[0]);
    let trusting = base.clone() + &file("authority.pem");
    for (uri, complaint) in [
        (base.clone() + &file("other.pem"), "invalid peer certificate"),
        (base + &file("missing.pem"), "missing.pem"),
        (trusting.clone() + "&server_name_indication=wrong.test", "not valid for name"),
    ] {
        pair.set_shovel(&uri);
        pair.wait_for("error", complaint);
    }
    pair.set_shovel(&trusting);
    pair.assert_forwards();
}
