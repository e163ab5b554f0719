//! Opening the ports of one protocol, plain and with TLS.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use mio::Registry;

use super::Error;
use super::config::{Endpoint, Service};
use super::listener::Listener;
use super::sockets::Sockets;
use crate::tls::Acceptor;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Where a protocol is served.
#[derive(Default)]
pub struct Ports {
    scheme: &'static str,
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
            ports.acceptor = Some(Arc::new(Acceptor::new(&service.tls)?));
        }
        for (endpoints, tls, addresses) in [
            (&service.plain, &None, &mut ports.plain),
            (&service.secure, &ports.acceptor, &mut ports.secure),
        ] {
            for endpoint in endpoints {
                for (listener, address) in listen(scheme, endpoint, bind, tls)? {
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

    pub fn reload_certificates(&self) -> Result<(), Error> {
        Ok(self.acceptor.as_deref().map_or(Ok(()), Acceptor::reload)?)
    }
}

/// Port zero becomes one free port, the same on each address.
fn listen(
    scheme: &str,
    endpoint: &Endpoint,
    bind: &[IpAddr],
    tls: &Option<Arc<Acceptor>>,
) -> Result<Vec<(Listener, SocketAddr)>, Error> {
    let named = if endpoint.ip.is_some() { endpoint.ip.as_slice() } else { bind };
    let (mut port, mut listeners) = (endpoint.port, Vec::new());
    for &ip in if named.is_empty() { &LOOPBACK } else { named } {
        if ip == Ipv4Addr::UNSPECIFIED && named.contains(&Ipv6Addr::UNSPECIFIED.into()) {
            continue; // `::` takes IPv4 too.
        }
        let address = SocketAddr::new(ip, port);
        match Listener::tcp(address, tls.clone()) {
            Ok((listener, address)) => {
                port = address.port();
                listeners.push((listener, address));
            }
            Err(error) => {
                let is_taken = error.kind() == ErrorKind::AddrInUse;
                // Not every machine has IPv6, and nobody asked for it by name.
                if named.is_empty() && ip.is_ipv6() && (endpoint.port == 0 || !is_taken) {
                    log::debug!("not listening on {address}: {error}");
                    continue;
                }
                let advice = "the port is in use; stop the program that has it, or choose another";
                let cause = if is_taken { advice.into() } else { error.to_string() };
                let protocol = scheme.to_uppercase();
                return Err(Error::new(format!(
                    "cannot listen for {protocol} on {address}: {cause}"
                )));
            }
        }
    }
    Ok(listeners)
}
