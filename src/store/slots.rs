//! A set of a page's slots. Entries mostly come and go in order, so the set is mostly one run and
//! needs no allocation.

/// The most entries that a page holds.
pub const SLOTS_PER_PAGE: u16 = 1024;

#[derive(Clone)]
pub enum Slots {
    Run { start: u16, end: u16 },
    Scattered(Box<Bitmap>),
}

#[derive(Clone, Default)]
pub struct Bitmap {
    words: [u64; SLOTS_PER_PAGE as usize / 64],
    count: u16,
}

impl Default for Slots {
    fn default() -> Self {
        Self::Run { start: 0, end: 0 }
    }
}

impl Slots {
    #[inline]
    pub fn len(&self) -> u16 {
        match self {
            Self::Run { start, end } => end - start,
            Self::Scattered(bitmap) => bitmap.count,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn contains(&self, slot: u16) -> bool {
        match self {
            Self::Run { start, end } => (*start..*end).contains(&slot),
            Self::Scattered(bitmap) => bitmap.words[usize::from(slot / 64)] >> (slot % 64) & 1 == 1,
        }
    }

    /// The lowest member that is at least `slot`.
    #[inline]
    pub fn first_from(&self, slot: u16) -> Option<u16> {
        match self {
            Self::Run { start, end } => Some(slot.max(*start)).filter(|slot| slot < end),
            Self::Scattered(bitmap) => bitmap.first_from(slot),
        }
    }

    /// The first slot after the member `slot` that is not a member.
    pub fn end_of_run(&self, slot: u16) -> u16 {
        match self {
            Self::Run { end, .. } => *end,
            _ => (slot..SLOTS_PER_PAGE).find(|&it| !self.contains(it)).unwrap_or(SLOTS_PER_PAGE),
        }
    }

    /// The slot after the highest member.
    pub fn end(&self) -> u16 {
        match self {
            Self::Run { end, .. } => *end,
            Self::Scattered(_) => self.iter().last().map_or(0, |last| last + 1),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> {
        std::iter::successors(self.first_from(0), |slot| self.first_from(slot + 1))
    }

    /// `slot` must not be a member yet.
    #[inline]
    pub fn insert(&mut self, slot: u16) {
        match self {
            Self::Run { end, .. } if *end == slot => *end += 1,
            Self::Run { start, end } if start == end => (*start, *end) = (slot, slot + 1),
            Self::Run { start, .. } if *start == slot + 1 => *start = slot,
            _ => self.flip(slot),
        }
    }

    /// Returns whether `slot` was a member.
    #[inline]
    pub fn remove(&mut self, slot: u16) -> bool {
        if !self.contains(slot) {
            return false;
        }
        match self {
            Self::Run { start, .. } if *start == slot => *start += 1,
            _ => self.flip(slot),
        }
        true
    }

    fn flip(&mut self, slot: u16) {
        let mut bitmap = match std::mem::take(self) {
            Self::Scattered(bitmap) => bitmap,
            Self::Run { start, end } => {
                let mut bitmap = Box::<Bitmap>::default();
                (start..end).for_each(|member| bitmap.flip(member));
                bitmap
            }
        };
        bitmap.flip(slot);
        if bitmap.count > 0 {
            *self = Self::Scattered(bitmap);
        }
    }
}

impl FromIterator<u16> for Slots {
    fn from_iter<I: IntoIterator<Item = u16>>(members: I) -> Self {
        let mut slots = Self::default();
        members.into_iter().for_each(|slot| slots.insert(slot));
        slots
    }
}

impl Bitmap {
    fn flip(&mut self, slot: u16) {
        let (word, bit) = (&mut self.words[usize::from(slot / 64)], 1 << (slot % 64));
        *word ^= bit;
        self.count = if *word & bit == 0 { self.count - 1 } else { self.count + 1 };
    }

    fn first_from(&self, mut slot: u16) -> Option<u16> {
        loop {
            let rest = self.words.get(usize::from(slot / 64))? >> (slot % 64);
            if rest != 0 {
                return Some(slot + rest.trailing_zeros() as u16);
            }
            slot = (slot / 64 + 1) * 64;
        }
    }
}
