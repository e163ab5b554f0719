//! Policies and operator policies.

use super::vhosts;
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};
use crate::admin::json::Object;
use crate::admin::listing::Rows;
use crate::broker::definitions::Policy;
use crate::broker::definitions::Rank;
use crate::broker::definitions::pattern::Pattern;
use crate::broker::limits::check_count;
use crate::fields::Fields;

/// The limit for one virtual host, since every declaration is matched against each policy.
const MAX_POLICIES: usize = 1024;

pub fn describe(policy: &Policy, object: &mut Object) {
    object
        .field("pattern", policy.pattern.source())
        .field("apply-to", policy.apply_to)
        .field("definition", &policy.definition)
        .field("priority", policy.priority);
}

pub fn rows(call: &Call, rank: Rank) -> Result<Rows, Failure> {
    let (named, mut keys) = (call.fields.text("name").ok(), Vec::new());
    for vhost in call.vhosts()? {
        let all = vhost.policies.keys();
        let chosen = all.filter(|(own, name)| *own == rank && named.is_none_or(|it| it == &**name));
        keys.extend(chosen.map(|key| (vhost.name.clone(), key.clone())));
    }
    Ok(Rows::new(keys, |backend, (vhost, key), object| {
        let policy = vhosts::named(backend.broker, vhost)?.policies.get(key)?;
        describe(policy, object.field("vhost", vhost).field("name", &policy.name));
        Some(())
    }))
}

pub fn list(call: &mut Call, rank: Rank) -> Outcome {
    rows(call, rank)?.list(call)
}

pub fn get(call: &mut Call, rank: Rank) -> Outcome {
    rows(call, rank)?.first(call)
}

pub fn put(call: &mut Call, rank: Rank) -> Outcome {
    set(call, rank, call.fields)
}

/// The policy's name and virtual host come from `call`, and everything else from `fields`.
pub fn set(call: &mut Call, rank: Rank, fields: &Fields) -> Outcome {
    let (vhost, name) = (call.vhost_key()?, call.fields.name("name")?);
    let policy = Policy::new(
        &name,
        rank,
        Pattern::new(fields.text("pattern")?)?,
        fields.text_or("apply-to", "all")?,
        fields.integer("priority")?.unwrap_or(0),
        fields.table("definition")?.as_table(),
    )?;
    let policies = &call.vhost()?.policies;
    let is_new = !policies.contains_key(&(rank, name));
    if is_new {
        check_count("policies in a vhost", policies.len(), MAX_POLICIES)?;
    }
    call.backend.broker.set_policy(vhost, policy);
    job::stored(is_new)
}

pub fn delete(call: &mut Call, rank: Rank) -> Outcome {
    let (vhost, name) = (call.vhost_key()?, call.fields.text("name")?);
    job::deleted(call.backend.broker.clear_policy(vhost, rank, name))
}
