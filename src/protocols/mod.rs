//! The messaging protocols, a folder each.

pub mod amqp;
