//! Reachable, and no stale entry: one GIN or GiST index against its table.
//!
//! A round remembers the fingerprints of its rows' terms, and then reads the whole index. Our
//! snapshot keeps those rows, and all versions of a chain have the same terms, so what is found
//! needs no second look.

use super::by_page::ByPage;
use super::report::{Invariant, Report};
use crate::admin::keys::Keys;
use crate::admin::server::inspect;
use crate::pg::allocation::Growing;
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::datum::{Values, hash_bytes, identical};
use crate::pg::error::attempt_isolated;
use crate::pg::memory::Scratch;
use crate::testing;
use crate::vetting::contents::{Term, Terms};
use crate::vetting::table::{Member, Table};
use crate::vetting::{Damage, Flaw, structure};
use std::ops::Range;
use warm_format::{Block, Offset, Tid};

/// A term that a row expects. Each row also has one with no fingerprint, which comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    root: Offset,
    print: u32,
    /// For the first: the row has been reported for a wrong entry.
    is_met: bool,
}

const NO_PRINT: u32 = 0;
/// No term has this either.
const FORGOTTEN: u32 = 1;

fn print_of(term: Term<'_>, scratch: &Scratch) -> u32 {
    let seed = (term.at as u64) << 8 | u64::from(term.category);
    let hash = match term.value.map(|value| value.word().ok_or(value)) {
        None => hash_bytes(&[], !seed),
        Some(Ok(word)) => hash_bytes(&word.to_le_bytes(), seed),
        Some(Err(value)) => hash_bytes(value.content(scratch), seed),
    };
    (hash as u32).max(FORGOTTEN + 1)
}

fn find(slots: &mut [Slot], root: Offset, print: u32) -> Option<&mut Slot> {
    let at = slots.binary_search_by_key(&(root, print), |slot| (slot.root, slot.print));
    Some(&mut slots[at.ok()?])
}

struct Audit<'a> {
    table: &'a Table<'a>,
    index: &'a dyn Terms,
    keys: &'a Keys<'a>,
    report: Report<'a>,
    serves_snapshot: bool,
}

pub fn check(table: &Table<'_>, index: &dyn Terms, keys: &Keys<'_>, report: Report<'_>) {
    let audit = Audit {
        table,
        index,
        keys,
        report,
        serves_snapshot: inspect::serves_snapshot(keys.index.rel),
    };
    let (mut rest, mut pages) = (0..table.rel.blocks(), ByPage::new());
    while !rest.is_empty() {
        if let Err(damage) = audit.round(&mut rest, &mut pages) {
            return report.damage(Invariant::IndexPage, damage);
        }
    }
}

