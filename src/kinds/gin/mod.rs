//! GIN. A WARM update adds single terms to the tree, if it knows the operator classes.

mod check;
mod class;
mod lists;
mod postings;
mod scan;
mod server;
mod sweep;
mod tree;

use crate::index::{HoldsTerms, Kind, Postings, Refusal, Thin, Upkeep};
use crate::pg::vacuum::Vacuum;
use crate::pg::{Growing, IndexScan, Rel, Scratch, Server, Value};
use crate::untrusted::{Contents, Term};
use pgrx::pg_sys::{GIN_METAPAGE_BLKNO, ScanKeyData};
use server::OpenGin;
use warm_format::Tid;
use warm_protocol::terms;

/// A rebuild leaves older versions out: it takes no address twice.
pub fn kind(index: Rel<'_>) -> Kind {
    Kind {
        upkeep: match class::is_known(index) {
            true => Upkeep::Terms(&Gin),
            false => Upkeep::Unknown,
        },
        has_failing_operators: (1..=index.column_count()).any(|it| class::is_intarray(index, it)),
        check: Some(|index| Contents::Terms(Box::new(check::Reader::new(index.rel)))),
        ..Kind::OPAQUE
    }
}

struct Gin;

impl HoldsTerms for Gin {
    fn compares_bytes(&self, rel: Rel<'_>) -> bool {
        class::compares_bytes(rel)
    }

    fn open<'a>(&self, rel: Rel<'a>) -> Box<dyn Postings + 'a> {
        Box::new(OpenGin::new(rel))
    }

    /// Every reader locks the metapage, which is where the pending list begins.
    fn meets_all_readers(&self, rel: Rel<'_>) -> bool {
        server::uses_list(rel)
    }

    fn meet_readers(&self, rel: Rel<'_>) {
        if server::uses_list(rel) {
            rel.check_serializable_readers(GIN_METAPAGE_BLKNO);
        }
    }

    fn may_negate(&self, scan: IndexScan<'_>) -> bool {
        scan::may_negate(scan)
    }

    fn as_listed<'s>(
        &self,
        rel: Rel<'_>,
        key: &ScanKeyData,
        value: Value<'s>,
        scratch: &'s Scratch,
    ) -> Value<'s> {
        class::without_nulls(rel, key, value, scratch)
    }

    fn doubting(
        &self,
        scan: IndexScan<'_>,
        is_believed: &mut dyn FnMut(Tid) -> bool,
        judged: bool,
        fill: &mut dyn FnMut(),
    ) {
        scan::doubting(scan, is_believed, judged, fill);
    }
}

impl Postings for OpenGin<'_> {
    fn extract<'s>(
        &self,
        at: usize,
        value: Option<Value<'s>>,
        scratch: &'s Scratch,
        terms: &mut Growing<Term<'s>>,
    ) {
        self.unsorted_keys(at, value, scratch, terms);
    }

    fn mark(&self) -> Term<'static> {
        server::mark_of(self.rel)
    }

    /// An insert pays a sixth of a posting's price for each term that it puts into the list. With no
    /// list it pays the whole, and is spared only the reading of the old version and of the marked row.
    fn affordable(&self, all: usize) -> usize {
        all / if server::uses_list(self.rel) { 6 } else { 2 }
    }

    fn fits(&self, term: Term<'_>) -> bool {
        let is_short =
            |key: Value<'_>| !key.is_varlena() || key.raw_size() <= postings::LONGEST_KEY;
        term.value.is_none_or(is_short)
    }

    fn is_settled(&self, root: Tid, last: Option<Value<'_>>, scratch: &Scratch) -> bool {
        let holds = |term| self.next_from(term, root).first() == Some(&root);
        let holds_greatest = || holds(self.greatest_key(last, scratch));
        (self.has_list()).is_some_and(|has_list| {
            terms::is_settled::<Server>(has_list, || holds(self.mark()), holds_greatest)
        })
    }

    fn prepare(
        &self,
        root: Tid,
        last: Option<Option<Value<'_>>>,
        scratch: &Scratch,
    ) -> Result<(), Refusal> {
        self.has_list().ok_or(Refusal::Kind)?;
        // A version outside the predicate has left the index, or the chain has never been in it.
        let is_settled = last.is_none_or(|last| self.is_settled(root, last, scratch));
        is_settled.then_some(()).ok_or(Refusal::Pending)
    }

    fn add(&self, term: Term<'_>, root: Tid, _: &Scratch) -> bool {
        self.add_posting(term, root)
    }

    fn flush(&self) {
        self.flush_list();
    }

    fn marked(&self, from: Tid) -> Vec<Tid> {
        let _scratch = Scratch::enter();
        (self.has_list()).map_or_else(Vec::new, |_| self.next_from(self.mark(), from))
    }

    fn sweep(&self, vacuum: &Vacuum<'_>, thin: Thin<'_>) -> bool {
        sweep::sweep(self, vacuum, thin)
    }
}
