//! What only an operator does: virtual hosts, users, policies, parameters and limits.
//!
//! The caller has checked that the operator may. A change is safe once `definitions_saved` is synced.

use std::time::Duration;

use super::Broker;
use crate::broker::definitions::access::{
    DefaultUser, Identity, LoginRules, PasswordHash, Right, User,
};
use crate::broker::definitions::{ParameterName, Policy, Rank, VirtualHostSettings};
use crate::broker::delivery::Client;
use crate::broker::keys::{ClientKey, VhostKey};
use crate::broker::limits::Limits;
use crate::broker_error;

/// The global parameter that tells a broker that has been set up from a new one.
pub const CLUSTER_ID: &str = "internal_cluster_id";

impl Broker {
    /// Whether it has never been given its first user. That stays false even if every user is deleted.
    pub fn is_new(&self) -> bool {
        self.topology.parameters.get(&ParameterName::global(CLUSTER_ID)).is_none()
    }

    pub(super) fn set_cluster_id(&mut self) {
        let id = format!("\"leveret-{}\"", self.context.random.text());
        self.set_parameter(ParameterName::global(CLUSTER_ID), id);
    }

    /// Gives a new broker its first virtual host and its first user if it is to have one.
    pub fn seed(&mut self, vhost: &str, first_user: Option<&DefaultUser>) {
        self.set_cluster_id();
        let description = "Default virtual host".into();
        self.put_vhost(vhost, VirtualHostSettings { description, ..Default::default() });
        let Some(DefaultUser { name, password, tags, permission }) = first_user else { return };
        let password = password.as_ref().map(|it| self.hash_password(it)).unwrap_or_default();
        self.edit_user(name, |user| {
            (user.password, user.tags) = (password, tags.clone());
            user.permissions.insert(vhost.into(), permission.clone());
        });
    }

    /// Deletes every user, and makes the broker count as new again.
    pub fn undo_seed(&mut self) {
        let names: Vec<_> = self.access.users().map(|user| user.name.clone()).collect();
        names.iter().for_each(|name| _ = self.delete_user(name));
        self.clear_parameter(&ParameterName::global(CLUSTER_ID));
    }

    pub fn set_login_rules(&mut self, rules: LoginRules) {
        self.access.rules = rules;
    }

    pub fn hash_password(&mut self, password: &str) -> PasswordHash {
        PasswordHash::new(password, self.access.rules.hashing, &mut self.context.random)
    }

    /// Adds a virtual host, or changes the settings of one that exists.
    pub fn put_vhost(&mut self, name: &str, settings: VirtualHostSettings) -> VhostKey {
        let is_traced = settings.tracing;
        let key = self.topology.put_vhost(name, settings, &mut self.context);
        self.firehose_vhosts.retain(|&traced| traced != key);
        self.firehose_vhosts.extend(is_traced.then_some(key));
        key
    }

    /// Closes its clients, and deletes it with all that is in it.
    pub fn delete_vhost(&mut self, key: VhostKey) {
        let Some(name) = self.topology.vhosts.get(key).map(|vhost| vhost.name.clone()) else {
            return;
        };
        self.access.forget_vhost(&mut self.context, &name);
        self.force_close_all(&format!("vhost '{name}' is deleted"), |client| {
            client.vhost == Some(key)
        });
        self.firehose_vhosts.retain(|&traced| traced != key);
        self.topology.remove_vhost(key, &mut self.context);
    }

    pub fn set_policy(&mut self, vhost: VhostKey, policy: Policy) {
        self.topology.set_policy(vhost, policy, &mut self.context);
    }

    /// Returns whether there was such a policy.
    pub fn clear_policy(&mut self, vhost: VhostKey, rank: Rank, name: &str) -> bool {
        self.topology.clear_policy(vhost, rank, name, &mut self.context)
    }

    pub fn set_parameter(&mut self, name: ParameterName, value: String) {
        self.topology.parameters.set(&mut self.context, name, value);
    }

    /// Returns whether there was such a parameter.
    pub fn clear_parameter(&mut self, name: &ParameterName) -> bool {
        self.topology.parameters.clear(&mut self.context, |own| own == name)
    }

    /// Changes a user, adding it first if it is new. Sessions that consume from a queue which it may
    /// no longer read are closed. Everything else is checked with each request anyway.
    pub fn edit_user<R>(&mut self, name: &str, edit: impl FnOnce(&mut User) -> R) -> R {
        let result = self.access.edit_user(&mut self.context, name, edit);
        if self.clients.usage_by_user.contains_key(name) {
            self.close_forbidden_consumers(&Identity::User(name.into()));
        }
        result
    }

    /// Deletes a user and closes its clients. Returns whether there was such a user.
    pub fn delete_user(&mut self, name: &str) -> bool {
        let existed = self.access.remove_user(&mut self.context, name).is_some();
        let who = Some(Identity::User(name.into()));
        self.force_close_all(&format!("user '{name}' is deleted"), |client| client.identity == who);
        existed
    }

    /// Zero blocks publishers for as long as it stands.
    pub fn set_memory_budget(&mut self, bytes: usize) {
        self.context.store.set_memory_budget(bytes);
        self.context.apply_memory_limit();
    }

    pub fn set_disk_free_limit(&mut self, bytes: u64) {
        self.context.store.set_disk_free_limit(bytes);
    }

    pub fn clear_damage_alarm(&mut self) {
        self.context.store.clear_damage();
    }

    /// Keeps the store's files as they are for `time`, so that they can be copied, and lists them.
    /// `None` if nothing is kept on disk.
    pub fn take_snapshot(&mut self, id: &str, time: Duration) -> Option<Vec<(String, u64)>> {
        self.context.store.take_snapshot(id, self.context.now.moment + time)
    }

    /// Makes a snapshot last for `time` from now. Returns false if it has ended.
    pub fn keep_snapshot(&mut self, id: &str, time: Duration) -> bool {
        self.context.store.keep_snapshot(id, self.context.now.moment + time)
    }

    pub fn edit_limits(&mut self, edit: impl FnOnce(&mut Limits)) {
        edit(&mut self.context.limits);
        self.context.apply_memory_limit();
    }

    fn force_close_all(&mut self, reason: &str, which: impl Fn(&Client) -> bool) {
        let picked = self.clients.clients.iter().filter(|(_, client)| which(client));
        for key in picked.map(|(key, _)| key).collect::<Vec<ClientKey>>() {
            self.force_close(key, broker_error!(Forced, "{reason}"));
        }
    }

    fn close_forbidden_consumers(&mut self, who: &Identity) {
        let mut refused = Vec::new();
        for (_, consumer) in self.clients.consumers.iter() {
            let client = &self.clients.clients[self.clients.sessions[consumer.session].client];
            if client.identity.as_ref() == Some(who)
                && let Some(queue) = self.topology.queues.get(consumer.queue)
                && !queue.is_for_replies()
                && let Err(error) = self.access.check(who, Right::Read, queue.resource())
            {
                refused.push((consumer.session, error));
            }
        }
        refused.into_iter().for_each(|(session, error)| self.fail_session(session, error));
    }
}
