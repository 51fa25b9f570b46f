//! Reads the warm twin by every kind of scan. The oracle is a sequential scan of the heap twin.

use std::collections::{BTreeSet, HashMap};

use crate::catalog::Index;
use crate::coverage::Coverage;
use crate::history::Probe;
use crate::server::{Checked, Connection, Refusal, Rows, Twin, expect_same, sorted};

/// A reason why a scan of the heap twin may itself fail, or differ from its sequential scan.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    /// An index's expression may fail on rows that some plans never show it.
    DrawnCode,
    /// It may also give other results in this session than when its entries were made.
    OtherSettings,
    /// A change of type makes the server forget that an index is too new for some snapshots.
    UnhiddenIndex,
    /// Entries point at rows that were rolled back with their file. An index-only scan believes them,
    /// and an index scan fails if they are past the table's end.
    DanglingEntries,
}

/// A way to make the planner choose one kind of scan, where it can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scan {
    Sequential,
    Index,
    IndexOnly,
    Bitmap,
    Parallel,
    /// These two need a condition from `Scan::select`.
    Tid,
    TidRange,
}

impl Scan {
    pub const BY_INDEX: [Scan; 3] = [Scan::Index, Scan::IndexOnly, Scan::Bitmap];

    /// Settings that last until the end of the transaction.
    pub fn settings(self) -> String {
        format!(
            "SET LOCAL enable_seqscan = {}; SET LOCAL enable_indexscan = {}; SET LOCAL enable_indexonlyscan = {}; \
             SET LOCAL enable_bitmapscan = {}; SET LOCAL max_parallel_workers_per_gather = {};",
            self == Scan::Sequential,
            matches!(self, Scan::Index | Scan::IndexOnly | Scan::Parallel),
            self == Scan::IndexOnly,
            self == Scan::Bitmap,
            u8::from(self == Scan::Parallel),
        )
    }

    pub fn select(self, columns: &str, condition: &str) -> String {
        let condition = match self {
            Scan::Tid => format!("ctid = ANY (ARRAY(SELECT ctid FROM $twin.t WHERE {condition}))"),
            Scan::TidRange => format!("ctid > '(0,0)' AND ({condition})"),
            _ => condition.into(),
        };
        format!("SELECT {columns} FROM $twin.t WHERE {condition}")
    }

    /// The scan by which a cursor on `twin` finds rows to write. Heap's index-only scan is no oracle:
    /// after a HOT update and a VACUUM it names a redirect, and the write does nothing.
    pub fn for_writing(self, twin: Twin) -> Scan {
        match (self, twin) {
            (Scan::IndexOnly, Twin::Heap) => Scan::Index,
            _ => self,
        }
    }
}

/// Session settings that favour merge joins, combined bitmaps, parallel plans and the order of an index.
/// Operators are free so that a filter runs its conditions as written, a guard before what it guards.
pub const PLANNER_SETTINGS: &str = "SET enable_sort = off; SET enable_hashjoin = off; SET enable_nestloop = off; \
    SET enable_material = off; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; \
    SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0; \
    SET max_parallel_workers_per_gather = 0; SET cpu_tuple_cost = 100; SET cpu_operator_cost = 0";

fn with_value(condition: &str, k: u32) -> String {
    condition.replace("$k", &k.to_string())
}

pub fn condition(index: &Index, probe: Probe) -> String {
    with_value(
        probe
            .condition
            .of(index.probes)
            .expect("every index has a probe"),
        probe.k,
    )
}

/// A query that `scan` can answer. `version` tells the versions of a row apart.
pub fn query(index: &Index, scan: Scan, condition: &str) -> String {
    let columns = match &index.sorted {
        Some(sorted) if scan == Scan::IndexOnly => sorted.covers,
        _ => "id, version",
    };
    scan.select(columns, condition)
}

fn reversed(key: &str) -> String {
    key.strip_suffix(" DESC")
        .map_or_else(|| format!("{key} DESC"), String::from)
}

/// A query's plan and rows, or its error.
type Answer = Result<(Rows, Rows), Refusal>;

