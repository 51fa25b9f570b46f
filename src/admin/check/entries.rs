//! Reachable, once and noted: one btree or hash index against its table.
//!
//! Each round remembers as many table pages as fit in memory, and then reads the
//! whole index. Fingerprints only clear an entry; keys that differ in bytes are
//! compared by their operator class before anything is reported.

use super::report::{Invariant, Report};
use super::round::{Expectation, Remembered, Round, Slot};
use crate::admin::keys::Keys;
use crate::admin::server::inspect;
use crate::index::kind::Likeness;
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::datum::{Values, identical};
use crate::pg::memory::Scratch;
use crate::testing;
use crate::vetting::contents::{Entries, REPEATED};
use crate::vetting::index_file::Entry;
use crate::vetting::table::{Member, Table};
use crate::vetting::{Damage, Flaw, structure};
use std::cell::Cell;
use warm_format::{Block, Tid};

struct Audit<'a> {
    table: &'a Table<'a>,
    index: &'a dyn Entries,
    keys: &'a Keys<'a>,
    report: Report<'a>,
    serves_snapshot: bool,
    trusts_hints: bool,
    /// The latest root that was reported for having two entries.
    repeated: Cell<Option<Tid>>,
}

pub fn check(table: &Table<'_>, index: &dyn Entries, keys: &Keys<'_>, report: Report<'_>) {
    let audit = Audit {
        table,
        index,
        keys,
        report,
        serves_snapshot: inspect::serves_snapshot(keys.index.rel),
        trusts_hints: crate::pg::inspect::hints_are_trusted(),
        repeated: Cell::new(None),
    };
    let outcome = match index.vet_shape() {
        // The rows concerned say more than the place, if they can be found.
        Err(damage) if damage.flaw == REPEATED => {
            (audit.run()).and_then(|()| audit.repeated.get().map(drop).ok_or(damage))
        }
        shape => shape.and_then(|()| audit.run()),
    };
    if let Err(damage) = outcome {
        report.damage(Invariant::IndexPage, damage);
    }
}

