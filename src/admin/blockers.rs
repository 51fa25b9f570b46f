//! The errors of a release that can't finish, which name what is in its way.

use super::server::{Transaction, ask};
use pgrx::PgLogLevel;
use pgrx::PgSqlErrorCode::{self, ERRCODE_LOCK_NOT_AVAILABLE, ERRCODE_OBJECT_IN_USE};
use pgrx::datum::DatumWithOid;
use pgrx::pg_sys::panic::ErrorReport;
use warm_format::Xid;

/// Every user may read the columns that these queries use.
const TRANSACTIONS: &str = "
    SELECT DISTINCT coalesce('process ' || l.pid, 'prepared transaction ' || quote_literal(p.gid))
    FROM pg_locks l LEFT JOIN pg_prepared_xacts p ON p.transaction = l.transactionid
    WHERE l.virtualtransaction = ANY ($1) AND (l.pid IS NOT NULL OR p.gid IS NOT NULL)
    ORDER BY 1";
const SNAPSHOTS: &str = "
    SELECT name FROM (
        SELECT 'process ' || pid, greatest(age(backend_xmin), age(backend_xid))
        FROM pg_stat_activity
        WHERE coalesce(datname = current_database(), true) AND pid <> pg_backend_pid()
          AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
        UNION ALL
        SELECT 'prepared transaction ' || quote_literal(gid), age(transaction)
        FROM pg_prepared_xacts WHERE database = current_database()
        UNION ALL
        SELECT 'replication slot ' || quote_literal(slot_name), age(xmin)
        FROM pg_replication_slots
    ) holder (name, age)
    WHERE age > age($1::xid)
    ORDER BY age DESC, name";
const MOST_NAMED: usize = 10;

const WAIT_HINT: &str = "The table is still warm. End what is in the way, or call warm_release() \
                         with a longer max_wait.";

/// These transactions hold locks on the table.
pub fn refuse_for_locks(table: &str, transactions: &[Transaction]) -> ! {
    let detail = format!("It is in use by {}.", name_transactions(transactions));
    refuse(ERRCODE_LOCK_NOT_AVAILABLE, table, detail, WAIT_HINT)
}

/// Some snapshot does not see all transactions before `xid` as ended.
pub fn refuse_for_snapshots(table: &str, xid: Xid) -> ! {
    let detail = format!(
        "Old versions of its rows are kept for {}.",
        snapshot_holders(xid)
    );
    refuse(ERRCODE_OBJECT_IN_USE, table, detail, WAIT_HINT)
}

/// Whoever has such a snapshot, in words.
pub fn snapshot_holders(xid: Xid) -> String {
    list(SNAPSHOTS, xid.to_string().into())
}

/// Notes have stayed though no snapshot needs them; `users` hold locks on the table.
pub fn refuse_for_notes(table: &str, users: &[Transaction]) -> ! {
    if users.is_empty() {
        let detail = "Vacuuming it has left stale index entries, though no other session uses it.";
        let hint = "The table is still warm. Run any REINDEX that warm_indexes() asks for and try \
                    again, or rewrite it with ALTER TABLE ... SET ACCESS METHOD heap.";
        refuse(ERRCODE_OBJECT_IN_USE, table, detail.into(), hint);
    }
    let users = name_transactions(users);
    let detail = format!("Its stale index entries cannot be removed while it is read by {users}.");
    refuse(ERRCODE_OBJECT_IN_USE, table, detail, WAIT_HINT)
}

/// The table was not among those that were cleaned.
pub fn refuse_for_newcomer(table: &str) -> ! {
    let detail =
        "It was attached or adopted while the release was running, and has stale index entries.";
    let hint = "The table is still warm. Call warm_release() again.";
    refuse(ERRCODE_OBJECT_IN_USE, table, detail.into(), hint)
}

fn refuse(code: PgSqlErrorCode, table: &str, detail: String, hint: &str) -> ! {
    ErrorReport::new(code, format!("cannot release table \"{table}\""), "warm_am")
        .set_detail(detail)
        .set_hint(hint.to_owned())
        .report(PgLogLevel::ERROR);
    unreachable!("an error does not return")
}

fn name_transactions(transactions: &[Transaction]) -> String {
    let ids: Vec<String> = transactions.iter().map(|each| each.name()).collect();
    list(TRANSACTIONS, ids.into())
}

fn list(query: &str, argument: DatumWithOid<'_>) -> String {
    let names = ask(query, &[argument]);
    match names.split_at(names.len().min(MOST_NAMED)) {
        ([], _) => "a transaction that has since ended".to_owned(),
        (all, []) => all.join(", "),
        (named, rest) => format!("{} and {} more", named.join(", "), rest.len()),
    }
}
