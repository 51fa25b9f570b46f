//! Uniqueness checks in a partial unique index, which may meet stale entries.
//!
//! The btree asks the table whether an entry with an equal key leads to a row,
//! without saying which index or key. We note both around its insert, so that the
//! fetch can pass over the versions that are not in the index under that key.

use super::arming::original;
use super::is_warm;
use super::recheck::Recheck;
use crate::index::btree::RowEntries;
use crate::index::cache;
use crate::index::stale::Judge;
use crate::pg::datum::Values;
use crate::pg::local::Local;
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::pg::toast;
use pgrx::{pg_guard, pg_sys};
use std::cell::Cell;
use warm_format::Tid;
use warm_format::columns::Column;
use warm_format::page::Version;

struct Check<'a> {
    judge: Judge<'a>,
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

/// The `aminsert` of a partial unique btree.
#[pg_guard]
#[allow(clippy::too_many_arguments, reason = "the server's signature")]
pub unsafe extern "C-unwind" fn insert(
    index: pg_sys::Relation,
    datums: *mut pg_sys::Datum,
    nulls: *mut bool,
    tid: pg_sys::ItemPointer,
    table: pg_sys::Relation,
    mode: pg_sys::IndexUniqueCheck::Type,
    unchanged: bool,
    info: *mut pg_sys::IndexInfo,
) -> bool {
    /// Every later insert of this key would walk past them again.
    const WORTH_DELETING: usize = 4;

    // SAFETY: both are open for the length of the call.
    let (rel, table) = unsafe { (Rel::from_raw(index), Rel::from_raw(table)) };
    let btree_insert = original(rel).aminsert.expect("a btree takes inserts");
    // SAFETY: the server's own arguments; the closure holds nothing to drop.
    let insert = || unsafe {
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            btree_insert(
                index,
                datums,
                nulls,
                tid,
                table.raw(),
                mode,
                unchanged,
                info,
            )
        })
    };

    let facts = is_warm(table).then(|| cache::facts(table));
    let Some((facts, index)) = facts
        .as_ref()
        .and_then(|facts| Some((facts, facts.index(rel.oid())?)))
    else {
        return insert();
    };
    // A later HOT update can move a key out of line, and the check must then
    // fetch it under the leaf's lock. It must not wait for a table lock there.
    let is_varlena = |&column: &Column| facts.forms[usize::from(column) - 1].is_varlena();
    let _toast = index
        .columns
        .iter()
        .any(is_varlena)
        .then(|| toast::lock_for_reading(table));
    // SAFETY: a btree is given one value for each of its columns.
    let mut entry = unsafe { Values::from_raw(&index.stored_forms, datums, nulls) };
    // The new key may still lie in the TOAST table of the row that it was copied from.
    let scratch = Scratch::enter();
    entry.fetch_external(&scratch);
    let mut check = Check {
        judge: Judge::new(table, facts, index, rel),
        entry,
        passed: Vec::new(),
    };
    let running = Running(RUNNING.replace((&raw mut check).cast()));
    let is_unique = scratch.outside(insert);
    drop(running);

    if check.passed.len() >= WORTH_DELETING {
        for &root in &check.passed {
            let (index, scratch) = (&check.judge.index, &Scratch::enter());
            RowEntries {
                table,
                facts,
                index,
                root,
                scratch,
            }
            .make_way_for(&check.entry);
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
    let Some(check) = running.filter(|check| check.judge.table.oid() == fetch.table.oid()) else {
        return true;
    };
    let is_noted = fetch.page.peek_note().meets(check.judge.index.facts.mask);
    let conflicts = |version: Version<'_>| {
        check
            .judge
            .conflicts(fetch.root.block, version, &check.entry)
    };
    let found = !is_noted || fetch.skip_to_match(conflicts).is_ok();
    if !found {
        check.passed.push(fetch.root);
    }
    found
}
