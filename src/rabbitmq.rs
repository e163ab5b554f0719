//! RabbitMQ's names for things that the core calls otherwise. They are in its error texts, in the
//! HTTP API and on disk, so they cannot change.

/// The limit on how many sessions one user may have open.
pub const SESSION_LIMIT: &str = "max-channels";
/// Asking a queue for one message.
pub const FETCH: &str = "basic.get";
pub const PURGE: &str = "queue.purge";
/// A prefetch limit that all the consumers of a session share.
pub const SHARED_PREFETCH: &str = "global qos";
