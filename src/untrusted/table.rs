//! Verifying a table's row versions, and reading chains of them.

use super::{Damage, Flaw, Layout, require};
use crate::pg::inspect::{self, Ring};
use crate::pg::{
    External, FIRST_NORMAL_XID, Fate, Horizon, Locked, Pinned, Rel, Share, compat, follows, is_own,
    next_xid,
};
use pgrx::pg_sys::{
    HEAP_COMBOCID, HEAP_HASNULL, HEAP_HOT_UPDATED, HEAP_LOCK_MASK, HEAP_MOVED, HEAP_NATTS_MASK,
    HEAP_XMAX_COMMITTED, HEAP_XMAX_INVALID, HEAP_XMAX_IS_MULTI, HEAP_XMAX_LOCK_ONLY,
    HEAP_XMIN_COMMITTED, HEAP_XMIN_INVALID,
};
use std::cell::Cell;
use warm_format::{
    Block, LOWER_AT, MAX_POINTERS, Offset, PAGE_SIZE, POINTER_SIZE, POINTERS_AT, Page, Pointer,
    SPECIAL_FIELD_AT, Tid, UPPER_AT, Version, Xid, pointer_at, read_u16, read_u32,
};

pub struct Table<'a> {
    pub rel: Rel<'a>,
    layout: Layout,
    pub ring: Ring,
    /// Whether the server has refused to read a page.
    has_unreadable: Cell<bool>,
    /// No later than the next transaction id.
    next_xid: Cell<Xid>,
    /// The server has forgotten the transactions and multixacts before these.
    oldest_in_cluster: (Xid, u32),
    /// False if the TOAST table is so damaged that the server's code must not read it.
    pub may_read_toast: bool,
}

/// A verified version, readable while its page is pinned.
#[derive(Clone, Copy)]
pub struct Member<'p> {
    pub version: Version<'p>,
    pub fate: Fate,
    /// A snapshot that we took now would see it. Its entries then exist in every
    /// valid index, and our own, older snapshot keeps them there.
    pub is_current: bool,
    /// It is not current, but our snapshot sees it.
    pub is_seen_by_us: bool,
    /// It has no value in a TOAST table that is unfit to be read.
    pub is_readable: bool,
}

impl Member<'_> {
    /// Whether it must be in a valid index for as long as we run. Others may be
    /// older than the index, be waiting for their entry, or lose it at any time.
    pub fn is_required(&self, index_serves_snapshot: bool) -> bool {
        self.is_readable && (self.is_current || self.is_seen_by_us && index_serves_snapshot)
    }
}

/// The transaction flags in a version's header.
pub(super) fn info(version: Version<'_>) -> u32 {
    read_u16(version.bytes, 20).into()
}

/// Whether its inserter is marked as rolled back.
pub(super) fn is_aborted(version: Version<'_>) -> bool {
    info(version) & (HEAP_XMIN_INVALID | HEAP_XMIN_COMMITTED) == HEAP_XMIN_INVALID
}

/// Whether the flag of a HOT update is set, even if that was rolled back.
pub(super) fn has_hot_flag(version: Version<'_>) -> bool {
    u32::from(read_u16(version.bytes, 18)) & HEAP_HOT_UPDATED != 0
}

impl<'a> Table<'a> {
    pub fn new(rel: Rel<'a>) -> Self {
        Self {
            rel,
            layout: Layout::of(rel),
            ring: Ring::new(),
            has_unreadable: Cell::new(false),
            next_xid: Cell::new(next_xid()),
            oldest_in_cluster: (compat::oldest_xid(), inspect::oldest_multixact()),
            may_read_toast: true,
        }
    }

    /// Pins the next page of a pass over the table.
    pub fn pin(&self, block: Block) -> Pinned {
        crate::pg::check_for_interrupts();
        self.ring.read(self.rel, block)
    }

