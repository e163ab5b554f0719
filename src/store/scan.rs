//! Reading a whole lane at a start, while nobody is waiting for the broker.

use super::chunk::Layout;
use super::packed::Packed;
use super::{LaneKey, Store, Ticket, Wait};

impl Store {
    /// Calls `visit` with each ready entry of a lane of small entries, in order. This waits for the
    /// disk and leaves the cache alone. Returns how many entries could not be read.
    pub fn scan(&mut self, lane: LaneKey, mut visit: impl FnMut(Ticket, &[u8])) -> u64 {
        let Some(lane) = self.lanes.arena.get(lane) else { return 0 };
        let mut unread = lane.counts.ready;
        for page in lane.pages.iter().filter(|it| matches!(it.layout, Layout::Packed { .. })) {
            let (chunk, mut bytes) = (&self.lanes.cache.chunks[page.chunk], Vec::new());
            let mut evicted = chunk.extents.iter();
            while bytes.len() < chunk.evicted_length()
                && let (Some(&extent), Some(durable)) = (evicted.next(), &mut self.durable)
                && let Ok(Some(piece)) = durable.log.read(extent, Wait::Yes)
            {
                bytes.extend_from_slice(piece);
            }
            bytes.extend_from_slice(chunk.bytes());
            if Packed::check(&bytes, 0).is_none() {
                continue;
            }
            for entry in Packed::all(&bytes).filter(|entry| page.ready.contains(entry.slot)) {
                let sequence = page.first + u64::from(entry.slot);
                visit(Ticket { sequence, weight: entry.weight }, entry.bytes);
                unread -= 1;
            }
        }
        unread
    }
}
