//! The set of columns whose change keeps heap from linking an update.

use super::{Rel, compat};
use pgrx::pg_sys;
use warm_format::Column;

/// The server's sets count from its lowest system column.
const fn bit_of(column: i32) -> usize {
    (column - pg_sys::FirstLowInvalidHeapAttributeNumber) as usize
}

/// `tableoid`, which no index has and no update changes. Its bit tells a masked set from one
/// that the server has made since, and keeps it from being empty, which a set may not be.
const OURS: u64 = 1 << bit_of(pg_sys::TableOidAttributeNumber);

/// Some columns, also as the words of such a set.
pub struct Maskable {
    pub columns: Vec<Column>,
    words: Vec<u64>,
}

impl Maskable {
    pub fn new(columns: Vec<Column>) -> Self {
        let mut words = Vec::new();
        for bit in columns.iter().map(|&column| bit_of(column.into())) {
            words.resize(words.len().max(bit / 64 + 1), 0);
            words[bit / 64] |= 1 << (bit % 64);
        }
        Self { columns, words }
    }
}

/// While this lives, the table's set lacks some columns. It is whole again after an error too.
pub struct Masked<'a> {
    table: Rel<'a>,
    masked: &'a [u64],
    words: i32,
}

impl<'a> Masked<'a> {
    /// `None` unless there are `masked` columns, and the table's cached set has them all.
    #[inline]
    pub fn new(table: Rel<'a>, masked: &'a Maskable) -> Option<Self> {
        let masked = &masked.words[..];
        // SAFETY: the set is the open table's, and nothing else runs while we change it.
        unsafe {
            let set = masked
                .first()
                .and_then(|_| compat::hot_columns(table).as_mut())?;
            let (count, words) = (set.nwords, set.words.as_mut_slice(set.nwords as usize));
            let has_all = |(word, bits): (&u64, &u64)| word & bits == *bits;
            if words.len() < masked.len()
                || words[0] & OURS != 0
                || !words.iter().zip(masked).all(has_all)
            {
                return None;
            }
            words
                .iter_mut()
                .zip(masked)
                .for_each(|(word, bits)| *word &= !bits);
            words[0] |= OURS;
            // Nor may a set end in an empty word.
            set.nwords = words.iter().rposition(|&word| word != 0)? as i32 + 1;
            Some(Self {
                table,
                masked,
                words: count,
            })
        }
    }
}

impl Drop for Masked<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the table is still open, also while an error unwinds. A set with our bit is
        // the one that we masked, and so has that many words. Any other is whole.
        unsafe {
            let set = compat::hot_columns(self.table).as_mut();
            if let Some(set) = set.filter(|set| *set.words.as_ptr() & OURS != 0) {
                set.nwords = self.words;
                let words = set.words.as_mut_slice(self.words as usize);
                words[0] &= !OURS;
                words
                    .iter_mut()
                    .zip(self.masked)
                    .for_each(|(word, bits)| *word |= bits);
            }
        }
    }
}