    /// The same in the first pass of a check, which goes on if the page cannot be read.
    pub fn try_pin(&self, block: Block) -> Option<Pinned> {
        let fails = (self.ring.first_unreadable(self.rel, block..block + 1)).is_some();
        self.has_unreadable.set(self.has_unreadable.get() || fails);
        (!fails).then(|| self.pin(block))
    }

    /// The same in a later pass.
    pub fn pin_again(&self, block: Block) -> Option<Pinned> {
        match self.has_unreadable.get() {
            true => self.try_pin(block),
            false => Some(self.pin(block)),
        }
    }

    pub(super) fn verify_header(bytes: &[u8; PAGE_SIZE]) -> Result<(), Flaw> {
        let [lower, upper, special] =
            [LOWER_AT, UPPER_AT, SPECIAL_FIELD_AT].map(|at| usize::from(read_u16(bytes, at)));
        let is_new = (lower, upper, special) == (0, 0, 0);
        let is_sound = special == PAGE_SIZE
            && (lower..=special).contains(&upper)
            && (POINTERS_AT..=pointer_at(MAX_POINTERS + 1)).contains(&lower)
            && lower % POINTER_SIZE == 0;
        require(is_new || is_sound, "the page header is invalid")
    }

    /// The version behind a normal line pointer, if the server can safely read it.
    pub(super) fn verify<'p>(
        &self,
        lock: &Locked<'p, Share>,
        offset: Offset,
    ) -> Result<Version<'p>, Flaw> {
        let upper = usize::from(read_u16(lock.bytes(), UPPER_AT));
        let version = lock.keep(offset).filter(|version| version.start >= upper);
        let version = version.ok_or("a line pointer leads outside the page's row space")?;

        let mut has_external = false;
        self.verify_columns(version, |_| has_external = true)?;
        let is_marked = !has_external || version.has_external();
        require(is_marked, "a row is not marked as having TOAST pointers")?;
        (self.verify_transactions(lock.page(), version)).map(|()| version)
    }

    /// Also shows `found` each of the version's pointers into the TOAST table.
    pub fn verify_columns(
        &self,
        version: Version<'_>,
        found: impl FnMut(External),
    ) -> Result<(), Flaw> {
        let count = (u32::from(read_u16(version.bytes, 18)) & HEAP_NATTS_MASK) as usize;
        let has_nulls = info(version) & HEAP_HASNULL != 0;
        let bitmap = 23..23 + if has_nulls { count.div_ceil(8) } else { 0 };
        let data = usize::from(version.bytes[22]);
        let is_sound = data == bitmap.end.next_multiple_of(8) && data <= version.bytes.len();
        require(is_sound, "a row's header has an invalid length")?;
        let present = has_nulls.then(|| &version.bytes[bitmap]);
        (self.layout).verify_with(count, present, &version.bytes[data..], found)?;
        Ok(())
    }

    /// The server can look up only the ids that it has assigned and still remembers.
    fn verify_transactions(&self, page: Page<'_>, version: Version<'_>) -> Result<(), Flaw> {
        let has = |flags: u32| info(version) & flags != 0;
        let is_known = self.is_known(version.xmin());
        require(is_known, "a row's xmin is out of range")?;
        let xmax = read_u32(version.bytes, 4);
        let agree = (has(HEAP_XMIN_COMMITTED | HEAP_XMIN_INVALID) || !has(HEAP_MOVED))
            && !(has(HEAP_XMAX_COMMITTED) && has(HEAP_XMAX_IS_MULTI | HEAP_XMAX_INVALID))
            && (xmax == 0 || !version.is_sealed());
        require(agree, "a row's transaction flags contradict each other")?;
        let is_ignored = is_aborted(version) || has(HEAP_XMAX_INVALID);
        let is_sound = if !has(HEAP_XMAX_IS_MULTI) {
            let is_lock = has(HEAP_XMAX_LOCK_ONLY) && !self.is_future(xmax);
            is_ignored || (is_lock || self.is_known(xmax)) && (xmax != 0 || !has_hot_flag(version))
        } else {
            let oldest = self.rel.class(|class| class.relminmxid.into());
            // Version 9.2 wrote such locks, and `pg_upgrade` has forgotten their holders.
            let is_ancient = has(HEAP_XMAX_LOCK_ONLY) && !has(HEAP_LOCK_MASK);
            xmax != 0
                && follows(inspect::next_multixact(), xmax)
                && (is_ancient
                    || !follows(oldest, xmax) && !follows(self.oldest_in_cluster.1, xmax))
                && (is_ignored
                    || has(HEAP_XMAX_LOCK_ONLY)
                    || page.updater(version) >= FIRST_NORMAL_XID
                        && self.is_known(page.updater(version)))
        };
        require(is_sound, "a row's xmax is out of range")?;
        // The server looks such an id up, unchecked, if we seem to have written the row.
        let is_ours = || {
            is_own(version.xmin())
                || !is_ignored && !has(HEAP_XMAX_LOCK_ONLY) && is_own(page.updater(version))
        };
        let exists = || read_u32(version.bytes, 8) < inspect::combined_command_ids();
        let is_sound = !has(HEAP_COMBOCID) || !is_ours() || exists();
        require(is_sound, "a row's command id is out of range")
    }

    fn is_known(&self, xid: Xid) -> bool {
        let oldest = self.rel.class(|class| class.relfrozenxid.into());
        let is_forgotten = follows(oldest, xid) || follows(self.oldest_in_cluster.0, xid);
        xid < FIRST_NORMAL_XID || !is_forgotten && !self.is_future(xid)
    }

    fn is_future(&self, xid: Xid) -> bool {
        let is_future = || xid >= FIRST_NORMAL_XID && !follows(self.next_xid.get(), xid);
        is_future() && {
            self.next_xid.set(next_xid());
            is_future()
        }
    }

    /// The state of a verified version.
    pub fn member<'p>(
        &self,
        lock: &Locked<'p, Share>,
        block: Block,
        version: Version<'p>,
    ) -> Member<'p> {
        let fate = Horizon::of(self.rel).fate(lock, block, version);
        let is_current = match fate {
            Fate::Live => true,
            Fate::Inserting => is_own(version.xmin()),
            Fate::Deleting => !is_own(lock.page().updater(version)),
            Fate::RecentlyDead | Fate::Dead => false,
        };
        Member {
            version,
            fate,
            is_current,
            is_readable: self.may_read_toast || !version.has_external(),
            is_seen_by_us: !is_current
                && fate != Fate::Dead
                && inspect::is_visible(self.rel, lock, block, version),
        }
    }

    /// The versions of the chain at `root`, oldest first; `None` if no chain
    /// begins there, or began there before it died.
    pub fn chain<'p>(
        &self,
        lock: &Locked<'p, Share>,
        root: Tid,
    ) -> Result<Option<Vec<Member<'p>>>, Damage> {
        let (page, block) = (lock.page(), root.block);
        Self::verify_header(lock.bytes()).map_err(|flaw| Damage::of_page(block, flaw))?;
        let verify = |offset| {
            self.verify(lock, offset)
                .map_err(|flaw| Damage::at(block, offset, flaw))
        };
        let mut next = match page.pointer(root.offset) {
            Pointer::Unused | Pointer::Note(_) => return Ok(None),
            Pointer::Dead => None,
            Pointer::Redirect(target) => Some(target),
            Pointer::Normal { .. } if verify(root.offset)?.is_heap_only() => return Ok(None),
            Pointer::Normal { .. } => Some(root.offset),
        };
        let mut members = Vec::new();
        while let Some(offset) = next {
            if members.len() == usize::from(MAX_POINTERS) {
                return Err(Damage::at(block, root.offset, "a chain runs in a circle"));
            }
            let version = verify(offset)?;
            members.push(self.member(lock, block, version));
            next = page.next(version).map(|next| next.offset);
        }
        Ok(Some(members))
    }
}
