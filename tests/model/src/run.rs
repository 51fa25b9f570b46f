//! Plays one case.

use crate::catalog::{MIXES_SPELLINGS, index_named};
use crate::coverage::Coverage;
use crate::history::{Case, Maintenance, Pick, Probe, SESSIONS, Step};
use crate::server::{Checked, Connection, Transcript, Twin, expect_same};
use crate::session::Session;
use crate::table::{Table, create_index, drop_index};

struct Run<'a> {
    table: Table<'a>,
    sessions: Vec<Session>,
    owner: Connection,
    coverage: &'a mut Coverage,
}

/// The transactions that must end before a command can run.
#[derive(Clone, Copy, PartialEq)]
enum Blockers {
    /// Those with a lock on the table. Bare snapshots live on, and read through the new files.
    Lockers,
    /// The command waits for old snapshots, or hides the rows from them.
    Everyone,
}

pub fn play(case: &Case, coverage: &mut Coverage) -> Checked {
    let transcript = Transcript::default();
    Run::start(case, coverage, &transcript)
        .and_then(|run| run.play(&case.steps))
        .map_err(|finding| format!("\n{}\n{finding}\n", transcript.borrow()))
}

impl<'a> Run<'a> {
    fn start(case: &'a Case, coverage: &'a mut Coverage, transcript: &Transcript) -> Checked<Self> {
        let table = Table::new(&case.schema);
        let mut owner = Connection::open("owner", transcript)?;
        owner.run("SET statement_timeout = '1min'; SELECT warm_stat_reset()")?;
        owner.run_on_both(&table.create())?;
        let sessions = (0..SESSIONS)
            .map(|number| Session::open(number, transcript))
            .collect::<Checked<_>>()?;
        Ok(Run {
            table,
            sessions,
            owner,
            coverage,
        })
    }

    fn play(mut self, steps: &[Step]) -> Checked {
        for step in steps {
            match step {
                Step::In(session, action) => {
                    self.sessions[*session].act(action, &self.table, self.coverage)?
                }
                Step::Maintain(maintenance) => {
                    self.check()?;
                    self.maintain(maintenance)?;
                }
            }
        }
        // Whatever the history left, read it in every open snapshot, and again once it is cleaned up.
        for session in 0..SESSIONS {
            if self.sessions[session].in_transaction() {
                self.compare(session, steps.len() + session)?;
            }
        }
        self.end(Blockers::Everyone)?;
        self.compare(0, steps.len())?;
        self.check()?;
        self.owner.run_on_both("VACUUM $twin.t")?;
        self.compare(0, steps.len() + 1)?;
        self.check()?;
        self.owner.read(&format!(
            "SELECT bt_index_check(oid, relname <> '{MIXES_SPELLINGS}') FROM pg_index JOIN pg_class ON oid = indexrelid
             WHERE indrelid = 'warm_twin.t'::regclass AND relam = (SELECT oid FROM pg_am WHERE amname = 'btree')"
        ))?;
        self.coverage.add_counters(&mut self.owner)
    }

    fn compare(&mut self, session: usize, variant: usize) -> Checked {
        let probe = Probe {
            index: Pick(variant),
            condition: Pick(variant),
            k: (variant % 8) as u32,
        };
        self.sessions[session].compare(&self.table, probe, self.coverage)
    }

    fn check(&mut self) -> Checked {
        let problems = self.owner.run("SELECT * FROM warm_check('warm_twin.t')")?;
        if problems.is_empty() {
            Ok(())
        } else {
            Err(format!("warm_check reports {problems:#?}"))
        }
    }

    fn end(&mut self, blockers: Blockers) -> Checked {
        self.sessions
            .iter_mut()
            .filter(|session| blockers == Blockers::Everyone || session.locks_table())
            .try_for_each(|session| session.end("COMMIT"))
    }

    fn exclusively(&mut self, blockers: Blockers, sql: &str) -> Checked {
        self.end(blockers)?;
        self.owner.run_on_both(sql)
    }

