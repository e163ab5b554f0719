//! A wrapper around [`Disk`] with typed file names and errors that name their file. A full disk is
//! an expected result here, not an error.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;

use super::format::Name;
use super::{Disk, Error, LARGEST_PAGE, Space, Wait};

/// All sizes are fractions of a segment, so that tests on a small disk reach every case quickly.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub segment: u64,
    pub page: usize,
    /// The most bytes of a large entry in a data frame, and about the most in a write.
    pub piece: usize,
    /// How many bytes one job may write or read in a turn.
    pub slice: usize,
    /// A commit of this size is written even if nobody waits for it.
    pub commit: usize,
    /// The unit in which a device typically loses data.
    pub sector: usize,
}

pub struct Files {
    pub sizes: Sizes,
    /// Both count from the start of the process.
    pub bytes_written: u64,
    pub syncs: u64,
    disk: Box<dyn Disk + Send>,
}

impl Files {
    pub fn new(disk: Box<dyn Disk + Send>) -> Self {
        let segment = disk.segment_size().max(8 << 10);
        let part = |divisor| (segment / divisor) as usize;
        let page = part(32).min(LARGEST_PAGE);
        let sizes = Sizes {
            segment,
            page,
            piece: part(16),
            slice: part(4),
            commit: part(64),
            sector: part(1024),
        };
        Self { sizes, bytes_written: 0, syncs: 0, disk }
    }

    pub fn directory(&self) -> PathBuf {
        self.disk.directory().into()
    }

    pub fn path(&self, name: Name) -> PathBuf {
        self.disk.directory().join(name.text())
    }

    pub fn mixed(&self, name: Name) -> Error {
        let cause = io::Error::other("the log files here come from more than one data directory");
        self.failed("use", Some(name), cause)
    }

    pub fn full(&self) -> Error {
        self.failed("write to", None, ErrorKind::StorageFull.into())
    }

    fn failed(&self, action: &'static str, name: Option<Name>, cause: io::Error) -> Error {
        let path = name.map_or_else(|| self.directory(), |name| self.path(name));
        Error::Io { action, path, cause }
    }

    fn fitted(&self, result: io::Result<()>, name: Name) -> Result<bool, Error> {
        match result {
            Ok(()) => Ok(true),
            Err(cause) => match cause.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Ok(false),
                _ => Err(self.failed("write", Some(name), cause)),
            },
        }
    }

    pub fn salt(&mut self) -> Result<u32, Error> {
        self.disk.salt().map_err(|cause| self.failed("get a random number for", None, cause))
    }

    pub fn space(&self) -> Result<Space, Error> {
        self.disk.space().map_err(|cause| self.failed("measure the free space of", None, cause))
    }

    pub fn needs_polling(&self) -> bool {
        self.disk.needs_polling()
    }

    pub fn check_exists(&self, name: Name) -> Result<(), Error> {
        match self.disk.still_has(&name.text()) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::Vanished { directory: self.directory() }),
            Err(cause) => Err(self.failed("look for", Some(name), cause)),
        }
    }

    /// The store's own files and their lengths, in order.
    pub fn list(&mut self) -> Result<Vec<(Name, u64)>, Error> {
        let mut files = self.disk.list().map_err(|cause| self.failed("list", None, cause))?;
        files.sort_unstable();
        Ok(files.iter().filter_map(|(name, length)| Some((Name::parse(name)?, *length))).collect())
    }

    pub fn create_empty(&mut self, name: Name) -> Result<(), Error> {
        let result = self.disk.allocate(&name.text(), 0);
        result.map_err(|cause| self.failed("create", Some(name), cause))
    }

    /// Creates a file the size of a segment. Returns `false` if the disk is full.
    pub fn allocate(&mut self, name: Name) -> Result<bool, Error> {
        let result = self.disk.allocate(&name.text(), self.sizes.segment);
        let found = self.fitted(result, name)?;
        if !found {
            self.remove(name)?;
        }
        Ok(found)
    }

    /// Returns `false` if the disk is full.
    pub fn write(&mut self, name: Name, offset: u64, bytes: &[u8]) -> Result<bool, Error> {
        let result = self.disk.write(&name.text(), offset, bytes);
        self.bytes_written += result.as_ref().map_or(0, |()| bytes.len() as u64);
        self.fitted(result, name)
    }

    /// Returns `false` if the disk is full.
    pub fn rename(&mut self, from: Name, to: Name) -> Result<bool, Error> {
        let result = self.disk.rename(&from.text(), &to.text());
        self.fitted(result, to)
    }

    /// Returns `false` if the bytes are not cached and `wait` does not allow waiting for them.
    pub fn read(&mut self, name: Name, at: u64, out: &mut [u8], wait: Wait) -> Result<bool, Error> {
        match self.disk.read(&name.text(), at, out, wait) {
            Ok(()) => Ok(true),
            Err(cause) => match cause.kind() {
                ErrorKind::WouldBlock if wait != Wait::Yes => Ok(false),
                ErrorKind::UnexpectedEof => Err(Error::Damaged { path: self.path(name) }),
                _ => Err(Error::Unreadable { path: self.path(name), cause }),
            },
        }
    }

    pub fn truncate(&mut self, name: Name, length: u64) -> Result<(), Error> {
        let result = self.disk.truncate(&name.text(), length);
        result.map_err(|cause| self.failed("shorten", Some(name), cause))
    }

    pub fn remove(&mut self, name: Name) -> Result<(), Error> {
        match self.disk.remove(&name.text()) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(self.failed("remove", Some(name), cause))
            }
            _ => Ok(()),
        }
    }

    /// Returns whether the sync has finished already.
    pub fn start_sync(&mut self, names: &[Name], directory: bool) -> Result<bool, Error> {
        // A sync of a deleted file succeeds, and would confirm what no start can find.
        names.iter().try_for_each(|&name| self.check_exists(name))?;
        let names: Vec<_> = names.iter().map(|name| name.text()).collect();
        self.syncs += 1;
        self.disk.start_sync(&names, directory).map_err(|cause| self.failed("sync", None, cause))
    }

    /// Syncs these files and the directory, and waits until that is done.
    pub fn sync_now(&mut self, names: &[Name]) -> Result<(), Error> {
        if !self.start_sync(names, true)? {
            self.finish_sync(Wait::Yes)?;
        }
        Ok(())
    }

    /// Copies some bytes of one file to the offset `at` of another. Returns `false` if the disk is
    /// full.
    pub fn copy(
        &mut self,
        from: Name,
        offsets: Range<u64>,
        to: Name,
        at: u64,
    ) -> Result<bool, Error> {
        let mut bytes = vec![0; (offsets.end - offsets.start) as usize];
        self.read(from, offsets.start, &mut bytes, Wait::Yes)?;
        self.write(to, at, &bytes)
    }

    /// A failed sync is never tried again: the kernel may have dropped what it could not write.
    pub fn finish_sync(&mut self, wait: Wait) -> Result<bool, Error> {
        self.disk.finish_sync(wait).map_err(|cause| self.failed("sync", None, cause))
    }
}
