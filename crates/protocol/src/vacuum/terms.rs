//! The sweep of an index of [terms](crate::terms).
//!
//! Only marked roots have stale postings, so only their rows are read. That happens after the round
//! has collected its pages, in batches that fit in memory, each with one walk over the index.

use super::Round;
use crate::signals::{EntryName, Recorded};
use crate::{Growing, Host, Safeguard};
use std::ops::Range;
use warm_format::{Block, Mask, Offset, Tid};

/// Such an index, and its table. No buffer is locked unless a method says so.
pub trait TermIndex {
    type Term<'t>: Copy;

    /// The bits of a note that name it.
    fn mask(&self) -> Mask;

    /// Whether a row's terms are sure to be those that it had when it was written.
    fn is_repeatable(&self) -> bool;

    /// Moves all that is in the pending list now into the tree.
    fn flush(&self);

    /// Some of the marked roots, in order, beginning with the first that is not before `from`.
    fn marked(&self, from: Tid) -> Vec<Tid>;

    /// Gives `found` the fingerprints of each version that is physically in the chain now. False if
    /// some can't be told.
    fn read_chain(&mut self, root: Tid, found: impl FnMut(&mut [u64])) -> bool;

    /// Shows `thin` each term with some of its roots, under their page's exclusive lock, and deletes
    /// those that it takes out. The mark comes when all else is done.
    fn walk(&self, thin: impl FnMut(Self::Term<'_>, &mut Vec<Tid>));

    // These are asked under that lock.

    fn is_mark(&self, term: Self::Term<'_>) -> bool;

    fn fingerprint(&self, term: Self::Term<'_>) -> u64;

    fn name(&self, term: Self::Term<'_>, root: Tid) -> EntryName;

    /// That of a table page, under its lock.
    fn lsn(&self, block: Block) -> u64;
}

/// The terms that some marked chains need.
struct Batch<H> {
    /// The number of its first page in the round, and for that and each later one its first root.
    first_page: usize,
    pages: Growing<u32, H>,
    /// With the end of its fingerprints, which are in order.
    roots: Growing<(Offset, u32), H>,
    fingerprints: Growing<u64, H>,
}

impl<H: Host> Batch<H> {
    fn new() -> Self {
        Self {
            first_page: 0,
            pages: Growing::new(),
            roots: Growing::new(),
            fingerprints: Growing::new(),
        }
    }

    fn bytes(&self) -> usize {
        self.pages.bytes() + self.roots.bytes() + self.fingerprints.bytes()
    }

    fn add(&mut self, page: usize, root: Offset, needed: &[u64]) {
        if self.roots.is_empty() {
            self.first_page = page;
        }
        (self.pages).pad(page - self.first_page + 1, self.roots.len() as u32);
        self.fingerprints.with_room(needed.len()).extend(needed);
        self.roots.push((root, self.fingerprints.len() as u32));
    }

    /// Their places among the batch's.
    #[inline]
    fn roots_of(&self, page: usize) -> Option<Range<usize>> {
        let first = *self.pages.get(page.checked_sub(self.first_page)?)? as usize;
        let next = self.pages.get(page - self.first_page + 1);
        Some(first..next.map_or(self.roots.len(), |&next| next as usize))
    }

    #[inline]
    fn needed_by(&self, page: usize, root: Offset) -> Option<&[u64]> {
        let own = self.roots_of(page)?;
        let found = self.roots[own.clone()].binary_search_by_key(&root, |it| it.0);
        let at = own.start + found.ok()?;
        let start = self.roots[..at].last().map_or(0, |before| before.1);
        Some(&self.fingerprints[start as usize..self.roots[at].1 as usize])
    }
}

/// A set of roots that also admits about one other in eight, or more once it has its greatest size.
struct Sieve(Vec<u64>);

impl Sieve {
    const MOST_WORDS: usize = 1 << 14;

    fn new(roots: usize) -> Self {
        Self(vec![
            0;
            (roots / 8).next_power_of_two().min(Self::MOST_WORDS)
        ])
    }

    #[inline]
    fn place_of(&self, root: Tid) -> (usize, u64) {
        let bit = root.block.wrapping_mul(0x9e37_79b9) as usize + usize::from(root.offset);
        ((bit / 64) & (self.0.len() - 1), 1 << (bit % 64))
    }

    fn add(&mut self, root: Tid) {
        let (word, bit) = self.place_of(root);
        self.0[word] |= bit;
    }

    #[inline]
    fn admits(&self, root: Tid) -> bool {
        let (word, bit) = self.place_of(root);
        self.0[word] & bit != 0
    }
}

impl<H: Host> Round<H> {
    /// Deletes the dead and the stale postings with at most `limit` more bytes, and returns how many
    /// of the latter went. `None` if no chain is marked, and nothing has been deleted.
    pub fn sweep_terms(&mut self, index: &mut impl TermIndex, limit: usize) -> Option<usize> {
        self.notes.meets(index.mask()).then_some(())?;
        // A group that a failed flush has left in the list would bring stale postings back.
        if H::keeps(Safeguard::Flush) {
            index.flush();
        }
        let (block, mut removed) = (self.pages.first()?.block, None);
        let mut next = Some(Tid { block, offset: 0 });
        while let Some(from) = next {
            let mut batch = Batch::new();
            next = self.fill(&mut batch, index, from, limit);
            if !batch.roots.is_empty() {
                *removed.get_or_insert(0) += self.walk(&batch, index);
            }
        }
        removed
    }

    /// Returns the root at which the next batch is to begin.
    fn fill(
        &mut self,
        batch: &mut Batch<H>,
        index: &mut impl TermIndex,
        mut from: Tid,
        limit: usize,
    ) -> Option<Tid> {
        let (last_block, mut needed) = (self.pages.last()?.block, Growing::<u64, H>::new());
        while from.block <= last_block {
            let marked = index.marked(from);
            from = *marked.last()?;
            from.offset += 1;
            for root in marked {
                let is_named = |&page: &usize| self.pages[page].note.meets(index.mask());
                // Any other is sealed or dead, or has been marked by a link that keeps the note.
                let is_known = |&page: &usize| self.rank(&self.pages[page], root.offset).is_some();
                let Some(page) = self.find(root.block).filter(is_named).filter(is_known) else {
                    continue;
                };
                if batch.bytes() >= limit && !batch.roots.is_empty() {
                    return Some(root);
                }
                let fewest = read_chain(index, root, &mut needed);
                if fewest.is_some() {
                    batch.add(page, root.offset, &needed);
                }
                if fewest != Some(needed.len()) && H::keeps(Safeguard::PlainChains) {
                    self.unsettle(page, root.offset);
                }
            }
        }
        None
    }

    /// The roots whose postings a walk may delete.
    fn sieve(&self, batch: &Batch<H>) -> Sieve {
        let mut sieve = Sieve::new(self.dead_pointers + batch.roots.len());
        for (number, page) in self.pages.iter().enumerate() {
            let marked = &batch.roots[batch.roots_of(number).unwrap_or_default()];
            for offset in self.dead(page).chain(marked.iter().map(|it| it.0)) {
                let block = page.block;
                sieve.add(Tid { block, offset });
            }
        }
        sieve
    }

    fn walk(&mut self, batch: &Batch<H>, index: &impl TermIndex) -> usize {
        let (mut removed, sieve) = (0, self.sieve(batch));
        index.walk(|term, roots| {
            let (is_mark, mut fingerprint) = (index.is_mark(term), None);
            let mut stays = |root: Tid| {
                let Some(number) = self.find(root.block) else {
                    return true;
                };
                if self.is_dead(&self.pages[number], root.offset) {
                    return false;
                }
                let Some(needed) = batch.needed_by(number, root.offset) else {
                    return true;
                };
                let fingerprint = fingerprint.get_or_insert_with(|| index.fingerprint(term));
                let goes = needed.binary_search(fingerprint).is_err()
                    && self.confirm(index, term, number, root);
                removed += usize::from(goes && !is_mark);
                !goes
            };
            let mut kept = 0;
            for at in 0..roots.len() {
                let root = roots[at];
                roots[kept] = root;
                kept += usize::from(!sieve.admits(root) || stays(root));
            }
            roots.truncate(kept);
        });
        removed
    }

    /// A posting that the chain did not need is stale, unless a new link has taken it up. The mark
    /// stays for as long as any other may be.
    #[inline(never)]
    fn confirm<I: TermIndex>(
        &mut self,
        index: &I,
        term: I::Term<'_>,
        number: usize,
        root: Tid,
    ) -> bool {
        let (page, links) = (&self.pages[number], self.links.expect("it has chains"));
        let is_owed = index.is_mark(term) && H::keeps(Safeguard::MarkLast);
        let goes = index.is_repeatable()
            && (!is_owed || self.is_settled(page, root.offset))
            && match links.came_with(page, || index.name(term, root)) {
                Recorded::No => true,
                Recorded::Probably => false,
                Recorded::Unknown => links.are_none_on(page, || index.lsn(root.block)),
            };
        if !goes {
            self.unsettle(number, root.offset);
        }
        goes
    }
}

/// Leaves in `needed` the different terms of a chain, and returns how many its poorest version has.
fn read_chain<H: Host>(
    index: &mut impl TermIndex,
    root: Tid,
    needed: &mut Growing<u64, H>,
) -> Option<usize> {
    let mut fewest = None::<usize>;
    needed.clear();
    let is_told = index.read_chain(root, |own| {
        own.sort_unstable();
        let count = own.chunk_by(u64::eq).count();
        needed.with_room(own.len()).extend(&*own);
        if fewest.is_some() {
            needed.sort_unstable();
        }
        needed.with_room(0).dedup();
        fewest = Some(fewest.map_or(count, |fewest| fewest.min(count)));
    });
    fewest.filter(|_| is_told)
}
