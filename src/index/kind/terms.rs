//! What we ask of a kind that lists a row under each term of its values, and takes single terms.

use crate::index::Refusal;
use crate::pg::vacuum::Vacuum;
use crate::pg::{Growing, IndexScan, Rel, Scratch, Value};
use crate::untrusted::Term;
use pgrx::pg_sys::ScanKeyData;
use warm_format::Tid;

pub trait HoldsTerms {
    /// Whether the index takes two terms for one only if their bytes are the same. DDL can change this.
    fn compares_bytes(&self, rel: Rel<'_>) -> bool;

    fn open<'a>(&self, rel: Rel<'a>) -> Box<dyn Postings + 'a>;

    /// Whether an insert conflicts with every serializable reader, and not only with those of its terms.
    fn meets_all_readers(&self, rel: Rel<'_>) -> bool;

    /// Records the conflicts that an insert would, if it meets all readers.
    fn meet_readers(&self, rel: Rel<'_>);

    /// Whether a term too many could make this scan miss a row.
    fn may_negate(&self, scan: IndexScan<'_>) -> bool;

    /// What the operator of a `key` is to see of a `value`: nothing that it fails on, and that the
    /// index overlooks.
    fn as_listed<'s>(
        &self,
        rel: Rel<'_>,
        key: &ScanKeyData,
        value: Value<'s>,
        _: &'s Scratch,
    ) -> Value<'s>;

    /// While `fill` runs, the scan keeps such a root unless it `is_believed` not to match. It asks for
    /// a recheck unless the caller has `judged` that it does.
    fn doubting(
        &self,
        scan: IndexScan<'_>,
        is_believed: &mut dyn FnMut(Tid) -> bool,
        judged: bool,
        fill: &mut dyn FnMut(),
    );
}

/// Takes a term and some of its roots, and removes those that are to be deleted.
pub type Thin<'t> = &'t mut dyn FnMut(Term<'_>, &mut Vec<Tid>);

/// An open index of such a kind. No buffer may be locked.
pub trait Postings {
    /// Adds those of a `value` in column `at`. There is one at least, and some may come twice.
    fn extract<'s>(
        &self,
        at: usize,
        value: Option<Value<'s>>,
        scratch: &'s Scratch,
        terms: &mut Growing<Term<'s>>,
    );

    fn mark(&self) -> Term<'static>;

    /// How many of a row's `all` terms can be added one by one, for what inserting the row costs.
    fn affordable(&self, all: usize) -> usize;

    /// Whether the index surely has room for it in an entry.
    fn fits(&self, term: Term<'_>) -> bool;

    /// Whether the version at `root` whose last column is `last` has all its terms in the tree.
    fn is_settled(&self, root: Tid, last: Option<Value<'_>>, scratch: &Scratch) -> bool;

    /// Whether the terms under `root` may change. `last` is the old version's last column, if it is
    /// in the index.
    fn prepare(
        &self,
        root: Tid,
        last: Option<Option<Value<'_>>>,
        scratch: &Scratch,
    ) -> Result<(), Refusal>;

    /// Lists `root` under `term`. False if it is seen to be there already.
    fn add(&self, term: Term<'_>, root: Tid, scratch: &Scratch) -> bool;

    /// Moves all that is in the pending list now into the tree.
    fn flush(&self);

    /// Some of the marked roots, in order, beginning with the first that is not before `from`.
    fn marked(&self, from: Tid) -> Vec<Tid>;

    /// Shows `thin` every list under its page's exclusive lock, the mark's last. True if that has
    /// left pages for the index's own bulk deletion to drop.
    fn sweep(&self, vacuum: &Vacuum<'_>, thin: Thin<'_>) -> bool;
}
