//! From PEM files to the two ends of a connection. Each error names its file.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mio::net::TcpStream;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, NoServerSessionStorage};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, ServerConfig, ServerConnection, SupportedProtocolVersion,
};

use super::certificate::{Certificate, SUPPORTED_KEYS};
use super::verifier::Verifier;
use super::{Settings, Stream, Version, ciphers};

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
    current: Mutex<Loaded>,
}

/// What was made of the files when they were last read.
struct Loaded {
    config: Arc<ServerConfig>,
    expires_at: Option<u64>,
}

impl Acceptor {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self { current: Mutex::new(load(settings)?), settings: settings.clone() })
    }

    /// Reads the files again, for connections to come. If that fails, nothing changes.
    pub fn reload(&self) -> io::Result<()> {
        *self.current() = load(&self.settings)?;
        Ok(())
    }

    /// When the first certificate of the server's chain expires, in seconds since 1970.
    pub fn expires_at(&self) -> Option<u64> {
        self.current().expires_at
    }

    pub fn handshake_time(&self) -> Option<Duration> {
        self.settings.handshake_time
    }

    pub fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let config = self.current().config.clone();
        let session = ServerConnection::new(config).map_err(io::Error::other)?;
        Ok(Stream::new(socket, session.into(), Some(self.settings.login_name)))
    }

    fn current(&self) -> MutexGuard<'_, Loaded> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The client's end.
pub struct Connector(Arc<ClientConfig>);

impl Connector {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let authorities = settings.authorities.clone().map_or_else(system_authorities, Ok)?;
        let provider = ciphers::provider(&settings.ciphers)?;
        let verifier = verifier(&authorities, settings, &provider)?;
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&versions(settings))
            .map_err(io::Error::other)?
            .dangerous() // rustls's word for any verifier but its own.
            .with_custom_certificate_verifier(verifier);
        Ok(Self(Arc::new(match &settings.certificate {
            Some(path) => builder
                .with_client_auth_cert(own_chain(path)?, key(settings, path)?)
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

fn load(settings: &Settings) -> io::Result<Loaded> {
    let refuse = |complaint: &str| Err(io::Error::other(complaint));
    let Some(path) = &settings.certificate else {
        return refuse("a TLS listener needs a certificate: give --tls-cert and --tls-key");
    };
    let provider = ciphers::provider(&settings.ciphers)?;
    let verifier: Arc<dyn ClientCertVerifier> =
        match (settings.verifies_clients, &settings.authorities) {
            (true, Some(authorities)) => verifier(authorities, settings, &provider)?,
            (true, None) => return refuse("verify_peer needs the authorities: give --tls-ca"),
            (false, _) if settings.requires_certificate == Some(true) => {
                return refuse("fail_if_no_peer_cert needs verify = verify_peer");
            }
            (false, _) => Arc::new(NoClientAuth),
        };
    let mut chain = own_chain(path)?;
    if let Some(authorities) = &settings.authorities {
        add_intermediates(&mut chain, &certificates(authorities)?);
    }
    let parsed = chain.iter().filter_map(|it| Certificate::parse(it));
    let expires_at = parsed.map(|it| *it.validity().end()).min();
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&versions(settings))
        .map_err(|_| io::Error::other("list tlsv1.2 or tlsv1.3, and a cipher that suits it"))?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key(settings, path)?)
        .map_err(|error| unusable_pair(path, error))?;
    config.ignore_client_order = !settings.follows_client_order;
    if settings.verifies_clients {
        // A resumed session is not verified again, so it would outlive the client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
    }
    Ok(Loaded { config: Arc::new(config), expires_at })
}

fn own_chain(path: &Path) -> io::Result<Certificates> {
    let chain = certificates(path)?;
    match Certificate::parse(&chain[0]).and_then(|it| it.unsupported_feature()) {
        Some(why) => Err(fault(path, why)),
        None => Ok(chain),
    }
}

/// RabbitMQ's users keep the server's intermediates among the authorities.
fn add_intermediates(chain: &mut Certificates, known: &Certificates) {
    while chain.len() < MAX_CHAIN
        && let Some(last) = chain.last().and_then(|last| Certificate::parse(last))
        && let Some(next) = known.iter().find(|it| {
            Certificate::parse(it).is_some_and(|it| last.names_as_issuer(&it) && !it.is_root())
        })
    {
        chain.push(next.clone());
    }
}

fn versions(settings: &Settings) -> Vec<&'static SupportedProtocolVersion> {
    let is_wanted = |version| settings.versions.as_ref().is_none_or(|it| it.contains(version));
    let all = [(&Version::Tls13, &TLS13), (&Version::Tls12, &TLS12)];
    all.into_iter().filter(|(version, _)| is_wanted(*version)).map(|(_, it)| it).collect()
}

fn system_authorities() -> io::Result<PathBuf> {
    let named = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    named
        .or_else(|| SYSTEM_AUTHORITIES.into_iter().map(PathBuf::from).find(|it| it.exists()))
        .ok_or_else(|| {
            io::Error::other("this system has no certificate authorities: name a cacertfile")
        })
}

fn verifier(
    authorities: &Path,
    settings: &Settings,
    provider: &CryptoProvider,
) -> io::Result<Arc<Verifier>> {
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier::new(&certificates(authorities)?, settings, algorithms);
    verifier.map(Arc::new).ok_or_else(|| fault(authorities, "none of its certificates can be read"))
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
        rustls::Error::General(_) => fault(
            certificate,
            format!("its key is of a kind that is not supported; use {SUPPORTED_KEYS}"),
        ),
        _ => fault(certificate, error),
    }
}

fn fault(path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("cannot use {} for TLS: {cause}", path.display()))
}
