//! Which format a database's warm tables may be written in.
//!
//! Each format has its own symbol for the access method's handler, and the
//! extension's upgrade script points the handler at the next. A library that is
//! too old lacks that symbol, so it can open no warm table from then on.

use crate::pg::{Local, Rel};
use pgrx::pg_sys::TableAmRoutine;
use std::cell::OnceCell;

/// `docs/format.md` specifies them. All are read, and only the newest is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    One,
    Two,
    Three,
}

/// The routines are alike, and tell the formats apart by their addresses.
static ROUTINES: Local<[OnceCell<TableAmRoutine>; 3]> = Local::new([const { OnceCell::new() }; 3]);

impl Format {
    pub const NEWEST: Self = Self::Three;

    /// The routine for this format's handler to return.
    pub fn routine(self, make: fn() -> TableAmRoutine) -> &'static TableAmRoutine {
        ROUTINES[self as usize].get_or_init(make)
    }

    /// `None` unless `table` is a warm one.
    #[inline]
    pub fn of(table: Rel<'_>) -> Option<Self> {
        [Self::Three, Self::Two, Self::One]
            .into_iter()
            .find(|&format| {
                ROUTINES[format as usize]
                    .get()
                    .is_some_and(|routine| table.uses(routine))
            })
    }
}

#[inline]
pub fn is_warm(table: Rel<'_>) -> bool {
    Format::of(table).is_some()
}
