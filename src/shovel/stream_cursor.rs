//! Where a shovel has got to in a stream.
//!
//! A queue redelivers what was not acked, but a stream does not. So when the shovel subscribes
//! again, it asks to start at the first message that it has not forwarded.

use std::collections::VecDeque;

use crate::message::{Properties, Table, TableBuf};

const OFFSET: &str = "x-stream-offset";

#[derive(Default)]
pub struct StreamCursor {
    /// The delivery tag and offset of each message from the oldest that is still held.
    delivered: VecDeque<(u64, u64)>,
    resume_at: Option<u64>,
}

impl StreamCursor {
    /// A source is known to be a stream by a consumer argument that says where to start.
    pub fn for_consumer(arguments: Table) -> Option<Self> {
        arguments.get(OFFSET).map(|_| Self::default())
    }

    pub fn note_delivery(&mut self, tag: u64, properties: &[u8]) {
        let headers = Properties::parse_again(properties).headers.unwrap_or_default();
        if let Some(offset) = headers.count(OFFSET) {
            self.resume_at.get_or_insert(offset);
            self.delivered.push_back((tag, offset));
        }
    }

    /// Everything before the delivery `oldest_held` has been forwarded.
    pub fn advance(&mut self, oldest_held: u64) {
        while let Some(&(_, offset)) = self.delivered.front().filter(|it| it.0 < oldest_held) {
            self.resume_at = Some(offset + 1);
            self.delivered.pop_front();
        }
    }

    /// For when the subscription has ended. The cursor stays where it is.
    pub fn forget_deliveries(&mut self) {
        self.delivered.clear();
    }

    /// The arguments for a new subscription.
    pub fn resume(&self, arguments: Table) -> TableBuf {
        match self.resume_at {
            Some(offset) => arguments.without(&[OFFSET]).with(OFFSET, offset as i64),
            None => arguments.to_buf(),
        }
    }
}
