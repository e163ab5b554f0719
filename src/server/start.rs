//! The steps of starting a server that can fail, each with a plain error.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::process::{Resource, getrlimit};

use super::listener::Listener;
use super::sockets::Sockets;
use super::{Config, Error};
use crate::broker::Broker;
use crate::store::{FileDisk, Store};
use crate::time::Time;

/// Descriptors that AMQP clients may not use up: the store's, and those of operators.
const RESERVED_DESCRIPTORS: usize = 96;

/// Opens the store and brings back what it holds. Its completions are reported as `token`.
pub fn open_broker(
    config: &Config,
    registry: &Registry,
    token: Token,
    now: Time,
) -> Result<Broker, Error> {
    let mut seed = [0; 32];
    getrandom::getrandom(&mut seed).map_err(Error::new)?;
    let (budget, limits) = (config.memory_budget_or_default(), config.limits.clone());
    let Some(directory) = &config.data_dir else {
        return Ok(Broker::new(Store::in_memory(budget), limits, seed, now));
    };
    let disk = FileDisk::open(directory)?;
    if let Some(descriptor) = disk.completion_descriptor() {
        registry.register(&mut SourceFd(&descriptor), token, Interest::READABLE)?;
    }
    let (store, recovered) = Store::open(Box::new(disk), budget)?;
    let mut broker = Broker::new(store, limits, seed, now);
    broker
        .restore(recovered)
        .map_err(|error| Error::new(format!("{}: {error}", directory.display())))?;
    Ok(broker)
}

/// How many connections fit in the process's limit on open files.
pub fn room_for_connections() -> usize {
    let files = getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |it| it.try_into().unwrap_or(usize::MAX));
    files - RESERVED_DESCRIPTORS.min(files / 2)
}

/// Listens on each address, or on loopback if there is none. Port zero becomes one free port.
pub fn listen<S>(
    sockets: &mut Sockets<S>,
    registry: &Registry,
    bind: &[IpAddr],
    mut port: u16,
) -> Result<Vec<SocketAddr>, Error> {
    let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let (picks_port, mut addresses) = (port == 0, Vec::new());
    for &ip in if bind.is_empty() { &loopback } else { bind } {
        let address = SocketAddr::new(ip, port);
        match Listener::tcp(address) {
            Ok((listener, address)) => {
                sockets.listen(registry, listener)?;
                addresses.push(address);
                port = address.port();
            }
            // Not every machine has IPv6, and nobody asked for it by name.
            Err(error)
                if bind.is_empty()
                    && ip.is_ipv6()
                    && (picks_port || error.kind() != ErrorKind::AddrInUse) =>
            {
                log::debug!("not listening on {address}: {error}");
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                return Err(Error::new(format!(
                    "cannot listen on {address}: the port is in use; stop the program that has it, or choose another port"
                )));
            }
            Err(error) => return Err(Error::new(format!("cannot listen on {address}: {error}"))),
        }
    }
    Ok(addresses)
}
