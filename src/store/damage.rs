//! The damage alarm: what was found wrong on disk, and what that cost.
//!
//! It is saved in the same commit as the losses that it reports, and stays until it is cleared.

use super::changes::Changes;
use super::format::Statement;
use super::{LaneKey, Store};

/// How many findings the alarm keeps. All further ones are only logged.
const MOST_FINDINGS: usize = 200;
/// Damaged bytes may take only this many of them, which leaves room to name what was lost.
const MOST_PLACES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// How many entries were lost. Those whose commit was destroyed too cannot be counted.
    pub entries_lost: u64,
    /// Sentences for the operator, oldest first.
    pub findings: Vec<String>,
}

#[derive(Default)]
pub struct Alarm {
    pub damage: Damage,
    is_unsaved: bool,
}

impl Alarm {
    /// The alarm as a start finds it.
    pub fn recovered(damage: Damage) -> Self {
        for finding in &damage.findings {
            ::log::warn!("earlier damage, whose alarm has not been cleared: {finding}");
        }
        Self { damage, is_unsaved: false }
    }

    pub fn is_raised(&self) -> bool {
        self.damage != Damage::default()
    }

    pub fn report(&mut self, finding: String) {
        self.add(finding, MOST_FINDINGS);
    }

    /// Whether a further stretch of damaged bytes would be listed.
    pub fn would_list_place(&self) -> bool {
        self.damage.findings.len() < MOST_PLACES
    }

    pub fn report_place(&mut self, finding: String) {
        self.add(finding, MOST_PLACES);
    }

    fn add(&mut self, finding: String, limit: usize) {
        if self.damage.findings.contains(&finding) {
            return;
        }
        ::log::error!("damage: {finding}");
        if self.damage.findings.len() < limit {
            self.damage.findings.push(finding);
            self.is_unsaved = true;
        }
    }

    pub fn count_lost(&mut self, entries: u64) {
        self.damage.entries_lost += entries;
        self.is_unsaved |= entries > 0;
    }

    pub fn clear(&mut self) {
        self.is_unsaved |= self.is_raised();
        self.damage = Damage::default();
    }

    /// Puts the alarm in the next commit, if it has changed.
    pub fn save(&mut self, changes: &mut Changes) {
        if std::mem::take(&mut self.is_unsaved) {
            changes.push(&Statement::Damage(self.damage.clone()));
        }
    }
}

impl Store {
    /// What damage has been found, unless there was none or it has been cleared.
    pub fn damage(&self) -> Option<&Damage> {
        let alarm = &self.durable.as_ref()?.log.alarm;
        alarm.is_raised().then_some(&alarm.damage)
    }

    /// Adds the caller's own finding to the alarm, such as the name of something that was lost.
    pub fn report_damage(&mut self, finding: String) {
        self.edit_alarm(|alarm| alarm.report(finding));
    }

    pub fn clear_damage(&mut self) {
        self.edit_alarm(Alarm::clear);
    }

    fn edit_alarm(&mut self, edit: impl FnOnce(&mut Alarm)) {
        if let Some(durable) = &mut self.durable {
            edit(&mut durable.log.alarm);
            durable.log.alarm.save(&mut self.lanes.changes);
        }
    }

    /// A lane that has lost entries to damage, and how many. Held entries may be among them.
    pub fn poll_lost(&mut self) -> Option<(LaneKey, u64)> {
        self.lanes.lost.pop_first()
    }
}
