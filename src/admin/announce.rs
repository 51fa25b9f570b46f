//! Telling the log and the caller that a table's access method has changed.

use super::server::{ask, logs_ddl};
use crate::catalog::restriction;
use crate::pg::{Open, attempt_isolated};
use pgrx::PgLogLevel;
use pgrx::PgSqlErrorCode::ERRCODE_SUCCESSFUL_COMPLETION;
use pgrx::pg_sys::panic::ErrorReport;

const STANDBYS: &str = "
    SELECT 'slot' FROM pg_replication_slots WHERE slot_type = 'physical' UNION ALL
    SELECT 'sender' FROM (SELECT pid FROM pg_stat_replication
                          EXCEPT SELECT active_pid FROM pg_replication_slots) s";

/// To the server the call is a mere query, which `log_statement = ddl` leaves out.
pub fn log(done: &str, table: &Open) {
    if logs_ddl() {
        pgrx::log!("warm_am: {done} table {}", table.qualified_name());
    }
}

/// Says why the tables will have no WARM updates, if so.
pub fn mention_restriction(tables: &[Open]) {
    if let Some(why) = tables.iter().find_map(|table| restriction(table.rel())) {
        pgrx::notice!("updates are ordinary, because {}", why.reason());
    }
}

/// A caller who may not read the server's views is not told.
pub fn remind_of_standbys() {
    if attempt_isolated(|| ask(STANDBYS, &[])).is_some_and(|found| !found.is_empty()) {
        let message = "this server's standbys need the warm_am library to read a warm table";
        ErrorReport::new(ERRCODE_SUCCESSFUL_COMPLETION, message, "warm_am")
            .set_hint("Install it on each of them. They replay the table's changes without it.")
            .report(PgLogLevel::NOTICE);
    }
}
