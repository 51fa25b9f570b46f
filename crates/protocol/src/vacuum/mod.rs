//! A round of VACUUM: collect, sweep, warn, free.
//!
//! A [`Round`] without [`Links`] frees only dead pointers. Only [`Round::end`], which warns the scans and
//! leaves nothing to sweep with, lets a note go.

mod collect;
mod free;
mod links;
mod needed;
mod round;
mod sweep;
mod terms;

pub use collect::Member;
pub use free::Freeing;
pub use links::{Links, Others};
pub use needed::SHORT_BITS;
pub use round::{MOST_BYTES, Remembered, Round};
pub use sweep::{Sweep, Verdict};
pub use terms::TermIndex;

use crate::signals::EntryName;
use warm_format::{Block, Mask, Tid};

/// How far an index's keys can be told from its rows.
#[derive(Clone, Copy)]
pub struct Traits {
    /// The bits of a note that name it.
    pub mask: Mask,
    /// Its code gives the same keys in every session.
    pub is_repeatable: bool,
    /// A version's key may differ from its entry's, so that a mismatch alone proves nothing.
    pub needs_witness: bool,
    /// An entry has the values that it was written with, but for trailing blanks.
    pub keeps_values: bool,
    /// A scan can't compare its entries with their rows in place.
    pub has_costly_recheck: bool,
}

/// An index that can hold stale entries, and its table.
pub trait Index {
    type Version<'p>;
    /// As one of the index's pages holds it.
    type Key<'k>: Copy;

    fn traits(&self) -> &Traits;

    /// Gives `found` those of a version's different entries, and counts them. `None` if they can't
    /// be told. No buffer is locked.
    fn fingerprints(
        &mut self,
        block: Block,
        member: &Member<Self::Version<'_>>,
        found: impl FnMut(u64),
    ) -> Option<usize>;

    // These are asked under the lock of the entry's page.

    fn fingerprint(&self, key: Self::Key<'_>) -> u64;

    fn name(&self, key: Self::Key<'_>, root: Tid) -> EntryName;

    /// That of a table page, under its lock.
    fn lsn(&self, block: Block) -> u64;

    /// Whether the chain [proves](crate::early::Chain) it stale, for a bulk deletion.
    fn is_proved_stale(&mut self, key: Self::Key<'_>, root: Tid) -> bool;
}
