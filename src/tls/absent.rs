//! Stands in for TLS in a build without it. The constructors fail, and the types are empty enums,
//! so the compiler knows that their other methods can never be called.

use std::io::{self, Read, Write};
use std::time::Duration;

use mio::net::TcpStream;

use super::Settings;

const ABSENT: &str = "this build has no TLS: build Leveret with the `tls` feature";

pub enum Acceptor {}
pub enum Connector {}
pub enum Stream {}

impl Acceptor {
    pub fn new(_: &Settings) -> io::Result<Self> {
        Err(io::Error::other(ABSENT))
    }

    pub fn reload(&self) -> io::Result<()> {
        match *self {}
    }

    pub fn expires_at(&self) -> Option<u64> {
        match *self {}
    }

    pub fn handshake_time(&self) -> Option<Duration> {
        match *self {}
    }

    pub fn accept(&self, _: TcpStream) -> io::Result<Stream> {
        match *self {}
    }
}

impl Connector {
    pub fn new(_: &Settings) -> io::Result<Self> {
        Err(io::Error::other(ABSENT))
    }

    pub fn connect(&self, _: &str, _: TcpStream) -> io::Result<Stream> {
        match *self {}
    }
}

impl Stream {
    pub fn socket(&mut self) -> &mut TcpStream {
        match *self {}
    }

    pub fn is_handshaking(&self) -> bool {
        match *self {}
    }

    pub fn has_unsent(&self) -> bool {
        match *self {}
    }

    pub fn may_have_more(&self) -> bool {
        match *self {}
    }

    pub fn take_login_name(&mut self) -> Option<String> {
        match *self {}
    }
}

impl Read for Stream {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        match *self {}
    }
}

impl Write for Stream {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        match *self {}
    }

    fn flush(&mut self) -> io::Result<()> {
        match *self {}
    }
}
