//! The parts of VACUUM that differ between the server versions.

use super::MAJOR;
use crate::pg::{Exclusive, Locked, Pinned, Rel, Strategy};
use pgrx::pg_sys;
use std::ops::ControlFlow;
use warm_format::{Block, Offset, Xid};

/// Whether the progress view measures VACUUM's memory in bytes and counts indexes.
pub const PROGRESS_IN_BYTES: bool = MAJOR >= 17;

/// Whether the running server's bitmap scans read every page. Before 15.13, 16.9 and 17.5 they
/// may answer from the visibility map alone. The oldest of those also prune with other arguments.
pub fn has_bitmap_scan_fix() -> bool {
    let name = c"server_version_num".as_ptr();
    // SAFETY: the setting exists, and its value is a string.
    let version = unsafe { crate::pg::text_at(pg_sys::GetConfigOption(name, false, false)) };
    let version: u32 = version.parse().expect("it is a number");
    match MAJOR {
        15 => version >= 150_013,
        16 => version >= 160_009,
        _ => version >= 170_005,
    }
}

/// Sleeps as the cost-based delay asks, and raises a pending cancel.
pub fn delay_point() {
    // SAFETY: may be called at any time in a transaction.
    unsafe {
        cfg_select! {
            since_pg18 => pg_sys::vacuum_delay_point(false),
            _ => pg_sys::vacuum_delay_point(),
        }
    }
}

/// Whether a table with these oldest ids is so near wraparound that VACUUM
/// should do nothing but freeze.
pub fn failsafe_is_due(
    relfrozenxid: pg_sys::TransactionId,
    relminmxid: pg_sys::MultiXactId,
) -> bool {
    // SAFETY: the check reads these two fields alone.
    unsafe {
        cfg_select! {
            not(since_pg16) => pg_sys::vacuum_xid_failsafe_check(relfrozenxid, relminmxid),
            _ => pg_sys::vacuum_xid_failsafe_check(&pg_sys::VacuumCutoffs { relfrozenxid, relminmxid, ..Default::default() }),
        }
    }
}

/// Tells an index's vacuum routines their table, where they ask for it.
pub fn set_vacuumed_table(info: &mut pg_sys::IndexVacuumInfo, table: Rel<'_>) {
    cfg_select! {
        not(since_pg16) => { let _ = (info, table); }
        _ => { info.heaprel = table.raw(); }
    }
}

