//! From PEM files to the two ends of a connection. Each error names its file.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mio::net::TcpStream;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection,
    SupportedProtocolVersion,
};

use super::names::issuer_and_subject;
use super::{Settings, Stream, Version};

const MAX_FILE_SIZE: u64 = 4 << 20;
const MAX_CHAIN: usize = 8;

/// Where Debian, Red Hat, SUSE, and Alpine or macOS keep the system's authorities.
const SYSTEM_AUTHORITIES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

type Certificates = Vec<CertificateDer<'static>>;

/// The server's end.
pub struct Acceptor {
    settings: Settings,
    current: Mutex<Arc<ServerConfig>>,
}

impl Acceptor {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self { current: Mutex::new(server_config(settings)?), settings: settings.clone() })
    }

    /// Reads the files again, for connections to come. If that fails, nothing changes.
    pub fn reload(&self) -> io::Result<()> {
        *self.current() = server_config(&self.settings)?;
        Ok(())
    }

    pub fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let session = ServerConnection::new(self.current().clone()).map_err(io::Error::other)?;
        Ok(Stream::new(socket, session.into(), Some(self.settings.login_name)))
    }

    fn current(&self) -> MutexGuard<'_, Arc<ServerConfig>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The client's end.
pub struct Connector(Arc<ClientConfig>);

impl Connector {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let authorities = settings.authorities.clone().map_or_else(system_authorities, Ok)?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&versions(settings))
            .map_err(io::Error::other)?
            .with_root_certificates(roots(&authorities)?);
        Ok(Self(Arc::new(match &settings.certificate {
            Some(path) => builder
                .with_client_auth_cert(certificates(path)?, key(settings, path)?)
                .map_err(|error| unusable_pair(path, error))?,
            None => builder.with_no_client_auth(),
        })))
    }

    /// The server's certificate must name `host`. The first read or write begins the handshake.
    pub fn connect(&self, host: &str, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let session = ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?;
        Ok(Stream::new(socket, session.into(), None))
    }
}

fn server_config(settings: &Settings) -> io::Result<Arc<ServerConfig>> {
    let refuse = |complaint: &str| Err(io::Error::other(complaint));
    let Some(path) = &settings.certificate else {
        return refuse("a TLS listener needs a certificate: give --tls-cert and --tls-key");
    };
    let verifier = match (settings.verifies_clients, &settings.authorities) {
        (true, Some(authorities)) => {
            let roots = roots(authorities)?.into();
            let mut builder = WebPkiClientVerifier::builder_with_provider(roots, provider());
            if settings.admits_anonymous == Some(true) {
                builder = builder.allow_unauthenticated();
            }
            builder.build().map_err(|error| fault(authorities, error))?
        }
        (true, None) => return refuse("verify_peer needs the authorities: give --tls-ca"),
        (false, _) if settings.admits_anonymous == Some(false) => {
            return refuse("fail_if_no_peer_cert needs verify = verify_peer");
        }
        (false, _) => WebPkiClientVerifier::no_client_auth(),
    };
    let mut chain = certificates(path)?;
    if let Some(authorities) = &settings.authorities {
        add_intermediates(&mut chain, &certificates(authorities)?);
    }
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions(settings))
        .map_err(io::Error::other)?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key(settings, path)?)
        .map_err(|error| unusable_pair(path, error))?;
    config.ignore_client_order = true;
    Ok(Arc::new(config))
}

/// RabbitMQ's users keep the server's intermediates among the authorities.
fn add_intermediates(chain: &mut Certificates, known: &Certificates) {
    while chain.len() < MAX_CHAIN
        && let Some((wanted, _)) = chain.last().and_then(|last| issuer_and_subject(last))
        && let Some(next) = known.iter().find(|it| {
            issuer_and_subject(it).is_some_and(|(by, subject)| subject == wanted && by != subject)
        })
    {
        chain.push(next.clone());
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is small")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn versions(settings: &Settings) -> Vec<&'static SupportedProtocolVersion> {
    match settings.only_version {
        None => vec![&TLS13, &TLS12],
        Some(Version::Tls12) => vec![&TLS12],
        Some(Version::Tls13) => vec![&TLS13],
    }
}

fn system_authorities() -> io::Result<PathBuf> {
    let named = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    named
        .or_else(|| SYSTEM_AUTHORITIES.into_iter().map(PathBuf::from).find(|it| it.exists()))
        .ok_or_else(|| {
            io::Error::other("this system has no certificate authorities: name a cacertfile")
        })
}

fn roots(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates(path)?) {
        (0, _) => Err(fault(path, "none of its certificates can be read")),
        _ => Ok(roots),
    }
}

fn certificates(path: &Path) -> io::Result<Certificates> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Certificates, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(fault(path, "it holds no certificate in PEM form, or a damaged one")),
    }
}

fn key(settings: &Settings, certificate: &Path) -> io::Result<PrivateKeyDer<'static>> {
    let path = settings.key.as_deref().unwrap_or(certificate);
    let complaint =
        "it holds no private key in PEM form (`openssl pkey` decrypts an encrypted one)";
    PrivateKeyDer::from_pem_slice(&read(path)?).map_err(|_| fault(path, complaint))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
    read.map_err(|error| fault(path, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

fn unusable_pair(certificate: &Path, error: rustls::Error) -> io::Error {
    match error {
        rustls::Error::InconsistentKeys(_) => fault(certificate, "the key is not its own"),
        _ => fault(certificate, error),
    }
}

fn fault(path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("cannot use {} for TLS: {cause}", path.display()))
}
