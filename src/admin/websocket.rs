//! The opening handshake of a WebSocket. After it the socket leaves the HTTP API for the messaging
//! protocol that its subprotocol names, and the client logs in there.
//!
//! Browsers let any page open a WebSocket to any host. So a page of another origin is refused here
//! unless the operator has listed it.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::auth;
use super::http::{Failure, Request, Response};
use crate::transport::Peer;

/// RFC 6455 has this appended to the client's key.
const KEY_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// Each subprotocol, with the protocol that it names.
const SUBPROTOCOLS: [(&str, &str); 5] = [
    ("mqtt", "mqtt"),
    ("mqttv3.1", "mqtt"),
    ("v12.stomp", "stomp"),
    ("v11.stomp", "stomp"),
    ("v10.stomp", "stomp"),
];

/// How one protocol is offered over WebSocket.
#[derive(Clone, Debug)]
pub struct WebSocketOffer {
    pub protocol: &'static str,
    pub path: String,
    /// Other origins whose pages may connect. `*` stands for all.
    pub origins: Vec<String>,
}

impl WebSocketOffer {
    pub fn new(protocol: &'static str) -> Self {
        Self { protocol, path: "/ws".into(), origins: Vec::new() }
    }
}

#[derive(Default)]
pub struct WebSockets {
    pub offers: Vec<WebSocketOffer>,
    /// The local ports that serve nothing else.
    pub own_ports: Vec<u16>,
}

impl WebSockets {
    /// Whether the request is for this module, and not for the API.
    pub(super) fn claims(&self, request: &Request, peer: &Peer) -> bool {
        let port = peer.addresses.map(|(_, local)| local.port());
        port.is_some_and(|port| self.own_ports.contains(&port))
            || self.offers.iter().any(|offer| offer.path == request.path)
    }

    /// Returns the response that accepts the handshake, and the peer as its protocol is to see it.
    pub(super) fn accept(
        &self,
        request: &Request,
        peer: &Peer,
    ) -> Result<(Response, Peer), Failure> {
        let lists = |name| request.headers(name).flat_map(|list| list.split(',')).map(str::trim);
        let is_upgrade = request.method == "GET"
            && lists("upgrade").any(|it| it.eq_ignore_ascii_case("websocket"))
            && request.header("sec-websocket-version") == Some("13");
        let Some(key) = request.header("sec-websocket-key").filter(|_| is_upgrade) else {
            return Err(Failure::bad("only a WebSocket handshake of version 13 is accepted here"));
        };
        let chosen = lists("sec-websocket-protocol").find_map(|asked| {
            let (name, protocol) = SUBPROTOCOLS.into_iter().find(|(name, _)| *name == asked)?;
            let fits = |it: &&WebSocketOffer| it.protocol == protocol && it.path == request.path;
            Some((name, self.offers.iter().find(fits)?))
        });
        let Some((subprotocol, offer)) = chosen else {
            return Err(Failure::bad("none of the subprotocols asked for is served at this path"));
        };
        offer.check_origin(request)?;
        let digest = sha1_smol::Sha1::from(format!("{key}{KEY_SUFFIX}")).digest().bytes();
        let response = Response::empty(101)
            .with("Upgrade", "websocket")
            .with("Connection", "Upgrade")
            .with("Sec-WebSocket-Accept", BASE64_STANDARD.encode(digest))
            .with("Sec-WebSocket-Protocol", subprotocol);
        let (protocol, is_relayed) = (offer.protocol, !auth::is_local(request, peer));
        Ok((response, Peer { protocol, is_websocket: true, is_relayed, ..peer.clone() }))
    }
}

impl WebSocketOffer {
    fn check_origin(&self, request: &Request) -> Result<(), Failure> {
        let origin = request.header("origin").unwrap_or_default();
        let is_listed =
            |it: &String| it == "*" || it.trim_end_matches('/').eq_ignore_ascii_case(origin);
        if !auth::is_from_another_origin(request) || self.origins.iter().any(is_listed) {
            return Ok(());
        }
        let protocol = self.protocol;
        let why = format!(
            "a page from this origin may connect only if web_{protocol}.allow_origins lists it"
        );
        Err(Failure::new(403, "forbidden", why))
    }
}
