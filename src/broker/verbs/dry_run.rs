//! A copy of a broker's definitions, on which changes can be tried before they are made for real.

use super::Broker;
use crate::broker::definitions::{ExchangeDefinition, QueueDefinition};
use crate::broker::keys::Destination;
use crate::store::Store;

impl Broker {
    /// A broker with the same limits, virtual hosts and user names, and no messages. There may be too
    /// many queues and exchanges for one turn, so those are copied with `copy_definition`.
    pub fn copy_for_dry_run(&self) -> Self {
        let Self { topology, context, access, .. } = self;
        let mut copy = Self::new(Store::in_memory(0), context.limits.clone(), [0; 32], context.now);
        copy.context.memory.update(context.limits.memory, context.memory.store());
        for (_, vhost) in topology.vhosts.iter() {
            copy.put_vhost(&vhost.name, vhost.settings.clone());
        }
        copy.set_login_rules(access.rules.clone());
        access.users().for_each(|user| copy.edit_user(&user.name, |_| {}));
        copy.topology.binding_count = topology.binding_count;
        copy
    }

    /// Adds a queue or an exchange with the name and the type of one in `real`. `None` if that is gone.
    pub fn copy_definition(&mut self, real: &Self, original: Destination) -> Option<()> {
        let (topology, context) = (&mut self.topology, &mut self.context);
        match original {
            Destination::Queue(key) => {
                let queue = real.topology.queues.get(key).filter(|queue| !queue.is_deleted)?;
                let definition = QueueDefinition { name: &queue.name, ..Default::default() };
                let copy =
                    topology.insert_queue(topology.vhost(&queue.vhost_name)?, &definition, context);
                topology.queues[copy].owner = queue.owner;
            }
            Destination::Exchange(key) => {
                let exchange = real.topology.exchanges.get(key).filter(|it| !it.is_deleted)?;
                let (name, kind) = (&*exchange.name, exchange.kind.name());
                let definition = ExchangeDefinition { name, kind, ..Default::default() };
                topology
                    .declare_exchange(topology.vhost(&exchange.vhost_name)?, &definition, context)
                    .ok()?;
            }
        }
        Some(())
    }
}
