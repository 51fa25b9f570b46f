//! Scans that negate a term, to which a stale posting would hide a row.
//!
//! For their length, the function that the scan asks whether some terms match is one of ours.

#![allow(unsafe_code, reason = "it calls the server")]

use crate::pg::{Finally, Function, IndexScan, Scratch, Server, ServerTid, Storage, Value};
use pgrx::pg_guard;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, FmgrInfo, GinScanKeyData, GinScanOpaqueData, Oid};
use std::slice::from_raw_parts;
use warm_format::{Tid, read_u32};
use warm_protocol::terms;

const FALSE: i8 = pg_sys::GIN_FALSE as i8;
const TRUE: i8 = pg_sys::GIN_TRUE as i8;
const MAYBE: i8 = pg_sys::GIN_MAYBE as i8;

/// More terms never turn their answer to false.
const MONOTONE: [&str; 5] = [
    "ginarraytriconsistent",
    "gin_triconsistent_jsonb",
    "gin_triconsistent_jsonb_path",
    "gin_trgm_triconsistent",
    "gin_consistent_hstore",
];
/// The same for intarray's, under any strategy but that of `query_int`.
const BOOLEAN_SEARCH: u16 = 20;

/// # Safety
/// The scan must be of a GIN index.
unsafe fn state_of(scan: IndexScan<'_>) -> *mut GinScanOpaqueData {
    assert_eq!(scan.index().method(), pg_sys::GIN_AM_OID);
    // SAFETY: a scan is valid.
    unsafe { (*scan.raw()).opaque.cast() }
}

pub fn may_negate(scan: IndexScan<'_>) -> bool {
    // SAFETY: the scan has a state for each column that one of its keys names.
    let state = unsafe { &(*state_of(scan)).ginstate };
    scan.keys().iter().any(|key| {
        let at = key.sk_attno as usize - 1;
        let asked = match state.triConsistentFn[at].fn_oid {
            Oid::INVALID => Function(state.consistentFn[at].fn_oid),
            own => Function(own),
        };
        if key.sk_flags & pg_sys::SK_ISNULL as i32 != 0 {
            false
        } else if asked.symbol() == "gin_tsquery_triconsistent" {
            // SAFETY: that function takes the argument for a `tsquery`.
            has_not(unsafe { Value::new(key.sk_argument, Storage::VARLENA) })
        } else {
            !asked.is_among(&MONOTONE)
                && (key.sk_strategy == BOOLEAN_SEARCH || !asked.is_among(&["ginint4_consistent"]))
        }
    })
}

/// A `tsquery` has a count and that many items, each of which begins with its type and its operator.
fn has_not(query: Value<'_>) -> bool {
    const NOT: [u8; 2] = [2, 1];
    let scratch = Scratch::enter();
    let bytes = query.content(&scratch);
    let mut items = bytes[4..].chunks(12).take(read_u32(bytes, 0) as usize);
    items.any(|item| item.starts_with(&NOT))
}

/// How the server would have asked about one column.
#[derive(Clone)]
struct Original {
    ask: unsafe extern "C-unwind" fn(*mut GinScanKeyData) -> i8,
    function: FmgrInfo,
}

struct Doubts<'d> {
    scan: *mut GinScanOpaqueData,
    originals: Vec<Original>,
    is_believed: &'d mut dyn FnMut(Tid) -> bool,
    /// The answer for a root that is not.
    doubtful: i8,
    relaxed: Vec<i8>,
}

pub fn doubting(
    scan: IndexScan<'_>,
    is_believed: &mut dyn FnMut(Tid) -> bool,
    judged: bool,
    fill: &mut dyn FnMut(),
) {
    let columns = 0..usize::from(scan.index().column_count());
    // SAFETY: the scan makes its keys from its state anew for each bitmap, and uses them only while
    // it fills that. The functions are put back before `doubts` goes, also after an error.
    unsafe {
        let scan = state_of(scan);
        let original = |at: usize| {
            let mut key = GinScanKeyData {
                attnum: at as u16 + 1,
                ..Default::default()
            };
            pg_sys::ginInitConsistentFunction(&raw mut (*scan).ginstate, &mut key);
            Original {
                ask: key.triConsistentFn.expect("the server has chosen one"),
                function: (*scan).ginstate.triConsistentFn[at],
            }
        };
        let originals = Vec::from_iter(columns.clone().map(original));
        let mut doubts = Doubts {
            scan,
            originals: originals.clone(),
            is_believed,
            doubtful: if judged { TRUE } else { MAYBE },
            relaxed: Vec::new(),
        };
        let ours = FmgrInfo {
            fn_addr: Some(consistent),
            fn_oid: pg_sys::F_GINARRAYTRICONSISTENT.into(),
            fn_extra: (&raw mut doubts).cast(),
            ..Default::default()
        };
        let _restore = Finally(|| {
            for (at, original) in originals.iter().enumerate() {
                (*scan).ginstate.triConsistentFn[at] = original.function;
            }
        });
        columns.for_each(|at| (*scan).ginstate.triConsistentFn[at] = ours);
        fill();
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn consistent(call: pg_sys::FunctionCallInfo) -> Datum {
    // SAFETY: `doubting` is running. The first argument is the array of one of the scan's keys, which
    // has an answer for each of its entries. The closure holds nothing to drop.
    unsafe {
        let doubts = &mut *(*(*call).flinfo).fn_extra.cast::<Doubts<'_>>();
        let present = (*(*call).args.as_ptr()).value.cast_mut_ptr::<i8>();
        let mut keys = (0..(*doubts.scan).nkeys as usize).map(|at| (*doubts.scan).keys.add(at));
        let key = &mut *(keys.find(|&key| (*key).entryRes == present)).expect("the scan's key");
        let original = &mut doubts.originals[usize::from(key.attnum) - 1];
        let mut copy = GinScanKeyData {
            triConsistentFmgrInfo: &mut original.function,
            ..*key
        };
        let mut ask = |present: *mut i8| {
            (copy.entryRes, copy.recheckCurItem) = (present, false);
            match pg_guard_ffi_boundary(|| (original.ask)(&mut copy)) {
                TRUE if copy.recheckCurItem => MAYBE,
                answer => answer,
            }
        };
        let mut answer = ask(present);
        // The key stands on no root while the scan is planned, or reads the pending list.
        let (root, present) = (
            Tid::of(key.curItem),
            from_raw_parts(present, key.nentries as _),
        );
        let asked = &present[..key.nuserentries as usize];
        if answer == FALSE && root.offset != 0 && asked.contains(&TRUE) {
            let matches_with_fewer = || {
                doubts.relaxed.clear();
                (doubts.relaxed)
                    .extend(asked.iter().map(|&it| if it == TRUE { MAYBE } else { it }));
                doubts.relaxed.extend(&present[asked.len()..]);
                ask(doubts.relaxed.as_mut_ptr()) != FALSE
            };
            if terms::may_match::<Server>(matches_with_fewer, || (doubts.is_believed)(root)) {
                answer = doubts.doubtful;
            }
        }
        // The server only ever sets it.
        key.recheckCurItem = false;
        Datum::from(answer as usize)
    }
}
