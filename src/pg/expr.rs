//! Running an index's expressions and predicate.

use super::unguarded::bare;
use super::{
    Context, Finally, Rel, Row, Scratch, Storage, Tree, Value, compat, index_row, list_cells,
    lock_order, raise, zone,
};
use pgrx::pg_sys::{self, Datum, ExprState};
use std::cell::{Cell, OnceCell};

/// The compiled expressions and predicate of one index.
pub struct Program {
    keys: *mut pg_sys::List,
    /// A user's are compiled for the first row that meets the predicate, as in the
    /// executor, since compiling checks privileges.
    expressions: OnceCell<Vec<*mut ExprState>>,
    predicate: *mut ExprState,
    context: *mut pg_sys::ExprContext,
    compiled_for: Statement,
    /// An error has left it halfway.
    pub is_spoiled: Cell<bool>,
    memory: Context,
}

/// Tells one statement of one user from any other in this backend.
type Statement = (u32, pg_sys::CommandId, pg_sys::Oid);

fn current_statement() -> Statement {
    // SAFETY: reads the state of the running transaction.
    let (command, user) = unsafe { (pg_sys::GetCurrentCommandId(false), pg_sys::GetUserId()) };
    (compat::own_local_xid(), command, user)
}

/// For code that has been judged to be the server's own.
#[derive(Clone, Copy)]
pub struct BuiltIn {
    /// Whether a tree still is, once the server has inlined its functions and casts.
    pub confirm: fn(&Tree) -> bool,
    /// `AT TIME ZONE 'UTC'` means the true UTC, whatever the session calls so.
    pub pins_utc: bool,
}

/// Lends the superuser's privileges until the result is dropped, also by an error.
fn privileged() -> Finally<impl FnMut()> {
    let (mut user, mut context) = (pg_sys::Oid::INVALID, 0);
    // SAFETY: these only read and set two variables.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(pg_sys::BOOTSTRAP_SUPERUSERID.into(), context);
        Finally(move || pg_sys::SetUserIdAndSecContext(user, context))
    }
}

impl Program {
    /// This simplifies the trees, which runs their functions on constants.
    ///
    /// Anybody's scan may need `built_in` code, so that asks for no privilege.
    pub fn compile(index: Rel<'_>, built_in: Option<BuiltIn>) -> Self {
        lock_order::may_wait();
        let memory = Context::small(c"warm index program");
        // SAFETY: the trees are copies, and they and their compiled forms are
        // allocated in our context. Compiling the server's own code runs nothing.
        let (keys, expressions, predicate, context) = memory.run(|| unsafe {
            let none = std::ptr::null_mut();
            let [keys, predicate] = match built_in {
                Some(built_in) => simplify(index, built_in),
                None => [
                    pg_sys::RelationGetIndexExpressions(index.raw()),
                    pg_sys::RelationGetIndexPredicate(index.raw()),
                ],
            };
            let _privileged = built_in.map(|_| privileged());
            (
                keys,
                built_in.map_or_else(OnceCell::new, |_| compile_each(keys).into()),
                pg_sys::ExecInitQual(predicate, none),
                pg_sys::CreateStandaloneExprContext(),
            )
        });
        Self {
            keys,
            expressions,
            predicate,
            context,
            compiled_for: current_statement(),
            is_spoiled: Cell::new(false),
            memory,
        }
    }

    /// Whether it was compiled in this statement, for this user. A user's
    /// functions expect no longer a life, and privileges are checked at compiling.
    pub fn is_of_this_statement(&self) -> bool {
        self.compiled_for == current_statement()
    }

    /// Whether `row` meets the predicate, if there is one.
    #[inline]
    pub fn admits(&self, row: Row<'_>, _: &Scratch) -> bool {
        // SAFETY: the predicate was compiled for rows of this table.
        let verdict = || unsafe { run(self.predicate, self.context_for(row), |datum| datum) };
        self.predicate.is_null() || verdict().is_some_and(|datum| datum.value() != 0)
    }

