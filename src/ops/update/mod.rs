//! UPDATE: heap updates, and then we link the new version into the old one's chain.
//!
//! Until the link it is an ordinary update whose index entries are still to be
//! written, so we can give up at any point before it. An error after it rolls the
//! transaction back, and leaves a chain with a dead last version.

#![deny(unsafe_code)]

mod path;

use super::{dead_count, scan};
use crate::index::facts::TableFacts;
use crate::index::kind::Written;
use crate::index::refusal::Refusal;
use crate::pg::buffer::{Exclusive, Locked, Pinned, Strategy};
use crate::pg::compat::update_indexes;
use crate::pg::error::in_no_chain;
use crate::pg::local::Local;
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::pg::row::{Row, RowReader};
use crate::signals::Signals;
use crate::stats::Counter;
use crate::testing;
pub use path::verdict_on;
use path::{Change, Plan, changed_columns};
use std::cell::Cell;
use warm_format::columns::Mask;
use warm_format::edit::Edit;
use warm_format::page::POINTER_SIZE;
use warm_format::{Block, Tid, Xid};

/// After an update for which heap wants every index written: returns the indexes
/// that are left to the executor.
#[inline]
pub fn finish(
    table: Rel<'_>,
    facts: &TableFacts,
    old: Tid,
    new: Tid,
    new_row: Row<'_>,
) -> update_indexes::Type {
    make_warm(table, facts, old, new, new_row).unwrap_or_else(|refusal| {
        facts.counters.add(refusal.counter(), 1);
        update_indexes::ALL
    })
}

fn make_warm(
    table: Rel<'_>,
    facts: &TableFacts,
    old: Tid,
    new: Tid,
    new_row: Row<'_>,
) -> Result<update_indexes::Type, Refusal> {
    path::check_table(facts, old, new)?;
    let scratch = Scratch::enter();
    let page = Pinned::read(table, old.block, Strategy::NORMAL);
    let (old_version, root, note) = {
        let lock = page.share();
        (
            lock.keep(old.offset),
            lock.page().root_of(old.offset, scan::last_root()),
            lock.page().note(),
        )
    };
    let (Some(old_version), Some(offset)) = (old_version, root) else {
        in_no_chain(table, old)
    };
    let mut reader = facts.readers.lend(|| RowReader::new(table));
    let old_row = reader.read(table, old.block, old_version, &facts.storages);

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
    link(&change, &page, old, new, plan.note)?;
    testing::reach("update_before_insert");
    Ok(write(&change, plan))
}

/// Joins the two versions in one chain, and adds `noted` to the page's note.
fn link(
    change: &Change<'_>,
    page: &Pinned,
    old: Tid,
    new: Tid,
    noted: Mask,
) -> Result<(), Refusal> {
    let (table, marker) = (change.table, change.facts.signals.map(Signals::marker));
    {
        let mut lock = page.exclusive();
        let (Some(first), Some(second)) = (
            lock.page().version(old.offset),
            lock.page().version(new.offset),
        ) else {
            in_no_chain(table, old)
        };
        let mask = if testing::is_disabled("note") {
            Mask::EMPTY
        } else {
            noted
        };
        let edit = Edit::link(lock.page(), first, second, mask).ok_or(Refusal::PageFull)?;
        let (xmin, size) = (second.xmin(), second.bytes.len());
        if let Some(marker) = marker {
            marker.mark(old.block);
        }
        lock.apply(table, &edit);
        prune_before_overflow(&mut lock, old.block, xmin, size);
    }
    if !noted.is_empty() {
        dead_count::tally(table, change.facts);
    }
    Ok(())
}

/// After the link: writes the indexes, and returns those left to the executor.
fn write(change: &Change<'_>, mut plan: Plan<'_>) -> update_indexes::Type {
    let (written, mut left) = (plan.writes.len(), update_indexes::NONE);
    // No page stays reserved while a uniqueness check waits for somebody.
    plan.writes.retain_mut(|write| {
        let reused = write
            .reservation
            .take()
            .filter(|reserved| reserved.has_entry);
        reused
            .map(|reserved| {
                write
                    .maker
                    .rel
                    .check_serializable_readers(reserved.page.block())
            })
            .is_none()
    });
    for write in &plan.writes {
        let row = change.entries_in(&write.maker);
        if write.maker.facts.kind.write(row, &write.entry, change.new) == Written::LeftToExecutor {
            left = update_indexes::SUMMARIZING.expect("the kind has asked whether it can");
        }
    }
    let counters = &change.facts.counters;
    let ready = change
        .facts
        .indexes
        .iter()
        .filter(|index| index.is_ready)
        .count();
    counters.add(Counter::WarmUpdates, 1);
    counters.add(Counter::IndexWrites, written);
    counters.add(Counter::IndexWritesSaved, ready - written);
    left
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
    let needed = earlier + size.next_multiple_of(8) + POINTER_SIZE;
    BATCH.set((block, xmin, needed));
    if lock.page().free_space() < needed {
        lock.hint_full();
    }
}
