//! The keys by which the parts of the broker refer to each other.
//!
//! They are declared here so that, say, a queue can list its consumers without importing them.

use crate::arena::Key;

pub type ClientKey = Key<key_type::Client>;
pub type SessionKey = Key<key_type::Session>;
pub type ConsumerKey = Key<key_type::Consumer>;
pub type VhostKey = Key<key_type::Vhost>;
pub type ExchangeKey = Key<key_type::Exchange>;
pub type QueueKey = Key<key_type::Queue>;

/// Types with no values. They only keep one kind of key from being used as another.
pub mod key_type {
    pub enum Client {}
    pub enum Session {}
    pub enum Consumer {}
    pub enum Vhost {}
    pub enum Exchange {}
    pub enum Queue {}
}

/// A queue or an exchange: what a binding can lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(QueueKey),
    Exchange(ExchangeKey),
}
