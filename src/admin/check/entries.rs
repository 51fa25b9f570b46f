//! Reachable, once and noted: one btree or hash index against its table.
//!
//! Each round remembers as many table pages as fit in memory, and then reads the
//! whole index. Fingerprints only clear an entry; keys that differ in bytes are
//! compared by their operator class before anything is reported.

use super::round::{Expectation, Remembered, Round, Slot};
use super::{Audit, Invariant};
use crate::index::Likeness;
use crate::pg::inspect::hints_are_trusted;
use crate::pg::{Scratch, Values, identical};
use crate::testing;
use crate::untrusted::{Damage, Entries, Entry, Flaw, Member, REPEATED, structure};
use warm_format::{Block, Tid};

/// Whether scans follow an entry.
fn counts(entry: Entry<'_>) -> bool {
    !(entry.item.is_dead && hints_are_trusted())
}

impl Audit<'_> {
    pub(super) fn entries(&self, index: &dyn Entries) -> Result<(), Damage> {
        match index.verify_shape() {
            // The rows concerned say more than the place, if they can be found.
            Err(damage) if damage.flaw == REPEATED => self.compare(index)?.map(drop).ok_or(damage),
            shape => shape.and_then(|()| self.compare(index).map(drop)),
        }
    }

    /// Returns the last root that was reported for having two entries.
    fn compare(&self, index: &dyn Entries) -> Result<Option<Tid>, Damage> {
        let (blocks, limit) = (self.table.rel.blocks(), super::round_memory());
        let (mut round, mut repeated) = (Round::starting_at(0), None);
        loop {
            while round.blocks().end < blocks && !round.is_full(limit) {
                let mut slots = Vec::new();
                self.tell(round.blocks().end);
                round.add(self.remember(round.blocks().end, &mut slots), &slots);
            }
            testing::reach("check_after_table");
            let covered = round.blocks();
            let is_last = covered.end == blocks;
            index.walk(&mut |entry| {
                let block = entry.root.block;
                if entry.item.offset == 2 {
                    self.tell(block);
                }
                let is_covered = block >= covered.start && (block < covered.end || is_last);
                if !is_covered || !counts(entry) {
                    return Ok(());
                }
                let suspicion = round.meet(entry.root, Expectation::of(entry.item.key));
                if suspicion.misleads {
                    testing::reach("check_before_confirm");
                    self.confirm_misleading(index, entry);
                }
                let is_news = repeated != Some(entry.root);
                if suspicion.repeats && is_news && self.is_repeated(index, entry)? {
                    repeated = Some(entry.root);
                    self.report
                        .at(Invariant::Once, entry.root, super::TWO_ENTRIES);
                }
                Ok(())
            })?;
            (round.unmet()).try_for_each(|root| self.confirm_unreachable(index, root))?;
            if is_last {
                return Ok(repeated);
            }
            round.advance();
        }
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
        let is_noted = lock.page().note().meets(self.keys.facts.mask);
        drop(lock);

        for (root, mut chain) in chains {
            chain.retain(|member| member.is_required(self.serves_snapshot));
            if chain.is_empty() {
                slots.push(Slot::new(root.offset, Expectation::Unknown));
            }
            for Member { version, .. } in chain {
                let mut expect = |expects| {
                    let mut slot = Slot::new(root.offset, expects);
                    slot.is_sealed = version.is_sealed();
                    slots.push(slot);
                };
                let outcome = self.keys.with_entries(block, version, |own, scratch| {
                    own.is_empty().then(|| expect(Expectation::NoEntry));
                    own.iter().try_for_each(|entry| {
                        let key = self.keys.rel.try_form_key(entry, root, scratch);
                        let key = key.ok_or("the row's entry is too large for the index");
                        key.map(|key| expect(Expectation::of(key)))
                    })
                });
                if let Err(flaw) = outcome.flatten() {
                    self.report.at(Invariant::Reachable, root, flaw);
                    expect(Expectation::Unknown);
                }
            }
        }
        Remembered::Sound { is_noted }
    }

    /// Reads the chain while the entry's page is locked, so that both are seen at
    /// one moment: a note is there before an entry needs it, and a root is freed
    /// only after its entries are gone.
    fn confirm_misleading(&self, index: &dyn Entries, entry: Entry<'_>) {
        let (root, keys) = (entry.root, self.keys);
        let report = |invariant, flaw| self.report.at(invariant, root, flaw);
        // A table does not shrink while it is locked.
        if root.block >= self.table.rel.blocks() {
            return report(Invariant::Chain, super::BEYOND_THE_END);
        }
        let pinned = self.table.rel.pin(root.block);
        let seen = index.while_holding(keys.rel, entry, || {
            let lock = pinned.share();
            let is_sealed = (lock.page().head(root.offset)).is_some_and(|head| head.is_sealed());
            let is_noted = lock.page().note().meets(keys.facts.mask);
            (self.table.chain(&lock, root), is_noted, is_sealed)
        });
        let (chain, is_noted) = match seen {
            Some((Ok(None), ..)) => return report(Invariant::Chain, "an entry points at no chain"),
            Some((Ok(Some(chain)), is_noted, is_sealed)) if !is_noted || is_sealed => {
                (chain, is_noted)
            }
            _ => return,
        };
        let key = keys.stored(entry.item.key);
        let differs = |member: &Member<'_>| {
            member.is_required(self.serves_snapshot)
                && self.keys.lacks_key(root.block, member.version, &key)
        };
        if chain.iter().any(differs) {
            let flaw = match keys.facts.may_hold_stale() {
                true if is_noted => "an entry does not match its row, which is sealed",
                true => super::UNNOTED,
                false => super::NEVER_STALE,
            };
            report(Invariant::Noted, flaw);
        }
    }

    /// Asks twice: between two pages of one search, VACUUM and an update may
    /// conspire to remove an entry and bring it back on the next page.
    fn is_repeated(&self, index: &dyn Entries, entry: Entry<'_>) -> Result<bool, Damage> {
        let (keys, key) = (self.keys, self.keys.stored(entry.item.key));
        let finds_two = || {
            let mut count = 0;
            index.find(&key, entry.root, &mut |found| {
                let is_same = keys.same_key(&keys.stored(found.item.key), &key, &Scratch::enter());
                count += usize::from(counts(found) && is_same);
                Ok(())
            })?;
            Ok(count > 1)
        };
        Ok(finds_two()? && finds_two()?)
    }

    /// Searches for the entry of each version that is required now.
    fn confirm_unreachable(&self, index: &dyn Entries, root: Tid) -> Result<(), Damage> {
        crate::pg::check_for_interrupts();
        let pinned = self.table.rel.pin(root.block);
        let chain = self.table.chain(&pinned.share(), root);
        let mut members = chain.ok().flatten().unwrap_or_default();
        members.retain(|member| member.is_required(self.serves_snapshot));
        for member in members {
            let search = |own: &[Values<'_>], _: &_| {
                let lacks = |entry| self.lack(index, entry, root, member).transpose();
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

    fn lack(
        &self,
        index: &dyn Entries,
        entry: &Values<'_>,
        root: Tid,
        member: Member<'_>,
    ) -> Result<Option<Flaw>, Damage> {
        let (keys, facts) = (self.keys, self.keys.facts);
        // An older version may share an equal key, and a computed row value follows its type's changes.
        let is_exact = |&at: &usize| {
            member.is_current
                && (facts.sources[at].is_some() || facts.composites[at].is_empty())
                && keys.likeness(at) == Likeness::Exact
        };
        let mut lack = Some("the row has no entry with its key");
        index.find(entry, root, &mut |found| {
            let stored = keys.stored(found.item.key);
            let differs = |&at: &usize| !identical(entry.get(at), stored.get(at), usize::MAX);
            lack = lack.and(if !counts(found) {
                Some("the row's entry is marked dead")
            } else if (facts.key_count()..entry.len()).any(|at| differs(&at)) {
                Some("the included columns of the row's entry differ from the row's")
            } else if (0..facts.key_count()).any(|at| differs(&at) && is_exact(&at)) {
                Some("the key of the row's entry is equal to the row's, but not identical")
            } else {
                None
            });
            Ok(())
        })?;
        Ok(lack)
    }
}
