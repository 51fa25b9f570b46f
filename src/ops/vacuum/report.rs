//! What our part of a VACUUM has done, and its entry in the log.

use super::census::Census;
use crate::pg::Rel;
use crate::pg::vacuum::Vacuum;
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::IndexBulkDeleteResult;
use pgrx::pg_sys::panic::ErrorReport;
use std::time::Instant;
use warm_format::Block;

#[derive(Default)]
pub struct Report {
    started: Option<Instant>,
    /// The table's size at the start. Later pages are left to the next VACUUM.
    pub pages: Block,
    pub pages_scanned: Block,
    pub pages_mapped: usize,
    pub census: Census,
    pub pruned: usize,
    pub rounds: usize,
    pub index_scans: usize,
    /// The most that a round has remembered.
    pub bytes: usize,
    pub stale_removed: usize,
    pub pointers_freed: usize,
    pub pointers_left: usize,
    pub notes_removed: usize,
    pub notes_left: usize,
    /// The failsafe has not stopped it.
    pub is_complete: bool,
    pub indexes: Vec<(String, IndexBulkDeleteResult)>,
    /// From how many pages, to how many.
    pub truncated: Option<(Block, Block)>,
}

impl Report {
    pub fn begin(table: Rel<'_>) -> Self {
        Self {
            started: Some(Instant::now()),
            pages: table.blocks(),
            ..Self::default()
        }
    }

    pub fn send(&self, vacuum: &Vacuum<'_>) {
        let took = self.started.map(|at| at.elapsed()).unwrap_or_default();
        let Some(level) = vacuum.report_level(took) else {
            return;
        };
        let Self {
            rounds,
            index_scans,
            notes_removed,
            notes_left,
            pointers_freed,
            pointers_left,
            ..
        } = self;
        let name = format!("{}.{}", vacuum.table.schema(), vacuum.table);
        let mut lines = vec![
            format!("warm vacuum of \"{name}\": rounds: {rounds}, indexes scanned: {index_scans}"),
            format!("stale entries: {} removed", self.stale_removed),
            format!("notes: {notes_removed} removed, {notes_left} remain"),
            format!("dead item identifiers: {pointers_freed} removed, {pointers_left} remain"),
        ];
        lines.extend(self.indexes.iter().map(|(name, size)| {
            format!(
                "index \"{name}\": pages: {} in total, {} newly deleted, {} reusable",
                size.num_pages, size.pages_newly_deleted, size.pages_free
            )
        }));
        if !self.is_complete {
            lines.push("stopped early by the wraparound failsafe".to_owned());
        }
        if let Some((before, after)) = self.truncated {
            lines.push(format!("table: truncated from {before} to {after} pages"));
        }
        let (scanned, mapped) = (self.pages_scanned, self.pages_mapped);
        let (pruned, dead, kilobytes) = (self.pruned, self.census.dead, self.bytes.div_ceil(1024));
        lines.extend([
            format!("pages: {scanned} scanned, {mapped} marked all-visible"),
            format!("versions: {pruned} pruned, {dead} dead remain"),
            format!("memory: {kilobytes} kB in the largest round"),
            format!("elapsed: {:.2} s", took.as_secs_f64()),
        ]);
        let code = PgSqlErrorCode::ERRCODE_SUCCESSFUL_COMPLETION;
        ErrorReport::new(code, lines.join("\n"), "warm_am").report(level);
    }
}
