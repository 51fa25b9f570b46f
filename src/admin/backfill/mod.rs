//! `warm_backfill`: an `UPDATE` of many rows, in passes that each reuse the room of the one before.
//!
//! A row is changed only while it meets the condition, and no longer does afterwards. So none is
//! changed twice, whatever becomes of the addresses that we have noted. The call ends when one
//! snapshot sees no such row, or one statement has changed all that it saw.

mod pass;
mod sql;

use super::blockers::snapshot_holders;
use super::server::{
    Found, Patience, Procedure, Wait, after_ended_transactions, duration_of, require_writable,
    required, snapshots_have_reached, unless_blocked,
};
use crate::pg::{Open, Rel, notices, raise};
use pass::{Page, Taken};
use pgrx::pg_sys::{AccessShareLock, Oid};
use pgrx::prelude::*;
use sql::Statements;
use std::time::Duration;
use warm_format::{Block, Tid, Xid};

/// The pages that take their passes together. They stay cached meanwhile.
const RANGE: Block = 512;
/// The most rows that a transaction changes.
const BATCH: usize = 1000;
/// Up to so many rows are listed at once, and beyond that the table is read range by range.
const LISTED: usize = 20_000;
/// So few are not worth passes.
const FEW: usize = 100;
/// How long a statement that holds other rows waits for a lock.
const BRIEFLY: Duration = Duration::from_millis(50);

struct Backfill {
    procedure: Procedure,
    statements: Statements,
    pause: Duration,
    max_wait: Duration,
    changed: usize,
    /// By how many bytes the last transaction's rows grew, on average.
    growth: usize,
    /// Some snapshot has not reached this id in time, and room is not waited for until it does.
    held_at: Option<Xid>,
    /// Where the work stands, in words.
    place: String,
}

#[pg_extern]
fn warm_backfill(
    relation: Option<Oid>,
    assignments: Option<Vec<u8>>,
    condition: Option<Vec<u8>>,
    pause: Option<Interval>,
    max_wait: Option<Interval>,
    call: pg_sys::FunctionCallInfo,
) {
    let root = required(relation, "relation");
    let texts = (
        required(assignments, "assignments"),
        required(condition, "condition"),
    );
    let (pause, max_wait) = (
        duration_of(pause, "pause"),
        duration_of(max_wait, "max_wait"),
    );
    require_writable(c"warm_backfill()");
    // SAFETY: our own call.
    let procedure = unsafe { Procedure::begin(call, "warm_backfill()") };
    let _notices = notices::begin("warm_backfill");
    let statements = procedure.step(|| Statements::new(root, &texts.0, &texts.1));
    let mut backfill = Backfill {
        procedure,
        statements,
        pause,
        max_wait,
        changed: 0,
        growth: 0,
        held_at: None,
        place: String::new(),
    };
    backfill.run();
    pgrx::notice!("warm_backfill: {} rows changed", backfill.changed);
}

impl Backfill {
    fn run(&mut self) {
        let tables = self
            .procedure
            .step(|| tables_under(&self.statements.open()));
        let (mut has_swept, mut earlier) = (false, None);
        loop {
            let found = self.procedure.step(|| self.statements.due_anywhere(LISTED));
            if found.len() == LISTED && !std::mem::replace(&mut has_swept, true) {
                tables.iter().for_each(|&table| self.sweep(table));
                continue;
            }
            // New rows keep coming, or a policy or a trigger keeps some from being changed, or others
            // move them faster than we can follow.
            let is_stuck = earlier.is_some_and(|(count, changed)| {
                found.len() >= count && (found.len() < LISTED || changed == self.changed)
            });
            let is_few = found.len() <= FEW;
            if found.is_empty()
                || earlier.is_some()
                    && (is_few || is_stuck)
                    && self.change(None, is_few && is_stuck)
            {
                return;
            }
            earlier = Some((found.len(), self.changed));
            self.place = format!("{} were left at the last look", found.len());
            for rows in found.chunk_by(|a, b| a.table == b.table) {
                let table = rows[0].table.into();
                for tid in self.work_off(table, rows) {
                    self.change(Some((table, &[Taken { tid, size: 0 }])), true);
                }
            }
        }
    }

    /// Busy rows, and those that slip past, are left for the next look.
    fn sweep(&mut self, table: Oid) {
        let described = self.with(table, |table| (table.to_string(), table.blocks()));
        let (name, blocks) = described.unwrap_or_default();
        for first in (0..blocks).step_by(RANGE as usize) {
            self.place = format!("at page {first} of {blocks} in \"{name}\"");
            let range = first..first.saturating_add(RANGE).min(blocks);
            let rows = self.with(table, |_| self.statements.due_in(table, range));
            self.work_off(table, &rows.unwrap_or_default());
            self.tell();
        }
    }

