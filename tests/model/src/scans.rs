//! Reads the warm twin by every kind of scan. The oracle is a sequential scan of the heap twin.

use std::collections::HashMap;

use crate::catalog::Index;
use crate::coverage::Coverage;
use crate::history::Probe;
use crate::server::{Checked, Connection, Rows, Twin, expect_same, sorted};

/// A way to make the planner choose one kind of scan, where it can.
#[derive(Clone, Copy, PartialEq)]
pub enum Scan {
    Sequential,
    Index,
    IndexOnly,
    Bitmap,
    Parallel,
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
}

/// Session settings that favour merge joins, combined bitmaps, parallel plans and the order of an index.
pub const PLANNER_SETTINGS: &str = "SET enable_sort = off; SET enable_hashjoin = off; SET enable_nestloop = off; \
    SET enable_material = off; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; \
    SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0; \
    SET max_parallel_workers_per_gather = 0; SET cpu_tuple_cost = 100";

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
    format!("SELECT {columns} FROM $twin.t WHERE {condition}")
}

fn reversed(key: &str) -> String {
    key.strip_suffix(" DESC")
        .map_or_else(|| format!("{key} DESC"), String::from)
}

/// Compares the twins within the connection's open transaction.
pub struct Comparison<'a> {
    connection: &'a mut Connection,
    coverage: &'a mut Coverage,
    /// The heap twin's answers, by query.
    oracle: HashMap<String, Rows>,
}

impl<'a> Comparison<'a> {
    pub fn new(connection: &'a mut Connection, coverage: &'a mut Coverage) -> Self {
        Comparison {
            connection,
            coverage,
            oracle: HashMap::new(),
        }
    }

    pub fn everything(&mut self, indexes: &[&Index], probe: Probe) -> Checked {
        self.rows(Scan::Sequential, "SELECT id, md5(t::text) FROM $twin.t")?;
        self.rows(Scan::Index, "SELECT id, version FROM $twin.t WHERE id > 0")?;
        for index in indexes {
            for condition in index.probes {
                let condition = with_value(condition, probe.k);
                for scan in Scan::BY_INDEX {
                    if scan != Scan::IndexOnly || index.sorted.is_some() {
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
        let query = query(index, Scan::Index, condition);
        let backward: Vec<String> = sorted.order.iter().map(|key| reversed(key)).collect();
        for order in [sorted.order.join(", "), backward.join(", ")] {
            let sql = format!("{query} ORDER BY {order}, id");
            let (warm, heap) = self.answers(Scan::Index, &sql)?;
            expect_same(&sql, &warm, &heap)?;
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
            for operator in ["AND", "OR"] {
                let both = format!("({left}) {operator} ({})", condition(second, probe));
                self.rows(Scan::Bitmap, &query(first, Scan::Bitmap, &both))?;
            }
        }
        Ok(())
    }

    fn rows(&mut self, scan: Scan, sql: &str) -> Checked {
        let (warm, heap) = self.answers(scan, sql)?;
        expect_same(
            &format!("{} {sql}", scan.settings()),
            &sorted(warm),
            &sorted(heap),
        )
    }

    fn answers(&mut self, scan: Scan, sql: &str) -> Checked<(Rows, Rows)> {
        const END_OF_PLAN: &str = "end of plan";
        let on_warm = Twin::Warm.resolve(sql);
        let mut plan = self.connection.read(&format!(
            "{} EXPLAIN (COSTS OFF) {on_warm}; SELECT '{END_OF_PLAN}'; {on_warm}",
            scan.settings()
        ))?;
        let end = plan
            .iter()
            .position(|row| row == END_OF_PLAN)
            .expect("the marker was selected");
        let warm = plan.split_off(end + 1);
        self.coverage.add_plan(plan);
        if !self.oracle.contains_key(sql) {
            let on_heap = format!(
                "{} {}",
                Scan::Sequential.settings(),
                Twin::Heap.resolve(sql)
            );
            self.oracle
                .insert(sql.into(), self.connection.read(&on_heap)?);
        }
        Ok((warm, self.oracle[sql].clone()))
    }
}
