//! Reading an index's definition, and the one catalog change that a build makes.

use super::datum::Form;
use super::memory::Scratch;
use super::relation::Rel;
use super::tree::{Function, Tree};
use super::types::Composite;
use super::{compat, list_cells, types};
use crate::catalog::format::Format;
use crate::index::code::{self, Code, format_1};
use crate::index::definition::{Definition, Kind};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Node, Oid};
use warm_format::columns::Column;

const INDEX_CACHE: i32 = pg_sys::SysCacheIdentifier::INDEXRELID as i32;

/// Describes `index`, reading only catalogs. Nothing is evaluated, not even a constant.
pub fn definition(table: Rel<'_>, index: Rel<'_>) -> Definition {
    let _scratch = Scratch::enter();
    let kind = match index.class(|class| class.relam) {
        pg_sys::BTREE_AM_OID => Kind::Btree,
        pg_sys::HASH_AM_OID => Kind::Hash,
        pg_sys::BRIN_AM_OID => Kind::Brin,
        _ => Kind::Other,
    };
    // SAFETY: the index is open, so its row of `pg_index` stays in place, with
    // one key number for each column. The trees live in the scratch.
    unsafe {
        let row = (*index.raw()).rd_index;
        let numbers = std::slice::from_raw_parts(
            (&raw const (*row).indkey.values).cast::<i16>(),
            (*row).indnatts as usize,
        );
        let sources: Vec<Option<Column>> = numbers
            .iter()
            .map(|&n| (n > 0).then_some(n as Column))
            .collect();
        let key_count = (*row).indnkeyatts as usize;

        // As written: simplifying would hide a user's function by inlining it.
        let written = written_trees(index);
        let trees = written.map(|tree| (!tree.is_null()).then(|| Tree::read(tree)));
        let key_code = trees[0].as_ref().map_or(Code::None, code::of_keys);
        let predicate_code = trees[1].as_ref().map_or(Code::None, code::of_predicate);
        let code = key_code.max(predicate_code);
        let composites_of =
            |at: usize| types::composites_in(compat::attribute(index, at as Column + 1).atttypid);
        // Only a btree's columns have the types of its keys.
        let composites: Vec<_> = (0..key_count).map(composites_of).collect();

        let mut columns: Vec<Column> = sources.iter().flatten().copied().collect();
        add_columns(written[0], table, &mut columns);
        let key_columns = columns.clone();
        add_columns(written[1], table, &mut columns);
        columns.sort_unstable();
        columns.dedup();

        let mut results = list_cells(written[0].cast())
            .iter()
            .map(|cell| form_of_result(cell.ptr_value.cast()));
        let given_forms = sources
            .iter()
            .map(|source| {
                source.map_or_else(
                    || results.next().expect("an expression for each gap"),
                    |column| table.form(column),
                )
            })
            .collect();

        Definition {
            oid: index.oid(),
            kind,
            code,
            key_code,
            predicate_code,
            key_columns,
            is_valid: (*row).indisvalid && (*row).indisready,
            is_ready: (*row).indisready,
            is_unique: (*row).indisunique,
            is_deferrable: !(*row).indimmediate,
            is_exclusion: (*row).indisexclusion,
            is_partial: !written[1].is_null(),
            has_format_1_code: trees.iter().flatten().all(format_1::admits),
            awaits_upgrade: Format::of(table).unwrap_or(Format::NEWEST) < Format::Two
                && (*row).indisunique
                && !trees.iter().flatten().all(format_1::admits_in_unique),
            equal_is_identical: (0..key_count)
                .map(|at| kind != Kind::Btree || equal_is_identical(index, at))
                .collect(),
            bytes_decide: (0..key_count)
                .map(|at| {
                    let is_copied = sources[at].is_some() || code <= Code::Steady;
                    kind == Kind::Btree
                        && is_copied
                        && equality_may_change(index, at, &composites[at])
                })
                .collect(),
            composites: composites.concat(),
            stored_forms: (1..=index.column_count())
                .map(|column| index.form(column))
                .collect(),
            given_forms,
            sources,
            columns,
        }
    }
}

/// Copies of an index's expressions and of its predicate, or nulls, as they were written.
pub fn written_trees(index: Rel<'_>) -> [*mut Node; 2] {
    let fields = [
        pg_sys::Anum_pg_index_indexprs,
        pg_sys::Anum_pg_index_indpred,
    ];
    // SAFETY: both fields hold trees.
    fields.map(|field| unsafe { written_tree(index, field) })
}

/// # Safety
/// `field` must be a field of `pg_index` that holds a tree.
unsafe fn written_tree(index: Rel<'_>, field: u32) -> *mut Node {
    let mut is_null = false;
    // SAFETY: an open index keeps its row of `pg_index`.
    unsafe {
        let text = pg_sys::SysCacheGetAttr(
            INDEX_CACHE,
            (*index.raw()).rd_indextuple,
            field as i16,
            &mut is_null,
        );
        if is_null {
            return std::ptr::null_mut();
        }
        pg_sys::stringToNode(pg_sys::text_to_cstring(text.cast_mut_ptr())).cast()
    }
}

/// # Safety
/// `tree` must be null or an expression over `table`.
unsafe fn add_columns(tree: *mut Node, table: Rel<'_>, columns: &mut Vec<Column>) {
    let mut used = std::ptr::null_mut();
    // SAFETY: the set holds column numbers, shifted past the system columns.
    unsafe {
        pg_sys::pull_varattnos(tree, 1, &mut used);
        let uses = |column: Column| {
            pg_sys::bms_is_member(
                i32::from(column) - pg_sys::FirstLowInvalidHeapAttributeNumber,
                used,
            )
        };
        if !used.is_null() {
            let whole_row = uses(0);
            columns.extend((1..=table.column_count()).filter(|&column| whole_row || uses(column)));
        }
    }
}

