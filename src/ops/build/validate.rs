//! The second scan of a concurrent index build, which adds the rows that the
//! first did not see.
//!
//! Since the index appeared, any update of its columns has started a new chain.
//! So a root that is in the index is there with the right key.

use crate::pg::ServerTid;
use crate::pg::build::{BuildScan, begin_scan};
use crate::pg::compat;
use crate::pg::relation::Rel;
use crate::testing;
use pgrx::pg_sys::{self, IndexUniqueCheck};
use std::iter::Peekable;
use warm_format::columns::OffsetSet;
use warm_format::page::MAX_POINTERS;
use warm_format::{Block, Tid};

/// # Safety
/// The arguments must be those of the server's running validation.
pub unsafe fn scan(
    table: Rel<'_>,
    index: Rel<'_>,
    info: *mut pg_sys::IndexInfo,
    snapshot: pg_sys::Snapshot,
    state: &mut pg_sys::ValidateIndexState,
) {
    // SAFETY: the caller's promise. The scan starts at block zero, so it runs in
    // step with the sorted addresses.
    let (mut scan, is_unique) = unsafe {
        (
            BuildScan::new(table, begin_scan(table, snapshot, false), info, true),
            (*info).ii_Unique,
        )
    };
    let check = if is_unique {
        IndexUniqueCheck::UNIQUE_CHECK_YES
    } else {
        IndexUniqueCheck::UNIQUE_CHECK_NO
    };
    let sort = state.tuplesort;
    // SAFETY: the server has sorted the index's addresses, each packed in an int8.
    let packed = std::iter::from_fn(|| unsafe { compat::next_sorted(sort) }).fuse();
    let mut indexed = packed
        .map(|datum| Tid {
            block: (datum.value() >> 16) as Block,
            offset: datum.value() as u16,
        })
        .peekable();

    let mut indexed_here = OffsetSet::EMPTY;
    while let Some(found) = scan.next() {
        state.htups += 1.0;
        if found.is_first_of_page {
            testing::reach("validate_page");
            indexed_here = offsets_in(found.tid.block, &mut indexed);
        }
        let root = scan.root_of(found.tid);
        if !indexed_here.contains(root.offset) {
            // SAFETY: the columns are this index's, and both relations are locked.
            let insert = |datums, nulls| unsafe {
                pg_sys::index_insert(
                    index.raw(),
                    datums,
                    nulls,
                    &mut root.raw(),
                    table.raw(),
                    check,
                    false,
                    info,
                );
            };
            state.tups_inserted += f64::from(scan.with_columns(insert));
        }
    }
    scan.finish();
}

/// Reads the sorted addresses up to the end of `block`, and keeps those in it.
fn offsets_in(block: Block, sorted: &mut Peekable<impl Iterator<Item = Tid>>) -> OffsetSet {
    let mut offsets = OffsetSet::EMPTY;
    while let Some(tid) = sorted.next_if(|tid| tid.block <= block) {
        if tid.block == block && tid.offset <= MAX_POINTERS {
            offsets.insert(tid.offset);
        }
    }
    offsets
}
