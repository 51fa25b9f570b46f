//! About how many bytes of WAL each part of a write takes.
//!
//! The sizes of records follow from the server's formats. Page images depend on the checkpoints to
//! come. We take a page in use to be logged once while its contents are written once, so each row,
//! entry and chunk is charged its own size a second time.

use warm_format::Version;

/// A record about one page, and one that says no more than where an entry goes.
const RECORD: f64 = 56.0;
const ENTRY_RECORD: f64 = 48.0;
/// The one that puts a row into a pending list has a second page, and a copy of the metapage's data.
const LIST_RECORD: f64 = 144.0;
pub const COMMIT: f64 = 40.0;
/// A term that goes through the pending list, and one that is added to the tree on its own, which
/// moves a part of its list.
const LISTED_TERM: f64 = 70.0;
const SINGLE_TERM: f64 = RECORD + 200.0;
/// A value's bytes in the TOAST table, for each chunk of which a row and an entry are written.
const CHUNK: usize = 1996;

/// An entry with a key of that size, its image, and half as much for the splitting and cleaning of pages.
pub fn entry(key: usize) -> f64 {
    ENTRY_RECORD + 2.5 * (8 + key.min(CHUNK).next_multiple_of(8)) as f64
}

/// A row with so many terms.
pub fn terms(count: usize) -> f64 {
    LIST_RECORD + LISTED_TERM * count as f64
}

/// The same if we can't extract them from so many bytes. Each word may be one.
pub fn unknown_terms(given: usize) -> f64 {
    terms(1 + given.min(CHUNK) / 8)
}

/// Marking a row, adding some terms to it, and sweeping those that it has lost, which go in batches.
pub fn changed_terms(added: usize, lost: usize) -> f64 {
    SINGLE_TERM * (1 + added + lost / 2) as f64
}

/// A new row, and its image.
pub fn insert(new: Version<'_>) -> f64 {
    RECORD + 2.0 * new.bytes.len() as f64
}

/// The row's own part in an update that stays on its page, and in one that leaves it. Each has its
/// old version pruned. The first logs only what lies between the outermost changes, unless the table
/// `is_decoded`. The image is left out, since one serves for all updates of the row.
pub fn update(old: Version<'_>, new: Version<'_>, is_decoded: bool) -> [f64; 2] {
    // The server logs a lock on the row first, if it has to let go of the page meanwhile.
    let lock = RECORD * f64::from(old.has_external() || new.has_external());
    let [old, new] = [old, new].map(|it| &it.bytes[usize::from(it.bytes[22])..]);
    let front = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let ends = old[front..].iter().rev().zip(new[front..].iter().rev());
    let same = front + ends.take_while(|(a, b)| a == b).count();
    let logged = new.len() - if is_decoded { 0 } else { same };
    let common = 2.0 * RECORD;
    [
        common + lock + logged as f64,
        common + RECORD + new.len() as f64,
    ]
}

/// Storing a value of so many bytes in the TOAST table, and deleting as large a one.
pub fn toast(stored: usize) -> f64 {
    2.0 * stored as f64 + stored.div_ceil(CHUNK) as f64 * (2.0 * RECORD + entry(8))
}
