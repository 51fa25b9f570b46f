//! Tables make their own room: they learn how much their updates need, and leave that much on
//! the pages that inserted and moved rows go to.
//!
//! We only prune as any reader would, and give heap a page to try first. So no mistake here can
//! harm a row.

mod learn;
mod place;
mod price;
mod prune;

pub use learn::Event;
pub use prune::{after_hot_update, is_short, would_overflow};

use super::scan;
use crate::index::TableFacts;
use crate::pg::{Fate, Horizon, Placement, Rel, fillfactor_of, free_on, innermost_xid};
use crate::settings;
use crate::stats::TuningState;
use crate::testing::is_disabled;
use learn::Learned;
use pgrx::pg_sys::Oid;
use price::Price;
use warm_format::{MAX_POINTERS, PAGE_SIZE, Page, Pointer, Tid, Version};

#[inline]
fn is_on() -> bool {
    settings::AUTO_ROOM.get() && settings::ENABLED.get()
}

/// No buffer may be locked. Without an index, staying on the page saves next to nothing.
#[inline]
fn tuning_of(facts: &TableFacts) -> Option<TuningState> {
    (is_on() && !facts.indexes.is_empty() && !has_given_up(facts))
        .then(|| facts.counters.tuning())?
}

/// Finding room for a row costs about one write to a btree. A large batch stops looking if that is
/// all that a row could save by staying on its page.
#[inline]
fn has_given_up(facts: &TableFacts) -> bool {
    facts.writes <= 2 && facts.batch(|_| ()).moves > learn::WINDOW && !is_disabled("room_worth")
}

/// Whether writes that stay on their page need not be told of. This calls no server code.
#[inline]
pub fn is_idle(facts: &TableFacts) -> bool {
    match facts.counters.tuning_at_hand() {
        Some(state) => !learn::is_learning(&state) || has_given_up(facts),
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
        learn::learn(
            &state,
            Event::Inserted,
            (own, Price::of(facts.writes)),
            || None,
        );
        if let Some(learned) = Learned::of(&state).filter(|_| !is_disabled("room_inserts")) {
            place::place(pages, facts, &state, learned, (size(), Event::Inserted));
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
            place::place(pages, facts, &state, learned, (size, Event::Moved));
        }
    }
    true
}

pub fn after_update(table: Rel<'_>, facts: &TableFacts, old: Tid, event: Event) {
    let is_wanted = |state: &TuningState| event == Event::Moved || learn::is_learning(state);
    if let Some(state) = tuning_of(facts).filter(is_wanted) {
        facts.batch(|batch| batch.moves += u64::from(event == Event::Moved));
        let terms = (Placement(table).fillfactor(), Price::of(facts.writes));
        learn::learn(&state, event, terms, || fill_needed(table, old));
    }
}

/// Whether the page can afford to make a chain of the row whose only version is `old`.
#[inline]
pub fn has_pointer_for(table: Rel<'_>, page: Page<'_>, old: Version<'_>) -> bool {
    let filled = PAGE_SIZE * Placement(table).fillfactor() as usize / 100;
    price::affordable_chains(filled, old.bytes.len()).is_none_or(|affordable| {
        let chains = page
            .pointers()
            .filter(|it| matches!(it.1, Pointer::Redirect(_)));
        old.is_heap_only()
            || usize::from(page.last_offset()) < usize::from(MAX_POINTERS) - affordable / 2
            || is_disabled("room_pointers")
            || chains.count() < affordable
    })
}

/// The fillfactor at which the updates of the page that the row at `old` has just left would have fitted.
fn fill_needed(table: Rel<'_>, old: Tid) -> Option<u32> {
    let (pinned, horizon) = (table.pin(old.block), Horizon::of(table));
    let lock = pinned.share();
    // The bytes of its rows, and of the older versions that had to be kept beside them. One more is
    // counted, since room for part of a version is of no use.
    let (mut rows, mut older) = (0, lock.page().version(old.offset)?.bytes.len());
    let own = innermost_xid();
    for version in lock.page().versions() {
        let size = version.bytes.len();
        // Most of a batch's page is its own work, which the server is slow to tell.
        let fate = match version.plain_xids() {
            Some([_, xmax]) if xmax == own && version.may_be_updated(old.block) => Fate::Deleting,
            Some([xmin, 0]) if xmin == own => Fate::Inserting,
            _ => horizon.fate(&lock, old.block, version),
        };
        match fate {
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
    Some((100 * rows).checked_div(rows + older)? as u32)
}
