//! Bringing requested bytes back into the cache, a slice of work each turn.
//!
//! A chunk that was loaded for a lane is pinned until the lane has looked at it, so every load is
//! of use however small the memory budget is.

use std::collections::VecDeque;
use std::time::Duration;

use super::cache::{Cache, Request};
use super::chunk::ChunkKey;
use super::lanes::Lanes;
use super::log::Log;
use super::reader::Reader;
use super::salvage::{Outcome, after_failed_read};
use super::{Error, LaneKey};
use crate::time::Moment;

/// How many loads may be under way or pinned at once.
const MOST_LOADS: usize = 256;
const LONGEST_PIN: Duration = Duration::from_millis(100);
/// How long to wait before loads that failed are tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

struct Pin {
    chunk: ChunkKey,
    size: usize,
    /// When the chunk may be evicted even though its lane has not looked at it.
    until: Moment,
}

#[derive(Default)]
pub struct Loader {
    /// Lanes whose loads have finished, so that they should fetch again.
    pub loaded: VecDeque<LaneKey>,
    pub pinned_bytes: usize,
    loads: VecDeque<(Request, Reader)>,
    pins: Vec<Pin>,
    /// Requests whose reads failed, and when to try them again. They hold up no other load.
    failed: Vec<Request>,
    retry_at: Option<Moment>,
    /// No further load can start until one finishes or a pin ends.
    is_saturated: bool,
}

impl Loader {
    pub fn load(
        &mut self,
        lanes: &mut Lanes,
        log: &mut Log,
        cache_limit: usize,
        now: Moment,
    ) -> Result<(), Error> {
        let cache = &mut lanes.cache;
        if cache.waiters.is_empty() && self.pins.is_empty() {
            return Ok(());
        }
        self.remove_ended_pins(cache, now);
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            cache.requests.extend(self.failed.drain(..));
        }
        let mut budget = log.sizes().slice;
        self.start_loads(cache, budget.max(cache_limit / 2));
        for _ in 0..self.loads.len() {
            let Some((request, mut reader)) = self.loads.pop_front() else { break };
            let chunk = request.chunk;
            let is_finished = match request.span {
                _ if !lanes.cache.chunks.contains(chunk) => true,
                Some(span) => {
                    reader.load_span(log, (&mut lanes.cache, chunk), span, &mut budget, now)
                }
                None => match reader.load(log, (lanes, chunk), &mut budget, now) {
                    Ok(is_finished) => is_finished,
                    Err(error) => match after_failed_read(error, lanes, log, chunk)? {
                        Outcome::Unreadable if !lanes.cache.waiters[&request].is_empty() => {
                            self.retry_later(request, now);
                            continue;
                        }
                        _ => true,
                    },
                },
            };
            if is_finished {
                self.finish(&mut lanes.cache, request, now);
            } else {
                self.loads.push_back((request, reader));
            }
            if budget == 0 {
                break;
            }
        }
        Ok(())
    }

    fn retry_later(&mut self, request: Request, now: Moment) {
        self.failed.push(request);
        self.retry_at.get_or_insert(now + RETRY_INTERVAL);
        self.is_saturated = false;
    }

    fn remove_ended_pins(&mut self, cache: &mut Cache, now: Moment) {
        self.pins.retain(|pin| {
            let Some(chunk) = cache.chunks.get_mut(pin.chunk) else { return false };
            chunk.pinned &= now < pin.until;
            chunk.pinned
        });
        self.pinned_bytes = self.pins.iter().map(|pin| pin.size).sum();
    }

    /// Starts loads until those under way and those pinned take `limit` bytes.
    fn start_loads(&mut self, cache: &mut Cache, limit: usize) {
        let under_way: usize = self.loads.iter().map(|&(request, _)| cache.size_of(request)).sum();
        let mut taken = self.pinned_bytes + under_way;
        loop {
            self.is_saturated = taken >= limit || self.loads.len() + self.pins.len() >= MOST_LOADS;
            if self.is_saturated {
                return;
            }
            let Some(request) = cache.requests.pop_front() else { return };
            taken += cache.size_of(request);
            self.loads.push_back((request, Reader::new(request.access)));
        }
    }

    fn finish(&mut self, cache: &mut Cache, request: Request, now: Moment) {
        let (waiters, size) =
            (cache.waiters.remove(&request).unwrap_or_default(), cache.size_of(request));
        if let Some(chunk) = cache.chunks.get_mut(request.chunk).filter(|_| !waiters.is_empty()) {
            chunk.pinned = true;
            self.pinned_bytes += size;
            self.pins.push(Pin { chunk: request.chunk, size, until: now + LONGEST_PIN });
        }
        self.loaded.extend(waiters);
        self.is_saturated = false;
    }

    pub fn next_deadline(&self, cache: &Cache) -> Option<Moment> {
        if !self.loaded.is_empty() || !cache.requests.is_empty() && !self.is_saturated {
            return Some(Moment::default());
        }
        let retries = self.loads.iter().map(|(_, reader)| reader.retry_at);
        retries.chain(self.pins.first().map(|pin| pin.until)).chain(self.retry_at).min()
    }
}
