//! TLS 1.2 and 1.3, by rustls on ring. A peer's certificate is never accepted unverified.
//!
//! Without the `tls` feature the same types exist but cannot be made, so no caller needs a `cfg`.

#[cfg(not(feature = "tls"))]
mod absent;
#[cfg(feature = "tls")]
mod certificate;
#[cfg(feature = "tls")]
mod ciphers;
#[cfg(feature = "tls")]
mod setup;
#[cfg(feature = "tls")]
mod stream;
#[cfg(feature = "tls")]
mod verifier;

use std::path::PathBuf;
use std::time::Duration;

#[cfg(not(feature = "tls"))]
pub use absent::{Acceptor, Connector, Stream};
#[cfg(feature = "tls")]
pub use {
    setup::{Acceptor, Connector},
    stream::Stream,
};

/// One side's PEM files, and what a server asks of its clients.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// This side's own certificate, followed by any intermediates.
    pub certificate: Option<PathBuf>,
    /// `None` if it is in the certificate's file.
    pub key: Option<PathBuf>,
    /// Who may sign the peer's certificate. Without them, a client trusts the system's.
    pub authorities: Option<PathBuf>,
    /// `None` allows TLS 1.2 and 1.3.
    pub versions: Option<Vec<Version>>,
    pub verifies_clients: bool,
    /// Whether a client without a certificate is refused. By default it is, if clients are verified.
    pub requires_certificate: Option<bool>,
    /// The most intermediates between a peer's certificate and its authority.
    pub max_depth: Option<usize>,
    /// The cipher suites, best first, by OpenSSL's names. Empty allows all.
    pub ciphers: Vec<String>,
    /// Whether the client's order of cipher suites counts, rather than the server's.
    pub follows_client_order: bool,
    /// `None` leaves it to the protocol's limit on the whole login.
    pub handshake_time: Option<Duration>,
    pub login_name: LoginName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Tls12,
    Tls13,
}

/// Which part of a client's certificate names its user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoginName {
    /// The whole subject, such as `O=Example,CN=worker`.
    #[default]
    Distinguished,
    Common,
    /// A subject alternative name: of those of this kind, the one with this index.
    Alternative(AlternativeName, usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AlternativeName {
    #[default]
    Dns,
    Ip,
    Email,
    Uri,
    Other,
}
