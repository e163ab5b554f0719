//! The latencies of a run, and those of its current second.

use hdrhistogram::Histogram;

use super::Result;
use super::clock::Nanoseconds;

const LONGEST: Nanoseconds = 3_600_000_000_000;

pub fn new_histogram() -> Result<Histogram<u64>> {
    Ok(Histogram::new_with_max(LONGEST, 3)?)
}

/// Messages that were written together and read together share a latency, and are recorded at once.
pub struct Latencies {
    whole_run: Histogram<u64>,
    this_second: Histogram<u64>,
    previous_second: Histogram<u64>,
    latest: Nanoseconds,
    repeats: u64,
}

impl Latencies {
    pub fn new() -> Result<Self> {
        Ok(Self {
            whole_run: new_histogram()?,
            this_second: new_histogram()?,
            previous_second: new_histogram()?,
            latest: 0,
            repeats: 0,
        })
    }

    #[inline]
    pub fn record(&mut self, latency: Nanoseconds, count: u64) {
        if latency != self.latest {
            self.flush();
            self.latest = latency;
        }
        self.repeats += count;
    }

    /// Lets `read` see the latencies since the last call, if there were any.
    pub fn end_second<T>(&mut self, read: impl FnOnce(&Histogram<u64>) -> T) -> Option<T> {
        self.flush();
        std::mem::swap(&mut self.this_second, &mut self.previous_second);
        self.this_second.reset();
        Some(&self.previous_second).filter(|second| !second.is_empty()).map(read)
    }

    /// Undoes the last [`end_second`](Self::end_second).
    pub fn reopen_previous_second(&mut self) -> Result<()> {
        Ok(self.this_second.add(&self.previous_second)?)
    }

    pub fn finish(mut self) -> Option<Histogram<u64>> {
        self.flush();
        Some(self.whole_run).filter(|histogram| !histogram.is_empty())
    }

    fn flush(&mut self) {
        if self.repeats > 0 {
            self.whole_run.saturating_record_n(self.latest, self.repeats);
            self.this_second.saturating_record_n(self.latest, self.repeats);
            self.repeats = 0;
        }
    }
}
