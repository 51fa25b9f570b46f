//! Finding, adding and deleting single entries of a btree.

#![allow(unsafe_code, reason = "it calls the server")]

use crate::index::{OpenIndex, RowEntries};
use crate::pg::unguarded::bare;
use crate::pg::{
    Conflict, Exclusive, Function, Local, Locked, Pinned, Record, Rel, ScanState, Scanned, Scratch,
    ServerTid, Share, Value, Values, compat, key_at, lock_order,
};
use crate::testing;
use pgrx::pg_sys;
use std::cell::{Cell, UnsafeCell};
use std::cmp::Ordering;
use warm_format::{Block, IndexPage, Key, MAX_BTREE_ENTRY, Offset, PAGE_SIZE, Tid};

/// Whether the address is part of the key, as in every btree built since
/// version 12. Only then does one descent find a row's entry.
pub fn orders_by_address(index: Rel<'_>) -> bool {
    built_with(index).0
}

/// Whether equal keys may share one stored copy. The operator classes said so at the build.
pub fn may_deduplicate(index: Rel<'_>) -> bool {
    built_with(index).1
}

fn built_with(index: Rel<'_>) -> (bool, bool) {
    let (mut heapkeyspace, mut allequalimage) = (false, false);
    // SAFETY: the index is an open, locked btree.
    unsafe { pg_sys::_bt_metaversion(index.raw(), &mut heapkeyspace, &mut allequalimage) };
    (heapkeyspace, allequalimage)
}

/// The number and the collation of key column `at`, which must exist.
#[inline]
fn key_column(index: Rel<'_>, at: usize) -> (i16, pg_sys::Oid) {
    assert!(at < index.key_count());
    // SAFETY: an open index has a collation for each key column.
    let collation = unsafe { *(*index.raw()).rd_indcollation.add(at) };
    (at as i16 + 1, collation)
}

/// One of the functions of key column `at`'s operator class.
pub fn support_function(index: Rel<'_>, at: usize, number: u32) -> Option<Function> {
    let (column, _) = key_column(index, at);
    assert!((1..=pg_sys::BTNProcs).contains(&number));
    // SAFETY: the column exists, and has a place for that function.
    let function = unsafe { pg_sys::index_getprocid(index.raw(), column, number as u16) };
    (function != pg_sys::Oid::INVALID).then_some(Function(function))
}

pub fn has_deterministic_collation(index: Rel<'_>, at: usize) -> bool {
    let (_, collation) = key_column(index, at);
    // SAFETY: looks an oid up, and raises an error at worst.
    collation != pg_sys::Oid::INVALID && unsafe { pg_sys::get_collation_isdeterministic(collation) }
}

/// Inserts an entry the ordinary way, enforcing uniqueness if `unique`.
pub fn insert(row: RowEntries<'_>, entry: &Values<'_>, unique: bool) {
    let (index, no_info) = (row.maker.index, std::ptr::null_mut());
    // SAFETY: a btree never looks at the `IndexInfo`.
    unsafe { (index.rel).insert_with(no_info, index.table, entry, row.root, unique) }
}

/// Where `value` stands against key column `at` of `key`, in a btree's order.
/// `key` may be a separator that lacks later columns, but must have this one.
pub fn order(
    index: Rel<'_>,
    at: usize,
    value: Option<Value<'_>>,
    key: Key<'_>,
    _: &Scratch,
) -> Ordering {
    let (raw, (number, collation)) = (index.raw(), key_column(index, at));
    let is_null = key.has_nulls() && key.body()[at / 8] >> (at % 8) & 1 == 0;
    // SAFETY: `at` is a key column of an open btree, and both values are of it.
    // The key is only read, and no further than that column.
    unsafe {
        let options = *(*raw).rd_indoption.add(at) as u32;
        let Some(value) = value.filter(|_| !is_null) else {
            let nulls_last = value.is_none().cmp(&is_null);
            return reversed_if(options & pg_sys::INDOPTION_NULLS_FIRST != 0, nulls_last);
        };
        let entry = key.bytes().as_ptr().cast_mut().cast();
        let stored = pg_sys::nocache_index_getattr(entry, number.into(), (*raw).rd_att);
        let compare = pg_sys::index_getprocinfo(raw, number, pg_sys::BTORDER_PROC as u16);
        let sign = pg_sys::FunctionCall2Coll(compare, collation, value.datum(), stored);
        let order = (sign.value() as i32).cmp(&0);
        reversed_if(options & pg_sys::INDOPTION_DESC != 0, order)
    }
}

