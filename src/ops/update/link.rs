//! Joining two versions in one chain, by our edit or by heap's own update.

use super::path::Change;
use crate::index::{Refusal, TableFacts};
use crate::ops::{dead_count, room};
use crate::pg::{Pinned, Rel, Server, in_no_chain};
use crate::testing;
use std::cell::Cell;
use warm_format::{Edit, Mask, Page, Tid, Version};
use warm_protocol::seal::{self, Head};

/// Whether it will pay to let heap link a table's next update. That saves a WARM update a WAL
/// record, but costs a HOT one a comparison, and an ordinary one a record.
pub struct LinkPredictor<'a>(&'a Cell<i8>);

impl<'a> LinkPredictor<'a> {
    /// So many HOT updates in a row end the attempts.
    const PATIENCE: i8 = 4;
    /// So many WARM updates must follow one that had to be unlinked.
    const PENALTY: i8 = 4;

    #[inline]
    pub fn of(facts: &'a TableFacts) -> Self {
        Self(&facts.link_score)
    }

    #[inline]
    pub fn is_good(&self) -> bool {
        self.0.get() > 0 || testing::is_mode("heap_links")
    }

    pub fn saw_warm(&self) {
        self.0
            .update(|n| if n < 0 { n + 1 } else { Self::PATIENCE });
    }

    pub fn saw_hot(&self) {
        self.0.update(|n| (n - 1).max(0));
    }

    pub fn saw_unlink(&self) {
        self.0.set(-Self::PENALTY);
    }
}

fn both<'p>(table: Rel<'_>, page: Page<'p>, old: Tid, new: Tid) -> (Version<'p>, Version<'p>) {
    let versions = page.version(old.offset).zip(page.version(new.offset));
    versions.unwrap_or_else(|| in_no_chain(table, old))
}

/// Joins the two versions unless heap has, and adds `noted` to the page's note.
#[inline]
pub fn link(
    change: &Change<'_>,
    page: &Pinned,
    (old, new): (Tid, Tid),
    noted: Mask,
    stamp: impl FnOnce(),
) -> Result<(), Refusal> {
    let table = change.table;
    {
        let mut lock = page.exclusive();
        let (first, second) = both(table, lock.page(), old, new);
        if !room::has_pointer_for(change.table, lock.page(), first) {
            return Err(Refusal::PageFull);
        }
        let mut edit = Edit::link(lock.page(), first, second, noted).ok_or(Refusal::PageFull)?;
        let (xmin, size) = (second.xmin(), second.bytes.len());
        stamp();
        let is_first_note = |had: Mask| seal::comes_with_note::<Server>(!had.is_empty());
        if !noted.is_empty()
            && is_first_note(change.note)
            && is_first_note(lock.page().note())
            && !testing::is_disabled("seals")
        {
            lock.seal(&mut edit, |head| Head::from(head).may_be_sealed::<Server>());
        }
        lock.apply(table, &edit);
        if room::would_overflow(lock.page().free_space(), (old.block, xmin), size) {
            lock.hint_full();
        }
    }
    if !noted.is_empty() {
        dead_count::tally(table, change.facts);
    }
    Ok(())
}

/// Takes heap's link back. No index has heard of the new version, which becomes a root.
pub fn unlink(table: Rel<'_>, page: &Pinned, (old, new): (Tid, Tid)) {
    let mut lock = page.exclusive();
    let (first, second) = both(table, lock.page(), old, new);
    let edit = Edit::unlink(first, second);
    lock.apply(table, &edit);
}
