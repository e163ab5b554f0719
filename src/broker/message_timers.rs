//! Timers on stored messages. Delayed messages, retries and expiry all use these.
//!
//! The store keeps each timer with its message. Here the earliest timer of a queue or a delayed
//! exchange becomes one entry in the schedule, and the memory is charged to the virtual host.

use super::context::Context;
use super::keys::VhostKey;
use super::schedule::Timer;
use crate::store::{Due, LaneKey, PREFETCH_LEAD, Store};

/// What one queue or delayed exchange is charged for its timers.
#[derive(Default)]
pub struct MessageTimers {
    charged: usize,
}

impl MessageTimers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.charged == 0
    }

    /// Whether the virtual host may have more timers. Some memory is kept for its declarations.
    pub fn has_room(vhost: VhostKey, context: &Context) -> bool {
        let kept = context.memory.of(Some(vhost)).definitions / 4;
        context.memory.has_room_for_definitions(vhost, kept)
    }

    /// Charges for the timers that `lanes` have now. Called after one has been set or removed.
    pub fn charge(
        &mut self,
        vhost: VhostKey,
        lanes: impl IntoIterator<Item = LaneKey>,
        context: &mut Context,
    ) {
        let memory = lanes.into_iter().map(|lane| context.store.timer_memory(lane)).sum();
        context.memory.change_definitions(vhost, self.charged, memory);
        self.charged = memory;
    }
}

/// The earliest timer in any of `lanes`.
pub fn earliest(lanes: impl IntoIterator<Item = LaneKey>, store: &Store) -> Option<(LaneKey, Due)> {
    let timers = lanes.into_iter().filter_map(|lane| Some((lane, store.next_timer(lane)?)));
    timers.min_by_key(|(_, due)| due.time)
}

/// Whether the timer is due. If it is not, `wake` is scheduled for when to ask again. With
/// `prefetch`, messages are loaded from disk shortly before they are due.
pub fn is_due(
    (lane, due): (LaneKey, Due),
    prefetch: bool,
    wake: Timer,
    context: &mut Context,
) -> bool {
    let (now, mut next) = (context.broker_time.now(), due.time);
    if prefetch && due.time > now + PREFETCH_LEAD {
        next -= PREFETCH_LEAD;
    } else if prefetch {
        context.store.prefetch_due(lane, now);
    }
    if due.time > now {
        context.schedule.set(wake, context.broker_time.moment_of(next));
    }
    due.time <= now
}
