//! Sizes as people write them.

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
