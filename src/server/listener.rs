//! A listening socket.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mio::net::{TcpListener, UnixListener};
use mio::{Interest, Registry, Token};
use rustix::io::{Errno, FdFlags};
use rustix::net::{AddressFamily, SocketType, sockopt};

use super::pipe::PipeListener;
use super::stream::Stream;
use crate::tcp;
use crate::tls::Acceptor;
use crate::transport::Peer;

/// How many connections the kernel may keep waiting. It caps this at its own limit.
const BACKLOG: i32 = 8192;

pub enum Listener {
    Tcp(TcpListener, TcpOptions),
    #[cfg_attr(not(feature = "admin"), expect(dead_code, reason = "only `ctl` comes this way"))]
    Unix(UnixListener),
    /// For clients within the process.
    Pipe(PipeListener),
    /// Sockets that another set has accepted first.
    #[cfg(feature = "admin")]
    HandedOver(std::collections::VecDeque<(Stream, Peer)>),
}

#[derive(Clone)]
pub struct TcpOptions {
    /// The URL scheme of the protocol that is served.
    pub protocol: &'static str,
    pub tls: Option<Arc<Acceptor>>,
    pub keeps_alive: bool,
    /// Otherwise `::` takes IPv4 connections too.
    pub is_ipv6_only: bool,
}

impl Listener {
    /// Also returns the address, with the port that was picked if it was zero.
    pub fn tcp(address: SocketAddr, options: TcpOptions) -> io::Result<(Self, SocketAddr)> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
        rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, options.is_ipv6_only)?; // Systems differ by default.
        }
        if options.keeps_alive {
            tcp::keep_alive(&socket)?;
        }
        rustix::net::bind(&socket, &address)?;
        rustix::net::listen(&socket, BACKLOG)?;
        let listener = TcpListener::from_std(socket.into());
        let address = listener.local_addr()?;
        Ok((Self::Tcp(listener, options), address))
    }

    /// How long a client has for its TLS handshake, if that has a limit of its own.
    pub fn tls_handshake_time(&self) -> Option<Duration> {
        let Self::Tcp(_, TcpOptions { tls: Some(acceptor), .. }) = self else { return None };
        acceptor.handshake_time()
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        match self {
            Self::Tcp(listener, _) => registry.register(listener, token, Interest::READABLE)?,
            Self::Unix(listener) => registry.register(listener, token, Interest::READABLE)?,
            Self::Pipe(listener) => listener.register(token),
            #[cfg(feature = "admin")]
            Self::HandedOver(_) => {}
        }
        Ok(())
    }

    /// `None` for a client that was gone again before it could be accepted.
    pub fn accept(&mut self) -> io::Result<Option<(Stream, Peer)>> {
        let accepted = match self {
            Self::Pipe(listener) => {
                listener.accept().map(|pipe| Some((Stream::Pipe(pipe), Peer::default())))
            }
            #[cfg(feature = "admin")]
            Self::HandedOver(waiting) => {
                waiting.pop_front().map(Some).ok_or(io::ErrorKind::WouldBlock.into())
            }
            Self::Unix(listener) => {
                listener.accept().map(|(stream, _)| Some((Stream::Unix(stream), Peer::default())))
            }
            Self::Tcp(listener, TcpOptions { protocol, tls, .. }) => {
                listener.accept().map(|(stream, remote)| {
                    tcp::tune(&stream).ok()?;
                    let addresses = Some((remote, stream.local_addr().ok()?));
                    let protocol = *protocol;
                    let stream = match tls {
                        Some(acceptor) => Stream::Tls(acceptor.accept(stream).ok()?.into()),
                        None => Stream::Tcp(stream),
                    };
                    Some((
                        stream,
                        Peer { addresses, protocol, is_tls: tls.is_some(), ..Peer::default() },
                    ))
                })
            }
        };
        // Linux reports a new connection's own network error here, which leaves the listener usable.
        accepted.or_else(|error| match Errno::from_io_error(&error) {
            Some(
                Errno::CONNABORTED
                | Errno::INTR
                | Errno::PROTO
                | Errno::NETDOWN
                | Errno::NETUNREACH
                | Errno::HOSTDOWN
                | Errno::HOSTUNREACH,
            ) => Ok(None),
            _ => Err(error),
        })
    }
}
