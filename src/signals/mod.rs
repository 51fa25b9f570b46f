//! The server as the host of the protocol's steps: their shared memory, and their switches.
//!
//! Older libraries use the same memory until the extension is updated, and their VACUUM may
//! outlast that. So its names, layout and hashes must stay.

use crate::pg::{Local, Scratch, Server, Values, hash_bytes, next_full_xid, object_lock, shmem};
use crate::testing;
use pgrx::pg_sys::Oid;
use std::cell::OnceCell;
use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use warm_format::{Block, Tid};
use warm_protocol::Host;
use warm_protocol::signals::{Claim, EntryName, MOST_WORDS, RECENT_TABLES, STAMPS};

pub type Signals = warm_protocol::signals::Signals<Server>;
pub type Watch = warm_protocol::scan::Watch<Server>;

type Mapping<T> = OnceCell<Option<&'static T>>;

const SLOTS: usize = 256;

fn slots_and_clock() -> Option<&'static [AtomicU64]> {
    static WORDS: Local<Mapping<[AtomicU64]>> = Local::new(OnceCell::new());
    *WORDS.get_or_init(|| shmem::fixed_words(c"warm_am signals 256x5+1", SLOTS * 5 + 1))
}

/// `None` for every process alike, if the server has no memory to spare. No buffer may be locked.
#[inline]
pub fn of(table: Oid) -> Option<Signals> {
    let (slots, [clock]) = slots_and_clock()?.as_chunks() else {
        unreachable!("one word follows the slots")
    };
    let place = shmem::scatter(shmem::table_id(table));
    Some(Signals::new(place, clock, &slots[place % SLOTS]))
}

/// A table of recent entries for a VACUUM of so many `blocks`; `None` if others have them all. It
/// must be dropped before the transaction ends. No buffer may be locked.
pub fn claim(signals: Signals, blocks: Block) -> Option<Claim<Server>> {
    let number = (0..RECENT_TABLES).find(|&number| object_lock::claim(number as u32))?;
    Claim::take(signals, number, slots_and_clock()?.as_chunks().0, blocks)
}

fn seed_of(index: Oid, root: Tid) -> u64 {
    let place = u64::from(root.block) << 16 | u64::from(root.offset);
    Server::hash(place, index.to_u32().into())
}

/// From a term's kind, and its value as a word or as bytes.
pub fn term_name(index: Oid, root: Tid, (kind, word, bytes): (u16, u64, &[u8])) -> EntryName {
    let seed = Server::hash(word, seed_of(index, root) ^ u64::from(kind));
    EntryName(hash_bytes(bytes, seed))
}

/// The same however the values are compressed or padded with blanks. The first `keys` count.
pub fn entry_name(
    index: Oid,
    root: Tid,
    entry: &Values<'_>,
    keys: usize,
    scratch: &Scratch,
) -> EntryName {
    let values = (0..keys).filter_map(|at| entry.get(at));
    EntryName(
        values.fold(seed_of(index, root), |seed, value| match value.word() {
            Some(word) => Server::hash(word, seed),
            None => hash_bytes(value.content(scratch).trim_ascii_end(), seed),
        }),
    )
}

impl Host for Server {
    #[inline(always)]
    fn is_disabled(switch: &str) -> bool {
        testing::is_disabled(switch)
    }

    fn stamps() -> Option<&'static [AtomicU64; STAMPS]> {
        static BLOCKS: Local<Mapping<[AtomicU64; STAMPS]>> = Local::new(OnceCell::new());
        let map = || shmem::shared_words(c"warm_am stamps 131072", STAMPS, None)?.first_chunk();
        (*BLOCKS.get_or_init(map)).filter(|_| !testing::is_mode("no_stamps"))
    }

    fn recent_entries(number: usize) -> Option<&'static [AtomicU64]> {
        const NAMES: [&CStr; RECENT_TABLES] = [
            c"warm_am ledger 0 262144+1",
            c"warm_am ledger 1 262144+1",
            c"warm_am ledger 2 262144+1",
            c"warm_am ledger 3 262144+1",
        ];
        static RECENT: Local<[Mapping<[AtomicU64]>; RECENT_TABLES]> =
            Local::new([const { OnceCell::new() }; _]);
        let map = || shmem::shared_words(NAMES[number], MOST_WORDS + 1, None);
        (*RECENT[number].get_or_init(map)).filter(|_| !testing::is_mode("no_recent_entries"))
    }

    fn overflows() -> bool {
        testing::is_mode("full_recent_entries")
    }

    #[inline]
    fn hash(word: u64, seed: u64) -> u64 {
        hash_bytes(&word.to_le_bytes(), seed)
    }

    fn next_xid() -> u64 {
        next_full_xid()
    }
}
