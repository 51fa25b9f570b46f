//! VACUUM. The server prunes, freezes, sets the visibility map and truncates.
//! The index work is ours, because the server would free the notes.

#![deny(unsafe_code)]

mod collect;
mod round;
mod sweep;

use crate::catalog::suspension;
use crate::index::facts::{OpenIndex, TableFacts};
use crate::index::stale::Examiner;
use crate::ops::cache;
use crate::pg::buffer::Pinned;
use crate::pg::compat::vacuum_delay_point;
use crate::pg::error::with_context;
use crate::pg::lockers::outwait_scans;
use crate::pg::relation::Open;
use crate::pg::vacuum::{IndexCleanup, IndexStats, Phase, Progress, Vacuum};
use crate::pg::visibility::unsettled_blocks;
use crate::stats::Counter;
use crate::testing;
use pgrx::pg_sys::panic::ErrorReport;
use pgrx::{PgSqlErrorCode, pg_sys};
use round::Round;
use std::fmt::Write;
use std::time::{Duration, Instant};
use warm_format::columns::OffsetSet;
use warm_format::edit::Edit;

/// How long a round waits for running scans before it leaves the notes in place.
const PATIENCE: Duration = Duration::from_secs(1);
/// Dead pointers on fewer than one page in so many are, as on heap, not worth
/// reading every index for.
const BYPASS_RATIO: usize = 50;

/// An index to vacuum.
struct Target<'a> {
    index: OpenIndex<'a>,
    /// Present if the index can hold stale entries.
    examiner: Option<Examiner<'a>>,
    stats: IndexStats,
}

/// Our part of one VACUUM.
struct Work<'a> {
    vacuum: &'a Vacuum<'a>,
    targets: Vec<Target<'a>>,
    progress: Progress,
    rounds: usize,
    index_scans: usize,
    stale_removed: usize,
    pointers_freed: usize,
    pointers_left: usize,
    notes_removed: usize,
    notes_left: usize,
}

pub fn run(vacuum: &Vacuum<'_>) {
    let facts = cache::facts(vacuum.table);
    if !facts.may_hold_stale() {
        return vacuum.leave_to_server();
    }
    // This comes first, so that freezing never waits for our part or fails with it.
    let skips_indexes = vacuum.index_cleanup() == IndexCleanup::Off;
    vacuum.server_pass(skips_indexes);
    if skips_indexes || vacuum.failsafe_is_due() {
        return;
    }
    let context = format!(
        "while vacuuming the indexes of warm table \"{}.{}\"",
        vacuum.table.schema(),
        vacuum.table.name()
    );
    let notes_left = with_context(context, || vacuum_indexes(vacuum, &facts));
    vacuum
        .table
        .add_dead_tuples(notes_left.try_into().unwrap_or(i32::MAX));
}

/// Whether a page that had `then` as its LSN, and has `now`, has no new link. On a
/// busy table, only a suspension of the cheap path can tell.
#[inline]
fn has_no_new_link(vacuum: &Vacuum<'_>, then: u64, now: u64) -> bool {
    then == now || suspension::is_in_force(vacuum.table.oid())
}

/// Our rounds and the server's last pass. Returns how many notes are left.
fn vacuum_indexes(vacuum: &Vacuum<'_>, facts: &TableFacts) -> usize {
    let (table, started) = (vacuum.table, Instant::now());
    let ready = facts.indexes.iter().filter(|index| index.is_ready);
    let open: Vec<_> = ready
        .map(|index| (index, Open::index(index.oid, pg_sys::RowExclusiveLock)))
        .collect();
    let targets = open.iter().map(|(index, open)| {
        let index = OpenIndex {
            table,
            table_facts: facts,
            rel: open.rel(),
            facts: index,
        };
        Target {
            index,
            examiner: index.facts.may_hold_stale().then(|| Examiner::new(index)),
            stats: IndexStats::NONE,
        }
    });
    let mut work = Work {
        vacuum,
        targets: targets.collect(),
        progress: Progress::start(table, vacuum.memory_limit()),
        rounds: 0,
        index_scans: 0,
        stale_removed: 0,
        pointers_freed: 0,
        pointers_left: 0,
        notes_removed: 0,
        notes_left: 0,
    };
    let mut rest = "\nstopped early by the wraparound failsafe".to_owned();
    if work.run_rounds() {
        rest = work.finish_indexes() + &work.finish_table();
    }
    facts
        .counters
        .add(Counter::RemovedByVacuum, work.stale_removed);
    if let Some(level) = vacuum.report_level(started.elapsed()) {
        let message = work.summary()
            + &rest
            + &format!("\nelapsed: {:.2} s", started.elapsed().as_secs_f64());
        ErrorReport::new(
            PgSqlErrorCode::ERRCODE_SUCCESSFUL_COMPLETION,
            message,
            "warm_am",
        )
        .report(level);
    }
    work.notes_left
}

