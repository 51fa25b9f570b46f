//! Bitmap scans: the executor rechecks the unsealed rows of a noted page.
//!
//! A bitmap holds each root once, so a stale entry cannot double a row. It can
//! only bring in one that no longer meets the conditions, or the predicate.
//! A recheck can be costly, so it is left out when the note names no index from
//! which the query has taken unchecked entries.
//!
//! It also runs all of a query's index conditions on each row of a page, where heap's
//! bitmap would have run none. Some conditions fail on rows outside their index. So a
//! query that may have one gets *prefiltered* bitmaps, with no stale entry, and no recheck.

use super::hidden::{Detour, is_too_new};
use super::{State, terms};
use crate::index::{IndexFacts, TableFacts};
use crate::ops::{cache, explain};
use crate::pg::{
    Bitmap, BitmapPage, Local, Open, Query, Server, is_in_parallel_mode, serializable,
};
use crate::signals::{self, Signals, Watch};
use crate::testing;
use pgrx::pg_sys::Oid;
use std::cell::RefCell;
use warm_format::{Block, Mask, OffsetSet, Xid};
use warm_protocol::scan;

/// The bitmaps that one query has made for one table.
#[derive(Clone, Copy)]
struct Sources {
    of: (Query, Oid),
    /// The masks of the indexes whose entries were taken unchecked.
    unchecked: Mask,
    /// Since before the first of them.
    watch: Watch,
    replayed: Option<u64>,
}

static SOURCES: Local<RefCell<Vec<Sources>>> = Local::new(RefCell::new(Vec::new()));

fn add_source(bitmap: &Bitmap<'_, State>, facts: &TableFacts, unchecked: Mask) {
    let (of, mut all) = ((bitmap.query(), facts.oid), SOURCES.borrow_mut());
    match all.iter_mut().rfind(|each| each.of == of) {
        Some(sources) => sources.unchecked = sources.unchecked.union(unchecked),
        None => {
            bitmap.at_end_of_query(move || SOURCES.borrow_mut().retain(|each| each.of != of));
            let watch = Watch::begin(facts.signals);
            all.push(Sources {
                of,
                unchecked,
                watch,
                replayed: bitmap.source().1.replay_position(),
            });
        }
    }
}

fn own_sources(page: &BitmapPage<'_>) -> Option<Sources> {
    let of = (page.query(), page.table.oid());
    SOURCES.borrow().iter().rfind(|each| each.of == of).copied()
}

/// The indexes whose conditions must not be forced on every row.
fn delicate(facts: &TableFacts) -> impl Iterator<Item = &IndexFacts> {
    (facts.indexes.iter()).filter(|index| !index.conditions_suit_any_row())
}

/// A query keeps the indexes of its plan open from its start to its end.
fn is_in_use(index: &IndexFacts) -> bool {
    Open::unlocked(index.oid).is_some_and(|open| open.rel().is_open_elsewhere())
}

/// Fills `bitmap` and returns its size, unless the index can be left to do so.
pub fn fill(bitmap: Bitmap<'_, State>) -> Option<i64> {
    let (table, scan) = bitmap.source();
    let facts = cache::facts_for_scan(table, scan.index());
    let index = facts.open(table, scan.index());
    let mask = index.map_or(Mask::ALL, |index| index.facts.mask);
    let may_prefilter = || delicate(&facts).any(|index| is_in_parallel_mode() || is_in_use(index));
    let prefilters = !mask.is_empty() && may_prefilter();
    let unchecked = match prefilters {
        true => Mask::EMPTY,
        false if testing::is_disabled("bitmap_sources") && !may_prefilter() => Mask::ALL,
        false => mask,
    };
    add_source(&bitmap, &facts, unchecked);
    match index.filter(|&index| is_too_new(index, scan.snapshot())) {
        None if let Some(index) = index.filter(|_| !mask.is_empty())
            && let Some(kind) = index.facts.kind.terms() =>
        {
            terms::fill(&bitmap, index, kind, prefilters)
        }
        None if prefilters => Some(bitmap.add_entries(|entry| entry.leads_to_row())),
        None => (index.is_some() && !mask.is_empty() && serializable::is_running())
            .then(|| add_read_entries(bitmap)),
        Some(index) if may_prefilter() => {
            Detour::require(index);
            Some(bitmap.add_entries(|entry| entry.fetch()))
        }
        Some(_) => {
            serializable::read_whole(table, scan.snapshot());
            Some(bitmap.add_every_page())
        }
    }
}

/// Drops only the entries that must not count as a read, and takes no lock on a row. To keep one
/// changes no answer, so a page that had no note is not looked at again.
fn add_read_entries(bitmap: Bitmap<'_, State>) -> i64 {
    let mut plain = vec![Block::MAX; 4096];
    bitmap.add_entries(|entry| {
        let (table, block) = (entry.table(), entry.root().block);
        let place = block as usize % plain.len();
        if plain[place] == block || entry.map().is_all_visible(table, block) {
            return true;
        }
        entry.look().is_none_or(|mut answer| {
            if !answer.is_noted() {
                plain[place] = block;
            }
            plain[place] == block || !answer.is_outdated()
        })
    })
}

/// Does our part for a page that has rows, and says whether they need a recheck, and which don't.
#[inline]
pub fn enter_page(at: &BitmapPage<'_>) -> Option<OffsetSet> {
    if serializable::is_running() {
        serializable::read_past(at.table, &at.page, at.visible, at.snapshot);
    }
    let spared = scan::rechecks_page(at);
    if let Some(spared) = spared.as_ref().filter(|_| explain::is_on()) {
        let rows = at
            .visible
            .iter()
            .filter(|&&offset| !spared.contains(offset));
        explain::count_rechecks(at.scan.addr(), rows.count(), 0);
    }
    spared
}

impl scan::Bitmap<Server> for BitmapPage<'_> {
    fn note(&self) -> Mask {
        self.page.peek_note()
    }

    fn sealed(&self) -> OffsetSet {
        let visible = self.visible.iter().copied();
        visible
            .filter(|&offset| self.page.peek_seal(offset))
            .collect()
    }

    fn xmax(&self) -> Option<Xid> {
        (!self.snapshot.is_of_recovery()).then(|| self.snapshot.bounds().1)
    }

    fn replay(&self) -> Option<(u64, u64)> {
        let began = own_sources(self)
            .filter(|_| !is_in_parallel_mode())?
            .replayed?;
        Some((self.page.share().page().lsn(), began))
    }

    fn signals(&self) -> Option<Signals> {
        signals::of(self.table.oid())
    }

    fn watch(&self) -> Option<Watch> {
        Some(own_sources(self).filter(|_| !is_in_parallel_mode())?.watch)
    }

    fn unchecked(&self) -> Mask {
        let own = own_sources(self).map(|sources| sources.unchecked);
        if !is_in_parallel_mode() {
            own.unwrap_or(Mask::ALL)
        } else if delicate(&cache::facts(self.table)).any(is_in_use) {
            // If another process made the bitmap, it knew of that index too.
            own.unwrap_or(Mask::EMPTY)
        } else {
            Mask::ALL
        }
    }
}
