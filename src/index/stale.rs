//! Deciding whether any version of a chain still needs an index entry.

use super::{EntryMaker, OpenIndex};
use crate::pg::catalog::writer_of;
use crate::pg::index_row::checks_xmin;
use crate::pg::{
    FIRST_NORMAL_XID, Fate, Horizon, Lent, Pinned, Readable, Rel, Row, RowReader, Scratch, Server,
    Values, add_dead, as_owner, follows,
};
use warm_format::{Block, Key, Tid, Version, VersionId, Xid};
use warm_protocol::early::Chain;

pub use warm_protocol::early::Proof;

/// Tells how chains end now. It keeps the last page pinned, since an entry's neighbours often lead there.
#[derive(Default)]
pub struct Tails(Option<(Block, Pinned)>);

impl Tails {
    /// That of the chain at `root`, which `proof` is about.
    pub fn of(&mut self, table: Rel<'_>, root: Tid, proof: Proof) -> Option<VersionId> {
        self.0.take_if(|(block, _)| *block != root.block);
        let pin = || {
            (
                root.block,
                Pinned::read_again(table, root.block, proof.buffer),
            )
        };
        self.0
            .get_or_insert_with(pin)
            .1
            .share()
            .page()
            .tail(root.offset)
    }
}

/// Whether the index is sure to have been given `version`, so that its code has not failed on it.
fn has_taken(index: OpenIndex<'_>, version: Version<'_>, fate: Option<Fate>) -> bool {
    // A build leaves out superseded versions, and hides the index unless it is a concurrent one.
    let outlived_build = |[_, xmax]: [Xid; 2]| {
        let built = writer_of(index.rel).into();
        xmax == 0 || built < FIRST_NORMAL_XID || follows(xmax, built)
    };
    match fate {
        _ if !index.facts.is_valid => false,
        Some(Fate::Live) => true,
        Some(Fate::Dead) => false,
        _ if checks_xmin(index.rel) || !version.is_hinted_committed() => false,
        _ => version.plain_xids().is_some_and(outlived_build),
    }
}

/// What the caller's locks allow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeldLocks {
    /// Anything.
    None,
    /// A uniqueness check has locked a leaf: TOAST only if that takes no wait. The index has
    /// taken each version that it sees, so steady code does not fail on any.
    UniqueCheck,
    /// An index page is locked: no TOAST, and no code that can fail.
    IndexPage,
    /// The same, and dead versions count until they are pruned: VACUUM's
    /// deletions rely on pruning to have warned the standbys.
    BulkDelete,
}

/// Forms one index's entries for versions that need not be visible to us.
pub struct Examiner<'a> {
    pub maker: EntryMaker<'a>,
    reader: Lent<'a, RowReader>,
}

impl<'a> Examiner<'a> {
    /// Call this before locking any buffer.
    pub fn new(index: OpenIndex<'a>) -> Self {
        Self {
            maker: EntryMaker::new(index),
            reader: index.table_facts.reader(index.table),
        }
    }

    /// The row in a version on a pinned page.
    #[inline]
    pub fn row<'r>(&'r mut self, block: Block, version: Version<'r>) -> Row<'r> {
        self.reader.read(block, version)
    }

