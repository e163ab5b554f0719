//! An exchange, and which of its bindings a message matches.

use super::bindings::{Bindings, Group};
use super::topic::ActiveNodes;
use super::{consistent_hash, headers};
use crate::broker::context::Context;
use crate::broker::definitions::arguments::{self, OF_EXCHANGES, check_equivalent, check_same};
use crate::broker::definitions::{AppliedPolicy, ExchangeDefinition};
use crate::broker::error::Error;
use crate::broker::keys::{Destination, ExchangeKey, VhostKey};
use crate::broker::message_timers::MessageTimers;
use crate::broker::name::{Name, Resource};
use crate::broker::outcome::DropReason;
use crate::broker::queue::{Deduplication, KeyCache};
use crate::broker::stats::ByReason;
use crate::broker_error;
use crate::message::{Message, Table, TableBuf, Value};
use crate::small_set::SmallSet;
use crate::store::{LaneKey, RecordId};

/// The type of an exchange that delays messages, and then routes them as `x-delayed-type` says.
pub const DELAYED_TYPE: &str = "x-delayed-message";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    /// A fanout exchange that always deduplicates.
    Deduplicating,
}

impl ExchangeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::Deduplicating => "x-message-deduplication",
        }
    }

    /// How an exchange so declared would route. This also checks its arguments.
    pub fn of(definition: &ExchangeDefinition, resource: Resource) -> Result<Self, Error> {
        let given = definition.arguments;
        arguments::check(OF_EXCHANGES, given, resource)?;
        consistent_hash::check_arguments(given)?;
        let name = match definition.kind {
            DELAYED_TYPE => given.text("x-delayed-type").ok_or_else(|| {
                arguments::invalid("x-delayed-type", resource, ": it must name an exchange type")
            })?,
            name => name,
        };
        let all = [
            Self::Direct,
            Self::Fanout,
            Self::Topic,
            Self::Headers,
            Self::ConsistentHash,
            Self::Deduplicating,
        ];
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
    /// Each message is held in this lane, with a timer, until it is released.
    pub lane: LaneKey,
    pub timers: MessageTimers,
    pub drops: ByReason,
}

pub struct Exchange {
    pub name: Name,
    pub vhost: VhostKey,
    pub vhost_name: Name,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
    pub policy: AppliedPolicy,
    /// Where a message goes that matches no binding.
    pub alternate: Option<Name>,
    pub delay: Option<Box<Delay>>,
    pub deduplication: Option<Box<Deduplication>>,
    pub deduplication_keys: Option<Box<KeyCache>>,
    pub bindings: Bindings,
    /// The exchanges and binding keys that lead here.
    pub inbound: SmallSet<(ExchangeKey, Name)>,
    pub record: Option<RecordId>,
    /// It has been deleted, and stays for a few turns while its bindings are removed.
    pub is_deleted: bool,
    /// How many messages have been published to it.
    pub published: u64,
}

impl Exchange {
    pub fn resource(&self) -> Resource<'_> {
        Resource::exchange(&self.name, &self.vhost_name)
    }

    /// Only a delayed exchange holds messages, and so can drop any.
    pub fn count_drops(&mut self, reason: DropReason, count: u64, context: &mut Context) {
        let resource = Resource::exchange(&self.name, &self.vhost_name);
        if let Some(delay) = &mut self.delay {
            delay.drops.count_drops(&mut context.drops, resource, reason, count);
        }
    }

    /// The type as it was declared.
    pub fn type_name(&self) -> &'static str {
        if self.delay.is_some() { DELAYED_TYPE } else { self.kind.name() }
    }

    pub fn set_policy(&mut self, policy: AppliedPolicy) {
        let (own, definition) = (self.arguments.as_table(), policy.definition.as_table());
        let alternate = arguments::effective("alternate-exchange", own, definition);
        self.alternate = alternate.and_then(Value::as_str).map(Name::from);
        let value = |name| arguments::effective(name, own, definition);
        self.deduplication = match self.kind {
            ExchangeKind::Deduplicating => Some(Deduplication::new(value)),
            _ => Deduplication::if_enabled(value),
        };
        self.policy = policy;
    }

    pub fn check_equivalent(&self, definition: &ExchangeDefinition) -> Result<(), Error> {
        let resource = self.resource();
        check_same("type", resource, definition.kind, self.type_name())?;
        check_same("durable", resource, definition.durable, self.durable)?;
        check_same("auto_delete", resource, definition.auto_delete, self.auto_delete)?;
        check_same("internal", resource, definition.internal, self.internal)?;
        check_equivalent(OF_EXCHANGES, resource, definition.arguments, self.arguments.as_table())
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
        active: &mut ActiveNodes,
        mut found: impl FnMut(&Name, Destination),
    ) -> usize {
        let all_of = |group: &Group| {
            group.bindings.iter().for_each(|binding| found(&group.key, binding.destination));
        };
        let mut steps = 0;
        match self.kind {
            ExchangeKind::Direct => self.bindings.group(routing_key).into_iter().for_each(all_of),
            ExchangeKind::Fanout | ExchangeKind::Deduplicating => {
                self.bindings.groups().for_each(all_of)
            }
            ExchangeKind::Topic => steps = self.bindings.find_topic(routing_key, active, all_of),
            ExchangeKind::Headers => {
                let headers = headers::Headers::new(message.headers());
                steps += message.encoded_properties.len() / 16;
                for (key, binding) in self.bindings.iter() {
                    steps += 1 + binding.arguments.as_table().as_bytes().len() / 32;
                    if headers.satisfy(binding.arguments.as_table()) {
                        found(key, binding.destination);
                    }
                }
            }
            ExchangeKind::ConsistentHash => {
                let hash = consistent_hash::hash_of(message, self.arguments.as_table());
                let scores = self.bindings.iter().map(|(key, binding)| {
                    steps += 1;
                    let weight = consistent_hash::weight(key).unwrap_or(1);
                    (consistent_hash::score(hash, binding.name_hash, weight), key, binding)
                });
                if let Some((_, key, binding)) =
                    scores.max_by(|one, other| one.0.total_cmp(&other.0))
                {
                    found(key, binding.destination);
                }
            }
        }
        steps
    }
}
