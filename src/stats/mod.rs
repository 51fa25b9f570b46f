//! Counters for each table and index, shared by all backends.

mod board;
mod file;

use crate::pg::local::Local;
use crate::pg::shmem;
use board::{Board, FIRST_COUNTER, LAST_USED, OWNER, SLOTS, Slot, WORDS, clear};
use pgrx::pg_sys::{Oid, TimestampTz};
use std::cell::{Cell, OnceCell};
use std::ops::Index;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What is counted, in the order of the columns of the views.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    WarmUpdates,
    IndexWrites,
    IndexWritesSaved,
    PageFull,
    Ineligible,
    IndexBusy,
    EntryClash,
    Disabled,
    RemovedByScan,
    RemovedByInsert,
    RemovedByVacuum,
    // The rest of this sheet is neither shown, reset nor saved.
    /// Updates whose stale entries await VACUUM.
    Unswept,
    /// Those of them whose pruned version was put back on the count of dead tuples.
    Restored,
    /// VACUUMs that swept the indexes.
    Sweeps,
    // The second sheet begins. The same goes for all of it but `NoGain`.
    NoGain,
    /// The room that the table is making, and the pages that it has ever added for that.
    Lesson,
    Added,
    /// The tally of its latest updates, and the most room that any of them lacked.
    Window,
    Shortfall,
    /// An estimate of its free space.
    Spare,
    /// The next block to look at for space that rows have left.
    Hand,
    // The third is for indexes.
    Written = 2 * PER_SHEET as isize,
    Blocked,
    Removed,
    /// An estimate of its stale entries, which is not reset.
    Stale,
    /// Only in the slot of no index: when the database's counters began.
    Since,
}

/// Each has a board of its own. The first is full, and keeps its layout: sessions that run an older
/// library share it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sheet {
    First,
    Second,
    Third,
}

impl Sheet {
    const ALL: [Self; 3] = [Self::First, Self::Second, Self::Third];

    /// So many of its first counters are counts of events, which a reset zeroes.
    pub const fn shown(self) -> usize {
        let last = match self {
            Self::First => Counter::RemovedByVacuum,
            Self::Second => Counter::NoGain,
            Self::Third => Counter::Removed,
        };
        last as usize % PER_SHEET + 1
    }

    /// So many outlast a restart.
    const fn saved(self) -> usize {
        match self {
            Self::Third => Counter::Since as usize % PER_SHEET + 1,
            _ => self.shown(),
        }
    }
}

impl Counter {
    #[inline]
    fn sheet(self) -> Sheet {
        Sheet::ALL[self as usize / PER_SHEET]
    }

    /// Its place in a slot.
    #[inline]
    fn word(self) -> usize {
        FIRST_COUNTER + self as usize % PER_SHEET
    }
}

const PER_SHEET: usize = WORDS - FIRST_COUNTER;
const _: () = assert!(Counter::NoGain as usize == PER_SHEET);

static BOARDS: Local<[OnceCell<Option<Board<'static>>>; 3]> =
    Local::new([const { OnceCell::new() }; 3]);

/// `None` if the server has no shared memory to spare; nothing is counted then.
#[inline]
fn board(sheet: Sheet) -> Option<Board<'static>> {
    *BOARDS[sheet as usize].get_or_init(|| {
        let name = match sheet {
            Sheet::First => c"warm_am counters 16384x16",
            Sheet::Second => c"warm_am counters 16384x16, second",
            Sheet::Third => c"warm_am counters 16384x16, third",
        };
        shmem::shared_words(name, (SLOTS + 1) * WORDS, Some(file::save)).map(Board::over)
    })
}

#[inline]
pub fn is_mapped(sheet: Sheet) -> bool {
    BOARDS[sheet as usize].get().is_some()
}

/// The counters of one table or index.
pub struct Counters {
    owner: u64,
    slots: [Cell<Option<&'static Slot>>; 3],
}

impl Counters {
    pub fn of(relation: Oid) -> Self {
        Self {
            owner: shmem::table_id(relation),
            slots: Default::default(),
        }
    }

    /// False if nothing was counted. No buffer lock may be held: the first call maps the
    /// shared memory.
    #[inline]
    pub fn add(&self, counter: Counter, count: usize) -> bool {
        let Some(words) = (count > 0).then(|| self.words(counter.sheet())).flatten() else {
            return false;
        };
        words[counter].fetch_add(count as u64, Relaxed);
        words.mark_used();
        true
    }

