//! Raising errors, adding context to them, and surviving a harmless kind.

use pgrx::pg_sys::panic::{CaughtError, ErrorReport};
use pgrx::{PgLogLevel, PgSqlErrorCode, PgTryBuilder, pg_sys};
use std::ffi::{CString, c_char, c_int, c_void};
use std::panic::AssertUnwindSafe;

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

/// Runs `work`, and gives `None` if it raises an error that `expected` accepts.
///
/// There is no subtransaction, which a parallel worker could not start. So no
/// buffer lock may be held, and the expected errors must come from code that
/// holds nothing but what a resource owner can release.
pub fn attempt<R>(expected: fn(PgSqlErrorCode) -> bool, work: impl FnOnce() -> R) -> Option<R> {
    use pg_sys::ResourceReleasePhase::{
        RESOURCE_RELEASE_AFTER_LOCKS, RESOURCE_RELEASE_BEFORE_LOCKS, RESOURCE_RELEASE_LOCKS,
    };
    // SAFETY: the child owner is current only during `work`. If another error
    // passes, the abort restores the current owner and releases the child.
    unsafe {
        let (outer, context) = (pg_sys::CurrentResourceOwner, pg_sys::CurrentMemoryContext);
        let owner = pg_sys::ResourceOwnerCreate(outer, c"warm attempt".as_ptr());
        pg_sys::CurrentResourceOwner = owner;
        let result = PgTryBuilder::new(AssertUnwindSafe(|| Some(work())))
            .catch_others(|caught| match &caught {
                CaughtError::PostgresError(report) if expected(report.sql_error_code()) => None,
                _ => caught.rethrow(),
            })
            .execute();
        pg_sys::CurrentMemoryContext = context;
        for phase in [
            RESOURCE_RELEASE_BEFORE_LOCKS,
            RESOURCE_RELEASE_LOCKS,
            RESOURCE_RELEASE_AFTER_LOCKS,
        ] {
            pg_sys::ResourceOwnerRelease(owner, phase, result.is_some(), false);
        }
        pg_sys::CurrentResourceOwner = outer;
        pg_sys::ResourceOwnerDelete(owner);
        result
    }
}

/// Whether an error says only that a value is unfit: malformed or too large.
pub fn is_bad_value(code: PgSqlErrorCode) -> bool {
    // The low twelve bits are the class, the first two characters.
    code as isize & 0xfff == PgSqlErrorCode::ERRCODE_DATA_EXCEPTION as isize
        || code == PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED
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
    struct Restore(*mut pg_sys::ErrorContextCallback);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: this was the top of the stack when `work` began.
            unsafe { pg_sys::error_context_stack = self.0 }
        }
    }

    let line = CString::new(line).unwrap_or_default();
    // SAFETY: `restore` unlinks the callback before it and its line go.
    unsafe {
        let mut callback = pg_sys::ErrorContextCallback {
            previous: pg_sys::error_context_stack,
            callback: Some(add_line),
            arg: line.as_ptr().cast_mut().cast(),
        };
        let _restore = Restore(callback.previous);
        pg_sys::error_context_stack = &raw mut callback;
        work()
    }
}
