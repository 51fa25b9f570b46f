//! One client, which does everything to both twins in the same transaction and so in the same snapshot.

use crate::coverage::Coverage;
use crate::history::{Action, Edit, Isolation, Pick, Probe};
use crate::scans::{self, Comparison, Hazard, PLANNER_SETTINGS, Scan};
use crate::server::{Checked, Connection, Refusal, Rows, Transcript, Twin, expect_same, sorted};
use crate::settings::Settings;
use crate::table::Table;

/// The driver has one thread, so a wait for another session never ends. It times out instead, which
/// makes waiting an outcome that the twins must share.
const LOCK_TIMEOUT: &str = "SET lock_timeout = '2ms'";

/// Unique and exclusion violations, a serialization failure, and a wait.
const EXPECTED_REFUSALS: [&str; 4] = ["23505", "23P01", "40001", "55P03"];

pub struct Session {
    pub connection: Connection,
    /// Only one session may: conflicts between two would depend on where rows and entries stand,
    /// in which the twins differ.
    may_be_serializable: bool,
    transaction: Option<Transaction>,
}

#[derive(Default)]
struct Transaction {
    savepoints: u32,
    locks_table: bool,
    cursor: Option<Cursor>,
    resting: Option<Resting>,
}

/// A cursor on the same row of each twin, called `warm_cursor` and `heap_cursor`.
struct Resting {
    pins_index: bool,
    /// The warm twin's.
    node: String,
}

struct Cursor {
    query: String,
    pins_index: bool,
    expected: Rows,
    fetched: Rows,
}

