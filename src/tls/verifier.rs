//! Decides whether to trust a peer's certificate.
//!
//! rustls's own verifiers trust each certificate in the file of authorities for ever, and have no
//! setting for the length of a chain. This one makes the same checks, with the same library, and
//! adds those two, as RabbitMQ does.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::{fmt, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};

use super::Settings;
use super::certificate::{Certificate, SUPPORTED_KEYS};

pub struct Verifier {
    /// The authorities at which a chain may end, and at the same index, when each is valid.
    anchors: Vec<TrustAnchor<'static>>,
    validities: Vec<RangeInclusive<u64>>,
    /// The authorities whose own issuer is in the file. A chain must go on to that issuer.
    intermediates: Vec<CertificateDer<'static>>,
    /// The names of all authorities, which help a client to choose its certificate.
    subjects: Vec<DistinguishedName>,
    max_depth: usize,
    requires_certificate: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// `None` if there is no usable authority among `authorities`.
    pub fn new(
        authorities: &[CertificateDer<'static>],
        settings: &Settings,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Option<Self> {
        let mut verifier = Self {
            anchors: Vec::new(),
            validities: Vec::new(),
            intermediates: Vec::new(),
            subjects: Vec::new(),
            max_depth: settings.max_depth.unwrap_or(usize::MAX),
            requires_certificate: settings.requires_certificate.unwrap_or(true),
            algorithms,
        };
        let parsed = authorities.iter().filter_map(|der| Some((der, Certificate::parse(der)?)));
        let parsed: Vec<_> = parsed.collect();
        if parsed.len() < authorities.len() {
            let count = authorities.len() - parsed.len();
            log::warn!(
                "{count} of the certificate authorities cannot be read, and are not trusted"
            );
        }
        for (der, authority) in &parsed {
            let Ok(anchor) = webpki::anchor_from_trusted_cert(der) else { continue };
            verifier.subjects.push(DistinguishedName::in_sequence(&anchor.subject));
            if !authority.is_root() && parsed.iter().any(|(_, it)| authority.names_as_issuer(it)) {
                verifier.intermediates.push((*der).clone());
            } else {
                verifier.anchors.push(anchor.to_owned());
                verifier.validities.push(authority.validity());
            }
        }
        (!verifier.anchors.is_empty()).then_some(verifier)
    }

    fn verify_chain(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
        usage: KeyUsage,
    ) -> Result<(), Error> {
        if let Some(why) = Certificate::parse(certificate).and_then(|it| it.unsupported_feature()) {
            return Err(refusal(why));
        }
        // The library's errors cannot carry a message, so it is passed beside them.
        let objection = Cell::new(None);
        let check_path = |path: &VerifiedPath| {
            let Some(why) = self.objection_to(path, now) else { return Ok(()) };
            objection.set(Some(why));
            Err(webpki::Error::UnknownIssuer)
        };
        let intermediates = [intermediates, &self.intermediates].concat();
        let (algorithms, anchors) = (self.algorithms.all, &self.anchors);
        let end = EndEntityCert::try_from(certificate).map_err(explain)?;
        end.verify_for_usage(
            algorithms,
            anchors,
            &intermediates,
            now,
            usage,
            None,
            Some(&check_path),
        )
        .map(drop)
        .map_err(|error| objection.take().map_or_else(|| explain(error), refusal))
    }

    fn objection_to(&self, path: &VerifiedPath, now: UnixTime) -> Option<String> {
        // An authority that was renewed with the same key is in the list twice.
        let mut anchors = self.anchors.iter().zip(&self.validities);
        if !anchors.any(|(it, validity)| it == path.anchor() && validity.contains(&now.as_secs())) {
            return Some("its authority in cacertfile has expired, or is not valid yet".into());
        }
        let (depth, most) = (path.intermediate_certificates().count(), self.max_depth);
        (depth > most).then(|| format!("its chain has {depth} intermediates, but depth is {most}"))
    }
}

fn explain(error: webpki::Error) -> Error {
    use webpki::Error as Cause;
    match error {
        Cause::UnknownIssuer => CertificateError::UnknownIssuer.into(),
        Cause::CertExpired { time, not_after } => {
            CertificateError::ExpiredContext { time, not_after }.into()
        }
        Cause::CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }.into()
        }
        Cause::UnsupportedSignatureAlgorithmContext(_)
        | Cause::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => refusal(format!(
            "it is signed with SHA-1, or by an authority with a key such as P-521; \
             use SHA-256 or SHA-384, and {SUPPORTED_KEYS}"
        )),
        other => refusal(other.to_string()),
    }
}

fn refusal(why: String) -> Error {
    CertificateError::Other(rustls::OtherError(Arc::new(io::Error::other(why)))).into()
}

/// rustls checks the signatures of a handshake in the same way on both sides.
macro_rules! handshake_signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Verifier {
    handshake_signature_methods!();

    fn client_auth_mandatory(&self) -> bool {
        self.requires_certificate
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify_chain(certificate, intermediates, now, KeyUsage::client_auth())?;
        Ok(ClientCertVerified::assertion())
    }
}

impl ServerCertVerifier for Verifier {
    handshake_signature_methods!();

    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _stapled_revocation_status: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify_chain(certificate, intermediates, now, KeyUsage::server_auth())?;
        rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        Ok(ServerCertVerified::assertion())
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Verifier").field("subjects", &self.subjects).finish_non_exhaustive()
    }
}