impl Audit<'_> {
    /// Checks as many of the `rest` of the blocks as fit in memory.
    fn round(&self, rest: &mut Range<Block>, pages: &mut ByPage<(), Slot>) -> Result<(), Damage> {
        let first = rest.start;
        pages.clear();
        while !pages.is_full(super::round_memory())
            && let Some(block) = rest.next()
        {
            pages.push((), &self.remember(block));
        }
        let end = rest.end;
        testing::reach("check_after_table");
        self.index.walk(&mut |term, roots| {
            let (print, mut is_sound) = (print_of(term, &Scratch::enter()), false);
            for &root in roots {
                if let Some(((), slots)) = pages.get_mut(root.block.wrapping_sub(first) as usize) {
                    if self.meet(slots, root, term, print) {
                        is_sound = true;
                    } else if find(slots, root.offset, NO_PRINT).is_some() {
                        self.meet_stranger(slots, root, term);
                    }
                } else if first == 0 && root.block >= end && root.block >= self.table.rel.blocks() {
                    // A table does not shrink while it is locked.
                    self.report
                        .at(Invariant::Chain, root, super::BEYOND_THE_END);
                }
            }
            is_sound
        })?;
        for (block, slots) in (first..).zip(pages.items()) {
            for own in slots.chunk_by(|a, b| a.root == b.root) {
                if own[1..].iter().any(|slot| !slot.is_met) {
                    let (offset, flaw) = (own[0].root, "the row has no entry with one of its keys");
                    self.report
                        .at(Invariant::Reachable, Tid { block, offset }, flaw);
                }
            }
        }
        Ok(())
    }

    /// Shows `look` the terms of the row that a chain stands for, if it stands for one.
    fn with_terms<R>(
        &self,
        block: Block,
        chain: &[Member<'_>],
        look: impl FnOnce(&[Term<'_>], &Scratch) -> R,
    ) -> Option<Result<R, Flaw>> {
        let row = (chain.iter()).rfind(|member| member.is_required(self.serves_snapshot))?;
        let with_given = |given: &[Values<'_>], _: &Scratch| {
            let scratch = Scratch::enter();
            let terms = given
                .first()
                .map(|given| self.index.of_row(given, &scratch));
            look(&terms.unwrap_or_default(), &scratch)
        };
        Some(self.keys.with_entries(block, row.version, with_given))
    }

    /// Damage to the page itself has been reported by the pass over the table.
    fn remember(&self, block: Block) -> Growing<Slot> {
        let Some(pinned) = self.table.pin_again(block) else {
            return Growing::new();
        };
        let mut slots = Growing::new();
        let chains = structure::sound_chains(self.table, &pinned.share(), block);
        for (root, chain) in chains.unwrap_or_default() {
            let add = |terms: &[Term<'_>], scratch: &Scratch| {
                let prints = terms.iter().map(|&term| print_of(term, scratch));
                slots.extend(prints.chain([NO_PRINT]).map(|print| Slot {
                    root: root.offset,
                    print,
                    is_met: false,
                }));
            };
            if let Some(Err(flaw)) = self.with_terms(block, &chain, add) {
                self.report.at(Invariant::Reachable, root, flaw);
            }
        }
        slots.sort_unstable();
        slots.with_room(0).dedup();
        slots
    }

    /// False unless the row expects a term with this fingerprint.
    fn meet(&self, slots: &mut [Slot], root: Tid, term: Term<'_>, print: u32) -> bool {
        let Some(slot) = find(slots, root.offset, print) else {
            return false;
        };
        if std::mem::replace(&mut slot.is_met, true) && term.at == 0 && self.index.lists_once() {
            self.report.at(Invariant::Once, root, super::TWO_ENTRIES);
        }
        true
    }

    /// A term that the row does not expect is wrong, or another spelling of one of its own.
    fn meet_stranger(&self, slots: &mut [Slot], root: Tid, term: Term<'_>) {
        crate::pg::check_for_interrupts();
        let pinned = Pinned::read(self.table.rel, root.block, Strategy::NORMAL);
        let chain = self.table.chain(&pinned.share(), root).ok().flatten();
        let search = |terms: &[Term<'_>], scratch: &Scratch| {
            let is_equal = |own: &&Term<'_>| {
                let both = own.value.zip(term.value);
                (own.at, own.category) == (term.at, term.category)
                    && (identical(own.value, term.value, usize::MAX)
                        || both.is_some_and(|(a, b)| self.index.equal(own.at, a, b, scratch)))
            };
            // The operator class may fail on a damaged key.
            let found = attempt_isolated(|| terms.iter().find(is_equal)).flatten();
            found.map(|&own| print_of(own, scratch))
        };
        match self.with_terms(root.block, &chain.unwrap_or_default(), search) {
            Some(Ok(own)) => {
                let slot = find(slots, root.offset, own.unwrap_or(NO_PRINT));
                let is_news = slot.is_some_and(|slot| !std::mem::replace(&mut slot.is_met, true));
                if is_news && own.is_none() {
                    self.report.at(Invariant::Noted, root, super::NEVER_STALE);
                }
            }
            // The row has been deleted since, and we can vouch for none of its terms.
            _ => {
                for slot in slots.iter_mut().filter(|slot| slot.root == root.offset) {
                    (slot.print, slot.is_met) = (FORGOTTEN, true);
                }
            }
        }
    }
}
