//! Reachable, noted and marked: one GIN or GiST index against its table.
//!
//! A round remembers the fingerprints of its rows' terms, and then reads the whole index. Our
//! snapshot keeps those rows, so a term that is missing needs no second look. A mark does: VACUUM may
//! have removed it since the walk met a stale posting.

use super::by_page::ByPage;
use super::{Audit, Invariant};
use crate::admin::server::wal_position;
use crate::ops::scan::terms::Roots;
use crate::pg::{Growing, Scratch, Values, attempt_isolated, hash_bytes, identical};
use crate::testing;
use crate::untrusted::{Damage, Flaw, Member, Term, Terms, structure};
use std::mem::replace;
use std::ops::Range;
use warm_format::{Block, Offset, Tid};

/// A term that a row expects. Each row also has one with no fingerprint, which comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    root: Offset,
    hash: u32,
    /// For the first: the row has been reported for a wrong entry.
    is_met: bool,
    /// For the first: a bit for each walk that has met a stale posting, and no mark after it.
    unmarked: u8,
}

/// One walk over an index that may hold stale postings.
struct Walk<'a> {
    bit: u8,
    mark: Term<'static>,
    roots: Roots<'a>,
}

type Pages = ByPage<(), Slot>;

const NO_HASH: u32 = 0;
/// No term has this either.
const FORGOTTEN: u32 = 1;

fn hash_of(term: Term<'_>, scratch: &Scratch) -> u32 {
    let (kind, word, bytes) = term.content(scratch);
    let hash = hash_bytes(bytes, hash_bytes(&word.to_le_bytes(), kind.into()));
    (hash as u32).max(FORGOTTEN + 1)
}

fn find(slots: &mut [Slot], root: Offset, hash: u32) -> Option<&mut Slot> {
    let at = slots.binary_search_by_key(&(root, hash), |slot| (slot.root, slot.hash));
    Some(&mut slots[at.ok()?])
}

