//! `leveret repair`: a start that goes on where an ordinary one refuses, and checks every entry.
//!
//! Nothing old is removed until a checkpoint of what is left has been synced, so a repair that is
//! interrupted can be run again.

use std::fmt;
use std::time::Duration;

use super::files::Files;
use super::reader::Reader;
use super::recovery::{self, Purpose};
use super::salvage::salvage;
use super::{Damage, Disk, Error, Store};
use crate::time::Moment;

const MEMORY_BUDGET: usize = 16 << 20;
/// A repair has no clock, so each step counts as this long.
const STEP: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct RepairReport {
    /// The alarm as the repair leaves it, which includes earlier damage that nobody has cleared.
    pub damage: Damage,
    pub records_saved: u64,
    pub entries_saved: u64,
}

pub fn repair(disk: Box<dyn Disk + Send>) -> Result<RepairReport, Error> {
    let (mut store, recovered) = recovery::open(Files::new(disk), MEMORY_BUDGET, Purpose::Repair)?;
    let Store { lanes, durable: Some(durable), .. } = &mut store else {
        unreachable!("a store that was opened has a disk");
    };
    let mut now = Moment::default();
    for key in lanes.cache.chunks.keys() {
        let (mut reader, mut budget) = (Reader::default(), usize::MAX);
        loop {
            now = now + STEP;
            match reader.load(&mut durable.log, (lanes, key), &mut budget, now) {
                Ok(false) => continue,
                Ok(true) if lanes.cache.chunks[key].unwritten().is_empty() => {
                    lanes.cache.evict(key, false);
                }
                Ok(true) => {}
                Err(Error::Damaged { .. }) => salvage(lanes, &mut durable.log, key)?,
                Err(other) => return Err(other),
            }
            break;
        }
    }
    durable.checkpointer.begin(lanes, &durable.log);
    while let Some(durable) = store.durable.as_mut().filter(|it| !it.checkpointer.is_idle()) {
        durable.commit_now(&mut store.lanes)?;
        now = now + STEP;
        store.do_background_work(now)?;
    }
    store.close()?;
    let counts = recovered.lanes.iter().map(|&(_, lane)| store.counts(lane));
    Ok(RepairReport {
        damage: store.damage().cloned().unwrap_or_default(),
        records_saved: recovered.records.len() as u64,
        entries_saved: counts.map(|counts| counts.ready + counts.held).sum(),
    })
}

impl fmt::Display for RepairReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { damage, records_saved, entries_saved } = self;
        if *damage == Damage::default() {
            writeln!(formatter, "Nothing was lost.")?;
        } else {
            writeln!(formatter, "The damage alarm is raised:")?;
            damage.findings.iter().try_for_each(|finding| writeln!(formatter, "- {finding}"))?;
            writeln!(formatter, "{} messages are known to be lost.", damage.entries_lost)?;
        }
        write!(formatter, "Saved {records_saved} definitions and {entries_saved} messages.")
    }
}
