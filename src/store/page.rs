//! A page: the state of up to 1,024 consecutive entries of a lane.
//!
//! A page always stays in memory, while its bytes (a chunk) may be on disk. So taking, settling
//! and putting back never read the disk. A slot is ready, or held, or in neither set and gone.

use super::Counts;
use super::cache::ChunkKey;
use super::history::History;
use super::slots::{SLOTS_PER_PAGE, Slots};

/// In a packed chunk each entry starts with its slot (2 bytes), length (2) and weight (4).
const ENTRY_HEADER: usize = 8;

#[derive(Clone, Copy)]
pub enum Layout {
    /// Small entries, one after another. `cursor` is the offset of the one found last.
    Packed { cursor: u32 },
    /// One large entry, whose chunk other lanes may share.
    Single { weight: u32 },
}

pub struct Page {
    /// The sequence of slot 0.
    pub first: u64,
    pub chunk: ChunkKey,
    pub layout: Layout,
    /// How many slots have been used.
    pub count: u16,
    /// How many entries the chunk holds, settled ones included.
    pub stored: u16,
    pub ready: Slots,
    pub held: Slots,
    pub ready_weight: u64,
    pub held_weight: u64,
    /// The entries, ready or held, that come back after a restart.
    pub persistent: Slots,
    pub persistent_weight: u64,
    held_persistent_weight: u64,
    pub history: Option<Box<History>>,
    /// Whether further entries may join.
    pub open: bool,
    /// Whether the next commit will state this page.
    pub changed: bool,
    /// Whether the log believes that this page has entries.
    pub logged: bool,
}

impl Page {
    #[inline]
    pub fn new(first: u64, chunk: ChunkKey, layout: Layout) -> Self {
        Self {
            first,
            chunk,
            layout,
            count: 0,
            stored: 0,
            ready: Slots::default(),
            held: Slots::default(),
            ready_weight: 0,
            held_weight: 0,
            persistent: Slots::default(),
            persistent_weight: 0,
            held_persistent_weight: 0,
            history: None,
            open: matches!(layout, Layout::Packed { .. }),
            changed: false,
            logged: false,
        }
    }

    /// The sequence after the last slot used.
    #[inline]
    pub fn end(&self) -> u64 {
        self.first + u64::from(self.count)
    }

    #[inline]
    pub fn slot_of(&self, sequence: u64) -> Option<u16> {
        let slot = sequence.wrapping_sub(self.first);
        (slot < self.count.into()).then_some(slot as u16)
    }

    #[inline]
    pub fn has_no_slot(&self) -> bool {
        self.count == SLOTS_PER_PAGE
    }

    #[inline]
    pub fn live(&self) -> u16 {
        self.ready.len() + self.held.len()
    }

    #[inline]
    pub fn is_live(&self, slot: u16) -> bool {
        self.held.contains(slot) || self.ready.contains(slot)
    }

    pub fn counts(&self) -> Counts {
        let Self { ready_weight, held_weight, .. } = *self;
        Counts {
            ready: self.ready.len().into(),
            ready_weight,
            held: self.held.len().into(),
            held_weight,
        }
    }

    /// Whether so much of the chunk is settled that copying the rest pays.
    pub fn is_sparse(&self) -> bool {
        self.live() <= self.stored / 4
    }

    #[inline]
    pub fn push(&mut self, weight: u32, persistent: bool) {
        self.ready.insert(self.count);
        self.ready_weight += u64::from(weight);
        if persistent {
            self.persistent.insert(self.count);
            self.persistent_weight += u64::from(weight);
        }
        self.count += 1;
        self.stored += 1;
    }

    /// Says whether the entry was ready.
    #[inline(always)]
    pub fn take(&mut self, slot: u16, weight: u32) -> bool {
        let was_ready = self.ready.remove(slot);
        if was_ready {
            self.held.insert(slot);
            self.ready_weight -= u64::from(weight);
            self.held_weight += u64::from(weight);
            if self.persistent.contains(slot) {
                self.held_persistent_weight += u64::from(weight);
            }
        }
        was_ready
    }

    /// Says whether the entry was held. The caller then settles it or makes it ready.
    #[inline]
    pub fn release(&mut self, slot: u16, weight: u32) -> bool {
        let was_held = self.held.remove(slot);
        if was_held {
            self.held_weight -= u64::from(weight);
            if self.persistent.contains(slot) {
                self.held_persistent_weight -= u64::from(weight);
            }
        }
        was_held
    }

    /// Forgets that a held entry was delivered or marked. Returns whether it was either.
    pub fn clear_held_history(&mut self, slot: u16) -> bool {
        self.history.as_mut().is_some_and(|history| history.release(slot))
    }

    #[inline]
    pub fn returns_of(&self, slot: u16) -> u32 {
        self.history.as_ref().map_or(0, |history| history.returns_of(slot))
    }

    pub fn purge(&mut self) {
        (self.ready, self.ready_weight) = (Slots::default(), 0);
        self.persistent = self.held.iter().filter(|&slot| self.persistent.contains(slot)).collect();
        self.persistent_weight = self.held_persistent_weight;
    }

    /// Whether a packed chunk that came from disk has the entries that this page counts on.
    pub fn agrees_with(&self, chunk: &[u8]) -> bool {
        let (mut live, mut weight) = (0, 0);
        for entry in Packed::all(chunk) {
            live += usize::from(self.is_live(entry.slot));
            weight += if self.persistent.contains(entry.slot) { entry.weight.into() } else { 0 };
        }
        Packed::check(chunk, 0).is_some()
            && (live, weight) == (self.live().into(), self.persistent_weight)
    }

    /// A copy of a packed chunk without its settled entries, to take its place.
    pub fn compact(&mut self, chunk: &[u8]) -> Vec<u8> {
        let live = || Packed::all(chunk).filter(|entry| self.is_live(entry.slot));
        let mut kept = Vec::with_capacity(live().map(|entry| entry.size()).sum());
        live().for_each(|entry| entry.write(&mut kept));
        self.layout = Layout::Packed { cursor: 0 };
        self.stored = self.live();
        kept
    }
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
    pub fn find(bytes: &'a [u8], cursor: &mut u32, slot: u16) -> Self {
        loop {
            let entry = Self::read(&bytes[*cursor as usize..]).expect("a live entry is stored");
            if entry.slot == slot {
                return entry;
            }
            assert!(entry.slot < slot || *cursor > 0, "a live entry is stored");
            *cursor = if entry.slot < slot { *cursor + entry.size() as u32 } else { 0 };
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

    #[inline]
    pub fn write(&self, chunk: &mut Vec<u8>) {
        let length = self.bytes.len() as u64;
        let header = u64::from(self.slot) | length << 16 | u64::from(self.weight) << 32;
        chunk.extend_from_slice(&header.to_le_bytes());
        chunk.extend_from_slice(self.bytes);
    }
}
