//! `warm_bloat`: the figures of `pgstattuple_approx`, which refuses a warm table.

use super::server::{Need, Results, cell};
use super::tables;
use crate::pg::{Fate, Horizon, Placement, Rel, VisibilityMap};
use crate::untrusted::{Table, structure};
use pgrx::{pg_extern, pg_sys};
use warm_format::PAGE_SIZE;

#[derive(Default)]
struct Versions {
    count: usize,
    bytes: usize,
}

#[derive(Default)]
struct Space {
    pages: usize,
    pages_read: usize,
    live: Versions,
    dead: Versions,
    free: usize,
}

#[pg_extern]
fn warm_bloat(table: Option<pg_sys::Oid>, call: pg_sys::FunctionCallInfo) {
    // SAFETY: our own call; the columns are those added below.
    let results = unsafe { Results::of(call) };
    let mut space = Space::default();
    tables::for_each_warm(&tables::open(table, Need::Monitoring), |table| {
        space.add(table.rel());
    });
    let size = space.pages * PAGE_SIZE;
    let number = |number: usize| cell(number as i64);
    let percent = |bytes: usize| cell(100.0 * bytes as f64 / size.max(1) as f64);
    results.add(|| {
        [
            number(size),
            percent(space.pages_read * PAGE_SIZE),
            number(space.live.count),
            number(space.live.bytes),
            percent(space.live.bytes),
            number(space.dead.count),
            number(space.dead.bytes),
            percent(space.dead.bytes),
            number(space.free),
            percent(space.free),
        ]
    });
}

impl Space {
    /// An all-visible page is not read: what the free space map doesn't call free counts as live.
    fn add(&mut self, rel: Rel<'_>) {
        let (table, blocks, mut map) = (Table::new(rel), rel.blocks(), VisibilityMap::default());
        let (rows_before, mut read) = (self.live.count, 0);
        for block in 0..blocks {
            crate::pg::check_for_interrupts();
            if map.is_all_visible(rel, block) {
                let free = Placement(rel).recorded(block);
                self.free += free;
                self.live.bytes += PAGE_SIZE - free;
                continue;
            }
            let pinned = table.pin(block);
            let lock = pinned.share();
            let versions = structure::versions(&table, &lock, block);
            for version in versions.unwrap_or_else(|damage| damage[0].raise(rel)) {
                let kind = match Horizon::of(rel).fate(&lock, block, version) {
                    Fate::Live | Fate::Deleting => &mut self.live,
                    Fate::Inserting | Fate::RecentlyDead | Fate::Dead => &mut self.dead,
                };
                kind.count += 1;
                kind.bytes += version.bytes.len();
            }
            self.free += lock.page().free_space();
            read += 1;
        }
        let rows = rel.estimate_rows(blocks, read, (self.live.count - rows_before) as f64);
        self.live.count = rows_before + rows.max(0.0) as usize;
        self.pages += blocks as usize;
        self.pages_read += read as usize;
    }
}