/// Compares the twins within the connection's open transaction.
pub struct Comparison<'a> {
    connection: &'a mut Connection,
    coverage: &'a mut Coverage,
    hazards: BTreeSet<Hazard>,
    /// The heap twin's answers, by query.
    oracle: HashMap<String, Result<Rows, Refusal>>,
}

impl<'a> Comparison<'a> {
    pub fn new(
        connection: &'a mut Connection,
        hazards: BTreeSet<Hazard>,
        coverage: &'a mut Coverage,
    ) -> Checked<Self> {
        connection.read("SAVEPOINT scan")?;
        Ok(Comparison {
            connection,
            coverage,
            hazards,
            oracle: HashMap::new(),
        })
    }

    pub fn everything(&mut self, indexes: &[&Index], probe: Probe) -> Checked {
        self.rows(Scan::Sequential, "SELECT id, md5(t::text) FROM $twin.t")?;
        self.rows(Scan::Index, "SELECT id, version FROM $twin.t WHERE id > 0")?;
        if indexes.iter().any(|index| index.columns == ["fields"]) {
            // These are always toasted, and one that is kept must be compressed as a new one would be.
            let stored = "SELECT id, pg_column_compression(fields) FROM $twin.t WHERE fields ->> 'essay' > ''";
            self.rows(Scan::Sequential, stored)?;
        }
        for index in indexes {
            for condition in index.probes {
                let condition = with_value(condition, probe.k);
                for scan in Scan::BY_INDEX {
                    if scan != Scan::IndexOnly
                        || (index.sorted.is_some()
                            && !self.hazards.contains(&Hazard::DanglingEntries))
                    {
                        self.rows(scan, &query(index, scan, &condition))?;
                    }
                }
            }
            self.in_order(index, &condition(index, probe))?;
        }
        self.combinations(indexes, probe)
    }

    /// Forward, backward and under a merge join. Breaking ties by `id` takes an incremental sort,
    /// which trusts the index's order.
    fn in_order(&mut self, index: &Index, condition: &str) -> Checked {
        let Some(sorted) = &index.sorted else {
            return Ok(());
        };
        if index.is_drawn() && self.hazards.contains(&Hazard::OtherSettings) {
            return Ok(());
        }
        let query = query(index, Scan::Index, condition);
        let backward: Vec<String> = sorted.order.iter().map(|key| reversed(key)).collect();
        for order in [sorted.order.join(", "), backward.join(", ")] {
            let sql = format!("{query} ORDER BY {order}, id");
            self.compare(Scan::Index, &sql, |rows| rows)?;
        }
        let key = sorted.order[0].trim_end_matches(" DESC");
        let side = format!("(SELECT {key} AS key, version FROM $twin.t WHERE {condition})");
        let join = format!(
            "SELECT count(*), sum(x.version * y.version) FROM {side} x JOIN {side} y USING (key)"
        );
        self.rows(Scan::Index, &join)
    }

    /// One index read in parallel, and its bitmap combined with each other's.
    fn combinations(&mut self, indexes: &[&Index], probe: Probe) -> Checked {
        let Some(first) = probe.index.of(indexes) else {
            return Ok(());
        };
        let left = condition(first, probe);
        if probe.k % 4 == 1 {
            self.rows(Scan::Parallel, &query(first, Scan::Parallel, &left))?;
        }
        for second in indexes.iter().filter(|index| index.name != first.name) {
            // Other kinds than btree have the server recheck whole pages, and it tests a predicate
            // last. Whether that meets a row on which an expression fails depends on where rows stand.
            let pair = [first, second];
            let may_fail = pair.iter().any(|index| index.is_drawn())
                && pair.iter().any(|index| !index.is_btree());
            for operator in ["AND", "OR"] {
                let both = format!("({left}) {operator} ({})", condition(second, probe));
                let sql = query(first, Scan::Bitmap, &both);
                if !may_fail
                    || self
                        .explain_and_run(Twin::Warm, Scan::Bitmap, &sql)?
                        .is_ok()
                {
                    self.rows(Scan::Bitmap, &sql)?;
                }
            }
        }
        Ok(())
    }

