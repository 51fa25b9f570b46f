//! The table's side of an index scan: heap's state for its fetches, with ours behind it.

use super::heap::heap;
use super::unguarded::bare;
use super::{
    Borrowed, IndexScan, Pinned, PlainKey, Rel, Row, ScanState, Scanned, ServerTid, Snapshot,
    Storage, TableSlot, VisibilityMap, clear_slot, drop_with, in_context_of,
};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, IndexFetchTableData, IndexScanDesc, ItemPointer, TupleTableSlot};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use warm_format::{Tid, is_seal};

/// It lives in the scan's memory context, and after an error is freed with it, not dropped.
#[repr(C)]
struct Whole<T> {
    heap: pg_sys::IndexFetchHeapData,
    heap_fetch: HeapFetch,
    /// Null if no index scan has announced itself.
    scan: IndexScanDesc,
    /// Set once the index's kind has begun the scan.
    kind: Option<&'static dyn ScanState>,
    /// Kept here and not in registers, they cost the quick path least.
    call: Call,
    /// Where the current entry points.
    root: pg_sys::ItemPointerData,
    /// For the entries that the server does not ask about.
    tools: Option<(VisibilityMap, TableSlot)>,
    /// Null, or the context whose deletion drops `ours`.
    dropper: pg_sys::MemoryContext,
    ours: T,
}

type HeapFetch = unsafe extern "C-unwind" fn(
    *mut IndexFetchTableData,
    ItemPointer,
    pg_sys::Snapshot,
    *mut TupleTableSlot,
    *mut bool,
    *mut bool,
) -> bool;

/// The arguments of `index_fetch_tuple`.
#[derive(Clone, Copy)]
pub struct Call {
    pub tid: ItemPointer,
    pub snapshot: pg_sys::Snapshot,
    pub slot: *mut TupleTableSlot,
    pub call_again: *mut bool,
    pub all_dead: *mut bool,
}

impl Call {
    /// # Safety
    /// The arguments must be valid, and an error be free to jump over the caller.
    #[inline(always)]
    unsafe fn make<T>(self, whole: *mut Whole<T>) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            let (fetch, state) = ((*whole).heap_fetch, whole.cast());
            let (again, dead) = (self.call_again, self.all_dead);
            fetch(state, self.tid, self.snapshot, self.slot, again, dead)
        }
    }
}

/// The state for the length of one callback. It derefs to our part, the `T`.
pub struct Fetch<'a, T, Step = ()>(*mut Whole<T>, Step, PhantomData<&'a mut T>);

/// A row is wanted, and the call's arguments are valid.
pub struct Asked;

/// Heap has answered too, and keeps the row's page pinned. True while the slot holds a version.
pub struct Answered(bool);

/// Allocates the state in the current context.
///
/// # Safety
/// The caller's frame must hold nothing to drop.
#[inline]
pub unsafe fn begin<T>(table: Rel<'_>, ours: impl FnOnce() -> T) -> *mut IndexFetchTableData {
    // SAFETY: the caller's promise. The allocation has the state's size, and a call only pointers.
    unsafe {
        let whole = bare::palloc(size_of::<Whole<T>>()).cast::<Whole<T>>();
        whole.write(Whole {
            heap: pg_sys::IndexFetchHeapData {
                xs_base: IndexFetchTableData { rel: table.raw() },
                ..Default::default()
            },
            heap_fetch: heap!(index_fetch_tuple),
            scan: null_mut(),
            kind: None,
            call: std::mem::zeroed(),
            root: pg_sys::ItemPointerData::default(),
            tools: None,
            dropper: null_mut(),
            ours: ours(),
        });
        whole.cast()
    }
}

impl<T, Step> Deref for Fetch<'_, T, Step> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.whole().ours
    }
}

impl<T, Step> DerefMut for Fetch<'_, T, Step> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.whole_mut().ours
    }
}

