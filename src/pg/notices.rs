//! Telling the client every ten seconds how far a long call has come.

use super::{Finally, Local, lock_order};
use crate::testing;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// What a test prints must not depend on how slowly it runs.
const PERIOD: Duration = match cfg!(feature = "testing") {
    true => Duration::MAX,
    false => Duration::from_secs(10),
};

/// The running call that wants them, and when it last told the client anything.
static CALL: Local<Cell<Option<(&str, Instant)>>> = Local::new(Cell::new(None));

/// Until the result is dropped, progress is reported under this `name`.
pub fn begin(name: &'static str) -> Finally<impl FnMut()> {
    let outer = CALL.replace(Some((name, Instant::now())));
    Finally(move || CALL.set(outer))
}

/// Sends the `line` if one is due. No buffer may be locked.
#[inline]
pub fn tell(line: impl FnOnce() -> String) {
    if let Some((name, last)) = CALL.get()
        && (last.elapsed() >= PERIOD || testing::is_mode("constant_notices"))
    {
        lock_order::no_page_is_locked();
        CALL.set(Some((name, Instant::now())));
        pgrx::notice!("{name}: {}", line());
    }
}
