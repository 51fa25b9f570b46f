//! An index's definition. Reading it evaluates nothing, not even a constant.

use super::risk::{self, Code, admitted};
use super::{Restriction, restriction};
use crate::pg::index_row::{IndexRow, Written};
use crate::pg::{Composite, Rel, Scratch, Storage, compat, composites_in};
use pgrx::pg_sys::Oid;
use warm_format::Column;

#[derive(Default)]
pub struct Definition {
    pub oid: Oid,
    /// The next two together.
    pub code: Code,
    pub key_code: Code,
    pub predicate_code: Code,
    /// Its predicate may not say of a row what it said when the entry was written, and no
    /// update has let a row leave it.
    pub doubts_predicate: bool,
    /// The format allows stale entries under its expressions and predicate.
    pub has_admitted_code: bool,
    /// What restricts its table.
    pub restriction: Option<Restriction>,
    /// False while it is being built or dropped concurrently, or after that failed.
    pub is_valid: bool,
    /// Inserts write to it, and VACUUM cleans it.
    pub is_ready: bool,
    pub is_unique: bool,
    /// `ADD CONSTRAINT ... USING INDEX` can make an existing index so.
    pub is_deferrable: bool,
    pub is_exclusion: bool,
    pub is_partial: bool,
    /// Every table column that it depends on, in order.
    pub columns: Vec<Column>,
    /// Those that its entries are made from, leaving the predicate aside.
    pub key_columns: Vec<Column>,
    /// For each index column its table column, or `None` for an expression.
    pub sources: Vec<Option<Column>>,
    /// For each index column, the storage of what it is given.
    pub given_storages: Vec<Storage>,
    /// For each index column, the storage of what it holds.
    pub stored_storages: Vec<Storage>,
    /// For each key column, the composite types in what it holds.
    pub composites: Vec<Vec<Composite>>,
}

impl Definition {
    pub fn read(table: Rel<'_>, index: Rel<'_>) -> Self {
        let scratch = Scratch::enter();
        let row = IndexRow::read(table, index, &scratch);
        let (expressions, predicate) = (row.expressions.as_ref(), row.predicate.as_ref());
        let mut written = expressions.into_iter().chain(predicate);
        let [key_code, predicate_code, code] = risk::judge(
            expressions.map(|code| &code.tree),
            predicate.map(|code| &code.tree),
        );

        let read_by =
            |code: Option<&Written>| code.map(|code| code.columns.clone()).unwrap_or_default();
        let mut key_columns = read_by(expressions);
        key_columns.extend(row.sources.iter().flatten());
        let mut columns = [key_columns.clone(), read_by(predicate)].concat();
        columns.sort_unstable();
        columns.dedup();

        let mut results = row.results.iter().copied();
        let given = |source: &Option<Column>| match source {
            Some(column) => table.storage(*column),
            None => results.next().expect("an expression for each gap"),
        };
        Self {
            oid: index.oid(),
            code,
            key_code,
            predicate_code,
            doubts_predicate: row.is_unique
                && !predicate_code.is_steady
                && predicate.is_some_and(|code| risk::has_barred_unique(&code.tree)),
            has_admitted_code: written.all(|code| admitted::admits(&code.tree)),
            restriction: restriction(table),
            is_valid: row.is_valid && row.is_ready,
            is_ready: row.is_ready,
            is_unique: row.is_unique,
            is_deferrable: row.is_deferrable,
            is_exclusion: row.is_exclusion,
            is_partial: predicate.is_some(),
            columns,
            key_columns,
            given_storages: row.sources.iter().map(given).collect(),
            stored_storages: index.storages(),
            composites: (1..=row.key_count as Column)
                .map(|column| composites_in(compat::attribute(index, column).atttypid))
                .collect(),
            sources: row.sources,
        }
    }

    pub fn key_count(&self) -> usize {
        self.composites.len()
    }

    /// Whether some of its columns are the results of expressions.
    pub fn has_expressions(&self) -> bool {
        !self.key_code.is_absent
    }
}
