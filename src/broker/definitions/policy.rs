//! Policies: arguments given by pattern, to queues and exchanges that already exist.

use std::collections::BTreeMap;

use super::arguments;
use super::pattern::Pattern;
use super::queue_kind::QueueKind;
use crate::broker::Error;
use crate::broker::name::Name;
use crate::broker_error;
use crate::message::{Table, TableBuf};
use crate::store::RecordId;

const SCOPES: [&str; 6] =
    ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"];

/// One policy of each rank applies to a queue. Where they disagree, the operator's wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    User,
    Operator,
}

#[derive(Clone)]
pub struct Policy {
    pub name: Name,
    pub rank: Rank,
    pub pattern: Pattern,
    pub apply_to: &'static str,
    pub priority: i64,
    pub definition: TableBuf,
    pub record: Option<RecordId>,
}

impl Policy {
    pub fn new(
        name: &str,
        rank: Rank,
        pattern: &str,
        apply_to: &str,
        priority: i64,
        definition: Table,
    ) -> Result<Self, Error> {
        let Some(apply_to) = SCOPES.into_iter().find(|scope| *scope == apply_to) else {
            let scopes = SCOPES.join(", ");
            return Err(broker_error!(Invalid, "apply-to '{apply_to}' is none of {scopes}"));
        };
        if definition.is_empty() {
            return Err(broker_error!(Invalid, "the policy's definition is empty"));
        }
        for (key, value) in definition.iter() {
            arguments::check_policy_key(&String::from_utf8_lossy(key), value)?;
        }
        let (name, pattern) = (Name::checked("the policy's name", name)?, Pattern::new(pattern)?);
        let definition = definition.to_buf();
        Ok(Self { name, rank, pattern, apply_to, priority, definition, record: None })
    }

    /// `kind` is `None` for an exchange.
    fn covers(&self, name: &str, kind: Option<QueueKind>) -> bool {
        let in_scope = matches!(
            (self.apply_to, kind),
            ("all", _)
                | ("exchanges", None)
                | ("queues", Some(_))
                | ("classic_queues", Some(QueueKind::Classic))
                | ("quorum_queues", Some(QueueKind::Quorum))
                | ("streams", Some(QueueKind::Stream))
        );
        let is_foreign = |kind| arguments::confuses_streams(kind, self.definition.as_table());
        in_scope && !kind.is_some_and(is_foreign) && self.pattern.matches(name)
    }
}

/// The policies in force on one queue or exchange, and what they say together.
#[derive(Default)]
pub struct AppliedPolicy {
    pub name: Option<Name>,
    pub operator_name: Option<Name>,
    pub definition: TableBuf,
}

impl AppliedPolicy {
    /// Of each rank, the matching policy with the highest priority. `kind` is `None` for an exchange.
    pub fn choose(
        policies: &BTreeMap<(Rank, Name), Policy>,
        name: &str,
        kind: Option<QueueKind>,
    ) -> Self {
        let [user, operator] = [Rank::User, Rank::Operator].map(|rank| {
            let matching = policies.values().filter(|it| it.rank == rank && it.covers(name, kind));
            matching.max_by_key(|policy| policy.priority)
        });
        let mut merged = BTreeMap::new();
        for (key, value) in
            user.iter().chain(&operator).flat_map(|it| it.definition.as_table().iter())
        {
            let earlier = merged.get(key).copied();
            merged.extend(arguments::stricter(Some(value), earlier).map(|value| (key, value)));
        }
        Self {
            name: user.map(|policy| policy.name.clone()),
            operator_name: operator.map(|policy| policy.name.clone()),
            definition: merged.into_iter().collect(),
        }
    }
}
