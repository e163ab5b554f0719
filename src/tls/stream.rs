//! A TCP socket with TLS on it, which never blocks.
//!
//! Bytes count as written only once their records are in the socket. Until then they stay in the
//! caller's outbox, so back-pressure and an orderly close work just as they do without TLS.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem;

use mio::net::TcpStream;
use rustls::{CertificateError, Connection, PeerIncompatible};

use super::LoginName;
use super::certificate::{Certificate, SUPPORTED_KEYS};

pub struct Stream {
    socket: TcpStream,
    session: Box<Connection>,
    /// Read from the socket, and not yet decrypted. It is at most one read's worth.
    received: VecDeque<u8>,
    may_have_more: bool,
    /// How many of the caller's bytes are encrypted, and not yet reported as written.
    encrypted: usize,
    /// `None` on the client's side, and once the name has been taken.
    login_name: Option<LoginName>,
}

impl Stream {
    pub(super) fn new(socket: TcpStream, session: Connection, name: Option<LoginName>) -> Self {
        let (session, received) = (Box::new(session), VecDeque::new());
        Self { socket, session, received, may_have_more: false, encrypted: 0, login_name: name }
    }

    pub fn socket(&mut self) -> &mut TcpStream {
        &mut self.socket
    }

    pub fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    /// Whether records wait for room in the socket. The next read or write sends them.
    pub fn has_unsent(&self) -> bool {
        self.session.wants_write()
    }

    /// Whether another read may find more, without a new event.
    pub fn may_have_more(&self) -> bool {
        self.may_have_more
    }

    /// The name in the client's verified certificate. It is given once, after the handshake.
    pub fn take_login_name(&mut self) -> Option<String> {
        let part = self.login_name.take_if(|_| !self.session.is_handshaking())?;
        let certificate = Certificate::parse(self.session.peer_certificates()?.first()?);
        let name = certificate.as_ref().and_then(|it| it.login_name(part));
        if name.is_none() {
            let subject = certificate.and_then(|it| it.subject()).unwrap_or_default();
            log::warn!(
                "the client certificate '{subject}' cannot log in with EXTERNAL: \
                 it lacks the name that ssl_cert_login_from asks for"
            );
        }
        name
    }

    /// Reads the socket once, borrowing `scratch`. Returns whether the stream has ended.
    fn receive(&mut self, scratch: &mut [u8]) -> io::Result<bool> {
        let count = match self.socket.read(scratch) {
            Ok(0) => return Ok(true),
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(error) => return Err(error),
        };
        self.received.extend(&scratch[..count]);
        self.may_have_more = count == scratch.len();
        Ok(false)
    }

    /// Returns how much of `buffer` it filled, and whether the peer has sent `close_notify`.
    fn decrypt(&mut self, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.session.reader().read(&mut buffer[filled..]) {
                Ok(0) => return Ok((filled, true)),
                Ok(count) => filled += count,
                Err(_) if self.received.is_empty() => {
                    self.received = VecDeque::new(); // An idle connection keeps no buffer.
                    break;
                }
                Err(_) => {
                    self.session.read_tls(&mut self.received)?;
                    let state = self.session.process_new_packets();
                    state
                        .map_err(|error| io::Error::new(ErrorKind::InvalidData, explain(error)))?;
                }
            }
        }
        Ok((filled, false))
    }
}

/// Adds the likely cure to the errors that rustls only names.
fn explain(error: rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(why)) => {
            format!("invalid peer certificate: {why}")
        }
        rustls::Error::NoCertificatesPresented => format!(
            "{error}; a client also sends none if its key is of an unsupported kind, \
             such as P-521: use {SUPPORTED_KEYS}"
        ),
        rustls::Error::PeerIncompatible(
            PeerIncompatible::Tls12NotOffered
            | PeerIncompatible::SignatureAlgorithmsExtensionRequired,
        ) => format!("{error}; the peer must speak TLS 1.2 or 1.3"),
        _ => error.to_string(),
    }
}

/// A TLS error is `InvalidData`. `Interrupted` means that a full read held nothing for the caller.
impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.may_have_more = true;
        let is_at_end = self.received.is_empty() && self.receive(buffer)?;
        let decrypted = self.decrypt(buffer);
        _ = self.flush(); // The handshake's next flight, or an alert. A failure shows in a write.
        let (count, got_close_notify) = decrypted?;
        self.may_have_more |= count == buffer.len() || got_close_notify;
        match count {
            // AMQP and HTTP mark their own ends, so an end without `close_notify` truncates nothing.
            0 if is_at_end || got_close_notify => Ok(0),
            0 if self.may_have_more => Err(ErrorKind::Interrupted.into()),
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(count),
        }
    }
}

/// After `WouldBlock`, the next write must begin with the same bytes.
impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        if self.encrypted == 0 {
            self.flush()?;
            self.encrypted = self.session.writer().write_vectored(slices)?; // At most 64 KiB.
        }
        self.flush()?;
        match mem::take(&mut self.encrypted) {
            0 => Err(ErrorKind::WouldBlock.into()), // Too much was written before the handshake.
            count => Ok(count),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.session.send_close_notify();
        _ = self.flush(); // If the socket is full, the alert is not worth waiting for.
    }
}
