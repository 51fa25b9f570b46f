//! Who runs beside whom. Everything at once would have too many states.

use crate::host::Mapped::{self, All, Neither, Stamps};
use crate::scan::Plan::{self, Bitmap, Cleaning, Index, IndexOnly, Negated, ParallelBitmap};
use crate::world::Branch::{self, *};
use crate::world::{Set, Split};
use crate::write::Way::{self, HeapLinks, OldLibrary, Ordinary, WeLink};
use Job::{
    Flush, Insert, LockedVacuum, Purge, Scan, Snapshot, StandbyScan, StandbySnapshot, Update,
    Vacuum,
};
use warm_protocol::Safeguard;
use warm_protocol::vacuum::Others;

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Job {
    /// Process `n` writes row `n`. It moves on by so many places among the scenario's keys.
    Update(u8, Way, Mapped),
    Insert(Set),
    Vacuum(Mapped),
    /// Under the table's exclusive lock.
    LockedVacuum,
    /// Of the leaf for this key.
    Purge(u8),
    /// Of the pending list.
    Flush,
    Scan(Plan),
    StandbyScan(Plan),
    Snapshot,
    StandbySnapshot,
}

impl Job {
    pub fn mapped(self) -> Mapped {
        match self {
            Update(_, _, mapped) | Vacuum(mapped) => mapped,
            _ => All,
        }
    }
}

pub struct Scenario {
    pub name: &'static str,
    /// How many jobs each does, and those that it chooses from.
    pub processes: &'static [(u8, &'static [Job])],
    /// The processes that do one more in the long form.
    pub deeper: &'static [usize],
    pub rows: u8,
    pub starts_noted: bool,
    pub freezes: bool,
    /// The sets of keys that a version can have.
    pub keys: &'static [Set],
    /// How many aborts there may be, or crashes.
    pub failures: u8,
    pub crashes: bool,
    pub splits: &'static [Split],
    /// Others may move while a process holds a lock, between any two uses of shared memory.
    pub splits_sections: bool,
    pub is_unique: bool,
    /// Leaf 0 stands for a bucket.
    pub is_hash: bool,
    /// The keys are terms. Unless it starts noted, they begin in the pending list.
    pub has_terms: bool,
    /// What VACUUM is told of the other processes.
    pub others: Others,
    /// All short fingerprints are equal, and all recent entries have one bit.
    pub has_collisions: bool,
    /// There are too many recent entries to tell.
    pub overflows: bool,
    /// VACUUM computes other keys than were written.
    pub miscomputes: bool,
    /// Deduplication may file an entry under an equal key with other bytes.
    pub respells: bool,
    pub reaches: &'static [Branch],
    /// Without any one of these, an invariant must break.
    pub needs: &'static [Safeguard],
}

const PLAIN: Scenario = Scenario {
    name: "",
    processes: &[],
    deeper: &[0],
    rows: 1,
    starts_noted: true,
    freezes: false,
    keys: &[0b01, 0b10],
    failures: 0,
    crashes: false,
    splits: &[],
    splits_sections: false,
    is_unique: false,
    is_hash: false,
    has_terms: false,
    others: Others::Link,
    has_collisions: false,
    overflows: false,
    miscomputes: false,
    respells: false,
    reaches: &[],
    needs: &[],
};

const WARM: &[Job] = &[Update(1, WeLink, All), Update(1, HeapLinks, All)];
const VACUUM: &[Job] = &[Vacuum(All), Vacuum(Stamps)];
const SPLITS: &[Split] = &[Split::ToTheEnd, Split::ToTheFront];

