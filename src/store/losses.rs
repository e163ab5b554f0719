//! What a repair tells the next start: that records may be missing which nobody removed.
//!
//! It is kept as a record of the store's own, which the first commit after that start removes.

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
        let mut losses = Self::default();
        losses.removed.extend(ids); // `collect` would bring a second kind of sort into the binary.
        losses
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        self.removed.iter().flat_map(|id| id.0.to_le_bytes()).collect()
    }
}
