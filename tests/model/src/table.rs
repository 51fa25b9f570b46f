//! The SQL that defines and changes a twin.

use std::collections::BTreeSet;

use crate::catalog::{
    COLUMN_OPTIONS, COLUMNS, Constraint, Index, column_definitions, column_named,
};
use crate::history::{Assignments, Edit, Pick, Probe, Schema, Value, Write};
use crate::scans::{self, Hazard, Scan};

/// Columns that may be unique, and so start with a different value in each row.
const KEYS: [&str; 4] = ["lock_key", "ticket", "uniq", "slot"];

/// How much likelier a write is to choose an index's column than `pad`.
pub const PICKS_PER_COLUMN: usize = 3;

const ARBITERS: [&str; 5] = [
    "(id)",
    "(uniq)",
    "(lock_key) WHERE state = 'doing'",
    "(lock_key, a) WHERE b IS NULL OR b < 4",
    "(ticket) WHERE state <> 'done'",
];

/// A second table, for the rows that change partition. Its trigger writes to it too.
const PARTITIONED: &str = "
    CREATE TABLE $twin.p (id int, k int, pad text) PARTITION BY RANGE (k);
    CREATE TABLE $twin.p_low PARTITION OF $twin.p FOR VALUES FROM (0) TO (4) USING $am;
    CREATE TABLE $twin.p_high PARTITION OF $twin.p DEFAULT USING $am;
    CREATE INDEX ON $twin.p (id); CREATE INDEX ON $twin.p (k);
    INSERT INTO $twin.p SELECT n, n % 8 FROM generate_series(1, 10) n;
    INSERT INTO $twin.p SELECT -n, n % 8 FROM generate_series(1, 10) n;
    CREATE TRIGGER follow BEFORE UPDATE ON $twin.p FOR EACH ROW
    WHEN (OLD.id > 0 AND OLD.id % 3 = 0) EXECUTE FUNCTION follow()";

const RETURNING: &str = "RETURNING id, version";

