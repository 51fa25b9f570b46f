//! Deleting an entry on the word of its chain: prove, then lock, then confirm.

use crate::version::{Conflict, Fate};
use crate::{Host, Safeguard};
use warm_format::{Offset, Tid, VersionId, Xid};

/// That no version needs an entry, for as long as its chain ends as it did.
///
/// An updater extends the chain first, and only then looks for an entry to
/// reuse, under the leaf's lock. So whoever holds that lock and finds the chain's
/// end unchanged may delete the entry.
#[derive(Clone, Copy, Hash)]
pub struct Proof {
    pub tail: Option<VersionId>,
    pub conflict: Conflict,
    /// The buffer in which the chain's page was.
    pub buffer: i32,
}

impl Proof {
    /// For an entry that the chain's last version does not need: every snapshot must be past its
    /// insertion by `xmin`.
    #[inline]
    pub fn by_tail<H: Host>(
        (tail, xmin): (VersionId, Xid),
        buffer: i32,
        has_passed: impl FnOnce(Xid) -> bool,
    ) -> Option<Self> {
        (has_passed(xmin) || !H::keeps(Safeguard::Horizon)).then_some(Self {
            tail: Some(tail),
            conflict: Conflict(xmin),
            buffer,
        })
    }

    /// Under the lock of the entry's page, given how the chain ends now: what its deletion must
    /// log, if it may go.
    #[inline]
    pub fn confirm<H: Host>(self, tail: Option<VersionId>) -> Option<Conflict> {
        (tail == self.tail || !H::keeps(Safeguard::Confirm)).then(|| self.conflict::<H>())
    }

    #[inline]
    fn conflict<H: Host>(self) -> Conflict {
        if H::keeps(Safeguard::Conflict) {
            self.conflict
        } else {
            Conflict::default()
        }
    }
}

/// The versions of a chain that may need an entry.
pub struct Chain<V> {
    proof: Proof,
    /// Nearly always there is one, which then needs no allocation.
    first: Option<(V, Fate)>,
    later: Vec<(V, Fate)>,
}

impl<V> Chain<V> {
    /// Call this under the page's lock. `add_dead` widens a conflict to cover a dead version. A bulk
    /// deletion logs none and lacks it: there a version counts until pruning has warned the standbys.
    #[inline]
    pub fn read<H: Host>(
        versions: impl Iterator<Item = (VersionId, V, Fate)>,
        buffer: i32,
        add_dead: Option<impl Fn(Conflict, V) -> Conflict>,
        is_noted: impl FnOnce() -> bool,
    ) -> Option<Self> {
        let (mut tail, mut conflict) = (None, Conflict::default());
        let (mut first, mut later) = (None, Vec::new());
        for (id, version, fate) in versions {
            tail = Some(id);
            match (fate, &add_dead) {
                (Fate::Dead, Some(add_dead)) => conflict = add_dead(conflict, version),
                (Fate::Dead, None) if !H::keeps(Safeguard::DeadVersions) => {}
                _ if first.is_none() => first = Some((version, fate)),
                _ => later.push((version, fate)),
            }
        }
        let proof = Proof {
            tail,
            conflict,
            buffer,
        };
        (first.is_none() || is_noted()).then_some(Self {
            proof,
            first,
            later,
        })
    }

    /// Call this with the page unlocked. `can_spare` is sure that a version does not need the entry.
    #[inline]
    pub fn prove(self, mut can_spare: impl FnMut((V, Fate)) -> bool) -> Option<Proof> {
        (self.first.is_none_or(&mut can_spare) && self.later.into_iter().all(can_spare))
            .then_some(self.proof)
    }
}

/// A btree's leaf, under its exclusive lock. An entry is known by its item's offset and its root.
pub trait Leaf {
    /// How the chain ends that `proof` is about.
    fn tail(&mut self, root: Tid, proof: Proof) -> Option<VersionId>;

    fn prove(&mut self, entry: (Offset, Tid)) -> Option<Proof>;

    /// False while someone else has it pinned, or if it has split during the running VACUUM.
    fn may_be_emptied(&self) -> bool;

    fn delete(&mut self, entries: &[(Offset, Tid)], conflict: Conflict);
}

/// Deletes those of the `proved` entries that are stale still, and returns how many.
/// The leaf has `total` entries.
#[inline]
pub fn delete<H: Host>(
    leaf: &mut impl Leaf,
    proved: &[((Offset, Tid), Proof)],
    total: usize,
) -> usize {
    let (mut confirmed, mut conflict) = (Vec::with_capacity(proved.len()), Conflict::default());
    for &(entry, proof) in proved {
        let own = proof.confirm::<H>(leaf.tail(entry.1, proof));
        if let Some(own) = own.or_else(|| leaf.prove(entry).map(Proof::conflict::<H>)) {
            confirmed.push(entry);
            conflict.add(own);
        }
    }
    // VACUUM drops an empty leaf unseen, and would miss a scan's pin on it, or its split.
    if confirmed.len() == total && !leaf.may_be_emptied() && H::keeps(Safeguard::LastEntry) {
        confirmed.pop();
    }
    leaf.delete(&confirmed, conflict);
    confirmed.len()
}