impl Audit<'_> {
    /// Stops at the first index page that cannot be read.
    fn run(&self) -> Result<(), Damage> {
        let (blocks, limit) = (self.table.rel.blocks(), super::round_memory());
        let mut round = Round::starting_at(0);
        loop {
            while round.blocks().end < blocks && !round.is_full(limit) {
                let mut slots = Vec::new();
                round.add(self.remember(round.blocks().end, &mut slots), &slots);
            }
            testing::reach("check_after_table");
            let covered = round.blocks();
            let is_last = covered.end == blocks;
            self.index.walk(&mut |entry| {
                let block = entry.root.block;
                let is_covered = block >= covered.start && (block < covered.end || is_last);
                if !is_covered || !self.counts(entry) {
                    return Ok(());
                }
                let suspicion = round.meet(entry.root, Expectation::of(entry.key));
                if suspicion.misleads {
                    testing::reach("check_before_confirm");
                    self.confirm_misleading(entry);
                }
                let is_news = self.repeated.get() != Some(entry.root);
                if suspicion.repeats && is_news && self.is_repeated(entry)? {
                    self.repeated.set(Some(entry.root));
                    self.report
                        .at(Invariant::Once, entry.root, super::TWO_ENTRIES);
                }
                Ok(())
            })?;
            round
                .unmet()
                .try_for_each(|root| self.confirm_unreachable(root))?;
            if is_last {
                return Ok(());
            }
            round.advance();
        }
    }

    /// Whether scans follow an entry.
    fn counts(&self, entry: Entry<'_>) -> bool {
        !(entry.is_hinted_dead && self.trusts_hints)
    }

    /// Damage to the page itself has been reported by the pass over the table.
    fn remember(&self, block: Block, slots: &mut Vec<Slot>) -> Remembered {
        let Some(pinned) = self.table.pin_again(block) else {
            return Remembered::Damaged;
        };
        let lock = pinned.share();
        let Some(chains) = structure::sound_chains(self.table, &lock, block) else {
            return Remembered::Damaged;
        };
        let is_noted = lock.page().note().meets(self.keys.index.facts.mask);
        drop(lock);

        for (root, mut chain) in chains {
            chain.retain(|member| member.is_required(self.serves_snapshot));
            if chain.is_empty() {
                slots.push(Slot::new(root.offset, Expectation::Unknown));
            }
            for member in chain {
                let mut expect = |expects| slots.push(Slot::new(root.offset, expects));
                if let Err(flaw) = self.each_expectation(root, member, &mut expect) {
                    self.report.at(Invariant::Reachable, root, flaw);
                    expect(Expectation::Unknown);
                }
            }
        }
        Remembered::Sound { is_noted }
    }

    fn each_expectation(
        &self,
        root: Tid,
        member: Member<'_>,
        mut expect: impl FnMut(Expectation),
    ) -> Result<(), Flaw> {
        self.keys
            .with_entries(root.block, member.version, |own, scratch| {
                if own.is_empty() {
                    expect(Expectation::NoEntry);
                }
                for entry in own {
                    let key = self.keys.index.rel.try_form_key(entry, root, scratch);
                    expect(Expectation::of(
                        key.ok_or("the row's entry is too large for the index")?,
                    ));
                }
                Ok(())
            })?
    }

    /// Reads the chain while the entry's page is locked, so that both are seen at
    /// one moment: a note is there before an entry needs it, and a root is freed
    /// only after its entries are gone.
    fn confirm_misleading(&self, entry: Entry<'_>) {
        let (root, index) = (entry.root, &self.keys.index);
        let report = |invariant, flaw| self.report.at(invariant, root, flaw);
        // A table does not shrink while it is locked.
        if root.block >= self.table.rel.blocks() {
            return report(Invariant::Chain, super::BEYOND_THE_END);
        }
        let pinned = Pinned::read(self.table.rel, root.block, Strategy::NORMAL);
        let seen = self.index.while_holding(index.rel, entry, || {
            let lock = pinned.share();
            (self.table.chain(&lock, root), lock.page().note())
        });
        let chain = match seen {
            Some((Ok(None), _)) => return report(Invariant::Chain, "an entry points at no chain"),
            Some((Ok(Some(chain)), note)) if !note.meets(index.facts.mask) => chain,
            _ => return,
        };
        let key = index.stored(entry.key);
        let differs = |member: &Member<'_>| {
            member.is_required(self.serves_snapshot)
                && self.keys.has_key(root.block, member.version, &key) == Ok(false)
        };
        if chain.iter().any(differs) {
            let flaw = if !index.facts.may_hold_stale() {
                super::NEVER_STALE
            } else {
                "an entry does not match its row, and no note on the page covers the index"
            };
            report(Invariant::Noted, flaw);
        }
    }

    /// Asks twice: between two pages of one search, VACUUM and an update may
    /// conspire to remove an entry and bring it back on the next page.
    fn is_repeated(&self, entry: Entry<'_>) -> Result<bool, Damage> {
        let key = self.keys.index.stored(entry.key);
        let finds_two = || {
            let mut count = 0;
            self.index.find(&key, entry.root, &mut |found| {
                let index = &self.keys.index;
                let is_same = index.same_key(&index.stored(found.key), &key, &Scratch::enter());
                count += usize::from(self.counts(found) && is_same);
                Ok(())
            })?;
            Ok(count > 1)
        };
        Ok(finds_two()? && finds_two()?)
    }

    /// Searches for the entry of each version that is required now.
    fn confirm_unreachable(&self, root: Tid) -> Result<(), Damage> {
        crate::pg::check_for_interrupts();
        let pinned = Pinned::read(self.table.rel, root.block, Strategy::NORMAL);
        let chain = self.table.chain(&pinned.share(), root);
        let members = chain.ok().flatten().unwrap_or_default();
        for member in members
            .iter()
            .filter(|member| member.is_required(self.serves_snapshot))
        {
            let search = |own: &[Values<'_>], _: &_| {
                let lacks = |entry| self.what_lacks(entry, root, member.is_current).transpose();
                own.iter().find_map(lacks).transpose()
            };
            let lack = self.keys.with_entries(root.block, member.version, search);
            if let Some(flaw) = lack.unwrap_or_else(|flaw| Ok(Some(flaw)))? {
                self.report.at(Invariant::Reachable, root, flaw);
                break;
            }
        }
        Ok(())
    }

    fn what_lacks(
        &self,
        entry: &Values<'_>,
        root: Tid,
        is_current: bool,
    ) -> Result<Option<Flaw>, Damage> {
        let (index, facts) = (&self.keys.index, self.keys.index.facts);
        // An older version may share an equal key, and a computed row value follows its type's changes.
        let is_exact = |&at: &usize| {
            is_current
                && (facts.sources[at].is_some() || facts.composites[at].is_empty())
                && index.likeness(at) == Likeness::Exact
        };
        let mut lack = Some("the row has no entry with its key");
        self.index.find(entry, root, &mut |found| {
            let stored = index.stored(found.key);
            let differs = |&at: &usize| !identical(entry.get(at), stored.get(at), usize::MAX);
            lack = if !self.counts(found) {
                lack.and(Some("the row's entry is marked dead"))
            } else if (facts.key_count()..entry.len()).any(|at| differs(&at)) {
                lack.and(Some(
                    "the included columns of the row's entry differ from the row's",
                ))
            } else if (0..facts.key_count()).any(|at| differs(&at) && is_exact(&at)) {
                lack.and(Some(
                    "the key of the row's entry is equal to the row's, but not identical",
                ))
            } else {
                None
            };
            Ok(())
        })?;
        Ok(lack)
    }
}
