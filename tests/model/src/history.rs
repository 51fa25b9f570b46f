//! What a case is.
//!
//! Every step is valid in every state, so shrinking may drop any of them. A step names a column or
//! an index by a `Pick` among those that the schema has.

use crate::catalog::Index;
use crate::cluster::Configuration;
use crate::scans::Scan;
use crate::settings::Settings;

pub const SESSIONS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Pick(pub usize);

impl Pick {
    pub fn of<T>(self, items: &[T]) -> Option<&T> {
        items.get(self.0 % items.len().max(1))
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub configuration: Configuration,
    pub schema: Schema,
    pub steps: Vec<Step>,
    /// Follows the steps. The last checks are then made on the recovered server.
    pub recovery: Option<Recovery>,
}

/// A server that can't do one of these does the one before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recovery {
    Crash,
    /// From a backup that is older than the twins.
    RestoreBackup,
    /// From that one, and an incremental one for each `Checkpoint` step.
    CombineBackups,
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub indexes: Vec<&'static Index>,
    pub rows: u32,
    pub fillfactor: u32,
    pub unlogged: bool,
    /// Unused columns in the middle, which change the columns that share a bit of the note.
    pub spacers: u32,
    pub superuser_owns: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    In(usize, Action),
    Fail(usize, Write, Fault),
    Maintain(Maintenance),
    Checkpoint,
}

/// Why a write fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// With another serializable transaction.
    Conflict,
    /// The write has a `Value::Oversized`. The primary key takes its entry, and a later index refuses.
    OversizedKey,
    AfterRows(u32),
    /// An error at a pause point.
    At(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Clone, Debug)]
pub enum Action {
    Begin(Isolation),
    Commit,
    Rollback,
    Savepoint,
    RollbackToSavepoint,
    /// Switches one of the extension's settings.
    Enable(&'static str, bool),
    /// Sets the method by which the session compresses values and keys.
    Compress(&'static str),
    Write(Write),
    /// Moves a column of every row, `rounds` times, through `values` values.
    Churn {
        column: Pick,
        rounds: u32,
        values: u32,
    },
    OpenCursor {
        probe: Probe,
        scan: Pick,
    },
    Fetch(u32),
    /// Rests a cursor on a row or, if the session has one resting, writes through that.
    Revisit {
        id: u32,
        scan: Scan,
        edit: Edit,
    },
    /// Writes each row that a cursor finds: by the probe, or else through the primary key.
    Walk {
        probe: Probe,
        scan: Scan,
        edit: Edit,
        times: u32,
    },
    Compare(Probe),
    CompareOddly(Probe, Settings),
}

/// Chooses an index, one of its conditions, and the value sought.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub index: Pick,
    pub condition: Pick,
    pub k: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    Numbered(u32),
    /// A document gains or loses the term with this number. Any other column takes that value.
    Edited(u32),
    /// The present value, in a fresh copy that is not toasted.
    Rewritten,
    /// Too long for a btree. It goes to a column of type `text`.
    Oversized,
}

/// What is done `WHERE CURRENT OF` a cursor.
#[derive(Clone, Debug)]
pub enum Edit {
    Update(Assignments),
    Delete,
}

pub type Assignments = Vec<(Pick, Value)>;

#[derive(Clone, Debug)]
pub enum Write {
    Update {
        id: u32,
        set: Assignments,
    },
    UpdateFound {
        probe: Probe,
        set: Assignments,
    },
    UpdateEvery {
        nth: u32,
        set: Assignments,
    },
    /// Updates a row, and then inserts an `other` unless it is there.
    Merge {
        id: u32,
        set: Assignments,
        other: Option<u32>,
    },
    /// An update, in a statement that also makes the `inner` write: in `WITH`, or from a function
    /// that survives its failure.
    Around {
        id: u32,
        set: Assignments,
        inner: Box<Write>,
        is_nested: bool,
    },
    /// Gives two rows of the partitioned table this key, which may take them to another partition.
    Move {
        id: u32,
        k: u32,
        by_merge: bool,
    },
    Upsert {
        id: u32,
        k: u32,
        arbiter: Pick,
        set: Assignments,
    },
    Insert {
        id: u32,
        k: u32,
    },
    /// Rows with `width` bytes of padding, from `id + more` down to `id`.
    InsertMany {
        id: u32,
        more: u32,
        width: u32,
    },
    Widen {
        id: u32,
        width: u32,
    },
    Delete {
        id: u32,
    },
    KeyShare {
        id: u32,
    },
}

impl Write {
    /// Which of several obstacles such a write meets first depends on the rows' physical order.
    pub fn has_many_rows(&self) -> bool {
        matches!(
            self,
            Write::UpdateFound { .. } | Write::UpdateEvery { .. } | Write::Move { .. }
        )
    }
}

#[derive(Clone, Debug)]
pub enum Maintenance {
    Vacuum(&'static str),
    VacuumOddly(Settings),
    /// With an error at this pause point.
    VacuumFailing(&'static str),
    VacuumBeside {
        point: &'static str,
        actions: Vec<Action>,
    },
    Migrate(Migration),
    /// Drops one of the schema's indexes, or builds it again.
    ToggleIndex {
        index: Pick,
        concurrently: bool,
    },
    Reindex {
        concurrently: bool,
    },
    Cluster {
        index: Pick,
        by_sorting: bool,
    },
    /// Empties a GIN index's pending list, or decides whether it is to use one.
    PendingList {
        index: Pick,
        fastupdate: Option<bool>,
    },
    VacuumFull,
    AddColumn,
    Reload,
    RewriteThroughHeap,
    ReleaseAndAdopt,
}

#[derive(Clone, Debug)]
pub struct Migration {
    pub session: usize,
    pub scope: Scope,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug)]
pub enum Scope {
    /// Each statement is a transaction.
    Statements,
    Committed,
    RolledBack,
    RolledBackToSavepoint,
}

#[derive(Clone, Debug)]
pub enum Change {
    Act(Action),
    Define {
        ddl: Ddl,
        /// A catalog that cannot be written meanwhile.
        obstacle: Option<&'static str>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Ddl {
    MoveTable(&'static str),
    MoveIndex(Pick, &'static str),
    DropIndex(Pick),
    CreateIndex(Pick),
    Reindex(Pick),
    Cluster,
    Reload,
    Retype(Pick),
    /// Of the composite type, which gets a new attribute in its place.
    DropAttribute,
    /// Every function that an index calls.
    MarkLeakproof(Pick, bool),
}
