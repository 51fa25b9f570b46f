//! Plays one case.

use std::collections::BTreeSet;

use crate::catalog::{Index, MIXES_SPELLINGS, Origin};
use crate::cluster::{self, Configuration};
use crate::coverage::Coverage;
use crate::database::{self, TENANT};
use crate::history::{Action, Case, Maintenance, Pick, Probe, Recovery, SESSIONS, Schema, Step};
use crate::server::{self, Checked, Connection, Transcript, expect_same};
use crate::session::Session;
use crate::table::{Table, create_index, drop_index};

pub struct Run<'a> {
    pub configuration: Configuration,
    pub recovery: Option<Recovery>,
    pub backups_to_combine: bool,
    /// What has happened to the warm twin, to be counted as covered once it has been recovered.
    pub circumstances: BTreeSet<&'static str>,
    pub table: Table<'a>,
    pub sessions: Vec<Session>,
    pub owner: Connection,
    pub superuser: Connection,
    pub coverage: &'a mut Coverage,
    pub transcript: &'a Transcript,
}

/// The transactions that must end before a command can run.
#[derive(Clone, Copy, PartialEq)]
pub enum Blockers {
    /// Those with a lock on the table. Bare snapshots live on, and read through the new files.
    Lockers,
    /// The command waits for old snapshots, or hides the rows from them.
    Everyone,
}

pub fn play(case: &Case, coverage: &mut Coverage) -> Checked {
    let transcript = Transcript::default();
    Run::start(case, coverage, &transcript)
        .and_then(|run| run.play(&case.steps))
        .map_err(|finding| {
            cluster::retire();
            let log = cluster::request("log", "").unwrap_or_else(|error| error);
            format!(
                "\n{}\n{finding}\n--- end of the server's log ---\n{log}",
                transcript.borrow()
            )
        })
}

/// The superuser's connection, the owner's, and the sessions.
fn connect(
    schema: &Schema,
    transcript: &Transcript,
) -> Checked<(Connection, Connection, Vec<Session>)> {
    const TIMEOUT: &str = "SET statement_timeout = '1min'";
    let user = owner_of(schema)?;
    let mut superuser = Connection::open("superuser", transcript)?;
    superuser.run(TIMEOUT)?;
    let mut owner = Connection::open_as(&user, "owner", transcript)?;
    owner.run(&format!(
        "{TIMEOUT} /* this and the sessions log in as {user} */"
    ))?;
    let sessions = (0..SESSIONS)
        .map(|number| Session::open(&user, number, transcript))
        .collect::<Checked<_>>()?;
    Ok((superuser, owner, sessions))
}

fn owner_of(schema: &Schema) -> Checked<String> {
    if schema.superuser_owns {
        server::superuser()
    } else {
        Ok(TENANT.into())
    }
}

impl<'a> Run<'a> {
    fn start(
        case: &'a Case,
        coverage: &'a mut Coverage,
        transcript: &'a Transcript,
    ) -> Checked<Self> {
        let configuration = case.configuration;
        *transcript.borrow_mut() += &format!("-- {}\n", configuration.settings().join(" "));
        match case.recovery {
            Some(_) => cluster::start(configuration)?,
            None => cluster::provide(configuration)?,
        }
        let (superuser, owner, sessions) = connect(&case.schema, transcript)?;
        let recovery = match case.recovery {
            Some(_) if !configuration.allows_backups() => Some(Recovery::Crash),
            Some(Recovery::CombineBackups) if !cluster::can_combine()? => {
                Some(Recovery::RestoreBackup)
            }
            recovery => recovery,
        };
        let mut run = Run {
            configuration,
            recovery,
            backups_to_combine: false,
            circumstances: BTreeSet::new(),
            table: Table::new(&case.schema),
            sessions,
            owner,
            superuser,
            coverage,
            transcript,
        };
        let user = owner_of(&case.schema)?;
        run.superuser.run(&database::reset(&user))?;
        run.prepare_recovery()?;
        run.owner.run_on_both(&run.table.create())?;
        run.coverage.events.insert(format!("owner {user}"));
        for index in &case.schema.indexes {
            run.build(index, "")?;
        }
        Ok(run)
    }

