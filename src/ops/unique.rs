//! Uniqueness checks in an index that may hold stale entries.
//!
//! The btree asks the table whether an entry with an equal key leads to a row,
//! without saying which index or key. We note both around its insert, so that the
//! fetch can pass over the versions that are not in the index under that key.

use super::scan::Recheck;
use crate::index::entry::RowEntries;
use crate::index::facts::OpenIndex;
use crate::index::stale::Examiner;
use crate::pg::datum::Values;
use crate::pg::local::Local;
use crate::pg::memory::Scratch;
use crate::pg::toast;
use std::cell::Cell;
use warm_format::Tid;
use warm_format::columns::Column;
use warm_format::page::Version;

struct Check<'a> {
    examiner: Examiner<'a>,
    entry: Values<'a>,
    /// The roots whose entries were passed over.
    passed: Vec<Tid>,
}

static RUNNING: Local<Cell<*mut Check<'static>>> = Local::new(Cell::new(std::ptr::null_mut()));

/// Puts the outer check back, also after an error.
struct Running(*mut Check<'static>);

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.set(self.0);
    }
}

/// Runs the index's own `insert` of `entry`, and returns its answer.
pub fn around_insert(
    index: OpenIndex<'_>,
    entry: Values<'_>,
    insert: impl FnOnce() -> bool,
) -> bool {
    /// Every later insert of this key would walk past them again.
    const WORTH_DELETING: usize = 4;

    // A later HOT update can move a key out of line, and the check must then
    // fetch it under the leaf's lock. It must not wait for a table lock there.
    let is_varlena =
        |&column: &Column| index.table_facts.storages[usize::from(column) - 1].is_varlena();
    let _toast = index
        .facts
        .columns
        .iter()
        .any(is_varlena)
        .then(|| toast::lock_for_reading(index.table));
    // The new key may still lie in the TOAST table of the row that it was copied from.
    let scratch = Scratch::enter();
    let mut check = Check {
        examiner: Examiner::new(index),
        entry,
        passed: Vec::new(),
    };
    check.entry.fetch_external(&scratch);
    let running = Running(RUNNING.replace((&raw mut check).cast()));
    let is_unique = scratch.outside(insert);
    drop(running);

    if check.passed.len() >= WORTH_DELETING {
        for &root in &check.passed {
            let (maker, scratch) = (&check.examiner.maker, &Scratch::enter());
            index.facts.kind.make_way(
                RowEntries {
                    maker,
                    root,
                    scratch,
                },
                &check.entry,
            );
        }
    }
    is_unique
}

/// Whether a uniqueness check gets a version, given that heap found one.
///
/// With no check of ours running, the index is one that holds no stale entries.
pub fn filter(fetch: Recheck<'_>) -> bool {
    // SAFETY: the pointer is null, or the check of the `insert` that is calling us.
    let running = unsafe { RUNNING.get().as_mut() };
    let Some(check) = running.filter(|check| check.examiner.maker.table.oid() == fetch.table.oid())
    else {
        return true;
    };
    let is_noted = fetch
        .page
        .peek_note()
        .meets(check.examiner.maker.facts.mask);
    let conflicts = |version: Version<'_>| {
        check
            .examiner
            .conflicts(fetch.root.block, version, &check.entry)
    };
    let found = !is_noted || fetch.skip_to_match(conflicts).is_ok();
    if !found {
        check.passed.push(fetch.root);
    }
    found
}
