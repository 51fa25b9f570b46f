//! On a noted page: returning a version only through the entry that has its key.

use super::Answer;
use crate::index::{EntryMaker, Examiner, HeldLocks, Proof};
use crate::ops::{cache, unique};
use crate::pg::{Fate, Horizon, Rel, Scanned, Scratch, Server, Values, raise};
use crate::testing;
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::SnapshotType;
use warm_format::{Tid, Version};
use warm_protocol::{Host, Safeguard};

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
        let (table, root) = (self.table(), self.root());
        let (replayed, is_detour) = (self.replayed, self.detour.is_some());
        if !Server::keeps(Safeguard::Recheck) {
            return self.is_found();
        }
        testing::reach("fetch_before_recheck");

        let facts = cache::facts_for_scan(table, rel);
        let open = facts.open(table, rel).unwrap_or_else(|| self.refuse());
        let maker = EntryMaker::new(open);

        let last = if !self.is_found() {
            None
        } else if self.snapshot().is_mvcc() && open.facts.code.is_steady {
            if self.is_served_by(&maker) {
                return true;
            }
            self.reject();
            Some(self.tid())
        } else {
            let (mut examiner, sees) =
                (Examiner::new(open), self.snapshot().is_mvcc() && !is_detour);
            let entry = self.entry(&maker);
            match self.skip_to_match(|version| examiner.serves(root, version, sees, &entry)) {
                Ok(()) => return true,
                Err(last) => Some(last),
            }
        };

        if replayed.is_none() && !is_detour {
            // A btree finds the entries to hint by address, and cannot cope with
            // one that stands twice on a leaf; so a dead chain's are deleted too.
            if matches!(self.scanned(), Some(Scanned::Key(..))) {
                self.withhold_hint();
            }
            self.discard(&maker, last);
        }
        false
    }

    /// Whether the version that was found has the scan's entry, by code that is steady.
    #[inline]
    fn is_served_by(&self, maker: &EntryMaker<'_>) -> bool {
        let row = self.row(&maker.table_facts.storages);
        match self.has_plain_key() {
            Some(true) => maker.admits(row, &Scratch::enter()),
            Some(false) if self.is_key_exact => false,
            _ => {
                let scratch = Scratch::enter();
                maker.has_key(&maker.entries(row, &scratch), &self.entry(maker), &scratch)
            }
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
        let entry = self.entry(&examiner.maker);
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
        self.discard(&examiner.maker, Some(Tid { offset, ..root }));
        true
    }

    /// Has the entry deleted if it is stale for good. It did not serve the `last` version that
    /// the scan saw; there is none if the chain is dead.
    #[inline]
    fn discard(&mut self, maker: &EntryMaker<'_>, last: Option<Tid>) {
        let (open, index, root) = (maker.index, maker.facts, self.root());
        let proof = match last {
            Some(_) if !index.code.is_repeatable => return,
            // What an expression says needs a witness, which only an examination looks for.
            Some(_) if index.has_expressions() => self.examine(maker),
            Some(last) => self.proof_by(last).or_else(|| self.examine(maker)),
            None => None,
        };
        self.proofs.record(proof.is_some() || last.is_none());
        if (proof.is_some() || last.is_none())
            && let Some(kind) = index.kind.stale()
            && let Some(scanned) = self.scanned()
        {
            self.needs_drop();
            let cleanup = self.cleanup.get_or_insert_with(|| kind.cleanup());
            cleanup.add(open, scanned, root, proof);
        }
    }

    /// For a row that changes faster than the oldest snapshot moves. While some snapshot needs
    /// nearly all the old keys, scans look at only a few.
    #[inline(never)]
    fn examine(&mut self, maker: &EntryMaker<'_>) -> Option<Proof> {
        const PATIENCE: u32 = 16;
        /// A witness costs a search of the index, which is as much as stepping over the entry in so
        /// many scans. So a long scan leaves most runs of entries to the next ones.
        const WITNESS_COST: u32 = 4;
        /// About as many entries as a leaf has.
        const RUN: u32 = 256;
        if maker.facts.has_expressions() && !testing::is_disabled("witness_share") {
            let earlier = self.witnesses_due;
            self.witnesses_due = earlier.wrapping_add(1);
            (earlier / RUN).is_multiple_of(WITNESS_COST).then_some(())?;
        }
        let in_vain = maker.facts.examined_in_vain.get().wrapping_add(1);
        let is_due = in_vain < PATIENCE || in_vain.is_multiple_of(PATIENCE);
        let proof = (is_due || testing::is_disabled("scan_patience")).then(|| {
            let (page, entry) = (self.page(), self.entry(maker));
            Examiner::new(maker.index).examine(&page, self.root(), &entry, HeldLocks::None)
        });
        (maker.facts.examined_in_vain).set(proof.flatten().map_or(in_vain, |_| 0));
        proof?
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
    fn entry<'e>(&self, maker: &EntryMaker<'e>) -> Values<'e>
    where
        'a: 'e,
    {
        match self.scanned().unwrap_or_else(|| self.refuse()) {
            Scanned::Key(key, _) => maker.stored(key),
            Scanned::Word(word) => Values::word(&maker.facts.stored_storages, word),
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