impl Audit<'_> {
    pub(super) fn terms(&self, index: &dyn Terms) -> Result<(), Damage> {
        let (mut rest, mut pages) = (0..self.table.rel.blocks(), ByPage::new());
        while !rest.is_empty() {
            self.round(index, &mut rest, &mut pages)?;
        }
        Ok(())
    }

    /// Checks as many of the `rest` of the blocks as fit in memory.
    fn round(
        &self,
        index: &dyn Terms,
        rest: &mut Range<Block>,
        pages: &mut Pages,
    ) -> Result<(), Damage> {
        let first = rest.start;
        pages.clear();
        while !pages.is_full(super::round_memory())
            && let Some(block) = rest.next()
        {
            self.tell(block);
            pages.push((), &self.expected_terms(index, block));
        }
        testing::reach("check_after_table");
        let is_unmarked = |pages: &Pages| pages.items().flatten().any(|slot| slot.unmarked != 0);
        self.walk(index, (first, rest.end), pages, 1)?;
        if is_unmarked(pages) {
            self.walk(index, (first, rest.end), pages, 2)?;
        }
        for (block, slots) in (first..).zip(pages.items()) {
            for own in slots.chunk_by(|a, b| a.root == b.root) {
                let (offset, report) = (own[0].root, self.report);
                if own[1..].iter().any(|slot| !slot.is_met) {
                    let flaw = "the row has no entry with one of its keys";
                    report.at(Invariant::Reachable, Tid { block, offset }, flaw);
                } else if own[0].unmarked == 1 | 2 {
                    let flaw = "an entry does not match its row, which the index has not marked";
                    report.at(Invariant::Noted, Tid { block, offset }, flaw);
                }
            }
        }
        Ok(())
    }

    /// Ticks off the terms of the `pages`, which begin at block `first` of a table that had so many.
    fn walk(
        &self,
        index: &dyn Terms,
        (first, end): (Block, Block),
        pages: &mut Pages,
        bit: u8,
    ) -> Result<(), Damage> {
        let kind = (self.keys.facts.kind.terms()).filter(|_| self.keys.facts.may_hold_stale());
        let mut walk = kind.map(|kind| Walk {
            bit,
            mark: kind.open(self.keys.rel).mark(),
            roots: Roots::new(self.keys.index, wal_position().is_none()),
        });
        index.walk(&mut |term, roots| {
            roots.first().inspect(|root| self.tell(root.block));
            let (hash, mut is_sound) = (hash_of(term, &Scratch::enter()), false);
            for &root in roots {
                if let Some(((), slots)) = pages.get_mut(root.block.wrapping_sub(first) as usize) {
                    if walk.as_ref().is_some_and(|walk| term.is(walk.mark))
                        && let Some(slot) = find(slots, root.offset, NO_HASH)
                    {
                        slot.unmarked &= !bit;
                    }
                    if let Some(slot) = find(slots, root.offset, hash) {
                        is_sound = true;
                        if replace(&mut slot.is_met, true) && term.at == 0 && index.lists_once() {
                            self.report.at(Invariant::Once, root, super::TWO_ENTRIES);
                        }
                    } else if find(slots, root.offset, NO_HASH).is_some() {
                        self.meet_other_term(index, slots, (root, term), walk.as_mut());
                    }
                } else if (first, bit) == (0, 1)
                    && root.block >= end
                    && root.block >= self.table.rel.blocks()
                {
                    // A table does not shrink while it is locked.
                    self.report
                        .at(Invariant::Chain, root, super::BEYOND_THE_END);
                }
            }
            is_sound
        })
    }

    /// Shows `look` the terms of the row that a chain stands for, if it stands for one.
    fn with_terms<R>(
        &self,
        index: &dyn Terms,
        block: Block,
        chain: &[Member<'_>],
        look: impl FnOnce(&[Term<'_>], &Scratch) -> R,
    ) -> Option<Result<R, Flaw>> {
        let row = (chain.iter()).rfind(|member| member.is_required(self.serves_snapshot))?;
        let with_given = |given: &[Values<'_>], _: &Scratch| {
            let scratch = Scratch::enter();
            let terms = given.first().map(|given| index.of_row(given, &scratch));
            look(&terms.unwrap_or_default(), &scratch)
        };
        Some(self.keys.with_entries(block, row.version, with_given))
    }

    /// Damage to the page itself has been reported by the pass over the table.
    fn expected_terms(&self, index: &dyn Terms, block: Block) -> Growing<Slot> {
        let Some(pinned) = self.table.pin_again(block) else {
            return Growing::new();
        };
        let mut slots = Growing::new();
        let chains = structure::sound_chains(self.table, &pinned.share(), block);
        for (root, chain) in chains.unwrap_or_default() {
            let mut add = |terms: &[Term<'_>], scratch: &Scratch| {
                let hashes = terms.iter().map(|&term| hash_of(term, scratch));
                slots.extend(hashes.chain([NO_HASH]).map(|hash| Slot {
                    root: root.offset,
                    hash,
                    is_met: false,
                    unmarked: 0,
                }));
            };
            // Only where stale postings are left does an older version have terms of its own.
            let versions = match self.keys.facts.may_hold_stale() {
                true => chain.chunks(1),
                false => chain.chunks(chain.len().max(1)),
            };
            for version in versions {
                if let Some(Err(flaw)) = self.with_terms(index, block, version, &mut add) {
                    self.report.at(Invariant::Reachable, root, flaw);
                }
            }
        }
        slots.sort_unstable();
        slots.with_room(0).dedup();
        slots
    }

    /// A term that the row does not expect is stale or wrong, or another spelling of one of its own.
    fn meet_other_term(
        &self,
        index: &dyn Terms,
        slots: &mut [Slot],
        (root, term): (Tid, Term<'_>),
        walk: Option<&mut Walk<'_>>,
    ) {
        crate::pg::check_for_interrupts();
        let pinned = self.table.rel.pin(root.block);
        let chain = self.table.chain(&pinned.share(), root).ok().flatten();
        let search = |terms: &[Term<'_>], scratch: &Scratch| {
            let is_equal = |own: &&Term<'_>| {
                let both = own.value.zip(term.value);
                (own.at, own.category) == (term.at, term.category)
                    && (identical(own.value, term.value, usize::MAX)
                        || both.is_some_and(|(a, b)| index.equal(own.at, a, b, scratch)))
            };
            // The operator class may fail on a damaged key.
            let found = attempt_isolated(|| terms.iter().find(is_equal)).flatten();
            found.map(|&own| hash_of(own, scratch))
        };
        let own = self.with_terms(index, root.block, &chain.unwrap_or_default(), search);
        let flaw = walk.as_ref().map_or(super::NEVER_STALE, |_| super::UNNOTED);
        if let Some(walk) = walk.filter(|_| own == Some(Ok(None)))
            && !walk.roots.is_believed(root)
        {
            let slot = find(slots, root.offset, NO_HASH).filter(|_| !term.is(walk.mark));
            return slot.into_iter().for_each(|slot| slot.unmarked |= walk.bit);
        }
        match own {
            Some(Ok(own)) => {
                let slot = find(slots, root.offset, own.unwrap_or(NO_HASH));
                let is_news = slot.is_some_and(|slot| !replace(&mut slot.is_met, true));
                if is_news && own.is_none() {
                    self.report.at(Invariant::Noted, root, flaw);
                }
            }
            // The row has been deleted since, and we can vouch for none of its terms.
            _ => {
                for slot in slots.iter_mut().filter(|slot| slot.root == root.offset) {
                    (slot.hash, slot.is_met) = (FORGOTTEN, true);
                }
            }
        }
    }
}
