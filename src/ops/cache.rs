//! Facts about each warm table and its indexes, kept until an invalidation.

use crate::index::TableFacts;
use crate::kinds;
use crate::pg::{Local, Open, Rel, catalog};
use pgrx::pg_sys::Oid;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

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
#[inline(always)]
pub fn cached(table: Oid) -> Option<Rc<TableFacts>> {
    let latest = LATEST.take().filter(|facts| facts.oid == table);
    let facts = latest.or_else(|| look_up(table));
    LATEST.set(facts.clone());
    facts
}

#[inline(never)]
fn look_up(table: Oid) -> Option<Rc<TableFacts>> {
    CACHE.borrow().tables.get(&table.to_u32())?.clone()
}

/// Whether the facts are at hand, and pass a `test` that calls no server code.
#[inline]
pub fn is_cached_with(table: Oid, test: impl FnOnce(&TableFacts) -> bool) -> bool {
    cached(table).is_some_and(|facts| test(&facts))
}

/// The facts about a locked warm table.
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
    let owners = oids.iter().map(|oid| (oid.to_u32(), key));
    CACHE.borrow_mut().table_of_index.extend(owners);

    let describe = |index: Open| {
        let facts = kinds::describe(table, index.rel());
        let composites = facts.composites.iter().flatten();
        (CACHE.borrow_mut().composites).extend(composites.map(|each| each.relation.to_u32()));
        facts
    };
    let indexes = oids.into_iter().filter_map(Open::unlocked).map(describe);
    let facts = Rc::new(TableFacts::new(table, indexes.collect()));
    if let Some(slot) = CACHE.borrow_mut().tables.get_mut(&key) {
        *slot = Some(Rc::clone(&facts));
    }
    facts
}

/// An index's invalidation counts as its table's: it may have unhooked the index.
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