    fn maintain(&mut self, maintenance: &Maintenance) -> Checked {
        match maintenance {
            Maintenance::Vacuum(options) => self.vacuum(options),
            Maintenance::ToggleIndex { index, concurrently } => self.toggle_index(*index, *concurrently),
            Maintenance::Reindex { concurrently } => {
                let (blockers, mode) = build_mode(*concurrently);
                self.exclusively(blockers, &format!("REINDEX TABLE {mode} $twin.t"))
            }
            Maintenance::Cluster { index, by_sorting } => {
                let index = index.of(&self.table.indexes).filter(|index| index.can_cluster());
                let name = index.map_or("t_pkey", |index| index.name);
                let sql = format!(
                    "SET LOCAL enable_sort = {by_sorting}; SET LOCAL enable_indexscan = {}; \
                     CLUSTER $twin.t USING {name}",
                    !by_sorting
                );
                self.exclusively(Blockers::Lockers, &sql)
            }
            Maintenance::VacuumFull => self.exclusively(Blockers::Lockers, "VACUUM FULL $twin.t"),
            Maintenance::AddColumn => self.exclusively(
                Blockers::Lockers,
                "ALTER TABLE $twin.t DROP IF EXISTS added, ADD added int DEFAULT 7",
            ),
            Maintenance::Reload => {
                self.exclusively(Blockers::Lockers, &format!("TRUNCATE $twin.t; {}", self.table.load()))
            }
            Maintenance::RewriteThroughHeap => self.exclusively(
                Blockers::Everyone,
                "ALTER TABLE $twin.t SET ACCESS METHOD heap; ALTER TABLE $twin.t SET ACCESS METHOD $am",
            ),
            Maintenance::ReleaseAndAdopt => {
                self.end(Blockers::Everyone)?;
                self.owner.run("CALL warm_release('warm_twin.t')")?;
                self.compare(0, 2)?;
                self.owner.run("SELECT warm_adopt('warm_twin.t')").map(drop)
            }
        }
    }

    /// On heap as on warm, VACUUM waits for an idle cursor's pin on an index page, freezing for its
    /// pin on a table page, and truncation for every lock.
    fn vacuum(&mut self, option: &str) -> Checked {
        for session in &mut self.sessions {
            if option == "FREEZE" || session.pins_index() {
                session.close_cursor()?;
            }
        }
        let truncate = !self.sessions.iter().any(Session::locks_table);
        self.owner
            .run_on_both(&format!("VACUUM ({option}, TRUNCATE {truncate}) $twin.t"))
    }

    fn toggle_index(&mut self, pick: Pick, concurrently: bool) -> Checked {
        let index = index_named(
            pick.of(&self.table.schema.indexes)
                .expect("a schema has an index"),
        );
        let (blockers, mode) = build_mode(concurrently);
        self.end(blockers)?;
        if let Some(position) = self
            .table
            .indexes
            .iter()
            .position(|present| present.name == index.name)
        {
            self.table.indexes.remove(position);
            return self.owner.run_on_both(&drop_index(index, mode));
        }
        // Duplicates may have come in meanwhile. Which one is reported depends on physical order.
        let sql = create_index(index, mode);
        let [warm, heap] = Twin::BOTH.map(|twin| {
            self.owner
                .attempt(&twin.resolve(&sql))
                .map(|outcome| outcome.err().map(|refusal| refusal.sqlstate))
        });
        let (warm, heap) = (warm?, heap?);
        expect_same(&sql, &warm, &heap)?;
        if heap.is_some() {
            return self.owner.run_on_both(&drop_index(index, ""));
        }
        self.table.indexes.push(index);
        Ok(())
    }
}

fn build_mode(concurrently: bool) -> (Blockers, &'static str) {
    if concurrently {
        (Blockers::Everyone, "CONCURRENTLY")
    } else {
        (Blockers::Lockers, "")
    }
}
