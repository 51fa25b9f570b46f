//! The server's index and bitmap scans.

use super::fetch::{Asked, Fetch};
use super::{Borrowed, Pinned, Rel, Scratch, ServerTid, Snapshot, Value, compat, on_reset};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, HeapScanDescData, IndexScanDesc, ScanDirection};
use std::marker::PhantomData;
use warm_format::{Block, Key, Offset, Tid};

/// The entry that a scan stands on.
#[derive(Clone, Copy)]
pub enum Scanned<'a> {
    /// A copy, and the page that it came from.
    Key(Key<'a>, Block),
    /// Its one column, passed by value.
    Word(u64),
}

/// The private state of one kind of index's scans.
///
/// # Safety
/// Each method must be given a scan of that kind, which has its keys.
pub trait ScanState {
    /// Makes the scan able to tell its entries. It must have returned nothing since its rescan, and
    /// the caller's frames hold nothing to drop.
    unsafe fn begin(&self, _scan: IndexScanDesc) {}

    /// The scan must have been begun, and stand on one entry for `'a`.
    unsafe fn scanned<'a>(&self, scan: IndexScanDesc) -> Scanned<'a>;

    /// Makes [`Self::scanned`] give the one entry that the scan's keys ask for, without
    /// reading the index. False if no row can match.
    unsafe fn aim(&self, _scan: IndexScanDesc) -> bool {
        false
    }

    /// Gives up the pages that would keep a deletion out, and with them the scan's position.
    unsafe fn unpin(&self, _scan: IndexScanDesc) {}

    /// Must come just before the index's own end of a scan that was begun. It raises no error.
    unsafe fn end(&self, _scan: IndexScanDesc) {}
}

/// An index scan that goes on for `'a`.
#[derive(Clone, Copy)]
pub struct IndexScan<'a>(IndexScanDesc, PhantomData<&'a ()>);

impl<'a> IndexScan<'a> {
    /// # Safety
    /// `raw` must stay valid for `'a`, and so must its snapshot.
    #[inline]
    pub unsafe fn from_raw(raw: IndexScanDesc) -> Self {
        Self(raw, PhantomData)
    }

    #[inline]
    pub fn index(self) -> Rel<'a> {
        // SAFETY: a scan keeps its index open.
        unsafe { Rel::from_raw((*self.0).indexRelation) }
    }

    #[inline]
    pub fn snapshot(self) -> Snapshot<'a> {
        // SAFETY: the scan and its snapshot are valid.
        unsafe { Snapshot::from_raw((*self.0).xs_snapshot) }
    }

    #[inline]
    pub fn may_meet_replay(self) -> bool {
        // SAFETY: the scan is valid.
        (unsafe { (*self.0).xactStartedInRecovery }) || self.snapshot().is_of_recovery()
    }

    /// For a scan that replay may overtake, how far replay has come.
    pub fn replay_position(self) -> Option<u64> {
        self.may_meet_replay().then(replay_position)
    }

    pub fn raw(self) -> IndexScanDesc {
        self.0
    }

    pub fn keys(self) -> &'a [pg_sys::ScanKeyData] {
        // SAFETY: a scan has that many.
        unsafe {
            match (*self.0).numberOfKeys as usize {
                0 => &[],
                count => std::slice::from_raw_parts((*self.0).keyData, count),
            }
        }
    }

    /// Whether the operators of its keys are true of what the index is `given` for a row. They must
    /// be strict, and have plain arguments.
    pub fn is_met_by<'v>(
        self,
        given: impl Fn(&pg_sys::ScanKeyData) -> Option<Value<'v>>,
        _: &Scratch,
    ) -> bool {
        #[repr(C)]
        struct Call(pg_sys::FunctionCallInfoBaseData, [pg_sys::NullableDatum; 2]);
        self.keys().iter().all(|key| {
            given(key).is_some_and(|value| {
                let function = &raw const key.sk_func;
                let arguments = [value.datum(), key.sk_argument];
                let mut call = Call(
                    pg_sys::FunctionCallInfoBaseData {
                        flinfo: function.cast_mut(),
                        fncollation: key.sk_collation,
                        nargs: 2,
                        ..Default::default()
                    },
                    arguments.map(|value| pg_sys::NullableDatum {
                        value,
                        isnull: false,
                    }),
                );
                let (operator, raw) =
                    (key.sk_func.fn_addr.expect("it is looked up"), &raw mut call);
                // SAFETY: the operator takes the column and the argument, which follow the call's
                // heading. The closure holds nothing to drop.
                let answer = unsafe { pg_guard_ffi_boundary(|| operator(raw.cast())) };
                !call.0.isnull && answer.value() != 0
            })
        })
    }
}

pub fn replay_position() -> u64 {
    // SAFETY: reads shared state under its own lock.
    unsafe { pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut()) }
}

/// Tells one running query from another, by the memory context of its scans.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Query(pg_sys::MemoryContext);

/// An index's own way to fill a bitmap.
type Fill = unsafe extern "C-unwind" fn(IndexScanDesc, *mut pg_sys::TIDBitmap) -> i64;

/// A bitmap that a scan is to fill. The fetch states of its table have a `T`.
pub struct Bitmap<'a, T> {
    table: Rel<'a>,
    scan: IndexScan<'a>,
    raw: *mut pg_sys::TIDBitmap,
    own: Fill,
    state: PhantomData<T>,
}

