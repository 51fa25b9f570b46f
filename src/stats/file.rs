//! Keeping the counters over a restart.
//!
//! Without preloading, no code of ours runs when the server stops. So each process, as it ends,
//! copies the slots that it has changed to their places in a file. The file also counts the
//! processes that have yet to do so: if any are left at the next start, there was a crash, and it
//! is thrown away. Trouble with the file costs only the counters.

use super::slots;
use super::slots::{FIRST_COUNTER, OWNER, SLOTS, Slot, Slots, WORDS};
use crate::pg::{Local, shmem};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Base backups leave this directory out, so a standby starts with counters of its own.
const PATH: &str = "pg_stat_tmp/warm_am.counters";
const MAGIC: u64 = u64::from_le_bytes(*b"warmst02");
const PATIENCE: Duration = Duration::from_millis(500);
/// The size of the header, and of each slot's copy.
const RECORD: usize = size_of::<Slot>();

/// The slots that this process may have changed, by their places.
static CHANGED: Local<RefCell<BTreeSet<usize>>> = Local::new(RefCell::new(BTreeSet::new()));
/// Whether the file counts this process.
static IS_AWAITED: Local<Cell<bool>> = Local::new(Cell::new(false));

/// The file, which nobody else reads or writes until this is dropped.
struct Locked(File);

impl Locked {
    fn open() -> io::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(PATH)?;
        // No interrupt can be served here, so a holder that has stalled is given up on.
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::WouldBlock) if began.elapsed() < PATIENCE => {
                    sleep(PATIENCE / 1000)
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn write(&self, record: usize, words: &[u64]) -> io::Result<()> {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        self.0.write_all_at(&bytes, (record * RECORD) as u64)
    }

    /// `None` unless the file is ours.
    fn awaited(&self) -> Option<u64> {
        let mut header = [0; RECORD];
        self.0.read_exact_at(&mut header, 0).ok()?;
        let [magic, awaited, ..] = words_in(&header);
        (magic == MAGIC).then_some(awaited)
    }

    fn change_awaited(&self, by: i64) -> io::Result<()> {
        let awaited = self.awaited().ok_or(io::ErrorKind::InvalidData)?;
        self.write(0, &[MAGIC, awaited.wrapping_add_signed(by)])
    }

    fn save(&self, places: &BTreeSet<usize>) -> io::Result<()> {
        let all = slots().ok_or(io::ErrorKind::NotFound)?.all;
        let words = |at: usize| all[at].each_ref().map(|word| word.load(Relaxed));
        (places.iter()).try_for_each(|&at| self.write(1 + at, &words(at)))
    }

    /// Adds the saved counters to the slots, and writes them back at their new places.
    fn restore(&self, slots: Slots<'_>) -> io::Result<()> {
        let (mut bytes, mut places) = (Vec::new(), BTreeSet::new());
        if self.awaited() == Some(0) {
            let most = RECORD * (1 + SLOTS);
            (&self.0).take(most as u64).read_to_end(&mut bytes)?;
        }
        let records = bytes.as_chunks().0.iter().skip(1).map(words_in);
        for words in records.filter(|words| words[OWNER] != 0) {
            let slot = slots.claim(words[OWNER]);
            for at in FIRST_COUNTER..WORDS {
                slot[at].fetch_add(words[at], Relaxed);
            }
            places.extend(slots.all.element_offset(slot));
        }
        self.0.set_len(0)?;
        self.save(&places)?;
        let mut header = [0; WORDS];
        header[0] = MAGIC;
        self.write(0, &header)
    }
}

fn words_in(record: &[u8; RECORD]) -> [u64; WORDS] {
    std::array::from_fn(|at| u64::from_le_bytes(record.as_chunks().0[at]))
}

/// Reads the file back, once in the server's life. No buffer lock may be held.
pub fn restore() {
    let Some(slots) = slots().filter(|_| shmem::has_postmaster()) else {
        return;
    };
    let is_due = || slots.is_restored.load(Acquire) == 0;
    if !is_due() {
        return;
    }
    let file = Locked::open();
    let outcome = match &file {
        _ if !is_due() => return,
        Ok(file) => file.restore(slots).map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    slots.is_restored.store(1, Release);
    drop(file);
    if let Err(error) = outcome {
        pgrx::log!("warm_am: could not use file \"{PATH}\" for the counters: {error}");
    }
}

/// Has `slot` saved when this process ends. True if it is the first.
pub fn will_change(slot: &Slot) -> bool {
    let at = slots().and_then(|slots| slots.all.element_offset(slot));
    let mut changed = CHANGED.borrow_mut();
    let is_first = changed.is_empty();
    changed.extend(at);
    if is_first && shmem::has_postmaster() {
        let counted = Locked::open().and_then(|file| file.change_awaited(1));
        IS_AWAITED.set(counted.is_ok());
    }
    is_first
}

/// At the end of the process. If this fails, the next start takes it for a crash.
pub fn save() {
    if IS_AWAITED.replace(false)
        && let Ok(changed) = CHANGED.try_borrow()
    {
        _ = Locked::open()
            .and_then(|file| file.save(&changed).and_then(|()| file.change_awaited(-1)));
    }
}
