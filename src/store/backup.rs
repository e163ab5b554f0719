//! Copying the directory of a running store.
//!
//! The log only grows, so its synced part is a consistent image for as long as no segment is
//! reused. The store lists that part and keeps its segments; another process does the copying, so
//! the broker's loop never waits for it.

use std::io::{self, ErrorKind};

use super::files::Files;
use super::format::{Name, VERSION};
use super::log::{Snapshot, parts};
use super::{Disk, Error, Store};
use crate::time::Moment;

impl Store {
    /// Lists the files that hold all that is synced by now, and keeps their bytes as they are until
    /// `until`. Each comes with how many of its first bytes to copy; one of length zero is to be
    /// made, not copied. Returns `None` if the store has no disk.
    pub fn take_snapshot(&mut self, id: &str, until: Moment) -> Option<Vec<(String, u64)>> {
        let durable = self.durable.as_mut()?;
        let marker = durable.checkpointer.marker_now(&durable.log, &durable.journal);
        let (log, end) = (&mut durable.log, marker.synced);
        log.snapshots.insert(id.into(), Snapshot { end, until });
        let segments = parts(&log.segments, 0..end).map(|(start, it)| (log.name(start), it.end));
        let empty = [Name::Format(VERSION), Name::Checkpoint(marker)].map(|name| (name, 0));
        Some(segments.chain(empty).map(|(name, length)| (name.text(), length)).collect())
    }

    /// Changes when a snapshot ends. Returns `false` if it has ended already.
    pub fn keep_snapshot(&mut self, id: &str, until: Moment) -> bool {
        let snapshot = self.durable.as_mut().and_then(|durable| durable.log.snapshots.get_mut(id));
        snapshot.map(|snapshot| snapshot.until = until).is_some()
    }
}

/// A directory that is being filled with a snapshot. No store opens it until it is finished.
pub struct Backup(Files);

impl Backup {
    /// The directory must be empty.
    pub fn begin(mut disk: Box<dyn Disk + Send>) -> Result<Self, Error> {
        let path = disk.directory().to_owned();
        let refused = |cause| Error::Io { action: "back up into", path: path.clone(), cause };
        // The root of a newly formatted disk has `lost+found`.
        if disk.list().map_err(refused)?.iter().any(|(name, _)| name != "lost+found") {
            return Err(refused(io::Error::new(ErrorKind::DirectoryNotEmpty, "it is not empty")));
        }
        let mut files = Files::new(disk);
        files.create_empty(Name::UnfinishedBackup)?;
        files.sync_now(&[])?;
        Ok(Self(files))
    }

    /// Writes one file of the snapshot. Syncing each at once keeps the unwritten data small, which
    /// could otherwise slow the broker's own syncs.
    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let files = &mut self.0;
        let name = Name::parse(name).ok_or_else(|| {
            let cause = io::Error::other("this release does not know such a file");
            Error::Io { action: "back up", path: name.into(), cause }
        })?;
        files.create_empty(name)?;
        if !files.write(name, 0, bytes)? {
            return Err(files.full());
        }
        files.sync_now(&[name])
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.0.remove(Name::UnfinishedBackup)?;
        self.0.sync_now(&[])
    }
}
