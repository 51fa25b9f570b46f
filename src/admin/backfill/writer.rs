//! Changing listed rows: pass by pass, in short transactions, with the waits between them.

use super::once::{self, Written};
use super::pass::{self, Outlook, Page, Taken};
use super::sql::{Rows, Statements};
use super::{BATCH, RANGE};
use crate::admin::blockers::snapshot_holders;
use crate::admin::server::{
    Found, Patience, Procedure, Wait, after_ended_transactions, snapshots_have_reached,
    unless_blocked, within_lock_timeout,
};
use crate::pg::{Growing, Open, Rel, innermost_xid, notices};
use pgrx::pg_sys::{AccessShareLock, Oid, RowExclusiveLock};
use std::time::{Duration, Instant};
use warm_format::Xid;

/// How long a statement that holds other rows waits for a lock.
const BRIEFLY: Duration = Duration::from_millis(50);
/// A longer wait is broken off so often, to report the progress.
const SLICE: Duration = Duration::from_secs(2);
/// One row's statement is repeated after so many conflicts, and the next is the caller's error.
const RETRIES: usize = 3;

pub struct Writer<'a> {
    procedure: &'a Procedure,
    pub statements: Statements,
    pause: Duration,
    max_wait: Duration,
    pub changed: usize,
    /// Where the work stands, in words.
    pub place: String,
    written: Written,
    /// By how many bytes the last transaction's rows grew, on average.
    growth: usize,
    /// Some snapshot has not reached this id in time, and room is not waited for until it does.
    held_at: Option<Xid>,
    /// Those who were last named for that.
    holders: String,
}

impl<'a> Writer<'a> {
    pub fn new(
        procedure: &'a Procedure,
        statements: Statements,
        pause: Duration,
        max_wait: Duration,
    ) -> Self {
        Self {
            procedure,
            statements,
            pause,
            max_wait,
            changed: 0,
            place: String::new(),
            written: Written(Growing::new()),
            growth: 0,
            held_at: None,
            holders: String::new(),
        }
    }

    /// Raises an error if one of these rows has had its turn.
    pub fn verified(&self, due: Growing<Found>) -> Growing<Found> {
        self.written.require_none_of(&due);
        due
    }

    /// Changes `rows`, which are in order in each table. If it `skips_locked` ones, it returns them.
    pub fn work_off(&mut self, rows: &[Found], skips_locked: bool) -> Growing<Found> {
        let mut busy = Growing::<Found>::new();
        for rows in rows.chunk_by(|a, b| a.table == b.table) {
            let table = rows[0].table.into();
            let by_page = rows.chunk_by(|a, b| a.tid.block == b.tid.block);
            let mut all = by_page.map(|rows| Page(rows.to_vec()));
            while let mut pages = Vec::from_iter(all.by_ref().take(RANGE as usize))
                && !pages.is_empty()
            {
                while !pages.is_empty() {
                    let taken = self.take(table, &mut pages, skips_locked.then_some(&mut busy));
                    taken.chunks(BATCH).for_each(|rows| self.change(rows));
                    if !pages.is_empty() {
                        self.await_room(table);
                    }
                }
            }
        }
        busy.sort_unstable();
        busy
    }

    /// The rows of the next pass. Pages that have no more are dropped.
    fn take(
        &mut self,
        table: Oid,
        pages: &mut Vec<Page>,
        mut busy: Option<&mut Growing<Found>>,
    ) -> Growing<Taken> {
        let mut taken = Growing::new();
        let held_at = self.with(table, |table| {
            let held_at = (self.held_at).filter(|&xid| !snapshots_have_reached(table, xid));
            let outlook = Outlook {
                writes: pass::writes_of(table),
                growth: self.growth,
                is_hopeless: held_at.is_some(),
            };
            // The table may have been rewritten.
            let blocks = table.blocks();
            pages.retain(|page| page.0[0].tid.block < blocks);
            for page in pages.iter_mut() {
                page.take(table, outlook, &mut taken, busy.as_deref_mut());
            }
            held_at
        });
        pages.retain(|page| held_at.is_some() && !page.0.is_empty());
        self.held_at = held_at.flatten();
        taken
    }

