//! Bitmaps from an index of terms.
//!
//! A root has the terms of all its versions. For most conditions that can only bring in a row too
//! many, which the executor's recheck drops. One that negates a term could also miss a row.

use super::State;
use crate::index::{Examiner, HeldLocks, HoldsTerms, OpenIndex};
use crate::pg::{
    Bitmap, Fate, IndexScan, Pinned, Rel, Server, Values, VisibilityMap, replay_position,
    serializable,
};
use crate::signals::Watch;
use pgrx::pg_sys::ScanKeyData;
use warm_format::{Block, Mask, Tid};
use warm_protocol::terms;

/// Tells which roots had no stale posting, at any time since it was made.
pub struct Roots<'a> {
    table: Rel<'a>,
    mask: Mask,
    since: (Watch, Option<u64>),
    map: VisibilityMap,
    page: Option<(Block, Pinned)>,
}

impl<'a> Roots<'a> {
    pub fn new(index: OpenIndex<'a>, may_meet_replay: bool) -> Self {
        Self {
            table: index.table,
            mask: index.facts.mask,
            since: (
                Watch::begin(index.table_facts.signals),
                may_meet_replay.then(replay_position),
            ),
            map: VisibilityMap::default(),
            page: None,
        }
    }

    /// Ask after reading its postings. No buffer may be locked.
    pub fn is_believed(&mut self, root: Tid) -> bool {
        let (table, map, is_replayed) = (self.table, &mut self.map, self.since.1.is_some());
        let in_map = || {
            let is_visible = map.is_all_visible(table, root.block);
            is_visible.then(|| if is_replayed { map.lsn() } else { 0 })
        };
        let read = || {
            self.page.take_if(|(block, _)| *block != root.block);
            let pin = || (root.block, table.pin(root.block));
            let lock = self.page.get_or_insert_with(pin).1.share();
            let is_sealed = (lock.page().head(root.offset)).is_some_and(|head| head.is_sealed());
            let is_noted = !is_sealed && lock.pinned().peek_note().meets(self.mask);
            (lock.page().lsn(), is_noted)
        };
        terms::is_believed::<Server>(self.since, in_map, read)
    }
}

/// Fills `bitmap` and returns its size, unless the index can be left to do so. If it `prefilters`,
/// or in a serializable transaction, it leaves out the rows to which only stale postings lead.
pub fn fill(
    bitmap: &Bitmap<'_, State>,
    index: OpenIndex<'_>,
    kind: &dyn HoldsTerms,
    prefilters: bool,
) -> Option<i64> {
    let scan = bitmap.source().1;
    let (filters, negates) = (
        prefilters || serializable::is_running(),
        kind.may_negate(scan),
    );
    (filters || negates).then_some(())?;
    let [mut doubted, mut filtered] = [(); 2].map(|()| Roots::new(index, scan.may_meet_replay()));
    let mut size = 0;
    let mut fill = || {
        size = match filters {
            true => {
                let mut examiner = Examiner::new(index);
                bitmap.add_own_where(|root| {
                    filtered.is_believed(root)
                        || is_wanted(&mut examiner, kind, scan, root) != Some(false)
                })
            }
            false => bitmap.add_own(),
        };
    };
    // A recheck would run all of the query's conditions on the root's whole page.
    let mut judge = (prefilters && negates).then(|| Examiner::new(index));
    let mut is_ruled_out = |root| {
        // A serializable reader must meet a row that it can't see.
        let is_unwanted =
            |judge| !is_wanted(judge, kind, scan, root).unwrap_or_else(serializable::is_running);
        doubted.is_believed(root) || judge.as_mut().is_some_and(is_unwanted)
    };
    match negates {
        true => kind.doubting(scan, &mut is_ruled_out, prefilters, &mut fill),
        false => fill(),
    }
    Some(size)
}

/// Whether the version at `root` that the scan sees meets its conditions, and the predicate.
fn is_wanted(
    examiner: &mut Examiner<'_>,
    kind: &dyn HoldsTerms,
    scan: IndexScan<'_>,
    root: Tid,
) -> Option<bool> {
    let (table, snapshot) = (examiner.maker.table, scan.snapshot());
    let may_fail = examiner.maker.facts.kind.has_failing_operators;
    let page = table.pin(root.block);
    let seen = {
        let lock = page.share();
        let mut chain = lock.page().chain(root.offset);
        let seen = chain.find(|&version| snapshot.sees(table, &lock, root.block, version));
        seen.and_then(|version| lock.keep(version.offset))
    };
    seen.map(|seen| {
        let meets = |_: &_, given: &[Values<'_>], scratch: &_| {
            given.iter().any(|given| {
                let listed = |key: &ScanKeyData| match given.get(key.sk_attno as usize - 1)? {
                    value if may_fail => Some(kind.as_listed(scan.index(), key, value, scratch)),
                    value => Some(value),
                };
                scan.is_met_by(listed, scratch)
            })
        };
        let (block, fate) = (root.block, Some(Fate::Live));
        let is_met = examiner.with_entries_of(block, seen, fate, HeldLocks::None, meets);
        // The postings may be those of a later version.
        if is_met == Some(false) && serializable::is_running() {
            serializable::read_past(table, &page, &[seen.offset], snapshot);
        }
        is_met != Some(false)
    })
}
