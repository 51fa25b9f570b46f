//! What a table's VACUUM, updaters and scans tell each other through shared memory.
//!
//! Tables and blocks share places by a hash. Every signal asks for more care, so one
//! that was meant for another costs only time.

mod recent;

pub use recent::{Claim, EntryName, MOST_WORDS, RECENT_TABLES, RecentEntries, Recorded};

use crate::version::follows;
use crate::{Host, Safeguard};
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use warm_format::{Block, Xid};

pub const STAMPS: usize = 1 << 17;

/// A stamp is the clock's value at a link. The clock ticks when a round of VACUUM begins.
pub type Slot = [AtomicU64; 5];
/// Grows before notes are removed.
const GENERATION: usize = 0;
/// The next transaction id when it last did.
const FREED_AT: usize = 1;
/// The stamp of the latest link on any page.
const LINKED: usize = 2;
/// The same, by an updater that could not stamp its block or record its entry.
const LINKED_SOMEWHERE: usize = 3;
/// A bit for each table of recent entries in which updaters are to record theirs.
const RECORDING: usize = 4;

/// One table's signals.
#[derive(Clone, Copy)]
pub struct Signals<H> {
    first_stamp: usize,
    clock: &'static AtomicU64,
    slot: &'static Slot,
    host: PhantomData<H>,
}

impl<H: Host> Signals<H> {
    #[inline]
    pub fn new(first_stamp: usize, clock: &'static AtomicU64, slot: &'static Slot) -> Self {
        Self {
            first_stamp,
            clock,
            slot,
            host: PhantomData,
        }
    }

    /// No buffer may be locked.
    #[inline]
    pub(crate) fn stamps(self) -> Stamps<H> {
        Stamps {
            signals: self,
            blocks: H::stamps(),
        }
    }

    /// Tells the running scans that notes are about to go, whose stale entries they may hold.
    pub(crate) fn warn_scans(self) {
        if H::keeps(Safeguard::Generation) {
            H::raise(&self.slot[FREED_AT], H::next_xid());
            H::access(self.generation(), |word| word.fetch_add(1, SeqCst));
        }
    }

    #[inline]
    pub(crate) fn generation(self) -> &'static AtomicU64 {
        &self.slot[GENERATION]
    }

    /// False if no note has gone under any scan of a snapshot with this `xmax`. Ask after
    /// looking for the note.
    #[inline]
    pub fn may_have_freed_since(self, xmax: Xid) -> bool {
        let freed_at = H::load_after_look(&self.slot[FREED_AT]);
        freed_at != 0 && !follows(xmax, freed_at as Xid)
    }
}

/// The stamps of one table's blocks.
#[derive(Clone, Copy)]
pub(crate) struct Stamps<H> {
    signals: Signals<H>,
    blocks: Option<&'static [AtomicU64; STAMPS]>,
}

impl<H: Host> Stamps<H> {
    #[inline]
    fn of(self, block: Block) -> Option<&'static AtomicU64> {
        Some(&self.blocks?[(self.signals.first_stamp + block as usize) % STAMPS])
    }

    /// Records a link, under the lock of its page. A VACUUM that has read the page has then
    /// moved the clock, and sees the stamp by the time that the link can matter to it.
    #[inline]
    pub fn stamp(self, block: Block) {
        let (slot, now) = (self.signals.slot, H::load(self.signals.clock));
        let own = self.of(block).unwrap_or(&slot[LINKED_SOMEWHERE]);
        for stamp in [own, &slot[LINKED]] {
            if H::load(stamp) < now && H::keeps(Safeguard::Stamp) {
                H::raise(stamp, now);
            }
        }
    }

    /// Call this before reading the pages that will be asked about.
    pub fn begin_round(self) -> NewStamps<H> {
        NewStamps {
            stamps: self,
            since: H::access(self.signals.clock, |clock| clock.fetch_add(1, SeqCst)) + 1,
        }
    }
}

/// The stamps made since a round of VACUUM began.
#[derive(Clone, Copy)]
pub struct NewStamps<H> {
    stamps: Stamps<H>,
    since: u64,
}

impl<H: Host> NewStamps<H> {
    #[inline]
    fn is_new(&self, stamp: &AtomicU64) -> bool {
        H::load(stamp) >= self.since
    }

    #[inline]
    fn may_be_anywhere(&self) -> bool {
        self.is_new(&self.stamps.signals.slot[LINKED_SOMEWHERE]) && H::keeps(Safeguard::Unmapped)
    }

    #[inline]
    pub(crate) fn may_be_on(&self, block: Block) -> bool {
        let is_stamped = || self.stamps.of(block).is_none_or(|stamp| self.is_new(stamp));
        self.is_new(&self.stamps.signals.slot[LINKED]) && (self.may_be_anywhere() || is_stamped())
    }
}
