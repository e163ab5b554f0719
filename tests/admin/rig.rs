//! An `Admin` beside a staged broker, with the test standing in for the poll loop.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret::admin::{Admin, Session};
use leveret::arena::Key;
use leveret::demo::Harness;
use leveret::transport::{Peer, SocketHandler};
use serde_json::{Value, json};

pub struct Rig {
    pub harness: Harness,
    pub admin: Admin,
    /// How many turns the last answer took.
    pub turns: usize,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn reason(&self) -> String {
        self.json()["reason"].as_str().unwrap().into()
    }
}

pub fn peer_at(ip: &str) -> Peer {
    let address = |port| (ip.parse::<std::net::IpAddr>().unwrap(), port).into();
    Peer { addresses: Some((address(40_000), address(15_672))), ..Peer::default() }
}

pub fn login(user: &str, password: &str) -> String {
    format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// `line` is a method and a path.
pub fn request(line: &str, headers: &str, body: &str) -> String {
    format!("{line} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

fn body_for(line: &str, body: Value) -> String {
    if line.starts_with("GET") { String::new() } else { body.to_string() }
}

/// One field of each item of a list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

impl Rig {
    pub fn new() -> Self {
        Self::on(Harness::in_memory())
    }

    pub fn on(harness: Harness) -> Self {
        Self { harness, admin: Admin::default(), turns: 0 }
    }

    pub fn service(&mut self) -> leveret::admin::Service<'_> {
        self.admin.serving(&mut self.harness.node)
    }

    pub fn begin(&mut self, peer: Peer, request: &str) -> Key<Session> {
        let session = self.service().connect(peer);
        self.service().handle_input(session, request.as_bytes());
        session
    }

    /// Takes turns until the answer has come, or nothing more will happen soon.
    pub fn answer(&mut self, session: Key<Session>) -> Option<Answer> {
        let mut bytes = Vec::new();
        for turn in 1.. {
            self.turns = turn;
            self.service().advance();
            while !self.service().outbox(session).is_empty() {
                bytes.extend(self.service().outbox(session).take_bytes());
                self.service().handle_written(session);
            }
            self.harness.run_until_idle();
            while self.service().poll_output().is_some() {}
            while self.service().poll_resumed().is_some() {}
            let due = self.admin.next_deadline(&self.harness.broker);
            match due.map(|due| due.since(self.harness.now.moment)) {
                Some(wait) if wait < Duration::from_secs(1) => self.harness.advance(wait),
                _ => break,
            }
        }
        let text = String::from_utf8(bytes).unwrap();
        let (head, body) = text.split_once("\r\n\r\n")?;
        Some(Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() })
    }

    pub fn send(&mut self, peer: Peer, request: &str) -> Answer {
        let session = self.begin(peer, request);
        let answer = self.answer(session).expect("an answer");
        self.service().disconnect(session);
        answer
    }

    /// Over the control socket.
    pub fn ask(&mut self, line: &str, body: Value) -> Answer {
        self.send(Peer::default(), &request(line, "", &body_for(line, body)))
    }

    /// The same, but it must succeed.
    #[track_caller]
    pub fn run(&mut self, line: &str, body: Value) -> Value {
        let answer = self.ask(line, body);
        assert!(answer.status < 300, "{line}: {answer:?}");
        if answer.body.is_empty() { Value::Null } else { answer.json() }
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Value {
        self.run(&format!("GET {path}"), json!({}))
    }

    /// Over loopback, as a user whose password is its name.
    pub fn ask_as(&mut self, user: &str, line: &str, body: Value) -> Answer {
        self.send(peer_at("127.0.0.1"), &request(line, &login(user, user), &body_for(line, body)))
    }

    /// With `pattern` for each of its rights in `/`.
    pub fn add_user(&mut self, name: &str, tags: &str, pattern: &str) {
        self.run(&format!("PUT /api/users/{name}"), json!({ "password": name, "tags": tags }));
        let rights = json!({ "configure": pattern, "write": pattern, "read": pattern });
        self.run(&format!("PUT /api/permissions/%2F/{name}"), rights);
    }

    pub fn add_queue(&mut self, name: &str, arguments: Value) {
        let queue = json!({ "durable": true, "arguments": arguments });
        self.run(&format!("PUT /api/queues/%2F/{name}"), queue);
    }

    pub fn publish(&mut self, queue: &str, payloads: &[&str]) {
        for payload in payloads {
            let properties = json!({ "delivery_mode": 2 });
            let message =
                json!({ "routing_key": queue, "payload": payload, "properties": properties });
            self.run("POST /api/exchanges/%2F/amq.default/publish", message);
        }
    }

    pub fn payloads(&mut self, queue: &str) -> Value {
        let peeked =
            self.run(&format!("POST /api/queues/%2F/{queue}/peek"), json!({ "count": 1000 }));
        column(&peeked, "payload")
    }
}