    fn play(mut self, steps: &[Step]) -> Checked {
        for step in steps {
            match step {
                Step::In(session, action) => self.act(*session, action)?,
                Step::Fail(session, write, fault) => self.fail(*session, write, *fault)?,
                Step::Checkpoint => self.checkpoint()?,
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
        if let Some(recovery) = self.recovery {
            self.recover(recovery)?;
            self.check()?;
        }
        self.end(Blockers::Everyone)?;
        self.compare(0, steps.len())?;
        self.check()?;
        self.owner.run_on_both("VACUUM $twin.t")?;
        self.compare(0, steps.len() + 1)?;
        self.check()?;
        // These must run the owner's code as the owner.
        self.superuser.run(
            "SELECT FROM warm_check('warm_twin.t'); SELECT FROM warm_stale('warm_twin.t'); SELECT FROM warm_advise(0)",
        )?;
        self.superuser.read(&format!(
            "SELECT bt_index_check(oid, relname <> '{MIXES_SPELLINGS}') FROM pg_index JOIN pg_class ON oid = indexrelid
             WHERE indrelid = 'warm_twin.t'::regclass AND relam = (SELECT oid FROM pg_am WHERE amname = 'btree')"
        ))?;
        // A recovered server may have read the counters that were saved, and added, before.
        match self.recovery {
            Some(_) => Ok(()),
            None => self.coverage.add_counters(&mut self.owner),
        }
    }

    pub fn reconnect(&mut self) -> Checked {
        (self.superuser, self.owner, self.sessions) = connect(self.table.schema, self.transcript)?;
        Ok(())
    }

    /// The length of the warm twin.
    pub fn pages(&mut self) -> Checked<u32> {
        let rows = self
            .superuser
            .read("SELECT pg_relation_size('warm_twin.t') / 8192")?;
        rows[0]
            .parse()
            .map_err(|_| format!("not a count: {rows:?}"))
    }

    pub fn act(&mut self, session: usize, action: &Action) -> Checked {
        self.sessions[session].act(action, &self.table, self.coverage)
    }

    pub fn compare(&mut self, session: usize, variant: usize) -> Checked {
        let probe = Probe {
            index: Pick(variant),
            condition: Pick(variant),
            k: (variant % 8) as u32,
        };
        self.sessions[session].compare(&self.table, probe, None, self.coverage)
    }

    fn check(&mut self) -> Checked {
        let problems = self.owner.run("SELECT * FROM warm_check('warm_twin.t')")?;
        if problems.is_empty() {
            Ok(())
        } else {
            Err(format!("warm_check reports {problems:#?}"))
        }
    }

    pub fn end(&mut self, blockers: Blockers) -> Checked {
        self.sessions
            .iter_mut()
            .filter(|session| blockers == Blockers::Everyone || session.locks_table())
            .try_for_each(|session| session.end("COMMIT"))
    }

    /// A drawn expression may fail on the rows that the command loads, or on old ones that it copies.
    pub fn exclusively(&mut self, blockers: Blockers, sql: &str) -> Checked {
        self.end(blockers)?;
        if !self.table.has_drawn_code() {
            return self.owner.run_on_both(sql);
        }
        let [warm, heap] = self.owner.attempt_on_both(sql)?;
        expect_same(sql, &warm.is_some(), &heap.is_some())
    }

    fn maintain(&mut self, maintenance: &Maintenance) -> Checked {
        match maintenance {
            Maintenance::Vacuum(options) => self.vacuum(options),
            Maintenance::VacuumOddly(settings) => self.vacuum_oddly(settings),
            Maintenance::VacuumFailing(point) => self.vacuum_failing(point),
            Maintenance::VacuumBeside { point, actions } => self.vacuum_beside(point, actions),
            Maintenance::Migrate(migration) => self.migrate(migration),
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
            Maintenance::PendingList { index, fastupdate } => self.tend_list(*index, *fastupdate),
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

    fn tend_list(&mut self, pick: Pick, fastupdate: Option<bool>) -> Checked {
        let indexes = Vec::from_iter(self.table.indexes.iter().filter(|index| index.is_gin()));
        let Some(name) = pick.of(&indexes).map(|index| index.name) else {
            return Ok(());
        };
        match fastupdate {
            Some(on) => self.exclusively(
                Blockers::Lockers,
                &format!("ALTER INDEX $twin.{name} SET (fastupdate = {on})"),
            ),
            None => self.owner.run_on_both(&format!(
                "SELECT FROM gin_clean_pending_list('$twin.{name}')"
            )),
        }
    }

    fn toggle_index(&mut self, pick: Pick, concurrently: bool) -> Checked {
        let index = *pick
            .of(&self.table.schema.indexes)
            .expect("a schema has an index");
        let (blockers, mode) = build_mode(concurrently);
        self.end(blockers)?;
        if self.table.has(index) {
            self.table
                .indexes
                .retain(|present| present.name != index.name);
            return self.owner.run_on_both(&drop_index(index, mode));
        }
        if let Origin::Drawn {
            repair: Some(repair),
        } = index.origin
        {
            self.exclusively(blockers, repair)?;
        }
        self.build(index, mode)
    }

    /// Builds an index, unless duplicates or the rows on which it fails prevent that.
    fn build(&mut self, index: &'static Index, mode: &str) -> Checked {
        let sql = create_index(index, mode);
        let [warm, heap] = self.owner.attempt_on_both(&sql)?;
        // Which row is reported depends on physical order. Whether an old version is indexed at all
        // depends on whether its successor found room on the page.
        if !index.is_drawn() {
            expect_same(&sql, &warm, &heap)?;
        } else if !self.sessions.iter().any(Session::in_transaction) {
            expect_same(&sql, &warm.is_some(), &heap.is_some())?;
        }
        if warm.or(heap).is_some() {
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
