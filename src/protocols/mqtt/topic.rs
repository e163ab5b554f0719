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

/// A topic or a filter in AMQP's notation: a routing key or a binding key, if it is short enough.
/// Topic permissions are checked against this.
pub fn to_amqp(name: &str) -> String {
    name.replace('/', ".").replace('+', "*")
}

/// Writes the routing key of a topic to `key`, which spares an allocation for each message.
pub fn write_routing_key(topic: &str, key: &mut Vec<u8>) {
    key.clear();
    key.extend(topic.bytes().map(|byte| if byte == b'/' { b'.' } else { byte }));
}

/// The topic for a routing key, or `None` if MQTT has no such topic.
pub fn from_routing_key(routing_key: &[u8]) -> Option<String> {
    let topic = str::from_utf8(routing_key).ok()?.replace('.', "/");
    Some(topic).filter(|topic| is_valid_name(topic) && !topic.contains('\0'))
}

/// Whether a topic or a filter is short enough to be a routing key or a binding key.
pub fn fits_routing_key(name: &str) -> bool {
    name.len() <= MAX_KEY_SIZE
}

/// What `filter` means for a message from another protocol, where `.` separates levels too and `*`
/// is a wildcard. Filters that have the same binding key have the same such form.
pub fn as_amqp_reads_it(filter: &str) -> String {
    let levels = filter.split(['/', '.']).map(|level| if level == "*" { "+" } else { level });
    levels.collect::<Vec<_>>().join("/")
}
