//! Running an index's expressions and predicate.

use super::datum::{Form, Value};
use super::memory::{Context, Scratch};
use super::relation::Rel;
use super::row::Row;
use super::{compat, list_cells};
use pgrx::pg_sys::{self, Datum, ExprState};

/// The compiled expressions and predicate of one index.
pub struct Program {
    expressions: Vec<*mut ExprState>,
    predicate: *mut ExprState,
    context: *mut pg_sys::ExprContext,
    compiled_for: Statement,
    _memory: Context,
}

/// Tells one statement of one user from any other in this backend.
#[derive(PartialEq, Eq)]
struct Statement(
    u32,
    pg_sys::SubTransactionId,
    pg_sys::CommandId,
    pg_sys::Oid,
);

impl Statement {
    fn current() -> Self {
        // SAFETY: reads the state of the running transaction.
        unsafe {
            Self(
                compat::own_local_xid(),
                pg_sys::GetCurrentSubTransactionId(),
                pg_sys::GetCurrentCommandId(false),
                pg_sys::GetUserId(),
            )
        }
    }
}

impl Program {
    pub fn compile(index: Rel<'_>) -> Self {
        let memory = Context::small(c"warm index program");
        // SAFETY: the trees are copies, already simplified, and they and their
        // compiled forms are allocated in our context.
        let (expressions, predicate, context) = memory.run(|| unsafe {
            let none = std::ptr::null_mut();
            let compiled =
                pg_sys::ExecInitExprList(pg_sys::RelationGetIndexExpressions(index.raw()), none);
            (
                list_cells(compiled)
                    .iter()
                    .map(|cell| cell.ptr_value.cast())
                    .collect(),
                pg_sys::ExecInitQual(pg_sys::RelationGetIndexPredicate(index.raw()), none),
                pg_sys::CreateStandaloneExprContext(),
            )
        });
        Self {
            expressions,
            predicate,
            context,
            compiled_for: Statement::current(),
            _memory: memory,
        }
    }

    /// Whether it was compiled in this statement, for this user. A user's
    /// functions expect no longer a life, and privileges are checked at compiling.
    pub fn is_of_this_statement(&self) -> bool {
        self.compiled_for == Statement::current()
    }

    /// Whether `row` meets the predicate, if there is one.
    #[inline]
    pub fn admits(&self, row: Row<'_>, scratch: &Scratch) -> bool {
        // SAFETY: the predicate was compiled for rows of this table.
        self.predicate.is_null() || unsafe { holds(self.predicate, self.context_for(row), scratch) }
    }

    /// The value of the `nth` expression, which has that `form`.
    pub fn value<'a>(
        &self,
        nth: usize,
        form: Form,
        row: Row<'a>,
        _: &'a Scratch,
    ) -> Option<Value<'a>> {
        // SAFETY: a result points into the row, the scratch or our constants.
        unsafe {
            run(self.expressions[nth], self.context_for(row)).map(|datum| Value::new(datum, form))
        }
    }

    #[inline]
    fn context_for(&self, row: Row<'_>) -> *mut pg_sys::ExprContext {
        // SAFETY: the context is ours. The caller's scratch is the current memory
        // context, and serves as the per-row memory until the next call.
        unsafe {
            (*self.context).ecxt_scantuple = row.slot();
            (*self.context).ecxt_per_tuple_memory = pg_sys::CurrentMemoryContext;
        }
        self.context
    }
}

/// Whether a compiled predicate is true.
///
/// # Safety
/// `context` must hold the row that the predicate reads.
#[inline]
pub(super) unsafe fn holds(
    predicate: *mut ExprState,
    context: *mut pg_sys::ExprContext,
    _: &Scratch,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe { run(predicate, context) }.is_some_and(|datum| datum.value() != 0)
}

/// # Safety
/// `context` must hold the row that the expression reads.
#[inline]
unsafe fn run(state: *mut ExprState, context: *mut pg_sys::ExprContext) -> Option<Datum> {
    let mut is_null = false;
    // SAFETY: the caller's promise; the closure holds nothing to drop.
    let datum = unsafe {
        let evaluate = (*state).evalfunc.expect("compiled expressions can run");
        pg_sys::ffi::pg_guard_ffi_boundary(|| evaluate(state, context, &mut is_null))
    };
    (!is_null).then_some(datum)
}
