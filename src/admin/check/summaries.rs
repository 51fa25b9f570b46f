//! Reachable, for an index of summaries: each summary covers the rows of its range.
//!
//! A row is summarised before its transaction commits, and no summary forgets a
//! row that a snapshot sees. So one that is read after the row must cover it.

use super::{Audit, Invariant};
use crate::pg::{Scratch, Values};
use crate::untrusted::{Damage, Summaries, structure};

impl Audit<'_> {
    pub(super) fn summaries(&self, index: &dyn Summaries) -> Result<(), Damage> {
        const UNCOVERED: &str = "the summary of the row's range does not cover it";
        // The others are summarised as on heap, from the last version of each chain.
        let serves_snapshot = self.keys.facts.chains_may_vary && self.serves_snapshot;
        for block in 0..self.table.rel.blocks() {
            let Some(pinned) = self.table.pin_again(block) else {
                continue;
            };
            let chains = structure::sound_chains(self.table, &pinned.share(), block);
            index.with_summary(block, &mut |covers| {
                let flaw_in = |own: &[Values<'_>], scratch: &Scratch| {
                    (!own.iter().all(|entry| covers(entry, scratch))).then_some(UNCOVERED)
                };
                for (root, chain) in chains.iter().flatten() {
                    let flaw = (chain.iter().filter(|it| it.is_required(serves_snapshot)))
                        .map(|member| self.keys.with_entries(block, member.version, flaw_in))
                        .find_map(|outcome| outcome.unwrap_or_else(Some));
                    flaw.inspect(|flaw| self.report.at(Invariant::Reachable, *root, flaw));
                }
            })?;
        }
        Ok(())
    }
}
