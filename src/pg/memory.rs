//! Memory contexts owned by Rust values, and Rust values owned by contexts.

use super::unguarded::bare;
use super::{Lent, Local, Pool, unless_aborting};
use pgrx::{pg_guard, pg_sys};
use std::ffi::{CStr, c_void};

/// A memory context that lives as long as this value.
pub struct Context(pg_sys::MemoryContext);

impl Context {
    /// For a few small objects.
    pub fn small(name: &'static CStr) -> Self {
        // SAFETY: the top context always exists.
        Self(unsafe { create(pg_sys::TopMemoryContext, name, 1024) })
    }

    /// For work that is reset often, and should then not need `malloc`.
    pub fn roomy(name: &'static CStr) -> Self {
        // SAFETY: the top context always exists.
        Self(unsafe { create(pg_sys::TopMemoryContext, name, 16 * 1024) })
    }

    /// Runs `work` with server allocations going here.
    #[inline]
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the context outlives the call.
        unsafe { run_in(self.0, work) }
    }
}

/// # Safety
/// `context` must outlive the call.
#[inline]
unsafe fn run_in<R>(context: pg_sys::MemoryContext, work: impl FnOnce() -> R) -> R {
    // SAFETY: the caller's promise. After an error the server chooses the current context itself.
    unsafe {
        let outer = pg_sys::MemoryContextSwitchTo(context);
        let result = work();
        let inner = pg_sys::MemoryContextSwitchTo(outer);
        assert!(inner == context, "scratch memory has left its context");
        result
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: we own the context. During an error the server may still
        // point into it, so the aborting transaction inherits it.
        unsafe {
            let delete = || pg_sys::MemoryContextDelete(self.0);
            match (unless_aborting(delete), pg_sys::CurTransactionContext) {
                (Some(()), _) => {}
                (None, heir) if heir.is_null() => delete(),
                (None, heir) => pg_sys::MemoryContextSetParent(self.0, heir),
            }
        }
    }
}

/// # Safety
/// `parent` must be a live context.
unsafe fn create(
    parent: pg_sys::MemoryContext,
    name: &'static CStr,
    first: usize,
) -> pg_sys::MemoryContext {
    // SAFETY: the name is static and the sizes are powers of two.
    unsafe { pg_sys::AllocSetContextCreateInternal(parent, name.as_ptr(), 0, first, 8 * first) }
}

static SCRATCH: Local<Pool<Context>> = Local::new(Pool::new());

/// While this lives, server allocations are temporary and go with it.
///
/// A function that returns such memory borrows the scratch, and allocates in its [`run`](Self::run):
/// an inner one may be current. They must be dropped in order.
pub struct Scratch {
    context: Lent<'static, Context>,
    outer: pg_sys::MemoryContext,
}

impl Scratch {
    #[inline]
    pub fn enter() -> Self {
        let context = SCRATCH.lend(|| Context::roomy(c"warm scratch"));
        // SAFETY: the context stays alive until `drop` has switched back.
        let outer = unsafe { pg_sys::MemoryContextSwitchTo(context.0) };
        Self { context, outer }
    }

    /// Runs `work` with server allocations going here.
    #[inline]
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        self.context.run(work)
    }

    /// Runs `work` in the context that was current before this scratch.
    pub fn outside<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: an outer scratch is not reset before this one has gone, and any other context is
        // that of our caller.
        unsafe { run_in(self.outer, work) }
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        let own = self.context.0;
        // SAFETY: nothing borrows the scratch any more. While it is current, whoever made the outer
        // context current has not returned.
        unsafe {
            let is_current = pg_sys::CurrentMemoryContext == own;
            if is_current {
                pg_sys::CurrentMemoryContext = self.outer;
            }
            if !is_current || !(*own).isReset {
                unless_aborting(|| {
                    assert!(is_current, "scratch memory is dropped out of order");
                    // Only a callback can raise an error, and a child may have one.
                    match (*own).reset_cbs.is_null() && (*own).firstchild.is_null() {
                        true => bare::MemoryContextReset(own),
                        false => pg_sys::MemoryContextReset(own),
                    }
                });
            }
        }
    }
}

/// Runs `work` with server allocations going where `owner` is.
///
/// # Safety
/// `owner` must come from `palloc`.
pub(super) unsafe fn in_context_of<R>(owner: *mut c_void, work: impl FnOnce() -> R) -> R {
    // SAFETY: the caller's promise.
    unsafe { run_in(pg_sys::GetMemoryChunkContext(owner), work) }
}

/// A context whose deletion drops `value`. It goes with the context of `owner` at the latest.
///
/// # Safety
/// `owner` must come from `palloc`, hold `value`, and not be freed before the result is.
pub(super) unsafe fn drop_with<T>(owner: *mut c_void, value: *mut T) -> pg_sys::MemoryContext {
    // SAFETY: a context's children go before its own memory does.
    unsafe {
        let context = create(pg_sys::GetMemoryChunkContext(owner), c"warm scan", 1024);
        on_reset(context, move || value.drop_in_place());
        context
    }
}

/// Runs `work` just before `context` is next reset or deleted.
///
/// # Safety
/// The context must be live, and what `work` borrows outlive it.
pub unsafe fn on_reset<F: FnOnce()>(context: pg_sys::MemoryContext, work: F) {
    #[pg_guard]
    unsafe extern "C-unwind" fn call<F: FnOnce()>(work: *mut c_void) {
        // SAFETY: this was registered once, for a `Box<F>`.
        let work = unsafe { Box::from_raw(work.cast::<F>()) };
        work();
    }
    // SAFETY: the callback lives in the context that it is registered with.
    unsafe {
        let size = size_of::<pg_sys::MemoryContextCallback>();
        let callback =
            pg_sys::MemoryContextAllocZero(context, size).cast::<pg_sys::MemoryContextCallback>();
        (*callback).func = Some(call::<F>);
        (*callback).arg = Box::into_raw(Box::new(work)).cast();
        pg_sys::MemoryContextRegisterResetCallback(context, callback);
    }
}
