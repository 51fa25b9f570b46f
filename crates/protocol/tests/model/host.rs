//! Shared memory, whose every use is a step.

use crate::process::{scenario, step, without};
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use warm_protocol::signals::{STAMPS, Signals, Slot};
use warm_protocol::{Host, Memory};

/// These only lend their addresses. The values are in the world.
static CLOCK: AtomicU64 = AtomicU64::new(0);
pub static SLOTS: [Slot; 1] = [[const { AtomicU64::new(0) }; _]];
static BLOCKS: [AtomicU64; STAMPS] = [const { AtomicU64::new(0) }; _];
static RECENT: [AtomicU64; 5] = [const { AtomicU64::new(0) }; _];

/// The words that are in use, and their names in a counter-example.
static USED: [(&AtomicU64, &str); WORDS] = [
    (&CLOCK, "clock"),
    (&SLOTS[0][0], "generation"),
    (&SLOTS[0][1], "next id at the warning"),
    (&SLOTS[0][2], "stamp of any block"),
    (&SLOTS[0][3], "stamp of all blocks"),
    (&SLOTS[0][4], "whether to record"),
    (&BLOCKS[0], "stamp"),
    (&RECENT[0], "heading of the recent entries"),
    (&RECENT[1], "recent entries"),
];
pub const WORDS: usize = 9;

/// Which of the larger signals a process has mapped.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Mapped {
    All,
    Stamps,
    Neither,
}

thread_local!(pub static MAPPED: Cell<Mapped> = const { Cell::new(Mapped::All) });

#[derive(Clone, Copy)]
pub struct Simulated;

pub fn signals() -> Signals<Simulated> {
    Signals::new(0, &CLOCK, &SLOTS[0])
}

/// Every snapshot's `xmax`, and the next id throughout. Larger ones would only ask for more care.
pub const NEXT_XID: u32 = 100;

impl Memory for Simulated {
    fn exhausted() -> ! {
        panic!("out of memory")
    }
}

impl Host for Simulated {
    fn is_disabled(switch: &str) -> bool {
        without().is_some_and(|safeguard| safeguard.name() == switch)
    }

    fn overflows() -> bool {
        scenario().overflows
    }

    fn stamps() -> Option<&'static [AtomicU64; STAMPS]> {
        (MAPPED.get() != Mapped::Neither).then_some(&BLOCKS)
    }

    fn recent_entries(_: usize) -> Option<&'static [AtomicU64]> {
        (MAPPED.get() == Mapped::All).then_some(&RECENT)
    }

    /// Always in the first word. Each round has other bits.
    fn hash(name: u64, seed: u64) -> u64 {
        if scenario().has_collisions {
            0
        } else {
            (name + (seed >> 32)) % 64
        }
    }

    fn next_xid() -> u64 {
        NEXT_XID.into()
    }

    fn access(word: &AtomicU64, how: impl FnOnce(&AtomicU64) -> u64) -> u64 {
        let Some(at) = USED.iter().position(|used| std::ptr::eq(used.0, word)) else {
            return 0;
        };
        step(USED[at].1, |world| {
            let word = AtomicU64::new(world.memory[at]);
            let answer = how(&word);
            world.memory[at] = word.into_inner();
            answer
        })
    }
}
