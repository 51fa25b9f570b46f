//! Writes that fail midway. Whatever they have done by then stays in the files.

use crate::history::{Action, Fault, Isolation, Write};
use crate::run::Run;
use crate::server::{Checked, Twin, expect_same};

impl Run<'_> {
    /// The write is rolled back even if it does not meet its fault.
    pub fn fail(&mut self, session: usize, write: &Write, fault: Fault) -> Checked {
        // Only the first session may be serializable.
        let session = if fault == Fault::Conflict { 0 } else { session };
        if fault == Fault::Conflict {
            self.become_pivot(session)?;
        }
        let (enter, leave) = match self.sessions[session].in_transaction() {
            true if fault != Fault::Conflict => (Action::Savepoint, Action::RollbackToSavepoint),
            _ => (Action::Begin(Isolation::ReadCommitted), Action::Rollback),
        };
        self.act(session, &enter)?;
        let pages = self.pages()?;

        let sql = self.table.write(write);
        let (sql, sqlstate) = match fault {
            Fault::Conflict => (sql, "40001"),
            Fault::OversizedKey => (sql, "54000"),
            Fault::AfterRows(rows) => (
                format!(
                    "WITH written AS ({sql}) SELECT 1 / ({rows} - row_number() OVER ()) FROM written"
                ),
                "22012",
            ),
            Fault::At(point) => (format!("{} {sql}", error_at("LOCAL", point)), "XX000"),
        };
        let mut attempt = |twin: Twin| {
            let outcome = self.sessions[session].attempt(&twin.resolve(&sql));
            outcome.map(|outcome| outcome.err())
        };
        let warm = attempt(Twin::Warm)?;
        let is_met = warm.as_ref().is_some_and(|refusal| match fault {
            Fault::At(point) => refusal.says(point),
            _ => refusal.sqlstate == sqlstate,
        });
        // Heap has no pause points.
        if !(is_met && matches!(fault, Fault::At(_))) {
            let heap = attempt(Twin::Heap)?;
            if !write.has_many_rows() || warm.is_some() != heap.is_some() {
                expect_same(&sql, &warm, &heap)?;
            }
        }
        if is_met {
            let name = match fault {
                Fault::AfterRows(_) => "AfterRows".into(),
                Fault::At(point) => point.into(),
                _ => format!("{fault:?}"),
            };
            self.coverage.events.insert(format!("failed: {name}"));
            if self.pages()? > pages {
                self.circumstances.insert("a failure extended the file");
            }
        }
        self.act(session, &leave)
    }

    /// Begins a transaction that is refused its first write to either twin. Heap finds that out when it
    /// has chosen a page, or added one, and logged nothing.
    fn become_pivot(&mut self, session: usize) -> Checked {
        self.act(session, &Action::Commit)?;
        self.act(session, &Action::Begin(Isolation::Serializable))?;
        self.sessions[session].connection.run("TABLE flag")?;
        let rival = "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(t.*) FROM warm_twin.t; \
            SELECT count(t.*) FROM heap_twin.t; INSERT INTO flag DEFAULT VALUES; COMMIT";
        self.superuser.run(rival).map(drop)
    }
}

/// `scope` is `LOCAL` or `SESSION`.
pub fn error_at(scope: &str, point: &str) -> String {
    format!("SET {scope} warm.test_point = {point}; SET {scope} warm.test_action = error;")
}
