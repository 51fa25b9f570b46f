//! On a noted page: returning a version only through the entry that has its key.

use super::Answer;
use crate::index::{EntryMaker, Examiner, HeldLocks, OpenIndex, Proof};
use crate::ops::{cache, unique};
use crate::pg::{Fate, Horizon, Rel, Scanned, Scratch, Server, Values, raise};
use crate::testing;
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::SnapshotType;
use warm_format::{Tid, Version};
use warm_protocol::scan::compares_keys;

impl<'a> Answer<'a> {
    /// Whether the caller gets a version.
    #[inline]
    pub fn recheck(mut self) -> bool {
        match (self.scan(), self.snapshot().kind()) {
            (Some(scan), _) => self.recheck_for(scan.index()),
            (_, SnapshotType::SNAPSHOT_DIRTY) => self.is_found() && unique::filter(self),
            (_, SnapshotType::SNAPSHOT_SELF) => self.is_found(),
            _ => self.refuse(),
        }
    }

    #[inline]
    fn recheck_for(&mut self, rel: Rel<'_>) -> bool {
        let (table, root, page) = (self.table(), self.root(), self.page());
        let (replayed, is_detour) = (self.replayed, self.detour.is_some());
        let read = || {
            let lock = page.share();
            (lock.page().lsn(), lock.page().note().meets(self.mask))
        };
        if !self.is_found() && (replayed.is_some() || !self.is_hinted_dead()) {
            self.remember_unseen();
            return false;
        } else if !compares_keys::<Server>(replayed.filter(|_| !is_detour), read) {
            return self.is_found();
        }
        testing::reach("fetch_before_recheck");

        let facts = cache::facts_for_scan(table, rel);
        let open = facts.open(table, rel).unwrap_or_else(|| self.refuse());
        let maker = EntryMaker::new(open);
        let (scanned, entry) = self.entry(&maker);

        let last = if !self.is_found() {
            None
        } else if self.snapshot().is_mvcc() && open.facts.code.is_steady {
            let (scratch, row) = (Scratch::enter(), self.row(&facts.storages));
            if maker.has_key(&maker.entries(row, &scratch), &entry, &scratch) {
                return true;
            }
            self.reject();
            Some(self.tid())
        } else {
            let (mut examiner, sees) =
                (Examiner::new(open), self.snapshot().is_mvcc() && !is_detour);
            match self.skip_to_match(|version| examiner.serves(root, version, sees, &entry)) {
                Ok(()) => return true,
                Err(last) => Some(last),
            }
        };

        if replayed.is_none() && !is_detour {
            // A btree finds the entries to hint by address, and cannot cope with
            // one that stands twice on a leaf; so a dead chain's are deleted too.
            if matches!(scanned, Scanned::Key(..)) {
                self.withhold_hint();
            }
            self.discard(open, scanned, &entry, last);
        }
        false
    }

    /// What an MVCC snapshot does not see now, it never will. Nor will it see a new row at that root.
    fn remember_unseen(&mut self) {
        if self.snapshot().is_mvcc() && !testing::is_disabled("unseen_chains") {
            let root = self.root();
            let roots = self.unseen.get_or_insert([root; _]);
            roots.rotate_right(1);
            roots[0] = root;
        }
    }

