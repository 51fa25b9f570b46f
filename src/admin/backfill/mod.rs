//! `warm_backfill`: an `UPDATE` of many rows, in passes that each reuse the room of the one before.
//!
//! A row is changed only while it meets the condition, and no longer does afterwards. So none is
//! changed twice, whatever becomes of the addresses that we have noted.
//!
//! A *round* offers to the `UPDATE` every version that meets the condition and lasts until its turn. So
//! the next round looks only at newer versions, and a trigger that skips a row is not asked again. The
//! call ends when all the rows that one snapshot saw have been changed, or one statement has run for all.

mod once;
mod pass;
mod sql;
mod writer;

use super::server::{
    Found, Procedure, duration_of, file_of, first_running_transaction, require_writable, required,
};
use crate::pg::{Growing, Open, Rel, notices, raise};
use pgrx::pg_sys::{AccessShareLock, Oid};
use pgrx::prelude::*;
use sql::Statements;
use warm_format::{Block, Xid};
use writer::Writer;

/// The pages that take their passes together. They stay cached meanwhile.
const RANGE: Block = 512;
/// The most rows that a transaction of a pass changes.
const BATCH: usize = 1000;
/// Up to so many rows are listed at once, and beyond that the table is read range by range.
const LISTED: usize = 20_000;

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
    let assignments = required(assignments, "assignments");
    let condition = required(condition, "condition");
    let pause = duration_of(pause, "pause");
    let max_wait = duration_of(max_wait, "max_wait");
    require_writable(c"warm_backfill()");
    // SAFETY: our own call.
    let procedure = unsafe { Procedure::begin(call, "warm_backfill()") };
    let _notices = notices::begin("warm_backfill");
    let statements = procedure.step(|| Statements::new(root, &assignments, &condition));
    let mut writer = Writer::new(&procedure, statements, pause, max_wait);
    run_rounds(&procedure, &mut writer);
    pgrx::notice!("warm_backfill: {} rows changed", writer.changed);
}

/// How things stood when a round began.
struct Start {
    first_running: Xid,
    /// The tables with rows of their own, and their files. A rewrite moves rows without new versions.
    tables: Vec<(Oid, [Oid; 3])>,
}

fn run_rounds(procedure: &Procedure, writer: &mut Writer<'_>) {
    let mut previous: Option<Start> = None;
    // How many rows the last list had, and how many the last sweep changed.
    let (mut listed, mut swept) = (usize::MAX, usize::MAX);
    loop {
        let (start, due) = procedure.step(|| {
            let start = Start::of(&writer.statements.open(AccessShareLock));
            let previous = previous.take().filter(|it| it.tables == start.tables);
            writer.statements.since = previous.map(|it| it.first_running);
            (
                start,
                writer.verified(writer.statements.due_anywhere(LISTED)),
            )
        });
        let before = writer.changed;
        if due.len() < LISTED {
            // Others move the rows faster than we can follow, or keep adding some.
            if due.len() >= listed && writer.change_all(due.len() <= BATCH) {
                return;
            }
            writer.place = format!("{} were left at the last look", due.len());
            let busy = writer.work_off(&due, true);
            writer.work_off(&busy, false);
            if writer.changed - before == due.len() {
                return;
            }
            listed = due.len();
        } else {
            sweep(writer, &start);
            let changed = writer.changed - before;
            if changed == 0 && swept != usize::MAX && writer.change_all(false) {
                return;
            } else if changed >= swept.max(LISTED) {
                raise(
                    PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "rows come to meet the condition of a backfill as fast as it changes them"
                        .to_owned(),
                    "Have the table's writers and triggers set the new values too, or shorten the \
                     pause. Then repeat the call.",
                );
            }
            swept = changed;
        }
        previous = Some(start);
    }
}

/// A round that reads each table range by range.
fn sweep(writer: &mut Writer<'_>, start: &Start) {
    let mut busy = Growing::<Found>::new();
    for &(table, _) in &start.tables {
        let described = writer.with(table, |table| (in_words(table), table.blocks()));
        let (name, blocks) = described.unwrap_or_default();
        for first in (0..blocks).step_by(RANGE as usize) {
            writer.place = format!("at page {first} of {blocks} in {name}");
            let range = first..first.saturating_add(RANGE).min(blocks);
            let due = writer.with(table, |_| {
                writer.verified(writer.statements.due_in(table, range))
            });
            if let Some(due) = due {
                busy.extend(writer.work_off(&due, true).iter().copied());
            }
            writer.tell();
        }
    }
    writer.place = format!("{} were locked at their turn", busy.len());
    writer.work_off(&busy, false);
}

/// A notice that is not valid in the database's encoding would be an error.
fn in_words(table: Rel<'_>) -> String {
    match String::from_utf8(table.name()) {
        Ok(name) => format!("\"{name}\""),
        Err(_) => format!("the table with OID {}", table.oid().to_u32()),
    }
}

impl Start {
    fn of(root: &Open) -> Self {
        let first_running = first_running_transaction();
        let tables = (root.descendants(AccessShareLock)).filter(|table| !table.is_partitioned());
        let tables = tables.map(|table| {
            if !table.has_heap_pages() {
                raise(
                    PgSqlErrorCode::ERRCODE_WRONG_OBJECT_TYPE,
                    format!("\"{}\" is not a heap or warm table", table.rel()),
                    "Change its rows with UPDATE, and call warm_backfill() on the other partitions.",
                );
            }
            (table.rel().oid(), file_of(table.rel()))
        });
        Self {
            first_running,
            tables: tables.collect(),
        }
    }
}