fn reversed_if(reverse: bool, order: Ordering) -> Ordering {
    if reverse { order.reverse() } else { order }
}

/// Whether the operator class of key column `at` calls two values equal.
pub fn equal(index: Rel<'_>, at: usize, a: Value<'_>, b: Value<'_>) -> bool {
    if a.is_external() || b.is_external() {
        lock_order::may_read_toast();
    }
    let (number, collation) = key_column(index, at);
    // SAFETY: the values are of that column, whose comparison returns an int32.
    unsafe {
        let compare = pg_sys::index_getprocinfo(index.raw(), number, pg_sys::BTORDER_PROC as u16);
        pg_sys::FunctionCall2Coll(compare, collation, a.datum(), b.datum()).value() as i32 == 0
    }
}

/// A leaf under its exclusive lock.
pub struct Leaf<'a> {
    index: Rel<'a>,
    lock: Locked<'a, Exclusive>,
}

/// Where an entry stands, or would stand, on its leaf.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: Offset,
    /// The item there has an equal key, and its addresses reach to ours or past it.
    pub overlaps: bool,
}

/// Locks the leaf on which `entry`, made by [`Rel::form_key`], belongs.
pub fn with_leaf_for<R>(
    row: RowEntries<'_>,
    entry: Key<'_>,
    work: impl FnOnce(&mut Leaf<'_>, Place) -> R,
) -> R {
    let found = search(row.maker.index, entry, pg_sys::BUFFER_LOCK_EXCLUSIVE);
    let (pinned, offset, is_greater) = found.expect("a writer's search makes the first leaf");
    // SAFETY: the search has left the leaf locked, in that mode.
    let lock: Locked<'_, Exclusive> = unsafe { pinned.already_locked() };
    let overlaps = !is_greater && IndexPage::btree(lock.bytes()).offsets().contains(&offset);
    let index = row.maker.rel;
    work(&mut Leaf { index, lock }, Place { offset, overlaps })
}

/// Whether the index has an entry with the address of `entry` and an equal key.
pub fn holds(index: OpenIndex<'_>, entry: Key<'_>, _: &Scratch) -> bool {
    let found = search(index, entry, pg_sys::BUFFER_LOCK_SHARE);
    found.is_some_and(|(pinned, offset, is_greater)| {
        // SAFETY: the search has left the leaf locked, in that mode.
        let lock: Locked<'_, Share> = unsafe { pinned.already_locked() };
        let item = IndexPage::btree(lock.bytes()).item(offset);
        !is_greater
            && item.is_some_and(|item| item.tids().any(|tid| tid == Tid::read(entry.bytes())))
    })
}

/// The leaf for `entry`, which the caller must unlock; the first offset there that
/// is not below it; and whether the item at that offset is above it.
fn search(index: OpenIndex<'_>, entry: Key<'_>, mode: u32) -> Option<(Pinned, Offset, bool)> {
    lock_order::may_wait();
    let (table, index) = (index.table, index.rel);
    // SAFETY: the entry is only read, and the search's memory is the caller's scratch.
    unsafe {
        let itup = entry.bytes().as_ptr().cast_mut().cast();
        let itup_key = pg_sys::_bt_mkscankey(index.raw(), itup);
        let buf = Some(compat::search(table, index, itup_key, mode)).filter(|&leaf| leaf != 0)?;
        let mut state = pg_sys::BTInsertStateData {
            itup,
            itemsz: entry.bytes().len(),
            itup_key,
            buf,
            ..Default::default()
        };
        let offset = pg_sys::_bt_binsrch_insert(index.raw(), &mut state);
        // The search leaves its strict bound on the first item that is greater.
        Some((Pinned::adopt(buf), offset, offset == state.stricthigh))
    }
}

/// Locks the leaf at `block`; `None` if that page is no live leaf any more.
pub fn with_leaf_at<R>(
    index: Rel<'_>,
    block: Block,
    work: impl FnOnce(&mut Leaf<'_>) -> R,
) -> Option<R> {
    lock_order::may_wait();
    let pinned = index.pin(block);
    let lock = pinned.exclusive();
    let mut leaf = Leaf { index, lock };
    leaf.page().is_live_leaf().then(|| work(&mut leaf))
}

/// Set while the server calls back about a deletion that we have decided.
static DECIDED: Local<Cell<Option<Conflict>>> = Local::new(Cell::new(None));

/// The answer to `index_delete_tuples`, if [`Leaf::delete`] is the caller.
pub fn take_decided_deletion() -> Option<Conflict> {
    DECIDED.take()
}

impl Leaf<'_> {
    pub fn block(&self) -> Block {
        self.lock.pinned().block()
    }

    pub fn bytes(&self) -> &[u8; PAGE_SIZE] {
        self.lock.bytes()
    }

    pub fn page(&self) -> IndexPage<'_> {
        IndexPage::btree(self.bytes())
    }

    /// Adds `entry` if that takes nothing but a free spot on this leaf, which
    /// saves the server's insertion a second descent. Checks no uniqueness.
    pub fn try_add(&mut self, place: Place, entry: Key<'_>) -> bool {
        let bytes = entry.bytes();
        if place.overlaps || bytes.len() > MAX_BTREE_ENTRY || !self.page().has_room_for(bytes.len())
        {
            return false;
        }
        self.index.check_serializable_readers(self.block());
        let record = Record {
            manager: pg_sys::RmgrIds::RM_BTREE_ID as u8,
            kind: pg_sys::XLOG_BTREE_INSERT_LEAF as u8,
            main_data: &place.offset.to_le_bytes(),
            page_data: bytes,
        };
        self.lock.change(self.index, &record, |page| {
            let (item, at) = (bytes.as_ptr() as _, place.offset);
            // SAFETY: the page is locked and has room; the entry is only read.
            let added =
                unsafe { pg_sys::PageAddItemExtended(page.cast(), item, bytes.len(), at, 0) };
            assert_eq!(added, place.offset);
        });
        true
    }

    /// Whether the last entry may go. VACUUM drops an empty leaf along with its neighbour, unseen. It
    /// would then wait for no scan's pin, nor follow a split that it has yet to notice.
    pub fn may_be_emptied(&self) -> bool {
        // SAFETY: the leaf is locked, and ends in a btree's special space. A split also asks for
        // the running VACUUM's number under a leaf's lock.
        unsafe {
            let special = PAGE_SIZE - size_of::<pg_sys::BTPageOpaqueData>();
            let special = self.bytes().as_ptr().add(special);
            let split_in = (*special.cast::<pg_sys::BTPageOpaqueData>()).btpo_cycleid;
            pg_sys::IsBufferCleanupOK(self.lock.pinned().raw())
                && (split_in == 0 || split_in != pg_sys::_bt_vacuum_cycleid(self.index.raw()))
        }
    }

    /// Deletes `entries`, which are in the page's order, with WAL.
    pub fn delete(&mut self, table: Rel<'_>, entries: &[(Offset, Tid)], conflict: Conflict) {
        if entries.is_empty() {
            return;
        }
        let (mut tids, mut statuses): (Vec<_>, Vec<_>) = (0..)
            .zip(entries)
            .map(|(id, &(idxoffnum, tid))| {
                let status = pg_sys::TM_IndexStatus {
                    idxoffnum,
                    knowndeletable: true,
                    promising: false,
                    freespace: 0,
                };
                (pg_sys::TM_IndexDelete { tid: tid.raw(), id }, status)
            })
            .unzip();
        let mut operation = pg_sys::TM_IndexDeleteOp {
            irel: self.index.raw(),
            iblknum: self.block(),
            bottomup: false,
            bottomupfreespace: 0,
            ndeltids: entries.len() as i32,
            deltids: tids.as_mut_ptr(),
            status: statuses.as_mut_ptr(),
        };
        let (index, leaf) = (self.index.raw(), self.lock.pinned().raw());
        DECIDED.set(Some(conflict));
        // SAFETY: the leaf is locked and holds the entries. The server's first
        // step is our callback, which takes `DECIDED`.
        unsafe { pg_sys::_bt_delitems_delete_check(index, leaf, table.raw(), &mut operation) };
    }
}

