//! Sizes as people write them, and names as URLs do.

use std::fmt::Write;

/// Bytes, with RabbitMQ's units: `kB`, `MB` and `GB` count in thousands, the others in 1024s.
pub fn parse_size(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: u64 = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        "t" | "ti" | "tib" => 1 << 40,
        _ => return None,
    };
    let (whole, fraction) = digits.trim_end().split_once('.').unwrap_or((digits.trim_end(), ""));
    let scale = 10_u64.checked_pow(fraction.len().try_into().ok()?)?;
    let scaled: u64 = format!("{whole}{fraction}").parse().ok()?;
    (fraction.is_empty() || unit > 1).then_some(scaled.checked_mul(unit)? / scale)
}

/// `None` if the encoding is malformed, or does not give UTF-8.
pub fn percent_decode(text: &str) -> Option<String> {
    let (mut rest, mut bytes) = (text.bytes(), Vec::new());
    while let Some(byte) = rest.next() {
        let mut digit = || char::from(rest.next()?).to_digit(16);
        bytes.push(if byte == b'%' { (digit()? * 16 + digit()?) as u8 } else { byte });
    }
    String::from_utf8(bytes).ok()
}

/// Encodes all but letters, digits and `-._`.
pub fn percent_encode(text: &str) -> String {
    let mut encoded = String::new();
    for byte in text.bytes() {
        match byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
            true => encoded.push(byte.into()),
            false => _ = write!(encoded, "%{byte:02X}"),
        }
    }
    encoded
}

/// Whether a character could break a line, move a terminal's cursor, or reorder the text around it.
pub fn is_unprintable(character: char) -> bool {
    let is_separator = matches!(character, '\u{2028}' | '\u{2029}');
    let changes_direction = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    character.is_control() || is_separator || changes_direction
}
