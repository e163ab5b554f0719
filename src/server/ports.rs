//! Opening the ports of one protocol, plain and with TLS.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use mio::Registry;

use super::error::{Error, ErrorKind};
use super::listener::{Listener, TcpOptions};
use super::sockets::Sockets;
use crate::tls::{self, Acceptor};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Where a protocol is to be served.
#[derive(Clone, Debug, Default)]
pub struct Service {
    pub plain: Vec<Endpoint>,
    pub secure: Vec<Endpoint>,
    pub tls: tls::Settings,
    pub has_no_keepalive: bool,
}

impl Service {
    /// Whether it leaves the choice of a port to the system.
    pub fn picks_a_port(&self) -> bool {
        self.plain.iter().chain(&self.secure).any(|endpoint| endpoint.port == 0)
    }

    /// The addresses that its listeners will take, apart from those whose port the system picks.
    pub fn fixed_addresses(&self, bind: &[IpAddr]) -> Vec<SocketAddr> {
        let mut taken = Vec::new();
        for endpoints in [&self.plain, &self.secure] {
            for endpoint in distinct(endpoints).filter(|endpoint| endpoint.port != 0) {
                for address in endpoint.addresses(bind) {
                    taken.push(address);
                    let is_dual_stack = address.ip() == Ipv6Addr::UNSPECIFIED
                        && !has_ipv4(endpoints, endpoint.port, bind);
                    if is_dual_stack {
                        taken.push((Ipv4Addr::UNSPECIFIED, endpoint.port).into());
                    }
                }
            }
        }
        taken
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// `None` stands for each address that the server binds.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Endpoint {
    /// The addresses that were asked for by name.
    fn ips<'a>(&'a self, bind: &'a [IpAddr]) -> &'a [IpAddr] {
        if self.ip.is_some() { self.ip.as_slice() } else { bind }
    }

    /// Where it listens: on loopback, unless addresses were asked for.
    fn addresses(&self, bind: &[IpAddr]) -> Vec<SocketAddr> {
        let named = self.ips(bind);
        let ips = if named.is_empty() { &LOOPBACK } else { named };
        ips.iter().map(|&ip| SocketAddr::new(ip, self.port)).collect()
    }
}

impl From<u16> for Endpoint {
    fn from(port: u16) -> Self {
        Self { ip: None, port }
    }
}

/// Where a protocol is served.
#[derive(Default)]
pub struct Ports {
    /// What its URLs begin with, without the `s` for TLS.
    pub scheme: &'static str,
    pub plain: Vec<SocketAddr>,
    pub secure: Vec<SocketAddr>,
    acceptor: Option<Arc<Acceptor>>,
}

impl Ports {
    pub fn open<S>(
        scheme: &'static str,
        service: &Service,
        bind: &[IpAddr],
        sockets: &mut Sockets<S>,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let mut ports = Self { scheme, ..Self::default() };
        if !service.secure.is_empty() {
            ports.acceptor = Some(Arc::new(Acceptor::new(&service.tls).map_err(tls_error)?));
        }
        for (endpoints, tls, addresses) in [
            (&service.plain, &None, &mut ports.plain),
            (&service.secure, &ports.acceptor, &mut ports.secure),
        ] {
            for endpoint in distinct(endpoints) {
                let options = TcpOptions {
                    protocol: scheme,
                    tls: tls.clone(),
                    keeps_alive: !service.has_no_keepalive,
                    is_ipv6_only: has_ipv4(endpoints, endpoint.port, bind),
                };
                for (listener, address) in listen(endpoint, bind, &options)? {
                    sockets.listen(registry, listener)?;
                    addresses.push(address);
                }
            }
        }
        Ok(ports)
    }

    pub fn urls(&self) -> impl Iterator<Item = String> {
        let plain = self.plain.iter().map(|address| format!("{}://{address}", self.scheme));
        plain.chain(self.secure.iter().map(|address| format!("{}s://{address}", self.scheme)))
    }

    /// When the certificate of its TLS listeners expires, in seconds since 1970.
    #[cfg(feature = "admin")]
    pub fn certificate_expiry(&self) -> Option<u64> {
        self.acceptor.as_ref()?.expires_at()
    }

    pub fn reload_certificates(&self) -> Result<(), Error> {
        self.acceptor.as_deref().map_or(Ok(()), Acceptor::reload).map_err(tls_error)
    }
}

/// Leaves out repeats, since two keys may name the same listener.
fn distinct(endpoints: &[Endpoint]) -> impl Iterator<Item = &Endpoint> {
    endpoints.iter().enumerate().filter_map(|(index, endpoint)| {
        (endpoint.port == 0 || !endpoints[..index].contains(endpoint)).then_some(endpoint)
    })
}

/// Whether an IPv4 address was asked for on `port`. If not, a listener on `::` serves IPv4 too.
fn has_ipv4(endpoints: &[Endpoint], port: u16, bind: &[IpAddr]) -> bool {
    let on_this_port = endpoints.iter().filter(|endpoint| endpoint.port == port);
    on_this_port.flat_map(|endpoint| endpoint.ips(bind)).any(IpAddr::is_ipv4)
}

fn tls_error(error: io::Error) -> Error {
    Error::new(ErrorKind::Tls, error)
}

/// Port zero becomes one free port, the same on each address.
fn listen(
    endpoint: &Endpoint,
    bind: &[IpAddr],
    options: &TcpOptions,
) -> Result<Vec<(Listener, SocketAddr)>, Error> {
    let named = endpoint.ips(bind);
    let (mut port, mut listeners) = (endpoint.port, Vec::new());
    for mut address in endpoint.addresses(bind) {
        address.set_port(port);
        match Listener::tcp(address, options.clone()) {
            Ok((listener, address)) => {
                port = address.port();
                listeners.push((listener, address));
            }
            Err(error) => {
                let is_taken = error.kind() == io::ErrorKind::AddrInUse;
                // Not every machine has IPv6, and nobody asked for it by name.
                if named.is_empty() && address.is_ipv6() && (endpoint.port == 0 || !is_taken) {
                    log::debug!("not listening on {address}: {error}");
                    continue;
                }
                let advice = "the port is in use; stop the program that has it, or choose another";
                let (kind, cause) = match is_taken {
                    true => (ErrorKind::AddressInUse, advice.into()),
                    false => (ErrorKind::Io, error.to_string()),
                };
                let protocol = options.protocol.to_uppercase();
                let message = format!("cannot listen for {protocol} on {address}: {cause}");
                return Err(Error::new(kind, message));
            }
        }
    }
    Ok(listeners)
}
