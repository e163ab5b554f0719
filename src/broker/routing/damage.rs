//! Accounting for messages that the store has lost to damage on disk.

use super::Topology;
use crate::broker::context::Context;
use crate::broker::keys::Destination;
use crate::broker::outcome::DropReason;
use crate::store::LaneKey;

impl Topology {
    /// Counts the drops, names their queue or delayed exchange in the damage alarm, and wakes it.
    pub fn count_damaged(&mut self, lane: LaneKey, count: u64, context: &mut Context) {
        let Some(owner) = self.owner_of(lane) else { return };
        match owner {
            Destination::Queue(key) => {
                let queue = &mut self.queues[key];
                queue.count_drops(DropReason::Damaged, count, context);
                queue.deduplication_keys.iter_mut().for_each(|keys| keys.start_sweep(context));
                queue.head_is_checked = false;
                if let Some(stream) = &mut queue.stream {
                    stream.save_end(context); // Or a restart could give lost offsets out again.
                }
            }
            Destination::Exchange(key) => {
                self.exchanges[key].count_drops(DropReason::Damaged, count, context);
            }
        }
        context.store.report_damage(format!("{} lost messages", self.resource(owner)));
        context.work.wake(owner);
    }

    /// Damage is rare, so this searches instead of keeping an index.
    fn owner_of(&self, lane: LaneKey) -> Option<Destination> {
        let queue = self.queues.iter().find(|(_, queue)| queue.lanes.all().any(|own| own == lane));
        queue.map(|(key, _)| Destination::Queue(key)).or_else(|| {
            let mut exchanges = self.exchanges.iter();
            let delayed =
                exchanges.find(|(_, it)| it.delay.as_ref().is_some_and(|it| it.lane == lane));
            delayed.map(|(key, _)| Destination::Exchange(key))
        })
    }
}
