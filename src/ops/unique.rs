//! Uniqueness checks in an index that may hold stale entries.
//!
//! The btree asks the table whether an entry with an equal key leads to a row,
//! without saying which index or key. We note both around its insert, so that the
//! fetch can pass over the versions that are not in the index under that key.
//!
//! It asks with a leaf locked, where some code can't run. Such versions are judged beforehand. One
//! that comes later, under an entry that may be stale, is passed over, and judged once our entry is
//! in. If it is in the way, the btree checks again, as it does for a deferred constraint.

use super::scan::Answer;
use crate::index::{Examiner, HeldLocks, OpenIndex};
use crate::pg::{Borrowing, Growing, Local, OnLoan, Scratch, Server, Values, may_stay};
use crate::testing;
use pgrx::pg_sys::IndexUniqueCheck::{self, UNIQUE_CHECK_EXISTING, UNIQUE_CHECK_PARTIAL};
use warm_format::{Tid, Version, VersionId};
use warm_protocol::scan::is_conflict;

struct Check<'a> {
    examiner: Examiner<'a>,
    entry: Values<'a>,
    /// Whether each version that was judged with no page locked is in the way.
    verdicts: Growing<((Tid, VersionId), bool)>,
    /// The roots that had the key beforehand, if all are known.
    earlier: Option<Vec<Tid>>,
    /// The roots whose entries were passed over as stale.
    stale: Growing<Tid>,
    /// Those that were passed over without a verdict.
    unjudged: Growing<Tid>,
    /// The only roots that a repeated check is about. Whoever came later waits for us.
    rivals: Vec<Tid>,
}

impl Borrowing for Check<'static> {
    type For<'a> = Check<'a>;
}

static RUNNING: Local<OnLoan<Check<'static>>> = Local::new(OnLoan::new());

/// Runs the index's own `insert` of `entry` for `root`, and returns its answer.
pub fn around_insert(
    index: OpenIndex<'_>,
    entry: Values<'_>,
    root: Tid,
    mode: IndexUniqueCheck::Type,
    insert: impl Fn(IndexUniqueCheck::Type) -> bool,
) -> bool {
    /// Every later insert of this key would walk past them again.
    const WORTH_DELETING: usize = 4;

    // The new key may still lie in the TOAST table of the row that it was copied from.
    let (kind, scratch) = (index.facts.kind.unique, &Scratch::enter());
    let kind = kind.expect("a unique index that holds stale entries can be asked about them");
    let mut entry = entry;
    entry.fetch_external(scratch);
    let mut check = Check {
        examiner: Examiner::new(index),
        entry,
        verdicts: Growing::new(),
        earlier: None,
        stale: Growing::new(),
        unjudged: Growing::new(),
        rivals: Vec::new(),
    };
    // The btree usually checks nothing for a key with a null.
    let is_whole = || (0..index.facts.key_count()).all(|at| check.entry.get(at).is_some());
    if !index.facts.code.is_steady && is_whole() && !testing::is_mode("late_verdicts") {
        let (rivals, are_all) = kind.rivals(check.examiner.maker.row(root, scratch), &check.entry);
        rivals.iter().for_each(|&rival| _ = check.judge(rival));
        check.earlier = are_all.then_some(rivals);
        testing::reach("unique_after_rivals");
    }
    let mut is_unique = scratch.outside(|| RUNNING.lend(&mut check, || insert(mode)));
    while is_unique && !check.unjudged.is_empty() {
        let unjudged = std::mem::take(&mut check.unjudged);
        check.rivals = Vec::from_iter(unjudged.iter().copied().filter(|&root| check.judge(root)));
        is_unique = check.rivals.is_empty()
            || mode != UNIQUE_CHECK_PARTIAL
                && scratch.outside(|| RUNNING.lend(&mut check, || insert(UNIQUE_CHECK_EXISTING)));
    }
    if check.stale.len() >= WORTH_DELETING && !testing::is_disabled("unique_cleanup") {
        let maker = &check.examiner.maker;
        for &root in check.stale.iter() {
            kind.make_way(maker.row(root, &Scratch::enter()), &check.entry);
        }
    }
    is_unique
}

impl Check<'_> {
    /// Judges the versions of a chain that a check would see now, and says whether one is in the
    /// way. No buffer may be locked.
    #[cold]
    fn judge(&mut self, root: Tid) -> bool {
        let table = self.examiner.maker.table;
        let page = table.pin(root.block);
        let lock = page.share();
        let is_noted = lock.page().note().meets(self.examiner.maker.facts.mask);
        let versions = Vec::from_iter(
            (lock.page().chain(root.offset))
                .filter(|&version| may_stay(table, &lock, root.block, version))
                .filter_map(|version| lock.keep(version.offset)),
        );
        drop(lock);
        let first = self.verdicts.len();
        for version in versions {
            let mut has_key =
                || (self.examiner).conflicts(root, version, &self.entry, HeldLocks::None);
            let conflicts = is_conflict::<Server>(is_noted, || has_key() == Some(true));
            self.verdicts.push(((root, version.id()), conflicts));
        }
        self.verdicts[first..].iter().any(|&(_, verdict)| verdict)
    }

    /// Whether a version is in the way, if that can be told under the leaf's lock.
    fn verdict(&mut self, root: Tid, version: Version<'_>) -> Option<bool> {
        let known = (self.verdicts.iter()).rfind(|(of, _)| *of == (root, version.id()));
        // A row that has come since, and has not been updated, has no stale entry.
        let is_new = (self.earlier.as_ref()).is_some_and(|roots| !roots.contains(&root))
            && version.successor() == root;
        let known = known
            .map(|&(_, verdict)| verdict)
            .or(is_new.then_some(true));
        known.or_else(|| {
            (self.examiner).conflicts(root, version, &self.entry, HeldLocks::UniqueCheck)
        })
    }
}

/// Whether a check is being repeated, and so must hear of rows on any page.
#[inline]
pub fn is_repeating() -> bool {
    RUNNING.with(|check| !check.rivals.is_empty()) == Some(true)
}

/// Whether a uniqueness check gets a version, given that heap found one.
///
/// With no check of ours running, the index is one that holds no stale entries.
pub fn filter(fetch: Answer<'_>) -> bool {
    RUNNING.with(|check| has_conflict(check, fetch)) != Some(false)
}

fn has_conflict(check: &mut Check<'_>, mut fetch: Answer<'_>) -> bool {
    if check.examiner.maker.table.oid() != fetch.table().oid() {
        return true;
    }
    let (root, mut is_judged) = (fetch.root(), true);
    if !check.rivals.is_empty() && !check.rivals.contains(&root) {
        return fetch.skip_to_match(|_| false).is_ok();
    }
    let is_noted = (fetch.page().peek_note()).meets(check.examiner.maker.facts.mask);
    let conflicts = |version: Version<'_>| {
        let verdict = check.verdict(root, version);
        is_judged &= verdict.is_some();
        verdict == Some(true)
    };
    let found = is_conflict::<Server>(is_noted, || fetch.skip_to_match(conflicts).is_ok());
    match (found, is_judged) {
        (true, _) => {}
        (false, true) => check.stale.push(root),
        (false, false) => check.unjudged.push(root),
    }
    found
}
