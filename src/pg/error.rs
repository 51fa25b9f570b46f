//! Raising errors, adding context to them, and surviving a harmless kind.

use super::Rel;
use super::vacuum::keeping_progress;
use pgrx::pg_sys::panic::{CaughtError, ErrorReport};
use pgrx::{PgLogLevel, PgSqlErrorCode, PgTryBuilder, pg_sys};
use std::ffi::{CString, c_char, c_int, c_void};
use std::panic::AssertUnwindSafe;
use warm_format::Tid;

/// Raises an error: a lower-case `message` and a full-sentence `hint`.
#[track_caller]
pub fn raise(code: PgSqlErrorCode, message: String, hint: &str) -> ! {
    ErrorReport::new(code, message, "warm_am")
        .set_hint(hint.to_owned())
        .report(PgLogLevel::ERROR);
    unreachable!("an error does not return")
}

/// Raises the error for a damaged table or index.
#[track_caller]
pub fn corrupted(message: String) -> ! {
    raise(
        PgSqlErrorCode::ERRCODE_DATA_CORRUPTED,
        message,
        "Run warm_check() on the table.",
    )
}

#[track_caller]
pub fn in_no_chain(table: Rel<'_>, row: Tid) -> ! {
    let Tid { block, offset } = row;
    let message = format!("row ({block},{offset}) of table \"{table}\" is in no chain");
    corrupted(message)
}

/// The only errors that are survived without a subtransaction. The server raises them holding
/// nothing but what a resource owner can release. An internal error may come at any moment.
#[derive(Clone, Copy)]
pub enum Harmless {
    /// One of the server's functions turns down its arguments.
    BadValue,
    /// There is no shared memory to be had.
    NoRoom,
    LockTimeout,
    /// That, a deadlock or a serialization failure. Only for [`attempt_undoing`].
    Conflict,
    MissingFile,
    /// A value in memory can't be decompressed.
    DamagedValue,
}

impl Harmless {
    fn covers(self, code: PgSqlErrorCode) -> bool {
        use PgSqlErrorCode::*;
        const CLASSES: [PgSqlErrorCode; 7] = [
            ERRCODE_FEATURE_NOT_SUPPORTED,
            ERRCODE_CARDINALITY_VIOLATION,
            ERRCODE_DATA_EXCEPTION,
            ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION,
            ERRCODE_SQL_ROUTINE_EXCEPTION,
            ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION,
            ERRCODE_PROGRAM_LIMIT_EXCEEDED,
        ];
        match self {
            Self::BadValue => CLASSES.iter().any(|&class| is_of_class(code, class)),
            Self::NoRoom => matches!(
                code,
                ERRCODE_OUT_OF_MEMORY | ERRCODE_DISK_FULL | ERRCODE_INSUFFICIENT_RESOURCES
            ),
            Self::DamagedValue => code == ERRCODE_DATA_CORRUPTED,
            Self::MissingFile => code == ERRCODE_UNDEFINED_FILE,
            Self::LockTimeout => code == ERRCODE_LOCK_NOT_AVAILABLE,
            Self::Conflict => matches!(
                code,
                ERRCODE_LOCK_NOT_AVAILABLE
                    | ERRCODE_T_R_DEADLOCK_DETECTED
                    | ERRCODE_T_R_SERIALIZATION_FAILURE
            ),
        }
    }
}

/// Runs `work`, and gives `None` if it raises the `expected` error. No buffer may be locked.
///
/// There is no subtransaction, which costs more and which a parallel worker could not start.
pub fn attempt<R>(expected: Harmless, work: impl FnOnce() -> R) -> Option<R> {
    super::lock_order::no_page_is_locked();
    super::scoped::with_own_resources(|| catch(expected, work), Option::is_some)
}

/// The same for any code, in a subtransaction, which any error rolls back.
pub fn attempt_undoing<R>(expected: Harmless, work: impl FnOnce() -> R) -> Option<R> {
    // SAFETY: the subtransaction ends here, and leaves an error that is under way as it is. We go back to
    // the caller's memory context and resource owner, which outlive it.
    unsafe {
        let (owner, context) = (pg_sys::CurrentResourceOwner, pg_sys::CurrentMemoryContext);
        let end = |commits| {
            match commits {
                true => pg_sys::ReleaseCurrentSubTransaction(),
                false => pg_sys::RollbackAndReleaseCurrentSubTransaction(),
            }
            (pg_sys::CurrentResourceOwner, pg_sys::CurrentMemoryContext) = (owner, context);
        };
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        let result = PgTryBuilder::new(AssertUnwindSafe(|| catch(expected, work)))
            .catch_others(|caught| {
                end(false);
                caught.rethrow()
            })
            .execute();
        end(result.is_some());
        result
    }
}

