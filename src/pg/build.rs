//! The table scan behind an index build.

use super::unguarded::bare;
use super::vacuum::set_progress;
use super::{
    Borrowed, Locked, Pinned, Rel, ServerTid, Share, TableSlot, Values, compat, in_no_chain,
    lock_order,
};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, HeapScanDescData, ScanOptions};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use warm_format::{Block, MAX_POINTERS, Offset, Tid, Version};

const MAX_COLUMNS: usize = pg_sys::INDEX_MAX_KEYS as usize;
const OFFSETS: usize = MAX_POINTERS as usize + 1;

/// A sequential scan that knows each version's root and can form its entry.
pub struct BuildScan<'a> {
    pub table: Rel<'a>,
    /// The server has given it as this process's part of a parallel scan.
    pub is_parallel: bool,
    scan: pg_sys::TableScanDesc,
    own_snapshot: Option<pg_sys::Snapshot>,
    sink: Sink<'a>,
    slot: TableSlot,
    info: *mut pg_sys::IndexInfo,
    state: *mut pg_sys::EState,
    predicate: *mut pg_sys::ExprState,
    reports_progress: bool,
    block: Option<Block>,
    /// For each offset of the page, what [`Self::judge_page`] has said, and the root that it has found
    /// or zero.
    verdicts: [Verdict; OFFSETS],
    roots: [Offset; OFFSETS],
}

/// What the index is given for a version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The caller decides when the scan stands on it.
    Later,
    Nothing,
    /// Its entry, and it counts as a row.
    Live,
    /// The same, but it is no duplicate of anything: it is being deleted.
    Leaving,
    /// Its entry, for the snapshots that still see it.
    Gone,
}

impl Verdict {
    #[inline]
    pub fn is_row(self) -> bool {
        matches!(self, Self::Live | Self::Leaving)
    }
}

/// A version that the scan stands on.
#[derive(Clone, Copy)]
pub struct Found {
    pub tid: Tid,
    pub is_first_of_page: bool,
}

/// Takes an entry's root and columns, and whether its row is alive. An error may jump over it.
type Sink<'a> = &'a dyn Fn(Tid, *mut Datum, *mut bool, bool);

#[derive(Clone, Copy)]
pub enum Source {
    Build {
        /// A fresh scan, which becomes ours to end; or null.
        given: pg_sys::TableScanDesc,
        /// The first block and their number. Without, the scan may start where others are reading.
        blocks: Option<(Block, Block)>,
    },
    /// What a snapshot sees, from block zero on.
    InOrder(pg_sys::Snapshot),
}

