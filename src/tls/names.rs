//! The issuer and the subject of a certificate. Nothing here decides whether to trust it.

use std::iter;

use super::LoginName;

const VERSION: u8 = 0xa0;
/// UTF8String, PrintableString, TeletexString and IA5String.
const TEXT: [u8; 4] = [0x0c, 0x13, 0x14, 0x16];

/// Object identifiers, with the labels that RabbitMQ gives them.
const LABELS: [(&[u8], &str); 13] = [
    (b"\x55\x04\x03", "CN"),
    (b"\x55\x04\x04", "SN"),
    (b"\x55\x04\x06", "C"),
    (b"\x55\x04\x07", "L"),
    (b"\x55\x04\x08", "ST"),
    (b"\x55\x04\x09", "STREET"),
    (b"\x55\x04\x0a", "O"),
    (b"\x55\x04\x0b", "OU"),
    (b"\x55\x04\x0c", "TITLE"),
    (b"\x55\x04\x2a", "GIVENNAME"),
    (b"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x01", "UID"),
    (b"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x19", "DC"),
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x01", "EMAILADDRESS"),
];

/// Both still encoded.
pub fn issuer_and_subject(certificate: &[u8]) -> Option<(&[u8], &[u8])> {
    let (_, signed) = elements(elements(certificate).next()?.1).next()?;
    // The serial number, the algorithm, the issuer, the dates, the subject.
    let mut fields = elements(signed).skip_while(|&(tag, _)| tag == VERSION);
    Some((fields.nth(2)?.1, fields.nth(1)?.1))
}

/// `None` unless all of the wanted name can be read, since part of one may be another user's.
pub fn login_name(certificate: &[u8], part: LoginName) -> Option<String> {
    let groups = elements(issuer_and_subject(certificate)?.1);
    let groups = groups.map(|(_, group)| elements(group).map(|(_, pair)| attribute(pair)));
    match part {
        LoginName::Common => {
            let mut names = groups.flatten().flatten().filter(|&(label, _)| label == "CN");
            names.next().filter(|_| names.next().is_none()).map(|(_, name)| name.into())
        }
        LoginName::Distinguished => {
            let spell = |pair: Option<(&str, &str)>| {
                pair.map(|(label, value)| format!("{label}={}", escape(value)))
            };
            let groups =
                groups.map(|it| Some(it.map(spell).collect::<Option<Vec<_>>>()?.join("+")));
            let mut groups: Vec<_> = groups.collect::<Option<_>>()?;
            groups.reverse();
            Some(groups.join(","))
        }
    }
}

fn attribute(pair: &[u8]) -> Option<(&'static str, &str)> {
    let mut parts = elements(pair);
    let (_, identifier) = parts.next()?;
    let (_, label) = LABELS.into_iter().find(|&(known, _)| known == identifier)?;
    let (_, value) = parts.next().filter(|(tag, _)| TEXT.contains(tag))?;
    Some((label, str::from_utf8(value).ok()?))
}

/// As in RFC 4514, so that a value cannot pass for several.
fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for (at, character) in value.char_indices() {
        let is_at_edge = (at == 0 && "# ".contains(character)) || &value[at..] == " ";
        if is_at_edge || "\",+;<>\\".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// The tag and the content of each DER element in `bytes`.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    iter::from_fn(move || {
        let (&[tag, first], rest) = bytes.split_first_chunk()?;
        let (length, rest) = match first.checked_sub(0x80) {
            None => (first.into(), rest),
            Some(width) => {
                let (digits, rest) = rest.split_at_checked(width.into())?;
                (digits.iter().fold(0, |sum, &digit| sum << 8 | usize::from(digit)), rest)
            }
        };
        let (content, rest) = rest.split_at_checked(length)?;
        bytes = rest;
        Some((tag, content))
    })
}
