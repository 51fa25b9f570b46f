//! What a WARM update does to an index of terms: it marks the root, and adds the new terms alone.

use super::path::{COMPARE_LIMIT, Change};
use crate::index::{Difference, EntryMaker, HoldsTerms, IndexFacts, Postings, Refusal};
use crate::pg::{Server, Values, identical, serializable};
use crate::signals::term_name;
use crate::stats::Counter;
use crate::testing;
use crate::untrusted::Term;
use warm_protocol::signals::EntryName;
use warm_protocol::terms;

pub struct TermWrite<'a> {
    pub facts: &'a IndexFacts,
    postings: Box<dyn Postings + 'a>,
    difference: Difference<'a>,
}

impl<'a> TermWrite<'a> {
    /// From what the index is given for the old and the new version. `None` if their terms are the same.
    pub fn plan(
        change: &Change<'a>,
        maker: &EntryMaker<'a>,
        kind: &dyn HoldsTerms,
        versions: [Option<&Values<'a>>; 2],
    ) -> Result<Option<Self>, Refusal> {
        let (facts, scratch) = (maker.facts, change.scratch);
        let differs = |&at: &usize| match (versions, facts.sources[at]) {
            ([Some(_), Some(_)], Some(column)) => change.columns.contains(column),
            ([Some(old), Some(new)], None) => !identical(old.get(at), new.get(at), COMPARE_LIMIT),
            ([old, new], _) => old.or(new).is_some(),
        };
        let mut columns = (0..facts.sources.len()).filter(differs).peekable();
        if columns.peek().is_none() {
            return Ok(None);
        } else if serializable::is_running() && !kind.meets_all_readers(maker.rel) {
            // The row may come to match with no new term, and we would meet none of its readers.
            return Err(Refusal::Serializable);
        } else if !facts.backoff.is_due() {
            return Err(facts.last_refusal.get());
        }
        let postings = kind.open(maker.rel);
        let difference = Difference::between(&*postings, versions, columns, scratch);
        let others = change.facts.indexes.len() - 1;
        let outcome = if difference.is_empty() {
            Ok(false)
        } else if !difference.is_affordable(&*postings, others)
            && !testing::is_disabled("few_terms")
        {
            Err(Refusal::ManyTerms)
        } else if !difference.added.iter().all(|&term| postings.fits(term)) {
            Err(Refusal::LongTerm)
        } else {
            let last = versions[0].map(|old| old.get(old.len() - 1));
            postings.prepare(change.root, last, scratch).map(|()| true)
        };
        facts.backoff.record(outcome.is_ok());
        let is_due = outcome.inspect_err(|&refusal| facts.last_refusal.set(refusal))?;
        Ok(is_due.then_some(Self {
            facts,
            postings,
            difference,
        }))
    }

    fn terms(&self) -> impl Iterator<Item = Term<'_>> {
        let added = self.difference.added.iter().copied();
        terms::with_mark::<Server, _>(self.postings.mark(), added)
    }

    pub fn names(&self, change: &Change<'_>) -> impl Iterator<Item = EntryName> {
        (self.terms())
            .map(|term| term_name(self.facts.oid, change.root, term.content(change.scratch)))
    }

    pub fn write(&self, change: &Change<'_>) {
        let (mark, mut reused) = (self.postings.mark(), 0);
        for term in self.terms() {
            let is_added = self.postings.add(term, change.root, change.scratch);
            reused += usize::from(!is_added && !term.is(mark));
            testing::reach("update_after_term");
        }
        let counters = &self.facts.counters;
        counters.add(Counter::Written, 1);
        counters.add(Counter::Stale, self.difference.lost);
        counters.subtract(Counter::Stale, reused);
    }
}