impl<'a, T, Step> Fetch<'a, T, Step> {
    #[inline]
    fn whole(&self) -> &Whole<T> {
        // SAFETY: only this handle uses the state, and heap only while it is borrowed mutably.
        unsafe { &*self.0 }
    }

    #[inline]
    fn whole_mut(&mut self) -> &mut Whole<T> {
        // SAFETY: as above.
        unsafe { &mut *self.0 }
    }

    #[inline]
    pub fn table(&self) -> Rel<'a> {
        // SAFETY: the table stays open until the state has ended.
        unsafe { Rel::from_raw(self.whole().heap.xs_base.rel) }
    }

    /// The index scan that has announced itself.
    #[inline]
    pub fn scan(&self) -> Option<IndexScan<'a>> {
        // SAFETY: a scan outlives its fetch state.
        (!self.whole().scan.is_null()).then(|| unsafe { IndexScan::from_raw(self.whole().scan) })
    }

    /// Where the latest entry points.
    #[inline]
    pub fn root(&self) -> Tid {
        Tid::of(self.whole().root)
    }

    /// From now on our part is dropped, also after an error. It must then call no server code.
    pub fn needs_drop(&mut self) {
        if self.whole().dropper.is_null() {
            // SAFETY: the state came from `palloc`, and `release` deletes the context.
            self.whole_mut().dropper = unsafe { drop_with(self.0.cast(), &raw mut (*self.0).ours) };
        }
    }

    fn tools(&mut self) -> &mut (VisibilityMap, TableSlot) {
        let (owner, table) = (self.0.cast(), self.table());
        // SAFETY: the state came from `palloc`, and the slot goes into the same context.
        let make = || unsafe { in_context_of(owner, || TableSlot::new(table)) };
        (self.whole_mut().tools).get_or_insert_with(|| (VisibilityMap::default(), make()))
    }
}

impl<'a, T> Fetch<'a, T> {
    /// # Safety
    /// `state` must come from [`begin`] with this `T`, and have no other user for `'a`.
    #[inline]
    pub unsafe fn from_raw(state: *mut IndexFetchTableData) -> Self {
        Self(state.cast(), (), PhantomData)
    }

    /// Ties the state to its scan, whose entries only a `kind` can tell.
    ///
    /// # Safety
    /// As for [`ScanState::begin`].
    #[inline]
    pub unsafe fn announce(&mut self, scan: IndexScanDesc, kind: Option<&'static dyn ScanState>) {
        // SAFETY: the caller's promise.
        kind.inspect(|kind| unsafe { kind.begin(scan) });
        (self.whole_mut().scan, self.whole_mut().kind) = (scan, kind);
    }

    /// See [`ScanState::aim`].
    pub fn aim(&mut self) -> bool {
        // SAFETY: the kind is the scan's, which was given its keys before it was announced.
        (self.whole().kind).is_some_and(|kind| unsafe { kind.aim(self.whole().scan) })
    }

    /// See [`ScanState::unpin`].
    pub fn unpin(&mut self) {
        // SAFETY: the kind is the scan's.
        (self.whole().kind).inspect(|kind| unsafe { kind.unpin(self.whole().scan) });
    }

