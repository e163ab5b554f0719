//! The kinds of socket that carry bytes, behind one type.

use std::io::{self, IoSlice, Read, Write};

use mio::event::Source;
use mio::net::{TcpStream, UnixStream};

pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Stream {
    pub fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Tcp(stream) => stream,
            Self::Unix(stream) => stream,
        }
    }

    /// Also says whether more may be waiting. A short read has emptied the socket, and whatever
    /// arrives after it is a new edge, so no second call is needed to learn that.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        let count = match self {
            Self::Tcp(stream) => stream.read(buffer)?,
            Self::Unix(stream) => stream.read(buffer)?,
        };
        Ok((count, count == buffer.len()))
    }

    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match (self, slices) {
            (Self::Tcp(stream), [only]) => stream.write(only),
            (Self::Tcp(stream), _) => stream.write_vectored(slices),
            (Self::Unix(stream), _) => stream.write_vectored(slices),
        }
    }

    /// Has TCP acknowledge what was read now, since no reply will carry that. A client that leaves
    /// Nagle's algorithm on would otherwise hold its next request for 40 ms.
    pub fn acknowledge(&self) {
        #[cfg(target_os = "linux")]
        if let Self::Tcp(stream) = self {
            _ = rustix::net::sockopt::set_tcp_quickack(stream, true); // Only ever a hint.
        }
    }
}
