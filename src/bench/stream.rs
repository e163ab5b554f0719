//! The byte stream to a broker. Nothing else in the benchmark knows what kind it is.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use mio::net::TcpStream;

use super::{Result, hub};
use crate::protocols::amqp::client::Url;
use crate::tls;

/// Never blocks.
pub enum Stream {
    Plain(TcpStream),
    Secure(tls::Stream),
}

impl Stream {
    pub fn socket(&mut self) -> &mut TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Secure(stream) => stream.socket(),
        }
    }

    /// Whether more may be waiting even though the last read left room in its buffer.
    pub fn may_have_more(&self) -> bool {
        matches!(self, Self::Secure(stream) if stream.may_have_more())
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Secure(stream) => stream.write(bytes),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Secure(stream) => stream.read(buffer),
        }
    }
}

/// Makes streams to one broker, and looks its name up only once.
pub struct Dialer {
    addresses: Vec<SocketAddr>,
    timeout: Duration,
    /// With the name that the broker's certificate must have.
    tls: Option<(tls::Connector, String)>,
}

impl Dialer {
    pub fn new(url: &Url, timeout: Duration) -> Result<Self> {
        let connector = url.tls.then(|| tls::Connector::new(&url.tls_settings())).transpose()?;
        let tls = connector.map(|connector| (connector, url.server_name().into()));
        let addresses = url.address().to_socket_addrs();
        let addresses =
            addresses.map_err(|error| format!("cannot look up {}: {error}", url.host))?;
        Ok(Self { addresses: addresses.collect(), timeout, tls })
    }

    /// `hub_greeting` is what to tell a [`hub`], if the peer is one.
    pub fn connect(&mut self, hub_greeting: Option<u32>) -> Result<Stream> {
        let mut failure = "the host has no address".to_owned();
        for &address in &self.addresses {
            match self.connect_to(address, hub_greeting) {
                Ok(stream) => {
                    self.addresses = vec![address];
                    return Ok(stream);
                }
                Err(error) => failure = format!("cannot connect to {address}: {error}"),
            }
        }
        Err(failure.into())
    }

    fn connect_to(&self, address: SocketAddr, hub_greeting: Option<u32>) -> io::Result<Stream> {
        let socket = std::net::TcpStream::connect_timeout(&address, self.timeout)?;
        crate::tcp::tune(&socket)?;
        hub_greeting.map_or(Ok(()), |message_size| hub::join(&socket, message_size))?;
        socket.set_nonblocking(true)?;
        // Closing with a reset avoids TIME_WAIT, which would soon use up the local ports under churn.
        rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        let socket = TcpStream::from_std(socket);
        match &self.tls {
            Some((connector, name)) => connector.connect(name, socket).map(Stream::Secure),
            None => Ok(Stream::Plain(socket)),
        }
    }
}
