//! A real server: WebSocket, the HTTP API, and a shovel with MQTT ends.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use leveret::inbox::Inbox;
use leveret::protocols::mqtt::client::Client;
use leveret::protocols::mqtt::codec::*;
use leveret::{Config, Handle, Server};
use serde_json::{Value as Json, json};

use crate::world::{clean, lasting, message, options, retained};

struct Running {
    mqtt: SocketAddr,
    http: SocketAddr,
    handle: Handle,
}

impl Running {
    fn start() -> Self {
        Self::with(Config::in_memory())
    }

    fn with(config: Config) -> Self {
        let server = Server::bind(config.port(None).mqtt_port(0).http_port(0)).unwrap();
        let running = Self {
            mqtt: server.mqtt_addresses()[0],
            http: server.http_addresses()[0],
            handle: server.handle(),
        };
        std::thread::spawn(move || server.run().unwrap());
        running
    }

    /// Returns the socket and the head of the response.
    fn request(&self, first_line: &str, headers: &str, body: &str) -> (TcpStream, String) {
        let (mut socket, mut head) = (dial(self.http), Vec::new());
        let (host, size) = (self.http, body.len());
        write!(
            socket,
            "{first_line} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {size}\r\n{headers}\r\n{body}"
        )
        .unwrap();
        while !head.ends_with(b"\r\n\r\n") {
            assert_eq!((&mut socket).take(1).read_to_end(&mut head).unwrap(), 1);
        }
        (socket, String::from_utf8(head).unwrap())
    }

    fn api(&self, first_line: &str, body: Json) -> String {
        let headers = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\nContent-Type: application/json\r\nConnection: close\r\n";
        let (mut socket, head) = self.request(
            first_line,
            headers,
            &if body.is_null() { String::new() } else { body.to_string() },
        );
        let mut text = String::new();
        socket.read_to_string(&mut text).unwrap();
        assert!(head.starts_with("HTTP/1.1 2"), "{head}{text}");
        text
    }

    fn upgrade(&self, subprotocol: &str, more: &str) -> (TcpStream, String) {
        let headers = format!(
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Protocol: {subprotocol}\r\n{more}"
        );
        self.request("GET /ws", &headers, "")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.handle.stop();
    }
}

fn dial(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

struct Device(TcpStream, Client, Inbox);

impl Device {
    fn connect(address: SocketAddr, connect: Connect) -> Self {
        let mut device =
            Self(dial(address), Client::new(connect, Default::default()), Inbox::default());
        device.next();
        device
    }

    /// Sends what is written, and waits for a packet. Of a message it returns the topic and payload.
    fn next(&mut self) -> String {
        loop {
            self.0.write_all(&self.1.outbox.take_bytes()).unwrap();
            match self.1.next_packet(&mut self.2).unwrap() {
                Some(Packet::Publish(it)) => {
                    return format!("{} {}", it.topic, it.payload.escape_ascii());
                }
                Some(_) => return String::new(),
                None => assert_ne!(self.2.read_from(&mut self.0).unwrap().0, 0),
            }
        }
    }
}

/// A short frame from a client.
fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [1, 2, 3, 4];
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first_byte, 0x80 | payload.len() as u8].into_iter().chain(mask).chain(masked).collect()
}

fn expect(socket: &mut TcpStream, expected: &[u8]) {
    let mut bytes = vec![0; expected.len()];
    socket.read_exact(&mut bytes).unwrap();
    assert_eq!(bytes, expected);
}

const CONNECT: &[u8] = b"\x10\x0C\0\x04MQTT\x04\x02\0\0\0\0";

#[test]
fn a_websocket_carries_packets_however_they_are_cut() {
    let broker = Running::start();
    let (mut socket, head) = broker.upgrade("chat, mqtt", "");
    assert!(
        head.starts_with("HTTP/1.1 101") && head.contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="),
        "{head}"
    );
    let frames = [
        frame(0x02, &CONNECT[..5]),
        frame(0x89, b"hi"),
        frame(0x00, b""),
        frame(0x80, &CONNECT[5..]),
    ];
    frames.concat().iter().for_each(|&byte| socket.write_all(&[byte]).unwrap());
    expect(&mut socket, b"\x8A\x02hi\x82\x04\x20\x02\0\0");
    socket.write_all(&[frame(0x82, b"\xC0\0\xC0"), frame(0x82, b"\0")].concat()).unwrap();
    expect(&mut socket, b"\x82\x04\xD0\0\xD0\0");
    socket.write_all(&frame(0x88, b"\x03\xE8")).unwrap();
    expect(&mut socket, b"\x88\x02\x03\xE8");

    let (mut socket, _) = broker.upgrade("mqtt", "");
    socket.write_all(b"\x82\x02\xC0\0").unwrap(); // It is not masked.
    expect(&mut socket, b"\x88\x02\x03\xEA");
}

