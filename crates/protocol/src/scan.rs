//! When a scan may believe an entry. Each step looks at the page first and asks about VACUUM
//! afterwards, which does the two in the other order.

use crate::signals::Signals;
use crate::{Host, Safeguard};
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use warm_format::{Mask, OffsetSet, Xid};

/// Tells a scan whether notes have been removed since it began to read its index.
#[derive(Clone, Copy)]
pub struct Watch<H> {
    generation: &'static AtomicU64,
    began: u64,
    host: PhantomData<H>,
}

impl<H: Host> Watch<H> {
    /// Without signals, VACUUM removes no note beside a scan.
    #[inline]
    pub fn begin(signals: Option<Signals<H>>) -> Self {
        static NEVER: AtomicU64 = AtomicU64::new(0);
        let generation = signals.map_or(&NEVER, Signals::generation);
        Self {
            generation,
            began: H::load(generation),
            host: PhantomData,
        }
    }

    /// The scan holds no entry.
    #[inline]
    pub fn restart(&mut self) {
        self.began = H::load(self.generation);
    }

    /// Whether the entry needs no closer look, given a look at the note, a seal or the map.
    #[inline(always)]
    pub fn trusts(&self, is_clean: impl FnOnce() -> bool) -> bool {
        is_clean() && !self.is_overtaken()
    }

    /// Ask after looking for the note, or at the visibility map.
    #[inline(always)]
    pub fn is_overtaken(&self) -> bool {
        H::load_after_look(self.generation) != self.began
    }
}

/// Whether a page, or the map's, is as it was when replay stood at `replayed`. Replay warns no
/// scan, so only then can a standby believe the lack of a note.
#[inline]
pub fn is_unchanged<H: Host>(lsn: u64, replayed: u64) -> bool {
    lsn <= replayed || !H::keeps(Safeguard::Replay)
}

/// After a closer look: whether a version must have the entry's key. A scan whose snapshot was
/// taken in recovery has `replayed`, and reads the page's LSN under its lock, and whether the
/// version is under a note and unsealed.
#[inline]
pub fn compares_keys<H: Host>(replayed: Option<u64>, read: impl FnOnce() -> (u64, bool)) -> bool {
    let is_clean = |replayed| {
        let (lsn, is_noted) = read();
        is_unchanged::<H>(lsn, replayed) && !is_noted
    };
    H::keeps(Safeguard::Recheck) && !replayed.is_some_and(is_clean)
}

/// Whether a uniqueness check has met a conflict. It has the entry's leaf locked, so the note can't go.
#[inline]
pub fn is_conflict<H: Host>(is_noted: bool, has_key: impl FnOnce() -> bool) -> bool {
    !is_noted || !H::keeps(Safeguard::UniqueCheck) || has_key()
}

/// A bitmap scan that stands on a page.
pub trait Bitmap<H> {
    fn note(&self) -> Mask;

    /// Those of the versions that it will return which are sealed.
    fn sealed(&self) -> OffsetSet;

    /// Its snapshot's `xmax`; `None` if that was taken in recovery.
    fn xmax(&self) -> Option<Xid>;

    /// For such a snapshot: the page's LSN, under its lock, and how far replay had come before the
    /// bitmap was made. `None` if another process may have made it.
    fn replay(&self) -> Option<(u64, u64)>;

    fn signals(&self) -> Option<Signals<H>>;

    /// Since before the bitmap was made; `None` if another process may have made it.
    fn watch(&self) -> Option<Watch<H>>;

    /// The masks of the indexes whose entries were taken unchecked.
    fn unchecked(&self) -> Mask;
}

/// `Some` if the executor must recheck the page's rows, with those that it may pass over.
#[inline]
pub fn rechecks_page<H: Host>(scan: &impl Bitmap<H>) -> Option<OffsetSet> {
    let is_named = |note: Mask| !note.is_empty() && note.meets(scan.unchecked());
    let sealed = is_named(scan.note()).then(|| scan.sealed());
    let is_overtaken = |xmax| {
        (scan.signals()).is_some_and(|signals| signals.may_have_freed_since(xmax))
            && scan.watch().is_none_or(|watch| watch.is_overtaken())
    };
    let is_replayed = || {
        scan.replay()
            .is_none_or(|(lsn, began)| !is_unchanged::<H>(lsn, began))
    };
    let spared = match scan.xmax().map_or_else(is_replayed, is_overtaken) {
        true => is_named(Mask::ALL).then_some(OffsetSet::EMPTY),
        false => sealed,
    };
    spared.filter(|_| H::keeps(Safeguard::BitmapRecheck))
}
