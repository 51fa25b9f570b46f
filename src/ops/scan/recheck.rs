//! On a noted page: returning a version only through the entry that has its key.

use super::{Call, Fetch};
use crate::index::entry::EntryMaker;
use crate::index::facts::OpenIndex;
use crate::index::kind::{Deleter, Scanned};
use crate::index::stale::{Examiner, HeldLocks, Proof};
use crate::ops::cache;
use crate::pg::ServerTid;
use crate::pg::buffer::Pinned;
use crate::pg::datum::Values;
use crate::pg::error::raise;
use crate::pg::heap::heap;
use crate::pg::memory::{Attached, Scratch};
use crate::pg::relation::Rel;
use crate::pg::row::{Row, clear_slot};
use crate::pg::snapshot::sees;
use crate::pg::visibility::{Conflict, Fate, Horizon};
use crate::testing;
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, SnapshotType};
use std::mem::ManuallyDrop;
use warm_format::Tid;
use warm_format::page::Version;

/// A call of `index_fetch_tuple`, after heap has answered it.
pub struct Recheck<'a> {
    pub table: Rel<'a>,
    pub root: Tid,
    pub page: ManuallyDrop<Pinned>,
    fetch: *mut Fetch,
    call: Call,
}

impl Recheck<'_> {
    /// # Safety
    /// The arguments must be those of the running call, which heap has answered.
    #[inline]
    pub(super) unsafe fn new(fetch: *mut Fetch, call: Call) -> Self {
        // SAFETY: the state keeps the table open and the row's page pinned.
        let (table, root, page) = unsafe {
            (
                Rel::from_raw((*fetch).heap.xs_base.rel),
                Tid::of((*fetch).root),
                Pinned::borrow((*fetch).heap.xs_cbuf),
            )
        };
        Self {
            table,
            root,
            page,
            fetch,
            call,
        }
    }

    /// Whether the scan gets a version, given that heap `found` one.
    #[inline]
    pub fn for_scan(&self, found: bool, all_dead: Option<&mut bool>) -> bool {
        // SAFETY: the state has a scan, which stands on an entry.
        let (rel, mask, replayed, is_detour, snapshot) = unsafe {
            let (fetch, scan) = (&*self.fetch, (*self.fetch).scan);
            (
                Rel::from_raw((*scan).indexRelation),
                fetch.mask,
                fetch.replayed,
                fetch.detour.is_some(),
                (*self.call.snapshot).snapshot_type,
            )
        };
        let dead_hint = all_dead.filter(|all_dead| **all_dead && replayed.is_none());
        let is_trusted = |lsn| {
            let lock = self.page.share();
            lock.page().lsn() <= lsn && !lock.page().note().meets(mask)
        };
        if !found && dead_hint.is_none()
            || !is_detour && replayed.is_some_and(is_trusted)
            || testing::is_disabled("recheck")
        {
            return found;
        }
        testing::reach("fetch_before_recheck");

        let facts = cache::facts_for_scan(self.table, rel);
        let open = facts.open(self.table, rel).unwrap_or_else(|| self.refuse());
        let (index, maker) = (open.facts, EntryMaker::new(open));
        let (scanned, entry) = self.entry(&maker);

        let last = if !found {
            None
        } else if snapshot == SnapshotType::SNAPSHOT_MVCC && index.code.is_steady {
            let scratch = Scratch::enter();
            // SAFETY: heap has put a version of this table into the slot.
            let row = unsafe { Row::from_slot(self.call.slot, &facts.storages) };
            if maker.has_key(&maker.entries(row, &scratch), &entry, &scratch) {
                return true;
            }
            Some(self.reject())
        } else {
            let mut examiner = Examiner::new(open);
            match self.skip_to_match(|version| examiner.serves(self.root, version, &entry)) {
                Ok(()) => return true,
                Err(last) => Some(last),
            }
        };

        if replayed.is_none() && !is_detour {
            // A btree finds the entries to hint by address, and cannot cope with
            // one that stands twice on a leaf; so a dead chain's are deleted too.
            if let (Some(hint), Scanned::Key(..)) = (dead_hint, scanned) {
                *hint = false;
            }
            self.discard(open, scanned, &entry, last);
        }
        false
    }

    /// Whether the entry serves neither the version that the snapshot sees nor any later one.
    /// Whoever gives the row that key again will meet the scan's predicate lock on the index.
    pub fn is_outdated(&self) -> bool {
        // SAFETY: the state has a scan.
        let rel = unsafe { Rel::from_raw((*(*self.fetch).scan).indexRelation) };
        let facts = cache::facts_for_scan(self.table, rel);
        let open = facts.open(self.table, rel).unwrap_or_else(|| self.refuse());
        let mut examiner = Examiner::new(open);
        let (scanned, entry) = self.entry(&examiner.maker);
        let versions: Vec<Version<'_>> = {
            let (lock, block) = (self.page.share(), self.root.block);
            // SAFETY: the running call's snapshot.
            let is_seen =
                |version| unsafe { sees(self.call.snapshot, self.table, &lock, block, version) };
            let chain = lock.page().chain(self.root.offset);
            let horizon = Horizon::of(self.table);
            chain
                .skip_while(|&version| !is_seen(version))
                .filter(|&version| horizon.fate(&lock, block, version) != Fate::Dead)
                .filter_map(|each| lock.keep(each.offset))
                .collect()
        };
        let serves = |&version: &Version<'_>| examiner.serves(self.root, version, &entry);
        if versions.is_empty() || versions.iter().any(serves) {
            return false;
        }
        self.reject();
        let offset = versions[0].offset;
        self.discard(
            open,
            scanned,
            &entry,
            Some(Tid {
                offset,
                ..self.root
            }),
        );
        true
    }

    /// The entry on which the scan stands.
    #[inline]
    fn entry<'e>(&self, maker: &EntryMaker<'e>) -> (Scanned<'e>, Values<'e>) {
        // SAFETY: the kind is that of the scan, which it has begun.
        let scanned = unsafe {
            (*self.fetch)
                .kind
                .map(|kind| kind.scanned((*self.fetch).scan))
        };
        match scanned.unwrap_or_else(|| self.refuse()) {
            scanned @ Scanned::Key(key, _) => (scanned, maker.stored(key)),
            scanned @ Scanned::Word(word) => {
                (scanned, Values::word(&maker.facts.stored_storages, word))
            }
        }
    }

    /// Has the entry deleted if it is stale for good. It did not serve the `last` version that
    /// the scan saw; there is none if the chain is dead.
    #[inline]
    fn discard(
        &self,
        open: OpenIndex<'_>,
        scanned: Scanned<'_>,
        entry: &Values<'_>,
        last: Option<Tid>,
    ) {
        let index = open.facts;
        let proof = match last {
            Some(_) if !index.code.is_repeatable => return,
            // What an expression says needs a witness, which only an examination looks for.
            Some(last) => (self.proof_by(last).filter(|_| !index.has_expressions()))
                .or_else(|| self.examine(open, entry)),
            None => None,
        };
        if (proof.is_some() || last.is_none())
            && let Some(cleanup) = self.cleanup()
        {
            cleanup.add(open, scanned, self.root, proof);
        }
    }

    /// For a row that changes faster than the oldest snapshot moves. While some snapshot needs
    /// nearly all the old keys, a scan looks at only a few.
    #[inline(never)]
    fn examine(&self, open: OpenIndex<'_>, entry: &Values<'_>) -> Option<Proof> {
        const PATIENCE: u32 = 16;
        // SAFETY: only this call is using the state.
        let in_vain = unsafe { &mut (*self.fetch).examined_in_vain };
        *in_vain = in_vain.wrapping_add(1);
        (*in_vain < PATIENCE || in_vain.is_multiple_of(PATIENCE))
            .then(|| Examiner::new(open).examine(&self.page, self.root, entry, HeldLocks::None))?
            .inspect(|_| *in_vain = 0)
    }

    /// Moves on to the first version that the snapshot sees and that `matches`, or
    /// gives the last that was passed over.
    pub fn skip_to_match(&self, mut matches: impl FnMut(Version<'_>) -> bool) -> Result<(), Tid> {
        loop {
            // SAFETY: heap has set the address to that of the version it found.
            let (at, has_more) = unsafe { (Tid::of(*self.call.tid), *self.call.call_again) };
            let version = self.page.share().keep(at.offset);
            if version.is_none_or(&mut matches) {
                return Ok(());
            }
            let fetch_next = heap!(index_fetch_tuple);
            // SAFETY: continues heap's fetch, as its caller would.
            let next = || unsafe {
                fetch_next(
                    self.fetch.cast(),
                    self.call.tid,
                    self.call.snapshot,
                    self.call.slot,
                    self.call.call_again,
                    std::ptr::null_mut(),
                )
            };
            // SAFETY: the closure holds nothing to drop.
            if !has_more || !unsafe { pg_sys::ffi::pg_guard_ffi_boundary(next) } {
                self.reject();
                return Err(at);
            }
        }
    }

    /// Takes back the version that heap found, and returns its address.
    fn reject(&self) -> Tid {
        // SAFETY: the running call's arguments.
        unsafe {
            clear_slot(self.call.slot);
            *self.call.call_again = false;
            Tid::of(*self.call.tid)
        }
    }

    /// An entry that `last` does not need is stale for good if that version ends
    /// its chain and every snapshot is past its insertion.
    fn proof_by(&self, last: Tid) -> Option<Proof> {
        let (tail, xmin) = {
            let lock = self.page.share();
            let version = lock
                .page()
                .version(last.offset)
                .filter(|version| !version.is_hot_updated())?;
            (Some(version.id()), version.xmin())
        };
        let conflict = Conflict(xmin);
        Horizon::of(self.table).has_passed(xmin).then_some(Proof {
            tail,
            conflict,
            buffer: self.page.raw(),
        })
    }

    #[allow(
        clippy::mut_from_ref,
        reason = "the state is behind the call's raw pointer"
    )]
    fn cleanup(&self) -> Option<&mut Box<dyn Deleter>> {
        // SAFETY: the state came from `palloc`, and only this call is using it.
        unsafe {
            let cleanup = &mut (*self.fetch).cleanup;
            if cleanup.is_none() {
                *cleanup = Some(Attached::to(
                    self.fetch.cast(),
                    (*self.fetch).kind?.cleanup(),
                ));
            }
            cleanup.as_mut().map(Attached::get)
        }
    }

    /// A fetch that we cannot tie to an index entry must not guess.
    pub fn refuse(&self) -> ! {
        raise(
            PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
            format!(
                "cannot fetch a row of warm table \"{}\" outside an index scan",
                self.table.name()
            ),
            "An extension is reading the table in a way that the warm access method does not support.",
        )
    }
}
