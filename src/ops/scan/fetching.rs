//! Fetching the row that an index entry points at, and deciding whether it needs a recheck.

use super::{Answer, Question};
use crate::ops::explain;
use crate::pg::{Local, Pinned, Rel, Scanned, Server, serializable};
use crate::testing;
use pgrx::pg_sys::Buffer;
use std::cell::Cell;
use warm_format::{Block, Offset, Tid};
use warm_protocol::scan::{compares_keys, is_unchanged};
use warm_protocol::{Host, Safeguard};

/// After a note has been found, so many rows are compared with their entries before it is looked for.
const COMPARISONS: u8 = 32;

static LAST_ROOT: Local<Cell<Offset>> = Local::new(Cell::new(0));

/// The root of the row last fetched: a good guess at that of a row being updated.
pub fn last_root() -> Offset {
    LAST_ROOT.get()
}

/// The block that a row was last fetched from, unless it was all-visible, and its buffer.
static LAST_PAGE: Local<Cell<(Block, Buffer)>> = Local::new(Cell::new((Block::MAX, 0)));

/// Pins a page of `table`, at less cost if a row has just been fetched from it.
#[inline]
pub fn pin_again(table: Rel<'_>, block: Block) -> Pinned {
    match LAST_PAGE.get() {
        (last, buffer) if last == block && !testing::is_disabled("remembered_page") => {
            Pinned::read_again(table, block, buffer)
        }
        _ => table.pin(block),
    }
}

/// Some roots, each of which has one place.
pub struct Unseen([u64; Self::PLACES]);

impl Unseen {
    const PLACES: usize = 16;

    #[inline]
    fn place_of(root: Tid) -> (usize, u64) {
        let place = (root.block as usize * 5 + usize::from(root.offset)) % Self::PLACES;
        (place, u64::from(root.block) << 16 | u64::from(root.offset))
    }
}

impl Question<'_> {
    #[inline]
    pub fn remember_root(&self) {
        if !testing::is_disabled("remembered_root") {
            LAST_ROOT.set(self.root().offset);
        }
    }

    /// Whether nothing has to come before heap's fetch.
    #[inline]
    pub fn is_plain(&self) -> bool {
        !self.prunes_late && !self.is_known_unseen() && !serializable::is_running()
    }

    /// Whether the snapshot is known to see no version under this entry. This calls no server code.
    #[inline]
    pub fn is_known_unseen(&self) -> bool {
        self.unseen.as_ref().is_some_and(|unseen| {
            let (place, root) = Unseen::place_of(self.root());
            unseen.0[place] == root
        })
    }

    /// All the steps of a fetch, where speed matters less: whether the entry serves a version.
    pub fn fetch(&mut self) -> bool {
        let is_serializable = serializable::is_running();
        if is_serializable && self.leads_nowhere() {
            let scan = self.scan().filter(|_| explain::is_on());
            scan.inspect(|scan| explain::count_rechecks(scan.raw().addr(), 1, 1));
            return false;
        }
        let answer = self.answer();
        if is_serializable && answer.is_found() {
            let (table, visible) = (answer.table(), [answer.tid().offset]);
            serializable::read_past(table, &answer.page(), &visible, answer.snapshot());
        }
        match answer.is_settled() {
            true => answer.is_found(),
            false => answer.judge(),
        }
    }

    /// The same for a scan that takes an entry for an all-visible page at its word. Replay or VACUUM
    /// may have made the page so while the scan held a stale one.
    pub fn leads_to_row(&mut self) -> bool {
        let (table, block) = (self.table(), self.root().block);
        let (watch, replayed, is_detour) = (self.watch, self.replayed, self.detour.is_some());
        let map = self.map();
        let is_settled = || {
            map.is_all_visible(table, block)
                && replayed.is_none_or(|replayed| is_unchanged::<Server>(map.lsn(), replayed))
        };
        !is_detour && watch.trusts(is_settled) || self.fetch()
    }

    /// Whether the scan's entry serves neither the version that the snapshot sees nor a later one.
    /// Heap's fetch would count as a read of that row, which the entry does not lead to on heap.
    fn leads_nowhere(&mut self) -> bool {
        let is_plain = self.scan().is_some() && self.detour.is_none();
        is_plain
            && !self.mask.is_empty()
            && self.snapshot().is_mvcc()
            && (self.look()).is_some_and(|mut answer| answer.is_noted() && answer.is_outdated())
    }
}

