//! Acting as a table's owner.

use super::{Rel, with_setting};
use pgrx::pg_sys::{self, Oid};

/// Whether this is a security-restricted operation, such as an index build.
pub fn is_restricted() -> bool {
    // SAFETY: reads this backend's state.
    unsafe { pg_sys::InSecurityRestrictedOperation() }
}

/// Runs `work`, which may evaluate index expressions, as the owner of `table`:
/// in a security-restricted operation, with a safe `search_path`, and with every
/// setting put back afterwards.
pub fn as_owner<R>(table: Rel<'_>, work: impl FnOnce() -> R) -> R {
    let (mut user, mut context) = (Oid::INVALID, 0);
    // SAFETY: all is undone below, or by the abort that follows an error.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(
            table.class(|class| class.relowner),
            context | pg_sys::SECURITY_RESTRICTED_OPERATION as i32,
        );
        let result = with_setting(c"search_path", c"pg_catalog, pg_temp", work);
        pg_sys::SetUserIdAndSecContext(user, context);
        result
    }
}