pub static ALL: &[Scenario] = &[
    Scenario {
        name: "an updater and VACUUM, word by word",
        processes: &[(2, WARM), (1, VACUUM)],
        failures: 1,
        splits_sections: true,
        reaches: &[
            EntryReused,
            Swept,
            KeptAsRecent,
            ExaminedInSweep,
            NoteRemoved,
            NoteKeptForLink,
        ],
        needs: &[
            Safeguard::Note,
            Safeguard::Probe,
            Safeguard::Stamp,
            Safeguard::Record,
            Safeguard::Sweep,
            Safeguard::PlainChains,
            Safeguard::NewLinks,
        ],
        ..PLAIN
    },
    Scenario {
        name: "shared memory that some can't map",
        processes: &[
            (
                1,
                &[
                    Update(1, WeLink, Neither),
                    Update(1, HeapLinks, Neither),
                    Update(1, HeapLinks, Stamps),
                    Update(1, HeapLinks, All),
                ],
            ),
            (1, &[Vacuum(All), Vacuum(Stamps), Vacuum(Neither)]),
        ],
        splits_sections: true,
        reaches: &[ExaminedInSweep, NoteRemoved],
        needs: &[Safeguard::Unmapped],
        ..PLAIN
    },
    Scenario {
        name: "two updaters",
        processes: &[(1, WARM), (1, WARM), (1, VACUUM)],
        rows: 2,
        failures: 1,
        reaches: &[KeptAsRecent, NoteRemoved, DeadPointerFreed],
        ..PLAIN
    },
    Scenario {
        name: "an inserter takes a pointer that VACUUM took for a root",
        processes: &[
            (2, &[Update(1, WeLink, All)]),
            (1, &[Insert(0b01), Insert(0b10)]),
            (1, &[Vacuum(All)]),
        ],
        reaches: &[PointerReused, ExaminedInSweep],
        needs: &[Safeguard::NewRoots],
        ..PLAIN
    },
    Scenario {
        name: "ordinary updates and dead pointers",
        processes: &[
            (2, &[Update(1, WeLink, All), Update(1, Way::Unlinked, All)]),
            (1, &[Insert(0b01)]),
            (1, &[Vacuum(Stamps)]),
        ],
        reaches: &[Unlinked, DeadPointerFreed, PointerReused],
        ..PLAIN
    },
    Scenario {
        name: "a crash between two VACUUMs",
        processes: &[(2, &[Update(1, HeapLinks, All)]), (2, &[Vacuum(All)])],
        failures: 1,
        crashes: true,
        reaches: &[Crashed, KeptAsRecent, NoteRemoved],
        ..PLAIN
    },
    Scenario {
        name: "scans that VACUUM overtakes",
        processes: &[
            (1, WARM),
            (1, VACUUM),
            (
                1,
                &[
                    Scan(Index),
                    Scan(IndexOnly),
                    Scan(Bitmap(0)),
                    Scan(ParallelBitmap(0)),
                ],
            ),
        ],
        failures: 1,
        reaches: &[RejectedWithoutNote, BelievedTheMap],
        needs: &[
            Safeguard::Generation,
            Safeguard::Recheck,
            Safeguard::BitmapRecheck,
        ],
        ..PLAIN
    },
    Scenario {
        name: "scans on a standby",
        processes: &[
            (1, WARM),
            (1, VACUUM),
            (
                1,
                &[
                    StandbyScan(Index),
                    StandbyScan(IndexOnly),
                    StandbyScan(Bitmap(0)),
                ],
            ),
        ],
        failures: 1,
        crashes: true,
        reaches: &[RejectedWithoutNote, BelievedTheMap, Cancelled],
        needs: &[Safeguard::Replay],
        ..PLAIN
    },
    Scenario {
        name: "deletions under a standby's snapshot",
        processes: &[
            (2, &[Update(1, WeLink, All)]),
            (1, &[Vacuum(All), Purge(0), Scan(Cleaning)]),
            (1, &[StandbySnapshot]),
        ],
        overflows: true,
        reaches: &[Cancelled, ExaminedInSweep, DeletedEarly],
        needs: &[Safeguard::DeadVersions, Safeguard::Conflict],
        ..PLAIN
    },
    Scenario {
        name: "early deletion",
        processes: &[
            (2, WARM),
            (1, &[Purge(0), Scan(Cleaning)]),
            (1, &[Snapshot]),
        ],
        failures: 1,
        splits_sections: true,
        reaches: &[DeletedEarly, ProofOutdated, EntryReused],
        needs: &[Safeguard::Confirm, Safeguard::Horizon],
        ..PLAIN
    },
    Scenario {
        name: "a leaf splits, and is emptied",
        processes: &[
            (0, WARM),
            (1, &[Vacuum(Stamps)]),
            (1, &[Purge(0)]),
            (1, &[Scan(IndexOnly)]),
        ],
        splits: SPLITS,
        reaches: &[WentBack, LastEntryKept, NoteRemoved],
        needs: &[Safeguard::LastEntry],
        ..PLAIN
    },
    Scenario {
        name: "a leaf splits under an updater",
        processes: &[
            (1, &[Update(1, HeapLinks, All)]),
            (1, VACUUM),
            (1, &[Purge(0), Scan(Index)]),
        ],
        splits: SPLITS,
        reaches: &[WentBack, DeletedEarly, KeptAsRecent],
        ..PLAIN
    },
    Scenario {
        name: "a split shows VACUUM an entry twice",
        processes: &[(1, WARM), (1, VACUUM)],
        rows: 2,
        splits: SPLITS,
        reaches: &[Contested, NoteRemoved],
        ..PLAIN
    },
    Scenario {
        name: "a hash index",
        processes: &[
            (2, WARM),
            (1, &[Vacuum(All), Vacuum(Stamps), Scan(Cleaning)]),
        ],
        failures: 1,
        splits_sections: true,
        is_hash: true,
        reaches: &[EntryReused, Swept, KeptAsRecent, DeletedEarly, NoteRemoved],
        ..PLAIN
    },
    Scenario {
        name: "fingerprints collide",
        processes: &[(2, WARM), (1, VACUUM)],
        has_collisions: true,
        reaches: &[Contested],
        needs: &[Safeguard::Contest],
        ..PLAIN
    },
    Scenario {
        name: "an expression gives VACUUM other keys",
        processes: &[(1, WARM), (1, VACUUM)],
        miscomputes: true,
        reaches: &[SecondPass],
        needs: &[Safeguard::Witness, Safeguard::Doubt],
        ..PLAIN
    },
    Scenario {
        name: "deduplication files an entry under other bytes",
        processes: &[(2, WARM), (1, VACUUM)],
        respells: true,
        reaches: &[SecondPass, ExaminedInSweep, NoteRemoved],
        needs: &[Safeguard::EqualKeys],
        ..PLAIN
    },
    Scenario {
        name: "a unique index",
        processes: &[
            (2, &[Update(1, WeLink, All)]),
            (1, &[Insert(0b01)]),
            (1, &[Vacuum(Stamps)]),
        ],
        is_unique: true,
        reaches: &[PassedOver, DeletedEarly, NoteRemoved],
        needs: &[Safeguard::UniqueCheck],
        ..PLAIN
    },
    Scenario {
        name: "versions with several entries",
        processes: &[
            (
                1,
                &[
                    Update(1, HeapLinks, All),
                    Update(2, WeLink, All),
                    Update(3, HeapLinks, All),
                ],
            ),
            (1, VACUUM),
            (1, &[Purge(0), Scan(Index)]),
        ],
        keys: &[0b011, 0b110, 0b100, 0b000],
        reaches: &[EntryReused, Swept, DeletedEarly, NoteRemoved],
        ..PLAIN
    },
    Scenario {
        name: "an old library's updater",
        processes: &[
            (2, &[Update(1, OldLibrary, All), Update(1, Ordinary, All)]),
            (1, VACUUM),
            (1, &[Scan(Index)]),
        ],
        others: Others::IgnoreSignals,
        reaches: &[EntryReused, DeadPointerFreed],
        needs: &[Safeguard::Gate],
        ..PLAIN
    },
    Scenario {
        name: "early deletion and a locked VACUUM beside an old library",
        processes: &[
            (2, &[Update(1, OldLibrary, All)]),
            (1, &[LockedVacuum, Purge(0)]),
            (1, &[Scan(Index), StandbyScan(Index)]),
        ],
        reaches: &[Swept, NoteRemoved, DeletedEarly],
        ..PLAIN
    },
    Scenario {
        name: "the first note seals the other rows",
        processes: &[
            (1, WARM),
            (1, WARM),
            (1, &[Scan(Index), Scan(Bitmap(1)), StandbyScan(Index)]),
        ],
        rows: 2,
        starts_noted: false,
        freezes: true,
        failures: 1,
        reaches: &[SealedByLink, BelievedTheSeal, TraceErased],
        needs: &[Safeguard::SealFirstNote, Safeguard::SealCommitted],
        ..PLAIN
    },
    Scenario {
        name: "a row that looks untouched, and that VACUUM must not seal",
        processes: &[(2, WARM), (2, &[Vacuum(All)])],
        freezes: true,
        failures: 1,
        reaches: &[TraceErased, NoteKeptForLink],
        needs: &[Safeguard::SealSwept, Safeguard::SealAge],
        ..PLAIN
    },
    Scenario {
        name: "VACUUM seals a row under a scan",
        processes: &[
            (0, WARM),
            (1, &[Update(1, HeapLinks, All)]),
            (1, &[Vacuum(Stamps)]),
            (1, &[Scan(Index), Scan(Bitmap(0)), StandbyScan(Index)]),
        ],
        deeper: &[1],
        rows: 2,
        reaches: &[SealedByVacuum, SealedByLink, BelievedTheSeal],
        needs: &[Safeguard::SealWarning],
        ..PLAIN
    },
    Scenario {
        name: "terms change while the pending list is flushed",
        processes: &[
            (2, &[Update(1, HeapLinks, All)]),
            (1, &[Flush]),
            (1, &[Vacuum(All)]),
        ],
        has_terms: true,
        starts_noted: false,
        keys: &[0b011, 0b110],
        failures: 1,
        reaches: &[
            StillPending,
            SettledByWitness,
            MarkRemoved,
            NoteRemoved,
            DeadPointerFreed,
        ],
        needs: &[Safeguard::Settled, Safeguard::Mark, Safeguard::Flush],
        ..PLAIN
    },
    Scenario {
        name: "terms come back during two VACUUMs",
        processes: &[(1, WARM), (2, VACUUM)],
        has_terms: true,
        keys: &[0b011, 0b001],
        failures: 1,
        crashes: true,
        reaches: &[EntryReused, Swept, MarkRemoved, NoteRemoved, Crashed],
        needs: &[Safeguard::MarkLast],
        ..PLAIN
    },
    Scenario {
        name: "terms of two rows, in two batches",
        processes: &[(0, WARM), (1, WARM), (1, &[Vacuum(All)])],
        deeper: &[0, 1],
        rows: 2,
        has_terms: true,
        keys: &[0b011, 0b001],
        failures: 1,
        reaches: &[SecondBatch, NoteRemoved],
        needs: &[Safeguard::InFlight],
        ..PLAIN
    },
    Scenario {
        name: "terms that a scan negates",
        processes: &[
            (1, &[Update(1, HeapLinks, All)]),
            (1, &[Vacuum(All)]),
            (1, &[Scan(Negated), StandbyScan(Negated)]),
        ],
        has_terms: true,
        keys: &[0b011, 0b001],
        failures: 1,
        reaches: &[Doubted, NoteRemoved, Cancelled],
        needs: &[Safeguard::Negation],
        ..PLAIN
    },
    Scenario {
        name: "terms that a scan negates, in the pending list",
        processes: &[
            (1, &[Update(1, WeLink, All)]),
            (1, &[Flush]),
            (1, &[Scan(Negated), StandbyScan(Negated)]),
        ],
        has_terms: true,
        starts_noted: false,
        keys: &[0b101, 0b011],
        failures: 1,
        reaches: &[Doubted, SettledByWitness],
        ..PLAIN
    },
    Scenario {
        name: "a release",
        processes: &[
            (2, &[Update(1, Ordinary, All)]),
            (1, VACUUM),
            (1, &[Scan(Index)]),
        ],
        others: Others::Scan,
        reaches: &[Swept, NoteRemoved],
        ..PLAIN
    },
];