pub struct Table<'a> {
    pub schema: &'a Schema,
    /// The schema's indexes that exist now.
    pub indexes: Vec<&'static Index>,
    pub hazards: BTreeSet<Hazard>,
    /// The columns that histories write: those of the schema's indexes, and `pad`.
    columns: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        let mut columns: Vec<&str> = schema
            .indexes
            .iter()
            .flat_map(|index| index.columns.repeat(PICKS_PER_COLUMN))
            .collect();
        columns.push("pad");
        Table {
            schema,
            indexes: Vec::new(),
            hazards: schema
                .indexes
                .iter()
                .filter(|index| index.is_drawn())
                .map(|_| Hazard::DrawnCode)
                .collect(),
            columns,
        }
    }

    /// The table and its rows, without the schema's indexes.
    pub fn create(&self) -> String {
        let mut columns = column_definitions();
        columns.splice(
            1..1,
            (0..self.schema.spacers).map(|n| format!("spacer{n} int")),
        );
        let statements = [
            format!(
                "CREATE {} TABLE $twin.t (id int PRIMARY KEY, version int DEFAULT 1, {}, \
                 total int GENERATED ALWAYS AS (a + b) STORED) \
                 USING $am WITH (fillfactor = {}, autovacuum_enabled = off, toast.autovacuum_enabled = off)",
                if self.schema.unlogged { "UNLOGGED" } else { "" },
                columns.join(", "),
                self.schema.fillfactor,
            ),
            format!("ALTER TABLE $twin.t {COLUMN_OPTIONS}"),
            self.load(),
            PARTITIONED.into(),
        ];
        statements.join("; ")
    }

    pub fn load(&self) -> String {
        self.insert_series(&format!("1, {}", self.schema.rows), None)
    }

    fn insert_series(&self, bounds: &str, width: Option<u32>) -> String {
        let source = format!("FROM generate_series({bounds}) n");
        self.insert("n", &source, |position, name| match width {
            Some(width) if name == "pad" => padding(width),
            _ if KEYS.contains(&name) => format!("{name}_of(2 * n)"),
            _ => format!("{name}_of((n + n / {}) % 8)", position + 3),
        })
    }

    /// Columns that the history doesn't write stay NULL, which keeps rows narrow.
    fn insert(&self, id: &str, source: &str, value: impl Fn(usize, &str) -> String) -> String {
        let names = COLUMNS
            .iter()
            .map(|column| column.name)
            .filter(|name| self.columns.contains(name));
        let (names, values): (Vec<&str>, Vec<String>) = names
            .enumerate()
            .map(|(position, name)| (name, value(position, name)))
            .unzip();
        format!(
            "INSERT INTO $twin.t (id, {}) SELECT {id}, {} {source}",
            names.join(", "),
            values.join(", ")
        )
    }

    pub fn has(&self, index: &Index) -> bool {
        self.indexes
            .iter()
            .any(|present| present.name == index.name)
    }

    pub fn absent_indexes(&self) -> Vec<&'static Index> {
        self.schema
            .indexes
            .iter()
            .copied()
            .filter(|index| !self.has(index))
            .collect()
    }

    /// Whether a statement may fail in an index's expression.
    pub fn has_drawn_code(&self) -> bool {
        self.hazards.contains(&Hazard::DrawnCode)
    }

    /// Gives a column the type that it has. The server rewrites no row, and defines the column's
    /// indexes anew, over their old files where it can.
    pub fn retype(&self, column: Pick) -> String {
        let column = column_named(column.of(&self.columns).expect("pad is always there"));
        let change = format!("ALTER {} TYPE {}", column.name, column.sql_type);
        let with_collation = COLUMN_OPTIONS
            .split(", ")
            .find(|option| option.starts_with(&change));
        format!("ALTER TABLE $twin.t {}", with_collation.unwrap_or(&change))
    }

    pub fn condition(&self, probe: Probe) -> String {
        probe
            .index
            .of(&self.indexes)
            .map_or_else(|| "true".into(), |index| scans::condition(index, probe))
    }

    /// The columns that one statement may change in many rows. Whether a constraint is violated on
    /// the way would depend on the rows' physical order, in which the twins may differ.
    fn unconstrained_columns(&self) -> Vec<&'static str> {
        let constrained = |name: &&str| {
            self.indexes
                .iter()
                .any(|index| index.constraint != Constraint::None && index.columns.contains(name))
        };
        self.columns
            .iter()
            .copied()
            .filter(|name| !constrained(name))
            .collect()
    }

    pub fn churn(&self, column: Pick, round: u32, values: u32) -> String {
        let name = *column
            .of(&self.unconstrained_columns())
            .expect("pad is never constrained");
        format!(
            "UPDATE $twin.t SET version = version + 1, {name} = {name}_of((id * 13 + version + {round}) % {values})"
        )
    }

    /// A query for a cursor to write through. Drawn code is left out, since the twins' plans may differ.
    pub fn rows_to_walk(&self, probe: Probe, scan: Scan) -> String {
        let can_serve = |index: &&Index| {
            !index.is_drawn() && (scan != Scan::IndexOnly || index.sorted.is_some())
        };
        let mut choices = Vec::from_iter(self.indexes.iter().copied().filter(can_serve).map(Some));
        choices.push(None);
        match probe
            .index
            .of(&choices)
            .expect("the primary key is always there")
        {
            Some(index) => scans::query(index, scan, &scans::condition(index, probe)),
            None => scan.select("id", &format!("id <= {}", 3 * probe.k)),
        }
    }

    pub fn write_current(&self, cursor: &str, edit: &Edit, many_rows: bool) -> String {
        let command = match edit {
            Edit::Update(to) if many_rows => format!(
                "UPDATE $twin.t {}",
                set_clause(to, &self.unconstrained_columns())
            ),
            Edit::Update(to) => format!("UPDATE $twin.t {}", set_clause(to, &self.columns)),
            Edit::Delete => "DELETE FROM $twin.t".into(),
        };
        format!("{command} WHERE CURRENT OF {cursor} {RETURNING}")
    }

    pub fn write(&self, write: &Write) -> String {
        let set = |assignments: &Assignments| set_clause(assignments, &self.columns);
        let insert = |id: &u32, k: &u32| {
            self.insert(&id.to_string(), "", |_, name| format!("{name}_of({k})"))
        };
        match write {
            Write::Update { id, set: to } => {
                format!("UPDATE $twin.t {} WHERE id = {id} {RETURNING}", set(to))
            }
            Write::UpdateFound { probe, set: to } => format!(
                "UPDATE $twin.t {} WHERE {} {RETURNING}",
                set_clause(to, &self.unconstrained_columns()),
                self.condition(*probe),
            ),
            Write::UpdateEvery { nth, set: to } => format!(
                "UPDATE $twin.t {} WHERE id % {nth} = 0 {RETURNING}",
                set_clause(to, &self.unconstrained_columns()),
            ),
            Write::Merge { id, set: to, other } => format!(
                "MERGE INTO $twin.t USING (VALUES ({id}, true), ({}, false)) s (n, is_first) ON id = n \
                 WHEN MATCHED AND is_first THEN UPDATE {} \
                 WHEN NOT MATCHED AND NOT is_first AND n > 0 THEN INSERT (id) VALUES (n)",
                other.unwrap_or(0),
                set(to)
            ),
            Write::Around {
                id,
                set: to,
                inner,
                is_nested,
            } => {
                let (update, inner) = (format!("UPDATE $twin.t {}", set(to)), self.write(inner));
                match is_nested {
                    true => format!(
                        "{update} WHERE id = {id} AND (SELECT try($inner${inner}$inner$)) {RETURNING}"
                    ),
                    false => {
                        format!("WITH other AS ({inner}) {update} WHERE id = {id} {RETURNING}")
                    }
                }
            }
            Write::Move { id, k, by_merge } => {
                let write = match by_merge {
                    true => format!(
                        "MERGE INTO $twin.p USING generate_series({id}, {id} + 1) n ON id = n \
                         WHEN MATCHED THEN UPDATE SET k = {k} WHEN NOT MATCHED THEN INSERT VALUES (n, {k})"
                    ),
                    false => format!("UPDATE $twin.p SET k = {k} WHERE id IN ({id}, {id} + 1)"),
                };
                let by = |condition| format!("SELECT id, k FROM $twin.p WHERE {condition}");
                format!("{write}; {} UNION ALL {}", by("id > -100"), by("k >= 0"))
            }
            Write::Upsert {
                id,
                k,
                arbiter,
                set: to,
            } => {
                let defined = |arbiter: &&str| {
                    *arbiter == ARBITERS[0]
                        || self
                            .indexes
                            .iter()
                            .any(|index| index.definition == *arbiter)
                };
                let arbiters: Vec<&str> = ARBITERS.into_iter().filter(defined).collect();
                let arbiter = arbiter
                    .of(&arbiters)
                    .expect("the primary key is always there");
                format!(
                    "{} ON CONFLICT {arbiter} DO UPDATE {} {RETURNING}",
                    insert(id, k),
                    set(to)
                )
            }
            Write::Insert { id, k } => format!("{} {RETURNING}", insert(id, k)),
            Write::InsertMany { id, more, width } => {
                let bounds = format!("{}, {id}, -1", id + more);
                format!("{} {RETURNING}", self.insert_series(&bounds, Some(*width)))
            }
            Write::Widen { id, width } => format!(
                "UPDATE $twin.t SET version = version + 1, pad = {} WHERE id = {id} {RETURNING}",
                padding(*width)
            ),
            Write::Delete { id } => format!("DELETE FROM $twin.t WHERE id = {id} {RETURNING}"),
            Write::KeyShare { id } => {
                format!("SELECT id, version FROM $twin.t WHERE id = {id} FOR KEY SHARE")
            }
        }
    }
}

