//! Records: small opaque values, which the broker uses for its definitions.

use std::sync::Arc;

use super::format::Statement;
use super::{RecordId, Store};
use crate::sorted_list::SortedList;

pub type Records = SortedList<(RecordId, Arc<[u8]>)>;

impl Store {
    pub fn insert_record(&mut self, bytes: impl Into<Arc<[u8]>>) -> RecordId {
        let id = self.next_record;
        self.next_record.0 += 1;
        self.replace_record(id, bytes);
        id
    }

    pub fn replace_record(&mut self, id: RecordId, bytes: impl Into<Arc<[u8]>>) {
        if let Some(durable) = &mut self.durable {
            let bytes = bytes.into();
            self.lanes.changes.push(&Statement::Record(id, &bytes));
            durable.records.remove(&id);
            durable.records.insert((id, bytes));
        }
    }

    /// Like `replace_record`, for a record that changes all the time and whose previous version
    /// would do after damage. Its commit gets no padding, and waits for the sync interval.
    pub fn refresh_record(&mut self, id: RecordId, bytes: Vec<u8>) {
        let was_critical = self.lanes.changes.is_critical;
        self.replace_record(id, bytes);
        self.lanes.changes.is_critical = was_critical;
    }

    pub fn remove_record(&mut self, id: RecordId) {
        if self.durable.as_mut().is_some_and(|durable| durable.records.remove(&id).is_some()) {
            self.lanes.changes.push(&Statement::RecordRemoved(id));
        }
    }

    /// Notes that the changes to records just made take away someone's access. If damage ever
    /// destroys their commit, the store refuses to open instead of undoing them.
    pub fn note_revocation(&mut self) {
        self.lanes.changes.is_revocation = !self.lanes.changes.is_empty();
    }
}
