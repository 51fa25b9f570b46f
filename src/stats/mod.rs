//! Counters for each table and index, shared by all backends.

mod file;
mod slots;
mod tuning;

pub use tuning::{Tuning, TuningState};

use crate::pg::{Local, shmem};
use pgrx::pg_sys::{Oid, TimestampTz};
use slots::{FIRST_COUNTER, LAST_USED, OWNER, SLOTS, Slot, Slots, WORDS, clear};
use std::cell::{Cell, OnceCell};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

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
    NoGain,
    // Those of an index.
    Written,
    Blocked,
    Removed,
    /// An estimate of its stale entries, which is not reset.
    Stale,
    /// Only in the database's own slot: when its counters began.
    Since,
    /// A table's again.
    ToastKept,
}

impl Counter {
    /// Its place in a slot.
    #[inline]
    const fn word(self) -> usize {
        FIRST_COUNTER + self as usize
    }
}

const _: () = assert!(Counter::ToastKept.word() < WORDS);

static MAPPING: Local<OnceCell<Option<Slots<'static>>>> = Local::new(OnceCell::new());

/// `None` if the server has no shared memory to spare; nothing is counted then.
#[inline]
fn slots() -> Option<Slots<'static>> {
    *MAPPING.get_or_init(|| {
        let (name, words) = (c"warm_am counters 32768x32", (SLOTS + 1) * WORDS);
        shmem::shared_words(name, words, Some(file::save)).map(Slots::over)
    })
}

#[inline]
pub fn is_mapped() -> bool {
    MAPPING.get().is_some()
}

/// The counters of one table or index. The first use maps the shared memory, so no buffer lock
/// may be held.
pub struct Counters {
    owner: u64,
    slot: Cell<Option<&'static Slot>>,
}

impl Counters {
    pub fn of(relation: Oid) -> Self {
        Self {
            owner: shmem::table_id(relation),
            slot: Cell::new(None),
        }
    }

    #[inline]
    pub fn add(&self, counter: Counter, count: usize) {
        if let Some(slot) = (count > 0).then(|| self.slot()).flatten() {
            slot[counter.word()].fetch_add(count as u64, Relaxed);
            mark_used(slot);
        }
    }

    /// Takes off as much of `count` as there is.
    pub fn subtract(&self, counter: Counter, count: usize) {
        if let Some(slot) = (count > 0).then(|| self.slot()).flatten() {
            slot[counter.word()].update(Relaxed, Relaxed, |n| n.saturating_sub(count as u64));
        }
    }

    pub fn get(&self, counter: Counter) -> usize {
        (self.slot()).map_or(0, |slot| slot[counter.word()].load(Relaxed) as usize)
    }

    /// `None` if there is no memory for it.
    #[inline]
    pub fn tuning(&self) -> Option<TuningState> {
        self.slot().map(TuningState)
    }

    /// The same if it need not be looked for. This calls no server code.
    #[inline]
    pub fn tuning_at_hand(&self) -> Option<TuningState> {
        self.slot_at_hand().map(TuningState)
    }

    #[inline]
    fn slot(&self) -> Option<&'static Slot> {
        self.slot_at_hand().or_else(|| self.claim())
    }

    #[inline]
    fn slot_at_hand(&self) -> Option<&'static Slot> {
        (self.slot.get()).filter(|slot| slot[OWNER].load(Relaxed) == self.owner)
    }

    #[cold]
    fn claim(&self) -> Option<&'static Slot> {
        let slots = slots()?;
        file::restore();
        let slot = slots.claim(self.owner);
        self.slot.set(Some(slot));
        if file::will_change(slot)
            && let Some(database) = Self::of(Oid::INVALID).slot()
        {
            let now = shmem::now() as u64;
            _ = database[Counter::Since.word()].compare_exchange(0, now, Relaxed, Relaxed);
            mark_used(database);
        }
        Some(slot)
    }
}

#[inline]
fn mark_used(slot: &Slot) {
    if let Some(slots) = slots() {
        slot[LAST_USED].store(slots.clock.load(Relaxed), Relaxed);
    }
}

/// Some of a relation's counters. Asking takes no slot.
pub fn read(relation: Oid, counters: RangeInclusive<Counter>) -> impl Iterator<Item = i64> {
    file::restore();
    let sum = move |word| slots().map_or(0, |slots| slots.sum(shmem::table_id(relation), word));
    (counters.start().word()..=counters.end().word()).map(move |word| sum(word) as i64)
}

/// The estimate of an index's stale entries.
pub fn stale_in(index: Oid) -> usize {
    read(index, Counter::Stale..=Counter::Stale).sum::<i64>() as usize
}

/// When this database's counters began from zero; `None` before anything is counted.
pub fn since() -> Option<TimestampTz> {
    read(Oid::INVALID, Counter::Since..=Counter::Since).find(|&since| since != 0)
}

/// Zeroes the counters of this database's tables and indexes.
pub fn reset() {
    let is_here =
        |slot: &&Slot| slot[OWNER].load(Relaxed) >> 32 == u64::from(shmem::database().to_u32());
    if let Some((database, slots)) = Counters::of(Oid::INVALID).slot().zip(slots()) {
        database[Counter::Since.word()].store(shmem::now() as u64, Relaxed);
        for slot in slots.all.iter().filter(is_here) {
            clear(&slot[FIRST_COUNTER..Counter::Stale.word()]);
            clear(&slot[Counter::ToastKept.word()..]);
            file::will_change(slot);
        }
    }
}
