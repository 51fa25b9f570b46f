//! The server, as far as the steps meet it: one table page, one index, and shared memory.

use warm_format::{Mask, Offset, Tid, VersionId, Xid};
use warm_protocol::seal::Head;
use warm_protocol::vacuum::Member;
use warm_protocol::version::{Conflict, FIRST_NORMAL_XID, Fate};

/// A set of small numbers: keys, offsets, or the numbers of versions.
pub type Set = u16;

pub fn members(set: Set) -> impl Iterator<Item = u8> {
    std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(|rest| rest.trailing_zeros() as u8)
}

pub fn has(set: Set, member: u8) -> bool {
    set >> member & 1 != 0
}

pub fn mask(is_noted: bool) -> Mask {
    if is_noted { Mask::ALL } else { Mask::EMPTY }
}

pub const MOST_PROCESSES: usize = 5;

/// A row's versions are numbered from its own number times this. Each has a transaction of its own.
pub const VERSIONS_PER_ROW: u8 = 5;

pub fn xid(version: u8) -> Xid {
    FIRST_NORMAL_XID + Xid::from(version)
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub struct Version {
    pub number: u8,
    pub offset: u8,
    pub root: u8,
    pub keys: Set,
    /// The version that replaces it.
    pub successor: Option<u8>,
    /// It has an `xmax`, which outlasts a rollback until the version is frozen.
    pub is_touched: bool,
    pub is_sealed: bool,
}

impl Version {
    pub fn head(self, committed: Set) -> Head {
        Head {
            is_untouched: !self.is_touched && !self.is_sealed,
            may_be_linked: !self.number.is_multiple_of(VERSIONS_PER_ROW)
                && !has(committed, self.number),
        }
    }

    /// What a process may remember of it, so that states which differ in no more are one.
    pub fn without_marks(self) -> Self {
        Self {
            successor: None,
            is_touched: false,
            is_sealed: false,
            ..self
        }
    }

    pub fn id(self) -> VersionId {
        VersionId {
            offset: self.offset.into(),
            xmin: xid(self.number),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub struct Entry {
    pub key: u8,
    pub root: u8,
}

impl Entry {
    pub fn tid(self) -> Tid {
        Tid {
            block: 0,
            offset: self.root.into(),
        }
    }

    pub fn bit(self) -> u32 {
        1 << (self.key * 8 + self.root)
    }

    pub fn all_in(set: u32) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)))
            .take_while(|&rest| rest != 0)
            .map(|rest| rest.trailing_zeros() as u8)
            .map(|at| Self {
                key: at / 8,
                root: at % 8,
            })
    }
}

/// The index begins as leaf 0. A split moves every key but 0 to leaf 1.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Split {
    /// VACUUM comes to the new leaf last.
    ToTheEnd,
    /// It comes to that block first, and goes back if leaf 0 shows that it has split meanwhile.
    ToTheFront,
}

/// A running scan.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub struct Snapshot {
    pub committed: Set,
    /// It holds back no pruning, and replay cancels it.
    pub is_on_standby: bool,
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct World {
    /// In the order of their numbers.
    pub versions: Vec<Version>,
    pub dead_pointers: Set,
    pub is_noted: bool,
    pub lsn: u64,
    pub page_is_locked: bool,
    /// If the page is all-visible, the LSN of the map's page.
    pub mapped_at: Option<u64>,
    pub wal: u64,

    pub entries: u32,
    /// The pending list of an index of terms.
    pub pending: u32,
    pub is_being_flushed: bool,
    /// Those that deduplication has filed under an equal key with other bytes.
    pub respelled: u32,
    pub split: Option<Split>,
    pub is_being_swept: bool,
    pub has_split_in_sweep: bool,
    pub locked_leaves: Set,
    /// By the scenario's one index-only scan, or its one updater of a hash index.
    pub pinned_leaves: Set,

    pub begun: Set,
    pub committed: Set,
    pub aborted: Set,
    /// By the number of the process.
    pub snapshots: [Option<Snapshot>; MOST_PROCESSES],
    /// The processes that the latest step has cancelled.
    pub cancelled: Set,
    pub memory: [u64; crate::host::WORDS],

    pub has_twins: bool,
    pub has_wrong_result: bool,
    pub has_false_conflict: bool,
    /// The branches that the latest step has taken.
    pub reached: u32,
}

/// What the scenarios must be seen to do.
#[derive(Clone, Copy, Debug)]
pub enum Branch {
    EntryReused,
    PointerReused,
    Unlinked,
    Swept,
    KeptAsRecent,
    ExaminedInSweep,
    Contested,
    SecondPass,
    WentBack,
    NoteRemoved,
    NoteKeptForLink,
    DeadPointerFreed,
    DeletedEarly,
    ProofOutdated,
    LastEntryKept,
    RejectedWithoutNote,
    BelievedTheMap,
    Cancelled,
    PassedOver,
    Crashed,
    SealedByLink,
    SealedByVacuum,
    BelievedTheSeal,
    TraceErased,
    StillPending,
    SettledByWitness,
    MarkRemoved,
    SecondBatch,
    Doubted,
}

impl World {
    pub fn chain(&self, root: u8) -> impl Iterator<Item = Version> {
        (self.versions.iter().copied()).filter(move |version| version.root == root)
    }

    pub fn read_chain(&self, root: u8) -> Vec<Member<Version>> {
        let member = |version| Member {
            root: Offset::from(root),
            version,
            fate: self.fate(version),
        };
        self.chain(root).map(member).collect()
    }

    pub fn heads(&self) -> Vec<Version> {
        Vec::from_iter(members(self.roots()).filter_map(|root| self.chain(root).next()))
    }

