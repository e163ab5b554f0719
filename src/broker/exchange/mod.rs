//! An exchange, and which of its bindings a message matches.

mod bindings;
mod consistent_hash;
mod headers;
mod topic;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub use bindings::{Binding, Bindings, Destination, Group, Inbound};
pub use topic::Walk;

use super::arguments::{self, OF_EXCHANGES, check_equivalent, check_same};
use super::message::Message;
use super::name::{Name, Resource};
use super::topology::{AppliedPolicy, VirtualHost};
use crate::arena::Key;
use crate::broker::Error;
use crate::broker_error;
use crate::message::{Table, TableBuf, Value};
use crate::protocols::amqp::codec::method::ExchangeDeclare;
use crate::store::{LaneKey, RecordId};

/// The type of an exchange that keeps messages back, and then routes them as `x-delayed-type` does.
pub const DELAYED_TYPE: &str = "x-delayed-message";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
}

impl ExchangeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
        }
    }

    /// How an exchange so declared would route. This also checks its arguments.
    pub fn of(declare: &ExchangeDeclare, resource: Resource) -> Result<Self, Error> {
        let given = declare.arguments;
        arguments::check(OF_EXCHANGES, given, resource)?;
        consistent_hash::check_arguments(given)?;
        let name = match declare.kind {
            DELAYED_TYPE => given.text("x-delayed-type").ok_or_else(|| {
                arguments::invalid("x-delayed-type", resource, ": it must name an exchange type")
            })?,
            name => name,
        };
        let all = [Self::Direct, Self::Fanout, Self::Topic, Self::Headers, Self::ConsistentHash];
        let kind = all.into_iter().find(|kind| kind.name() == name);
        kind.ok_or_else(|| broker_error!(Invalid, "unknown exchange type '{name}'"))
    }

    pub fn check_binding(self, binding_key: &str, arguments: Table) -> Result<(), Error> {
        match self {
            Self::Headers => headers::check_binding(arguments),
            Self::ConsistentHash => consistent_hash::weight(binding_key).map(drop),
            _ => Ok(()),
        }
    }
}

/// The messages that wait in a delayed exchange.
pub struct Delay {
    /// An entry is taken as soon as it is on the schedule, and settled when it is released.
    pub lane: LaneKey,
    /// When each is due by the wall clock, and the sequence and weight of its ticket.
    pub schedule: BinaryHeap<Reverse<(u64, u64, u32)>>,
}

pub struct Exchange {
    pub name: Name,
    pub vhost: Key<VirtualHost>,
    pub vhost_name: Name,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
    pub policy: AppliedPolicy,
    /// Where a message goes that matches no binding.
    pub alternate: Option<Name>,
    pub delay: Option<Delay>,
    pub bindings: Bindings,
    pub inbound: Inbound,
    pub record: Option<RecordId>,
    /// Messages published to it.
    pub published: u64,
}

impl Exchange {
    pub fn resource(&self) -> Resource<'_> {
        Resource::exchange(&self.name, &self.vhost_name)
    }

    /// The type as it was declared.
    pub fn type_name(&self) -> &'static str {
        if self.delay.is_some() { DELAYED_TYPE } else { self.kind.name() }
    }

    pub fn set_policy(&mut self, policy: AppliedPolicy) {
        let (own, definition) = (self.arguments.as_table(), policy.definition.as_table());
        let alternate = arguments::effective("alternate-exchange", own, definition);
        self.alternate = alternate.and_then(Value::as_str).map(Name::from);
        self.policy = policy;
    }

    pub fn check_equivalent(&self, declare: &ExchangeDeclare) -> Result<(), Error> {
        let resource = self.resource();
        check_same("type", resource, declare.kind, self.type_name())?;
        check_same("durable", resource, declare.durable, self.durable)?;
        check_same("auto_delete", resource, declare.auto_delete, self.auto_delete)?;
        check_same("internal", resource, declare.internal, self.internal)?;
        check_equivalent(OF_EXCHANGES, resource, declare.arguments, self.arguments.as_table())
    }

    pub fn check_not_internal(&self) -> Result<(), Error> {
        if self.internal {
            return Err(broker_error!(
                AccessRefused,
                "cannot publish to internal {}",
                self.resource()
            ));
        }
        Ok(())
    }

    /// Whether the routing key decides, so that each key in `CC` and `BCC` is worth trying too.
    pub fn reads_routing_key(&self) -> bool {
        matches!(self.kind, ExchangeKind::Direct | ExchangeKind::Topic)
    }

    pub fn reads_properties(&self) -> bool {
        self.delay.is_some()
            || matches!(self.kind, ExchangeKind::Headers | ExchangeKind::ConsistentHash)
    }

    /// Reports each binding that matches, with its binding key. Returns the steps taken.
    #[inline]
    pub fn find(
        &self,
        message: &Message,
        routing_key: &[u8],
        walk: &mut Walk,
        mut found: impl FnMut(&Name, Destination),
    ) -> usize {
        let all_of = |group: &Group| {
            group.bindings.iter().for_each(|binding| found(&group.key, binding.destination));
        };
        let mut steps = 0;
        match self.kind {
            ExchangeKind::Direct => self.bindings.group(routing_key).into_iter().for_each(all_of),
            ExchangeKind::Fanout => self.bindings.groups().for_each(all_of),
            ExchangeKind::Topic => steps = self.bindings.find_topic(routing_key, walk, all_of),
            ExchangeKind::Headers => {
                let headers = headers::Headers::new(message.headers());
                for (key, binding) in self.bindings.iter() {
                    steps += 1 + binding.arguments.as_table().as_bytes().len() / 32;
                    if headers.satisfy(binding.arguments.as_table()) {
                        found(key, binding.destination);
                    }
                }
            }
            ExchangeKind::ConsistentHash => {
                let hash = consistent_hash::hash_of(message, self.arguments.as_table());
                let lots = self.bindings.iter().map(|(key, binding)| {
                    steps += 1;
                    let weight = consistent_hash::weight(key).unwrap_or(1);
                    (consistent_hash::lot(hash, binding.name_hash, weight), key, binding)
                });
                if let Some((_, key, binding)) = lots.max_by(|one, other| one.0.total_cmp(&other.0))
                {
                    found(key, binding.destination);
                }
            }
        }
        steps
    }
}
