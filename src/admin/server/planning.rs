//! Planning the statements that ask for rows by their address.
//!
//! The planner takes `tableoid = constant` for a filter, and so reads every partition. And where the
//! statistics make a condition look rare, it reads a whole index in place of a few addresses.

use crate::pg::{Finally, Local, list_cells};
use pgrx::pg_sys::{self, NodeTag, Oid, PlannerInfo, RangeTblEntry, RelOptInfo};
use pgrx::{is_a, pg_guard};
use std::cell::{Cell, OnceCell};
use std::ptr::null_mut;

static NEXT_HOOK: Local<OnceCell<pg_sys::set_rel_pathlist_hook_type>> = Local::new(OnceCell::new());
static IS_WANTED: Local<Cell<bool>> = Local::new(Cell::new(false));

/// While `work` runs, a scan that has such a test reads only that table, and by `ctid` if it can. No
/// statement gives other rows for it.
pub fn planning_by_address<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: a backend has one thread, and the library is never unloaded.
    NEXT_HOOK
        .get_or_init(|| unsafe { (&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(hook)) });
    let outer = IS_WANTED.replace(true);
    let _restore = Finally(|| IS_WANTED.set(outer));
    work()
}

#[pg_guard]
unsafe extern "C-unwind" fn hook(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    number: pg_sys::Index,
    entry: *mut RangeTblEntry,
) {
    // SAFETY: the planner's own arguments, and a hook may replace the paths as long as it leaves one
    // that needs no parameter.
    unsafe {
        if let Some(&Some(next)) = NEXT_HOOK.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next(root, rel, number, entry));
        }
        let is_table = (*entry).relkind as u8 == pg_sys::RELKIND_RELATION
            && (*entry).rtekind == pg_sys::RTEKind::RTE_RELATION
            && !(*entry).inh
            && (*entry).tablesample.is_null();
        if !IS_WANTED.get() || !is_table || pg_sys::is_dummy_rel(rel) {
            return;
        }
        let mut tests = list_cells((*rel).baserestrictinfo).iter();
        match tests.find_map(|test| table_named_by(test.ptr_value.cast())) {
            None => {}
            Some(table) if table != (*entry).relid => pg_sys::mark_dummy_rel(rel),
            Some(_) => {
                let others = std::mem::replace(&mut (*rel).pathlist, null_mut());
                pg_sys::create_tidscan_paths(root, rel);
                let mut paths = list_cells((*rel).pathlist).iter();
                if !paths.any(|it| (*it.ptr_value.cast::<pg_sys::Path>()).param_info.is_null()) {
                    (*rel).pathlist = others;
                }
            }
        }
    }
}

/// The constant, if the test is `tableoid = constant`.
///
/// # Safety
/// `test` must be a restriction of one table.
unsafe fn table_named_by(test: *const pg_sys::RestrictInfo) -> Option<Oid> {
    // SAFETY: a node's tag gives its type, and an operator's arguments are nodes.
    unsafe {
        let clause = (*test).clause.cast::<pg_sys::Node>();
        let operator =
            is_a(clause, NodeTag::T_OpExpr).then(|| &*clause.cast::<pg_sys::OpExpr>())?;
        let [left, right] = list_cells(operator.args) else {
            return None;
        };
        let [left, right] = [left, right].map(|cell| cell.ptr_value.cast::<pg_sys::Node>());
        let column = is_a(left, NodeTag::T_Var).then(|| &*left.cast::<pg_sys::Var>())?;
        let value = is_a(right, NodeTag::T_Const).then(|| &*right.cast::<pg_sys::Const>())?;
        let names_table = operator.opfuncid.to_u32() == pg_sys::F_OIDEQ
            && i32::from(column.varattno) == pg_sys::TableOidAttributeNumber
            && !value.constisnull;
        names_table.then(|| (value.constvalue.value() as u32).into())
    }
}
