//! One consumer of a stream: where it is, and which messages it wants.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::broker::context::Context;
use crate::broker::work::Wait;
use crate::message::{Message, Table, Value};
use crate::store::{Fetch, LaneKey, Store};
use crate::text::parse_interval;

/// The consumer argument that says where to start, and the header that says where a message is.
pub const OFFSET_HEADER: &str = "x-stream-offset";

pub struct Reader {
    /// The offset at which it goes on.
    pub next: u64,
    /// Set until the offset of its starting time has been found.
    search: Option<TimeSearch>,
    filter: Option<Filter>,
}

impl Reader {
    /// `arguments` have been checked. A `saved` position overrides where they say to start.
    pub fn new(
        arguments: Table,
        saved: Option<u64>,
        offsets: Range<u64>,
        context: &Context,
    ) -> Self {
        let filter = Filter::from_arguments(arguments);
        let at = |next| (next, None);
        let milliseconds_ago = |age: u64| {
            let time = context.broker_time.now().saturating_sub(age);
            (offsets.start, Some(TimeSearch { time, range: offsets.clone() }))
        };
        let start = arguments.get(OFFSET_HEADER);
        let (next, search) = match (saved, start, start.and_then(Value::as_str)) {
            (Some(offset), ..) => at(offset),
            (_, _, Some("first")) => at(offsets.start),
            (_, _, Some("last")) => at(offsets.end.saturating_sub(1)),
            (_, Some(Value::Timestamp(seconds)), _) => {
                let age = context.now.wall.checked_sub(seconds.saturating_mul(1000));
                age.map_or(at(offsets.end), milliseconds_ago)
            }
            (_, _, Some(text)) => parse_interval(text).map_or(at(offsets.end), milliseconds_ago),
            _ => at(start.and_then(Value::as_integer).map_or(offsets.end, |it| it.max(0) as u64)),
        };
        Self { next, search, filter }
    }

    /// If it was told to start at a time, finds the offset of that time.
    pub fn find_start(&mut self, lane: LaneKey, context: &mut Context) -> Result<(), Wait> {
        if let Some(search) = &mut self.search {
            context.budget.spend_on_operation();
            self.next = search.finish(lane, &mut context.store)?;
            self.search = None;
        }
        Ok(())
    }

    #[inline]
    pub fn wants(&self, message: &Message) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.accepts(message))
    }
}

/// A search for the first message that arrived at `time` or later, which may take several turns.
pub struct TimeSearch {
    pub time: u64,
    /// The offsets among which that message may still be.
    pub range: Range<u64>,
}

impl TimeSearch {
    /// Returns the end of the range if every message in it is older.
    pub fn finish(&mut self, lane: LaneKey, store: &mut Store) -> Result<u64, Wait> {
        // Only one page can hold the answer, so at most one is read from disk.
        let (page, Range { start, end }) =
            (store.sequences_around(lane, self.time), self.range.clone());
        self.range = page.start.clamp(start, end)..page.end.clamp(start, end);
        let is_older = |bytes: &[u8]| Message::view(bytes).envelope.arrived < self.time;
        match store.search(lane, &mut self.range, is_older) {
            Fetch::Ready(offset) => Ok(offset),
            Fetch::Loading | Fetch::Empty => Err(Wait::Disk(lane)),
        }
    }
}

/// Selects messages by their `x-stream-filter-value` header.
struct Filter {
    values: BTreeSet<Vec<u8>>,
    /// Whether messages without that header pass too.
    accepts_unlabelled: bool,
}

impl Filter {
    fn from_arguments(arguments: Table) -> Option<Self> {
        let one = arguments.get("x-stream-filter")?;
        let values = arguments.items("x-stream-filter").chain([one]).filter_map(Value::as_bytes);
        Some(Self {
            values: values.map(Vec::from).collect(),
            accepts_unlabelled: arguments.flag("x-stream-match-unfiltered"),
        })
    }

    fn accepts(&self, message: &Message) -> bool {
        let value = message.headers().get("x-stream-filter-value").and_then(Value::as_bytes);
        value.map_or(self.accepts_unlabelled, |value| self.values.contains(value))
    }
}
