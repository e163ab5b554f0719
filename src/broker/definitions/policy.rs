//! Policies: arguments given by pattern, to queues and exchanges that already exist.

use std::collections::BTreeMap;

use super::arguments;
use super::pattern::{Dialect, Pattern};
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
        pattern: Pattern,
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
        let (name, definition) = (Name::checked("the policy's name", name)?, definition.to_buf());
        Ok(Self { name, rank, pattern, apply_to, priority, definition, record: None })
    }

    /// Whether it was stored by Leveret 0.1.0 and has not been set since. It then goes on doing what
    /// it did there: it is skipped only for streams, and a queue's own `x-overflow` overrides it.
    pub fn has_old_meaning(&self) -> bool {
        self.pattern.dialect() != Dialect::Pcre
    }

    /// The first of its keys that this type of queue does not take.
    fn unsupported_key(&self, kind: QueueKind) -> Option<&'static str> {
        if self.has_old_meaning() && kind != QueueKind::Stream {
            return None;
        }
        let has = |key: &&str| self.definition.as_table().get(key).is_some();
        kind.unsupported_policy_keys().iter().copied().find(has)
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
        in_scope && self.pattern.matches(name)
    }
}

/// The policies in force on one queue or exchange, and what they say together.
#[derive(Default)]
pub struct AppliedPolicy {
    pub name: Option<Name>,
    pub operator_name: Option<Name>,
    pub definition: TableBuf,
    /// Of each rank, the policy that would have applied, and its key that this type of queue does not take.
    pub skipped: Vec<(Name, &'static str)>,
    /// Whether `overflow` in `definition` overrides the queue's own argument.
    pub overrides_overflow: bool,
}

impl AppliedPolicy {
    /// Of each rank, the matching policy with the highest priority that the queue can take.
    /// `kind` is `None` for an exchange.
    pub fn choose(
        policies: &BTreeMap<(Rank, Name), Policy>,
        name: &str,
        kind: Option<QueueKind>,
    ) -> Self {
        let unsupported_key = |policy: &Policy| policy.unsupported_key(kind?);
        let mut skipped = Vec::new();
        let [user, operator] = [Rank::User, Rank::Operator].map(|rank| {
            let matching = policies.values().filter(|it| it.rank == rank && it.covers(name, kind));
            let matching: Vec<_> = matching.collect();
            let best = matching.iter().max_by_key(|policy| policy.priority);
            skipped.extend(best.and_then(|it| Some((it.name.clone(), unsupported_key(it)?))));
            let usable = matching.into_iter().filter(|policy| unsupported_key(policy).is_none());
            usable.max_by_key(|policy| policy.priority)
        });
        let sets_overflow =
            |policy: &&Policy| policy.definition.as_table().get("overflow").is_some();
        let with_overflow = operator.filter(sets_overflow).or(user.filter(sets_overflow));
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
            skipped,
            overrides_overflow: kind == Some(QueueKind::Quorum)
                && with_overflow.is_some_and(|policy| !policy.has_old_meaning()),
        }
    }
}