    /// # Safety
    /// The arguments must be fit for heap's fetch for `'a`. An announced scan must stand on an entry.
    #[inline]
    pub unsafe fn ask(mut self, call: Call) -> Fetch<'a, T, Asked> {
        // SAFETY: the caller's promise.
        unsafe {
            if !*call.call_again {
                self.whole_mut().root = *call.tid;
            }
        }
        self.whole_mut().call = call;
        Fetch(self.0, Asked, PhantomData)
    }

    /// Asks about an entry in the server's place.
    ///
    /// # Safety
    /// `scan` must be this state's, and stand on an entry.
    pub unsafe fn ask_about<R>(
        mut self,
        scan: IndexScanDesc,
        work: impl FnOnce(&mut Fetch<'_, T, Asked>) -> R,
    ) -> R {
        // SAFETY: the caller's promise. The address and the flag outlive the call.
        unsafe {
            let (mut tid, mut call_again) = ((*scan).xs_heaptid, false);
            let call = Call {
                tid: &mut tid,
                snapshot: (*scan).xs_snapshot,
                slot: self.tools().1.raw(),
                call_again: &mut call_again,
                all_dead: null_mut(),
            };
            work(&mut self.ask(call))
        }
    }

    /// Whether the last call came with the snapshot that sees this transaction's own changes.
    #[inline]
    pub fn was_asked_about_own_row(&self) -> bool {
        self.whole().call.snapshot == &raw mut pg_sys::SnapshotSelfData
    }

    /// Whether [`Self::release`] has anything to do.
    #[inline]
    pub fn holds_resources(&self) -> bool {
        self.whole().tools.is_some() || !self.whole().dropper.is_null()
    }

    /// Gives back what the state holds, after a `last` look at our part.
    ///
    /// # Safety
    /// Our part must not be used again.
    pub unsafe fn release(&mut self, last: impl FnOnce(&mut Self)) {
        self.whole_mut().tools = None;
        last(self);
        if !self.whole().dropper.is_null() {
            // SAFETY: the context is ours.
            unsafe { pg_sys::MemoryContextDelete(self.whole().dropper) }
        }
    }

    /// # Safety
    /// The scan must be about to end.
    #[inline]
    pub unsafe fn end(self) {
        // SAFETY: the kind has begun the scan.
        (self.whole().kind).inspect(|kind| unsafe { kind.end(self.whole().scan) });
    }
}

impl<'a, T> Fetch<'a, T, Asked> {
    pub fn snapshot(&self) -> Snapshot<'a> {
        // SAFETY: it is the call's.
        unsafe { Snapshot::from_raw(self.whole().call.snapshot) }
    }

    #[inline]
    pub fn call(&self) -> Call {
        self.whole().call
    }

    pub fn map(&mut self) -> &mut VisibilityMap {
        &mut self.tools().0
    }

    /// Pins the entry's page, and has it pruned only if `is_short` of room. Heap prunes none that
    /// it finds pinned.
    ///
    /// # Safety
    /// The caller's frame must hold nothing to drop.
    #[inline]
    pub unsafe fn pin_first(&mut self, is_short: impl FnOnce(&Pinned) -> bool) {
        let (table, block) = (self.table().raw(), self.root().block);
        let pinned = &mut self.whole_mut().heap.xs_cbuf;
        if *pinned == 0 {
            // SAFETY: the caller's promise. Heap releases this pin as it would its own.
            unsafe {
                *pinned = bare::ReadBuffer(table, block);
                if is_short(&Pinned::borrow(*pinned)) {
                    bare::heap_page_prune_opt(table, *pinned);
                }
            }
        }
    }

    /// Lets heap answer, with no guard.
    ///
    /// # Safety
    /// `call` must be the one asked, and the caller's frame hold nothing to drop.
    #[inline(always)]
    pub unsafe fn answer_bare(self, call: Call) -> Fetch<'a, T, Answered> {
        // SAFETY: the caller's promise.
        Fetch(self.0, Answered(unsafe { call.make(self.0) }), PhantomData)
    }

    pub fn answer(&mut self) -> Fetch<'_, T, Answered> {
        let call = self.whole().call;
        // SAFETY: the call's arguments are valid, and the closure holds nothing to drop.
        let found = unsafe { pg_guard_ffi_boundary(|| call.make(self.0)) };
        Fetch(self.0, Answered(found), PhantomData)
    }

    /// Has heap pin and prune the page, but read no row and so take no predicate lock.
    /// `None` if no version is left at the root.
    pub fn look(&mut self) -> Option<Fetch<'_, T, Answered>> {
        let (mut tid, mut call_again) = (self.whole().root, false);
        let call = Call {
            tid: &mut tid,
            snapshot: &raw mut pg_sys::SnapshotAnyData,
            call_again: &mut call_again,
            all_dead: null_mut(),
            ..self.whole().call
        };
        // SAFETY: as in `answer`.
        let found = unsafe { pg_guard_ffi_boundary(|| call.make(self.0)) };
        found.then_some(Fetch(self.0, Answered(false), PhantomData))
    }

    /// Lets go of the version that was found, if any.
    pub fn clear(&mut self) {
        // SAFETY: it is the call's.
        unsafe { clear_slot(self.whole().call.slot) }
    }
}

