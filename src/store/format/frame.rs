//! Frames: the checksummed units that the log is made of.

use std::ops::Range;

use super::take_array;
use crate::store::chunk::Extent;

/// A checksum (4 bytes), the low half of the position (4), the body's length (4), the position
/// known to be synced (8) and the kind (1).
pub const FRAME_HEADER: usize = 21;
/// A data frame's body starts with its chunk (8 bytes) and its offset in that chunk (4).
pub const DATA_OVERHEAD: usize = FRAME_HEADER + 12;

#[derive(Clone, Copy)]
pub enum Frame<'a> {
    /// Bytes of a chunk. They mean nothing until a commit names the chunk.
    Data { chunk: u64, offset: u32, bytes: &'a [u8] },
    /// Statements that take effect together.
    Commit(&'a [u8]),
    /// A clean stop. Its statements apply only if it is the last frame.
    Closed(&'a [u8]),
    /// Bytes that mean nothing. The header still says how far the log was synced.
    Padding(&'a [u8]),
}

/// Where a frame lies. The checksum covers it, so that neither the old contents of a recycled file
/// nor a message that imitates a frame can be mistaken for one.
#[derive(Clone, Copy)]
pub struct Place {
    pub position: u64,
    pub salt: u32,
}

impl Place {
    fn checksum(self, bytes: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.salt);
        hasher.update(&self.position.to_le_bytes());
        hasher.update(bytes);
        hasher.finalize().to_le_bytes()
    }

    /// The size of the frame at the front of `bytes`, if its header says that it belongs here.
    pub fn claimed_size(self, bytes: &[u8]) -> Option<usize> {
        let mut rest = bytes.get(4..FRAME_HEADER)?;
        if take_array(&mut rest)? != (self.position as u32).to_le_bytes() {
            return None;
        }
        FRAME_HEADER.checked_add(u32::from_le_bytes(take_array(&mut rest)?) as usize)
    }
}

impl<'a> Frame<'a> {
    pub fn size(self) -> usize {
        match self {
            Self::Data { bytes, .. } => DATA_OVERHEAD + bytes.len(),
            Self::Commit(bytes) | Self::Closed(bytes) | Self::Padding(bytes) => {
                FRAME_HEADER + bytes.len()
            }
        }
    }

    /// The size that a header gives for its frame, whether or not the frame is sound.
    pub fn size_in(header: &[u8; FRAME_HEADER]) -> u64 {
        let length = u32::from_le_bytes([header[8], header[9], header[10], header[11]]);
        FRAME_HEADER as u64 + u64::from(length)
    }

    pub fn write(self, place: Place, synced: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 4]);
        out.extend((place.position as u32).to_le_bytes());
        out.extend(((self.size() - FRAME_HEADER) as u32).to_le_bytes());
        out.extend(synced.to_le_bytes());
        let (kind, bytes) = match self {
            Self::Data { bytes, .. } => (b'D', bytes),
            Self::Commit(bytes) => (b'C', bytes),
            Self::Closed(bytes) => (b'Z', bytes),
            Self::Padding(bytes) => (b'P', bytes),
        };
        out.push(kind);
        if let Self::Data { chunk, offset, .. } = self {
            out.extend(chunk.to_le_bytes());
            out.extend(offset.to_le_bytes());
        }
        out.extend_from_slice(bytes);
        let checksum = place.checksum(&out[start + 4..]);
        out[start..start + 4].copy_from_slice(&checksum);
    }

    /// The whole frame at the front of `bytes`, and the synced position in its header.
    pub fn read(place: Place, bytes: &'a [u8]) -> Option<(Self, u64)> {
        let bytes = bytes.get(..place.claimed_size(bytes)?)?;
        let mut rest = &bytes[12..];
        let synced = u64::from_le_bytes(take_array(&mut rest)?);
        let frame = match take_array(&mut rest)? {
            [b'D'] => Self::Data {
                // This id and all later ones must fit in the 63 bits that a statement allows.
                chunk: Some(u64::from_le_bytes(take_array(&mut rest)?))
                    .filter(|id| id >> 62 == 0)?,
                offset: u32::from_le_bytes(take_array(&mut rest)?),
                bytes: rest,
            },
            [b'C'] => Self::Commit(rest),
            [b'Z'] => Self::Closed(rest),
            [b'P'] => Self::Padding(rest),
            _ => return None,
        };
        let is_sound = synced <= place.position && bytes[..4] == place.checksum(&bytes[4..]);
        is_sound.then_some((frame, synced))
    }
}

impl Extent {
    /// The size of its frame.
    pub fn size(self) -> u64 {
        DATA_OVERHEAD as u64 + u64::from(self.length)
    }

    pub fn positions(self) -> Range<u64> {
        self.position..self.position + self.size()
    }
}
