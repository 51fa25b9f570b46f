//! The executor's list of an update's indexes, kept empty until it has one to write.
//!
//! The executor opens them all before the first row, unless it finds a list. It reads the list only
//! after the table's callback. So whatever leaves it an index to write must call [`open`] first.

use super::{Local, Rel, compat, list_cells, lock_order, on_reset};
use pgrx::pg_sys::CmdType::{CMD_MERGE, CMD_UPDATE};
use pgrx::pg_sys::{self, ModifyTableState, QueryDesc, ResultRelInfo};
use std::cell::RefCell;
use std::ptr::{dangling_mut, null_mut};

/// A running plan node, some of whose tables have the empty list.
#[derive(Clone, Copy)]
struct Waiting {
    node: *mut ModifyTableState,
    /// How many there were at its start.
    tables: usize,
    /// The statement's, which will close the indexes.
    owner: pg_sys::ResourceOwner,
    transaction: (u32, pg_sys::SubTransactionId),
    /// How often we have locked an index ourselves for it.
    locks: usize,
}

/// The outermost statement comes first. A node leaves before its memory goes.
static WAITING: Local<RefCell<Vec<Waiting>>> = Local::new(RefCell::new(Vec::new()));

const EMPTY: *mut pg_sys::Relation = dangling_mut();

/// Whether [`keep_empty`] may have anything to do.
///
/// # Safety
/// `query` must be valid.
#[inline]
pub unsafe fn may_update(query: *mut QueryDesc) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        matches!((*query).operation, CMD_UPDATE | CMD_MERGE)
            || (*(*query).plannedstmt).hasModifyingCTE
    }
}

