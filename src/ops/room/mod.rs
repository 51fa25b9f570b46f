//! Tables make their own room: they learn how much their updates need, and leave that much on
//! the pages that inserted and moved rows go to.
//!
//! We only prune as any reader would, and give heap a page to try first. So no mistake here can
//! harm a row.

mod learn;
mod place;

pub use learn::Event;

use super::scan;
use crate::index::TableFacts;
use crate::pg::{
    FIRST_NORMAL_XID, Fate, Horizon, Placement, Rel, fillfactor_of, follows, free_on, next_xid,
};
use crate::settings;
use crate::stats::TuningState;
use crate::testing::is_disabled;
use learn::{Learned, Overflow};
use pgrx::pg_sys::Oid;
use warm_format::Tid;

#[inline]
fn is_on() -> bool {
    settings::AUTO_ROOM.get() && settings::ENABLED.get()
}

/// No buffer may be locked. Without an index, staying on the page saves next to nothing.
#[inline]
fn tuning_of(facts: &TableFacts) -> Option<TuningState> {
    (is_on() && !facts.indexes.is_empty()).then(|| facts.counters.tuning())?
}

/// Whether writes that stay on their page need not be told of. This calls no server code.
#[inline]
pub fn is_idle(facts: &TableFacts) -> bool {
    match facts.counters.tuning_at_hand() {
        Some(state) => !learn::is_learning(&state),
        None => facts.indexes.is_empty() || !is_on(),
    }
}

/// `None` if `table` is no table.
pub fn fillfactor_in_force(table: Oid) -> Option<u32> {
    let (own, state) = (fillfactor_of(table)?, TuningState::of(table, true));
    let learned = state.as_ref().filter(|_| is_on()).and_then(Learned::of);
    Some(learned.map_or(own, |learned| learned.fill().min(own)))
}

/// Before heap inserts a row of `size` bytes, if that is known.
#[inline]
pub fn before_insert(table: Rel<'_>, facts: &TableFacts, size: impl FnOnce() -> Option<usize>) {
    if let Some(state) = tuning_of(facts).filter(learn::is_learning) {
        let (pages, own) = (Placement(table), Placement(table).fillfactor());
        learn::learn(&state, Event::Inserted, own, || None, next_xid);
        if let Some(learned) = Learned::of(&state).filter(|_| !is_disabled("room_inserts")) {
            place::place(pages, facts, &state, learned, size());
        }
    }
}

/// Before heap updates `old` to a version of `size` bytes. Returns whether [`after_update`] wants
/// to hear of it even if it stays on its page.
#[inline]
pub fn before_update(
    table: Rel<'_>,
    facts: &TableFacts,
    old: Tid,
    size: impl FnOnce() -> Option<usize>,
) -> bool {
    let Some(state) = tuning_of(facts).filter(learn::is_learning) else {
        return false;
    };
    if let Some(learned) = Learned::of(&state).filter(|_| !is_disabled("room_moves")) {
        let pages = Placement(table);
        let size = size().or_else(|| pages.smallest_on(old.block));
        if Some(free_on(&scan::pin_again(table, old.block))) < size {
            place::place(pages, facts, &state, learned, size);
        }
    }
    true
}

pub fn after_update(table: Rel<'_>, facts: &TableFacts, old: Tid, event: Event) {
    let is_wanted = |state: &TuningState| event == Event::Moved || learn::is_learning(state);
    if let Some(state) = tuning_of(facts).filter(is_wanted) {
        let look = || overflow(table, old, Learned::of(&state));
        learn::learn(&state, event, Placement(table).fillfactor(), look, next_xid);
    }
}

/// Weighs the page that the row at `old` has just left.
fn overflow(table: Rel<'_>, old: Tid, learned: Option<Learned>) -> Option<Overflow> {
    let (pinned, horizon) = (table.pin(old.block), Horizon::of(table));
    let lock = pinned.share();
    // The bytes of its rows, and of the older versions that had to be kept beside them.
    let (mut rows, mut older) = (0, 0);
    for version in lock.page().versions() {
        let size = version.bytes.len();
        match horizon.fate(&lock, old.block, version) {
            Fate::Dead => {}
            Fate::Live | Fate::Inserting => rows += size,
            Fate::Deleting | Fate::RecentlyDead => {
                older += size;
                if version.successor().block != old.block {
                    rows += size;
                }
            }
        }
    }
    let xmin = lock.page().version(old.offset)?.xmin();
    let is_recent = |learned: Learned| xmin >= FIRST_NORMAL_XID && !follows(learned.since, xmin);
    Some(Overflow {
        fill: (100 * rows).checked_div(rows + older)? as u32,
        is_repeat: learned.is_some_and(is_recent) && horizon.has_passed(xmin),
    })
}
