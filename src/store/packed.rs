//! How small entries are packed into a chunk, one after another.

use super::slots::SLOTS_PER_PAGE;

/// In a packed chunk each entry starts with its slot (2 bytes), length (2) and weight (4).
const ENTRY_HEADER: usize = 8;

/// The offsets of the entry that was found last, and of an earlier one: the one before it, if known.
///
/// A caller may look at the next entry before it reads this one. Without `previous`, each such read
/// would search the chunk from its start.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    current: u32,
    previous: u32,
}

/// One entry of a packed chunk.
pub struct Packed<'a> {
    pub slot: u16,
    pub weight: u32,
    pub bytes: &'a [u8],
}

impl<'a> Packed<'a> {
    /// The entries of a chunk, or of one of its extents.
    pub fn all(mut chunk: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let entry = Self::read(chunk)?;
            chunk = &chunk[entry.size()..];
            Some(entry)
        })
    }

    /// The entry in `slot`, which `bytes` must have. The search starts at `cursor`, and leaves it
    /// at the entry, so reading in order takes one step each time.
    pub fn find(bytes: &'a [u8], cursor: &mut Cursor, slot: u16) -> Self {
        loop {
            let Cursor { current, previous } = *cursor;
            let entry = Self::read(&bytes[current as usize..]).expect("a live entry is stored");
            if entry.slot == slot {
                return entry;
            }
            assert!(entry.slot < slot || current > 0, "a live entry is stored");
            *cursor = if entry.slot < slot {
                Cursor { current: current + entry.size() as u32, previous: current }
            } else {
                Cursor { current: previous, previous: 0 }
            };
        }
    }

    /// The slot after the last, if `bytes` are whole entries in rising slots from `next` on.
    pub fn check(bytes: &[u8], mut next: u16) -> Option<u16> {
        let mut size = 0;
        for entry in Packed::all(bytes) {
            next = (entry.slot >= next).then_some(entry.slot + 1)?;
            size += entry.size();
        }
        (size == bytes.len()).then_some(next)
    }

    #[inline(always)]
    fn read(chunk: &'a [u8]) -> Option<Self> {
        let (header, rest) = chunk.split_first_chunk()?;
        let header = u64::from_le_bytes(*header);
        let (slot, bytes) = (header as u16, rest.get(..usize::from((header >> 16) as u16))?);
        (slot < SLOTS_PER_PAGE).then_some(Self { slot, weight: (header >> 32) as u32, bytes })
    }

    #[inline]
    pub fn size(&self) -> usize {
        ENTRY_HEADER + self.bytes.len()
    }

    #[inline(always)]
    pub fn write(&self, chunk: &mut Vec<u8>) {
        let length = self.bytes.len() as u64;
        let header = u64::from(self.slot) | length << 16 | u64::from(self.weight) << 32;
        chunk.extend_from_slice(&header.to_le_bytes());
        chunk.extend_from_slice(self.bytes);
    }
}
