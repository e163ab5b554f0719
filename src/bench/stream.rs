//! The byte stream to a broker. Nothing else in the benchmark knows what kind it is.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::Result;
use crate::client::Url;

/// Never blocks. A read that leaves room in its buffer has taken all that there was.
pub type Stream = mio::net::TcpStream;

/// Makes streams to one broker, and looks its name up only once.
pub struct Dialer {
    addresses: Vec<SocketAddr>,
    timeout: Duration,
}

impl Dialer {
    pub fn new(url: &Url, timeout: Duration) -> Result<Self> {
        if url.tls {
            return Err("amqps is not supported by the benchmark: use an amqp:// URL".into());
        }
        let addresses = url.address().to_socket_addrs();
        let addresses =
            addresses.map_err(|error| format!("cannot look up {}: {error}", url.host))?;
        Ok(Self { addresses: addresses.collect(), timeout })
    }

    pub fn connect(&mut self) -> Result<Stream> {
        let mut failure = "the host has no address".to_owned();
        for &address in &self.addresses {
            match self.connect_to(address) {
                Ok(stream) => {
                    self.addresses = vec![address];
                    return Ok(stream);
                }
                Err(error) => failure = format!("cannot connect to {address}: {error}"),
            }
        }
        Err(failure.into())
    }

    fn connect_to(&self, address: SocketAddr) -> io::Result<Stream> {
        let socket = std::net::TcpStream::connect_timeout(&address, self.timeout)?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        // Ending with a reset leaves no port waiting, which churn would soon run out of.
        rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        Ok(Stream::from_std(socket))
    }
}
