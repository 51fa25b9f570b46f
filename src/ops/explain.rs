//! What the updates and scans of a statement have done, while `EXPLAIN ANALYZE` wants to know.

#![cfg_attr(
    not(since_pg18),
    allow(dead_code, reason = "older servers have no hook to show it")
)]

use crate::index::Refusal;
use crate::pg::Local;
use pgrx::pg_sys::{CommandId, Oid};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
pub struct Rechecks {
    pub rows: usize,
    pub stale: usize,
}

/// Why an update was ordinary, and the index to blame.
pub type Reason = (Refusal, Option<Oid>);

/// How many of a command's updates of one table went one way. WARM ones have no reason.
#[derive(Clone, Copy)]
pub struct Updates {
    pub command: CommandId,
    pub table: Oid,
    pub reason: Option<Reason>,
    pub rows: usize,
}

/// A statement that is being explained.
struct Statement {
    /// The address of its state.
    state: usize,
    command: CommandId,
    /// The scans that have run since it began, its own and others', by the address of their state.
    scans: BTreeMap<usize, Rechecks>,
}

struct Tallies {
    statements: Vec<Statement>,
    updates: Vec<Updates>,
}

static IS_ON: Local<Cell<bool>> = Local::new(Cell::new(false));
static TALLIES: Local<RefCell<Tallies>> = Local::new(RefCell::new(Tallies {
    statements: Vec::new(),
    updates: Vec::new(),
}));

/// Only then is anything to be counted. Nothing here calls server code.
#[inline(always)]
pub fn is_on() -> bool {
    cfg!(since_pg18) && IS_ON.get()
}

pub fn begin(state: usize, command: CommandId) {
    let scans = BTreeMap::new();
    (TALLIES.borrow_mut().statements).push(Statement {
        state,
        command,
        scans,
    });
    IS_ON.set(true);
}

pub fn end(state: usize) {
    let Tallies {
        statements,
        updates,
    } = &mut *TALLIES.borrow_mut();
    statements.retain(|each| each.state != state);
    updates.retain(|each| statements.iter().any(|it| it.command == each.command));
    IS_ON.set(!statements.is_empty());
}

#[cold]
pub fn count_update(command: CommandId, table: Oid, reason: Option<Reason>) {
    let tallies = &mut *TALLIES.borrow_mut();
    let is_alike =
        |it: &&mut Updates| (it.command, it.table, it.reason) == (command, table, reason);
    if let Some(alike) = tallies.updates.iter_mut().rfind(is_alike) {
        alike.rows += 1;
    } else if tallies.statements.iter().any(|it| it.command == command) {
        let rows = 1;
        (tallies.updates).push(Updates {
            command,
            table,
            reason,
            rows,
        });
    }
}

#[cold]
pub fn count_rechecks(scan: usize, rows: usize, stale: usize) {
    for statement in &mut TALLIES.borrow_mut().statements {
        let own = statement.scans.entry(scan).or_default();
        (own.rows, own.stale) = (own.rows + rows, own.stale + stale);
    }
}

/// Another scan may get its address.
#[cold]
pub fn forget_scan(scan: usize) {
    for statement in &mut TALLIES.borrow_mut().statements {
        statement.scans.remove(&scan);
    }
}

pub fn of_scan(state: usize, scan: usize) -> Rechecks {
    let statements = &TALLIES.borrow().statements;
    let own = statements
        .iter()
        .find(|it| it.state == state)
        .and_then(|it| it.scans.get(&scan));
    own.copied().unwrap_or_default()
}

/// `None` unless its updates have been counted.
pub fn of_command(command: CommandId) -> Option<Vec<Updates>> {
    let tallies = TALLIES.borrow();
    let own = tallies.updates.iter().filter(|it| it.command == command);
    (tallies.statements.iter().any(|it| it.command == command)).then(|| own.copied().collect())
}