/// Space for the entries of a scan's position, and of its mark.
#[repr(align(8))]
struct Workspace(UnsafeCell<[[u8; PAGE_SIZE]; 2]>);

/// Spares the outermost scan an allocation.
static WORKSPACE: Local<Workspace> = Local::new(Workspace(UnsafeCell::new([[0; PAGE_SIZE]; 2])));
/// The local transaction id of the scan that has it. A failed scan never gives it back, but no scan
/// outlives its transaction.
static LENT_IN: Local<Cell<Option<u32>>> = Local::new(Cell::new(None));

impl ScanState for super::Btree {
    /// Makes the scan keep a copy of each entry that it returns. Asking through
    /// `xs_want_itup` would also keep leaves pinned, so an idle cursor would block VACUUM.
    unsafe fn begin(&self, scan: pg_sys::IndexScanDesc) {
        // SAFETY: this is the workspace that an index-only scan gets, and the scan's
        // end frees an allocated one likewise.
        unsafe {
            let state = (*scan).opaque.cast::<pg_sys::BTScanOpaqueData>();
            if (*state).currTuples.is_null() {
                let now = Some(compat::own_local_xid());
                let is_free = LENT_IN.replace(now) != now;
                (*state).currTuples = if is_free && !testing::is_disabled("scan_workspace") {
                    WORKSPACE.0.get().cast()
                } else {
                    let context = pg_sys::GetMemoryChunkContext(state.cast());
                    bare::MemoryContextAlloc(context, size_of::<Workspace>()).cast()
                };
                (*state).markTuples = (*state).currTuples.add(PAGE_SIZE);
            }
        }
    }

    /// Takes the backend's own workspace back from the scan, whose end would free it.
    unsafe fn end(&self, scan: pg_sys::IndexScanDesc) {
        // SAFETY: a btree scan's state has this type.
        let state = unsafe { &mut *(*scan).opaque.cast::<pg_sys::BTScanOpaqueData>() };
        if state.currTuples == WORKSPACE.0.get().cast() {
            (state.currTuples, state.markTuples) = (std::ptr::null_mut(), std::ptr::null_mut());
            LENT_IN.set(None);
        }
    }

    unsafe fn scanned<'a>(&self, scan: pg_sys::IndexScanDesc) -> Scanned<'a> {
        // SAFETY: each item of the position says where its copy is; a posting list's
        // copy has the key alone.
        unsafe {
            let state = &*(*scan).opaque.cast::<pg_sys::BTScanOpaqueData>();
            let item = &state.currPos.items[state.currPos.itemIndex as usize];
            let key = key_at(state.currTuples.add(item.tupleOffset.into()).cast());
            Scanned::Key(key, state.currPos.currPage)
        }
    }
}