impl Answer<'_> {
    /// Whether the caller gets a version, if that is not [settled](Self::is_settled).
    pub fn judge(mut self) -> bool {
        let scan = (self.scan()).filter(|_| explain::is_on() && self.is_found() && self.is_noted());
        let is_served = self.glance().unwrap_or_else(|| self.recheck());
        scan.inspect(|scan| explain::count_rechecks(scan.raw().addr(), 1, usize::from(!is_served)));
        is_served
    }
}

/// None of these can raise an error.
impl Answer<'_> {
    /// Whether heap's answer stands because the page is all-visible, or the version sealed.
    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        let page = self.page();
        let is_sealed = || {
            LAST_PAGE.set((self.root().block, page.raw()));
            self.has_seal()
        };
        (self.watch).trusts(|| (page.peek_all_visible() || is_sealed()) && !self.is_wary)
    }

    pub fn is_noted(&self) -> bool {
        self.page().peek_note().meets(self.mask)
    }

    /// Whether the caller gets a version; `None` if that takes a [recheck](Self::recheck).
    #[inline(always)]
    pub fn glance(&mut self) -> Option<bool> {
        let page = self.page();
        if self.mask.is_empty() {
            return Some(self.is_found());
        } else if !self.is_found() && self.scan().is_some() && !self.has_dead_chain() {
            self.remember_unseen();
            return Some(false);
        }
        // Nearly every recheck succeeds, and a plain key shows that sooner than a
        // search finds the note.
        let compares_first =
            self.comparisons_first > 0 && !self.is_partial && !testing::is_disabled("key_first");
        let mut has_key = None;
        if compares_first {
            self.comparisons_first -= 1;
            has_key = self.has_plain_key();
            if has_key == Some(true) {
                return has_key;
            }
        }
        let is_believed = match self.replayed.filter(|_| self.detour.is_none()) {
            None => !self.peeks_note() && self.watch.trusts(|| !self.is_wary),
            Some(replayed) => !compares_keys::<Server>(Some(replayed), || {
                let lock = page.share();
                (lock.page().lsn(), !self.has_seal() && self.peeks_note())
            }),
        };
        if is_believed {
            return Some(self.is_found());
        }
        // With a predicate, the comparison is of use only if it may reject.
        if !(compares_first || self.is_partial && self.proofs.is_trying()) {
            has_key = self.has_plain_key();
        }
        has_key.filter(|&has_key| match has_key {
            true => !self.is_partial,
            false => self.rejects_at_a_glance(),
        })
    }

    /// Takes back a version whose key has other bytes, unless the entry may be fit for deletion.
    #[inline]
    fn rejects_at_a_glance(&mut self) -> bool {
        let rejects = self.is_key_exact
            && self.snapshot().is_mvcc()
            && Server::keeps(Safeguard::Recheck)
            && (self.replayed.is_some() || !self.proofs.is_due());
        if rejects {
            self.reject();
        }
        rejects
    }

    /// Whether the entry may be deleted because no snapshot sees any version of its chain.
    #[inline]
    fn has_dead_chain(&self) -> bool {
        self.is_hinted_dead() && self.replayed.is_none()
    }

    /// What an MVCC snapshot does not see now, it never will. Nor will it see a new row at that root.
    #[inline]
    fn remember_unseen(&mut self) {
        if self.snapshot().is_mvcc() && !testing::is_disabled("unseen_chains") {
            let (place, root) = Unseen::place_of(self.root());
            self.unseen.get_or_insert(Unseen([0; _])).0[place] = root;
        }
    }

    #[inline(always)]
    fn peeks_note(&mut self) -> bool {
        let (page, block) = (self.page(), self.root().block);
        let is_noted = match testing::is_disabled("remembered_note") {
            true => self.is_noted(),
            false => self.notes.peek(&page, block).meets(self.mask),
        };
        if is_noted {
            self.comparisons_first = COMPARISONS;
        }
        is_noted
    }

    /// Whether the version that was found has the very bytes of the scan's key. `None` if a glance
    /// does not tell.
    #[inline(always)]
    pub(super) fn has_plain_key(&self) -> Option<bool> {
        self.plain_key.first()?;
        match self.scanned()? {
            Scanned::Key(key, _) if !key.has_nulls() => self.has_key(&self.plain_key, key.body()),
            _ => None,
        }
    }
}