    /// Where a row is in the way, it is singled out and waited for.
    fn change(&mut self, taken: &[Taken]) {
        let rows = Vec::from_iter(taken.iter().map(|it| it.row));
        let size = taken.iter().map(|it| it.size).sum::<usize>() / taken.len();
        let mut attempt = |limit| self.attempt(Rows::Listed(&rows), Some(size), limit);
        if attempt(Some(BRIEFLY)) {
            return;
        } else if taken.len() > 1 {
            return (taken.chunks(taken.len().div_ceil(2))).for_each(|half| self.change(half));
        }
        let (began, mut conflicts) = (Instant::now(), 0);
        while conflicts < RETRIES && began.elapsed() < within_lock_timeout(Duration::MAX) {
            let slice = Instant::now();
            if attempt(Some(SLICE)) {
                return;
            }
            conflicts += usize::from(slice.elapsed() < SLICE);
        }
        attempt(None);
    }

    /// One statement for all rows, which follows those that move. False if it had to give way.
    pub fn change_all(&mut self, may_wait: bool) -> bool {
        self.attempt(
            Rows::All,
            None,
            Some(if may_wait { Duration::MAX } else { BRIEFLY }),
        )
    }

    /// One transaction, for `rows` of that mean `size`. With a `limit` to each wait for a lock, it gives
    /// way in any conflict, and returns false.
    fn attempt(&mut self, rows: Rows<'_>, size: Option<usize>, limit: Option<Duration>) -> bool {
        let outcome = self.procedure.step(|| {
            // These are waited for while no row is held.
            let _root = self.statements.open(RowExclusiveLock);
            let table = match rows {
                Rows::Listed(rows) => match Open::locked(rows[0].table.into(), RowExclusiveLock) {
                    None => return Some(0),
                    table => table,
                },
                Rows::All => None,
            };
            let change = || {
                let mut changed = self.statements.change(rows);
                once::require_done(&self.statements, &mut changed);
                (changed, innermost_xid())
            };
            let (changed, xid) = match limit {
                Some(limit) => unless_blocked(limit, change)?,
                None => change(),
            };
            self.written.0.extend((!changed.is_empty()).then_some(xid));
            let new_size = table.and_then(|table| pass::mean_size(table.rel(), &changed));
            if let Some((old, new)) = size.zip(new_size) {
                self.growth = new.saturating_sub(old).next_multiple_of(8);
            }
            Some(changed.len())
        });
        self.changed += outcome.unwrap_or(0);
        Patience::new(self.pause, Wait::BackfillPause).wait_until(|| {
            self.tell();
            false
        });
        outcome.is_some()
    }

    /// The old versions of our last pass can be pruned once no snapshot sees them.
    fn await_room(&mut self, table: Oid) {
        let xid = self.procedure.step(after_ended_transactions);
        let has_room = || {
            self.tell();
            self.with(table, |table| snapshots_have_reached(table, xid)) != Some(false)
        };
        if Patience::new(self.max_wait, Wait::BackfillSnapshots).wait_until(has_room) {
            return;
        }
        let holders = self.procedure.step(|| snapshot_holders(xid));
        if holders != self.holders {
            pgrx::notice!(
                "warm_backfill: old versions are kept for {holders}. Until that ends, rows are \
                 changed in plain batches, and those that leave their page write every index"
            );
        }
        (self.held_at, self.holders) = (Some(xid), holders);
    }

    pub fn tell(&self) {
        notices::tell(|| format!("{} rows changed so far; {}", self.changed, self.place));
    }

    /// A transaction with one of the tables; `None` if that has been dropped.
    pub fn with<R>(&self, table: Oid, work: impl FnOnce(Rel<'_>) -> R) -> Option<R> {
        self.procedure.step(|| {
            let _root = self.statements.open(AccessShareLock);
            Open::locked(table, AccessShareLock).map(|table| work(table.rel()))
        })
    }
}
