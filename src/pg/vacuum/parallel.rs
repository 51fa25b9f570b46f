//! The server's parallel vacuum of indexes, with some of them kept for ourselves.
//!
//! Its workers know only dead pointers. It leaves to the leader the indexes that say they can't
//! be vacuumed in parallel, once the workers have started. So ours say that for the moment, and
//! lead its call to us.

use super::{IndexStats, Vacuum};
use crate::pg::compat::vacuum as compat;
use crate::pg::{Local, Rel};
use pgrx::{pg_guard, pg_sys};
use std::cell::Cell;
use std::ffi::c_void;
use warm_format::{Block, Offset};

/// One round's workers. The backend is in parallel mode until they have [run](Self::run).
pub struct Team<'a> {
    vacuum: &'a Vacuum<'a>,
    state: *mut pg_sys::ParallelVacuumState,
    /// The server points into this.
    indexes: Vec<pg_sys::Relation>,
}

impl<'a> Team<'a> {
    /// `None` unless the options, the settings and the sizes of `indexes` allow for workers, and
    /// `spare_bytes` for so many dead `pointers` on so many `pages`. `indexes` must be all of the
    /// table's ready ones in the order of their oids, as each worker will list them.
    pub fn new(
        vacuum: &'a Vacuum<'a>,
        indexes: &[Rel<'a>],
        (pages, pointers): (usize, usize),
        spare_bytes: usize,
    ) -> Option<Self> {
        let (table, params) = (vacuum.table, &vacuum.params);
        let is_temporary =
            table.class(|class| class.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP);
        let fits = compat::shared_dead_bytes(pages, pointers) <= spare_bytes;
        let size = compat::shared_dead_size(pages, pointers)
            .filter(|_| params.nworkers >= 0 && indexes.len() > 1 && !is_temporary && fits)?;
        let is_verbose = params.options & pg_sys::VACOPT_VERBOSE != 0;
        let level = [pg_sys::DEBUG2, pg_sys::INFO][usize::from(is_verbose)] as i32;
        let mut indexes: Vec<_> = indexes.iter().map(|index| index.raw()).collect();
        let (all, count) = (indexes.as_mut_ptr(), indexes.len() as i32);
        // SAFETY: all are open and locked for `'a`, and the array is kept with the state.
        let state = unsafe {
            let (table, ring) = (table.raw(), vacuum.strategy.0);
            pg_sys::parallel_vacuum_init(table, all, count, params.nworkers, size, level, ring)
        };
        (!state.is_null()).then_some(Self {
            vacuum,
            state,
            indexes,
        })
    }

    /// Blocks and offsets must ascend.
    pub fn add_dead(&mut self, block: Block, offsets: &[Offset]) {
        // SAFETY: the state was made for all the round's pointers.
        unsafe { compat::share_dead(self.state, block, offsets) }
    }

    /// Deletes the dead pointers' entries from every index, except that `own` is called with the
    /// place of each that is `kept`. Those must be hooked. Returns the results for the others.
    pub fn run(self, kept: &[usize], mut own: impl FnMut(usize)) -> Vec<Option<IndexStats>> {
        let mut results = vec![std::ptr::null_mut(); self.indexes.len()];
        let rows = self.vacuum.table.class(|class| class.reltuples);
        // SAFETY: the indexes are open, with routines of our own. `leader` outlives the call
        // that uses it, and there is a result for each index.
        unsafe {
            let diverted = kept.iter().map(|&at| Diverted::new(self.indexes[at], at));
            let mut leader = LeaderIndexes {
                diverted: diverted.collect(),
                own: &mut own,
            };
            LEADER.set((&raw mut leader).cast());
            pg_sys::parallel_vacuum_bulkdel_all_indexes(self.state, rows as _, 0);
            pg_sys::parallel_vacuum_end(self.state, results.as_mut_ptr());
        }
        let results = results.into_iter().enumerate();
        results
            .map(|(at, stats)| (!kept.contains(&at)).then_some(IndexStats(stats)))
            .collect()
    }
}

struct LeaderIndexes<'a> {
    diverted: Vec<Diverted>,
    own: &'a mut dyn FnMut(usize),
}

/// The running [`LeaderIndexes`]. Only a diverted index leads here, and each belongs to it.
static LEADER: Local<Cell<*mut c_void>> = Local::new(Cell::new(std::ptr::null_mut()));

/// An index whose routine leads to [`bulk_delete`] until this is dropped.
struct Diverted {
    index: pg_sys::Relation,
    at: usize,
    options: u8,
    bulk_delete: pg_sys::ambulkdelete_function,
}

impl Diverted {
    /// # Safety
    /// The index must be hooked, and stay open for as long as the result lives.
    unsafe fn new(index: pg_sys::Relation, at: usize) -> Self {
        // SAFETY: a hooked index's routine is our own copy.
        let routine = unsafe { &mut *(*index).rd_indam.cast::<pg_sys::IndexAmRoutine>() };
        let none = pg_sys::VACUUM_OPTION_NO_PARALLEL as u8;
        Self {
            index,
            at,
            options: std::mem::replace(&mut routine.amparallelvacuumoptions, none),
            bulk_delete: routine.ambulkdelete.replace(bulk_delete),
        }
    }
}

impl Drop for Diverted {
    fn drop(&mut self) {
        // SAFETY: as in `new`. After an error the index stays open until the abort.
        let routine = unsafe { &mut *(*self.index).rd_indam.cast::<pg_sys::IndexAmRoutine>() };
        (routine.amparallelvacuumoptions, routine.ambulkdelete) = (self.options, self.bulk_delete);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn bulk_delete(
    info: *mut pg_sys::IndexVacuumInfo,
    _stats: *mut pg_sys::IndexBulkDeleteResult,
    _is_dead: pg_sys::IndexBulkDeleteCallback,
    _dead: *mut c_void,
) -> *mut pg_sys::IndexBulkDeleteResult {
    // SAFETY: `Team::run` is calling. The server reads and frees the result.
    unsafe {
        let leader = &mut *LEADER.get().cast::<LeaderIndexes<'_>>();
        let place = (leader.diverted.iter()).position(|each| each.index == (*info).index);
        let at = (leader.diverted.swap_remove(place.expect("it was diverted"))).at;
        (leader.own)(at);
        pg_sys::palloc0(size_of::<pg_sys::IndexBulkDeleteResult>()).cast()
    }
}
