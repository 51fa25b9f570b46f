//! DDL among writes, in a transaction that may fail or roll back.

use crate::catalog::Constraint;
use crate::database::TABLESPACES;
use crate::history::{Action, Change, Ddl, Isolation, Migration, Scope};
use crate::run::{Blockers, Run};
use crate::scans::Hazard;
use crate::server::{Checked, Twin, expect_same};
use crate::table::{create_index, drop_index};

/// What a migration has done that leaves heap's own indexes unsound.
#[derive(Default)]
struct Damage {
    /// The table has new files and its indexes don't, so a rollback leaves entries for lost rows.
    moved_table: bool,
    /// Keys have become equal, and their entries are not in the order of their addresses.
    merged_keys: bool,
}

impl Run<'_> {
    pub fn migrate(&mut self, migration: &Migration) -> Checked {
        let Migration { session, scope, .. } = *migration;
        self.end(Blockers::Lockers)?;
        self.sessions[session].end("COMMIT")?;
        let (before, after): (&[Action], &[Action]) = match scope {
            Scope::Statements => (&[], &[]),
            Scope::Committed => (&[BEGIN], &[Action::Commit]),
            Scope::RolledBack => (&[BEGIN], &[Action::Rollback]),
            Scope::RolledBackToSavepoint => (
                &[BEGIN, Action::Savepoint],
                &[Action::RollbackToSavepoint, Action::Commit],
            ),
        };
        let is_undone = matches!(scope, Scope::RolledBack | Scope::RolledBackToSavepoint);
        let (indexes, mut damage) = (self.table.indexes.clone(), Damage::default());

        before
            .iter()
            .try_for_each(|action| self.act(session, action))?;
        for change in &migration.changes {
            match change {
                Change::Define { ddl, obstacle } => {
                    self.define(session, *ddl, *obstacle, &mut damage)?
                }
                Change::Act(Action::Write(_)) if damage.merged_keys => {}
                Change::Act(action) => self.act(session, action)?,
            }
        }
        after
            .iter()
            .try_for_each(|action| self.act(session, action))?;

        if is_undone {
            self.table.indexes = indexes;
        }
        let dangles = damage.moved_table && is_undone;
        if dangles {
            self.coverage.events.insert(format!("MoveTable {scope:?}"));
        }
        self.table
            .hazards
            .extend(dangles.then_some(Hazard::DanglingEntries));
        self.compare(session, migration.changes.len())?;
        if dangles || damage.merged_keys {
            // Reads and VACUUM must still be right. A write could meet the damage, as on heap.
            self.owner.run_on_both("VACUUM (TRUNCATE false) $twin.t")?;
            self.compare(session, migration.changes.len() + 1)?;
            self.exclusively(Blockers::Lockers, "REINDEX TABLE $twin.t")?;
        }
        if self.table.hazards.remove(&Hazard::DanglingEntries) {
            // A failed read past the table's end leaves a buffer that the server trips over when
            // the table grows. A move gives it a new file, with the same pages.
            for space in [TABLESPACES[0], "pg_default"] {
                self.owner
                    .run_on_both(&format!("ALTER TABLE $twin.t SET TABLESPACE {space}"))?;
            }
        }
        Ok(())
    }

    /// A lock on the catalog `obstacle` makes the command fail when it first writes there.
    fn define(
        &mut self,
        session: usize,
        ddl: Ddl,
        obstacle: Option<&str>,
        damage: &mut Damage,
    ) -> Checked {
        let Some(sql) = self.statement(ddl) else {
            return Ok(());
        };
        if let Some(catalog) = obstacle {
            // Refused if the migration holds a lock there already.
            let _ = self
                .superuser
                .attempt(&format!("BEGIN; LOCK {catalog} IN SHARE MODE NOWAIT"))?;
        }
        let mut attempt = |twin: Twin| {
            let outcome = self.sessions[session].attempt(&twin.resolve(&sql));
            outcome.map(|outcome| outcome.err().map(|refusal| refusal.sqlstate))
        };
        let refusal = attempt(Twin::Warm)?;
        if sql.contains("$twin") {
            expect_same(&sql, &refusal, &attempt(Twin::Heap)?)?;
        }
        if obstacle.is_some() {
            self.superuser.run("ROLLBACK")?;
        }

        let name = format!("{ddl:?}");
        let name = name
            .split(|c: char| !c.is_alphabetic())
            .next()
            .unwrap_or_default();
        if refusal.is_some() {
            self.coverage.events.insert(format!("{name} failed"));
            return Ok(());
        }
        self.coverage.events.insert(name.into());
        match ddl {
            Ddl::MoveTable(_) => damage.moved_table = true,
            Ddl::DropAttribute => damage.merged_keys = true,
            Ddl::Retype(_) => self.table.hazards.extend([Hazard::UnhiddenIndex]),
            Ddl::DropIndex(pick) => {
                let dropped = pick.of(&self.table.indexes).map(|index| index.name);
                self.table
                    .indexes
                    .retain(|index| Some(index.name) != dropped);
            }
            Ddl::CreateIndex(pick) => self
                .table
                .indexes
                .extend(pick.of(&self.table.absent_indexes())),
            _ => {}
        }
        Ok(())
    }

    /// A statement without `$twin` changes an object that the twins share.
    fn statement(&self, ddl: Ddl) -> Option<String> {
        let table = &self.table;
        Some(match ddl {
            Ddl::MoveTable(space) => format!("ALTER TABLE $twin.t SET TABLESPACE {space}"),
            Ddl::MoveIndex(pick, space) => {
                format!(
                    "ALTER INDEX $twin.{} SET TABLESPACE {space}",
                    pick.of(&table.indexes)?.name
                )
            }
            Ddl::DropIndex(pick) => drop_index(pick.of(&table.indexes)?, ""),
            Ddl::CreateIndex(pick) => {
                let absent = table.absent_indexes();
                // Whether these can be built may depend on which updates found room on their page.
                let index = pick
                    .of(&absent)
                    .filter(|index| !index.is_drawn() && index.constraint == Constraint::None)?;
                create_index(index, "")
            }
            Ddl::Reindex(pick) => format!("REINDEX INDEX $twin.{}", pick.of(&table.indexes)?.name),
            Ddl::Cluster => "CLUSTER $twin.t USING t_pkey".into(),
            Ddl::Reload => format!("TRUNCATE $twin.t; {}", table.load()),
            Ddl::Retype(column) => table.retype(column),
            Ddl::DropAttribute => "ALTER TYPE pair DROP ATTRIBUTE y, ADD ATTRIBUTE y int".into(),
            Ddl::MarkLeakproof(pick, is_leakproof) => format!(
                "CALL mark_leakproof('warm_twin.{}', {is_leakproof})",
                pick.of(&table.indexes)?.name
            ),
        })
    }
}

const BEGIN: Action = Action::Begin(Isolation::ReadCommitted);
