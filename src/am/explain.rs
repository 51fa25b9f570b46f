//! Our lines in `EXPLAIN (ANALYZE, VERBOSE)`, for which 18 has a hook.

use crate::catalog::is_warm;
use crate::ops::explain::{self, Reason, Updates};
use crate::pg::{Local, Open, Rel, guarded, index_list, oids_in, on_reset};
use pgrx::pg_sys::CmdType::{CMD_MERGE, CMD_UPDATE};
use pgrx::pg_sys::{self, ExplainState, ModifyTableState, NodeTag, PlanState};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null;

static NEXT: Local<Cell<pg_sys::explain_per_node_hook_type>> = Local::new(Cell::new(None));

pub fn install() {
    // SAFETY: libraries are never unloaded, and the hook calls the one before.
    NEXT.set(unsafe { (&raw mut pg_sys::explain_per_node_hook).replace(Some(on_node)) });
}

/// Counts for a query that is instrumented, until its memory goes.
///
/// # Safety
/// `query` must just have been started, and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn on_start(query: *mut pg_sys::QueryDesc) {
    // SAFETY: the caller's promise.
    unsafe {
        if (*query).instrument_options != 0 {
            let state = &*(*query).estate;
            let (address, command) = ((*query).estate.addr(), state.es_output_cid);
            guarded(|| {
                on_reset(state.es_query_cxt, move || explain::end(address));
                explain::begin(address, command);
            });
        }
    }
}

unsafe extern "C-unwind" fn on_node(
    node: *mut PlanState,
    ancestors: *mut pg_sys::List,
    relationship: *const c_char,
    name: *const c_char,
    output: *mut ExplainState,
) {
    // SAFETY: the server's own arguments. This frame holds nothing to drop.
    unsafe {
        if let Some(next) = NEXT.get() {
            next(node, ancestors, relationship, name, output);
        }
        if (*output).analyze && (*output).verbose {
            guarded(|| show(node, output));
        }
    }
}

/// # Safety
/// The node must have run, and not yet been ended.
unsafe fn show(node: *mut PlanState, output: *mut ExplainState) {
    // SAFETY: the caller's promise. The tag gives the node's type, and a scan's table is open.
    unsafe {
        let count = |label: &CStr, rows: usize| {
            pg_sys::ExplainPropertyInteger(label.as_ptr(), null(), rows as i64, output);
        };
        let scan = node.cast::<pg_sys::ScanState>();
        let (state, knows_entries) = match (*node).type_ {
            NodeTag::T_IndexScanState => (
                (*node.cast::<pg_sys::IndexScanState>()).iss_ScanDesc.addr(),
                true,
            ),
            NodeTag::T_IndexOnlyScanState => (
                (*node.cast::<pg_sys::IndexOnlyScanState>())
                    .ioss_ScanDesc
                    .addr(),
                true,
            ),
            NodeTag::T_BitmapHeapScanState => ((*scan).ss_currentScanDesc.addr(), false),
            NodeTag::T_ModifyTableState => {
                let Some(updates) = updates_of(node.cast()) else {
                    return;
                };
                let rows = |chosen: &dyn Fn(Option<Reason>) -> bool| {
                    let own = updates.iter().filter(|each| chosen(each.reason));
                    own.map(|each| each.rows).sum()
                };
                count(c"WARM Rows", rows(&|reason| reason.is_none()));
                count(c"Ordinary Rows", rows(&|reason| reason.is_some()));
                let reasons = updates.iter().filter_map(|each| each.reason);
                if let Some(reason) = reasons.max_by_key(|&one| rows(&|it| it == Some(one))) {
                    let text = in_words(reason);
                    pg_sys::ExplainPropertyText(c"Ordinary Reason".as_ptr(), text.as_ptr(), output);
                }
                return;
            }
            _ => return,
        };
        if is_warm(Rel::from_raw((*scan).ss_currentRelation)) {
            let rechecks = explain::of_scan((*node).state.addr(), state);
            count(c"Rechecked Rows", rechecks.rows);
            knows_entries.then(|| count(c"Stale Entries", rechecks.stale));
        }
    }
}

/// `None` unless the node may update a warm table.
///
/// # Safety
/// As for [`show`].
unsafe fn updates_of(node: *mut ModifyTableState) -> Option<Vec<Updates>> {
    // SAFETY: the caller's promise. An upsert finds its partitions as it runs.
    unsafe {
        let action = (*(*node).ps.plan.cast::<pg_sys::ModifyTable>()).onConflictAction;
        let updates = matches!((*node).operation, CMD_UPDATE | CMD_MERGE);
        (updates || action == pg_sys::OnConflictAction::ONCONFLICT_UPDATE).then_some(())?;
        let targets = index_list::targets(node).map(|it| Rel::from_raw((*it).ri_RelationDesc));
        let targets = Vec::from_iter(targets);
        let is_target = |table| targets.iter().any(|target| target.oid() == table);
        let mut all = explain::of_command((*(*node).ps.state).es_output_cid);
        all.retain(|each| {
            let above = || oids_in(pg_sys::get_partition_ancestors(each.table));
            is_target(each.table) || !updates && above().into_iter().any(is_target)
        });
        (!all.is_empty() || targets.into_iter().any(is_warm)).then_some(all)
    }
}

fn in_words((refusal, index): Reason) -> CString {
    let name = (index.and_then(Open::unlocked))
        .map(|index| [b"index ", &index.rel().name()[..], b": "].concat());
    let text = [&name.unwrap_or_default()[..], refusal.reason().as_bytes()].concat();
    CString::new(text).expect("a name has no zero byte")
}
