//! Reading part of a packed chunk, instead of all of it.
//!
//! On disk a chunk is checksummed only as a whole. So when a chunk that will be read again leaves
//! memory, it keeps a block index: where each block of entries starts, and the running checksum
//! there. Any span of blocks can then be read and verified alone, and cached as an excerpt. The
//! index is never saved; a chunk that has none is loaded whole.

use std::ops::Range;

use super::packed::{Cursor, Packed};

/// The smallest block. A block holds whole entries, so a larger entry is a block of its own.
const SMALLEST_BLOCK: usize = 512;
/// New blocks double in size each time all indexes together have grown by this many bytes, so that
/// the indexes of a vast backlog stay small.
const DOUBLING_STEP: usize = 8 << 20;
/// A boundary keeps its slot in these low bits, and its offset above them.
const SLOT_BITS: u32 = 11;

/// How the caller moves through a lane, which decides how much is worth reading at once.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    #[default]
    Sequential,
    Random,
}

/// A place between two entries of a chunk.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Boundary {
    offset_and_slot: u32,
    /// The CRC-32 of all bytes before this place.
    checksum: u32,
}

impl Boundary {
    fn offset(self) -> usize {
        (self.offset_and_slot >> SLOT_BITS) as usize
    }

    /// Entries before this place have lower slots, and entries after it do not.
    fn slot(self) -> u16 {
        (self.offset_and_slot % (1 << SLOT_BITS)) as u16
    }

    /// The checksum of all bytes up to the end of `following`.
    fn checksum_through(self, following: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(following);
        hasher.finalize()
    }
}

/// One or more consecutive blocks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    start: Boundary,
    end: Boundary,
}

impl Span {
    pub fn offsets(self) -> Range<usize> {
        self.start.offset()..self.end.offset()
    }

    pub fn slots(self) -> Range<u16> {
        self.start.slot()..self.end.slot()
    }

    /// Whether `bytes` are what the chunk held here when it was indexed.
    pub fn matches(self, bytes: &[u8]) -> bool {
        self.start.checksum_through(bytes) == self.end.checksum
    }
}

/// The bytes of a span, read back from disk.
struct Excerpt {
    slots: Range<u16>,
    bytes: Vec<u8>,
    /// The offset in `bytes` of the entry that was found last.
    cursor: Cursor,
    /// Its last entry has been fetched.
    is_used_up: bool,
}

pub struct BlockIndex {
    /// The start of the chunk, and then the end of each block.
    boundaries: Vec<Boundary>,
    excerpts: Vec<Excerpt>,
    /// The offsets of the bytes that were last in the cache. It decides how much is read next.
    pub last_read: Range<usize>,
}

impl BlockIndex {
    pub fn new() -> Self {
        Self { boundaries: vec![Boundary::default()], excerpts: Vec::new(), last_read: 0..0 }
    }

    /// How many bytes of the chunk it covers.
    pub fn covered(&self) -> usize {
        self.end().offset()
    }

    fn end(&self) -> Boundary {
        self.boundaries[self.boundaries.len() - 1]
    }

    /// The memory that it takes without its excerpts.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.boundaries.len() * size_of::<Boundary>()
    }

    /// Covers the next `bytes` of the chunk. All indexes together now take `total_size` bytes.
    pub fn extend(&mut self, mut bytes: &[u8], total_size: usize) {
        let block_size = SMALLEST_BLOCK << (total_size / DOUBLING_STEP).min(8);
        let mut length = 0;
        for entry in Packed::all(bytes) {
            length += entry.size();
            if length >= block_size || length == bytes.len() {
                let (start, (block, rest)) = (self.end(), bytes.split_at(length));
                let offset = (start.offset() + length) as u32;
                self.boundaries.push(Boundary {
                    offset_and_slot: offset << SLOT_BITS | u32::from(entry.slot + 1),
                    checksum: start.checksum_through(block),
                });
                (bytes, length) = (rest, 0);
            }
        }
        self.boundaries.shrink_to_fit();
    }

    pub fn blocks(&self) -> impl Iterator<Item = Span> {
        self.boundaries.windows(2).map(|pair| Span { start: pair[0], end: pair[1] })
    }

    /// The span to read for the entry in `slot`, or `None` if the index does not cover it.
    ///
    /// A reader that used up its last span gets twice as much. One whose span was evicted first
    /// gets as much as it managed to use. So many readers share the cache without being counted.
    pub fn span_for(&self, slot: u16, access: Access) -> Option<Span> {
        let after = self.boundaries.partition_point(|boundary| boundary.slot() <= slot);
        let (start, ends) = (self.boundaries[after - 1], &self.boundaries[after..]);
        let length = match (start.offset(), &self.last_read) {
            (offset, last) if last.contains(&offset) && access == Access::Sequential => {
                offset - last.start
            }
            (offset, last) if offset == last.end && !last.is_empty() => 2 * last.len(),
            _ if access == Access::Random => 0,
            (_, last) if last.is_empty() => self.covered(),
            (_, last) => last.len(),
        };
        let fitting = ends.partition_point(|end| end.offset() <= start.offset() + length);
        Some(Span { start, end: *ends.get(fitting.saturating_sub(1))? })
    }

    /// Caches the bytes of a span, in place of the excerpts that are used up.
    pub fn add_excerpt(&mut self, span: Span, bytes: Vec<u8>) {
        self.excerpts.retain(|excerpt| !excerpt.is_used_up);
        self.excerpts.push(Excerpt {
            slots: span.slots(),
            bytes,
            cursor: Cursor::default(),
            is_used_up: false,
        });
        self.last_read = span.offsets();
    }

    /// The memory that its excerpts take.
    pub fn cached_size(&self) -> usize {
        self.excerpts.iter().map(|excerpt| size_of::<Excerpt>() + excerpt.bytes.capacity()).sum()
    }

    /// Returns the memory that this frees.
    pub fn drop_excerpts(&mut self) -> usize {
        let size = self.cached_size();
        self.excerpts = Vec::new();
        size
    }

    pub fn has_excerpt_for(&self, slot: u16) -> bool {
        self.excerpts.iter().rev().any(|excerpt| excerpt.slots.contains(&slot))
    }

    /// The live entry in `slot`, if an excerpt has it.
    pub fn find(&mut self, slot: u16) -> Option<Packed<'_>> {
        let excerpt = self.excerpts.iter_mut().rfind(|excerpt| excerpt.slots.contains(&slot))?;
        excerpt.is_used_up |= slot + 1 == excerpt.slots.end;
        Some(Packed::find(&excerpt.bytes, &mut excerpt.cursor, slot))
    }
}
