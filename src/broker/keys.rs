//! The keys by which the parts of the broker refer to each other.
//!
//! They are declared here so that, say, a queue can list its consumers without importing them.

use crate::arena::Key;

pub type ClientKey = Key<tag::Client>;
pub type SessionKey = Key<tag::Session>;
pub type ConsumerKey = Key<tag::Consumer>;
pub type VhostKey = Key<tag::Vhost>;
pub type ExchangeKey = Key<tag::Exchange>;
pub type QueueKey = Key<tag::Queue>;

/// Types with no values. They only keep one kind of key from being used as another.
pub mod tag {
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
