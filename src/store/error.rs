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
    /// Bytes that were once synced are wrong or missing.
    Damaged {
        directory: PathBuf,
        file: String,
        offset: u64,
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
            Self::Damaged { directory, file, offset } => write!(
                formatter,
                "{} is damaged or missing at byte {offset}; restore a backup, or copy the \
                 directory and run `leveret repair --data-dir {}` to save what can be saved",
                directory.join(file).display(),
                directory.display()
            ),
        }
    }
}

impl std::error::Error for Error {}
