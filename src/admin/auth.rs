//! Authentication and authorization of HTTP requests.
//!
//! A request is checked as soon as its head has arrived, so the body of a refused request is never
//! stored. It is checked again after the body, since the caller may have lost its rights by then.
//!
//! A browser on this machine is on loopback too, and runs other people's scripts. So a request
//! from a page of another origin is refused, and one that calls the broker by another name, or
//! that came through a proxy, does not count as local.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::http::{Failure, Request};
use super::routes::{self, Route};
use crate::broker::Broker;
use crate::broker::definitions::access::{Identity, Source};
use crate::transport::Peer;

/// What a route requires of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Anyone,
    /// Anyone on this machine, and otherwise a monitoring user.
    Scraper,
    Management,
    Policymaker,
    Monitoring,
    Administrator,
    /// Only a client of `ctl.sock`. No user has this role, whatever its tags.
    ControlSocket,
}

#[derive(Clone)]
pub struct Caller(pub Identity);

impl Caller {
    /// The caller of a route that needs no login. No user has an empty name.
    fn anonymous() -> Self {
        Self(Identity::User("".into()))
    }

    pub fn is_logged_in(&self) -> bool {
        !matches!(&self.0, Identity::User(name) if name.is_empty())
    }

    pub fn has(&self, role: Role, broker: &Broker) -> bool {
        let tags: &[&str] = match role {
            Role::Anyone => return true,
            Role::Management => &["administrator", "monitoring", "policymaker", "management"],
            Role::Policymaker => &["administrator", "policymaker"],
            Role::Scraper | Role::Monitoring => &["administrator", "monitoring"],
            Role::Administrator => &["administrator"],
            Role::ControlSocket => &[],
        };
        let Identity::User(name) = &self.0 else { return true };
        broker.access().user(name).is_some_and(|user| tags.iter().any(|tag| user.has_tag(tag)))
    }

    pub fn may_see(&self, vhost: &str, broker: &Broker) -> bool {
        self.has(Role::Monitoring, broker) || broker.access().may_enter(&self.0, vhost)
    }

    /// For queues, exchanges and messages, the handler also checks the AMQP permissions.
    fn may_change(&self, vhost: &str, broker: &Broker) -> bool {
        self.has(Role::Administrator, broker) || broker.access().may_enter(&self.0, vhost)
    }
}

/// A request that may go ahead.
pub struct Authorized {
    pub route: &'static Route,
    /// The value of each `{name}` in the route's path.
    pub names: Vec<(&'static str, String)>,
    pub caller: Caller,
}

impl Authorized {
    pub fn max_body_size(&self) -> usize {
        if self.caller.is_logged_in() { self.route.max_body_size() } else { 0 }
    }
}

pub fn authorize(
    request: &Request,
    peer: &Peer,
    broker: &mut Broker,
) -> Result<Authorized, Failure> {
    let (route, names) = routes::find(request)?;
    if route.role != Role::Anyone && is_from_another_origin(request) {
        return Err(Failure::new(403, "forbidden", "a page from another origin may not ask this"));
    }
    let is_local = is_local(request, peer);
    if route.role == Role::Anyone || (route.role == Role::Scraper && is_local) {
        return Ok(Authorized { route, names, caller: Caller::anonymous() });
    }
    let caller = log_in(request, peer, is_local, broker)?;
    if !caller.has(route.role, broker) {
        return Err(Failure::not_allowed(match route.role {
            _ if !caller.has(Role::Management, broker) => "Not management user",
            Role::ControlSocket => "this request is accepted only through ctl.sock",
            Role::Policymaker => "Not policymaker user",
            Role::Administrator => "Not administrator user",
            _ => "Not monitor user",
        }));
    }
    let may = if route.is_read_only { Caller::may_see } else { Caller::may_change };
    if names.iter().any(|(name, vhost)| *name == "vhost" && !may(&caller, vhost, broker)) {
        return Err(Failure::not_allowed("Access refused."));
    }
    Ok(Authorized { route, names, caller })
}

fn log_in(
    request: &Request,
    peer: &Peer,
    is_local: bool,
    broker: &mut Broker,
) -> Result<Caller, Failure> {
    let Some((remote, _)) = peer.addresses else { return Ok(Caller(Identity::Host)) };
    let (name, password) = credentials(request).ok_or_else(Failure::not_logged_in)?;
    let source = Source { address: Some(remote.ip()), is_local };
    match broker.authenticate(&name, Some(&password), source) {
        Ok(identity) => Ok(Caller(identity)),
        Err(refusal) => {
            let name = String::from_utf8_lossy(&name[..name.len().min(255)]);
            let hint = match peer.is_loopback() && !is_local {
                true => " (a request is local only if sent straight to localhost or an address)",
                false => "",
            };
            log::warn!("{remote}: HTTP login refused for user {name:?}: {refusal}{hint}");
            Err(Failure::not_logged_in().delayed_until(refusal.delayed_until))
        }
    }
}

fn credentials(request: &Request) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, encoded) = request.header("authorization")?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| (pair[..colon].into(), pair[colon + 1..].into()))
}

/// Scripts cannot set either header. `Sec-Fetch-Site` is preferred because a proxy does not affect
/// it, but browsers do not always send it.
pub fn is_from_another_origin(request: &Request) -> bool {
    match (request.header("sec-fetch-site"), request.header("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").is_none_or(|(_, host)| Some(host) != request.header("host"))
        }
        (None, None) => false,
    }
}

pub fn is_local(request: &Request, peer: &Peer) -> bool {
    let host = request.header("host").unwrap_or("localhost");
    let name = match host.strip_prefix('[') {
        Some(rest) => rest.split(']').next(),
        None => host.split(':').next(),
    };
    let is_own =
        |name: &str| name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok();
    let is_forwarded = request.header("forwarded").or(request.header("x-forwarded-for")).is_some();
    peer.is_loopback() && name.is_some_and(is_own) && !is_forwarded
}
