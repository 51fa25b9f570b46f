//! Making sure that the condition is false of a row that has been changed, and stays so.

use super::sql::Statements;
use crate::admin::server::Found;
use crate::pg::{Fate, Growing, Horizon, Open, Rel, raise};
use pgrx::PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE;
use warm_format::{Block, Tid, Xid};

/// Raises an error if a row that this transaction has `changed` still meets the condition.
pub fn require_done(statements: &Statements, changed: &mut [Found]) {
    for rows in changed.chunk_by_mut(|a, b| a.table == b.table) {
        if let Some(table) = Open::unlocked(rows[0].table.into()).filter(Open::has_heap_pages) {
            (rows.iter_mut()).for_each(|row| row.tid = latest(table.rel(), row.tid));
        }
        if rows
            .chunks(super::BATCH)
            .any(|rows| statements.is_any_due(rows))
        {
            raise(
                ERRCODE_INVALID_PARAMETER_VALUE,
                "the condition of a backfill is still true of a row that it has changed".to_owned(),
                "Write a condition that the assignments make false, such as \"a IS NULL\" for \
                 \"a = 0\". Otherwise a row could be changed twice.",
            );
        }
    }
}

/// Where triggers have left a row that this transaction wrote at `tid`, unless it has left the table.
fn latest(table: Rel<'_>, tid: Tid) -> Tid {
    let next = |&tid: &Tid| {
        let pinned = table.pin(tid.block);
        let lock = pinned.share();
        let version = lock.page().version(tid.offset)?;
        Some(version.successor())
            .filter(|&next| next != tid && next.block != Block::MAX)
            .filter(|_| {
                matches!(
                    Horizon::of(table).fate(&lock, tid.block, version),
                    Fate::Deleting
                )
            })
    };
    std::iter::successors(Some(tid), next).last().unwrap_or(tid)
}

/// The transactions that have changed rows for this call, in order.
pub struct Written(pub Growing<Xid>);

impl Written {
    /// Raises an error if one of the rows that are `due` is as this call has left it.
    pub fn require_none_of(&self, due: &[Found]) {
        if due.iter().any(|row| self.includes(row)) {
            raise(
                ERRCODE_INVALID_PARAMETER_VALUE,
                "the condition of a backfill has come true again for a row that it has changed"
                    .to_owned(),
                "Write a condition that stays false, with a fixed time in place of now(), for \
                 example. No row has been changed twice.",
            );
        }
    }

    /// Our statement is its transaction's first, and what triggers write is not ours. A frozen version
    /// may show an id from before the last wraparound.
    fn includes(&self, row: &Found) -> bool {
        let Some(&first) = self.0.first() else {
            return false;
        };
        let after_first = |xid: &Xid| xid.wrapping_sub(first);
        let is_unfrozen = |table: Open| {
            let pinned = table.rel().pin(row.tid.block);
            let lock = pinned.share();
            (lock.page().version(row.tid.offset)).is_some_and(|it| !it.is_frozen())
        };
        row.cmin == 0
            && (self
                .0
                .binary_search_by_key(&after_first(&row.xmin), after_first))
            .is_ok()
            && (Open::unlocked(row.table.into()).filter(Open::has_heap_pages))
                .is_some_and(is_unfrozen)
    }
}