    /// Shows `look` the entries of a version on a pinned, unlocked page.
    /// `None` if that cannot be told here, or at all.
    ///
    /// A version that is not known to be live may be older than the index, or
    /// about to be rejected by it, so an expression may fail on it.
    pub fn with_entries_of<R>(
        &mut self,
        block: Block,
        version: Version<'_>,
        fate: Option<Fate>,
        locks: HeldLocks,
        look: impl FnOnce(&EntryMaker<'a>, &[Values<'_>], &Scratch) -> R,
    ) -> Option<R> {
        self.maker.recover();
        let (maker, scratch) = (&self.maker, Scratch::enter());
        let row = self.reader.read(block, version);
        let (code, columns) = (&maker.facts.code, &maker.facts.columns);
        let can_tell = match locks {
            HeldLocks::None => row.fetch_external(columns, &scratch),
            HeldLocks::UniqueCheck => {
                let fetches = |_locks| row.fetch_external(columns, &scratch);
                code.is_steady
                    && (!row.has_external(columns)
                        || Readable::at_once(maker.table).is_some_and(fetches))
            }
            _ => code.cannot_fail && !row.has_external(columns),
        };
        let form = || maker.entries(row, &scratch);
        let is_taken = || has_taken(maker.index, version, fate);
        let entries = match () {
            _ if !can_tell => return None,
            _ if locks != HeldLocks::None || code.cannot_fail => form(),
            _ if !code.is_built_in => as_owner(self.maker.table, || maker.attempt(false, form))?,
            _ if code.is_repeatable && fate == Some(Fate::Live) && is_taken() => form(),
            _ => maker.attempt(is_taken(), form)?,
        };
        Some(look(maker, &entries, &scratch))
    }

    /// Whether a scan that came through `entry` to the chain at `root` gets `version`. One that
    /// it `sees` by a snapshot that may use the index is as good as live.
    pub fn serves(
        &mut self,
        root: Tid,
        version: Version<'_>,
        sees: bool,
        entry: &Values<'_>,
    ) -> bool {
        let version = (version, sees.then_some(Fate::Live));
        self.has_key(root, version, HeldLocks::None, |maker, own, scratch| {
            maker.same_key(own, entry, scratch)
        })
        .unwrap_or(true)
    }

    /// Whether `version` stands in the way of `entry` in a unique index. `None` if that can be
    /// told only with fewer `locks`.
    pub fn conflicts(
        &mut self,
        root: Tid,
        version: Version<'_>,
        entry: &Values<'_>,
        locks: HeldLocks,
    ) -> Option<bool> {
        self.has_key(root, (version, None), locks, |maker, own, scratch| {
            maker.equal_keys(own, entry, scratch)
        })
        .or((locks == HeldLocks::None).then_some(true))
    }

    /// Whether `version` has the key of an entry of its `root`, which `matches` compares.
    ///
    /// Code that is not steady may compute another key than was written. Unless the
    /// index has that one too, this entry is the row's only one, as it would be on heap.
    fn has_key(
        &mut self,
        root: Tid,
        (version, fate): (Version<'_>, Option<Fate>),
        locks: HeldLocks,
        matches: impl Fn(&EntryMaker<'_>, &Values<'_>, &Scratch) -> bool,
    ) -> Option<bool> {
        let compare = |maker: &EntryMaker<'_>, own: &[Values<'_>], scratch: &Scratch| {
            own.is_empty() && maker.facts.doubts_predicate
                || own.iter().any(|own| {
                    matches(maker, own, scratch)
                        || !maker.facts.code.is_steady
                            && maker.facts.has_expressions()
                            && !maker.is_witnessed(own, root, scratch)
                })
        };
        self.with_entries_of(root.block, version, fate, locks, compare)
    }

    /// Whether `version` is sure not to need `entry`.
    ///
    /// An expression's word is not enough: the index must hold what it computes.
    /// Even that convinces only of steady code: any other may compute a stale key.
    fn can_spare(
        &mut self,
        root: Tid,
        (version, fate): (Version<'_>, Fate),
        entry: &Values<'_>,
        locks: HeldLocks,
    ) -> bool {
        let compare = |maker: &EntryMaker<'_>, own: &[Values<'_>], scratch: &Scratch| {
            let is_witnessed = |own: &Values<'_>| {
                locks == HeldLocks::None && maker.is_witnessed(own, root, scratch)
            };
            !maker.has_key(own, entry, scratch)
                && (!maker.facts.has_expressions() || own.iter().all(is_witnessed))
        };
        self.maker.facts.code.is_repeatable
            && self.with_entries_of(root.block, version, Some(fate), locks, compare) == Some(true)
    }

    /// Proves that the chain at `root` of the pinned `page` does not need `entry`.
    pub fn examine(
        &mut self,
        page: &Pinned,
        root: Tid,
        entry: &Values<'_>,
        locks: HeldLocks,
    ) -> Option<Proof> {
        let chain = {
            let (lock, horizon) = (page.share(), Horizon::of(self.maker.table));
            let versions = lock.page().chain(root.offset).map(|version| {
                let fate = horizon.fate(&lock, root.block, version);
                let kept = lock.keep(version.offset).expect("it is on the page");
                (version.id(), kept, fate)
            });
            let add_dead = (locks != HeldLocks::BulkDelete).then_some(add_dead);
            let is_noted = || lock.page().note().meets(self.maker.facts.mask);
            Chain::read::<Server>(versions, page.raw(), add_dead, is_noted)?
        };
        chain.prove(|member| self.can_spare(root, member, entry, locks))
    }

    /// Reads the page, and examines.
    pub fn examine_at(&mut self, root: Tid, key: Key<'_>, locks: HeldLocks) -> Option<Proof> {
        let (page, entry) = (self.maker.table.pin(root.block), self.maker.stored(key));
        self.examine(&page, root, &entry, locks)
    }
}
