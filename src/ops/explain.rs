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

struct Tallies {
    /// Those of the statements that are being explained.
    commands: Vec<CommandId>,
    /// Each running scan's, by the address of its state.
    scans: BTreeMap<usize, Rechecks>,
    updates: Vec<Updates>,
}

static IS_ON: Local<Cell<bool>> = Local::new(Cell::new(false));
static TALLIES: Local<RefCell<Tallies>> = Local::new(RefCell::new(Tallies {
    commands: Vec::new(),
    scans: BTreeMap::new(),
    updates: Vec::new(),
}));

/// Only then is anything to be counted. Nothing here calls server code.
#[inline(always)]
pub fn is_on() -> bool {
    cfg!(since_pg18) && IS_ON.get()
}

pub fn begin(command: CommandId) {
    TALLIES.borrow_mut().commands.push(command);
    IS_ON.set(true);
}

pub fn end(command: CommandId) {
    let tallies = &mut *TALLIES.borrow_mut();
    if let Some(at) = tallies.commands.iter().position(|&each| each == command) {
        tallies.commands.remove(at);
    }
    (tallies.updates).retain(|each| tallies.commands.contains(&each.command));
    if tallies.commands.is_empty() {
        tallies.scans.clear();
        IS_ON.set(false);
    }
}

#[cold]
pub fn count_update(command: CommandId, table: Oid, reason: Option<Reason>) {
    let tallies = &mut *TALLIES.borrow_mut();
    let is_alike =
        |it: &&mut Updates| (it.command, it.table, it.reason) == (command, table, reason);
    if let Some(alike) = tallies.updates.iter_mut().rfind(is_alike) {
        alike.rows += 1;
    } else if tallies.commands.contains(&command) {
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
    let mut tallies = TALLIES.borrow_mut();
    let own = tallies.scans.entry(scan).or_default();
    (own.rows, own.stale) = (own.rows + rows, own.stale + stale);
}

/// Another scan may get its address.
#[cold]
pub fn forget_scan(scan: usize) {
    TALLIES.borrow_mut().scans.remove(&scan);
}

pub fn of_scan(scan: usize) -> Rechecks {
    (TALLIES.borrow().scans.get(&scan).copied()).unwrap_or_default()
}

pub fn of_command(command: CommandId) -> Vec<Updates> {
    let all = &TALLIES.borrow().updates;
    Vec::from_iter(all.iter().copied().filter(|each| each.command == command))
}
