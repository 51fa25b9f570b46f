//! Facts about each warm table and its indexes, kept until an invalidation.

use super::definition::{Blocker, Definition};
use crate::pg::datum::Form;
use crate::pg::expr::Program;
use crate::pg::local::{Local, Pool};
use crate::pg::relation::{OpenIndex, Rel};
use crate::pg::row::RowReader;
use crate::pg::{catalog, suspension};
use crate::stats::Counters;
use pgrx::pg_sys::Oid;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::rc::Rc;
use warm_format::Block;
use warm_format::columns::{Column, Mask};

pub struct IndexFacts {
    definition: Definition,
    pub blocker: Option<Blocker>,
    /// See [`Definition::stale_mask`].
    pub mask: Mask,
    pub programs: Pool<Program>,
    /// A leaf, and how often the latest scans have met stale entries there.
    pub stepped_over: Cell<(Block, usize)>,
}

impl Deref for IndexFacts {
    type Target = Definition;

    #[inline]
    fn deref(&self) -> &Definition {
        &self.definition
    }
}

pub struct TableFacts {
    oid: Oid,
    /// In the order of their oids, in which the executor writes them.
    pub indexes: Vec<IndexFacts>,
    /// Every column that an index depends on, in order.
    pub indexed_columns: Vec<Column>,
    /// The form of each of the table's columns.
    pub forms: Vec<Form>,
    /// pg_repack builds its copies in its own schema, and then puts their files
    /// under the original table whatever its access method.
    pub is_repack_copy: bool,
    /// False once no suspension was found: a new one invalidates these facts.
    may_be_suspended: Cell<bool>,
    pub counters: Counters,
    pub readers: Pool<RowReader>,
}

impl TableFacts {
    #[inline]
    pub fn index(&self, oid: Oid) -> Option<&IndexFacts> {
        let found = self
            .indexes
            .binary_search_by_key(&oid.to_u32(), |index| index.oid.to_u32());
        found.ok().map(|at| &self.indexes[at])
    }

    /// Whether an adoption or a release needs every update to be an ordinary one.
    #[inline]
    pub fn is_suspended(&self) -> bool {
        if self.may_be_suspended.get() {
            self.may_be_suspended
                .set(suspension::is_suspended(self.oid));
        }
        self.may_be_suspended.get()
    }

    /// Whether any index can hold stale entries.
    pub fn may_be_stale(&self) -> bool {
        self.indexes.iter().any(|index| !index.mask.is_empty())
    }
}

struct Cache {
    /// `None` while the facts are being gathered.
    tables: BTreeMap<u32, Option<Rc<TableFacts>>>,
    table_of_index: BTreeMap<u32, u32>,
    /// The relations of the composite types in any table's keys.
    composites: BTreeSet<u32>,
}

static CACHE: Local<RefCell<Cache>> = Local::new(RefCell::new(Cache {
    tables: BTreeMap::new(),
    table_of_index: BTreeMap::new(),
    composites: BTreeSet::new(),
}));
static LATEST: Local<Cell<Option<Rc<TableFacts>>>> = Local::new(Cell::new(None));

pub fn init() {
    catalog::on_invalidation(forget);
}

/// The facts, if they are at hand. This calls no server code.
#[inline]
pub fn cached(table: Oid) -> Option<Rc<TableFacts>> {
    let latest = LATEST.take().filter(|facts| facts.oid == table);
    let facts = latest.or_else(|| CACHE.borrow().tables.get(&table.to_u32())?.clone());
    LATEST.set(facts.clone());
    facts
}

/// The facts about a locked warm table. Its open indexes are armed on return.
#[inline]
pub fn facts(table: Rel<'_>) -> Rc<TableFacts> {
    cached(table.oid()).unwrap_or_else(|| gather(table, None))
}

/// The same, with the index of a running scan among them. On a standby, replay
/// takes an index off its table's list without waiting for those who scan it.
#[inline]
pub fn facts_for_scan(table: Rel<'_>, index: Rel<'_>) -> Rc<TableFacts> {
    cached(table.oid())
        .filter(|facts| facts.index(index.oid()).is_some())
        .unwrap_or_else(|| gather(table, Some(index.oid())))
}

/// Reading the catalogs may bring an invalidation of this very table. The
/// result then serves this call, as the executor's own list of indexes does,
/// but is not kept.
#[cold]
fn gather(table: Rel<'_>, scanned: Option<Oid>) -> Rc<TableFacts> {
    crate::pg::lock_order::may_wait();
    let key = table.oid().to_u32();
    LATEST.set(None);
    CACHE.borrow_mut().tables.insert(key, None);
    let mut oids = table.index_oids();
    oids.extend(scanned);
    oids.sort_unstable_by_key(|oid| oid.to_u32());
    oids.dedup();
    CACHE
        .borrow_mut()
        .table_of_index
        .extend(oids.iter().map(|oid| (oid.to_u32(), key)));

    let describe = |index: OpenIndex| {
        let definition = catalog::definition(table, index.rel());
        let composites = definition
            .composites
            .iter()
            .map(|each| each.relation.to_u32());
        CACHE.borrow_mut().composites.extend(composites);
        crate::am::arm(index.rel(), &definition);
        IndexFacts {
            blocker: definition.blocker(),
            mask: definition.stale_mask(),
            programs: Pool::new(),
            stepped_over: Cell::new((0, 0)),
            definition,
        }
    };
    let indexes: Vec<IndexFacts> = oids
        .into_iter()
        .filter_map(OpenIndex::for_definition)
        .map(describe)
        .collect();
    let mut indexed_columns: Vec<Column> = indexes
        .iter()
        .flat_map(|index| &index.columns)
        .copied()
        .collect();
    indexed_columns.sort_unstable();
    indexed_columns.dedup();

    let facts = Rc::new(TableFacts {
        oid: table.oid(),
        indexes,
        indexed_columns,
        forms: (1..=table.column_count())
            .map(|column| table.form(column))
            .collect(),
        is_repack_copy: table.schema() == "repack" && table.name().starts_with("table_"),
        may_be_suspended: Cell::new(true),
        counters: Counters::of(table.oid()),
        readers: Pool::new(),
    });
    if let Some(slot) = CACHE.borrow_mut().tables.get_mut(&key) {
        *slot = Some(Rc::clone(&facts));
    }
    facts
}

/// An index's invalidation counts as its table's: it may have disarmed the index.
pub fn forget(relation: Oid) {
    LATEST.set(None);
    let mut cache = CACHE.borrow_mut();
    if relation == Oid::INVALID || cache.composites.contains(&relation.to_u32()) {
        cache.composites.clear();
        cache.tables.clear();
        cache.table_of_index.clear();
    } else {
        let table = cache.table_of_index.remove(&relation.to_u32());
        cache.tables.remove(&table.unwrap_or(relation.to_u32()));
    }
}