impl Session {
    pub fn open(user: &str, number: usize, transcript: &Transcript) -> Checked<Self> {
        let mut connection = Connection::open_as(user, &format!("s{number}"), transcript)?;
        connection.read(&format!(
            "{LOCK_TIMEOUT}; {PLANNER_SETTINGS}; SET enable_seqscan = off"
        ))?;
        Ok(Session {
            connection,
            may_be_serializable: number == 0,
            transaction: None,
        })
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn locks_table(&self) -> bool {
        self.transaction
            .as_ref()
            .is_some_and(|transaction| transaction.locks_table)
    }

    pub fn act(&mut self, action: &Action, table: &Table, coverage: &mut Coverage) -> Checked {
        match action {
            Action::Begin(isolation) => self.begin(*isolation),
            Action::Commit => self.end("COMMIT"),
            Action::Rollback => self.end("ROLLBACK"),
            Action::Savepoint => self.savepoint(),
            Action::RollbackToSavepoint => self.rollback_to_savepoint(),
            Action::Enable(setting, on) => self
                .connection
                .run(&format!("SET warm.{setting} = {on}"))
                .map(drop),
            Action::Compress(method) => self
                .connection
                .run(&Settings(vec![("default_toast_compression", method)]).for_session())
                .map(drop),
            Action::Write(write) => {
                let sql = table.write(write);
                self.write(table, |_| sql.clone(), write.has_many_rows(), coverage)
                    .map(drop)
            }
            Action::Churn {
                column,
                rounds,
                values,
            } => (0..*rounds).try_for_each(|round| {
                self.write(
                    table,
                    |_| table.churn(*column, round, *values),
                    true,
                    coverage,
                )
                .map(drop)
            }),
            Action::OpenCursor { probe, scan } => self.open_cursor(table, *probe, *scan),
            Action::Fetch(count) => self.fetch(&count.to_string()),
            Action::Revisit { id, scan, edit } => self.revisit(table, *id, *scan, edit, coverage),
            Action::Walk {
                probe,
                scan,
                edit,
                times,
            } => {
                let query = table.rows_to_walk(*probe, *scan);
                let node = self.scan_node(*scan, &query)?;
                let command = table.write_current("walker", edit, true);
                let sql = |twin| {
                    format!(
                        "{} SELECT * FROM walk($q${query}$q$, $q${command}$q$, {times})",
                        scan.for_writing(twin).settings()
                    )
                };
                if self.write(table, sql, true, coverage)? {
                    coverage.events.insert(format!("walked: {node}"));
                }
                Ok(())
            }
            Action::Compare(probe) => self.compare(table, *probe, None, coverage),
            Action::CompareOddly(probe, settings) => {
                self.compare(table, *probe, Some(settings), coverage)
            }
        }
    }

    fn begin(&mut self, isolation: Isolation) -> Checked {
        if self.transaction.is_none() {
            let level = match isolation {
                Isolation::ReadCommitted => "READ COMMITTED",
                Isolation::Serializable if self.may_be_serializable => "SERIALIZABLE",
                _ => "REPEATABLE READ",
            };
            self.connection
                .run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT"))?;
            self.transaction = Some(Transaction::default());
        }
        Ok(())
    }

    pub fn end(&mut self, command: &str) -> Checked {
        self.close_cursors()?;
        if self.transaction.take().is_some() {
            self.connection.run(command)?;
        }
        Ok(())
    }

    fn savepoint(&mut self) -> Checked {
        if let Some(transaction) = &mut self.transaction {
            transaction.savepoints += 1;
            self.connection.run("SAVEPOINT mark")?;
        }
        Ok(())
    }

    fn rollback_to_savepoint(&mut self) -> Checked {
        if let Some(transaction) = self
            .transaction
            .as_mut()
            .filter(|transaction| transaction.savepoints > 0)
        {
            transaction.savepoints -= 1;
            self.close_cursors()?;
            self.connection.run("ROLLBACK TO mark; RELEASE mark")?;
        }
        Ok(())
    }

    /// True if the statement returned a row.
    fn write(
        &mut self,
        table: &Table,
        statement: impl Fn(Twin) -> String,
        many_rows: bool,
        coverage: &mut Coverage,
    ) -> Checked<bool> {
        let sql = &statement(Twin::Warm);
        let warm = self.attempt(&Twin::Warm.resolve(sql))?;
        let heap = self.attempt(&Twin::Heap.resolve(&statement(Twin::Heap)))?;
        let has_written = warm.as_ref().is_ok_and(|rows| !rows.is_empty());
        for refusal in [&warm, &heap]
            .into_iter()
            .filter_map(|outcome| outcome.as_ref().err())
        {
            if !EXPECTED_REFUSALS.contains(&refusal.sqlstate.as_str()) && !table.has_drawn_code() {
                return Err(format!("{sql}\nfailed: {refusal:?}"));
            }
            coverage.refusals.insert(
                refusal
                    .constraint
                    .as_ref()
                    .unwrap_or(&refusal.sqlstate)
                    .clone(),
            );
        }
        if many_rows {
            // Which of several obstacles comes first depends on the rows' physical order.
            expect_same(sql, &warm.ok(), &heap.ok())?;
        } else {
            expect_same(sql, &warm, &heap)?;
        }
        Ok(has_written)
    }

    /// How the warm twin answers a query. An index-only scan is run, to see whether it spares the table.
    fn scan_node(&mut self, scan: Scan, query: &str) -> Checked<String> {
        let explain = format!(
            "{} EXPLAIN (COSTS OFF, ANALYZE {}) {query}",
            scan.settings(),
            scan == Scan::IndexOnly
        );
        let plan = self.attempt(&Twin::Warm.resolve(&explain))?;
        let plan = plan.map_err(|refusal| format!("{explain}\nfailed: {refusal:?}"))?;
        let top = plan
            .iter()
            .find(|line| !line.starts_with(' ') && line.contains("Scan"));
        let node = top
            .and_then(|line| line.split_once(" Scan"))
            .unwrap_or_default()
            .0;
        let is_spared = plan.iter().any(|line| line.ends_with("Heap Fetches: 0"));
        Ok(format!(
            "{node}{}",
            if is_spared { " by the map" } else { "" }
        ))
    }

    /// While the cursors rest, their row may be updated or deleted, and its page pruned.
    fn revisit(
        &mut self,
        table: &Table,
        id: u32,
        scan: Scan,
        edit: &Edit,
        coverage: &mut Coverage,
    ) -> Checked {
        if let Some(Transaction {
            resting: Some(resting),
            ..
        }) = &self.transaction
        {
            let event = format!("revisited: {}", resting.node);
            let sql = |_| table.write_current("$am_cursor", edit, false);
            if self.write(table, sql, false, coverage)? {
                coverage.events.insert(event);
            }
            return self.close_resting();
        }
        self.begin(Isolation::ReadCommitted)?;
        let query = scan.select("id", &format!("id = {id}"));
        let node = self.scan_node(scan, &query)?;
        let [warm, heap] = Twin::BOTH.map(|twin| {
            self.connection.run(&twin.resolve(&format!(
                "{} DECLARE $am_cursor NO SCROLL CURSOR FOR {query}; FETCH $am_cursor",
                scan.for_writing(twin).settings()
            )))
        });
        let (warm, heap) = (warm?, heap?);
        expect_same(&query, &warm, &heap)?;
        let pins_index = pins_btree(scan, table);
        self.transaction.as_mut().expect("one was begun").resting =
            Some(Resting { pins_index, node });
        if warm.is_empty() {
            self.close_resting()?;
        }
        Ok(())
    }

    fn close_resting(&mut self) -> Checked {
        match self
            .transaction
            .as_mut()
            .and_then(|transaction| transaction.resting.take())
        {
            Some(_) => self.connection.run_on_both("CLOSE $am_cursor"),
            None => Ok(()),
        }
    }

    pub fn close_cursors(&mut self) -> Checked {
        self.close_cursor().and_then(|()| self.close_resting())
    }

    /// Runs a statement whose failure leaves the transaction usable.
    pub fn attempt(&mut self, sql: &str) -> Checked<Result<Rows, Refusal>> {
        let Some(transaction) = &mut self.transaction else {
            return Ok(self.connection.attempt(sql)?.map(sorted));
        };
        transaction.locks_table = true;
        let outcome = self
            .connection
            .attempt(&format!("SAVEPOINT attempt; {sql}; RELEASE attempt"))?;
        if outcome.is_err() {
            self.connection
                .run("ROLLBACK TO attempt; RELEASE attempt")?;
        }
        Ok(outcome.map(sorted))
    }

    /// Starts a scan of the warm twin, and reads the answer from the heap twin at once.
    fn open_cursor(&mut self, table: &Table, probe: Probe, scan: Pick) -> Checked {
        let Some(index) = probe.index.of(&table.indexes) else {
            return Ok(());
        };
        self.close_cursor()?;
        self.begin(Isolation::ReadCommitted)?;
        let scan = *scan.of(&Scan::BY_INDEX).expect("there are scans");
        let query = scans::query(index, scan, &table.condition(probe));
        let oracle = format!(
            "{} {}",
            Scan::Sequential.settings(),
            Twin::Heap.resolve(&query)
        );
        let expected = match self.attempt(&oracle)? {
            Ok(rows) => rows,
            Err(_) if table.has_drawn_code() => return Ok(()),
            Err(refusal) => return Err(format!("{oracle}\nfailed: {refusal:?}")),
        };
        let declare = format!(
            "{} DECLARE reader SCROLL CURSOR FOR {query}",
            scan.settings()
        );
        self.connection.run(&Twin::Warm.resolve(&declare))?;
        // A bucket stays pinned between fetches. Even a bitmap scan keeps one in which it found nothing.
        let hashed = table
            .indexes
            .iter()
            .any(|index| index.definition.starts_with("USING hash"));
        let pins_index = hashed || pins_btree(scan, table);
        let transaction = self.transaction.as_mut().expect("one was begun");
        transaction.cursor = Some(Cursor {
            query,
            pins_index,
            expected,
            fetched: Vec::new(),
        });
        self.fetch("1")
    }

    fn fetch(&mut self, count: &str) -> Checked {
        if let Some(Transaction {
            cursor: Some(cursor),
            ..
        }) = &mut self.transaction
        {
            cursor
                .fetched
                .extend(self.connection.run(&format!("FETCH {count} FROM reader"))?);
        }
        Ok(())
    }

    pub fn pins_index(&self) -> bool {
        self.transaction.as_ref().is_some_and(
            |Transaction {
                 cursor, resting, ..
             }| {
                cursor.as_ref().is_some_and(|cursor| cursor.pins_index)
                    || resting.as_ref().is_some_and(|resting| resting.pins_index)
            },
        )
    }

    fn close_cursor(&mut self) -> Checked {
        self.fetch("ALL")?;
        let Some(cursor) = self
            .transaction
            .as_mut()
            .and_then(|transaction| transaction.cursor.take())
        else {
            return Ok(());
        };
        expect_same(
            &format!("a cursor for {}", cursor.query),
            &sorted(cursor.fetched),
            &cursor.expected,
        )?;
        let backward = sorted(
            self.connection
                .run("FETCH BACKWARD ALL FROM reader; CLOSE reader")?,
        );
        expect_same(
            &format!("a cursor read backward for {}", cursor.query),
            &backward,
            &cursor.expected,
        )
    }

    /// Rolling back gives up the locks that reading took, so the snapshot can outlive DDL. It also
    /// ends `settings`, under which nothing is written: that could spoil heap's own index.
    pub fn compare(
        &mut self,
        table: &Table,
        probe: Probe,
        settings: Option<&Settings>,
        coverage: &mut Coverage,
    ) -> Checked {
        let (enter, leave) = match self.transaction {
            Some(_) => ("SAVEPOINT compare", "ROLLBACK TO compare; RELEASE compare"),
            None => ("BEGIN", "ROLLBACK"),
        };
        self.connection.run(&format!(
            "{enter} /* then every scan, for k = {} */",
            probe.k
        ))?;
        let mut hazards = table.hazards.clone();
        if let Some(settings) = settings {
            self.connection.run(&settings.for_transaction())?;
            hazards.extend(table.has_drawn_code().then_some(Hazard::OtherSettings));
        }
        Comparison::new(&mut self.connection, hazards, coverage)?
            .everything(&table.indexes, probe)?;
        self.connection.run(leave).map(drop)
    }
}

/// A scan keeps its leaf pinned between fetches if it is index-only, or has no LSN to go by.
fn pins_btree(scan: Scan, table: &Table) -> bool {
    scan == Scan::IndexOnly || (scan == Scan::Index && table.schema.unlogged)
}