    /// The value of the `nth` expression, which has that `storage`. It is a copy, since it may be one
    /// of the program's constants.
    pub fn value<'a>(
        &self,
        nth: usize,
        storage: Storage,
        row: Row<'a>,
        scratch: &'a Scratch,
    ) -> Option<Value<'a>> {
        // SAFETY: the keys are in our memory, and the copy is in the scratch.
        scratch.run(|| unsafe {
            let compile = || self.memory.run(|| compile_each(self.keys));
            let state = self.expressions.get_or_init(compile)[nth];
            let copy = |datum| match storage.by_value {
                true => datum,
                false => bare::datumCopy(datum, false, storage.len.into()),
            };
            let datum = run(state, self.context_for(row), copy)?;
            Some(Value::new(datum, storage))
        })
    }

    #[inline]
    fn context_for(&self, row: Row<'_>) -> *mut pg_sys::ExprContext {
        // SAFETY: the context is ours. The current memory context is a
        // scratch, and serves as the per-row memory until the next call.
        unsafe {
            (*self.context).ecxt_scantuple = row.slot();
            (*self.context).ecxt_per_tuple_memory = pg_sys::CurrentMemoryContext;
        }
        self.context
    }
}

/// # Safety
/// `keys` must be a list of expressions, and the memory context the program's.
unsafe fn compile_each(keys: *mut pg_sys::List) -> Vec<*mut ExprState> {
    // SAFETY: the caller's promise; the result is a list of states.
    unsafe {
        let states = list_cells(pg_sys::ExecInitExprList(keys, std::ptr::null_mut()));
        states.iter().map(|cell| cell.ptr_value.cast()).collect()
    }
}

/// An index's expressions and predicate, ready to compile. The server's own copies
/// won't do: they may have been made under casts that have since been dropped.
///
/// # Safety
/// The memory context must be the program's.
unsafe fn simplify(index: Rel<'_>, built_in: BuiltIn) -> [*mut pg_sys::List; 2] {
    // SAFETY: the trees are our own; the first is a list, the second an expression.
    unsafe {
        let [keys, predicate] = index_row::written_trees(index);
        if built_in.pins_utc {
            zone::pin_utc(keys);
        }
        let [keys, mut predicate] = [keys, predicate]
            .map(|tree| pg_sys::eval_const_expressions(std::ptr::null_mut(), tree));
        if !predicate.is_null() {
            predicate =
                pg_sys::make_ands_implicit(pg_sys::canonicalize_qual(predicate.cast(), false))
                    .cast();
        }
        [keys, predicate].map(|tree| {
            pg_sys::fix_opfuncids(tree);
            if !tree.is_null() && !(built_in.confirm)(&Tree::read(tree)) {
                raise(
                    pgrx::PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE,
                    format!("the code of index \"{index}\" has changed"),
                    "Retry the transaction.",
                );
            }
            tree.cast()
        })
    }
}

/// What `finish` makes of the expression's value, unless that is null.
///
/// # Safety
/// `context` must hold the row that the expression reads, and `finish` nothing to drop.
#[inline]
unsafe fn run(
    state: *mut ExprState,
    context: *mut pg_sys::ExprContext,
    finish: impl FnOnce(Datum) -> Datum,
) -> Option<Datum> {
    lock_order::may_run_code();
    // SAFETY: the caller's promise; the closure holds nothing to drop.
    unsafe {
        let evaluate = (*state).evalfunc.expect("compiled expressions can run");
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            // A function that has caught an error may return in another context.
            let (memory, mut is_null) = (pg_sys::CurrentMemoryContext, false);
            let datum = evaluate(state, context, &mut is_null);
            pg_sys::CurrentMemoryContext = memory;
            (!is_null).then(|| finish(datum))
        })
    }
}