    /// Changes some `rows` of one table, which are in order. Returns those that were busy.
    fn work_off(&mut self, table: Oid, rows: &[Found]) -> Vec<Tid> {
        let writes = self.with(table, pass::writes_of).unwrap_or(0);
        let by_page = rows.chunk_by(|a, b| a.tid.block == b.tid.block);
        let mut all = by_page.map(|rows| Page::new(rows.iter().map(|it| it.tid).collect(), writes));
        let mut busy = Vec::new();
        while let mut pages = Vec::from_iter(all.by_ref().take(RANGE as usize))
            && !pages.is_empty()
        {
            while !pages.is_empty() {
                let (mut taken, held_at) = (Vec::new(), self.held_at);
                let still_held = self.with(table, |table| {
                    let held_at = held_at.filter(|&xid| !snapshots_have_reached(table, xid));
                    let (outlook, blocks) = ((self.growth, held_at.is_some()), table.blocks());
                    // The table may have been rewritten.
                    pages.retain(|page| page.rows[0].block < blocks);
                    (pages.iter_mut())
                        .for_each(|page| page.take(table, outlook, &mut taken, &mut busy));
                    held_at
                });
                pages.retain(|page| still_held.is_some() && !page.rows.is_empty());
                self.held_at = still_held.flatten();
                taken
                    .chunks(BATCH)
                    .for_each(|rows| self.change_unless_busy(table, rows, &mut busy));
                if !pages.is_empty() {
                    self.await_room(table);
                }
            }
        }
        busy
    }

    fn change_unless_busy(&mut self, table: Oid, rows: &[Taken], busy: &mut Vec<Tid>) {
        match rows {
            _ if self.change(Some((table, rows)), false) => {}
            [row] => busy.push(row.tid),
            _ => (rows.chunks(rows.len().div_ceil(2)))
                .for_each(|half| self.change_unless_busy(table, half, busy)),
        }
    }

    /// One transaction for these rows, or for all. Unless it `is_patient` it gives up at a lock, and
    /// returns false.
    fn change(&mut self, rows: Option<(Oid, &[Taken])>, is_patient: bool) -> bool {
        let outcome = self.procedure.step(|| {
            let tids = Vec::from_iter(rows.iter().flat_map(|it| it.1).map(|row| row.tid));
            let table = rows
                .map(|(table, _)| (self.statements.open(), Open::locked(table, AccessShareLock)));
            let rows_at = match &table {
                Some((_, None)) => return Some((0, None)),
                Some((_, Some(table))) => Some((table.rel().oid(), &tids[..])),
                None => None,
            };
            let change = || self.statements.change(rows_at);
            let changed = match is_patient {
                true => change(),
                false => unless_blocked(BRIEFLY, change)?,
            };
            let table = table.and_then(|(_, table)| table).filter(|_| !is_patient);
            let growth = table
                .zip(rows)
                .and_then(|(table, (_, old))| growth(table.rel(), old, &changed));
            Some((changed.len(), growth))
        });
        let (count, growth) = outcome.unwrap_or_default();
        (self.changed, self.growth) = (self.changed + count, growth.unwrap_or(self.growth));
        Patience::new(self.pause, Wait::BackfillPause).wait_until(|| (self.tell(), false).1);
        outcome.is_some()
    }

    /// The old versions of our last pass can be pruned once no snapshot sees them.
    fn await_room(&mut self, table: Oid) {
        let xid = self.procedure.step(after_ended_transactions);
        let has_room = || {
            self.tell();
            self.with(table, |table| snapshots_have_reached(table, xid)) != Some(false)
        };
        if !Patience::new(self.max_wait, Wait::BackfillSnapshots).wait_until(has_room) {
            let holders = self.procedure.step(|| snapshot_holders(xid));
            pgrx::notice!(
                "warm_backfill: old versions are kept for {holders}. Until that ends, rows are \
                 changed in plain batches, and those that leave their page write every index"
            );
            self.held_at = Some(xid);
        }
    }

    fn tell(&self) {
        notices::tell(|| format!("{} rows changed so far; {}", self.changed, self.place));
    }

    /// A transaction with one of the tables; `None` if that has been dropped.
    fn with<R>(&self, table: Oid, work: impl FnOnce(Rel<'_>) -> R) -> Option<R> {
        self.procedure.step(|| {
            let _root = self.statements.open();
            Open::locked(table, AccessShareLock).map(|table| work(table.rel()))
        })
    }
}

/// Those with rows of their own, among the table and all that inherit from it.
fn tables_under(root: &Open) -> Vec<Oid> {
    let tables = root
        .descendants(AccessShareLock)
        .filter(|table| !table.is_partitioned());
    let verified = tables.inspect(|table| {
        if !table.has_heap_pages() {
            raise(
                PgSqlErrorCode::ERRCODE_WRONG_OBJECT_TYPE,
                format!("\"{}\" is not a heap or warm table", table.rel()),
                "Change its rows with UPDATE, and call warm_backfill() on the other partitions.",
            );
        }
    });
    verified.map(|table| table.rel().oid()).collect()
}

/// By how much rows have grown, if `new` are the versions of just those `old` ones.
fn growth(table: Rel<'_>, old: &[Taken], new: &[Found]) -> Option<usize> {
    let is_here = |row: &Found| row.table == table.oid().to_u32();
    (new.len() == old.len() && new.iter().all(is_here)).then_some(())?;
    let after: usize = new
        .iter()
        .map(|row| pass::size_at(table, row.tid))
        .sum::<Option<_>>()?;
    let before: usize = old.iter().map(|row| row.size).sum();
    Some(
        after
            .saturating_sub(before)
            .div_ceil(old.len())
            .next_multiple_of(8),
    )
}
