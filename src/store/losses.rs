//! Tells the caller that records may be missing which nobody removed.
//!
//! A repair passes this on to the next start in a record of the store's own.

use std::collections::BTreeSet;

use super::RecordId;

#[derive(Default)]
pub struct Losses {
    /// The records that are known to have gone on purpose.
    pub(super) removed: BTreeSet<RecordId>,
}

impl Losses {
    /// No caller is ever given this id.
    pub(super) const RECORD: RecordId = RecordId(0);

    /// Whether a record that is missing was lost to damage.
    pub fn include(&self, missing: RecordId) -> bool {
        !self.removed.contains(&missing)
    }

    pub(super) fn read(bytes: &[u8]) -> Self {
        let ids = bytes.as_chunks().0.iter().map(|&id| RecordId(u64::from_le_bytes(id)));
        Self { removed: ids.collect() }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        self.removed.iter().flat_map(|id| id.0.to_le_bytes()).collect()
    }
}
