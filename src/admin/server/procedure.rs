//! A procedure that runs transactions of its own, VACUUM among them.

use crate::pg::{Rel, as_owner, raise};
use pgrx::{PgSqlErrorCode, pg_sys};

/// The right to commit. Between its steps the backend holds no snapshot.
///
/// No subtransaction surrounds it, so an error aborts the whole transaction.
pub struct Procedure(());

impl Procedure {
    /// Raises an error unless the call of procedure `name` may commit.
    ///
    /// # Safety
    /// `call` must be the running call.
    pub unsafe fn begin(call: pg_sys::FunctionCallInfo, name: &str) -> Self {
        // SAFETY: the context is null or a node, whose tag gives its type.
        unsafe {
            let context = (*call).context;
            let may_commit = pgrx::is_a(context, pg_sys::NodeTag::T_CallContext)
                && !(*context.cast::<pg_sys::CallContext>()).atomic
                && !pg_sys::IsSubTransaction();
            if !may_commit {
                raise(
                    PgSqlErrorCode::ERRCODE_ACTIVE_SQL_TRANSACTION,
                    format!("{name} cannot run inside a transaction block"),
                    "Send the CALL as a statement of its own, in autocommit mode.",
                );
            }
            pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
        }
        Self(())
    }

    /// Runs `work`, which must close what it opens, and commits.
    pub fn step<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: our connection may commit, and its own context outlives that.
        unsafe {
            let outer = pg_sys::MemoryContextSwitchTo(pg_sys::CurTransactionContext);
            let result = work();
            pg_sys::MemoryContextSwitchTo(outer);
            pg_sys::SPI_commit();
            result
        }
    }
}

impl Drop for Procedure {
    fn drop(&mut self) {
        // SAFETY: ends the connection that `begin` made.
        crate::pg::unless_aborting(|| unsafe { pg_sys::SPI_finish() });
    }
}

/// Does what `VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF, PROCESS_TOAST OFF)` does, to a
/// table locked for it. The step in which this runs must do nothing but read.
///
/// The command itself won't do: its commits would end a calling DO block's
/// connection to the server.
pub fn vacuum(table: Rel<'_>) {
    let mut params = pg_sys::VacuumParams {
        options: pg_sys::VACOPT_VACUUM,
        freeze_min_age: -1,
        freeze_table_age: -1,
        multixact_freeze_min_age: -1,
        multixact_freeze_table_age: -1,
        log_min_duration: -1,
        nworkers: -1,
        index_cleanup: pg_sys::VacOptValue::VACOPTVALUE_ENABLED,
        truncate: pg_sys::VacOptValue::VACOPTVALUE_DISABLED,
        ..Default::default()
    };
    // SAFETY: the table is open and has storage; the closure holds nothing to drop.
    unsafe {
        let run = (*(*table.raw()).rd_tableam).relation_vacuum;
        let run = run.expect("every table can be vacuumed");
        let ring = pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_VACUUM);
        hold_back_nothing();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        as_owner(table, || {
            pg_sys::ffi::pg_guard_ffi_boundary(|| run(table.raw(), &mut params, ring));
        });
        pg_sys::PopActiveSnapshot();
    }
}

/// Marks this transaction as a VACUUM, whose snapshot keeps no row from being removed.
fn hold_back_nothing() {
    /// The place of `ProcArrayLock`, for which there is no binding.
    const PROCESS_ARRAY_LOCK: usize = 4;
    // SAFETY: both copies of our flags change under that lock, and the server
    // clears this one when the transaction ends.
    unsafe {
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(PROCESS_ARRAY_LOCK)).lock;
        let me = pg_sys::MyProc;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        (*me).statusFlags |= pg_sys::PROC_IN_VACUUM as u8;
        let shared = (*pg_sys::ProcGlobal).statusFlags;
        *shared.add((*me).pgxactoff as usize) = (*me).statusFlags;
        pg_sys::LWLockRelease(lock);
    }
}
