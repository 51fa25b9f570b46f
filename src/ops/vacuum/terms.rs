//! An index of terms, as a round sees it.

use super::fingerprints::new_seed;
use crate::index::{Examiner, HoldsTerms, OpenIndex, Postings, TermHasher};
use crate::pg::compat::vacuum::delay_point;
use crate::pg::vacuum::Vacuum;
use crate::pg::{Pinned, Scratch};
use crate::signals::term_name;
use crate::testing;
use crate::untrusted::Term;
use std::cell::Cell;
use warm_format::{Block, Mask, Tid};
use warm_protocol::signals::EntryName;
use warm_protocol::vacuum::TermIndex;

pub struct TermSweeper<'a> {
    vacuum: &'a Vacuum<'a>,
    postings: Box<dyn Postings + 'a>,
    mark: Term<'static>,
    examiner: Examiner<'a>,
    hasher: TermHasher,
    is_repeatable: bool,
    /// A walk has left pages for the index's own bulk deletion to drop.
    pub has_emptied: Cell<bool>,
}

impl<'a> TermSweeper<'a> {
    pub fn new(vacuum: &'a Vacuum<'a>, index: OpenIndex<'a>, kind: &dyn HoldsTerms) -> Self {
        let postings = kind.open(index.rel);
        Self {
            vacuum,
            mark: postings.mark(),
            postings,
            examiner: Examiner::new(index),
            hasher: TermHasher(new_seed()),
            is_repeatable: index.facts.code.is_steady && kind.compares_bytes(index.rel),
            has_emptied: Cell::new(false),
        }
    }

    fn read(&self, block: Block) -> Pinned {
        Pinned::read(self.vacuum.table, block, self.vacuum.strategy)
    }
}

impl TermIndex for TermSweeper<'_> {
    type Term<'t> = Term<'t>;

    fn mask(&self) -> Mask {
        self.examiner.maker.facts.mask
    }

    fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    fn flush(&self) {
        self.postings.flush();
    }

    fn marked(&self, from: Tid) -> Vec<Tid> {
        self.postings.marked(from)
    }

    fn read_chain(&mut self, root: Tid, mut found: impl FnMut(&mut [u64])) -> bool {
        delay_point();
        let page = self.read(root.block);
        let chain = {
            let lock = page.share();
            let fate = |version| self.vacuum.horizon().fate(&lock, root.block, version);
            let versions = lock.page().chain(root.offset);
            Vec::from_iter(versions.filter_map(|it| Some((lock.keep(it.offset)?, fate(it)))))
        };
        chain.into_iter().all(|member| {
            let tools = (&*self.postings, &mut self.examiner);
            let own = self.hasher.of_version(tools, root.block, member);
            own.map(|mut own| found(&mut own)).is_some()
        })
    }

    fn walk(&self, mut thin: impl FnMut(Term<'_>, &mut Vec<Tid>)) {
        testing::reach("vacuum_before_terms");
        if self.postings.sweep(self.vacuum, &mut thin) {
            self.has_emptied.set(true);
        }
    }

    #[inline]
    fn is_mark(&self, term: Term<'_>) -> bool {
        term.is(self.mark)
    }

    fn fingerprint(&self, term: Term<'_>) -> u64 {
        self.hasher.of(term, &Scratch::enter())
    }

    fn name(&self, term: Term<'_>, root: Tid) -> EntryName {
        term_name(
            self.examiner.maker.facts.oid,
            root,
            term.content(&Scratch::enter()),
        )
    }

    fn lsn(&self, block: Block) -> u64 {
        self.read(block).share().page().lsn()
    }
}
