//! URLs of brokers: `scheme[s]://user:password@host:port/vhost?query`, every part optional.
//!
//! Neither a printed URL nor an error about one shows the password.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::scheme::Scheme;
use crate::text::{percent_decode, percent_encode};
use crate::tls;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Url {
    pub scheme: Scheme,
    pub tls: bool,
    pub user: String,
    pub password: String,
    /// An IPv6 address is without its brackets. Empty if the URL names no host.
    pub host: String,
    pub port: u16,
    pub vhost: String,
    /// Seconds, from the query. `None` takes what the broker proposes.
    pub heartbeat: Option<u16>,
    /// From the query.
    pub frame_max: Option<u32>,
    /// The rest of the query.
    pub query: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadUrl(&'static str);

impl Url {
    /// For a connection to the broker in this process, which needs no login and no heartbeats.
    pub fn in_process(vhost: &str) -> Self {
        Self { vhost: vhost.into(), heartbeat: Some(0), ..Self::default() }
    }

    /// Where to connect; a URL with no host means this machine.
    pub fn address(&self) -> (&str, u16) {
        (if self.host.is_empty() { "localhost" } else { &self.host }, self.port)
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A client's TLS files, from the query.
    pub fn tls_settings(&self) -> tls::Settings {
        let file = |name| self.parameter(name).map(PathBuf::from);
        let (certificate, key, authorities) =
            (file("certfile"), file("keyfile"), file("cacertfile"));
        let max_depth = self.parameter("depth").and_then(|depth| depth.parse().ok());
        tls::Settings { certificate, key, authorities, max_depth, ..Default::default() }
    }

    /// The name that the broker's certificate must have.
    pub fn server_name(&self) -> &str {
        self.parameter("server_name_indication").unwrap_or(self.address().0)
    }

    /// The ways to log in, in the order in which to try them.
    pub fn mechanisms(&self) -> impl Iterator<Item = &'static str> {
        let named = self.query.iter().filter(|(key, _)| key == "auth_mechanism");
        let named = named.map(|(_, name)| name.eq_ignore_ascii_case("external"));
        let by_default = self.parameter("auth_mechanism").is_none().then_some(false);
        named.chain(by_default).map(|is_external| if is_external { "EXTERNAL" } else { "PLAIN" })
    }

    fn read_query(&mut self, query: &str) -> Result<(), BadUrl> {
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            match key {
                "heartbeat" => {
                    self.heartbeat = Some(number(value, "heartbeat must be 0 to 65535 seconds")?)
                }
                "frame_max" => self.frame_max = Some(number(value, "frame_max must be a number")?),
                _ => self.query.push((decode(key)?, decode(value)?)),
            }
        }
        Ok(())
    }
}

impl FromStr for Url {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let (scheme, tls, default_port, default_user) = Scheme::parse(scheme)
            .ok_or(BadUrl("it must begin with a scheme such as amqp:// or amqps://"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, vhost) = rest.split_once('/').unwrap_or((rest, ""));
        // Otherwise part of the password would be taken for the host, and be shown.
        if vhost.contains(['/', '@']) || (query.contains('@') && !authority.contains('@')) {
            return Err(BadUrl("in a password or a vhost, write / as %2F, ? as %3F and @ as %40"));
        }
        let (login, address) = authority.rsplit_once('@').unwrap_or((default_user, authority));
        let (user, password) = login.split_once(':').unwrap_or((login, default_user));
        let (host, port) = split_address(address)?;
        let mut url = Self {
            scheme,
            tls,
            user: decode(user)?,
            password: decode(password)?,
            host: decode(host)?,
            port: match port {
                "" => default_port,
                _ => number(port, "the port must be a number up to 65535")?,
            },
            vhost: if vhost.is_empty() { "/".into() } else { decode(vhost)? },
            heartbeat: None,
            frame_max: None,
            query: Vec::new(),
        };
        if url.vhost.len() > 255 {
            return Err(BadUrl("the vhost is longer than 255 bytes"));
        }
        url.read_query(query)?;
        Ok(url)
    }
}

fn split_address(address: &str) -> Result<(&str, &str), BadUrl> {
    let Some(bracketed) = address.strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    let without_port = || Some((bracketed.strip_suffix(']')?, ""));
    bracketed.split_once("]:").or_else(without_port).ok_or(BadUrl("an IPv6 address must end in ]"))
}

fn number<T: FromStr>(text: &str, complaint: &'static str) -> Result<T, BadUrl> {
    text.parse().map_err(|_| BadUrl(complaint))
}

fn decode(text: &str) -> Result<String, BadUrl> {
    percent_decode(text).ok_or(BadUrl("each % must have two hexadecimal digits, which spell UTF-8"))
}

/// Leaves out the password, and the query, which may hold another.
impl fmt::Display for Url {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, tls) = (self.scheme.name(), if self.tls { "s" } else { "" });
        let at = if self.user.is_empty() { "" } else { "@" };
        let (user, vhost) = (percent_encode(&self.user), percent_encode(&self.vhost));
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        let (host, port) = (self.host.escape_debug(), self.port);
        write!(out, "{scheme}{tls}://{user}{at}{open}{host}{close}:{port}/{vhost}")
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl fmt::Display for BadUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "bad URL: {}", self.0)
    }
}

impl std::error::Error for BadUrl {}
