//! Adding and removing virtual hosts, and applying their policies.

use super::exchange::ExchangeKind;
use super::topology::Topology;
use crate::broker::context::Context;
use crate::broker::definitions::{
    AppliedPolicy, ExchangeDefinition, Policy, Rank, VirtualHost, VirtualHostSettings, records,
};
use crate::broker::keys::{Destination, VhostKey};
use crate::broker::schedule::Timer;

/// Every virtual host has these. The last is internal.
const STANDARD_EXCHANGES: [(&str, ExchangeKind); 7] = [
    ("", ExchangeKind::Direct),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.rabbitmq.trace", ExchangeKind::Topic),
];

impl Topology {
    /// Adds a virtual host, or changes the settings of one that exists.
    pub fn put_vhost(
        &mut self,
        name: &str,
        settings: VirtualHostSettings,
        context: &mut Context,
    ) -> VhostKey {
        let key = self.vhost(name).unwrap_or_else(|| self.insert_vhost(name, context));
        let vhost = &mut self.vhosts[key];
        vhost.settings = settings;
        let fields = records::of_vhost(vhost);
        context.save(&mut vhost.record, fields);
        key
    }

    /// Adds a virtual host with its standard exchanges, without saving it.
    pub fn insert_vhost(&mut self, name: &str, context: &mut Context) -> VhostKey {
        let key = self.vhosts.insert(VirtualHost { name: name.into(), ..Default::default() });
        self.vhosts_by_name.insert(name.into(), key);
        for (name, kind) in STANDARD_EXCHANGES {
            let internal = name.starts_with("amq.rabbitmq.");
            let definition =
                ExchangeDefinition { name, durable: true, internal, ..Default::default() };
            self.insert_exchange(key, &definition, kind, context);
        }
        key
    }

    /// Its contents are deleted over the next turns, or at the next start if the broker stops first.
    pub fn remove_vhost(&mut self, key: VhostKey, context: &mut Context) {
        let Some(vhost) = self.vhosts.remove(key) else { return };
        self.vhosts_by_name.remove(&vhost.name);
        self.parameters.clear(context, |it| it.vhost.as_ref() == Some(&vhost.name));
        vhost.policies.values().for_each(|policy| context.erase(policy.record));
        context.erase(vhost.record);
        context.work.to_delete.extend(vhost.contents());
    }

    /// Adds or replaces a policy. Applying it starts in this turn.
    pub fn set_policy(&mut self, vhost: VhostKey, mut policy: Policy, context: &mut Context) {
        let vhost = &mut self.vhosts[vhost];
        let (key, fields) =
            ((policy.rank, policy.name.clone()), records::of_policy(vhost, &policy));
        policy.record = vhost.policies.get(&key).and_then(|earlier| earlier.record);
        context.save(&mut policy.record, fields);
        vhost.policies.insert(key, policy);
        apply_later(vhost, context);
    }

    /// Returns whether there was such a policy.
    pub fn clear_policy(
        &mut self,
        vhost: VhostKey,
        rank: Rank,
        name: &str,
        context: &mut Context,
    ) -> bool {
        let vhost = &mut self.vhosts[vhost];
        let Some(policy) = vhost.policies.remove(&(rank, name.into())) else { return false };
        context.erase(policy.record);
        apply_later(vhost, context);
        true
    }

    /// Works out which policies apply to a queue or an exchange. `None` if it is gone.
    pub fn apply_policies(&mut self, target: Destination, context: &mut Context) -> Option<()> {
        self.note_change(context);
        let Self { vhosts, queues, exchanges, .. } = self;
        let mut choose = |vhost, name: &str, kind| {
            let policies = &vhosts.get(vhost)?.policies;
            context.budget.spend(policies.len() * (8 + name.len()) / 2); // Each pattern is matched.
            Some(AppliedPolicy::choose(policies, name, kind))
        };
        match target {
            Destination::Exchange(key) => {
                let exchange = exchanges.get_mut(key).filter(|it| !it.name.is_empty())?;
                exchange.set_policy(choose(exchange.vhost, &exchange.name, None)?);
            }
            Destination::Queue(key) => {
                let queue = queues.get_mut(key).filter(|queue| !queue.is_for_replies())?;
                let expires_before = queue.settings.expires;
                queue.set_policy(choose(queue.vhost, &queue.name, Some(queue.settings.kind))?);
                if queue.settings.expires != expires_before {
                    queue.last_used = context.now.moment; // Or it could be deleted at once.
                }
                if let Some(expires) = queue.settings.expires {
                    context.schedule.set(Timer::QueueExpiry(key), queue.last_used + expires);
                }
            }
        }
        self.clear_keys(target, context);
        context.work.wake(target); // A lower limit may leave messages to drop.
        Some(())
    }
}

/// Has the policies applied to all the virtual host's queues and exchanges over the next turns.
fn apply_later(vhost: &VirtualHost, context: &mut Context) {
    context.budget.spend(vhost.queues.len() + vhost.exchanges.len());
    context.work.policies_to_apply.extend(vhost.contents());
}
