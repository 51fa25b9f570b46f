//! When a page is pruned, where heap's rule would be too early or too late.

use super::learn::{Event, Learned};
use super::{place, tuning_of};
use crate::index::TableFacts;
use crate::ops::scan;
use crate::pg::{Local, Pinned, Placement, Rel, innermost_xid};
use crate::testing::is_disabled;
use std::cell::Cell;
use warm_format::{Block, Offset, PAGE_SIZE, POINTER_SIZE, Tid, Xid};

/// Heap prunes any page that has less free.
const NEARLY_FULL: usize = PAGE_SIZE / 10;

#[inline]
fn taken_by(size: usize) -> usize {
    size.next_multiple_of(8) + POINTER_SIZE
}

/// Whether a lookup of the row at `root` is to prune its page. This calls no server code.
///
/// Heap prunes as soon as the fillfactor's room is touched, which is after every update. We wait
/// until two more versions would not fit, or a tenth of the page has gone to old ones: more of them
/// would start autovacuum where heap's pruning does not.
#[inline]
pub fn is_short(table: Rel<'_>, page: &Pinned, root: Offset) -> bool {
    let reserved = place::room_at(Placement(table).fillfactor()).saturating_sub(NEARLY_FULL);
    (page.peek_size(root))
        .is_none_or(|size| page.peek_free_space() < reserved.max(2 * taken_by(size)))
}

/// A transaction has put a version of that `size` on a block. Whether what is `free` there could not
/// take its updates of that page once more, so that the next reader should prune it.
///
/// Heap waits until an update has failed to fit. We can't prune now: the executor points into the page.
#[inline]
pub fn would_overflow(free: usize, batch: (Block, Xid), size: usize) -> bool {
    static LAST: Local<Cell<((Block, Xid), usize)>> = Local::new(Cell::new(((0, 0), 0)));
    let (last, so_far) = LAST.get();
    let needed = so_far * usize::from(last == batch) + taken_by(size);
    LAST.set((batch, needed));
    free < needed && !is_disabled("early_pruning")
}

/// The same after a HOT update, in a table that is making room.
pub fn after_hot_update(table: Rel<'_>, facts: &TableFacts, new: Tid) -> Event {
    if tuning_of(facts).as_ref().and_then(Learned::of).is_none() {
        return Event::Stayed;
    }
    let page = scan::pin_again(table, new.block);
    let (free, size) = (page.peek_free_space(), page.peek_size(new.offset));
    let is_due = would_overflow(free, (new.block, innermost_xid()), size.unwrap_or(0));
    if !is_due || free < NEARLY_FULL {
        return Event::Stayed;
    }
    page.exclusive().hint_full();
    Event::StayedBarely
}
