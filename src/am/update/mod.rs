//! UPDATE: heap updates, and then we promote the update to a WARM one.
//!
//! Until the promotion it is an ordinary update whose index entries are still to
//! be written, so we can give up at any point before it. An error after it rolls
//! the transaction back, and leaves a chain with a dead last version.

mod plan;

use super::{fetch, guarded, heap};
use crate::index::cache::{self, TableFacts};
use crate::pg::ServerTid;
use crate::pg::buffer::{Exclusive, Locked, Pinned, Strategy};
use crate::pg::compat::update_indexes;
use crate::pg::datum::identical;
use crate::pg::error::corrupted;
use crate::pg::local::Local;
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::pg::row::{Row, RowReader};
use crate::stats::Counter;
use crate::{settings, testing};
use pgrx::pg_sys;
use plan::{COMPARE_LIMIT, Change, Plan};
use std::cell::Cell;
use warm_format::columns::{ColumnSet, Mask};
use warm_format::edit::Edit;
use warm_format::{Block, Tid, Xid};

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
pub unsafe extern "C-unwind" fn tuple_update(
    table: pg_sys::Relation,
    old: pg_sys::ItemPointer,
    slot: *mut pg_sys::TupleTableSlot,
    command: pg_sys::CommandId,
    snapshot: pg_sys::Snapshot,
    crosscheck: pg_sys::Snapshot,
    wait: bool,
    failure: *mut pg_sys::TM_FailureData,
    lock_mode: *mut pg_sys::LockTupleMode::Type,
    indexes: *mut update_indexes::Type,
) -> pg_sys::TM_Result::Type {
    // SAFETY: the server's own arguments, in a frame with nothing to drop. After
    // heap's update the slot holds the new row and its address.
    unsafe {
        let old_tid = Tid::of(*old);
        let result = heap!(tuple_update)(
            table, old, slot, command, snapshot, crosscheck, wait, failure, lock_mode, indexes,
        );
        if result == pg_sys::TM_Result::TM_Ok && *indexes == update_indexes::ALL {
            *indexes = guarded(|| {
                let table = Rel::from_raw(table);
                let facts = cache::facts(table);
                let new = Row::from_slot(slot, &facts.forms);
                promote(table, &facts, old_tid, Tid::of((*slot).tts_tid), new).unwrap_or_else(
                    |reason| {
                        facts.counters.add(reason, 1);
                        update_indexes::ALL
                    },
                )
            });
        }
        result
    }
}

/// Returns the indexes left to the executor, or why the update stays ordinary.
fn promote(
    table: Rel<'_>,
    facts: &TableFacts,
    old: Tid,
    new: Tid,
    new_row: Row<'_>,
) -> Result<update_indexes::Type, Counter> {
    if !settings::ENABLED.get() || facts.is_repack_copy || facts.is_suspended() {
        return Err(Counter::Disabled);
    }
    if old.block != new.block {
        return Err(Counter::PageFull);
    }
    let broken = || -> ! {
        corrupted(format!(
            "row ({},{}) of table \"{}\" is in no chain",
            old.block,
            old.offset,
            table.name()
        ))
    };

    let scratch = Scratch::enter();
    let page = Pinned::read(table, old.block, Strategy::NORMAL);
    let (old_version, root, note) = {
        let lock = page.share();
        (
            lock.keep(old.offset),
            lock.page().root_of(old.offset, fetch::last_root()),
            lock.page().note(),
        )
    };
    let (Some(old_version), Some(offset)) = (old_version, root) else {
        broken()
    };
    let mut reader = facts.readers.lend(|| RowReader::new(table));
    let old_row = reader.read(table, old.block, old_version, &facts.forms);

    let change = Change {
        table,
        facts,
        root: Tid { offset, ..old },
        note,
        old: old_row,
        new: new_row,
        columns: changed_columns(facts, old_row, new_row),
        scratch: &scratch,
    };
    let indexes = change.open_indexes()?;
    let plan = Plan::make(&change, &indexes)?;

    testing::reach("update_before_promote");
    {
        let mut lock = page.exclusive();
        let (Some(old), Some(new)) = (
            lock.page().version(old.offset),
            lock.page().version(new.offset),
        ) else {
            broken()
        };
        let noted = if testing::is_disabled("note") {
            Mask::EMPTY
        } else {
            plan.note
        };
        let edit = Edit::promote(lock.page(), old, new, noted).ok_or(Counter::PageFull)?;
        let (xmin, size) = (new.xmin(), new.bytes.len());
        lock.apply(table, &edit);
        prune_before_overflow(&mut lock, change.root.block, xmin, size);
    }
    // Pruning will take this update's dead version off the count, but its stale
    // entry stays, and autovacuum must come for that.
    if !plan.note.is_empty() {
        table.add_dead_tuples(1);
    }
    testing::reach("update_before_insert");
    Ok(plan.write(&change))
}

fn changed_columns(facts: &TableFacts, old: Row<'_>, new: Row<'_>) -> ColumnSet {
    let mut changed = ColumnSet::EMPTY;
    let last = facts.indexed_columns.last().copied().unwrap_or(0);
    old.prepare(last);
    new.prepare(last);
    for &column in &facts.indexed_columns {
        if !identical(old.get(column), new.get(column), COMPARE_LIMIT) {
            changed.insert(column);
        }
    }
    changed
}

/// Has the page pruned by its next reader if it could not take this transaction's
/// updates of it once more. Heap waits until an update has failed to fit, or the
/// page is nearly full. We can't prune now: the executor points into the page.
fn prune_before_overflow(lock: &mut Locked<'_, Exclusive>, block: Block, xmin: Xid, size: usize) {
    static BATCH: Local<Cell<(Block, Xid, usize)>> = Local::new(Cell::new((0, 0, 0)));
    let (last_block, last_xmin, so_far) = BATCH.get();
    let earlier = if (last_block, last_xmin) == (block, xmin) {
        so_far
    } else {
        0
    };
    let needed = earlier + size.next_multiple_of(8) + warm_format::page::POINTER_SIZE;
    BATCH.set((block, xmin, needed));
    if lock.page().free_space() < needed {
        lock.hint_full();
    }
}
