//! Chooses who gets the messages of a queue with `x-single-active-consumer`.
//!
//! It is the consumer with the highest priority, and of those the oldest. A classic queue chooses
//! only when the place is free. A quorum queue also replaces a consumer that has been outranked,
//! but first lets it settle what it holds, so that two consumers never work at the same time.

use super::clients::{Queues, join_line};
use super::consumer::{Consumer, ConsumerState};
use crate::arena::Arena;
use crate::broker::context::Context;
use crate::broker::definitions::QueueKind;
use crate::broker::keys::{QueueKey, key_type};

/// Called when a consumer comes or goes, and when an outranked one has settled its last message.
pub fn choose_active_consumer(
    key: QueueKey,
    consumers: &mut Arena<Consumer, key_type::Consumer>,
    queues: &mut Queues,
    context: &mut Context,
) {
    let Some(queue) = queues.get_mut(key) else { return };
    let Some(best) = queue.consumers.highest_ranked() else { return };
    let mut chosen = best;
    if let Some(active) = queue.consumers.active.filter(|&it| consumers.contains(it)) {
        let is_outranked = queue.settings.kind == QueueKind::Quorum
            && consumers[best].priority > consumers[active].priority;
        if is_outranked {
            consumers[active].state = ConsumerState::Standby;
            queue.consumers.clear_lines();
            if consumers[active].unacked > 0 {
                return;
            }
        } else {
            chosen = active;
        }
    }
    queue.consumers.active = Some(chosen);
    if consumers[chosen].state == ConsumerState::Standby {
        join_line(chosen, consumers, queues, context);
    }
}