impl<'a> BuildScan<'a> {
    /// # Safety
    /// `source` must be of `table`, and `info` describe one of its indexes. Both, and the current
    /// memory context, must last for `'a`. `sink` must hold nothing to drop, and never panic.
    pub unsafe fn begin(
        table: Rel<'a>,
        info: *mut pg_sys::IndexInfo,
        source: Source,
        reports_progress: bool,
        sink: Sink<'a>,
    ) -> Self {
        // SAFETY: the caller's promise. The table is laid out as a heap.
        let (scan, own_snapshot, slot, state, predicate) = unsafe {
            let begin = |snapshot, may_sync: bool| {
                let flags = ScanOptions::SO_TYPE_SEQSCAN
                    | ScanOptions::SO_ALLOW_PAGEMODE
                    | ScanOptions::SO_ALLOW_STRAT
                    | (u32::from(may_sync) * ScanOptions::SO_ALLOW_SYNC);
                pg_sys::heap_beginscan(table.raw(), snapshot, 0, null_mut(), null_mut(), flags)
            };
            let own_snapshot = (matches!(source, Source::Build { given, .. } if given.is_null())
                && (*info).ii_Concurrent)
                .then(|| pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot()));
            let scan = match source {
                Source::InOrder(snapshot) => begin(snapshot, false),
                Source::Build { given, blocks } => {
                    let snapshot = own_snapshot.unwrap_or(&raw mut pg_sys::SnapshotAnyData);
                    let scan = Some(given).filter(|given| !given.is_null());
                    let scan = scan.unwrap_or_else(|| begin(snapshot, blocks.is_none()));
                    blocks
                        .inspect(|&(first, count)| pg_sys::heap_setscanlimits(scan, first, count));
                    scan
                }
            };
            let (slot, state) = (TableSlot::new(table), pg_sys::CreateExecutorState());
            (*pg_sys::MakePerTupleExprContext(state)).ecxt_scantuple = slot.raw();
            let predicate = pg_sys::ExecPrepareQual((*info).ii_Predicate, state);
            (scan, own_snapshot, slot, state, predicate)
        };
        let this = Self {
            table,
            is_parallel: matches!(source, Source::Build { given, .. } if !given.is_null()),
            scan,
            own_snapshot,
            sink,
            slot,
            info,
            state,
            predicate,
            reports_progress,
            block: None,
            verdicts: [Verdict::Later; _],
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
            let shared = (*self.scan).rs_parallel;
            match shared.cast::<pg_sys::ParallelBlockTableScanDescData>() {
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
        let last = self.block.take();
        // SAFETY: the closure holds nothing to drop.
        let tid = unsafe { pg_guard_ffi_boundary(|| self.step()) };
        Some(self.arrive(last, tid?))
    }

    /// # Safety
    /// An error must be free to jump over the caller.
    #[inline(always)]
    unsafe fn step(&self) -> Option<Tid> {
        let (slot, forward) = (self.slot.raw(), pg_sys::ScanDirection::ForwardScanDirection);
        // SAFETY: the caller's promise. The slot is of the scanned table.
        unsafe {
            if (&raw const pg_sys::InterruptPending).read_volatile() != 0 {
                bare::ProcessInterrupts();
            }
            bare::heap_getnextslot(self.scan, forward, slot).then(|| Tid::of((*slot).tts_tid))
        }
    }

    fn arrive(&mut self, last: Option<Block>, tid: Tid) -> Found {
        self.block = Some(tid.block);
        let is_first_of_page = last != self.block;
        if is_first_of_page {
            (self.verdicts, self.roots) = ([Verdict::Later; _], [0; _]);
            let (start, total) = self.extent();
            let done = (tid.block.checked_sub(start)).unwrap_or_else(|| total - start + tid.block);
            self.report(pg_sys::PROGRESS_SCAN_BLOCKS_DONE, done);
        }
        Found {
            tid,
            is_first_of_page,
        }
    }

    /// Judges the versions of the current page's chains under one lock. `judge` is told their root.
    #[inline]
    pub fn judge_page(
        &mut self,
        mut judge: impl FnMut(&Locked<'_, Share>, Offset, Version<'_>) -> Verdict,
    ) {
        assert!(self.block.is_some());
        // SAFETY: the scan keeps it pinned until it moves on.
        let page = unsafe { Pinned::borrow((*self.scan.cast::<HeapScanDescData>()).rs_cbuf) };
        let lock = page.share();
        for (root, head) in lock.page().heads() {
            for version in lock.page().chain_from(Some(head)) {
                let at = usize::from(version.offset);
                (self.verdicts[at], self.roots[at]) = (judge(&lock, root, version), root);
            }
        }
    }

    /// Carries out the verdicts on the version last `found` and those after it on its page, up to one
    /// that is left for later. Adds the rows among them to `count`, and returns the version that the
    /// scan then stands on.
    ///
    /// They share one guard against errors, which costs as much as the rest of our work on a row.
    #[inline]
    pub fn add_judged(&mut self, found: Found, count: &mut usize) -> Option<Found> {
        let block = self.block.take().expect("it stands on a version");
        let mut at = Some(found.tid);
        lock_order::may_run_code();
        let add_each = || {
            while let Some(tid) = at.filter(|tid| tid.block == block)
                && let Some(&verdict) = self.verdicts.get(usize::from(tid.offset))
                && verdict != Verdict::Later
            {
                *count += usize::from(verdict.is_row() || !self.sees_all());
                // SAFETY: the slot holds that version, and an error is caught below.
                unsafe {
                    if verdict != Verdict::Nothing {
                        let offset = self.roots[usize::from(tid.offset)];
                        self.feed(Tid { block, offset }, verdict == Verdict::Live);
                    }
                    at = self.step();
                }
            }
        };
        // SAFETY: the closure holds nothing to drop.
        unsafe { pg_guard_ffi_boundary(add_each) };
        at.map(|tid| self.arrive(Some(block), tid))
    }

    /// The page of the version last found.
    pub fn page(&self) -> Borrowed<'_> {
        assert!(self.block.is_some());
        // SAFETY: the scan keeps it pinned until it moves on.
        unsafe { Pinned::borrow((*self.scan.cast::<HeapScanDescData>()).rs_cbuf) }
    }

