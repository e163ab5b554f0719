//! The names of the files in a data directory.

/// Every file that the store makes. No name comes from a client.
#[derive(Clone, Copy, PartialEq)]
pub enum Name {
    /// Empty; gives the version of the directory.
    Format(u64),
    /// The part of the log from `start` on.
    Segment { start: u64, salt: u32 },
    /// Empty; its name says where to replay from.
    Checkpoint(Marker),
    /// Space reserved for a future segment.
    Spare(u64),
    /// A copy of damaged bytes from this position, for the operator.
    Damaged(u64),
    /// Empty; the directory is a backup that lacks some of its files.
    UnfinishedBackup,
}

/// The fields in the checkpoint file's name. They are kept outside the log so that they survive the
/// loss of its end.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Marker {
    /// Where replay starts.
    pub start: u64,
    /// The log is known to be synced up to here.
    pub synced: u64,
    /// `None` until the first checkpoint after an upgrade from format 1.
    pub latest: Option<Latest>,
}

/// The positions of the last segment and the last revocation in the synced part of the log.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Latest {
    pub segment: u64,
    pub revocation: u64,
}

impl Name {
    pub fn text(self) -> String {
        match self {
            Self::Format(version) => format!("format-{version}"),
            Self::Segment { start, salt } => format!("log-{start:016x}-{salt:08x}"),
            Self::Checkpoint(Marker { start, synced, latest }) => {
                let latest = latest.map(|it| format!("-{:x}-{:x}", it.segment, it.revocation));
                format!("checkpoint-{start:016x}-{synced:016x}{}", latest.unwrap_or_default())
            }
            Self::Damaged(position) => format!("damaged-{position:016x}"),
            Self::UnfinishedBackup => "unfinished-backup".into(),
            Self::Spare(number) => format!("spare-{number}"),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once('-')?;
        let radix = if matches!(kind, "format" | "spare") { 10 } else { 16 };
        // The top bit must be clear, so that adding a length to a position cannot overflow.
        let number = |digits| u64::from_str_radix(digits, radix).ok().filter(|n| n >> 63 == 0);
        let numbers: Vec<_> = rest.split('-').map_while(number).collect();
        let name = match (kind, &numbers[..]) {
            ("format", &[version]) => Self::Format(version),
            ("log", &[start, salt]) => Self::Segment { start, salt: salt as u32 },
            ("checkpoint", &[start, synced]) => {
                Self::Checkpoint(Marker { start, synced, latest: None })
            }
            ("checkpoint", &[start, synced, segment, revocation]) => Self::Checkpoint(Marker {
                start,
                synced,
                latest: Some(Latest { segment, revocation }),
            }),
            ("spare", &[number]) => Self::Spare(number),
            ("damaged", &[position]) => Self::Damaged(position),
            ("unfinished", _) => Self::UnfinishedBackup,
            _ => return None,
        };
        (name.text() == text).then_some(name)
    }
}
