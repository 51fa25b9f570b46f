//! About how many bytes of WAL each part of a write takes.
//!
//! The sizes of records follow from the server's formats. Page images can't be foreseen, so each page
//! that a write changes is charged a flat share of one.

use warm_format::Version;

const IMAGE: f64 = 100.0;
/// A record about one page.
const RECORD: f64 = 56.0;
pub const COMMIT: f64 = 40.0;
/// A term that goes through the pending list, and one that is added to the tree on its own.
pub const LISTED_TERM: f64 = 70.0;
pub const SINGLE_TERM: f64 = RECORD + 2.0 * IMAGE;
/// A value's bytes in the TOAST table, for each chunk of which a row and an entry are written.
const CHUNK: usize = 1996;

/// An entry with a key of that size, and its part in the splitting and cleaning of pages.
pub fn entry(key: usize) -> f64 {
    RECORD + IMAGE + 1.5 * (8 + key) as f64
}

/// A row in an index that we can't look into, which is given so many bytes. It may take a term for each word.
pub fn opaque(given: usize) -> f64 {
    entry(0) + LISTED_TERM * (2 + given.min(CHUNK) / 8) as f64
}

pub fn insert(new: Version<'_>) -> f64 {
    RECORD + new.bytes.len() as f64
}

/// The row's own part in an update that stays on its page, and in one that leaves it. Each has its
/// old version pruned. The first logs only what lies between the outermost changes.
pub fn update(old: Version<'_>, new: Version<'_>) -> [f64; 2] {
    let [old, new] = [old, new].map(|it| &it.bytes[usize::from(it.bytes[22])..]);
    let front = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let ends = old[front..].iter().rev().zip(new[front..].iter().rev());
    let changed = new.len() - front - ends.take_while(|(a, b)| a == b).count();
    let common = 2.0 * RECORD + IMAGE;
    [common + changed as f64, common + RECORD + new.len() as f64]
}

/// Storing a value of so many bytes in the TOAST table, and deleting as large a one.
pub fn toast(stored: usize) -> f64 {
    stored as f64 + stored.div_ceil(CHUNK) as f64 * (2.0 * RECORD + entry(8))
}