#[test]
fn a_foreign_page_is_refused_and_a_proxied_client_is_not_local() {
    let broker = Running::start();
    let own = format!("Origin: http://{}\r\n", broker.http);
    for (subprotocol, headers, status) in [
        ("mqtt", &*own, "101"),
        ("mqtt", "Origin: https://example.com\r\n", "403"),
        ("v12.stomp", "", "400"),
    ] {
        assert_eq!(&broker.upgrade(subprotocol, headers).1[9..12], status, "{headers}");
    }
    let (mut socket, _) = broker.upgrade("mqtt", "X-Forwarded-For: 192.0.2.1\r\n");
    socket.write_all(&frame(0x82, CONNECT)).unwrap();
    expect(&mut socket, b"\x82\x04\x20\x02\0\x04");
}

#[cfg(feature = "stomp")]
#[test]
fn the_subprotocol_chooses_stomp() {
    let broker = Running::with(Config::in_memory().stomp_port(0));
    let (mut socket, _) = broker.upgrade("v12.stomp", "");
    socket.write_all(&frame(0x81, b"CONNECT\naccept-version:1.2\n\n\0")).unwrap();
    socket.read_exact(&mut [0; 2]).unwrap();
    expect(&mut socket, b"CONNECTED\n");
}

#[test]
fn websockets_do_not_count_against_the_connections_of_the_api() {
    let broker = Running::start();
    let open = |_| {
        let (mut socket, _) = broker.upgrade("mqtt", "");
        socket.write_all(&frame(0x82, CONNECT)).unwrap();
        expect(&mut socket, b"\x82\x04\x20\x02\0\0");
        socket
    };
    let sockets: Vec<_> = (0..100).map(open).collect();
    let listed = broker.api("GET /api/connections?columns=protocol", Json::Null);
    assert_eq!(listed.matches("Web MQTT 3-1-1").count(), sockets.len());
}

#[test]
fn the_api_lists_and_deletes_sessions_and_retained_messages() {
    let broker = Running::start();
    let mut device = Device::connect(broker.mqtt, lasting("a/b"));
    device.1.publish(retained("t/1", "warm", 1));
    device.next();
    device.1.subscribe("c/#", options(1));
    device.next();
    let get = |path| {
        serde_json::from_str::<Json>(&broker.api(&format!("GET /api/mqtt/{path}"), Json::Null))
            .unwrap()
    };
    let session = &get("sessions")[0];
    assert_eq!((&session["client_id"], &session["connected"]), (&json!("a/b"), &json!(true)));
    assert_eq!(session["subscriptions"][0]["filter"], "c/#");
    let listed = broker.api("GET /api/connections?columns=client_properties", Json::Null);
    assert!(listed.contains(r#"{"client_id":"a/b"}"#), "{listed}");
    assert_eq!(
        get("retained/%2F?columns=topic,payload"),
        json!([{"topic": "t/1", "payload": "warm"}])
    );
    assert!(broker.api("GET /metrics", Json::Null).contains("leveret_mqtt_retained_messages 1\n"));

    broker.api("DELETE /api/mqtt/sessions/%2F/a%2Fb", Json::Null);
    broker.api("DELETE /api/mqtt/retained/%2F/t%2F1", Json::Null);
    assert_eq!(
        [
            get("sessions"),
            get("retained"),
            serde_json::from_str(&broker.api("GET /api/queues", Json::Null)).unwrap()
        ],
        [(); 3].map(|()| json!([]))
    );
}

#[test]
fn shovels_forward_to_and_from_an_mqtt_broker() {
    let (gateway, cloud) = (Running::start(), Running::start());
    let [mut device, mut service] =
        [&gateway, &cloud].map(|broker| Device::connect(broker.mqtt, clean("c")));
    for (client, filter) in [(&mut device, "down/#"), (&mut service, "up/#")] {
        client.1.subscribe(filter, options(0));
        client.next();
    }
    service.1.publish(retained("down/mode", "eco", 1));
    service.next();
    gateway.api("PUT /api/queues/%2F/uplink", json!({"durable": true}));
    gateway.api("POST /api/bindings/%2F/e/amq.topic/q/uplink", json!({"routing_key": "up.#"}));
    (0..3000).for_each(|number| _ = device.1.publish(message("up/7", &number.to_string(), 0)));

    let uri = format!("mqtt://{}?version=5", cloud.mqtt);
    let up = json!({"src-uri": "amqp://", "src-queue": "uplink", "dest-uri": uri, "src-prefetch-count": 5000});
    let down = json!({"src-uri": uri + "&client_id=gateway", "src-topic": "down/#", "dest-uri": "amqp://"});
    for (name, value) in [("up", up), ("down", down)] {
        gateway.api(&format!("PUT /api/parameters/shovel/%2F/{name}"), json!({ "value": value }));
    }
    assert_eq!(device.next(), "down/mode eco");
    (0..3000).for_each(|number| assert_eq!(service.next(), format!("up/7 {number}")));
}