    /// `None` if there is no memory for them. No buffer lock may be held.
    #[inline]
    pub fn words(&self, sheet: Sheet) -> Option<Words> {
        self.words_at_hand(sheet).or_else(|| self.claim(sheet))
    }

    #[cold]
    fn claim(&self, sheet: Sheet) -> Option<Words> {
        let board = board(sheet)?;
        file::restore();
        let slot = board.claim(self.owner);
        self.slots[sheet as usize].set(Some(slot));
        if file::will_change(sheet, slot)
            && let Some(database) = Self::of(Oid::INVALID).words(Sheet::Third)
        {
            let now = shmem::now() as u64;
            _ = database[Counter::Since].compare_exchange(0, now, Relaxed, Relaxed);
            database.mark_used();
        }
        Some(Words(slot, sheet))
    }

    /// Takes off as much of `count` as there is. No buffer lock may be held.
    pub fn subtract(&self, counter: Counter, count: usize) {
        if let Some(words) = (count > 0).then(|| self.words(counter.sheet())).flatten() {
            words[counter].update(Relaxed, Relaxed, |n| n.saturating_sub(count as u64));
        }
    }

    /// No buffer lock may be held.
    pub fn get(&self, counter: Counter) -> usize {
        (self.words(counter.sheet())).map_or(0, |words| words[counter].load(Relaxed) as usize)
    }

    /// The same if they need not be looked for. This calls no server code.
    #[inline]
    pub fn words_at_hand(&self, sheet: Sheet) -> Option<Words> {
        let slot = self.slots[sheet as usize].get()?;
        (slot[OWNER].load(Relaxed) == self.owner).then_some(Words(slot, sheet))
    }
}

/// The counters on one sheet, for changes other than adding.
pub struct Words(&'static Slot, Sheet);

impl Words {
    /// `None` if nothing has been counted, or if the memory is not mapped yet and `may_map`
    /// is false.
    pub fn of(table: Oid, sheet: Sheet, may_map: bool) -> Option<Self> {
        let board = (may_map || is_mapped(sheet)).then(|| board(sheet))??;
        let slot = board.slots_of(shmem::table_id(table)).next()?;
        Some(Self(slot, sheet))
    }

    #[inline]
    fn mark_used(&self) {
        if let Some(board) = board(self.1) {
            self.0[LAST_USED].store(board.clock.load(Relaxed), Relaxed);
        }
    }
}

impl Index<Counter> for Words {
    type Output = AtomicU64;

    #[inline]
    fn index(&self, counter: Counter) -> &AtomicU64 {
        debug_assert!(counter.sheet() == self.1);
        &self.0[counter.word()]
    }
}

/// The first so many counters of a table or an index on a sheet.
pub fn read<const N: usize>(relation: Oid, sheet: Sheet) -> [u64; N] {
    file::restore();
    board(sheet).map_or([0; N], |board| board.read(shmem::table_id(relation)))
}

/// An index's counters, up to [`Counter::Stale`].
pub fn of_index(index: Oid) -> [u64; Sheet::Third.shown() + 1] {
    read(index, Sheet::Third)
}

/// The estimate of an index's stale entries. Asking takes no slot.
pub fn stale_in(index: Oid) -> usize {
    let [.., stale] = of_index(index);
    stale as usize
}

/// When this database's counters began from zero; `None` before anything is counted.
pub fn since() -> Option<TimestampTz> {
    let [.., since] = read::<{ Sheet::Third.saved() }>(Oid::INVALID, Sheet::Third);
    (since != 0).then_some(since as TimestampTz)
}

/// Zeroes the counters of this database's tables and indexes.
pub fn reset() {
    let is_here =
        |slot: &&Slot| slot[OWNER].load(Relaxed) >> 32 == u64::from(shmem::database().to_u32());
    if let Some(words) = Counters::of(Oid::INVALID).words(Sheet::Third) {
        words[Counter::Since].store(shmem::now() as u64, Relaxed);
    }
    for sheet in Sheet::ALL {
        let slots = board(sheet).map_or(&[][..], |board| board.slots);
        for slot in slots.iter().filter(is_here) {
            clear(&slot[FIRST_COUNTER..][..sheet.shown()]);
            file::will_change(sheet, slot);
        }
    }
}
