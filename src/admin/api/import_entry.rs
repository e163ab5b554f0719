//! Adapts one entry of a definitions file, which may have been written for a cluster or for an
//! older release, before it is imported.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{exchanges, parameters, vhosts};
use crate::admin::http::Failure;
use crate::broker::definitions::access::{Hashing, PasswordHash, Right};
use crate::broker::definitions::{Policy, QueueKind, Rank};
use crate::broker::{Broker, CLUSTER_ID};
use crate::fields::Fields;

/// The beginnings of the policy keys that tune a cluster or a federation.
const CLUSTER_KEYS: [&str; 4] = ["ha-", "queue-master-locator", "federation-", "initial-cluster-"];

/// Whether an entry is to be applied. What has no meaning here is taken out of it, with a warning.
/// `broker` is the one that it goes into, which in the dry run is not the `real` one.
pub fn is_wanted(
    section: &str,
    fields: &mut Fields,
    (broker, real): (&Broker, &Broker),
    mut warn: impl FnMut(String),
) -> Result<bool, Failure> {
    let vhost = || vhosts::named(broker, fields.text("vhost").ok()?);
    Ok(match section {
        "users" => {
            adapt_user(fields, warn)?;
            true
        }
        "queues" if fields.text("name")?.starts_with("amq.") => {
            warn("skipped, since only a broker may give a name that begins with 'amq.'".into());
            false
        }
        "bindings" if fields.text("destination")?.starts_with("amq.gen-") => false,
        // One that exists is left as it is, whatever the file says.
        "queues" => vhost().is_none_or(|it| it.queue(fields.text("name").unwrap_or("")).is_err()),
        "exchanges" => {
            let name = fields.text("name")?;
            !exchanges::is_standard(name) && vhost().is_none_or(|it| it.exchange(name).is_err())
        }
        "bindings" => !fields.text("source")?.is_empty(),
        "global_parameters" => fields.text("name")? != CLUSTER_ID,
        "permissions" | "topic_permissions" => !has_old_permission(real, fields).unwrap_or(false),
        "policies" => {
            let stored = old_policy(real, fields, Rank::User);
            adapt_policy(fields, stored, warn)?
        }
        "parameters" => match fields.text("component")? {
            parameters::OPERATOR_POLICY => {
                let mut policy = fields.object("value")?;
                let is_wanted =
                    adapt_policy(&mut policy, old_policy(real, fields, Rank::Operator), warn)?;
                fields.set("value", policy);
                is_wanted
            }
            known if parameters::COMPONENTS.contains(&known) => true,
            other => {
                warn(format!("skipped, since the component '{other}' is not supported"));
                false
            }
        },
        _ => true,
    })
}

/// RabbitMQ imports a user whose hash no password can match, so one such user fails no import here.
fn adapt_user(user: &mut Fields, mut warn: impl FnMut(String)) -> Result<(), Failure> {
    if !user.has("tags") && user.has("administrator") {
        user.set("tags", if user.flag_or("administrator", false)? { "administrator" } else { "" });
    }
    let Ok(bytes) = BASE64_STANDARD.decode(user.text_or("password_hash", "")?) else {
        return Ok(());
    };
    // With no algorithm named, the broker's default one is meant, and that is checked later.
    let named = user.text("hashing_algorithm").ok().map(Hashing::from_name);
    let is_usable = |hashing| PasswordHash { hashing, bytes: bytes.clone() }.is_well_formed();
    if !bytes.is_empty() && named.is_some_and(|hashing| !hashing.is_some_and(is_usable)) {
        warn(
            "it has no password, since the hash is not a salted SHA-256, SHA-512 or MD5 one".into(),
        );
        user.remove("hashing_algorithm");
        user.set("password_hash", "");
    }
    Ok(())
}

/// Drops the keys for clusters. Returns whether anything of the policy applies here.
fn adapt_policy(
    policy: &mut Fields,
    old: Option<&Policy>,
    mut warn: impl FnMut(String),
) -> Result<bool, Failure> {
    let mut definition = policy.object("definition")?;
    let keys = definition.iter().map(|(key, _)| key.clone());
    let dropped: Vec<_> =
        keys.filter(|key| CLUSTER_KEYS.iter().any(|it| key.starts_with(it))).collect();
    for key in &dropped {
        warn(format!("'{key}' has no meaning on a single node, and is skipped"));
        definition.remove(key);
    }
    let is_empty = !dropped.is_empty() && definition.iter().next().is_none();
    policy.set("definition", Value::from(definition.clone()));
    if is_empty || old.is_some_and(|old| is_same_policy(old, policy).unwrap_or(false)) {
        return Ok(false);
    }
    // RabbitMQ applied a policy with such keys only to the type of queue that takes them.
    if dropped.iter().any(|key| key.starts_with("ha-") || key == "queue-master-locator") {
        if !definition.has("queue-mode") {
            warn("'queue-mode' is added in their place, to keep it to classic queues".into());
            definition.set("queue-mode", "default");
            policy.set("definition", Value::from(definition.clone()));
        }
    } else if dropped.iter().any(|key| key == "initial-cluster-size") {
        policy.set("apply-to", "streams");
    }
    let reaches_classic_queues =
        matches!(policy.text_or("apply-to", "all")?, "all" | "queues" | "classic_queues")
            && !QueueKind::Classic.unsupported_policy_keys().iter().any(|key| definition.has(key));
    if definition.has("delivery-limit") && reaches_classic_queues {
        warn(
            "RabbitMQ skips a policy with 'delivery-limit' for classic queues, but here it applies \
             to them too; to avoid that, set apply-to to quorum_queues"
                .into(),
        );
    }
    Ok(true)
}

// What Leveret 0.1.0 stored keeps its old meaning until it is set again. A file that is imported at
// every start must not count as that, or the upgrade alone could shut a user out or move a policy.

fn old_policy<'a>(broker: &'a Broker, entry: &Fields, rank: Rank) -> Option<&'a Policy> {
    let vhost = vhosts::named(broker, entry.text("vhost").ok()?)?;
    vhost.policies.get(&(rank, entry.text("name").ok()?.into())).filter(|it| it.has_old_meaning())
}

fn is_same_policy(old: &Policy, new: &Fields) -> Result<bool, Failure> {
    let definition = new.table("definition")?;
    Ok(old.pattern.source() == new.text("pattern")?
        && old.apply_to == new.text_or("apply-to", "all")?
        && old.priority == new.integer("priority")?.unwrap_or(0)
        && old.definition.as_table().canonical() == definition.as_table().canonical())
}

fn has_old_permission(broker: &Broker, entry: &Fields) -> Option<bool> {
    let text = |key| entry.text(key).ok();
    let (user, vhost) = (broker.access().user(text("user")?)?, text("vhost")?);
    Some(if let Some(exchange) = text("exchange") {
        let old = user.topic_permissions.get(&(vhost.into(), exchange.into()))?;
        !old.is_pcre() && (&*old.write, &*old.read) == (text("write")?, text("read")?)
    } else {
        let old = user.permissions.get(vhost.as_bytes())?;
        let is_same = |right: Right| text(right.name()) == Some(old.pattern(right));
        !old.is_pcre() && [Right::Configure, Right::Write, Right::Read].into_iter().all(is_same)
    })
}
