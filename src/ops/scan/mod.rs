//! An index scan's state, from its beginning to its end.

pub mod bitmap;
mod fetching;
mod hidden;
mod recheck;
pub mod terms;

pub use fetching::{last_root, pin_again};

use super::dead_count::Before;
use super::{cache, room, unique};
use crate::index::{Backoff, Deleter, IndexFacts, TableFacts};
use crate::pg::{IndexScan, NoteReader, PlainKey, Rel, fetch, index_row};
use crate::signals::Watch;
use crate::testing;
use fetching::Unseen;
use hidden::{Detour, is_too_new};
use pgrx::pg_sys::SnapshotType::SNAPSHOT_ANY;
use warm_format::Mask;

pub type Fetch<'a> = fetch::Fetch<'a, State>;
pub type Question<'a> = fetch::Fetch<'a, State, fetch::Asked>;
pub type Answer<'a> = fetch::Fetch<'a, State, fetch::Answered>;

pub struct State {
    /// The bits of a note that call for a closer look.
    mask: Mask,
    plain_key: PlainKey,
    is_key_exact: bool,
    /// The key alone can reject a version, but not accept it.
    is_partial: bool,
    /// Whether even an all-visible page needs a closer look, as on a standby or a detour.
    is_wary: bool,
    /// The next fetch is the scan's first, and prunes only a page that is short of room.
    pub prunes_late: bool,
    notes: NoteReader,
    /// For so many more rows, comparing the key comes before looking for a note.
    comparisons_first: u8,
    /// Once VACUUM has overtaken the scan, the lack of a note means nothing.
    watch: Watch,
    /// For a snapshot taken in recovery, how far replay was when the scan began.
    /// Replay removes notes without warning scans, so on a page that has
    /// changed since then the lack of one means nothing.
    pub replayed: Option<u64>,
    pub dead_before: Before,
    /// Set if the scan reads the table in place of the index.
    pub detour: Option<Detour>,
    cleanup: Option<Box<dyn Deleter>>,
    /// Whether it is worth trying to prove a rejected entry stale.
    proofs: Backoff,
    /// How many rejected entries were due for an examination that needs a witness.
    witnesses_due: u32,
    /// Some roots in whose chains the scan's snapshot sees no version. A busy row has an entry for
    /// each version, and each would cost a walk of the whole chain.
    unseen: Option<Unseen>,
}

impl State {
    /// For a fetch that no scan has announced yet.
    #[inline]
    pub fn new(table: Rel<'_>) -> Self {
        Self {
            mask: Mask::ALL,
            plain_key: PlainKey::default(),
            is_key_exact: false,
            is_partial: false,
            is_wary: unique::is_repeating(),
            prunes_late: false,
            notes: NoteReader::of(table),
            comparisons_first: 2,
            watch: Watch::begin(None),
            replayed: None,
            dead_before: Before::scan_of(table),
            detour: None,
            cleanup: None,
            proofs: Backoff::default(),
            witnesses_due: 0,
            unseen: None,
        }
    }

    #[inline]
    pub fn adopt(&mut self, table: &TableFacts, index: &IndexFacts, scan: IndexScan<'_>) {
        self.mask = index.mask;
        self.prunes_late = room::is_idle(table) && !testing::is_disabled("late_pruning");
        self.is_partial = index.is_partial;
        if !testing::is_disabled("key_glance") {
            (self.plain_key, self.is_key_exact) = (index.plain_key, index.is_key_exact);
        }
        // CLUSTER keeps VACUUM out, and must not be made to recheck by another table's
        // signal: it would lose the versions that are older than the index.
        if index.may_hold_stale() && scan.snapshot().kind() != SNAPSHOT_ANY {
            self.watch = Watch::begin(table.signals);
        }
    }

    /// Whether [`Self::grow_wary`] has anything to do.
    #[inline]
    pub fn may_be_wary(scan: IndexScan<'_>) -> bool {
        index_row::checks_xmin(scan.index()) || scan.may_meet_replay()
    }

    pub fn grow_wary(&mut self, table: Rel<'_>, scan: IndexScan<'_>) {
        let facts = cache::facts_for_scan(table, scan.index());
        self.detour = (facts.open(table, scan.index()))
            .filter(|&index| is_too_new(index, scan.snapshot()))
            .map(|index| Detour::begin(index, scan.snapshot()));
        self.replayed = scan.replay_position();
        self.is_wary = self.replayed.is_some() || self.detour.is_some();
    }

    /// At a rescan. True if it is to [clean up](Self::clean_up): the inner side of a join would
    /// meet the same stale entries in every loop.
    #[inline]
    pub fn restart(&mut self) -> bool {
        self.watch.restart();
        self.unseen = None;
        if let Some(detour) = &mut self.detour {
            detour.restart();
        }
        self.cleanup.is_some()
    }

    pub fn clean_up(&mut self, table: Rel<'_>, scan: IndexScan<'_>, is_last: bool) {
        if let Some(cleanup) = self.cleanup.as_mut().filter(|cleanup| !cleanup.is_empty())
            && let Some(index) = cache::facts(table).open(table, scan.index())
        {
            match is_last {
                true => cleanup.run(index),
                false => cleanup.between_scans(index),
            };
        }
    }
}

impl Fetch<'_> {
    pub fn finish(&mut self) {
        let table = self.table();
        if let Some(scan) = self.scan().filter(|_| self.cleanup.is_some()) {
            scan.snapshot().if_able_to_evaluate(|| {
                self.unpin();
                self.clean_up(table, scan, true);
            });
        }
    }
}
