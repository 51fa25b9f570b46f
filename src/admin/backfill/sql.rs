//! The statements of a backfill. All go through the table that the caller named, so its privileges,
//! policies and triggers apply. Each gives rows as [`Found`] has them.

use crate::admin::server::{Found, Need, analyse, find, is_bare_update, partition_condition};
use crate::pg::{Growing, Open, raise, with_setting};
use pgrx::PgSqlErrorCode::{ERRCODE_INVALID_PARAMETER_VALUE, ERRCODE_SYNTAX_ERROR};
use pgrx::pg_sys::{AccessShareLock, Oid};
use std::ops::Range;
use warm_format::{Block, Tid};

/// The subquery hides the number of rows from the planner, which might prefer to read the table.
const AT_GIVEN_ROWS: &[u8] =
    b" AND ctid OPERATOR(pg_catalog.=) ANY ((SELECT $1)::pg_catalog.tid[])";

pub struct Statements {
    pub root: Oid,
    /// Each ends its last line, in case that has a comment.
    assignments: Vec<u8>,
    condition: Vec<u8>,
}

impl Statements {
    /// Raises an error unless each text is what its name says, and no more.
    pub fn new(root: Oid, assignments: &[u8], condition: &[u8]) -> Self {
        let [assignments, condition] = [assignments, condition].map(|text| [text, b"\n"].concat());
        for (before, text, flaw, example) in [
            (
                "",
                &assignments,
                "assignments must be what follows SET",
                "a = 1, b = b + 1",
            ),
            (
                "a = 1 WHERE ",
                &condition,
                "condition must be one expression",
                "a IS NULL",
            ),
        ] {
            let sql = [b"UPDATE t SET ", before.as_bytes(), text].concat();
            if !is_bare_update(&sql, !before.is_empty()) {
                let hint =
                    format!("Write it like \"{example}\", with no further clause or semicolon.");
                raise(ERRCODE_SYNTAX_ERROR, flaw.to_owned(), &hint);
            }
        }
        let this = Self {
            root,
            assignments,
            condition: [b"(", &condition[..], b")"].concat(),
        };
        analyse(&this.update(b""));
        this
    }

    /// The table may have been renamed since the last transaction.
    pub fn open(&self) -> Open {
        Open::named(self.root, Need::Updating, AccessShareLock)
    }

    fn select(&self, more: &[u8], tids: &[Tid]) -> Growing<Found> {
        let head = b"SELECT tableoid, ctid, true FROM ";
        let name = self.open().quoted_name();
        find(
            &[head, &name[..], b" WHERE ", &self.condition, more].concat(),
            tids,
        )
    }

    fn update(&self, more: &[u8]) -> Vec<u8> {
        let (name, condition) = (self.open().quoted_name(), &self.condition[..]);
        let parts: [&[u8]; 8] = [
            b"UPDATE ",
            &name,
            b" SET ",
            &self.assignments,
            b" WHERE ",
            condition,
            more,
            b" RETURNING tableoid, ctid, ",
        ];
        [&parts.concat(), condition, b" IS TRUE"].concat()
    }

    /// A partition's own condition lets the planner pass the others over.
    fn within(&self, table: Oid) -> Vec<u8> {
        let own = format!(
            " AND tableoid OPERATOR(pg_catalog.=) {}::pg_catalog.oid",
            table.to_u32()
        );
        match (table != self.root)
            .then(|| partition_condition(table))
            .flatten()
        {
            Some(condition) => [own.as_bytes(), b" AND ", &condition].concat(),
            None => own.into_bytes(),
        }
    }

    /// At most so many of the rows that meet the condition, in order.
    pub fn due_anywhere(&self, most: usize) -> Growing<Found> {
        let mut found = self.select(format!(" LIMIT {most}").as_bytes(), &[]);
        found.sort_unstable();
        found
    }

    pub fn due_in(&self, table: Oid, Range { start, end }: Range<Block>) -> Growing<Found> {
        let bound = |sign, block| {
            format!(" AND ctid OPERATOR(pg_catalog.{sign}) (SELECT '({block},0)'::pg_catalog.tid)")
        };
        let bounds = bound(">", start) + &bound("<", end);
        let mut found = self.select(&[&self.within(table), bounds.as_bytes()].concat(), &[]);
        found.sort_unstable();
        found
    }

    /// Changes these rows of a table, or all, if they meet the condition. Returns the new versions.
    pub fn change(&self, rows: Option<(Oid, &[Tid])>) -> Growing<Found> {
        let at = |table| [&self.within(table), AT_GIVEN_ROWS].concat();
        let (more, tids) = rows.map_or((Vec::new(), &[][..]), |(table, tids)| (at(table), tids));
        // A row that moves is done with, and needs no room.
        let changed = with_setting(c"warm.auto_room", c"off", || {
            find(&self.update(&more), tids)
        });
        // A subquery in RETURNING does not see what the statement and its triggers have done.
        let doubted = Vec::from_iter(changed.iter().filter(|row| row.is_due));
        for rows in doubted.chunk_by(|a, b| a.table == b.table) {
            let tids = Vec::from_iter(rows.iter().map(|row| row.tid));
            if !self.select(&at(rows[0].table.into()), &tids).is_empty() {
                raise(
                    ERRCODE_INVALID_PARAMETER_VALUE,
                    "the condition of a backfill is still true of a row that it has changed"
                        .to_owned(),
                    "Write a condition that the assignments make false, such as \"a IS NULL\" for \
                     \"a = 0\". Otherwise a row could be changed twice.",
                );
            }
        }
        changed
    }
}
