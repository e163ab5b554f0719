//! A blocking HTTP client on the socket in the data directory. Whoever can open it needs no login.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use httparse::Status::Complete;
use serde_json::Value;

use super::output::text;
use super::{Failure, Outcome, Status};
use crate::server::with_control_path;

const MAX_REPLY_SIZE: u64 = 1 << 30;

pub struct Api {
    pub directory: PathBuf,
    pub timeout: Duration,
}

pub struct Reply {
    pub status: u16,
    pub body: Value,
    /// Where to go on, if a list of messages was cut short.
    pub next_offset: Option<u64>,
}

impl Reply {
    /// Returns the body of a successful reply. A 404 fails with `if_absent`, and any other error
    /// with the exit status that rabbitmqctl would use.
    pub fn into_body(self, if_absent: impl FnOnce() -> Failure) -> Outcome<Value> {
        match (self.status, text(&self.body["reason"])) {
            (200..300, _) => Ok(self.body),
            (404, _) => Err(if_absent()),
            (status, reason) if reason.is_empty() => {
                Err(Status::Software.because(format!("the broker answered with status {status}")))
            }
            (_, reason) => Err(Status::Unavailable.because(reason)),
        }
    }
}

impl Api {
    /// `path` is what follows `/api/`. Each line of `headers` must end in CRLF.
    pub fn request(&self, method: &str, path: &str, headers: &str, body: &[u8]) -> Outcome<Reply> {
        let head = format!(
            "{method} /api/{path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let (directory, request) = (self.directory.display(), [head.as_bytes(), body].concat());
        let reply = self.exchange(&request).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Status::TimedOut
                .because(format!("no answer within {} seconds", self.timeout.as_secs_f64())),
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Status::Unavailable.because(
                format!("no broker runs in {directory}: start one, or give its --data-dir"),
            ),
            _ => Status::Unavailable
                .because(format!("cannot reach the broker in {directory}: {error}")),
        })?;
        parse(&reply).ok_or_else(|| Status::Unavailable.because("the broker's answer broke off"))
    }

    /// Whether a broker still has the socket open, even one that no longer answers.
    pub fn is_listening(&self) -> bool {
        let is_gone =
            |it: io::Error| matches!(it.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
        // A blocking connect would hang once the backlog of a stopping broker is full.
        !with_control_path(&self.directory, |path| mio::net::UnixStream::connect(path))
            .is_err_and(is_gone)
    }

    fn exchange(&self, request: &[u8]) -> io::Result<Vec<u8>> {
        let mut stream = with_control_path(&self.directory, |path| UnixStream::connect(path))?;
        stream.set_read_timeout(Some(self.timeout))?;
        stream.set_write_timeout(Some(self.timeout))?;
        // A request that is too large is answered, and cut off, before all of it is sent.
        let (sent, mut reply) = (stream.write_all(request), Vec::new());
        let received = stream.take(MAX_REPLY_SIZE).read_to_end(&mut reply);
        if reply.is_empty() {
            sent.and(received)?;
        }
        Ok(reply)
    }
}

fn parse(reply: &[u8]) -> Option<Reply> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(Complete(size)) = head.parse(reply) else { return None };
    let body = &reply[size..];
    let body = if body.is_empty() { Value::Null } else { serde_json::from_slice(body).ok()? };
    let next_offset = head.headers.iter().find(|header| header.name == "X-Next-Offset");
    let next_offset = next_offset.and_then(|it| str::from_utf8(it.value).ok()?.parse().ok());
    Some(Reply { status: head.code?, body, next_offset })
}