fn padding(width: u32) -> String {
    format!("repeat('.', {width})")
}

fn set_clause(assignments: &Assignments, columns: &[&'static str]) -> String {
    let mut clause = String::from("SET version = t.version + 1");
    let mut assigned = Vec::new();
    for (pick, value) in assignments {
        let is_text = |name: &&str| *name != "pad" && column_named(name).sql_type == "text";
        let texts = Vec::from_iter(columns.iter().copied().filter(is_text));
        let name = *match value {
            Value::Oversized => pick.of(&texts).unwrap_or(&"pad"),
            _ => pick.of(columns).expect("pad is always writable"),
        };
        if !assigned.contains(&name) {
            assigned.push(name);
            clause += &match value {
                Value::Edited(k) if let Some(edit) = column_named(name).edit => {
                    let edit = edit.replace("$k", &k.to_string());
                    format!(", {name} = {}", edit.replace("$v", &format!("t.{name}")))
                }
                Value::Numbered(k) | Value::Edited(k) => format!(", {name} = {name}_of({k})"),
                Value::Oversized => format!(
                    ", {name} = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 100) n)"
                ),
                Value::Rewritten => format!(
                    ", {name} = ('' || t.{name}::text)::{}",
                    column_named(name).sql_type
                ),
            };
        }
    }
    clause
}

/// `mode` is `CONCURRENTLY` or empty.
pub fn create_index(index: &Index, mode: &str) -> String {
    let Index {
        name, definition, ..
    } = index;
    match index.constraint {
        Constraint::None => format!("CREATE INDEX {mode} {name} ON $twin.t {definition}"),
        Constraint::Unique => format!("CREATE UNIQUE INDEX {mode} {name} ON $twin.t {definition}"),
        Constraint::Exclusion => format!("ALTER TABLE $twin.t ADD CONSTRAINT {name} {definition}"),
    }
}

pub fn drop_index(index: &Index, mode: &str) -> String {
    match index.constraint {
        Constraint::Exclusion => format!(
            "ALTER TABLE $twin.t DROP CONSTRAINT IF EXISTS {}",
            index.name
        ),
        _ => format!("DROP INDEX {mode} IF EXISTS $twin.{}", index.name),
    }
}
