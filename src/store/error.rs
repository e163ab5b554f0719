//! What stops the store, in words for the operator.

use std::path::PathBuf;
use std::{fmt, io};

use super::format::VERSION;

#[derive(Debug)]
pub enum Error {
    /// The operating system refused; `action` completes "cannot ...".
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    Locked {
        directory: PathBuf,
    },
    /// The directory, or a file that is being written, is no longer where the next start will look.
    Vanished {
        directory: PathBuf,
    },
    UnknownFormat {
        directory: PathBuf,
        version: u64,
    },
    UnfinishedBackup {
        directory: PathBuf,
    },
    /// A start needs a file that is not there.
    Missing {
        path: PathBuf,
    },
    /// Damage may have undone a revocation, so going on could let in someone who was shut out.
    RevocationLost {
        directory: PathBuf,
    },
    /// A read failed. This stops a start, but a running store tries again later.
    Unreadable {
        path: PathBuf,
        cause: io::Error,
    },
    /// Bytes that were once synced are wrong. The store deals with this itself.
    Damaged {
        path: PathBuf,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io { action, path, cause } => {
                write!(formatter, "cannot {action} {}: {cause}", path.display())
            }
            Self::Locked { directory } => write!(
                formatter,
                "another broker is using the data directory {}; stop it, or choose another \
                 directory",
                directory.display()
            ),
            Self::Vanished { directory } => write!(
                formatter,
                "the data directory {}, or a file in it, was deleted, moved or replaced while in \
                 use, so nothing more can be saved",
                directory.display()
            ),
            Self::UnknownFormat { directory, version } => write!(
                formatter,
                "the data directory {} has format {version}, but this release reads formats up \
                 to {VERSION}; run a newer release",
                directory.display()
            ),
            Self::UnfinishedBackup { directory } => write!(
                formatter,
                "{} is a backup that was not finished; empty it, and take the backup again",
                directory.display()
            ),
            Self::Missing { path } => write!(
                formatter,
                "{} is missing; put it back, restore a backup, or run `leveret repair` to go on \
                 without what it held",
                path.display()
            ),
            Self::RevocationLost { directory } => write!(
                formatter,
                "damage in {} may have undone a change to a user, such as a deletion or a new \
                 password; restore a backup, or run `leveret repair` and then check the users and \
                 their permissions",
                directory.display()
            ),
            Self::Unreadable { path, cause } => {
                write!(formatter, "cannot read {}: {cause}", path.display())
            }
            Self::Damaged { path } => write!(formatter, "{} is damaged", path.display()),
        }
    }
}

impl std::error::Error for Error {}
