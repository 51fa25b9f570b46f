//! What a table's VACUUM, updaters and scans tell each other through shared memory.
//!
//! Tables and blocks share places by a hash. Every signal asks for more care, so one
//! that was meant for another costs only time.

mod ledger;

pub use ledger::{Claim, EntryName, Ledger, Recorded};

use crate::pg::local::Local;
use crate::pg::shmem;
use crate::pg::visibility::{follows, next_full_xid};
use crate::testing;
use pgrx::pg_sys::Oid;
use std::cell::OnceCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use warm_format::{Block, Xid};

const SLOTS: usize = 256;
const STAMPS: usize = 1 << 17;

/// A stamp is the clock's value at a link. The clock ticks when a round of VACUUM begins.
type Slot = [AtomicU64; 5];
/// Grows before notes are removed.
const GENERATION: usize = 0;
/// The next transaction id when it last did.
const FREED_AT: usize = 1;
/// The stamp of the latest link on any page.
const LINKED: usize = 2;
/// The same, by an updater that could not stamp its block or record its entry.
const LINKED_SOMEWHERE: usize = 3;
/// A bit for each ledger in which updaters are to record their entries.
const LEDGERS_OPEN: usize = 4;

fn board() -> Option<&'static [AtomicU64]> {
    static BOARD: Local<OnceCell<Option<&'static [AtomicU64]>>> = Local::new(OnceCell::new());
    *BOARD.get_or_init(|| shmem::fixed_words(c"warm_am signals 256x5+1", SLOTS * 5 + 1))
}

fn block_stamps() -> Option<&'static [AtomicU64]> {
    static BLOCKS: Local<OnceCell<Option<&'static [AtomicU64]>>> = Local::new(OnceCell::new());
    (*BLOCKS.get_or_init(|| shmem::shared_words(c"warm_am stamps 131072", STAMPS, None)))
        .filter(|_| !testing::is_mode("no_stamps"))
}

/// One table's signals.
#[derive(Clone, Copy)]
pub struct Signals {
    table: u64,
    clock: &'static AtomicU64,
    slot: &'static Slot,
}

impl Signals {
    /// `None` for every process alike, if the server has no memory to spare. No buffer may
    /// be locked.
    #[inline]
    pub fn of(table: Oid) -> Option<Self> {
        let ((slots, [clock]), table) = (board()?.as_chunks(), shmem::table_id(table)) else {
            unreachable!("one word follows the slots")
        };
        let slot = &slots[shmem::scatter(table) % SLOTS];
        Some(Self { table, clock, slot })
    }

    /// No buffer may be locked.
    #[inline]
    pub fn marker(self) -> Marker {
        Marker {
            signals: self,
            blocks: block_stamps(),
        }
    }

    /// Tells the running scans that notes are about to go, whose stale entries they may hold.
    pub fn announce_freeing(self) {
        if !testing::is_disabled("generation") {
            self.slot[FREED_AT].fetch_max(next_full_xid(), SeqCst);
            self.slot[GENERATION].fetch_add(1, SeqCst);
        }
    }

    /// False if no note has gone under any scan of a snapshot with this `xmax`. Ask after
    /// looking for the note.
    #[inline]
    pub fn may_have_freed_since(self, xmax: Xid) -> bool {
        fence(Acquire);
        let freed_at = self.slot[FREED_AT].load(Relaxed);
        freed_at != 0 && !follows(xmax, freed_at as Xid)
    }
}

/// Tells a scan whether notes have been removed since it began to read its index.
#[derive(Clone, Copy)]
pub struct Watch {
    generation: &'static AtomicU64,
    began: u64,
}

impl Watch {
    /// Without signals, VACUUM outwaits the scan.
    #[inline]
    pub fn begin(signals: Option<Signals>) -> Self {
        static NEVER: AtomicU64 = AtomicU64::new(0);
        let mut watch = Self {
            generation: signals.map_or(&NEVER, |signals| &signals.slot[GENERATION]),
            began: 0,
        };
        watch.restart();
        watch
    }

    /// The scan holds no entry.
    #[inline]
    pub fn restart(&mut self) {
        self.began = self.generation.load(Acquire);
    }

    /// Ask after looking for the note, or at the visibility map.
    #[inline]
    pub fn is_overtaken(self) -> bool {
        fence(Acquire);
        self.generation.load(Relaxed) != self.began
    }
}

/// The stamps of one table's blocks.
#[derive(Clone, Copy)]
pub struct Marker {
    signals: Signals,
    blocks: Option<&'static [AtomicU64]>,
}

impl Marker {
    #[inline]
    fn stamp_of(self, block: Block) -> Option<&'static AtomicU64> {
        Some(&self.blocks?[(shmem::scatter(self.signals.table) + block as usize) % STAMPS])
    }

    /// Records a link, under the lock of its page. A VACUUM that has read the page has then
    /// moved the clock, and sees the stamp by the time that the link can matter to it.
    #[inline]
    pub fn mark(self, block: Block) {
        let (slot, now) = (self.signals.slot, self.signals.clock.load(Acquire));
        let own = self.stamp_of(block).unwrap_or(&slot[LINKED_SOMEWHERE]);
        for stamp in [own, &slot[LINKED]] {
            if stamp.load(Acquire) < now && !testing::is_disabled("marks") {
                stamp.fetch_max(now, SeqCst);
            }
        }
    }

    /// Call this before reading the pages that will be asked about.
    pub fn begin_round(self) -> Marks {
        let since = self.signals.clock.fetch_add(1, SeqCst) + 1;
        Marks {
            marker: self,
            since,
        }
    }
}

/// The links made since a round of VACUUM began.
#[derive(Clone, Copy)]
pub struct Marks {
    marker: Marker,
    since: u64,
}

impl Marks {
    #[inline]
    fn is_new(self, stamp: &AtomicU64) -> bool {
        stamp.load(Acquire) >= self.since
    }

    pub fn may_be_any(self) -> bool {
        self.is_new(&self.marker.signals.slot[LINKED])
    }

    #[inline]
    fn may_be_anywhere(self) -> bool {
        self.is_new(&self.marker.signals.slot[LINKED_SOMEWHERE])
    }

    #[inline]
    pub fn may_be_on(self, block: Block) -> bool {
        let stamp = self.marker.stamp_of(block);
        self.may_be_any()
            && (self.may_be_anywhere() || stamp.is_none_or(|stamp| self.is_new(stamp)))
    }
}
