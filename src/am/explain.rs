//! Our lines in `EXPLAIN (ANALYZE, VERBOSE)`, for which 18 has a hook.

use crate::catalog::is_warm;
use crate::ops::explain::{self, Reason, Updates};
use crate::pg::{Local, Open, Rel, guarded, index_list, list_cells, oids_in, on_reset};
use pgrx::pg_sys::CmdType::{CMD_MERGE, CMD_UPDATE};
use pgrx::pg_sys::{self, ExplainState, ModifyTableState, NodeTag, PlanState, ResultRelInfo};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null;

static NEXT: Local<Cell<pg_sys::explain_per_node_hook_type>> = Local::new(Cell::new(None));

pub fn install() {
    // SAFETY: libraries are never unloaded, and the hook calls the one before.
    NEXT.set(unsafe { (&raw mut pg_sys::explain_per_node_hook).replace(Some(on_node)) });
    // An upsert opens its partitions, and so may load the library, after it has started.
    // SAFETY: the active portal and snapshot are valid.
    unsafe {
        if let Some(portal) = pg_sys::ActivePortal.as_ref()
            && portal.commandTag == pg_sys::CommandTag::CMDTAG_EXPLAIN
            && pg_sys::ActiveSnapshotSet()
        {
            let command = (*pg_sys::GetActiveSnapshot()).curcid;
            count_while(portal.portalContext, pg_sys::ActivePortal.addr(), command);
        }
    }
}

/// # Safety
/// `memory` must be live.
unsafe fn count_while(memory: pg_sys::MemoryContext, state: usize, command: pg_sys::CommandId) {
    // SAFETY: the caller's promise.
    unsafe { on_reset(memory, move || explain::end(state)) };
    explain::begin(state, command);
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
            let address = (*query).estate.addr();
            guarded(|| count_while(state.es_query_cxt, address, state.es_output_cid));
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
                let rows = |is_warm: bool| {
                    let own = updates.iter().filter(|it| it.reason.is_none() == is_warm);
                    own.map(|each| each.rows).sum()
                };
                count(c"WARM Rows", rows(true));
                count(c"Ordinary Rows", rows(false));
                if let Some(reason) = commonest_reason(&updates) {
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
        let is_named =
            |table| is_target(table) || !updates && ancestors(table).into_iter().any(is_target);
        let state = &*(*node).ps.state;
        let mut all = explain::of_command(state.es_output_cid)?;
        all.retain(|each| is_named(each.table));
        let mut partitions = (list_cells(state.es_tuple_routing_result_relations).iter())
            .map(|cell| Rel::from_raw((*cell.ptr_value.cast::<ResultRelInfo>()).ri_RelationDesc));
        let has_warm = targets.iter().copied().any(is_warm)
            || partitions.any(|table| is_warm(table) && is_named(table.oid()));
        has_warm.then_some(all)
    }
}

/// Those of a partition or of its index, the nearest first.
fn ancestors(relation: pg_sys::Oid) -> Vec<pg_sys::Oid> {
    // SAFETY: any oid can be looked up, and the result is a list of oids.
    unsafe { oids_in(pg_sys::get_partition_ancestors(relation)) }
}

/// The partitions of an index count as one, for which the worst of them stands.
fn commonest_reason(updates: &[Updates]) -> Option<Reason> {
    let with_family = |each: &Updates| {
        let (refusal, index) = each.reason?;
        let root = index.map(|index| ancestors(index).pop().unwrap_or(index));
        Some(((refusal, root), each.rows, each.reason))
    };
    let all = Vec::from_iter(updates.iter().filter_map(with_family));
    let rows_of = |family| -> usize { all.iter().filter(|it| it.0 == family).map(|it| it.1).sum() };
    all.iter().max_by_key(|it| (rows_of(it.0), it.1))?.2
}

fn in_words((refusal, index): Reason) -> CString {
    let name = (index.and_then(Open::unlocked))
        .map(|index| [b"index ", &index.rel().name()[..], b": "].concat());
    let text = [&name.unwrap_or_default()[..], refusal.reason().as_bytes()].concat();
    CString::new(text).expect("a name has no zero byte")
}
