//! Sizes as people write them, and names as URLs do.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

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
    // The library lets a stray `%` through, but in a password that is a mistake worth naming.
    let is_code = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(text).decode_utf8().ok()?;
    text.split('%').skip(1).all(is_code).then(|| decoded.into())
}

/// Encodes all but letters, digits and `-._`.
pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED).to_string()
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

/// Reads an interval such as `30s` or `7D` as RabbitMQ does, in milliseconds. Zero is refused.
pub fn parse_interval(text: &str) -> Option<u64> {
    const DAY: u64 = 86_400;
    let units = [('s', 1), ('m', 60), ('h', 3600), ('D', DAY), ('M', 30 * DAY), ('Y', 365 * DAY)];
    let (number, seconds) =
        units.iter().find_map(|&(unit, it)| Some((text.strip_suffix(unit)?, it)))?;
    let number: u32 = number.parse().ok().filter(|&number| number > 0)?;
    u64::from(number).checked_mul(seconds * 1000).filter(|&total| total < 1 << 62)
}