    fn rows(&mut self, scan: Scan, sql: &str) -> Checked {
        self.compare(scan, sql, sorted)
    }

    fn compare(&mut self, scan: Scan, sql: &str, arrange: fn(Rows) -> Rows) -> Checked {
        let (plan, warm) = match self.explain_and_run(Twin::Warm, scan, sql)? {
            Ok((plan, rows)) => (Some(plan), Ok(arrange(rows))),
            Err(refusal) => (None, Err(refusal)),
        };
        self.coverage.add_plan(plan.unwrap_or_default());
        if !self.oracle.contains_key(sql) {
            let on_heap = format!(
                "{} {}",
                Scan::Sequential.settings(),
                Twin::Heap.resolve(sql)
            );
            let rows = self.send(&on_heap)?.map(arrange);
            self.oracle.insert(sql.into(), rows);
        }
        let oracle = self.oracle[sql].clone();
        if warm.is_ok() && warm == oracle || self.is_excused(scan, sql, arrange, &warm, &oracle)? {
            return Ok(());
        }
        let what = format!("{} {sql}", scan.settings());
        expect_same(&what, &warm, &oracle)?;
        Err(format!("{what}\nfailed on both twins: {warm:?}"))
    }

    /// Whether a hazard explains a difference. The heap twin must show it under the same plan.
    fn is_excused(
        &mut self,
        scan: Scan,
        sql: &str,
        arrange: fn(Rows) -> Rows,
        warm: &Result<Rows, Refusal>,
        oracle: &Result<Rows, Refusal>,
    ) -> Checked<bool> {
        const PAST_THE_END: &str = "XX001";
        let [may_fail, other_settings, unhidden, dangling] = [
            Hazard::DrawnCode,
            Hazard::OtherSettings,
            Hazard::UnhiddenIndex,
            Hazard::DanglingEntries,
        ]
        .map(|hazard| self.hazards.contains(&hazard));
        let errors = || {
            [warm, oracle]
                .into_iter()
                .filter_map(|answer| answer.as_ref().err())
        };
        if dangling && errors().any(|refusal| refusal.sqlstate == PAST_THE_END) {
            return Ok(true);
        }
        let failed = errors().next().is_some();
        let may_differ = if failed { may_fail } else { other_settings };
        if !may_differ && (failed || !unhidden) {
            return Ok(false);
        }
        let Ok((heap_plan, heap)) = self.explain_and_run(Twin::Heap, scan, sql)? else {
            return Ok(true);
        };
        let explain = format!(
            "{} EXPLAIN (COSTS OFF) {}",
            scan.settings(),
            Twin::Warm.resolve(sql)
        );
        if may_differ && self.send(&explain)?.is_ok_and(|plan| plan != heap_plan) {
            return Ok(true);
        }
        let heap = Ok(arrange(heap));
        Ok(if failed {
            *warm == heap
        } else {
            *oracle != heap
        })
    }

    fn explain_and_run(&mut self, twin: Twin, scan: Scan, sql: &str) -> Checked<Answer> {
        const END_OF_PLAN: &str = "end of plan";
        let sql = twin.resolve(sql);
        let outcome = self.send(&format!(
            "{} EXPLAIN (COSTS OFF) {sql}; SELECT '{END_OF_PLAN}'; {sql}",
            scan.settings()
        ))?;
        Ok(outcome.map(|mut plan| {
            let end = plan
                .iter()
                .position(|row| row == END_OF_PLAN)
                .expect("the marker was selected");
            let rows = plan.split_off(end + 1);
            plan.pop();
            (plan, rows)
        }))
    }

    fn send(&mut self, sql: &str) -> Checked<Result<Rows, Refusal>> {
        let outcome = self.connection.send(sql)?;
        if outcome.is_err() {
            self.connection.read("ROLLBACK TO scan")?;
        }
        Ok(outcome)
    }
}