impl Work<'_> {
    /// False if the failsafe stopped it.
    fn run_rounds(&mut self) -> bool {
        let limit = self.vacuum.memory_limit().min(round::MOST_BYTES);
        let spare = limit / 8;
        let mut blocks = unsettled_blocks(self.vacuum.table).peekable();
        while blocks.peek().is_some() {
            self.progress.phase(Phase::ScanningHeap);
            let mut round = Round::new(self.targets.len());
            while let Some(block) = blocks.next_if(|_| round.bytes() < limit - spare) {
                vacuum_delay_point();
                self.progress.scanned(block + 1);
                collect::collect(self.vacuum, &mut self.targets, &mut round, block);
            }
            self.progress.collected(round.dead_pointers, round.bytes());
            let is_only_round = self.rounds == 0 && blocks.peek().is_none();
            let frees_dead = round.dead_pointers > 0 && !(is_only_round && self.may_bypass(&round));
            testing::reach("vacuum_after_collect");
            if !self.sweep_indexes(&mut round, frees_dead, spare) {
                return false;
            }
            testing::reach("vacuum_after_sweep");
            self.free(&round, frees_dead);
        }
        true
    }

    fn may_bypass(&self, round: &Round) -> bool {
        let dead_pages = round
            .pages
            .iter()
            .filter(|page| !page.dead.is_empty())
            .count();
        self.vacuum.index_cleanup() == IndexCleanup::Auto
            && dead_pages < self.vacuum.table.blocks() as usize / BYPASS_RATIO
    }

    /// Reads every index if dead pointers are to be freed, and otherwise only
    /// those that a note names. False if the failsafe stopped it.
    fn sweep_indexes(&mut self, round: &mut Round, frees_dead: bool, spare: usize) -> bool {
        self.progress.phase(Phase::VacuumingIndexes);
        let (total, scans_before) = (self.targets.len(), self.index_scans);
        for (at, target) in self.targets.iter_mut().enumerate() {
            if self.vacuum.failsafe_is_due() {
                return false;
            }
            self.progress.indexes(at, total);
            if frees_dead || round.notes.meets(target.index.facts.mask) {
                self.stale_removed += sweep::sweep(self.vacuum, target, at, round, spare);
                self.index_scans += 1;
            }
        }
        self.rounds += usize::from(self.index_scans > scans_before);
        self.progress.rounds(self.rounds);
        true
    }

    /// Frees the dead pointers, and removes the notes that nothing needs.
    ///
    /// A scan that began before the sweep may hold a stale entry, in its copy of a
    /// leaf or in a bitmap, so notes go only once every such scan has ended.
    fn free(&mut self, round: &Round, frees_dead: bool) {
        let table = self.vacuum.table;
        let is_removable = |page: &round::Remembered| !page.note.is_empty() && page.is_settled;
        let scans_ended = round.pages.iter().any(is_removable) && outwait_scans(table, PATIENCE);
        testing::reach("vacuum_before_free");

        self.progress.phase(Phase::VacuumingHeap);
        *(if frees_dead {
            &mut self.pointers_freed
        } else {
            &mut self.pointers_left
        }) += round.dead_pointers;
        for page in &round.pages {
            let dead = if frees_dead {
                &page.dead
            } else {
                &OffsetSet::EMPTY
            };
            let mut removes_note = scans_ended && is_removable(page);
            if removes_note || !dead.is_empty() {
                vacuum_delay_point();
                self.progress.vacuumed(page.block);
                let pinned = Pinned::read(table, page.block, self.vacuum.strategy);
                let mut lock = pinned.exclusive();
                removes_note &= has_no_new_link(self.vacuum, page.lsn, lock.page().lsn());
                if let Some(edit) = Edit::free(lock.page(), dead, removes_note) {
                    lock.apply(table, &edit);
                }
            }
            self.notes_removed += usize::from(removes_note);
            self.notes_left += usize::from(!removes_note && !page.note.is_empty());
        }
    }

    /// Lets each index tidy up, and returns a line of report for each that did.
    fn finish_indexes(&mut self) -> String {
        self.progress.phase(Phase::CleaningUpIndexes);
        let (total, mut lines) = (self.targets.len(), String::new());
        for (at, target) in self.targets.drain(..).enumerate() {
            self.progress.indexes(at, total);
            if let Some(size) = self.vacuum.finish_index(target.index.rel, target.stats) {
                let _ = write!(
                    lines,
                    "\nindex \"{}\": pages: {} in total, {} newly deleted, {} reusable",
                    target.index.rel.name(),
                    size.num_pages,
                    size.pages_newly_deleted,
                    size.pages_free
                );
            }
        }
        lines
    }

    /// Has the server mark what we freed as all-visible, and truncate the table.
    /// Returns a line of report if it shrank.
    fn finish_table(&self) -> String {
        let (vacuum, before) = (self.vacuum, self.vacuum.table.blocks());
        if self.pointers_freed + self.notes_removed > 0 || vacuum.may_truncate() {
            vacuum.silent_server_pass();
        }
        match vacuum.table.blocks() {
            after if after < before => format!("\ntable: truncated from {before} to {after} pages"),
            _ => String::new(),
        }
    }

    fn summary(&self) -> String {
        let table = self.vacuum.table;
        format!(
            "warm vacuum of \"{}.{}\": rounds: {}, indexes scanned: {}\n\
             stale entries: {} removed\n\
             notes: {} removed, {} remain\n\
             dead item identifiers: {} removed, {} remain",
            table.schema(),
            table.name(),
            self.rounds,
            self.index_scans,
            self.stale_removed,
            self.notes_removed,
            self.notes_left,
            self.pointers_freed,
            self.pointers_left
        )
    }
}
