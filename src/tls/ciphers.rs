//! Chooses cipher suites by the names that OpenSSL and `rabbitmq.conf` use.

use std::io;

use rustls::CipherSuite::{self, *};
use rustls::crypto::CryptoProvider;

const NAMES: [(&str, CipherSuite); 9] = [
    ("TLS_AES_256_GCM_SHA384", TLS13_AES_256_GCM_SHA384),
    ("TLS_AES_128_GCM_SHA256", TLS13_AES_128_GCM_SHA256),
    ("TLS_CHACHA20_POLY1305_SHA256", TLS13_CHACHA20_POLY1305_SHA256),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-AES256-GCM-SHA384", TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES128-GCM-SHA256", TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];

/// ring's algorithms, with only the suites in `wanted`, or with all if it is empty.
///
/// The provider is always passed to rustls by hand. The default one of the process is neither read
/// nor set, since that belongs to the program that embeds the broker.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is small")]
pub fn provider(wanted: &[String]) -> io::Result<CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    if wanted.is_empty() {
        return Ok(provider);
    }
    let (mut cipher_suites, mut missing) = (Vec::new(), Vec::new());
    for name in wanted {
        let id = NAMES.iter().find(|(known, _)| known == name).map(|&(_, id)| id);
        match provider.cipher_suites.iter().find(|it| Some(it.suite()) == id) {
            Some(&suite) => cipher_suites.push(suite),
            None => missing.push(name),
        }
    }
    if cipher_suites.is_empty() {
        let known = NAMES.map(|(name, _)| name).join(", ");
        return Err(io::Error::other(format!("no listed cipher is supported; add one of {known}")));
    }
    if !missing.is_empty() {
        log::warn!("these ciphers are not supported, and will not be offered: {missing:?}");
    }
    Ok(CryptoProvider { cipher_suites, ..provider })
}
