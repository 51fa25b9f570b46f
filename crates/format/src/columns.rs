//! Sets of columns: exact ones, and the lossy mask that a note holds.

/// A column's number in its table, from 1.
pub type Column = u16;

/// Columns folded into 15 bits: column `n` is bit `n % 15`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mask(u16);

impl Mask {
    pub const EMPTY: Self = Self(0);
    pub const ALL: Self = Self(0x7fff);

    pub fn of(columns: impl IntoIterator<Item = Column>) -> Self {
        Self(columns.into_iter().fold(0, |bits, n| bits | 1 << (n % 15)))
    }

    /// Keeps the low 15 bits.
    #[inline]
    pub fn from_bits(bits: u32) -> Self {
        Self(bits as u16 & Self::ALL.0)
    }

    pub fn bits(self) -> u16 {
        self.0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// An exact set of numbers below `64 * WORDS`, with no allocation.
#[derive(Clone, Copy, Debug)]
pub struct SmallSet<const WORDS: usize>([u64; WORDS]);

/// Holds any columns of the widest table, which has 1,600.
pub type ColumnSet = SmallSet<26>;
/// Holds any line pointer numbers of a table page, which has at most 291.
pub type OffsetSet = SmallSet<5>;

impl<const WORDS: usize> FromIterator<u16> for SmallSet<WORDS> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = u16>>(numbers: I) -> Self {
        let mut set = Self::EMPTY;
        numbers.into_iter().for_each(|n| set.insert(n));
        set
    }
}

impl<const WORDS: usize> SmallSet<WORDS> {
    pub const EMPTY: Self = Self([0; WORDS]);

    #[inline]
    pub fn insert(&mut self, n: u16) {
        self.0[usize::from(n / 64)] |= 1 << (n % 64);
    }

    #[inline]
    pub fn contains(&self, n: u16) -> bool {
        let word = self.0.get(usize::from(n / 64));
        word.is_some_and(|word| word >> (n % 64) & 1 == 1)
    }

    /// Number `n` as bit `n % 64`. Sets that have no such bit in common are disjoint.
    #[inline]
    pub fn folded(&self) -> u64 {
        self.0.iter().fold(0, |bits, word| bits | word)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0 == [0; WORDS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_folds_columns_fifteen_apart() {
        assert_eq!(Mask::of([2]).bits(), 0b100);
        assert_eq!(Mask::of([15]).bits(), 1);
        assert!(Mask::of([2]).meets(Mask::of([17])));
        assert!(!Mask::of([2]).meets(Mask::of([3, 16])));
        assert_eq!(Mask::of(1..=1600), Mask::ALL);
    }

    #[test]
    fn a_set_holds_the_last_column_and_denies_what_is_beyond() {
        let mut set = ColumnSet::EMPTY;
        assert!(set.is_empty());
        set.insert(1600);
        set.insert(64);
        assert!(set.contains(1600) && set.contains(64));
        assert!(!set.contains(63) && !set.contains(u16::MAX));
        assert_eq!(set.len(), 2);
    }
}
