//! How long a requeued message waits before it can be delivered again.

use crate::broker::outcome::RequeueReason;
use crate::message::Value;
use crate::random::Random;

/// A quorum queue with no delivery limit slows a message that has come back more often than this.
const REQUEUES_BEFORE_SLOWING: u32 = 20;
/// Each further requeue adds this many milliseconds to its wait, up to the longest.
const SLOWING_STEP: u64 = 100;
const LONGEST_SLOWING: u64 = 30_000;

/// A queue's `x-delayed-retry-*` settings. Times are in milliseconds.
#[derive(Clone, Debug)]
pub struct Backoff {
    after_failure: bool,
    after_other_requeue: bool,
    min: u64,
    max: u64,
    /// Without one, the wait grows by `min` with each failure.
    multiplier: Option<f64>,
    /// The largest fraction by which a wait is shortened at random.
    jitter: f64,
}

impl Backoff {
    /// `value` gives the queue's checked setting of that name. `None` if retries are not delayed.
    pub fn new<'a>(value: impl Fn(&'static str) -> Option<Value<'a>>) -> Option<Self> {
        let (after_failure, after_other_requeue) = match value("x-delayed-retry-type")?.as_str()? {
            "all" => (true, true),
            "failed" => (true, false),
            "returned" => (false, true),
            _ => return None,
        };
        let number = |name| value(name)?.as_number();
        let min = number("x-delayed-retry-min").unwrap_or(0.0) as u64;
        Some(Self {
            after_failure,
            after_other_requeue,
            min,
            max: number("x-delayed-retry-max").map_or(min, |max| max as u64),
            multiplier: number("x-delayed-retry-multiplier"),
            jitter: number("x-delayed-retry-jitter").unwrap_or(0.0),
        })
    }

    /// `failures` includes this requeue, if it is one.
    pub fn wait(&self, why: RequeueReason, failures: u32, random: &mut Random) -> u64 {
        if !(if why.is_failure() { self.after_failure } else { self.after_other_requeue }) {
            return 0;
        }
        let failures = f64::from(failures.max(1));
        let factor = self.multiplier.map_or(failures, |it| libm::pow(it, failures - 1.0));
        let wait = ((self.min as f64 * factor) as u64).min(self.max);
        if self.jitter == 0.0 {
            return wait;
        }
        wait - (wait as f64 * self.jitter * random.fraction()) as u64
    }
}

/// The wait of a message that keeps coming back to a queue which will never give it up.
pub fn slowing(requeues: u32) -> u64 {
    (u64::from(requeues.saturating_sub(REQUEUES_BEFORE_SLOWING)) * SLOWING_STEP)
        .min(LONGEST_SLOWING)
}