impl<'a, T> Bitmap<'a, T> {
    /// # Safety
    /// `scan` must be a bitmap scan of such a `table`, `own` its index's, and `raw` valid for `'a`.
    pub unsafe fn new(
        table: Rel<'a>,
        scan: IndexScan<'a>,
        raw: *mut pg_sys::TIDBitmap,
        own: Fill,
    ) -> Self {
        Self {
            table,
            scan,
            raw,
            own,
            state: PhantomData,
        }
    }

    pub fn source(&self) -> (Rel<'a>, IndexScan<'a>) {
        (self.table, self.scan)
    }

    pub fn query(&self) -> Query {
        // SAFETY: the scan came from `palloc`.
        Query(unsafe { pg_sys::GetMemoryChunkContext(self.scan.0.cast()) })
    }

    pub fn at_end_of_query(&self, work: impl FnOnce() + 'static) {
        // SAFETY: the context holds the scan, and `work` borrows nothing.
        unsafe { on_reset(self.query().0, work) }
    }

    /// Returns how many pages the table has.
    pub fn add_every_page(self) -> i64 {
        let blocks = self.table.blocks();
        // SAFETY: the bitmap is valid.
        (0..blocks).for_each(|block| unsafe { pg_sys::tbm_add_page(self.raw, block) });
        blocks.into()
    }

    /// Lets the index add what it finds, and returns how many that is.
    pub fn add_own(&self) -> i64 {
        // SAFETY: the callback is the scan's, and the closure holds nothing to drop.
        unsafe { pg_guard_ffi_boundary(|| (self.own)(self.scan.0, self.raw)) }
    }

    /// The same with only the roots that it `keeps`. Where the index gives a whole page, that stays.
    pub fn add_own_where(&self, mut keeps: impl FnMut(Tid) -> bool) -> i64 {
        // SAFETY: as above. The first bitmap is ours from its beginning to its end.
        unsafe {
            let all = pg_sys::tbm_create(
                (pg_sys::work_mem as usize * 1024) as _,
                std::ptr::null_mut(),
            );
            let mut count = pg_guard_ffi_boundary(|| (self.own)(self.scan.0, all));
            compat::gin::read_bitmap(all, |block, offsets, needs_recheck| {
                super::check_for_interrupts();
                let Some(offsets) = offsets else {
                    return pg_sys::tbm_add_page(self.raw, block);
                };
                let roots = offsets.iter().map(|&offset| Tid { block, offset });
                let mut kept = Vec::from_iter(roots.filter(|&root| keeps(root)).map(Tid::raw));
                count -= (offsets.len() - kept.len()) as i64;
                pg_sys::tbm_add_tuples(
                    self.raw,
                    kept.as_mut_ptr(),
                    kept.len() as i32,
                    needs_recheck,
                );
            });
            pg_sys::tbm_free(all);
            count
        }
    }

    /// Takes the entries one by one, adds those that it `keeps`, and returns how many.
    pub fn add_entries(self, mut keeps: impl FnMut(&mut Fetch<'_, T, Asked>) -> bool) -> i64 {
        let mut count = 0;
        // SAFETY: the inner scan is ours from its beginning to its end. Its callback is
        // called directly, so that the statistics count each entry once.
        unsafe {
            let scan = compat::begin_scan_like(self.table, self.scan.0);
            let next = (*(*(*scan).indexRelation).rd_indam).amgettuple;
            let next = next.expect("it returns tuples");
            while pg_guard_ffi_boundary(|| next(scan, ScanDirection::ForwardScanDirection)) {
                super::check_for_interrupts();
                if Fetch::<T>::from_raw((*scan).xs_heapfetch).ask_about(scan, &mut keeps) {
                    let root = &raw mut (*scan).xs_heaptid;
                    pg_sys::tbm_add_tuples(self.raw, root, 1, (*scan).xs_recheck);
                    count += 1;
                }
            }
            pg_sys::index_endscan(scan);
        }
        count
    }
}

/// A bitmap's scan of a table, on a page that has rows.
pub struct BitmapPage<'a> {
    pub table: Rel<'a>,
    pub snapshot: Snapshot<'a>,
    pub page: Borrowed<'a>,
    /// The versions that the snapshot sees.
    pub visible: &'a [Offset],
    pub scan: pg_sys::TableScanDesc,
}

impl BitmapPage<'_> {
    /// # Safety
    /// `scan` must be a heap scan that stays on the page, pinned and not locked.
    #[inline]
    pub unsafe fn of(scan: pg_sys::TableScanDesc) -> Self {
        // SAFETY: the caller's promise. Heap has listed the page's visible versions.
        unsafe {
            let heap = &*scan.cast::<HeapScanDescData>();
            Self {
                table: Rel::from_raw(heap.rs_base.rs_rd),
                snapshot: Snapshot::from_raw(heap.rs_base.rs_snapshot),
                page: Pinned::borrow(heap.rs_cbuf),
                visible: &heap.rs_vistuples[..heap.rs_ntuples as usize],
                scan,
            }
        }
    }

    pub fn query(&self) -> Query {
        // SAFETY: the scan came from `palloc`.
        Query(unsafe { pg_sys::GetMemoryChunkContext(self.scan.cast()) })
    }
}
