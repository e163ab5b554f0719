//! How long a queue's messages wait. Everything is noted in passing, so reporting reads no message.
//!
//! All times are milliseconds of broker time.

use std::num::NonZero;

use crate::broker::context::Context;
use crate::broker::stats::WaitTimes;
use crate::message::Message;

/// In the consumers' utilisation, what happened this long ago has 1/e of its weight left.
const UTILISATION_PERIOD: f32 = 10_000.0;

/// A queue counts as idle once nothing has happened in it for this long.
const IDLE_AFTER: u64 = 5000;

#[derive(Default)]
pub struct WaitStatistics {
    /// When the head arrived. It is set while a message is left waiting after a dispatch.
    head_arrived: Option<NonZero<u64>>,
    /// The head's `timestamp` property.
    head_timestamp: Option<NonZero<u64>>,
    /// The share of recent time in which a message was left waiting, as it was at `share_time`.
    backlog_share: f32,
    share_time: u64,
    pub last_active: u64,
    /// It is allocated at the first delivery, since many queues never have one.
    pub times: Option<Box<WaitTimes>>,
}

impl WaitStatistics {
    /// Called with the message that a dispatch leaves at the head, if there is one.
    #[inline]
    pub fn set_head(&mut self, head: Option<&Message>, now: u64) {
        if head.is_some() != self.head_arrived.is_some() {
            (self.backlog_share, self.share_time) = (self.backlog_share_at(now), now);
        }
        self.head_arrived = head.and_then(|head| NonZero::new(head.envelope.arrived.max(1)));
        self.head_timestamp = head.and_then(|head| NonZero::new(head.properties().timestamp?));
    }

    /// Counts the wait of a message that `arrived` then, and is delivered for the first time.
    #[inline(always)]
    pub fn count_delivery(&mut self, arrived: u64, context: &mut Context) {
        // While a backlog drains, no dispatch comes to an end and calls `set_head`.
        self.head_arrived = self.head_arrived.and(NonZero::new(arrived.max(1)));
        let wait = context.broker_time.now().saturating_sub(arrived);
        for times in [&mut **self.times.get_or_insert_default(), &mut context.wait_times] {
            times.to_delivery.add(&WaitTimes::BOUNDS, wait, 1);
        }
    }

    /// Counts messages that have been acked `time` after their delivery.
    #[inline(always)]
    pub fn count_acks(&mut self, time: u64, count: u64, context: &mut Context) {
        self.last_active = context.broker_time.now();
        for times in [&mut **self.times.get_or_insert_default(), &mut context.wait_times] {
            times.to_ack.add(&WaitTimes::BOUNDS, time, count);
        }
    }

    pub fn head_age(&self, now: u64) -> Option<u64> {
        self.head_arrived.map(|arrived| now.saturating_sub(arrived.get()))
    }

    pub fn head_timestamp(&self) -> Option<u64> {
        self.head_timestamp.map(NonZero::get)
    }

    /// The share of recent time in which the consumers kept up, in thousandths.
    pub fn utilisation(&self, has_consumers: bool, now: u64) -> u64 {
        if has_consumers { (1000.5 - 1000.0 * self.backlog_share_at(now)) as u64 } else { 0 }
    }

    /// `None` if it is not idle.
    pub fn idle_time(&self, now: u64) -> Option<u64> {
        now.checked_sub(self.last_active).filter(|&time| time >= IDLE_AFTER)
    }

    /// The share moves towards 1 while a message waits, and towards 0 while none does.
    fn backlog_share_at(&self, now: u64) -> f32 {
        let target = f32::from(self.head_arrived.is_some());
        let elapsed = now.saturating_sub(self.share_time) as f32;
        target + (self.backlog_share - target) * libm::expf(-elapsed / UTILISATION_PERIOD)
    }
}