/// # Safety
/// `expression` must be valid.
unsafe fn form_of_result(expression: *const Node) -> Form {
    let mut form = Form {
        len: 0,
        by_value: false,
    };
    // SAFETY: every expression has a type.
    unsafe {
        pg_sys::get_typlenbyval(
            pg_sys::exprType(expression),
            &mut form.len,
            &mut form.by_value,
        )
    };
    form
}

/// Whether values that a btree column calls equal always have the same bytes.
///
/// The operator class's own claim, `equalimage`, won't do: `bpchar` makes it,
/// and ignores trailing blanks.
fn equal_is_identical(index: Rel<'_>, at: usize) -> bool {
    use pg_sys::*;
    // SAFETY: `at` is a key column of an open btree.
    unsafe {
        match index_getprocid(index.raw(), at as i16 + 1, BTORDER_PROC as u16).to_u32() {
            F_BTINT2CMP | F_BTINT4CMP | F_BTINT8CMP | F_BTOIDCMP | F_BTBOOLCMP | F_BTCHARCMP
            | F_DATE_CMP | F_TIME_CMP | F_TIMESTAMP_CMP | F_TIMESTAMPTZ_CMP | F_UUID_CMP
            | F_ENUM_CMP | F_BYTEACMP | F_CASH_CMP | F_PG_LSN_CMP | F_XID8CMP
            | F_BTTEXT_PATTERN_CMP => true,
            F_BTTEXTCMP | F_BTNAMECMP => {
                let collation = *(*index.raw()).rd_indcollation.add(at);
                collation != Oid::INVALID && get_collation_isdeterministic(collation)
            }
            _ => false,
        }
    }
}

/// Whether DDL can change what a btree column calls equal. Not counted is a column
/// that is deduplicated: it has promised that equal values are alike.
fn equality_may_change(index: Rel<'_>, at: usize, composites: &[Composite]) -> bool {
    // SAFETY: `at` is a key column of an open btree.
    let [order, equal_image] =
        [pg_sys::BTORDER_PROC, pg_sys::BTEQUALIMAGE_PROC].map(|number| unsafe {
            pg_sys::index_getprocid(index.raw(), at as i16 + 1, number as u16)
        });
    !composites.is_empty() || !Function(order).is_built_in() && equal_image == Oid::INVALID
}

/// Whether an open index must not be used by a snapshot that began at `xmin`.
pub fn is_hidden_from(index: Rel<'_>, xmin: pg_sys::TransactionId) -> bool {
    // SAFETY: an open index keeps its row of `pg_index`.
    unsafe {
        let index = &*index.raw();
        (*index.rd_index).indcheckxmin
            && !pg_sys::TransactionIdPrecedes(
                pg_sys::HeapTupleHeaderGetXmin((*index.rd_indextuple).t_data),
                xmin,
            )
    }
}

/// Hides an index from the snapshots that are older than this transaction.
pub fn hide_from_older_snapshots(index: Rel<'_>) {
    let mode = pg_sys::RowExclusiveLock as pg_sys::LOCKMODE;
    // SAFETY: changes a copy of the index's row, which its lock protects. The
    // row is rewritten even if the flag is set, since its xmin is the limit.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::IndexRelationId, mode);
        let row = compat::syscache_copy(INDEX_CACHE, index.oid());
        (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row)).indcheckxmin = true;
        pg_sys::CatalogTupleUpdate(catalog, &raw mut (*row).t_self, row);
        pg_sys::table_close(catalog, mode);
    }
}

/// Whether REINDEX, or a rewrite of the table, is rebuilding this index.
pub fn is_being_rebuilt(index: Rel<'_>) -> bool {
    // SAFETY: reads this backend's state, which parallel workers inherit.
    unsafe { pg_sys::ReindexIsProcessingIndex(index.oid()) }
}

/// Calls `forget` whenever a relation's cache entry is invalidated; with an
/// invalid oid if all are, or if a cast has come or gone.
pub fn on_invalidation(forget: fn(Oid)) {
    #[pg_guard]
    unsafe extern "C-unwind" fn callback(forget: pg_sys::Datum, oid: Oid) {
        // SAFETY: the argument is the function registered below.
        unsafe { std::mem::transmute::<usize, fn(Oid)>(forget.value())(oid) }
    }
    #[pg_guard]
    unsafe extern "C-unwind" fn for_casts(forget: pg_sys::Datum, _cache: i32, _hash: u32) {
        // SAFETY: the same argument.
        unsafe { callback(forget, Oid::INVALID) }
    }
    let (casts, forget) = (
        pg_sys::SysCacheIdentifier::CASTSOURCETARGET,
        (forget as usize).into(),
    );
    // SAFETY: libraries are never unloaded.
    unsafe {
        pg_sys::CacheRegisterRelcacheCallback(Some(callback), forget);
        pg_sys::CacheRegisterSyscacheCallback(casts as i32, Some(for_casts), forget);
    }
}

/// Has every backend rebuild all its cache entries once this transaction commits.
pub fn invalidate_every_relation() {
    // SAFETY: may be called at any time in a transaction.
    unsafe { pg_sys::CacheInvalidateRelcacheAll() }
}
