//! The end of a WARM update: link, then record, then look at the indexes.

use crate::signals::{EntryName, Signals};
use crate::{Host, Safeguard};
use warm_format::{Block, Mask};

/// An update that heap has made, with the entries that its new version has and the old one lacks.
pub trait Update {
    type Refusal;
    type Written;

    /// Locks the page, joins the two versions unless heap has, and widens the note. Unless it
    /// refuses, it calls `stamp` under that lock.
    fn link(&mut self, note: Mask, stamp: impl FnOnce()) -> Result<(), Self::Refusal>;

    /// The new entries of the indexes that may hold stale ones.
    fn names(&self) -> impl Iterator<Item = EntryName>;

    /// Adds each new entry, unless it finds one [to reuse](reusable) under its page's lock.
    fn write(self) -> Self::Written;
}

/// Whoever deletes an entry that the update wants either notices the link or the record, or is
/// done before the update looks.
#[inline]
pub fn run<H: Host, U: Update>(
    mut update: U,
    signals: Option<Signals<H>>,
    block: Block,
    note: Mask,
) -> Result<U::Written, U::Refusal> {
    let stamps = signals.map(Signals::stamps);
    let note = if H::keeps(Safeguard::Note) {
        note
    } else {
        Mask::EMPTY
    };
    update.link(note, || stamps.into_iter().for_each(|all| all.stamp(block)))?;
    if let Some(signals) = signals.filter(|signals| signals.wants_entries()) {
        let names = update.names().chain([EntryName::of_link(block)]);
        names.for_each(|name| signals.record(name));
    }
    Ok(update.write())
}

/// A row that returns to a key takes up the entry that `look` finds, so that it has only one.
#[inline]
pub fn reusable<H: Host, Entry>(look: impl FnOnce() -> Option<Entry>) -> Option<Entry> {
    H::keeps(Safeguard::Probe).then(look)?
}
