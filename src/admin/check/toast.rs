//! Whether the values that rows keep in the TOAST table are whole.

use super::report::{Invariant, Report};
use crate::admin::server;
use crate::pg::{External, Fate, Locked, Scratch, Share};
use crate::untrusted::{Flaw, Table, require};
use warm_format::{Block, Tid, Version};

/// The data in every chunk of a value but its last.
const CHUNK_SIZE: usize = 1996;

/// The values of one page, which can be read only once it is unlocked.
#[derive(Default)]
pub struct Externals(Vec<(Tid, External)>);

impl Externals {
    /// Adds those of a verified version, if our snapshot keeps them from being pruned.
    pub fn add<'p>(
        &mut self,
        table: &Table<'_>,
        lock: &Locked<'p, Share>,
        block: Block,
        version: Version<'p>,
    ) {
        let (before, offset) = (self.0.len(), version.offset);
        let verified =
            table.verify_columns(version, |value| self.0.push((Tid { block, offset }, value)));
        verified.expect("it has been verified");
        let is_kept = || {
            let member = table.member(lock, block, version);
            let is_deleted = matches!(member.fate, Fate::Deleting | Fate::RecentlyDead);
            member.is_required(true)
                || member.is_readable
                    && is_deleted
                    && server::snapshot_holds_back(lock.page().updater(version))
        };
        if self.0.len() > before && !is_kept() {
            self.0.truncate(before);
        }
    }

    pub fn check(self, report: Report<'_>) {
        for (row, value) in self.0 {
            crate::pg::check_for_interrupts();
            if let Err(flaw) = verify(value) {
                report.at(Invariant::Toast, row, flaw);
            }
        }
    }
}

fn verify(value: External) -> Result<(), Flaw> {
    const MISSING: Flaw = "a chunk of a TOAST value is missing";
    let (count, mut due, mut verdict) = (value.stored.div_ceil(CHUNK_SIZE), 0, Ok(()));
    let verify_chunk = |due: usize, chunk: Option<(usize, &[u8])>| {
        let (number, data) = chunk.ok_or("a chunk of a TOAST value is malformed")?;
        let is_wanted = number >= due && due < count;
        require(is_wanted, "a TOAST value has a chunk too many")?;
        require(number == due, MISSING)?;
        let fits = data.len() == CHUNK_SIZE.min(value.stored - due * CHUNK_SIZE);
        require(fits, "a chunk of a TOAST value has the wrong size")
    };
    value.visit_chunks(&Scratch::enter(), |chunk| {
        verdict = verdict.and_then(|()| verify_chunk(due, chunk));
        due += 1;
    });
    verdict.and(require(due == count, MISSING))
}