/// Gives the empty list to each table that `query` updates, if it is `wanted`. An `INSERT` keeps its
/// own, since `ON CONFLICT` reads that before any callback.
///
/// # Safety
/// `query` must just have been started.
pub unsafe fn keep_empty(query: *mut QueryDesc, wanted: impl Fn(Rel<'_>) -> bool) {
    // SAFETY: the caller's promise. The nodes are in the query's memory, and their tables open.
    unsafe {
        let state = &*(*query).estate;
        let others = list_cells(state.es_auxmodifytables).iter();
        let nodes = others.map(|cell| cell.ptr_value.cast::<ModifyTableState>());
        for node in nodes.chain([(*query).planstate.cast()]) {
            if (*node.cast::<pg_sys::Node>()).type_ != pg_sys::NodeTag::T_ModifyTableState
                || !matches!((*node).operation, CMD_UPDATE | CMD_MERGE)
            {
                continue;
            }
            let is_due = |&target: &*mut ResultRelInfo| {
                let table = Rel::from_raw((*target).ri_RelationDesc);
                (*target).ri_IndexRelationDescs.is_null()
                    && table.class(|class| class.relhasindex)
                    && wanted(table)
            };
            let all = targets(node);
            let tables = all.clone().filter(is_due).count();
            if tables > 0 {
                on_reset(state.es_query_cxt, move || forget(node));
                WAITING.borrow_mut().push(Waiting {
                    node,
                    tables,
                    owner: pg_sys::CurrentResourceOwner,
                    transaction: (
                        compat::own_local_xid(),
                        pg_sys::GetCurrentSubTransactionId(),
                    ),
                    locks: 0,
                });
                (all.filter(is_due)).for_each(|target| (*target).ri_IndexRelationDescs = EMPTY);
            }
        }
    }
}

fn forget(node: *mut ModifyTableState) {
    WAITING.borrow_mut().retain(|each| each.node != node);
}

/// Whether [`open`] may have anything to do. This calls no server code.
#[inline]
pub fn is_waiting() -> bool {
    !WAITING.borrow().is_empty()
}

/// Counts a lock that the innermost statement takes for one row, and says whether it has taken more
/// than opening `all` its indexes would.
#[inline]
pub fn has_locked_more_than(all: usize) -> bool {
    WAITING.borrow_mut().last_mut().is_some_and(|innermost| {
        innermost.locks += 1;
        innermost.locks > all
    })
}

/// Opens the indexes of `table` for every statement that has begun on its rows and has the empty
/// list. Telling which of them is the caller would be a guess.
pub fn open(table: Rel<'_>) {
    // SAFETY: we are given a running node, whose tables the server looks up.
    for_each_running(|waiting| unsafe {
        let target = pg_sys::ExecLookupResultRelByOid(waiting.node, table.oid(), true, false);
        !target.is_null() && waiting.open(target) && waiting.tables == 1
    });
}

/// Opens all that the executor would have open. The server then refuses to drop or rebuild one of
/// them from a trigger or a function, which could leave the table's cached list without it.
pub fn open_all() {
    // SAFETY: we are given a running node.
    for_each_running(|waiting| unsafe {
        for target in targets(waiting.node) {
            waiting.open(target);
        }
        false
    });
}

/// The node's own array of them is no use: the size of its items differs between minor releases.
///
/// # Safety
/// The node must have been started, and its statement open no table while the result is in use.
pub unsafe fn targets(
    node: *mut ModifyTableState,
) -> impl Iterator<Item = *mut ResultRelInfo> + Clone {
    // SAFETY: the caller's promise. The list has the statement's targets, whose tables are open.
    unsafe {
        let all = list_cells((*(*node).ps.state).es_opened_result_relations).iter();
        (all.map(|cell| cell.ptr_value.cast::<ResultRelInfo>())).filter(move |&target| {
            let table = (*(*target).ri_RelationDesc).rd_id;
            target == (*node).resultRelInfo
                || (*node).mt_nrels > 1
                    && target == pg_sys::ExecLookupResultRelByOid(node, table, true, false)
        })
    }
}

/// Forgets the nodes that have failed, and those for which `is_done` says so.
fn for_each_running(is_done: impl Fn(Waiting) -> bool) {
    lock_order::may_wait();
    let count = WAITING.borrow().len();
    for at in (0..count).rev() {
        let Some(waiting) = WAITING.borrow().get(at).copied() else {
            continue;
        };
        let (transaction, subtransaction) = waiting.transaction;
        // A node's tables and its owner are there unless it has failed, which ends its subtransaction.
        let has_failed = transaction != compat::own_local_xid()
            // SAFETY: this reads only the stack of transactions.
            || unsafe { !pg_sys::SubTransactionIsActive(subtransaction) };
        if has_failed || is_done(waiting) {
            forget(waiting.node);
        }
    }
}

impl Waiting {
    /// Whether the executor may have come to where it opens the indexes of `target`. An `UPDATE`
    /// makes a table's projection just before its first row, unless that row comes from another
    /// partition.
    ///
    /// # Safety
    /// The node must be running, and `target` one of its tables.
    unsafe fn has_begun(self, target: *mut ResultRelInfo) -> bool {
        // SAFETY: the caller's promise.
        let (node, has_projection) = unsafe { (&*self.node, (*target).ri_projectNewInfoValid) };
        !node.fireBSTriggers
            && match node.operation {
                CMD_UPDATE => has_projection || !node.mt_partition_tuple_routing.is_null(),
                _ => !node.mt_done || node.mt_merge_inserted + node.mt_merge_updated > 0.0,
            }
    }

    /// False if there is nothing to open, or not yet.
    ///
    /// # Safety
    /// As for [`Self::has_begun`].
    unsafe fn open(self, target: *mut ResultRelInfo) -> bool {
        // SAFETY: the caller's promise. The server fills a copy, so that an error leaves the list
        // empty. It then chooses the memory context and the owner itself.
        unsafe {
            if (*target).ri_IndexRelationDescs != EMPTY || !self.has_begun(target) {
                return false;
            }
            // An inner caller may survive a failed wait, which must then leave this owner nothing.
            let mode = pg_sys::RowExclusiveLock as pg_sys::LOCKMODE;
            let awaited = match self.owner == pg_sys::CurrentResourceOwner {
                true => Vec::new(),
                false => Rel::from_raw((*target).ri_RelationDesc).index_oids(),
            };
            (awaited.iter()).for_each(|&index| pg_sys::LockRelationOid(index, mode));
            let mut opened = ResultRelInfo {
                ri_RelationDesc: (*target).ri_RelationDesc,
                ri_IndexRelationDescs: null_mut(),
                ..Default::default()
            };
            let context = pg_sys::MemoryContextSwitchTo((*(*self.node).ps.state).es_query_cxt);
            let owner = (&raw mut pg_sys::CurrentResourceOwner).replace(self.owner);
            pg_sys::ExecOpenIndices(&mut opened, false);
            (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (context, owner);
            (awaited.iter()).for_each(|&index| pg_sys::UnlockRelationOid(index, mode));
            (*target).ri_NumIndices = opened.ri_NumIndices;
            (*target).ri_IndexRelationDescs = opened.ri_IndexRelationDescs;
            (*target).ri_IndexRelationInfo = opened.ri_IndexRelationInfo;
            true
        }
    }
}
