//! The terms of versions: how two differ, and the fingerprints of a chain's.

use super::{Examiner, HeldLocks, Postings};
use crate::pg::{Fate, Growing, Scratch, Values, identical};
use crate::untrusted::Term;
use foldhash::quality::SeedableRandomState as Seed;
use std::hash::BuildHasher;
use warm_format::{Block, Version};

/// What an update does to a row's terms in one index.
#[derive(Default)]
pub struct Difference<'s> {
    pub added: Growing<Term<'s>>,
    pub lost: usize,
    /// How many the new version has in the columns that were compared.
    pub all: usize,
}

impl<'s> Difference<'s> {
    /// Between what the index is given for two versions, in those `columns`.
    pub fn between(
        postings: &dyn Postings,
        versions: [Option<&Values<'s>>; 2],
        columns: impl Iterator<Item = usize>,
        scratch: &'s Scratch,
    ) -> Self {
        let mut difference = Self::default();
        for at in columns {
            let [old, new] = versions.map(|given| {
                let mut terms = Growing::new();
                given.inspect(|given| postings.extract(at, given.get(at), scratch, &mut terms));
                terms
            });
            difference.add(&old, &new, scratch);
        }
        difference
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.lost == 0
    }

    /// Whether adding the terms costs less than inserting the row, there and into so many `others`.
    /// A posting costs about twice what an entry does, with its removal.
    pub fn is_affordable(&self, postings: &dyn Postings, others: usize) -> bool {
        self.added.len() <= 1 + postings.affordable(self.all) + others / 2
    }

    /// An edit leaves most terms in the same order, and those need no sorting.
    fn add(&mut self, old: &[Term<'s>], new: &[Term<'s>], scratch: &'s Scratch) {
        const OLD: u8 = 1;
        const NEW: u8 = 2;
        let (mut shared, mut middle) = (Growing::new(), Growing::new());
        let is_same = |a: &Term<'_>, b: &Term<'_>| {
            a.category == b.category && identical(a.value, b.value, usize::MAX)
        };
        align(old, new, is_same, |run, old, new| {
            shared.push(run);
            for (side, own) in [(OLD, old), (NEW, new)] {
                middle.extend(own.iter().map(|&term| (term.content(scratch), side, term)));
            }
        });
        middle.sort_unstable_by_key(|each| each.0);
        middle.with_room(0).dedup_by(|later, first| {
            let is_same = later.0 == first.0;
            first.1 |= if is_same { later.1 } else { 0 };
            is_same
        });
        for term in shared.iter().copied().flatten() {
            if let Ok(at) = middle.binary_search_by_key(&term.content(scratch), |each| each.0) {
                middle[at].1 = OLD | NEW;
            }
        }
        let only = |side| middle.iter().filter(move |each| each.1 == side);
        self.added.extend(only(NEW).map(|each| each.2));
        self.lost += only(OLD).count();
        self.all += new.len();
    }
}

/// Cuts two sequences into pieces: a run that they share, and then what only the `old` and only the
/// `new` have there. It gives up at a long difference, so it may miss some runs.
fn align<'t, T>(
    old: &'t [T],
    new: &'t [T],
    is_same: impl Fn(&T, &T) -> bool,
    mut piece: impl FnMut(&'t [T], &'t [T], &'t [T]),
) {
    /// The search for the next run costs the square of this.
    const LONGEST_DIFFERENCE: usize = 8;
    let ends = old.iter().rev().zip(new.iter().rev());
    let back = ends.take_while(|(a, b)| is_same(a, b)).count();
    let (mut old, (mut new, last)) = (&old[..old.len() - back], new.split_at(new.len() - back));
    while !(old.is_empty() && new.is_empty()) {
        let pairs = old.iter().zip(new);
        let (run, rest) = new.split_at(pairs.take_while(|(a, b)| is_same(a, b)).count());
        (old, new) = (&old[run.len()..], rest);
        let (a, b) = (1..=LONGEST_DIFFERENCE)
            .flat_map(|both| (0..=both).map(move |a| (a, both - a)))
            .find(|&(a, b)| (old.get(a).zip(new.get(b))).is_some_and(|(a, b)| is_same(a, b)))
            .unwrap_or((old.len(), new.len()));
        piece(run, &old[..a], &new[..b]);
        (old, new) = (&old[a..], &new[b..]);
    }
    piece(last, &[], &[]);
}

/// Gives terms their fingerprints, which are too long to collide.
#[derive(Default)]
pub struct TermHasher(pub Seed);

impl TermHasher {
    #[inline]
    pub fn of(&self, term: Term<'_>, scratch: &Scratch) -> u64 {
        self.0.hash_one(term.content(scratch))
    }

    /// Adds those of what the index is `given`.
    pub fn add(
        &self,
        postings: &dyn Postings,
        given: &[Values<'_>],
        scratch: &Scratch,
        fingerprints: &mut Growing<u64>,
    ) {
        for given in given {
            let mut terms = Growing::new();
            (0..given.len())
                .for_each(|at| postings.extract(at, given.get(at), scratch, &mut terms));
            fingerprints.extend(terms.iter().map(|&term| self.of(term, scratch)));
        }
    }

    /// Those of a version on a pinned, unlocked page, if they can be told.
    pub fn of_version(
        &self,
        (postings, examiner): (&dyn Postings, &mut Examiner<'_>),
        block: Block,
        (version, fate): (Version<'_>, Fate),
    ) -> Option<Growing<u64>> {
        let hash = |_: &_, given: &[Values<'_>], scratch: &_| {
            let mut fingerprints = Growing::new();
            self.add(postings, given, scratch, &mut fingerprints);
            fingerprints
        };
        examiner.with_entries_of(block, version, Some(fate), HeldLocks::None, hash)
    }
}

#[cfg(test)]
mod tests {
    use super::align;

    /// What only one side has, after a check that the pieces make up both.
    fn unshared(old: &str, new: &str) -> String {
        let mut parts = [const { Vec::new() }; 3];
        align(old.as_bytes(), new.as_bytes(), u8::eq, |run, old, new| {
            parts[0].extend([run, old].concat());
            parts[1].extend([run, new].concat());
            parts[2].extend([old, new].concat());
        });
        let [whole_old, whole_new, rest] = parts.map(|it| String::from_utf8(it).unwrap());
        assert_eq!((&*whole_old, &*whole_new), (old, new));
        rest
    }

    #[test]
    fn scattered_edits_leave_only_themselves_to_sort() {
        assert_eq!(unshared("abcdefghij", "aXcdfghYZij"), "bXeYZ");
        assert_eq!(unshared("aaa", "aaaa"), "a");
        assert_eq!(unshared("", "ab"), "ab");
        assert_eq!(unshared("ab", "ab"), "");
        assert_eq!(unshared("a0123456789bXc", "abYc"), "0123456789bXbY");
    }
}