    pub fn seal(&mut self, numbers: Set, branch: Branch) {
        for number in members(numbers) {
            self.version(number).is_sealed = true;
            self.reached |= 1 << branch as u32;
        }
    }

    pub fn is_sealed(&self, number: u8) -> bool {
        self.versions
            .iter()
            .any(|it| it.number == number && it.is_sealed)
    }

    /// Removes the traces of updates that were rolled back. False if there are none.
    pub fn freeze(&mut self) -> bool {
        for version in &mut self.versions {
            if version.is_touched && version.successor.is_none() {
                version.is_touched = false;
                self.reached |= 1 << Branch::TraceErased as u32;
            }
        }
        self.reached != 0
    }

    pub fn tail(&self, root: u8) -> Option<VersionId> {
        self.chain(root).last().map(Version::id)
    }

    pub fn roots(&self) -> Set {
        (self.versions.iter()).fold(0, |roots, version| roots | 1 << version.root)
    }

    /// Whether the version's transaction had committed for every snapshot on the primary.
    pub fn has_passed(&self, number: u8) -> bool {
        let mut snapshots = self.snapshots.iter().flatten();
        has(self.committed, number)
            && snapshots.all(|it| it.is_on_standby || has(it.committed, number))
    }

    pub fn fate(&self, version: Version) -> Fate {
        match version.successor {
            _ if has(self.aborted, version.number) => Fate::Dead,
            _ if !has(self.committed, version.number) => Fate::Inserting,
            None => Fate::Live,
            Some(next) if self.has_passed(next) => Fate::Dead,
            Some(next) if has(self.committed, next) => Fate::RecentlyDead,
            Some(_) => Fate::Deleting,
        }
    }

    pub fn visible(&self, committed: Set) -> impl Iterator<Item = Version> {
        self.versions.iter().copied().filter(move |version| {
            has(committed, version.number) && !version.successor.is_some_and(|n| has(committed, n))
        })
    }

    pub fn log_page(&mut self) {
        self.wal += 1;
        (self.lsn, self.mapped_at) = (self.wal, None);
    }

    pub fn log_conflict(&mut self, Conflict(newest): Conflict) {
        let needs = |it: &mut Snapshot| {
            let number = newest.checked_sub(FIRST_NORMAL_XID);
            it.is_on_standby && number.is_some_and(|number| !has(it.committed, number as u8))
        };
        for (process, snapshot) in self.snapshots.iter_mut().enumerate() {
            if snapshot.take_if(needs).is_some() {
                self.cancelled |= 1 << process;
                self.reached |= 1 << Branch::Cancelled as u32;
            }
        }
    }

    pub fn add_dead(mut conflict: Conflict, version: Version) -> Conflict {
        conflict.add(Conflict(version.successor.map_or(0, xid)));
        conflict
    }

    /// Heap adds a version of `row`, in the chain of `root` or as a root.
    pub fn add_version(&mut self, row: u8, keys: Set, root: Option<u8>) -> Version {
        let own = row * VERSIONS_PER_ROW..(row + 1) * VERSIONS_PER_ROW;
        let number = own.into_iter().find(|&n| !has(self.begun, n)).unwrap();
        let taken = self.roots() | self.dead_pointers | 1;
        let taken = (self.versions.iter()).fold(taken, |set, each| set | 1 << each.offset);
        let offset = taken.trailing_ones() as u8;
        assert!(offset < 8, "the page is full");
        let version = Version {
            number,
            offset,
            root: root.unwrap_or(offset),
            keys,
            ..Version::default()
        };
        self.begun |= 1 << number;
        self.versions.push(version);
        self.versions.sort_by_key(|version| version.number);
        self.log_page();
        version
    }

    pub fn version(&mut self, number: u8) -> &mut Version {
        let found = self.versions.iter_mut().find(|it| it.number == number);
        found.expect("it is not pruned")
    }

    /// Rolls back what is being written to `row`.
    pub fn abort(&mut self, row: u8) {
        let running = members(self.begun & !self.committed & !self.aborted);
        for number in running.filter(|number| number / VERSIONS_PER_ROW == row) {
            self.aborted |= 1 << number;
            for version in &mut self.versions {
                version.successor.take_if(|&mut next| next == number);
            }
        }
    }

    /// False if there is nothing to prune.
    pub fn prune(&mut self) -> bool {
        let is_dead = |&version: &Version| self.fate(version) == Fate::Dead;
        let (dead, kept): (Vec<_>, _) = self.versions.iter().copied().partition(is_dead);
        if dead.is_empty() {
            return false;
        }
        let roots = self.roots();
        self.versions = kept;
        self.dead_pointers |= roots & !self.roots();
        self.log_page();
        // The ids of two rows are not in the order in which their transactions began.
        for version in dead {
            self.log_conflict(Self::add_dead(Conflict::default(), version));
        }
        true
    }

    pub fn leaf_for(&self, key: u8) -> u8 {
        u8::from(self.split.is_some() && key > 0)
    }

    pub fn entries_on(&self, leaf: u8) -> u32 {
        match (self.split, leaf) {
            (None, 0) => self.entries,
            (None, _) => 0,
            (_, 0) => self.entries & 0xff,
            _ => self.entries & !0xff,
        }
    }

    pub fn holds(&self, entry: Entry) -> bool {
        self.entries & entry.bit() != 0
    }

    pub fn remove_entries(&mut self, set: u32) {
        self.entries &= !set;
        self.respelled &= !set;
    }

    /// `None` while another process has the page locked.
    pub fn page(&mut self) -> Option<&mut Self> {
        (!self.page_is_locked).then_some(self)
    }

    /// The same for a leaf.
    pub fn leaf(&mut self, leaf: u8) -> Option<&mut Self> {
        (!has(self.locked_leaves, leaf)).then_some(self)
    }
}
