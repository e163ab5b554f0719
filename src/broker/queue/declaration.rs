//! How a queue was declared, and who may declare or use it again.

use super::state::Queue;
use crate::broker::definitions::QueueDefinition;
use crate::broker::definitions::arguments::{OF_QUEUES, check_equivalent, check_same};
use crate::broker::error::Error;
use crate::broker::keys::ClientKey;
use crate::broker_error;
use crate::message::Table;

impl Queue {
    pub fn definition(&self) -> QueueDefinition<'_> {
        QueueDefinition {
            name: &self.name,
            durable: self.is_durable(),
            exclusive: self.owner.is_some(),
            auto_delete: self.auto_delete,
            arguments: self.arguments.as_table(),
        }
    }

    /// The sets of arguments that have been replaced, and that a declaration may still give.
    pub fn earlier_arguments(&self) -> impl Iterator<Item = Table<'_>> {
        self.earlier.as_table().iter().filter_map(|(_, value)| value.as_table())
    }

    /// Refuses everybody but the owner of an exclusive queue. An operator has no client.
    pub fn check_owner(&self, client: Option<ClientKey>) -> Result<(), Error> {
        if self.owner.is_some() && self.owner != client { Err(self.locked()) } else { Ok(()) }
    }

    /// Checks that a second declaration describes this very queue.
    pub fn check_equivalent(
        &self,
        other: &QueueDefinition,
        owner: Option<ClientKey>,
    ) -> Result<(), Error> {
        if owner != self.owner {
            return Err(self.locked());
        }
        let resource = self.resource();
        check_same("durable", resource, other.durable && owner.is_none(), self.is_durable())?;
        check_same("auto_delete", resource, other.auto_delete, self.auto_delete)?;
        let check = |own| check_equivalent(OF_QUEUES, resource, other.arguments, own);
        if self.earlier_arguments().any(|earlier| check(earlier).is_ok()) {
            return Ok(());
        }
        check(self.arguments.as_table())
    }

    fn locked(&self) -> Error {
        broker_error!(
            Locked,
            "cannot obtain exclusive access to locked {}. It could be originally declared on \
             another connection or the exclusive property value does not match that of the \
             original declaration.",
            self.resource()
        )
    }
}
