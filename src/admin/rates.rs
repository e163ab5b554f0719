//! Message rates, computed from counters whenever a request reads them.
//!
//! Nothing is sampled on a timer, so an idle broker stays asleep. A rate is the average between
//! the last two requests that were far enough apart, and zero at the first.

use std::collections::BTreeMap;
use std::time::Duration;

use super::json::Object;
use crate::arena::Key;
use crate::broker::name::Name;
use crate::broker::stats::Traffic;
use crate::time::Moment;

/// Just under a second, so that a client that asks each second gets a new rate each time.
const MIN_INTERVAL: Duration = Duration::from_millis(800);

#[derive(Default)]
pub struct Rates {
    pub overall: Meter,
    /// For users without the `monitoring` tag, whose overview covers only their virtual hosts.
    pub by_user: BTreeMap<Name, Meter>,
    pub churn: Meter,
    pub queues: Meters,
    pub exchanges: Meters,
}

/// A meter for each slot of an arena, with the serial number of the key that it is for.
#[derive(Default)]
pub struct Meters(Vec<(u64, Meter)>);

impl Meters {
    pub fn of<T>(&mut self, key: Key<T>) -> &mut Meter {
        self.0.resize_with(self.0.len().max(key.slot() + 1), Default::default);
        let (serial, meter) = &mut self.0[key.slot()];
        if std::mem::replace(serial, key.serial()) != key.serial() {
            *meter = Meter::default();
        }
        meter
    }
}

#[derive(Default)]
pub struct Meter {
    sampled_at: Moment,
    /// Each counter's value at `sampled_at`, and its rate in the interval before that.
    samples: Vec<(u64, f64)>,
}

impl Meter {
    /// Writes each counter, and beside it `NAME_details` with its rate.
    pub fn describe(&mut self, counters: &[(&str, u64)], now: Moment, object: &mut Object) {
        let interval = now.since(self.sampled_at);
        if self.samples.is_empty() {
            self.samples = counters.iter().map(|&(_, count)| (count, 0.0)).collect();
            self.sampled_at = now;
        } else if interval >= MIN_INTERVAL {
            for (sample, &(_, count)) in self.samples.iter_mut().zip(counters) {
                let rate = count.saturating_sub(sample.0) as f64 / interval.as_secs_f64();
                *sample = (count, (rate * 10.0).round() / 10.0);
            }
            self.sampled_at = now;
        }
        for (&(name, count), &(_, rate)) in counters.iter().zip(&self.samples) {
            object.field(name, count);
            object.object(&[name, "_details"].concat(), |details| _ = details.field("rate", rate));
        }
    }
}

/// The counters of `message_stats`. The last has no meaning for a single queue.
pub fn counters(traffic: &Traffic) -> [(&'static str, u64); 7] {
    [
        ("publish", traffic.published),
        ("deliver", traffic.delivered - traffic.fetched),
        ("get", traffic.fetched),
        ("deliver_get", traffic.delivered),
        ("redeliver", traffic.redelivered),
        ("ack", traffic.acked),
        ("drop_unroutable", traffic.unroutable),
    ]
}