    /// The root of a version on the current page.
    pub fn root_of(&self, tid: Tid) -> Tid {
        let known = Some(self.roots[usize::from(tid.offset)]).filter(|&root| root != 0);
        let root = known.or_else(|| self.page().share().page().root_of(tid.offset, 0));
        let offset = root.unwrap_or_else(|| in_no_chain(self.table, tid));
        Tid { offset, ..tid }
    }

    /// Whether it finds every version, or only those that a snapshot sees.
    #[inline]
    pub fn sees_all(&self) -> bool {
        // SAFETY: the scan has a snapshot.
        unsafe { (*(*self.scan).rs_snapshot).snapshot_type == pg_sys::SnapshotType::SNAPSHOT_ANY }
    }

    /// Has the server hide a new index from older snapshots.
    pub fn report_broken_chain(&mut self) {
        // SAFETY: it is the build's own `IndexInfo`.
        unsafe { (*self.info).ii_BrokenHotChain = true }
    }

    /// Gives the index these values for a version that is no longer alive.
    pub fn add_older(&self, root: Tid, values: &Values<'_>) {
        let (datums, nulls) = values.raw();
        // SAFETY: the closure holds nothing to drop.
        unsafe { pg_guard_ffi_boundary(|| (self.sink)(root, datums, nulls, false)) }
    }

    /// Gives the index the version last found, if that meets the predicate, and says whether it did.
    pub fn add(&mut self, root: Tid, is_alive: bool) -> bool {
        assert!(self.block.is_some());
        lock_order::may_run_code();
        // SAFETY: the slot holds that version, and the closure nothing to drop.
        unsafe { pg_guard_ffi_boundary(|| self.feed(root, is_alive)) }
    }

    /// # Safety
    /// The slot must hold a version, and an error be free to jump over the caller.
    #[inline(always)]
    unsafe fn feed(&self, root: Tid, is_alive: bool) -> bool {
        let mut datums = MaybeUninit::<[Datum; MAX_COLUMNS]>::uninit();
        let mut nulls = MaybeUninit::<[bool; MAX_COLUMNS]>::uninit();
        let (datums, nulls) = (datums.as_mut_ptr().cast(), nulls.as_mut_ptr().cast());
        // SAFETY: the caller's promise. The server fills the arrays, whose values last until the
        // next reset.
        unsafe {
            let context = (*self.state).es_per_tuple_exprcontext;
            let memory = (*context).ecxt_per_tuple_memory;
            bare::MemoryContextReset(memory);
            if let Some(evaluate) = self.predicate.as_ref().and_then(|state| state.evalfunc) {
                let outer = pg_sys::MemoryContextSwitchTo(memory);
                let holds = evaluate(self.predicate, context, &mut false).value() != 0;
                pg_sys::MemoryContextSwitchTo(outer);
                if !holds {
                    return false;
                }
            }
            bare::FormIndexDatum(self.info, self.slot.raw(), self.state, datums, nulls);
        }
        (self.sink)(root, datums, nulls, is_alive);
        true
    }

    pub fn finish(self) {
        self.report(pg_sys::PROGRESS_SCAN_BLOCKS_DONE, self.extent().1);
        // SAFETY: ends what is ours. The `IndexInfo` pointed into the freed state.
        unsafe {
            pg_sys::heap_endscan(self.scan);
            pg_sys::FreeExecutorState(self.state);
            (*self.info).ii_ExpressionsState = null_mut();
            (*self.info).ii_PredicateState = null_mut();
            self.own_snapshot
                .inspect(|&own| pg_sys::UnregisterSnapshot(own));
        }
    }
}

/// # Safety
/// `sort` must be a finished sort of addresses, each packed in an int8, and outlive the result.
pub unsafe fn sorted_addresses(sort: *mut pg_sys::Tuplesortstate) -> impl Iterator<Item = Tid> {
    // SAFETY: the caller's promise.
    let packed = std::iter::from_fn(move || unsafe { compat::next_sorted(sort) }).fuse();
    packed.map(|datum| Tid {
        block: (datum.value() >> 16) as Block,
        offset: datum.value() as u16,
    })
}
