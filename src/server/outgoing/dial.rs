//! One attempt to reach a broker: each of its addresses in turn, until one takes the connection.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use mio::event::Source;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::lookup::Lookup;
use super::resolver::{Resolver, parse_address};
use crate::protocols::amqp::client::Url;
use crate::random::Random;
use crate::server::stream::Stream;
use crate::time::Moment;
use crate::tls::Connector;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The parts of the poll loop that a connection attempt uses.
pub struct LoopHandle<'a> {
    pub registry: &'a Registry,
    pub token: Token,
    pub random: &'a mut Random,
    pub now: Moment,
}

impl LoopHandle<'_> {
    pub fn watch(&self, socket: &mut impl Source, interest: Interest) -> io::Result<()> {
        self.registry.register(socket, self.token, interest)
    }
}

pub struct Dial {
    addresses: VecDeque<SocketAddr>,
    /// Where more addresses come from when those have failed.
    lookup: Option<Lookup>,
    port: u16,
    /// The TLS settings, and the name that the server's certificate must have.
    tls: Option<(Connector, String)>,
    connect_timeout: Duration,
    /// The socket that is connecting, and when to give up on it.
    connecting: Option<(TcpStream, Moment)>,
    /// Why the first address failed.
    error: Option<io::Error>,
}

impl Dial {
    pub fn new(url: &Url, resolver: impl FnOnce() -> Resolver) -> io::Result<Self> {
        let (addresses, lookup) = match parse_address(&url.host, url.port) {
            Some(address) => (vec![address], None),
            None => {
                let resolver = resolver();
                let listed = resolver.listed(&url.host, url.port);
                let lookup = listed.is_empty().then(|| Lookup::new(&url.host, resolver));
                (listed, lookup)
            }
        };
        let connector = url.tls.then(|| Connector::new(&url.tls_settings())).transpose()?;
        let milliseconds = url.parameter("connection_timeout").and_then(|it| it.parse().ok());
        Ok(Self {
            addresses: addresses.into(),
            lookup,
            port: url.port,
            tls: connector.map(|connector| (connector, url.server_name().into())),
            connect_timeout: milliseconds.map_or(DEFAULT_CONNECT_TIMEOUT, Duration::from_millis),
            connecting: None,
            error: None,
        })
    }

    /// When to advance it if no event comes.
    pub fn deadline(&self) -> Moment {
        match (&self.connecting, &self.lookup) {
            (Some((_, deadline)), _) => *deadline,
            (None, Some(lookup)) => lookup.deadline(),
            (None, None) => Moment::default(),
        }
    }

    /// Goes as far as it can without waiting. `None` means that it is still under way.
    pub fn advance(&mut self, handle: &mut LoopHandle) -> io::Result<Option<Stream>> {
        loop {
            let outcome = if let Some((socket, deadline)) = self.connecting.take() {
                match is_connected(&socket) {
                    Ok(true) => return self.finish(socket, handle).map(Some),
                    Ok(false) if handle.now < deadline => {
                        self.connecting = Some((socket, deadline));
                        return Ok(None);
                    }
                    Ok(false) => Err(io::Error::other("the attempt to connect timed out")),
                    Err(error) => Err(error),
                }
            } else if let Some(address) = self.addresses.pop_front() {
                self.connect(address, handle)
            } else {
                let found = self.lookup.as_mut().map(|lookup| lookup.advance(handle));
                match found.unwrap_or_else(|| Err(ErrorKind::HostUnreachable.into())) {
                    Ok(None) => return Ok(None),
                    Ok(Some(ips)) => {
                        self.addresses
                            .extend(ips.into_iter().map(|ip| SocketAddr::new(ip, self.port)));
                    }
                    Err(error) => return Err(self.error.take().unwrap_or(error)),
                }
                Ok(())
            };
            self.error = self.error.take().or(outcome.err());
        }
    }

    fn connect(&mut self, address: SocketAddr, handle: &LoopHandle) -> io::Result<()> {
        let mut socket = TcpStream::connect(address)?;
        handle.watch(&mut socket, Interest::WRITABLE)?;
        self.connecting = Some((socket, handle.now + self.connect_timeout));
        Ok(())
    }

    fn finish(&self, mut socket: TcpStream, handle: &LoopHandle) -> io::Result<Stream> {
        handle.registry.deregister(&mut socket)?;
        crate::tcp::tune(&socket)?;
        crate::tcp::keep_alive(&socket)?;
        Ok(match &self.tls {
            Some((connector, name)) => Stream::Tls(connector.connect(name, socket)?.into()),
            None => Stream::Tcp(socket),
        })
    }
}

fn is_connected(socket: &TcpStream) -> io::Result<bool> {
    socket.take_error()?.map_or(Ok(socket.peer_addr().is_ok()), Err)
}
