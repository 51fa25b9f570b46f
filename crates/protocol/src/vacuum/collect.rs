//! The start of a round: remembering which keys a page's chains need.

use super::needed::Wanted;
use super::{Index, Round};
use crate::version::Fate;
use crate::{Host, Safeguard};
use warm_format::{Block, Mask, Offset};

/// A version that is physically in the chain of `root`, dead or not.
#[derive(Clone, Copy, Hash)]
pub struct Member<V> {
    pub root: Offset,
    pub version: V,
    pub fate: Fate,
}

impl<H: Host> Round<H> {
    /// Whether the chains under this note are wanted. Without [`Links`](super::Links) none are, so
    /// stale entries and notes stay.
    pub fn wants_chains(&self, note: Mask) -> bool {
        self.links.is_some() && !note.is_empty()
    }

    /// Adds a page beyond all earlier ones, as it was read under one lock. Offsets must ascend.
    /// The `members` of sealed chains may be left out. `indexes` has `None` for those that can't
    /// hold stale entries. No buffer may be locked.
    pub fn collect<'i, I: Index + 'i>(
        &mut self,
        (block, lsn, note): (Block, u64, Mask),
        dead: &[Offset],
        members: &[Member<I::Version<'_>>],
        indexes: impl Iterator<Item = Option<&'i mut I>>,
    ) {
        let chains = || members.chunk_by(|a, b| a.root == b.root);
        let roots = chains().map(|chain| chain[0].root);
        let number = self.add(block, lsn, note, dead.iter().copied(), roots);
        if !self.wants_chains(note) {
            return;
        }
        self.notes = self.notes.union(note);
        let may_link = self.links.is_some_and(|links| links.are_possible());
        // Such an update may have been linked before the round, and be yet to mark its root.
        if may_link && note.meets(self.termed) && H::keeps(Safeguard::InFlight) {
            let is_running = |member: &Member<_>| member.fate == Fate::Inserting;
            for chain in chains().filter(|chain| chain[1..].iter().any(is_running)) {
                self.unsettle(number, chain[0].root);
            }
        }
        // A release must leave no contest, and an unfinished split may show an entry twice for good.
        let may_shorten = may_link && !H::is_disabled("short_fingerprints");
        let mut wanted = Vec::new();
        self.pages[number].may_lose_root = chains().any(|chain| chain[0].fate == Fate::Inserting);
        for (at, index) in indexes.enumerate() {
            if let Some(index) = index.filter(|index| note.meets(index.traits().mask)) {
                if index.traits().has_costly_recheck {
                    self.costly = self.costly.union(index.traits().mask);
                }
                self.needed[at].begin_page(number);
                for chain in chains() {
                    let (keys, is_plain) = keys_of::<H, I>(index, block, chain, &mut wanted);
                    self.needed[at].push(keys, may_shorten);
                    if !is_plain {
                        self.unsettle(number, chain[0].root);
                    }
                }
            }
        }
    }
}

/// The different keys of a chain, unless some can't be formed. Also whether all its versions are
/// known to have the same entries, so that the sweep will leave a plain HOT chain.
#[inline]
fn keys_of<'w, H: Host, I: Index>(
    index: &mut I,
    block: Block,
    chain: &[Member<I::Version<'_>>],
    wanted: &'w mut Vec<Wanted>,
) -> (Option<&'w [Wanted]>, bool) {
    wanted.clear();
    let (traits, mut fewest) = (*index.traits(), usize::MAX);
    for member in chain {
        let is_awaited =
            traits.needs_witness && member.fate != Fate::Dead && H::keeps(Safeguard::Witness);
        let add = |fingerprint| match wanted.iter_mut().find(|key| key.fingerprint == fingerprint) {
            Some(known) => known.is_awaited |= is_awaited,
            None => wanted.push(Wanted {
                fingerprint,
                is_awaited,
            }),
        };
        let Some(count) = index.fingerprints(block, member, add) else {
            return (None, false);
        };
        fewest = fewest.min(count);
    }
    // Only repeatable code can be believed when it finds two versions alike.
    let is_plain = chain.len() <= 1 || traits.is_repeatable && fewest == wanted.len();
    (Some(wanted), is_plain || !H::keeps(Safeguard::PlainChains))
}