impl<'a, T> Fetch<'a, T, Answered> {
    #[inline]
    pub fn is_found(&self) -> bool {
        self.1.0
    }

    #[inline]
    pub fn snapshot(&self) -> Snapshot<'a> {
        // SAFETY: it is the call's.
        unsafe { Snapshot::from_raw(self.whole().call.snapshot) }
    }

    #[inline]
    pub fn page(&self) -> Borrowed<'a> {
        // SAFETY: heap lets go of it only for another entry, and so not within this answer.
        unsafe { Pinned::borrow(self.whole().heap.xs_cbuf) }
    }

    /// The address of the version that was last found.
    #[inline]
    pub fn tid(&self) -> Tid {
        // SAFETY: it is the call's.
        Tid::of(unsafe { *self.whole().call.tid })
    }

    /// The entry on which the scan stands, if its kind can tell.
    #[inline]
    pub fn scanned(&self) -> Option<Scanned<'a>> {
        // SAFETY: the kind has begun the scan, which stays on its entry during the call.
        (self.whole().kind).map(|kind| unsafe { kind.scanned(self.whole().scan) })
    }

    /// The version that was found, given the table's `storages`.
    #[inline]
    pub fn row<'r>(&'r self, storages: &'r [Storage]) -> Row<'r> {
        assert!(self.is_found());
        // SAFETY: the slot holds a version while `self` is borrowed.
        unsafe { Row::from_slot(self.whole().call.slot, storages) }
    }

    /// Whether a version was found, and is sealed now.
    #[inline]
    pub fn has_seal(&self) -> bool {
        // SAFETY: the slot points at the version, on a page that heap keeps pinned.
        self.is_found()
            && unsafe {
                let slot = self
                    .whole()
                    .call
                    .slot
                    .cast::<pg_sys::BufferHeapTupleTableSlot>();
                let info = &raw mut (*(*slot).base.tupdata.t_data).t_infomask;
                is_seal(AtomicU16::from_ptr(info).load(Relaxed))
            }
    }

    /// Whether the values of `entry` begin with that `key` of the version that was found. `None` if
    /// there is none, or a glance does not tell.
    #[inline]
    pub fn has_key(&self, key: &PlainKey, entry: &[u8]) -> Option<bool> {
        // SAFETY: heap has fetched it into the slot.
        (self.is_found()).then(|| unsafe { key.starts(self.whole().call.slot, entry) })?
    }

    /// Moves on to the chain's next version that the snapshot sees, and says whether there is one.
    pub fn advance(&mut self) -> bool {
        let call = Call {
            all_dead: null_mut(),
            ..self.whole().call
        };
        // SAFETY: continues heap's fetch, as its caller would. The closure holds nothing to drop.
        self.1.0 = unsafe { *call.call_again && pg_guard_ffi_boundary(|| call.make(self.0)) };
        self.is_found()
    }

    /// Takes back the version that heap found.
    pub fn reject(&mut self) {
        self.1.0 = false;
        // SAFETY: they are the call's.
        unsafe {
            clear_slot(self.whole().call.slot);
            *self.whole().call.call_again = false;
        }
    }

    /// Whether heap has told the caller to mark its entry as dead.
    #[inline]
    pub fn is_hinted_dead(&self) -> bool {
        // SAFETY: it is null or the call's.
        unsafe { self.whole().call.all_dead.as_ref() == Some(&true) }
    }

    pub fn withhold_hint(&mut self) {
        if self.is_hinted_dead() {
            // SAFETY: it is the call's.
            unsafe { *self.whole().call.all_dead = false }
        }
    }
}
