//! Every reason for which an update is an ordinary one.

use crate::catalog::Restriction;
use crate::stats::Counter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    SwitchedOff,
    Restricted(Restriction),
    /// The table's files may soon belong to a heap, or to an older format.
    Suspended,
    /// A rollback would take the note away, and leave the entry.
    MovedTable,
    PageFull,
    /// A concurrent build relies on each chain having one key from now on.
    Invalid,
    /// Its stale entries could not be told from live ones, or removed.
    Kind,
    Exclusion,
    /// Only the executor can put a check off.
    Deferrable,
    /// The uniqueness check could not evaluate it under a leaf's lock.
    UniqueNotSimple,
    /// Only the executor reports a violation as a conflict of logical replication.
    Replication,
    /// Scans would trust the code to tell which entries are stale.
    UnsteadyCode,
    /// The entries are still in the order that the attribute gave them, so a
    /// search may miss the one that a row already has.
    LostAttribute,
    /// One descent would not find a row's entry.
    OldBtree,
    /// Its keys are told apart by their bytes, but a row may be stored under an equal one.
    Deduplicated,
    EntryClash,
    /// No write would be saved, and many stale entries left.
    NoGain,
    /// Looking for the row's entry would cost more than the other indexes' writes.
    LongBucket,
    /// Adding the new terms one by one would cost more than inserting them all.
    ManyTerms,
    /// The index may raise an error over it, which must come in its turn.
    LongTerm,
    /// A scan would find some of the row's terms in the pending list, and the others in the tree.
    Pending,
    /// The index would not meet the very readers that an insert does.
    Serializable,
}

impl Refusal {
    /// The column of `warm_stat_tables` that counts it, and what `warm_indexes` says.
    fn describe(self) -> (Counter, &'static str) {
        use Counter::*;
        match self {
            Self::SwitchedOff => (Disabled, "warm.enabled is off"),
            Self::Restricted(why) => (Disabled, why.reason()),
            Self::Suspended => (
                Disabled,
                "its table is being converted, upgraded or repacked",
            ),
            Self::MovedTable => (Disabled, "its table has been moved in this transaction"),
            Self::PageFull => (PageFull, "the row's page is full"),
            Self::Invalid => (
                IndexBusy,
                "it is invalid: a concurrent build or drop is running, or has failed",
            ),
            Self::Kind => (
                Ineligible,
                "it is not a btree, hash or BRIN index, or a GIN index of a supported class",
            ),
            Self::Exclusion => (Ineligible, "it enforces an exclusion constraint"),
            Self::Deferrable => (Ineligible, "it enforces a deferrable constraint"),
            Self::UniqueNotSimple => (
                Ineligible,
                "it is unique, and computes more than null tests, booleans and comparisons",
            ),
            Self::Replication => (Ineligible, "it is unique, and this is logical replication"),
            Self::UnsteadyCode => (
                Ineligible,
                "it uses code that is not built in, or that follows a setting",
            ),
            Self::LostAttribute => (
                Ineligible,
                "an attribute has been dropped from a composite type in its key",
            ),
            Self::OldBtree => (
                Ineligible,
                "it was built before PostgreSQL 12, and needs a REINDEX",
            ),
            Self::Deduplicated => (
                Ineligible,
                "its operator class no longer allows deduplication, so it needs a REINDEX",
            ),
            Self::EntryClash => (EntryClash, "one of the row's earlier entries is in the way"),
            Self::NoGain => (NoGain, "nearly every index changes"),
            Self::LongBucket => (NoGain, "too many rows have the new value's hash code"),
            Self::ManyTerms => (NoGain, "too many of the value's terms are new"),
            Self::LongTerm => (Ineligible, "a new term is too long"),
            Self::Pending => (EntryClash, "the row is still in its pending list"),
            Self::Serializable => (
                Ineligible,
                "it has no pending list, and the transaction is serializable",
            ),
        }
    }

    pub fn counter(self) -> Counter {
        self.describe().0
    }

    pub fn reason(self) -> &'static str {
        self.describe().1
    }
}
