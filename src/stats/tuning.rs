//! What all backends know of a table's updates, in order to make room and to call VACUUM in time.
//! It lies beside the table's counters, but is neither shown, reset nor saved.

use super::slots::{FIRST_TUNING, LAST_USED, Slot};
use super::{is_mapped, slots};
use crate::pg::shmem;
use pgrx::pg_sys::Oid;
use std::ops::Index;
use std::sync::atomic::AtomicU64;

/// The words of a [`TuningState`]. Those that every write reads come first, so that they share no
/// cache line with those that every WARM update changes.
#[derive(Clone, Copy)]
pub enum Tuning {
    /// The room that the table is making, and what its moves have cost since it began to.
    LearnedFillfactor,
    CostOfMoves,
    /// The tally of its latest updates, and the most room that any of them lacked.
    Window,
    Shortfall,
    /// An estimate of its free space.
    Spare,
    /// The next block to look at for space that rows have left.
    Hand,
    /// VACUUMs that swept the indexes.
    Sweeps,
    /// Updates whose stale entries await VACUUM.
    Unswept,
    /// Those of them whose pruned version was put back on the count of dead tuples.
    Restored,
}

const _: () = assert!(FIRST_TUNING + (Tuning::Restored as usize) < LAST_USED);

pub struct TuningState(pub(super) &'static Slot);

impl TuningState {
    /// `None` if the table has none yet, or if the memory is not mapped and `may_map` is false.
    pub fn of(table: Oid, may_map: bool) -> Option<Self> {
        let slots = (may_map || is_mapped()).then(slots)??;
        slots.of(shmem::table_id(table)).next().map(Self)
    }
}

impl Index<Tuning> for TuningState {
    type Output = AtomicU64;

    #[inline]
    fn index(&self, word: Tuning) -> &AtomicU64 {
        &self.0[FIRST_TUNING + word as usize]
    }
}