/// Records in `pg_class` the counts of pages and rows that `size` has.
pub fn update_size(rel: Rel<'_>, size: &pg_sys::FormData_pg_class) {
    let (no_xid, none) = (pg_sys::TransactionId::INVALID, std::ptr::null_mut());
    let [pages, visible] = [size.relpages, size.relallvisible].map(|count| count as u32);
    let rows = size.reltuples.into();
    // SAFETY: the relation is open, and VACUUM holds its table's lock.
    unsafe {
        cfg_select! {
            since_pg18 => pg_sys::vac_update_relstats(rel.raw(), pages, rows, visible, visible.min(size.relallfrozen as u32), size.relhasindex, no_xid, no_xid, none, none, false),
            _ => pg_sys::vac_update_relstats(rel.raw(), pages, rows, visible, size.relhasindex, no_xid, no_xid, none, none, false),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Ages {
    /// Every snapshot is past the ids before this.
    pub oldest_xmin: Xid,
    /// Those before this are due to be frozen.
    pub freeze_limit: Xid,
}

/// How a VACUUM that begins now prunes and freezes.
pub struct Cutoffs {
    pub ages: Ages,
    /// The same two for multixacts.
    pub oldest_multi: Xid,
    pub multi_limit: Xid,
    /// It must read every page that is not frozen.
    pub is_aggressive: bool,
    #[cfg(since_pg17)]
    all: pg_sys::VacuumCutoffs,
}

impl Cutoffs {
    #[cfg(not(since_pg16))]
    pub fn of(table: Rel<'_>, params: &pg_sys::VacuumParams) -> Self {
        let [mut oldest, mut oldest_multi, mut limit, mut multi_limit] =
            [pg_sys::TransactionId::INVALID; 4];
        // SAFETY: the table is open, and the results go to our variables.
        let is_aggressive = unsafe {
            pg_sys::vacuum_set_xid_limits(
                table.raw(),
                params.freeze_min_age,
                params.freeze_table_age,
                params.multixact_freeze_min_age,
                params.multixact_freeze_table_age,
                &mut oldest,
                &mut oldest_multi,
                &mut limit,
                &mut multi_limit,
            )
        };
        Self {
            ages: Ages {
                oldest_xmin: oldest.into(),
                freeze_limit: limit.into(),
            },
            oldest_multi: oldest_multi.into(),
            multi_limit: multi_limit.into(),
            is_aggressive,
        }
    }

    #[cfg(since_pg16)]
    pub fn of(table: Rel<'_>, params: &pg_sys::VacuumParams) -> Self {
        let mut all = pg_sys::VacuumCutoffs::default();
        // SAFETY: the table is open, and the results go to our variable.
        let is_aggressive = unsafe { pg_sys::vacuum_get_cutoffs(table.raw(), params, &mut all) };
        Self {
            ages: Ages {
                oldest_xmin: all.OldestXmin.into(),
                freeze_limit: all.FreezeLimit.into(),
            },
            oldest_multi: all.OldestMxact.into(),
            multi_limit: all.MultiXactCutoff.into(),
            is_aggressive,
            #[cfg(since_pg17)]
            all,
        }
    }

    /// Prunes a page, and returns how many versions went. From 17 this also freezes the page, if
    /// that is due or comes at no cost.
    ///
    /// # Safety
    /// Nobody else may have the page pinned, nor we point into it. It must not be new.
    pub unsafe fn prune(&self, table: Rel<'_>, page: &Locked<'_, Exclusive>) -> usize {
        let (table, buffer, mut offset) = (table.raw(), page.pinned().raw(), 0);
        // SAFETY: the caller's promise. No pointer that an index may hold is freed.
        unsafe {
            let horizon = pg_sys::GlobalVisTestFor(table);
            cfg_select! {
                not(since_pg17) => {
                    let (oldest, none) = (self.ages.oldest_xmin.into(), pg_sys::TransactionId::INVALID);
                    pg_sys::heap_page_prune(table, buffer, oldest, horizon, none, 0, &mut 0, &mut offset) as usize
                }
                _ => {
                    // The server's own pass works out the table's oldest ids.
                    let (mut cutoffs, mut result) = (pg_sys::VacuumCutoffs { ..self.all }, pg_sys::PruneFreezeResult::default());
                    let (mut xid, mut multi) = (cutoffs.OldestXmin, cutoffs.OldestMxact);
                    let (options, reason) = (pg_sys::HEAP_PAGE_PRUNE_FREEZE as i32, pg_sys::PruneReason::PRUNE_VACUUM_SCAN);
                    pg_sys::heap_page_prune_and_freeze(table, buffer, horizon, options, &mut cutoffs, &mut result, reason, &mut offset, &mut xid, &mut multi);
                    result.ndeleted as usize
                }
            }
        }
    }
}

/// Shows `visit` each of `blocks` in turn, until it breaks off. From 18 they are read ahead.
#[cfg(not(since_pg18))]
pub fn read_each(
    table: Rel<'_>,
    strategy: Strategy,
    mut blocks: &mut dyn Iterator<Item = Block>,
    mut visit: impl FnMut(Block, &mut Pinned) -> ControlFlow<()>,
) {
    let read = |block| visit(block, &mut Pinned::read(table, block, strategy));
    let _ = Iterator::try_for_each(&mut blocks, read);
}

/// Shows `visit` each of `blocks` in turn, until it breaks off. From 18 they are read ahead.
#[cfg(since_pg18)]
pub fn read_each(
    table: Rel<'_>,
    strategy: Strategy,
    mut blocks: &mut dyn Iterator<Item = Block>,
    mut visit: impl FnMut(Block, &mut Pinned) -> ControlFlow<()>,
) {
    use std::ffi::c_void;
    #[pgrx::pg_guard]
    unsafe extern "C-unwind" fn next(
        _stream: *mut pg_sys::ReadStream,
        blocks: *mut c_void,
        _data: *mut c_void,
    ) -> Block {
        // SAFETY: this is the iterator below, which only the stream uses.
        let blocks = unsafe { &mut *blocks.cast::<&mut dyn Iterator<Item = Block>>() };
        blocks.next().unwrap_or(Block::MAX)
    }
    let flags = pg_sys::READ_STREAM_MAINTENANCE as i32;
    let (table, ring, fork) = (table.raw(), strategy.0, pg_sys::ForkNumber::MAIN_FORKNUM);
    // SAFETY: the stream ends before its iterator does, or is abandoned by an error. Each
    // buffer comes with a pin for us.
    unsafe {
        let blocks = (&raw mut blocks).cast();
        let begin = pg_sys::read_stream_begin_relation;
        let stream = begin(flags, ring, table, fork, Some(next), blocks, 0);
        let next_buffer = || pg_sys::read_stream_next_buffer(stream, std::ptr::null_mut());
        for buffer in std::iter::repeat_with(next_buffer).take_while(|&buffer| buffer != 0) {
            let mut page = Pinned::adopt(buffer);
            if visit(page.block(), &mut page).is_break() {
                break;
            }
        }
        pg_sys::read_stream_end(stream);
    }
}

/// About how much shared memory a parallel vacuum takes for `pointers` on so many `pages`.
pub fn shared_dead_bytes(pages: usize, pointers: usize) -> usize {
    [6 * pointers, 64 * pages][usize::from(MAJOR >= 17)]
}

/// What a parallel vacuum asks to know of them.
pub fn shared_dead_size(pages: usize, pointers: usize) -> Option<i32> {
    let kilobytes = shared_dead_bytes(pages, pointers) / 1024 + 64;
    i32::try_from(if MAJOR >= 17 { kilobytes } else { pointers }).ok()
}

/// Gives a parallel vacuum the dead pointers of a block.
///
/// # Safety
/// `state` must have been made with room for them. Blocks and offsets must ascend.
pub unsafe fn share_dead(
    state: *mut pg_sys::ParallelVacuumState,
    block: Block,
    offsets: &[Offset],
) {
    // SAFETY: the caller's promise. The offsets are only read.
    unsafe {
        cfg_select! {
            not(since_pg17) => {
                let all = pg_sys::parallel_vacuum_get_dead_items(state);
                for &offset in offsets {
                    assert!((*all).num_items < (*all).max_items);
                    let items = (&raw mut (*all).items).cast::<pg_sys::ItemPointerData>();
                    items.add((*all).num_items as usize).write(crate::pg::ServerTid::raw(warm_format::Tid { block, offset }));
                    (*all).num_items += 1;
                }
            }
            _ => {
                let mut totals = std::ptr::null_mut();
                let all = pg_sys::parallel_vacuum_get_dead_items(state, &mut totals);
                pg_sys::TidStoreSetBlockOffsets(all, block, offsets.as_ptr().cast_mut(), offsets.len() as i32);
                (*totals).num_items += offsets.len() as i64;
            }
        }
    }
}

/// Tells the statistics that a VACUUM, begun at `start`, has ended with so many tuples.
pub fn report(table: Rel<'_>, live: i64, dead: i64, start: pg_sys::TimestampTz) {
    // SAFETY: the table is one of this database.
    unsafe {
        cfg_select! {
            not(since_pg18) => {
                let _ = start;
                pg_sys::pgstat_report_vacuum(table.oid(), false, live, dead);
            }
            _ => { pg_sys::pgstat_report_vacuum(table.oid(), false, live, dead, start); }
        }
    }
}

/// The statistics' count of dead tuples, with what this backend has yet to report.
pub fn dead_tuples(table: Rel<'_>) -> i64 {
    table.find_statistics();
    // SAFETY: the entries are null or valid. Fetching without the cache leaves
    // what this transaction sees of the statistics as it was.
    unsafe {
        let consistency = pg_sys::pgstat_fetch_consistency;
        pg_sys::pgstat_fetch_consistency =
            pg_sys::PgStat_FetchConsistency::PGSTAT_FETCH_CONSISTENCY_NONE as i32;
        let shared = pg_sys::pgstat_fetch_stat_tabentry_ext(false, table.oid()).as_ref();
        pg_sys::pgstat_fetch_consistency = consistency;
        let shared = shared.copied().unwrap_or_default();
        let pending = super::unreported_dead_tuples(table);
        cfg_select! {
            not(since_pg16) => shared.n_dead_tuples + pending,
            _ => shared.dead_tuples + pending,
        }
    }
}
