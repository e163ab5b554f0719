//! Dropping a stream's oldest messages, by its size and by their age.
//!
//! Both drop many messages at a time, so that whole pages can go without being read from disk.

use super::Stream;
use super::reader::TimeSearch;
use crate::broker::context::Context;
use crate::broker::work::Wait;
use crate::message::Message;
use crate::store::{Fetch, Store, Ticket};

/// The most by which a stream grows past its size limit before it is cut back. The store gives
/// disk space back in files of this size, so smaller steps would gain nothing.
const LARGEST_STEP: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// In milliseconds.
    pub max_age: Option<u64>,
    pub max_bytes: Option<u64>,
    pub segment_size: Option<u64>,
}

/// The progress of dropping what is too old.
#[derive(Default)]
pub struct AgeLimit {
    search: Option<TimeSearch>,
    /// Messages below this offset are known to be too old.
    too_old_below: u64,
}

impl Stream {
    /// If the stream is more than a step over its size limit, cuts it back towards that limit.
    pub fn limit_size(&mut self, retention: Retention, context: &mut Context) -> Result<(), Wait> {
        let Some(max_bytes) = retention.max_bytes else { return Ok(()) };
        let (lane, step) =
            (self.lane, retention.segment_size.unwrap_or(u64::MAX).min(LARGEST_STEP));
        let excess = |store: &Store| store.counts(lane).ready_weight.saturating_sub(max_bytes);
        if excess(&context.store) <= step {
            return Ok(());
        }
        while let left @ 1.. = excess(&context.store) {
            let has_dropped = context.store.drop_first_page(lane, |_, weight| weight <= left)
                || left > step
                    && self.drop_first(&mut context.store, |it| u64::from(it.weight) <= left)?;
            if !has_dropped {
                break;
            }
            context.budget.spend(4);
            context.check_budget()?;
        }
        Ok(())
    }

    /// Drops the messages that are too old. Returns the broker time at which to do so again, or
    /// `None` if the stream is empty.
    pub fn limit_age(&mut self, max_age: u64, context: &mut Context) -> Result<Option<u64>, Wait> {
        loop {
            if let Some(search) = &mut self.age_limit.search {
                self.age_limit.too_old_below = search.finish(self.lane, &mut context.store)?;
                self.age_limit.search = None;
            }
            self.drop_below(self.age_limit.too_old_below, context)?;
            let (offset, arrived) = match context.store.front(self.lane) {
                Fetch::Ready(entry) => {
                    (entry.ticket.sequence, Message::view(entry.bytes).envelope.arrived)
                }
                Fetch::Loading => return Err(Wait::Disk(self.lane)),
                Fetch::Empty => return Ok(None),
            };
            let oldest_kept = context.broker_time.now().saturating_sub(max_age);
            if arrived >= oldest_kept {
                // Being a little late lets a busy stream drop many messages for each search.
                return Ok(Some(arrived + max_age + (max_age / 20).clamp(1, 60_000)));
            }
            let range = offset + 1..self.offsets(&context.store).end;
            self.age_limit.search = Some(TimeSearch { time: oldest_kept, range });
        }
    }

    fn drop_below(&self, offset: u64, context: &mut Context) -> Result<(), Wait> {
        while self.offsets(&context.store).start < offset {
            if !context.store.drop_first_page(self.lane, |end, _| end <= offset) {
                self.drop_first(&mut context.store, |_| true)?;
            }
            context.budget.spend(4);
            context.check_budget()?;
        }
        Ok(())
    }

    /// Drops the oldest message if `may_drop` agrees, and returns whether it did.
    fn drop_first(
        &self,
        store: &mut Store,
        may_drop: impl Fn(Ticket) -> bool,
    ) -> Result<bool, Wait> {
        match store.front(self.lane) {
            Fetch::Ready(entry) if may_drop(entry.ticket) => {
                let ticket = entry.ticket;
                store.take(self.lane, ticket);
                store.remove(self.lane, ticket);
                Ok(true)
            }
            Fetch::Loading => Err(Wait::Disk(self.lane)),
            Fetch::Ready(_) | Fetch::Empty => Ok(false),
        }
    }
}
