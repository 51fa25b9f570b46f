//! Scans of an index that is too new for their snapshot.
//!
//! Only the planner looks whether an index is hidden. A plan that was waiting for a
//! REINDEX, or that runs under an imported snapshot, uses it all the same. A bitmap
//! then gets every page, unless it must be prefiltered. A scan that owes no order is offered
//! every address, and the recheck picks the rows. Any other scan fails.

use super::Fetch;
use crate::index::{Examiner, HeldLocks, OpenIndex};
use crate::pg::{
    Pinned, Rel, Snapshot, Values, catalog, identical, raise, serializable, unsettled_blocks,
};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::ScanDirection;
use warm_format::{Block, MAX_POINTERS, Offset, Tid, Version};

const PER_PAGE: i64 = MAX_POINTERS as i64;

pub struct Detour {
    addresses: i64,
    /// The number of the address last offered.
    at: Option<i64>,
}

/// A version that a snapshot sees, and those that follow it in its chain.
struct Superseded<'p> {
    root: Tid,
    seen: Version<'p>,
    later: Vec<Version<'p>>,
}

/// Whether the index may miss a version that `snapshot` sees, or give it under another's entry.
#[inline]
pub fn is_too_new(index: OpenIndex<'_>, snapshot: Snapshot<'_>) -> bool {
    let is_hidden =
        snapshot.is_mvcc() && catalog::is_hidden_from(index.rel, snapshot.bounds().0.into());
    // Any change to its row of `pg_index` makes it look new, such as a concurrent drop.
    is_hidden && index.facts.is_valid && {
        let mut examiners = [Examiner::new(index), Examiner::new(index)];
        unsettled_blocks(index.table).any(|block| {
            let page = index.table.pin(block);
            let chains = superseded_but_seen(index.table, &page, snapshot);
            let is_rechecked =
                page.peek_note().meets(index.facts.mask) && !index.facts.doubts_predicate;
            chains.iter().any(|chain| {
                let mut later = chain.later.iter();
                !later.all(|&later| is_served(&mut examiners, chain, later, is_rechecked))
            })
        })
    }
}

/// Whether scans treat the seen version rightly, even if the index was built from `later`.
fn is_served(
    [first, second]: &mut [Examiner<'_>; 2],
    &Superseded { root, seen, .. }: &Superseded<'_>,
    later: Version<'_>,
    is_rechecked: bool,
) -> bool {
    let (facts, block) = (first.maker.facts, root.block);
    let (a, b) = (first.row(block, seen), second.row(block, later));
    let is_unchanged = |&column| identical(a.get(column), b.get(column), 0);
    if facts.columns.iter().all(is_unchanged) {
        return true;
    }
    let verdict = first.with_entries_of(block, seen, None, HeldLocks::None, |maker, own, _| {
        second.with_entries_of(block, later, None, HeldLocks::None, |_, other, scratch| {
            let is_found = |own: &Values<'_>| {
                // Of equal keys, the recheck could not tell which is which.
                match other
                    .iter()
                    .find(|other| maker.equal_keys(own, other, scratch))
                {
                    Some(other) => own.identical(other, usize::MAX),
                    None => is_rechecked && maker.is_witnessed(own, root, scratch),
                }
            };
            own.iter().all(is_found) && (is_rechecked || own.len() == other.len())
        })
    });
    verdict.flatten() == Some(true)
}

/// The chains of a page in which `snapshot` sees a version that is not the last.
fn superseded_but_seen<'p>(
    table: Rel<'_>,
    page: &'p Pinned,
    snapshot: Snapshot<'_>,
) -> Vec<Superseded<'p>> {
    let (block, lock) = (page.block(), page.share());
    let is_seen = |version: &Version<'_>| snapshot.sees(table, &lock, block, *version);
    let of_root = |offset| {
        let mut chain = lock.page().chain(offset);
        let seen = chain.find(|version| version.is_hot_updated() && is_seen(version))?;
        Some(Superseded {
            root: Tid { block, offset },
            seen: lock.keep(seen.offset)?,
            later: chain.filter_map(|later| lock.keep(later.offset)).collect(),
        })
    };
    (1..=lock.page().last_offset())
        .filter_map(of_root)
        .collect()
}

impl Detour {
    /// Raises an error unless a scan of an index that is too new can take a detour.
    pub fn require(index: OpenIndex<'_>) {
        let kind = index.facts.kind.stale();
        if !kind.is_some_and(|kind| kind.can_detour()) || !index.facts.may_hold_stale() {
            let name = index.rel;
            raise(
                PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE,
                format!("index \"{name}\" is newer than this transaction's snapshot"),
                "Retry the transaction, or run DISCARD PLANS before the query.",
            );
        }
    }

    pub fn begin(index: OpenIndex<'_>, snapshot: Snapshot<'_>) -> Self {
        Self::require(index);
        serializable::read_whole(index.table, snapshot);
        Self {
            addresses: i64::from(index.table.blocks()) * PER_PAGE,
            at: None,
        }
    }

    pub fn restart(&mut self) {
        self.at = None;
    }

    fn step(&mut self, direction: ScanDirection::Type) -> Option<Tid> {
        let next = match direction {
            ScanDirection::BackwardScanDirection => self.at.unwrap_or(self.addresses) - 1,
            _ => self.at.map_or(0, |at| at + 1),
        };
        self.at = Some(next).filter(|next| (0..self.addresses).contains(next));
        self.at.map(|at| Tid {
            block: (at / PER_PAGE) as Block,
            offset: (at % PER_PAGE) as Offset + 1,
        })
    }
}

impl Fetch<'_> {
    /// The next address for a scan that is on a detour.
    pub fn next_on_detour(&mut self, direction: ScanDirection::Type) -> Option<Tid> {
        crate::pg::check_for_interrupts();
        let can_match = self.detour.as_ref()?.at.is_some() || self.aim();
        self.detour.as_mut().filter(|_| can_match)?.step(direction)
    }
}
