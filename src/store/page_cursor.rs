//! A cursor over all pages that stays valid across turns, while lanes and pages are added and
//! removed.

use super::LaneKey;
use super::lanes::Lanes;

pub struct PageCursor {
    /// The lanes still to visit, the current one last.
    lanes: Vec<LaneKey>,
    /// The pages of the current lane that end at or before this have been visited.
    sequence: u64,
}

impl PageCursor {
    pub fn new(lanes: &Lanes) -> Self {
        Self { lanes: lanes.arena.keys(), sequence: 0 }
    }

    /// The current lane and the index of its current page. The index is `None` after its last page.
    pub fn peek(&mut self, lanes: &Lanes) -> Option<(LaneKey, Option<usize>)> {
        loop {
            let key = *self.lanes.last()?;
            if let Some(lane) = lanes.arena.get(key) {
                let index = lane.page_from(self.sequence);
                return Some((key, (index < lane.pages.len()).then_some(index)));
            }
            self.advance(lanes, None);
        }
    }

    /// Moves past what `peek` gave.
    pub fn advance(&mut self, lanes: &Lanes, index: Option<usize>) {
        match (self.lanes.last(), index) {
            (Some(&key), Some(index)) => self.sequence = lanes.arena[key].pages[index].end(),
            _ => {
                self.lanes.pop();
                self.sequence = 0;
            }
        }
    }
}
