//! The table scan behind an index build.

use super::buffer::Pinned;
use super::error::in_no_chain;
use super::memory::Scratch;
use super::relation::Rel;
use super::row::TableSlot;
use super::vacuum::set_progress;
use crate::pg::ServerTid;
use pgrx::pg_sys::{self, Datum, HeapScanDescData, ScanOptions};
use std::mem::ManuallyDrop;
use warm_format::page::MAX_POINTERS;
use warm_format::{Block, Offset, Tid};

const MAX_COLUMNS: usize = pg_sys::INDEX_MAX_KEYS as usize;

/// A sequential scan that knows each version's root and can form its entry.
pub struct BuildScan<'a> {
    table: Rel<'a>,
    scan: pg_sys::TableScanDesc,
    slot: TableSlot,
    info: *mut pg_sys::IndexInfo,
    state: *mut pg_sys::EState,
    predicate: *mut pg_sys::ExprState,
    reports_progress: bool,
    block: Option<Block>,
    roots: [Offset; MAX_POINTERS as usize + 1],
}

/// A version that the scan stands on.
#[derive(Clone, Copy)]
pub struct Found {
    pub tid: Tid,
    pub is_first_of_page: bool,
}

/// Begins a scan of a whole table, perhaps starting where others are reading.
///
/// # Safety
/// `snapshot` must outlive the scan.
pub unsafe fn begin_scan(
    table: Rel<'_>,
    snapshot: pg_sys::Snapshot,
    allow_sync: bool,
) -> pg_sys::TableScanDesc {
    let sync = if allow_sync {
        ScanOptions::SO_ALLOW_SYNC
    } else {
        0
    };
    let flags = ScanOptions::SO_TYPE_SEQSCAN
        | ScanOptions::SO_ALLOW_PAGEMODE
        | ScanOptions::SO_ALLOW_STRAT
        | sync;
    // SAFETY: the table is open and laid out as a heap.
    unsafe {
        pg_sys::heap_beginscan(
            table.raw(),
            snapshot,
            0,
            std::ptr::null_mut(),
            std::ptr::null_mut(),
            flags,
        )
    }
}

impl<'a> BuildScan<'a> {
    /// # Safety
    /// `scan` must be a fresh scan of `table`, which `finish` ends, and `info`
    /// describe one of its indexes for as long.
    pub unsafe fn new(
        table: Rel<'a>,
        scan: pg_sys::TableScanDesc,
        info: *mut pg_sys::IndexInfo,
        reports_progress: bool,
    ) -> Self {
        let slot = TableSlot::new(table);
        // SAFETY: the caller's promise.
        let (state, predicate) = unsafe {
            let state = pg_sys::CreateExecutorState();
            (*pg_sys::MakePerTupleExprContext(state)).ecxt_scantuple = slot.raw();
            (state, pg_sys::ExecPrepareQual((*info).ii_Predicate, state))
        };
        let this = Self {
            table,
            scan,
            slot,
            info,
            state,
            predicate,
            reports_progress,
            block: None,
            roots: [0; _],
        };
        this.report(pg_sys::PROGRESS_SCAN_BLOCKS_TOTAL, this.extent().1);
        this
    }

    /// The block at which the scan starts, and how many the table has.
    fn extent(&self) -> (Block, Block) {
        // SAFETY: a parallel scan's shared state is that of a block-based table.
        unsafe {
            let heap = &*self.scan.cast::<HeapScanDescData>();
            match (*self.scan)
                .rs_parallel
                .cast::<pg_sys::ParallelBlockTableScanDescData>()
            {
                shared if shared.is_null() => (heap.rs_startblock, heap.rs_nblocks),
                shared => ((*shared).phs_startblock, (*shared).phs_nblocks),
            }
        }
    }

    fn report(&self, counter: u32, blocks: Block) {
        if self.reports_progress {
            set_progress(counter, blocks as usize);
        }
    }

    pub fn next(&mut self) -> Option<Found> {
        super::check_for_interrupts();
        // SAFETY: the slot is of the scanned table.
        let tid: Tid = unsafe {
            let slot = self.slot.raw();
            pg_sys::heap_getnextslot(self.scan, pg_sys::ScanDirection::ForwardScanDirection, slot)
                .then(|| Tid::of((*slot).tts_tid))?
        };
        let is_first_of_page = self.block.replace(tid.block) != Some(tid.block);
        if is_first_of_page {
            self.roots = self.page().share().page().roots();
            let (start, total) = self.extent();
            self.report(
                pg_sys::PROGRESS_SCAN_BLOCKS_DONE,
                if tid.block >= start {
                    tid.block - start
                } else {
                    total - start + tid.block
                },
            );
        }
        Some(Found {
            tid,
            is_first_of_page,
        })
    }

    /// The page of the version last found.
    pub fn page(&self) -> ManuallyDrop<Pinned> {
        assert!(self.block.is_some());
        // SAFETY: the scan keeps it pinned until it moves on.
        unsafe { Pinned::borrow((*self.scan.cast::<HeapScanDescData>()).rs_cbuf) }
    }

    /// The root of a version on the current page.
    pub fn root_of(&mut self, tid: Tid) -> Tid {
        let at = usize::from(tid.offset);
        if self.roots[at] == 0 {
            // Summarising runs beside updates, so the version may be a new one.
            self.roots = self.page().share().page().roots();
        }
        match self.roots[at] {
            0 => in_no_chain(self.table, tid),
            offset => Tid { offset, ..tid },
        }
    }

    /// Gives `take` the index's columns for the version last found, if that meets
    /// the predicate, and says whether it did.
    pub fn with_columns(&mut self, take: impl FnOnce(*mut Datum, *mut bool)) -> bool {
        let (mut datums, mut nulls) = ([Datum::from(0usize); MAX_COLUMNS], [true; MAX_COLUMNS]);
        // SAFETY: the slot holds a row, and results last until the next reset.
        unsafe {
            let context = (*self.state).es_per_tuple_exprcontext;
            pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
            if !self.predicate.is_null()
                && !super::expr::holds(self.predicate, context, &Scratch::enter())
            {
                return false;
            }
            pg_sys::FormIndexDatum(
                self.info,
                self.slot.raw(),
                self.state,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
        }
        take(datums.as_mut_ptr(), nulls.as_mut_ptr());
        true
    }

    pub fn finish(self) {
        self.report(pg_sys::PROGRESS_SCAN_BLOCKS_DONE, self.extent().1);
        // SAFETY: ends what is ours. The `IndexInfo` pointed into the freed state.
        unsafe {
            pg_sys::heap_endscan(self.scan);
            pg_sys::FreeExecutorState(self.state);
            (*self.info).ii_ExpressionsState = std::ptr::null_mut();
            (*self.info).ii_PredicateState = std::ptr::null_mut();
        }
    }
}
