//! Topic names and filters, and how they are written as AMQP routing keys.

/// The longest routing key or binding key.
const MAX_KEY_SIZE: usize = 255;

/// A topic name is not empty and has no wildcard.
pub fn is_valid_name(topic: &str) -> bool {
    !topic.is_empty() && !topic.bytes().any(|byte| matches!(byte, b'+' | b'#'))
}

/// In a topic filter a wildcard is a whole level, and `#` is the last.
pub fn is_valid_filter(filter: &str) -> bool {
    let before_hash = if filter == "#" { "" } else { filter.strip_suffix("/#").unwrap_or(filter) };
    !filter.is_empty()
        && before_hash.split('/').all(|level| level == "+" || !level.contains(['+', '#']))
}

pub fn matches(filter: &str, topic: &str) -> bool {
    // Topics that begin with `$` are the server's own, and a leading wildcard leaves them out.
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        } else if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

/// The text that every topic which matches `filter` begins with.
pub fn literal_prefix(filter: &str) -> &str {
    match filter.find(['+', '#']) {
        // `a/#` matches `a` too, so the separator is no part of the prefix.
        Some(wildcard) => &filter[..wildcard.saturating_sub(1)],
        None => filter,
    }
}

/// For `$share/GROUP/FILTER`, the group and the filter. Either may be invalid.
pub fn split_shared(filter: &str) -> Option<(&str, &str)> {
    let rest = filter.strip_prefix("$share/")?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

/// Exchanges `/` and `.`, which turns a topic into a routing key and a routing key into a topic.
pub fn swap_separators(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().map(|&byte| match byte {
        b'/' => b'.',
        b'.' => b'/',
        other => other,
    })
}

/// A topic or a filter in AMQP's notation, which is what topic permissions are checked against.
pub fn to_amqp(name: &str) -> String {
    let bytes = swap_separators(name.as_bytes()).map(|byte| if byte == b'+' { b'*' } else { byte });
    String::from_utf8(bytes.collect()).unwrap_or_default()
}

/// The topic for a routing key, or `None` if MQTT has no such topic.
pub fn from_routing_key(routing_key: &[u8]) -> Option<String> {
    let topic = String::from_utf8(swap_separators(routing_key).collect()).ok()?;
    Some(topic).filter(|topic| is_valid_name(topic) && !topic.contains('\0'))
}

/// Whether a topic is short enough to be a routing key.
pub fn fits_routing_key(topic: &str) -> bool {
    topic.len() <= MAX_KEY_SIZE
}

/// The binding key that matches what `filter` does. There is none for a filter that is too long,
/// or that has a level `*`, which AMQP would take for a wildcard.
pub fn binding_key(filter: &str) -> Option<String> {
    let has_key = fits_routing_key(filter) && filter.split('/').all(|level| level != "*");
    has_key.then(|| to_amqp(filter))
}
