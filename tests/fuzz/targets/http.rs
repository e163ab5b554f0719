//! Any bytes to the HTTP API, which must answer in HTTP.
//!
//! The input is requests, with 0xFF between them. One that starts below 0x80 is sent as it is. Any
//! other picks a route, and is an administrator's: a line of path parts and query, then a body.

#![no_main]

use leveret::admin::{Admin, ROUTES};
use leveret::transport::SocketHandler;
use leveret_fuzz::{broker, offer, peer, turn};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut broker, mut admin) = (broker(), Admin::default());
    for request in data.split(|&byte| byte == 0xFF).take(8) {
        let mut input = match request {
            [0x80..=0xFF, route, rest @ ..] => routed(usize::from(*route), rest),
            _ => request.to_vec(),
        };
        let (session, mut output) = (admin.serving(&mut broker).connect(peer()), Vec::new());
        for _ in 0..4 {
            let mut service = admin.serving(&mut broker);
            if !service.is_finished(session) {
                output.extend(offer(&mut service, session, &mut input));
            }
            service.advance();
            drop(service);
            turn(&mut broker);
        }
        admin.serving(&mut broker).disconnect(session);
        assert!(output.is_empty() || output.starts_with(b"HTTP/1."));
    }
});

fn routed(route: usize, rest: &[u8]) -> Vec<u8> {
    let (route, text) = (&ROUTES[route % ROUTES.len()], String::from_utf8_lossy(rest));
    let (line, body) = text.split_once('\n').unwrap_or((&text, ""));
    let mut words = line.split(' ').filter(|word| !word.is_empty());
    let is_blank = |part: &str| part.starts_with([':', '{', '*']);
    let parts = route
        .path
        .split('/')
        .map(|it| if is_blank(it) { words.next().unwrap_or("%2F") } else { it });
    let path = parts.collect::<Vec<_>>().join("/");
    let prefix = if path.starts_with('/') { "" } else { "/api/" };
    format!(
        "{} {prefix}{path}?{} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        route.method,
        words.next().unwrap_or_default(),
        body.len()
    )
    .into()
}
