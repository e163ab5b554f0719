//! Who may log in, and what they may do.
//!
//! A client keeps only its user's name. Every check looks the user up again, so a change takes
//! effect on clients that are already connected.

mod default_user;
mod login;
mod password;
mod throttle;
mod user;

use std::collections::BTreeMap;

pub use default_user::{DefaultUser, GUEST};
pub use login::{AnonymousUser, LoginRules, Refusal, Source};
pub use password::{Hashing, PasswordHash};
pub use throttle::Throttle;
pub use user::{Permission, Right, TopicPermission, User};

use crate::broker::Error;
use crate::broker::context::Context;
use crate::broker::name::{Name, Resource};
use crate::broker_error;
use crate::message::Table;
use crate::store::RecordId;

/// On whose behalf something is done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    User(Name),
    /// The broker's own process: an embedding program, a shovel or `ctl`. It may do anything.
    Host,
}

impl Identity {
    pub fn name(&self) -> &str {
        match self {
            Self::User(name) => name,
            Self::Host => "(internal)",
        }
    }
}

pub struct Access {
    pub rules: LoginRules,
    throttle: Throttle,
    users: BTreeMap<Name, User>,
    /// Rises with each change, so that sessions know to repeat the checks that they have cached.
    version: u64,
}

impl Access {
    /// `secret` keeps clients from predicting the throttle's hashes.
    pub fn new(secret: [u8; 32]) -> Self {
        let (rules, throttle) = (LoginRules::default(), Throttle::new(secret));
        Self { rules, throttle, users: BTreeMap::new(), version: 0 }
    }

    pub fn users(&self) -> impl ExactSizeIterator<Item = &User> {
        self.users.values()
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name.as_bytes())
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// Changes a user, adding it first if it is new.
    pub fn edit_user<R>(
        &mut self,
        context: &mut Context,
        name: &str,
        edit: impl FnOnce(&mut User) -> R,
    ) -> R {
        let user = self.users.entry(name.into()).or_default();
        user.name = name.into();
        let result = edit(user);
        let (fields, existed) = (user.to_record(), user.record.is_some());
        context.save(&mut user.record, fields);
        if existed {
            context.store.note_revocation(); // Any change may take something away.
        }
        self.version += 1;
        result
    }

    pub fn remove_user(&mut self, context: &mut Context, name: &str) -> Option<User> {
        let user = self.users.remove(name.as_bytes())?;
        context.erase(user.record);
        context.store.note_revocation();
        self.version += 1;
        Some(user)
    }

    /// Takes away every permission in a virtual host that is being deleted.
    pub fn forget_vhost(&mut self, context: &mut Context, vhost: &Name) {
        let concerned = self.users().filter(|user| {
            user.permissions.contains_key(vhost)
                || user.topic_permissions.keys().any(|(own, _)| own == vhost)
        });
        for name in concerned.map(|user| user.name.clone()).collect::<Vec<_>>() {
            self.edit_user(context, &name, |user| {
                user.permissions.remove(vhost);
                user.topic_permissions.retain(|(own, _), _| own != vhost);
            });
        }
    }

    pub fn restore_user(&mut self, id: RecordId, fields: Table) -> Option<()> {
        let user = User::from_record(id, fields)?;
        self.users.insert(user.name.clone(), user);
        Some(())
    }

    pub fn may_enter(&self, who: &Identity, vhost: &str) -> bool {
        *who == Identity::Host || self.permission(who, vhost).is_some()
    }

    pub fn check(&self, who: &Identity, right: Right, resource: Resource) -> Result<(), Error> {
        let name = if resource.name.is_empty() { "amq.default" } else { resource.name };
        let permission = self.permission(who, resource.vhost);
        if *who == Identity::Host || permission.is_some_and(|it| it.allows(right, name)) {
            return Ok(());
        }
        let (right, resource, user) = (right.name(), Resource { name, ..resource }, who.name());
        Err(broker_error!(AccessRefused, "{right} access to {resource} refused for user '{user}'"))
    }

    /// Checks that `who` may declare `new`. `onward` is its dead-letter or alternate exchange.
    /// Messages go there with the rights of whoever declares it, so those are checked now.
    pub fn check_declare(
        &self,
        who: &Identity,
        new: Resource,
        onward: Option<&str>,
    ) -> Result<(), Error> {
        self.check(who, Right::Configure, new)?;
        let Some(onward) = onward else { return Ok(()) };
        self.check(who, Right::Read, new)?;
        self.check(who, Right::Write, Resource::exchange(onward, new.vhost))
    }

    /// A message may name only its own publisher in `user_id`.
    pub fn check_user_id(&self, who: &Identity, claimed: &[u8]) -> Result<(), Error> {
        let Identity::User(name) = who else { return Ok(()) };
        if claimed == name.as_bytes()
            || self.user(name).is_some_and(|it| it.has_tag("impersonator"))
        {
            return Ok(());
        }
        let claimed = String::from_utf8_lossy(claimed);
        Err(broker_error!(
            Invalid,
            "user_id property set to '{claimed}' but authenticated user was '{name}'"
        ))
    }

    /// What limits the routing keys of `who` on a topic exchange, if anything does.
    pub fn topic_permission(&self, who: &Identity, exchange: Resource) -> Option<&TopicPermission> {
        let Identity::User(name) = who else { return None };
        let permissions = &self.user(name)?.topic_permissions;
        if permissions.is_empty() {
            return None;
        }
        permissions.get(&(exchange.vhost.into(), exchange.name.into()))
    }

    pub fn check_topic(
        &self,
        who: &Identity,
        right: Right,
        exchange: Resource,
        routing_key: &[u8],
    ) -> Result<(), Error> {
        let key = String::from_utf8_lossy(routing_key);
        if self.topic_permission(who, exchange).is_none_or(|it| it.allows(right, &key)) {
            return Ok(());
        }
        let (right, user) = (right.name(), who.name());
        Err(broker_error!(
            AccessRefused,
            "{right} access to topic '{key}' in {exchange} refused for user '{user}'"
        ))
    }

    fn permission(&self, who: &Identity, vhost: &str) -> Option<&Permission> {
        let Identity::User(name) = who else { return None };
        self.user(name)?.permissions.get(vhost.as_bytes())
    }
}
