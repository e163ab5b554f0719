//! How the process's limit on open files is shared out.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Descriptors that messaging clients may not use up: the store's, HTTP's and `ctl`'s.
const RESERVED: usize = 96;

/// How many messaging clients fit.
pub fn room_for_clients() -> usize {
    limit() - RESERVED.min(limit() / 2)
}

/// How many HTTP clients fit. Under a very low limit they must leave the store its share of the
/// reserve.
#[cfg(feature = "admin")]
pub fn room_for_http() -> usize {
    (limit() / 16).max(1)
}

/// For our own commands, which hold many sockets. A refusal shows later, if descriptors run out.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // macOS calls its hard limit infinite, and yet refuses that.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}

fn limit() -> usize {
    let files = getrlimit(Resource::Nofile).current;
    files.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX)
}
