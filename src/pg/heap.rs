//! Heap's own callbacks, which do all that ours don't.

use super::Local;
use pgrx::pg_sys::{self, TableAmRoutine};
use std::cell::OnceCell;

pub static ROUTINE: Local<OnceCell<TableAmRoutine>> = Local::new(OnceCell::new());

/// Must be called before any callback is asked for.
pub fn routine() -> TableAmRoutine {
    // SAFETY: heap's routine is a static of the server.
    *ROUTINE.get_or_init(|| unsafe { *pg_sys::GetHeapamTableAmRoutine() })
}

/// One of heap's callbacks. Nothing guards its call: an error jumps over the caller.
macro_rules! heap {
    ($callback:ident) => {
        $crate::pg::heap::ROUTINE
            .get()
            .and_then(|heap| heap.$callback)
            .expect("heap has this callback")
    };
}
pub(crate) use heap;
