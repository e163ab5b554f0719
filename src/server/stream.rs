//! The kinds of socket that carry bytes, behind one type.

use std::io::{self, IoSlice, Read, Write};

use mio::event::Source;
use mio::net::{TcpStream, UnixStream};

use super::pipe::PipeEnd;
use crate::tls;

pub enum Stream {
    Tcp(TcpStream),
    Tls(Box<tls::Stream>),
    Unix(UnixStream),
    /// Within the process.
    Pipe(PipeEnd),
    #[cfg(feature = "admin")]
    WebSocket(Box<super::websocket::WebSocket>),
}

impl Stream {
    /// What to register with the poll.
    pub fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Tcp(stream) => stream,
            Self::Tls(stream) => stream.socket(),
            Self::Unix(stream) => stream,
            Self::Pipe(pipe) => pipe,
            #[cfg(feature = "admin")]
            Self::WebSocket(stream) => stream.inner.source(),
        }
    }

    pub fn has_descriptor(&self) -> bool {
        !matches!(self, Self::Pipe(_))
    }

    pub fn tls(&mut self) -> Option<&mut tls::Stream> {
        match self {
            Self::Tls(stream) => Some(stream),
            #[cfg(feature = "admin")]
            Self::WebSocket(stream) => stream.inner.tls(),
            _ => None,
        }
    }

    /// Also says whether more may be waiting. A short read has emptied the socket, and whatever
    /// arrives after it is a new edge, so no second call is needed to learn that. This saves a
    /// tenth of the system calls and of the CPU time with a prefetch of 1.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        let count = match self {
            Self::Tcp(stream) => stream.read(buffer)?,
            Self::Unix(stream) => stream.read(buffer)?,
            Self::Pipe(pipe) => pipe.read(buffer)?,
            #[cfg(feature = "admin")]
            Self::WebSocket(stream) => return stream.read(buffer),
            Self::Tls(stream) => {
                let count =
                    stream.read(buffer).inspect_err(|error| log_tls_error(stream, error))?;
                return Ok((count, stream.may_have_more()));
            }
        };
        Ok((count, count == buffer.len()))
    }

    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match self {
            // A plain write is `send`, which costs the kernel less than `writev`.
            Self::Tcp(stream) if slices.len() == 1 => stream.write(&slices[0]),
            Self::Tcp(stream) => stream.write_vectored(slices),
            Self::Tls(stream) => stream.write_vectored(slices),
            Self::Unix(stream) => stream.write_vectored(slices),
            Self::Pipe(pipe) => pipe.write_vectored(slices),
            #[cfg(feature = "admin")]
            Self::WebSocket(stream) => stream.write(slices),
        }
    }

    /// Has TCP acknowledge what was read now, since no reply will carry that. A client that leaves
    /// Nagle's algorithm on would otherwise hold its next request for 40 ms.
    pub fn acknowledge(&mut self) {
        #[cfg(target_os = "linux")]
        {
            let socket = match self {
                Self::Tcp(stream) => stream,
                Self::Tls(stream) => stream.socket(),
                #[cfg(feature = "admin")]
                Self::WebSocket(stream) => return stream.inner.acknowledge(),
                _ => return,
            };
            _ = rustix::net::sockopt::set_tcp_quickack(socket, true); // Only ever a hint.
        }
    }
}

fn log_tls_error(stream: &mut tls::Stream, error: &io::Error) {
    if error.kind() == io::ErrorKind::InvalidData {
        let peer = stream.socket().peer_addr().map(|address| address.to_string());
        log::warn!("{}: TLS failed: {error}", peer.as_deref().unwrap_or("a peer that has left"));
    }
}