    /// Whether the entry serves neither the version that the snapshot sees nor any later one.
    /// Whoever gives the row that key again will meet the scan's predicate lock on the index.
    pub fn is_outdated(&mut self) -> bool {
        let (table, root, page) = (self.table(), self.root(), self.page());
        let rel = self.scan().unwrap_or_else(|| self.refuse()).index();
        let facts = cache::facts_for_scan(table, rel);
        let open = facts.open(table, rel).unwrap_or_else(|| self.refuse());
        let mut examiner = Examiner::new(open);
        let (scanned, entry) = self.entry(&examiner.maker);
        let versions: Vec<Version<'_>> = {
            let (lock, horizon) = (page.share(), Horizon::of(table));
            (lock.page().chain(root.offset))
                .skip_while(|&version| !self.snapshot().sees(table, &lock, root.block, version))
                .filter(|&version| horizon.fate(&lock, root.block, version) != Fate::Dead)
                .filter_map(|each| lock.keep(each.offset))
                .collect()
        };
        let serves = |&version: &Version<'_>| examiner.serves(root, version, false, &entry);
        if versions.is_empty() || versions.iter().any(serves) {
            return false;
        }
        self.reject();
        let offset = versions[0].offset;
        self.discard(open, scanned, &entry, Some(Tid { offset, ..root }));
        true
    }

    /// Has the entry deleted if it is stale for good. It did not serve the `last` version that
    /// the scan saw; there is none if the chain is dead.
    #[inline]
    fn discard(
        &mut self,
        open: OpenIndex<'_>,
        scanned: Scanned<'_>,
        entry: &Values<'_>,
        last: Option<Tid>,
    ) {
        let (index, root) = (open.facts, self.root());
        let proof = match last {
            Some(_) if !index.code.is_repeatable => return,
            // What an expression says needs a witness, which only an examination looks for.
            Some(last) => (self.proof_by(last).filter(|_| !index.has_expressions()))
                .or_else(|| self.examine(open, entry)),
            None => None,
        };
        if (proof.is_some() || last.is_none())
            && let Some(kind) = index.kind.stale()
        {
            self.needs_drop();
            let cleanup = self.cleanup.get_or_insert_with(|| kind.cleanup());
            cleanup.add(open, scanned, root, proof);
        }
    }

    /// For a row that changes faster than the oldest snapshot moves. While some snapshot needs
    /// nearly all the old keys, a scan looks at only a few.
    #[inline(never)]
    fn examine(&mut self, open: OpenIndex<'_>, entry: &Values<'_>) -> Option<Proof> {
        const PATIENCE: u32 = 16;
        let (page, root, in_vain) = (self.page(), self.root(), &mut self.examined_in_vain);
        *in_vain = in_vain.wrapping_add(1);
        let is_due = *in_vain < PATIENCE || in_vain.is_multiple_of(PATIENCE);
        (is_due || testing::is_disabled("scan_patience"))
            .then(|| Examiner::new(open).examine(&page, root, entry, HeldLocks::None))?
            .inspect(|_| *in_vain = 0)
    }

    /// Moves on to the first version that the snapshot sees and that `matches`, or
    /// gives the last that was passed over.
    pub fn skip_to_match(
        &mut self,
        mut matches: impl FnMut(Version<'_>) -> bool,
    ) -> Result<(), Tid> {
        loop {
            let (at, page) = (self.tid(), self.page());
            let version = page.share().keep(at.offset);
            if version.is_none_or(&mut matches) {
                return Ok(());
            }
            if !self.advance() {
                self.reject();
                return Err(at);
            }
        }
    }

    /// An entry that `last` does not need is stale for good if that version ends
    /// its chain and every snapshot is past its insertion.
    fn proof_by(&self, last: Tid) -> Option<Proof> {
        let page = self.page();
        let tail = {
            let lock = page.share();
            let version = (lock.page().version(last.offset)).filter(|it| !it.is_hot_updated())?;
            (version.id(), version.xmin())
        };
        let horizon = Horizon::of(self.table());
        Proof::by_tail::<Server>(tail, page.raw(), |xmin| horizon.has_passed(xmin))
    }

    /// The entry on which the scan stands.
    #[inline]
    fn entry<'e>(&self, maker: &EntryMaker<'e>) -> (Scanned<'e>, Values<'e>)
    where
        'a: 'e,
    {
        match self.scanned().unwrap_or_else(|| self.refuse()) {
            scanned @ Scanned::Key(key, _) => (scanned, maker.stored(key)),
            scanned @ Scanned::Word(word) => {
                (scanned, Values::word(&maker.facts.stored_storages, word))
            }
        }
    }

    /// A fetch that we cannot tie to an index entry must not guess.
    fn refuse(&self) -> ! {
        let table = self.table();
        raise(
            PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
            format!("cannot fetch a row of warm table \"{table}\" outside an index scan"),
            "An extension is reading the table in a way that the warm access method does not support.",
        )
    }
}
