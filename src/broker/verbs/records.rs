//! State that a protocol keeps beyond its connections: saving it, and charging its memory.
//!
//! The core never looks inside such a record. It goes to disk in the same commit as the messages
//! of the turn in which it was saved.

use std::sync::Arc;

use super::Broker;
use crate::broker::error::Error;
use crate::broker::keys::VhostKey;
use crate::store::RecordId;

impl Broker {
    /// Saves `bytes`, which must begin with [`PROTOCOL_RECORD`](crate::broker::PROTOCOL_RECORD), in
    /// place of `record` or as a new one. New records have rising ids.
    pub fn save_record(&mut self, record: Option<RecordId>, bytes: Arc<[u8]>) -> RecordId {
        self.context.must_save_broker_time = true; // It may hold a broker time, as a message does.
        match record {
            Some(id) => self.context.store.replace_record(id, bytes),
            None => return self.context.store.insert_record(bytes),
        }
        record.unwrap_or_default()
    }

    pub fn erase_record(&mut self, record: Option<RecordId>) {
        record.into_iter().for_each(|id| self.context.store.remove_record(id));
    }

    /// The protocols' records that `restore` found, in the order of their ids.
    pub fn take_recovered_records(&mut self) -> Vec<(RecordId, Arc<[u8]>)> {
        std::mem::take(&mut self.recovered_records)
    }

    /// Checks that the virtual host may keep `size` more bytes that outlive their client.
    pub fn check_memory(&self, vhost: VhostKey, size: usize) -> Result<(), Error> {
        self.context.check_memory(vhost, size)
    }

    /// Tells the memory account that such bytes have changed from `old` to `new`.
    pub fn report_definitions(&mut self, vhost: VhostKey, old: usize, new: usize) {
        self.context.memory.change_definitions(vhost, old, new);
    }
}
