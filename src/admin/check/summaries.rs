//! Reachable, for a BRIN index: each summary covers the rows of its range.
//!
//! A row is summarised before its transaction commits, and no summary forgets a
//! row that a snapshot sees. So one that is read after the row must cover it.

#![deny(unsafe_code)]

use super::report::{Invariant, Report};
use crate::admin::read::brin::Summaries;
use crate::admin::read::keys::Keys;
use crate::admin::read::structure;
use crate::admin::read::table::Table;
use crate::pg::datum::Values;
use crate::pg::inspect;
use crate::pg::memory::Scratch;

pub fn check(table: &Table<'_>, keys: &Keys<'_>, report: Report<'_>) {
    let index = &keys.index;
    let summaries = Summaries::new(index.rel);
    // The others are summarised as on heap, from the last version of each chain.
    let serves_snapshot = index.facts.chains_may_vary() && inspect::serves_snapshot(index.rel);
    for block in 0..table.rel.blocks() {
        let pinned = table.pin(block);
        let chains = structure::sound_chains(table, &pinned.share(), block);
        let scratch = Scratch::enter();
        let summary = match summaries.of(block, &scratch) {
            Ok(Some(summary)) => summary,
            Ok(None) => continue,
            Err(damage) => return report.damage(Invariant::IndexPage, damage),
        };
        let is_covered = |entry: Option<Values<'_>>, scratch: &Scratch| {
            entry.is_none_or(|entry| {
                (0..entry.len()).all(|at| summary.covers(at, entry.get(at), scratch))
            })
        };
        for (root, chain) in chains.unwrap_or_default() {
            let flaw = chain
                .iter()
                .filter(|member| member.is_required(serves_snapshot))
                .find_map(
                    |member| match keys.with_entry(block, member.version, is_covered) {
                        Ok(true) => None,
                        Ok(false) => Some("the summary of the row's range does not cover it"),
                        Err(flaw) => Some(flaw),
                    },
                );
            if let Some(flaw) = flaw {
                report.at(Invariant::Reachable, root, flaw);
            }
        }
    }
}
