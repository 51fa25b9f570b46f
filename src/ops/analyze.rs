//! Keeping ANALYZE from calling off the VACUUM that stale entries need.
//!
//! ANALYZE replaces the count of dead tuples with what it samples, and stale
//! entries are not in the table. By default it also runs twice as often as
//! VACUUM, so the count would never reach VACUUM's threshold. We raise the sample
//! to the count so far, or to the [tally](dead_count) of updates. Where that may have
//! been lost too, we add what noted pages show.

use crate::ops::{cache, dead_count};
use crate::pg::{Local, Locked, Rel, Share, compat};
use std::cell::Cell;
use warm_format::Pointer;

#[derive(Clone, Copy)]
struct Sample {
    /// The least that each page adds to the count.
    per_page: f64,
    /// The same once a note has been seen. With none, the tally is from before a rewrite.
    per_page_if_noted: f64,
    /// When it is whole, what the pages show is mostly swept.
    is_tally_whole: bool,
    pages: f64,
    /// What we have added to reach that least count.
    raised_by: f64,
}

static SAMPLE: Local<Cell<Option<Sample>>> = Local::new(Cell::new(None));

pub fn start_sample(table: Rel<'_>) {
    let (counted, unswept) = match cache::facts(table).may_hold_stale() {
        true => (
            compat::vacuum::dead_tuples(table) as f64,
            dead_count::unswept(table) as f64,
        ),
        false => (0.0, 0.0),
    };
    // The tally is always a little ahead, by the updates that are yet to be reported.
    let least = if counted < 0.75 * unswept {
        unswept
    } else {
        counted
    };
    let pages = f64::from(table.blocks().max(1));
    SAMPLE.set(Some(Sample {
        per_page: counted / pages,
        per_page_if_noted: least / pages,
        is_tally_whole: dead_count::is_tally_whole(table),
        pages: 0.0,
        raised_by: 0.0,
    }));
}

/// What to add to heap's count of the dead for a page, which takes its note for a dead tuple.
pub fn correction(lock: &Locked<'_, Share>) -> f64 {
    let page = lock.page();
    let Some(mut sample) = SAMPLE.get().filter(|_| !page.note().is_empty()) else {
        return 0.0;
    };
    sample.per_page = sample.per_page_if_noted;
    SAMPLE.set(Some(sample));
    if sample.is_tally_whole {
        // The note need not stand in for a version that is still there.
        -f64::from(page.versions().any(|version| version.is_hot_updated()))
    } else {
        // Each pruned chain may have left a stale entry, and has no dead version to count.
        let is_pruned = |(_, pointer): &(_, Pointer)| matches!(pointer, Pointer::Redirect(_));
        page.pointers().filter(is_pruned).count() as f64
    }
}

/// The count to go on with, should this page be the last.
pub fn end_page(dead: f64) -> f64 {
    let Some(mut sample) = SAMPLE.get() else {
        return dead;
    };
    let seen = dead - sample.raised_by;
    sample.pages += 1.0;
    sample.raised_by = (sample.pages * sample.per_page - seen).max(0.0);
    SAMPLE.set(Some(sample));
    seen + sample.raised_by
}
