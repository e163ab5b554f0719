//! What a certificate says: its names, its dates and its kind of key. Nothing here decides whether
//! to trust it.

use std::fmt::Write;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::asn1::{Any, ObjectIdentifier};
use x509_cert::der::{Decode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::{DirectoryString, GeneralName};
use x509_cert::{TbsCertificate, Version};

use super::{AlternativeName, LoginName};

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const CURVE_P521: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.35");

/// The attributes that RabbitMQ has a label for. It writes any other as its number.
const LABELS: [(&str, &str); 16] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

pub const SUPPORTED_KEYS: &str = "ECDSA on P-256 or P-384, Ed25519, or RSA of 2048 bits or more";

pub struct Certificate(x509_cert::Certificate);

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        x509_cert::Certificate::from_der(der).ok().map(Self)
    }

    /// In seconds since 1970.
    pub fn validity(&self) -> RangeInclusive<u64> {
        let validity = self.fields().validity();
        let [from, until] = [validity.not_before, validity.not_after];
        from.to_unix_duration().as_secs()..=until.to_unix_duration().as_secs()
    }

    /// This compares only names, and checks no signature.
    pub fn names_as_issuer(&self, other: &Self) -> bool {
        self.fields().issuer() == other.fields().subject()
    }

    pub fn is_root(&self) -> bool {
        self.names_as_issuer(self)
    }

    /// Why rustls cannot work with this certificate, and what to do about it.
    pub fn unsupported_feature(&self) -> Option<String> {
        let key_parameters = self.fields().subject_public_key_info().algorithm.parameters.as_ref();
        if self.fields().version() != Version::V3 {
            let cure =
                "issue it again with an extension, such as subjectAltName (openssl -extfile)";
            Some(format!("it is an X.509 version 1 certificate, and version 3 is needed; {cure}"))
        } else if key_parameters.and_then(|it| it.decode_as().ok()) == Some(CURVE_P521) {
            Some(format!("its key is on the curve P-521; make a new one with {SUPPORTED_KEYS}"))
        } else {
            None
        }
    }

    /// `None` unless all of the wanted name can be read, since part of one may be another user's.
    pub fn login_name(&self, part: LoginName) -> Option<String> {
        let name = match part {
            LoginName::Distinguished => self.subject()?,
            LoginName::Common => {
                let names = self.fields().subject().iter().filter(|it| it.oid == COMMON_NAME);
                names.map(|it| text(&it.value)).collect::<Option<Vec<_>>>()?.join(",")
            }
            LoginName::Alternative(kind, index) => self.alternative_name(kind, index)?,
        };
        (!name.is_empty()).then_some(name)
    }

    /// As RabbitMQ writes it, with the last part first: `O=Example,CN=worker`.
    pub fn subject(&self) -> Option<String> {
        let parts = self.fields().subject().iter_rdn().map(|part| {
            Some(part.iter().map(format_attribute).collect::<Option<Vec<_>>>()?.join("+"))
        });
        let mut parts: Vec<_> = parts.collect::<Option<_>>()?;
        parts.reverse();
        Some(parts.join(","))
    }

    fn alternative_name(&self, kind: AlternativeName, index: usize) -> Option<String> {
        let (_, SubjectAltName(names)) = self.fields().get_extension().ok()??;
        let mut of_kind = names.iter().filter_map(|name| match (kind, name) {
            (AlternativeName::Dns, GeneralName::DnsName(name))
            | (AlternativeName::Email, GeneralName::Rfc822Name(name))
            | (AlternativeName::Uri, GeneralName::UniformResourceIdentifier(name)) => {
                Some(Some(name.to_string()))
            }
            (AlternativeName::Ip, GeneralName::IpAddress(octets)) => Some(ip(octets.as_bytes())),
            (AlternativeName::Other, GeneralName::OtherName(name)) => Some(text(&name.value)),
            _ => None,
        });
        of_kind.nth(index)?
    }

    fn fields(&self) -> &TbsCertificate {
        self.0.tbs_certificate()
    }
}

/// Escapes the value as in RFC 4514, so that it cannot pass for several attributes.
fn format_attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let (number, value) = (attribute.oid.to_string(), text(&attribute.value)?);
    let label = LABELS.iter().find(|(known, _)| *known == number).map_or(&*number, |it| it.1);
    let mut formatted = format!("{label}=");
    for (index, byte) in value.bytes().enumerate() {
        let is_special = match byte {
            b' ' => index == 0 || index + 1 == value.len(),
            b'#' => index == 0,
            _ => b"\",+;<>\\".contains(&byte),
        };
        _ = match byte {
            ..b' ' | b'~'.. => write!(formatted, "\\{byte:02X}"),
            _ if is_special => write!(formatted, "\\{}", char::from(byte)),
            _ => write!(formatted, "{}", char::from(byte)),
        };
    }
    Some(formatted)
}

fn text(value: &Any) -> Option<String> {
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::NumericString => {
            String::from_utf8(value.value().into()).ok()
        }
        // In practice this holds Latin-1.
        Tag::TeletexString => Some(value.value().iter().copied().map(char::from).collect()),
        _ => DirectoryString::try_from(value).ok().map(String::from),
    }
}

fn ip(octets: &[u8]) -> Option<String> {
    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok().map(|it| it.to_string())
}
