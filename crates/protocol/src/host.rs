//! What every step asks of the process that it runs in.

use crate::Memory;
use crate::signals::STAMPS;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

pub trait Host: Memory + Copy + 'static {
    /// Whether a test has switched this safeguard or optimisation off.
    fn is_disabled(switch: &str) -> bool;

    #[inline(always)]
    fn keeps(safeguard: Safeguard) -> bool {
        !Self::is_disabled(safeguard.name())
    }

    /// `None` if this process can't map them. No buffer may be locked.
    fn stamps() -> Option<&'static [AtomicU64; STAMPS]>;

    /// The same for a table of recent entries.
    fn recent_entries(number: usize) -> Option<&'static [AtomicU64]>;

    /// Whether a test wants such a table to be full from the start.
    fn overflows() -> bool;

    /// The same in every process.
    fn hash(word: u64, seed: u64) -> u64;

    /// The next transaction id, with its epoch.
    fn next_xid() -> u64;

    /// Every use of shared memory passes through here, where the model lets another process run.
    #[inline(always)]
    fn access(word: &AtomicU64, how: impl FnOnce(&AtomicU64) -> u64) -> u64 {
        how(word)
    }

    #[inline(always)]
    fn load(word: &AtomicU64) -> u64 {
        Self::access(word, |word| word.load(Acquire))
    }

    /// The same, in order after an unlocked look at a page.
    #[inline(always)]
    fn load_after_look(word: &AtomicU64) -> u64 {
        fence(Acquire);
        Self::access(word, |word| word.load(Relaxed))
    }

    #[inline(always)]
    fn raise(word: &AtomicU64, least: u64) {
        Self::access(word, |word| word.fetch_max(least, SeqCst));
    }
}

macro_rules! safeguards {
    ($($variant:ident $name:literal)*) => {
        /// A rule without which an invariant breaks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Safeguard { $($variant),* }

        impl Safeguard {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in the docs, and for `warm.test_disable`.
            #[inline(always)]
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }
    };
}

safeguards! {
    Note "note" Probe "probe" Stamp "stamp" Record "record" Unmapped "unmapped"
    Gate "gate" Sweep "sweep" NewRoots "new_roots" EqualKeys "equal_keys" Contest "contest"
    Witness "witness" Doubt "doubt" PlainChains "plain_chains" NewLinks "new_links"
    Generation "generation" Recheck "recheck" BitmapRecheck "bitmap_recheck" Replay "replay"
    UniqueCheck "unique_check" Confirm "confirm" LastEntry "last_entry" Horizon "horizon"
    DeadVersions "dead_versions" Conflict "conflict" SealFirstNote "seal_first_note"
    SealCommitted "seal_committed" SealSwept "seal_swept" SealAge "seal_age"
    SealWarning "seal_warning" Settled "settled" Mark "mark" MarkLast "mark_last"
    InFlight "in_flight" Flush "flush" Negation "negation"
}