fn catch<R>(expected: Harmless, work: impl FnOnce() -> R) -> Option<R> {
    // SAFETY: reads a variable.
    let context = unsafe { pg_sys::CurrentMemoryContext };
    let result = PgTryBuilder::new(AssertUnwindSafe(|| Some(work())))
        .catch_others(|caught| match &caught {
            CaughtError::PostgresError(report) if expected.covers(report.sql_error_code()) => None,
            _ => caught.rethrow(),
        })
        .execute();
    // SAFETY: the caller's context is still there.
    unsafe { pg_sys::CurrentMemoryContext = context };
    result
}

/// Runs `work`, which must wait for nothing. A parallel worker's error is not raised meanwhile, so
/// it can't be taken for one of `work`'s own.
pub fn deaf_to_workers<R>(work: impl FnOnce() -> R) -> R {
    let holds = u32::from(super::is_in_parallel_mode());
    // SAFETY: the count is put back here, or by an error.
    unsafe {
        pg_sys::InterruptHoldoffCount += holds;
        let result = work();
        pg_sys::InterruptHoldoffCount -= holds;
        result
    }
}

/// Whether a subtransaction does no harm. In parallel mode it would swallow a worker's error, and
/// on a standby a conflict with recovery inside one ends the session.
pub fn can_isolate_freely() -> bool {
    // SAFETY: reads shared state.
    !super::is_in_parallel_mode() && !unsafe { pg_sys::RecoveryInProgress() }
}

/// Runs `work` in a subtransaction, and gives `None` if it fails by its own fault.
/// That is safe for any code. In parallel mode there is none, and errors pass.
pub fn attempt_isolated<R>(work: impl FnOnce() -> R) -> Option<R> {
    super::lock_order::may_wait();
    // SAFETY: the subtransaction ends here on every path, and we go back to the
    // caller's memory context and resource owner, which outlive it.
    unsafe {
        if pg_sys::IsInParallelMode() {
            return Some(work());
        }
        let (owner, context) = (pg_sys::CurrentResourceOwner, pg_sys::CurrentMemoryContext);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = context;
        let outcome = PgTryBuilder::new(AssertUnwindSafe(|| Ok(work())))
            .catch_others(|caught| Err(Box::new(caught)))
            .execute();
        match outcome {
            Ok(_) => pg_sys::ReleaseCurrentSubTransaction(),
            Err(_) => keeping_progress(|| pg_sys::RollbackAndReleaseCurrentSubTransaction()),
        }
        (pg_sys::CurrentResourceOwner, pg_sys::CurrentMemoryContext) = (owner, context);
        match outcome.map_err(|caught| *caught) {
            Ok(result) => Some(result),
            Err(CaughtError::PostgresError(report))
                if !is_interruption(report.sql_error_code()) =>
            {
                None
            }
            // The server has forgotten the error by now, so it is raised anew.
            Err(CaughtError::PostgresError(report) | CaughtError::ErrorReport(report)) => {
                CaughtError::ErrorReport(report).rethrow()
            }
            Err(caught) => caught.rethrow(),
        }
    }
}

/// Whether an error is of the class that `first` begins.
fn is_of_class(code: PgSqlErrorCode, first: PgSqlErrorCode) -> bool {
    // The low twelve bits are the first two characters.
    code as isize & 0xfff == first as isize
}

/// A cancel, a timeout, a deadlock, a conflict with recovery, or a lack of memory or space.
fn is_interruption(code: PgSqlErrorCode) -> bool {
    use PgSqlErrorCode::*;
    is_of_class(code, ERRCODE_OPERATOR_INTERVENTION)
        || is_of_class(code, ERRCODE_TRANSACTION_ROLLBACK)
        || is_of_class(code, ERRCODE_INSUFFICIENT_RESOURCES)
        || code == ERRCODE_LOCK_NOT_AVAILABLE
}

/// Runs `work`; errors that the server raises in it get `line` as context.
pub fn with_context<R>(line: String, work: impl FnOnce() -> R) -> R {
    unsafe extern "C-unwind" {
        fn errcontext_msg(format: *const c_char, ...) -> c_int;
    }
    unsafe extern "C-unwind" fn add_line(line: *mut c_void) {
        // SAFETY: called while an error is being built, with the string below.
        unsafe { errcontext_msg(c"%s".as_ptr(), line) };
    }
    let line = CString::new(line).unwrap_or_default();
    // SAFETY: `restore` unlinks the callback before it and its line go.
    unsafe {
        let mut callback = pg_sys::ErrorContextCallback {
            previous: pg_sys::error_context_stack,
            callback: Some(add_line),
            arg: line.as_ptr().cast_mut().cast(),
        };
        let previous = callback.previous;
        let _restore = super::Finally(|| pg_sys::error_context_stack = previous);
        pg_sys::error_context_stack = &raw mut callback;
        work()
    }
}
