//! An index's row of `pg_index`, as plain values. Reading it evaluates nothing.

use super::catalog::INDEX_CACHE;
use super::{Rel, Scratch, Storage, Tree, list_cells};
use pgrx::pg_sys::{self, Node, Oid};
use warm_format::Column;

pub struct IndexRow {
    pub is_valid: bool,
    pub is_ready: bool,
    pub is_unique: bool,
    pub is_deferrable: bool,
    pub is_exclusion: bool,
    pub key_count: usize,
    /// For each index column its table column, or `None` for an expression.
    pub sources: Vec<Option<Column>>,
    /// The storage of each expression's result.
    pub results: Vec<Storage>,
    pub expressions: Option<Written>,
    pub predicate: Option<Written>,
}

/// Code as it was written: simplifying would run it, and hide a user's function.
pub struct Written {
    pub tree: Tree,
    /// The table columns that it reads.
    pub columns: Vec<Column>,
}

impl IndexRow {
    pub fn read(table: Rel<'_>, index: Rel<'_>, _: &Scratch) -> Self {
        // SAFETY: the index is open, so its row stays in place, with one key number
        // for each column. The trees live in the scratch, and the first is a list.
        unsafe {
            let row = (*index.raw()).rd_index;
            let numbers = std::slice::from_raw_parts(
                (&raw const (*row).indkey.values).cast::<i16>(),
                (*row).indnatts as usize,
            );
            let trees = written_trees(index);
            let [expressions, predicate] = trees.map(|tree| {
                (!tree.is_null()).then(|| Written {
                    tree: Tree::read(tree),
                    columns: columns_in(tree, table),
                })
            });
            let results = list_cells(trees[0].cast()).iter();
            Self {
                is_valid: (*row).indisvalid,
                is_ready: (*row).indisready,
                is_unique: (*row).indisunique,
                is_deferrable: !(*row).indimmediate,
                is_exclusion: (*row).indisexclusion,
                key_count: (*row).indnkeyatts as usize,
                sources: Vec::from_iter(numbers.iter().map(|&n| (n > 0).then_some(n as Column))),
                results: Vec::from_iter(results.map(|it| storage_of_result(it.ptr_value.cast()))),
                expressions,
                predicate,
            }
        }
    }
}

/// The table of an open index.
#[inline]
pub fn table_of(index: Rel<'_>) -> Oid {
    // SAFETY: an open index keeps its row.
    unsafe { (*(*index.raw()).rd_index).indrelid }
}

/// Whether an open index has ever been hidden from old snapshots.
#[inline]
pub fn checks_xmin(index: Rel<'_>) -> bool {
    // SAFETY: an open index keeps its row.
    unsafe { (*(*index.raw()).rd_index).indcheckxmin }
}

/// Copies of an index's expressions and of its predicate, or nulls, as they were written.
pub fn written_trees(index: Rel<'_>) -> [*mut Node; 2] {
    use pg_sys::{Anum_pg_index_indexprs as KEYS, Anum_pg_index_indpred as PREDICATE};
    // SAFETY: an open index keeps its row of `pg_index`, and both fields hold trees.
    [KEYS, PREDICATE].map(|field| unsafe {
        let (row, mut is_null) = ((*index.raw()).rd_indextuple, false);
        let text = pg_sys::SysCacheGetAttr(INDEX_CACHE, row, field as i16, &mut is_null);
        match is_null {
            true => std::ptr::null_mut(),
            false => pg_sys::stringToNode(pg_sys::text_to_cstring(text.cast_mut_ptr())).cast(),
        }
    })
}

/// # Safety
/// `tree` must be null or an expression over `table`.
unsafe fn columns_in(tree: *mut Node, table: Rel<'_>) -> Vec<Column> {
    let mut used = std::ptr::null_mut();
    // SAFETY: the set holds column numbers, shifted past the system columns.
    unsafe {
        pg_sys::pull_varattnos(tree, 1, &mut used);
        let lowest = pg_sys::FirstLowInvalidHeapAttributeNumber;
        let uses = |column: Column| pg_sys::bms_is_member(i32::from(column) - lowest, used);
        let whole_row = uses(0);
        (1..=table.column_count())
            .filter(|&column| whole_row || uses(column))
            .collect()
    }
}

/// # Safety
/// `expression` must be valid.
unsafe fn storage_of_result(expression: *const Node) -> Storage {
    let (mut len, mut by_value) = (0, false);
    // SAFETY: every expression has a type.
    unsafe { pg_sys::get_typlenbyval(pg_sys::exprType(expression), &mut len, &mut by_value) };
    Storage { len, by_value }
}
