//! Watching updates in short bursts.
//!
//! A burst's snapshot keeps the old versions, so after a while of waiting, with no lock held, both
//! versions of each update can be compared. It also keeps those of every other table, and so is given
//! up within two seconds.

use super::costs::{Costs, Observed};
use super::effect::Judge;
use super::fit::Fit;
use super::sample::{self, Drawn};
use crate::admin::server::{
    Patience, Renewable, Wait, files_of, lock_index, locks_within, updates_so_far, wal_position,
};
use crate::index::TableFacts;
use crate::pg::{Open, Readable, Rel, as_owner, next_xid, raise, with_latest};
use crate::{kinds, testing};
use pgrx::PgLogLevel;
use pgrx::PgSqlErrorCode::{
    ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, ERRCODE_SUCCESSFUL_COMPLETION,
};
use pgrx::pg_sys::panic::ErrorReport;
use pgrx::pg_sys::{AccessShareLock, Oid};
use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};
use warm_format::Xid;

/// How long a burst waits, and how long it may then read pages.
const WAIT: Duration = Duration::from_millis(1500);
const LOOK: Duration = Duration::from_millis(300);
/// A table that is locked for longer is left to the next burst.
const LOCK_WAIT: Duration = Duration::from_millis(10);

/// What one burst has seen, while its snapshot lasts.
pub struct Burst<'h> {
    watched: Range<Xid>,
    pub drawn: Drawn,
    deadline: Instant,
    /// Each table's updates by the statistics when it was first met, and the HOT ones among them.
    history: &'h mut HashMap<Oid, [u64; 2]>,
}

/// Calls `look` at the end of each burst, for so long in all.
pub fn watch(
    length: Duration,
    mut history: HashMap<Oid, [u64; 2]>,
    mut look: impl FnMut(&mut Burst<'_>),
) {
    let position = || {
        wal_position().unwrap_or_else(|| {
            raise(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot watch updates during recovery".to_owned(),
                "Call the function on the primary.",
            )
        })
    };
    let (began, snapshot) = (Instant::now(), Renewable::of_this_statement());
    // A test build may be too slow to count every update otherwise.
    let slowness = if testing::is_mode("long_bursts") {
        100
    } else {
        1
    };
    loop {
        let (since, left) = (position(), length.saturating_sub(began.elapsed()));
        with_latest(|| {
            let first = next_xid();
            Patience::new(left.min(slowness * WAIT), Wait::EstimateWatch).wait_until(|| false);
            testing::reach("estimate_before_look");
            look(&mut Burst {
                watched: first..next_xid(),
                drawn: sample::draw(since),
                deadline: Instant::now() + slowness * LOOK,
                history: &mut history,
            });
        });
        match &snapshot {
            _ if began.elapsed() >= length => return,
            Some(snapshot) => snapshot.renew(),
            None => return mention_early_end(),
        }
    }
}

fn mention_early_end() {
    let message = "the watch has ended early, because this statement's snapshot holds back VACUUM";
    ErrorReport::new(ERRCODE_SUCCESSFUL_COMPLETION, message, "warm_am")
        .set_hint(
            "To watch for longer, call the function at READ COMMITTED, outside any transaction, \
             in a SELECT that reads no table and otherwise calls only built-in functions.",
        )
        .report(PgLogLevel::NOTICE);
}

impl Burst<'_> {
    /// Adds the updates of a table to `costs`, in its part of the time that is left for so many `tables`.
    pub fn add(&mut self, table: Oid, tables: usize, costs: &mut Costs) {
        let now = Instant::now();
        if now > self.deadline {
            return;
        }
        let deadline = now + self.deadline.saturating_duration_since(now) / tables as u32;
        let lock = || {
            let table = Open::locked(table, AccessShareLock);
            table.inspect(|it| {
                it.rel()
                    .index_oids()
                    .into_iter()
                    .for_each(|oid| drop(lock_index(oid)))
            });
        };
        if locks_within(LOCK_WAIT, lock)
            && let Some(table) = Open::locked(table, AccessShareLock)
            && let Some(_toast) = Readable::at_once(table.rel())
        {
            self.read(table.rel(), deadline, costs);
        }
    }

    fn read(&mut self, table: Rel<'_>, deadline: Instant, costs: &mut Costs) {
        let (blocks, changed) = self.drawn.take(table);
        if blocks.is_empty() {
            return;
        }
        let indexes = Vec::from_iter(table.index_oids().into_iter().filter_map(lock_index));
        let described = indexes.iter().map(|it| kinds::describe(table, it.rel()));
        let facts = TableFacts::new(table, described.collect());
        let earlier = *self
            .history
            .entry(table.oid())
            .or_insert_with(|| updates_so_far(table));
        let (mut observed, mut read) = (Observed::new(Fit::new(table, earlier, &self.watched)), 0);
        as_owner(table, || {
            let mut judge = Judge::new(table, &facts, &indexes);
            while read < blocks.len() && (read == 0 || Instant::now() < deadline) {
                observed.add(&sample::read(
                    table,
                    blocks[read],
                    &mut judge,
                    self.deadline,
                ));
                read += 1;
            }
        });
        observed.fit.set_share_sampled(read as f64 / changed as f64);
        observed.add_to(costs);
        if !crate::catalog::is_warm(table) {
            costs.files = files_of(table);
        }
    }
}
