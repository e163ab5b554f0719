//! Parsing the head of an HTTP/1.1 request, and building responses.

use std::fmt::{Display, Write};

use serde_json::{Value, json};

use crate::broker::{Error, ErrorKind};
use crate::text::percent_decode;
use crate::time::Moment;

pub const MAX_HEAD_SIZE: usize = 32 << 10;
const MAX_HEADERS: usize = 64;

#[derive(Default)]
pub struct Request {
    pub method: String,
    /// Both are still percent-encoded.
    pub path: String,
    pub query: String,
    headers: Vec<(String, String)>,
    pub keeps_alive: bool,
    pub body: Vec<u8>,
}

impl Request {
    /// Reads the head at the front of `input`, if all of it is there, and also returns its size.
    pub fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, Failure> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let size = match head.parse(&input[..input.len().min(MAX_HEAD_SIZE)]) {
            Ok(httparse::Status::Complete(size)) => size,
            Ok(httparse::Status::Partial) if input.len() < MAX_HEAD_SIZE => return Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                let why = format!("the limit is {MAX_HEADERS} headers in {MAX_HEAD_SIZE} bytes");
                return Err(Failure::new(431, "headers_too_large", why));
            }
            Err(error) => return Err(Failure::bad(format!("this is not HTTP/1.1: {error}"))),
        };
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers = head.headers.iter().map(|header| {
            (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).into())
        });
        let mut request = Self {
            method: head.method.unwrap_or_default().into(),
            path: path.into(),
            query: query.into(),
            headers: headers.collect(),
            ..Self::default()
        };
        let closes =
            request.header("connection").is_some_and(|it| it.eq_ignore_ascii_case("close"));
        request.keeps_alive = head.version == Some(1) && !closes;
        Ok(Some((request, size)))
    }

    /// The values of the header `name`, which must be in lower case.
    pub fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self.method.as_str(), "GET" | "HEAD")
    }

    /// The values that the query gives `name`.
    pub fn options(&self, name: &str) -> impl Iterator<Item = String> {
        let pairs = self.query.split('&').filter_map(|pair| pair.split_once('='));
        pairs
            .filter(move |(own, _)| *own == name)
            .filter_map(|(_, it)| percent_decode(&it.replace('+', " ")))
    }

    pub fn option(&self, name: &str) -> Option<String> {
        self.options(name).find(|value| !value.is_empty())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.option(name).is_some_and(|value| value == "true")
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>, Failure> {
        let parsed = self.option(name).map(|value| value.parse()).transpose();
        parsed.map_err(|_| Failure::bad(format!("'{name}' must be a whole number")))
    }
}

pub struct Response {
    pub status: u16,
    /// No value may hold a line break.
    headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new() }
    }

    pub fn new(content_type: &str, body: Vec<u8>) -> Self {
        Self { body, ..Self::empty(200) }.with("Content-Type", content_type)
    }

    pub fn json(body: Vec<u8>) -> Self {
        Self::new("application/json", body).with("Cache-Control", "no-store")
    }

    pub fn value(status: u16, value: &Value) -> Self {
        Self { status, ..Self::json(value.to_string().into()) }
    }

    pub fn with(mut self, header: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((header, value.into()));
        self
    }

    pub fn head(&self, keeps_alive: bool) -> String {
        let mut head = format!("HTTP/1.1 {} {}\r\n", self.status, phrase(self.status));
        for (name, value) in &self.headers {
            _ = write!(head, "{name}: {value}\r\n");
        }
        if !matches!(self.status, 101 | 204) {
            _ = write!(head, "Content-Length: {}\r\n", self.body.len());
        }
        if !keeps_alive {
            head += "Connection: close\r\n";
        }
        head + "X-Content-Type-Options: nosniff\r\n\r\n"
    }
}

fn phrase(status: u16) -> &'static str {
    match status {
        101 => "Switching Protocols",
        200 => "OK",
        201 => "Created",
        204 => "No Content",
        400 => "Bad Request",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "Not Found",
        405 => "Method Not Allowed",
        412 => "Precondition Failed",
        413 => "Content Too Large",
        415 => "Unsupported Media Type",
        431 => "Request Header Fields Too Large",
        501 => "Not Implemented",
        503 => "Service Unavailable",
        _ => "",
    }
}

/// Why a request is refused. Scripts match on some of these words, so they are RabbitMQ's.
#[derive(Debug)]
pub struct Failure {
    pub status: u16,
    error: &'static str,
    pub reason: String,
    /// The response must not be sent before this.
    pub not_before: Option<Moment>,
}

impl Failure {
    pub fn new(status: u16, error: &'static str, reason: impl Display) -> Self {
        Self { status, error, reason: reason.to_string(), not_before: None }
    }

    pub fn delayed_until(self, not_before: Option<Moment>) -> Self {
        Self { not_before, ..self }
    }

    pub fn bad(reason: impl Display) -> Self {
        Self::new(400, "bad_request", reason)
    }

    pub fn not_logged_in() -> Self {
        Self::new(401, "not_authorized", "Not_Authorized")
    }

    pub fn not_allowed(reason: impl Display) -> Self {
        Self::new(401, "not_authorised", reason)
    }

    pub fn not_found() -> Self {
        Self::new(404, "Object Not Found", "Not Found")
    }

    pub fn unavailable(reason: impl Display) -> Self {
        Self::new(503, "unavailable", reason)
    }

    pub fn body_too_large(limit: usize) -> Self {
        match limit {
            0 => Self::new(413, "body_too_large", "this request takes no body"),
            _ => {
                Self::new(413, "body_too_large", format!("the limit on the body is {limit} bytes"))
            }
        }
    }

    pub fn out_of_memory() -> Self {
        Self::unavailable("too much is being sent at once; try again, or ask for a page at a time")
    }

    pub fn response(&self, request: &Request) -> Response {
        let body = json!({ "error": self.error, "reason": self.reason });
        let response = Response::value(self.status, &body);
        // With this header a browser would show its own login dialog over the page's form.
        match self.status == 401 && request.header("x-requested-with").is_none() {
            true => response.with("WWW-Authenticate", "Basic realm=\"RabbitMQ Management\""),
            false => response,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::AccessRefused => Self::not_allowed(error.reason()),
            ErrorKind::NotFound => Self::new(404, "not_found", error.reason()),
            _ => Self::bad(error.reason()),
        }
    }
}
