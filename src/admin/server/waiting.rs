//! Waiting for other transactions, for a limited time.

use super::{compat, required};
use crate::pg::{Harmless, Rel, attempt, attempt_undoing, follows, raise, with_setting};
use pgrx::datum::Interval;
use pgrx::{PgSqlErrorCode, pg_sys};
use std::ffi::CString;
use std::time::{Duration, Instant};
use warm_format::Xid;

/// A transaction of a session, or a prepared one.
#[derive(Clone, Copy)]
pub struct Transaction(pub pg_sys::VirtualTransactionId);

impl Transaction {
    pub fn has_ended(self) -> bool {
        // SAFETY: takes any id that the lock manager gave, and does not wait.
        unsafe { pg_sys::VirtualXactLock(self.0, false) }
    }

    /// As `pg_locks` shows it.
    pub fn name(self) -> String {
        let process = compat::process_number(self.0);
        format!("{process}/{}", self.0.localTransactionId)
    }
}

/// The length of the argument `name`, which must be neither null nor negative.
pub fn duration_of(argument: Option<Interval>, name: &str) -> Duration {
    let interval = required(argument, name);
    let days = i128::from(interval.months()) * 30 + i128::from(interval.days());
    let micros = days * 86_400_000_000 + i128::from(interval.micros());
    if micros < 0 {
        raise(
            PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE,
            format!("{name} must not be negative"),
            "Use zero not to wait at all.",
        );
    }
    Duration::from_micros(micros.try_into().unwrap_or(u64::MAX))
}

/// What is waited for. Each is a wait event, with `Warm` before its name.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    BackfillPause,
    BackfillSnapshots,
    EstimateWatch,
    ReleaseSnapshots,
    ReleaseTransactions,
}

/// A limit to some waiting, which looks ever less often.
pub struct Patience {
    began: Instant,
    limit: Duration,
    pause: Duration,
    pub wait: Wait,
}

impl Patience {
    pub fn new(limit: Duration, wait: Wait) -> Self {
        Self {
            began: Instant::now(),
            limit,
            pause: Duration::from_millis(1),
            wait,
        }
    }

    pub fn is_spent(&self) -> bool {
        self.began.elapsed() >= self.limit
    }

    /// Whether `is_done` comes true in the time that is left.
    pub fn wait_until(&mut self, mut is_done: impl FnMut() -> bool) -> bool {
        while !is_done() {
            if self.is_spent() {
                return false;
            }
            self.pause();
        }
        true
    }

    pub fn pause(&mut self) {
        let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
        let left = Some(self.limit.saturating_sub(self.began.elapsed())).filter(|it| !it.is_zero());
        let millis = self
            .pause
            .min(left.unwrap_or(self.pause))
            .as_millis()
            .max(1) as i64;
        let event =
            compat::wait_event(&CString::new(format!("Warm{:?}", self.wait)).unwrap_or_default());
        // SAFETY: waits on this backend's own latch, which a cancel sets.
        unsafe {
            let latch = pg_sys::MyLatch;
            pg_sys::WaitLatch(latch, events as i32, millis, event);
            pg_sys::ResetLatch(latch);
        }
        crate::pg::check_for_interrupts();
        self.pause = (self.pause * 2).min(Duration::from_millis(100));
    }
}

/// `limit`, or `lock_timeout` if that is set and shorter.
pub fn within_lock_timeout(limit: Duration) -> Duration {
    // SAFETY: reads a setting.
    match unsafe { pg_sys::LockTimeout } {
        0 => limit,
        timeout => limit.min(Duration::from_millis(timeout as u64)),
    }
}

/// Whether `lock`, which must do nothing but take locks, gets each within `limit`.
/// If not, it keeps none.
pub fn locks_within(limit: Duration, lock: impl FnOnce()) -> bool {
    with_lock_timeout(limit, || attempt(Harmless::LockTimeout, lock)).is_some()
}

/// The same for any `work` in a step of a procedure, which is undone. It also gives way in a deadlock, and
/// to a concurrent update that it cannot follow.
pub fn unless_blocked<R>(limit: Duration, work: impl FnOnce() -> R) -> Option<R> {
    with_lock_timeout(limit, || attempt_undoing(Harmless::Conflict, work))
}

fn with_lock_timeout<R>(limit: Duration, work: impl FnOnce() -> R) -> R {
    let millis = within_lock_timeout(limit).as_millis();
    let timeout = CString::new(millis.clamp(1, i32::MAX as u128).to_string()).unwrap_or_default();
    with_setting(c"lock_timeout", &timeout, work)
}

/// An id that follows that of every transaction that has ended.
pub fn after_ended_transactions() -> Xid {
    // SAFETY: the snapshot is read before another can replace it.
    unsafe { (*pg_sys::GetLatestSnapshot()).xmax.into() }
}

/// Every transaction before this one has ended.
pub fn first_running_transaction() -> Xid {
    // SAFETY: the snapshot is read before another can replace it.
    unsafe { (*pg_sys::GetLatestSnapshot()).xmin.into() }
}

/// Whether every snapshot that may read `table`, a replication slot's included,
/// sees all transactions before `xid` as ended.
pub fn snapshots_have_reached(table: Rel<'_>, xid: Xid) -> bool {
    // SAFETY: the table is open. The catalog snapshot is taken anew when needed,
    // and would count against us.
    let oldest = unsafe {
        pg_sys::InvalidateCatalogSnapshot();
        pg_sys::GetOldestNonRemovableTransactionId(table.raw())
    };
    !follows(xid, oldest.into())
}
