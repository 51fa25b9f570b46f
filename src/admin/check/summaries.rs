//! Reachable, for an index of summaries: each summary covers the rows of its range.
//!
//! A row is summarised before its transaction commits, and no summary forgets a
//! row that a snapshot sees. So one that is read after the row must cover it.

use super::report::{Invariant, Report};
use crate::admin::keys::Keys;
use crate::admin::server::inspect;
use crate::pg::datum::Values;
use crate::pg::memory::Scratch;
use crate::vetting::contents::{Covers, Summaries};
use crate::vetting::structure;
use crate::vetting::table::Table;

pub fn check(table: &Table<'_>, summaries: &dyn Summaries, keys: &Keys<'_>, report: Report<'_>) {
    let index = &keys.index;
    // The others are summarised as on heap, from the last version of each chain.
    let serves_snapshot = index.facts.chains_may_vary && inspect::serves_snapshot(index.rel);
    for block in 0..table.rel.blocks() {
        let Some(pinned) = table.pin_again(block) else {
            continue;
        };
        let chains = structure::sound_chains(table, &pinned.share(), block).unwrap_or_default();
        let mut check_rows = |covers: Covers<'_>| {
            let is_covered = |own: &[Values<'_>], scratch: &Scratch| {
                own.iter().all(|entry| covers(entry, scratch))
            };
            for (root, chain) in &chains {
                let mut required = chain
                    .iter()
                    .filter(|member| member.is_required(serves_snapshot));
                let flaw = required.find_map(|member| {
                    match keys.with_entries(block, member.version, is_covered) {
                        Ok(true) => None,
                        Ok(false) => Some("the summary of the row's range does not cover it"),
                        Err(flaw) => Some(flaw),
                    }
                });
                if let Some(flaw) = flaw {
                    report.at(Invariant::Reachable, *root, flaw);
                }
            }
        };
        if let Err(damage) = summaries.with_summary(block, &mut check_rows) {
            return report.damage(Invariant::IndexPage, damage);
        }
    }
}
